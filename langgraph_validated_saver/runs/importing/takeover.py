"""Threads that a stock saver's tables hold in our own database.

Such a thread is read from there, and is taken over by the first run or edit: copied into our
tables, with a note of how the stock rows stood (their *stamp*). The stock rows stay, so workers
of the old release may go on. Each later run compares the stamp, and catches up if it has changed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from ..._langgraph import names
from ...errors import StorageError, ThreadBusyError, ThreadNotFoundError, UsageError
from ...storage import copying, retention, stock
from ...storage.backend import T, Transaction
from ...storage.copying import Dump
from ...storage.keys import thread_key
from ...storage.stock import StockTables, StockThread
from ...storage.store import Store
from ...validation.report import quoted
from ..redaction import redacted_metadata, redacted_writes
from .building import Draft, Skip, dump_at_rest, publish
from .footprint import Footprint
from .sources import ForeignThread

# A stamp that changes this often in a row is that of a run in a worker of the old release.
_ATTEMPTS = 3
_CHECKPOINTS_PER_READ = 32
_THREADS_PER_READ = 10_000
_EMPTY_DATABASE_BYTES = 256 * 2**10


class _Behind(Exception):
    """The stock tables hold something of the thread that has not been compared with ours."""

    def __init__(self, found: StockThread) -> None:
        self.found = found


class _BothWentOn(Exception):
    """Each copy of the thread has something that the other lacks."""


def guard_soon(tx: Transaction, store: Store, thread_id: str) -> Callable[[], None]:
    """Return a function that ends the transaction if the thread has to be taken over first.

    Use it in work that is passed to `retrying`. Its query rides with the next round trip.
    """
    find_tables = stock.find_tables_soon(tx, store)

    def guard() -> None:
        tables = find_tables()
        found = tables.find_thread(tx, thread_id) if tables else None
        if found and found.stamp != found.noted_stamp:
            raise _Behind(found)

    return guard


def retrying(store: Store, thread_id: str, work: Callable[[], T]) -> T:
    """Do `work`, whose transaction uses `guard_soon`, after taking the thread over if need be.

    Raises:
        UsageError: The thread has gone on both in our tables and in the stock saver's.
    """
    for _ in range(_ATTEMPTS + 1):
        try:
            return work()
        except _Behind as behind:
            found = behind.found
        with suppress(Skip):  # Another worker was quicker.
            _take_over(store, thread_id, found)
    raise ThreadBusyError(
        f"Thread {quoted(thread_id)} is busy with a run on a stock saver, in the same database. "
        "Nothing was run or saved. Retry when that run has ended.",
        thread_id,
    )


def take_over(store: Store, thread_id: str) -> None:
    """Take the thread over now, if the stock tables hold anything new of it."""
    retrying(store, thread_id, lambda: store.read(lambda tx: guard_soon(tx, store, thread_id)()))


def _take_over(store: Store, thread_id: str, found: StockThread) -> None:
    seen = dump_at_rest(store, thread_id)
    try:
        draft = _caught_up(store, thread_id, found, seen)
    except _BothWentOn:
        raise UsageError(
            f"Thread {quoted(thread_id)} has gone on both here and in the stock saver's tables of "
            "this database, so either copy lacks steps or answers. Nothing was run or saved. "
            "Stop the workers that use the stock saver. To keep this copy, delete the thread with "
            "the stock saver's delete_thread. To keep that one, see docs/moving.md."
        ) from None
    draft.store.write(lambda tx: stock.note_stamp(tx, thread_id, found.stamp))
    publish(store, thread_id, draft.rows(thread_id), seen)


def _caught_up(store: Store, thread_id: str, found: StockThread, rows: Dump | None) -> Draft:
    """Return our rows of the thread, in memory, with what the stock tables have beyond them."""
    reader = store.with_codec(store.codec.verbatim)
    draft = Draft(store, reader.codec)
    ours = draft.begin(thread_id, rows, exact=False)
    theirs = ForeignThread(_StockReader(reader, found.tables), thread_id, exact=False)
    if not ours.is_ahead_of(theirs.footprint):
        draft.catch_up(thread_id, theirs, ours)
    elif _has_news(theirs.footprint, ours, found):
        raise _BothWentOn
    return draft


def _has_news(theirs: Footprint, ours: Footprint, found: StockThread) -> bool:
    # A thread that was imported by hand has no stamp, and we may have pruned all that it brought.
    if found.noted_stamp is None and max(theirs.marks) < min(ours.marks):
        return False
    return theirs.is_ahead_of(ours)


# Reading, which changes nothing


def read(
    store: Store, thread_id: str, work: Callable[[Transaction], T], at_once: bool = False
) -> T:
    """`store.read` for one thread. If the stock tables are ahead, `work` sees their steps too.

    With `at_once` the snapshot may end early: see `Transaction.end_snapshot_early`.
    """
    try:
        return _read_own(store, thread_id, work, at_once)
    except _Behind as behind:
        found = behind.found
    return _preview(store, thread_id, found).read(work)


def read_checkpoint(
    store: Store, address: stock.StockAddress, work: Callable[[Transaction], T], at_once: bool
) -> T | CheckpointTuple | None:
    """`read` for one checkpoint. One that only the stock tables have is fetched from them alone."""
    try:
        return _read_own(store, address.thread_id, work, at_once)
    except _Behind as behind:
        found = behind.found
    if found.our_head is not None:
        return _preview(store, address.thread_id, found).read(work)
    saved = store.read(lambda tx: found.tables.get(tx, store.codec, address))
    return _redacted(saved) if saved else None


def not_taken_over(store: Store) -> Iterator[str]:
    """Yield the id of each thread that only the stock tables hold."""

    def read_page(tx: Transaction, after: str) -> list[str]:
        tables = stock.find_tables(tx, store)
        return tables.not_taken_over(tx, after, _THREADS_PER_READ) if tables else []

    after = ""
    while thread_ids := store.read(partial(read_page, after=after)):
        yield from thread_ids
        after = thread_ids[-1]


def as_taken_over(store: Store, thread_id: str) -> Store:
    """Return a store that holds the thread as its next run would find it. It may be `store`."""
    try:
        _read_own(store, thread_id, lambda tx: None, at_once=True)
    except _Behind as behind:
        return _preview(store, thread_id, behind.found).with_codec(store.codec)
    return store


def _read_own(store: Store, thread_id: str, work: Callable[[Transaction], T], at_once: bool) -> T:
    # Our rows and the stock tables must be compared in one snapshot.
    ends_early = at_once and not stock.were_found(store)

    def guarded(tx: Transaction) -> T:
        guard = guard_soon(tx, store, thread_id)
        try:
            result = work(tx)
        except ThreadNotFoundError:
            guard()
            raise
        try:
            guard()
        except _Behind as behind:
            if behind.found.head >= (behind.found.our_head or ""):
                raise
        return result

    result = store.read(guarded, ends_early)
    if ends_early and stock.were_found(store):
        return _read_own(store, thread_id, work, at_once=False)
    return result


def _preview(store: Store, thread_id: str, found: StockThread) -> Store:
    """Return a store that holds the thread as its next run would find it."""
    tk = thread_key(thread_id)
    key = "preview", tk, found
    known: Store | None = store.steps.get(key)
    if known:
        return known
    rows = store.read(lambda tx: copying.dump(tx, tk))
    try:
        preview = _caught_up(store, thread_id, found, rows).store
    except _BothWentOn:  # A reader sees our side, and the next run is refused.
        return store
    size = preview.read(lambda tx: retention.size_of(tx, tk))
    store.steps.put(key, preview, _EMPTY_DATABASE_BYTES + size.bytes)
    return preview


def _redacted(saved: CheckpointTuple) -> CheckpointTuple:
    """Return the checkpoint as it will be once it is taken over."""
    writes = [
        (task_id, *redacted_writes([(channel, value)])[0])
        for task_id, channel, value in saved.pending_writes or ()
    ]
    metadata: Any = redacted_metadata(saved.metadata, from_config=saved.metadata)
    return saved._replace(metadata=metadata, pending_writes=writes)


@dataclass(frozen=True)
class _StockReader:
    """The stock tables as a `CheckpointReader`. No transaction lasts for a whole thread."""

    store: Store
    tables: StockTables

    def scan(self, thread_id: Any, visit: Callable[[CheckpointTuple], object]) -> None:
        addresses = self.store.read(lambda tx: self.tables.addresses(tx, thread_id))
        for start in range(0, len(addresses), _CHECKPOINTS_PER_READ):
            for saved in self._read(addresses[start : start + _CHECKPOINTS_PER_READ]):
                visit(saved)

    def get(self, config: RunnableConfig) -> CheckpointTuple | None:
        at = config["configurable"]
        found = self._read(
            [stock.StockAddress(at["thread_id"], at["checkpoint_ns"], at["checkpoint_id"])]
        )
        return found[0] if found else None

    def transcript(self, config: RunnableConfig, ref: names.TranscriptRef) -> list[Any]:
        raise StorageError(
            "A stock saver keeps this thread's messages in a transcript, which only it can read. "
            "Copy the thread with saver.import_from."
        )

    def _read(self, addresses: list[stock.StockAddress]) -> list[CheckpointTuple]:
        return self.store.read(lambda tx: list(self.tables.read(tx, self.store.codec, addresses)))
