"""Finding, for a task of the repair, the recorded result that can stand in for it."""

from __future__ import annotations

from collections.abc import Iterable

from ..._langgraph import names, tool_nodes
from ..._langgraph.routing import has_routers
from ...capture import NodeCapture
from ...runs.trace.model import ActKind
from ..history import RecordedStep, RecordedTask
from ..node_names import is_review_gate, listing
from ..side_effects.outside import OutsideChanges
from ..stale_run import StaleRun
from .consulted_outputs import ConsultedOutputs
from .live_task import LiveTask, TasksByInputs


class ResultMatcher:
    """The recorded results. Each stands in once: a node that runs twice alike may well differ.

    Attributes:
        reused: The recorded tasks that have stood in, with those inside them.
        drawn_on: The recorded tasks that have answered a tool call, and so cannot stand in whole.
        outputs: What the repair's tasks have given, for those that read it with `saver.output`.
    """

    def __init__(self, stale: StaleRun, outside: OutsideChanges) -> None:
        self._stale = stale
        self._outside = outside
        self.reused: set[RecordedTask] = set()
        self.drawn_on: set[RecordedTask] = set()
        finished = stale.finished_tasks
        self._finished = TasksByInputs(finished)
        self._usable = TasksByInputs(task for task in finished if not stale.why_unusable(task))
        self._predecessors: dict[LiveTask, RecordedTask | None] = {}
        self._replaced: set[RecordedTask] = set()
        self._beside: dict[RecordedStep, list[RecordedTask]] = {}
        self.outputs = ConsultedOutputs(stale, self._finished)

    def take(self, live: LiveTask) -> RecordedTask | None:
        """Use up a recorded result that fits the task, if there is one."""
        candidates = self._usable.like(live)
        for recorded in candidates:
            if self._is_free(recorded) and not self._objection(live, recorded):
                candidates.remove(recorded)
                self.reused.update(recorded.with_inner_tasks())
                return recorded
        return None

    def with_the_calls_of(self, live: LiveTask) -> list[RecordedTask]:
        """For a `ToolNode`'s task, the results for its calls that are still to be had."""
        if tool_nodes.tools_of(live.task) is None:
            return []
        return list(filter(self._is_free, self._usable.like(live)))

    def _is_free(self, recorded: RecordedTask) -> bool:
        return recorded not in self.reused and recorded not in self.drawn_on

    def predecessor(self, live: LiveTask) -> RecordedTask | None:
        """The finished task in whose place `live` runs: one with its inputs, or else the next."""

        def first_free(tasks: Iterable[RecordedTask]) -> RecordedTask | None:
            free = (one for one in tasks if one not in self.reused and one not in self._replaced)
            return next(free, None)

        if live not in self._predecessors:
            found = first_free(self._finished.like(live))
            if found is None:
                found = first_free(self._finished.named(live.name))
            if found is not None:
                self._replaced.add(found)
            self._predecessors[live] = found
        return self._predecessors[live]

    def why_it_runs(self, live: LiveTask) -> str:
        """Why no result stands in for the task."""
        earlier = self._finished.named(live.name)
        recorded = next((task for task in earlier if task not in self.reused), None)
        if recorded is None:
            if earlier:
                return "it runs more often than it did"
            if live.name in self._stale.changes.first_step:
                return "its earlier result is not stored"
            return "it has no result on record"
        reason = self._stale.why_unusable(recorded)
        if reason:
            return reason
        if live.has_the_inputs_of(recorded):
            return self._objection(live, recorded) or "its result was used already"
        if live.is_call or live.is_sent:
            return "its arguments changed"
        keys = list(filter(names.is_state_key, live.step.differing(recorded.step, live.reads)))
        if keys:
            return f"it reads {listing(keys)}, which changed"
        return "its input changed"

    # What speaks against a result whose code and inputs look unchanged

    def _objection(self, live: LiveTask, recorded: RecordedTask) -> str | None:
        rules = (
            self._why_unchecked,
            self._why_asked_again,
            self._why_reads_otherwise,
            self._why_leads_nowhere,
        )
        for rule in rules:
            reason = rule(live, recorded)
            if reason:
                return reason
        return None

    def _why_unchecked(self, live: LiveTask, recorded: RecordedTask) -> str | None:
        """Compare the code here, where the thread's check could not."""
        changes = self._stale.changes
        if live.name in changes.nodes and live.is_checked_against(recorded):
            return None
        if not self._stale.has_the_code_of(live.capture, recorded):
            return "it changed, or cannot be compared"
        if recorded.outer and changes.is_invalidated(recorded.outer):
            return "it was invalidated"
        return None

    def _why_asked_again(self, live: LiveTask, recorded: RecordedTask) -> str | None:
        if not recorded.was_approved or _is_an_approved_act(live, recorded):
            return None
        if not self.answer_stands(live, recorded):
            return "its answer was given to another state, so it asks again"
        return None

    def _why_reads_otherwise(self, live: LiveTask, recorded: RecordedTask) -> str | None:
        reason = self._outside.why_affected(recorded)
        if reason:
            return reason
        consulted = self.outputs.changed_for(recorded)
        if consulted:
            return f"it reads the output of {listing(consulted)}, which changed"
        if live.is_call:
            return None
        untracked = live.untracked_reads(recorded)
        if untracked:
            return f"it reads {listing(untracked)}, which is never stored"
        if live.managed_reads and live.step.position != recorded.step.position:
            return f"it reads {listing(live.managed_reads)}, and now comes at another step"
        return self._stale.why_reads_a_new_reducer(recorded, live.reads)

    @staticmethod
    def _why_leads_nowhere(live: LiveTask, recorded: RecordedTask) -> str | None:
        nodes = live.run.watcher.loop.nodes
        lost = [name for name in recorded.destinations(with_routers=False) if name not in nodes]
        if lost:
            return f"it went to {listing(lost)}, which is gone"
        return None

    # Answers

    def answer_stands(self, live: LiveTask, recorded: RecordedTask) -> bool:
        """Whether all that the approver saw, and all that later nodes read, is as it was."""
        # What a person looked at outside the state, such as a draft behind its key, is not known.
        if self._outside.has_changed:
            return False
        return self._sees_the_same(live, recorded, self._shows_all(recorded, live.capture))

    def take_review(self, live: LiveTask) -> RecordedTask | None:
        """Use up a past review of the very tool calls that LangChain's review step now has.

        Such a review decides on its calls and nothing else, and the run has carried it out. To
        ask again because the model's words differ would orphan what the tools did.
        """
        if not is_review_gate(live.name) or self._outside.has_changed:
            return None
        calls = live.step.digest_of(live.calls_of(None))
        unused = filter(self._is_free, self._finished.named(live.name))
        for recorded in filter(_is_carried_out, unused):
            if self._stale.why_outdated(recorded) or self._why_unchecked(live, recorded):
                continue
            if calls.equals(live.step.digest_of(live.calls_of(recorded))):
                self.reused.add(recorded)
                return recorded
        return None

    def _shows_all(self, recorded: RecordedTask, node: NodeCapture | None) -> bool:
        """Where the node that asks reads no key by name, a person goes by the whole state."""
        changes = self._stale.changes
        if recorded.passed_a_breakpoint:
            return True
        if not changes.is_bare_subgraph(recorded.name):
            return node is None or not node.reads
        inner = (task for run in recorded.subgraphs for task in run.tasks() if task.was_answered)
        return any(self._shows_all(task, changes.nodes.get(task.name)) for task in inner)

    def _sees_the_same(self, live: LiveTask, recorded: RecordedTask, whole_state: bool) -> bool:
        keys = None if live.is_call else live.approves(whole_state)
        for other in self._results_beside(recorded.step):  # These were in view too.
            is_in_view = keys is None or not keys.isdisjoint(other.keys_written())
            if is_in_view and other not in self.reused:
                return False
        if not live.sees_the_same_as(recorded, whole_state):
            return False
        if live.is_call or live.outer is None or recorded.outer is None:
            return True
        return self._sees_the_same(live.outer, recorded.outer, whole_state)

    def _results_beside(self, step: RecordedStep) -> list[RecordedTask]:
        if step not in self._beside:
            unasked = (task for task in step.tasks if not task.was_approved)
            self._beside[step] = [task for task in unasked if task.keys_written()]
        return self._beside[step]

    # Routers

    def needs_rerouting(self, live: LiveTask, recorded: RecordedTask) -> bool:
        """Whether a reused task's edges and routers must run, in place of what they wrote."""
        loop = live.run.watcher.loop
        if live.is_call or live.capture is None:
            return False
        if recorded.name in self._stale.changes.rerouted or not live.is_checked_against(recorded):
            return True
        triggers = filter(names.is_trigger, recorded.channels_written())
        if any(channel not in loop.channels for channel in triggers):
            return True
        if any(node not in loop.nodes for node in recorded.destinations()):
            return True
        if not has_routers(loop.nodes[live.task.name]):
            return False
        return not live.step.equals(recorded.step, live.capture.route_reads)


def _is_an_approved_act(live: LiveTask, recorded: RecordedTask) -> bool:
    """Whether it is a tool call that asked and then acted. Its answer has been spent on that."""
    if recorded.trace is None or recorded.has_inner_tasks or not tool_nodes.tools_of(live.task):
        return False
    return any(act.answers and act.kind != ActKind.TOOL for act in recorded.trace.acts)


def _is_carried_out(review: RecordedTask) -> bool:
    """Whether a review of tool calls was answered, and the agent has gone on to the next turn."""
    if not review.took_an_answer or review.trace is None:
        return False
    later = (task for task in review.step.run.tasks() if task.step.position > review.step.position)
    return any(task.result and task.node in ("model", "tools") for task in later)
