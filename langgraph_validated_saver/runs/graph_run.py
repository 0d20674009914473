"""One graph's part in a run: the root graph's, or a subgraph's within one task.

A `GraphRun` listens to the graph's loop. It keeps the record up to date, notes what each task
did, and says what is to be stored with each write.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from langgraph.constants import START

from .. import telemetry
from .._langgraph import interrupts, names, traced
from .._langgraph.discovery import calling_task, task_of
from .._langgraph.loop import (
    Breakpoints,
    Ending,
    Task,
    Watcher,
    is_send,
    is_subgraph_node,
    sent_argument,
)
from .._langgraph.node_cache import JudgedCache, judge_cache
from ..storage import json_view
from ..storage.reading import Stored
from ..storage.rows import Kind, Origin, TaskNote
from ..storage.store import Store
from ..storage.writing import Batch, Change
from ..validation.record import Record, RunFlag
from ..validation.snapshots import shown
from .approvals import Approvals, is_stored_as, not_asked_again
from .corrections import corrections_between
from .ledger import Cell, Ledger
from .questions import Asked
from .session import Session, cut_short
from .trace.stored import erase_last_run
from .trace.tracer import Traced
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

    def began(self, run: GraphRun, /) -> None: ...
    def scheduled(self, run: GraphRun, more: bool, /) -> bool: ...
    def called(self, run: GraphRun, task: Task, /) -> None: ...
    def task_ended(self, run: GraphRun, task: Task, writes: Sequence[names.Write], /) -> None: ...
    def step_ran(self, run: GraphRun, /) -> None: ...


class RunName(str):
    """Stands in each task's config, and leads from there to the task's run while that lasts."""

    __slots__ = ("_run", "was_cut_short")

    def __init__(self, _: str) -> None:
        self._run: GraphRun | None = None
        # Whether the run ended with tasks under way.
        self.was_cut_short = False

    @classmethod
    def new(cls) -> RunName:
        return cls(f"{os.getpid()}-{os.urandom(8).hex()}")

    @property
    def run(self) -> GraphRun | None:
        # A forked child must not write through its parent's session.
        return self._run if self.startswith(f"{os.getpid()}-") else None

    @run.setter
    def run(self, run: GraphRun | None) -> None:
        self._run = run

    def __deepcopy__(self, memo: Any) -> RunName:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def run_named(name: str | None) -> GraphRun | None:
    """Return the run that a task's config names, unless it has ended."""
    return name.run if isinstance(name, RunName) else None


