"""Retention by age, in transactions short enough to run beside live threads."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from operator import add

from ..errors import CorruptCheckpointError, UsageError
from ..runs.lease import is_held
from ..storage import captures, retention, threads
from ..storage.backend import Transaction
from ..storage.integrity import reporting_damage
from ..storage.store import Store
from ..storage.threads import Selection, Status, ThreadRow
from .upkeep import OnProgress

_BATCH = 50


@dataclass(frozen=True)
class Expiry:
    """What was removed, or would be. `bytes` counts stored bodies, without keys and indexes."""

    threads: int = 0
    checkpoints: int = 0
    bytes: int = 0


def _sum(one: Expiry, other: Expiry) -> Expiry:
    return Expiry(*map(add, astuple(one), astuple(other)))


class _DryRun(Exception):
    """Rolls back a pruning that was done only to be measured."""

    def __init__(self, removed: Expiry) -> None:
        self.removed = removed


@dataclass(frozen=True)
class _Sweep:
    store: Store
    statuses: Collection[Status]
    keep_last: int | None
    dry_run: bool

    def remove(self, rows: Sequence[ThreadRow]) -> Expiry:
        if self.dry_run and not self.keep_last:
            return self.store.read(partial(self._measure, rows=rows))
        try:
            with reporting_damage(self.store, rows[0].thread_id):
                return self.store.write(partial(self._remove, rows=rows))
        except _DryRun as dry:
            return dry.removed

    def _measure(self, tx: Transaction, rows: Sequence[ThreadRow]) -> Expiry:
        sizes = [retention.size_of(tx, row.tk) for row in rows]
        return Expiry(len(rows), *map(sum, zip(*sizes, strict=True)))

    def _remove(self, tx: Transaction, rows: Sequence[ThreadRow]) -> Expiry:
        # In one order, so that two sweeps cannot deadlock.
        ordered = sorted(rows, key=lambda row: row.tk)
        locked = [thread for seen in ordered if (thread := self._lock_if_unchanged(tx, seen))]
        before = self._measure(tx, locked)
        if not self.keep_last:
            used = {digest for row in locked for digest in retention.delete_thread(tx, row.tk)}
            captures.collect(tx, used)
            return before
        for thread in locked:
            retention.keep_last(tx, self.store, thread, self.keep_last, finished_subgraphs=False)
        after = self._measure(tx, locked)
        removed = Expiry()
        if count := before.checkpoints - after.checkpoints:
            removed = Expiry(len(locked), count, max(before.bytes - after.bytes, 0))
        if self.dry_run:
            raise _DryRun(removed)
        return removed

    def _lock_if_unchanged(self, tx: Transaction, seen: ThreadRow) -> ThreadRow | None:
        """A run may have begun since the thread was listed."""
        thread = threads.find(tx, seen.tk, lock=True)
        if not thread or (thread.updated_at, thread.token) != (seen.updated_at, seen.token):
            return None
        return None if is_held(thread, tx.now()) and "running" not in self.statuses else thread


def expire(
    store: Store,
    age: int,
    wanted: Collection[Status],
    keep_last: int | None,
    dry_run: bool,
    on_progress: OnProgress,
) -> Expiry:
    if keep_last is not None and not (type(keep_last) is int and keep_last >= 1):
        raise UsageError("keep_last must be at least 1. Leave it out to delete whole threads.")
    sweep, selection = _Sweep(store, wanted, keep_last, dry_run), Selection(wanted, None, age)
    total, damage = Expiry(), None
    # Pruning reads a whole thread, so each gets a transaction of its own.
    size = 1 if keep_last else _BATCH
    while rows := store.read(partial(threads.page, wanted=selection, limit=size, is_held=is_held)):
        try:
            total = _sum(total, sweep.remove(rows))
        except CorruptCheckpointError as error:  # One such thread must not shield all older ones.
            damage = damage or error
        selection = selection._replace(after=(rows[-1].updated_at, rows[-1].tk))
        if on_progress:
            on_progress(len(rows))
    if total.threads and not dry_run:
        store.backend.reclaim(thorough=True)
    if damage:
        raise damage
    return total
