"""What becomes of each task of a repair: it is reused, it runs, or it is left waiting."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ..._langgraph import names, steering
from ..._langgraph.loop import is_subgraph_node
from ...validation.record import RunFlag
from ..changes import is_entry
from ..history import RecordedTask
from ..plan import Entry
from ..side_effects.guard import SideEffectGuard
from ..stale_run import StaleRun
from . import standins
from .live import LiveTask
from .matcher import ResultMatcher
from .path_tracker import PathTracker

_STOPS_HERE = "the thread had got no further"


class TaskDecider:
    def __init__(self, case: StaleRun) -> None:
        self._case = case
        self.pool = ResultMatcher(case)
        self.guard = SideEffectGuard(case, self.pool)
        self.log: list[Entry] = []
        # Whether a task was left waiting in place of the breakpoint at which the thread had stood.
        self.kept_breakpoint = False
        # The ids of an old and a new task, where both ask in view of the same state.
        self.same_view: set[tuple[str | None, str | None]] = set()
        self._calls_seen: Counter[tuple[LiveTask, str]] = Counter()

    def decide_step(self, course: PathTracker, lives: Sequence[LiveTask]) -> None:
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

    def decide_call(self, live: LiveTask, caller: LiveTask | None) -> None:
        if live.is_call and (past := self.pool.take(live)):
            self._reuse(live, past)
            self._calls_seen[caller or live, live.name] += 1
        elif caller and caller.follows:
            self._call_near_the_end(live, caller, caller.follows)
        else:
            self._run(live, [])

    def _reuse_any(self, course: PathTracker, lives: Sequence[LiveTask]) -> list[LiveTask]:
        """Returns the tasks that no result fits."""
        rest = []
        for live in lives:
            if past := self.pool.take(live):
                self._reuse(live, past)
                course.count(live)
            else:
                rest.append(live)
        return rest

    def _reuse(self, live: LiveTask, past: RecordedTask) -> None:
        reroute = self.pool.needs_rerouting(live, past)
        standins.reuse(live, past, reroute)
        why = "it and its inputs are unchanged"
        self.log.append((live.name, "reuse", f"{why}; it is routed anew" if reroute else why))
        for inner in past.within():
            if inner is not past and inner.result:
                self.log.append((inner.name, "reuse", why))
                self.pool.produced(inner.name, inner.writes())

    def _run(self, live: LiveTask, step: Sequence[LiveTask]) -> None:
        why = self.pool.why_not(live)
        if not is_subgraph_node(live.task):
            self.guard.before_running(live, why, step)
        self.log.append((live.name, "run", why))
        outer = live.outer
        if outer and live.is_call:
            outer.retraces = False
        while outer and not is_entry(live.name):
            outer.ran_inside, outer = True, outer.outer

    def _wait(
        self, live: LiveTask, past: RecordedTask | None = None, why: str = _STOPS_HERE
    ) -> None:
        standins.wait(live, past)
        self.log.append((live.name, "wait", why))
        stopped, scope = self._case.head.record, live.scope
        if not (past and past.asks) and self._case.was_asking(before_edits=False):
            standins.withdraw_question(scope)
        if stopped and stopped.marks & RunFlag.PAUSED:
            scope.top.ledger.update(lambda record: record.marked(RunFlag.PAUSED))
        if stopped and stopped.breakpoints and not self._case.head.went_on:
            self.kept_breakpoint = True
            scope.top.pause_at(stopped.breakpoints)

    def _follow(self, live: LiveTask, past: RecordedTask, alike: bool) -> None:
        """The task takes the place of one that was unfinished."""
        live.follows = past
        own = self._case.why_outdated(past) or (None if alike else "its inputs changed")
        why = own or self._case.why_unusable(past)
        unseen = any(map(self._case.is_built_inside, past.within()))
        live.retraces = own is None
        if past.asks and self.pool.answer_stands(live, past):
            self.same_view.add((past.id, live.task.id))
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
        elif not (why and past.asks):
            self._wait(live, None if why else past)
        elif self._case.askers.may_act_unasked(live.name, live.is_call, live.tools):
            self._wait(live, why=f"{why}, and it may now act without asking")
        else:
            self.log.append((live.name, "run", f"{why}, so it asks again"))

    def _call_near_the_end(
        self, live: LiveTask, caller: LiveTask, past_caller: RecordedTask
    ) -> None:
        """A call of a task that had not finished."""
        alike = [call for call in past_caller.calls if call.name == live.name]
        done = sum(1 for call in alike if call.result)
        index = self._calls_seen[caller, live.name]
        self._calls_seen[caller, live.name] += 1
        unfinished = [call for call in alike if not call.result][max(index - done, 0) :]
        if index >= done and unfinished:
            self._follow(live, unfinished[0], alike=caller.retraces)
        elif (
            index < done
            or self._question_is_ahead(caller)
            or self.has_more_to_do(caller, past_caller)
        ):
            self._run(live, [])
        else:
            self._wait(live)

    def _question_is_ahead(self, caller: LiveTask) -> bool:
        """Whether a task that had been waiting for an answer is sure to stop for one again."""
        past, askers = caller.follows, self._case.askers
        if not (past and past.asks):
            return False
        inside = any(inner.asks for inner in past.within() if inner is not past)
        return not inside and askers.now(caller.name).is_sure_to_ask

    def has_more_to_do(self, live: LiveTask, past: RecordedTask) -> bool:
        made = Counter(
            {name: self._calls_seen[live, name] for name in (c.name for c in past.calls)}
        )
        return bool(Counter(call.name for call in past.calls) - made)
