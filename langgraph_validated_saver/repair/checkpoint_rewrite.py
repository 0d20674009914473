"""Rewriting a thread's latest checkpoints in place, for new node names and a migrated state.

Checkpoints and questions keep their ids, so that what a person has open can still be answered.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from .._langgraph import names, tasks
from ..runs.questions import breakpoint_id
from ..storage import answers, progress, reading, rewriting
from ..storage.answers import RepairedId
from ..storage.blobs import Slot
from ..storage.rows import WriteRow
from ..storage.writing import Batch
from ..validation.snapshots import Current
from ..validation.tool_calls import rename_in_review
from .history import RecordedStep, RecordedTask
from .renames import Renames
from .state_conversion import Converted


def live_steps(step: RecordedStep) -> Iterator[RecordedStep]:
    """The step, and the latest step of each subgraph that its unfinished tasks have begun."""
    yield step
    todo = list(step.tasks)
    for task in todo:
        if not task.result:
            todo += task.calls
            for line in task.subgraphs:
                yield from live_steps(line.steps[-1])


def graph_of(step: RecordedStep, current: Current, renames: Renames) -> Any:
    """The graph that would go on from a step. None if it is gone, or is built inside a node."""
    prefix = step.record.level if step.record else step.run.prefix
    level = None if prefix is None else current.captures.levels.get(renames.path(prefix))
    return level.graph if level else None


class TaskAddress(NamedTuple):
    """What LangGraph will call a task under the new names."""

    id: str
    path: str
    ns: str


class CheckpointRewrite:
    """The rewrite of a thread's latest checkpoint, and of those of its running subgraphs."""

    def __init__(self, batch: Batch, current: Current, renames: Renames) -> None:
        self._batch = batch
        self._current = current
        self._renames = renames
        self._tool_names = renames.of_tools(current.snapshot.tool_paths)
        self._addresses: dict[RecordedTask, TaskAddress] = {}

    def apply(self, head: RecordedStep, conversions: Mapping[RecordedStep, Converted]) -> None:
        """Write the checkpoints, their tasks and all that is filed under those tasks anew."""
        batch = self._batch
        steps = list(dict.fromkeys([*live_steps(head), *conversions]))
        for step in steps:
            graph = graph_of(step, self._current, self._renames)
            stored = step.stored
            place = tasks.TaskHome(
                self.new_ns(step.run.ns), stored.skeleton[0], stored.step + 1, graph
            )
            for task in step.tasks:
                self._readdress(task, place)
        for step in steps:
            if step in conversions:
                self._keep_in_history(step)
            self._rewrite(step, conversions.get(step))
        batch.flush()
        for ns in reading.namespaces(batch.tx, batch.thread.tk):
            if self.new_ns(ns) != ns:
                rewriting.move_namespace(batch, ns, self.new_ns)
        for task, new in self._addresses.items():
            if task.progress:
                moving = task.ns, new.ns, self._renames.path(task.name), head.stored.row.id
                progress.move(batch.tx, batch.store.codec, batch.thread.tk, *moving)
        if self._renames:
            self._keep_breakpoint_ids(steps)
            rewriting.rename_outputs(batch, self._renames.path)
            batch.thread.waiting = tuple(sorted(map(self._renames.path, batch.thread.waiting)))

    def _readdress(
        self, task: RecordedTask, place: tasks.TaskHome, caller: RecordedTask | None = None
    ) -> None:
        """A task's id comes from its name and its triggers, and a call's from its caller's too."""
        node = self._renames.path(task.name).rpartition("/")[2]
        if caller:
            outer = self._addresses[caller]
            path = task.path.replace(caller.path, outer.path, 1)
            id_ = place.call_id(outer.ns, node, path)
        elif tasks.is_handler(task.path):
            return
        else:
            path = tasks.pull_path(node) if names.send_index(task.path) is None else task.path
            id_ = place.task_id(node, path)
        ns = names.task_namespace(outer.ns if caller else place.ns, node, id_)
        self._addresses[task] = TaskAddress(id_, path, ns)
        for call in task.calls:
            self._readdress(call, place, task)

    def new_ns(self, ns: str) -> str:
        """A subgraph's namespace after `apply`. It holds the names and ids of tasks around it."""
        around = (task for task in self._addresses if names.is_within(ns, task.ns))
        if task := max(around, key=lambda task: len(task.ns), default=None):
            return self._addresses[task].ns + ns.removeprefix(task.ns)
        return names.with_renamed_memory(ns, self._renames.path)

    def _keep_breakpoint_ids(self, steps: list[RecordedStep]) -> None:
        """A breakpoint's id comes from its subgraph's namespace, which may have changed."""
        tx, thread = self._batch.tx, self._batch.thread
        ids = [RepairedId(*row) for row in tx.rows(*answers.repaired_ids_query(thread.tk))]
        kept = {one.id: one.kept_id for one in ids if one.kept_id}
        for step in steps:
            row = step.stored.row
            old_id, new_id = breakpoint_id(row), breakpoint_id(replace(row, ns=self.new_ns(row.ns)))
            if new_id != old_id:
                ids.append(RepairedId(new_id, kept.get(old_id, old_id)))
        answers.replace_repaired_ids(tx, thread, ids)

    def _keep_in_history(self, step: RecordedStep) -> None:
        """A sibling that holds the state as it was, since a migration may drop values."""
        batch, stored = self._batch, step.stored
        checkpoint, metadata = stored.blobs.value(stored.row.skeleton)
        checkpoint["id"] = tasks.id_just_before(stored.row.id)
        while reading.find_row(
            batch.tx, batch.store, batch.thread.tk, step.run.ns, checkpoint["id"]
        ):
            checkpoint["id"] = tasks.id_just_before(checkpoint["id"])
        row = replace(stored.row, seq=batch.thread.next_seq())
        batch.add_rows([rewriting.with_skeleton(batch, row, checkpoint, metadata)], [])
        for write in stored.writes:
            rewriting.copy_write_aside(batch, write, checkpoint["id"])

    def _rewrite(self, step: RecordedStep, converted: Converted | None) -> None:
        stored, graph = step.stored, graph_of(step, self._current, self._renames)
        checkpoint, metadata = stored.blobs.value(stored.row.skeleton)
        slots = self._rename_triggers(step, graph, checkpoint, converted)
        if converted:
            self._set_values(converted, checkpoint, slots)
        row = rewriting.with_skeleton(self._batch, stored.row, checkpoint, metadata)
        self._batch.add_rows([replace(row, slots=slots)], [])
        own = {task.id: task for task in self._addresses if task.step is step}
        rows = [self._write(step, converted, row, own.get(row.task_id)) for row in stored.writes]
        rewriting.replace_writes(self._batch, rows)

    def _rename_triggers(
        self, step: RecordedStep, graph: Any, checkpoint: Any, converted: Converted | None
    ) -> dict[str, Slot]:
        renames, prefix, stored = self._renames, step.run.prefix, step.stored

        def renamed(by_channel: Mapping[str, Any]) -> dict[str, Any]:
            return {renames.trigger(prefix, key, graph): own for key, own in by_channel.items()}

        checkpoint["channel_versions"] = renamed(checkpoint["channel_versions"])
        checkpoint["versions_seen"] = {
            renames.node(prefix, node): renamed(seen)
            for node, seen in checkpoint["versions_seen"].items()
        }
        if updated := checkpoint.get("updated_channels"):
            checkpoint["updated_channels"] = sorted(renamed(dict.fromkeys(updated)))
        slots = dict(stored.row.slots)
        for channel, slot in slots.items():
            if names.is_trigger(channel) or channel == names.SENDS:
                value = stored.blobs.value(slot)
                if converted and channel == names.SENDS:
                    value = converted.sends.get(None, value)
                value = renames.held(prefix, channel, value, graph)
                slots[channel] = rewriting.slot_for(self._batch, channel, value, slot)
        return renamed(slots)

    def _set_values(self, converted: Converted, checkpoint: Any, slots: dict[str, Slot]) -> None:
        versions = checkpoint["channel_versions"]
        version = names.next_version(max(versions.values()))
        for key in converted.dropped:
            slots.pop(key, None)
            versions.pop(key, None)
        for key, value in converted.values.items():
            slots[key] = rewriting.slot_for(self._batch, key, value, slots.get(key))
            versions[key] = version

    def _write(
        self,
        step: RecordedStep,
        converted: Converted | None,
        row: WriteRow,
        task: RecordedTask | None,
    ) -> WriteRow:
        prefix, value = step.run.prefix, step.stored.blobs.value
        graph = graph_of(step, self._current, self._renames)
        update = converted.updates.get(row.seq) if converted else None
        sends = iter(converted.sends.get(row.seq, ()) if converted else ())
        slots = [(key, rewriting.slot_for(self._batch, key, own)) for key, own in update or ()]
        for channel, slot in row.slots:
            if channel == names.INTERRUPT and self._tool_names:
                asked = tuple(names.questions([(channel, value(slot))]))
                for question in asked:
                    rename_in_review(question.value, self._tool_names)
                slots.append((channel, rewriting.slot_for(self._batch, channel, asked, slot)))
            elif names.is_trigger(channel) or channel in (names.SENDS, names.ERROR_SOURCE):
                own = value(slot)
                if channel == names.SENDS:
                    own = next(sends, own)
                own = self._renames.written(prefix, channel, own)
                new = self._renames.trigger(prefix, channel, graph)
                slots.append((new, rewriting.slot_for(self._batch, new, own, slot)))
            elif update is None or not names.is_state_key(channel):
                slots.append((channel, slot))
        if not slots:
            slots.append((names.NO_WRITES, rewriting.slot_for(self._batch, names.NO_WRITES, None)))
        if task is None:
            return replace(row, slots=slots)
        address = self._addresses[task]
        return replace(row, task_id=address.id, task_path=address.path, slots=slots)
