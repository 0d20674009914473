"""Messages that were read before, kept parsed, since a chat reads its history at every turn."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage
from ormsgpack import packb, unpackb

MAX_BYTES = 64 * 2**20

# The stored bytes, the class, the field names, the scalar fields, and a maker for each container.
Template = tuple[
    bytes, type[BaseMessage], set[str], dict[str, Any], list[tuple[str, Callable[[], Any]]]
]

# Estimates of what Python spends beside the text.
_MARK_BYTES = 100
_TEMPLATE_BYTES = 1500


class Templates(dict[int, Template | None]):
    """Templates by the hash of their bytes, so none can be out of date.

    There is no lock: a race between threads costs a repeated parse or a slightly wrong total.
    """

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0

    def offer(
        self,
        key: int,
        payload: bytes,
        cls: type[BaseMessage],
        names: set[str],
        fields: dict[str, Any],
    ) -> None:
        """Keep a copy at the second sight of a message, so that a one-off scan fills nothing."""
        repeated = key in self
        size = _TEMPLATE_BYTES + 2 * len(payload) if repeated else _MARK_BYTES
        if size > self._max_bytes // 16:
            return
        if self._bytes + size > self._max_bytes:
            self.clear()
            self._bytes = 0
        self._bytes += size
        if not repeated:
            self[key] = None
            return
        makers = {name: _maker(v) for name, v in fields.items() if type(v) in (dict, list)}
        scalars = fields | dict.fromkeys(makers)
        self[key] = payload, cls, names, scalars, list(makers.items())


def _maker(container: Any) -> Callable[[], Any]:
    items = container.values() if type(container) is dict else container
    if any(type(item) in (dict, list) for item in items):
        return partial(unpackb, packb(container))
    copy: Callable[[], Any] = container.copy().copy
    return copy
