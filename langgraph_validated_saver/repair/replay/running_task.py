"""Watching over the tasks that really run in a repair: their tool calls, acts and writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from ..._langgraph import names
from ...runs.trace.model import Act, ActKind, CallKind, Interceptor, Reply, Request, Trace
from ..history import RecordedTask
from ..side_effects.guard import Licence, SideEffectGuard
from ..side_effects.held_store import HeldStores
from ..side_effects.outside import OutsideChange, OutsideChanges
from ..side_effects.tool_replies import ToolReplies
from ..stale_run import StaleRun
from .kept_work import KeptResult, KeptTask, KeptWork, conditions_of
from .live_task import LiveTask
from .matcher import ResultMatcher


@dataclass(frozen=True)
class Accounts:
    """What one repair keeps track of, across all its tasks.

    Attributes:
        deciding: Whoever reads or changes the others does so inside this. It takes the repair's
            lock, and turns an error into the repair's failure.
    """

    stale: StaleRun
    matcher: ResultMatcher
    replies: ToolReplies
    guard: SideEffectGuard
    outside: OutsideChanges
    stores: HeldStores
    kept: KeptWork
    deciding: Callable[[], AbstractContextManager[None]]


class RunningTask(Interceptor):
    """One task whose code runs. It is asked before each call and act, and told of the end.

    Args:
        licence: What the task may do.
        replaced: The recorded task whose place it takes, if that is known.
    """

    def __init__(
        self,
        accounts: Accounts,
        live: LiveTask,
        licence: Licence,
        replaced: RecordedTask | None,
    ) -> None:
        self._accounts = accounts
        self._live = live
        self._licence = licence
        self._stores = live.stores
        self._replaced = replaced
        self._kept = KeptTask.new(live.name)
        # For each tool that was really called, why the trace did not answer.
        self._why_called: dict[str, str] = {}
        # The acts of the calls that the trace did answer.
        self._served: set[tuple[Any, ...]] = set()
        self.tools_served: list[str] = []

    def begin(self) -> None:
        """Get ready for the task to start."""
        accounts, live = self._accounts, self._live
        live.run.traces.intercept(live.task, self)
        trace = self._replaced.trace if self._replaced else None
        if trace and trace.files_written:  # No hook can hold the new content back.
            accounts.outside.remember_files(trace.files_written)
            accounts.kept.invalidate(live.name, self._replaced)

    def before_call(self, request: Request) -> Reply | None:
        """Answer a tool call from the record, and hold back what is written to a Store."""
        if request.kind == CallKind.STORE:
            return self._stores.serve(request, self._live.run.watcher.is_async)
        if request.kind != CallKind.TOOL:
            return None
        with self._accounts.deciding():
            found = self._accounts.replies.take(self._live, request)
        if isinstance(found, str):
            self._why_called[request.name] = found
            return None
        self._served.update(map(_identity, found.acts))
        self.tools_served.append(request.name)
        return found

    def before_act(self, act: Act) -> None:
        """Stop the repair before an act that may be a repeat. Put any other on record first."""
        accounts, live = self._accounts, self._live
        why = self._why_called.get(act.tools[0]) if act.tools else None
        with accounts.deciding():
            accounts.guard.before_act(live, self._licence, act, why)
            is_known = _identity(act) in map(_identity, self._kept.acts)
            if self._is_a_write(act) and not is_known:
                acts = (*self._kept.acts, act)
                self._kept = replace(self._kept, acts=acts, change=OutsideChange(is_opaque=True))
                accounts.kept.save(self._kept, must_be_durable=True)
                if act.kind != ActKind.TOOL:  # The tool may yet only ask, or hand off.
                    accounts.kept.invalidate(live.name, self._replaced)

    def _is_a_write(self, act: Act) -> bool:
        """An act that is safe to repeat still writes. The call of a harmless tool does not."""
        if act.kind != ActKind.TOOL:
            return True
        return self._accounts.stale.side_effects.counts(self._live.name, act)

    def ended(self, writes: Sequence[names.Write]) -> None:
        """Note what the task changed, and keep what it gave. It may also have failed or asked."""
        accounts, live = self._accounts, self._live
        trace = live.run.traces.of(live.task.id)
        if trace is None:
            return
        announced = set(map(_identity, self._kept.acts))
        not_its_own = self._served - announced
        own = (act for act in trace.acts if _identity(act) not in not_its_own)
        acts = tuple(filter(self._is_a_write, own))
        held = self._stores.writes
        written_through = set(trace.store_writes) - {write.key for write in held}
        files = accounts.outside.changed_files(trace.files_written)
        change = OutsideChange(frozenset(written_through), files, is_opaque=bool(acts))
        if change:
            accounts.kept.invalidate(live.name, self._replaced)
        with_held = self._note_changes(change)
        result = self._result(trace, writes)
        if result or change or announced:
            ended = replace(self._kept, acts=acts, change=with_held, trace=trace, result=result)
            accounts.kept.save(ended, must_be_durable=not live.run.watcher.is_async)

    def handed_off(self) -> None:
        """The task has ended its subgraph. The trace of the task around it has its real acts."""
        if self._kept.acts:
            self._accounts.kept.save(
                KeptTask(self._kept.id, self._kept.name), must_be_durable=False
            )
        self._note_changes(OutsideChange())

    def _note_changes(self, change: OutsideChange) -> OutsideChange:
        """Tell later tasks of `change` and of the held writes. Returns both together."""
        accounts, name = self._accounts, self._live.name
        held = frozenset(write.key for write in self._stores.writes if write.is_a_change)
        if held:
            accounts.stores.writers.append((name, self._replaced))
        both = change | OutsideChange(held)
        accounts.outside.add(name, both, is_new=True)
        return both

    def _result(self, trace: Trace, writes: Sequence[names.Write]) -> KeptResult | None:
        accounts, live = self._accounts, self._live
        outcome = live.run.step.results[live.task.id]
        if not outcome.finished or not self._can_be_reused(writes):
            return None
        consulted = outcome.note.consulted
        conditions = conditions_of(live, trace, accounts.matcher.outputs.digest_of(consulted))
        if conditions is None or live.inputs.digest is None:
            return None
        own = [list(write) for write in writes[: len(writes) - outcome.note.routed]]
        held = [write.fields() for write in self._stores.writes]
        try:
            packed = accounts.stale.codec.dumps([own, held])
        except Exception:  # A serializer may raise anything. The run itself reports it.
            return None
        return KeptResult(conditions, live.inputs, consulted, (packed.tag, packed.data))

    def _can_be_reused(self, writes: Sequence[names.Write]) -> bool:
        """Whether its writes are all that the task has contributed to the new branch."""
        live, channels = self._live, {channel for channel, _ in writes}
        obstacles = (
            live.has_inner_tasks,
            self.tools_served,
            self._stores.has_written_elsewhere,
            not channels.isdisjoint(names.CONTROL),
            not channels.isdisjoint(live.step.layout.untracked_keys),
            self._accounts.stale.changes.changes_its_input(live.name),
        )
        return not any(obstacles)


def _identity(act: Act) -> tuple[Any, ...]:
    """What stays the same of an act when a new trace takes it over."""
    return act.kind, act.description, act.tools
