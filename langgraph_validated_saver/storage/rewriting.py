"""Changing rows that are already stored, as an accept or a repair must. A run only adds rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._langgraph.names import TranscriptRef
from . import transcripts
from .blobs import Inline, Slot
from .keys import from_column, text_key, to_column
from .packing import pack
from .reading import CHECKPOINTS, WRITES
from .rows import CheckpointRow, WriteRow
from .schema import target
from .writing import INLINE_IN_CHECKPOINT, Batch


def slot_for(batch: Batch, channel: str, value: Any, previous: Slot | None = None) -> Slot:
    """Store a channel's new value. `previous` is the slot that it replaces."""
    packed = pack(batch.store.codec, channel, value)
    return batch.blobs.slot(packed, INLINE_IN_CHECKPOINT, previous)


def with_skeleton(
    batch: Batch, row: CheckpointRow, checkpoint: Mapping[str, Any], metadata: Mapping[str, Any]
) -> CheckpointRow:
    """A copy of the row with another id, other versions or other metadata, and the same values."""
    packed = batch.store.codec.dumps([checkpoint, metadata], big_ints=True)
    tags = batch.tags_for(metadata)
    return replace(row, id=checkpoint["id"], tags=tags, skeleton=Inline(packed.tag, packed.data))


def replace_writes(batch: Batch, rows: Sequence[WriteRow]) -> None:
    """Put each row in place of the one with its checkpoint and its number."""
    batch.flush()
    for row in rows:
        batch.tx.run(
            "DELETE FROM vs_writes WHERE tk = ? AND checkpoint_id = ? AND seq = ?",
            (batch.thread.tk, row.checkpoint_id, row.seq),
        )
    batch.add_rows([], rows)


def copy_write(batch: Batch, row: WriteRow, **changes: Any) -> None:
    """Add an altered copy of a row, with its entry in the vs_outputs view."""
    _add_copy(batch, row, replace(row, **changes), on_branch=True)


def copy_write_aside(batch: Batch, row: WriteRow, checkpoint_id: str) -> None:
    """Copy a row to a checkpoint that is not on the thread's branch, which the view leaves out."""
    _add_copy(batch, row, replace(row, checkpoint_id=checkpoint_id), on_branch=False)


def _add_copy(batch: Batch, row: WriteRow, copy: WriteRow, on_branch: bool) -> None:
    copy.seq = batch.thread.next_seq()
    batch.add_rows([], [copy])
    batch.tx.run(
        f"INSERT INTO {target('vs_json')} SELECT tk, ?, live * ?, node, step, created_at, "
        "value, input FROM vs_json WHERE tk = ? AND seq = ?",
        (copy.seq, int(on_branch), batch.thread.tk, row.seq),
    )


def rename_outputs(batch: Batch, renamed: Callable[[str], str]) -> None:
    """File the whole history's outputs under the new names of their nodes."""
    batch.flush()
    tx, tk, rows = batch.tx, batch.thread.tk, []
    for (column,) in tx.rows("SELECT DISTINCT node FROM vs_writes WHERE tk = ?", (tk,)):
        name = renamed(from_column(column))
        if name != from_column(column):
            stored = tx.rows(f"{WRITES} WHERE tk = ? AND node = ?", (tk, column))
            rows += [replace(WriteRow.read(batch.store.codec, row), node=name) for row in stored]
    replace_writes(batch, rows)
    for row in rows:
        sql = "UPDATE vs_json SET node = ? WHERE tk = ? AND seq = ?"
        tx.run(sql, (to_column(row.node), tk, row.seq))


def move_namespace(batch: Batch, ns: str, moved: Callable[[str], str]) -> None:
    """Give a subgraph's checkpoints, writes and transcripts the namespace `moved(ns)`."""
    batch.flush()
    tx, codec, where = batch.tx, batch.store.codec, (batch.thread.tk, text_key(ns))
    rows = [
        CheckpointRow.read(codec, row)
        for row in tx.rows(f"{CHECKPOINTS} WHERE tk = ? AND ns = ?", where)
    ]
    writes = [
        replace(WriteRow.read(codec, row), ns_key=text_key(moved(ns)))
        for row in tx.rows(f"{WRITES} WHERE tk = ? AND ns = ?", where)
    ]
    for table in ("vs_checkpoints", "vs_writes"):
        tx.run(f"DELETE FROM {table} WHERE tk = ? AND ns = ?", where)
    copy_transcripts(batch, rows, moved(ns))
    for row in rows:
        checkpoint, metadata = codec.loads(*row.skeleton)
        metadata["parents"] = {moved(k): v for k, v in metadata.get("parents", {}).items()}
        batch.add_rows([with_skeleton(batch, replace(row, ns=moved(ns)), checkpoint, metadata)], [])
    batch.add_rows([], writes)


def copy_transcripts(batch: Batch, rows: Iterable[CheckpointRow], to_ns: str) -> None:
    """Make the transcripts that these checkpoints point into readable in another namespace."""
    tx, codec, tk = batch.tx, batch.store.codec, batch.thread.tk
    needed: set[tuple[str, str]] = set()
    for row in rows:
        for slot in row.slots.values():
            ref = codec.loads(*slot) if isinstance(slot, Inline) else None
            if isinstance(ref, TranscriptRef):
                lineage = transcripts.Transcripts(tx, codec, tk, row.ns).lineage(*ref)
                needed |= {(row.ns, name) for name, _ in lineage}
    for ns, name in sorted(needed):
        tx.run(
            f"INSERT INTO {target('vs_transcripts')} SELECT tk, ?, position, ?, body "
            "FROM vs_transcripts WHERE tk = ? AND transcript = ? ON CONFLICT DO NOTHING",
            (transcripts.key(to_ns, name), batch.thread.next_seq(), tk, transcripts.key(ns, name)),
        )
