"""Checkpoints and writes, serialized at once: a node may change a value in place a moment later."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langgraph.checkpoint.base import Checkpoint
from langgraph.constants import START

from .._langgraph.names import TranscriptRef, TranscriptWrite
from .codec import Codec, Packed
from .codec.packer import UnstorableValueError
from .frames import check_size
from .keys import checkpoint_name
from .rows import Kind, Origin, TaskNote
from .transcripts import Append


def pack(codec: Codec, channel: str, value: Any) -> Packed:
    """Serialize a channel's value, or refuse it by the channel's name."""
    try:
        packed = codec.dumps(value)
    except UnstorableValueError as error:
        raise UnstorableValueError(
            f"{_described(channel)} cannot be stored: {error}. Convert it to plain data first."
        ) from None
    check_size(packed.data, _described(channel))
    return packed


def _described(channel: str) -> str:
    return "The input" if channel == START else f"The value of {channel!r}"


@dataclass
class NewCheckpoint:
    """A checkpoint that is about to be stored. Making one serializes the values that changed."""

    ns: str
    id: str
    parent: str | None
    origin: Origin
    checkpoint: Checkpoint
    metadata: Mapping[str, Any]
    new_versions: Collection[str]
    codec: Codec
    # A channel that is not here is unchanged, and is serialized only if the parent lacks it.
    values: dict[str, Packed] = field(default_factory=dict)
    appends: dict[str, Append] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.id = checkpoint_name(self.id)
        self.parent = checkpoint_name(self.parent) if self.parent else None
        for channel, value in self.checkpoint["channel_values"].items():
            if type(value) is TranscriptRef:
                value = TranscriptWrite(value.transcript_id, value.head, value.head)
            if type(value) is TranscriptWrite:
                entries = [
                    (entry.seq, entry.message_id, pack(self.codec, channel, entry.value))
                    for entry in value.entries
                ]
                self.appends[channel] = Append(*value[:3], entries, *value[4:])
                self.values[channel] = self.codec.dumps(TranscriptRef(value[0], value.head))
            elif channel in self.new_versions:
                self.values[channel] = pack(self.codec, channel, value)

    def pack_unchanged(self) -> None:
        """Serialize the other values too. Only a run is believed that one has not changed."""
        for channel, value in self.checkpoint["channel_values"].items():
            if channel not in self.values:
                self.values[channel] = pack(self.codec, channel, value)


@dataclass
class NewWrites:
    """A task's serialized writes that are about to be stored. `WriteRow` explains the fields."""

    ns: str
    checkpoint_id: str
    task_id: str
    task_path: str
    values: list[tuple[str, Packed]]
    kind: Kind = Kind.OTHER
    node: str = ""
    root_id: str | None = None
    note: TaskNote = field(default_factory=TaskNote)
    # The output for the vs_outputs view.
    json: str | None = None
    # The argument of its `Send`, for the view.
    input_json: str | None = None
    # When it was written, if that was elsewhere and earlier.
    created_at: int | None = None


def pack_writes(codec: Codec, writes: Sequence[tuple[str, Any]]) -> list[tuple[str, Packed]]:
    """Serialize a task's (channel, value) pairs."""
    return [(channel, pack(codec, channel, value)) for channel, value in writes]
