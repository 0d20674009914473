"""Whether a stored run may go on: the verdict on its results, and then on the caller's answers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from langgraph.checkpoint.base import CheckpointMetadata

from .._langgraph import names
from .._langgraph.discovery import Start
from ..errors import StaleCheckpointError, StaleCheckpointWarning
from ..storage import answers, reading
from ..storage.answers import StoredAnswer
from ..storage.backend import Transaction
from ..storage.keys import thread_key
from ..storage.reading import Stored
from ..storage.rows import Kind
from ..storage.store import Store
from ..storage.threads import ThreadRow
from ..validation.baseline import baseline
from ..validation.labels import users_metadata
from ..validation.record import Record, RunFlag, UseFlag, record_in
from ..validation.report import STRUCTURAL, Changes, Report, quoted
from ..validation.snapshots import Current, shown
from ..validation.succession import (
    continued_record,
    is_up_to_date,
    record_for_new_input,
    with_present_classes,
)
from ..validation.verdict import load_check
from . import questions
from .approvals import Approvals, Delivery, Resume, is_by_id, match_answers
from .corrections import Correction, corrections_between
from .graph_run import Placement
from .questions import Asked, Stage
from .settings import Settings
from .write_context import stored_metadata


class NeedsRepair(Exception):
    """Under on_stale="rerun": repair the thread, then try again."""


class NeedsMigration(Exception):
    """Apply the saver's migrations to the thread, then try again."""

    def __init__(self, resumes: bool) -> None:
        self.resumes = resumes


@dataclass
class Repairs:
    """What one call remembers from before a repair that was made on its behalf."""

    is_done: bool = False
    is_migrated: bool = False
    # Whether the call passed no breakpoint before. Then it passes none that the repair reaches.
    only_picks_up: bool = False


class Resumed(NamedTuple):
    """What a run goes on with."""

    record: Record
    # None for a subgraph, which has those of the root graph.
    approvals: Approvals | None
    warning: StaleCheckpointWarning | None


