"""Describe the user's code: its source, and an item for each thing that it names."""

from __future__ import annotations

import ast
import builtins
import sys
from collections.abc import Mapping
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from ..code.origins import Origin, absolute, assignments, imported_from, index_of
from ..code.references import Chain, Role, Steps, Usage, usages_of
from ..code.source import FUNCTIONS
from ..code.syntax import defaults_of
from ..peek import MISSING, is_a
from ..schema import Fact, Form, Item, Reference, Sight, When
from ..secrets import words
from .attributes import WRITTEN_VALUE, Instance, class_of
from .computed import describe_computed_names
from .expressions import describe_origin
from .following import Route, describe_library_table
from .frames import Frame, frame_of, is_rebound, record_writes, start_of, unlogged
from .schemas import unindented
from .spots import Privacy, Spot
from .start_up import is_set_at_start_up, may_be_set_later, start_up_calls
from .unloaded import describe_unloaded
from .walk import Walk

_ABOUT_THE_MODULE = words("__file__ __name__ __package__ __spec__ __path__")


class Bound(NamedTuple):
    """One of the user's functions, with what is bound to its parameters."""

    function: FunctionType
    arguments: Mapping[str, Any]
    # How many of the arguments were given by position, as `self` is.
    by_position: int
    # For a decorator's wrapper: the function inside, with the arguments that it will get.
    overrides: Mapping[str, partial[Any]]


def describe_function(walk: Walk, bound: Bound, spot: Spot) -> None:
    """Queue one of the user's functions."""
    function, arguments, by_position, overrides = bound
    name = function.__code__.co_qualname.rpartition("<locals>.")[2]
    if name.endswith("<lambda>"):
        name = spot.name or "lambda"
    spot = spot.but(name=name, kind=walk.code_kind)
    if walk.ignores_code(spot):
        return
    given = [*arguments.values(), *(one for inner in overrides.values() for one in inner.args)]
    key = id(function), by_position, spot.privacy, *arguments, *map(_identity, given)
    shared = walk.share(spot, key, bound)
    if Role.READ in spot.role:
        held = spot.but(item=spot.item.target)
        walk.by_words(partial(_describe_docstring, walk, function, held), held)
    if shared is not None:
        shared = shared.at_least(spot.privacy)
        shared.item.bound = by_position
        walk.later(partial(_describe_bound, walk, bound, shared), shared)


def _describe_bound(walk: Walk, bound: Bound, spot: Spot) -> None:
    function, arguments, _, overrides = bound
    frame = frame_of(walk, function, arguments)
    frame.overrides.update(overrides)
    _describe_code(walk, frame, spot)


def _describe_docstring(walk: Walk, function: FunctionType, spot: Spot) -> None:
    """Code that is handed a function may put its docstring in a prompt."""
    if "~doc" not in spot.item.members and not walk.words.isdisjoint(("__doc__", "getdoc")):
        at = spot.child("~doc", ".__doc__").but(kind="value", is_fixed=True)
        walk.value(unindented(walk.watch.attribute(function, "__doc__") or ""), at)
        at.item.sight = Sight.COMPUTED_NAMES


def _identity(value: Any) -> object:
    """Equal for two bound arguments with which a function is described alike."""
    if type(value) in (str, int):
        return type(value), value
    return id(class_of(value) if type(value) is Instance else value)


def describe_statement(walk: Walk, frame: Frame, spot: Spot) -> None:
    """Queue an expression that stands for the value that it made."""
    shared = walk.share(spot, id(frame.analysis), frame.analysis)
    if shared is not None:
        walk.later(partial(_describe_code, walk, frame, shared), shared)


def _describe_code(walk: Walk, frame: Frame, spot: Spot) -> None:
    """Fill a function's or a statement's item: its text, and what each of its names is."""
    analysis, scan = frame.analysis, frame.analysis.scan
    walk.put(spot, analysis.form, analysis.text)
    spot.item.bytecode = analysis.bytecode
    walk.words.update(scan.words)
    walk.texts.update(scan.texts)
    walk.reach.folders.add(frame.home)
    walk.reach.ambient += unlogged(walk, frame, scan.ambient)
    if not spot.is_start_up:
        walk.findings.add(("runs", id(analysis.definition)))
        record_writes(walk, frame)
    for usage in usages_of(unlogged(walk, frame, scan.uses)):
        chain = usage.chain
        at = spot.anew(Item(), chain.root.lstrip("."), "value", frame.home)
        if not frame.is_global(chain) and chain.scope != "import":
            # A method of a caller's object reads what is as private as that object.
            at = at.but(kind="closure", privacy=spot.privacy)
        if chain.scope == "import":
            _describe_by_source(walk, frame, usage, spot, at)
        rest = _describe_reference(walk, frame, usage, at)
        if rest is not None:
            taken = len(chain.steps) - len(rest)
            spot.item.references[chain.plain] = Reference(at.item, chain.plain.steps[taken:])
    describe_computed_names(walk, frame, spot)


def _describe_by_source(walk: Walk, frame: Frame, usage: Usage, code: Spot, spot: Spot) -> None:
    """The next process may not have loaded a module that a function imports, or this one not."""
    chain = usage.chain.plain
    module = absolute(chain.root, frame.namespace)
    twin = spot.but(item=Item())
    rest = describe_unloaded(walk, module, usage, twin)
    code.item.references[chain._replace(scope="unloaded")] = Reference(twin.item, rest)


