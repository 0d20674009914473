"""All that is known of a thread before it is repaired, and which of its results are usable."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from langgraph.constants import START

from .._langgraph import names, steering
from ..capture import Capture, NodeCapture
from ..compare import compare, mentions
from ..storage.codec import Codec
from ..validation.record import Record, RunFlag, Use, UseFlag
from .changes import NodeChanges, describe_changes
from .edits import Edit, edits_in
from .history import RecordedRun, RecordedStep, RecordedTask
from .node_names import is_entry, listing
from .pruned_start import RebuiltStart
from .side_effects.evidence import SideEffect, SideEffects


class _SameInput:
    """The default of `input=`. It is a class so that a signature shows what it means."""

    def __repr__(self) -> str:
        return "<the run's own input>"


SAME_INPUT: Any = _SameInput()


@dataclass(frozen=True)
class Base:
    """The checkpoint from which a repair goes forward, and what had happened before it.

    Attributes:
        checkpoint_id: None where new input replaces the thread's first run.
        subgraph_checkpoints: Where each subgraph with checkpointer=True stood, by namespace.
            "" means before its first run.
        follows_approval: Whether a person had approved anything in the run by then.
        steps_used: How much of its `recursion_limit` the call that got there had used.
        rebuilt: The checkpoint itself, where it was pruned and had to be made anew.
    """

    checkpoint_id: str | None
    subgraph_checkpoints: Mapping[str, str]
    follows_approval: bool = True
    steps_used: int = 0
    rebuilt: RebuiltStart | None = None


@dataclass(frozen=True)
class StaleRun:
    """The run that is to be repaired. It holds no connection, and nothing changes it.

    Attributes:
        changes: How the graph at hand differs from the one that made the run.
        side_effects: Which of the run's tasks acted.
        history: The run, from the step at which the repair begins to the thread's head.
        is_complete: Whether `history` holds every step that the repair replaces. It does not
            after pruning, or under durability="exit".
        base: Where the repair begins.
        input: The new input, or `SAME_INPUT`.
        inner_bodies: The code of the subgraphs' nodes, by the fingerprint on their results.
        left_behind: The nodes that acted after the checkpoint which the caller named.
    """

    changes: NodeChanges
    side_effects: SideEffects
    history: RecordedRun
    is_complete: bool
    base: Base
    input: Any
    codec: Codec
    inner_bodies: Mapping[bytes, Capture]
    left_behind: Sequence[str] = ()

    @property
    def thread_id(self) -> str:
        return self.changes.report.thread_id

    @property
    def head(self) -> RecordedStep:
        return self.history.steps[-1]

    @property
    def has_new_input(self) -> bool:
        return self.input is not SAME_INPUT

    @cached_property
    def tasks(self) -> list[RecordedTask]:
        """Every task of `history`, those of subgraphs and calls included."""
        return list(self.history.all_tasks())

    @cached_property
    def finished_tasks(self) -> list[RecordedTask]:
        return [task for task in self.tasks if task.result]

    @cached_property
    def _runs_by_prefix(self) -> dict[str, list[RecordedRun]]:
        found = defaultdict(list)
        for run in self.history.all_runs():
            found[run.prefix].append(run)
        return dict(found)

    def runs_with_prefix(self, prefix: str) -> list[RecordedRun]:
        """The recorded runs of one subgraph, or with "" that of the root graph."""
        return self._runs_by_prefix.get(prefix, [])

    @cached_property
    def _nodes_with_results(self) -> set[str]:
        return {task.name for task in self.finished_tasks}

    @cached_property
    def has_work(self) -> bool:
        """Whether there is anything to repair, or to find out by running."""
        if self.changes.report.stale or self.has_new_input:
            return True
        # The root graph's check cannot see into a subgraph that is built inside a node.
        return self.is_complete and any(task.step.is_built_inside_a_node for task in self.tasks)

    @cached_property
    def _edits_by_step(self) -> dict[RecordedStep, list[Edit]]:
        found = defaultdict(list)
        for run in self.history.all_runs():
            for edit in edits_in(run, self.base.checkpoint_id):
                found[edit.step].append(edit)
        return dict(found)

    @property
    def edits(self) -> list[Edit]:
        """The edits that people made in `history`, those in subgraphs included."""
        return [edit for edits in self._edits_by_step.values() for edit in edits]

    def edits_at(self, step: RecordedStep) -> list[Edit]:
        """The edits of one step's checkpoint."""
        return self._edits_by_step.get(step, [])

    @cached_property
    def _tools_by_node(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for task in self.finished_tasks:
            if task.trace:
                found[task.name].update(task.trace.tools)
        return dict(found)

    def tools_called(self, node: str) -> set[str]:
        """The tools that the node's finished tasks called."""
        return self._tools_by_node.get(node, set())

    @cached_property
    def unrecorded_effects(self) -> list[SideEffect]:
        """The side effects, other than allowed ones, of steps which may not be stored."""
        if self.is_complete:
            return []
        by_node = self.side_effects.by_the_record.values()
        return self.side_effects.guarded(effect for effects in by_node for effect in effects)

    @cached_property
    def unrecorded_askers(self) -> list[str]:
        """The nodes that may have acted on an answer, in steps which are not stored."""
        record = self.changes.record
        if self.is_complete or record is None or not record.marks & RunFlag.APPROVED:
            return []
        unrecorded = self.changes.first_step.keys() - self._nodes_with_results
        guarded = (name for name in sorted(unrecorded) if not self.side_effects.is_allowed(name))
        return list(filter(self.side_effects.questions.may_have_acted_on_answer, guarded))

    @cached_property
    def was_asking(self) -> bool:
        """Whether someone may have a question of the head open."""
        return self.head.has_flag(RunFlag.UNASKED) or any(t.is_asking for t in self.head.tasks)

    @cached_property
    def was_asking_before_edits(self) -> bool:
        """The same, or whether a question was open until `update_state` dropped its task."""
        edited = takewhile(lambda step: step.is_dropped, self.history.steps[-2::-1])
        rows = (row for step in edited for row in step.stored.writes)
        channels = {channel for row in rows for channel, _ in row.slots}
        return self.was_asking or names.INTERRUPT in channels

    @cached_property
    def dropped_input_keys(self) -> list[str]:
        """The keys of the run's input that would be lost if it were taken in again."""
        if self.has_new_input:
            return []
        entries = (task for task in self.history.steps[0].tasks if task.name == START)
        given = {key for task in entries for key in task.keys_written()}
        return sorted(given - self.changes.current.graph.channels.keys())

    @cached_property
    def last_migration(self) -> RecordedStep | None:
        """The latest step whose state was rewritten by a `migrate` function."""
        steps = reversed(self.history.steps)
        return next((step for step in steps if step.has_flag(RunFlag.MIGRATED)), None)

    def has_the_code_of(self, node: NodeCapture | None, task: RecordedTask) -> bool:
        """Whether a node is as good as the one that made a result in a subgraph."""
        old = self.inner_bodies.get(task.note.fingerprint)
        if node is None or old is None:
            return task.was_made_by(node)
        return not compare(old, node.body)

    # Which results can be reused. Each method gives the reason against it, or None.

    def why_unusable(self, task: RecordedTask) -> str | None:
        """Why the task cannot be reused as a whole, whatever its inputs."""
        for rule in (self.why_outdated, self._why_not_in_the_record, self._why_outdated_inside):
            reason = rule(task)
            if reason:
                return reason
        return None

    def why_outdated(self, task: RecordedTask) -> str | None:
        """Why the task's own result is not one that the code at hand would give."""
        if self.changes.is_invalidated(task):
            return "it was invalidated"
        reason = self.changes.why_changed(task)
        if reason or task.result is None:
            return reason
        if not task.note.fingerprint:
            return "its result has no fingerprint"
        if self._predates_a_migration(task):
            return "its result is from before the state was migrated"
        if self._has_class_changes:
            blobs = task.step.stored.blobs
            packed = (blobs.packed(slot) for _, slot in task.result.slots)
            if any(self.codec.misfits(value.tag, value.data) for value in packed):
                return "its result holds an object that cannot be rebuilt"
        return None

    @cached_property
    def _has_class_changes(self) -> bool:
        return any(change.kind == "class" for change in self.changes.report.changes)

    def _predates_a_migration(self, task: RecordedTask) -> bool:
        """A result that was accepted along with a migration is in the state's old form."""
        if task.result is None or self.changes.is_of_current_code(task):
            return False
        if self.last_migration is None or task.step.is_built_inside_a_node:
            return False
        root_id = task.result.root_id or task.step.stored.row.id
        return root_id < self.last_migration.stored.row.id

    def _why_not_in_the_record(self, task: RecordedTask) -> str | None:
        """Why the task's stored writes may not be all that it did to the state."""
        if task.result is None:
            return None
        for one in task.with_inner_tasks():
            if self.changes.changes_its_input(one.name):
                return "it changes its input in place"
        for key in self._untracked_keys(task.step.run.prefix):
            if task.step.changed_channel(key) and self._may_have_written(task, key):
                return f"it wrote {key}, which is never stored"
        return None

    def _untracked_keys(self, prefix: str) -> list[str]:
        if prefix not in self._untracked_by_prefix:
            graph = self.changes.graph_at(prefix)
            self._untracked_by_prefix[prefix] = steering.untracked_keys(graph) if graph else []
        return self._untracked_by_prefix[prefix]

    @cached_property
    def _untracked_by_prefix(self) -> dict[str, list[str]]:
        return {}

    def _may_have_written(self, task: RecordedTask, key: str) -> bool:
        """Nothing records which task of a step wrote an untracked key, so its code has to tell."""
        nodes = self.changes.nodes
        known = (other for other in task.step.tasks if other.name in nodes)
        suspects = [other for other in known if mentions(nodes[other.name].body, key)]
        return task in suspects or not suspects

    def _why_outdated_inside(self, task: RecordedTask) -> str | None:
        changes = self.changes
        for one in task.with_inner_tasks():
            if any(run.is_persistent for run in one.subgraphs):
                return "its subgraph keeps state from one run to the next"
            if one is not task and (self.why_outdated(one) or one.name in changes.rerouted):
                return (
                    "its subgraph's entry changed" if is_entry(one.name) else f"{one.name} changed"
                )
        # An inner node may have run without leaving a result, as one that hands off does.
        for name in self._changed_without_results:
            if name.startswith(f"{task.name}/"):
                return f"{name}: {describe_changes(changes.changed[name])}"
        return None

    @cached_property
    def _changed_without_results(self) -> list[str]:
        return [name for name in self.changes.changed if name not in self._nodes_with_results]

    def why_reads_a_new_reducer(
        self, task: RecordedTask, keys: frozenset[str] | None
    ) -> str | None:
        """A delta channel's old value is rebuilt by its new reducer, so it cannot be compared."""
        rebuilt = self._keys_with_new_reducers - task.step.stored.row.slots.keys()
        if keys is not None:
            rebuilt &= keys
        if rebuilt:
            return f"the reducer of {listing(sorted(rebuilt))} changed"
        return None

    @cached_property
    def _keys_with_new_reducers(self) -> set[str]:
        return self.changes.keys_with_new_reducers()

    def record_to_begin_with(self, base: Record) -> Record:
        """The base's record, filed under the graph at hand.

        All that went into the base is valid, or has been accepted since. The head's record knows
        what the base's cannot: the names that an accept has given its nodes, and the context under
        which each was accepted.
        """
        now = self.changes.current.source
        head = self.changes.record or Record(now)
        if not self.has_new_input:
            base = replace(base, uses={**base.uses, **self._renamed_uses(base, head)})
        record = base.adopted(now).marked(head.marks & RunFlag.CONTEXT_UNSEEN)
        record = record.unmarked(RunFlag.UNASKED)
        if not self.base.follows_approval:
            record = record.unmarked(RunFlag.APPROVED)
        contexts = {path: source.ambient for path, source in head.uses}
        return record.moved(lambda path, _: (path, now._replace(ambient=contexts.get(path, b""))))

    def _renamed_uses(self, base: Record, head: Record) -> dict[Any, Use]:
        """The head's uses from before the base, of nodes that the base knows by another name."""
        base_step = self.history.steps[0].stored.step
        known = {path for path, _ in base.uses}
        return {
            key: Use(use.step, UseFlag.SETTLED | (use.flags & UseFlag.SIDE_EFFECTS))
            for key, use in head.uses.items()
            if use.step <= base_step and key[0] not in known
        }
