"""Which checkpoint a config asks for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..storage.keys import checkpoint_name, thread_name


@dataclass(frozen=True)
class Address:
    """A checkpoint of a thread. With no `checkpoint_id`, it is the latest of the namespace."""

    thread_id: str
    ns: str
    checkpoint_id: str | None
    # A subgraph that is replayed starts from its last checkpoint before this one.
    before: str | None = None


def address_of(config: Mapping[str, Any] | None) -> Address:
    """Read the address from a config. Raises `UsageError` if it names no thread."""
    configurable = (config or {}).get("configurable") or {}
    checkpoint_id = configurable.get("checkpoint_id")
    return Address(
        thread_id=thread_name(configurable.get("thread_id")),
        ns=configurable.get("checkpoint_ns") or "",
        checkpoint_id=checkpoint_name(checkpoint_id) if checkpoint_id else None,
    )
