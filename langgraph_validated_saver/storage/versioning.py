"""How a database of an earlier schema version is read, and how it is migrated.

Migrating shuts out the workers of the release before, so only a write does it. A read of an older
database sees it through `_OlderSchemaReader`, and changes nothing.
"""

from __future__ import annotations

import re
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import StorageError
from .backend import Mode, Query, Row, T, Transaction
from .migration_steps import AddColumn, AddTable, MigrationStep, RenameTable, with_types
from .schema import VERSION, steps_after


class VersionedBackend(ABC):
    """The part of a `Backend` that lets every transaction count on the current schema."""

    uses_event_loop = False

    def __init__(self, location: str) -> None:
        self.location = location
        self._is_current = False

    @abstractmethod
    def _transact(self, mode: Mode, work: Callable[[Transaction], T]) -> T:
        """Run a transaction on the database as it is."""

    def _migrate(self) -> None:
        """Migrate in one transaction, while no other process does."""
        self._transact("write", lambda tx: migrate(tx, self.location))

    def _stored_version(self) -> int:
        return self._transact("read", lambda tx: stored_version(tx, self.location))

    def _forget_version(self) -> None:
        """Look again at the next transaction, as the database may be another by then."""
        self._is_current = False

    def transact(self, mode: Mode, work: Callable[[Transaction], T]) -> T:
        """See `Backend.transact`. The first write migrates the database."""
        if not self._is_current:
            version = self._stored_version()
            if mode == "read" and 0 < version < VERSION:
                return self._read_older(version, work)
            if version < VERSION:
                self._migrate()
            self._is_current = True
        return self._transact(mode, work)

    def upgrade(self) -> bool:
        """See `Backend.upgrade`."""
        is_behind = self._stored_version() < VERSION
        if is_behind:
            self._migrate()
        return is_behind

    def _read_older(self, version: int, work: Callable[[Transaction], T]) -> T:
        def read(tx: Transaction) -> T:
            return work(_OlderSchemaReader(tx, stored_version(tx, self.location)))

        try:
            return self._transact("read", read)
        except StorageError:
            # PostgreSQL shows a migration's new tables even to a snapshot from before it.
            if self._stored_version() == version:
                raise
        return self.transact("read", work)


def stored_version(tx: Transaction, location: str) -> int:
    """The database's schema version, or 0 if it has none of our tables.

    Raises:
        StorageError: The version is missing, or newer than this release reads.
    """
    if tx.postgres:
        # A catalog query, because to_regclass may answer from a cache older than our lock.
        exists = (
            "SELECT 1 FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace "
            "WHERE c.relname = 'vs_schema' AND n.nspname = current_schema()"
        )
    else:
        exists = "SELECT 1 FROM sqlite_master WHERE name = 'vs_schema'"
    if not tx.rows(exists):
        return 0
    version = tx.rows("SELECT max(version) FROM vs_schema")[0][0]
    if type(version) is not int or version < 1:
        raise StorageError(f"{location} is damaged: it has no schema version. Restore a backup.")
    if version > VERSION:
        raise StorageError(
            f"{location} has schema version {version}, which is newer than this release of "
            f"langgraph-validated-saver reads ({VERSION}). Upgrade the package. "
            "The database was not changed."
        )
    return version


def migrate(tx: Transaction, location: str) -> int:
    """Bring the database to the current version, and return the version that it had.

    The caller holds a lock that keeps other migrators out.
    """
    version = stored_version(tx, location)
    if version < VERSION:
        for step in steps_after(version):
            step.apply(tx)
        tx.run("DELETE FROM vs_schema")
        tx.run("INSERT INTO vs_schema VALUES (?)", (VERSION,))
    return version


class _OlderSchemaReader:
    """A read transaction on an older database, whose queries are written for the current schema.

    Each table that later migrations add or change is hidden by a common table expression of the
    same name, which shows it as the migrations would leave it. That needs no write access.
    """

    def __init__(self, tx: Transaction, version: int) -> None:
        self._tx = tx
        self.postgres = tx.postgres
        self._stand_ins: dict[str, str] = {}
        for step in steps_after(version):
            self._take_in(step)

    def _take_in(self, step: MigrationStep) -> None:
        if isinstance(step, AddTable):
            columns = [self._column(definition, "NULL") for definition in step.definitions]
            self._stand_ins[step.name] = f"SELECT {', '.join(columns)} WHERE 1 = 0"
        elif isinstance(step, AddColumn):
            default = step.definition.partition(" DEFAULT ")[2]
            column = self._column(step.definition, step.old_rows or default or "NULL")
            before = self._take_out(step.table)
            self._stand_ins[step.table] = f"SELECT *, {column} FROM ({before}) AS {step.table}"
        elif isinstance(step, RenameTable):
            self._stand_ins[step.new_name] = self._take_out(step.old_name)

    def _take_out(self, table: str) -> str:
        """The query that has stood for `table` so far."""
        if self.postgres:
            return self._stand_ins.pop(table, f"SELECT * FROM {table}")
        # Without "main.", SQLite would take the name for the stand-in itself.
        return self._stand_ins.pop(table, f"SELECT * FROM main.{table}")

    def _column(self, definition: str, value: str) -> str:
        name, placeholder = definition.split()[:2]
        sql_type = with_types(self._tx, placeholder).split()[0]
        return f"CAST({value} AS {sql_type}) AS {name}"

    def _rewritten(self, sql: str) -> str:
        # A stand-in that a query uses twice would otherwise be copied whole, without its indexes.
        hint = "NOT MATERIALIZED"
        if not self.postgres and sqlite3.sqlite_version_info < (3, 35):
            hint = ""  # It neither copies them nor knows the words.
        used = [
            f"{table} AS {hint} ({query})"
            for table, query in self._stand_ins.items()
            if re.search(rf"\b{table}\b", sql)
        ]
        if not used:
            return sql
        if sql.startswith("WITH"):
            sql = f"SELECT * FROM ({sql}) AS result"
        return f"WITH {', '.join(used)} {sql}"

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self._tx.rows(self._rewritten(sql), parameters)

    def together(self, queries: Sequence[Query]) -> list[list[Row]]:
        return self._tx.together([(self._rewritten(sql), values) for sql, values in queries])

    def soon(self, sql: str, parameters: Sequence[Any] = ()) -> Callable[[], list[Row]]:
        return self._tx.soon(self._rewritten(sql), parameters)

    def assume(self, sql: str, parameters: Sequence[Any] = ()) -> bool:
        return False

    def end_snapshot_early(self) -> None:
        pass

    def now(self) -> int:
        return self._tx.now()

    def run(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        self._tx.run(sql, parameters)

    def run_last(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        self._tx.run_last(sql, parameters)

    def insert(self, into: str, rows: Sequence[Sequence[Any]], conflict: str = "") -> None:
        self._tx.insert(into, rows, conflict)
