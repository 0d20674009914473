"""Reading checkpoints. Rows are fetched in a transaction, and decoded after it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from .backend import Query, Row, Transaction
from .blobs import Blobs, Ref, Slot, hinted_query
from .frames import Damaged
from .keys import from_column, metadata_tags, text_key, thread_key
from .rows import CheckpointRow, WriteRow, pending
from .schema import THREAD_TABLES
from .store import Store

CHECKPOINTS = f"SELECT {THREAD_TABLES['vs_checkpoints']} FROM vs_checkpoints"
WRITES = f"SELECT {THREAD_TABLES['vs_writes']} FROM vs_writes"
_LATEST_ID = "(SELECT id FROM vs_checkpoints WHERE tk = ? AND ns = ? ORDER BY id DESC LIMIT 1)"
# A page of a listing ends at this many checkpoints, or this many bytes of their values.
_PAGE_ROWS = 128
_PAGE_BYTES = 64 * 2**20
_CHECKPOINTS_PER_QUERY = 512


def config_of(thread_id: str, ns: str, checkpoint_id: str | None) -> RunnableConfig:
    """The config that names a checkpoint."""
    address = {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}
    return {"configurable": address}


@dataclass
class Stored:
    """A checkpoint with its writes, and the blobs that they need."""

    thread_id: str
    row: CheckpointRow
    writes: list[WriteRow]
    blobs: Blobs

    @cached_property
    def skeleton(self) -> tuple[Any, Any]:
        """The checkpoint without its values, and its metadata. They are shared: change neither."""
        checkpoint, metadata = self.blobs.value(self.row.skeleton)
        return checkpoint, metadata

    @property
    def step(self) -> int:
        """The step number in its metadata."""
        return int(self.skeleton[1].get("step", -1))

    def slots(self) -> Iterator[Slot]:
        """The slots of its values and of its writes."""
        yield from self.row.slots.values()
        for write in self.writes:
            yield from (slot for _, slot in write.slots)

    def to_tuple(self) -> CheckpointTuple:
        """Decode it for LangGraph, as new objects. Its blobs must have been fetched."""
        row, value = self.row, self.blobs.value
        checkpoint, metadata = value(row.skeleton)
        checkpoint["channel_values"] = {key: value(slot) for key, slot in row.slots.items()}
        return CheckpointTuple(
            config_of(self.thread_id, row.ns, row.id),
            checkpoint,
            metadata,
            config_of(self.thread_id, row.ns, row.parent) if row.parent else None,
            [(write.task_id, key, value(slot)) for write, key, slot in pending(self.writes)],
        )


def find_row(
    tx: Transaction, store: Store, tk: bytes, ns: str, checkpoint_id: str
) -> CheckpointRow | None:
    """The row of one checkpoint, without its writes."""
    rows = tx.rows(
        f"{CHECKPOINTS} WHERE tk = ? AND ns = ? AND id = ?", (tk, text_key(ns), checkpoint_id)
    )
    return CheckpointRow.read(store.codec, rows[0]) if rows else None


def fetch(
    tx: Transaction,
    store: Store,
    thread_id: str,
    ns: str = "",
    checkpoint_id: str | None = None,
    cached: bool = False,
) -> Stored | None:
    """The checkpoint with this id, or the latest of its namespace, with its writes and blobs.

    With `cached`, large values come from the saver's cache and go into it.
    """
    tk = thread_key(thread_id)
    blobs = Blobs(store, tk, cached)
    is_hinted = tx.postgres and not (cached or ns or checkpoint_id)
    hinted = [tx.soon(*hinted_query(tk))] if is_hinted else []
    rows, writes, *heads = tx.together(_fetch_queries(tk, ns, checkpoint_id))
    blobs.take(links() for links in hinted)
    # Were the latest row lost, the one before it would pass for the thread's state.
    found_id = rows[0][1] if rows else None
    if heads and any(head != found_id for (head,) in heads[0]):
        raise Damaged("the latest checkpoint is missing")
    if not rows:
        return None
    stored = Stored(
        thread_id,
        CheckpointRow.read(store.codec, rows[0]),
        [WriteRow.read(store.codec, write) for write in writes],
        blobs,
    )
    stored.blobs.fetch(tx, stored.slots())
    return stored


def _fetch_queries(tk: bytes, ns: str, checkpoint_id: str | None) -> list[Query]:
    """The first queries of `fetch`: for the checkpoint, its writes and perhaps the head."""
    namespace = tk, text_key(ns)
    which: Query = "?", (checkpoint_id,)
    if not checkpoint_id:
        which = _LATEST_ID, namespace
    parameters = (*namespace, *which[1])
    queries: list[Query] = [
        (f"{CHECKPOINTS} WHERE tk = ? AND ns = ? AND id = {which[0]}", parameters),
        (f"{WRITES} WHERE tk = ? AND ns = ? AND checkpoint_id = {which[0]}", parameters),
    ]
    if not ns and not checkpoint_id:
        queries.append(("SELECT head FROM vs_thread_rows WHERE tk = ?", (tk,)))
    return queries


def with_writes(
    tx: Transaction, store: Store, found: Sequence[tuple[str, CheckpointRow]]
) -> list[Stored]:
    """Fetch the writes of many (thread id, checkpoint) at once. Their blobs are not fetched."""
    keys = {thread_id: thread_key(thread_id) for thread_id in dict(found)}
    places = list({(keys[thread_id], row.id) for thread_id, row in found})
    queries = [
        _writes_query(places[start : start + _CHECKPOINTS_PER_QUERY])
        for start in range(0, len(places), _CHECKPOINTS_PER_QUERY)
    ]
    writes: dict[tuple[bytes, int, str], list[WriteRow]] = defaultdict(list)
    for rows in tx.together(queries):
        for row in rows:
            write = WriteRow.read(store.codec, row[1:])
            writes[row[0], write.ns_key, write.checkpoint_id].append(write)
    blobs = {thread_id: Blobs(store, tk) for thread_id, tk in keys.items()}
    return [
        Stored(thread_id, row, writes[keys[thread_id], text_key(row.ns), row.id], blobs[thread_id])
        for thread_id, row in found
    ]


def _writes_query(places: Sequence[tuple[bytes, str]]) -> Query:
    # In SQLite, CROSS JOIN fixes the order of the loops.
    return (
        f"SELECT tk, {THREAD_TABLES['vs_writes']} "
        f"FROM (VALUES {', '.join(['(?, ?)'] * len(places))}) AS wanted CROSS JOIN vs_writes "
        "WHERE tk = column1 AND checkpoint_id = column2 ORDER BY seq",
        [part for place in places for part in place],
    )


def fetch_writes(
    tx: Transaction, store: Store, thread_id: str, ns: str, checkpoint_id: str | None
) -> list[WriteRow]:
    """Return the writes of one checkpoint, without their large values."""
    place = thread_key(thread_id), text_key(ns), checkpoint_id or ""
    rows = tx.rows(f"{WRITES} WHERE tk = ? AND ns = ? AND checkpoint_id = ?", place)
    return [WriteRow.read(store.codec, row) for row in rows]


def latest_id(tx: Transaction, tk: bytes, ns: str | None = None) -> str | None:
    """Return the highest checkpoint id of a namespace, or with None of the whole thread."""
    sql = "SELECT max(id) FROM vs_checkpoints WHERE tk = ?"
    rows = tx.rows(sql, (tk,)) if ns is None else tx.rows(f"{sql} AND ns = ?", (tk, text_key(ns)))
    latest: str | None = rows[0][0]
    return latest


def fetch_blobs(
    tx: Transaction,
    checkpoints: Sequence[Stored],
    needed_of: Callable[[Stored], Iterable[Slot]] = Stored.slots,
) -> None:
    """Fetch the large values of many checkpoints in one round trip: all, or those needed."""
    slots: dict[Blobs, list[Slot]] = defaultdict(list)
    for stored in checkpoints:
        slots[stored.blobs].extend(needed_of(stored))
    queries = {blobs: blobs.queries(needed) for blobs, needed in slots.items()}
    results = iter(tx.together([query for some in queries.values() for query in some]))
    for blobs, some in queries.items():
        blobs.take([next(results) for _ in some])


class Listing(NamedTuple):
    """Which checkpoints to list. A field that is not set allows all."""

    thread_id: str | None = None
    ns: str | None = None
    checkpoint_id: str | None = None
    before: str | None = None
    metadata: Mapping[str, Any] = {}


# The id, thread key and namespace key of the last checkpoint that a page looked at.
Cursor = tuple[str, bytes, int]


class DamagedThread(Damaged):
    """Damage that a listing of several threads has met in one of them."""

    def __init__(self, thread_id: str, cause: Damaged) -> None:
        super().__init__(*cause.args)
        self.thread_id = thread_id


def list_page(
    tx: Transaction, store: Store, wanted: Listing, after: Cursor | None, limit: int | None
) -> tuple[list[Stored], Cursor | None]:
    """The next checkpoints, newest first, and where to go on from unless they are the last."""
    size = _PAGE_ROWS
    if limit is not None and not wanted.metadata:  # A filter passes over some of the rows.
        size = min(limit, size)
    rows, writes = _page_rows(tx.rows(*_list_query(wanted, after, size)))
    page: list[Stored] = []
    blobs: dict[bytes, Blobs] = {}
    weight = 0
    for row in rows:
        tk, name, ns_key, checkpoint_id = row[:4]
        if tk not in blobs:
            blobs[tk] = Blobs(store, tk)
        try:
            stored = _listed(store, row, writes[tk, checkpoint_id], blobs[tk], wanted.metadata)
        except Damaged as damage:
            if page:  # What came before the damage is still delivered.
                break
            raise DamagedThread(from_column(name or ""), damage) from None
        after = checkpoint_id, tk, ns_key
        if stored:
            page.append(stored)
            weight += sum(slot.size for slot in stored.row.slots.values() if type(slot) is Ref)
            if len(page) == limit or weight > _PAGE_BYTES:
                break
    else:
        if len(rows) < size:
            after = None
    fetch_blobs(tx, page)
    return page, after


def _page_rows(found: list[Row]) -> tuple[list[Row], dict[tuple[bytes, str], list[Row]]]:
    """Part the result of `_list_query` into checkpoints, and writes by their checkpoint."""
    checkpoints = []
    writes = defaultdict(list)
    for row in found:
        tk, _, ns_key, checkpoint_id, seq, kind, _, root_id, node, ns_name, _, body = row
        if ns_name is None:
            writes[tk, checkpoint_id].append(
                (checkpoint_id, seq, ns_key, kind, node, root_id, body)
            )
        else:
            checkpoints.append(row)
    return checkpoints, writes


def _listed(
    store: Store, columns: Row, writes: list[Row], blobs: Blobs, metadata: Mapping[str, Any]
) -> Stored | None:
    """A checkpoint of a page, unless its metadata does not match or its thread is gone."""
    name, row = columns[1], CheckpointRow.read(store.codec, columns[2:])
    if name is None or (metadata and not _matches(store, row, metadata)):
        return None
    checked = [WriteRow.read(store.codec, write) for write in writes]
    own = [write for write in checked if write.ns_key == columns[2]]
    return Stored(from_column(name), row, own, blobs)


def listed(store: Store, wanted: Listing, tx: Transaction | None = None) -> Iterator[Stored]:
    """Every checkpoint of a listing: within `tx`, or else in a transaction for each page."""
    after = None
    while True:
        read = partial(list_page, store=store, wanted=wanted, after=after, limit=None)
        page, after = store.read(read) if tx is None else read(tx)
        yield from page
        if after is None:
            return


def _matches(store: Store, row: CheckpointRow, wanted: Mapping[str, Any]) -> bool:
    metadata = store.codec.loads(*row.skeleton)[1]
    return all(_holds(_look_up(metadata, key), value) for key, value in wanted.items())


def _look_up(metadata: Mapping[str, Any], key: str) -> Any:
    """The value of a key, or None. As in the stock SQLite saver, "user.id" may be a path."""
    if key in metadata or not isinstance(key, str):
        return metadata.get(key)
    value: Any = metadata
    for part in key.split("."):
        if not isinstance(value, Mapping):
            return None
        value = value.get(part)
    return value


def _holds(stored: Any, wanted: Any) -> bool:
    """Whether a value is the wanted one or, as in the stock PostgreSQL saver, contains it."""
    if isinstance(wanted, Mapping) and wanted:
        if not isinstance(stored, Mapping):
            return False
        return all(key in stored and _holds(stored[key], part) for key, part in wanted.items())
    if isinstance(wanted, list | tuple) and wanted:
        if not isinstance(stored, list | tuple):
            return False
        return all(any(_holds(item, part) for item in stored) for part in wanted)
    return bool(stored == wanted)


def _list_query(wanted: Listing, after: Cursor | None, size: int) -> Query:
    """One query for a page's checkpoints and their writes, so that it takes one round trip."""
    # A key with a dot may be a path, and only top-level values have tags.
    tags = metadata_tags({k: v for k, v in wanted.metadata.items() if "." not in str(k)})
    conditions: list[Query] = [("(tags & ?) = ?", (tags, tags))]
    if wanted.thread_id is not None:
        conditions.append(("tk = ?", (thread_key(wanted.thread_id),)))
    if wanted.ns is not None:
        conditions.append(("ns = ?", (text_key(wanted.ns),)))
    if wanted.checkpoint_id:
        conditions.append(("id = ?", (wanted.checkpoint_id,)))
    if wanted.before:
        conditions.append(("id < ?", (wanted.before,)))
    if after:
        conditions.append(("id <= ? AND (id, tk, ns) < (?, ?, ?)", (after[0], *after)))
    columns = THREAD_TABLES["vs_checkpoints"]
    page = (
        f"SELECT tk, {columns} FROM vs_checkpoints WHERE {' AND '.join(c for c, _ in conditions)} "
        "ORDER BY id DESC, tk DESC, ns DESC LIMIT ?"
    )
    name = "(SELECT thread_id FROM vs_thread_rows t WHERE t.tk = page.tk)"
    # A write takes the columns of a checkpoint that have its types, and has no `ns_name`.
    writes = (
        "SELECT w.tk, NULL, ns, checkpoint_id, seq, kind, NULL, root_id, node, NULL, NULL, body "
        "FROM (SELECT DISTINCT tk, id FROM page) AS p CROSS JOIN vs_writes AS w "
        "WHERE w.tk = p.tk AND checkpoint_id = p.id"
    )
    return (
        f"WITH page AS ({page}) SELECT tk, {name}, {columns} FROM page UNION ALL {writes} "
        "ORDER BY 4 DESC, 1 DESC, 3 DESC, 5",
        (*(value for _, values in conditions for value in values), size),
    )


