"""Copying threads: to another id, between two of our databases, and to or from any other saver."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from ..errors import (
    StorageError,
    ThreadBusyError,
    ThreadNotFoundError,
    UsageError,
    ValidatedSaverError,
)
from ..runs.importing import takeover
from ..runs.importing.building import AHEAD, BUSY, Draft, Skip, dump_at_rest, publish
from ..runs.importing.sources import ForeignThread
from ..runs.lease import is_held
from ..runs.session import settle
from ..storage import copying, encryption, integrity, json_view, tables, threads
from ..storage.backend import Transaction
from ..storage.codec.verbatim import share_stock_format
from ..storage.frames import Damaged
from ..storage.integrity import reporting_damage
from ..storage.keys import thread_key, thread_name
from ..storage.rekeying import Rekeyer
from ..storage.store import Store
from ..validation.report import printable, quoted
from .exporting import Exporter
from .listing import OnProgress
from .other_savers import OtherSaver
from .verifying import all_threads

__all__ = ["BUSY", "End", "IncompleteTransfer", "Move", "Transfer", "copy_thread"]

# One end of a copy: one of our databases, or any other checkpointer.
End = Store | BaseCheckpointSaver[Any]
# Copies the thread with this id, and says whether it wrote anything. It may raise `Skip`.
_Copy = Callable[[Any], bool]

# So many failures in a row are the database's, not the threads'.
_FAILURES_IN_A_ROW = 20
_FAILURES_SHOWN = 10


@dataclass(frozen=True)
class Transfer:
    """What an import or an export did.

    Attributes:
        copied: How many threads the target has gained, or gained steps of.
        unchanged: How many it already had in full.
        skipped: The ids of those that were left as they are, each with the reason.
    """

    copied: int = 0
    unchanged: int = 0
    skipped: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return (
            f"{self.copied:,} copied, {self.unchanged:,} unchanged, {len(self.skipped):,} skipped"
        )

    def to_dict(self) -> dict[str, Any]:
        """Return it as plain JSON data."""
        return json_view.plain_fields(self)


class IncompleteTransfer(StorageError):
    """Some threads could not be copied. `failed` has the cause for each, and `done` the rest."""

    def __init__(self, message: str, done: Transfer, failed: Mapping[str, str]) -> None:
        super().__init__(message)
        self.done = done
        self.failed = failed


def copy_thread(store: Store, source_id: str, target_id: str) -> None:
    """Make the target an exact copy. A source that does not exist copies nothing."""
    settle(store, source_id)
    rows = takeover.read(store, source_id, lambda tx: copying.dump(tx, thread_key(source_id)))
    if rows is None or source_id == target_id:
        return

    def replace(tx: Transaction) -> None:
        guard = takeover.guard_soon(tx, store, target_id)
        thread = threads.lock(tx, target_id)
        guard()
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

    takeover.retrying(store, target_id, lambda: store.write(replace))


class Move:
    """One import or export. At least one of its two ends is a `Store`.

    Args:
        thread_ids: One id, several, or None for all.
        on_total: Told how many threads there are, before the first is copied.
        on_copied: Called with the id of each thread that the target then has in full.
    """

    def __init__(
        self,
        source: End,
        target: End,
        thread_ids: Any,
        on_progress: OnProgress,
        on_total: OnProgress = None,
        on_copied: Callable[[str], object] | None = None,
    ) -> None:
        for role, end in (("source", source), ("target", target)):
            if not isinstance(end, Store | BaseCheckpointSaver):
                raise UsageError(
                    f"The {role} cannot be a {type(end).__name__}. Pass an open checkpointer, "
                    "such as the one that `with SqliteSaver.from_conn_string(path)` gives."
                )
        self._source = source
        self._target = target
        self._thread_ids = _distinct(thread_ids)
        self._on_progress = on_progress
        self._on_total = on_total
        self._on_copied = on_copied
        self._stop = threading.Event()

    def run(self, loop: asyncio.AbstractEventLoop | None = None) -> Transfer:
        """Copy the threads. `loop` is that of an async caller, who waits meanwhile."""
        source, target = self._source, self._target
        if not isinstance(source, Store):
            assert isinstance(target, Store)
            with closing(OtherSaver(source, loop)) as other:
                return self._copy_each(self._ids_in(other), _importer(other, target))
        thread_ids = self._own_ids(source)
        if isinstance(target, Store):
            return self._copy_each(thread_ids, _RowCopier(source, target).copy)
        with closing(OtherSaver(target, loop)) as other:
            return self._copy_each(thread_ids, Exporter(source, other).copy)

    async def arun(self, store: Store) -> Transfer:
        """The async form of `run`, on a thread of `store`'s."""
        work = asyncio.ensure_future(store.reading.call(self.run, asyncio.get_running_loop()))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            # The caller is about to close the savers, so the thread in hand is finished first.
            self._stop.set()
            with suppress(Exception):
                await work
            raise

    def _own_ids(self, store: Store) -> list[str]:
        """The ids to copy. Threads that stock tables in the same database hold are ours too."""
        if self._thread_ids is None:
            stored = {name for _, name in all_threads(store)}
            return sorted(stored.union(takeover.not_taken_over(store)))
        names = [thread_name(one) for one in self._thread_ids]
        for name in names:
            if not takeover.read(store, name, partial(threads.find, tk=thread_key(name))):
                raise ThreadNotFoundError(name)
        return names

    def _ids_in(self, source: OtherSaver) -> list[Any]:
        try:
            if self._thread_ids is None:
                return source.thread_ids()
            for one in self._thread_ids:
                if source.get({"configurable": {"thread_id": one, "checkpoint_ns": ""}}) is None:
                    raise ThreadNotFoundError(thread_name(one))
            return self._thread_ids
        except ValidatedSaverError:
            raise
        except Exception as error:
            remedy = "Check that it is open and set up."
            if self._thread_ids is None:
                remedy += " If it cannot list its threads, pass thread_ids."
            raise StorageError(
                f"The source, a {type(self._source).__name__}, could not be read: "
                f"{_explained(error)}. {remedy}"
            ) from error

    def _copy_each(self, thread_ids: Sequence[Any], copy: _Copy) -> Transfer:
        """One bad thread does not hold up the others."""
        if self._on_total:
            self._on_total(len(thread_ids))
        wrote: list[bool] = []
        skipped: dict[str, str] = {}
        failed: dict[str, Exception] = {}
        failures_in_a_row = 0
        for thread_id in thread_ids:
            if self._stop.is_set() or failures_in_a_row == _FAILURES_IN_A_ROW:
                break
            try:
                has_written = copy(thread_id)
                if self._on_copied:
                    self._on_copied(thread_name(thread_id))
                wrote.append(has_written)
                failures_in_a_row = 0
            except Skip as skip:
                skipped[str(thread_id)] = str(skip)
            except Exception as error:
                failed[str(thread_id)] = error
                failures_in_a_row += 1
            if self._on_progress:
                self._on_progress(1)
        done = Transfer(wrote.count(True), wrote.count(False), skipped)
        if failed:
            raise _incomplete(len(thread_ids), done, failed) from next(iter(failed.values()))
        return done


