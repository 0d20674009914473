"""The tables of LangGraph's own SQLite and PostgreSQL savers, where they stand beside ours.

They are read with plain SQL, on our own connections, so the stock packages need not be installed.
Nothing here changes them but `delete`. `runs.importing.takeover` decides when they are read.
"""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from langgraph.checkpoint.base import CheckpointTuple, PendingWrite

from .._langgraph import names
from ..errors import StorageError
from .backend import Query, Row, Transaction, marks
from .codec import Codec
from .keys import thread_key, to_column
from .reading import config_of
from .schema import THREADS, target
from .sqlite.file import creating
from .store import Store

THREAD_IDS = "SELECT DISTINCT thread_id FROM checkpoints ORDER BY thread_id"

_CHECKPOINT_COLUMNS = {"thread_id", "checkpoint_id", "parent_checkpoint_id", "checkpoint"}
# The stock PostgreSQL saver kept Sends in the parent's writes before this checkpoint format.
_SENDS_IN_CHECKPOINT_FROM = 4
# The key of `Store.facts` for stock tables that have all of today's columns.
_ARE_CURRENT = "the stock tables are current"


class StockAddress(NamedTuple):
    """One checkpoint in the stock tables."""

    thread_id: str
    ns: str
    checkpoint_id: str


class StockThread(NamedTuple):
    """How a thread stands in the stock tables, and in ours."""

    tables: StockTables
    # The latest checkpoint of its root graph.
    head: str
    # A text that changes whenever a stock saver adds to the thread.
    stamp: str
    # The stamp that it had when it was last taken over.
    noted_stamp: str | None
    our_head: str | None
    # Together these change whenever our rows do.
    our_version: tuple[int, ...]


def note_stamp(tx: Transaction, thread_id: str, stamp: str) -> None:
    """Note that our rows of the thread hold all that the stock tables did at this stamp."""
    replace = "ON CONFLICT (tk) DO UPDATE SET stamp = excluded.stamp"
    tx.insert(target("vs_takeovers"), [(thread_key(thread_id), stamp)], replace)


def find_tables(tx: Transaction, store: Store) -> StockTables | None:
    """The stock saver's tables, if this connection can read any."""
    return find_tables_soon(tx, store)()


def find_tables_soon(tx: Transaction, store: Store) -> Callable[[], StockTables | None]:
    """`find_tables` in two steps, so that its query can share a round trip.

    It always asks: the tables may be dropped once the move is over.
    """
    if tx.postgres:
        exist = tx.soon("SELECT 1 WHERE to_regclass('checkpoint_writes') IS NOT NULL")
    else:
        exist = tx.soon("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = 'writes'")

    def finish() -> StockTables | None:
        if not exist():
            store.facts.pop(_ARE_CURRENT, None)
            return None
        if store.facts.get(_ARE_CURRENT):
            return StockTables(tx.postgres, has_task_paths=True)
        writes_table = "checkpoint_writes" if tx.postgres else "writes"
        results = tx.together([_columns_query(tx, "checkpoints"), _columns_query(tx, writes_table)])
        checkpoints, writes = ({name for (name,) in rows} for rows in results)
        # An app may have tables of its own under these names.
        if not checkpoints >= _CHECKPOINT_COLUMNS or "task_id" not in writes:
            return None
        store.facts[_ARE_CURRENT] = "task_path" in writes
        return StockTables(tx.postgres, has_task_paths="task_path" in writes)

    return finish


def were_found(store: Store) -> bool:
    """Whether there were stock tables when this saver last looked."""
    return _ARE_CURRENT in store.facts


def _columns_query(tx: Transaction, table: str) -> Query:
    if not tx.postgres:
        return f"SELECT name FROM pragma_table_info('{table}')", ()
    return (
        f"SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass('{table}') "
        "AND has_table_privilege(attrelid, 'SELECT')",
        (),
    )


