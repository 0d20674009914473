"""What a DeltaChannel is rebuilt from: its last stored value, and the writes since."""

from __future__ import annotations

from collections.abc import Collection
from itertools import chain, islice
from typing import NamedTuple

from langgraph.checkpoint.base import DeltaChannelHistory

from .backend import Transaction
from .blobs import Blobs, Slot
from .keys import text_key, thread_key
from .reading import ancestry, with_writes
from .rows import CheckpointRow, pending
from .store import Store


class DeltaHistory(NamedTuple):
    """For each channel, its last stored value and the (task id, write) pairs since."""

    seeds: dict[str, Slot]
    writes: dict[str, list[tuple[str, Slot]]]
    blobs: Blobs

    def decode(self) -> dict[str, DeltaChannelHistory]:
        value = self.blobs.value
        histories: dict[str, DeltaChannelHistory] = {
            channel: {"writes": [(task, channel, value(slot)) for task, slot in reversed(writes)]}
            for channel, writes in self.writes.items()
        }
        for channel, seed in self.seeds.items():
            histories[channel]["seed"] = value(seed)
        return histories


def delta_history(
    tx: Transaction,
    store: Store,
    thread_id: str,
    ns: str,
    checkpoint_id: str | None,
    channels: Collection[str],
) -> DeltaHistory:
    blobs = Blobs(store, thread_key(thread_id))
    history = DeltaHistory({}, {channel: [] for channel in channels}, blobs)
    remaining = set(channels)
    for stored in with_writes(
        tx, store, _back_to_seeds(tx, store, thread_id, ns, checkpoint_id, channels)
    ):
        for write, channel, slot in reversed(list(pending(stored.writes))):
            if channel in remaining:
                history.writes[channel].append((write.task_id, slot))
        for channel in remaining & stored.row.slots.keys():
            history.seeds[channel] = stored.row.slots[channel]
            remaining.remove(channel)
    written = (slot for writes in history.writes.values() for _, slot in writes)
    blobs.fetch(tx, [*history.seeds.values(), *written])
    return history


def _back_to_seeds(
    tx: Transaction,
    store: Store,
    thread_id: str,
    ns: str,
    checkpoint_id: str | None,
    channels: Collection[str],
) -> list[tuple[str, CheckpointRow]]:
    """The checkpoint's ancestors, as far back as it takes to find a value of each channel."""
    pages = ancestry(tx, thread_key(thread_id), text_key(ns), checkpoint_id)
    ancestors = islice(chain.from_iterable(pages), 1, None)
    found, remaining = [], set(channels)
    while remaining and (columns := next(ancestors, None)):
        row = CheckpointRow.read(store.codec, columns)
        found.append((thread_id, row))
        remaining -= row.slots.keys()
    return found
