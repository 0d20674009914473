"""Work on stored threads as wholes: listing, copying, deleting and verifying."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, cast

from ..errors import ThreadBusyError, UsageError
from ..runs.lease import is_held
from ..runs.session import settle
from ..storage import copying, integrity, progress, retention, threads
from ..storage.backend import T, Transaction, marks
from ..storage.events import to_datetime
from ..storage.integrity import Damage, reporting_damage
from ..storage.keys import from_column, text_key, thread_key
from ..storage.store import Store
from ..storage.threads import STATUSES, Selection, Status, ThreadRow
from ..validation.report import quoted

OnProgress = Callable[[int], object] | None
_PAGE = 500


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


def selection(
    status: str | Iterable[str] | None,
    waiting_at: str | None,
    idle_for: timedelta | float | None,
    after: ThreadInfo | str | None,
) -> Selection:
    if not isinstance(waiting_at, str | None):
        raise UsageError('waiting_at takes the name of one node, such as waiting_at="review".')
    idle = None if idle_for is None else microseconds("idle_for", idle_for)
    return Selection(statuses(status), waiting_at, idle, position(after))


def list_threads(store: Store, wanted: Selection, limit: int | None) -> list[ThreadInfo]:
    found: list[ThreadInfo] = []
    with reporting_damage(store, ""):
        for page in _pages(store, wanted, limit, found):
            found += store.read(page)
    return found


async def alist_threads(store: Store, wanted: Selection, limit: int | None) -> list[ThreadInfo]:
    found: list[ThreadInfo] = []
    with reporting_damage(store, ""):
        for page in _pages(store, wanted, limit, found):
            found += await store.browse(page)
    return found


def _pages(
    store: Store, wanted: Selection, limit: int | None, found: Sequence[ThreadInfo]
) -> Iterator[Callable[[Transaction], list[ThreadInfo]]]:
    """The reads that a listing takes. The caller adds each one's result to `found`."""
    if limit is not None and not (isinstance(limit, int) and limit >= 0):
        raise UsageError("limit must be a whole number that is not negative, or None for all.")
    asked = 0
    while len(found) == asked and (size := _PAGE if limit is None else min(_PAGE, limit - asked)):
        rest = wanted._replace(after=position(found[-1])) if found else wanted
        yield partial(_page, store=store, wanted=rest, size=size)
        asked += size


def _page(tx: Transaction, store: Store, wanted: Selection, size: int) -> list[ThreadInfo]:
    rows = threads.page(tx, wanted, size, is_held)
    labels = progress.labels(tx, store.codec, [row.tk for row in rows if row.status != "done"])
    return [described(row, labels.get(row.tk, ())) for row in rows]


def described(row: ThreadRow, labels: Iterable[progress.Label]) -> ThreadInfo:
    saved = sorted(
        (one for one in labels if one.root_id == row.head), key=lambda one: (one.node, one.saved_at)
    )
    tasks = tuple(TaskProgress(*one[:3], to_datetime(one.saved_at)) for one in saved)
    updated, cursor = to_datetime(row.updated_at), f"{row.updated_at}-{row.tk.hex()}"
    return ThreadInfo(row.thread_id, row.status, row.waiting, updated, tasks, cursor)


def delete_thread(store: Store, thread_id: str) -> None:
    prune(store, [thread_id], "delete")


def prune(store: Store, thread_ids: Sequence[str], strategy: str) -> None:
    if strategy not in ("keep_latest", "delete"):
        raise UsageError(f'{strategy!r} is not a strategy. Use "keep_latest" or "delete".')
    for thread_id in thread_ids:
        if strategy == "delete":
            settle(store, thread_id)
            store.write(partial(retention.erase, tk=thread_key(thread_id)))
        else:
            _with_thread(store, thread_id, partial(retention.keep_last, count=1))
    store.backend.reclaim()


def delete_for_runs(store: Store, run_ids: Iterable[Any]) -> None:
    keys = iter({text_key(str(run_id)) for run_id in run_ids})
    while some := list(islice(keys, 500)):
        sql = (
            "SELECT thread_id FROM vs_thread_rows WHERE tk IN "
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
