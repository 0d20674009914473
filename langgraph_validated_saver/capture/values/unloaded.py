"""Follow an import inside a function by reading source, since the module may not be loaded yet.

Importing it would run the user's code early. These items stand beside those of the live values,
and are compared only when one of the two processes had not loaded the module.
"""

from __future__ import annotations

import ast
import builtins
import copy
import os
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from ..code.analysis import analyse_statement
from ..code.origins import Origin, absolute, index_of, narrow
from ..code.references import ANY_ATTRIBUTE, Step, Steps, Usage, usages_of
from ..code.source import (
    MAX_SOURCE_CHARACTERS,
    SourceText,
    module_source,
    read_file,
    source_of_text,
)
from ..code.syntax import makes_a_logger, names_bound
from ..ownership import is_library_file, search_path
from ..peek import attributes_of
from ..schema import Fact, Form, Item, Reference
from .environment import describe_environment
from .names import describe_library_name
from .spots import Privacy, Spot
from .walk import TooLarge, Walk

_MAX_HOPS = 20


class _Module(NamedTuple):
    """One of the user's modules, which need not have been imported."""

    name: str
    source: SourceText
    path: str

    def resolve(self, imported: str) -> str:
        """The full name of a module that this one imports."""
        is_package = os.path.basename(self.path) in ("", "__init__.py")
        package = self.name if is_package else self.name.rpartition(".")[0]
        return absolute(imported, {"__package__": package})


def describe_unloaded(walk: Walk, name: str, usage: Usage, spot: Spot) -> Steps:
    """Describe what a chain leads to in a module. Returns the steps that were not taken."""
    steps = usage.chain.plain.steps
    rest = _follow(walk, name, steps, usage, spot)
    return steps[max(len(steps) - len(rest), 0) :]


def describe_whole_module(walk: Walk, name: str, spot: Spot) -> None:
    """Describe all that one of the user's modules defines. Any other name is passed over."""
    module = _find(walk, name)
    if module is not None:
        index = index_of(module.source)
        for word in sorted({*index.definitions, *filter(str.isidentifier, index.values)}):
            _describe_name(walk, module, word, (), spot.attribute(word))


def modules_under(walk: Walk, start: str) -> Iterator[str]:
    """The modules whose names start so, as "plugins.mail" does with "plugins."."""
    package = start.rpartition(".")[0]
    folders = [one for one in _folders(package) if not is_library_file(os.path.join(one, ""))]
    if package and walk.owns(package):
        folders = list(_folders(package))
    for found in pkgutil.iter_modules(folders, f"{package}." if package else ""):
        if found.name.startswith(start):
            yield found.name


def _find(walk: Walk, name: str) -> _Module | None:
    """One of the user's modules, found without importing anything."""
    if name.partition(".")[0] in sys.stdlib_module_names or not name:
        return None
    namespace = attributes_of(sys.modules.get(name))
    if namespace:
        source = module_source(namespace) or source_of_text("")
        module = _Module(name, source, namespace.get("__file__") or "")
        return module if walk.owns(name, namespace) else None
    for folder in _folders(name.rpartition(".")[0]):
        stem = os.path.join(folder, name.rpartition(".")[2])
        for path in (os.path.join(stem, "__init__.py"), stem + ".py"):
            if not os.path.isfile(path):
                continue
            if is_library_file(path) and not walk.owns(name, {"__file__": path}):
                return None
            return _Module(name, source_of_text(read_file(path)), path)
    if any(not is_library_file(os.path.join(folder, "")) for folder in _folders(name)):
        return _Module(name, source_of_text(""), "")
    return None


def _folders(package: str) -> Iterable[str]:
    """Where Python would look for a package's modules."""
    if not package:
        return [os.path.abspath(entry) for entry in sys.path if type(entry) is str]
    if package in sys.modules:
        return search_path(attributes_of(sys.modules[package]))
    parent, _, last = package.rpartition(".")
    return filter(os.path.isdir, (os.path.join(folder, last) for folder in _folders(parent)))


def _follow(walk: Walk, name: str, steps: Steps, usage: Usage, spot: Spot) -> Steps:
    """Go through imports to the definition that the steps name. Returns those left over."""
    for _ in range(_MAX_HOPS):
        module = _find(walk, name)
        if module is None:
            break
        if len(module.source.text) > MAX_SOURCE_CHARACTERS:
            raise TooLarge(name, f"has more than {MAX_SOURCE_CHARACTERS:,} characters of source")
        if not steps:
            describe_whole_module(walk, name, spot)
            return ()
        index, word = index_of(module.source), str(steps[0].key)
        if word in index.definitions or index.values.get(word):
            spot = spot.at_least(Privacy.SECRET) if usage.is_secret else spot
            _describe_name(walk, module, word, steps[1:], spot.but(name=word))
            return steps[1:]
        stars = list(map(module.resolve, index.stars))
        if _find(walk, f"{name}.{word}") is not None:
            name, steps = f"{name}.{word}", steps[1:]
        elif word in index.imports:
            imported = index.imports[word]
            name = module.resolve(imported.module)
            steps = (*(Step("attr", key) for key in imported.path), *steps[1:])
        elif hasattr(builtins, word) or not stars:
            name = ""
        else:
            name = next((star for star in stars if _defines(walk, star, word)), stars[0])
    if name == "os" and steps and steps[0].key in ("environ", "getenv"):
        return describe_environment(walk, steps[1:], usage, spot)
    describe_library_name(walk, name, str(steps[0].key) if steps else "", spot)
    return steps[1:]


