"""One graph's part in a run: the root graph's, or a subgraph's within one task.

A `GraphRun` listens to the graph's loop. It hands out answers, keeps the record up to date, and
says what is to be stored with each write. `opening.py` makes it, `results.py` records each of its
tasks, and `ending.py` closes it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from langgraph.constants import START

from .._langgraph import interrupts, names
from .._langgraph.loop import (
    Breakpoints,
    Ending,
    Task,
    Watcher,
    is_send,
)
from .._langgraph.node_cache import JudgedCache, judge_cache
from ..storage.reading import Stored
from ..storage.rows import Kind, Origin
from ..storage.store import Store
from ..storage.writing import Batch, Change
from ..validation.record import Record, RunFlag
from . import results
from .approvals import Approvals, is_stored_as
from .corrections import corrections_between
from .ending import end_run
from .ledger import Cell, Ledger
from .questions import Asked
from .run_names import RunName
from .session import Session, cut_short
from .step_notes import StepNotes
from .trace.stored import erase_last_run
from .trace.traces import Traces
from .value_digest import value_digest
from .write_context import Result, WriteContext

_ORIGINS: dict[str, Origin] = {"loop": "step", "input": "input", "fork": "fork", "update": "edit"}


class Director(Protocol):
    """Steers a run, as a repair does. Its events are those of `GraphRun`."""

    # The thread that is being repaired lives here, and its nodes may ask for it by that name.
    location: str

    def starting_point(self, ns: str) -> str | None:
        """Return the checkpoint to start from, "" for none at all, or None for the usual one."""

    # Each is called from the `GraphRun` method of the same name, or from `task_wrote`.
    def began(self, run: GraphRun, /) -> None: ...
    def scheduled(self, run: GraphRun, more: bool, /) -> bool: ...
    def called(self, run: GraphRun, task: Task, /) -> None: ...
    def task_ended(self, run: GraphRun, task: Task, writes: Sequence[names.Write], /) -> None: ...
    def step_ran(self, run: GraphRun, /) -> None: ...


@dataclass(frozen=True)
class Placement:
    """Where a graph runs, among the graphs around it."""

    ns: str
    # What users put before the names of its nodes, such as "research/".
    shown_prefix: str
    # The graph and the task that it is a subgraph of.
    parent: GraphRun | None
    caller: Task | None
    # The graph whose node started it, as a subgraph or not, and on any thread.
    host: GraphRun | None
    # Whether it takes the lease and gives it up.
    owns_session: bool


@dataclass(frozen=True)
class Beginning:
    """What a graph found when it read its checkpoint."""

    ledger: Ledger
    approvals: Approvals
    # Where its nodes are in the ledger's captures, if it shares its parent's ledger.
    prefix: str | None = None
    is_first_run: bool = False
    # Whether progress that was saved under other checkpoints is to go, as after time travel.
    clears_progress: bool = False
    # The nodes whose results led to the checkpoint, if the run stopped there before it could
    # pause at a breakpoint. None if there is no such doubt.
    unpaused_after: frozenset[str] | None = None
    # The checkpoint itself, if there is one.
    stored: Stored | None = None


class GraphRun:
    """One graph's loop from its first checkpoint to its end. It is its watcher's listener."""

    def __init__(
        self,
        name: RunName,
        store: Store,
        session: Session,
        watcher: Watcher,
        placement: Placement,
        beginning: Beginning,
        director: Director | None,
        keeps_all_replies: bool,
    ) -> None:
        self.name = name
        self.store = store
        self.session = session
        self.watcher = watcher
        self.director = director
        self.ns = placement.ns
        self.shown_prefix = placement.shown_prefix
        self.parent = placement.parent
        self.caller = placement.caller
        self.host = placement.host
        self.owns_session = placement.owns_session
        self.ledger = beginning.ledger
        self.approvals = beginning.approvals
        self.owns_ledger = beginning.prefix is None
        self.prefix = beginning.prefix or ""
        self.has_checkpointed = False
        self._beginning = replace(beginning, stored=None)
        self.traces: Traces = Traces(self, beginning.stored, keeps_all_replies)
        self.node_cache: JudgedCache | None = None
        self._clears_progress = beginning.clears_progress
        # How the latest checkpoint came about.
        self._origin: Origin = "step"
        # The nodes that ran in steps which durability="exit" does not store.
        self._unsaved_nodes: dict[str, None] = {}
        # The state keys that nodes were handed since the last stored checkpoint. None is all.
        self._handed_out: frozenset[str] | None = frozenset()
        self.step = StepNotes()
        self.traces.step_began()
        name.run = self
        watcher.report_to(self)

    # The graphs around this one

    @property
    def is_root(self) -> bool:
        return self.owns_session and not self.ns

    def lineage(self) -> Iterator[GraphRun]:
        """Yield this run, and then each that it is a subgraph of."""
        run: GraphRun | None = self
        while run:
            yield run
            run = run.parent

    @property
    def top(self) -> GraphRun:
        return self.parent.top if self.parent else self

    @property
    def keeper(self) -> GraphRun:
        """The run whose checkpoints carry the ledger's record."""
        if self.parent and not self.owns_ledger:
            return self.parent.keeper
        return self

    @property
    def follows_approval(self) -> bool:
        return any(run.ledger.record.marks & RunFlag.APPROVED for run in self.lineage())

    def callers(self, task: Task) -> Iterator[tuple[GraphRun, Task]]:
        """Yield the task, and each task that is waiting for it, out to the root graph."""
        yield self, task
        caller = self.watcher.task(task.caller_id or "")
        if caller:
            yield self, caller
        if self.parent and self.caller:
            yield from self.parent.callers(self.caller)

    def hold(self, task: Task, including_itself: bool = True) -> None:
        """Record that the task and its callers have stored something short of a result."""
        for run, waiting in self.callers(task):
            if including_itself or waiting is not task:
                step, tools = run.keeper.watcher.step, run.traces.tools_so_far(waiting)
                run.ledger.hold(run.prefix + waiting.name, waiting.id, step, tools)

    def with_records(self, change: Change) -> Change:
        """Return `change`, followed by storing each record that has been updated."""
        records = []
        for run in self.lineage():
            cell = run.ledger.cell
            if run.owns_ledger and cell.unsaved and run.watcher.loop:
                cell.unsaved = False
                records.append((run.ns, run.watcher.checkpoint_id, cell.encode))

        def both(batch: Batch) -> None:
            change(batch)
            for ns, checkpoint_id, encode in records:
                batch.set_record(ns, checkpoint_id, encode)

        return self.session.with_captures(both if records else change)

    def queue(self, change: Change | None) -> None:
        """Have a change go with the run's next commit."""
        if change:
            self.session.queue.add(change, in_background=False)

    def commit(self) -> None:
        """Block until all that the run has written so far is durable."""
        for run in self.lineage():
            run.watcher.wait_for_writes()
        self.session.queue.finish()

    async def acommit(self) -> None:
        """The async form of `commit`."""
        await self.store.writing.call(self.commit)

    # What the loop reports

    def began(self) -> None:
        """The loop has taken its input, and is about to schedule its first step."""
        if self.approvals.is_in_charge and not self.parent:
            interrupts.withhold_answers(self.watcher.loop)
            for old, new in interrupts.updated_values(self.watcher.loop):
                self.approvals.corrections.extend(corrections_between(old, new))
        if self.director:
            self.director.began(self)
        self.node_cache = judge_cache(self.watcher, self.traces)

    def may_go_on(self) -> None:
        """The loop is about to start work. Raises if it must not."""
        self.session.may_go_on()

    def scheduled(self, more: bool) -> bool:
        """The loop has a step's tasks, or with `more` false has none. Returns whether to go on."""
        if self.approvals.asked or self._beginning.unpaused_after is not None:
            if not self.has_checkpointed:
                self._guard_breakpoint(more)
                paths = {task.id: self.shown_prefix + task.name for task in self.watcher.tasks()}
                self.approvals.follow_moved_tasks(self.ns, paths)
            for task in self.watcher.tasks():
                self._offer_answer(task)
        if self.director:
            more = self.director.scheduled(self, more)
        if more:
            for task in self.watcher.tasks():
                self.traces.observe(task)
        return more

    def _offer_answer(self, task: Task) -> None:
        if self.approvals.is_in_charge:
            if not self.top.has_checkpointed:
                self.approvals.take_over_question(task.id, self.shown_prefix + task.name)
            self.approvals.offer(task, self._is_same_question if self._must_ask(task) else None)

    def _must_ask(self, task: Task) -> bool:
        """Whether a task gets its answer only by asking the question that was shown."""
        if not self.approvals.compares_questions:
            return False
        return bool(self.ledger.current.declared(self.prefix + task.name, "on_stale") != "ignore")

    def _is_same_question(self, shown_question: Asked, call: interrupts.InterruptCall) -> bool:
        if is_stored_as(self.store.codec, shown_question.value, call.value):
            return True
        return self.traces.is_same_question(shown_question, call)

    def _guard_breakpoint(self, more: bool) -> None:
        """LangGraph passes every breakpoint on any resume. Stop at those that nobody passed."""
        paused_at = self.approvals.breakpoint_at(self.ns, self.watcher.checkpoint_id)
        just_ran = self._beginning.unpaused_after
        if paused_at:
            stops = not self.approvals.passes(paused_at)
        else:
            stops = just_ran is not None and self.watcher.has_breakpoint(just_ran)
        if stops and (more or self.parent):
            self.watcher.stop_at_breakpoint()

    def called(self, task: Task) -> None:
        """A `@task` or an error handler has joined the step."""
        if task.live.writes:  # It has a result from an earlier run.
            return
        self._offer_answer(task)
        self.step.arguments[task.id] = value_digest(self.store.codec, task.live.input).digest
        if self.director:
            self.director.called(self, task)
        self.traces.observe(self.watcher.task(task.id) or task)

    def step_ran(self) -> None:
        """Each of the step's tasks has a result, which the loop is about to apply."""
        if self.session.refusal:
            raise self.session.refusal
        if self.session.was_cut_short:
            raise cut_short(self.session.thread_id)
        if self.approvals.unapplied:  # Nothing may follow from a result that nobody approved.
            self.watcher.stop()
        if self.director:
            self.director.step_ran(self)

    def to_store(self, task: Task, writes: Sequence[names.Write]) -> Sequence[names.Write]:
        """A task has ended with these writes. Returns those that are to be stored."""
        if task.id in self.step.unstorable and any(key == names.ERROR for key, _ in writes):
            writes = [write for write in writes if write[0] in names.CONTROL]
        if self.approvals.asked:
            writes = interrupts.with_all_answers(task, writes)
        return writes

    def task_wrote(self, task: Task, writes: Sequence[names.Write], cached: bool) -> bool:
        """A task has finished, failed or asked. Returns whether to keep what it wrote."""
        if task.id in self.step.refused or self.session.was_cut_short:
            return False
        channels = {channel for channel, _ in writes}
        if names.INTERRUPT in channels:
            self.approvals.give_ids(task, names.questions(writes), self._is_same_question)
        has_result = names.has_finished(channels) and names.ERROR not in channels
        if self.approvals.deliveries:
            self.queue(self.approvals.task_stopped(task, has_result and self._must_ask(task)))
        if names.RESUME in channels:
            for run, waiting in self.callers(task):
                run.step.answered.add(waiting.id)
        did = self.traces.ended(task, writes)
        if has_result:
            results.record_finished(self, task, len(writes), cached)
            self._note_handed_out(task)
        else:
            results.record_stopped(self, task, channels)
        results.keep_trace(self, task, did)
        if self.director:
            self.director.task_ended(self, task, writes)
        return True

    def _note_handed_out(self, task: Task) -> None:
        """A node may change a value in place and not return it. That gives it no new version."""
        if self._handed_out is None or task.caller_id:
            return
        node = self.ledger.current.captures.nodes.get(self.prefix + task.name)
        if task.name == START and not self.ns and node and node.routes.is_empty:
            return
        if node is None or node.reads is None or node.route_reads is None or is_send(task):
            self._handed_out = None
        else:
            self._handed_out |= node.reads | node.route_reads

    def checkpointed(self, source: str) -> None:
        """The loop is making a checkpoint. `source` is that of its metadata."""
        watcher, ledger = self.watcher, self.ledger
        if watcher.saves_each_step:
            self._origin = _ORIGINS[source]
        else:
            self._origin = "leap"
            ran = (result.node for result in self.step.results.values() if result.finished)
            self.top._unsaved_nodes.update(dict.fromkeys(ran))
        if self.owns_ledger:
            if self.is_root and ledger.record.marks & RunFlag.HAS_PROGRESS:
                self._clears_progress = True
            if source == "input" and ledger.record.marks & RunFlag.TRACES_HOLD_DATA:
                self._erase_last_traces()
            ledger.turn(self._next_record(source))
        else:
            for task in watcher.tasks():
                ledger.release(self.prefix + task.name, task.id)
        self.has_checkpointed = True
        self.step = StepNotes()
        self.traces.step_began()

    def _erase_last_traces(self) -> None:
        if self.is_root and not self.director:
            self.queue(partial(erase_last_run, head_id=self.watcher.checkpoint_id))

    def _next_record(self, source: str) -> Record:
        record = self.ledger.record
        if source == "input":
            marks = RunFlag.BEGINS_RUN
            if self._beginning.is_first_run:
                marks |= RunFlag.FIRST_RUN
            return record.for_new_run(marks)
        ended = RunFlag.HAS_PROGRESS | RunFlag.MIGRATED
        # Under durability="exit", the one checkpoint that is stored has taken the input too.
        if self.watcher.saves_each_step or not self.has_checkpointed:
            ended |= RunFlag.BEGINS_RUN
        if source == "fork":
            return record.unmarked(ended)
        return replace(record.stepped(), marks=record.marks & ~ended, breakpoints=None)

    def write_context(self, task_id: str | None) -> WriteContext:
        """The loop is storing a task's writes, or with None a checkpoint. Says what goes along."""
        root_id = self.top.watcher.checkpoint_id if self.parent else None
        if task_id is not None:
            kind = Kind.ANSWER if task_id == names.INPUT_TASK else Kind.OTHER
            result = self.step.results.get(task_id) or Result(kind)
            return WriteContext(self, self.ledger.cell, root_id, result)
        context = WriteContext(
            self,
            self._own_cell(),
            root_id,
            origin=self._origin,
            clears_progress=self._clears_progress,
            unsaved_nodes=list(self._unsaved_nodes),
            handed_out=self._handed_out,
        )
        self._clears_progress = False
        self._unsaved_nodes = {}
        self._handed_out = frozenset()
        return context

    def _own_cell(self, breakpoints: Breakpoints | None = None) -> Cell:
        if self.owns_ledger:
            return self.ledger.cell
        # A copy, so that time travel to this checkpoint is judged by what had run by then.
        return Cell(replace(self.ledger.record, level=self.prefix, breakpoints=breakpoints))

    def pause_at(self, breakpoints: Breakpoints) -> None:
        """Record that this graph has paused at a breakpoint, and so have those around it."""
        for run in self.lineage():
            if run.owns_ledger:
                run.ledger.pause(breakpoints if run is self else ([], []))
        ns, checkpoint_id = self.ns, self.watcher.checkpoint_id
        encode = self._own_cell(breakpoints).encode
        self.queue(self.with_records(lambda batch: batch.set_record(ns, checkpoint_id, encode)))

    def end(self, ending: Ending | None) -> Future[None] | None:
        """The loop is over. With `ending` None, it failed to start.

        Returns the future of the last commit, if this run makes one.
        """
        return end_run(self, ending)
