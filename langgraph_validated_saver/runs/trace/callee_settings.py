"""What, beside a request, shapes the reply of a model, a tool or a retriever."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, SecretStr

from ...capture.ownership import is_library

SCALARS = (str, int, float, bool, type(None))
# Fields and arguments that say how a request travels or is observed, and not what is asked.
_TRANSPORT = frozenset(
    """anthropic_api_url anthropic_proxy azure_endpoint base_url cache callbacks
    default_request_timeout disable_streaming ls_structured_output_format max_retries metadata
    openai_api_base openai_proxy profile request_timeout run_id run_manager stream stream_options
    stream_usage streaming tags timeout verbose""".split()  # noqa: SIM905
)
# An object under such a name carries requests, and a library makes it from the other fields.
_CARRIER = re.compile(r"client|credential|session|rate_limiter|token_provider")
_PLAIN = (*SCALARS, list, tuple, dict, enum.Enum)
_DEEPEST = 3


def asked(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that are part of a request, in one order."""
    return {
        name: arguments[name]
        for name in sorted(arguments)
        if name not in _TRANSPORT and arguments[name] is not None
    }


def settings_of(callee: BaseModel, depth: int = 0) -> dict[str, Any]:
    """The fields that were set. An object that is not plain data is known only by its class."""
    found = {}
    for name, value in _set_fields(callee):
        if isinstance(value, _PLAIN):
            found[name] = value
        elif isinstance(value, BaseModel) and depth < _DEEPEST:
            found[name] = [type(value).__name__, settings_of(value, depth + 1)]
        else:
            found[name] = type(value).__name__
    return found


def has_only_settings(callee: BaseModel, depth: int = 0) -> bool:
    """Whether `settings_of` shows all that the callee holds, so that only its class adds code."""
    bases = (cls for cls in type(callee).__mro__ if issubclass(cls, BaseModel))
    base = next(cls for cls in bases if is_library(cls.__module__))
    if callee.__private_attributes__.keys() - base.__private_attributes__.keys():
        return False
    for held in _objects_in([value for _, value in _set_fields(callee)]):
        if not isinstance(held, BaseModel) or not is_library(type(held).__module__):
            return False
        if depth == _DEEPEST or not has_only_settings(held, depth + 1):
            return False
    return True


def _objects_in(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _objects_in(item)
    elif not isinstance(value, _PLAIN):
        yield value


def _set_fields(callee: BaseModel) -> Iterator[tuple[str, Any]]:
    given = {name: getattr(callee, name, None) for name in callee.model_fields_set}
    if type(callee).__module__.startswith("langchain_core.language_models.fake"):
        given.pop("i", None)  # How many replies a fake model has given.
    for name, value in asked(given).items():
        if isinstance(value, _PLAIN) or not (isinstance(value, SecretStr) or _CARRIER.search(name)):
            yield name, value
