"""Directing the run that repairs a thread: it meets the old edits and breakpoints on its way."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple, NoReturn

from ..._langgraph import names, steering
from ..._langgraph.loop import Breakpoints, Task, is_subgraph_node
from ...runs.graph_run import GraphRun
from ...runs.questions import Asked
from ...validation.record import RunFlag
from ..edits import Edit
from ..history import RecordedRun, RecordedStep
from ..plan import PlanStep
from ..side_effects.guard import SideEffectGuard
from ..side_effects.held_store import HeldStores
from ..side_effects.outside import OutsideChanges
from ..side_effects.tool_replies import ToolReplies
from ..stale_run import StaleRun
from . import standins
from .decider import TaskDecider
from .kept_work import KeptWork
from .live_task import LiveTask
from .matcher import ResultMatcher
from .path_tracker import PathTracker, ways_taken
from .redone_edits import RedoneEdits
from .running_task import Accounts
from .states import Layout, LiveStep, RecordedStates

_SENDS = frozenset([names.SENDS])


class DueEdit(NamedTuple):
    """An edit of the root graph, with the present id of each message that it refers to."""

    edit: Edit
    new_ids: dict[str, str]


class RepairDirector:
    """The `Director` of a repair's run. Its tasks report from other threads, under one lock.

    Args:
        location: That of the thread's own database.
        armed: The breakpoints of the call that the repair is made for.
        recorded: The states of the run that is repaired.

    Attributes:
        due_edit: The edit at which the run has stopped. The caller makes it, and resumes the run.
        failure: Why the repair is given up. The run is only paused then, because a node could
            catch an error or be retried on it.
    """

    def __init__(
        self,
        stale: StaleRun,
        kept: KeptWork,
        recorded: RecordedStates,
        location: str,
        armed: Breakpoints,
    ) -> None:
        self.location = location
        self.due_edit: DueEdit | None = None
        self.failure: Exception | None = None
        outside = OutsideChanges()
        matcher = ResultMatcher(stale, outside)
        replies = ToolReplies(stale, matcher, outside)
        guard = SideEffectGuard(stale, matcher, replies, kept)
        self.accounts = Accounts(
            stale, matcher, replies, guard, outside, HeldStores(), kept, self._deciding
        )
        self.decider = TaskDecider(self.accounts)
        self.edits = RedoneEdits(stale, outside)
        self._stale = stale
        self._recorded = recorded
        self._armed = armed
        self._has_paused = False
        # The root graph is run several times where there are edits, and keeps one tracker.
        self._root: PathTracker | None = None
        self._trackers: dict[str, PathTracker] = {}
        self._layouts: dict[tuple[str, int], Layout] = {}
        # The tasks under way, by the name of their graph's run and their id.
        self._live: dict[tuple[str, str], LiveTask] = {}
        # The tasks that each graph scheduled last, by its namespace.
        self._last_scheduled: dict[str, list[LiveTask]] = {}
        self._subgraph_starts = dict(stale.base.subgraph_checkpoints)
        self._passed_steps: set[RecordedStep] = set()
        self._followed_runs: set[RecordedRun | None] = set()
        self._lock = threading.RLock()

    @contextmanager
    def _deciding(self) -> Iterator[None]:
        with self._lock:
            if self.failure:
                raise steering.Pause
            try:
                yield
            except steering.Pause:
                raise
            except Exception as error:
                self.failure = error
                raise steering.Pause from None

    @property
    def is_at_breakpoint(self) -> bool:
        """Whether the repaired thread waits for a person, although no node asks."""
        return self._has_paused or self.decider.kept_breakpoint

    def shows_the_same(self, old: Asked, new: Asked) -> bool:
        """Whether all that the approver saw, and all that later nodes read, is as it was."""
        if not new.is_breakpoint:
            is_same_task = (old.task_id, new.task_id) in self.decider.same_view
            return is_same_task and not self.accounts.outside.has_changed
        tasks = self._last_scheduled.get(new.checkpoint.row.ns)
        if not tasks:
            return False
        steps = self._same_steps(tasks, went_on=False)
        return any(step.stored.row.id == old.checkpoint.row.id for step in steps)

    # What the graphs' runs report

    def starting_point(self, ns: str) -> str | None:
        """The checkpoint for a graph to start from, "" for none, or None for the usual one."""
        if ns:
            return self._subgraph_starts.pop(ns, None)
        if self._root is None and self._stale.base.checkpoint_id is None:
            return ""
        return None

    def began(self, run: GraphRun) -> None:
        """A graph or a subgraph has taken its input."""
        with self._deciding():
            own = steering.take_over(run.watcher.loop)
            if run.parent:
                recorded = self._recorded_subgraph(run)
                self._trackers[run.name] = PathTracker(
                    self._stale, recorded, self._layout(run), own
                )
                return
            if self._root is None:
                self._root = self._begin_root(run, own)
            self._trackers[run.name] = self._root

    def _begin_root(self, run: GraphRun, own: Breakpoints) -> PathTracker:
        stale = self._stale
        run.ledger.update(stale.record_to_begin_with)
        if not stale.has_new_input:
            steering.set_steps_used(run.watcher.loop, stale.base.steps_used)
        armed = self._armed[0] or own[0], self._armed[1] or own[1]
        return PathTracker(stale, stale.history, self._layout(run), armed)

    def scheduled(self, run: GraphRun, more: bool) -> bool:
        """A graph has a step's tasks, or with `more` false has none. Returns whether it goes on."""
        with self._deciding():
            if not self._stale.has_work:
                run.watcher.stop()
            tracker, outer = self._trackers[run.name], self._outer(run)
            step = LiveStep(run, tracker.position, self._recorded, tracker.layout)
            if self._meet_edits(tracker, step):
                return bool(run.watcher.loop.tick())
            if not more:
                if outer:
                    self._subgraph_ended(run, outer)
                return False
            if outer and outer.follows and tracker.recorded is None:
                run.watcher.stop()  # The thread had not got as far as this subgraph.
            tasks = [self._new_task(step, task, outer) for task in run.watcher.tasks()]
            self._last_scheduled[run.ns] = tasks
            self._meet_breakpoint(tracker, tasks)
            tracker.begin_step([live.task.name for live in tasks])
            self.decider.decide_step(tracker, tasks)
        return True

    def called(self, run: GraphRun, task: Task) -> None:
        """A `@task` or an error handler has joined the step."""
        with self._deciding():
            tracker = self._trackers[run.name]
            step = LiveStep(run, tracker.position - 1, self._recorded, tracker.layout)
            caller = self._live.get((run.name, steering.direct_caller(run.watcher, task) or ""))
            live = self._new_task(step, task, caller or self._outer(run))
            self.decider.decide_call(live, caller)

    def task_ended(self, run: GraphRun, task: Task, writes: Sequence[names.Write]) -> None:
        """A task has finished, failed or asked. Its work is kept even if the repair has failed."""
        with self._lock:
            live = self._live.get((run.name, task.id))
            try:
                if live:
                    self.decider.task_ended(live, list(writes))
            except Exception as error:
                self.failure = self.failure or error

    def step_ran(self, run: GraphRun) -> None:
        """Each of the step's tasks has a result."""
        with self._deciding():
            for task in run.watcher.tasks():
                self._live.pop((run.name, task.id), None)
                self.accounts.matcher.outputs.add(run.shown_prefix + task.name, task.live.writes)

    def _new_task(self, step: LiveStep, task: Task, outer: LiveTask | None) -> LiveTask:
        live = LiveTask(step, task, outer, self.accounts.stores.give_to(task))
        self._live[step.run.name, task.id] = live
        if outer:
            outer.has_inner_tasks = True
        return live

    # Subgraphs

    def _layout(self, run: GraphRun) -> Layout:
        prefix = run.shown_prefix
        if run.parent:
            outer = self._trackers[run.parent.name].layout.prefix
            prefix = outer + prefix.removeprefix(run.parent.shown_prefix)
        level = run.ledger.current.captures.levels[run.prefix]
        if level.named_prefix in self._stale.changes.paths.subagents:
            prefix = level.named_prefix
        key = prefix, id(level.graph)
        if key not in self._layouts:
            recorded = self._stale.runs_with_prefix(prefix)
            self._layouts[key] = Layout.of(run, prefix, ways_taken(recorded))
        return self._layouts[key]

    def _outer(self, run: GraphRun) -> LiveTask | None:
        """The task that runs this subgraph."""
        if run.parent is None or run.caller is None:
            return None
        return self._live.get((run.parent.name, run.caller.id))

    def _recorded_subgraph(self, run: GraphRun) -> RecordedRun | None:
        """The recorded run that this run of a subgraph takes the place of."""
        outer = self._outer(run)
        if outer is None:
            return None
        if outer.follows:
            # What follows the task's id in a namespace tells its several subgraphs apart.
            which, old_id = run.ns.partition(outer.task.id)[2], outer.follows.id
            alike = (one for one in outer.follows.subgraphs if one.ns.partition(old_id)[2] == which)
            return next(alike, None)
        predecessor = self.accounts.matcher.predecessor(outer)
        if predecessor is None:
            return None
        found = next((one for one in predecessor.subgraphs if one not in self._followed_runs), None)
        self._followed_runs.add(found)
        return found

    def _subgraph_ended(self, run: GraphRun, outer: LiveTask) -> None:
        """The code around a subgraph must not go on to finish now, if it had not got to."""
        tracker, waiting = self._trackers[run.name], outer.follows
        if outer.ran_inside:  # The code around it may see another result.
            outer.retraces = False
        self.accounts.guard.subgraph_ended(outer, tracker.recorded)
        if waiting is None:
            return
        if waiting.is_asking:
            if tracker.is_bounded and not is_subgraph_node(outer.task):
                standins.withdraw_question(run)
                run.watcher.stop()
            return
        was_the_last = tracker.recorded is None or tracker.recorded is waiting.subgraphs[-1]
        if was_the_last and not self.decider.has_calls_left(outer):
            run.watcher.stop()

    # Edits and breakpoints

    def _meet_edits(self, tracker: PathTracker, step: LiveStep) -> bool:
        """Make the edit that is due. Returns whether a subgraph has other tasks because of it."""
        run = step.run
        for edit in iter(tracker.take_due_edit, None):
            kept = self.edits.meet(edit, step)
            if kept is None and edit.is_a_decision:  # The person has to decide again.
                self._pause(run, ([], []))
            if kept is not edit and self._stale.was_asking_before_edits:
                standins.withdraw_question(run)
            if kept is None:
                continue
            if edit.step.has_flag(RunFlag.PAUSED):
                standins.note_approval(run.top)
            standins.carry_edited_away(run, edit.step)
            new_ids = step.ids_since(edit.before, None if edit.is_a_decision else kept.key_set)
            if run.parent:
                standins.edit_in_place(run, kept.as_writes(new_ids))
                return True
            self.due_edit = DueEdit(kept, new_ids)
            run.watcher.stop()
        return False

    def _meet_breakpoint(self, tracker: PathTracker, tasks: Sequence[LiveTask]) -> None:
        """Pass a breakpoint only where the recorded run passed it in the same state."""
        run = tasks[0].run
        breakpoints = tracker.breakpoints_before([live.task.name for live in tasks])
        if breakpoints is None:
            return
        alike = chain(self._same_steps(tasks, went_on=True), self._steps_carried_out(tasks))
        passed = next(alike, None)
        if passed is None:
            reason = "the thread stops at a breakpoint"
            self.decider.log += [PlanStep(live.name, "wait", reason) for live in tasks]
            self._pause(run, breakpoints)
        self._passed_steps.add(passed)
        if passed.brief_record is None or passed.breakpoints:
            run.pause_at(breakpoints)
            standins.note_approval(run)
            steering.as_if_resumed(run.watcher.loop)

    def _same_steps(self, tasks: Sequence[LiveTask], went_on: bool) -> Iterator[RecordedStep]:
        """The recorded steps with this state and these tasks, that the run went past or not."""
        if self.accounts.outside.has_changed:
            return
        step, outer = tasks[0].step, tasks[0].outer
        nodes = sorted(live.task.name for live in tasks)
        for run in self._stale.runs_with_prefix(step.layout.prefix):
            if outer and not (run.outer and outer.sees_the_same_as(run.outer, whole_state=True)):
                continue
            for recorded in run.steps:
                if recorded in self._passed_steps or recorded.went_on != went_on:
                    continue
                is_alike = sorted(recorded.scheduled_nodes) == nodes
                if is_alike and step.equals(recorded) and step.equals(recorded, _SENDS):
                    yield recorded

    def _steps_carried_out(self, tasks: Sequence[LiveTask]) -> Iterator[RecordedStep]:
        """The recorded steps that made these very tool calls, and acted.

        A person's leave to make them has been spent. To stop again because the model's words
        differ would orphan what the tools did.
        """
        if self.accounts.outside.has_changed:
            return
        effects = self._stale.side_effects
        matches = [self.accounts.matcher.with_the_calls_of(live) for live in tasks]
        for step in dict.fromkeys(task.step for task in matches[0]):
            is_alike = all(any(task.step is step for task in found) for found in matches)
            has_acted = any(effects.guarded(effects.of(task)) for task in step.tasks)
            is_unused = step not in self._passed_steps
            if all((is_alike, has_acted, is_unused, len(step.tasks) == len(tasks))):
                yield step

    def _pause(self, run: GraphRun, breakpoints: Breakpoints) -> NoReturn:
        self._has_paused = True
        if self._stale.was_asking_before_edits:
            standins.withdraw_question(run)
        run.pause_at(breakpoints)
        run.watcher.stop()
