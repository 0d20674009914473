"""When a person's answer carries over to the new branch: never to what they did not see."""

from __future__ import annotations

from collections.abc import Container

from ..._langgraph import tool_nodes
from ...capture import NodeCapture
from ...runs.trace.model import ActKind
from ..changes import NodeChanges
from ..history import RecordedStep, RecordedTask
from ..side_effects.outside import OutsideChanges
from .live_task import LiveTask


class StandingAnswers:
    """Compares what an approver saw with what a task of the repair would show.

    Args:
        reused: The recorded tasks that have stood in so far. It grows as the repair goes on.
    """

    def __init__(
        self, changes: NodeChanges, outside: OutsideChanges, reused: Container[RecordedTask]
    ) -> None:
        self._changes = changes
        self._outside = outside
        self._reused = reused
        self._beside: dict[RecordedStep, list[RecordedTask]] = {}

    def stands(self, live: LiveTask, recorded: RecordedTask) -> bool:
        """Whether all that the approver saw, and all that later nodes read, is as it was."""
        # What a person looked at outside the state, such as a draft behind its key, is not known.
        if self._outside.has_changed:
            return False
        return self._sees_the_same(live, recorded, self._shows_all(recorded, live.capture))

    def _shows_all(self, recorded: RecordedTask, node: NodeCapture | None) -> bool:
        """Where the node that asks reads no key by name, a person goes by the whole state."""
        if recorded.passed_a_breakpoint:
            return True
        if not self._changes.is_bare_subgraph(recorded.name):
            return node is None or not node.reads
        inner = (task for run in recorded.subgraphs for task in run.tasks() if task.was_answered)
        return any(self._shows_all(task, self._changes.nodes.get(task.name)) for task in inner)

    def _sees_the_same(self, live: LiveTask, recorded: RecordedTask, whole_state: bool) -> bool:
        keys = None if live.is_call else live.approves(whole_state)
        for other in self._results_beside(recorded.step):
            was_in_view = keys is None or not keys.isdisjoint(other.keys_written())
            if was_in_view and other not in self._reused:
                return False
        if not live.sees_the_same_as(recorded, whole_state):
            return False
        if live.is_call or live.outer is None or recorded.outer is None:
            return True
        return self._sees_the_same(live.outer, recorded.outer, whole_state)

    def _results_beside(self, step: RecordedStep) -> list[RecordedTask]:
        """The parallel tasks whose updates the approver saw too."""
        if step not in self._beside:
            unasked = (task for task in step.tasks if not task.was_approved)
            self._beside[step] = [task for task in unasked if task.keys_written()]
        return self._beside[step]


def is_an_approved_act(live: LiveTask, recorded: RecordedTask) -> bool:
    """Whether it is a tool call that asked and then acted. Its answer has been spent on that."""
    if recorded.trace is None or recorded.has_inner_tasks:
        return False
    if tool_nodes.tools_of(live.task) is None:
        return False
    after_an_answer = {act.kind for act in recorded.trace.acts if act.answers}
    return bool(after_an_answer - {ActKind.TOOL})


def is_carried_out(review: RecordedTask) -> bool:
    """Whether a review of tool calls was answered, and the agent has gone on from there."""
    if not review.took_an_answer or review.trace is None:
        return False
    later = (task for task in review.step.run.tasks() if task.step.position > review.step.position)
    return any(task.node in ("model", "tools") for task in later if task.result)
