"""What a database must supply. Every operation is a plain function over a `Transaction`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeVar

from .workers import Workers

T = TypeVar("T")
Row = tuple[Any, ...]
# A statement and its parameters.
Query = tuple[str, Sequence[Any]]

# "lease" is a write that takes or renews a lease. On PostgreSQL a connection is kept for these. On
# SQLite they are not synced, since a power cut ends the lease's holder too.
Mode = Literal["read", "write", "lease"]


class Transaction(Protocol):
    """One transaction on either database.

    SQL is written once, one statement at a time, with `?` for each parameter. Parameters are
    integers, floats, text, bytes or None. On PostgreSQL every wait for rows is a round trip.
    """

    postgres: bool

    def run(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        """Execute a statement, perhaps only with the next query or the commit."""

    def run_last(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        """Execute a statement just before the commit, with no wait for the client in between.

        This is for rows that all threads share: a client that stalls then holds no lock on them.
        """

    def insert(self, into: str, rows: Sequence[Sequence[Any]], conflict: str = "") -> None:
        """Insert rows as `run` would. `into` is "table (columns)", `conflict` an ON CONFLICT."""

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """The result of a query."""

    def together(self, queries: Sequence[Query]) -> list[list[Row]]:
        """The results of several queries, in one round trip."""

    def soon(self, sql: str, parameters: Sequence[Any] = ()) -> Callable[[], list[Row]]:
        """Send a query with the next round trip, and return a function that gives its result."""

    def assume(self, sql: str, parameters: Sequence[Any] = ()) -> bool:
        """Go on as if a query finds a row, without waiting for it. This saves a round trip.

        Returns False if the caller must look for itself, as it always must on SQLite. If the query
        turns out to find none, the work is rolled back and done again with no assumptions.
        """

    def end_snapshot_early(self) -> None:
        """Let a read end with its next round trip, and not take one more to do so.

        Queries after that one may see later commits, so the caller must be able to notice that.
        """

    def now(self) -> int:
        """Microseconds since 1970 by the database's clock."""


class Backend(Protocol):
    """A database, which is opened and set up on first use."""

    # Names the database in errors, and holds no password. Back ends with the same location have
    # the same tables.
    location: str
    # Whether connecting runs the user's coroutines, so that their event loop should not be blocked.
    uses_event_loop: bool
    # Threads to write on, as many at once as the database can serve.
    writers: Workers

    def transact(self, mode: Mode, work: Callable[[Transaction], T]) -> T:
        """Commit what `work` does, exactly once, and return its result; or commit nothing.

        `work` is called again if its transaction is known to have been rolled back, as after a
        lost connection. So it must have no other effect that cannot be repeated.

        Raises:
            StorageError: The database failed. The message says so if the outcome is not known.
        """

    def upgrade(self) -> bool:
        """Create or migrate the tables as the first write would. False if there was no need."""

    def reclaim(self, thorough: bool = False) -> None:
        """Give back the space of deleted rows. `thorough` allows work that takes a while."""

    def close(self) -> None:
        """Close connections. The next transaction opens them again."""


def marks(values: Sequence[Any]) -> str:
    """A `?` for each value, in parentheses, as for an IN clause."""
    return f"({', '.join('?' * len(values))})"


def inserts(
    into: str, rows: Sequence[Sequence[Any]], conflict: str, max_parameters: int
) -> list[Query]:
    """INSERT statements for the rows, each with as many as `max_parameters` allows."""
    if not rows:
        return []
    one_row = marks(rows[0])
    rows_per_statement = max_parameters // len(rows[0])
    statements: list[Query] = []
    for start in range(0, len(rows), rows_per_statement):
        some = rows[start : start + rows_per_statement]
        sql = f"INSERT INTO {into} VALUES {', '.join([one_row] * len(some))} {conflict}"
        statements.append((sql, [value for row in some for value in row]))
    return statements
