"""Finding damage, and the last checkpoint that it spared."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from ..errors import CorruptCheckpointError
from . import captures, copying, tables, threads
from .backend import Row, Transaction
from .blobs import Blobs, Ref, Slot
from .codec import Codec
from .frames import Damaged, unframe
from .keys import from_column, text_key, thread_key
from .reading import CHECKPOINTS, WRITES, DamagedThread, fetch
from .rows import CheckpointRow, WriteRow
from .store import Store
from .threads import ThreadRow

# How many checkpoints back the last good one is looked for.
_SEARCH_LIMIT = 1000
_OTHER_FRAMED_TABLES = [
    table
    for table in tables.OF_THREADS.values()
    if table.frames and table not in (tables.CHECKPOINTS, tables.WRITES, tables.BLOBS)
]


@dataclass(frozen=True)
class Damage:
    """A problem that `verify` has found.

    Attributes:
        thread_id: The damaged thread, or None for damage to the database itself.
        checkpoint_id: The damaged checkpoint, if the problem lies in one.
        problem: What is wrong, in words.
    """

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
    except captures.DamagedCapture as damage:
        raise CorruptCheckpointError(
            f"Thread {thread_id[:200]!r} cannot be checked: {damage}. Its state is whole. "
            "Keep its results with saver.accept, or restore a backup.",
            thread_id,
        ) from None
    except Damaged as damage:
        if isinstance(damage, DamagedThread):
            thread_id = damage.thread_id
        good = store.read(lambda tx: _last_good(tx, store, thread_id, ns))
        way_out = "No good checkpoint was found: delete the thread"
        if good:
            way_out = (
                f"The last good checkpoint is {good}: pass it as checkpoint_id to go on from there"
            )
        raise CorruptCheckpointError(
            f"Thread {thread_id[:200]!r} is damaged: {damage}. {way_out}, or restore a backup. "
            "saver.verify() lists all damage.",
            thread_id,
            good,
        ) from None


def _last_good(tx: Transaction, store: Store, thread_id: str, ns: str) -> str | None:
    """The latest checkpoint that can be read whole, with its writes and all their values."""
    sql = "SELECT id FROM vs_checkpoints WHERE tk = ? AND ns = ? ORDER BY id DESC LIMIT ?"
    for (checkpoint_id,) in tx.rows(sql, (thread_key(thread_id), text_key(ns), _SEARCH_LIMIT)):
        with suppress(Damaged):
            stored = fetch(tx, store, thread_id, ns, checkpoint_id)
            if stored:
                for slot in stored.slots():
                    stored.blobs.packed(slot)
                return str(checkpoint_id)
    return None


def verify_database(tx: Transaction, store: Store) -> list[Damage]:
    """The damage that lies in no one thread: to the file, or to rows that belong to none."""
    problems = []
    if not tx.postgres:
        problems += [text for (text,) in tx.rows("PRAGMA integrity_check(20)") if text != "ok"]
    for table in (tables.CHECKPOINTS, tables.WRITES, tables.BLOBS):
        [(count,)] = tx.rows(
            f"SELECT count(*) FROM {table.name} r "
            "WHERE NOT EXISTS (SELECT 1 FROM vs_thread_rows t WHERE t.tk = r.tk)"
        )
        if count:
            problems.append(f"{count} rows of {table.name} belong to no thread")
    for table in tables.OF_THE_DATABASE:
        for row in copying.shared_rows(tx, table):
            try:
                _check_frames(store.codec, table, row)
            except Damaged as damage:
                problems.append(f"in {table.name}, {damage}")
    return [Damage(None, None, problem) for problem in problems]


def thread_ids(tx: Transaction, after: bytes, limit: int) -> list[tuple[bytes, str]]:
    """The next threads' keys and ids. No other column is read, as it may be damaged."""
    sql = "SELECT tk, thread_id FROM vs_thread_rows WHERE tk > ? ORDER BY tk LIMIT ?"
    return [(tk, from_column(name)) for tk, name in tx.rows(sql, (after, limit))]


def verify_thread(
    tx: Transaction, store: Store, tk: bytes, thread_id: str, good_captures: set[bytes]
) -> list[Damage]:
    """Check each of a thread's rows against its checksum, and that none which it needs is lost.

    `good_captures` are passed over, and it gains those that this finds sound.
    """
    codec, found = store.codec, []

    @contextmanager
    def noting_damage(checkpoint_id: str | None = None) -> Iterator[None]:
        try:
            yield
        except Damaged as damage:
            found.append(Damage(thread_id, checkpoint_id, str(damage)))

    blobs = Blobs(store, tk)
    blobs.take([tx.rows("SELECT seq, chain, base, body FROM vs_blobs WHERE tk = ?", (tk,))])
    sound_links = blobs.links.keys() - blobs.damaged_links()

    checkpoints = tx.rows(f"{CHECKPOINTS} WHERE tk = ?", (tk,))
    for row in checkpoints:
        with noting_damage(row[1]):
            _check_slots(CheckpointRow.read(codec, row).slots.values(), sound_links)
    for row in tx.rows(f"{WRITES} WHERE tk = ?", (tk,)):
        with noting_damage(row[0]):
            _check_slots((slot for _, slot in WriteRow.read(codec, row).slots), sound_links)
    for table in _OTHER_FRAMED_TABLES:
        sql = f"SELECT {', '.join(table.columns)} FROM {table.name} WHERE tk = ?"
        for row in tx.rows(sql, (tk,)):
            with noting_damage():
                _check_frames(codec, table, row)
    for digest in set(captures.used_by(tx, tk)) - good_captures:
        with noting_damage():
            if captures.load(tx, codec, digest) is None:
                raise Damaged("its fingerprints are missing")
            good_captures.add(digest)
    with noting_damage():
        _check_own_row(codec, threads.find(tx, tk), checkpoints)
    if len(sound_links) < len(blobs.links) and not found:
        found.append(Damage(thread_id, None, "a value that is no longer used is damaged"))
    return found


def _check_slots(slots: Iterable[Slot], sound_links: set[int]) -> None:
    for slot in slots:
        if isinstance(slot, Ref) and slot.seq not in sound_links:
            raise Damaged("a value is damaged or missing")


def _check_frames(codec: Codec, table: tables.Table, row: Row) -> None:
    columns = table.by_name(row)
    for name, place in table.frames.items():
        unframe(codec, columns[name], place(columns))


def _check_own_row(codec: Codec, thread: ThreadRow | None, checkpoints: list[Row]) -> None:
    if thread is None:  # It has been deleted since it was listed.
        return
    if thread.status not in threads.STATUSES or thread_key(thread.thread_id) != thread.tk:
        raise Damaged("the thread's own row is damaged")
    root_ids = [checkpoint_id for ns_key, checkpoint_id, *_ in checkpoints if not ns_key]
    if thread.head != max(root_ids, default=None):
        raise Damaged("the latest checkpoint is missing")
    if thread.metadata is not None:
        unframe(codec, thread.metadata, tables.THREAD_METADATA_PLACE)
