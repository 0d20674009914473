"""No side effect is repeated or orphaned unasked.

Each recorded side effect is *owed* until the new branch accounts for it: its task is reused or
goes on waiting, or its tool call is answered from the trace. The guard stops a repair before a
task could repeat one, and at the end if one is still owed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...errors import RepairError, SideEffectError
from ...runs.trace.model import Act, ActKind, StoreKey
from ...validation.report import printable, quoted
from ..history import RecordedRun, RecordedStep, RecordedTask
from ..node_names import allow_argument, listing
from ..replay.kept_work import KeptWork
from ..replay.live_task import LiveTask, TasksByInputs
from ..replay.matcher import ResultMatcher
from ..stale_run import StaleRun
from .evidence import SideEffect, acted_on_its_answer, side_effect_of
from .outside import covers
from .questions import WITHOUT_ASKING
from .tool_replies import ToolReplies

_EFFECTS_SHOWN = 10


def refusal(
    thread_id: str, effects: Iterable[SideEffect], why: str, acted: Collection[str] = ()
) -> SideEffectError:
    """The error that says what was seen, and how to settle it.

    Args:
        why: What the repair would do.
        acted: The nodes with side effects that the repair has run.
    """
    seen = list(dict.fromkeys((effect.path, effect.description) for effect in effects))
    paths = list(dict.fromkeys(path for path, _ in seen))
    lines = [
        f"A repair of thread {quoted(thread_id)} would repeat or orphan the side effects of "
        f"{', '.join(paths)}: {why}.",
        *(f"  {path} {description}" for path, description in seen[:_EFFECTS_SHOWN]),
        f"The thread is as it was. Permit that with {allow_argument(paths)}, keep the results with "
        'saver.accept(graph, config, reason="…"), or say that it is safe to repeat with '
        f'@declare(side_effects=False) or nodes={{"{paths[0]}": declare(side_effects=False)}}. '
        "saver.plan lists what may be in the way.",
    ]
    if acted:
        lines.append(f"Before it stopped, the repair ran {', '.join(acted)}.")
    return SideEffectError("\n".join(map(printable, lines)), paths)


class Licence(NamedTuple):
    """What one task that really runs may do.

    Attributes:
        may_act: False where its node has acted on record, so that any act may be a repeat.
        harmless_tools: The tools that may be called even so, because they only ask or hand off.
        step: The tasks that are scheduled with it.
    """

    may_act: bool
    harmless_tools: frozenset[str]
    step: Sequence[LiveTask] = ()


class SideEffectGuard:
    """Keeps account of the side effects that a repair owes."""

    def __init__(
        self, stale: StaleRun, matcher: ResultMatcher, replies: ToolReplies, kept: KeptWork
    ) -> None:
        self._stale = stale
        self._effects = stale.side_effects
        self._matcher = matcher
        self._replies = replies
        self._kept = kept
        self._owed: dict[RecordedTask, list[SideEffect]] = {}
        # The side effects of each node's tasks that had ended.
        self._by_node: dict[str, list[SideEffect]] = defaultdict(list)
        for task in stale.tasks:
            effects = self._effects.guarded(self._effects.of(task))
            if effects:
                self._owed[task] = effects
                self._by_node[task.name] += effects
        for effect in (*self._edited_away(stale.history.all_steps()), *stale.unrecorded_effects):
            self._by_node[effect.path].append(effect)
        handed_off = (task for task in stale.tasks if not (task.result or task.is_waiting))
        self._handoffs = TasksByInputs(task for task in handed_off if task not in self._owed)
        # A task that may have acted on its answer unseen may run again, if it asks again first.
        self._answered = [
            task
            for task in stale.finished_tasks
            if self._effects.questions.acted_on_answer(task)
            and not self._effects.is_allowed(task.name)
        ]
        self._askers = {*stale.unrecorded_askers, *(task.name for task in self._answered)}
        self._asked_anew: dict[LiveTask, RecordedTask | None] = {}
        self._still_waiting: set[RecordedTask] = set()
        # The nodes with side effects that the repair itself has run. The dict is an ordered set.
        self._acted: dict[str, None] = {}

    # Before a task runs

    def before_running(self, live: LiveTask, why: str, step: Sequence[LiveTask]) -> Licence:
        """Let a task run in place of a finished one, or of none.

        Args:
            why: Why it is not reused.
            step: The tasks that are scheduled with it.
        """
        effects = self._by_node.get(live.name, [])
        self._refuse_own_acts([*effects, *self._owed_by_kept_work(live.name)], why)
        if live.name in self._askers:
            self._check_asks_again(live)
        self._check_context(live)
        harmless = self._tools_called_without_acting(live.name) if effects else set()
        for handoff in self._handoffs.named(live.name):
            harmless.update(live.tools_of(handoff))
        licence = Licence(not effects, frozenset(harmless), step)
        if self._is_assumed_to_act(live):
            self._before_new_act(live, licence)
        return licence

    def before_following(self, live: LiveTask, waiting: RecordedTask, why: str) -> Licence:
        """Let a task run in place of an unfinished one, to get back to where that had stopped."""
        effects = self._owed.get(waiting, [])
        self._refuse_own_acts(effects, why)
        called = waiting.trace.tools if waiting.trace else []
        asking = (tool for tool in live.tools if self._is_sure_to_ask(live, tool))
        harmless = {*called, *asking} - _tools_in(effects)
        return Licence(not self._by_node.get(live.name), frozenset(harmless))

    def stands_in(self, live: LiveTask) -> None:
        """Let the kept result of an earlier repair stand in, if this one could run the task too."""
        self._refuse_own_acts(self._by_node.get(live.name, []), "an earlier repair has replaced it")
        if live.name in self._askers:
            self._check_asks_again(live)

    def goes_on_waiting(self, waiting: RecordedTask) -> None:
        """Note that an unfinished task has a successor with the same inputs, which did not run."""
        self._still_waiting.add(waiting)

    def _refuse_own_acts(self, effects: Iterable[SideEffect], why: str) -> None:
        """Acts inside tools are left out, because their calls may be answered from the trace."""
        own = [effect for effect in effects if not effect.is_in_a_tool]
        if own:
            raise self._refusal(own, f"it would run again, as {why}")

    def _owed_by_kept_work(self, node: str | None = None) -> list[SideEffect]:
        found = []
        for kept in self._kept.unused_with_acts(node):
            for effect in self._effects.among(kept.name, kept.acts):
                said = f"{effect.description}, in a repair that did not end"
                found.append(SideEffect(effect.path, said))
        return self._effects.guarded(found)

    def _is_sure_to_ask(self, live: LiveTask, tool: str) -> bool:
        return self._effects.questions.behavior(live.name, tools=[tool]).is_sure_to_ask

    def _tools_called_without_acting(self, node: str) -> set[str]:
        return self._stale.tools_called(node) - _tools_in(self._by_node[node])

    def _check_asks_again(self, live: LiveTask) -> None:
        recorded = self._matcher.predecessor(live)
        if not self._effects.questions.is_sure_to_ask(live.name, recorded):
            raise self._refusal([acted_on_its_answer(live.name)], WITHOUT_ASKING)
        self._asked_anew[live] = recorded

    def _check_context(self, live: LiveTask) -> None:
        missing = self._stale.changes.missing_context.get(live.name)
        if missing:
            raise RepairError(
                printable(f"{live.name} must run again, and last ran with {listing(missing)}, ")
                + "which this call leaves out. The thread is as it was. Pass the run's context= "
                "and the keys of its configurable."
            )

    def _is_assumed_to_act(self, live: LiveTask) -> bool:
        declared = self._effects.declared(live.name)
        if declared is not None:
            return declared
        return live.run.follows_approval and live.name not in self._stale.changes.first_step

    # While it runs

    def before_act(self, live: LiveTask, licence: Licence, act: Act, why: str | None) -> None:
        """Let a running task act.

        Args:
            why: For a call of a tool, why it was not answered from the trace.
        """
        if not self._effects.counts(live.name, act):
            return
        if act.kind == ActKind.TOOL and act.tools[-1] in licence.harmless_tools:
            return
        effect = side_effect_of(live.name, act)
        if not licence.may_act and not self._effects.is_allowed(effect.path):
            earlier = [one for one in self._by_node[live.name] if one.path == effect.path]
            if earlier:
                raise self._refusal(earlier, f"it would run again, as {why}")
            new = effect._replace(
                description=f"is new, and was stopped before it {act.description}"
            )
            raise self._refusal([new], f"{live.name} has acted, and would now act otherwise")
        self._before_new_act(live, licence)

    def _before_new_act(self, live: LiveTask, licence: Licence) -> None:
        """Stop before a new side effect, if the repair is bound to be refused after it."""
        if licence.step and live.outer is None and live.name not in self._acted:
            nodes = {other.task.name for other in licence.step}
            ahead = nodes.union(*map(live.flow.after, nodes))
            lost = [one for one in self._outstanding() if one.path.partition("/")[0] not in ahead]
            if lost:
                raise self._refusal(lost, "the thread would take another path")
        self._acted[live.name] = None

    def subgraph_ended(self, outer: LiveTask, recorded: RecordedRun | None) -> None:
        """Stop before the code around a subgraph acts, if that has not put its question again."""
        was_answered = recorded is None or any(task.was_answered for task in recorded.tasks())
        if outer in self._asked_anew and was_answered:
            raise self._refusal([acted_on_its_answer(outer.name)], WITHOUT_ASKING)

    # At the end

    def at_the_end(
        self, is_done: bool, unedited: Iterable[RecordedStep], written: Mapping[StoreKey, bool]
    ) -> None:
        """Raise for each side effect that is still owed.

        Args:
            is_done: Whether the new branch has got to the graph's end.
            unedited: The steps whose edits were not made again.
            written: The items of the Store that the repair has written, and whether each changes.
        """
        lost = [*self._outstanding(), *self._edited_away(unedited)]
        if lost:
            what = "take another path" if is_done else "stop before it gets there"
            raise self._refusal(lost, f"the thread would {what}")
        orphans = list(self._orphaned_items(written))
        if orphans:
            raise self._refusal(orphans, "the new run leaves an item of the Store behind")
        updates = list(self._repeated_updates(written))
        if updates:
            raise self._refusal(updates, "the new run builds on what the old one left in the Store")

    def _is_accounted_for(self, task: RecordedTask) -> bool:
        return task in self._matcher.reused or task in self._still_waiting

    def _outstanding(self) -> Iterator[SideEffect]:
        for task, effects in self._owed.items():
            if not self._is_accounted_for(task):
                for effect in effects:
                    if effect.act is None or not self._replies.has_served(task, effect.act):
                        yield effect
        asked_anew = set(self._asked_anew.values())
        for task in self._answered:
            if task not in self._matcher.reused and task not in asked_anew:
                yield acted_on_its_answer(task.name)
        asking_nodes = {live.name for live in self._asked_anew}
        for name in self._stale.unrecorded_askers:
            if name not in asking_nodes:
                yield acted_on_its_answer(name)
        yield from self._owed_by_kept_work()

    def _orphaned_items(self, written: Collection[StoreKey]) -> Iterator[SideEffect]:
        standing = set(written)
        replaced = []
        for task in self._stale.tasks:
            trace = task.trace
            if trace is None or not trace.store_writes:
                continue
            if self._is_accounted_for(task) or self._replies.has_served_all_store_calls(
                task, trace
            ):
                standing.update(trace.store_writes)
            else:
                replaced += [(task.name, key) for key in trace.store_writes]
        for name, key in replaced:
            if key not in standing and self._is_guarded(name):
                yield SideEffect(name, f"wrote {_item(key)} in the Store")

    def _repeated_updates(self, written: Mapping[StoreKey, bool]) -> Iterator[SideEffect]:
        """The items that redone tasks had read and then written, and that change again."""
        read: set[StoreKey] = set()
        for task in self._stale.tasks:
            trace = task.trace
            if trace is None or self._is_accounted_for(task):
                continue
            read.update(trace.store_reads)
            for key in filter(written.get, trace.store_writes):
                was_read = key in read or any(covers(one, key) for one in read if one.key is None)
                if was_read and self._is_guarded(task.name):
                    yield SideEffect(task.name, f"updated {_item(key)} in the Store")

    def _is_guarded(self, node: str) -> bool:
        return self._effects.declared(node) is not False and not self._effects.is_allowed(node)

    def _edited_away(self, steps: Iterable[RecordedStep]) -> list[SideEffect]:
        """An edit drops the results of its step. Without the edit, their nodes are due again."""
        rows = (row for step in steps for row in step.edited_away)
        return self._effects.guarded(one for row in rows for one in self._effects.of_dropped(row))

    def _refusal(self, effects: Iterable[SideEffect], why: str) -> SideEffectError:
        return refusal(self._stale.thread_id, effects, why, self._acted)


def _item(key: StoreKey) -> str:
    return "/".join([*key.namespace, key.key or ""])


def _tools_in(effects: Iterable[SideEffect]) -> set[str]:
    return {tool for effect in effects if effect.act for tool in effect.act.tools}
