"""A thread as it is read for copying: from another checkpointer, or from our own tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, Protocol

import xxhash
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from ..._langgraph import names
from ..._langgraph.tasks import KnownTask, TaskHome, possible_tasks, pulled
from ...errors import StorageError
from ...storage import reading
from ...storage.codec.verbatim import opened
from ...storage.keys import thread_key
from ...storage.reading import Stored, config_of
from ...storage.rows import Kind, pending
from ...storage.store import Store
from ...storage.transcripts import Transcripts
from .footprint import Footprint, Place

# So many checkpoints are kept from the listing. Those of a longer thread are read again.
_REMEMBERED = 64


class TaskWrites(NamedTuple):
    """One call of `put_writes`."""

    task_id: str
    task_path: str
    writes: list[names.Write]
    created_at: int


class CopiedCheckpoint(NamedTuple):
    """A checkpoint with its writes. A transcript has become a list, which any saver can hold."""

    ns: str
    saved: CheckpointTuple
    task_writes: Sequence[TaskWrites]
    # The tasks that it has or may have, by id.
    tasks: Mapping[str, KnownTask]
    # For each channel, a number that differs wherever its value does.
    value_digests: Mapping[str, int]

    @property
    def id(self) -> str:
        return self.saved.checkpoint["id"]

    @property
    def parent(self) -> str | None:
        return _parent_of(self.saved)

    @property
    def step(self) -> int:
        return _step_of(self.saved)


class CheckpointReader(Protocol):
    """What `ForeignThread` needs of the place that holds the thread."""

    def scan(self, thread_id: Any, visit: Callable[[CheckpointTuple], object]) -> None:
        """Visit each checkpoint of the thread, in every namespace."""

    def get(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Return one checkpoint, if it still exists."""

    def transcript(self, config: RunnableConfig, ref: names.TranscriptRef) -> list[Any]:
        """Return the messages of a `TranscriptChannel`."""


class ForeignThread:
    """A thread of another saver. That stores no task's node, path or time: they are worked out."""

    def __init__(self, reader: CheckpointReader, thread_id: Any, exact: bool) -> None:
        self._reader = reader
        self._thread_id = thread_id
        self.footprint = Footprint(exact)
        self._remembered: dict[Place, CheckpointTuple] = {}
        self._joins: set[str] = set()
        self._nodes: set[str] = set()
        # Writes carry no time, but were made just before their checkpoint's first child.
        self._written_at: dict[str | None, int] = {}
        self._latest_time = 0
        reader.scan(thread_id, self._note)

    def _note(self, saved: CheckpointTuple) -> None:
        checkpoint = saved.checkpoint
        place = Place(checkpoint["id"], saved.config["configurable"].get("checkpoint_ns") or "")
        self.footprint.add(place, saved.pending_writes or ())
        self._joins.update(c for c in checkpoint["channel_versions"] if c.startswith(names.JOIN))
        self._nodes.update(checkpoint["versions_seen"])
        at = stored_at(saved)
        if at:
            parent = _parent_of(saved)
            self._written_at[parent] = min(at - 1, self._written_at.get(parent, at))
            self._latest_time = max(at + 1, self._latest_time)
        if len(self._remembered) < _REMEMBERED:
            self._remembered[place] = saved

    def checkpoint(self, place: Place) -> CopiedCheckpoint:
        """Return the checkpoint at one of the footprint's places."""
        config = config_of(self._thread_id, place.ns, place.id)
        saved = self._remembered.get(place) or self._reader.get(config)
        if saved is None:
            raise _vanished()
        saved = _portable(saved, partial(self._reader.transcript, config))
        by_task: dict[str, list[names.Write]] = {}
        for task_id, channel, value in saved.pending_writes or ():
            by_task.setdefault(task_id, []).append((channel, value))
        home = TaskHome(place.ns, saved.checkpoint, _step_of(saved) + 1)
        tasks = possible_tasks(home, self._joins, self._nodes)
        waiting = names.waiting_nodes(saved.checkpoint["channel_values"])
        tasks |= _by_elimination(by_task, tasks, waiting)
        written_at = self._written_at.get(place.id, self._latest_time)
        task_writes = list(_with_paths(by_task, tasks, written_at))
        return CopiedCheckpoint(place.ns, saved, task_writes, tasks, {})


def _by_elimination(
    by_task: Mapping[str, list[names.Write]], tasks: Mapping[str, KnownTask], waiting: Iterable[str]
) -> dict[str, KnownTask]:
    """If just one task is of no known node, and just one node has no task, they belong together."""
    unknown = []
    for task_id, writes in by_task.items():
        is_call = any(channel == names.RETURN for channel, _ in writes)
        if task_id not in tasks and task_id != names.INPUT_TASK and not is_call:
            unknown.append(task_id)
    left = set(waiting) - {tasks[task_id].node for task_id in by_task if task_id in tasks}
    if len(unknown) == len(left) == 1:
        return {unknown[0]: pulled(left.pop())}
    return {}


