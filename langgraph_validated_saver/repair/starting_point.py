"""Finding the checkpoint at which a repair begins, and reading the run from there."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from .._langgraph import names
from ..errors import RepairError
from ..storage import reading
from ..storage.backend import Transaction
from ..storage.keys import thread_key
from ..storage.reading import Stored
from ..storage.rows import Kind
from ..storage.store import Store
from ..validation.record import RunFlag, record_in
from ..validation.report import STRUCTURAL, Change, describe, printable, quoted
from ..validation.verdict import Check, load_check
from .changes import NodeChanges, listing
from .history import HistoryReader
from .pruned_start import beyond_salvage, missing_start, salvage
from .stale_run import SAME_INPUT, StaleRun
from .target import Target


def load_stale_run(
    tx: Transaction, target: Target, new_input: Any, allow: Collection[str]
) -> StaleRun:
    check = target.check(tx)
    verdict = NodeChanges(check, allow)
    history = reading.line_of(tx, target.store, target.at.thread_id, "", check.head.row.id)
    head = next(history)
    if not check.with_pending:
        head.writes = [row for row in head.writes if row.kind == Kind.EDIT]
    line = [head]
    if new_input is SAME_INPUT:
        _go_back_to_first_change(tx, target.store, check, verdict, line, history)
        base_id: str | None = line[-1].row.id
    else:
        while not begins_run(line[-1]) and (earlier := next(history, None)):
            line.append(earlier)
        earlier = None if _is_first_run(line[-1]) else next(history, None)
        base_id = earlier.row.id if earlier else None
    reader = HistoryReader(tx, target.store, head.thread_id, target.current)
    past = reader.line(line[::-1])
    steps = [step for one in past.lines() for step in one.steps]
    is_whole = all(not step.child or step.child.row.origin != "leap" for step in steps)
    is_whole &= all(_starts_with_input(one.steps[0].stored) for one in past.lines() if one.ns)
    if new_input is not SAME_INPUT:
        is_whole &= _starts_with_input(line[-1])
    case = StaleRun(verdict, past, new_input, base_id, is_whole, {}, target.store.codec)
    if not is_whole and new_input is SAME_INPUT and verdict.report.stale:
        leaps = any(step.stored.row.origin == "leap" for step in steps)
        raise _missing_history(head.thread_id, leaps)
    if base_id is None and not _is_first_run(line[-1]):
        if reader.persistent:
            raise beyond_salvage(head.thread_id)
        case.salvage = salvage(line[-1], target.current.graph, new_input)
        case.base_id, case.input = case.salvage.checkpoint["id"], case.salvage.input
    if reader.persistent:
        case.subgraph_starts = _subgraph_starts(tx, target.store, check, reader.persistent, base_id)
    if new_input is SAME_INPUT:
        case.was_approved = _was_approved_before(line[-1], history)
        _check_input_is_kept(check, case)
    if not check.with_pending:
        latest = replace(target, at=replace(target.at, checkpoint_id=None)).check(tx)
        case.left_behind = sorted(NodeChanges(latest).acted - verdict.acted)
    verdict.check_allowed_names([*case.left_behind, *(task.name for task in case.recorded)])
    return case


def _was_approved_before(base: Stored, history: Iterator[Stored]) -> bool:
    """The base's own record also knows of an approval that was given at the base."""
    if begins_run(base):
        return False
    parent = next(history, base) if base.row.origin == "step" else base
    record = record_in(parent.row.record)
    return bool(record and record.marks & RunFlag.APPROVED)


def _check_input_is_kept(check: Check, case: StaleRun) -> None:
    """Where the graph has also gained a key, the one that the input loses was likely renamed."""
    record = case.past.steps[0].record
    then = check.snapshot(record.source.graph) if record and case.dropped_input else None
    if then and check.current.prints.levels[""].keys.keys() - then.keys[""].keys():
        raise RepairError(
            f"The input of thread {quoted(check.head.thread_id)} had "
            f"{printable(listing(case.dropped_input))}, which is no key of this graph. Nothing "
            "was changed. Pass the input in its new form as input=."
        )


