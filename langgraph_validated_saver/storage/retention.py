"""Deleting threads and checkpoints, and with them exactly what nothing else needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from .._langgraph.names import (
    DELTA_COUNTERS,
    TranscriptRef,
    is_state_key,
    namespace_steps,
    waiting_nodes,
)
from . import captures, delta, outputs, threads, transcripts
from .backend import Transaction
from .blobs import Blobs, Inline, Ref, blob_row
from .keys import text_key
from .reading import CHECKPOINTS, WRITES
from .rows import CheckpointRow, Kind, WriteRow
from .schema import THREAD_TABLES, target
from .store import Store
from .threads import ThreadRow

Key = tuple[int, str]


class Removed(NamedTuple):
    checkpoints: int = 0
    bytes: int = 0


def size_of(tx: Transaction, tk: bytes) -> Removed:
    tables = [table for table, columns in THREAD_TABLES.items() if "body" in columns]
    sql = "SELECT count(*), coalesce(sum(length(body)), 0) FROM {} WHERE tk = ?"
    sizes = [rows[0] for rows in tx.together([(sql.format(table), (tk,)) for table in tables])]
    return Removed(sizes[tables.index("vs_checkpoints")][0], sum(int(size) for _, size in sizes))


def delete_thread(tx: Transaction, tk: bytes) -> list[bytes]:
    """Returns the prints that it used, for `captures.collect`. The caller has locked the thread."""
    used = captures.used_by(tx, tk)
    for table in (*THREAD_TABLES, "vs_thread_rows"):
        tx.run(f"DELETE FROM {table} WHERE tk = ?", (tk,))
    return used


def erase(tx: Transaction, tk: bytes) -> None:
    """Lock and delete a thread without reading it, so that a damaged one can go too."""
    if tx.rows(f"SELECT 1 FROM vs_thread_rows WHERE tk = ?{threads.locking(tx)}", (tk,)):
        captures.collect(tx, delete_thread(tx, tk))


def keep_last(
    tx: Transaction, store: Store, thread: ThreadRow, count: int, finished_subgraphs: bool = True
) -> None:
    """Keep the last `count` checkpoints of each namespace, and each node's latest output.

    Each call of a subgraph has its own namespace. Without `finished_subgraphs`, it goes whole when
    the root graph's checkpoint under which it ran does.
    """

    def is_reachable(row: CheckpointRow, roots: Collection[str]) -> bool:
        steps = namespace_steps(row.ns)
        if finished_subgraphs or not steps or not steps[0][1]:
            return True
        root_id = store.codec.loads(*row.skeleton)[1].get("parents", {}).get("")
        return not root_id or root_id in roots or root_id > (thread.head or "")

    def choose(rows: Sequence[CheckpointRow]) -> Iterable[CheckpointRow]:
        by_ns: dict[str, list[CheckpointRow]] = defaultdict(list)
        for row in rows:
            by_ns[row.ns].append(row)
        roots = {row.id for row in by_ns.get("", [])[-count:]}
        reachable = (own for own in by_ns.values() if is_reachable(own[-1], roots))
        return (row for own in reachable for row in own[-count:])

    _retain(tx, store, thread, choose, keep_outputs=True)


def delete_runs(
    tx: Transaction, store: Store, thread: ThreadRow, run_keys: Collection[int]
) -> None:
    _retain(tx, store, thread, lambda rows: (row for row in rows if row.run not in run_keys), False)


def _retain(
    tx: Transaction,
    store: Store,
    thread: ThreadRow,
    choose: Callable[[Sequence[CheckpointRow]], Iterable[CheckpointRow]],
    keep_outputs: bool,
) -> None:
    codec, tk = store.codec, thread.tk
    stored = tx.rows(f"{CHECKPOINTS} WHERE tk = ? ORDER BY id", (tk,))
    rows = {(row[0], row[1]): CheckpointRow.read(codec, row) for row in stored}
    writes = [WriteRow.read(codec, row) for row in tx.rows(f"{WRITES} WHERE tk = ?", (tk,))]
    kept = _with_delta_ancestors(store, rows, choose(list(rows.values())))
    if len(kept) == len(rows):
        return
    if not kept:
        captures.collect(tx, delete_thread(tx, tk))
        return
    latest: dict[str, WriteRow] = {}
    if keep_outputs:
        for write in outputs.on_branch(tx, store, thread.thread_id):
            latest.setdefault(write.node, write)

    remaining = []
    for write in sorted(writes, key=lambda write: write.seq):
        place = write.ns_key, write.checkpoint_id
        # A write may arrive before its checkpoint, so one that has none stays.
        stays = place in kept or (place not in rows and write.kind != Kind.KEPT)
        stays |= write.kind == Kind.KEPT and not keep_outputs
        orphaned = write.root_id is not None and (0, write.root_id) not in kept
        is_latest = write.node in latest and latest[write.node].seq == write.seq
        if is_latest and write.kind != Kind.UNSAVED and (orphaned or not stays):
            note = write.note._replace(trace=b"")
            remaining.append(replace(write, kind=Kind.KEPT, seq=thread.next_seq(), note=note))
            tx.run(
                "UPDATE vs_json SET seq = ? WHERE tk = ? AND seq = ?",
                (thread.counter, tk, write.seq),
            )
        if stays:
            remaining.append(write)
        else:
            tx.run("DELETE FROM vs_json WHERE tk = ? AND seq = ?", (tk, write.seq))
    tx.run("DELETE FROM vs_writes WHERE tk = ?", (tk,))
    tx.insert(target("vs_writes"), [write.columns(codec, tk) for write in remaining])
    for ns_key, id_ in rows.keys() - kept:
        tx.run("DELETE FROM vs_checkpoints WHERE tk = ? AND ns = ? AND id = ?", (tk, ns_key, id_))

    slots = [slot for place in kept for slot in rows[place].slots.values()]
    slots += [slot for write in remaining for _, slot in write.slots]
    _collect_blobs(tx, store, tk, {slot.seq: slot for slot in slots if isinstance(slot, Ref)})
    _collect_transcripts(tx, store, tk, [rows[place] for place in kept])
    head = max((id_ for ns_key, id_ in kept if not ns_key), default=None)
    if head != thread.head:
        _fall_back(tx, store, thread, rows[0, head] if head else None)
    thread.epoch = threads.new_token()
    threads.save(tx, thread)


def _fall_back(
    tx: Transaction, store: Store, thread: ThreadRow, head: CheckpointRow | None
) -> None:
    """The latest checkpoint is gone, so the thread now stands where an earlier one left it."""
    blobs = Blobs(store, thread.tk)
    triggers = (
        {key: slot for key, slot in head.slots.items() if not is_state_key(key)} if head else {}
    )
    blobs.fetch(tx, triggers.values())
    thread.head, thread.summary = head.id if head else None, None
    thread.waiting = waiting_nodes({key: blobs.value(slot) for key, slot in triggers.items()})
    if thread.status != "running":
        thread.status = "paused" if thread.waiting else "done"
    outputs.refresh_json(tx, store, thread.thread_id)


def _with_delta_ancestors(
    store: Store,
    rows: dict[Key, CheckpointRow],
    chosen: Iterable[CheckpointRow],
) -> set[Key]:
    """A delta channel's value is its last snapshot and every write since, so those must stay."""
    kept: set[Key] = set()
    followed: set[tuple[Key, str]] = set()
    for row in chosen:
        ns_key = text_key(row.ns)
        kept.add((ns_key, row.id))
        checkpoint, metadata = store.codec.loads(*row.skeleton)
        channels = metadata.get(DELTA_COUNTERS, {}).keys() & checkpoint["channel_versions"].keys()
        for channel in channels:
            ancestor: CheckpointRow | None = row
            while ancestor and ((ns_key, ancestor.id), channel) not in followed:
                kept.add((ns_key, ancestor.id))
                followed.add(((ns_key, ancestor.id), channel))
                seeded = channel in ancestor.slots
                ancestor = None if seeded else rows.get((ns_key, ancestor.parent or ""))
    return kept


