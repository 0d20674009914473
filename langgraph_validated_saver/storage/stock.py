"""Looking into a database without setting it up, and at the tables of LangGraph's own savers."""

from __future__ import annotations

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import StorageError
from .backend import Transaction
from .store import Store

THREAD_IDS = "SELECT DISTINCT thread_id FROM checkpoints ORDER BY thread_id"


class Contents(NamedTuple):
    """Whose tables a database holds. It may be both."""

    ours: bool
    stock: bool

    @classmethod
    def of(cls, tables: set[str]) -> Contents:
        writes = not tables.isdisjoint(("writes", "checkpoint_writes"))
        return cls("vs_schema" in tables, "checkpoints" in tables and writes)


def read_only(path: str) -> sqlite3.Connection:
    """A connection that changes no byte of the file, and leaves no log or index beside it."""
    file = Path(path).resolve()
    if os.path.exists(f"{file}-wal"):
        mode = "mode=ro"
    elif os.access(file, os.W_OK) and os.access(file.parent, os.W_OK):
        mode = "mode=rw"  # Only a connection that may write removes the log when it closes.
    else:
        mode = "immutable=1"
    uri = f"{file.as_uri()}?{mode}"
    connection = sqlite3.connect(uri, timeout=60, check_same_thread=False, uri=True)
    connection.execute("PRAGMA query_only = ON")
    return connection


def sqlite_contents(path: str) -> Contents:
    try:
        with closing(read_only(path)) as connection:
            return Contents.of({n for (n,) in connection.execute("SELECT name FROM sqlite_master")})
    except sqlite3.Error as error:
        is_damaged = "CORRUPT" in getattr(error, "sqlite_errorname", "")
        remedy = "Restore it from a backup" if is_damaged else "Check the path"
        raise StorageError(
            f"{path} cannot be read as a SQLite database ({error}). {remedy}."
        ) from error


def has_task_paths(connection: sqlite3.Connection) -> bool:
    """Files of older stock savers lack this column."""
    return any(row[1] == "task_path" for row in connection.execute("PRAGMA table_info(writes)"))


def has_checkpoints(tx: Transaction) -> bool:
    """Whether a stock saver's checkpoints can be read on this connection."""
    if not tx.postgres:
        sql = "SELECT name FROM pragma_table_info('checkpoints')"
    else:
        sql = (
            "SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass('checkpoints') "
            "AND has_table_privilege(attrelid, 'SELECT')"
        )
    return {name for (name,) in tx.rows(sql)} >= {"thread_id", "parent_checkpoint_id", "checkpoint"}


def holds_thread(tx: Transaction, store: Store, thread_id: str) -> bool:
    """Whether a stock saver has this thread in the same database."""
    if "stock" not in store.facts:
        store.facts["stock"] = has_checkpoints(tx)
    if not (store.facts["stock"] and thread_id.isprintable()):
        return False
    return bool(tx.rows("SELECT 1 FROM checkpoints WHERE thread_id = ? LIMIT 1", (thread_id,)))


def postgres_contents(connection: Any, schema: str | None) -> Contents:
    """`schema` is where ours are. The stock savers' tables are wherever the search path leads."""
    rows = connection.execute(
        "SELECT c.relname::text AS name FROM pg_class c "
        "JOIN pg_namespace n ON n.oid = c.relnamespace WHERE CASE c.relname "
        "WHEN 'vs_schema' THEN n.nspname = coalesce(%s, current_schema()) "
        "ELSE c.relname LIKE 'checkpoint%%' AND pg_table_is_visible(c.oid) END",
        (schema,),
    )
    return Contents.of({row["name"] for row in rows})
