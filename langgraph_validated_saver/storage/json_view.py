"""Values as plain JSON: for the `vs_outputs` view, for `to_dict()`, and for messages."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import fields
from itertools import islice
from typing import Any

from pydantic_core import to_jsonable_python

from .._langgraph import names
from .store import Store

# How much of a value `brief` keeps.
_BRIEF_CHARACTERS = 200
_BRIEF_ITEMS = 10
_BRIEF_DEPTH = 3
_MORE = "…"


def plain(value: Any) -> Any:
    """Return any value as JSON data that both databases take. One with no such form is None."""
    try:
        return _portable(to_jsonable_python(value, bytes_mode="base64", fallback=repr))
    except (ValueError, RecursionError):
        return None


def plain_fields(result: Any) -> dict[str, Any]:
    """Return the fields of a dataclass as JSON data."""
    return {field.name: plain(getattr(result, field.name)) for field in fields(result)}


def brief(value: Any) -> Any:
    """Return a value as JSON data, with long texts, long lists and deep nesting cut short."""
    return _shortened(plain(value), _BRIEF_DEPTH)


def is_queryable(store: Store, node: str) -> bool:
    """Whether the node's outputs are kept for the view."""
    if isinstance(store.queryable, bool):
        return store.queryable
    return node in store.queryable


def output_json(store: Store, node: str, writes: Sequence[names.Write]) -> str | None:
    """Return a node's output for the view, or None if the node is not `queryable`."""
    if not is_queryable(store, node):
        return None
    return to_column(names.output_of(writes))


def to_column(value: Any) -> str:
    """Return the text for a JSON column."""
    # Without escapes: PostgreSQL refuses one for a character that its encoding lacks.
    return json.dumps(plain(value), ensure_ascii=False)


def _portable(value: Any) -> Any:
    """PostgreSQL's JSONB has no NUL, lone surrogate, NaN or infinity."""
    if isinstance(value, dict):
        return {_portable(key): _portable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_portable(item) for item in value]
    if isinstance(value, str):
        return value.replace("\0", "\ufffd").encode(errors="replace").decode()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def _shortened(value: Any, depth: int) -> Any:
    if isinstance(value, str) and len(value) > _BRIEF_CHARACTERS:
        return value[:_BRIEF_CHARACTERS] + _MORE
    if not isinstance(value, dict | list):
        return value
    if depth == 0:
        return _MORE
    if isinstance(value, list):
        items = [_shortened(item, depth - 1) for item in value[:_BRIEF_ITEMS]]
        if len(value) > _BRIEF_ITEMS:
            items.append(_MORE)
        return items
    first = islice(value.items(), _BRIEF_ITEMS)
    entries = {key[:_BRIEF_CHARACTERS]: _shortened(item, depth - 1) for key, item in first}
    if len(value) > _BRIEF_ITEMS:
        entries[_MORE] = _MORE
    return entries