def _describe_reference(walk: Walk, frame: Frame, usage: Usage, spot: Spot) -> Steps | None:
    """Returns the steps that could not be taken, or None if the chain leads to nothing."""
    chain = usage.chain
    if _is_local_of_statement(frame, chain):
        _describe_local(walk, frame, usage, spot)
        return chain.steps
    value, steps = start_of(walk, frame, chain)
    is_global = frame.is_global(chain)
    if is_global and chain.root in _ABOUT_THE_MODULE:
        return None
    if is_rebound(walk, frame, chain):
        return _describe_rebound(walk, frame, usage, value, spot)
    if chain.scope == "import" and _is_unloaded(value, steps):
        walk.put(spot, Form.UNLOADED)
        return steps
    if value is MISSING and (chain.scope != "outer" or hasattr(builtins, chain.root)):
        return None
    if type(value) in (FunctionType, ModuleType) or is_a(value, type):
        return Route(walk, frame, usage).follow(None, value, steps, [], spot)
    imported = imported_from(chain.root, frame.namespace) if is_global else None
    if imported and describe_library_table(walk, imported.module, imported.path[0], value, spot):
        return steps
    if _is_unset(walk, frame, chain, value):
        spot.item.facts |= {Fact.UNSET}
    origins = _origins(walk, frame, chain, value)
    return Route(walk, frame, usage).follow(chain.root, value, steps, origins, spot)


def _is_unset(walk: Walk, frame: Frame, chain: Chain, value: Any) -> bool:
    """Whether a variable is undefined or None, and the program may still set it."""
    if value is not None and value is not MISSING:
        return False
    module = sys.modules.get(frame.namespace.get("__name__", ""))
    if module is None or not frame.is_global(chain):
        return value is MISSING
    return may_be_set_later(walk, chain.root, module)


def _describe_rebound(walk: Walk, frame: Frame, usage: Usage, value: Any, spot: Spot) -> Steps:
    """A variable to which the graph's own code assigns."""
    chain, steps = usage.chain, frame.mangled(usage.chain.steps)
    origins = _origins(walk, frame, chain, WRITTEN_VALUE)
    Route(walk, frame, usage).follow(chain.root, WRITTEN_VALUE, steps, origins, spot)
    is_filled = frame.is_global(chain) and value is not None and value is not MISSING
    if is_filled and is_set_at_start_up(walk, chain.root, frame.namespace):
        now = spot.child("now", when=When.SHARED)
        Route(walk, frame, usage).follow(chain.root, value, steps, origins, now)
    return steps


def _is_unloaded(module: Any, steps: Steps) -> bool:
    """Whether the module, or the submodule that the steps go through, is yet to be imported."""
    for step in steps:
        if type(module) is not ModuleType or "__path__" not in vars(module):
            break
        module = vars(module).get(step.key, MISSING)
    return module is MISSING


def _is_local_of_statement(frame: Frame, chain: Chain) -> bool:
    if frame.scope is None or frame.analysis.source is None or chain.scope != "outer":
        return False
    index = index_of(frame.analysis.source, frame.scope)
    return chain.root in index.variables or chain.root in index.imports


def _describe_local(walk: Walk, frame: Frame, usage: Usage, spot: Spot) -> None:
    """A variable of a function that has returned counts by what was assigned to it."""
    source, name = frame.analysis.source, usage.chain.root
    assert source is not None
    if walk.ignores("", spot):
        walk.put(spot, Form.IGNORED)
        return
    index = index_of(source, frame.scope)
    if name in index.imports:
        walk.label(spot, ".".join([index.imports[name].module, *index.imports[name].path]))
    for number, value in enumerate(index.values.get(name, ())):
        at = walk.under_name(name, getattr(value, "value", ""), spot.child(number))
        at = at.at_least(Privacy.SECRET) if usage.is_secret else at
        describe_origin(walk, Origin(value, source, frame.namespace, frame.scope), at)


def _origins(walk: Walk, frame: Frame, chain: Chain, value: Any) -> list[Origin]:
    """The expressions that gave a variable its value."""
    analysis, name = frame.analysis, chain.root
    is_written = value is WRITTEN_VALUE or walk.is_mutated(value) or walk.has_assigned_key(value)
    if frame.is_global(chain):
        found = assignments(name, frame.namespace, analysis.source)
        return [*found, *start_up_calls(walk, name, frame.namespace)] if is_written else found
    if analysis.source is None:
        return []
    here = partial(Origin, source=analysis.source, namespace=frame.namespace)
    if chain.scope == "outer" and analysis.enclosing is not None:
        index = index_of(analysis.source, analysis.enclosing)
        values = index.values.get(name, [])
        if is_written and name in index.parameters:
            values = [*values, _variable(analysis.source.notes, analysis.enclosing, name)]
        return [here(one, scope=analysis.enclosing) for one in values]
    is_default = chain.scope == "param" and name not in frame.bound
    if is_default and isinstance(analysis.definition, FUNCTIONS):
        default = defaults_of(analysis.definition).get(name)
        return [here(default, scope=analysis.enclosing)] if default else []
    return []


def _variable(notes: dict[Any, Any], function: ast.AST, name: str) -> ast.expr:
    """An expression for a parameter, which leads to what the function's callers pass."""
    found: ast.expr = notes.setdefault(("parameter", function, name), ast.Name(name, ast.Load()))
    return found