def _subgraph_starts(
    tx: Transaction,
    store: Store,
    check: Check,
    persistent: Mapping[str, list[Stored]],
    base_id: str | None,
) -> dict[str, str]:
    """Each one's latest checkpoint from before the base that is not of an abandoned branch."""
    thread_id = check.head.thread_id
    line = list(reading.line_of(tx, store, thread_id, "", base_id)) if base_id else []
    went_on = {s.row.parent for s in line if s.row.origin in ("step", "leap", "input")}

    def is_on_branch(stored: Stored) -> bool:
        root_id = stored.skeleton[1].get("parents", {}).get("", "")
        if root_id in went_on or root_id >= (base_id or ""):
            return root_id in went_on
        # It was pruned, or never stored.
        return reading.find_row(tx, store, thread_key(thread_id), "", root_id) is None

    return {
        ns: next((stored.row.id for stored in listed if is_on_branch(stored)), "")
        for ns, listed in persistent.items()
    }


def _go_back_to_first_change(
    tx: Transaction,
    store: Store,
    check: Check,
    verdict: NodeChanges,
    line: list[Stored],
    history: Iterator[Stored],
) -> None:
    """Extend `line`, newest first, to the last checkpoint that nothing stale has gone into."""
    changes = verdict.report.changes
    first = min((c.step for c in changes if c.step is not None), default=line[0].step + 1)
    kinds = {change.kind for change in changes}
    only_recent = check.checker.scope == "since_answer" and "invalidated" not in kinds
    while True:
        stored = line[-1]
        is_early = stored.step < first or (only_recent and _was_answered(stored))
        if is_early and not (misfits := _misfits(tx, store, check, stored, kinds)):
            return
        if _starts_with_input(stored):
            if not is_early:
                return
            lines = "\n".join(describe(misfits))
            raise RepairError(
                f"Thread {quoted(stored.thread_id)} cannot be redone, because its state did not "
                f"fit this graph even when the run began:\n{lines}\nNothing was changed. "
                "Convert the state with saver.accept(graph, config, reason=…, migrate=…)."
            )
        if stored.row.origin == "leap" or not (earlier := next(history, None)):
            if stored.row.origin != "leap" and not _is_first_run(stored):
                raise missing_start(stored, check.current.graph)
            raise _missing_history(stored.thread_id, leaps=stored.row.origin == "leap")
        line.append(earlier)


def _misfits(
    tx: Transaction, store: Store, check: Check, stored: Stored, kinds: Collection[str]
) -> list[Change]:
    """What stands in the way of going on from an earlier checkpoint."""
    reading.fetch_blobs(tx, [stored])
    record = record_in(stored.row.record)
    then = load_check(tx, store, check.checker, check.current, stored, record, False)
    found = [*(record.findings if record else ()), *then.of_state()]
    # A new reducer that was accepted is no obstacle.
    return [c for c in found if c.kind in STRUCTURAL or c.kind in kinds]


def _was_answered(stored: Stored) -> bool:
    rows = (row for row in stored.writes if row.kind <= Kind.ANSWER)
    return any(channel == names.RESUME for row in rows for channel, _ in row.slots)


def _starts_with_input(stored: Stored) -> bool:
    return stored.row.origin != "leap" and begins_run(stored)


def begins_run(stored: Stored) -> bool:
    record = record_in(stored.row.record)
    return bool(record and record.marks & RunFlag.BEGINS_RUN) or stored.row.origin == "input"


def _is_first_run(oldest: Stored) -> bool:
    record = record_in(oldest.row.record)
    return bool(record and record.marks & RunFlag.FIRST_RUN) or (
        begins_run(oldest) and not oldest.row.parent
    )


def _missing_history(thread_id: str, leaps: bool) -> RepairError:
    cause = 'it ran under durability="exit"' if leaps else "its history was pruned"
    return RepairError(
        f"Thread {quoted(thread_id)} does not hold the steps that would be redone, because "
        f"{cause}. Nothing was changed. Pass the run's input as input= to redo the run from its "
        "start, or keep its results with saver.accept."
    )
