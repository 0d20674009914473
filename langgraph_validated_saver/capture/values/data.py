"""Recognise plain data, and write a scalar in its canonical text."""

from __future__ import annotations

import datetime
import decimal
import enum
import fractions
import re
import uuid
import zoneinfo
from collections import deque
from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any

from ..code.references import quoted
from ..peek import attributes_of, class_attribute, is_a, members_of, module_of
from ..privacy import marker
from ..secrets import mask

# A longer text is not searched for secrets, so none of it is shown.
MAX_CHARACTERS = 20_000_000
CONTAINERS = (dict, list, tuple, set, frozenset, deque)
ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})

_BY_REPR = frozenset(
    {datetime.timedelta, datetime.timezone, decimal.Decimal, fractions.Fraction}
    | {range, uuid.UUID, type(...)}
)


def is_container(value: object) -> bool:
    """Whether it is a built-in container, or derives from one."""
    return issubclass(type(value), CONTAINERS)


def size_of(container: Any) -> int:
    """Its length, without asking a subclass."""
    base: Any = next(cls for cls in CONTAINERS if is_a(container, cls))
    size: int = base.__len__(container)
    return size


def fields_of_tuple(value: object) -> tuple[str, ...]:
    """The names of a named tuple's fields. Anything else has none."""
    if not is_a(value, tuple):
        return ()
    fields = class_attribute(type(value), "_fields")
    return fields if type(fields) is tuple else ()


def is_same_atom(first: Any, second: Any) -> bool:
    """Whether both are the same number, switch or text."""
    return type(first) is type(second) and type(first) in ATOMS and bool(first == second)


def as_text(value: Any) -> str | None:
    """The characters of a string or a path."""
    if is_a(value, str) and not is_a(value, enum.Enum):
        return str.__str__(value)
    return PurePath.__str__(value) if is_a(value, PurePath) else None


def scalar(value: Any) -> str | None:
    """The canonical text of a value that holds no others, with secrets masked."""
    cls = type(value)
    if cls is FunctionType or cls is type or cls is MethodType:  # The most common by far.
        return None
    if cls is bytes:
        return "b" + quoted(_masked(value.decode("latin-1")))
    text = as_text(value)
    if text is not None:
        return quoted(_masked(text))
    if cls in ATOMS or cls in _BY_REPR:
        return quoted(value)
    if is_a(value, enum.Enum):
        held = attributes_of(value)
        return f"{held.get('_name_')}({scalar(held.get('_value_')) or '…'})"
    if cls in (datetime.datetime, datetime.time):
        zone = value.tzinfo
        label = str(zone) if type(zone).__module__ in ("datetime", "zoneinfo") else ""
        return f"{value.replace(tzinfo=None).isoformat()} {label}".rstrip()
    if cls is datetime.date or cls is zoneinfo.ZoneInfo:
        return str(value)
    if cls is re.Pattern:
        return f"re.compile({scalar(value.pattern)}, {value.flags})"
    if is_a(value, float):
        return float.__repr__(value)
    return quoted(int.__index__(value) + 0) if is_a(value, int) else None


def _masked(text: str) -> str:
    return marker(text) if len(text) > MAX_CHARACTERS else mask(text)


def label_of(value: Any) -> str:
    """A stable name for a class, a function or a tool that serves as a key, or ""."""
    if is_a(value, type):
        return str(members_of(type)["__name__"].__get__(value))
    if module_of(type(value)) == "builtins" and callable(value):
        return str(getattr(value, "__name__", ""))
    return tool_name(value)


def tool_name(value: object) -> str:
    """The name of a LangChain tool, or "" for anything else."""
    if is_a(value, type):
        return ""
    held = attributes_of(value)
    name = held.get("name")
    return name if type(name) is str and "args_schema" in held else ""
