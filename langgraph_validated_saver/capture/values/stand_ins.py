"""See through the objects that tests and tracers put in a function's place."""

from __future__ import annotations

from functools import partial
from types import (
    FunctionType,
    ModuleType,
)
from typing import Any

from ..ownership import is_library
from ..peek import (
    attributes_of,
    has_base,
    wrapped_by,
)

_NEVER_MOCKS = (ModuleType, type, dict, FunctionType)


def is_mock(value: object) -> bool:
    """Whether it is one of `unittest.mock`'s objects."""
    return type(value) not in _NEVER_MOCKS and has_base(type(value), "", "NonCallableMock")


def behind_stand_in(value: Any) -> Any:
    """What a mock or a tracer's proxy hands its calls on to. Anything else is itself."""
    if type(value) in (str, int, dict):  # Most values.
        return value
    if type(value) is FunctionType:
        mock = vars(value).get("mock")  # An autospec is a function with a mock behind it.
        return _spied_on(mock, vars(value)) if is_mock(mock) else value
    if is_mock(value):
        return _spied_on(value, {})
    return _behind_proxy(value)


def _spied_on(mock: object, autospec: dict[str, Any]) -> Any:
    held = attributes_of(mock)
    effect = held.get("_mock_side_effect") or autospec.get("side_effect")
    for inner in (held.get("_mock_wraps"), wrapped_by(effect)):
        if inner is not None:
            return inner
    return mock


def _behind_proxy(value: Any) -> Any:
    """What one of `wrapt`'s wrappers stands for, with the wrapping code if that is the user's."""
    while has_base(type(value), "", "_FunctionWrapperBase"):
        wrapper = value._self_wrapper
        if type(wrapper) is FunctionType and not is_library(wrapper.__module__):
            return partial(wrapper, value.__wrapped__)
        value = value.__wrapped__
    return value
