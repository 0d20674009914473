"""A transaction on SQLite."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable, Sequence
from typing import Any

from .backend import Query, Row, T, Transaction


class _Transaction:
    postgres = False

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._cursor = connection.cursor()
        self._cursor.row_factory = None

    def run(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        self._cursor.execute(sql, parameters)

    def insert(self, into: str, rows: Sequence[Sequence[Any]], conflict: str = "") -> None:
        # One statement for many rows: each call into SQLite gives up the GIL and waits for it.
        for start in range(0, len(rows), 32):
            some = rows[start : start + 32]
            values = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            flat = [value for row in some for value in row]
            self._cursor.execute(f"INSERT INTO {into} VALUES {values} {conflict}", flat)

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self._cursor.execute(sql, parameters).fetchall()

    def together(self, queries: Sequence[Query]) -> list[list[Row]]:
        return [self.rows(*query) for query in queries]

    def now(self) -> int:
        return time.time_ns() // 1000


def transact(connection: sqlite3.Connection, begin: str, work: Callable[[Transaction], T]) -> T:
    try:
        connection.execute(begin)
        result = work(_Transaction(connection))
        connection.execute("COMMIT")
    except BaseException:
        if connection.in_transaction:
            connection.execute("ROLLBACK")
        raise
    return result
