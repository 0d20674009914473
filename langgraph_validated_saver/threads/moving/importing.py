"""Writing a thread into our tables. It is built in memory, and appears whole or not at all."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from langgraph.constants import START

from ..._langgraph import names
from ...runs.write_context import output_json
from ...storage import copying, progress, retention
from ...storage.codec import Codec
from ...storage.keys import thread_key, thread_name
from ...storage.packing import NewCheckpoint, NewWrites, pack_writes
from ...storage.rows import Kind, Origin, TaskNote
from ...storage.sqlite import SqliteBackend
from ...storage.store import Store
from ...storage.threads import Status
from ...storage.writing import Batch, Change, ThreadWriter
from . import rows
from .footprint import Footprint, Place
from .outcomes import AHEAD, Skip
from .sources import Call, OwnThread, Source, Step, stored_at

_ORIGINS: dict[Any, Origin] = {"input": "input", "update": "edit", "fork": "fork"}
_CHANGES_PER_BATCH = 100


class Importer:
    """`reader` reads our values in the way that `source_of` reads theirs."""

    def __init__(self, store: Store, reader: Codec, source_of: Callable[[Any], Source]) -> None:
        self._store, self._source_of = store, source_of
        self._stage = Store(SqliteBackend(None), store.codec, store.queryable)
        self._staged = self._stage.with_codec(reader)

    def copy(self, source_id: Any) -> bool:
        thread_id, source = thread_name(source_id), self._source_of(source_id)
        tk, seen = thread_key(thread_id), rows.dump(self._store, thread_id)
        try:
            ours = Footprint(source.footprint.exact)
            if seen:
                rows.publish(self._stage, thread_id, seen, None)
                ours = OwnThread(self._staged, thread_id, ours.exact).footprint
            if ours.is_ahead_of(source.footprint):
                raise Skip(AHEAD)
            if not (places := ours.lacks(source.footprint)):
                return False
            self._build(thread_id, source, ours, places)
            built = self._stage.read(lambda tx: copying.dump(tx, tk))
            assert built is not None
            rows.publish(self._store, thread_id, built, seen)
            return True
        finally:
            self._stage.write(lambda tx: retention.delete_thread(tx, tk))

    def _build(self, thread_id: str, source: Source, ours: Footprint, places: list[Place]) -> None:
        writer, changes = ThreadWriter(self._stage, thread_id), list[Change]()
        numbers: dict[str | None, int] = {}
        # A step's writes wait for its subgraphs, since outputs are listed in the order written.
        held: dict[str, list[Change]] = {}
        for place in places:
            step = source.step(place)
            for ns in reversed([*held]):
                if ns == step.ns or (ns and not names.is_within(step.ns, ns)):
                    changes += held.pop(ns)
            if place not in ours.marks:
                changes.append(self._checkpoint(step, numbers.get(step.parent)))
            numbers[step.id] = step.number
            known = ours.marks.get(place, frozenset())
            news = {mark[0] for mark in source.footprint.marks[place] - known}
            held[step.ns] = [
                self._writes(step, call) for call in step.calls if call.task_id in news
            ]
            if len(changes) >= _CHANGES_PER_BATCH:
                writer.commit(changes)
                changes = []
        changes += [change for writes in reversed(held.values()) for change in writes]
        writer.commit([*changes, _standing(source, moved=ours.head != source.footprint.head)])

    def _checkpoint(self, step: Step, parents_number: int | None) -> Change:
        codec, checkpoint = self._store.codec, step.saved.checkpoint
        # Filters compare metadata, so what was read verbatim is opened here.
        metadata = codec.loads(*codec.dumps(dict(step.saved.metadata or {}))[:2])
        follows = -1 if step.parent is None else parents_number
        leaps = follows is not None and step.number > follows + 1
        origin = _ORIGINS.get(metadata.get("source"), "leap" if leaps else "step")
        # With every channel named as new, nothing is carried over from the parent.
        channels = {*checkpoint["channel_versions"], *checkpoint["channel_values"]}
        address = step.ns, step.id, step.parent
        new = NewCheckpoint(*address, origin, checkpoint, metadata, channels, codec)
        return lambda batch: batch.put(new)

    def _writes(self, step: Step, call: Call) -> Change:
        packed = pack_writes(self._store.codec, call.writes)
        new = NewWrites(step.ns, step.id, call.task_id, call.task_path, packed)
        new.note, new.created_at = TaskNote(step.number + 1), call.created_at
        new.root_id = (step.saved.metadata or {}).get("parents", {}).get("") if step.ns else None
        if call.task_id == names.INPUT_TASK:
            new.kind = Kind.ANSWER
        elif (task := step.tasks.get(call.task_id)) and task.node != START:
            new.node = names.namespace_prefix(step.ns) + task.node
            if names.has_finished(channel for channel, _ in call.writes):
                new.kind, new.json = Kind.OUTPUT, self._json(new)
        return lambda batch: batch.put_writes(new)

    def _json(self, new: NewWrites) -> str | None:
        if not self._store.queryable:
            return None
        loads = self._store.codec.loads
        writes = [(channel, loads(value.tag, value.data)) for channel, value in new.values]
        return output_json(self._store, new.node, writes)


def _standing(source: Source, moved: bool) -> Change:
    """Give the thread the status, the waiting nodes and the age that its last checkpoint shows."""
    latest = {ns: (id_, ns) for id_, ns in sorted(source.footprint.marks)}
    if "" not in latest:
        return lambda batch: None
    head = source.step(latest[""])
    waiting = tuple(sorted(set(_waiting(source, latest, head))))
    unfinished = [channels for channels in _channels(head).values() if channels <= names.CONTROL]
    status: Status = "paused" if waiting else "done"
    if any(names.ERROR in channels for channels in unfinished):
        status = "failed"

    def change(batch: Batch) -> None:
        thread = batch.thread
        thread.status, thread.waiting = status, waiting
        thread.updated_at = stored_at(head.saved) or thread.updated_at
        if moved:
            progress.clear(batch.tx, thread.tk)

    return change


def _channels(step: Step) -> dict[str, set[str]]:
    written: dict[str, set[str]] = {}
    for call in step.calls:
        written.setdefault(call.task_id, set()).update(channel for channel, _ in call.writes)
    return written


def _waiting(source: Source, latest: Mapping[str, Place], step: Step) -> Iterator[str]:
    written, prefix = _channels(step), names.namespace_prefix(step.ns)
    due = names.waiting_nodes(step.saved.checkpoint["channel_values"])
    begun, found = set(), False
    for task_id, (node, _) in step.tasks.items():
        inner = latest.get(names.task_namespace(step.ns, node, task_id))
        if inner or task_id in written:
            begun.add(node)
            if not names.has_finished(written.get(task_id, ())):
                found = True
                within = list(_waiting(source, latest, source.step(inner))) if inner else []
                yield from within or [prefix + node]
    if rest := [node for node in due if node not in begun and not (begun and node == START)]:
        yield from (prefix + node for node in rest)
    elif not found:  # Every task has finished, but the step was not stored.
        yield from (prefix + node for node in due)
