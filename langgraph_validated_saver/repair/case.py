"""All that is known of a thread before it is repaired, and where the repair begins."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from langgraph.constants import START

from .._langgraph import names
from ..errors import RepairError
from ..storage import reading
from ..storage.backend import Transaction
from ..storage.codec import Codec
from ..storage.keys import thread_key
from ..storage.reading import Stored
from ..storage.rows import Kind
from ..validation.checker import Check
from ..validation.record import (
    APPROVED,
    BEGINS_RUN,
    CONTEXT_UNSEEN,
    FIRST_RUN,
    MIGRATED,
    SETTLED,
    SIDE_EFFECTS,
    UNASKED,
    Record,
    Use,
    record_in,
)
from ..validation.report import STRUCTURAL, Change, describe, printable, quoted
from .past import Line, PastTask, Reader, Step
from .target import Target
from .verdict import Verdict, is_entry, listing, reason


class _SameInput:
    def __repr__(self) -> str:
        return "<the run's own input>"


SAME_INPUT: Any = _SameInput()


@dataclass
class Case:
    verdict: Verdict
    # From the step at which the repair begins to the thread's head.
    past: Line
    input: Any
    # The checkpoint to fork, or None where new input replaces the thread's first run.
    base_id: str | None
    # Whether `past` holds every step that the repair replaces.
    is_whole: bool
    # Where each subgraph with checkpointer=True stood at the base. "" is before its first run.
    subgraph_starts: dict[str, str]
    codec: Codec
    # Whether a person had approved anything before the base.
    was_approved: bool = True
    # The nodes with side effects that ran after the checkpoint which the caller named.
    left_behind: Sequence[str] = ()

    @property
    def head(self) -> Step:
        return self.past.steps[-1]

    @cached_property
    def recorded(self) -> list[PastTask]:
        return list(self.past.everything())

    @cached_property
    def _with_results(self) -> set[str]:
        return {task.name for task in self.recorded if task.result}

    @cached_property
    def _migrated_at(self) -> str:
        marked = (s for s in self.past.steps if s.record and s.record.marks & MIGRATED)
        return max((step.stored.row.id for step in marked), default="")

    @property
    def has_work(self) -> bool:
        # The root graph's check cannot see into a subgraph that is built inside a node.
        unseen = self.is_whole and any(map(self.is_built_inside, self.recorded))
        return self.verdict.report.stale or self.input is not SAME_INPUT or unseen

    def was_asking(self, before_edits: bool) -> bool:
        """Whether a question was open at the head, or until update_state dropped its task."""
        if self.head.record and self.head.record.marks & UNASKED:
            return True
        edited = takewhile(lambda step: before_edits and step.is_dropped, self.past.steps[-2::-1])
        channels = (key for step in edited for row in step.stored.writes for key, _ in row.slots)
        return any(task.asks for task in self.head.tasks) or names.INTERRUPT in channels

    def routes_changed(self, name: str) -> bool:
        node, then = self.verdict.nodes.get(name), self.verdict.old_routes.get(name)
        return name in self.verdict.rerouted or not node or node.routes.digest != then

    @cached_property
    def dropped_input(self) -> list[str]:
        """The keys of the run's input that would be lost if it were taken in again."""
        entries = (task for task in self.past.steps[0].tasks if task.name == START)
        given = {key for task in entries for key in task.keys_written()}
        known = self.verdict.current.graph.channels
        return sorted(given - known.keys()) if self.input is SAME_INPUT else []

    def is_built_inside(self, task: PastTask) -> bool:
        return task.step.record is not None and task.step.record.level is None

    def why_unusable(self, task: PastTask) -> str | None:
        """Why the task cannot answer from the record as a whole, whatever its inputs."""
        verdict = self.verdict
        if why := self.why_outdated(task):
            return why
        for inner in task.within():
            if any(line.is_persistent for line in inner.subgraphs):
                return "its subgraph keeps state from one run to the next"
            if inner is not task and (self.why_outdated(inner) or inner.name in verdict.rerouted):
                return f"{_without_entry(inner.name)} changed"
        for name, changes in verdict.changed.items():
            if name.startswith(f"{task.name}/") and name not in self._with_results:
                return f"{name}: {reason(changes)}"
        return None

    def why_outdated(self, task: PastTask) -> str | None:
        if why := self.verdict.why_changed(task):
            return why
        if not task.result:
            return None
        if not task.result.note.fingerprint and not is_entry(task.name):
            return "its result has no fingerprint"
        root_id = task.result.root_id or task.step.stored.row.id
        known = self.verdict.is_stamped_current(task) or self.is_built_inside(task)
        if root_id < self._migrated_at and not known:
            return "its result is from before the state was migrated"
        if any(change.kind == "class" for change in self.verdict.report.changes):
            blobs, codec = task.step.stored.blobs, self.codec
            if any(codec.misfits(*blobs.packed(slot)[:2]) for _, slot in task.result.slots):
                return "its result holds an object that cannot be rebuilt"
        return None

    def vouched_for(self, base: Record) -> Record:
        """All that went into the base is valid, or has been accepted since, perhaps renamed."""
        head, first = self.verdict.record, self.past.steps[0].stored.step
        if head and self.input is SAME_INPUT:
            known = {path for path, _ in base.uses}
            renamed = {
                key: Use(use.step, SETTLED | use.flags & SIDE_EFFECTS)
                for key, use in head.uses.items()
                if use.step <= first and key[0] not in known
            }
            base = replace(base, uses={**base.uses, **renamed})
        # The head knows under which context they were made, or accepted.
        ambients = {path: source.ambient for path, source in (head.uses if head else ())}
        now = self.verdict.current.source
        valid = base.adopted(now).marked(head.marks & CONTEXT_UNSEEN if head else 0)
        valid = valid.unmarked(UNASKED | (0 if self.was_approved else APPROVED))
        return valid.moved(lambda path, _: (path, now._replace(ambient=ambients.get(path, b""))))


