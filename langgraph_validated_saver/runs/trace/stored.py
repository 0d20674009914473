"""Traces in the database. Each is part of the note on a row of its task's writes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..._langgraph import names
from ...storage import rewriting
from ...storage.keys import text_key
from ...storage.reading import WRITES, Stored
from ...storage.rows import Kind, WriteRow
from ...storage.writing import Batch
from .model import Trace


def trace_of(rows: Iterable[WriteRow]) -> Trace | None:
    """The trace of the task that wrote these rows. The latest covers the earlier attempts too.

    A result of release 0.1, of another saver or from the node cache has none.
    """
    traced = [row for row in rows if row.note.trace]
    if not traced:
        return None
    return Trace.decode(max(traced, key=lambda row: row.seq).note.trace)


@dataclass(frozen=True)
class StoredTask:
    """All that one task has written from a checkpoint, oldest first."""

    checkpoint: Stored
    rows: Sequence[WriteRow]

    @cached_property
    def trace(self) -> Trace | None:
        """Its latest trace."""
        return trace_of(self.rows)

    @cached_property
    def shown(self) -> dict[bytes, Any]:
        """The value of each question that it stopped at, by the digest in its trace."""
        found: dict[bytes, Any] = {}
        for row in self.rows:
            trace = trace_of([row])
            slot = dict(row.slots).get(names.INTERRUPT)
            if trace and trace.questions and slot is not None:
                asked = names.questions([(names.INTERRUPT, self.checkpoint.blobs.value(slot))])
                found.setdefault(trace.questions[-1].digest, asked[0].value)
        return found


def stored_tasks(checkpoint: Stored) -> dict[str, StoredTask]:
    """The tasks that have written from a checkpoint, by id."""
    rows: dict[str, list[WriteRow]] = {}
    for row in sorted(checkpoint.writes, key=lambda row: row.seq):
        if row.kind <= Kind.OUTPUT:
            rows.setdefault(row.task_id, []).append(row)
    return {task_id: StoredTask(checkpoint, own) for task_id, own in rows.items()}


def erase_data(batch: Batch, rows: Iterable[WriteRow]) -> None:
    """Take the replies, keys and paths out of these rows' traces. Digests and acts stay."""
    changed = []
    for row in rows:
        trace = trace_of([row])
        if trace and trace.holds_data:
            calls = tuple(call._replace(kept=None) for call in trace.calls)
            bare = Trace(trace.span, calls, trace.acts, questions=trace.questions, is_partial=True)
            changed.append(replace(row, note=row.note._replace(trace=bare.encode())))
    if changed:
        rewriting.replace_writes(batch, changed)


def erase_last_run(batch: Batch, head_id: str) -> None:
    """Erase the data in the traces of the run that new input supersedes, with its subgraphs'."""
    tx, tk = batch.tx, batch.thread.tk
    batch.flush()
    # Walking back from the newest checkpoint, this meets the last input within one run's length.
    began = (
        "SELECT id FROM vs_checkpoints WHERE tk = ? AND ns = ? AND origin = 'input' AND id <= ? "
        "ORDER BY id DESC LIMIT 1"
    )
    found = tx.rows(
        f"{WRITES} WHERE tk = ? AND checkpoint_id >= coalesce(({began}), '')",
        (tk, tk, text_key(""), head_id),
    )
    erase_data(batch, [WriteRow.read(batch.store.codec, row) for row in found])
