"""The rows of accepted changes. They belong to the database, and to no thread."""

from __future__ import annotations

from typing import NamedTuple

from .backend import Row, Transaction
from .codec import Codec
from .frames import frame, unframe

_SELECT = "SELECT id, created_at, revoked_at, body FROM vs_accepted_changes"


class AcceptedRow(NamedTuple):
    """One accepted change. Its `body` is validation's, and opaque here."""

    id: str
    created_at: int
    revoked_at: int | None
    body: bytes


def add(tx: Transaction, codec: Codec, id_: str, at: int, body: bytes) -> None:
    """Store a new accepted change."""
    row = (id_, at, frame(codec, body, id_.encode()))
    tx.insert("vs_accepted_changes (id, created_at, body)", [row], "ON CONFLICT DO NOTHING")


def revoke(tx: Transaction, id_: str) -> None:
    """Take one out of force. Its row stays, as a record of what was decided."""
    sql = "UPDATE vs_accepted_changes SET revoked_at = ? WHERE id = ? AND revoked_at IS NULL"
    tx.run(sql, (tx.now(), id_))


def ids_in_force(tx: Transaction) -> list[str]:
    """The ids of those that have not been revoked."""
    rows = tx.rows("SELECT id FROM vs_accepted_changes WHERE revoked_at IS NULL")
    return [id_ for (id_,) in rows]


def find(tx: Transaction, codec: Codec, id_: str) -> AcceptedRow | None:
    """The one with this id."""
    rows = tx.rows(f"{_SELECT} WHERE id = ?", (id_,))
    return _read(codec, rows[0]) if rows else None


def listed(tx: Transaction, codec: Codec, with_revoked: bool) -> list[AcceptedRow]:
    """All of them, oldest first."""
    where = "" if with_revoked else "WHERE revoked_at IS NULL"
    return [_read(codec, row) for row in tx.rows(f"{_SELECT} {where} ORDER BY created_at, id")]


def stored_rows(tx: Transaction) -> list[Row]:
    """Those in force as they are stored, for `add_stored`."""
    return tx.rows(f"{_SELECT} WHERE revoked_at IS NULL")


def add_stored(tx: Transaction, rows: list[Row]) -> None:
    """Copy rows from a database that has the same key."""
    into = "vs_accepted_changes (id, created_at, revoked_at, body)"
    tx.insert(into, rows, "ON CONFLICT DO NOTHING")


def _read(codec: Codec, row: Row) -> AcceptedRow:
    id_, created_at, revoked_at, body = row
    return AcceptedRow(id_, created_at, revoked_at, unframe(codec, body, id_.encode()))
