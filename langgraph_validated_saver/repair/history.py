"""A stretch of a thread's history, read as steps and tasks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any

from .._langgraph import names, tasks
from ..capture.model import NodePrint
from ..storage import outputs, progress, reading
from ..storage.backend import Transaction
from ..storage.codec import Packed
from ..storage.keys import thread_key
from ..storage.reading import Stored
from ..storage.rows import Kind, WriteRow, pending
from ..storage.store import Store
from ..validation.record import Record, record_in
from ..validation.snapshots import Current


@dataclass(eq=False)
class RecordedTask:
    """`name` is the path that users write. `result` is None unless the task finished."""

    name: str
    id: str
    path: str
    ns: str
    step: RecordedStep
    rows: list[WriteRow]
    result: WriteRow | None
    # The task that called this @task, or that ran this task's subgraph.
    outer: RecordedTask | None
    calls: list[RecordedTask] = field(default_factory=list)
    subgraphs: list[RecordedRun] = field(default_factory=list)
    progress: tuple[progress.Label, Packed] | None = None

    @property
    def node(self) -> str:
        """Its name within its own graph."""
        return self.name.removeprefix(self.step.line.prefix)

    def was_made_by(self, node: NodePrint | None) -> bool:
        """Whether its result is stamped with this node's fingerprint."""
        stamp = self.result.note.fingerprint.hex() if self.result else ""
        return bool(node and stamp and node.body.digest.startswith(stamp))

    @property
    def is_call(self) -> bool:
        return tasks.caller_path(self.path) is not None

    def writes(self) -> list[names.Write]:
        """Freshly loaded, so the caller may change them."""
        slots = self.result.slots if self.result else ()
        value = self.step.stored.blobs.value
        return [(key, value(slot)) for key, slot in slots if key not in _OUTDATED]

    def keys_written(self) -> set[str]:
        slots = self.result.slots if self.result else ()
        return {key for key, _ in slots if names.is_state_key(key)}

    def standing(self, channel: str) -> list[Any]:
        """The task's questions (`INTERRUPT`) or answers (`RESUME`), as a resume would see them."""
        slots = [slot for _, key, slot in pending(self.rows) if key == channel]
        value = self.step.stored.blobs.value(slots[-1]) if slots else []
        return list(value) if isinstance(value, list | tuple) else [value]

    def has(self, channel: str) -> bool:
        return any(key == channel for row in self.rows for key, _ in row.slots)

    @property
    def asks(self) -> bool:
        """Whether the last that is known of it is a question."""
        last = self.rows[-1].slots if self.rows and not self.result else ()
        return any(key == names.INTERRUPT for key, _ in last)

    @cached_property
    def was_answered(self) -> bool:
        return any(task.has(names.RESUME) for task in self.within())

    @cached_property
    def passed_a_breakpoint(self) -> bool:
        """Whether a person let one of its subgraphs go on, or edited it."""
        lines = (line for task in self.within() for line in task.subgraphs)
        return any(
            step.is_edited or (step.child and step.has_breakpoint)
            for line in lines
            for step in line.steps
        )

    @property
    def was_approved(self) -> bool:
        return self.was_answered or self.passed_a_breakpoint

    @property
    def is_answered_inside(self) -> bool:
        """Whether one of its calls or subgraphs put the question."""
        return any(task.was_answered for task in self.within() if task is not self)

    @property
    def follows_answer(self) -> bool:
        before = takewhile(lambda step: step is not self.step, self.step.line.steps)
        answered = (task.has(names.RESUME) for step in before for task in step.tasks)
        return any(answered) or bool(self.outer and self.outer.follows_answer)

    def within(self) -> Iterator[RecordedTask]:
        """The task, and every task that ran on its behalf."""
        yield self
        inner = (task for line in self.subgraphs for task in line.tasks())
        for task in (*self.calls, *inner):
            yield from task.within()


_OUTDATED = names.CONTROL - {names.RESUME}


