"""What has happened to a thread, in order: its steps, forks, edits, repairs and progress."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from .._langgraph import names
from ..errors import ThreadNotFoundError
from ..runs.lease import is_held
from ..runs.session import settle
from ..storage import events, outputs, progress, reading, threads
from ..storage.backend import Transaction
from ..storage.events import Event, to_datetime
from ..storage.integrity import reporting_damage
from ..storage.keys import thread_key
from ..storage.reading import Stored
from ..storage.rows import Kind, WriteRow
from ..storage.store import Store
from ..validation.record import RunFlag, UseFlag, record_in
from ..validation.snapshots import shown
from .upkeep import ThreadInfo, described


@dataclass(frozen=True)
class Entry:
    """`kind` is input, ran, asked, answered, failed, edit, fork, progress, or that of an event."""

    at: datetime
    kind: str
    step: int | None = None
    node: str = ""
    # The keys written, the question, the answer, the error, or an event's who and why.
    detail: Any = None
    checkpoint_id: str | None = None
    # How many tasks of the node this stands for.
    tasks: int = 1
    # False on a branch that a fork or a repair has left behind.
    on_branch: bool = True
    # Whether it belongs to the current run: on the branch, and since the last new input.
    in_run: bool = False


@dataclass(frozen=True)
class Timeline:
    thread: ThreadInfo
    # The root graph's latest checkpoint.
    head: str
    entries: list[Entry]
    events: list[Event]
    invalidated: frozenset[str]


def timeline(store: Store, thread_id: str) -> Timeline:
    tk, reader = thread_key(thread_id), _Reader()

    def read(tx: Transaction) -> tuple[ThreadInfo, list[Event]]:
        if not (thread := threads.find(tx, tk)) or not thread.head:
            raise ThreadNotFoundError(thread_id)
        if thread.status == "running" and not is_held(thread, tx.now()):
            thread.status = "abandoned"
        reader.head = thread.head
        reader.counted = {row.seq for row in outputs.on_branch(tx, store, thread_id)}
        labels = progress.labels(tx, store.codec, [tk]).get(tk, ())
        return described(thread, labels), events.load(tx, store.codec, tk)

    settle(store, thread_id)
    with reporting_damage(store, thread_id):
        thread, happened = store.read(read)
        for stored in reading.listed(store, reading.Listing(thread_id)):
            reader.add(stored)
    entries = [*reader.entries(), *map(_of_event, happened)]
    entries += [
        Entry(task.saved_at, "progress", None, task.node, _amount(task.done, task.total))
        for task in thread.progress
    ]
    entries.sort(key=lambda entry: entry.at)
    return Timeline(thread, reader.head, _merged(entries), happened, reader.invalidated)


@dataclass
class _Reader:
    """Takes checkpoints newest first, and keeps what they say without their values."""

    head: str = ""
    # The output rows of the current branch.
    counted: set[int] = field(default_factory=set)
    invalidated: frozenset[str] = frozenset()
    # For each checkpoint of the root graph: its parent, its step, and whether it took the input.
    _roots: dict[str, tuple[str | None, int, bool]] = field(default_factory=dict)
    # Each entry with the root graph's checkpoint under which it happened.
    _found: list[tuple[str, Entry]] = field(default_factory=list)

    def add(self, stored: Stored) -> None:
        row = stored.row
        root_id = stored.skeleton[1].get("parents", {}).get("", "") if row.ns else row.id
        found = list(self._of_checkpoint(stored))
        for write in sorted(stored.writes, key=lambda write: write.seq):
            found += self._of_write(stored, write)
        self._found += [(root_id, entry) for entry in reversed(found)]
        if not row.ns:
            record = record_in(row.record)
            begins = bool(record.marks & RunFlag.BEGINS_RUN) if record else row.origin == "input"
            self._roots[row.id] = row.parent, stored.step, begins
            if record and row.id == self.head:
                uses = record.uses.items()
                self.invalidated = frozenset(
                    shown(p) for (p, _), u in uses if u.flags & UseFlag.INVALID
                )

    def entries(self) -> Iterator[Entry]:
        in_run: dict[str | None, bool] = {}
        at: str | None = self.head
        began = False
        while at in self._roots and at not in in_run:
            in_run[at] = not began
            at, _, begins = self._roots[at]
            began |= begins
        for root_id, entry in reversed(self._found):
            on_branch = entry.on_branch and root_id in in_run
            # A subgraph counts steps of its own. Here it goes by that of the node around it.
            is_inner = root_id != entry.checkpoint_id and root_id in self._roots
            step = self._roots[root_id][1] + 1 if is_inner else entry.step
            yield replace(
                entry, step=step, on_branch=on_branch, in_run=on_branch and in_run[root_id]
            )

    def _of_checkpoint(self, stored: Stored) -> Iterator[Entry]:
        row = stored.row
        at = datetime.fromisoformat(stored.skeleton[0]["ts"])
        entry = partial(Entry, at.replace(tzinfo=at.tzinfo or UTC), checkpoint_id=row.id)
        edits = [write for write in stored.writes if write.kind == Kind.EDIT]
        if edits or row.origin == "edit":
            nodes = ", ".join(dict.fromkeys(write.node for write in edits))
            keys = [key for write in edits for key in _keys(write)]
            yield entry("edit", stored.step, nodes, keys)
        elif row.origin == "fork" and not row.ns:
            yield entry("fork", stored.step)
        elif row.origin == "input" and not row.ns:
            yield entry("input", stored.step)

    def _of_write(self, stored: Stored, write: WriteRow) -> Iterator[Entry]:
        at, value = to_datetime(write.created_at), stored.blobs.value
        entry = partial(Entry, at, step=stored.step + 1, checkpoint_id=stored.row.id)
        if write.kind in (Kind.OUTPUT, Kind.UNSAVED):
            counts = write.seq in self.counted
            yield entry("ran", node=write.node, detail=_keys(write), on_branch=counts)
            return
        for channel, slot in write.slots:
            if channel == names.INTERRUPT:
                for question in names.questions([(channel, value(slot))]):
                    yield entry(
                        "asked", node=write.node, detail=getattr(question, "value", question)
                    )
            elif channel == names.ERROR:
                yield entry("failed", node=write.node, detail=value(slot))
            elif channel == names.RESUME and write.kind == Kind.ANSWER:
                yield entry("answered", detail=value(slot))


def _keys(write: WriteRow) -> list[str]:
    return list(dict.fromkeys(key for key, _ in write.slots if names.is_state_key(key)))


def _amount(done: float | None, total: float | None) -> dict[str, float | None]:
    return {"done": done, "total": total}


def _of_event(event: Event) -> Entry:
    detail = {"who": event.who, "reason": event.reason, **event.details}
    return Entry(event.at, event.kind, None, "", detail, event.checkpoint_id)


def _merged(entries: list[Entry]) -> list[Entry]:
    """A node's tasks in one step become one entry, and so does a question passed up to a parent."""
    merged: list[Entry] = []
    place_of: dict[tuple[Any, ...], int] = {}
    for entry in entries:
        last = merged[-1] if merged else entry
        key = entry.checkpoint_id, entry.node, entry.on_branch
        if entry.kind == "ran" and key in place_of:
            first = merged[place_of[key]]
            merged[place_of[key]] = replace(first, tasks=first.tasks + 1)
        elif not (
            entry.kind == last.kind in ("asked", "failed")
            and last.node.startswith(f"{entry.node}/")
        ):
            if entry.kind == "ran":
                place_of[key] = len(merged)
            merged.append(entry)
    return merged
