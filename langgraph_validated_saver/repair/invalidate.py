"""Marking results stale by hand, for a change that no fingerprint can see."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from .._langgraph.names import namespace_steps
from ..errors import RepairError, ThreadNotFoundError, UsageError
from ..runs.settings import Settings
from ..storage import captures, events, kept_work, outputs, reading, sends
from ..storage.backend import Transaction
from ..storage.keys import text_key, thread_key
from ..storage.rewriting import replace_writes
from ..storage.rows import Kind, WriteRow
from ..storage.store import Store
from ..storage.writing import Batch
from ..validation.record import Record, RunFlag, UseFlag, record_in
from ..validation.report import quoted
from ..validation.snapshots import Snapshot, is_under, shown
from .history import begins_run
from .node_names import is_entry, node_listing
from .target import commit, session_for, take, whoever

Where = Callable[[Any], Any]
_IN_PART = UseFlag.INVALID | UseFlag.INVALID_IN_PART


@dataclass(frozen=True)
class _Run:
    """A thread's current run, as far as invalidating needs it.

    Attributes:
        head_id: The root graph's latest checkpoint.
        record: What the run had used by then.
        results: The rows of its finished tasks.
        arguments: For `where=`, the argument of the `Send` that each result belongs to, by `seq`.
    """

    head_id: str
    record: Record
    results: list[WriteRow]
    arguments: dict[int, Any]

    def nodes_with(self, flag: UseFlag) -> set[str]:
        return {shown(path) for (path, _), use in self.record.uses.items() if use.flags & flag}


@dataclass(frozen=True)
class _Marking:
    """What one call changes.

    Attributes:
        record: The head's new record.
        counts: How many results of each node become stale.
        rows: The rows whose own mark is set or cleared.
    """

    record: Record
    counts: Counter[str]
    rows: list[WriteRow]


def invalidate(
    store: Store, settings: Settings, thread_id: str, node: str | None, where: Where | None
) -> int:
    """Mark results of the thread's current run as stale, and return how many that adds."""
    if not isinstance(node, str | None):
        raise UsageError(f"node must be one node's name or None, not a {type(node).__name__}.")
    if where is not None and (node is None or not callable(where)):
        raise UsageError(
            "where= takes a function of a Send's argument, and needs the node: "
            'invalidate(thread_id, "fetch", where=lambda job: job["id"] == 7).'
        )
    session = session_for(store, settings, thread_id)
    try:
        run = take(session, lambda tx: _read(tx, store, thread_id, node, where is not None))
        marking = _of_sends(run, where) if where else _of_whole_nodes(run, node)
        total = marking.counts.total()
        subject = f"{total} of the results of {node}" if where else node or "every node"

        def change(batch: Batch) -> None:
            batch.set_record("", run.head_id, marking.record.encode)
            replace_writes(batch, marking.rows)
            entry = "invalidate", whoever(), f"{subject} invalidated"
            details = {"node": node, "nodes": sorted(marking.counts)}
            events.add(batch.tx, store.codec, batch.thread, *entry, details)

        session.queue.commit(lambda batch: kept_work.outdate(batch.tx, batch.thread.tk))
        if marking.counts:
            commit(session, change)
        return total
    finally:
        session.end()


def _of_whole_nodes(run: _Run, node: str | None) -> _Marking:
    has_result = UseFlag.FINISHED
    if run.record.marks & RunFlag.HAS_PROGRESS:
        has_result |= UseFlag.HELD  # Saved progress is a result too.

    def marked(path: str, flags: UseFlag) -> UseFlag:
        is_named = node is None or is_under(path, node)
        if is_named and flags & has_result and not is_entry(path):
            return flags & ~UseFlag.INVALID_IN_PART | UseFlag.INVALID
        return flags

    in_part = run.nodes_with(UseFlag.INVALID_IN_PART)
    valid = Counter(row.node for row in run.results if not _is_marked(row, in_part))
    counts: Counter[str] = Counter()
    for (path, _), use in run.record.uses.items():
        name = shown(path)
        if marked(path, use.flags) != use.flags:
            # A result whose row was pruned or never stored still counts as one.
            counts[name] = valid[name] if name in in_part else max(valid[name], 1)
    return _Marking(run.record.with_flags(marked), counts, [])


