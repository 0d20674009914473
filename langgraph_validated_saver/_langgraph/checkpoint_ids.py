"""Checkpoint ids that grow whatever the clock says.

LangGraph makes an id from the time, and both it and the saver take the highest id for the latest
checkpoint. After a clock has stepped back, a new checkpoint would sort before its own parent.
"""

from __future__ import annotations

import threading
from uuid import UUID

from langgraph.checkpoint.base.id import uuid6

_LOW_BITS = 12


def id_after(proposed: str, latest: str) -> str:
    """Return `proposed`, with its time moved just past that of `latest` if it is not later."""
    if proposed > latest:
        return proposed
    try:
        new, old = UUID(proposed), UUID(latest)
    except ValueError:
        return proposed
    if new.version != 6 or old.version != 6:
        return proposed  # Not made from a clock.
    # The time is split in two by the version: 48 high bits, 4 of version, 12 low bits.
    high, low = old.int >> 80, (old.int >> 64) % 2**_LOW_BITS
    high, low = divmod(high * 2**_LOW_BITS + low + 1, 2**_LOW_BITS)
    return str(UUID(int=high << 80 | 6 << 76 | low << 64 | new.int % 2**64))


def is_ahead_of_the_clock(checkpoint_id: str) -> bool:
    """Whether an id that is made now would sort before this one."""
    return str(uuid6()) < checkpoint_id


class CheckpointIds:
    """The ids of one run and its subgraphs. Each is higher than all that the run has seen."""

    def __init__(self) -> None:
        self._latest = ""
        self._lock = threading.Lock()

    def saw(self, checkpoint_id: str | None) -> None:
        """Note the id of a stored checkpoint."""
        with self._lock:
            self._latest = max(self._latest, checkpoint_id or "")

    def in_order(self, proposed: str) -> str:
        """Return the id to use for a new checkpoint, given the one that the clock made."""
        with self._lock:
            chosen = id_after(proposed, self._latest)
            self._latest = max(self._latest, chosen)
            return chosen

    def new(self, step: int) -> str:
        """Make the id of a new checkpoint."""
        return self.in_order(str(uuid6(clock_seq=step)))
