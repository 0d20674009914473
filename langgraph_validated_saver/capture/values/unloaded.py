"""Follow an import inside a function by reading source, since the module may not be loaded yet.

Importing it would run the user's code early. These parts stand beside the place of the live
value, and are compared only when one of the two processes had not loaded the module.
"""

from __future__ import annotations

import ast
import builtins
import os
import sys
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from ..code.analysis import analyse_fragment
from ..code.origins import Origin, absolute, index_of, narrow
from ..code.references import Chain, Reference, Role, Step
from ..code.source import Source, module_source, read_file, source_of_text
from ..code.syntax import names_bound
from ..code.trees import copy_tree
from ..ownership import is_library_file, search_path
from ..parts import REPEAT, STATIC_MARK, USE, Spot
from ..peek import attributes_of
from .environment import describe_environment
from .walk import Walk

_MAX_HOPS = 20


class _Module(NamedTuple):
    name: str
    source: Source
    path: str

    @property
    def namespace(self) -> dict[str, str]:
        is_package = os.path.basename(self.path) in ("", "__init__.py")
        return {"__package__": self.name if is_package else self.name.rpartition(".")[0]}


def describe_statically(walk: Walk, module: str, steps: tuple[Step, ...], spot: Spot) -> None:
    if module not in sys.modules and _find(walk, module) is not None:
        walk.note(f"{module} is not imported yet, so only its source counts")
    beside = spot.but(place=spot.place + STATIC_MARK)
    reference = Reference(Chain("import", module, steps), True, Role.READ)
    walk.guarded(partial(_follow, walk, module, steps, reference, beside), beside)


def _find(walk: Walk, name: str) -> _Module | None:
    """One of the user's modules, found without importing anything."""
    if name.partition(".")[0] in sys.stdlib_module_names or not name:
        return None
    if namespace := attributes_of(sys.modules.get(name)):
        if not walk.owns(name, namespace):
            return None
        source = module_source(namespace) or source_of_text("")
        return _Module(name, source, namespace.get("__file__") or "")
    for folder in _folders(name.rpartition(".")[0]):
        stem = os.path.join(folder, name.rpartition(".")[2])
        for path in (os.path.join(stem, "__init__.py"), stem + ".py"):
            if os.path.isfile(path):
                owned = not is_library_file(path) or walk.owns(name, {"__file__": path})
                return _Module(name, source_of_text(read_file(path)), path) if owned else None
    if any(not is_library_file(os.path.join(folder, "")) for folder in _folders(name)):
        return _Module(name, source_of_text(""), "")
    return None


def _folders(package: str) -> Iterable[str]:
    if not package:
        return [os.path.abspath(entry) for entry in sys.path if type(entry) is str]
    if package in sys.modules:
        return search_path(attributes_of(sys.modules[package]))
    parent, _, last = package.rpartition(".")
    return [path for f in _folders(parent) if os.path.isdir(path := os.path.join(f, last))]


def _follow(
    walk: Walk, name: str, steps: tuple[Step, ...], reference: Reference, spot: Spot
) -> None:
    for _ in range(_MAX_HOPS):
        module = _find(walk, name)
        if module is None or not steps:
            break
        index, word = index_of(module.source), str(steps[0].key)
        if word in index.definitions or index.values.get(word):
            return _describe_name(walk, module, word, steps[1:], spot.but(name=word))
        stars = [absolute(star, module.namespace) for star in index.stars]
        if _find(walk, f"{name}.{word}") is not None:
            name, steps = f"{name}.{word}", steps[1:]
        elif word in index.imports:
            origin, path = index.imports[word]
            name = absolute(origin, module.namespace)
            steps = (*(Step("attr", key) for key in path), *steps[1:])
        elif hasattr(builtins, word) or not stars:
            name = ""
        else:
            name = next((star for star in stars if _defines(walk, star, word)), stars[0])
    if name == "os" and steps and steps[0].key in ("environ", "getenv"):
        walk.add(spot, "os.environ", kind=USE)
        return describe_environment(walk, steps[1:], reference, spot)
    # A library may move a name between its modules, so only the package and the name count.
    walk.add(spot, name.partition(".")[0] + "".join(map(str, steps)), kind=USE)


def _defines(walk: Walk, name: str, word: str) -> bool:
    module = _find(walk, name)
    index = index_of(module.source) if module else None
    return index is not None and (word in index.definitions or word in index.variables)


def _describe_name(
    walk: Walk, module: _Module, word: str, steps: tuple[Step, ...], spot: Spot
) -> None:
    index = index_of(module.source)
    definition = index.definitions.get(word)
    if word in walk.ignore or (definition is None and walk.excludes(word, None, spot)):
        return walk.skip(spot)
    walk.words.update(str(step.key) for step in steps)
    walk.add_use(spot, steps)
    if isinstance(definition, ast.ClassDef):
        _describe_class(walk, module, definition, spot)
    elif definition is not None:
        _describe_node(walk, module, definition, spot, walk.code_kind)
    for number, value in enumerate(index.values.get(word, ())):
        origin = narrow(Origin(value, module.source, {}), steps)
        at = spot.child(number) if number or definition else spot
        if steps and walk.excludes(steps[0].key, None, spot.attribute(str(steps[0].key))):
            walk.skip(at)
        else:
            _describe_node(walk, module, origin.expression, at, "value")


def _describe_class(walk: Walk, module: _Module, definition: ast.ClassDef, spot: Spot) -> None:
    """Its bases and fields, and those of its methods and constants that the code mentions."""
    key = "class", definition
    if key not in module.source.notes:
        head = copy_tree(definition)
        is_settings = any(word in definition.name for word in ("Settings", "Config"))
        head.body = [
            statement
            for statement in head.body
            if isinstance(statement, ast.Expr)
            or (isinstance(statement, ast.AnnAssign) and not is_settings)
        ]
        module.source.notes[key] = head
    if not _describe_node(walk, module, module.source.notes[key], spot, walk.code_kind):
        return
    members = {
        name: statement
        for statement in definition.body
        for target in getattr(statement, "targets", [getattr(statement, "target", statement)])
        for name in names_bound(target)
    }

    def pick() -> None:
        for name in sorted(members):
            if name in walk.words or name.startswith("__"):
                member, at = members.pop(name), spot.attribute(name)
                value = getattr(member, "value", None)
                if value is None:
                    _describe_node(walk, module, member, at, walk.code_kind)
                elif not walk.excludes(name, None, at):
                    _describe_node(walk, module, value, at, "value")

    walk.by_words(pick, spot)


def _describe_node(walk: Walk, module: _Module, node: ast.AST, spot: Spot, kind: str) -> bool:
    """Returns False if it has been described before."""
    if node in walk.described:
        walk.add(spot, walk.described[node][0], kind=REPEAT)
        return False
    walk.described[node] = spot.place, node
    analysis = analyse_fragment(module.source, node)
    walk.add(
        spot, analysis.shape + analysis.key_order + "async" * analysis.is_async, analysis.text, kind
    )
    walk.words |= analysis.words
    walk.words.update(str(r.chain.steps[0].key) for r in analysis.references if r.chain.steps)
    walk.ambient += analysis.ambient
    for number, reference in enumerate(r for r in analysis.references if r.is_slot):
        scope, root, steps = reference.chain
        at = spot.child(number).but(name=root, depth=0)
        if reference.role & Role.SECRET:
            continue
        if scope == "import":
            name = absolute(root, module.namespace)
        else:
            name, steps = module.name, (Step("attr", root), *steps)
        walk.later(partial(_follow, walk, name, steps, reference, at), at)
    return True
