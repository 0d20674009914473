"""The kinds of step that a schema migration is made of.

Steps are declared rather than written as SQL, because each is used in two ways: to change a
database, and to read one that has not been changed yet as if it had been (see `schema.py`).

In the SQL of a step, `{int}`, `{bytes}`, `{id}` and `{json}` stand for each database's own types.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .backend import Transaction

_SQLITE_TYPES = {"int": "INTEGER", "bytes": "BLOB", "id": "TEXT", "json": "TEXT"}
# Ids are compared byte by byte, whatever the locale of the database.
_POSTGRES_TYPES = {"int": "BIGINT", "bytes": "BYTEA", "id": 'TEXT COLLATE "C"', "json": "JSONB"}


def with_types(tx: Transaction, sql: str) -> str:
    """Replace the type placeholders in `sql` by the types of the transaction's database."""
    if tx.postgres:
        return sql.format(**_POSTGRES_TYPES)
    return sql.format(**_SQLITE_TYPES)


def column_name(definition: str) -> str:
    """The name in a column definition such as "seq {int} NOT NULL"."""
    return definition.split()[0]


@dataclass(frozen=True)
class AddTable:
    """Create a table. Before the migration it reads as empty.

    A table whose first column is `tk` holds a thread's data, and so is copied and deleted with
    the thread.
    """

    name: str
    # Column definitions, separated by commas.
    columns: str
    primary_key: str = ""
    # SQLite stores small rows in less space when the primary key is the table itself.
    small_rows: bool = False

    @property
    def definitions(self) -> list[str]:
        return [definition.strip() for definition in self.columns.split(",")]

    def apply(self, tx: Transaction) -> None:
        parts = self.definitions
        if self.primary_key:
            parts.append(f"PRIMARY KEY ({self.primary_key})")
        sql = f"CREATE TABLE {self.name} ({', '.join(parts)})"
        if self.small_rows and not tx.postgres:
            sql += " WITHOUT ROWID"
        tx.run(with_types(tx, sql))


@dataclass(frozen=True)
class AddColumn:
    """Add a last column to a table. Before the migration it reads as `old_rows`."""

    table: str
    # Such as "graph TEXT" or "turn {int} NOT NULL DEFAULT 0".
    definition: str
    # An SQL expression for the value in existing rows, if that is not the column's default. It
    # makes the migration rewrite every row, during which the table is locked.
    old_rows: str | None = None

    def apply(self, tx: Transaction) -> None:
        tx.run(with_types(tx, f"ALTER TABLE {self.table} ADD COLUMN {self.definition}"))
        if self.old_rows is not None:
            tx.run(f"UPDATE {self.table} SET {column_name(self.definition)} = {self.old_rows}")


@dataclass(frozen=True)
class RenameTable:
    """Rename a table. Its indexes and grants, and the views that use it, follow."""

    old_name: str
    new_name: str

    def apply(self, tx: Transaction) -> None:
        tx.run(f"ALTER TABLE {self.old_name} RENAME TO {self.new_name}")


@dataclass(frozen=True)
class RunSql:
    """Run a statement, as for an index or a view. Readers must be right without it."""

    sql: str
    # The statement for PostgreSQL, where that differs.
    postgres: str | None = None

    def apply(self, tx: Transaction) -> None:
        if tx.postgres and self.postgres is not None:
            tx.run(with_types(tx, self.postgres))
        else:
            tx.run(with_types(tx, self.sql))


@dataclass(frozen=True)
class RunPython:
    """Call a function with the transaction. Readers must be right without it.

    It has no codec, and so cannot look into encrypted rows.
    """

    function: Callable[[Transaction], None]

    def apply(self, tx: Transaction) -> None:
        self.function(tx)


MigrationStep = AddTable | AddColumn | RenameTable | RunSql | RunPython