def _collect_blobs(tx: Transaction, store: Store, tk: bytes, needed: dict[int, Ref]) -> None:
    """Delete unneeded links, and write anew each needed value that was built on one."""
    chains: dict[int, list[tuple[int, int | None]]] = defaultdict(list)
    sql = "SELECT chain, seq, base FROM vs_blobs WHERE tk = ? ORDER BY chain, seq"
    for chain, seq, base in tx.rows(sql, (tk,)):
        chains[chain].append((seq, base))
    for chain, links in chains.items():
        blobs = Blobs(store, tk)
        rebuilt = {seq for seq, base in links if seq in needed and base and base not in needed}
        blobs.fetch(tx, [needed[seq] for seq in rebuilt])
        rows = []
        earlier: int | None = None
        for seq, _ in links:
            if seq in rebuilt:
                data = blobs.read(needed[seq])[0]
                blobs.fetch(tx, [needed[earlier]] if earlier else [])
                link = delta.difference(blobs.read(needed[earlier])[0], data) if earlier else None
                base = earlier if link else None
                rows.append(blob_row(store.codec, tk, chain, seq, base, link or delta.WHOLE + data))
            earlier = seq if seq in needed else earlier
        for seq, _ in links:
            if seq in rebuilt or seq not in needed:
                sql = "DELETE FROM vs_blobs WHERE tk = ? AND chain = ? AND seq = ?"
                tx.run(sql, (tk, chain, seq))
        tx.insert(target("vs_blobs"), rows)


def _collect_transcripts(
    tx: Transaction, store: Store, tk: bytes, kept: Sequence[CheckpointRow]
) -> None:
    stored = tx.rows("SELECT DISTINCT transcript FROM vs_transcripts WHERE tk = ?", (tk,))
    if not stored:
        return
    needed: dict[int, int] = {}
    for row in kept:
        values = (store.codec.loads(*s) for s in row.slots.values() if isinstance(s, Inline))
        for pointer in (value for value in values if type(value) is TranscriptRef):
            own = transcripts.Transcripts(tx, store.codec, tk, row.ns)
            for name, through in own.lineage(*pointer):
                key = transcripts.key(row.ns, name)
                needed[key] = max(through, needed.get(key, 0))
    for (key,) in stored:
        sql = "DELETE FROM vs_transcripts WHERE tk = ? AND transcript = ? AND position > ?"
        tx.run(sql, (tk, key, needed.get(key, -1)))
