"""Finds the stored objects whose class has changed so that they would come back as raw data."""

from __future__ import annotations

import enum
import inspect
from dataclasses import replace
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import (
    EXT_CONSTRUCTOR_KW_ARGS,
    EXT_METHOD_SINGLE_ARG,
    EXT_PYDANTIC_V2,
)

from .classes import find_class
from .layouts import dataclass_layout
from .serializers import may_rebuild
from .unpacker import Unpacker, construct
from .wire import ANY_KEYS, OBJECT_CODES, StoredObject, is_users

_MAX_FIELDS_NAMED = 5


def find_misfits(serde: SerializerProtocol, data: bytes) -> list[tuple[str, str]]:
    """Each distinct ("module:name", reason), innermost first. No reason quotes a stored value."""
    found: dict[tuple[str, str], None] = {}

    def visit(code: int, payload: bytes) -> ormsgpack.Ext:
        parts = ormsgpack.unpackb(payload, ext_hook=visit, option=ANY_KEYS)
        if code in OBJECT_CODES and code != EXT_METHOD_SINGLE_ARG and is_users(parts[0]):
            stored = StoredObject.parse(code, parts)
            reason = _why_it_misfits(serde, stored, payload)
            if reason:
                found[f"{stored.module}:{stored.qualname}", reason] = None
        return ormsgpack.Ext(code, payload)

    ormsgpack.unpackb(data, ext_hook=visit, option=ANY_KEYS)
    return list(found)


def _why_it_misfits(serde: SerializerProtocol, stored: StoredObject, payload: bytes) -> str | None:
    if not may_rebuild(serde, stored.module, stored.name):
        # Nothing is imported or called for a blocked class: raw data is what the user asked for.
        if find_class(stored.module, stored.qualname, may_import=False) is None:
            return "the class is gone, or is not on the serializer's allowlist"
        return None
    try:
        cls = find_class(stored.module, stored.qualname, may_import=True)
    except Exception as error:  # Importing runs the user's code.
        return f"its module cannot be imported ({type(error).__name__})"
    if cls is None:
        return "its module no longer has this class"
    opened = StoredObject.parse(stored.code, Unpacker(serde).unpack(payload))
    reason = _why_construction_fails(cls, opened)
    if reason and opened.code == EXT_PYDANTIC_V2 and opened.hints is None:
        # The serializer stores a model by field name with its computed fields, so the
        # constructor of one with aliases never took it. Judge it as if it had hints.
        return _why_construction_fails(cls, replace(opened, hints={}))
    return reason


def _why_construction_fails(cls: Any, stored: StoredObject) -> str | None:
    try:
        construct(cls, stored)
    except Exception as error:  # Constructors and validators are the user's code.
        if isinstance(cls, enum.EnumType):
            return "no member has the stored value"
        return (
            _field_errors(error)
            or _signature_error(cls, stored)
            or f"its constructor raises {type(error).__name__} on the stored value"
        )
    if stored.hint("bare") and stored.code == EXT_CONSTRUCTOR_KW_ARGS:
        return _missing_fields(cls, stored)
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


def _signature_error(cls: Any, stored: StoredObject) -> str | None:
    if not isinstance(stored.arguments, dict):
        return None
    try:
        inspect.signature(cls).bind(**stored.arguments)
    except TypeError as error:
        return f"its fields changed: {error}"
    except ValueError:  # It has no signature.
        return None
    return None


def _missing_fields(cls: Any, stored: StoredObject) -> str | None:
    """For a dataclass that is made without its constructor, which would have noticed."""
    item = construct(cls, stored)
    for name in dataclass_layout(cls).arguments:
        if not hasattr(item, name):
            return f"its fields changed: {name!r} has no stored value"
    return None
