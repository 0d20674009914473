"""Which checkpoint a config asks for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..storage.keys import checkpoint_name, thread_name


@dataclass(frozen=True)
class Address:
    thread_id: str
    ns: str
    checkpoint_id: str | None
    # A subgraph that is replayed starts from its last checkpoint before this one.
    before: str | None = None


def address_of(config: Mapping[str, Any] | None) -> Address:
    conf = (config or {}).get("configurable") or {}
    checkpoint_id = checkpoint_name(conf["checkpoint_id"]) if conf.get("checkpoint_id") else None
    return Address(
        thread_name(conf.get("thread_id")), conf.get("checkpoint_ns") or "", checkpoint_id
    )
