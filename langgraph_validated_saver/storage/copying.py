"""Copying a thread's rows as they are: to another id, another database, or back from a repair."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace

from . import captures, tables, threads
from .backend import Row, Transaction, marks
from .codec import Codec
from .frames import unframe
from .rows import WriteRow
from .schema import THREAD_TABLES, target
from .tables import Table
from .threads import ThreadRow


@dataclass
class Dump:
    """A thread's rows, as they are stored."""

    thread: ThreadRow
    # By table name, and without their first column, which is the thread's key.
    tables: dict[str, list[Row]]
    # The captures that it uses.
    captures: list[Row]

    def of(self, table: Table) -> list[Row]:
        """The rows of one table."""
        return self.tables[table.name]


def dump(tx: Transaction, tk: bytes, after_seq: int = 0) -> Dump | None:
    """The thread's rows. Of the numbered ones, only those added after `after_seq`."""
    thread = threads.find(tx, tk)
    if thread is None:
        return None
    queries = []
    for table in tables.OF_THREADS.values():
        columns = table.columns
        if table is tables.JSON_VIEW:
            columns = [_as_text(column) for column in columns]
        sql = f"SELECT {', '.join(columns)} FROM {table.name} WHERE tk = ?"
        if _is_numbered(table):
            queries.append((f"{sql} AND seq > ?", [tk, after_seq]))
        else:
            queries.append((sql, [tk]))
    stored = dict(zip(tables.OF_THREADS, tx.together(queries), strict=True))
    digests = [digest for (digest,) in stored[tables.PRINT_USES.name]]
    if not digests:
        return Dump(thread, stored, [])
    sql = f"SELECT {tables.CAPTURES.shared_columns} FROM vs_prints WHERE digest IN {marks(digests)}"
    return Dump(thread, stored, tx.rows(f"{sql} ORDER BY digest", digests))


def _as_text(column: str) -> str:
    """PostgreSQL would hand over its JSON columns parsed."""
    if column in ("value", "input"):
        return f"CAST({column} AS TEXT)"
    return column


def _is_numbered(table: Table) -> bool:
    """Whether its rows are only ever added, under the thread's counter. Others change in place."""
    return "seq" in table.columns


def restore(tx: Transaction, into: ThreadRow, rows: Dump) -> None:
    """Add the rows to a locked thread, and give it the state of the thread that they came from."""
    captures.restore(tx, rows.captures)
    for name, stored in rows.tables.items():
        table, conflict = tables.OF_THREADS[name], ""
        if table is tables.PRINT_USES:
            conflict = "ON CONFLICT DO NOTHING"
        elif not _is_numbered(table):
            tx.run(f"DELETE FROM {name} WHERE tk = ?", (into.tk,))
        tx.insert(target(name), [(into.tk, *row) for row in stored], conflict)
    source = rows.thread
    into.counter, into.head, into.summary = source.counter, source.head, source.summary
    into.head_links = source.head_links
    into.waiting, into.updated_at = source.waiting, source.updated_at
    into.graph, into.built_at = source.graph, source.built_at
    into.version, into.metadata = source.version, source.metadata
    into.status = "abandoned" if source.status == "running" else source.status


def replace_thread(tx: Transaction, into: ThreadRow, rows: Dump) -> None:
    """Make a locked thread an exact copy."""
    used = captures.used_by(tx, into.tk)
    for table in THREAD_TABLES:
        tx.run(f"DELETE FROM {table} WHERE tk = ?", (into.tk,))
    restore(tx, into, rows)
    threads.save(tx, replace(into, epoch=threads.new_token(), token=None, owner=None))
    still_used = {digest for (digest,) in rows.of(tables.PRINT_USES)}
    captures.collect(tx, set(used) - still_used)


def shared_rows(tx: Transaction, table: Table) -> list[Row]:
    """All the rows of one of `tables.OF_THE_DATABASE`."""
    return tx.rows(f"SELECT {table.shared_columns} FROM {table.name}")


def add_shared_rows(tx: Transaction, table: Table, rows: list[Row]) -> None:
    """Add rows from another database to one of `tables.OF_THE_DATABASE`."""
    tx.insert(f"{table.name} ({table.shared_columns})", rows, table.on_conflict)


def is_covered(tx: Transaction, tk: bytes, rows: Dump) -> bool:
    """Whether replacing the thread with `rows` would lose no checkpoint and no write."""
    checkpoints = {row[:2] for row in rows.of(tables.CHECKPOINTS)}
    writes = {row[:2] for row in rows.of(tables.WRITES)}
    own_checkpoints, own_writes = tx.together(
        [
            ("SELECT ns, id FROM vs_checkpoints WHERE tk = ?", (tk,)),
            ("SELECT checkpoint_id, seq FROM vs_writes WHERE tk = ?", (tk,)),
        ]
    )
    return checkpoints.issuperset(own_checkpoints) and writes.issuperset(own_writes)


class Inventory:
    """What a dump holds, in a form that is the same under any key and any serializer."""

    def __init__(self, rows: Dump, codec: Codec) -> None:
        self._updated_at = rows.thread.updated_at
        self._checkpoints = {row[:2] for row in rows.of(tables.CHECKPOINTS)}
        self._rows = {
            table.name: {_identity(table, row, codec) for row in rows.of(table)}
            for table in tables.OF_THREADS.values()
            if table not in (tables.BLOBS, tables.JSON_VIEW)  # These follow from the others.
        }

    def equals(self, other: Inventory) -> bool:
        """Whether both hold the same rows, and were last written at the same time."""
        return (self._updated_at, self._rows) == (other._updated_at, other._rows)

    def supersedes(self, other: Inventory) -> bool:
        """Whether nothing has happened in `other` that has not here.

        Checkpoints' records and progress change in place, so the later of the two stands.
        """
        logs = (tables.WRITES.name, tables.EVENTS.name)
        if not all(self._rows[name] >= other._rows[name] for name in logs):
            return False
        return self._checkpoints >= other._checkpoints and self._updated_at >= other._updated_at


def _identity(table: Table, row: Row, codec: Codec) -> Hashable:
    """A row without its values, and with its frames opened."""
    if table is tables.WRITES:
        write = WriteRow.read(codec, row)
        return write.checkpoint_id, write.seq, write.task_id, write.created_at
    columns = table.by_name(row)
    with_values = ("tags", "body") if table is tables.CHECKPOINTS else table.serialized
    parts = []
    for name, value in columns.items():
        if name in with_values:
            continue
        if name in table.frames and value is not None:
            value = unframe(codec, value, table.frames[name](columns))
        parts.append(value)
    return tuple(parts)
