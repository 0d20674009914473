"""Records for checkpoints that were stored without one.

A thread from another saver takes the first graph that meets it as its baseline. A checkpoint that
the app has copied with `put` takes the record of its original. Either is guarded from then on.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice, pairwise
from typing import Any

from langgraph.constants import START

from .._langgraph import names
from ..storage import captures, reading
from ..storage.backend import Transaction
from ..storage.frames import Damaged
from ..storage.keys import text_key
from ..storage.reading import CHECKPOINTS, Stored
from ..storage.rows import CheckpointRow, Kind
from ..storage.store import Store
from ..storage.threads import ThreadRow
from .evidence import live_subgraphs
from .record import Record, RunFlag, UseFlag, record_in
from .snapshots import Current, is_under, shown

# How far back the original of a copied checkpoint is looked for.
_CHECKPOINTS_SEARCHED = 1000
# How many steps of a run are read. Beyond them, every node that the thread has met counts.
_STEPS_READ = 1000
_READS_REMEMBERED = 64


def baseline(
    tx: Transaction, store: Store, current: Current, head: Stored, with_pending: bool = True
) -> Record:
    """The record that `head` would have if the graph at hand had made its run's results."""
    record, this_step = Record(current.source), head.step + 1

    def use(name: str, step: int, flags: UseFlag, with_inner: bool = True) -> None:
        # Which parts of a node ran is not known, so all count: its tasks and its subgraphs' nodes.
        nonlocal record
        for path in current.captures.nodes:
            if shown(path) == name or (with_inner and is_under(path, name)):
                record = record.using(path, step, flags)

    for node, step in _finished_before(tx, store, head):
        use(node, step, UseFlag.SETTLED | UseFlag.RECENT)
    if not with_pending:
        return record
    subgraphs = live_subgraphs(tx, store, head)
    running = {names.namespace_prefix(stored.row.ns) for stored in subgraphs}
    for stored in (head, *subgraphs):
        prefix = names.namespace_prefix(stored.row.ns)
        if prefix:
            use(prefix[:-1], this_step, UseFlag.HELD, with_inner=False)
            for node, _ in _finished_before(tx, store, stored):
                use(prefix + node, this_step, UseFlag.PENDING | UseFlag.RECENT)
        for node, flags in _under_way(stored):
            is_entered = f"{prefix}{node}/" in running and flags == UseFlag.HELD
            use(prefix + node, this_step, flags, with_inner=not is_entered)
    return record


def _finished_before(tx: Transaction, store: Store, last: Stored) -> Iterator[tuple[str, int]]:
    """Each node that finished between the run's input and `last`, with its step, oldest first."""
    line = reading.line_of(tx, store, last.thread_id, last.row.ns, last.row.id)
    run = []
    for stored in islice(line, _STEPS_READ):
        run.append(stored)
        if stored.row.origin == "input":
            break
    run.reverse()
    if run[0].row.origin != "input":  # Its start is lost, so any node that has ever run may count.
        yield from ((node, run[0].step) for node in _seen(run[0]))
    for parent, child in pairwise(run):
        if child.row.origin in ("edit", "fork"):
            continue
        before = _seen(parent)
        ran = {node for node, seen in _seen(child).items() if seen != before.get(node)}
        if slot := parent.row.slots.get(names.SENDS):
            reading.fetch_blobs(tx, [parent])
            ran.update(send.node for send in names.sends_in(parent.blobs.value(slot)))
        yield from ((node, child.step) for node in sorted(ran))


def _seen(stored: Stored) -> Mapping[str, Any]:
    """For each node that has been triggered, the versions of its triggers that it has seen."""
    seen: Mapping[str, Any] = stored.skeleton[0]["versions_seen"]
    return {node: own for node, own in seen.items() if node == START or not node.startswith("__")}


