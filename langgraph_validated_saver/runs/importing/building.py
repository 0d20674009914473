"""Writing a thread into our tables. It is built in memory, and appears whole or not at all."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from langgraph.constants import START

from ..._langgraph import names
from ...storage import copying, encryption, json_view, progress, retention, threads
from ...storage.backend import Transaction
from ...storage.codec import Codec
from ...storage.copying import Dump
from ...storage.keys import thread_key
from ...storage.packing import NewCheckpoint, NewWrites, pack_writes
from ...storage.rows import Kind, Origin, TaskNote
from ...storage.sqlite import SqliteBackend
from ...storage.store import Store
from ...storage.threads import Status, ThreadRow
from ...storage.writing import Batch, Change, ThreadWriter
from ..lease import is_held
from ..redaction import redacted_metadata, redacted_writes
from .footprint import Footprint, Place
from .sources import CopiedCheckpoint, ForeignThread, OwnThread, TaskWrites, stored_at

# The reasons for which a copy leaves a thread alone.
AHEAD = "the target holds steps that the source lacks"
BUSY = "a run is under way"

_ORIGINS: dict[Any, Origin] = {"input": "input", "update": "edit", "fork": "fork"}
_CHANGES_PER_BATCH = 100


class Skip(Exception):
    """Leave this thread alone, for the reason given."""


def find_at_rest(tx: Transaction, thread_id: str) -> ThreadRow | None:
    """Return the thread's row. Raises `Skip` if a run holds it."""
    thread = threads.find(tx, thread_key(thread_id))
    if thread and is_held(thread, tx.now()):
        raise Skip(BUSY)
    return thread


def dump_at_rest(store: Store, thread_id: str) -> Dump | None:
    """Return the thread's rows. Raises `Skip` if a run holds it."""

    def read(tx: Transaction) -> Dump | None:
        thread = find_at_rest(tx, thread_id)
        return copying.dump(tx, thread.tk) if thread else None

    return store.read(read)


def publish(store: Store, thread_id: str, rows: Dump, seen: Dump | None) -> None:
    """Replace the thread by `rows` in one transaction. Raises `Skip` unless it is as `seen`."""

    def replace(tx: Transaction) -> None:
        encryption.guard(tx, store)
        thread = threads.lock(tx, thread_id)
        is_as_seen = thread == seen.thread if seen else not thread.counter
        if not is_as_seen or is_held(thread, tx.now()):
            raise Skip(BUSY)
        copying.replace_thread(tx, thread, rows)

    store.write(replace)


