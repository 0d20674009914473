"""Which state keys a node or router can read. When in doubt: all of them."""

from __future__ import annotations

from collections.abc import Collection, Set
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from .._langgraph import structure
from .code.analysis import analyse
from .code.references import Chain, Given, Reference, Role, Step
from .ownership import is_framework
from .peek import MISSING, bases_of, class_attribute, is_a, members_of, module_of
from .values.schemas import fields_of, is_pydantic
from .values.walk import Fact
from .words import word_set

_OTHER_WAYS_IN = word_set(
    """CONFIG_KEY_READ __pregel_read ChannelRead get_state aget_state get_state_history
    aget_state_history get_tuple aget_tuple"""
)
_HOOKS = ("__post_init__", "__getattr__", "__getattribute__", "model_post_init")


def mixes_fields(schema: Any) -> bool:
    """Whether building or reading the state object can make one field depend on another."""
    if not is_a(schema, type):
        return False
    own = [
        base
        for base in bases_of(schema)
        if module_of(base).partition(".")[0] not in ("builtins", "pydantic")
    ]
    for members in map(members_of, own):
        if any(hook in members for hook in _HOOKS):
            return True
        constructor = members.get("__init__")
        if (
            type(constructor) is FunctionType
            and "__create_fn__" not in constructor.__code__.co_qualname
        ):
            return True
    for field in (fields_of(schema) or {}).values() if is_pydantic(schema) else ():
        is_validated = any(hasattr(mark, "func") for mark in field.info.metadata)
        if is_validated or field.info.default_factory_takes_validated_data:
            return True
    found = class_attribute(schema, "__pydantic_decorators__")
    groups = "validators", "field_validators", "root_validators", "model_validators"
    return found is not MISSING and any(getattr(found, group) for group in groups)


def reaches_state_otherwise(words: Set[str]) -> bool:
    """Whether code with these words may get at the state without its parameter."""
    return not _OTHER_WAYS_IN.isdisjoint(words)


def keys_read(
    runnable: Any, keys: Collection[str], variables: set[Fact] | None = None
) -> frozenset[str] | None:
    """The constant keys that the runnable reads, or None if it may read others.

    Given `variables`, a key may be held by a global, a closure or a default. Those that code could
    assign to are added to the set, and the answer holds only if none does.
    """
    functions = structure.wrapped_callables(runnable)
    if not functions or "__root__" in keys:
        return None
    found: frozenset[str] = frozenset()
    for function in functions:
        try:
            more = _read_by(function, keys, variables)
        except Exception:  # No object, however odd, may fail a run.
            more = None
        if more is None:
            return None
        found |= more
    return found


def _read_by(
    function: Any, keys: Collection[str], variables: set[Fact] | None
) -> frozenset[str] | None:
    position, given = 0, function
    for _ in range(20):
        if type(function) is FunctionType:
            if not function.__closure__ or not (inner := analyse(function).forwards_to):
                break
            cells = dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
            function = cells[inner].cell_contents
        elif type(function) is partial:
            position, function = position + len(function.args), function.func
        elif type(function) is MethodType:
            position, function = position + 1, function.__func__
        else:
            position, function = position + 1, class_attribute(type(function), "__call__")
    if type(function) is not FunctionType or position >= function.__code__.co_argcount:
        return None
    if is_framework(str(function.__globals__.get("__name__"))):
        return None
    analysis = analyse(function)
    if analysis.introspects or analysis.source is None:
        return None
    state = function.__code__.co_varnames[position]
    found = set()
    for reference in analysis.references:
        if reference.chain[:2] != ("param", state) or not (reference.role or reference.passed):
            continue
        steps = reference.chain.steps
        if variables is not None and (named := _keys_in_variables(reference)):
            held = {_text_in(function, key, variables, function is given) for key in named}
            if None in held:
                return None
            found |= {key for key in held if key is not None}
            continue
        if not steps or type(steps[0].key) is not str:
            return None
        is_method = len(steps) == 1 and Role.CALL in reference.role
        if steps[0].kind == "attr" and (
            is_method or steps[0].key not in keys or hasattr(dict, steps[0].key)
        ):
            return None
        found.add(steps[0].key)
    return frozenset(found)


def _keys_in_variables(reference: Reference) -> list[Given]:
    """The `key` of each `state[key]` or `state.get(key)`, if that is all that it stands for."""
    steps = reference.chain.steps
    if reference.passed:
        return []
    if not steps and reference.role is Role.INDEX:
        return reference.keys
    is_get = steps == (Step("attr", "get"),) and reference.role is Role.CALL
    return [call.get(0) for call in reference.calls] if is_get else []


def _text_in(function: Any, key: Given, variables: set[Fact], has_defaults: bool) -> str | None:
    value, code = None, function.__code__
    if not isinstance(key, Chain) or key.steps:
        return None
    if key.scope == "global":
        value = function.__globals__.get(key.root)
        variables.add((id(function.__globals__), key.root))
    elif key.scope == "free":
        cell = function.__closure__[code.co_freevars.index(key.root)]
        value = cell.cell_contents
        variables.add((id(cell), ""))
    elif key.scope == "param" and has_defaults:  # A partial or a wrapper may pass another value.
        names = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(names, reversed(function.__defaults__ or ()), strict=False))
        value = (defaults | (function.__kwdefaults__ or {})).get(key.root)
    return value if type(value) is str else None
