"""A transaction on PostgreSQL, in few round trips.

Statements are held back and sent with the next query or the commit, so a write that asks nothing
takes one round trip. Settings are made for the transaction alone, so none reaches another user of
the connection.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import errors, pq
from psycopg.pq.abc import PGconn, PGresult

from ...errors import UsageError
from ..backend import Query, Row, inserts
from .wire import Wire, raise_if_failed


def _failing_unless(condition: str, message: str) -> str:
    """An SQL expression that stops the transaction. Plain SQL has no RAISE, but a cast can fail."""
    return f"CAST(CASE WHEN {condition} THEN '1' ELSE 'validated-saver: {message}' END AS int)"


_SETTINGS = {
    "client_encoding": "UTF8",
    "statement_timeout": "60s",
    "idle_in_transaction_session_timeout": "60s",
    "random_page_cost": "1.1",  # Or a few dozen look-ups by key become a scan of the table.
    "jit": "off",  # Compiling takes longer than any of these queries.
}
# The first statement of each transaction. It checks the search path before it sets it. Paths go as
# bytes, since the client encoding is not yet set.
_OPENING = "SELECT " + ", ".join(
    [
        "(date_part('epoch', clock_timestamp()) * 1e6)::bigint",
        "pg_is_in_recovery()",
        _failing_unless(
            "(convert_from(?, 'UTF8') = current_setting('search_path')) IS NOT FALSE",
            "the search_path has changed",
        ),
        *(f"set_config('{name}', '{value}', true)" for name, value in _SETTINGS.items()),
        "set_config('lock_timeout', ?, true)",
        "set_config('search_path', "
        "coalesce(convert_from(?, 'UTF8'), current_setting('search_path')), true)",
    ]
)
_PARAMETERS_PER_INSERT = 4096
# libpq copies what it is to send, so large values do not wait for each other.
_MAX_UNSENT_BYTES = 8 * 2**20
# How long one reading of the server's clock is relied on.
_CLOCK_SECONDS = 10


class WrongAssumption(psycopg.Error):
    """A query that was passed to `assume` found no row."""


@dataclass(frozen=True)
class SearchPath:
    """Where a transaction looks for tables."""

    # What it sets. None leaves the connection's own.
    use: bytes | None = None
    # What the connection's own must be, if it decided which tables are ours.
    expect: bytes | None = None


class ServerClock:
    """The server's time, counted on from a recent reading. It is never ahead of the server."""

    def __init__(self) -> None:
        # When the reading arrived, by the monotonic clock, and how far the server's is ahead of it.
        self._reading = -math.inf, 0.0

    def note(self, server_microseconds: int) -> None:
        """Take a reading that has just arrived. One that was held up on its way is passed over."""
        arrived = time.monotonic()
        ahead = server_microseconds / 1e6 - arrived
        if ahead > self._reading[1] or arrived - self._reading[0] > _CLOCK_SECONDS / 2:
            self._reading = arrived, ahead

    def now(self) -> int | None:
        """Microseconds since 1970, or None if there is no recent reading."""
        arrived, ahead = self._reading
        monotonic = time.monotonic()
        if monotonic - arrived > _CLOCK_SECONDS:
            return None
        return int((monotonic + ahead) * 1e6)


