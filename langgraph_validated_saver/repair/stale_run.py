"""All that is known of a thread before it is repaired."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from langgraph.constants import START

from .._langgraph import names
from ..storage.codec import Codec
from ..validation.record import Record, RunFlag, Use, UseFlag
from .changes import NodeChanges, is_entry, reason
from .history import RecordedRun, RecordedStep, RecordedTask
from .pruned_start import RebuiltStart
from .side_effects.questions import QuestionAnalysis


class _SameInput:
    def __repr__(self) -> str:
        return "<the run's own input>"


SAME_INPUT: Any = _SameInput()


@dataclass
class StaleRun:
    verdict: NodeChanges
    # From the step at which the repair begins to the thread's head.
    past: RecordedRun
    input: Any
    # The checkpoint to fork, or None where new input replaces the thread's first run.
    base_id: str | None
    # Whether `past` holds every step that the repair replaces.
    is_whole: bool
    # Where each subgraph with checkpointer=True stood at the base. "" is before its first run.
    subgraph_starts: dict[str, str]
    codec: Codec
    # Whether a person had approved anything before the base.
    was_approved: bool = True
    # The nodes with side effects that ran after the checkpoint which the caller named.
    left_behind: Sequence[str] = ()
    # The base, where that was pruned and has to be made anew.
    salvage: RebuiltStart | None = None

    @property
    def head(self) -> RecordedStep:
        return self.past.steps[-1]

    @cached_property
    def recorded(self) -> list[RecordedTask]:
        return list(self.past.everything())

    @cached_property
    def askers(self) -> QuestionAnalysis:
        return QuestionAnalysis(self.verdict)

    @cached_property
    def _with_results(self) -> set[str]:
        return {task.name for task in self.recorded if task.result}

    @cached_property
    def _migrated_at(self) -> str:
        marked = (s for s in self.past.steps if s.record and s.record.marks & RunFlag.MIGRATED)
        return max((step.stored.row.id for step in marked), default="")

    @property
    def has_work(self) -> bool:
        # The root graph's check cannot see into a subgraph that is built inside a node.
        unseen = self.is_whole and any(map(self.is_built_inside, self.recorded))
        return self.verdict.report.stale or self.input is not SAME_INPUT or unseen

    def askers_off_record(self) -> list[str]:
        """The nodes that may have acted on an answer, in steps which are not stored."""
        verdict, record = self.verdict, self.verdict.record
        if self.is_whole or not (record and record.marks & RunFlag.APPROVED):
            return []
        unknown = (name for name in verdict.ran if name not in self._with_results)
        return [n for n in unknown if not verdict.allows(n) and self.askers.acted_off_record(n)]

    def was_asking(self, before_edits: bool) -> bool:
        """Whether a question was open at the head, or until update_state dropped its task."""
        if self.head.record and self.head.record.marks & RunFlag.UNASKED:
            return True
        edited = takewhile(lambda step: before_edits and step.is_dropped, self.past.steps[-2::-1])
        channels = (key for step in edited for row in step.stored.writes for key, _ in row.slots)
        return any(task.asks for task in self.head.tasks) or names.INTERRUPT in channels

    def routes_changed(self, name: str) -> bool:
        node, then = self.verdict.nodes.get(name), self.verdict.old_routes.get(name)
        return name in self.verdict.rerouted or not node or node.routes.digest != then

    @cached_property
    def dropped_input(self) -> list[str]:
        """The keys of the run's input that would be lost if it were taken in again."""
        entries = (task for task in self.past.steps[0].tasks if task.name == START)
        given = {key for task in entries for key in task.keys_written()}
        known = self.verdict.current.graph.channels
        return sorted(given - known.keys()) if self.input is SAME_INPUT else []

    def is_built_inside(self, task: RecordedTask) -> bool:
        return task.step.record is not None and task.step.record.level is None

    def why_unusable(self, task: RecordedTask) -> str | None:
        """Why the task cannot answer from the record as a whole, whatever its inputs."""
        verdict = self.verdict
        if why := self.why_outdated(task):
            return why
        for inner in task.within():
            if any(line.is_persistent for line in inner.subgraphs):
                return "its subgraph keeps state from one run to the next"
            if inner is not task and (self.why_outdated(inner) or inner.name in verdict.rerouted):
                return f"{_without_entry(inner.name)} changed"
        for name, changes in verdict.changed.items():
            if name.startswith(f"{task.name}/") and name not in self._with_results:
                return f"{name}: {reason(changes)}"
        return None

    def why_outdated(self, task: RecordedTask) -> str | None:
        if why := self.verdict.why_changed(task):
            return why
        if not task.result:
            return None
        if not task.result.note.fingerprint:
            return "its result has no fingerprint"
        root_id = task.result.root_id or task.step.stored.row.id
        known = self.verdict.is_stamped_current(task) or self.is_built_inside(task)
        if root_id < self._migrated_at and not known:
            return "its result is from before the state was migrated"
        if any(change.kind == "class" for change in self.verdict.report.changes):
            blobs, codec = task.step.stored.blobs, self.codec
            if any(codec.misfits(*blobs.packed(slot)[:2]) for _, slot in task.result.slots):
                return "its result holds an object that cannot be rebuilt"
        return None

    def vouched_for(self, base: Record) -> Record:
        """All that went into the base is valid, or has been accepted since, perhaps renamed."""
        head, first = self.verdict.record, self.past.steps[0].stored.step
        if head and self.input is SAME_INPUT:
            known = {path for path, _ in base.uses}
            renamed = {
                key: Use(use.step, UseFlag.SETTLED | use.flags & UseFlag.SIDE_EFFECTS)
                for key, use in head.uses.items()
                if use.step <= first and key[0] not in known
            }
            base = replace(base, uses={**base.uses, **renamed})
        # The head knows under which context they were made, or accepted.
        ambients = {path: source.ambient for path, source in (head.uses if head else ())}
        now = self.verdict.current.source
        valid = base.adopted(now).marked(head.marks & RunFlag.CONTEXT_UNSEEN if head else 0)
        valid = valid.unmarked(RunFlag.UNASKED | (0 if self.was_approved else RunFlag.APPROVED))
        return valid.moved(lambda path, _: (path, now._replace(ambient=ambients.get(path, b""))))


def _without_entry(name: str) -> str:
    return "its subgraph's entry" if is_entry(name) else name
