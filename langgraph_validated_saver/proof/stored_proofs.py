"""Reading a thread for a proof, and storing the proof if the thread has not moved since.

A proof is no row of its own. It adds the release at hand to the fingerprints under which a node's
results are valid, in the record of the thread's latest checkpoint.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from ..repair.history import RecordedRun
from ..repair.history_reader import HistoryReader
from ..repair.target import whoever
from ..runs.lease import is_held
from ..storage import captures, events, reading, threads
from ..storage.backend import Transaction
from ..storage.keys import thread_key
from ..storage.reading import Stored
from ..storage.store import Store
from ..storage.writing import Batch, ThreadWriter
from ..validation.checker import Checker
from ..validation.files import FileText
from ..validation.record import RunFlag, record_in
from ..validation.snapshots import Current, shown
from ..validation.verdict import Check, StaleUse, check_of


class ThreadToProve(NamedTuple):
    """A thread at one moment.

    Attributes:
        check: Its check against the graph at hand.
        counter: Its counter, which moves with every write.
        run: Its current run. None if no result is stale, or if not all of the run is stored.
    """

    check: Check
    counter: int
    run: RecordedRun | None


class ThreadMoved(Exception):
    """The thread has been written to since it was read, or is running."""


def read_thread(store: Store, checker: Checker, current: Current, thread_id: str) -> ThreadToProve:
    """Read all that a proof needs, in one transaction."""

    def read(tx: Transaction) -> ThreadToProve:
        check = check_of(tx, store, checker, current, thread_id)
        thread = threads.find(tx, thread_key(thread_id))
        assert thread is not None
        checkpoints = _current_run(tx, store, check.head) if check.stale_uses() else None
        if checkpoints is None:
            return ThreadToProve(check, thread.counter, None)
        reader = HistoryReader(tx, store, thread_id, current.captures.levels)
        return ThreadToProve(check, thread.counter, reader.read_run(checkpoints))

    return store.read(read)


def _current_run(tx: Transaction, store: Store, head: Stored) -> list[Stored] | None:
    """The run's checkpoints from its input on, or None if some are pruned or were never stored."""
    line = []
    for stored in reading.line_of(tx, store, head.thread_id, "", head.row.id):
        line.append(stored)
        record = record_in(stored.row.record)
        if stored.row.origin == "leap" or record is None:
            return None
        if record.marks & RunFlag.BEGINS_RUN and stored.row.origin != "fork":
            return line[::-1]
    return None


def with_proofs(
    check: Check, proven: Iterable[StaleUse], files: Collection[tuple[str, FileText]]
) -> Check:
    """The same check, as it will be once these results are stored as proven.

    Args:
        files: What each node's new code read. A proof holds only for these versions, also of a
            file that the old code did not read, as when a prompt has moved into one.
    """
    record, files_now = check.record, dict(check.evidence.files_now)
    assert record is not None
    for use in proven:
        path, source = use.key
        read = [file for node, file in files if node == shown(path)]
        files_now = {file.name: file for file in read} | files_now
        basis = check.present_basis(record.uses[use.key].basis(source))
        versions = basis.files | {file.version for file in read}
        record = record.with_proof(use.key, basis._replace(files=versions))
    head = replace(check.evidence.head, record=record)
    return replace(check, evidence=replace(check.evidence, head=head, files_now=files_now))


def store_proofs(store: Store, check: Check, counter: int, nodes: list[str]) -> None:
    """Store the record of a check that `with_proofs` gave, and an event that names the nodes.

    Raises:
        ThreadMoved: The thread's counter is no longer `counter`, or a run holds it.
    """
    head, record = check.head, check.record
    assert record is not None
    encoders = {key: one.encode for key, one in check.current.by_digest().items()}
    encoders |= {file.version.digest: file.encode for file in check.files_to_store()}
    is_fresh = not check.report().changes

    def write(tx: Transaction) -> None:
        thread = threads.find(tx, thread_key(head.thread_id), lock=True)
        if thread is None or thread.counter != counter or is_held(thread, tx.now()):
            raise ThreadMoved
        batch = Batch(tx, ThreadWriter(store, head.thread_id), thread)
        captures.use(tx, store, thread.tk, encoders)
        batch.set_record("", head.row.id, record.encode)
        if is_fresh:
            _adopt_built_subgraphs(batch, check)
        batch.flush()
        details = {"nodes": nodes, "version": check.checker.version}
        events.add(tx, store.codec, thread, "proof", whoever(), "proven the same", details)
        thread.summary = None
        threads.save(tx, thread)

    store.write(write)


def _adopt_built_subgraphs(batch: Batch, check: Check) -> None:
    """A subgraph that is built inside a node checks itself, but was replayed with that node."""
    for live in check.evidence.subgraphs:
        if live.record and live.record.level is None:
            row = live.stored.row
            batch.set_record(row.ns, row.id, live.record.marked(RunFlag.ADOPTS).encode)
