"""A thread as it is read for copying: from another checkpointer, or from our own tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

import xxhash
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
from .foreign import Foreign

# Checkpoints that are kept from the listing. Those of a longer thread are read again, in order.
_REMEMBERED = 64


class Call(NamedTuple):
    """One call of put_writes."""

    task_id: str
    task_path: str
    writes: list[names.Write]
    created_at: int


class Step(NamedTuple):
    """A checkpoint with its writes. A transcript becomes a list, which any saver can hold."""

    ns: str
    saved: CheckpointTuple
    calls: Sequence[Call]
    # The tasks that it has or may have, by id.
    tasks: Mapping[str, KnownTask]
    # For each channel, a number that differs wherever its value does.
    stamps: Mapping[str, int]

    @property
    def id(self) -> str:
        return self.saved.checkpoint["id"]

    @property
    def parent(self) -> str | None:
        return _parent_of(self.saved)

    @property
    def number(self) -> int:
        return step_number(self.saved)


def _parent_of(saved: CheckpointTuple) -> str | None:
    return saved.parent_config["configurable"].get("checkpoint_id") if saved.parent_config else None


def step_number(saved: CheckpointTuple) -> int:
    number = (saved.metadata or {}).get("step")
    return number if isinstance(number, int) else -1


def stored_at(saved: CheckpointTuple) -> int | None:
    """In microseconds since 1970."""
    try:
        at = datetime.fromisoformat(saved.checkpoint["ts"])
    except (ValueError, TypeError, KeyError):
        return None
    return round(at.replace(tzinfo=at.tzinfo or UTC).timestamp() * 1e6)


class Source(Protocol):
    footprint: Footprint

    def step(self, place: Place) -> Step: ...


class ForeignThread:
    def __init__(self, saver: Foreign, thread_id: Any, exact: bool) -> None:
        self._saver, self._thread_id = saver, thread_id
        self.footprint = Footprint(exact)
        self._remembered: dict[Place, CheckpointTuple] = {}
        self._joins: set[str] = set()
        self._nodes: set[str] = set()
        # Writes carry no time, but were made just before their checkpoint's first child.
        self._ended: dict[str | None, int] = {}
        self._latest = 0
        saver.scan(thread_id, self._note)

    def _note(self, saved: CheckpointTuple) -> None:
        checkpoint = saved.checkpoint
        place = checkpoint["id"], saved.config["configurable"].get("checkpoint_ns") or ""
        self.footprint.add(place, saved.pending_writes or ())
        self._joins.update(c for c in checkpoint["channel_versions"] if c.startswith(names.JOIN))
        if at := stored_at(saved):
            parent = _parent_of(saved)
            self._ended[parent] = min(at - 1, self._ended.get(parent, at))
            self._latest = max(at + 1, self._latest)
        self._nodes.update(checkpoint["versions_seen"])
        if len(self._remembered) < _REMEMBERED:
            self._remembered[place] = saved

    def step(self, place: Place) -> Step:
        id_, ns = place
        config = config_of(self._thread_id, ns, id_)
        saved = self._remembered.get(place) or self._saver.call("get_tuple", config)
        if saved is None:
            raise _vanished()

        def transcript(ref: names.TranscriptRef) -> list[Any]:
            found = self._saver.call("get_transcript", config=config, ref=ref)
            return [entry.value for entry in found.entries]

        saved = _portable(saved, transcript)
        values = saved.checkpoint["channel_values"]
        by_task: dict[str, list[names.Write]] = {}
        for task_id, channel, value in saved.pending_writes or ():
            by_task.setdefault(task_id, []).append((channel, value))
        tasks = possible_tasks(
            TaskHome(ns, saved.checkpoint, step_number(saved) + 1), self._joins, self._nodes
        )
        tasks |= _by_elimination(by_task, tasks, names.waiting_nodes(values))
        ended = self._ended.get(id_, self._latest)
        return Step(ns, saved, list(_calls(by_task, tasks, ended)), tasks, {})


def _by_elimination(
    by_task: Mapping[str, list[names.Write]], tasks: Mapping[str, KnownTask], waiting: Sequence[str]
) -> dict[str, KnownTask]:
    unknown = [
        task_id
        for task_id, writes in by_task.items()
        if task_id not in tasks and task_id != names.INPUT_TASK
        if all(channel != names.RETURN for channel, _ in writes)
    ]
    left = set(waiting) - {tasks[task_id].node for task_id in by_task if task_id in tasks}
    return {unknown[0]: pulled(left.pop())} if len(unknown) == len(left) == 1 else {}


def _calls(
    by_task: Mapping[str, list[names.Write]], tasks: Mapping[str, KnownTask], at: int
) -> Iterator[Call]:
    """Writes are replayed in the order of their paths, so these must keep the source's order."""
    last, in_order = ("", ""), ""
    for number, (task_id, writes) in enumerate(by_task.items()):
        path = tasks[task_id].path if task_id in tasks else ""
        if (path, task_id) > last:
            in_order = path
        else:
            path = f"{in_order}, {number:010d}"
        last = path, task_id
        yield Call(task_id, path, writes, at)


