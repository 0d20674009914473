"""The log of accepts, invalidations, repairs, migrations and proofs. Pruning keeps it."""

from __future__ import annotations

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from .backend import Transaction
from .codec import Codec
from .frames import frame, unframe
from .schema import target
from .threads import ThreadRow


def to_datetime(microseconds: int) -> datetime:
    """A stored time, which counts from 1970, in UTC."""
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=microseconds)


@dataclass(frozen=True)
class Event:
    """Something that was done to a thread from outside its runs.

    Attributes:
        kind: "accept", "invalidate", "rerun", "migration" or "proof".
        at: When, by the database's clock.
        who: The caller's `by=`, or else the user and the host.
        reason: Why, as in the caller's `reason=`.
        checkpoint_id: The thread's latest checkpoint afterwards.
        details: What it changed, as plain JSON data.
    """

    kind: str
    at: datetime
    who: str
    reason: str
    checkpoint_id: str | None
    details: dict[str, Any]


def add(
    tx: Transaction,
    codec: Codec,
    thread: ThreadRow,
    kind: str,
    who: str,
    reason: str,
    details: dict[str, Any],
) -> Event:
    """Log an event of a locked thread, at its present head."""
    fields = [kind, tx.now(), who, reason, thread.head, details]
    body = frame(codec, json.dumps(fields).encode(), b"")
    tx.insert(target("vs_events"), [(thread.tk, thread.next_seq(), body)])
    return _event(fields)


def load(tx: Transaction, codec: Codec, tk: bytes) -> list[Event]:
    """A thread's events, oldest first."""
    rows = tx.rows("SELECT body FROM vs_events WHERE tk = ? ORDER BY seq", (tk,))
    return [_event(json.loads(unframe(codec, body, b""))) for (body,) in rows]


def _event(fields: list[Any]) -> Event:
    return Event(fields[0], to_datetime(fields[1]), *fields[2:])
