"""Checkpoint and write rows, to and from their columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import ormsgpack
from langgraph.checkpoint.base import WRITES_IDX_MAP

from .backend import Row
from .blobs import Inline, Slot, inline_from, slot_from
from .codec import Codec
from .frames import Damaged, frame, unframe, unpack
from .keys import from_column, text_key, to_column

# How a checkpoint came from its parent. Only a "step" applied the parent's task writes. A "leap"
# covers several steps that were not stored, under durability="exit".
Origin = Literal["step", "input", "edit", "fork", "leap"]


class Kind(IntEnum):
    """What a write row is. Those up to ANSWER are LangGraph's pending writes."""

    OTHER = 0
    OUTPUT = 1
    ANSWER = 2
    EDIT = 3  # What update_state wrote, on the checkpoint that it made.
    UNSAVED = 4  # The node ran within a leap.
    KEPT = 5  # An output that outlived its checkpoint.
    KEPT_EDIT = 6  # An edit that outlived its checkpoint, as a correction of an output.


class TaskNote(NamedTuple):
    """What outputs and repair need to know of a task, beyond its writes."""

    step: int = 0
    fingerprint: bytes = b""
    # How many of the last writes came from edges and routers rather than the node.
    routed: int = 0
    side_effects: bool = False
    # A digest of a @task's arguments, which no checkpoint holds.
    arguments: bytes | None = None
    # The nodes whose outputs it read.
    consulted: tuple[str, ...] = ()
    # What it did, as `runs.trace` encodes that. Empty if it was not traced.
    trace: bytes = b""
    # Whether `invalidate(where=)` chose it. It counts while its node is `INVALID_IN_PART`.
    invalidated: bool = False


@dataclass
class CheckpointRow:
    """A row of `vs_checkpoints`, with its values still serialized."""

    ns: str
    id: str
    seq: int
    # A signature of the metadata, for filters. See `keys.metadata_tags`.
    tags: int
    # A hash of the metadata's `run_id`.
    run: int | None
    parent: str | None
    origin: Origin
    # Validation's evidence, which is opaque here. It is the one column that changes.
    record: bytes | None
    # The checkpoint without its values, and its metadata.
    skeleton: Inline
    slots: dict[str, Slot]

    def columns(self, codec: Codec, tk: bytes) -> Row:
        """The values to insert, with the thread key first."""
        slots = {to_column(channel): tuple(slot) for channel, slot in self.slots.items()}
        ns_key, ns_name = text_key(self.ns), to_column(self.ns)
        place = _place(ns_key, self.id, self.tags, self.run, self.parent, self.origin, ns_name)
        body = frame(codec, ormsgpack.packb((*self.skeleton, slots)), place)
        record = record_column(codec, self.id, self.record)
        return (
            *(tk, ns_key, self.id, self.seq, self.tags, self.run),
            *(self.parent, self.origin, ns_name, record, body),
        )

    @classmethod
    def read(cls, codec: Codec, columns: Row) -> CheckpointRow:
        """Check and decode the columns that follow the thread key."""
        ns_key, id_, seq, tags, run, parent, origin, ns_name, record, body = columns
        place = _place(ns_key, id_, tags, run, parent, origin, ns_name)
        fields = unpack(unframe(codec, body, place))
        if record is not None:
            record = unframe(codec, record, id_.encode())
        try:
            tag, data, stored = fields
            skeleton = inline_from(tag, data)
            slots = {from_column(channel): slot_from(slot) for channel, slot in stored.items()}
        except (TypeError, ValueError, AttributeError) as error:
            raise Damaged("a checkpoint has the wrong shape") from error
        ns = from_column(ns_name)
        return cls(ns, id_, seq, tags, run, parent, origin, record, skeleton, slots)


def record_column(codec: Codec, checkpoint_id: str, record: bytes | None) -> bytes | None:
    """A checkpoint's record as it is stored. It has a frame of its own, since it changes."""
    if record is None:
        return None
    return frame(codec, record, checkpoint_id.encode())


def _place(*keys: Any) -> bytes:
    """The columns outside a row's body, which the body's checksum covers too."""
    return " ".join(map(str, keys)).encode()


@dataclass
class WriteRow:
    """A row of `vs_writes`: one call of put_writes.

    Rows are only ever added; `pending` says which writes count.
    """

    checkpoint_id: str
    seq: int
    ns_key: int
    kind: Kind
    node: str
    # In a subgraph, the root graph's checkpoint under which it ran.
    root_id: str | None
    task_id: str
    task_path: str
    created_at: int
    slots: list[tuple[str, Slot]]
    note: TaskNote

    def columns(self, codec: Codec, tk: bytes) -> Row:
        """The values to insert, with the thread key first."""
        slots = [(to_column(channel), *slot) for channel, slot in self.slots]
        task = to_column(self.task_id), to_column(self.task_path)
        payload = ormsgpack.packb((*task, self.created_at, slots, *self.note))
        keys = self.checkpoint_id, self.seq, self.ns_key, int(self.kind), to_column(self.node)
        return tk, *keys, self.root_id, frame(codec, payload, _place(*keys, self.root_id))

    @classmethod
    def read(cls, codec: Codec, columns: Row) -> WriteRow:
        """Check and decode the columns that follow the thread key."""
        checkpoint_id, seq, ns_key, kind, node, root_id, body = columns
        fields = unpack(unframe(codec, body, _place(*columns[:-1])))
        try:
            task_id, task_path, created_at, stored, *note = fields
            slots = [(from_column(slot[0]), slot_from(slot[1:])) for slot in stored]
            return cls(
                checkpoint_id=checkpoint_id,
                seq=seq,
                ns_key=ns_key,
                kind=Kind(kind),
                node=from_column(node),
                root_id=root_id,
                task_id=from_column(task_id),
                task_path=from_column(task_path),
                created_at=created_at,
                slots=slots,
                note=TaskNote(*note),
            )
        except (TypeError, ValueError, LookupError) as error:
            raise Damaged("a write has the wrong shape") from error


def pending(rows: Iterable[WriteRow]) -> Iterator[tuple[WriteRow, str, Slot]]:
    """Yield a checkpoint's pending writes as (row, channel, slot), in LangGraph's order.

    By LangGraph's rule, a task's first write at each index stands. A control write, such as an
    error or an interrupt, has a negative index and replaces the one before it.
    """
    standing: dict[tuple[str, int], tuple[WriteRow, str, Slot]] = {}
    for row in sorted(rows, key=lambda row: row.seq):
        if row.kind <= Kind.ANSWER:
            for index, (channel, slot) in enumerate(row.slots):
                key = row.task_id, WRITES_IDX_MAP.get(channel, index)
                if key[1] < 0 or key not in standing:
                    standing[key] = row, channel, slot
    for key in sorted(standing, key=lambda key: (standing[key][0].task_path, key)):
        yield standing[key]