def _distinct(thread_ids: Any) -> list[Any] | None:
    if thread_ids is None:
        return None
    if isinstance(thread_ids, str) or not isinstance(thread_ids, Iterable):
        thread_ids = [thread_ids]
    return list({thread_name(one): one for one in thread_ids}.values())


def _incomplete(total: int, done: Transfer, failed: Mapping[str, Exception]) -> IncompleteTransfer:
    causes = {thread_id: _explained(error) for thread_id, error in failed.items()}
    counts = str(done)
    untried = total - done.copied - done.unchanged - len(done.skipped) - len(failed)
    if untried:
        counts += f", {untried:,} not tried"
    lines = [f"{len(failed):,} of {total:,} threads could not be copied ({counts})."]
    lines += [f"  {quoted(name)}: {why}" for name, why in list(causes.items())[:_FAILURES_SHOWN]]
    lines.append("The source is unchanged. Remove the cause or leave these out, and copy again.")
    return IncompleteTransfer("\n".join(lines), done, causes)


def _explained(error: Exception) -> str:
    # The first line alone: a database driver goes on to quote the statement and its data.
    first_line = str(error).strip().partition("\n")[0]
    return printable(f"{type(error).__name__}: {first_line[:400]}")


def _importer(source: OtherSaver, target: Store) -> _Copy:
    """Return the function that copies a thread from another kind of saver."""
    # If the target cannot be written, say so once, and not for each thread.
    target.write(partial(encryption.guard, store=target))
    is_verbatim = share_stock_format(source.serde, target.codec.serde) and source.read_verbatim()
    # A wrapper that reads through another saver's serializer gives rebuilt objects all the same.
    exact = is_verbatim and source.is_stock("list")
    draft = Draft(target, target.codec.verbatim if is_verbatim else target.codec)

    def copy(source_id: Any) -> bool:
        thread_id = thread_name(source_id)
        theirs = ForeignThread(source, source_id, exact)
        settle(target, thread_id)
        seen = dump_at_rest(target, thread_id)
        try:
            ours = draft.begin(thread_id, seen, exact)
            if ours.is_ahead_of(theirs.footprint):
                raise Skip(AHEAD)
            if not draft.catch_up(thread_id, theirs, ours):
                return False
            publish(target, thread_id, draft.rows(thread_id), seen)
            return True
        finally:
            draft.discard(thread_id)

    return copy


class _RowCopier:
    """Copies threads between two of our databases. Rows go as they are, or under the new key."""

    def __init__(self, source: Store, target: Store) -> None:
        if source.backend.location == target.backend.location:
            raise UsageError("The source and the target are one database. Name another.")
        self._source = source
        self._target = target
        self._rekeyer = Rekeyer(source, target.codec)
        self._verified_captures: set[bytes] = set()
        for table in tables.OF_THE_DATABASE:
            rows = self._rekeyer.rows(table, source.read(partial(copying.shared_rows, table=table)))
            target.write(partial(self._add_shared_rows, table=table, rows=rows))

    def _add_shared_rows(self, tx: Transaction, table: tables.Table, rows: list[Any]) -> None:
        encryption.guard(tx, self._target)
        copying.add_shared_rows(tx, table, rows)

    def copy(self, thread_id: str) -> bool:
        """Copy one thread, and say whether the target lacked anything of it."""
        with reporting_damage(self._source, thread_id):
            return self._copy(thread_id)

    def _copy(self, thread_id: str) -> bool:
        target = self._target
        settle(self._source, thread_id)
        settle(target, thread_id)
        source = takeover.as_taken_over(self._source, thread_id)
        rows, there = dump_at_rest(source, thread_id), dump_at_rest(target, thread_id)
        if rows is None:
            return False
        if there and there.thread.counter:
            theirs = copying.Inventory(rows, source.codec)
            ours = copying.Inventory(there, target.codec)
            if theirs.equals(ours):
                return False
            if not theirs.supersedes(ours):
                raise Skip(AHEAD)
        verify = partial(
            integrity.verify_thread, store=source, good_captures=self._verified_captures
        )
        damage = source.read(partial(verify, tk=rows.thread.tk, thread_id=thread_id))
        if damage:
            raise Damaged(damage[0].problem)
        publish(target, thread_id, self._rekeyer.dump(rows), there)
        return True
