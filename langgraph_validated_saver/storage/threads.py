"""A thread's own row: its lock, its counter, its status and its lease."""

from __future__ import annotations

import heapq
import json
import secrets
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, NamedTuple, get_args

from .backend import Query, Row, Transaction
from .frames import Damaged
from .keys import from_column, text_key, thread_key, to_column

Status = Literal["running", "paused", "failed", "abandoned", "done"]
STATUSES: tuple[Status, ...] = get_args(Status)
_COLUMNS = (
    "tk, thread_id, epoch, counter, head, status, waiting, updated_at, summary, token, owner, "
    "expires_at, graph, built_at, version, metadata, head_links"
)
_CHANGING = (*_COLUMNS.split(", ")[2:], "waiting_key")
_UPDATE = f"UPDATE vs_thread_rows SET {', '.join(f'{name} = ?' for name in _CHANGING)} WHERE tk = ?"
_COMPARED = [name for name in _CHANGING if name not in ("expires_at", "waiting_key")]
_LOCK_UNCHANGED = (
    "SELECT 1 FROM vs_thread_rows WHERE tk = ?"
    + "".join(f" AND {name} IS NOT DISTINCT FROM ?" for name in _COMPARED)
    + " FOR UPDATE"
)


@dataclass
class ThreadRow:
    """A row of `vs_thread_rows`. Whoever writes to a thread locks it first, and saves it last."""

    tk: bytes
    thread_id: str
    # Changes whenever rows are deleted, so that a writer stops building on what it remembers.
    epoch: int
    # The number of the last row that the thread gained, in any table.
    counter: int
    # The root graph's latest checkpoint.
    head: str | None
    status: Status
    # The paths of the nodes that have yet to run or finish.
    waiting: tuple[str, ...]
    # Times are in microseconds since 1970, by the database's clock.
    updated_at: int
    # Threads with the same summary get the same verdict from any graph.
    summary: int | None = None
    # The lease. See `runs.lease`.
    token: int | None = None
    owner: str | None = None
    expires_at: int | None = None
    # Set by `validation.labels`, which explains them. `graph` is None until a run of 0.2 or later.
    graph: str | None = None
    built_at: str | None = None
    version: str | None = None
    # A frame, whose place is b"metadata".
    metadata: bytes | None = None
    # Only a hint, and only on PostgreSQL. See `blobs.link_hint`.
    head_links: str | None = None

    @classmethod
    def read(cls, columns: Row) -> ThreadRow:
        """Decode the columns of `find_query`."""
        row = cls(*columns)
        try:
            row.thread_id, row.waiting = from_column(columns[1]), tuple(json.loads(columns[6]))
        except (TypeError, ValueError) as error:
            raise Damaged("a thread's own row does not decode") from error
        return row

    def changing_columns(self) -> Row:
        """The values of every column but the key and the id."""
        waiting = json.dumps(self.waiting)
        return (
            *(self.epoch, self.counter, self.head, self.status, waiting, self.updated_at),
            *(self.summary, self.token, self.owner, self.expires_at),
            *(self.graph, self.built_at, self.version, self.metadata, self.head_links),
            text_key(waiting),
        )

    def next_seq(self) -> int:
        """Take a number for a new row of this thread."""
        self.counter += 1
        return self.counter


def new_token() -> int:
    """A random number that fits a column, for a lease or an epoch."""
    return secrets.randbits(63)


def find_query(tk: bytes) -> Query:
    """The query for a thread's row."""
    return f"SELECT {_COLUMNS} FROM vs_thread_rows WHERE tk = ?", (tk,)


def locking(tx: Transaction) -> str:
    """The clause that locks a query's rows. SQLite has the whole file locked already."""
    return " FOR UPDATE" if tx.postgres else ""


def find(tx: Transaction, tk: bytes, lock: bool = False) -> ThreadRow | None:
    """A thread's row, if it exists. With `lock`, it is locked until the transaction ends."""
    sql, parameters = find_query(tk)
    if lock:
        sql += locking(tx)
    rows = tx.rows(sql, parameters)
    return ThreadRow.read(rows[0]) if rows else None


def lock(tx: Transaction, thread_id: str) -> ThreadRow:
    """Return the thread's row, created if need be, and locked until the transaction ends."""
    tk = thread_key(thread_id)
    while True:
        # The insert rides with the query, so a new thread costs no more round trips than an old.
        add(tx, [ThreadRow(tk, thread_id, new_token(), 0, None, "done", (), 0)])
        row = find(tx, tk, lock=True)
        if row:  # Otherwise it was deleted while this waited for it.
            row.updated_at = row.updated_at or tx.now()
            return row


def lock_unchanged(tx: Transaction, row: ThreadRow) -> bool:
    """Lock a thread's row on the assumption that it is as given. See `Transaction.assume`."""
    if not tx.postgres:
        return False
    # The heartbeat moves `expires_at`, and whoever holds the lease sets it anew.
    expected = dict(zip(_CHANGING, row.changing_columns(), strict=True))
    return tx.assume(_LOCK_UNCHANGED, (row.tk, *(expected[name] for name in _COMPARED)))


def add(tx: Transaction, rows: Sequence[ThreadRow]) -> None:
    """Insert threads' rows. A thread that exists already is left as it is."""
    new = [(row.tk, to_column(row.thread_id), *row.changing_columns()) for row in rows]
    tx.insert(
        f"vs_thread_rows (tk, thread_id, {', '.join(_CHANGING)})", new, "ON CONFLICT DO NOTHING"
    )