def _with_paths(
    by_task: Mapping[str, list[names.Write]], tasks: Mapping[str, KnownTask], at: int
) -> Iterator[TaskWrites]:
    """Writes are replayed in the order of their paths, so these must keep the source's order."""
    previous = "", ""
    last_real_path = ""
    for number, (task_id, writes) in enumerate(by_task.items()):
        path = tasks[task_id].path if task_id in tasks else ""
        if (path, task_id) > previous:
            last_real_path = path
        else:
            path = f"{last_real_path}, {number:010d}"
        previous = path, task_id
        yield TaskWrites(task_id, path, writes, at)


class OwnThread:
    """A thread of our own tables."""

    def __init__(self, store: Store, thread_id: str, exact: bool) -> None:
        self._store = store
        self._thread_id = thread_id
        self.footprint = Footprint(exact)
        self._remembered: dict[Place, Stored] = {}
        for stored in reading.listed(store, reading.Listing(thread_id)):
            self._note(stored)

    def _note(self, stored: Stored) -> None:
        place, value = Place(stored.row.id, stored.row.ns), stored.blobs.value
        writes = pending(stored.writes)
        self.footprint.add(place, ((row.task_id, key, value(slot)) for row, key, slot in writes))
        if len(self._remembered) < _REMEMBERED:
            self._remembered[place] = stored

    def stored(self, place: Place) -> Stored:
        """Return the rows at one of the footprint's places."""
        if place in self._remembered:
            return self._remembered[place]
        address = self._thread_id, place.ns, place.id
        found = self._store.read(lambda tx: reading.fetch(tx, self._store, *address))
        if found is None:
            raise _vanished()
        return found

    def checkpoint(self, place: Place) -> CopiedCheckpoint:
        """Return the checkpoint at one of the footprint's places."""
        stored = self.stored(place)
        saved = _portable(stored.to_tuple(), partial(self._transcript, place.ns))
        tasks = possible_tasks(TaskHome(place.ns, saved.checkpoint, stored.step + 1), (), ())
        task_writes = []
        for row in sorted(stored.writes, key=lambda row: row.seq):
            if row.kind > Kind.ANSWER:  # No other saver has such rows.
                continue
            writes = [(channel, stored.blobs.value(slot)) for channel, slot in row.slots]
            task_writes.append(TaskWrites(row.task_id, row.task_path, writes, row.created_at))
            if row.node:
                tasks[row.task_id] = KnownTask(row.node.rpartition("/")[2], row.task_path)
        digests = {
            channel: xxhash.xxh3_64_intdigest(ascii(tuple(slot)).encode())
            for channel, slot in stored.row.slots.items()
        }
        return CopiedCheckpoint(place.ns, saved, task_writes, tasks, digests)

    def _transcript(self, ns: str, ref: names.TranscriptRef) -> list[Any]:
        codec, tk = self._store.codec, thread_key(self._thread_id)
        entries, _ = self._store.read(lambda tx: Transcripts(tx, codec, tk, ns).read(*ref))
        return [codec.loads(tag, data) for _, (_, tag, data) in entries]


def stored_at(saved: CheckpointTuple) -> int | None:
    """When the checkpoint was made, in microseconds since 1970. None if it does not say."""
    try:
        at = datetime.fromisoformat(saved.checkpoint["ts"])
    except (ValueError, TypeError, KeyError):
        return None
    return round(at.replace(tzinfo=at.tzinfo or UTC).timestamp() * 1e6)


def _parent_of(saved: CheckpointTuple) -> str | None:
    if not saved.parent_config:
        return None
    parent: str | None = saved.parent_config["configurable"].get("checkpoint_id")
    return parent


def _step_of(saved: CheckpointTuple) -> int:
    step = (saved.metadata or {}).get("step")
    return step if isinstance(step, int) else -1


def _portable(saved: CheckpointTuple, transcript: Callable[[Any], list[Any]]) -> CheckpointTuple:
    """Return the checkpoint with its transcripts as lists, and its joins readable."""
    values = dict(saved.checkpoint["channel_values"])
    for channel, value in values.items():
        if isinstance(value, names.TranscriptRef):
            values[channel] = transcript(value)
        elif channel.startswith(names.JOIN):
            values[channel] = opened(value)
    return saved._replace(checkpoint={**saved.checkpoint, "channel_values": values})


def _vanished() -> StorageError:
    return StorageError("A checkpoint was deleted while the thread was being copied. Copy again.")
