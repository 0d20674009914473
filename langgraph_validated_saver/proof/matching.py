"""Comparing what a replayed task wrote with what it had written."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

from .._langgraph import names
from ..runs.trace.digests import as_stored, canonical, message_ids
from ..runs.trace.moments import TwoRuns
from ..storage.codec import Codec
from .reasons import brief

# How much of two long texts is shown before the first character in which they differ.
_LEAD = 40
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Matcher:
    """Compares values as they are stored, apart from times and fresh ids.

    Args:
        codec: The saver's serializer.
        runs: Knows which times and UUIDs are no difference.
        given: What the task was given. The ids of the messages in that do count.
    """

    def __init__(self, codec: Codec, runs: TwoRuns, given: Any) -> None:
        self._codec = codec
        self._runs = runs
        self._given = given
        self._ids: Collection[str] = message_ids(given)

    def difference(self, what: str, old: Any, new: Any) -> str | None:
        """A sentence on the first place at which two values differ, or None if they do not."""
        before, after = (as_stored(self._codec, value, self._ids) for value in (old, new))
        if before is None or after is None:
            return f"{what} cannot be stored"
        found = self._runs.difference(before, after)
        if found:  # This walk is slow, and few values need it.
            found = self._runs.difference(*map(self._without_fresh_ids, (before, after)))
        if found is None:
            return None
        place, was, now = found
        if isinstance(was, str) and isinstance(now, str):
            start = len(os.path.commonprefix([was, now])) - _LEAD  # noqa: RUF071
            if start > 0:
                was, now = f"…{was[start:]}", f"…{now[start:]}"
        return f"{what}{place.removeprefix('[0]')} was {brief(was)}, and is now {brief(now)}"

    def _without_fresh_ids(self, value: Any) -> Any:
        """LangGraph also gives a random id to a message that is written as a dict."""
        if isinstance(value, list):
            return list(map(self._without_fresh_ids, value))
        if not isinstance(value, dict):
            return value
        kept = {key: self._without_fresh_ids(item) for key, item in value.items()}
        is_message = "content" in value and ("role" in value or "type" in value)
        if (
            is_message
            and _UUID.fullmatch(str(value.get("id")))
            and not self._was_given(value["id"])
        ):
            del kept["id"]
        return kept

    def _was_given(self, message_id: str) -> bool:
        return message_id.encode() in self._given_bytes

    @cached_property
    def _given_bytes(self) -> bytes:
        return canonical(self._given, self._ids).data

    def difference_in_writes(
        self, old: Iterable[names.Write], new: Iterable[names.Write]
    ) -> str | None:
        """The same for a task's result: first where it leads, then each key that it updates."""
        old, new = list(old), list(new)
        was, now = sorted(names.destinations(old)), sorted(names.destinations(new))
        if was != now:
            return f"it led to {_listed(was)}, and now leads to {_listed(now)}"
        before, after = _by_channel(old), _by_channel(new)
        for channel in {**before, **after}:
            if channel not in after:
                return f"it no longer writes {channel}"
            if channel not in before:
                return f"it now also writes {channel}"
            values = before[channel], after[channel]
            if len(values[0]) == len(values[1]) == 1:
                values = values[0][0], values[1][0]
            found = self.difference(_CHANNEL_NAMES.get(channel, channel), *values)
            if found:
                return found
        return None


_CHANNEL_NAMES = {names.RETURN: "its value", names.SENDS: "its Send"}


def _listed(nodes: list[str]) -> str:
    return brief(nodes) if nodes else "the end"


def _by_channel(writes: Iterable[names.Write]) -> dict[str, Any]:
    found: dict[str, list[Any]] = {}
    for channel, value in writes:
        if channel not in names.CONTROL and channel != names.NO_WRITES:
            found.setdefault(channel, []).append(value)
    return found
