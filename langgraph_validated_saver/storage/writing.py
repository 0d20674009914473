"""Writing to a thread. Any number of changes go into one transaction, as a `Batch`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

from .._langgraph.names import SENDS, TranscriptRef
from ..errors import ThreadBusyError, UsageError
from . import outputs, threads
from .backend import Mode, Transaction
from .blob_writing import BlobWriter, RecentValue
from .blobs import Inline, Ref, Slot, link_hint
from .frames import Damaged
from .keys import ALL_TAGS, checkpoint_name, tags_of_stored, text_key, thread_key, to_column
from .packing import NewCheckpoint, NewWrites, pack
from .reading import find_row
from .rows import CheckpointRow, Kind, WriteRow, record_column
from .schema import target
from .store import Store
from .threads import ThreadRow
from .transcripts import Transcripts

# The largest values, in bytes, that are kept in their row and not in `vs_blobs`. Each checkpoint
# repeats its inline values while they stay unchanged, but a write holds its own only once.
INLINE_IN_CHECKPOINT = 200
_INLINE_IN_WRITE = 2048
_REMEMBERED_NAMESPACES = 256
_REPLACE_CHECKPOINT = "ON CONFLICT (tk, ns, id) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}" for column in ("tags", "run", "parent", "origin", "body")
)

# One change to a thread. It may be called again with a new batch, if the first was rolled back.
Change = Callable[["Batch"], object]
# Encodes a checkpoint's record. It is called only if that is still the latest when the batch ends.
RecordSource = Callable[[], bytes | None]


class Tip(NamedTuple):
    """A namespace's latest checkpoint, as far as the next one needs it."""

    id: str
    versions: Mapping[str, Any]
    slots: Mapping[str, Slot]


