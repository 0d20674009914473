"""Copying between two of our own databases. Rows go as they are, so everything is kept."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from ...errors import StorageError
from ...runs.lease import is_held
from ...runs.session import settle
from ...storage import copying, integrity, threads
from ...storage.backend import Transaction
from ...storage.copying import Dump
from ...storage.frames import Damaged
from ...storage.keys import thread_key
from ...storage.store import Store
from ...storage.threads import ThreadRow
from .outcomes import AHEAD, BUSY, Skip


def can_read(reader: Store, writer: Store) -> bool:
    """Whether both are encrypted under one key, or neither is."""
    if reader.codec.encrypted and writer.codec.encrypted:
        with suppress(StorageError):
            return reader.codec.unseal(writer.codec.seal(b"probe")) == b"probe"
    return not reader.codec.encrypted and not writer.codec.encrypted


def at_rest(tx: Transaction, thread_id: str) -> ThreadRow | None:
    thread = threads.find(tx, thread_key(thread_id))
    if thread and is_held(thread, tx.now()):
        raise Skip(BUSY)
    return thread


def dump(store: Store, thread_id: str) -> Dump | None:
    settle(store, thread_id)
    tk = thread_key(thread_id)
    return store.read(lambda tx: copying.dump(tx, tk) if at_rest(tx, thread_id) else None)


def publish(store: Store, thread_id: str, rows: Dump, seen: Dump | None) -> None:
    """Replace the thread in one transaction, unless it has changed since it was `seen`."""

    def replace(tx: Transaction) -> None:
        thread = threads.lock(tx, thread_id)
        is_as_seen = thread == seen.thread if seen else not thread.counter
        if not is_as_seen or is_held(thread, tx.now()):
            raise Skip(BUSY)
        copying.replace_thread(tx, thread, rows)

    store.write(replace)


def copy_rows(source: Store, target: Store, good_prints: set[bytes], thread_id: str) -> bool:
    rows, there = dump(source, thread_id), dump(target, thread_id)
    if rows is None or (there and _holds(rows, there) and _holds(there, rows)):
        return False
    if there and there.thread.counter and not _may_replace(rows, there):
        raise Skip(AHEAD)
    verify = partial(integrity.verify_thread, store=source, tk=rows.thread.tk, thread_id=thread_id)
    if damage := source.read(partial(verify, good_prints=good_prints)):
        raise Damaged(damage[0].problem)
    publish(target, thread_id, rows, there)
    return True


def _holds(one: Dump, other: Dump) -> bool:
    """Whether `one` has each row of `other`. The databases spell the JSON view differently."""
    tables = (table for table in other.tables if table != "vs_json")
    return all(set(one.tables[table]).issuperset(other.tables[table]) for table in tables)


def _may_replace(rows: Dump, there: Dump) -> bool:
    """Checkpoints' records and progress change in place, so the later of the two stands."""
    logs = all(
        set(rows.tables[table]).issuperset(there.tables[table])
        for table in ("vs_writes", "vs_events")
    )
    own, others = ({row[:2] for row in side.tables["vs_checkpoints"]} for side in (rows, there))
    return logs and own >= others and rows.thread.updated_at >= there.thread.updated_at
