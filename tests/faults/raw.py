"""Looks at a database behind the saver's back, knowing nothing of its tables."""

import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg


def is_postgres(database):
    return database.startswith("postgresql://")


def connect(database):
    if is_postgres(database):
        return psycopg.connect(database, autocommit=True)
    return closing(sqlite3.connect(database, isolation_level=None))


def tables(connection):
    if isinstance(connection, sqlite3.Connection):
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
    else:
        query = "SELECT relid::regclass::text FROM pg_stat_user_tables"
    # vs_commits holds only serial numbers, which change with every write.
    return sorted(name for (name,) in connection.execute(query) if name != "vs_commits")


def rows(database):
    """Every row of every table, by table."""
    with connect(database) as connection:
        return {
            table: connection.execute(f"SELECT * FROM {table}").fetchall()
            for table in tables(connection)
        }


def files(path):
    """A SQLite database's bytes on disk, its log included."""
    return b"".join(file.read_bytes() for file in sorted(Path(path).parent.glob("*.db*")))


def contents(database):
    """Every stored cell as bytes; for SQLite, also the free pages and the log."""
    cells = [cell for table in rows(database).values() for row in table for cell in row]
    stored = b"\n".join(cell if type(cell) is bytes else str(cell).encode() for cell in cells)
    return stored if is_postgres(database) else stored + files(database)


def size(database):
    if not is_postgres(database):
        return len(files(database))
    with connect(database) as connection:
        query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        return int(connection.execute(query).fetchone()[0])