class Batch:
    """The changes to one thread within one transaction. Rows are gathered, and inserted together.

    Attributes:
        thread: The thread's locked row, which is saved when the batch ends.
        tips: The latest checkpoint of each namespace, where it is known without a query.
        used_captures: The captures that this transaction has already noted as used.
        on_commit: Functions to call once the transaction has been committed.
    """

    def __init__(self, tx: Transaction, writer: ThreadWriter, thread: ThreadRow) -> None:
        self.tx = tx
        self.store = writer.store
        self.thread = thread
        self.tips: dict[str, Tip] = {}
        recent: list[RecentValue] = []
        # After rows have been deleted, what the writer remembers may be gone.
        if writer.thread is not None and writer.thread.epoch == thread.epoch:
            self.tips.update(writer.tips)
            recent = writer.recent
        self.blobs = BlobWriter(tx, self.store, thread, recent)
        self.used_captures: set[bytes] = set()
        self.on_commit: list[Callable[[], object]] = [self.blobs.committed]
        # The first two are by namespace and checkpoint id.
        self._checkpoints: dict[tuple[str, str], CheckpointRow] = {}
        self._records: dict[tuple[str, str], RecordSource] = {}
        self._writes: list[WriteRow] = []
        self._has_forked = False

    def put(self, new: NewCheckpoint, record: RecordSource | None = None) -> None:
        """Add a checkpoint, or replace the one with its id."""
        parent = self._tip(new.ns, new.parent)
        if new.appends:
            self._append_transcripts(new, parent)
        skeleton = {key: value for key, value in new.checkpoint.items() if key != "channel_values"}
        packed = new.codec.dumps([skeleton, new.metadata], big_ints=True)
        run_id = new.metadata.get("run_id")
        slots = self._slots(new, parent)
        self._checkpoints[new.ns, new.id] = CheckpointRow(
            ns=new.ns,
            id=new.id,
            seq=self.thread.next_seq(),
            tags=self.tags_for(new.metadata),
            run=None if run_id is None else text_key(str(run_id)),
            parent=new.parent,
            origin=new.origin,
            record=None,
            skeleton=Inline(packed.tag, packed.data),
            slots=slots,
        )
        self.remember(new.ns, Tip(new.id, new.checkpoint["channel_versions"], slots))
        if record:
            self.set_record(new.ns, new.id, record)
        if not new.ns:
            self._move_head(new)
            self._hint_at(new.id, slots.values(), earlier=None)

    def put_writes(self, new: NewWrites) -> None:
        """Add the writes of one task."""
        tip = self.tips.get(new.ns)
        before = tip.slots if tip else {}
        slots = []
        for channel, value in new.values:
            # A write that replaces a value resembles it. One that a reducer appends does not.
            previous = before.get(channel)
            if isinstance(previous, Ref) and len(value.data) < previous.size * 3 // 4:
                previous = None
            nearby = self._root_slots() if channel == SENDS else ()
            slots.append((channel, self.blobs.slot(value, _INLINE_IN_WRITE, previous, nearby)))
        row = WriteRow(
            checkpoint_id=checkpoint_name(new.checkpoint_id),
            seq=self.thread.next_seq(),
            ns_key=text_key(new.ns),
            kind=new.kind,
            node=new.node,
            root_id=new.root_id,
            task_id=new.task_id,
            task_path=new.task_path,
            created_at=new.created_at or self.tx.now(),
            slots=slots,
            note=new.note,
        )
        self._writes.append(row)
        self._hint_at(row.checkpoint_id, (slot for _, slot in slots), self.thread.head_links)
        if new.json is not None:
            node = to_column(new.node)
            columns = self.thread.tk, row.seq, 1, node, new.note.step, row.created_at, new.json
            self.tx.insert(target("vs_json"), [(*columns, new.input_json)])

    def add_rows(self, checkpoints: Sequence[CheckpointRow], writes: Sequence[WriteRow]) -> None:
        """Add altered copies of this thread's own rows."""
        for row in checkpoints:
            self._checkpoints[row.ns, row.id] = row
        self._writes.extend(writes)

    def withdraw_input(self, checkpoint_id: str, after_seq: int) -> None:
        """Take back what a Command given as input has written since `after_seq`."""
        self.flush()
        self.tx.run(
            "DELETE FROM vs_writes WHERE tk = ? AND checkpoint_id = ? AND seq > ? AND kind = ?",
            (self.thread.tk, checkpoint_id, after_seq, int(Kind.ANSWER)),
        )

    def set_record(self, ns: str, checkpoint_id: str, record: RecordSource) -> None:
        """Replace the record of a checkpoint, which may be stored already or be in this batch."""
        self._records[ns, checkpoint_id] = record

    def remember(self, ns: str, tip: Tip) -> None:
        """Note a namespace's latest checkpoint, and forget the one that was written longest ago."""
        self.tips.pop(ns, None)
        self.tips[ns] = tip
        if len(self.tips) > _REMEMBERED_NAMESPACES:
            del self.tips[next(iter(self.tips))]

    def tags_for(self, metadata: Mapping[str, Any]) -> int:
        """The `tags` column of a checkpoint with this metadata."""
        if self.store.codec.encrypted:
            return ALL_TAGS  # Real tags would let a reader without the key test guesses.
        return tags_of_stored(metadata)

    def flush(self) -> None:
        """Send the rows gathered so far, so that SQL in this transaction sees them."""
        tx, codec, tk = self.tx, self.store.codec, self.thread.tk
        for (ns, checkpoint_id), record in self._records.items():
            if (ns, checkpoint_id) in self._checkpoints:
                self._checkpoints[ns, checkpoint_id].record = record()
            else:
                column = record_column(codec, checkpoint_id, record())
                tx.run(
                    "UPDATE vs_checkpoints SET record = ? WHERE tk = ? AND ns = ? AND id = ?",
                    (column, tk, text_key(ns), checkpoint_id),
                )
        checkpoints = [row.columns(codec, tk) for row in self._checkpoints.values()]
        self.blobs.flush()
        tx.insert(target("vs_checkpoints"), checkpoints, _REPLACE_CHECKPOINT)
        tx.insert(target("vs_writes"), [row.columns(codec, tk) for row in self._writes])
        self._checkpoints, self._records, self._writes = {}, {}, []
        # Even a saver without queryable= does this, since another may be the one that keeps JSON.
        if self._has_forked:
            outputs.refresh_json(tx, self.store, self.thread.thread_id)
        self._has_forked = False

    def _move_head(self, new: NewCheckpoint) -> None:
        """Make a root checkpoint the thread's head, unless it is an old one that is put again."""
        thread = self.thread
        if thread.head is not None and new.id < thread.head:
            return
        drops_waiting_tasks = new.origin not in ("step", "leap") and bool(thread.waiting)
        if drops_waiting_tasks or new.parent != thread.head:
            self._has_forked = True
        thread.head = new.id

    def _hint_at(self, checkpoint_id: str, slots: Iterable[Slot], earlier: str | None) -> None:
        if self.tx.postgres and checkpoint_id == self.thread.head:
            self.thread.head_links = link_hint(slots, earlier)

    def _tip(self, ns: str, checkpoint_id: str | None) -> Tip | None:
        """The checkpoint with this id, from memory if possible. None if it is lost or damaged."""
        if not checkpoint_id:
            return None
        tip = self.tips.get(ns)
        if tip and tip.id == checkpoint_id:
            return tip
        self.flush()
        try:
            row = find_row(self.tx, self.store, self.thread.tk, ns, checkpoint_id)
        except Damaged:
            return None
        if row is None:
            return None
        checkpoint, _ = self.store.codec.loads(*row.skeleton)
        return Tip(row.id, checkpoint["channel_versions"], row.slots)

    def _slots(self, new: NewCheckpoint, parent: Tip | None) -> dict[str, Slot]:
        """A slot for each channel: the parent's where it is unchanged, and otherwise a new one."""
        before = parent.slots if parent else {}
        inherited = _unchanged_slots(new, parent) if parent else {}
        slots = {}
        for channel, value in new.checkpoint["channel_values"].items():
            packed = new.values.get(channel)
            if packed is None and channel in inherited:
                slots[channel] = inherited[channel]
                continue
            if packed is None:
                packed = pack(new.codec, channel, value)
            slots[channel] = self.blobs.slot(
                packed, INLINE_IN_CHECKPOINT, before.get(channel), self._root_slots()
            )
        # A caller may leave out the values that have not changed.
        for channel, slot in inherited.items():
            slots.setdefault(channel, slot)
        return slots

    def _root_slots(self) -> Iterator[Slot]:
        """The root graph's values, which a subgraph or a `Send` is often handed."""
        if "" in self.tips:
            yield from self.tips[""].slots.values()

    def _append_transcripts(self, new: NewCheckpoint, parent: Tip | None) -> None:
        transcripts = Transcripts(self.tx, self.store.codec, self.thread.tk, new.ns)
        if len({write.transcript_id for write in new.appends.values()}) < len(new.appends):
            raise UsageError("Two channels write one transcript. Give each its own.")
        stored_already = self._tip(new.ns, new.id)
        if stored_already:
            for channel, write in new.appends.items():
                if self._pointer(stored_already, channel) != (write.transcript_id, write.head):
                    raise UsageError(
                        f"Checkpoint {new.id} is stored with another transcript in {channel!r}. "
                        "Put the change under a new checkpoint id."
                    )
                transcripts.check_replay(write)
            return
        heads = dict(filter(None, (self._pointer(parent, channel) for channel in new.appends)))
        for channel, write in new.appends.items():
            transcripts.append(self.thread, write, channel in new.new_versions, heads)

    def _pointer(self, tip: Tip | None, channel: str) -> tuple[str, int] | None:
        """The transcript and the position that a checkpoint's channel points to, if it does."""
        slot = tip.slots.get(channel) if tip else None
        if not isinstance(slot, Inline):
            return None
        value = self.store.codec.loads(*slot)
        if type(value) is not TranscriptRef:
            return None
        return value.transcript_id, value.head


