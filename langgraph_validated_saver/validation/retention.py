"""Letting go of the stored captures that a thread's remaining checkpoints no longer refer to.

That is how the digests of a run's context, and the texts of its files, go when the run does.
"""

from __future__ import annotations

from ..storage import captures
from ..storage.backend import Transaction
from ..storage.frames import Damaged, unframe
from ..storage.store import Store
from .record import Record


def release_unused(tx: Transaction, store: Store, tk: bytes) -> None:
    """Call it with the thread locked, after some of its checkpoints have been deleted."""
    sql = "SELECT id, record FROM vs_checkpoints WHERE tk = ? AND record IS NOT NULL"
    needed: set[bytes] = set()
    try:
        for checkpoint_id, stored in tx.rows(sql, (tk,)):
            needed |= Record.decode(unframe(store.codec, stored, checkpoint_id.encode())).digests()
    except Damaged:  # What that record needs is not known, so all is kept.
        return
    captures.release(tx, tk, [key for key in captures.used_by(tx, tk) if key not in needed])
