"""Work on stored threads as wholes: listing, copying, deleting, expiring and verifying."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, cast

from ..errors import ThreadBusyError, UsageError
from ..storage import copying, integrity, prints, progress, retention, threads
from ..storage.backend import T, Transaction, marks
from ..storage.events import to_datetime
from ..storage.integrity import Damage, reporting_damage
from ..storage.keys import from_column, text_key, thread_key
from ..storage.store import Store
from ..storage.threads import STATUSES, Selection, Status, ThreadRow
from ..validation.report import quoted
from .lease import is_held
from .session import settle

OnProgress = Callable[[int], object] | None
_BATCH = 50


class TaskProgress(NamedTuple):
    node: str
    done: float | None
    total: float | None
    saved_at: datetime


@dataclass(frozen=True)
class ThreadInfo:
    thread_id: str
    status: Status
    # The nodes that run next. In a subgraph they go by path.
    waiting_at: tuple[str, ...]
    updated_at: datetime
    progress: tuple[TaskProgress, ...]
    # Pass it as `after=` to get the next page.
    cursor: str


@dataclass(frozen=True)
class Expiry:
    """What was removed, or would be. `bytes` counts stored bodies, without keys and indexes."""

    threads: int = 0
    checkpoints: int = 0
    bytes: int = 0


def microseconds(name: str, duration: timedelta | float) -> int:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds >= 0:
        raise UsageError(f"{name} must be a timedelta or a number of seconds, and not negative.")
    return int(min(seconds, 10**11) * 1e6)


def statuses(status: str | Iterable[str] | None) -> tuple[Status, ...]:
    several = isinstance(status, Iterable) and not isinstance(status, str)
    wanted = STATUSES if status is None else tuple(status) if several else (status,)
    if unknown := [one for one in wanted if one not in STATUSES]:
        raise UsageError(f"{unknown[0]!r} is not a status. Use one of {', '.join(STATUSES)}.")
    return cast(tuple[Status, ...], tuple(dict.fromkeys(wanted)))


def position(after: ThreadInfo | str | None) -> tuple[int, bytes] | None:
    if after is None:
        return None
    try:
        at, key = (after if isinstance(after, str) else after.cursor).split("-")
        return min(int(at), 2**62), bytes.fromhex(key)
    except (ValueError, AttributeError):
        raise UsageError(
            "after= takes the last row of the previous page, or its .cursor."
        ) from None


def list_threads(store: Store, wanted: Selection, limit: int | None) -> list[ThreadInfo]:
    if limit is not None and not (isinstance(limit, int) and limit >= 0):
        raise UsageError("limit must be a whole number that is not negative, or None for all.")
    if not isinstance(wanted.waiting_at, str | None):
        raise UsageError('waiting_at takes the name of one node, such as waiting_at="review".')

    def described(tx: Transaction, rows: Sequence[ThreadRow]) -> Iterator[ThreadInfo]:
        labels = progress.labels(tx, store.codec, [row.tk for row in rows if row.status != "done"])
        for row in rows:
            saved = sorted(
                (one for one in labels.get(row.tk, ()) if one.root_id == row.head),
                key=lambda one: (one.node, one.saved_at),
            )
            tasks = tuple(TaskProgress(*one[:3], to_datetime(one.saved_at)) for one in saved)
            updated, cursor = to_datetime(row.updated_at), f"{row.updated_at}-{row.tk.hex()}"
            yield ThreadInfo(row.thread_id, row.status, row.waiting, updated, tasks, cursor)

    def page(tx: Transaction) -> list[ThreadInfo]:
        size = 500 if limit is None else min(500, limit - len(found))
        rest = wanted._replace(after=position(found[-1])) if found else wanted
        return list(described(tx, threads.page(tx, rest, size, is_held)))

    found: list[ThreadInfo] = []
    with reporting_damage(store, ""):
        while limit is None or len(found) < limit:
            found += (more := store.read(page))
            if len(more) < 500:
                break
    return found


def delete_thread(store: Store, thread_id: str) -> None:
    def delete(tx: Transaction) -> None:
        if thread := threads.find(tx, thread_key(thread_id), lock=True):
            prints.collect(tx, retention.delete_thread(tx, thread.tk))

    settle(store, thread_id)
    store.write(delete)
    store.backend.reclaim()


def prune(store: Store, thread_ids: Sequence[str], strategy: str) -> None:
    if strategy not in ("keep_latest", "delete"):
        raise UsageError(f'{strategy!r} is not a strategy. Use "keep_latest" or "delete".')
    for thread_id in thread_ids:
        if strategy == "delete":
            delete_thread(store, thread_id)
        else:
            _with_thread(store, thread_id, partial(retention.keep_last, count=1))
    store.backend.reclaim()


def delete_for_runs(store: Store, run_ids: Iterable[Any]) -> None:
    keys = iter({text_key(str(run_id)) for run_id in run_ids})
    while some := list(islice(keys, 500)):
        sql = (
            "SELECT thread_id FROM vs_threads WHERE tk IN "
            f"(SELECT tk FROM vs_checkpoints WHERE run IN {marks(some)})"
        )
        for (name,) in store.read(partial(_rows, sql=sql, parameters=some)):
            _with_thread(
                store, from_column(name), partial(retention.delete_runs, run_keys=set(some))
            )
        store.backend.reclaim()


def _rows(tx: Transaction, sql: str, parameters: Sequence[Any]) -> list[tuple[Any, ...]]:
    return tx.rows(sql, parameters)


def _with_thread(
    store: Store, thread_id: str, work: Callable[[Transaction, Store, ThreadRow], T]
) -> None:
    def locked(tx: Transaction) -> None:
        if thread := threads.find(tx, thread_key(thread_id), lock=True):
            work(tx, store, thread)

    settle(store, thread_id)
    with reporting_damage(store, thread_id):
        store.write(locked)


def copy_thread(source: Store, source_id: str, target: Store, target_id: str) -> None:
    """Make the target an exact copy. A source that does not exist copies nothing."""
    settle(source, source_id)
    rows = source.read(lambda tx: copying.dump(tx, thread_key(source_id)))
    if rows is None or (source.backend.location, source_id) == (target.backend.location, target_id):
        return

    def restore(tx: Transaction) -> None:
        thread = threads.lock(tx, target_id)
        if is_held(thread, tx.now()):
            raise ThreadBusyError(
                f"Thread {quoted(target_id)} is busy with a run. Copy later.", target_id
            )
        if not copying.is_covered(tx, thread.tk, rows):
            raise UsageError(
                f"Thread {quoted(target_id)} already has checkpoints of its own, which a copy "
                "would replace. Delete it first, or copy to another id."
            )
        copying.replace_thread(tx, thread, rows)

    target.write(restore)


class _DryRun(Exception):
    def __init__(self, removed: Expiry) -> None:
        self.removed = removed


def expire(
    store: Store,
    age: int,
    wanted: Collection[Status],
    keep_last: int | None,
    dry_run: bool,
    on_progress: OnProgress,
) -> Expiry:
    if keep_last is not None and not (isinstance(keep_last, int) and keep_last >= 1):
        raise UsageError("keep_last must be at least 1. Leave it out to delete whole threads.")

    def remove(tx: Transaction, rows: Sequence[ThreadRow]) -> Expiry:
        total, used = Expiry(), set()
        for seen in sorted(rows, key=lambda row: row.tk):
            thread = threads.find(tx, seen.tk, lock=True)
            # A run may have begun since the thread was listed.
            if not thread or (thread.updated_at, thread.token) != (seen.updated_at, seen.token):
                continue
            if is_held(thread, tx.now()) and "running" not in wanted:
                continue
            before, after = retention.size_of(tx, thread.tk), retention.Removed()
            if keep_last:
                retention.keep_last(tx, store, thread, keep_last)
                after = retention.size_of(tx, thread.tk)
            elif not dry_run:
                used.update(retention.delete_thread(tx, thread.tk))
            if not keep_last or after.checkpoints < before.checkpoints:
                freed = before.checkpoints - after.checkpoints, max(before.bytes - after.bytes, 0)
                total = _sum(total, Expiry(1, *freed))
        if dry_run:
            raise _DryRun(total)
        prints.collect(tx, used)
        return total

    total, selection = Expiry(), Selection(wanted, None, age)
    # Pruning reads a whole thread, so each gets a transaction of its own.
    size = 1 if keep_last else _BATCH
    while rows := store.read(partial(threads.page, wanted=selection, limit=size, is_held=is_held)):
        try:
            with reporting_damage(store, rows[0].thread_id):
                total = _sum(total, store.write(partial(remove, rows=rows)))
        except _DryRun as dry:
            total = _sum(total, dry.removed)
        selection = selection._replace(after=(rows[-1].updated_at, rows[-1].tk))
        if on_progress:
            on_progress(len(rows))
    if total.threads and not dry_run:
        store.backend.reclaim()
    return total


def _sum(one: Expiry, other: Expiry) -> Expiry:
    return Expiry(
        one.threads + other.threads, one.checkpoints + other.checkpoints, one.bytes + other.bytes
    )


def all_threads(store: Store) -> Iterator[tuple[bytes, str]]:
    after = b""
    while page := store.read(partial(integrity.thread_ids, after=after, limit=500)):
        yield from page
        after = page[-1][0]


def verify(store: Store, on_progress: OnProgress) -> list[Damage]:
    found = store.read(partial(integrity.verify_database, store=store))
    good_prints: set[bytes] = set()
    for tk, thread_id in all_threads(store):
        found += store.read(
            partial(
                integrity.verify_thread,
                store=store,
                tk=tk,
                thread_id=thread_id,
                good_prints=good_prints,
            )
        )
        if on_progress:
            on_progress(1)
    return found