def calling_run() -> tuple[GraphRun | None, str]:
    """Return the run and the task id of the node that this code runs in."""
    name, task_id = task_of(calling_task())
    return run_named(name), task_id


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
        self._cache: JudgedCache | None = None
        self._clears_progress = beginning.clears_progress
        # How the latest checkpoint came about.
        self._origin: Origin = "step"
        # The nodes that ran in steps which durability="exit" does not store.
        self._unsaved_nodes: dict[str, None] = {}
        # The state keys that nodes were handed since the last stored checkpoint. None is all.
        self._handed_out: frozenset[str] | None = frozenset()
        self._begin_step()
        name.run = self
        watcher.report_to(self)

    def _begin_step(self) -> None:
        self.traces.step_began()
        # By task id: what was written, and which tasks were answered or refused.
        self.results: dict[str, Result] = {}
        self.answered: set[str] = set()
        self.refused: set[str] = set()
        # The tasks whose results could not be serialized. Only their errors are stored.
        self.unstorable: set[str] = set()
        # By task id: the nodes whose outputs it read, and a digest of a @task's arguments.
        self.consulted: dict[str, set[str]] = {}
        self.arguments: dict[str, bytes | None] = {}
        # By task id: the tasks that use progress, and how far each had got before this run.
        self.used_progress: set[str] = set()
        self.resumed_from: dict[str, float | None] = {}
        self.known_side_effects: dict[str, bool] = {}
        # The subgraphs that this step has started, and the nodes that wait in each task's.
        self.subgraph_namespaces: set[str] = set()
        self._inner_waiting: dict[str, set[str]] = {}
        self._inner_outlines: set[str] = set()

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

        return self.session.with_prints(both if records else change)

    def _queue(self, change: Change | None) -> None:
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
        self._cache = judge_cache(self.watcher, self.traces)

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
        self.arguments[task.id] = value_digest(self.store.codec, task.live.input).digest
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
        if task.id in self.unstorable and any(key == names.ERROR for key, _ in writes):
            writes = [write for write in writes if write[0] in names.CONTROL]
        if self.approvals.asked:
            writes = interrupts.with_all_answers(task, writes)
        return writes

    def task_wrote(self, task: Task, writes: Sequence[names.Write], cached: bool) -> bool:
        """A task has finished, failed or asked. Returns whether to keep what it wrote."""
        if task.id in self.refused or self.session.was_cut_short:
            return False
        channels = {channel for channel, _ in writes}
        if names.INTERRUPT in channels:
            self.approvals.give_ids(task, names.questions(writes), self._is_same_question)
        has_result = names.has_finished(channels) and names.ERROR not in channels
        if self.approvals.deliveries:
            self._queue(self.approvals.task_stopped(task, has_result and self._must_ask(task)))
        if names.RESUME in channels:
            for run, waiting in self.callers(task):
                run.answered.add(waiting.id)
        did = self.traces.ended(task, writes)
        if has_result:
            self._finished(task, len(writes), cached)
        else:
            self._stopped(task, channels)
        self._keep_trace(task, did)
        if self.director:
            self.director.task_ended(self, task, writes)
        return True

    def _keep_trace(self, task: Task, did: Traced) -> None:
        """Have a task's trace stored with its writes, and put its files on record."""
        if did.trace:
            result = self.results[task.id]
            result.note = result.note._replace(trace=did.trace.encode())
            if did.trace.holds_data:
                self.top.ledger.update(lambda record: record.marked(RunFlag.TRACES_HOLD_DATA))
        if did.files:
            self.session.will_use_files(did.files)
            self.ledger.read(self.prefix + task.name, [file.version for file in did.files])

    def _stopped(self, task: Task, channels: set[str]) -> None:
        """Record a task that failed or asked."""
        name = self.shown_prefix + task.name
        self.results[task.id] = Result(Kind.OTHER, name, TaskNote(self.watcher.step))
        # A node that failed after it was answered still has that answer on record.
        if channels - {names.ERROR, names.ERROR_SOURCE}:
            self.hold(task)
        if names.ERROR_SOURCE in channels:  # Its error handler's result stands for its own.
            self._count_as_finished(task)
        if names.INTERRUPT in channels:
            if task.id in self.watcher.routing.under_way:
                self.ledger.hold_routers(self.prefix + task.name, self.keeper.watcher.step)
            self.top.ledger.update(lambda record: record.marked(RunFlag.PAUSED))

    def _finished(self, task: Task, write_count: int, cached: bool) -> None:
        """Record a task that has a result."""
        ledger, path, name = self.ledger, self.prefix + task.name, self.shown_prefix + task.name
        side_effects = self._count_as_finished(task)
        if cached:  # Which of its subgraph's nodes made the cached result is not known.
            for inner in ledger.current.prints.nodes:
                if shown(inner).startswith(shown(path + "/")):
                    ledger.finished(inner, self.keeper.watcher.step, False)
        elif self._cache:
            self._cache.will_store(task)
        self._queue(self.traces.superseded_replies(task))
        if task.caller_id or self.parent:
            self.hold(task, including_itself=False)
        self._note_handed_out(task)
        node = ledger.current.prints.nodes.get(path)
        note = TaskNote(
            step=self.watcher.step,
            fingerprint=bytes.fromhex(node.body.digest[:16]) if node else b"",
            routed=0 if task.caller_id else self.watcher.routing.count(task.live, write_count),
            side_effects=side_effects,
            arguments=self.arguments.get(task.id),
            consulted=tuple(sorted(self.consulted.get(task.id, ()))),
        )
        has_progress = self.top.ledger.record.marks & RunFlag.HAS_PROGRESS
        kind = Kind.OTHER if task.name == START else Kind.OUTPUT
        self.results[task.id] = Result(kind, name, note, task.ns if has_progress else None, path)
        if json_view.is_queryable(self.store, name) and sent_argument(task) is not None:
            self.results[task.id].input_json = json_view.to_column(sent_argument(task))
        if kind is Kind.OUTPUT and not self.watcher.saves_each_step:
            self.session.outputs[name] = None

    def _count_as_finished(self, task: Task) -> bool:
        """Put the task's node on record. Returns whether it is taken to have had side effects."""
        ledger, path = self.ledger, self.prefix + task.name
        side_effects = self.known_side_effects.get(task.id, self._has_acted(task))
        # Without its steps, a subgraph that is built inside a node leaves no other trace.
        keeper = self.keeper
        if side_effects and not self.watcher.saves_each_step and keeper.parent and keeper.caller:
            keeper.parent.known_side_effects[keeper.caller.id] = True
        tools = self.traces.tools_so_far(task)
        ledger.finished(path, keeper.watcher.step, side_effects, task.id, tools)
        if side_effects:
            self.traces.acted()
        return side_effects

    def _has_acted(self, task: Task) -> bool:
        """Go by what is declared, then by the trace, then by the task's place after an approval."""
        path, seen = self.prefix + task.name, self.traces.has_side_effects(task)
        is_told_by_trace = seen or (seen is not None and traced.is_tool_node(task))
        if is_told_by_trace and self.ledger.current.declared(path, "side_effects") is None:
            return bool(seen)
        # The node that took the answer asks again before it could repeat anything.
        may_act = task.id not in self.answered and task.name != START and not is_subgraph_node(task)
        return self.ledger.has_side_effects(path, may_act and self.follows_approval)

    def _note_handed_out(self, task: Task) -> None:
        """A node may change a value in place and not return it. That gives it no new version."""
        if self._handed_out is None or task.caller_id:
            return
        node = self.ledger.current.prints.nodes.get(self.prefix + task.name)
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
            ran = (result.node for result in self.results.values() if result.finished)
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
        self._begin_step()

    def _erase_last_traces(self) -> None:
        if self.is_root and not self.director:
            self._queue(partial(erase_last_run, head_id=self.watcher.checkpoint_id))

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
            result = self.results.get(task_id) or Result(kind)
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

    # The end

    def end(self, ending: Ending | None) -> Future[None] | None:
        """The loop is over. With `ending` None, it failed to start.

        Returns the future of the last commit, if this run makes one.
        """
        watcher, session = self.watcher, self.session
        if watcher.was_left or (ending == "failed" and not watcher.handed_over):
            self.name.was_cut_short = True
            session.was_cut_short |= self.owns_session
        self.name.run = None
        if not self.parent:
            self._queue(self.approvals.run_ended(was_refused=session.refusal is not None))
            if watcher.has_asked:
                self._queue(self.approvals.all_were_shown())
        outcome = self._outcome(ending) if ending else None
        if not self.owns_session:
            # A graph that has outlived its run cannot leave its writes to that run's last commit.
            return self.store.writing.submit(session.queue.finish) if session.is_over else None
        was_left = watcher.was_left or ending is None
        return end_session(session, watcher, partial(self._end_session, outcome), was_left)

    def _end_session(self, outcome: Change | None) -> None:
        self.session.end(outcome)
        if self.approvals.unapplied:
            thread_id = self.session.thread_id
            nodes = [one.node for one in self.approvals.unapplied]
            telemetry.emit("refusal", "stale_answer", thread_id=thread_id, nodes=nodes)
            raise not_asked_again(self.store, thread_id, self.approvals.unapplied)

    def _outcome(self, ending: Ending) -> Change | None:
        """Tell the graph around this one how it ended, or return the thread's new status."""
        watcher, session = self.watcher, self.session
        breakpoints = watcher.stopped_at()
        if breakpoints:
            self.pause_at(breakpoints)
        if watcher.handed_over:  # The task's result is stored as that of the node around it.
            for task in watcher.unfinished():
                self._count_as_finished(task)
                self.traces.handed_over(task)
        if ending == "done" and self.parent:
            return None
        waiting = self._waiting_nodes()
        outlines = {f"{self.prefix} {part}" for part in (*watcher.outline(), *waiting)}
        outlines |= self._inner_outlines
        if self.parent and self.caller:
            node_task_id = self.caller.caller_id or self.caller.id
            self.parent._inner_waiting.setdefault(node_task_id, set()).update(waiting)
            self.parent._inner_outlines |= outlines
        if not self.is_root or session.refusal or not session.queue.has_written:
            return None
        summary = self.ledger.record.summary(outlines)
        checkpoint_id = watcher.checkpoint_id
        if ending == "failed" and self.approvals.still_waits() and not self.has_checkpointed:
            ending = "paused"

        def outcome(batch: Batch) -> None:
            thread = batch.thread
            if thread.owner is None:  # Under on_busy="allow", another run may still be going.
                thread.status = ending
                thread.waiting = tuple(sorted(waiting))
                thread.summary = summary if thread.head == checkpoint_id else None

        return self.with_records(outcome)

    def _waiting_nodes(self) -> set[str]:
        """Return the paths of the unfinished nodes, as deep in their subgraphs as is known."""
        waiting: set[str] = set()
        for task in self.watcher.unfinished():
            if not task.caller_id:
                waiting |= self._inner_waiting.get(task.id) or {self.shown_prefix + task.name}
        return waiting

    def pause_at(self, breakpoints: Breakpoints) -> None:
        """Record that this graph has paused at a breakpoint, and so have those around it."""
        for run in self.lineage():
            if run.owns_ledger:
                run.ledger.pause(breakpoints if run is self else ([], []))
        ns, checkpoint_id = self.ns, self.watcher.checkpoint_id
        encode = self._own_cell(breakpoints).encode
        self._queue(self.with_records(lambda batch: batch.set_record(ns, checkpoint_id, encode)))


def end_session(
    session: Session, watcher: Watcher, end: Callable[[], None], was_left: bool
) -> Future[None]:
    """Call `end`, which makes the last commit, here unless this may be an event loop's thread."""
    session.begin_ending(was_left)
    if watcher.is_async or watcher.was_left:
        return session.store.writing.submit(end)
    stored: Future[None] = Future()
    try:
        end()
    except Exception as error:
        stored.set_exception(error)
    else:
        stored.set_result(None)
    return stored
