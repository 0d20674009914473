"""Turning one database's rows into those of another that has a different key or serializer.

Rows keep their ids and numbers, so fingerprints, events, answers and progress all come along.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import ormsgpack

from ..errors import UsageError
from . import delta, tables
from .backend import Row
from .blobs import Blobs, Inline, Ref, Slot, blob_row, checksum
from .codec import Codec, Packed
from .codec.serializers import encrypts, without_cipher
from .copying import Dump
from .frames import frame, unframe, unpack
from .keys import ALL_TAGS
from .rows import CheckpointRow, WriteRow
from .store import Store
from .tables import Table


class Rekeyer:
    """Converts rows that `source` has written into rows that `target` would have."""

    def __init__(self, source: Store, target: Codec) -> None:
        self._store, self._source, self._target = source, source.codec, target
        self._reserializes = not _serialize_alike(self._source, target)
        # Even under what looks like the same key: a cipher may read old keys and write a new one.
        self._reframes = self._reserializes or self._source.encrypted or target.encrypted

    def dump(self, rows: Dump) -> Dump:
        """All the rows of one thread."""
        if not self._reframes:
            return rows
        converted = {}
        if self._reserializes:
            converted = self._with_values_reserialized(rows)
        for name, stored in rows.tables.items():
            if name not in converted:
                converted[name] = self.rows(tables.OF_THREADS[name], stored)
        if self._target.encrypted:
            converted[tables.JSON_VIEW.name] = []  # The view is plain text.
        thread = rows.thread
        if thread.metadata is not None:
            place = tables.THREAD_METADATA_PLACE
            payload = unframe(self._source, thread.metadata, place)
            thread = replace(thread, metadata=frame(self._target, payload, place))
        return Dump(thread, converted, self.rows(tables.CAPTURES, rows.captures))

    def rows(self, table: Table, stored: list[Row]) -> list[Row]:
        """Rows of any table but those whose values lie in `vs_blobs`, if the serializers differ."""
        if not self._reframes:
            return stored
        return [self._row(table, row) for row in stored]

    def _row(self, table: Table, row: Row) -> Row:
        old = table.by_name(row)
        new = dict(old)
        if table is tables.CHECKPOINTS:
            new["tags"] = self._tags(old["tags"])
        for column, place in table.frames.items():
            if old[column] is not None:
                payload = unframe(self._source, old[column], place(old))
                if self._reserializes and column in table.serialized:
                    payload = ormsgpack.packb(self._reserialized_within(unpack(payload)))
                new[column] = frame(self._target, payload, place(new))
        return tuple(new.values())

    def _tags(self, tags: int) -> int:
        """Tags would let a reader without the key test guesses at the metadata."""
        return ALL_TAGS if self._target.encrypted else tags

    def _reserialized(self, tag: str, data: bytes) -> Packed:
        for name, why in self._source.misfits(tag, data):
            raise missing_class(name, why)
        return self._target.dumps(self._source.loads(tag, data), big_ints=True)

    def _reserialized_within(self, fields: Any) -> Any:
        """See `Table.serialized`."""
        if type(fields) is dict:
            return {key: self._reserialized_within(item) for key, item in fields.items()}
        if type(fields) is not list:
            return fields
        if list(map(type, fields[-2:])) == [str, bytes]:
            return [*fields[:-2], *self._reserialized(*fields[-2:])[:2]]
        return [self._reserialized_within(item) for item in fields]

    def _with_values_reserialized(self, rows: Dump) -> dict[str, list[Row]]:
        """The checkpoints, the writes and the blobs that they refer to."""
        checkpoints = [CheckpointRow.read(self._source, r) for r in rows.of(tables.CHECKPOINTS)]
        writes = [WriteRow.read(self._source, row) for row in rows.of(tables.WRITES)]
        slots = [slot for row in checkpoints for slot in row.slots.values()]
        slots += [slot for row in writes for _, slot in row.slots]
        refs, blob_rows = self._reserialized_blobs(rows, slots)

        def converted(slot: Slot) -> Slot:
            if isinstance(slot, Ref):
                return refs[slot.seq]
            return Inline(*self._reserialized(*slot)[:2])

        for row in checkpoints:
            row.skeleton = Inline(*self._reserialized(*row.skeleton)[:2])
            row.slots = {channel: converted(slot) for channel, slot in row.slots.items()}
            row.tags = self._tags(row.tags)
        for write in writes:
            write.slots = [(channel, converted(slot)) for channel, slot in write.slots]
        # A dump's rows are without their first column, the thread's key.
        return {
            tables.CHECKPOINTS.name: [row.columns(self._target, b"")[1:] for row in checkpoints],
            tables.WRITES.name: [row.columns(self._target, b"")[1:] for row in writes],
            tables.BLOBS.name: [row[1:] for row in blob_rows],
        }

    def _reserialized_blobs(
        self, rows: Dump, slots: Iterable[Slot]
    ) -> tuple[dict[int, Ref], list[Row]]:
        """Each value keeps its number and its chain, and builds on the one before it there."""
        blobs = Blobs(self._store, rows.thread.tk)
        blobs.take([[(seq, chain, *rest) for chain, seq, *rest in rows.of(tables.BLOBS)]])
        old_refs = {(slot.chain, slot.seq): slot for slot in slots if isinstance(slot, Ref)}
        refs: dict[int, Ref] = {}
        blob_rows = []
        last_chain, last_seq, last_data, cost = 0, 0, b"", 0
        for (chain, seq), old in sorted(old_refs.items()):
            tag, data, _ = self._reserialized(old.tag, blobs.packed(old).data)
            link = delta.difference(last_data, data) if chain == last_chain else None
            cost += delta.cost(link or b"", len(data))
            # Past twice the value's size, a chain costs more to read than a fresh start.
            if link is not None and cost <= 2 * len(data):
                blob_rows.append(blob_row(self._target, b"", chain, seq, last_seq, link))
            else:
                blob_rows.append(blob_row(self._target, b"", chain, seq, None, delta.WHOLE + data))
                cost = len(data)
            refs[seq] = Ref(tag, chain, seq, len(data), checksum(data))
            last_chain, last_seq, last_data = chain, seq, data
        return refs, blob_rows


def missing_class(name: str, why: str) -> UsageError:
    """The error for an object that has to be rebuilt in order to be copied, and cannot be."""
    return UsageError(
        f"Its {name.replace(':', '.')} cannot be rebuilt ({why}), and this target takes only "
        "rebuilt objects. Copy where that class can be imported."
    )


def _serialize_alike(one: Codec, other: Codec) -> bool:
    """Whether the bytes of a value can go from one to the other as they are."""
    if one.is_stock and other.is_stock:
        return True
    inner = without_cipher(one.serde)
    return type(inner) is type(without_cipher(other.serde)) and not encrypts(inner)
