"""Making anew the checkpoint that a run began from, where pruning has taken it.

A key that the run did not write still holds what it held then. Any other must come from the
caller, through `input=`: a repair never begins from a guess.
"""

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


@dataclass(frozen=True)
class RebuiltStart:
    """A checkpoint to put before the run, and the input that is left to give the run."""

    checkpoint: Any
    metadata: Any
    input: Any


def rebuild_start(oldest: Stored, graph: Any, new_input: Any) -> RebuiltStart:
    """The state before the run, from what is left of it and what the caller gives.

    Args:
        oldest: The run's earliest checkpoint that is left. Its blobs have been fetched.

    Raises:
        RepairError: `new_input` does not give every value that is lost.
    """
    lost = _lost_channels(oldest, graph)
    given = dict(new_input) if isinstance(new_input, Mapping) else {}
    if not all(_is_given(graph, channel, given) for channel in lost):
        raise lost_start_error(oldest, graph)
    values = {
        channel: oldest.blobs.value(slot)
        for channel, slot in oldest.row.slots.items()
        if _holds_content(channel) and channel not in lost
    }
    for key in lost:
        value = given.pop(key)
        if isinstance(value, Overwrite):
            value = value.value
        # A list goes through its reducer as input, which may have to convert the items.
        fits_the_input = isinstance(value, list) or not steering.accumulates(graph, key)
        if fits_the_input and steering.takes_as_input(graph, key):
            given[key] = value
        else:
            values[key] = schemas.as_stored(graph, key, value)
    checkpoint, old_metadata = oldest.blobs.value(oldest.row.skeleton)
    new_ids = CheckpointIds()
    new_ids.saw(oldest.row.id)
    checkpoint |= {
        "id": new_ids.new(oldest.step),
        "channel_values": values,
        "channel_versions": {key: checkpoint["channel_versions"][key] for key in values},
        "versions_seen": {},
        "updated_channels": None,
    }
    metadata = {"source": "fork", "step": old_metadata["step"], "parents": {}}
    return RebuiltStart(checkpoint, metadata, given if lost else new_input)


def _is_given(graph: Any, channel: str, given: Mapping[str, Any]) -> bool:
    if not names.is_state_key(channel) or channel not in given:
        return False
    return isinstance(given[channel], Overwrite) or not steering.accumulates(graph, channel)


def _holds_content(channel: str) -> bool:
    return names.is_content(channel) and channel != START


def _lost_channels(oldest: Stored, graph: Any) -> list[str]:
    """The channels whose values from before the run are no longer stored."""
    stored = oldest.skeleton[0]["channel_versions"]
    versions = {channel: names.version_number(version) for channel, version in stored.items()}
    never_stored = steering.untracked_keys(graph)
    lost = []
    for channel in sorted(versions.keys() & graph.channels.keys()):
        if not _holds_content(channel) or channel in never_stored:
            continue
        # Versions rise with each step, so one below the input's is from before the run.
        was_overwritten = versions[channel] >= versions.get(START, 0)
        # A delta channel's value is rebuilt from the writes of earlier checkpoints.
        needs_history = channel not in oldest.row.slots and steering.accumulates(graph, channel)
        if was_overwritten or needs_history:
            lost.append(channel)
    return lost


def lost_start_error(oldest: Stored, graph: Any) -> RepairError:
    """The error that says which values `input=` has to give."""
    lost = _lost_channels(oldest, graph)
    if not all(map(names.is_state_key, lost)):
        return lost_memory_error(oldest.thread_id)
    with_reducer = [key for key in lost if steering.accumulates(graph, key)]
    plain = [key for key in lost if key not in with_reducer]
    advice = ["Pass the run's input as input= to redo the run from its start."]
    if plain:
        advice.append(
            f"The run has overwritten {', '.join(plain)}, so give each of those in input= as the "
            "run began with it, or as None."
        )
    if with_reducer:
        advice.append(
            f"What earlier runs left in {', '.join(with_reducer)} cannot be told from what this "
            "one added, so give each whole, up to and with the input, as in "
            f'input={{"{with_reducer[0]}": Overwrite(…)}}.'
        )
    return RepairError(
        f"{_was_pruned(oldest.thread_id)} {printable(' '.join(advice))} "
        "Or keep its results with saver.accept."
    )


def lost_memory_error(thread_id: str) -> RepairError:
    """The error for lost state that no input can stand in for."""
    return RepairError(
        f"{_was_pruned(thread_id)} What an entrypoint or a subgraph remembered cannot be given as "
        "input=. Keep its results with saver.accept, or begin a new run with graph.invoke."
    )


def _was_pruned(thread_id: str) -> str:
    return (
        f"Thread {quoted(thread_id)} no longer holds the state that its run began with, because "
        "its history was pruned. Nothing was changed."
    )
