"""Deleting threads, runs and history, in transactions short enough to run beside live threads."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..errors import CorruptCheckpointError, UsageError
from ..runs.importing import takeover
from ..runs.lease import is_held
from ..runs.session import settle
from ..storage import json_view, retention, stock, threads
from ..storage.backend import Transaction
from ..storage.integrity import reporting_damage
from ..storage.keys import text_key, thread_key
from ..storage.store import Store
from ..storage.threads import Selection, Status, ThreadRow
from ..validation.retention import release_unused
from .listing import OnProgress

_THREADS_PER_PAGE = 50
_RUNS_PER_QUERY = 400


@dataclass(frozen=True)
class Expiry:
    """What `expire` removed, or would remove.

    Attributes:
        threads: The threads that were deleted, or with `keep_last` shortened.
        checkpoints: The checkpoints that were deleted.
        bytes: The size of the deleted rows' contents, without keys and indexes.
    """

    threads: int = 0
    checkpoints: int = 0
    bytes: int = 0

    def __add__(self, other: Expiry) -> Expiry:
        return Expiry(
            self.threads + other.threads,
            self.checkpoints + other.checkpoints,
            self.bytes + other.bytes,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return it as plain JSON data."""
        return json_view.plain_fields(self)


def prune(store: Store, thread_ids: Sequence[str], strategy: str) -> None:
    """Delete these threads, or with "keep_latest" all but their latest checkpoints."""
    if strategy not in ("keep_latest", "delete"):
        raise UsageError(f'{strategy!r} is not a strategy. Use "keep_latest" or "delete".')
    for thread_id in thread_ids:
        if strategy == "delete":
            settle(store, thread_id)
            store.write(partial(retention.erase, store=store, thread_ids=[thread_id]))
        else:
            _shorten(store, thread_id, partial(retention.keep_last, count=1))
    store.backend.reclaim()


def delete_for_runs(store: Store, run_ids: Iterable[Any]) -> None:
    """Delete all that these runs have stored, in any thread."""
    runs = list({str(run_id) for run_id in run_ids})
    for start in range(0, len(runs), _RUNS_PER_QUERY):
        some = runs[start : start + _RUNS_PER_QUERY]
        _move_out_of_stock_tables(store, some)
        keys = [text_key(run_id) for run_id in some]
        for thread_id in store.read(partial(retention.threads_of_runs, run_keys=keys)):
            _shorten(store, thread_id, partial(retention.delete_runs, run_keys=set(keys)))
        store.backend.reclaim()


def _move_out_of_stock_tables(store: Store, run_ids: Sequence[str]) -> None:
    """The stock tables cannot give up a part of a thread, so such a thread leaves them whole."""

    def find(tx: Transaction) -> list[str]:
        tables = stock.find_tables(tx, store)
        return tables.threads_of_runs(tx, run_ids) if tables else []

    def erase(tx: Transaction, thread_id: str) -> None:
        takeover.guard_soon(tx, store, thread_id)()
        tables = stock.find_tables(tx, store)
        if tables:
            tables.delete(tx, thread_id)

    for thread_id in store.read(find):
        takeover.retrying(
            store, thread_id, partial(store.write, partial(erase, thread_id=thread_id))
        )


def _shorten(
    store: Store, thread_id: str, work: Callable[[Transaction, Store, ThreadRow], None]
) -> None:
    """Do `work` on the locked thread, and then drop the captures that it no longer uses."""

    def locked(tx: Transaction) -> None:
        thread = threads.find(tx, thread_key(thread_id), lock=True)
        if thread:
            work(tx, store, thread)
            release_unused(tx, store, thread.tk)

    settle(store, thread_id)
    with reporting_damage(store, thread_id):
        store.write(locked)