@dataclass(eq=False)
class RecordedStep:
    """A checkpoint and the tasks that ran from it."""

    stored: Stored
    child: Stored | None
    line: RecordedRun
    # Empty where a fork or an edit dropped them.
    tasks: list[RecordedTask] = field(default_factory=list)

    @cached_property
    def record(self) -> Record | None:
        return record_in(self.stored.row.record)

    @property
    def is_edited(self) -> bool:
        return self.child is not None and self.child.row.origin == "edit"

    @property
    def edited_away(self) -> list[WriteRow]:
        """The results of its finished tasks, if update_state dropped them."""
        return [row for row in self.stored.writes if self.is_edited and row.kind == Kind.OUTPUT]

    @property
    def has_breakpoint(self) -> bool:
        return bool(self.record and any(self.record.breakpoints or ()))

    @property
    def is_dropped(self) -> bool:
        return self.child is not None and self.child.row.origin != "step"

    @property
    def went_on(self) -> bool:
        begun = (task.rows or task.calls or task.subgraphs or task.progress for task in self.tasks)
        return not self.is_dropped and (self.child is not None or any(begun))

    @property
    def scheduled(self) -> list[str]:
        """Its nodes, without the error handlers that joined them."""
        return [task.node for task in self.tasks if not tasks.is_handler(task.path)]

    @property
    def nodes(self) -> list[str]:
        return [task.node for task in self.tasks]


@dataclass(eq=False)
class RecordedRun:
    """The steps of the root graph, or of one run of a subgraph, oldest first."""

    ns: str
    prefix: str
    outer: RecordedTask | None
    steps: list[RecordedStep] = field(default_factory=list)

    @property
    def is_persistent(self) -> bool:
        """Whether it is of a subgraph with checkpointer=True, whose state outlives each run."""
        return bool(self.ns) and not names.namespace_steps(self.ns)[-1][1]

    def tasks(self) -> Iterator[RecordedTask]:
        return (task for step in self.steps for task in step.tasks)

    def everything(self) -> Iterator[RecordedTask]:
        return (inner for task in self.tasks() for inner in task.within())

    def lines(self) -> Iterator[RecordedRun]:
        yield self
        yield from (line for task in self.everything() for line in task.subgraphs)


