"""Marking results stale by hand, for a change that no fingerprint can see."""

from __future__ import annotations

from collections import Counter
from itertools import takewhile

from ..errors import RepairError, ThreadNotFoundError, UsageError
from ..runs.settings import Settings
from ..storage import captures, events, outputs, reading
from ..storage.backend import Transaction
from ..storage.store import Store
from ..storage.writing import Batch
from ..validation.record import Record, RunFlag, UseFlag, record_in
from ..validation.report import quoted
from ..validation.snapshots import Snapshot, is_under, shown
from .changes import is_entry, node_listing
from .starting_point import begins_run
from .target import commit, session_for, take, whoever


def invalidate(store: Store, settings: Settings, thread_id: str, node: str | None) -> int:
    if node is not None and not isinstance(node, str):
        raise UsageError(f"node must be one node's name or None, not a {type(node).__name__}.")

    session = session_for(store, settings, thread_id)
    try:
        head_id, record, results = take(session, lambda tx: _read(tx, store, thread_id, node))
        # Saved progress is a result too, though its node has not finished.
        has_result = UseFlag.FINISHED | (UseFlag.HELD if record.marks & RunFlag.HAS_PROGRESS else 0)

        def is_hit(path: str, flags: int) -> bool:
            wanted = not is_entry(path) and (node is None or is_under(path, node))
            return wanted and bool(flags & has_result)

        uses = [(path, use.flags) for (path, _), use in record.uses.items()]
        names = {
            shown(path)
            for path, flags in uses
            if is_hit(path, flags) and not flags & UseFlag.INVALID
        }
        marked = record.with_flags(
            lambda path, own: own | UseFlag.INVALID if is_hit(path, own) else own
        )

        def change(batch: Batch) -> None:
            batch.set_record("", head_id, marked.encode)
            entry = "invalidate", whoever(), f"{node or 'every node'} invalidated"
            details = {"node": node, "nodes": sorted(names)}
            events.add(batch.tx, store.codec, batch.thread, *entry, details)

        if names:
            commit(session, change)
        return sum(max(results[name], 1) for name in names)
    finally:
        session.end()


def _results_of_run(tx: Transaction, store: Store, thread_id: str) -> Counter[str]:
    line = reading.line_of(tx, store, thread_id, "")
    start = next((stored.row.id for stored in line if begins_run(stored)), "")
    rows = takewhile(
        lambda row: row.checkpoint_id >= start, outputs.on_branch(tx, store, thread_id)
    )
    return Counter(row.node for row in rows)


def _read(
    tx: Transaction, store: Store, thread_id: str, node: str | None
) -> tuple[str, Record, Counter[str]]:
    if not (head := reading.fetch(tx, store, thread_id)):
        raise ThreadNotFoundError(thread_id)
    if not (record := record_in(head.row.record)):
        raise RepairError(
            f"Thread {quoted(thread_id)} has no fingerprints, so it is not known what its run has "
            "used. Nothing was changed. Redo the run with graph.invoke(input, config)."
        )
    if node is not None:
        stored = (captures.load(tx, store.codec, source.graph) for source in record.sources())
        known = {shown(path) for data in stored if data for path in Snapshot.decode(data).bodies}
        if node not in known or is_entry(node):
            raise UsageError(
                f"The graph of thread {quoted(thread_id)} has no node {node!r:.200}. "
                f"Nothing was changed. Its nodes are: {node_listing(known)}."
            )
    return head.row.id, record, _results_of_run(tx, store, thread_id)