def save(tx: Transaction, row: ThreadRow) -> None:
    """Store a locked row."""
    tx.run(_UPDATE, (*row.changing_columns(), row.tk))


def renew(tx: Transaction, leases: Sequence[tuple[bytes, int, int]]) -> set[int]:
    """Extend each (thread key, token, microseconds) that is still held. Returns their tokens.

    A row that another transaction has locked is passed over: waiting for one stalled client
    would cost this worker all its leases.
    """
    query = "SELECT 1 FROM vs_thread_rows WHERE tk = ? AND token = ? AND owner IS NOT NULL"
    if tx.postgres:
        query += " FOR UPDATE SKIP LOCKED"
    found = tx.together([(query, (tk, token)) for tk, token, _ in leases])
    renewed = set()
    for (tk, token, duration), rows in zip(leases, found, strict=True):
        if rows:
            sql = "UPDATE vs_thread_rows SET expires_at = ? WHERE tk = ?"
            tx.run(sql, (tx.now() + duration, tk))
            renewed.add(token)
    return renewed


class Selection(NamedTuple):
    """Which threads `page` returns."""

    statuses: Collection[Status] = STATUSES
    waiting_at: str | None = None
    idle_microseconds: int | None = None
    # Continue after this (updated_at, thread key).
    after: tuple[int, bytes] | None = None
    # Threads whose rows name no graph, as those of 0.1.0, pass too.
    graph: str | None = None


def page(
    tx: Transaction, wanted: Selection, limit: int, is_held: Callable[[ThreadRow, int], bool]
) -> list[ThreadRow]:
    """The most recently updated threads that match, merged from one index range per status."""
    stored = {*wanted.statuses, "running"} if "abandoned" in wanted.statuses else wanted.statuses
    ranges: list[Query] = [("status = ?", (status,)) for status in stored]
    if wanted.waiting_at is not None:
        keys = _waiting_keys(tx, wanted.waiting_at)
        ranges = [(f"waiting_key = ? AND {sql}", (key, *p)) for key in keys for sql, p in ranges]
    if wanted.graph is not None:
        of_graph = "(graph = ? OR graph IS NULL)"
        ranges = [(f"{of_graph} AND {sql}", (to_column(wanted.graph), *p)) for sql, p in ranges]
    start = wanted.after
    if wanted.idle_microseconds is not None:
        # Given two upper bounds, SQLite may scan from the wrong one. So it gets only the lower.
        too_recent = tx.now() - wanted.idle_microseconds + 1, b""
        start = too_recent if start is None else min(start, too_recent)

    def query(condition: Query, after: tuple[int, bytes] | None) -> Query:
        sql, parameters = condition
        if after:
            sql, parameters = f"{sql} AND (updated_at, tk) < (?, ?)", (*parameters, *after)
        order = "ORDER BY updated_at DESC, tk DESC LIMIT ?"
        return f"SELECT {_COLUMNS} FROM vs_thread_rows WHERE {sql} {order}", (*parameters, limit)

    def scan(condition: Query, rows: list[Row]) -> Iterator[ThreadRow]:
        while rows:
            for row in map(ThreadRow.read, rows):
                if row.status == "running" and not is_held(row, tx.now()):
                    row = replace(row, status="abandoned")
                if row.status in wanted.statuses:
                    yield row
            more = len(rows) == limit
            rows = tx.rows(*query(condition, (row.updated_at, row.tk))) if more else []

    firsts = tx.together([query(condition, start) for condition in ranges])
    scans = map(scan, ranges, firsts)
    return list(islice(heapq.merge(*scans, key=_position, reverse=True), limit))


def _position(row: ThreadRow) -> tuple[int, bytes]:
    return row.updated_at, row.tk


def _waiting_keys(tx: Transaction, node: str) -> list[int]:
    """Threads wait in few distinct places, so skip through the index from one to the next."""
    places = tx.rows(
        "WITH RECURSIVE place (k) AS (SELECT min(waiting_key) FROM vs_thread_rows UNION ALL "
        "SELECT (SELECT min(waiting_key) FROM vs_thread_rows WHERE waiting_key > k) "
        "FROM place WHERE k IS NOT NULL) "
        "SELECT k, (SELECT waiting FROM vs_thread_rows WHERE waiting_key = k "
        "ORDER BY waiting_key, status, updated_at LIMIT 1) FROM place WHERE k IS NOT NULL"
    )
    return [
        key
        for key, waiting in places
        if any(path == node or path.startswith(f"{node}/") for path in json.loads(waiting))
    ]


def count(tx: Transaction, statuses: Collection[Status]) -> int:
    """How many threads are stored with one of these statuses."""
    sql = "SELECT status, count(*) FROM vs_thread_rows GROUP BY status"
    return sum(number for status, number in tx.rows(sql) if status in statuses)


class ThreadSummary(NamedTuple):
    """The columns of a thread's row that a check of all threads reads."""

    tk: bytes
    thread_id: str
    status: Status
    updated_at: int
    summary: int | None
    graph: str | None
    built_at: str | None


def summaries(tx: Transaction, after: bytes, limit: int) -> list[ThreadSummary]:
    """The next threads in the order of their keys, which no write to them changes."""
    columns = ", ".join(ThreadSummary._fields)
    sql = f"SELECT {columns} FROM vs_thread_rows WHERE tk > ? ORDER BY tk LIMIT ?"
    rows = tx.rows(sql, (after, limit))
    return [ThreadSummary(tk, from_column(name), *rest) for tk, name, *rest in rows]
