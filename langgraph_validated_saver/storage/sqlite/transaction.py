"""A transaction on SQLite."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..backend import Query, Row, T, Transaction, inserts

# Each call into SQLite gives up the GIL and then waits for it, so a statement inserts many rows.
_PARAMETERS_PER_INSERT = 512


class SqliteTransaction:
    """A `Transaction` that executes each statement at once."""

    postgres = False

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._cursor = connection.cursor()
        self._cursor.row_factory = None
        self._last: list[Query] = []

    def run(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        self._cursor.execute(sql, parameters)

    def run_last(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        self._last.append((sql, parameters))

    def insert(self, into: str, rows: Sequence[Sequence[Any]], conflict: str = "") -> None:
        for sql, parameters in inserts(into, rows, conflict, _PARAMETERS_PER_INSERT):
            self._cursor.execute(sql, parameters)

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self._cursor.execute(sql, parameters).fetchall()

    def together(self, queries: Sequence[Query]) -> list[list[Row]]:
        return [self.rows(sql, parameters) for sql, parameters in queries]

    def soon(self, sql: str, parameters: Sequence[Any] = ()) -> Callable[[], list[Row]]:
        rows = self.rows(sql, parameters)
        return lambda: rows

    def assume(self, sql: str, parameters: Sequence[Any] = ()) -> bool:
        return False

    def end_snapshot_early(self) -> None:
        pass

    def now(self) -> int:
        return time.time_ns() // 1000

    def finish(self) -> None:
        """Execute what was kept for last."""
        self.together(self._last)


def transact(connection: sqlite3.Connection, begin: str, work: Callable[[Transaction], T]) -> T:
    """Run `work` between the statement `begin` and a commit, or roll it back."""
    try:
        connection.execute(begin)
        tx = SqliteTransaction(connection)
        result = work(tx)
        tx.finish()
        connection.execute("COMMIT")
    except BaseException:
        if connection.in_transaction:
            connection.execute("ROLLBACK")
        raise
    return result
