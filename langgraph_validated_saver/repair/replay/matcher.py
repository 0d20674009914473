"""Finding, for a task of the repair, the recorded result that can stand in for it."""

from __future__ import annotations

from collections.abc import Iterable

from ..._langgraph import names, tool_nodes
from ..._langgraph.routing import has_routers
from ..history import RecordedTask
from ..node_names import is_review_gate, listing
from ..side_effects.outside import OutsideChanges
from ..stale_run import StaleRun
from .consulted_outputs import ConsultedOutputs
from .live_task import LiveTask, TasksByInputs
from .standing_answers import StandingAnswers, is_an_approved_act, is_carried_out


class ResultMatcher:
    """The recorded results. Each stands in once: a node that runs twice alike may well differ.

    Attributes:
        reused: The recorded tasks that have stood in, with those inside them.
        drawn_on: The recorded tasks that have answered a tool call, and so cannot stand in whole.
        answers: Says which answers carry over.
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
        self.answers = StandingAnswers(stale.changes, outside, self.reused)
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
        if not recorded.was_approved or is_an_approved_act(live, recorded):
            return None
        if not self.answers.stands(live, recorded):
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

    # Reviews of tool calls

    def take_review(self, live: LiveTask) -> RecordedTask | None:
        """Use up a past review of the very tool calls that LangChain's review step now has.

        Such a review decides on its calls and nothing else, and the run has carried it out. To
        ask again because the model's words differ would orphan what the tools did.
        """
        if not is_review_gate(live.name) or self._outside.has_changed:
            return None
        if self._stale.side_effects.is_allowed(live.name):  # The caller wants it asked again.
            return None
        calls = live.step.digest_of(live.calls_of(None))
        unused = filter(self._is_free, self._finished.named(live.name))
        for recorded in filter(is_carried_out, unused):
            if self._stale.why_outdated(recorded) or self._why_unchecked(live, recorded):
                continue
            if calls.equals(live.step.digest_of(live.calls_of(recorded))):
                self.reused.add(recorded)
                return recorded
        return None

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