class PostgresTransaction:
    """A `Transaction` on an idle connection. It begins with its first round trip."""

    postgres = True

    def __init__(
        self,
        pgconn: PGconn,
        path: SearchPath,
        clock: ServerClock,
        *,
        read_only: bool,
        may_assume: bool,
        lock_seconds: float,
    ) -> None:
        self._pgconn = pgconn
        self._wire = Wire(pgconn)
        self._clock = clock
        self._read_only = read_only
        self._may_assume = may_assume
        level = "REPEATABLE READ READ ONLY" if read_only else "READ COMMITTED"
        self._beginning: list[Query] = [
            (f"BEGIN ISOLATION LEVEL {level}", ()),
            (_OPENING, (path.expect, f"{lock_seconds * 1000:.0f}", path.use)),
        ]
        self._unsent: list[Query] = []
        self._unsent_bytes = 0
        self._last: list[Query] = []
        # By position among the unsent statements: where to put their rows, and which are assumed.
        self._wanted: dict[int, list[Row]] = {}
        self._assumed: list[int] = []
        self._round_trips = 0
        self._is_open = False
        self._ends_early = False
        self._now: int | None = None
        self.is_on_standby = False

    def run(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        self._unsent.append((sql, parameters))

    def run_last(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        self._last.append((sql, parameters))

    def insert(self, into: str, rows: Sequence[Sequence[Any]], conflict: str = "") -> None:
        start = 0
        for end, row in enumerate(rows, 1):
            self._unsent_bytes += sum(len(value) for value in row if type(value) is bytes)
            if self._unsent_bytes > _MAX_UNSENT_BYTES:
                self._unsent += inserts(into, rows[start:end], conflict, _PARAMETERS_PER_INSERT)
                self._send()
                start = end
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
                self._send(commits=self._ends_early)
            return rows

        return result

    def assume(self, sql: str, parameters: Sequence[Any] = ()) -> bool:
        if not self._may_assume:
            return False
        if self._now is None:
            self._now = self._clock.now()
        self._assumed.append(len(self._unsent))
        check = _failing_unless(f"EXISTS ({sql})", "a row has changed, so the write is redone")
        self._unsent.append((f"SELECT {check}", parameters))
        return True

    def end_snapshot_early(self) -> None:
        self._ends_early = self._read_only

    def now(self) -> int:
        if self._now is None:
            self._send()
        assert self._now is not None
        return self._now

    def commit(self) -> None:
        """Send all that is left, and commit."""
        self._unsent += self._last
        if self._unsent or self._is_open or not self._round_trips:
            self._send(commits=True)

    def roll_back(self) -> None:
        """Leave the connection idle, unless it is lost."""
        if self._pgconn.transaction_status != pq.TransactionStatus.IDLE:
            with suppress(psycopg.Error):
                self._wire.exchange([("ROLLBACK", ())])

    def _send(self, commits: bool = False) -> None:
        """Make one round trip with the statements that were held back."""
        statements, self._unsent = self._unsent, []
        self._unsent_bytes = 0
        wanted, self._wanted = self._wanted, {}
        assumed, self._assumed = self._assumed, []
        begins = not self._is_open
        if begins:
            statements = self._beginning + statements
        if commits:
            statements.append(("COMMIT", ()))
        self._is_open = not commits
        self._round_trips += 1

        results = self._wire.exchange(statements)
        if begins:
            self._take_opening(results[:2])
            results = results[2:]
        try:
            raise_if_failed(results)
        except errors.InvalidTextRepresentation:
            if any(results[position].status == pq.ExecStatus.FATAL_ERROR for position in assumed):
                raise WrongAssumption from None
            raise
        for position, rows in wanted.items():
            rows += self._wire.rows(results[position])

    def _take_opening(self, results: list[PGresult]) -> None:
        try:
            raise_if_failed(results)
        except errors.InvalidTextRepresentation:
            raise search_path_changed() from None
        # Two columns are read by hand, which is much quicker than loading the row.
        server_time, in_recovery = results[1].get_value(0, 0), results[1].get_value(0, 1)
        assert server_time is not None
        microseconds = int.from_bytes(server_time)
        self._clock.note(microseconds)
        self.is_on_standby = in_recovery == b"\1"
        if self._now is None:
            self._now = microseconds


def search_path_changed() -> UsageError:
    """The error for a pool or a connection that now leads to another tenant's tables."""
    return UsageError(
        "The search_path or the role of the saver's pool or connection has changed, so it is not "
        "clear whose threads are meant. Give each tenant a saver of its own, with schema=."
    )