def ancestry(tx: Transaction, tk: bytes, ns_key: int, start: str | None) -> Iterator[list[Row]]:
    """Pages of raw rows from `start`, or the latest, back through its parents."""
    size = 16
    select = f"{CHECKPOINTS} WHERE tk = ? AND ns = ?"
    while True:
        bound, parameters = (" AND id <= ?", (start,)) if start else ("", ())
        sql = f"{select}{bound} ORDER BY id DESC LIMIT ?"
        rows = {row[1]: row for row in tx.rows(sql, (tk, ns_key, *parameters, size))}
        start = start or next(iter(rows), None)
        line = []
        while start in rows:
            line.append(rows.pop(start))
            start = line[-1][5]
        if line:
            yield line
        if not line or not start:
            return
        size = min(size * 4, 512)


def line_of(
    tx: Transaction, store: Store, thread_id: str, ns: str, start: str | None = None
) -> Iterator[Stored]:
    """A checkpoint and its ancestors with their writes, sharing one `Blobs` that is yet empty."""
    tk = thread_key(thread_id)
    blobs = Blobs(store, tk)
    for rows in ancestry(tx, tk, text_key(ns), start):
        found = [(thread_id, CheckpointRow.read(store.codec, row)) for row in rows]
        for stored in with_writes(tx, store, found):
            stored.blobs = blobs
            yield stored


def namespaces(tx: Transaction, tk: bytes) -> list[str]:
    """The namespaces in which a thread has checkpoints, the root first."""
    rows = tx.rows("SELECT DISTINCT ns_name FROM vs_checkpoints WHERE tk = ?", (tk,))
    return sorted(from_column(name) for (name,) in rows)