def _unchanged_slots(new: NewCheckpoint, parent: Tip) -> dict[str, Slot]:
    """The parent's slots of the channels that have kept their version."""
    versions = new.checkpoint["channel_versions"]
    unchanged = {}
    for channel, slot in parent.slots.items():
        if channel in new.new_versions or channel not in versions:
            continue
        if versions[channel] == parent.versions.get(channel):
            unchanged[channel] = slot
    return unchanged


class ThreadWriter:
    """Commits batches to one thread, and remembers enough of each to spare the next its queries.

    Attributes:
        token: If set, a commit fails unless the thread's lease has this token.
        thread: The thread's row as this writer last committed it.
        tips: See `Batch`.
        recent: The large values that were stored last.
    """

    def __init__(self, store: Store, thread_id: str, token: int | None = None) -> None:
        self.store = store
        self.thread_id = thread_id
        self.tk = thread_key(thread_id)
        self.token = token
        self.thread: ThreadRow | None = None
        self.tips: dict[str, Tip] = {}
        self.recent: list[RecentValue] = []

    def commit(self, changes: Sequence[Change], mode: Mode = "write") -> None:
        """Make the changes in order, in one transaction.

        Raises:
            ThreadBusyError: The lease has been lost.
        """

        def write(tx: Transaction) -> Batch:
            thread = self._lock(tx)
            thread.updated_at = tx.now()
            thread.summary = None
            batch = Batch(tx, self, thread)
            for change in changes:
                change(batch)
            batch.flush()
            threads.save(tx, thread)
            return batch

        batch = self.store.backend.transact(mode, write)
        for callback in batch.on_commit:
            callback()
        self.thread = batch.thread
        self.tips = batch.tips
        self.recent = batch.blobs.recent

    def _lock(self, tx: Transaction) -> ThreadRow:
        if self.token is None:
            return threads.lock(tx, self.thread_id)
        # While a run holds the lease, others hardly ever change the row.
        known = self.thread
        if known and known.token == self.token and threads.lock_unchanged(tx, known):
            return copy(known)
        thread = threads.find(tx, self.tk, lock=True)
        if thread is None or thread.token != self.token:
            raise lost_lease(self.thread_id, deleted=thread is None)
        return thread


def lost_lease(thread_id: str, deleted: bool = False) -> ThreadBusyError:
    """The error for a run that may no longer write to its thread."""
    cause = "was deleted" if deleted else "was taken over by another run"
    return ThreadBusyError(
        f"Thread {thread_id[:200]!r} {cause}, so this run may no longer write to it. "
        "Read the thread's state again before you go on.",
        thread_id,
    )
