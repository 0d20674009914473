"""Directing the run that repairs a thread: it meets the old edits and breakpoints on its way."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from ..._langgraph import names, steering
from ..._langgraph.flow import Flow
from ..._langgraph.loop import Breakpoints, Task, is_subgraph_node
from ...runs.graph_run import GraphRun
from ...runs.questions import Asked
from ...validation.record import RunFlag
from ..edits import Edit
from ..history import RecordedRun, RecordedStep
from ..stale_run import StaleRun
from . import standins
from .decider import TaskDecider
from .live import LiveStep, LiveTask, RecordedStates
from .path_tracker import PathTracker, ways_taken

_SENDS = frozenset([names.SENDS])


class RepairDirector:
    """A `Director`. Subgraphs and calls report from other threads, so one lock covers it all."""

    def __init__(self, case: StaleRun, location: str, armed: Breakpoints) -> None:
        self.case, self.location, self._armed = case, location, armed
        self.decider = TaskDecider(case)
        self.old = RecordedStates(None)
        # The edit at which the run has stopped, with the ids that its messages have now.
        self.edit: tuple[Edit, dict[str, str]] | None = None
        # The edits that were not made again, each with the reason.
        self.lost_edits: dict[Edit, str] = {}
        self.failure: Exception | None = None
        self._has_paused = False
        self._root: PathTracker | None = None
        self._courses: dict[str, PathTracker] = {}
        self._flows: dict[tuple[str, int], Flow] = {}
        self._live: dict[tuple[str, str], LiveTask] = {}
        self._starts = dict(case.subgraph_starts)
        self._passed: set[RecordedStep] = set()
        self._followed: set[RecordedRun | None] = set()
        # The tasks that each graph scheduled last, by its namespace.
        self._last_scheduled: dict[str, list[LiveTask]] = {}
        self._lock = threading.RLock()

    @contextmanager
    def _deciding(self, scope: GraphRun) -> Iterator[None]:
        """A failure pauses the run, since a node could catch an error or be retried on it."""
        with self._lock:
            if self.failure:
                scope.watcher.stop()
            try:
                yield
            except steering.Pause:
                raise
            except Exception as error:
                self.failure = error
                scope.watcher.stop()

    @property
    def at_breakpoint(self) -> bool:
        return self._has_paused or self.decider.kept_breakpoint

    def unmet_edits(self) -> dict[Edit, str]:
        ahead = (edit for course in self._courses.values() for edit, _ in course.edits)
        return dict.fromkeys(ahead, "the thread does not get there") | self.lost_edits

    def shows_the_same(self, old: Asked, new: Asked) -> bool:
        """Whether all that the approver saw, and all that later nodes read, is as it was."""
        if not new.is_breakpoint:
            return (old.task_id, new.task_id) in self.decider.same_view
        lives = self._last_scheduled.get(new.checkpoint.row.ns)
        if not lives:
            return False
        steps = self._same_steps(lives[0].moment, lives, went_on=False)
        return any(step.stored.row.id == old.checkpoint.row.id for step in steps)

    # What the scopes report

    def starting_point(self, ns: str) -> str | None:
        if not ns:
            return "" if self._root is None and self.case.base_id is None else None
        return self._starts.pop(ns, None)

    def began(self, scope: GraphRun) -> None:
        with self._deciding(scope):
            own = steering.take_over(scope.watcher.loop)
            if scope.parent:
                self._courses[scope.name] = self._inner_course(scope, own)
                return
            if self._root is None:
                armed = self._armed[0] or own[0], self._armed[1] or own[1]
                self._root = PathTracker(self.case, self.case.past, self._flow(scope), armed)
                scope.ledger.update(self.case.vouched_for)
            self._courses[scope.name] = self._root

    def scheduled(self, scope: GraphRun, more: bool) -> bool:
        with self._deciding(scope):
            if not self.case.has_work:
                scope.watcher.stop()
            course, moment = self._courses[scope.name], LiveStep(scope, self.old)
            if self._meet_edit(course, moment):
                return bool(scope.watcher.loop.tick())
            outer = self._outer(scope)
            if not more:
                if outer and outer.ran_inside:  # The code around it may see another result.
                    outer.retraces = False
                if outer:
                    self.decider.guard.subgraph_ended(outer, course.line)
                    self._stop_if_caller_is_caught_up(scope, outer)
                return False
            if outer and outer.follows and course.line is None:
                scope.watcher.stop()
            lives = [LiveTask(moment, task, outer, course.flow) for task in scope.watcher.tasks()]
            self._last_scheduled[scope.ns] = lives
            self._meet_breakpoint(course, moment, lives)
            course.begin_step([live.task.name for live in lives])
            self._live |= {(scope.name, live.task.id): live for live in lives}
            self.decider.decide_step(course, lives)
        return True

    def called(self, scope: GraphRun, task: Task) -> None:
        with self._deciding(scope):
            moment, flow = LiveStep(scope, self.old), self._courses[scope.name].flow
            caller = self._live.get((scope.name, steering.direct_caller(scope.watcher, task) or ""))
            live = LiveTask(moment, task, caller or self._outer(scope), flow)
            self._live[scope.name, task.id] = live
            self.decider.decide_call(live, caller)

    def step_ran(self, scope: GraphRun) -> None:
        with self._deciding(scope):
            for task in scope.watcher.tasks():
                self._live.pop((scope.name, task.id), None)
                self.decider.pool.produced(scope.shown_prefix + task.name, task.live.writes)

    # Between steps

    def _flow(self, scope: GraphRun) -> Flow:
        graph = scope.ledger.current.prints.levels[scope.prefix].graph
        key = scope.shown_prefix, id(graph)
        if key not in self._flows:
            lines = (line for line in self.case.past.lines() if line.prefix == scope.shown_prefix)
            self._flows[key] = Flow(graph, ways_taken(lines))
        return self._flows[key]

    def _outer(self, scope: GraphRun) -> LiveTask | None:
        if scope.parent and scope.caller:
            return self._live.get((scope.parent.name, scope.caller.id))
        return None

    def _inner_course(self, scope: GraphRun, armed: Breakpoints) -> PathTracker:
        outer = self._outer(scope)
        line: RecordedRun | None = None
        if outer and outer.follows:
            own = scope.ns.partition(outer.task.id)[2]
            lines = (
                s for s in outer.follows.subgraphs if s.ns.partition(outer.follows.id)[2] == own
            )
            line = next(lines, None)
        elif outer and (past := self.decider.pool.predecessor(outer)):
            line = next((own for own in past.subgraphs if own not in self._followed), None)
            self._followed.add(line)
        return PathTracker(self.case, line, self._flow(scope), armed)

    def _meet_edit(self, course: PathTracker, moment: LiveStep) -> bool:
        """Returns whether an edit was made to a subgraph, which then has other tasks."""
        if not (due := course.edit_due(moment)):
            return False
        (edit, is_same), scope = due, moment.scope
        obstacle = edit.obstacle(self.case, scope) if is_same else "it was made to another state"
        if obstacle:
            self.lost_edits[edit] = obstacle
            self._pause(scope, ([], []))
        if edit.step.record and edit.step.record.marks & RunFlag.PAUSED:
            scope.top.ledger.update(lambda record: record.marked(RunFlag.APPROVED | RunFlag.PAUSED))
        standins.carry_edited_away(scope, edit.step)
        if scope.parent:
            standins.edit_in_place(scope, edit.writes(moment.ids_since(edit.under)))
            return True
        self.edit = edit, moment.ids_since(edit.under)
        scope.watcher.stop()

    def _meet_breakpoint(
        self, course: PathTracker, moment: LiveStep, lives: Sequence[LiveTask]
    ) -> None:
        scope, nodes = moment.scope, [live.task.name for live in lives]
        if not (breakpoints := course.breakpoints_at(nodes)):
            return
        passed = next(self._same_steps(moment, lives, went_on=True), None)
        if passed is None:
            why = "the thread stops at a breakpoint"
            self.decider.log += [(live.name, "wait", why) for live in lives]
            self._pause(scope, breakpoints)
        self._passed.add(passed)
        if passed.record is None or passed.record.breakpoints:
            scope.pause_at(breakpoints)
            standins.note_approval(scope)

    def _same_steps(
        self, moment: LiveStep, lives: Sequence[LiveTask], went_on: bool
    ) -> Iterator[RecordedStep]:
        """The stored steps with this state and these tasks, that the thread went past or not."""
        nodes, outer = sorted(live.task.name for live in lives), lives[0].outer
        for line in self.case.past.lines():
            if line.prefix != moment.scope.shown_prefix:
                continue
            if outer and not (line.outer and outer.saw_the_same(line.outer, sees_all=True)):
                continue
            for step in line.steps:
                if step in self._passed or bool(step.went_on) != went_on:
                    continue
                is_alike = sorted(step.scheduled) == nodes
                if is_alike and moment.equals(step) and moment.equals(step, _SENDS):
                    yield step

    def _pause(self, scope: GraphRun, breakpoints: Breakpoints) -> NoReturn:
        self._has_paused = True
        if self.case.was_asking(before_edits=True):
            standins.withdraw_question(scope)
        scope.pause_at(breakpoints)
        scope.watcher.stop()

    def _stop_if_caller_is_caught_up(self, scope: GraphRun, outer: LiveTask) -> None:
        """The code around a subgraph must not go on to finish now, if it had not got to."""
        course, past = self._courses[scope.name], outer.follows
        if past and past.asks:
            if course.is_bounded and not is_subgraph_node(outer.task):
                standins.withdraw_question(scope)
                scope.watcher.stop()
        elif past:
            is_last = course.line is None or course.line is past.subgraphs[-1]
            if is_last and not self.decider.has_more_to_do(outer, past):
                scope.watcher.stop()