def _of_sends(run: _Run, where: Where) -> _Marking:
    in_part = run.nodes_with(UseFlag.INVALID_IN_PART)
    in_whole = run.nodes_with(UseFlag.INVALID) - in_part
    counts: Counter[str] = Counter()
    rows = []
    for row in run.results:
        is_invalid = _is_marked(row, in_part)
        is_open = row.seq in run.arguments and not is_invalid and row.node not in in_whole
        if is_open and where(run.arguments[row.seq]):
            is_invalid = True
            counts[row.node] += 1
        # This also clears the marks that an accept has overruled since.
        if is_invalid != row.note.invalidated:
            rows.append(replace(row, note=row.note._replace(invalidated=is_invalid)))

    recorded = {shown(path) for path, _ in run.record.uses}
    hit = {_nearest(name, recorded) for name in counts} - in_whole

    def marked(path: str, flags: UseFlag) -> UseFlag:
        if shown(path) in hit:
            return flags | _IN_PART
        return flags

    return _Marking(run.record.with_flags(marked), counts, rows)


def _nearest(name: str, recorded: set[str]) -> str:
    """A graph that is built inside a node has no entries in the record, so that node stands in."""
    while name not in recorded and "/" in name:
        name = name.rpartition("/")[0]
    return name


def _is_marked(row: WriteRow, invalid_in_part: set[str]) -> bool:
    return row.note.invalidated and any(is_under(row.node, name) for name in invalid_in_part)


def _read(
    tx: Transaction, store: Store, thread_id: str, node: str | None, with_arguments: bool
) -> _Run:
    head = reading.fetch(tx, store, thread_id)
    if head is None:
        raise ThreadNotFoundError(thread_id)
    record = record_in(head.row.record)
    if record is None:
        raise RepairError(
            f"Thread {quoted(thread_id)} has no fingerprints, so it is not known what its run has "
            "used. Nothing was changed. Redo the run with graph.invoke(input, config)."
        )
    if node is not None:
        _require_node(tx, store, thread_id, record, node)
    line = reading.line_of(tx, store, thread_id, "")
    start = next((stored.row.id for stored in line if begins_run(stored)), "")
    on_branch = outputs.on_branch(tx, store, thread_id)
    results = list(takewhile(lambda row: row.checkpoint_id >= start, on_branch))
    arguments = {}
    if node is not None and with_arguments:
        arguments = _arguments(tx, store, thread_id, node, start, results)
    return _Run(head.row.id, record, results, arguments)


def _require_node(tx: Transaction, store: Store, thread_id: str, record: Record, node: str) -> None:
    stored = (captures.load(tx, store.codec, source.graph) for source in record.sources())
    known = {shown(path) for data in stored if data for path in Snapshot.decode(data).bodies}
    if node not in known or is_entry(node):
        raise UsageError(
            f"The graph of thread {quoted(thread_id)} has no node {node!r:.200}. "
            f"Nothing was changed. Its nodes are: {node_listing(known)}."
        )


def _arguments(
    tx: Transaction, store: Store, thread_id: str, node: str, start: str, results: list[WriteRow]
) -> dict[int, Any]:
    """For each result of the node or of one inside it, the argument of the node's `Send`.

    A node that was not sent itself goes by the nearest subgraph around it that was.
    """
    results = [row for row in results if is_under(row.node, node)]
    cannot_tell = RepairError(
        f"Thread {quoted(thread_id)} does not hold the argument of each task of {node!r}: its run "
        'was pruned or cut short, or had durability="exit". Nothing was changed. Leave out where=.'
    )
    if any(row.kind != Kind.OUTPUT for row in results):
        raise cannot_tell
    tk = thread_key(thread_id)
    stored = tx.rows(f"{reading.WRITES} WHERE tk = ? AND checkpoint_id >= ?", (tk, start))
    # Any row of a task tells its Send, also that of its question or its error.
    rows = (WriteRow.read(store.codec, columns) for columns in stored)
    tasks = {row.task_id: row for row in rows if row.task_path}
    around = {text_key(ns): namespace_steps(ns) for ns in reading.namespaces(tx, tk)}
    reader = sends.SendArguments(tx, store, thread_id)
    arguments = {}
    for result in results:
        outer_ids = [task_id for _, task_id in around.get(result.ns_key, ()) if task_id]
        if not tasks.keys() >= set(outer_ids):
            raise cannot_tell
        nested = [*(tasks[task_id] for task_id in outer_ids), result]
        sent = [row for row in nested if sends.is_send(row) and is_under(node, row.node)]
        if sent:
            arguments[result.seq] = reader.of(sent[-1])
    if results and not arguments:
        raise UsageError(f"{node!r} did not run for a Send in this run. Leave out where=.")
    return arguments