def _under_way(stored: Stored) -> Iterator[tuple[str, UseFlag]]:
    """The nodes that have a result, a question or an answer at this checkpoint."""
    triggers = {
        channel: stored.blobs.value(slot)
        for channel, slot in stored.row.slots.items()
        if not names.is_state_key(channel)
    }
    # An @entrypoint is triggered by the input itself, and so is never listed as waiting.
    waiting = set(names.waiting_nodes(triggers))
    for row in stored.writes:
        channels = {channel for channel, _ in row.slots}
        if row.kind > Kind.OUTPUT or channels <= {names.ERROR, names.ERROR_SOURCE}:
            continue
        flags = UseFlag.HELD
        if names.has_finished(channels) and names.ERROR not in channels:
            flags = UseFlag.PENDING | UseFlag.RECENT
        if node := names.node_of_task_path(row.task_path) or row.node.rpartition("/")[2]:
            yield node, flags
        else:  # Some savers do not say whose task it is, so it may be that of any waiting node.
            yield from ((name, flags) for name in sorted(waiting))


class RecentReads:
    """The checkpoints that the app has last read, one of which it may be about to copy."""

    def __init__(self) -> None:
        self._read: deque[tuple[str, str, Any]] = deque(maxlen=_READS_REMEMBERED)

    def add(self, checkpoint: Mapping[str, Any]) -> None:
        """Note a checkpoint. None of its values is kept."""
        if checkpoint["versions_seen"]:
            self._read.append((checkpoint["id"], checkpoint["ts"], checkpoint["versions_seen"]))

    def original_of(self, copy: Mapping[str, Any]) -> str:
        """The id of the latest that has run the same tasks, by preference at the same time."""
        original = ""
        for id_, time, seen in list(self._read):
            if seen == copy["versions_seen"]:
                original = id_
                if time == copy["ts"]:
                    break
        return original


def record_of_original(
    tx: Transaction,
    store: Store,
    thread: ThreadRow,
    ns: str,
    checkpoint: Mapping[str, Any],
    parent_id: str | None,
    reads: RecentReads,
) -> Record | None:
    """The record for a checkpoint that the app is storing with `put`.

    It is that of the checkpoint which has run the same tasks, or else that of its parent or of the
    latest checkpoint. In a new thread, it is that of another thread's checkpoint with the same id,
    or else of the one among `reads` that it was copied from.
    """
    if not thread.counter:
        find = partial(_from_another_thread, tx, store, thread, ns)
        return find(checkpoint["id"]) or find(reads.original_of(checkpoint))
    sql = f"{CHECKPOINTS} WHERE tk = ? AND ns = ? AND record IS NOT NULL ORDER BY id DESC LIMIT ?"
    fallback = None
    for columns in tx.rows(sql, (thread.tk, text_key(ns), _CHECKPOINTS_SEARCHED)):
        with suppress(Damaged):
            row = CheckpointRow.read(store.codec, columns)
            if store.codec.loads(*row.skeleton)[0]["versions_seen"] == checkpoint["versions_seen"]:
                return _for_copy(row, checkpoint["id"])
            if fallback is None or row.id == parent_id:
                fallback = row
    return _for_copy(fallback, checkpoint["id"]) if fallback else None


def _from_another_thread(
    tx: Transaction, store: Store, thread: ThreadRow, ns: str, checkpoint_id: str
) -> Record | None:
    sql = f"{CHECKPOINTS} WHERE id = ? AND ns = ? AND record IS NOT NULL LIMIT 1"
    for columns in tx.rows(sql, (checkpoint_id, text_key(ns))):
        with suppress(Damaged):
            record = _for_copy(CheckpointRow.read(store.codec, columns), "")
            if record:
                captures.share(tx, thread.tk, record.digests())
            return record
    return None


def _for_copy(original: CheckpointRow, copy_id: str) -> Record | None:
    record = record_in(original.record)
    if record is None or original.id == copy_id:
        return record
    return record.unmarked(RunFlag.HAS_PROGRESS)