@dataclass(frozen=True)
class Resumption:
    """One graph that is about to go on from `stored`, within the transaction that read it."""

    tx: Transaction
    store: Store
    settings: Settings
    start: Start
    current: Current
    stored: Stored
    # The thread's locked row, for a graph that the user called.
    thread: ThreadRow | None
    placement: Placement
    # Whether it is a repair's run, which knows that the thread is stale.
    is_directed: bool
    repairs: Repairs

    def check(self, record: Record | None, is_trusted: bool) -> Resumed:
        """Judge the stored run, and store the caller's answers.

        Raises:
            StaleCheckpointError: If it is stale, or an answer is for another question.
            NeedsRepair: If it is stale and is to be repaired first.
        """
        if record and (is_trusted or record.marks & RunFlag.ADOPTS):
            record = record.adopted(self.current.source).unmarked(RunFlag.ADOPTS)
        replays = self.start.time_travels and self.placement.parent is None
        if record and replays:
            record = self._for_time_travel(record)
        checker = self.settings.checker
        check = load_check(
            self.tx, self.store, checker, self.current, self.stored, record, not replays
        )
        report = check.report()
        if record and not is_trusted and self._is_settled_by_outer_node(report):
            return self.check(record, is_trusted=True)
        warning = None
        if not self.is_directed:
            warning = self._judge(check.in_full(report) if report.stale else report, record)
        if record is None:
            record = baseline(self.tx, self.store, self.current, self.stored, not replays)
        else:
            record = continued_record(check, record)
        if not report.stale:
            record = with_present_classes(record)
        approvals = None
        if self.thread and not self.is_directed and not self.start.nested:
            approvals = self._approvals(self.thread, record, report)
        return Resumed(self._with_approval(record, approvals), approvals, warning)

    def check_new_input(self, record: Record | None) -> Resumed:
        """Judge the stored state, for a run that begins from it with new input.

        Raises:
            StaleCheckpointError: If the graph would misread it.
        """
        checker, current = self.settings.checker, self.current
        if record and is_up_to_date(record, current, checker):
            return Resumed(replace(record, source=current.source), None, None)
        of_state = record and record.for_new_run(record.marks)
        check = load_check(
            self.tx,
            self.store,
            checker,
            current,
            self.stored,
            of_state,
            False,
            tolerate_damage=True,
        )
        report = check.new_input_report()
        action = checker.action(current, report)
        if action in ("raise", "rerun"):  # No repair can mend what earlier runs have left.
            raise StaleCheckpointError(report.refusal(), report)
        warning = StaleCheckpointWarning(report.warning(), report) if action == "warn" else None
        record = record_for_new_input(check, record or Record(current.source))
        if not report.stale:
            record = with_present_classes(record)
        return Resumed(record, None, warning)

    def _is_settled_by_outer_node(self, report: Report) -> bool:
        """Whether this subgraph is stale only in code, and is built in a node that was accepted.

        That node's capture has the subgraph's code, so the decision on it was one on this change.
        """
        if not report.stale or any(change.kind in STRUCTURAL for change in report.changes):
            return False
        parent, caller = self.placement.parent, self.placement.caller
        while parent and caller and not self.is_directed:
            if parent.ledger.record.is_held_by_other_code(parent.prefix + caller.name):
                return True
            caller, parent = parent.caller, parent.parent
        return False

    def _for_time_travel(self, record: Record) -> Record:
        """The checkpoint's own tasks will run afresh, so what they stored does not count."""
        inner = self.start.addressed_subgraph()
        if inner is None:
            return record.without(UseFlag.PENDING | UseFlag.HELD)
        row = reading.find_row(self.tx, self.store, thread_key(self.stored.thread_id), *inner)
        then = record_in(row.record) if row else None
        return replace(record, uses=then.uses) if then and then.level else record

    def _judge(self, report: Report, record: Record | None) -> StaleCheckpointWarning | None:
        checker, prefix = self.settings.checker, self.placement.shown_prefix
        action = checker.action(self.current, report)
        if prefix:
            inside = (replace(c, node=shown(prefix + c.node).rstrip("/")) for c in report.changes)
            report = replace(report, changes=Changes(inside))
        if action == "rerun":
            start = self.start
            is_root = self.placement.owns_session and not self.placement.ns and not start.nested
            is_at_head = is_root and not start.addressed
            if is_at_head and not self.repairs.is_done and not report.worker_out_of_date:
                was_at_breakpoint = record is None or record.breakpoints is not None
                self.repairs.only_picks_up = not (
                    start.answers or start.steers or was_at_breakpoint
                )
                raise NeedsRepair
            note = 'on_stale="rerun" repairs only a call of the root graph with no checkpoint_id.'
            raise StaleCheckpointError(report.refusal(note), report)
        if action == "raise":
            raise StaleCheckpointError(report.refusal(), report)
        if action == "warn":
            return StaleCheckpointWarning(report.warning(), report)
        if not report.fingerprinted and checker.on_stale != "ignore" and not prefix:
            return StaleCheckpointWarning(
                f"thread {quoted(report.thread_id)} has no fingerprints, so only its structure was "
                "checked. This graph is its baseline from here on.",
                report,
            )
        return None

    def _approvals(self, thread: ThreadRow, record: Record, report: Report) -> Approvals:
        """Pair the caller's answers with the thread's questions, and store them."""
        start = self.start
        asked = questions.load(self.tx, self.store, thread, self.stored)
        unedited = self._before_own_edits() if start.answers and not asked else None
        if unedited:
            asked = self._still_to_be_asked(thread, unedited)
        resume = Resume(
            tx=self.tx,
            store=self.store,
            start=start,
            thread=thread,
            asked=asked,
            report=report,
            given=self.settings.given_questions,
            is_past=self.stored.row.id != thread.head,
            is_unasked=bool(record.marks & RunFlag.UNASKED),
        )
        if start.steers and self.repairs.is_done and any(q.is_new_from_repair for q in resume.open):
            raise resume.refusal("its update or goto is from before a repair changed what is asked")
        sent = {} if self.repairs.only_picks_up else match_answers(resume)
        deliveries = {}
        for one in asked:
            if one.id in sent:
                deliveries[one.id] = Delivery(one, self._store(thread, one, sent[one.id]), True)
                deliveries[one.id].has_moved = unedited is not None
            elif one.answer and one.stage is Stage.ANSWER_GIVEN and not start.time_travels:
                deliveries[one.id] = Delivery(one, one.answer, is_new=False)
            if one.id in sent and start.time_travels:  # The fork is past it from the start.
                deliveries[one.id].was_applied = True
        return Approvals(
            asked,
            deliveries,
            is_in_charge=True,
            guards_breakpoints=not start.time_travels,
            compares_questions=self.settings.checker.on_stale != "ignore",
            is_recovery=thread.status != "paused",
            corrections=self._corrections_since(unedited) if unedited else [],
        )

    def _before_own_edits(self) -> Stored | None:
        """Return the checkpoint that the app has edited, if only its edits have come since."""
        origin = self.settings.own_edits.origin_of(self.stored.row.id)
        if origin is None or any(write.kind <= Kind.OUTPUT for write in self.stored.writes):
            return None
        return reading.fetch(self.tx, self.store, self.stored.thread_id, "", origin)

    def _still_to_be_asked(self, thread: ThreadRow, unedited: Stored) -> list[Asked]:
        """Return the questions that an edit has dropped, and whose nodes are due again."""
        due = {node.partition("/")[0] for node in thread.waiting}
        return [
            one
            for one in questions.load(self.tx, self.store, thread, unedited)
            if one.is_open and not one.is_breakpoint and one.node.partition("/")[0] in due
        ]

    def _corrections_since(self, unedited: Stored) -> list[Correction]:
        old, new = (one.to_tuple().checkpoint["channel_values"] for one in (unedited, self.stored))
        keys = filter(names.is_state_key, new)
        return [one for key in keys for one in corrections_between(old.get(key), new[key])]

    def _store(self, thread: ThreadRow, question: Asked, value: Any) -> StoredAnswer:
        config = self.start.config
        # A checkpoint's metadata has only scalars, and who answered may be a nested value.
        nested = users_metadata(config.get("metadata"))
        answer = StoredAnswer(
            question_id=question.id,
            node=question.node,
            task_id=question.task_id,
            question=question.value,
            answer=value,
            is_by_id=is_by_id(self.start.resume_value),
            asked_at=question.asked_at,
            at=self.tx.now(),
            version=self.settings.checker.version,
            metadata=nested | stored_metadata(config, CheckpointMetadata()),
        )
        seq = answers.add(self.tx, self.store.codec, thread, self.stored.row.id, answer)
        return replace(answer, seq=seq)

    def _with_approval(self, record: Record, approvals: Approvals | None) -> Record:
        """Return the record with what this call says of a person's part in the run."""
        start = self.start
        answers_a_question = approvals.answers_a_question if approvals else start.answers
        if answers_a_question and self.placement.parent is None:
            record = record.without(UseFlag.RECENT)
        if self.is_directed:
            return record
        # A person can also let a run go on by writing the asking node's result, or with a goto.
        is_steered = self.stored.row.origin == "edit" or start.steers
        if approvals and approvals.guards_breakpoints:
            passes_breakpoint = bool(approvals.deliveries)
        else:
            passes_breakpoint = record.breakpoints is not None
        if (
            answers_a_question
            or passes_breakpoint
            or (is_steered and record.marks & RunFlag.PAUSED)
        ):
            record = record.marked(RunFlag.APPROVED | RunFlag.PAUSED)
        return record.unmarked(RunFlag.UNASKED)


def unpaused_after(
    tx: Transaction, store: Store, stored: Stored, approvals: Approvals, is_subgraph: bool
) -> frozenset[str] | None:
    """Return the nodes that led to a checkpoint, if its run may have stopped short of a pause.

    A run that is killed just after a step has stored the checkpoint, and has yet to find out
    that it stands at a breakpoint. Returns None where that cannot be so.
    """
    if not approvals.guards_breakpoints or not (approvals.is_recovery or is_subgraph):
        return None
    row = stored.row
    if row.origin not in ("step", "leap") or row.record is None:
        return None
    if any(write.kind <= Kind.OUTPUT for write in stored.writes):  # Its tasks have begun.
        return None
    if Record.decode(row.record).breakpoints is not None:
        return None
    parent = reading.fetch_writes(tx, store, stored.thread_id, row.ns, row.parent)
    ran = [write.node for write in (*parent, *stored.writes) if write.kind in _RAN]
    prefix = names.namespace_prefix(row.ns)
    return frozenset(node.removeprefix(prefix) for node in ran)


_RAN = (Kind.OUTPUT, Kind.UNSAVED)
