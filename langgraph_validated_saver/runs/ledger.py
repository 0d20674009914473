"""Keeping a run's record up to date as its tasks and steps end."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace

from .._langgraph.loop import Breakpoints
from ..storage.codec import Packed, class_shape
from ..validation.record import FileVersion, Record, RunFlag, UseFlag
from ..validation.snapshots import Current


class Cell:
    """Holds one checkpoint's record, which is encoded at the commit, as it then stands."""

    def __init__(self, record: Record, unsaved: bool = False) -> None:
        self.record = record
        # Whether it has changed since a commit was last told to store it.
        self.unsaved = unsaved
        # The ids of the checkpoint's tasks that have finished, by their node's path.
        self.finished: dict[str, set[str]] = {}

    def encode(self) -> bytes:
        return self.record.encode()


def with_classes(record: Record, values: Iterable[Packed]) -> Record:
    """Return the record with the user's classes that these values hold."""
    held = {(name, class_shape(name)) for value in values for name in value.classes}
    if held <= record.classes:
        return record
    return replace(record, classes=record.classes | held)


class Ledger:
    """The record of a run as it grows. A graph shares it with the subgraphs that it captures."""

    def __init__(self, current: Current, record: Record, unsaved: bool = False) -> None:
        self.current = current
        self.cell = Cell(record, unsaved)
        # The ids of the tasks that hold each node, by its path.
        self._holders: dict[str, set[str]] = {}
        self._lock = threading.Lock()

    @property
    def record(self) -> Record:
        return self.cell.record

    def update(self, change: Callable[[Record], Record], cell: Cell | None = None) -> None:
        """Change the latest checkpoint's record, or the one in `cell`."""
        cell = cell or self.cell
        with self._lock:
            changed = change(cell.record)
            if changed is not cell.record:
                cell.record = changed
                cell.unsaved = True

    def turn(self, record: Record) -> None:
        """Go on to the next checkpoint. The last one keeps the record that it has."""
        self.cell = Cell(record)
        self._holders.clear()

    def finished(
        self,
        path: str,
        step: int,
        side_effects: bool,
        task_id: str = "",
        tools: frozenset[str] | None = None,
    ) -> None:
        """Record that a node has a result in this step. `tools` are those that it called."""
        if path not in self.current.captures.nodes:
            return
        flags = UseFlag.PENDING | UseFlag.RECENT
        if side_effects:
            flags |= UseFlag.SIDE_EFFECTS
        self.cell.finished.setdefault(path, set()).add(task_id)
        self.update(lambda record: record.using(path, step, flags, tools))

    def unfinished(self, path: str, task_id: str, cell: Cell) -> None:
        """Take back `finished` for a task whose result could not be stored."""
        tasks = cell.finished.get(path, set())
        tasks.discard(task_id)
        if not tasks:
            self.update(lambda record: _cleared(record, path, UseFlag.PENDING), cell)

    def hold(self, path: str, task_id: str, step: int, tools: frozenset[str] | None) -> None:
        """Record that a node has a question, an answer, finished calls or saved progress."""
        if path in self.current.captures.nodes:
            self._holders.setdefault(path, set()).add(task_id)
            self.update(lambda record: record.using(path, step, UseFlag.HELD, tools))

    def read(self, path: str, files: Iterable[FileVersion]) -> None:
        """Record the prompt and settings files that a node's result or question rests on."""
        self.update(lambda record: record.reading(path, files))

    def hold_routers(self, path: str, step: int) -> None:
        """Record that one of a node's routers has asked a question."""
        if path in self.current.captures.nodes:
            self.update(lambda record: record.using(path, step, UseFlag.HELD | UseFlag.ROUTING))

    def release(self, path: str, task_id: str) -> None:
        """Take back `hold`: a subgraph's step is over, and with it its tasks' questions."""
        holders = self._holders.get(path, set())
        holders.discard(task_id)
        if not holders:
            self.update(lambda record: _cleared(record, path, UseFlag.HELD))

    def pause(self, breakpoints: Breakpoints) -> None:
        """Record that the run has paused at a breakpoint."""
        self.update(lambda record: replace(record.marked(RunFlag.PAUSED), breakpoints=breakpoints))

    def has_side_effects(self, path: str, follows_approval: bool) -> bool:
        """Whether a node is declared, or else assumed, to act outside the state."""
        declared = self.current.declared(path, "side_effects")
        if declared is not None:
            return bool(declared)
        node = self.current.captures.nodes.get(path)
        return follows_approval or (node is not None and node.runs_tools)


def _cleared(record: Record, path: str, flag: UseFlag) -> Record:
    """Return the record without one flag of one node."""
    if not any(key[0] == path and use.flags & flag for key, use in record.uses.items()):
        return record
    return record.with_flags(lambda other, flags: flags & ~flag if other == path else flags)