class OwnThread:
    def __init__(self, store: Store, thread_id: str, exact: bool) -> None:
        self._store, self._thread_id = store, thread_id
        self.footprint = Footprint(exact)
        self._remembered: dict[Place, Stored] = {}
        for stored in reading.listed(store, reading.Listing(thread_id)):
            self._note(stored)

    def _note(self, stored: Stored) -> None:
        place, value = (stored.row.id, stored.row.ns), stored.blobs.value
        writes = pending(stored.writes)
        self.footprint.add(place, ((row.task_id, key, value(slot)) for row, key, slot in writes))
        if len(self._remembered) < _REMEMBERED:
            self._remembered[place] = stored

    def stored(self, place: Place) -> Stored:
        address = self._thread_id, place[1], place[0]
        found = self._remembered.get(place) or self._store.read(
            lambda tx: reading.fetch(tx, self._store, *address)
        )
        if found is None:
            raise _vanished()
        return found

    def step(self, place: Place) -> Step:
        stored = self.stored(place)
        saved = _portable(stored.to_tuple(), partial(self._transcript, place[1]))
        value = stored.blobs.value
        rows = sorted(
            (row for row in stored.writes if row.kind <= Kind.ANSWER), key=attrgetter("seq")
        )
        calls = [
            Call(
                row.task_id,
                row.task_path,
                [(key, value(slot)) for key, slot in row.slots],
                row.created_at,
            )
            for row in rows
        ]
        tasks = {
            row.task_id: KnownTask(row.node.rpartition("/")[2], row.task_path)
            for row in rows
            if row.node
        }
        possible = possible_tasks(TaskHome(place[1], saved.checkpoint, stored.step + 1), (), ())
        stamps = {
            channel: xxhash.xxh3_64_intdigest(ascii(tuple(slot)).encode())
            for channel, slot in stored.row.slots.items()
        }
        return Step(place[1], saved, calls, possible | tasks, stamps)

    def _transcript(self, ns: str, ref: names.TranscriptRef) -> list[Any]:
        codec, tk = self._store.codec, thread_key(self._thread_id)
        entries, _ = self._store.read(lambda tx: Transcripts(tx, codec, tk, ns).read(*ref))
        return [codec.loads(tag, data) for _, (_, tag, data) in entries]


def _portable(saved: CheckpointTuple, transcript: Callable[[Any], list[Any]]) -> CheckpointTuple:
    values = dict(saved.checkpoint["channel_values"])
    for channel, value in values.items():
        if isinstance(value, names.TranscriptRef):
            values[channel] = transcript(value)
        elif channel.startswith(names.JOIN):
            values[channel] = opened(value)
    return saved._replace(checkpoint={**saved.checkpoint, "channel_values": values})


def _vanished() -> StorageError:
    return StorageError("A checkpoint was deleted while the thread was being copied. Copy again.")
