"""Filing what ran on behalf of a recorded task under the task that takes its place."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ..._langgraph.checkpoint_ids import CheckpointIds
from ...storage import rewriting
from ...storage.keys import text_key
from ...storage.writing import Batch
from ..history import RecordedRun, RecordedStep, RecordedTask


class NewOwner(NamedTuple):
    """The task of the repair that the copies belong to.

    Attributes:
        ns: The namespace of what runs inside it.
        path: LangGraph's task path.
        graph_ns: The namespace of its own graph.
        checkpoints: The current checkpoint of its graph and of each around that, by namespace.
    """

    ns: str
    path: str
    graph_ns: str
    checkpoints: Mapping[str, str]


def clone_inside(
    batch: Batch, recorded: RecordedTask, owner: NewOwner, new_ids: CheckpointIds
) -> None:
    """Copy the results of a finished task's calls and subgraphs. Their values are shared."""
    place = _place(owner.graph_ns, owner.checkpoints[owner.graph_ns], owner.checkpoints)
    for call in _calls(recorded):
        if call.result:
            path = call.path.replace(recorded.path, owner.path, 1)
            rewriting.copy_write(batch, call.result, task_path=path, **place)
    # The new ids keep the old order, because a node's latest output is found by them.
    runs = [run for task in recorded.with_inner_tasks() for run in task.subgraphs]
    checkpoints = [step.stored for run in runs for step in run.steps]
    checkpoints.sort(key=lambda stored: stored.row.id)
    ids = {stored.row.id: new_ids.new(stored.step) for stored in checkpoints}
    for run in runs:
        _clone_run(batch, run, recorded, owner, ids)


def clone_edited_away(
    batch: Batch, step: RecordedStep, checkpoints: Mapping[str, str], ns: str
) -> None:
    """Copy the results that an edit dropped to the current checkpoint of the graph `ns`."""
    for row in step.edited_away:
        rewriting.copy_write(batch, row, **_place(ns, checkpoints[ns], checkpoints))


def _place(ns: str, checkpoint_id: str, checkpoints: Mapping[str, str]) -> dict[str, Any]:
    """The fields of a write's row that say which checkpoint it belongs to."""
    root_id = checkpoints[""] if ns else None
    return {"checkpoint_id": checkpoint_id, "ns_key": text_key(ns), "root_id": root_id}


def _calls(task: RecordedTask) -> Iterator[RecordedTask]:
    for call in task.calls:
        yield call
        yield from _calls(call)


def _clone_run(
    batch: Batch, run: RecordedRun, recorded: RecordedTask, owner: NewOwner, ids: Mapping[str, str]
) -> None:
    def moved(ns: str) -> str:
        return owner.ns + ns.partition(recorded.id)[2]

    ns = moved(run.ns)
    rewriting.copy_transcripts(batch, (step.stored.row for step in run.steps), ns)
    for step in run.steps:
        stored = step.stored
        checkpoint, metadata = stored.blobs.value(stored.row.skeleton)
        checkpoint["id"] = ids[stored.row.id]
        parents = metadata.get("parents", {}).items()
        cloned_parents = {moved(outer): ids[old_id] for outer, old_id in parents if old_id in ids}
        metadata["parents"] = {**owner.checkpoints, **cloned_parents}
        parent = ids.get(stored.row.parent or "")
        row = replace(stored.row, ns=ns, seq=batch.thread.next_seq(), parent=parent)
        batch.add_rows([rewriting.with_skeleton(batch, row, checkpoint, metadata)], [])
        for write in sorted(stored.writes, key=lambda write: write.seq):
            rewriting.copy_write(batch, write, **_place(ns, checkpoint["id"], owner.checkpoints))
