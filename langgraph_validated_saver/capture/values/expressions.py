"""Describe a value by the expressions that made it, where the value itself tells nothing.

That is so for one that is new in each process, and for one that the graph's own code changes.
"""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

from ..._langgraph import structure
from ..code.analysis import analyse_statement
from ..code.origins import Origin
from ..code.references import Step
from ..code.source import FUNCTIONS, SourceText, users_sources
from ..code.syntax import last_name, parameters_of
from ..code.taints import Taint, narrow_through_calls, taints
from ..peek import has_base, is_a
from ..schema import Fact, Form, Sight, When
from . import data
from .attributes import take
from .frames import Frame
from .provenance import taints_of
from .rendering import render
from .spots import Privacy, Spot
from .stamps import steady_text, without_dates
from .walk import Walk

_PROSE_SPACES = 3


def describe_by_expression(
    walk: Walk, value: Any, origins: Sequence[Origin], steps: Sequence[Step], spot: Spot
) -> bool:
    """Describe a value that differs from process to process. Returns False for any other."""
    if not origins or type(value) is FunctionType or is_a(value, type) or structure.is_graph(value):
        return False
    parts = [part for origin in origins for part in narrow_through_calls(origin, steps)]
    parts = [part for part in parts if not _is_nothing(part)]
    found = taints_of(parts)
    text = data.as_text(value)
    is_path = Taint.LOCATION in found and text is not None and os.path.isabs(text)
    is_secret = Taint.SECRET in found and _may_hold_a_secret(walk, value, steps, spot)
    is_shuffled = Taint.UNORDERED in found and type(value) in (str, list, tuple)
    if not (is_path or is_secret or is_shuffled or found & Taint.VOLATILE):
        return False
    is_local = Taint.FILE in found or any(part.scope is not None for part in parts)
    is_runnable = has_base(type(value), "langchain_core", "Runnable")
    if is_local and is_runnable and Taint.RANDOM not in found:
        return False  # Its expression would hide too much, and the dates in its texts are masked.
    walk.put(spot, Form.GROUP)
    for index, part in enumerate(parts):
        describe_origin(walk, part, spot.child(index))
    if is_path and text is not None:
        walk.reach.paths.add(text)
    elif is_secret:
        _describe_public_part(walk, text or "", parts, found, spot)
    elif found & Taint.VOLATILE:
        _describe_steady_part(walk, text, parts, found, spot)
    return True


def _describe_public_part(
    walk: Walk, text: str, origins: list[Origin], found: Taint, spot: Spot
) -> None:
    """What counts of a value that is made with a secret, besides its expression."""
    if text.count(" ") >= _PROSE_SPACES and not found & Taint.VOLATILE:
        # It is no key, but a prompt that was fetched by such a name, or that quotes one.
        at = spot.child("text", " (text)")
        walk.value(text, at)
        at.item.sight = Sight.NAMED_VALUES
    elif any(isinstance(origin.expression, ast.Call) for origin in origins):
        walk.note(f"{spot.name} is made with a secret, so only its expression counts")


def _is_nothing(origin: Origin) -> bool:
    """An empty tuple is what `narrow` makes of a dict without the key."""
    node = origin.expression
    return isinstance(node, ast.Tuple) and not node.elts and not hasattr(node, "lineno")


def _describe_steady_part(
    walk: Walk, text: str | None, origins: list[Origin], found: Taint, spot: Spot
) -> None:
    """An expression does not show what a file or a caller put into a text, but the text does."""
    steady = None
    if Taint.FILE in found:
        if text and Taint.RANDOM not in found:
            steady = without_dates(text)
    elif not any(map(_takes_arguments, origins)):
        return
    elif text:
        steady = steady_text(origins[-1], text)
    if steady is not None:
        walk.value(steady, spot.child("text").but(is_fixed=True))
    elif text is not None or Taint.FILE in found:
        walk.note(f"{spot.name} mixes the time or an id with other data, so its expression counts")


def _takes_arguments(origin: Origin) -> bool:
    return origin.scope is not None and Taint.UNKNOWN in taints(origin)


