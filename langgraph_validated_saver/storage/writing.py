"""Writing to a thread. Any number of changes go into one transaction, as a `Batch`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._langgraph.names import SENDS, TranscriptRef
from ..errors import ThreadBusyError, UsageError
from . import outputs, threads
from .backend import Mode, Transaction
from .blob_writing import BlobWriter
from .blobs import Inline, Ref, Slot
from .frames import Damaged
from .keys import ALL_TAGS, checkpoint_name, tags_of_stored, text_key, thread_key, to_column
from .packing import NewCheckpoint, NewWrites, pack
from .reading import find_row
from .rows import CheckpointRow, Kind, WriteRow, record_column
from .schema import target
from .store import Store
from .transcripts import Transcripts

# A checkpoint repeats its inline values while they stay unchanged; a write holds its own once.
_INLINE_IN_CHECKPOINT = 200
_INLINE_IN_WRITE = 2048
_REMEMBERED_NAMESPACES = 256
_REPLACE = "ON CONFLICT (tk, ns, id) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}" for column in ("tags", "run", "parent", "origin", "body")
)

Change = Callable[["Batch"], object]
# A record is encoded only if it is still the latest when the batch ends.
RecordSource = Callable[[], bytes | None]


class Tip(NamedTuple):
    """What the next checkpoint needs of its parent."""

    id: str
    versions: Mapping[str, Any]
    slots: Mapping[str, Slot]


class Batch:
    def __init__(self, tx: Transaction, writer: ThreadWriter, thread: threads.ThreadRow) -> None:
        self.tx, self.store, self.thread = tx, writer.store, thread
        remembered = writer.epoch == thread.epoch
        self.tips = dict(writer.tips) if remembered else {}
        self.blobs = BlobWriter(tx, self.store, thread.tk, writer.recent if remembered else [])
        self._checkpoints: dict[tuple[str, str], CheckpointRow] = {}
        self._records: dict[tuple[str, str], RecordSource] = {}
        self._writes: list[WriteRow] = []
        self._forked = False
        self.used_prints: set[bytes] = set()
        self.on_commit: list[Callable[[], object]] = [self.blobs.committed]

    def put(self, new: NewCheckpoint, record: RecordSource | None = None) -> None:
        thread, checkpoint = self.thread, new.checkpoint
        parent = self._tip(new.ns, new.parent)
        if new.appends:
            self._append_transcripts(new, parent)
        skeleton = {key: value for key, value in checkpoint.items() if key != "channel_values"}
        packed = new.codec.dumps([skeleton, new.metadata])
        run_id = new.metadata.get("run_id")
        slots = self._slots(new, parent)
        # Tags would let a reader without the key test guesses at the metadata.
        tags = ALL_TAGS if new.codec.encrypted else tags_of_stored(new.metadata)
        self._checkpoints[new.ns, new.id] = CheckpointRow(
            *(new.ns, new.id, thread.next_seq(), tags),
            *(None if run_id is None else text_key(str(run_id)), new.parent, new.origin),
            *(None, Inline(packed.tag, packed.data), slots),
        )
        self.remember(new.ns, Tip(new.id, checkpoint["channel_versions"], slots))
        if record:
            self.set_record(new.ns, new.id, record)
        if not new.ns and new.id >= (thread.head or ""):
            drops_tasks = new.origin not in ("step", "leap") and bool(thread.waiting)
            self._forked |= drops_tasks or new.parent != thread.head
            thread.head = new.id

    def put_writes(self, new: NewWrites) -> None:
        thread, tip = self.thread, self.tips.get(new.ns)
        slots = []
        for channel, value in new.values:
            # A write that replaces a value resembles it. One that a reducer appends does not.
            previous = tip.slots.get(channel) if tip else None
            if isinstance(previous, Ref) and len(value.data) < previous.size * 3 // 4:
                previous = None
            nearby = self._nearby() if channel == SENDS else ()
            slot = self.blobs.slot(value, _INLINE_IN_WRITE, thread, previous, nearby)
            slots.append((channel, slot))
        row = WriteRow(
            *(checkpoint_name(new.checkpoint_id), thread.next_seq(), text_key(new.ns), new.kind),
            node=new.node,
            root_id=new.root_id,
            task_id=new.task_id,
            task_path=new.task_path,
            created_at=new.created_at or self.tx.now(),
            slots=slots,
            note=new.note,
        )
        self._writes.append(row)
        if new.json is not None:
            node = to_column(new.node)
            columns = thread.tk, row.seq, 1, node, new.note.step, row.created_at, new.json
            self.tx.insert(target("vs_json"), [columns])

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
        self._records[ns, checkpoint_id] = record

    def remember(self, ns: str, tip: Tip) -> None:
        self.tips.pop(ns, None)
        self.tips[ns] = tip
        if len(self.tips) > _REMEMBERED_NAMESPACES:
            del self.tips[next(iter(self.tips))]

    def flush(self) -> None:
        """Send the rows gathered so far, so that SQL in this transaction sees them."""
        tx, codec, tk = self.tx, self.store.codec, self.thread.tk
        for (ns, id_), record in self._records.items():
            if row := self._checkpoints.get((ns, id_)):
                row.record = record()
            else:
                tx.run(
                    "UPDATE vs_checkpoints SET record = ? WHERE tk = ? AND ns = ? AND id = ?",
                    (record_column(codec, id_, record()), tk, text_key(ns), id_),
                )
        checkpoints = [row.columns(codec, tk) for row in self._checkpoints.values()]
        self.blobs.flush()
        tx.insert(target("vs_checkpoints"), checkpoints, _REPLACE)
        tx.insert(target("vs_writes"), [row.columns(codec, tk) for row in self._writes])
        self._checkpoints, self._records, self._writes = {}, {}, []
        if self._forked:  # Whoever forks, since another saver may be the one that keeps JSON.
            outputs.refresh_json(tx, self.store, self.thread.thread_id)
        self._forked = False

    def _tip(self, ns: str, checkpoint_id: str | None) -> Tip | None:
        tip = self.tips.get(ns)
        if not checkpoint_id or (tip and tip.id == checkpoint_id):
            return tip if checkpoint_id else None
        self.flush()
        try:
            row = find_row(self.tx, self.store, self.thread.tk, ns, checkpoint_id)
        except Damaged:
            return None
        if row is None:
            return None
        return Tip(row.id, self.store.codec.loads(*row.skeleton)[0]["channel_versions"], row.slots)

    def _slots(self, new: NewCheckpoint, parent: Tip | None) -> dict[str, Slot]:
        versions, values = new.checkpoint["channel_versions"], new.checkpoint["channel_values"]
        before = parent.slots if parent else {}
        slots = {
            channel: slot
            for channel, slot in before.items()
            if parent
            and channel not in new.new_versions
            and channel in versions
            and versions[channel] == parent.versions.get(channel)
        }
        for channel in values:
            if channel in new.values or channel not in slots:
                value = new.values.get(channel) or pack(new.codec, channel, values[channel])
                slots[channel] = self.blobs.slot(
                    value, _INLINE_IN_CHECKPOINT, self.thread, before.get(channel), self._nearby()
                )
        return {channel: slots[channel] for channel in values} | slots

    def _nearby(self) -> Iterator[Slot]:
        if root := self.tips.get(""):
            yield from root.slots.values()

    def _append_transcripts(self, new: NewCheckpoint, parent: Tip | None) -> None:
        transcripts = Transcripts(self.tx, self.store.codec, self.thread.tk, new.ns)
        if len({write.transcript_id for write in new.appends.values()}) < len(new.appends):
            raise UsageError("Two channels write one transcript. Give each its own.")
        if again := self._tip(new.ns, new.id):
            for channel, write in new.appends.items():
                if self._pointer(again, channel) != (write.transcript_id, write.head):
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
        slot = tip.slots.get(channel) if tip else None
        value = self.store.codec.loads(*slot) if isinstance(slot, Inline) else None
        return (value.transcript_id, value.head) if type(value) is TranscriptRef else None


_Stamp = tuple[int, int, int]


def _stamp(thread: threads.ThreadRow) -> _Stamp:
    return thread.epoch, thread.counter, thread.updated_at


class ThreadWriter:
    """Commits batches to one thread. With a `token`, only while that token holds the lease."""

    def __init__(self, store: Store, thread_id: str, token: int | None = None) -> None:
        self.store, self.thread_id, self.token = store, thread_id, token
        self.tk = thread_key(thread_id)
        self.epoch: int | None = None
        self.tips: dict[str, Tip] = {}
        self.recent: list[tuple[Ref, bytes, int]] = []

    def commit(self, changes: Sequence[Change], mode: Mode = "write") -> None:
        tried: list[tuple[_Stamp, Batch]] = []

        def write(tx: Transaction) -> Batch:
            thread = self._lock(tx)
            found = _stamp(thread)
            # The connection was lost during the commit, which had gone through.
            if tried and tried[-1][0] != found == _stamp(tried[-1][1].thread):
                return tried[-1][1]
            thread.updated_at, thread.summary = tx.now(), None
            batch = Batch(tx, self, thread)
            for change in changes:
                change(batch)
            batch.flush()
            threads.save(tx, thread)
            tried.append((found, batch))
            return batch

        batch = self.store.backend.transact(mode, write)
        for callback in batch.on_commit:
            callback()
        self.epoch, self.tips, self.recent = batch.thread.epoch, batch.tips, batch.blobs.recent

    def _lock(self, tx: Transaction) -> threads.ThreadRow:
        if self.token is None:
            return threads.lock(tx, self.thread_id)
        thread = threads.find(tx, self.tk, lock=True)
        if thread is None or thread.token != self.token:
            raise lost_lease(self.thread_id, deleted=thread is None)
        return thread


def lost_lease(thread_id: str, deleted: bool = False) -> ThreadBusyError:
    cause = "was deleted" if deleted else "was taken over by another run"
    return ThreadBusyError(
        f"Thread {thread_id[:200]!r} {cause}, so this run may no longer write to it. "
        "Read the thread's state again before you go on.",
        thread_id,
    )
