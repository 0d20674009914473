"""The current schema, as the migrations leave it."""

from __future__ import annotations

from .migration_steps import AddColumn, AddTable, MigrationStep, RenameTable, column_name
from .migrations import MIGRATIONS

VERSION = max(MIGRATIONS)
THREADS = "vs_thread_rows"


def steps_after(version: int) -> list[MigrationStep]:
    """The steps that bring a database of this version up to date."""
    return [step for number in range(version + 1, VERSION + 1) for step in MIGRATIONS[number]]


def _current_columns() -> dict[str, list[str]]:
    tables: dict[str, list[str]] = {}
    for step in steps_after(0):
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
