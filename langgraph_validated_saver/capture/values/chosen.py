"""Count one entry of a table where its key is fixed, though not written at that spot.

With `PROMPTS[role]` in a node factory, or `get_prompt("planner")`, each node reads one prompt.
"""

from __future__ import annotations

import enum
from functools import partial
from types import FunctionType, MappingProxyType, MethodType
from typing import Any

from ..code.references import GET, MORE, Chain, Constant, Given, Position, Role, Steps, Usage
from ..peek import MISSING, class_attribute, is_a, unwrapped
from . import data
from .attributes import WRITTEN_VALUE, Instance, proxied
from .frames import Frame, frame_of, is_rebound, value_of
from .spots import Spot
from .walk import Walk


def describe_chosen(
    walk: Walk, frame: Frame, usage: Usage, value: Any, steps: Steps, spot: Spot
) -> bool:
    """Returns False if the code may use more of the value than can be told here."""
    if usage.passed:
        return False
    if usage.role == Role.INDEX and not steps:
        return _describe_entries(walk, frame, value, usage.keys, spot)
    if usage.role != Role.CALL or not usage.calls:
        return False
    if steps == GET:
        return _describe_entries(walk, frame, value, [call.get(0) for call in usage.calls], spot)
    return not steps and _describe_calls(walk, frame, value, usage, spot)


def fixed_key(walk: Walk, frame: Frame, given: Given) -> Any:
    """The value of a key, or MISSING if it can differ from one run to the next."""
    if isinstance(given, Constant):
        return _as_key(walk, given.value)
    if given is None or frame.scope is not None or is_rebound(walk, frame, given):
        return MISSING
    # An object that is yet to be made can replace its class's attribute.
    is_known = given.root in frame.bound and type(frame.arguments[given.root]) is not Instance
    if given.scope == "param" and not is_known:
        return MISSING
    return _as_key(walk, value_of(walk, frame, given))


def _as_key(walk: Walk, value: Any) -> Any:
    """The value, if it can be looked up without running the user's code. Otherwise MISSING."""
    if type(value) in (str, int):
        return value
    if not is_a(value, enum.Enum):
        return MISSING
    hasher = class_attribute(type(value), "__hash__")
    if type(hasher) is FunctionType and walk.owns_function(hasher):
        return MISSING
    return value


def _describe_entries(walk: Walk, frame: Frame, table: Any, given: list[Given], spot: Spot) -> bool:
    """Describe only the entries under these keys. Returns False unless each key is fixed."""
    if type(table) is MappingProxyType:
        table = proxied(table)
    if type(table) is not dict or walk.is_mutated(table):
        return False
    keys = [fixed_key(walk, frame, one) for one in given]
    if not keys or any(key is MISSING for key in keys):
        return False
    for index, key in enumerate(dict.fromkeys(keys)):
        at = spot.child(f"entry{index}", f"[{data.scalar(key)}]", Role.READ)
        entry = WRITTEN_VALUE if walk.is_assigned(table, key) else walk.watch.item(table, key)
        if entry is MISSING:
            walk.absent(at)
        else:
            walk.named(key, entry, at)
    return True


def _describe_calls(walk: Walk, frame: Frame, callee: Any, usage: Usage, spot: Spot) -> bool:
    """Describe a helper once for each call, with the arguments that it uses as keys bound."""
    function, given = callee, []
    if type(callee) is MethodType:
        function, given = callee.__func__, [callee.__self__]
    if type(function) is not FunctionType:
        function = unwrapped(function)
    if type(function) is not FunctionType or not walk.owns_function(function):
        return False
    arguments = dict(zip(function.__code__.co_varnames, given, strict=False))
    inside = frame_of(walk, function, arguments)
    wanted = _parameters_used_as_keys(walk, inside)
    if not wanted:
        return False
    names = function.__code__.co_varnames[len(given) : function.__code__.co_argcount]

    def key_in(call: dict[Position, Given], name: str) -> Any:
        position = names.index(name) if name in names else name
        if call.keys() & {name, position, MORE}:
            return fixed_key(walk, frame, call.get(name, call.get(position)))
        return _as_key(walk, inside.arguments.get(name, MISSING))

    bindings = [{name: key_in(call, name) for name in wanted} for call in usage.calls]
    if any(key is MISSING for keys in bindings for key in keys.values()):
        return False
    distinct = {tuple(keys.values()): keys for keys in bindings}
    for index, keys in enumerate(distinct.values()):
        at = spot.child(f"call{index}") if index else spot
        walk.value(partial(callee, **keys), at.but(role=Role.CALL))
    return True


def _parameters_used_as_keys(walk: Walk, frame: Frame) -> list[str]:
    """Those that index a table from outside the function."""
    found = []
    for use in frame.analysis.scan.uses:
        table, key = use.chain, use.key
        if table.steps[-1:] == GET:
            table, key = table._replace(steps=table.steps[:-1]), dict(use.arguments or ()).get(0)
        if not isinstance(key, Chain) or key.scope != "param" or key.steps:
            continue
        if type(value_of(walk, frame, table)) in (dict, MappingProxyType):
            found.append(key.root)
    return list(dict.fromkeys(found))
