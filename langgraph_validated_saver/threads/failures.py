"""Finding the error that stopped a thread, among those of all the tasks that stopped with it."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from .._langgraph import names
from ..errors import StorageError
from ..storage import json_view, reading, sends
from ..storage.backend import Transaction
from ..storage.blobs import Blobs
from ..storage.frames import Damaged
from ..storage.rows import WriteRow, pending
from ..storage.store import Store
from ..storage.threads import ThreadRow

_MAX_ERROR_CHARACTERS = 2000


class _Failure(NamedTuple):
    """A task's stored error, and the row that holds it."""

    row: WriteRow
    error: str


def is_cancellation(error: Any) -> bool:
    """Whether a stored error says only that LangGraph stopped the task because another failed."""
    return str(error).startswith("CancelledError(")


def error_of(tx: Transaction, store: Store, thread: ThreadRow) -> str | None:
    """Describe the task that stopped a failed thread: its node, its `Send` and its exception.

    Returns None if that cannot be read, since a listing has to work without the key.
    """
    try:
        return _describe(tx, store, thread)
    except (Damaged, StorageError):
        return None


def _describe(tx: Transaction, store: Store, thread: ThreadRow) -> str | None:
    writes = reading.fetch_writes(tx, store, thread.thread_id, "", thread.head)
    failure = _cause(tx, store, thread, writes)
    if failure is None:
        return None
    rows = [failure.row]
    # The node around a subgraph fails with the error of a node inside it.
    inner = _cause(tx, store, thread, _writes_within(tx, store, thread, failure.row))
    if inner and inner.error == failure.error:
        rows.append(inner.row)
    task = rows[-1].node
    arguments = sends.SendArguments(tx, store, thread.thread_id)
    for row in filter(sends.is_send, rows):
        task += f" (sent {json.dumps(json_view.brief(arguments.of(row)), ensure_ascii=False)})"
    return f"{task}: {failure.error[:_MAX_ERROR_CHARACTERS]}".removeprefix(": ")


def _writes_within(
    tx: Transaction, store: Store, thread: ThreadRow, outer: WriteRow
) -> list[WriteRow]:
    """The writes of the subgraphs that the task of `outer` has run."""
    sql = f"{reading.WRITES} WHERE tk = ? AND checkpoint_id > ? AND root_id = ?"
    stored = tx.rows(sql, (thread.tk, thread.head, thread.head))
    rows = [WriteRow.read(store.codec, columns) for columns in stored]
    return [row for row in rows if row.node.startswith(f"{outer.node}/") and row.seq < outer.seq]


def _cause(
    tx: Transaction, store: Store, thread: ThreadRow, writes: list[WriteRow]
) -> _Failure | None:
    """Of the tasks that failed and have not finished since, the last that was not just stopped."""
    finished = {row.task_id for row in writes if names.has_finished(c for c, _ in row.slots)}
    errors = [
        (row, slot)
        for row, channel, slot in pending(writes)
        if channel == names.ERROR and row.task_id not in finished
    ]
    blobs = Blobs(store, thread.tk)
    blobs.fetch(tx, [slot for _, slot in errors])
    failures = [_Failure(row, str(blobs.value(slot))) for row, slot in errors]

    def rank(failure: _Failure) -> tuple[bool, int, int]:
        row, error = failure
        return not is_cancellation(error), row.node.count("/"), row.seq

    return max(failures, key=rank, default=None)
