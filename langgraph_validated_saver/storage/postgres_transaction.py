"""A transaction on PostgreSQL, in few round trips.

Statements are held back and sent with the next query or the commit, so a write takes two round
trips. Nothing is prepared or set for the session, so PgBouncer's transaction mode works.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import pq
from psycopg.rows import tuple_row

from .backend import Mode, Query, Row, T, Transaction

_SETTINGS = {
    "statement_timeout": "60s",
    "lock_timeout": "30s",
    "idle_in_transaction_session_timeout": "60s",
    "random_page_cost": "1.1",  # Or a few dozen look-ups by key become a scan of the table.
    "jit": "off",  # Compiling takes longer than any of these queries.
}
# Which of the opening statements reads the clock.
_CLOCK_PLACE = 1
_MAX_UNSENT_BYTES = 16 * 2**20


class _Transaction:
    postgres = True

    def __init__(self, connection: psycopg.Connection[Any], opening: list[bytes]) -> None:
        self._cursor = psycopg.Cursor(connection, row_factory=tuple_row)
        self._escaping = pq.Escaping(connection.pgconn)
        self._encoding = connection.info.encoding
        self._unsent = opening.copy()
        self._now = 0

    def run(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        self._unsent.append(self._bind(sql, parameters))

    def insert(self, into: str, rows: Sequence[Sequence[Any]], conflict: str = "") -> None:
        values: list[bytes] = []
        size = 0
        for number, row in enumerate(rows, 1):
            values.append(b"(%b)" % b",".join(map(self._literal, row)))
            size += len(values[-1])
            if number == len(rows) or size > _MAX_UNSENT_BYTES:
                listed = b",".join(values)
                self._unsent.append(
                    b"INSERT INTO %b VALUES %b %b" % (into.encode(), listed, conflict.encode())
                )
                if size > _MAX_UNSENT_BYTES:
                    self.together(())
                values, size = [], 0

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self.together([(sql, parameters)])[0]

    def together(self, queries: Sequence[Query]) -> list[list[Row]]:
        earlier, self._unsent = self._unsent, []
        if not earlier and not queries:
            return []
        cursor = self._cursor
        cursor.execute(b";".join(earlier + [self._bind(*q) for q in queries]), prepare=False)
        results = []
        for place in range(len(earlier) + len(queries) if queries or not self._now else 0):
            if place >= len(earlier):
                results.append(cursor.fetchall())
            elif place == _CLOCK_PLACE and not self._now:
                self._now = cursor.fetchall()[0][0]
            cursor.nextset()
        return results

    def now(self) -> int:
        if not self._now:
            self.together(())
        return self._now

    def _bind(self, sql: str, parameters: Sequence[Any]) -> bytes:
        if not parameters:
            return sql.encode(self._encoding)
        return sql.encode().replace(b"?", b"%b") % tuple(map(self._literal, parameters))

    def _literal(self, value: int | bytes | str | None) -> bytes:
        if value is None:
            return b"NULL"
        if isinstance(value, int):
            return b"%d" % value
        if isinstance(value, bytes):
            return b"E'\\\\x%b'::bytea" % value.hex().encode()
        return self._escaping.escape_literal(value.encode(self._encoding))


def quoted_name(name: str) -> str:
    """An SQL expression for the name as an identifier, with none of the name's own characters."""
    return f"quote_ident(convert_from(decode('{name.encode().hex()}', 'hex'), 'UTF8'))"


def opening(mode: Mode, schema: str | None) -> list[bytes]:
    calls = [f"set_config('{name}', '{value}', true)" for name, value in _SETTINGS.items()]
    if schema:
        calls.append(f"set_config('search_path', {quoted_name(schema)}, true)")
    level = "REPEATABLE READ READ ONLY" if mode == "read" else "READ COMMITTED"
    clock = "(date_part('epoch', clock_timestamp()) * 1e6)::bigint"
    return [
        f"BEGIN ISOLATION LEVEL {level}".encode(),
        f"SELECT {clock}, {', '.join(calls)}".encode(),
    ]


def transact(
    connection: psycopg.Connection[Any], opening: list[bytes], work: Callable[[Transaction], T]
) -> T:
    """The connection must be in autocommit, so that psycopg adds no statements of its own."""
    try:
        tx = _Transaction(connection, opening)
        result = work(tx)
        tx.run("COMMIT")
        tx.together(())
    except BaseException:
        with suppress(psycopg.Error):
            connection.rollback()
        raise
    return result