@dataclass(frozen=True)
class StockTables:
    """The stock tables of one database."""

    postgres: bool
    # Older stock savers lack this column.
    has_task_paths: bool

    @property
    def _writes(self) -> str:
        return "checkpoint_writes" if self.postgres else "writes"

    @property
    def _value(self) -> str:
        return "blob" if self.postgres else "value"

    def find_thread(self, tx: Transaction, thread_id: str) -> StockThread | None:
        """How the thread stands, or None if the stock tables lack it."""
        if not _is_storable(thread_id):
            return None
        latest = "SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = ?"
        head = f"{latest} AND checkpoint_ns = ''"
        # A second answer to one task replaces the first in its row, so lengths count too.
        writes = (
            f"SELECT count(*), coalesce(sum(length({self._value})), 0) FROM {self._writes} "
            f"WHERE thread_id = ? AND checkpoint_id >= ({head})"
        )
        ours = (
            "SELECT k.stamp, t.head, t.epoch, t.counter, t.updated_at "
            f"FROM {THREADS} t LEFT JOIN vs_takeovers k ON k.tk = t.tk WHERE t.tk = ?"
        )
        ids, sizes, own_rows = tx.together(
            [
                (f"SELECT ({head}), ({latest})", (thread_id, thread_id)),
                (writes, (thread_id, thread_id)),
                (ours, (thread_key(thread_id),)),
            ]
        )
        head_id, latest_id = ids[0]
        if head_id is None:
            return None
        noted_stamp, our_head, *our_version = own_rows[0] if own_rows else (None, None)
        stamp = " ".join(map(str, (latest_id, *sizes[0])))
        return StockThread(self, head_id, stamp, noted_stamp, our_head, tuple(our_version))

    def not_taken_over(self, tx: Transaction, after: str, limit: int) -> list[str]:
        """The ids of the next threads that our tables lack, in order."""
        sql = (
            "SELECT thread_id FROM checkpoints WHERE thread_id > ? EXCEPT "
            f"SELECT thread_id FROM {THREADS} WHERE head IS NOT NULL ORDER BY 1 LIMIT ?"
        )
        return [thread_id for (thread_id,) in tx.rows(sql, (after, limit))]

    def addresses(self, tx: Transaction, thread_id: str) -> list[StockAddress]:
        """All the thread's checkpoints, oldest first."""
        sql = "SELECT checkpoint_ns, checkpoint_id FROM checkpoints WHERE thread_id = ?"
        found = [StockAddress(thread_id, *row) for row in tx.rows(sql, (thread_id,))]
        return sorted(found, key=lambda address: (address.checkpoint_id, address.ns))

    def threads_of_runs(self, tx: Transaction, run_ids: Sequence[str]) -> list[str]:
        """The threads with a checkpoint of one of these runs. This reads the whole table."""
        run_id = "json_extract(CAST(metadata AS TEXT), '$.run_id')"
        if self.postgres:
            run_id = "metadata ->> 'run_id'"
        wanted = [one for one in run_ids if _is_storable(one)] or [""]
        sql = f"SELECT DISTINCT thread_id FROM checkpoints WHERE {run_id} IN {marks(wanted)}"
        return [thread_id for (thread_id,) in tx.rows(sql, wanted)]

    def delete(self, tx: Transaction, thread_id: str) -> None:
        """Delete every row of the thread."""
        if not _is_storable(thread_id):
            return
        tables = ["checkpoints", self._writes]
        if self.postgres:
            tables.append("checkpoint_blobs")
        # The role may lack the right to delete, which must not matter for other threads.
        sql = "SELECT 1 FROM {} WHERE thread_id = ? LIMIT 1"
        results = tx.together([(sql.format(table), (thread_id,)) for table in tables])
        for table, rows in zip(tables, results, strict=True):
            if rows:
                tx.run(f"DELETE FROM {table} WHERE thread_id = ?", (thread_id,))

    def get(self, tx: Transaction, codec: Codec, address: StockAddress) -> CheckpointTuple | None:
        """One checkpoint, or with an empty id the latest of its namespace."""
        if not address.checkpoint_id:
            sql = "SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = ?"
            latest = tx.rows(f"{sql} AND checkpoint_ns = ?", (address.thread_id, address.ns))
            address = address._replace(checkpoint_id=latest[0][0] or "")
        return next(self.read(tx, codec, [address]), None)

    def read(
        self, tx: Transaction, codec: Codec, addresses: Collection[StockAddress]
    ) -> Iterator[CheckpointTuple]:
        """What the stock saver's `get_tuple` gives for each of these that still exists."""
        queries = [self._queries(address) for address in addresses]
        results = iter(tx.together([query for some in queries for query in some]))
        for address, some in zip(addresses, queries, strict=True):
            checkpoints, writes, *blobs = (next(results) for _ in some)
            if not checkpoints:
                continue
            parent_id, tag, body, metadata = checkpoints[0]
            if self.postgres:
                checkpoint = _postgres_checkpoint(codec, body, blobs[0])
                if checkpoint["v"] < _SENDS_IN_CHECKPOINT_FROM and parent_id:
                    parent = address._replace(checkpoint_id=parent_id)
                    self._add_sends(tx, codec, parent, checkpoint)
            else:
                checkpoint = _loads(codec, tag, body)
            yield CheckpointTuple(
                config=config_of(*address),
                checkpoint=checkpoint,
                metadata=json.loads(metadata or "{}"),
                parent_config=config_of(*address[:2], parent_id) if parent_id else None,
                pending_writes=_pending_writes(codec, writes),
            )

    def _queries(self, address: StockAddress) -> list[Query]:
        """The checkpoint, its writes and, on PostgreSQL, the values that are stored apart."""
        where = "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
        path = "task_path" if self.has_task_paths else "''"
        columns = f"{path}, task_id, idx, channel, type, {self._value}"
        writes = f"SELECT {columns} FROM {self._writes} {where}"
        if not self.postgres:
            checkpoint = "SELECT parent_checkpoint_id, type, checkpoint, metadata FROM checkpoints"
            return [(f"{checkpoint} {where}", address), (writes, address)]
        checkpoint = "SELECT parent_checkpoint_id, type, checkpoint::text, metadata::text"
        blobs = (
            "SELECT b.channel, b.type, b.blob FROM "
            f"(SELECT thread_id, checkpoint_ns, checkpoint FROM checkpoints {where}) AS c "
            "CROSS JOIN LATERAL jsonb_each_text(c.checkpoint -> 'channel_versions') AS v "
            "JOIN checkpoint_blobs b ON (b.thread_id, b.checkpoint_ns, b.channel, b.version) = "
            "(c.thread_id, c.checkpoint_ns, v.key, v.value) WHERE b.type <> 'empty'"
        )
        return [(sql, address) for sql in (f"{checkpoint} FROM checkpoints {where}", writes, blobs)]

    def _add_sends(
        self, tx: Transaction, codec: Codec, parent: StockAddress, checkpoint: Any
    ) -> None:
        writes = _pending_writes(codec, tx.rows(*self._queries(parent)[1]))
        sends = [value for _, channel, value in writes if channel == names.SENDS]
        if sends:
            versions = checkpoint["channel_versions"]
            checkpoint["channel_values"][names.SENDS] = sends
            versions[names.SENDS] = max(versions.values(), default=names.next_version("0"))


