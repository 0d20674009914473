"""From what a user passes as `database` to a back end."""

from __future__ import annotations

import inspect
import os
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from ..errors import UsageError
from .backend import Backend
from .sqlite import SqliteBackend

_POSTGRES = re.compile(r"\s*postgres(ql)?(\+\w+)?://", re.IGNORECASE)
_SQLITE = re.compile(r"sqlite(\+\w+)?:///")
_KEYWORDS = re.compile(r"\s*(host|hostaddr|dbname|user|port|password|service|sslmode)\s*=")


def is_postgres(database: Any) -> bool:
    if isinstance(database, str):
        return bool(_POSTGRES.match(database) or _KEYWORDS.match(database))
    return any(kind.__module__.startswith("psycopg") for kind in type(database).__mro__)


def sqlite_path(database: str | os.PathLike[str]) -> str | None:
    """The file that `database` names, or None for memory."""
    name = os.fsdecode(database)
    if url := _SQLITE.match(name):
        name = name[url.end() :]
    elif name.startswith("file:"):
        parts = urlsplit(name)
        name = ":memory:" if "mode=memory" in parts.query else unquote(parts.path)
    elif scheme := re.match(r"[\s'\"]*([\w+]{2,})://", name):
        raise UsageError(
            f"A database that begins {scheme[0]!r} is not supported. "
            "Pass a file path or a postgresql:// URL."
        )
    if not name.strip() or "\0" in name:
        raise UsageError('The database is not a path. Pass a file path, a URL or ":memory:".')
    return None if name == ":memory:" else os.path.expanduser(name)


def open_backend(database: Any, schema: str | None = None) -> Backend:
    if is_postgres(database):
        return _open_postgres(database, schema)
    if schema is not None:
        raise UsageError("schema= applies to PostgreSQL only. Leave it out for SQLite.")
    if isinstance(database, str | os.PathLike):
        return SqliteBackend(sqlite_path(database))
    if isinstance(database, sqlite3.Connection):
        return _beside(database)
    import aiosqlite

    if isinstance(database, aiosqlite.Connection):
        # Its own calls need a running loop, so the file is read off how it would connect.
        with suppress(AttributeError, LookupError, TypeError):
            given = inspect.getclosurevars(database._connector).nonlocals["database"]
            return SqliteBackend(sqlite_path(given))
        raise UsageError("The file of this aiosqlite connection is not known. Pass its path.")
    raise UsageError(
        f"The database cannot be a {type(database).__name__}. Pass a path, a postgresql:// URL, "
        "a sqlite3 or aiosqlite connection, or a psycopg pool."
    )


def _open_postgres(database: Any, schema: str | None) -> Backend:
    try:
        from .postgres import PostgresBackend
    except ImportError as error:
        raise UsageError(
            "PostgreSQL needs psycopg: pip install 'langgraph-validated-saver[postgres]'."
        ) from error
    is_name = isinstance(schema, str) and schema.isprintable() and 0 < len(schema.encode()) < 64
    if schema is not None and not is_name:
        raise UsageError("schema= takes a printable name of 1 to 63 bytes. Choose another name.")
    if isinstance(database, str):
        database = _POSTGRES.sub("postgresql://", database.rstrip(), count=1)
    return PostgresBackend(database, schema)


def _beside(connection: sqlite3.Connection) -> Backend:
    """Open the user's file anew, so that our commits and theirs never mix."""
    try:
        cursor = connection.cursor()
        cursor.row_factory = None
        path = cursor.execute("PRAGMA database_list").fetchall()[0][2]
    except sqlite3.Error as error:
        raise UsageError(f"The connection cannot be used ({error}). Pass its path.") from error
    if path:
        return SqliteBackend(os.fsdecode(path))
    with ThreadPoolExecutor(1) as other:
        bound_to_thread = other.submit(connection.cursor).exception() is not None
    return SqliteBackend(None, None if bound_to_thread else connection)
