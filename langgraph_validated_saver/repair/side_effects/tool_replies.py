"""Answering a repair's tool calls from the recorded run's traces."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from langgraph.types import Command

from ..._langgraph import tool_nodes
from ...runs.trace.model import Act, CallKind, Reply, Request, Trace
from ...runs.trace.replies import Replies
from ..history import RecordedTask
from ..replay.live_task import LiveTask
from ..replay.matcher import ResultMatcher
from ..stale_run import StaleRun
from .outside import OutsideChanges


class _RecordedCall(NamedTuple):
    """A call of a tool, by its index in its task's trace."""

    task: RecordedTask
    trace: Trace
    index_in_trace: int


class ToolReplies:
    """The recorded tool calls of each node. Each answers one call with the same arguments."""

    def __init__(self, stale: StaleRun, matcher: ResultMatcher, outside: OutsideChanges) -> None:
        self._stale = stale
        self._matcher = matcher
        self._outside = outside
        # By node and by the digest of a request: the exact one, and the one without times and ids.
        self._calls: dict[tuple[str, bytes], list[_RecordedCall]] = defaultdict(list)
        # The indexes of each task's calls that have answered, with the calls inside those.
        self._used: dict[RecordedTask, set[int]] = defaultdict(set)
        self._tools_used: dict[RecordedTask, set[str]] = defaultdict(set)
        for task in stale.tasks:
            # The tasks that ran inside a tool would be missing from the new branch.
            if task.trace and not task.has_inner_tasks:
                self._add(task, task.trace)

    def _add(self, task: RecordedTask, trace: Trace) -> None:
        for index, call in enumerate(trace.calls):
            if call.kind == CallKind.TOOL:
                for digest in filter(None, (call.request, call.timeless_request)):
                    self._calls[task.name, digest].append(_RecordedCall(task, trace, index))

    def take(self, live: LiveTask, request: Request) -> Reply | str:
        """The recorded reply to a call of a tool, or else why there is none."""
        if self._stale.changes.has_tool_changed(live.name, request.name):
            return "it has changed"
        reason = "it is called with other arguments, or once more"
        for digest in filter(None, (request.digest, request.timeless_digest)):
            for recorded in self._calls.get((live.name, digest), ()):
                if not self._is_free(recorded):
                    continue
                found = self._objection(live, request, recorded) or self._use(recorded)
                if isinstance(found, Reply):
                    return found
                reason = found
        return reason

    def _is_free(self, recorded: _RecordedCall) -> bool:
        is_used = recorded.index_in_trace in self._used[recorded.task]
        return not is_used and recorded.task not in self._matcher.reused

    def _objection(self, live: LiveTask, request: Request, recorded: _RecordedCall) -> str | None:
        task = recorded.task
        if self._stale.changes.is_invalidated(task):
            return "it was invalidated"
        if not live.is_checked_against(task) and not self._stale.has_the_code_of(
            live.capture, task
        ):
            return "it has changed, or cannot be compared"
        if task.was_answered:  # Its reply may rest on an answer that is asked for again.
            return "it had asked a question"
        if live.takes_state(request.callee) and not live.step.equals(task.step):
            return "it reads the state, which changed"
        return self._outside.why_affected(task)

    def _use(self, recorded: _RecordedCall) -> Reply | str:
        task, trace, index = recorded
        pool = Replies(self._stale.codec)
        pool.add(trace, task.writes())
        call = pool.unused()[index]
        reply = pool.reply_of(call)
        if reply is None:
            return "its reply is not on record, as it would be under record=True"
        if self._wrote_beside_its_reply(task, reply):
            return "it also wrote to the state"
        tool = call.call.name
        self._used[task].update(call.inner_calls())
        self._tools_used[task].add(tool)
        self._matcher.drawn_on.add(task)
        unplaced = (act for act in trace.acts if act.call is None and act.tools[:1] == (tool,))
        return reply._replace(acts=(*reply.acts, *unplaced))

    def _wrote_beside_its_reply(self, task: RecordedTask, reply: Reply) -> bool:
        """A deep agent's tools write files to the state directly, which no reply can repeat."""
        if isinstance(reply.value, Command) or len(task.keys_written()) < 2:
            return False
        return tool_nodes.is_tool_node(self._stale.changes.runnable_of(task.name))

    def has_served(self, task: RecordedTask, act: Act) -> bool:
        """Whether a recorded act lies in a call that has answered one of the repair's."""
        if act.call is not None:
            return act.call in self._used[task]
        # It is from an earlier attempt, or was only assumed.
        return bool(act.tools) and act.tools[0] in self._tools_used[task]

    def has_served_all_store_calls(self, task: RecordedTask, trace: Trace) -> bool:
        """Whether the task used the Store only inside calls that have answered."""
        calls = {index for index, call in enumerate(trace.calls) if call.kind == CallKind.STORE}
        return bool(calls) and calls <= self._used[task]
