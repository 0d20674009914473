"""From what a user passes as `database` to a back end."""

from __future__ import annotations

import inspect
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..errors import UsageError
from .address import SqliteAddress, names_postgres, sqlite_address
from .backend import Backend
from .sqlite import SqliteBackend


def is_postgres(database: Any) -> bool:
    """Whether `database` is PostgreSQL's address, or a connection or pool of psycopg."""
    if isinstance(database, str):
        return names_postgres(database)
    return _is_from(database, "psycopg")


def sqlite_path(database: str | os.PathLike[str]) -> str | None:
    """The file that `database` names, or None for memory."""
    address = sqlite_address(database)
    return None if address is None else address.path


def open_backend(database: Any, schema: str | None = None) -> Backend:
    """The back end for a path, a URL, a connection or a pool. It connects on first use.

    Raises:
        UsageError: `database` is none of these, or cannot be honoured as it is.
    """
    if is_postgres(database):
        return _open_postgres(database, schema)
    if schema is not None:
        raise UsageError("schema= applies to PostgreSQL only. Leave it out for SQLite.")
    if isinstance(database, str | os.PathLike):
        return SqliteBackend(sqlite_address(database))
    if isinstance(database, sqlite3.Connection):
        return _beside_connection(database)
    if _is_from(database, "aiosqlite"):
        return _beside_async_connection(database)
    raise UsageError(
        f"The database cannot be a {type(database).__name__}. Pass a path, a postgresql:// URL, "
        "a sqlite3 or aiosqlite connection, or a psycopg pool."
    )


def _is_from(value: Any, package: str) -> bool:
    """Whether the value's class is or extends one of a package, which need not be installed."""
    return any(base.__module__.startswith(package) for base in type(value).__mro__)


def _open_postgres(database: Any, schema: str | None) -> Backend:
    try:
        from .postgres import PostgresBackend
    except ImportError as error:
        raise UsageError(
            "PostgreSQL needs psycopg: pip install 'langgraph-validated-saver[postgres]'."
        ) from error
    return PostgresBackend(database, schema)


def _beside_connection(connection: sqlite3.Connection) -> Backend:
    """Open the user's file anew, so that our commits and theirs never mix."""
    try:
        cursor = connection.cursor()
        cursor.row_factory = None
        path = cursor.execute("PRAGMA database_list").fetchall()[0][2]
        if path:
            return SqliteBackend(SqliteAddress(os.fsdecode(path), _is_read_only(cursor)))
    except sqlite3.Error as error:
        raise UsageError(f"The connection cannot be used ({error}). Pass its path.") from error

    # A database in memory has no second way in, and the saver's threads must be able to use it.
    with ThreadPoolExecutor(1) as other_thread:
        if other_thread.submit(connection.cursor).exception():
            return SqliteBackend(None)
    return SqliteBackend(None, connection)


def _is_read_only(cursor: sqlite3.Cursor) -> bool:
    """Python cannot ask SQLite this, so begin a write that changes nothing and take it back."""
    if cursor.connection.in_transaction:
        return bool(cursor.execute("PRAGMA query_only").fetchall()[0][0])
    patience = cursor.execute("PRAGMA busy_timeout").fetchall()[0][0]
    cursor.execute("PRAGMA busy_timeout = 0")
    cursor.execute("BEGIN")
    try:
        cursor.execute("PRAGMA user_version = 0")
    except sqlite3.Error as error:
        return error.sqlite_errorname.startswith("SQLITE_READONLY")
    finally:
        cursor.connection.rollback()
        cursor.execute(f"PRAGMA busy_timeout = {patience}")
    return False


def _beside_async_connection(connection: Any) -> Backend:
    """Its own calls need a running loop, so the file is read off the function that connects it."""
    try:
        given = inspect.getclosurevars(connection._connector).nonlocals["database"]
    except (AttributeError, LookupError, TypeError):
        raise UsageError(
            "The file of this aiosqlite connection is not known. Pass its path."
        ) from None
    return SqliteBackend(sqlite_address(given))