def _may_hold_a_secret(walk: Walk, value: Any, steps: Sequence[Step], spot: Spot) -> bool:
    """Whether what is read is text. A number is no credential, and objects are looked into."""
    for step in steps if data.is_container(value) else ():
        found = take(walk, value, step)
        if found is None:
            break
        value = found.value
    if data.is_container(value):
        return render(walk, value, spot) is not None
    return type(value) in (str, bytes)


def describe_origin(walk: Walk, origin: Origin, spot: Spot) -> None:
    """Describe an expression as code, with all that it names."""
    is_secret = spot.privacy is Privacy.SECRET
    analysis = analyse_statement(origin.source, origin.expression, is_secret)
    walk.value(Frame(analysis, origin.namespace, scope=origin.scope), spot)


def describe_written(walk: Walk, spot: Spot) -> None:
    """Describe a value that the graph's own code changes, by the statements that first made it."""
    walk.put(spot, Form.GROUP, "", Fact.WRITTEN)
    spot.item.sight = Sight.WRITTEN_VALUES
    distinct = {origin.expression: origin for origin in spot.made_by}.values()
    first = [one for one in distinct if not _is_nothing(one) and not _is_by_a_node(walk, one)]
    spot = spot.but(is_start_up=True)
    for index, origin in enumerate(first):
        describe_origin(walk, origin, spot.child(index))
        _describe_arguments(walk, origin, spot.child(f"given{index}"))


def _is_by_a_node(walk: Walk, origin: Origin) -> bool:
    """Whether the expression is one of the writes, in a function that counts anyway."""
    return origin.scope is not None and walk.knows("runs", id(origin.scope))


def _describe_arguments(walk: Walk, origin: Origin, spot: Spot) -> None:
    """What callers pass for the parameters in an expression, as in `self.history = [system]`."""
    function = origin.scope
    if not isinstance(function, FUNCTIONS) or isinstance(function, ast.Lambda):
        return
    names = {node.id for node in ast.walk(origin.expression) if isinstance(node, ast.Name)}
    for parameter in parameters_of(function):
        if parameter.arg in names - {"self", "cls"}:
            for argument in _arguments_for(walk, origin, parameter.arg):
                _describe_argument(walk, origin, argument, parameter.arg, spot)


def _describe_argument(walk: Walk, origin: Origin, argument: Origin, name: str, spot: Spot) -> None:
    # Which of the user's other modules are loaded differs between a server and a job.
    if argument.source is origin.source:
        at = spot.child(name)
    else:
        at = spot.child(f"{name} in {argument.namespace.get('__name__')}", when=When.SHARED)
    at = walk.under_name(name, getattr(argument.expression, "value", ""), at)
    describe_origin(walk, argument, at.child(len(at.item.members)))


def _arguments_for(walk: Walk, origin: Origin, parameter: str) -> Iterator[Origin]:
    """What the user's modules pass for a parameter of the function in which an origin stands."""
    function: Any = origin.scope
    callee, positional = function.name, [one.arg for one in function.args.args]
    if callee == "__init__":
        owners = (node for node in ast.walk(origin.source.tree) if isinstance(node, ast.ClassDef))
        callee = next((one.name for one in owners if function in one.body), "")
        del positional[:1]
    for source, namespace in users_sources(walk.installed_packages()):
        if f"{callee}(" not in source.text:
            continue
        for scope, call in _calls_of(source, callee):
            given = dict(zip(positional, call.args, strict=False))
            given.update((keyword.arg, keyword.value) for keyword in call.keywords)
            if parameter in given:
                yield Origin(given[parameter], source, namespace, scope)


def _calls_of(source: SourceText, name: str) -> list[tuple[ast.AST | None, ast.Call]]:
    key = "calls of", name
    if key not in source.notes:
        calls = [pair for pair in source.nodes_with_scopes() if isinstance(pair[1], ast.Call)]
        source.notes[key] = [pair for pair in calls if last_name(pair[1].func) == name]
    found: list[tuple[ast.AST | None, ast.Call]] = source.notes[key]
    return found
