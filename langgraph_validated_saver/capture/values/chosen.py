"""Count one entry of a table where its key is fixed, though not written at that spot.

With `PROMPTS[role]` in a node factory, or `get_prompt("planner")`, each node reads one prompt.
"""

from __future__ import annotations

import enum
from functools import partial
from types import FunctionType, MappingProxyType, MethodType
from typing import Any

from ..code.analysis import analyse
from ..code.references import MORE, Chain, Given, Literal, Reference, Role, Step
from ..parts import Spot
from ..peek import MISSING, class_attribute, is_a, unwrapped
from . import data
from .attributes import Instance, proxied
from .frames import Frame, frame_of, is_rebound, value_of
from .walk import Walk

GET = (Step("attr", "get"),)


def describe_chosen(
    walk: Walk, frame: Frame, reference: Reference, value: Any, steps: tuple[Step, ...], spot: Spot
) -> bool:
    """Returns False if the code may use more of the value than can be told here."""
    if reference.passed:
        return False
    if reference.role == Role.INDEX and not steps:
        return _describe_entries(walk, frame, value, reference.keys, spot)
    if reference.role != Role.CALL or not reference.calls:
        return False
    if steps == GET:
        return _describe_entries(walk, frame, value, [c.get(0) for c in reference.calls], spot)
    return not steps and _describe_calls(walk, frame, value, reference, spot)


def fixed_key(walk: Walk, frame: Frame, given: Given) -> Any:
    """The value of a key, or MISSING if it can differ from one run to the next."""
    value: Any = given.value if isinstance(given, Literal) else MISSING
    if isinstance(given, Chain) and not is_rebound(walk, frame, given):
        # An object that is yet to be made can replace its class's attribute.
        is_known = given.root in frame.bound and type(frame.arguments[given.root]) is not Instance
        if given.scope == "param" and not is_known:
            return MISSING
        value = value_of(walk, frame, given)
    return _as_key(walk, value)


def _as_key(walk: Walk, value: Any) -> Any:
    hasher = class_attribute(type(value), "__hash__")
    is_users = type(hasher) is FunctionType and walk.owns_function(hasher)
    is_key = type(value) in (str, int) or (is_a(value, enum.Enum) and not is_users)
    return value if is_key else MISSING


def _describe_entries(walk: Walk, frame: Frame, table: Any, given: list[Given], spot: Spot) -> bool:
    table = proxied(table) if type(table) is MappingProxyType else table
    if type(table) is not dict or walk.knows(id(table)):
        return False
    keys = [fixed_key(walk, frame, one) for one in given]
    if not keys or any(key is MISSING for key in keys):
        return False
    for index, key in enumerate(keys):
        at = spot.child(f"entry{index}", f"[{data.scalar(key)}]", Role.READ)
        if walk.knows(id(table), key):
            walk.skip(at, data.WRITTEN)
        elif (entry := walk.watch.item(table, key)) is MISSING:
            walk.add(at, "(not set)")
        else:
            walk.named(key, entry, at)
    return True


def _describe_calls(
    walk: Walk, frame: Frame, callee: Any, reference: Reference, spot: Spot
) -> bool:
    """Describe a helper once for each call, with the arguments that it uses as keys bound."""
    is_method = type(callee) is MethodType
    function = callee.__func__ if is_method else callee
    function = function if type(function) is FunctionType else unwrapped(function)
    if type(function) is not FunctionType or not walk.owns_function(function):
        return False
    names = function.__code__.co_varnames[is_method : function.__code__.co_argcount]
    if not (wanted := _parameters_used_as_keys(function)):
        return False
    defaults = frame_of(walk, function, {}).arguments
    bindings = []
    for call in reference.calls:
        passed = {
            names[position] if isinstance(position, int) else position: one
            for position, one in call.items()
            if not isinstance(position, int) or position < len(names)
        }
        bindings.append(
            {
                name: fixed_key(walk, frame, passed.get(name))
                if name in passed or MORE in call
                else _as_key(walk, defaults.get(name, MISSING))
                for name in wanted
            }
        )
    if any(key is MISSING for keys in bindings for key in keys.values()):
        return False
    for index, keys in enumerate(bindings):
        at = spot.child(f"call{index}") if index else spot
        walk.value(partial(callee, **keys), at.but(role=Role.CALL))
    return True


def _parameters_used_as_keys(function: FunctionType) -> list[str]:
    """Those that index a table from outside the function."""
    found = []
    for reference in analyse(function).references:
        keys = list(reference.keys)
        if reference.chain.steps[-1:] == GET:
            keys += [call.get(0) for call in reference.calls]
        for key in keys if reference.is_slot else ():
            if isinstance(key, Chain) and key.scope == "param" and not key.steps:
                found.append(key.root)
    return list(dict.fromkeys(found))