class Draft:
    """A database in memory, in which one thread at a time is put together.

    Args:
        model: The store that the thread is meant for.
        reader: Reads our values in the way that the source's are read: verbatim, or rebuilt.
    """

    def __init__(self, model: Store, reader: Codec) -> None:
        self.store = Store(SqliteBackend(None), model.codec, model.queryable)
        self._reading = self.store.with_codec(reader)

    def begin(self, thread_id: str, rows: Dump | None, exact: bool) -> Footprint:
        """Start from the rows that we have of the thread, and return their footprint."""
        if rows is None:
            return Footprint(exact)
        self.store.write(lambda tx: copying.replace_thread(tx, threads.lock(tx, thread_id), rows))
        return OwnThread(self._reading, thread_id, exact).footprint

    def rows(self, thread_id: str) -> Dump:
        """Return the thread as it has been put together."""
        rows = self.store.read(lambda tx: copying.dump(tx, thread_key(thread_id)))
        assert rows is not None
        return rows

    def discard(self, thread_id: str) -> None:
        """Make room for the next thread."""
        self.store.write(lambda tx: retention.delete_thread(tx, thread_key(thread_id)))

    def catch_up(self, thread_id: str, source: ForeignThread, ours: Footprint) -> bool:
        """Add what the source has and `ours` lacks. Returns whether there was anything."""
        places = ours.lacks(source.footprint)
        if not places:
            return False
        writer = ThreadWriter(self.store, thread_id)
        changes: list[Change] = []
        for change in self._changes(source, ours, places):
            changes.append(change)
            if len(changes) == _CHANGES_PER_BATCH:
                writer.commit(changes)
                changes = []
        has_moved = ours.head != source.footprint.head
        writer.commit([*changes, _set_standing(source, has_moved)])
        return True

    def _changes(
        self, source: ForeignThread, ours: Footprint, places: list[Place]
    ) -> Iterator[Change]:
        """Yield the changes that add these checkpoints and their writes, in a run's own order."""
        steps: dict[str | None, int] = {None: -1}
        # A step's writes wait for its subgraphs, since outputs are listed in the order written.
        waiting: dict[str, list[Change]] = {}
        for place in places:
            copied = source.checkpoint(place)
            for ns in reversed([*waiting]):
                is_around = not ns or names.is_within(copied.ns, ns)
                if ns == copied.ns or not is_around:
                    yield from waiting.pop(ns)
            if place not in ours.marks:
                yield self._put(copied, steps.get(copied.parent))
            steps[copied.id] = copied.step
            new_marks = source.footprint.marks[place] - ours.marks.get(place, frozenset())
            new_tasks = {mark.task_id for mark in new_marks}
            new_writes = [task for task in copied.task_writes if task.task_id in new_tasks]
            waiting[copied.ns] = [self._put_writes(copied, task) for task in new_writes]
        for changes in reversed(waiting.values()):
            yield from changes

    def _put(self, copied: CopiedCheckpoint, parents_step: int | None) -> Change:
        """Return the change that stores a checkpoint. A gap in the steps makes it a leap."""
        codec, checkpoint = self.store.codec, copied.saved.checkpoint
        # Filters compare metadata, so what was read verbatim is opened here.
        packed = codec.dumps(dict(copied.saved.metadata or {}), big_ints=True)
        metadata = codec.loads(packed.tag, packed.data)
        origin: Origin = "step"
        if metadata.get("source") in _ORIGINS:
            origin = _ORIGINS[metadata["source"]]
        elif parents_step is not None and copied.step > parents_step + 1:
            origin = "leap"
        new = NewCheckpoint(
            ns=copied.ns,
            id=copied.id,
            parent=copied.parent,
            origin=origin,
            checkpoint=checkpoint,
            metadata=redacted_metadata(metadata, from_config=metadata),
            # With every channel named as new, nothing is carried over from the parent.
            new_versions={*checkpoint["channel_versions"], *checkpoint["channel_values"]},
            codec=codec,
        )
        return lambda batch: batch.put(new)

    def _put_writes(self, copied: CopiedCheckpoint, task: TaskWrites) -> Change:
        """Return the change that stores a task's writes, as an output if the task finished."""
        values = pack_writes(self.store.codec, redacted_writes(task.writes))
        new = NewWrites(copied.ns, copied.id, task.task_id, task.task_path, values)
        new.note = TaskNote(copied.step + 1)
        new.created_at = task.created_at
        if copied.ns:
            new.root_id = (copied.saved.metadata or {}).get("parents", {}).get("")
        known = copied.tasks.get(task.task_id)
        if task.task_id == names.INPUT_TASK:
            new.kind = Kind.ANSWER
        elif known and known.node != START:
            new.node = names.namespace_prefix(copied.ns) + known.node
            if names.has_finished(channel for channel, _ in task.writes):
                new.kind = Kind.OUTPUT
                self._add_to_view(new, copied)
        return lambda batch: batch.put_writes(new)

    def _add_to_view(self, new: NewWrites, copied: CopiedCheckpoint) -> None:
        """Give an output its JSON, and that of its `Send`'s argument, if its node is queryable."""
        if not json_view.is_queryable(self.store, new.node):
            return
        codec = self.store.codec
        writes = [(channel, codec.loads(value.tag, value.data)) for channel, value in new.values]
        new.json = json_view.output_json(self.store, new.node, writes)
        number = names.send_index(new.task_path)
        if number is None:
            return
        sends = names.sends_in(copied.saved.checkpoint["channel_values"].get(names.SENDS))
        if number < len(sends):
            argument = codec.dumps(sends[number].arg)
            new.input_json = json_view.to_column(codec.loads(argument.tag, argument.data))


def _set_standing(source: ForeignThread, has_moved: bool) -> Change:
    """Return the change that gives the thread its status, its waiting nodes and its age."""
    latest = {place.ns: place for place in sorted(source.footprint.marks)}
    if "" not in latest:
        return lambda batch: None
    head = source.checkpoint(latest[""])
    waiting = tuple(sorted(set(_waiting_nodes(source, latest, head))))
    status: Status = "paused" if waiting else "done"
    for channels in _channels_by_task(head).values():
        if names.ERROR in channels and not names.has_finished(channels):
            status = "failed"

    def change(batch: Batch) -> None:
        thread = batch.thread
        thread.status, thread.waiting = status, waiting
        thread.updated_at = stored_at(head.saved) or thread.updated_at
        if has_moved:
            progress.clear(batch.tx, thread.tk)

    return change


def _channels_by_task(copied: CopiedCheckpoint) -> dict[str, set[str]]:
    written: dict[str, set[str]] = {}
    for task in copied.task_writes:
        written.setdefault(task.task_id, set()).update(channel for channel, _ in task.writes)
    return written


def _waiting_nodes(
    source: ForeignThread, latest: Mapping[str, Place], copied: CopiedCheckpoint
) -> list[str]:
    """The paths of the nodes that run next. `latest` has each namespace's last checkpoint."""
    written, prefix = _channels_by_task(copied), names.namespace_prefix(copied.ns)
    begun: set[str] = set()
    waiting: list[str] = []
    for task_id, (node, _) in copied.tasks.items():
        inner = latest.get(names.task_namespace(copied.ns, node, task_id))
        if inner is None and task_id not in written:
            continue
        begun.add(node)
        if not names.has_finished(written.get(task_id, ())):
            within = _waiting_nodes(source, latest, source.checkpoint(inner)) if inner else []
            waiting += within or [prefix + node]
    due = names.waiting_nodes(copied.saved.checkpoint["channel_values"])
    if begun:  # An entrypoint is due as START, and has begun under its own name.
        begun.add(START)
    waiting += [prefix + node for node in due if node not in begun]
    # If none is left, every task has finished, but the step was not stored.
    return waiting or [prefix + node for node in due]
