"""Keeps credentials out of what LangGraph stores unasked: a call's config, and a node's error.

The state is stored as it is. The app put it there, and needs it back.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

from .._langgraph import names
from ..capture import is_secret_name, scrub

# LangGraph reads these back, and they hold names and numbers of its own.
_BOOKKEEPING = frozenset({"source", "step", "parents", names.DELTA_COUNTERS})
# Every checkpoint of a run has the same few texts in its metadata.
_scrub_again = lru_cache(maxsize=1024)(scrub)
_CACHED_UP_TO = 512


def redacted_metadata(metadata: Mapping[str, Any], from_config: Collection[str]) -> dict[str, Any]:
    """A checkpoint's metadata, with the credentials in its texts masked.

    Args:
        metadata: What LangGraph would store.
        from_config: The keys that were, or may have been, copied from `configurable`. Those with
            a secret's name are left out.
    """
    kept = {}
    for key, value in metadata.items():
        if key in _BOOKKEEPING:
            kept[key] = value
        elif not (key in from_config and isinstance(value, str) and is_secret_name(key)):
            kept[key] = _scrubbed(value)
    return kept


def redacted_writes(writes: Sequence[names.Write]) -> list[names.Write]:
    """A task's writes, with the credentials in its error masked, such as a key in a URL."""
    redacted = []
    for channel, value in writes:
        if channel == names.ERROR:
            # The stock serializer, too, keeps only an exception's repr.
            value = _scrubbed(repr(value) if isinstance(value, BaseException) else value)
        redacted.append((channel, value))
    return redacted


def _scrubbed(value: Any) -> Any:
    if type(value) is str:
        return _scrub_again(value) if len(value) <= _CACHED_UP_TO else scrub(value)
    if type(value) is dict:
        return {key: _scrubbed(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_scrubbed(item) for item in value)
    return value