class HistoryReader:
    """Reads lines within one transaction. What it returns needs the database no more."""

    def __init__(self, tx: Transaction, store: Store, thread_id: str, current: Current) -> None:
        self._tx, self._store, self._thread_id, self._current = tx, store, thread_id, current
        self._tk = thread_key(thread_id)
        self._has_progress = bool(progress.labels(tx, store.codec, [self._tk]))
        self._by_task: dict[str, list[str]] = defaultdict(list)
        # The checkpoints of each subgraph with checkpointer=True, newest first.
        self.persistent: dict[str, list[Stored]] = {}
        for ns in filter(None, reading.namespaces(tx, self._tk)):
            steps = names.namespace_steps(ns)
            if steps and steps[-1][1]:
                self._by_task[steps[-1][1]].append(ns)
            else:
                wanted = reading.Listing(thread_id, ns)
                self.persistent[ns] = list(reading.listed(store, wanted, tx))

    def line(self, checkpoints: Sequence[Stored], outer: RecordedTask | None = None) -> RecordedRun:
        """`checkpoints` go from parent to child."""
        line = RecordedRun(checkpoints[0].row.ns, f"{outer.name}/" if outer else "", outer)
        reading.fetch_blobs(self._tx, checkpoints)
        for stored, child in zip(checkpoints, [*checkpoints[1:], None], strict=True):
            line.steps.append(step := RecordedStep(stored, child, line))
            if not step.is_dropped:
                self._read_tasks(step)
        return line

    def _read_tasks(self, step: RecordedStep) -> None:
        stored, line = step.stored, step.line
        rows: dict[str, list[WriteRow]] = defaultdict(list)
        for row in sorted(stored.writes, key=lambda row: row.seq):
            if row.kind <= Kind.OUTPUT and row.task_id != names.INPUT_TASK:
                rows[row.task_id].append(row)
        known = {own[0].task_path: id_ for id_, own in rows.items() if own[0].task_path}
        place = self._place(stored, line.prefix)
        triggers = {
            channel: stored.blobs.value(slot)
            for channel, slot in stored.row.slots.items()
            if not names.is_state_key(channel)
        }
        listed = {
            path: (line.prefix + node, known.get(path) or self._task_id(place, node, path, rows))
            for node, path in tasks.waiting_tasks(triggers, place.graph)
        }
        listed |= {
            path: (rows[id_][0].node, id_) for path, id_ in known.items() if rows[id_][0].node
        }
        by_path: dict[str, RecordedTask] = {}
        # A caller's path is part of the paths of its calls, so it comes before them.
        for path in sorted(listed, key=lambda path: (path.count("~"), path)):
            name, id_ = listed[path]
            caller = by_path.get(tasks.caller_path(path) or "")
            own = name.rpartition("/")[2] if caller else name.removeprefix(line.prefix)
            ns = names.task_namespace(caller.ns if caller else line.ns, own, id_)
            result = _result(rows.get(id_, ()), step.child)
            task = RecordedTask(
                name, id_, path, ns, step, rows.get(id_, []), result, caller or line.outer
            )
            by_path[path] = task
            (caller.calls if caller else step.tasks).append(task)
            task.subgraphs = [self.line(found, task) for found in self._subgraphs(task) if found]
            if self._has_progress and not result:
                task.progress = progress.load(self._tx, self._store.codec, self._tk, ns)

    def _task_id(
        self, place: tasks.TaskHome, node: str, path: str, written: Collection[str]
    ) -> str:
        """If the node's joins have changed since, the checkpoint knows its old ones better."""
        now, then = place.task_id(node, path), place._replace(graph=None).task_id(node, path)
        ns = names.task_namespace(place.ns, node, then)
        has_progress = self._has_progress and progress.load(
            self._tx, self._store.codec, self._tk, ns
        )
        return then if has_progress or then in written or then in self._by_task else now

    def _place(self, stored: Stored, prefix: str) -> tasks.TaskHome:
        record = record_in(stored.row.record)
        level = self._current.prints.levels.get(record.level or "" if record else prefix)
        is_built_inside = record is not None and record.level is None
        graph = level.graph if level and not is_built_inside else None
        return tasks.TaskHome(stored.row.ns, stored.skeleton[0], stored.step + 1, graph)

    def _subgraphs(self, task: RecordedTask) -> Iterator[list[Stored]]:
        for ns in self._by_task.get(task.id, ()):
            # A call keeps its id when a repair copies it, so the id alone is not enough.
            if names.is_within(ns, task.ns) or not task.is_call:
                yield list(reading.line_of(self._tx, self._store, self._thread_id, ns))[::-1]

        def ran_for_task(stored: Stored) -> bool:
            return task.step.stored.row.id in stored.skeleton[1].get("parents", {}).values()

        for ns, stored in self.persistent.items():
            own = filter(ran_for_task, stored)
            if names.namespace_prefix(ns) == f"{task.name}/" and (last := next(own, None)):
                line = reading.line_of(self._tx, self._store, self._thread_id, ns, last.row.id)
                yield list(takewhile(ran_for_task, line))[::-1]


def _result(rows: Iterable[WriteRow], child: Stored | None) -> WriteRow | None:
    def is_result(row: WriteRow) -> bool:
        channels = {channel for channel, _ in row.slots}
        return row.kind == Kind.OUTPUT or (
            names.has_finished(channels) and names.ERROR not in channels
        )

    applied = outputs.applied(filter(is_result, rows), child.row.seq if child else None)
    return applied[0] if applied else None
