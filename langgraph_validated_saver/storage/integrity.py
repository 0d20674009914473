"""Finding damage, and the last checkpoint that it spared."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from ..errors import CorruptCheckpointError
from . import captures, tables, threads
from .backend import Row, Transaction
from .blobs import Blobs, Ref, Slot
from .frames import Damaged, unframe
from .keys import from_column, text_key, thread_key
from .reading import CHECKPOINTS, WRITES, DamagedThread, fetch
from .rows import CheckpointRow, WriteRow
from .store import Store

_SEARCH_LIMIT = 1000


@dataclass(frozen=True)
class Damage:
    """`thread_id` is None for damage to the database itself."""

    thread_id: str | None
    checkpoint_id: str | None
    problem: str

    def __str__(self) -> str:
        thread = "the database" if self.thread_id is None else f"thread {self.thread_id!r}"
        at = f" at checkpoint {self.checkpoint_id!r}" if self.checkpoint_id else ""
        return f"{thread}{at}: {self.problem}"


@contextmanager
def reporting_damage(store: Store, thread_id: str, ns: str = "") -> Iterator[None]:
    """Turn `Damaged` into the error that users get. Use it outside any transaction."""
    try:
        yield
    except captures.DamagedPrints as damage:
        raise CorruptCheckpointError(
            f"Thread {thread_id[:200]!r} cannot be checked: {damage}. Its state is whole. "
            "Keep its results with saver.accept, or restore a backup.",
            thread_id,
        ) from None
    except Damaged as damage:
        if isinstance(damage, DamagedThread):
            thread_id = damage.thread_id
        good = store.read(lambda tx: _last_good(tx, store, thread_id, ns))
        way_out = (
            f"The last good checkpoint is {good}: pass it as checkpoint_id to go on from there"
            if good
            else "No good checkpoint was found: delete the thread"
        )
        raise CorruptCheckpointError(
            f"Thread {thread_id[:200]!r} is damaged: {damage}. {way_out}, or restore a backup. "
            "saver.verify() lists all damage.",
            thread_id,
            good,
        ) from None


def _last_good(tx: Transaction, store: Store, thread_id: str, ns: str) -> str | None:
    sql = "SELECT id FROM vs_checkpoints WHERE tk = ? AND ns = ? ORDER BY id DESC LIMIT ?"
    for (id_,) in tx.rows(sql, (thread_key(thread_id), text_key(ns), _SEARCH_LIMIT)):
        with suppress(Damaged):
            if stored := fetch(tx, store, thread_id, ns, id_):
                for slot in stored.slots():
                    stored.blobs.packed(slot)
                return str(id_)
    return None


def verify_database(tx: Transaction, store: Store) -> list[Damage]:
    problems = [] if tx.postgres else [row[0] for row in tx.rows("PRAGMA integrity_check(20)")]
    found = [Damage(None, None, problem) for problem in problems if problem != "ok"]
    for table in ("vs_checkpoints", "vs_writes", "vs_blobs"):
        ownerless = f"SELECT count(*) FROM {table} r WHERE NOT EXISTS "
        if count := tx.rows(ownerless + "(SELECT 1 FROM vs_thread_rows t WHERE t.tk = r.tk)")[0][0]:
            found.append(Damage(None, None, f"{count} rows of {table} belong to no thread"))
    return found


def thread_ids(tx: Transaction, after: bytes, limit: int) -> list[tuple[bytes, str]]:
    sql = "SELECT tk, thread_id FROM vs_thread_rows WHERE tk > ? ORDER BY tk LIMIT ?"
    return [(tk, from_column(name)) for tk, name in tx.rows(sql, (after, limit))]


def verify_thread(
    tx: Transaction, store: Store, tk: bytes, thread_id: str, good_prints: set[bytes]
) -> list[Damage]:
    codec, found = store.codec, []
    blobs = Blobs(store, tk)
    blobs.take([tx.rows("SELECT seq, chain, base, body FROM vs_blobs WHERE tk = ?", (tk,))])
    broken = blobs.damaged_links()

    def attempt(checkpoint_id: str | None, check: Callable[[], object]) -> None:
        try:
            check()
        except Damaged as damage:
            found.append(Damage(thread_id, checkpoint_id, str(damage)))

    def check_slots(slots: Iterable[Slot]) -> None:
        for slot in slots:
            if isinstance(slot, Ref) and (slot.seq in broken or slot.seq not in blobs.links):
                raise Damaged("a value is damaged or missing")

    def check_checkpoint(row: Row) -> None:
        check_slots(CheckpointRow.read(codec, row).slots.values())

    def check_write(row: Row) -> None:
        check_slots(slot for _, slot in WriteRow.read(codec, row).slots)

    def check_print(digest: bytes) -> None:
        if digest not in good_prints and captures.load(tx, codec, digest) is None:
            raise Damaged("its fingerprints are missing")
        good_prints.add(digest)

    def check_thread() -> None:
        thread = threads.find(tx, tk)
        head = max((row[1] for row in checkpoints if not row[0]), default=None)
        if thread and (thread.status not in threads.STATUSES or thread_key(thread_id) != tk):
            raise Damaged("the thread's own row is damaged")
        if thread and thread.head != head:
            raise Damaged("the latest checkpoint is missing")

    checkpoints = tx.rows(f"{CHECKPOINTS} WHERE tk = ?", (tk,))
    for row in checkpoints:
        attempt(row[1], partial(check_checkpoint, row))
    for row in tx.rows(f"{WRITES} WHERE tk = ?", (tk,)):
        attempt(row[0], partial(check_write, row))
    for table in tables.OF_THREADS.values():
        if table.frames and table not in (tables.CHECKPOINTS, tables.WRITES, tables.BLOBS):
            sql = f"SELECT {', '.join(table.columns)} FROM {table.name} WHERE tk = ?"
            for columns in map(table.by_name, tx.rows(sql, (tk,))):
                for name, place in table.frames.items():
                    attempt(None, partial(unframe, codec, columns[name], place(columns)))
    for digest in captures.used_by(tx, tk):
        attempt(None, partial(check_print, digest))
    attempt(None, check_thread)
    if broken and not found:
        found.append(Damage(thread_id, None, "a value that is no longer used is damaged"))
    return found
