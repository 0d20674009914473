"""Which state keys a node or router can read. When in doubt: all of them."""

from __future__ import annotations

from collections.abc import Collection, Set
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from langchain_core.runnables import RunnableLambda

from .._langgraph import structure
from .code.references import GET, Occurrence, Role
from .ownership import is_framework
from .peek import MISSING, bases_of, class_attribute, is_a, members_of, module_of
from .secrets import words
from .values.chosen import fixed_key
from .values.frames import Frame, forwarded_by, frame_of, unlogged
from .values.schemas import fields_of, is_pydantic
from .values.walk import Walk

_OTHER_WAYS_IN = words(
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
    return _has_validators(schema)


def _has_validators(schema: type) -> bool:
    """Whether pydantic runs the user's code on the fields of a class."""
    if is_pydantic(schema):
        for field in (fields_of(schema) or {}).values():
            is_validated = any(hasattr(mark, "func") for mark in field.info.metadata)
            if is_validated or field.info.default_factory_takes_validated_data:
                return True
    found = class_attribute(schema, "__pydantic_decorators__")
    groups = "validators", "field_validators", "root_validators", "model_validators"
    return found is not MISSING and any(getattr(found, group) for group in groups)


def reaches_state_otherwise(mentioned: Set[str]) -> bool:
    """Whether code with these words may get at the state without its parameter."""
    return not _OTHER_WAYS_IN.isdisjoint(mentioned)


def keys_read(walk: Walk, runnable: Any, keys: Collection[str]) -> frozenset[str] | None:
    """The fixed keys that the runnable reads, or None if it may read others."""
    functions = structure.wrapped_callables(runnable)
    if type(runnable) is RunnableLambda:
        held = vars(runnable)
        functions = [held[name] for name in ("func", "afunc") if held.get(name)]
    if not functions or "__root__" in keys:
        return None
    try:
        found = [_read_by(walk, function, keys) for function in functions]
    except Exception:  # No object, however odd, may fail a run.
        return None
    if None in found:
        return None
    return frozenset[str]().union(*filter(None, found))


def _entered(walk: Walk, function: Any) -> tuple[Frame, str] | None:
    """The frame of the function that gets the state, and its name for the state."""
    given: list[Any] = []
    keywords: dict[str, Any] = {}
    for _ in range(20):
        if type(function) is FunctionType:
            if (inner := forwarded_by(walk, function)) is MISSING:
                break
            function = inner
        elif type(function) is partial:
            given, keywords = [*function.args, *given], function.keywords | keywords
            function = function.func
        elif type(function) is MethodType:
            given, function = [function.__self__, *given], function.__func__
        else:
            given, function = [function, *given], class_attribute(type(function), "__call__")
    if type(function) is not FunctionType or len(given) >= function.__code__.co_argcount:
        return None
    if is_framework(str(function.__globals__.get("__name__"))):
        return None
    names = function.__code__.co_varnames
    frame = frame_of(walk, function, dict(zip(names, given, strict=False)) | keywords)
    state = names[len(given)]
    frame.bound = frozenset(frame.arguments) - {state}  # LangGraph replaces no other default.
    return frame, state


def _read_by(walk: Walk, function: Any, keys: Collection[str]) -> frozenset[str] | None:
    """The keys that one function takes from its state parameter, or None for any."""
    entered = _entered(walk, function)
    if entered is None:
        return None
    frame, state = entered
    scan = frame.analysis.scan
    if scan.introspects or frame.analysis.source is None:
        return None
    found: list[Any] = []
    uses = [use for use in scan.uses if use.chain.is_parameter(state)]
    for use in unlogged(walk, frame, uses):
        steps = use.chain.steps
        if not steps and use.role == Role.INDEX:
            found.append(fixed_key(walk, frame, use.key))
        elif steps == GET and use.arguments is not None:
            found.append(fixed_key(walk, frame, dict(use.arguments).get(0)))
        elif not steps or (steps[0].kind == "attr" and not _is_field(use, keys)):
            return None
        else:
            found.append(steps[0].key)
    return frozenset(found) if all(type(key) is str for key in found) else None


def _is_field(use: Occurrence, keys: Collection[str]) -> bool:
    """Whether `state.name` reads a key, and does not call a method."""
    first, *rest = use.chain.steps
    is_method = not rest and use.role & Role.CALL
    return not is_method and first.key in keys and not hasattr(dict, first.key)
