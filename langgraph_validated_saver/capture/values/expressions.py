"""Describe a value that differs in every process by the expression that made it."""

from __future__ import annotations

import ast
import os
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from ..._langgraph import structure
from ..code.analysis import analyse_fragment
from ..code.origins import Origin, index_of
from ..code.references import Role, Step
from ..code.taints import narrow_through_calls, taints
from ..parts import Spot
from ..peek import has_base, is_a
from ..secrets import scrub
from . import data
from .attributes import take
from .credentials import without_credentials
from .frames import Frame
from .stamps import describe_dated_text, steady_text
from .walk import Walk


def describe_by_expression(
    walk: Walk, value: Any, origins: list[Origin], steps: Sequence[Step], spot: Spot
) -> bool:
    """Returns False if the value itself can count."""
    if not origins or type(value) is FunctionType or is_a(value, type) or structure.is_graph(value):
        return False
    origins = [part for origin in origins for part in narrow_through_calls(origin, steps)]
    # An empty tuple is what `narrow` makes of a dict without the key.
    origins = [o for o in origins if not isinstance(o.expression, ast.Tuple) or o.expression.elts]
    found = frozenset[str]().union(*map(taints, origins))
    text = data.as_text(value)
    is_path = "location" in found and text is not None and os.path.isabs(text)
    is_secret = "secret" in found and _may_hold_a_secret(walk, value, steps, spot)
    is_shuffled = "unordered" in found and type(value) in (str, list, tuple)
    if not (is_path or is_secret or is_shuffled or "volatile" in found):
        return False
    is_local = any(origin.scope is not None for origin in origins) or "file" in found
    if is_local and "random" not in found and has_base(type(value), "langchain_core", "Runnable"):
        return False  # Its expression would hide too much, and the dates in its texts are masked.
    takes_arguments = False
    for index, origin in enumerate(origins):
        takes_arguments |= _describe_origin(walk, origin, spot.child(index) if index else spot)
    if is_secret and any(isinstance(origin.expression, ast.Call) for origin in origins):
        walk.note(f"{spot.name} is made with a secret, so only its expression counts")
    elif text is None and "volatile" in found and "file" in found:
        walk.note(f"{spot.name} mixes a file with the time or an id, so only its expression counts")
    if text is None or "volatile" not in found or is_secret or is_path:
        return True
    # An expression does not show what a file or a caller put into it, but the text does.
    at = spot.child("text")
    if found - {"location"} == {"volatile", "file"}:
        describe_dated_text(walk, text, at)
    elif takes_arguments and (steady := steady_text(origins[-1], text)) is not None:
        walk.add(at, without_credentials(walk, scrub(steady)))
    elif takes_arguments:
        walk.skip(at, "mixes an argument with the time or an id, so only its expression counts")
    return True


def _may_hold_a_secret(walk: Walk, value: Any, steps: Sequence[Step], spot: Spot) -> bool:
    """Whether what is read is text. A number is no credential, and objects are looked into."""
    for step in steps if data.is_container(value) else ():
        if (found := take(walk, value, step)) is None:
            break
        value = found.value
    if data.is_container(value):
        return data.render(walk, value, spot) is not None
    return type(value) in (str, bytes)


def _describe_origin(walk: Walk, origin: Origin, spot: Spot) -> bool:
    """Also the local variables that it uses. Returns whether a parameter is among them."""
    if origin.expression in walk.active:
        return False
    index = index_of(origin.source, origin.scope)
    local = index.variables if origin.scope else frozenset()
    analysis = analyse_fragment(origin.source, origin.expression, local)
    walk.active.add(origin.expression)
    try:
        walk.value(Frame(analysis, origin.namespace), spot)
        takes_arguments = False
        used = [r for r in analysis.references if r.chain.scope == "free"]
        for number, reference in enumerate(used):
            name = reference.chain.root
            at = spot.child(f"local{number}").but(name=name)
            if reference.role & Role.SECRET or walk.excludes(name, "", at):
                continue
            takes_arguments |= not index.values.get(name)
            for count, value in enumerate(index.values.get(name, ())):
                takes_arguments |= _describe_origin(
                    walk, origin._replace(expression=value), at.child(count)
                )
        return takes_arguments
    finally:
        walk.active.discard(origin.expression)
