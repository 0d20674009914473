"""What a DeltaChannel is rebuilt from: its last stored value, and the writes since."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from langgraph.checkpoint.base import DeltaChannelHistory

from .backend import Row, Transaction
from .blobs import Blobs, Inline, Slot
from .keys import text_key, thread_key
from .reading import WRITES, ancestry
from .rows import CheckpointRow, WriteRow, pending
from .store import Store

# What Python spends on a decoded row beside its bytes, roughly.
_ROW_BYTES = 1000


class DeltaHistory(NamedTuple):
    """For each channel, its last stored value and the (task id, write) pairs since."""

    seeds: dict[str, Slot]
    writes: dict[str, list[tuple[str, Slot]]]
    blobs: Blobs

    def decode(self) -> dict[str, DeltaChannelHistory]:
        """Decode it for LangGraph, with each channel's oldest write first."""
        value = self.blobs.value
        histories: dict[str, DeltaChannelHistory] = {
            channel: {"writes": [(task, channel, value(slot)) for task, slot in reversed(writes)]}
            for channel, writes in self.writes.items()
        }
        for channel, seed in self.seeds.items():
            histories[channel]["seed"] = value(seed)
        return histories


class _Step(NamedTuple):
    """A checkpoint's values, and its writes as (task id, channel, value), newest first."""

    slots: dict[str, Slot]
    writes: list[tuple[str, str, Slot]]
    weight: int


def delta_history(
    tx: Transaction,
    store: Store,
    thread_id: str,
    ns: str,
    checkpoint_id: str | None,
    channels: Collection[str],
) -> DeltaHistory:
    """Each turn reads nearly the rows of the last, so those are kept decoded, by their content."""
    tk = thread_key(thread_id)
    history = DeltaHistory({}, {channel: [] for channel in channels}, Blobs(store, tk, cached=True))
    remaining = set(channels)
    known: dict[tuple[Row, ...], _Step] = store.steps.get((tk, ns)) or {}
    steps = {}
    ancestors = islice(_rows_back(tx, tk, text_key(ns), checkpoint_id), 1, None)
    while remaining and (rows := next(ancestors, None)):
        step = steps[rows] = known.get(rows) or _decode(store, *rows)
        for task_id, channel, slot in step.writes:
            if channel in remaining:
                history.writes[channel].append((task_id, slot))
        for channel in remaining & step.slots.keys():
            history.seeds[channel] = step.slots[channel]
            remaining.remove(channel)
    store.steps.put((tk, ns), steps, _ROW_BYTES + sum(step.weight for step in steps.values()))
    written = (slot for writes in history.writes.values() for _, slot in writes)
    history.blobs.fetch(tx, [*history.seeds.values(), *written])
    return history


def _rows_back(
    tx: Transaction, tk: bytes, ns_key: int, start: str | None
) -> Iterator[tuple[Row, ...]]:
    """A checkpoint and then its ancestors, each as its raw row followed by those of its writes."""
    select = f"{WRITES} WHERE tk = ? AND ns = ? AND checkpoint_id BETWEEN ? AND ?"
    for page in ancestry(tx, tk, ns_key, start):
        ids = [row[1] for row in page]
        writes = defaultdict(list)
        for write in tx.rows(select, (tk, ns_key, min(ids), max(ids))):
            writes[write[0]].append(write)
        yield from ((row, *writes[row[1]]) for row in page)


def _decode(store: Store, checkpoint: Row, *writes: Row) -> _Step:
    slots = CheckpointRow.read(store.codec, checkpoint).slots
    standing = pending(WriteRow.read(store.codec, write) for write in writes)
    newest_first = [(write.task_id, channel, slot) for write, channel, slot in standing][::-1]
    held = [*slots.values(), *(slot for _, _, slot in newest_first)]
    weight = sum(_ROW_BYTES + len(row[-1]) for row in (checkpoint, *writes))
    weight += sum(len(slot.data) for slot in held if isinstance(slot, Inline))
    return _Step(slots, newest_first, weight)
