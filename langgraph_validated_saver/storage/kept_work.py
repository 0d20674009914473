"""What the tasks of an unfinished repair have done. `repair.replay.kept_work` gives it meaning.

The rows belong to the checkpoint that was the thread's head, and are deleted with it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import ormsgpack

from .backend import Transaction
from .codec import Codec
from .frames import frame, unframe, unpack
from .schema import target


class KeptRow(NamedTuple):
    """One task. `fields` is plain data, with serialized values as `Table.serialized` describes."""

    id: str
    checkpoint_id: str
    # Whether results of the thread have been invalidated since.
    is_outdated: bool
    fields: Any


def save(tx: Transaction, codec: Codec, tk: bytes, row: KeptRow) -> None:
    """Store a task, in place of what was stored of it before."""
    payload = ormsgpack.packb(row.fields, default=tuple, option=ormsgpack.OPT_REPLACE_SURROGATES)
    body = frame(codec, payload, row.id.encode())
    columns = (tk, row.id, row.checkpoint_id, int(row.is_outdated), body)
    replace = "ON CONFLICT (tk, id) DO UPDATE SET body = excluded.body"
    tx.insert(target("vs_kept_work"), [columns], replace)


def load(tx: Transaction, codec: Codec, tk: bytes) -> list[KeptRow]:
    """The thread's rows, by id."""
    sql = "SELECT id, checkpoint_id, is_outdated, body FROM vs_kept_work WHERE tk = ? ORDER BY id"
    return [
        KeptRow(id_, checkpoint_id, bool(is_outdated), unpack(unframe(codec, body, id_.encode())))
        for id_, checkpoint_id, is_outdated, body in tx.rows(sql, (tk,))
    ]


def outdate(tx: Transaction, tk: bytes) -> None:
    """Keep the results from being reused. What their tasks did to the world stays on record."""
    tx.run("UPDATE vs_kept_work SET is_outdated = 1 WHERE tk = ?", (tk,))


def clear(tx: Transaction, tk: bytes) -> None:
    """Delete the thread's rows."""
    tx.run("DELETE FROM vs_kept_work WHERE tk = ?", (tk,))
