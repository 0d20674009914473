"""Filing what ran on behalf of a task under the task that takes its place."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from ..._langgraph.checkpoint_ids import CheckpointIds
from ...storage import rewriting
from ...storage.keys import text_key
from ...storage.writing import Batch
from ..history import RecordedRun, RecordedStep, RecordedTask


class Heir(NamedTuple):
    """The new task."""

    ns: str
    path: str
    graph_ns: str
    # The current checkpoint of its graph, and of each graph around that, by namespace.
    checkpoints: Mapping[str, str]


def clone_inside(batch: Batch, past: RecordedTask, heir: Heir, new_ids: CheckpointIds) -> None:
    """Copy the results of a finished task's calls and subgraphs. Their values are shared."""
    for call in _calls(past):
        if call.result:
            rewriting.copy_write(
                batch,
                call.result,
                checkpoint_id=heir.checkpoints[heir.graph_ns],
                ns_key=text_key(heir.graph_ns),
                root_id=heir.checkpoints[""] if heir.graph_ns else None,
                task_path=call.path.replace(past.path, heir.path, 1),
            )
    # New ids, in the old order: a node's latest output is found by them.
    lines = [line for task in past.within() for line in task.subgraphs]
    steps = sorted((step.stored for line in lines for step in line.steps), key=lambda s: s.row.id)
    ids = {stored.row.id: new_ids.new(stored.step) for stored in steps}
    for line in lines:
        _clone(batch, line, past, heir, ids)


def clone_edited_away(
    batch: Batch, step: RecordedStep, checkpoints: Mapping[str, str], ns: str
) -> None:
    """An edit that is made again drops the same results, and a later repair must know of them."""
    for row in step.edited_away:
        place = {"checkpoint_id": checkpoints[ns], "ns_key": text_key(ns)}
        rewriting.copy_write(batch, row, root_id=checkpoints[""] if ns else None, **place)


def _calls(task: RecordedTask) -> Iterator[RecordedTask]:
    for call in task.calls:
        yield call
        yield from _calls(call)


def _clone(
    batch: Batch, line: RecordedRun, past: RecordedTask, heir: Heir, ids: Mapping[str, str]
) -> None:
    def moved(ns: str) -> str:
        return heir.ns + ns.partition(past.id)[2]

    ns = moved(line.ns)
    rewriting.copy_transcripts(batch, (step.stored.row for step in line.steps), ns)
    for stored in (step.stored for step in line.steps):
        checkpoint, metadata = stored.blobs.value(stored.row.skeleton)
        checkpoint["id"] = ids[stored.row.id]
        inner = {moved(k): ids[v] for k, v in metadata.get("parents", {}).items() if v in ids}
        metadata["parents"] = {**heir.checkpoints, **inner}
        parent = ids.get(stored.row.parent or "")
        row = replace(stored.row, ns=ns, seq=batch.thread.next_seq(), parent=parent)
        batch.add_rows([rewriting.with_skeleton(batch, row, checkpoint, metadata)], [])
        place = {"checkpoint_id": checkpoint["id"], "ns_key": text_key(ns)}
        for write in sorted(stored.writes, key=lambda write: write.seq):
            rewriting.copy_write(batch, write, root_id=heir.checkpoints[""], **place)
