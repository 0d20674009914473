"""One graph's part in a run: the root graph's, or a subgraph's within one task."""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Protocol

from langgraph.constants import START

from .._langgraph import names
from .._langgraph.discovery import Start, calling_task, task_of
from .._langgraph.loop import Ending, Task, Watcher, is_subgraph_node
from ..storage.rows import Kind, Origin, TaskNote
from ..storage.store import Store
from ..storage.writing import Batch, Change
from ..validation.record import Record, RunFlag
from ..validation.snapshots import shown
from .ledger import Cell, Ledger
from .session import Session, cut_short
from .value_digest import value_digest
from .write_context import Result, WriteContext

_scopes: dict[str, GraphRun] = {}
# The last scopes to end with tasks under way, each with its thread's id.
_cut_short: deque[tuple[str, str]] = deque(maxlen=4096)
_numbers = itertools.count()
_ORIGINS: dict[str, Origin] = {"loop": "step", "input": "input", "fork": "fork", "update": "edit"}


class Director(Protocol):
    """Steers a run, as a repair does."""

    # The thread that is being repaired lives here, and its nodes may ask for it by that name.
    location: str

    def starting_point(self, ns: str) -> str | None:
        """The checkpoint to start from, "" for none at all, or None to leave it to LangGraph."""

    def began(self, scope: GraphRun) -> None: ...
    def scheduled(self, scope: GraphRun, more: bool) -> bool: ...
    def called(self, scope: GraphRun, task: Task) -> None: ...
    def step_ran(self, scope: GraphRun) -> None: ...


def scope_named(name: str | None) -> GraphRun | None:
    return _scopes.get(name or "")


def was_cut_short(name: str, thread_id: str) -> bool:
    return (name, thread_id) in _cut_short.copy()


def calling_scope() -> tuple[GraphRun | None, str]:
    """The scope and the task id of the node that this code runs in."""
    name, task_id = task_of(calling_task())
    return scope_named(name), task_id