def expire(
    store: Store,
    age: int,
    wanted: Collection[Status],
    keep_last: int | None,
    dry_run: bool,
    on_progress: OnProgress,
) -> Expiry:
    """Delete or shorten the threads that have been idle for `age` microseconds."""
    if keep_last is not None and not (type(keep_last) is int and keep_last >= 1):
        raise UsageError("keep_last must be at least 1. Leave it out to delete whole threads.")
    sweep = _Sweep(store, wanted, keep_last, dry_run)
    selection = Selection(wanted, None, age)
    while True:
        page = partial(threads.page, wanted=selection, limit=_THREADS_PER_PAGE, is_held=is_held)
        rows = store.read(page)
        if not rows:
            break
        sweep.remove(rows)
        selection = selection._replace(after=(rows[-1].updated_at, rows[-1].tk))
        if on_progress:
            on_progress(len(rows))
    if sweep.removed.threads and not dry_run:
        store.backend.reclaim(thorough=True)
    if sweep.damage:
        raise sweep.damage
    return sweep.removed


class _DryRun(Exception):
    """Rolls back a pruning that was done only to be measured."""

    def __init__(self, removed: Expiry) -> None:
        self.removed = removed


@dataclass
class _Sweep:
    """One call of `expire`, with what it has removed so far."""

    store: Store
    statuses: Collection[Status]
    keep_last: int | None
    dry_run: bool
    removed: Expiry = Expiry()
    # The first damaged thread. It is reported at the end, so that it shields no older one.
    damage: CorruptCheckpointError | None = None

    def remove(self, rows: Sequence[ThreadRow]) -> None:
        """Delete, shorten or only measure one page of idle threads."""
        if self.keep_last is not None:
            for row in rows:  # Pruning reads a whole thread, so each gets its own transaction.
                self._attempt(row, partial(self._prune, seen=row, count=self.keep_last))
        elif self.dry_run:
            self.removed += self.store.read(lambda tx: _size(tx, self._not_in_use(tx, rows)))
        else:
            self._attempt(rows[0], partial(self._delete, rows=rows))

    def _attempt(self, first: ThreadRow, work: Callable[[Transaction], Expiry]) -> None:
        """Do one transaction's work, and count what it removed."""
        try:
            with reporting_damage(self.store, first.thread_id):
                self.removed += self.store.write(work)
        except _DryRun as dry:
            self.removed += dry.removed
        except CorruptCheckpointError as error:
            self.damage = self.damage or error

    def _delete(self, tx: Transaction, rows: Sequence[ThreadRow]) -> Expiry:
        # In one order, so that two sweeps cannot deadlock.
        locked = [self._lock_if_unchanged(tx, row) for row in sorted(rows, key=lambda row: row.tk)]
        idle = self._not_in_use(tx, [thread for thread in locked if thread])
        removed = _size(tx, idle)
        retention.erase(tx, self.store, [thread.thread_id for thread in idle])
        return removed

    def _not_in_use(self, tx: Transaction, rows: Sequence[ThreadRow]) -> list[ThreadRow]:
        """Leave out those that a stock saver has gone on with: our row says nothing of that."""
        tables = stock.find_tables(tx, self.store)
        idle = []
        for row in rows:
            found = tables.find_thread(tx, row.thread_id) if tables else None
            if found is None or found.head <= (row.head or ""):
                idle.append(row)
        return idle

    def _prune(self, tx: Transaction, seen: ThreadRow, count: int) -> Expiry:
        thread = self._lock_if_unchanged(tx, seen)
        if thread is None:
            return Expiry()
        before = retention.size_of(tx, thread.tk)
        retention.keep_last(tx, self.store, thread, count, finished_subgraphs=False)
        after = retention.size_of(tx, thread.tk)
        if after.checkpoints == before.checkpoints:
            return Expiry()
        release_unused(tx, self.store, thread.tk)
        freed = max(before.bytes - after.bytes, 0)
        removed = Expiry(1, before.checkpoints - after.checkpoints, freed)
        if self.dry_run:
            raise _DryRun(removed)
        return removed

    def _lock_if_unchanged(self, tx: Transaction, seen: ThreadRow) -> ThreadRow | None:
        """A run may have begun since the thread was listed."""
        thread = threads.find(tx, seen.tk, lock=True)
        if thread is None or (thread.updated_at, thread.token) != (seen.updated_at, seen.token):
            return None
        if is_held(thread, tx.now()) and "running" not in self.statuses:
            return None
        return thread


def _size(tx: Transaction, rows: Sequence[ThreadRow]) -> Expiry:
    return sum((Expiry(1, *retention.size_of(tx, row.tk)) for row in rows), Expiry())
