"""What becomes of each task of a repair: it is reused, it runs, or it is left waiting."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ..._langgraph import names, steering, tool_nodes
from ..._langgraph.loop import is_subgraph_node
from ...errors import RepairError
from ...validation.record import RunFlag
from ...validation.report import printable, quoted
from ..forecast import UNCHANGED
from ..history import RecordedTask
from ..node_names import allow_argument
from ..plan import Action, PlanStep
from ..side_effects.guard import Licence
from . import standins
from .kept_work import conditions_of
from .live_task import LiveTask
from .path_tracker import PathTracker
from .running_task import Accounts, RunningTask

_STOPS_HERE = "the thread had got no further"
# For a compiled graph that is a node. It has no code of its own, and its nodes are judged.
_UNGUARDED = Licence(may_act=True, harmless_tools=frozenset())


class TaskDecider:
    """Decides for each task that LangGraph schedules, and has the decision carried out.

    Attributes:
        log: What became of each task, in order.
        kept_breakpoint: Whether a task was left waiting at the breakpoint where the thread stood.
        same_view: The ids of an old and a new task, where both ask in view of the same state.
    """

    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts
        self._stale = accounts.stale
        self._matcher = accounts.matcher
        self._guard = accounts.guard
        self._questions = accounts.stale.side_effects.questions
        self.log: list[PlanStep] = []
        self.kept_breakpoint = False
        self.same_view: set[tuple[str | None, str | None]] = set()
        self._running: dict[LiveTask, RunningTask] = {}
        # The review steps that run with old answers, each with the task that took those.
        self._reviews: dict[LiveTask, RecordedTask] = {}
        # How often each task has called each `@task`.
        self._calls_made: Counter[tuple[LiveTask | None, str]] = Counter()

    def decide_step(self, tracker: PathTracker, step: Sequence[LiveTask]) -> None:
        """Decide for one step. A result goes to the task that it fits, whatever their order."""
        undecided = list(step)
        # Twice, because an answer stands only once the tasks beside it are known to be reused.
        for _ in range(2):
            undecided = [live for live in undecided if not self._reuse_in_step(tracker, live)]
        for live in undecided:
            waiting = tracker.take_waiting_task(live, with_same_inputs=True)
            if waiting:
                self._follow(live, waiting, has_same_inputs=True)
        for live in undecided:
            if live.follows is None:
                self._decide_unmatched(tracker, live, step)

    def _reuse_in_step(self, tracker: PathTracker, live: LiveTask) -> bool:
        is_reused = self._reuse(live)
        if is_reused:
            tracker.count(live)
        return is_reused

    def _decide_unmatched(
        self, tracker: PathTracker, live: LiveTask, step: Sequence[LiveTask]
    ) -> None:
        waiting = tracker.take_waiting_task(live, with_same_inputs=False)
        if waiting:
            self._follow(live, waiting, has_same_inputs=False)
        elif tracker.is_beyond_the_end(live):
            self._wait(live)
        else:
            self._run(live, step)
            tracker.count(live)

    def decide_call(self, live: LiveTask, caller: LiveTask | None) -> None:
        """Decide for a `@task`, or for an error handler, that has joined a step."""
        earlier_calls = self._calls_made[caller, live.name]
        self._calls_made[caller, live.name] += 1
        if live.is_call and self._reuse(live):
            return
        if caller is None or caller.follows is None:
            self._run(live, [])
            return
        recorded = [call for call in caller.follows.calls if call.name == live.name]
        unfinished = [call for call in recorded if call.result is None]
        index = earlier_calls - (len(recorded) - len(unfinished))
        if 0 <= index < len(unfinished):
            self._follow(live, unfinished[index], has_same_inputs=caller.retraces)
        elif index < 0 or self._is_sure_to_ask_again(caller) or self.has_calls_left(caller):
            self._run(live, [])
        else:
            self._wait(live)

    def task_ended(self, live: LiveTask, writes: Sequence[names.Write]) -> None:
        """A task has finished, failed or asked."""
        if live in self._reviews:
            _check_same_questions(self._stale.thread_id, live, self._reviews.pop(live))
        running = self._running.pop(live, None)
        if running:
            running.ended(writes)
            if live.has_inner_tasks and live.run.step.results[live.task.id].finished:
                for inner in [one for one in self._running if one.outer is live]:
                    self._running.pop(inner).handed_off()
            for tool in running.tools_served:
                self._note(f"{live.name}/{tool}", "reuse", "it and its arguments are unchanged")

    def _note(self, name: str, action: Action, reason: str) -> None:
        self.log.append(PlanStep(name, action, reason))

    # A task that has a result

    def _reuse(self, live: LiveTask) -> bool:
        """Have a recorded result stand in for the task. Returns whether one fits."""
        recorded = self._matcher.take(live)
        if recorded is None:
            return False
        reroute = self._matcher.needs_rerouting(live, recorded)
        standins.reuse(live, recorded, reroute)
        self._note(live.name, "reuse", f"{UNCHANGED}; it is routed anew" if reroute else UNCHANGED)
        for inner in recorded.inner_tasks():
            if inner.result:
                self._note(inner.name, "reuse", UNCHANGED)
                self._matcher.outputs.add(inner.name, inner.writes())
        return True

    def _reuse_kept(self, live: LiveTask) -> bool:
        """Have the result of a repair that did not end stand in. Returns whether one fits."""
        accounts = self._accounts
        for kept in accounts.kept.like(live):
            result, trace = kept.result, kept.trace
            assert result and trace
            outputs = self._matcher.outputs.digest_of(result.consulted)
            if conditions_of(live, trace, outputs) != result.conditions:
                continue
            if accounts.outside.outdates_kept(trace):
                continue
            writes, held = result.load(self._stale.codec)
            accounts.kept.use(live, kept)
            replaced = self._replaced_by(live)
            self._guard.stands_in(live)
            accounts.outside.add(live.name, kept.change, is_new=False)
            if held:
                live.stores.hold_again(held)
                accounts.stores.writers.append((live.name, replaced))
            standins.reuse_kept(live, kept, writes)
            self._note(live.name, "reuse", "an earlier repair, which did not end, has run it")
            return True
        return False

    # A task that runs

    def _run(self, live: LiveTask, step: Sequence[LiveTask]) -> None:
        live.tell_outer_tasks()
        if self._reuse_kept(live):
            return
        why = self._matcher.why_it_runs(live)
        licence = _UNGUARDED
        if not is_subgraph_node(live.task):
            licence = self._guard.before_running(live, why, step)
        review = self._matcher.take_review(live)
        if review:
            standins.give_answers(live, review)
            self._reviews[live] = review
            why = "it reviews the same tool calls, so the decision on them stands"
        self._start(live, licence, review or self._replaced_by(live))
        self._note(live.name, "run", why)

    def _replaced_by(self, live: LiveTask) -> RecordedTask | None:
        """A `ToolNode`'s task with other calls does not redo what the old one did."""
        recorded = self._matcher.predecessor(live)
        if recorded and tool_nodes.tools_of(live.task) and not live.has_the_inputs_of(recorded):
            return None
        return recorded

    def _start(self, live: LiveTask, licence: Licence, replaced: RecordedTask | None) -> None:
        running = RunningTask(self._accounts, live, licence, replaced)
        self._running[live] = running
        running.begin()

    # A task at which the thread stops

    def _wait(self, live: LiveTask, like: RecordedTask | None = None, why: str = "") -> None:
        """Leave the task unfinished, with the question and the answers of `like`."""
        standins.wait(live, like)
        self._note(live.name, "wait", why or _STOPS_HERE)
        head, root = self._stale.head, live.run.top
        if self._stale.was_asking and not (like and like.is_asking):
            standins.withdraw_question(live.run)
        if head.has_flag(RunFlag.PAUSED):
            root.ledger.update(lambda record: record.marked(RunFlag.PAUSED))
        if head.breakpoints and not head.went_on:
            self.kept_breakpoint = True
            root.pause_at(head.breakpoints)

    def _follow(self, live: LiveTask, waiting: RecordedTask, has_same_inputs: bool) -> None:
        """The task takes the place of one that had not finished."""
        live.follows = waiting
        live.retraces = has_same_inputs and not self._stale.why_outdated(waiting)
        answer_stands = self._matcher.answers.stands(live, waiting)
        if waiting.is_asking and answer_stands:
            self.same_view.add((waiting.id, live.task.id))
        why = self._why_not_as_it_was(waiting, has_same_inputs, answer_stands)
        if why is None:
            standins.carry_progress(live, waiting)
        if waiting.has_inner_tasks:
            self._run_back_to(live, waiting, why)
            return
        if why is None:
            self._wait(live, waiting)
        elif not waiting.is_asking:
            self._wait(live)
        elif self._questions.may_act_unasked(live.name, live.is_call, live.tools):
            self._wait(live, why=f"{why}, and it may now act without asking")
        else:
            self._start(live, self._guard.before_following(live, waiting, why), waiting)
            self._note(live.name, "run", f"{why}, so it asks again")
            return
        if has_same_inputs:
            self._guard.goes_on_waiting(waiting)

    def _why_not_as_it_was(
        self, waiting: RecordedTask, has_same_inputs: bool, answer_stands: bool
    ) -> str | None:
        """Why an unfinished task's question, answers and progress do not carry over."""
        if not has_same_inputs:
            return self._stale.why_outdated(waiting) or "its inputs changed"
        why = self._stale.why_unusable(waiting) or self._accounts.outside.why_affected(waiting)
        if why or not waiting.took_an_answer:
            return why
        is_unchecked = any(one.step.is_built_inside_a_node for one in waiting.with_inner_tasks())
        if is_unchecked or not answer_stands:
            return "its answers were given to another state"
        return None

    def _run_back_to(self, live: LiveTask, waiting: RecordedTask, why: str | None) -> None:
        """Only a task's own code can lead back to where its calls and subgraphs had stopped."""
        licence = _UNGUARDED
        if not is_subgraph_node(live.task):
            reason = why or "the repair has to get back to where it waits"
            licence = self._guard.before_following(live, waiting, reason)
        self._start(live, licence, waiting)
        if why:
            self._note(live.name, "run", why)
        else:
            steering.give_answers(live.task, waiting.answers())
            self._note(live.name, "wait", _STOPS_HERE)

    def _is_sure_to_ask_again(self, caller: LiveTask) -> bool:
        """Whether a task that had been waiting for an answer is sure to stop for one again."""
        waiting = caller.follows
        if waiting is None or not waiting.is_asking:
            return False
        if any(inner.is_asking for inner in waiting.inner_tasks()):
            return False
        return self._questions.behavior(caller.name).is_sure_to_ask

    def has_calls_left(self, live: LiveTask) -> bool:
        """Whether the unfinished task whose place it takes had made calls that it has not."""
        if live.follows is None:
            return False
        recorded = Counter(call.name for call in live.follows.calls)
        return any(self._calls_made[live, name] < count for name, count in recorded.items())


def _check_same_questions(thread_id: str, live: LiveTask, review: RecordedTask) -> None:
    """A review's `description` may be a function of the state, and so show something new."""
    now, then = live.run.traces.of(live.task.id), review.trace
    assert now and then
    if [one.digest for one in now.questions] != [one.digest for one in then.questions]:
        raise RepairError(
            f"In a repair of thread {quoted(thread_id)}, {printable(live.name)} would describe "
            "otherwise a tool call that has been decided on and carried out. The thread is as it "
            "was. Keep its results with saver.accept, or have the call reviewed again with "
            f"{allow_argument([live.name])}."
        )
