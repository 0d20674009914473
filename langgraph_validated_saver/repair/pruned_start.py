"""A starting point for a run whose own was pruned, from what is left and what the caller gives."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langgraph.constants import START
from langgraph.types import Overwrite

from .._langgraph import names, schemas, steering
from .._langgraph.checkpoint_ids import CheckpointIds
from ..errors import RepairError
from ..storage.reading import Stored
from ..validation.report import printable, quoted
from .changes import listing


@dataclass(frozen=True)
class RebuiltStart:
    checkpoint: Any
    metadata: Any
    input: Any
    # The keys that begin empty, although an earlier run may have left a value in them.
    emptied: list[str]

    def warning(self) -> str:
        return (
            f"Pruning took what {listing(self.emptied)} held before the run, and input= gives "
            "no value, so the run begins with none."
        )


def salvage(oldest: Stored, graph: Any, new_input: Any) -> RebuiltStart:
    """`oldest` is the run's earliest checkpoint that is left. Its blobs have been fetched."""
    checkpoint, metadata = oldest.blobs.value(oldest.row.skeleton)
    lost = _lost_keys(oldest, graph)
    given = dict(new_input) if isinstance(new_input, Mapping) else {}
    sums = [key for key in lost if steering.accumulates(graph, key)]
    if not all(map(names.is_state_key, lost)):
        raise beyond_salvage(oldest.thread_id)
    if not all(isinstance(given.get(key), Overwrite) for key in sums):
        raise missing_start(oldest, graph)
    versions = checkpoint["channel_versions"]
    values = {
        key: oldest.blobs.value(slot)
        for key, slot in oldest.row.slots.items()
        if _holds_content(key) and key not in lost
    }
    emptied = [key for key in lost if key not in given]
    for key in sums:
        whole = given.pop(key).value
        # As input, a list goes through its reducer, which may have to convert the items.
        if isinstance(whole, list) and steering.takes_as_input(graph, key):
            given[key] = whole
        else:
            values[key] = schemas.as_stored(graph, key, whole)
    new_ids = CheckpointIds()
    new_ids.saw(oldest.row.id)
    checkpoint |= {
        "id": new_ids.new(oldest.step),
        "channel_values": values,
        "channel_versions": {key: versions[key] for key in values},
        "versions_seen": {},
        "updated_channels": None,
    }
    metadata = {"source": "fork", "step": metadata["step"], "parents": {}}
    return RebuiltStart(checkpoint, metadata, given if sums else new_input, emptied)


def _holds_content(channel: str) -> bool:
    return names.is_content(channel) and channel != START


def _lost_keys(oldest: Stored, graph: Any) -> list[str]:
    """Versions rise with each step, so those below the input's are from before the run."""
    stored = oldest.skeleton[0]["channel_versions"]
    versions = {key: names.version_number(version) for key, version in stored.items()}
    return sorted(
        key
        for key in filter(_holds_content, versions.keys() & graph.channels.keys())
        if versions[key] >= versions.get(START, 0)
        or (key not in oldest.row.slots and steering.accumulates(graph, key))
    )


def missing_start(oldest: Stored, graph: Any) -> RepairError:
    lost = _lost_keys(oldest, graph)
    if not all(map(names.is_state_key, lost)):
        return beyond_salvage(oldest.thread_id)
    advice = "Pass the run's input as input= to redo the run from its start"
    if sums := [key for key in lost if steering.accumulates(graph, key)]:
        advice += printable(
            f". What earlier runs left in {', '.join(sums)} cannot be told from what this one "
            "added, so give each whole, up to and with the input, as in "
            f'input={{"{sums[0]}": Overwrite(…)}}'
        )
    return RepairError(
        f"{_was_pruned(oldest.thread_id)} {advice}. Or keep its results with saver.accept."
    )


def beyond_salvage(thread_id: str) -> RepairError:
    return RepairError(
        f"{_was_pruned(thread_id)} What an entrypoint or a subgraph remembered cannot be given as "
        "input=. Keep its results with saver.accept, or begin a new run with graph.invoke."
    )


def _was_pruned(thread_id: str) -> str:
    return (
        f"Thread {quoted(thread_id)} no longer holds the state that its run began with, because "
        "its history was pruned. Nothing was changed."
    )
