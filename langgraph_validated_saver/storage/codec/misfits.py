"""Finds the stored objects that the serializer would silently hand back as raw data."""

from __future__ import annotations

import enum
import importlib
import inspect
import sys
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import (
    EXT_CONSTRUCTOR_POS_ARGS,
    EXT_CONSTRUCTOR_SINGLE_ARG,
    EXT_METHOD_SINGLE_ARG,
)
from pydantic import BaseModel

from .stock import may_rebuild
from .wire import MSGPACK, OBJECT_CODES, UNPACK, is_users

_MAX_FIELDS_NAMED = 5


def find_misfits(serde: SerializerProtocol, data: bytes) -> list[tuple[str, str]]:
    """Each distinct ("module:name", reason), innermost first. No reason quotes a stored value."""
    found: dict[tuple[str, str], None] = {}

    def visit(code: int, payload: bytes) -> ormsgpack.Ext:
        parts = ormsgpack.unpackb(payload, ext_hook=visit, option=UNPACK)
        if code in OBJECT_CODES and code != EXT_METHOD_SINGLE_ARG and is_users(parts[0]):
            reason = _why_not(serde, code, parts[0], parts[1], payload)
            if reason:
                found[f"{parts[0]}:{parts[1]}", reason] = None
        return ormsgpack.Ext(code, payload)

    ormsgpack.unpackb(data, ext_hook=visit, option=UNPACK)
    return list(found)


def _why_not(
    serde: SerializerProtocol, code: int, module: str, name: str, payload: bytes
) -> str | None:
    if not may_rebuild(serde, module, name):
        # Nothing is imported or called for a blocked class: raw data is what the user asked for.
        exists = hasattr(sys.modules.get(module), name)
        return None if exists else "the class is gone, or is not on the serializer's allowlist"
    try:
        cls = getattr(importlib.import_module(module), name, None)
    except Exception as error:  # Importing runs the user's code.
        return f"its module cannot be imported ({type(error).__name__})"
    if cls is None:
        return "its module no longer has this class"
    stored = serde.loads_typed((MSGPACK, payload))[2]
    if code == EXT_CONSTRUCTOR_SINGLE_ARG:
        return _why_call_fails(cls, [stored], {})
    if code == EXT_CONSTRUCTOR_POS_ARGS:
        return _why_call_fails(cls, stored, {})
    reason = _why_call_fails(cls, [], stored)
    if reason and isinstance(cls, type) and issubclass(cls, BaseModel):
        return _why_invalid_by_name(cls, stored)
    return reason


def _why_call_fails(cls: Any, args: list[Any], kwargs: dict[str, Any]) -> str | None:
    try:
        cls(*args, **kwargs)
    except Exception as error:  # Constructors and validators are the user's code.
        if isinstance(cls, enum.EnumType) and args:
            return "no member has the stored value"
        return _field_errors(error) or _signature_error(cls, args, kwargs) or _raised(error)
    return None


def _why_invalid_by_name(cls: type[BaseModel], stored: dict[str, Any]) -> str | None:
    """Models are stored by field name with their computed fields, so some never took the call."""
    fields = {key: value for key, value in stored.items() if key not in cls.model_computed_fields}
    try:
        cls.model_validate(fields, by_name=True)
    except Exception as error:
        return _field_errors(error) or _raised(error)
    return None


def _field_errors(error: Exception) -> str | None:
    """Only the field and the kind of error: pydantic's messages and deeper paths quote values."""
    if type(error).__name__ != "ValidationError" or not hasattr(error, "errors"):
        return None
    problems: dict[str, str] = {}
    for problem in error.errors():
        path, kind = problem["loc"], problem["type"]
        subject = f"field {path[0]!r}" if path else "the model"
        if kind == "missing" and len(path) == 1:
            problems.setdefault(subject, "is required and has no stored value")
        else:
            problems.setdefault(subject, f"fails validation ({kind})")
    return "; ".join([" ".join(problem) for problem in problems.items()][:_MAX_FIELDS_NAMED])


def _signature_error(cls: Any, args: list[Any], kwargs: dict[str, Any]) -> str | None:
    try:
        inspect.signature(cls).bind(*args, **kwargs)
    except TypeError as error:
        return f"its fields changed: {error}"
    except ValueError:  # It has no signature.
        return None
    return None


def _raised(error: Exception) -> str:
    return f"its constructor raises {type(error).__name__} on the stored value"