def _without_entry(name: str) -> str:
    return "its subgraph's entry" if is_entry(name) else name


def open_case(tx: Transaction, target: Target, new_input: Any, allow: Collection[str]) -> Case:
    check = target.check(tx)
    verdict = Verdict(check, allow)
    history = reading.line_of(tx, target.store, target.at.thread_id, "", check.head.row.id)
    head = next(history)
    if not check.with_pending:
        head.writes = [row for row in head.writes if row.kind == Kind.EDIT]
    line = [head]
    if new_input is SAME_INPUT:
        _go_back_to_first_change(check, verdict, line, history)
        base_id: str | None = line[-1].row.id
    else:
        while not _begins_run(line[-1]) and (earlier := next(history, None)):
            line.append(earlier)
        base_id = _before_run(check, line[-1], next(history, None))
    reader = Reader(tx, target.store, head.thread_id, target.current)
    past = reader.line(line[::-1])
    steps = [step for one in past.lines() for step in one.steps]
    is_whole = all(not step.child or step.child.row.origin != "leap" for step in steps)
    is_whole &= all(_starts_with_input(one.steps[0].stored) for one in past.lines() if one.ns)
    if new_input is not SAME_INPUT:
        is_whole &= _starts_with_input(line[-1])
    case = Case(verdict, past, new_input, base_id, is_whole, {}, target.store.codec)
    if not is_whole and new_input is SAME_INPUT and verdict.report.stale:
        leaps = any(step.stored.row.origin == "leap" for step in steps)
        raise _missing_history(head.thread_id, leaps)
    if reader.persistent:
        case.subgraph_starts = _subgraph_starts(check, reader.persistent, base_id)
    if new_input is SAME_INPUT:
        case.was_approved = _was_approved_before(line[-1], history)
        _check_input_is_kept(check, case)
    if not check.with_pending:
        latest = replace(target, at=replace(target.at, checkpoint_id=None)).check(tx)
        case.left_behind = sorted(Verdict(latest).acted - verdict.acted)
    verdict.check_allowed_names([*case.left_behind, *(task.name for task in case.recorded)])
    return case


def _was_approved_before(base: Stored, history: Iterator[Stored]) -> bool:
    """The base's own record also knows of an approval that was given at the base."""
    if _begins_run(base):
        return False
    parent = next(history, base) if base.row.origin == "step" else base
    record = record_in(parent.row.record)
    return bool(record and record.marks & APPROVED)


def _check_input_is_kept(check: Check, case: Case) -> None:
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
    check: Check, persistent: Mapping[str, list[Stored]], base_id: str | None
) -> dict[str, str]:
    """Each one's latest checkpoint from before the base that is not of an abandoned branch."""
    tx, store, thread_id = check.tx, check.store, check.head.thread_id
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
    check: Check, verdict: Verdict, line: list[Stored], history: Iterator[Stored]
) -> None:
    """Extend `line`, newest first, to the last checkpoint that nothing stale has gone into."""
    changes = verdict.report.changes
    first = min((c.step for c in changes if c.step is not None), default=line[0].step + 1)
    kinds = {change.kind for change in changes}
    only_recent = check.checker.scope == "since_answer" and "invalidated" not in kinds
    while True:
        stored = line[-1]
        is_early = stored.step < first or (only_recent and _was_answered(stored))
        if is_early and not (misfits := _misfits(check, stored, kinds)):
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
            raise _missing_history(stored.thread_id, leaps=stored.row.origin == "leap")
        line.append(earlier)


def _misfits(check: Check, stored: Stored, kinds: Collection[str]) -> list[Change]:
    """What stands in the way of going on from an earlier checkpoint."""
    reading.fetch_blobs(check.tx, [stored])
    record = record_in(stored.row.record)
    then = Check(check.checker, check.tx, check.store, check.current, stored, record, False)
    found = [*(record.findings if record else ()), *then.of_state()]
    # A new reducer that was accepted is no obstacle.
    return [c for c in found if c.kind in STRUCTURAL or c.kind in kinds]


def _was_answered(stored: Stored) -> bool:
    rows = (row for row in stored.writes if row.kind <= Kind.ANSWER)
    return any(channel == names.RESUME for row in rows for channel, _ in row.slots)


def _starts_with_input(stored: Stored) -> bool:
    return stored.row.origin != "leap" and _begins_run(stored)


def _begins_run(stored: Stored) -> bool:
    record = record_in(stored.row.record)
    return bool(record and record.marks & BEGINS_RUN) or stored.row.origin == "input"


def _before_run(check: Check, oldest: Stored, earlier: Stored | None) -> str | None:
    """The checkpoint on which the current run's input was given, if there was one."""
    record = record_in(oldest.row.record)
    if (record and record.marks & FIRST_RUN) or (_begins_run(oldest) and not oldest.row.parent):
        return None
    if earlier is None:
        raise RepairError(
            f"Thread {quoted(oldest.thread_id)} no longer holds the state that its run began "
            "with, because it was pruned. Nothing was changed. Keep its results with saver.accept, "
            "or begin a new run with graph.invoke(input, config)."
        )
    return earlier.row.id


def _missing_history(thread_id: str, leaps: bool) -> RepairError:
    cause = 'it ran under durability="exit"' if leaps else "its history was pruned"
    return RepairError(
        f"Thread {quoted(thread_id)} does not hold the steps that would be redone, because "
        f"{cause}. Nothing was changed. Pass the run's input as input= to redo the run from its "
        "start, or keep its results with saver.accept."
    )
