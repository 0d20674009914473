"""Deleting threads and checkpoints, and with them exactly what nothing else needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from .._langgraph import names
from . import captures, delta, outputs, progress, sends, stock, tables, threads, transcripts
from .backend import Transaction, marks
from .blob_writing import BlobWriter
from .blobs import Blobs, Inline, Ref, Slot, blob_row
from .keys import from_column, text_key, thread_key
from .reading import CHECKPOINTS, WRITES
from .rows import CheckpointRow, Kind, WriteRow
from .schema import THREAD_TABLES, THREADS, target
from .store import Store
from .threads import ThreadRow

# A checkpoint's place in its thread: the key of its namespace, and its id.
Place = tuple[int, str]

_ROOT = text_key("")
# The kinds of write row that pruning has saved from a deleted checkpoint.
_OUTLIVING = (Kind.KEPT, Kind.KEPT_EDIT)
_IDS_PER_STATEMENT = 500
_INLINE_ARGUMENT_BYTES = 2048


class Size(NamedTuple):
    """What a thread takes up. `bytes` counts stored bodies, without keys and indexes."""

    checkpoints: int = 0
    bytes: int = 0


def size_of(tx: Transaction, tk: bytes) -> Size:
    """The size of a thread."""
    with_bodies = [name for name, table in tables.OF_THREADS.items() if "body" in table.frames]
    sql = "SELECT count(*), coalesce(sum(length(body)), 0) FROM {} WHERE tk = ?"
    results = tx.together([(sql.format(name), (tk,)) for name in with_bodies])
    sizes = {name: rows[0] for name, rows in zip(with_bodies, results, strict=True)}
    return Size(sizes["vs_checkpoints"][0], sum(int(size) for _, size in sizes.values()))


def delete_thread(tx: Transaction, tk: bytes) -> list[bytes]:
    """Delete our rows of a locked thread. Returns its captures, for `captures.collect`."""
    used = captures.used_by(tx, tk)
    for table in (*THREAD_TABLES, THREADS):
        tx.run(f"DELETE FROM {table} WHERE tk = ?", (tk,))
    return used


def erase(tx: Transaction, store: Store, thread_ids: Iterable[str]) -> None:
    """Delete threads without reading them, so that a damaged one can go too.

    They go from a stock saver's tables as well, where they would be found and taken over again.
    """
    stock_tables = stock.find_tables(tx, store)
    used: set[bytes] = set()
    # In one order, so that two deletions cannot deadlock.
    for tk, thread_id in sorted((thread_key(name), name) for name in thread_ids):
        if tx.rows(f"SELECT 1 FROM {THREADS} WHERE tk = ?{threads.locking(tx)}", (tk,)):
            used.update(delete_thread(tx, tk))
        if stock_tables:
            stock_tables.delete(tx, thread_id)
    captures.collect(tx, used)


def keep_last(
    tx: Transaction, store: Store, thread: ThreadRow, count: int, finished_subgraphs: bool = True
) -> None:
    """Keep the last `count` checkpoints of each namespace, and each node's latest output.

    Each call of a subgraph has its own namespace. Without `finished_subgraphs`, it goes whole when
    the root graph's checkpoint under which it ran does.
    """
    history = _History(tx, store, thread)
    by_namespace: dict[str, list[CheckpointRow]] = defaultdict(list)
    for row in history.checkpoints.values():
        by_namespace[row.ns].append(row)
    kept_roots = {row.id for row in by_namespace.get("", [])[-count:]}

    def is_call_of_deleted_step(row: CheckpointRow) -> bool:
        steps = names.namespace_steps(row.ns)
        if not steps or not steps[0][1]:  # The root graph, or a subgraph with checkpointer=True.
            return False
        root_id = history.metadata_of(row).get("parents", {}).get("")
        if not root_id or root_id in kept_roots:
            return False
        return root_id <= (thread.head or "")  # A later one is yet to be stored.

    chosen: list[CheckpointRow] = []
    for rows in by_namespace.values():
        if finished_subgraphs or not is_call_of_deleted_step(rows[-1]):
            chosen += rows[-count:]
    history.prune(chosen)


def threads_of_runs(tx: Transaction, run_keys: Sequence[int]) -> list[str]:
    """The ids of the threads that hold anything of these runs."""
    of_runs = f"WHERE run IN {marks(run_keys)}"
    rows = tx.rows(
        f"SELECT thread_id FROM {THREADS} WHERE tk IN (SELECT tk FROM vs_checkpoints {of_runs} "
        f"UNION SELECT tk FROM vs_pruned_runs {of_runs})",
        [*run_keys, *run_keys],
    )
    return [from_column(name) for (name,) in rows]


def delete_runs(
    tx: Transaction, store: Store, thread: ThreadRow, run_keys: Collection[int]
) -> None:
    """Delete the checkpoints of these runs, and whatever pruning has kept of them."""
    _History(tx, store, thread).delete_runs(run_keys)


class _History:
    """All the checkpoints and writes of a locked thread, for one deletion."""

    def __init__(self, tx: Transaction, store: Store, thread: ThreadRow) -> None:
        self._tx, self._thread, self._tk = tx, thread, thread.tk
        # Nothing here may depend on the user's classes: the command prunes without them.
        self._store = store.with_codec(store.codec.verbatim)
        self._opening_codec, codec = store.codec, self._store.codec
        checkpoints, writes = tx.together(
            [
                (f"{CHECKPOINTS} WHERE tk = ? ORDER BY id", (thread.tk,)),
                (f"{WRITES} WHERE tk = ? ORDER BY seq", (thread.tk,)),
            ]
        )
        # Oldest first.
        self.checkpoints = {(row[0], row[1]): CheckpointRow.read(codec, row) for row in checkpoints}
        self._writes = [WriteRow.read(codec, row) for row in writes]

    def metadata_of(self, row: CheckpointRow) -> dict[str, dict[str, str]]:
        """A checkpoint's metadata, with the user's objects left unopened."""
        metadata: dict[str, dict[str, str]] = self._store.codec.loads(*row.skeleton)[1]
        return metadata

    def prune(self, chosen: Iterable[CheckpointRow]) -> None:
        """Delete the other checkpoints, but keep what `output()` reads."""
        kept = self._with_delta_ancestors(chosen)
        if len(kept) == len(self.checkpoints):
            return
        latest = outputs.latest_rows(self._tx, self._store, self._thread.thread_id)
        saved = self._outliving_copies([row for row in latest if self._is_lost(row, kept)])
        still_latest = {row.seq for row in latest}
        staying = [
            row
            for row in self._writes
            if self._keeps_its_checkpoint(row, kept)
            or (row.kind in _OUTLIVING and row.seq in still_latest)
        ]
        self._delete_all_but(kept, staying + saved, spare_outliving=True)
        self._remember_pruned_runs(kept)

    def delete_runs(self, run_keys: Collection[int]) -> None:
        """Delete the checkpoints of these runs, or the thread if it has no others."""
        pruned = self._tx.rows(
            "SELECT checkpoint_id, run FROM vs_pruned_runs WHERE tk = ?", (self._tk,)
        )
        rows = self.checkpoints.values()
        kept = self._with_delta_ancestors(row for row in rows if row.run not in run_keys)
        if not kept:
            erase(self._tx, self._store, [self._thread.thread_id])
            return
        pruned_ids = {checkpoint_id for checkpoint_id, run in pruned if run in run_keys}
        deleted_ids = pruned_ids | {place[1] for place in self.checkpoints.keys() - kept}
        staying = [row for row in self._writes if row.checkpoint_id not in deleted_ids]
        self._delete_dependent_rows(pruned_ids, spare_outliving=False)
        self._delete_all_but(kept, staying, spare_outliving=False)

    def _keeps_its_checkpoint(self, row: WriteRow, kept: set[Place]) -> bool:
        # A write may arrive before its checkpoint, so one that has none stays.
        place = row.ns_key, row.checkpoint_id
        return row.kind not in _OUTLIVING and (place in kept or place not in self.checkpoints)

    def _is_lost(self, row: WriteRow, kept: set[Place]) -> bool:
        """Whether the row would be deleted, or no longer be known to lie on the branch."""
        if row.kind in _OUTLIVING:
            return False
        is_orphaned = row.root_id is not None and (_ROOT, row.root_id) not in kept
        return is_orphaned or not self._keeps_its_checkpoint(row, kept)

    def _outliving_copies(self, rows: Sequence[WriteRow]) -> list[WriteRow]:
        """Copies that count without their checkpoint. That of a `Send` gets its argument."""
        tx, thread = self._tx, self._thread
        arguments = sends.SendArguments(tx, self._store, thread.thread_id)
        blobs = BlobWriter(tx, self._store, thread, [])
        copies = []
        for row in sorted(rows, key=lambda row: row.seq):
            slots = list(row.slots)
            if sends.is_send(row):
                packed = self._store.codec.dumps(arguments.of(row))
                slot = blobs.slot(packed, _INLINE_ARGUMENT_BYTES, None)
                slots.append((sends.KEPT_ARGUMENT, slot))
            kind = Kind.KEPT_EDIT if row.kind == Kind.EDIT else Kind.KEPT
            note = row.note._replace(trace=b"")
            copy = replace(row, kind=kind, seq=thread.next_seq(), slots=slots, note=note)
            sql = "UPDATE vs_json SET seq = ? WHERE tk = ? AND seq = ?"
            tx.run(sql, (copy.seq, self._tk, row.seq))
            copies.append(copy)
        blobs.flush()
        return copies

    def _remember_pruned_runs(self, kept: set[Place]) -> None:
        """Note the run of each deleted checkpoint that rows still name, for `delete_for_runs`."""
        tx = self._tx
        runs = {
            row.id: row.run
            for place, row in self.checkpoints.items()
            if place not in kept and row.run is not None
        }
        if not runs:
            return
        naming = [tables.WRITES.name] + [
            table.name
            for table in _tables_by_checkpoint()
            if table.outlives_pruning and table.name != "vs_pruned_runs"
        ]
        sql = "SELECT DISTINCT checkpoint_id FROM {} WHERE tk = ?"
        results = tx.together([(sql.format(table), (self._tk,)) for table in naming])
        named = {checkpoint_id for rows in results for (checkpoint_id,) in rows}
        runs.update(
            tx.rows("SELECT checkpoint_id, run FROM vs_pruned_runs WHERE tk = ?", (self._tk,))
        )
        tx.run("DELETE FROM vs_pruned_runs WHERE tk = ?", (self._tk,))
        rows = [(self._tk, checkpoint_id, runs[checkpoint_id]) for checkpoint_id in named & {*runs}]
        tx.insert(target("vs_pruned_runs"), rows)

    def _delete_all_but(
        self, kept: set[Place], writes: Sequence[WriteRow], spare_outliving: bool
    ) -> None:
        """Leave the thread with these checkpoints and writes, and what they need."""
        tx, tk, thread = self._tx, self._tk, self._thread
        deleted = self.checkpoints.keys() - kept
        for ns_key, checkpoint_id in deleted:
            sql = "DELETE FROM vs_checkpoints WHERE tk = ? AND ns = ? AND id = ?"
            tx.run(sql, (tk, ns_key, checkpoint_id))
        self._replace_writes(writes)
        deleted_ids = {place[1] for place in deleted} - {place[1] for place in kept}
        self._delete_dependent_rows(deleted_ids, spare_outliving)

        kept_rows = [self.checkpoints[place] for place in kept]
        slots = [slot for row in kept_rows for slot in row.slots.values()]
        slots += [slot for row in writes for _, slot in row.slots]
        self._collect_blobs(slots)
        self._collect_transcripts(kept_rows)
        head = max((place[1] for place in kept if place[0] == _ROOT), default=None)
        if head != thread.head:
            self._fall_back_to(head)
        thread.epoch = threads.new_token()
        threads.save(tx, thread)

    def _replace_writes(self, writes: Sequence[WriteRow]) -> None:
        staying = {row.seq for row in writes}
        gone = [row for row in self._writes if row.seq not in staying]
        for row in gone:
            sql = "DELETE FROM vs_writes WHERE tk = ? AND checkpoint_id = ? AND seq = ?"
            self._tx.run(sql, (self._tk, row.checkpoint_id, row.seq))
        self._delete_where("vs_json", "seq", [row.seq for row in gone])
        stored = {row.seq for row in self._writes}
        new = [row.columns(self._store.codec, self._tk) for row in writes if row.seq not in stored]
        self._tx.insert(target("vs_writes"), new)

    def _delete_dependent_rows(self, checkpoint_ids: set[str], spare_outliving: bool) -> None:
        for table in _tables_by_checkpoint():
            if not (spare_outliving and table.outlives_pruning):
                self._delete_where(table.name, "checkpoint_id", sorted(checkpoint_ids))

    def _delete_where(self, table: str, column: str, values: Sequence[object]) -> None:
        for start in range(0, len(values), _IDS_PER_STATEMENT):
            some = values[start : start + _IDS_PER_STATEMENT]
            sql = f"DELETE FROM {table} WHERE tk = ? AND {column} IN {marks(some)}"
            self._tx.run(sql, (self._tk, *some))

    def _fall_back_to(self, head: str | None) -> None:
        """The latest checkpoint is gone, so the thread now stands where an earlier one left it."""
        thread, store = self._thread, self._store.with_codec(self._opening_codec)
        slots = self.checkpoints[_ROOT, head].slots if head else {}
        triggers = {key: slot for key, slot in slots.items() if not names.is_state_key(key)}
        blobs = Blobs(store, self._tk)
        blobs.fetch(self._tx, triggers.values())
        thread.head, thread.summary = head, None
        thread.waiting = names.waiting_nodes({key: blobs.value(s) for key, s in triggers.items()})
        if thread.status != "running":
            thread.status = "paused" if thread.waiting else "done"
        progress.keep_only(self._tx, store.codec, self._tk, head or "")
        outputs.refresh_json(self._tx, store, thread.thread_id)

    def _with_delta_ancestors(self, chosen: Iterable[CheckpointRow]) -> set[Place]:
        """A DeltaChannel's value is its last snapshot and every write since, so those must stay."""
        kept: set[Place] = set()
        followed: set[tuple[Place, str]] = set()
        for row in chosen:
            ns_key = text_key(row.ns)
            kept.add((ns_key, row.id))
            checkpoint, metadata = self._store.codec.loads(*row.skeleton)
            counted = metadata.get(names.DELTA_COUNTERS, {})
            for channel in counted.keys() & checkpoint["channel_versions"].keys():
                place = ns_key, row.id
                while place in self.checkpoints and (place, channel) not in followed:
                    kept.add(place)
                    followed.add((place, channel))
                    ancestor = self.checkpoints[place]
                    if channel in ancestor.slots:  # The snapshot.
                        break
                    place = ns_key, ancestor.parent or ""
        return kept

    def _collect_blobs(self, slots: Iterable[Slot]) -> None:
        """Delete the links that hold none of these values."""
        needed = {slot.seq: slot for slot in slots if isinstance(slot, Ref)}
        chains: dict[int, dict[int, int | None]] = defaultdict(dict)
        sql = "SELECT chain, seq, base FROM vs_blobs WHERE tk = ? ORDER BY chain, seq"
        for chain, seq, base in self._tx.rows(sql, (self._tk,)):
            chains[chain][seq] = base
        for chain, bases in chains.items():
            self._collect_chain(chain, bases, needed)

    def _collect_chain(
        self, chain: int, bases: dict[int, int | None], needed: dict[int, Ref]
    ) -> None:
        """A needed value whose base goes is written anew, against the needed one before it."""
        tx, tk = self._tx, self._tk
        blobs = Blobs(self._store, tk)
        staying = [seq for seq in bases if seq in needed]
        rewritten = {seq for seq in staying if bases[seq] and bases[seq] not in needed}
        rows = []
        for earlier, seq in zip([None, *staying], staying, strict=False):
            if seq not in rewritten:
                continue
            blobs.fetch(tx, [needed[seq]])
            data = blobs.packed(needed[seq]).data
            link = None
            if earlier is not None:
                blobs.fetch(tx, [needed[earlier]])
                link = delta.difference(blobs.packed(needed[earlier]).data, data)
            if link is None:
                rows.append(blob_row(self._store.codec, tk, chain, seq, None, delta.WHOLE + data))
            else:
                rows.append(blob_row(self._store.codec, tk, chain, seq, earlier, link))
        for seq in bases:
            if seq in rewritten or seq not in needed:
                sql = "DELETE FROM vs_blobs WHERE tk = ? AND chain = ? AND seq = ?"
                tx.run(sql, (tk, chain, seq))
        tx.insert(target("vs_blobs"), rows)

    def _collect_transcripts(self, kept: Sequence[CheckpointRow]) -> None:
        """Cut each transcript back to the last entry that a kept checkpoint points to."""
        tx, tk, codec = self._tx, self._tk, self._store.codec
        stored = tx.rows("SELECT DISTINCT transcript FROM vs_transcripts WHERE tk = ?", (tk,))
        if not stored:
            return
        needed: dict[int, int] = {}
        for row in kept:
            values = (codec.loads(*s) for s in row.slots.values() if isinstance(s, Inline))
            for pointer in (value for value in values if type(value) is names.TranscriptRef):
                own = transcripts.Transcripts(tx, codec, tk, row.ns)
                for name, through in own.lineage(*pointer):
                    key = transcripts.key(row.ns, name)
                    needed[key] = max(through, needed.get(key, 0))
        for (key,) in stored:
            sql = "DELETE FROM vs_transcripts WHERE tk = ? AND transcript = ? AND position > ?"
            tx.run(sql, (tk, key, needed.get(key, -1)))


def _tables_by_checkpoint() -> list[tables.Table]:
    """The tables, writes aside, whose rows belong to a checkpoint."""
    return [
        table
        for table in tables.OF_THREADS.values()
        if "checkpoint_id" in table.columns and table is not tables.WRITES
    ]