class GraphRun:
    ledger: Ledger

    def __init__(
        self,
        store: Store,
        session: Session,
        start: Start,
        ns: str,
        direct: tuple[bool, bool],
        director: Director | None,
    ) -> None:
        self.store, self.session, self.ns, self.director = store, session, ns, director
        self.name = f"{os.getpid()}-{next(_numbers)}"
        # The scope and the task that this one runs in. `host` may be of another thread.
        self.parent: GraphRun | None = None
        self.caller: Task | None = None
        self.host: GraphRun | None = None
        self.owns_session = self.owns_ledger = True
        # Where this graph's nodes are in the ledger's fingerprints, and what users call them.
        self.prefix = self.shown_prefix = ""
        self.is_first_run = self.has_checkpointed = False
        # Whether to pause again at once, at the breakpoint where a repair has left the thread.
        self.stays = False
        self.clears_progress = False
        self._begin_step()
        self._origin: Origin = "step"
        self._unsaved_nodes: dict[str, None] = {}
        self.watcher = Watcher(start, self, self.name, direct)
        _scopes[self.name] = self

    def _begin_step(self) -> None:
        # Most of these go by task id.
        self.answered: set[str] = set()
        self.consulted: dict[str, set[str]] = {}
        self.arguments: dict[str, bytes | None] = {}
        self.resumed_from: dict[str, float | None] = {}
        self.used_progress: set[str] = set()
        self.refused: set[str] = set()
        self.known_side_effects: dict[str, bool] = {}
        self.results: dict[str, Result] = {}
        self.subgraph_namespaces: set[str] = set()
        self.inner_waiting: dict[str, set[str]] = {}
        self._inner_outlines: set[str] = set()

    @property
    def is_root(self) -> bool:
        return self.owns_session and not self.ns

    def lineage(self) -> Iterator[GraphRun]:
        scope: GraphRun | None = self
        while scope:
            yield scope
            scope = scope.parent

    @property
    def top(self) -> GraphRun:
        return self.parent.top if self.parent else self

    @property
    def keeper(self) -> GraphRun:
        """The scope whose checkpoints carry the ledger's record."""
        return self.parent.keeper if self.parent and not self.owns_ledger else self

    @property
    def follows_approval(self) -> bool:
        return any(scope.ledger.record.marks & RunFlag.APPROVED for scope in self.lineage())

    def callers(self, task: Task) -> Iterator[tuple[GraphRun, Task]]:
        """The task, and each task that is waiting for it, out to the root graph."""
        yield self, task
        if task.caller_id and (caller := self.watcher.task(task.caller_id)):
            yield self, caller
        if self.parent and self.caller:
            yield from self.parent.callers(self.caller)

    def hold(self, task: Task, including_itself: bool = True) -> None:
        for scope, waiting in self.callers(task):
            if including_itself or waiting is not task:
                scope.ledger.hold(
                    scope.prefix + waiting.name, waiting.id, scope.keeper.watcher.step
                )

    def with_records(self, change: Change) -> Change:
        """Add to a change each record that has been updated since it was last stored."""
        cells = []
        for scope in self.lineage():
            if scope.owns_ledger and scope.ledger.cell.unsaved and scope.watcher.loop:
                scope.ledger.cell.unsaved = False
                cells.append((scope.ns, scope.watcher.checkpoint_id, scope.ledger.cell.encode))

        def both(batch: Batch) -> None:
            change(batch)
            for cell in cells:
                batch.set_record(*cell)

        return self.session.with_prints(both if cells else change)

    # What the loop reports

    def began(self) -> None:
        if self.director:
            self.director.began(self)

    def may_go_on(self) -> None:
        self.session.may_go_on()

    def scheduled(self, more: bool) -> bool:
        if self.stays:
            self.watcher.stop()
        return self.director.scheduled(self, more) if self.director else more

    def called(self, task: Task) -> None:
        if not task.live.writes:
            self.arguments[task.id] = value_digest(self.store.codec, task.live.input).digest
            if self.director:
                self.director.called(self, task)

    def step_ran(self) -> None:
        if self.session.refusal:
            raise self.session.refusal
        if self.session.was_cut_short:
            raise cut_short(self.session.thread_id)
        if self.director:
            self.director.step_ran(self)

    def task_wrote(self, task: Task, writes: Sequence[names.Write], cached: bool) -> bool:
        if task.id in self.refused or self.session.was_cut_short:
            return False
        channels = {channel for channel, _ in writes}
        name = self.shown_prefix + task.name
        if names.RESUME in channels:
            for scope, waiting in self.callers(task):
                scope.answered.add(waiting.id)
        if names.ERROR in channels or not names.has_finished(channels):
            self.results[task.id] = Result(Kind.OTHER, name, TaskNote(self.watcher.step))
            # A node that failed after it was answered still has that answer on record.
            if channels - {names.ERROR, names.ERROR_SOURCE}:
                self.hold(task)
            if names.INTERRUPT in channels and task.id in self.watcher.routing.under_way:
                self.ledger.hold_routers(self.prefix + task.name, self.keeper.watcher.step)
            if names.INTERRUPT in channels:
                self.top.ledger.update(lambda record: record.marked(RunFlag.PAUSED))
        else:
            self._finished(task, name, len(writes), cached)
        return True

    def _count_as_finished(self, task: Task) -> bool:
        """Returns whether the task is taken to have had side effects."""
        ledger, path, step = self.ledger, self.prefix + task.name, self.keeper.watcher.step
        # The node that took the answer asks again before it could repeat anything.
        acts = task.id not in self.answered and task.name != START and not is_subgraph_node(task)
        assumed = ledger.has_side_effects(path, acts and self.follows_approval)
        side_effects = self.known_side_effects.get(task.id, assumed)
        # Without its steps, a subgraph that is built inside a node leaves no other trace.
        keeper = self.keeper
        if side_effects and keeper.parent and keeper.caller and not self.watcher.saves_each_step:
            keeper.parent.known_side_effects[keeper.caller.id] = True
        ledger.finished(path, step, side_effects)
        return side_effects

    def _finished(self, task: Task, name: str, count: int, cached: bool) -> None:
        ledger, path, step = self.ledger, self.prefix + task.name, self.keeper.watcher.step
        side_effects = self._count_as_finished(task)
        if cached:  # Which of its subgraph's nodes made the cached result is not known.
            for inner in ledger.current.prints.nodes:
                if shown(inner).startswith(f"{shown(path + '/')}"):
                    ledger.finished(inner, step, False)
        if task.caller_id or self.parent:
            self.hold(task, including_itself=False)
        node = ledger.current.prints.nodes.get(path)
        note = TaskNote(
            self.watcher.step,
            bytes.fromhex(node.body.digest[:16]) if node else b"",
            0 if task.caller_id else self.watcher.routing.count(task.live, count),
            side_effects,
            self.arguments.get(task.id),
            tuple(sorted(self.consulted.get(task.id, ()))),
        )
        saved = task.ns if self.top.ledger.record.marks & RunFlag.HAS_PROGRESS else None
        is_input = task.name == START
        self.results[task.id] = Result(Kind.OTHER if is_input else Kind.OUTPUT, name, note, saved)
        if not self.watcher.saves_each_step and not is_input:
            self.session.outputs[name] = None

    def checkpointed(self, source: str) -> None:
        watcher, ledger = self.watcher, self.ledger
        if not watcher.saves_each_step:
            ran = (result.node for result in self.results.values() if result.kind == Kind.OUTPUT)
            self.top._unsaved_nodes.update(dict.fromkeys(ran))
        self._origin = _ORIGINS[source] if watcher.saves_each_step else "leap"
        if self.owns_ledger:
            self.clears_progress |= self.is_root and bool(
                ledger.record.marks & RunFlag.HAS_PROGRESS
            )
            ledger.turn(self._next_record(source))
        else:
            for task in watcher.tasks():
                ledger.release(self.prefix + task.name, task.id)
        self.has_checkpointed = True
        self._begin_step()

    def _next_record(self, source: str) -> Record:
        record = self.ledger.record
        if source == "input":
            marks = RunFlag.BEGINS_RUN | (RunFlag.FIRST_RUN if self.is_first_run else 0)
            return Record(record.source, {}, marks, record.classes, level=record.level)
        # Under durability="exit", the one checkpoint that is stored has taken the input too.
        leaps = not self.watcher.saves_each_step and self.has_checkpointed
        marks = record.marks & ~(
            RunFlag.HAS_PROGRESS | RunFlag.MIGRATED | (0 if leaps else RunFlag.BEGINS_RUN)
        )
        uses, stopped = (
            (record.uses, record.breakpoints) if source == "fork" else (record.stepped().uses, None)
        )
        return Record(
            record.source, uses, marks, record.classes, record.findings, stopped, record.level
        )

    def errand(self, task_id: str | None) -> WriteContext:
        root_id = self.top.watcher.checkpoint_id if self.parent else None
        if task_id is not None:
            answer = Result(Kind.ANSWER) if task_id == names.INPUT_TASK else Result()
            return WriteContext(self, self.ledger.cell, root_id, self.results.get(task_id, answer))
        errand = WriteContext(self, self._own_cell(), root_id, origin=self._origin)
        errand.clears_progress, self.clears_progress = self.clears_progress, False
        errand.unsaved_nodes, self._unsaved_nodes = list(self._unsaved_nodes), {}
        return errand

    def _own_cell(self, breakpoints: Any = None) -> Cell:
        if self.owns_ledger:
            return self.ledger.cell
        # A copy, so that time travel to this checkpoint is judged by what had run by then.
        return Cell(replace(self.ledger.record, level=self.prefix, breakpoints=breakpoints))

    def end(self, ending: Ending | None) -> Future[None] | None:
        watcher, session = self.watcher, self.session
        is_cut_short = watcher.was_left or (ending == "failed" and not watcher.handed_over)
        if is_cut_short:
            _cut_short.append((self.name, session.thread_id))
            session.was_cut_short |= self.owns_session
        _scopes.pop(self.name, None)
        outcome = self._outcome(ending) if ending else None
        if not self.owns_session:
            # A graph that has outlived its run cannot leave its writes to that run's last commit.
            return self.store.writing.submit(session.queue.finish) if session.ending else None
        session.ending, session.was_left = True, watcher.was_left or ending is None
        if watcher.is_async or watcher.was_left:
            return self.store.writing.submit(session.end, outcome)
        stored: Future[None] = Future()
        try:
            session.end(outcome)
            stored.set_result(None)
        except Exception as error:
            stored.set_exception(error)
        return stored

    def _outcome(self, ending: Ending) -> Change | None:
        watcher, session = self.watcher, self.session
        if breakpoints := watcher.stopped_at():
            self.pause_at(breakpoints)
        if watcher.handed_over:  # The task's result is stored as that of the node around it.
            for task in watcher.unfinished():
                self._count_as_finished(task)
        waiting = {
            name
            for task in watcher.unfinished()
            if not task.caller_id
            for name in self.inner_waiting.get(task.id) or [self.shown_prefix + task.name]
        }
        if ending == "done" and self.parent:
            return None
        outlines = {f"{self.prefix} {part}" for part in (*watcher.outline(), *waiting)}
        if self.parent and self.caller:
            self.parent.inner_waiting.setdefault(
                self.caller.caller_id or self.caller.id, set()
            ).update(waiting)
            self.parent._inner_outlines |= outlines | self._inner_outlines
        if not self.is_root or session.refusal or not session.queue.has_written:
            return None
        summary = self.ledger.record.summary(outlines | self._inner_outlines)
        checkpoint_id = watcher.checkpoint_id

        def outcome(batch: Batch) -> None:
            thread = batch.thread
            if thread.owner is None:  # Under on_busy="allow", another run may still be going.
                thread.status, thread.waiting = ending, tuple(sorted(waiting))
                thread.summary = summary if thread.head == checkpoint_id else None

        return self.with_records(outcome)

    def pause_at(self, breakpoints: tuple[list[str], list[str]]) -> None:
        for scope in self.lineage():
            if scope.owns_ledger:
                scope.ledger.pause(breakpoints if scope is self else ([], []))
        address = self.ns, self.watcher.checkpoint_id, self._own_cell(breakpoints).encode
        change = self.with_records(lambda batch: batch.set_record(*address))
        self.session.queue.add(change, in_background=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_scopes.clear)
