"""Copying a thread's rows as they are: to another id, another database, or back from a repair."""

from __future__ import annotations

from dataclasses import dataclass, replace

from . import captures, threads
from .backend import Row, Transaction, marks
from .schema import THREAD_TABLES, target
from .threads import ThreadRow


@dataclass
class Dump:
    thread: ThreadRow
    tables: dict[str, list[Row]]
    prints: list[Row]


def dump(tx: Transaction, tk: bytes, after_seq: int = 0) -> Dump | None:
    """The thread's rows. Of the numbered ones, only those added after `after_seq`."""
    if not (thread := threads.find(tx, tk)):
        return None
    tables = {}
    for table, columns in THREAD_TABLES.items():
        sql = f"SELECT {columns.replace('value', 'CAST(value AS TEXT)')} FROM {table} WHERE tk = ?"
        numbered = "seq" in columns
        tables[table] = (
            tx.rows(f"{sql} AND seq > ?", (tk, after_seq)) if numbered else tx.rows(sql, (tk,))
        )
    digests = [digest for (digest,) in tables["vs_print_uses"]]
    sql = f"SELECT digest, first_seen, body FROM vs_prints WHERE digest IN {marks(digests)}"
    return Dump(thread, tables, tx.rows(f"{sql} ORDER BY digest", digests) if digests else [])


def restore(tx: Transaction, into: ThreadRow, rows: Dump) -> None:
    """Add the rows to a locked thread, and give it the state of the thread that they came from."""
    captures.keep_from_collection(tx)
    tx.insert("vs_prints (digest, first_seen, body)", rows.prints, "ON CONFLICT DO NOTHING")
    tx.run("DELETE FROM vs_progress WHERE tk = ?", (into.tk,))
    for table, stored in rows.tables.items():
        shared = "ON CONFLICT DO NOTHING" if table == "vs_print_uses" else ""
        tx.insert(target(table), [(into.tk, *row) for row in stored], shared)
    source = rows.thread
    into.counter, into.head, into.summary = source.counter, source.head, source.summary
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
    captures.collect(
        tx, [digest for digest in used if (digest,) not in rows.tables["vs_print_uses"]]
    )


def is_covered(tx: Transaction, tk: bytes, rows: Dump) -> bool:
    """Whether replacing the thread with `rows` would lose no checkpoint and no write."""
    checkpoints = {row[:2] for row in rows.tables["vs_checkpoints"]}
    writes = {row[:2] for row in rows.tables["vs_writes"]}
    own = tx.together(
        [
            ("SELECT ns, id FROM vs_checkpoints WHERE tk = ?", (tk,)),
            ("SELECT checkpoint_id, seq FROM vs_writes WHERE tk = ?", (tk,)),
        ]
    )
    return checkpoints.issuperset(own[0]) and writes.issuperset(own[1])
