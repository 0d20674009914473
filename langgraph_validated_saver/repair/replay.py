"""Directing the run that repairs a thread: for each task, reuse it, run it or leave it waiting."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from .._langgraph import names, steering
from .._langgraph.flow import Flow
from .._langgraph.loop import Breakpoints, Task, is_subgraph_node
from ..runs.scope import Scope
from ..validation.record import APPROVED, PAUSED
from . import standins
from .case import Case
from .course import Course, ways_taken
from .edits import Edit
from .guard import Guard
from .past import Line, PastTask, Step
from .pool import Pool
from .verdict import is_entry
from .views import Live, Moment, OldStates

_STOPS_HERE = "the thread had got no further"
_SENDS = frozenset([names.SENDS])


class Replay:
    """A `Director`. Subgraphs and calls report from other threads, so one lock covers it all."""

    def __init__(self, case: Case, location: str, armed: Breakpoints) -> None:
        self.case, self.location, self._armed = case, location, armed
        self.pool = Pool(case)
        self.guard = Guard(case, self.pool)
        self.old = OldStates(None)
        self.log: list[tuple[str, str, str]] = []
        # The edit at which the run has stopped, with the ids that its messages have now.
        self.edit: tuple[Edit, dict[str, str]] | None = None
        # The edits that were not made again, each with the reason.
        self.lost_edits: dict[Edit, str] = {}
        self.failure: Exception | None = None
        self.at_breakpoint = False
        self._root: Course | None = None
        self._courses: dict[str, Course] = {}
        self._flows: dict[tuple[str, int], Flow] = {}
        self._live: dict[tuple[str, str], Live] = {}
        self._calls_seen: Counter[tuple[Live, str]] = Counter()
        self._starts = dict(case.subgraph_starts)
        self._passed: set[Step] = set()
        self._followed: set[Line | None] = set()
        self._lock = threading.RLock()

    @contextmanager
    def _deciding(self, scope: Scope) -> Iterator[None]:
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

    def unmet_edits(self) -> dict[Edit, str]:
        ahead = (edit for course in self._courses.values() for edit, _ in course.edits)
        return dict.fromkeys(ahead, "the thread does not get there") | self.lost_edits

    # What the scopes report

    def starting_point(self, ns: str) -> str | None:
        if not ns:
            return "" if self._root is None and self.case.base_id is None else None
        return self._starts.pop(ns, None)

    def began(self, scope: Scope) -> None:
        with self._deciding(scope):
            own = steering.take_over(scope.watcher.loop)
            if scope.parent:
                self._courses[scope.name] = self._inner_course(scope, own)
                return
            if self._root is None:
                armed = self._armed[0] or own[0], self._armed[1] or own[1]
                self._root = Course(self.case, self.case.past, self._flow(scope), armed)
                scope.ledger.update(self.case.vouched_for)
            self._courses[scope.name] = self._root

    def scheduled(self, scope: Scope, more: bool) -> bool:
        with self._deciding(scope):
            if not self.case.has_work:
                scope.watcher.stop()
            course, moment = self._courses[scope.name], Moment(scope, self.old)
            if self._meet_edit(course, moment):
                return bool(scope.watcher.loop.tick())
            outer = self._outer(scope)
            if not more:
                if outer and outer.ran_inside:  # The code around it may see another result.
                    outer.retraces = False
                self._stop_if_caller_is_caught_up(scope, outer)
                return False
            if outer and outer.follows and course.line is None:
                scope.watcher.stop()
            lives = [Live(moment, task, outer, course.flow) for task in scope.watcher.tasks()]
            self._meet_breakpoint(course, moment, lives)
            course.begin_step([live.task.name for live in lives])
            self._live |= {(scope.name, live.task.id): live for live in lives}
            self._decide(course, lives)
        return True

    def called(self, scope: Scope, task: Task) -> None:
        with self._deciding(scope):
            moment, flow = Moment(scope, self.old), self._courses[scope.name].flow
            caller = self._live.get((scope.name, steering.direct_caller(scope.watcher, task) or ""))
            live = Live(moment, task, caller or self._outer(scope), flow)
            self._live[scope.name, task.id] = live
            if live.is_call and (past := self.pool.take(live)):
                self._reuse(live, past)
                self._calls_seen[caller or live, live.name] += 1
            elif caller and caller.follows:
                self._call_near_the_end(live, caller, caller.follows)
            else:
                self._run(live, [])

    def step_ran(self, scope: Scope) -> None:
        with self._deciding(scope):
            for task in scope.watcher.tasks():
                self._live.pop((scope.name, task.id), None)
                self.pool.produced(scope.shown_prefix + task.name, task.live.writes)

    # Between steps

    def _flow(self, scope: Scope) -> Flow:
        graph = scope.ledger.current.prints.levels[scope.prefix].graph
        key = scope.shown_prefix, id(graph)
        if key not in self._flows:
            lines = (line for line in self.case.past.lines() if line.prefix == scope.shown_prefix)
            self._flows[key] = Flow(graph, ways_taken(lines))
        return self._flows[key]

    def _outer(self, scope: Scope) -> Live | None:
        if scope.parent and scope.caller:
            return self._live.get((scope.parent.name, scope.caller.id))
        return None

    def _inner_course(self, scope: Scope, armed: Breakpoints) -> Course:
        outer = self._outer(scope)
        line: Line | None = None
        if outer and outer.follows:
            own = scope.ns.partition(outer.task.id)[2]
            lines = (
                s for s in outer.follows.subgraphs if s.ns.partition(outer.follows.id)[2] == own
            )
            line = next(lines, None)
        elif outer and (past := self.pool.predecessor(outer)):
            line = next((own for own in past.subgraphs if own not in self._followed), None)
            self._followed.add(line)
        return Course(self.case, line, self._flow(scope), armed)

    def _meet_edit(self, course: Course, moment: Moment) -> bool:
        """Returns whether an edit was made to a subgraph, which then has other tasks."""
        if not (due := course.edit_due(moment)):
            return False
        (edit, is_same), scope = due, moment.scope
        obstacle = edit.obstacle(self.case, scope) if is_same else "it was made to another state"
        if obstacle:
            self.lost_edits[edit] = obstacle
            self._pause(scope, ([], []))
        if edit.step.record and edit.step.record.marks & PAUSED:
            scope.top.ledger.update(lambda record: record.marked(APPROVED | PAUSED))
        if scope.parent:
            standins.edit_in_place(scope, edit.writes(moment.ids_since(edit.under)))
            return True
        self.edit = edit, moment.ids_since(edit.under)
        scope.watcher.stop()

    def _meet_breakpoint(self, course: Course, moment: Moment, lives: Sequence[Live]) -> None:
        scope, nodes = moment.scope, [live.task.name for live in lives]
        if not (breakpoints := course.breakpoints_at(nodes)):
            return
        passed = next(self._same_steps(moment, lives), None)
        if passed is None:
            self.log += [(live.name, "wait", "the thread stops at a breakpoint") for live in lives]
            self._pause(scope, breakpoints)
        self._passed.add(passed)
        if passed.record is None or passed.record.breakpoints:
            scope.pause_at(breakpoints)
            for outer in scope.lineage():
                outer.ledger.update(lambda record: record.marked(APPROVED))

    def _same_steps(self, moment: Moment, lives: Sequence[Live]) -> Iterator[Step]:
        """The steps from which the thread went on, with this state and to these tasks."""
        nodes, outer = sorted(live.task.name for live in lives), lives[0].outer
        for line in self.case.past.lines():
            if line.prefix != moment.scope.shown_prefix:
                continue
            if outer and not (line.outer and outer.saw_the_same(line.outer)):
                continue
            for step in line.steps:
                is_alike = (
                    step not in self._passed and step.went_on and sorted(step.scheduled) == nodes
                )
                if is_alike and moment.equals(step) and moment.equals(step, _SENDS):
                    yield step

    def _pause(self, scope: Scope, breakpoints: Breakpoints) -> NoReturn:
        self.at_breakpoint = True
        if self.case.was_asking(before_edits=True):
            standins.withdraw_question(scope)
        scope.pause_at(breakpoints)
        scope.watcher.stop()

    # Tasks

    def _decide(self, course: Course, lives: Sequence[Live]) -> None:
        """Results go first to the tasks that they fit, whatever the order of the tasks."""
        # Twice, since an answer stands only once the tasks beside it are known to be reused.
        rest = self._reuse_any(course, self._reuse_any(course, lives))
        for live in rest:
            if past := course.unfinished_like(live, alike=True):
                self._follow(live, past, alike=True)
        for live in (live for live in rest if not live.follows):
            if past := course.unfinished_like(live, alike=False):
                self._follow(live, past, alike=False)
            elif course.is_beyond(live):
                self._wait(live)
            else:
                self._run(live, lives)
                course.count(live)

    def _reuse_any(self, course: Course, lives: Sequence[Live]) -> list[Live]:
        """Returns the tasks that no result fits."""
        rest = []
        for live in lives:
            if past := self.pool.take(live):
                self._reuse(live, past)
                course.count(live)
            else:
                rest.append(live)
        return rest

    def _reuse(self, live: Live, past: PastTask) -> None:
        reroute = self.pool.needs_rerouting(live, past)
        standins.reuse(live, past, reroute)
        why = "it and its inputs are unchanged"
        self.log.append((live.name, "reuse", f"{why}; it is routed anew" if reroute else why))
        for inner in past.within():
            if inner is not past and inner.result:
                self.log.append((inner.name, "reuse", why))
                self.pool.produced(inner.name, inner.writes())

    def _run(self, live: Live, step: Sequence[Live]) -> None:
        why = self.pool.why_not(live)
        if not is_subgraph_node(live.task):
            self.guard.before_running(live, why, step)
        self.log.append((live.name, "run", why))
        outer = live.outer
        if outer and live.is_call:
            outer.retraces = False
        while outer and not is_entry(live.name):
            outer.ran_inside, outer = True, outer.outer

    def _wait(self, live: Live, past: PastTask | None = None) -> None:
        standins.wait(live, past)
        self.log.append((live.name, "wait", _STOPS_HERE))
        stopped, scope = self.case.head.record, live.scope
        if not (past and past.asks) and self.case.was_asking(before_edits=False):
            standins.withdraw_question(scope)
        if stopped and stopped.marks & PAUSED:
            scope.top.ledger.update(lambda record: record.marked(PAUSED))
        if stopped and stopped.breakpoints and not self.case.head.went_on:
            self.at_breakpoint = True
            scope.top.pause_at(stopped.breakpoints)

    def _follow(self, live: Live, past: PastTask, alike: bool) -> None:
        """The task takes the place of one that was unfinished."""
        live.follows = past
        own = self.case.why_outdated(past) or (None if alike else "its inputs changed")
        why = own or self.case.why_unusable(past)
        unseen = any(map(self.case.is_built_inside, past.within()))
        live.retraces = own is None
        if (
            not why
            and past.has(names.RESUME)
            and (unseen or not self.pool.answer_stands(live, past))
        ):
            why = "its answers were given to another state"
        if why is None:
            standins.carry_progress(live, past)
        if past.calls or past.subgraphs:
            # Only its own code can lead back to where it was, as in any resume.
            if why is None:
                steering.give_answers(live.task, past.standing(names.RESUME))
            self.log.append((live.name, "run" if why else "wait", why or _STOPS_HERE))
        elif why and past.asks:
            self.log.append((live.name, "run", f"{why}, so it asks again"))
        else:
            self._wait(live, None if why else past)

    def _call_near_the_end(self, live: Live, caller: Live, past_caller: PastTask) -> None:
        """A call of a task that had not finished."""
        alike = [call for call in past_caller.calls if call.name == live.name]
        done = sum(1 for call in alike if call.result)
        index = self._calls_seen[caller, live.name]
        self._calls_seen[caller, live.name] += 1
        unfinished = [call for call in alike if not call.result][max(index - done, 0) :]
        if index >= done and unfinished:
            self._follow(live, unfinished[0], alike=caller.retraces)
        elif index < done or past_caller.asks or self._has_more_to_do(caller, past_caller):
            self._run(live, [])
        else:
            self._wait(live)

    def _has_more_to_do(self, live: Live, past: PastTask) -> bool:
        made = Counter(
            {name: self._calls_seen[live, name] for name in (c.name for c in past.calls)}
        )
        return bool(Counter(call.name for call in past.calls) - made)

    def _stop_if_caller_is_caught_up(self, scope: Scope, outer: Live | None) -> None:
        """A task that had failed after its subgraph ended must not go on to finish now."""
        line = self._courses[scope.name].line
        if outer and outer.follows and not outer.follows.asks:
            is_last = line is None or line is outer.follows.subgraphs[-1]
            if is_last and not self._has_more_to_do(outer, outer.follows):
                scope.watcher.stop()
