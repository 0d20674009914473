"""The current schema, and how a database of an earlier version is read and migrated.

Migrating shuts out the workers of the release before, so only a write does it. A read of an older
database sees it through `_OlderSchemaReader`, and changes nothing.
"""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import StorageError
from .backend import Mode, Query, Row, T, Transaction
from .migration_steps import (
    AddColumn,
    AddTable,
    MigrationStep,
    RenameTable,
    column_name,
    with_types,
)
from .migrations import MIGRATIONS

VERSION = max(MIGRATIONS)
THREADS = "vs_thread_rows"

# The key of PostgreSQL's advisory lock on the schema. Release 0.1 creates its tables under it too.
_MIGRATION_LOCK = 0x76735F736574


def _steps_after(version: int) -> list[MigrationStep]:
    return [step for number in range(version + 1, VERSION + 1) for step in MIGRATIONS[number]]


def _current_columns() -> dict[str, list[str]]:
    tables: dict[str, list[str]] = {}
    for step in _steps_after(0):
        if isinstance(step, AddTable):
            tables[step.name] = [column_name(definition) for definition in step.definitions]
        elif isinstance(step, AddColumn):
            tables[step.table].append(column_name(step.definition))
        elif isinstance(step, RenameTable):
            tables[step.new_name] = tables.pop(step.old_name)
    return tables


TABLES = tuple(_current_columns())
# The tables that hold a thread's data, with their columns after `tk`.
THREAD_TABLES = {
    table: ", ".join(columns[1:])
    for table, columns in _current_columns().items()
    if columns[0] == "tk" and table != THREADS
}


def target(table: str) -> str:
    """One of `THREAD_TABLES` with all its columns, for an INSERT."""
    return f"{table} (tk, {THREAD_TABLES[table]})"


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


def migrate(tx: Transaction, location: str) -> None:
    """Bring the database to the current version, all at once when `tx` commits."""
    if tx.postgres:  # SQLite's write transaction has the whole file locked already.
        tx.rows("SELECT pg_advisory_xact_lock(?)", (_MIGRATION_LOCK,))
    version = stored_version(tx, location)
    if version == VERSION:
        return
    for step in _steps_after(version):
        step.apply(tx)
    tx.run("DELETE FROM vs_schema")
    tx.run("INSERT INTO vs_schema VALUES (?)", (VERSION,))


class SchemaGate:
    """Runs a back end's transactions so that each one sees the current schema."""

    def __init__(self, location: str) -> None:
        self._location = location
        self._is_current = False

    def transact(
        self,
        transact: Callable[[Mode, Callable[[Transaction], Any]], Any],
        mode: Mode,
        work: Callable[[Transaction], T],
    ) -> T:
        if not self._is_current:
            version = transact("read", lambda tx: stored_version(tx, self._location))
            if mode == "read" and 0 < version < VERSION:
                return transact("read", lambda tx: work(self._reader(tx)))  # type: ignore[no-any-return]
            if version < VERSION:
                transact("write", lambda tx: migrate(tx, self._location))
            self._is_current = True
        return transact(mode, work)  # type: ignore[no-any-return]

    def _reader(self, tx: Transaction) -> Transaction:
        return _OlderSchemaReader(tx, stored_version(tx, self._location))


class _OlderSchemaReader:
    """A read transaction on an older database, whose queries are written for the current schema.

    Each table that later migrations add or change is hidden by a common table expression of the
    same name, which shows it as the migrations would leave it. That needs no write access.
    """

    def __init__(self, tx: Transaction, version: int) -> None:
        self._tx = tx
        self.postgres = tx.postgres
        self._stand_ins: dict[str, str] = {}
        for step in _steps_after(version):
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

    def now(self) -> int:
        return self._tx.now()

    def run(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        self._tx.run(sql, parameters)

    def insert(self, into: str, rows: Sequence[Sequence[Any]], conflict: str = "") -> None:
        self._tx.insert(into, rows, conflict)
