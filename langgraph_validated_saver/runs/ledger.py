"""Keeping a run's record up to date as its tasks and steps end."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace

from ..storage.codec import Packed, class_shape
from ..validation.record import Record, RunFlag, UseFlag
from ..validation.snapshots import Current


class Cell:
    """One checkpoint's record. It is encoded at the commit, as it then stands."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.unsaved = False

    def encode(self) -> bytes:
        return self.record.encode()


def with_classes(record: Record, values: Iterable[Packed]) -> Record:
    held = {(name, class_shape(name)) for value in values for name in value.classes}
    return record if held <= record.classes else replace(record, classes=record.classes | held)


class Ledger:
    """Shared by a graph and the subgraphs that can be found from it."""

    def __init__(self, current: Current, record: Record) -> None:
        self.current = current
        self.cell = Cell(record)
        self._holders: dict[str, set[str]] = {}
        self._lock = threading.Lock()

    @property
    def record(self) -> Record:
        return self.cell.record

    def update(self, change: Callable[[Record], Record], cell: Cell | None = None) -> None:
        cell = cell or self.cell
        with self._lock:
            changed = change(cell.record)
            if changed is not cell.record:
                cell.record, cell.unsaved = changed, True

    def turn(self, record: Record) -> None:
        """Go on to the next checkpoint. The last one keeps the record that it has."""
        self.cell = Cell(record)
        self._holders.clear()

    def finished(self, path: str, step: int, side_effects: bool) -> None:
        if path in self.current.prints.nodes:
            flags = UseFlag.PENDING | UseFlag.RECENT | (UseFlag.SIDE_EFFECTS if side_effects else 0)
            self.update(lambda record: record.using(path, step, flags))

    def hold(self, path: str, task_id: str, step: int) -> None:
        if path in self.current.prints.nodes:
            self._holders.setdefault(path, set()).add(task_id)
            self.update(lambda record: record.using(path, step, UseFlag.HELD))

    def hold_routers(self, path: str, step: int) -> None:
        if path in self.current.prints.nodes:
            self.update(lambda record: record.using(path, step, UseFlag.HELD | UseFlag.ROUTING))

    def release(self, path: str, task_id: str) -> None:
        """A subgraph's step is over, and with it the questions and answers of its tasks."""
        holders = self._holders.get(path, set())
        holders.discard(task_id)
        if not holders and any(
            p == path and u.flags & UseFlag.HELD for (p, _), u in self.record.uses.items()
        ):
            self.update(
                lambda r: r.with_flags(
                    lambda p, flags: flags & ~UseFlag.HELD if p == path else flags
                )
            )

    def pause(self, breakpoints: tuple[list[str], list[str]]) -> None:
        self.update(lambda record: replace(record.marked(RunFlag.PAUSED), breakpoints=breakpoints))

    def has_side_effects(self, path: str, follows_approval: bool) -> bool:
        declared = self.current.declared(path, "side_effects")
        if declared is not None:
            return bool(declared)
        node = self.current.prints.nodes.get(path)
        return bool(node and node.runs_tools) or follows_approval
