"""A transaction on PostgreSQL, in few round trips.

Statements are held back and sent with the next query or the commit, so a write takes two round
trips. Settings are made for the transaction alone, so none reaches another user of the connection.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import pq
from psycopg.pq.abc import PGconn

from ...errors import UsageError
from ..backend import Query, Row, inserts
from .wire import Wire, raise_if_failed

_SETTINGS = {
    "client_encoding": "UTF8",
    "statement_timeout": "60s",
    "idle_in_transaction_session_timeout": "60s",
    "random_page_cost": "1.1",  # Or a few dozen look-ups by key become a scan of the table.
    "jit": "off",  # Compiling takes longer than any of these queries.
}
# The search path is read before it is set.
_OPENING = (
    "SELECT (date_part('epoch', clock_timestamp()) * 1e6)::bigint, pg_is_in_recovery(), "
    "convert_to(current_setting('search_path'), 'UTF8'), "
    + "".join(f"set_config('{name}', '{value}', true), " for name, value in _SETTINGS.items())
    + "set_config('lock_timeout', ?, true), "
    "set_config('search_path', coalesce(convert_from(?, 'UTF8'), current_setting('search_path')), "
    "true)"
)
_PARAMETERS_PER_INSERT = 4096
# libpq copies what it is to send, so large values do not wait for each other.
_MAX_UNSENT_BYTES = 16 * 2**20


@dataclass(frozen=True)
class SearchPath:
    """Where a transaction looks for tables."""

    # What it sets. None leaves the connection's own.
    use: str | None = None
    # What the connection's own must be, if it decided which tables are ours.
    expect: str | None = None


class PostgresTransaction:
    """A `Transaction` on an idle connection. It begins with its first round trip."""

    postgres = True

    def __init__(
        self, pgconn: PGconn, read_only: bool, path: SearchPath, lock_seconds: float
    ) -> None:
        self._pgconn = pgconn
        self._wire = Wire(pgconn)
        self._expected_path = path.expect
        level = "REPEATABLE READ READ ONLY" if read_only else "READ COMMITTED"
        # The path goes as bytes, since the client encoding is not yet set.
        path_bytes = None if path.use is None else path.use.encode()
        self._unsent: list[Query] = [
            (f"BEGIN ISOLATION LEVEL {level}", ()),
            (_OPENING, (f"{lock_seconds * 1000:.0f}", path_bytes)),
        ]
        self._last: list[Query] = []
        # For the unsent statements whose rows are wanted, by position: where to put them.
        self._wanted: dict[int, list[Row]] = {}
        self._round_trips = 0
        self._now = 0
        self.is_on_standby = False

    def run(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        self._unsent.append((sql, parameters))

    def run_last(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        self._last.append((sql, parameters))

    def insert(self, into: str, rows: Sequence[Sequence[Any]], conflict: str = "") -> None:
        start = size = 0
        for end, row in enumerate(rows, 1):
            size += sum(len(value) for value in row if type(value) is bytes)
            if size > _MAX_UNSENT_BYTES:
                self._unsent += inserts(into, rows[start:end], conflict, _PARAMETERS_PER_INSERT)
                self._send()
                start, size = end, 0
        self._unsent += inserts(into, rows[start:], conflict, _PARAMETERS_PER_INSERT)

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self.soon(sql, parameters)()

    def together(self, queries: Sequence[Query]) -> list[list[Row]]:
        results = [self.soon(sql, parameters) for sql, parameters in queries]
        return [result() for result in results]

    def soon(self, sql: str, parameters: Sequence[Any] = ()) -> Callable[[], list[Row]]:
        rows: list[Row] = []
        self._wanted[len(self._unsent)] = rows
        self._unsent.append((sql, parameters))
        round_trips = self._round_trips

        def result() -> list[Row]:
            if self._round_trips == round_trips:
                self._send()
            return rows

        return result

    def now(self) -> int:
        self.begin()
        return self._now

    def begin(self) -> None:
        """Make the first round trip, unless it has been made."""
        if not self._round_trips:
            self._send()

    def commit(self) -> None:
        self._unsent += self._last
        self._unsent.append(("COMMIT", ()))
        self._send()

    def roll_back(self) -> None:
        """Leave the connection idle, unless it is lost."""
        if self._pgconn.transaction_status != pq.TransactionStatus.IDLE:
            with suppress(psycopg.Error):
                self._wire.exchange([("ROLLBACK", ())])

    def _send(self) -> None:
        statements, self._unsent = self._unsent, []
        wanted, self._wanted = self._wanted, {}
        self._round_trips += 1
        results = self._wire.exchange(statements)
        if self._round_trips == 1:
            raise_if_failed(results[:2])
            self._now, self.is_on_standby, found_path = self._wire.rows(results[1])[0][:3]
            if self._expected_path not in (None, found_path.decode()):
                raise search_path_changed()
        raise_if_failed(results)
        for position, rows in wanted.items():
            rows += self._wire.rows(results[position])


def search_path_changed() -> UsageError:
    return UsageError(
        "The search_path or the role of the saver's pool or connection has changed, so it is not "
        "clear whose threads are meant. Give each tenant a saver of its own, with schema=."
    )
