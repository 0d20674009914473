"""Transactions on PostgreSQL that outlast a restart, a failover or a cut connection."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Generic

import psycopg
from psycopg import errors, pq

from ...errors import StorageError, UsageError
from ..backend import Mode, T, Transaction
from ..schema import TABLES
from ..versioning import VersionedBackend
from ..workers import Workers
from .receipts import ReceiptRow, ReceiptRows
from .setup import checked_schema, find_home, migrate_postgres, quoted
from .sources import open_source
from .transaction import PostgresTransaction, SearchPath, ServerClock, WrongAssumption
from .wire import Wire, raise_if_failed

# How long a transaction is tried again, while the server is away or a row stays locked.
RETRY_SECONDS = 30
_MAX_PAUSE_SECONDS = 0.5
# A write waits for a lock only briefly, and gives its connection back between tries. Otherwise the
# callers of one stalled thread could take up the whole pool.
_FIRST_LOCK_SECONDS = 1.0
_LATER_LOCK_SECONDS = 0.1
_CONFLICTS = (errors.DeadlockDetected, errors.SerializationFailure, errors.LockNotAvailable)
_MIN_LIBPQ_VERSION = 140000  # It brought pipeline mode.


@dataclass
class _Call(Generic[T]):
    """One call of `transact`, over all its attempts."""

    mode: Mode
    work: Callable[[Transaction], T]
    lock_seconds: float
    # Where a write leaves its receipt.
    receipt_row: ReceiptRow | None = None
    # The results of attempts whose commit was sent and never answered, by their receipts.
    in_doubt: dict[int, T] = field(default_factory=dict)
    was_on_standby: bool = False
    may_assume: bool = True


class PostgresBackend(VersionedBackend):
    """A PostgreSQL database, reached through a URL or the user's pool or connection."""

    def __init__(self, database: Any, schema: str | None) -> None:
        if pq.version() < _MIN_LIBPQ_VERSION:
            raise UsageError("PostgreSQL needs libpq 14 or later: pip install 'psycopg[binary]'.")
        self.source, schema = open_source(database, schema)
        self.schema = checked_schema(schema)
        self.uses_event_loop = self.source.uses_event_loop
        location = self.source.location
        if schema:
            location += f" (schema {schema})"
        super().__init__(location)
        self.writers = Workers("write")
        # These are known once the server has been reached.
        self._path = SearchPath()
        self._path_as_found: str | None = None
        self._receipt_rows: ReceiptRows | None = None
        self._has_written = False
        self._clock = ServerClock()

    def reclaim(self, thorough: bool = False) -> None:
        """VACUUM reads each index whole, so small deletions are left to autovacuum."""
        if not thorough:
            return
        home = self.transact("read", lambda tx: tx.rows("SELECT current_schema()::text"))[0][0]
        tables = ", ".join(f"{quoted(home)}.{table}" for table in TABLES)
        # The rows are gone either way.
        with suppress(psycopg.Error), self.source.borrow("write") as pgconn:
            raise_if_failed(Wire(pgconn).exchange([(f"VACUUM (SKIP_LOCKED) {tables}", ())]))

    def close(self) -> None:
        self.source.close()
        self._forget_version()

    def _transact(self, mode: Mode, work: Callable[[Transaction], T]) -> T:
        receipt_rows = self._receipt_rows or self._reach()
        if mode == "read":  # Only a migration can hold it up.
            return self._retry(_Call(mode, work, RETRY_SECONDS))
        receipt_row = receipt_rows.take()
        try:
            result = self._retry(_Call(mode, work, _FIRST_LOCK_SECONDS, receipt_row))
        except StorageError:
            raise
        except Exception:  # `work` refused, and was rolled back.
            receipt_rows.put_back(receipt_row)
            raise
        receipt_rows.put_back(receipt_row)
        return result

    def _reach(self) -> ReceiptRows:
        """Make the first transaction, which settles where the tables are."""

        def look(tx: Transaction) -> tuple[tuple[str | None, str], int]:
            return find_home(tx), tx.now()

        (home, search_path), now = self._retry(_Call("read", look, RETRY_SECONDS))
        if self.schema:
            self._path = SearchPath(quoted(self.schema).encode())
        elif home is None:
            raise StorageError(
                f"{self.location} has no schema on its search_path ({search_path}) that this role "
                "may use. Create one, or name one with schema=."
            )
        else:
            # The rest of the path stays, for the tables of a stock saver.
            expected = search_path.encode() if self.source.path_may_vary else None
            self._path = SearchPath(f"{quoted(home)}, {search_path}".encode(), expected)
            self._path_as_found = search_path
        self._receipt_rows = ReceiptRows(now)
        return self._receipt_rows

    def _migrate(self) -> None:
        def work(tx: Transaction) -> None:
            migrate_postgres(tx, self.location, self.schema, self._path_as_found)

        # It needs no receipt, as a second attempt finds nothing left to do.
        self._retry(_Call("write", work, RETRY_SECONDS))

    def _retry(self, call: _Call[T]) -> T:
        """Make attempts until one succeeds, or fails in a way that will not pass."""
        deadline = None
        pause = 0.0
        while True:
            try:
                return self._attempt(call)
            except WrongAssumption:
                call.may_assume = False
                continue
            except psycopg.Error as error:
                if deadline is None:
                    deadline = time.monotonic() + RETRY_SECONDS
                if isinstance(error, errors.LockNotAvailable):
                    if call.receipt_row is None:  # It has waited its whole time.
                        raise self._explain(error, call) from None
                    call.lock_seconds = _LATER_LOCK_SECONDS
                    pause = _MAX_PAUSE_SECONDS
                if not self._may_pass(error, call) or time.monotonic() > deadline:
                    raise self._explain(error, call) from None
                if not isinstance(error, _CONFLICTS):
                    self.source.close()  # The other connections lead to the same server.
            time.sleep(pause)
            pause = min(pause * 1.5 + 0.001, _MAX_PAUSE_SECONDS)

    def _attempt(self, call: _Call[T]) -> T:
        if call.receipt_row is not None and call.in_doubt:
            with self._transaction(call) as tx:
                committed = call.receipt_row.settle(tx, call.in_doubt)
                if committed is not None:
                    return call.in_doubt[committed]
                tx.commit()
            call.in_doubt.clear()

        with self._transaction(call) as tx:
            if call.receipt_row is None:
                result = call.work(tx)
            else:
                receipt = call.receipt_row.write_receipt(tx)
                result = call.in_doubt[receipt] = call.work(tx)
            try:
                tx.commit()
            except psycopg.Error as error:
                if not _is_lost_connection(error):
                    call.in_doubt.clear()
                raise
            self._has_written |= call.mode != "read"
        return result

    @contextmanager
    def _transaction(self, call: _Call[Any]) -> Iterator[PostgresTransaction]:
        """A transaction on a borrowed connection, which is rolled back unless it is committed."""
        with self.source.borrow(call.mode) as pgconn:
            tx = PostgresTransaction(
                pgconn,
                self._path,
                self._clock,
                read_only=call.mode == "read",
                may_assume=call.may_assume,
                lock_seconds=call.lock_seconds,
            )
            try:
                yield tx
            except errors.ReadOnlySqlTransaction:
                call.was_on_standby = tx.is_on_standby or self._has_written
                if call.was_on_standby:
                    pgconn.finish()
                raise
            finally:
                tx.roll_back()
                # After a failover, a connection that stayed with a standby would read old rows.
                if tx.is_on_standby and self._has_written:
                    pgconn.finish()

    def _may_pass(self, error: psycopg.Error, call: _Call[Any]) -> bool:
        if isinstance(error, errors.ReadOnlySqlTransaction):
            return call.was_on_standby
        if isinstance(error, _CONFLICTS):
            return True
        # A server that has never answered is more likely a wrong address than a restart.
        return _is_lost_connection(error) and self._receipt_rows is not None

    def _explain(self, error: psycopg.Error, call: _Call[Any]) -> StorageError:
        if call.in_doubt:
            return self.explain(
                error,
                "The connection was lost during a commit, so that change may or may not have been "
                "saved. Read the thread again once the server is back",
            )
        if isinstance(error, errors.ReadOnlySqlTransaction):
            return self.explain(
                error, "Write to the primary, as with target_session_attrs=read-write"
            )
        if isinstance(error, errors.InsufficientPrivilege) and not self._is_current:
            return self.explain(
                error,
                "This release must first create or upgrade the saver's tables. Run "
                "`validated-saver upgrade` once, as the role that owns them",
            )
        return self.explain(error)

    def explain(self, error: psycopg.Error, remedy: str | None = None) -> StorageError:
        """The error for users, which shows no password and none of their data."""
        # The primary message alone: its details may quote a row.
        cause = error.diag.message_primary or " ".join(str(error).split())
        if self.source.password:
            cause = cause.replace(self.source.password, "***")
        if remedy is None and _is_lost_connection(error):
            remedy = "Check that the server is up, and the URL and credentials"
        elif remedy is None:
            remedy = "Remove that cause and try again; nothing acknowledged is lost"
        return StorageError(f"{self.location} could not be used: {cause}. {remedy}.")


def _is_lost_connection(error: psycopg.Error) -> bool:
    if isinstance(error, errors.IdleInTransactionSessionTimeout):
        return True
    # Class 08 is the connection's and 57P a shutdown's. An error with no state is libpq's own.
    state = error.sqlstate or "08"
    return isinstance(error, psycopg.OperationalError) and state.startswith(("08", "57P"))