def _postgres_checkpoint(codec: Codec, body: str, blobs: list[Row]) -> Any:
    """Numbers and texts are in the checkpoint's JSON, and all other values in rows of their own."""
    checkpoint = json.loads(body)
    apart = {channel: _loads(codec, tag, data) for channel, tag, data in blobs}
    checkpoint["channel_values"] = (checkpoint.get("channel_values") or {}) | apart
    return checkpoint


def _pending_writes(codec: Codec, rows: list[Row]) -> list[PendingWrite]:
    ordered = sorted(rows, key=lambda row: row[:3])
    return [(task, channel, _loads(codec, tag, data)) for _, task, _, channel, tag, data in ordered]


def _loads(codec: Codec, tag: str, data: bytes | None) -> Any:
    try:
        return codec.loads(tag, bytes(data or b""))
    except (NotImplementedError, ValueError) as error:
        raise StorageError(
            f"A stock saver stored this thread in this database as {tag!r}, which the saver's "
            f"serializer cannot read ({type(error).__name__}). Pass the stock saver's serde=."
        ) from error


def _is_storable(text: str) -> bool:
    return to_column(text) == text


# Looking into a database without setting it up, for the command.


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


def writable(path: str) -> sqlite3.Connection:
    """A connection for a stock saver. If the file is new, it is closed to other users."""
    with creating, suppress(OSError):  # It exists, or SQLite will say why it cannot.
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    return sqlite3.connect(path, check_same_thread=False)


def sqlite_contents(path: str) -> Contents:
    """Whose tables a SQLite file holds."""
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
