"""What a database must supply. Every operation is a plain function over a `Transaction`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeVar

T = TypeVar("T")
Row = tuple[Any, ...]
Query = tuple[str, Sequence[Any]]

# A "lease" need not outlive its holder. On SQLite a power cut ends both, so it is not synced.
Mode = Literal["read", "write", "lease"]


class Transaction(Protocol):
    """SQL is written once, with `?` for parameters."""

    postgres: bool

    def run(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        """Execute a statement, perhaps only with the next query or the commit."""

    def insert(self, into: str, rows: Sequence[Sequence[Any]], conflict: str = "") -> None: ...

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]: ...

    def together(self, queries: Sequence[Query]) -> list[list[Row]]:
        """Several queries in one round trip."""

    def now(self) -> int:
        """Microseconds since 1970 by the database's clock."""


class Backend(Protocol):
    # Names the database in errors, and tells two savers on one database. Holds no password.
    location: str

    def transact(self, mode: Mode, work: Callable[[Transaction], T]) -> T:
        """Commit what `work` does, or nothing. After a lost connection it may be called again."""

    def reclaim(self, thorough: bool = False) -> None:
        """Give back the space of deleted rows. `thorough` allows work that takes a while."""

    def close(self) -> None:
        """Close connections. The next transaction opens them again."""


def marks(values: Sequence[Any]) -> str:
    """The parameter list of an IN clause."""
    return f"({', '.join('?' * len(values))})"