def _defines(walk: Walk, name: str, word: str) -> bool:
    module = _find(walk, name)
    if module is None:
        return False
    index = index_of(module.source)
    return word in index.definitions or word in index.variables


def _describe_name(walk: Walk, module: _Module, word: str, steps: Steps, spot: Spot) -> None:
    """Describe all that a module defines or assigns under one name."""
    index = index_of(module.source)
    definition = index.definitions.get(word)
    if walk.ignores_code(spot) or (definition is None and walk.ignores("", spot)):
        walk.put(spot, Form.IGNORED)
        return
    walk.words.update(str(step.key) for step in steps)
    if isinstance(definition, ast.ClassDef):
        _describe_class(walk, module, definition, spot.but(kind=walk.code_kind))
    elif definition is not None:
        _describe_node(walk, module, definition, spot.but(kind=walk.code_kind))
    values = index.values.get(word, []) + index.changes.get(word, [])
    if values and definition is None and all(map(makes_a_logger, values)):
        walk.label(spot, "logger", Fact.LOGGER)
        return
    for number, value in enumerate(values):
        part = narrow(Origin(value, module.source, {}), steps).expression
        at = spot.child(number) if number or definition else spot
        name = word if part is value else str(steps[0].key)
        if part is not value and walk.ignores("", at.but(name=f"{word}{steps[0]}")):
            walk.put(at, Form.IGNORED)
        else:
            _describe_value(walk, module, name, part, at)


def _describe_value(walk: Walk, module: _Module, name: str, value: ast.expr, spot: Spot) -> None:
    text = getattr(value, "value", None)
    if walk.is_secret(name, text if type(text) in (str, bytes) else ""):
        spot = spot.at_least(Privacy.SECRET)
    _describe_node(walk, module, value, spot.but(kind="value"))


def _describe_class(walk: Walk, module: _Module, definition: ast.ClassDef, spot: Spot) -> None:
    """Its bases and fields, and those of its methods and constants that the code mentions."""
    head = module.source.notes.setdefault(("head", definition), _head_of(definition))
    shared = _describe_node(walk, module, head, spot)
    if shared is None:
        return
    members = {
        name: statement
        for statement in definition.body
        for target in getattr(statement, "targets", [getattr(statement, "target", statement)])
        for name in names_bound(target)
    }

    def pick() -> None:
        everything = ANY_ATTRIBUTE in walk.words
        for name in sorted(members):
            is_hook = name.startswith("__") or bool(getattr(members[name], "decorator_list", ()))
            if not (everything or is_hook or name in walk.words):
                continue
            member = members.pop(name)
            at = shared.attribute(name)
            value = getattr(member, "value", None)
            if value is None:
                _describe_node(walk, module, member, at)
            elif not walk.ignores("", at):
                _describe_value(walk, module, name, value, at)

    walk.by_words(pick, shared)


def _head_of(definition: ast.ClassDef) -> ast.ClassDef:
    """The class without its methods, and without its fields if it is a bag of settings."""
    is_settings = "Settings" in definition.name or "Config" in definition.name
    kept = (ast.Expr,) if is_settings else (ast.Expr, ast.AnnAssign)
    head = copy.copy(definition)
    head.body = [one for one in definition.body if isinstance(one, kept)] or [ast.Pass()]
    return head


def _describe_node(walk: Walk, module: _Module, node: ast.AST, spot: Spot) -> Spot | None:
    """Returns the spot of its item, or None if it has been described before."""
    analysis = analyse_statement(module.source, node, spot.privacy is Privacy.SECRET)
    shared = walk.share(spot, (id(analysis), "unloaded"), analysis)
    if shared is None:
        return None
    scan = analysis.scan
    walk.put(shared, analysis.form, analysis.text)
    walk.words.update(scan.words)
    walk.words.update(str(use.chain.steps[0].key) for use in scan.uses if use.chain.steps)
    walk.reach.ambient += scan.ambient
    for usage in usages_of(scan.uses):
        if usage.chain.scope in ("outer", "import"):
            walk.later(partial(_describe_reference, walk, module, usage, shared), shared)
    return shared


def _describe_reference(walk: Walk, module: _Module, usage: Usage, code: Spot) -> None:
    """Describe what a name in an unloaded module's code stands for."""
    chain = usage.chain.plain
    name, steps = module.resolve(chain.root), chain.steps
    if chain.scope == "outer":
        index = index_of(module.source)
        is_defined = chain.root in (*index.definitions, *index.variables, *index.imports)
        if not is_defined and (hasattr(builtins, chain.root) or not index.stars):
            return
        name, steps = module.name, (Step("attr", chain.root), *steps)
    spot = code.anew(Item(), chain.root, "value", code.home)
    rest = _follow(walk, name, steps, usage, spot)
    taken = max(len(chain.steps) - len(rest), 0)
    code.item.references[chain] = Reference(spot.item, chain.steps[taken:])
