"""Arranging stored checkpoints and writes as the tree that `history` describes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from .._langgraph import names, tasks
from ..capture import Level
from ..storage import outputs, progress, reading
from ..storage.backend import Transaction
from ..storage.codec import Packed
from ..storage.keys import thread_key
from ..storage.reading import Stored
from ..storage.rows import Kind, WriteRow
from ..storage.store import Store
from .history import RecordedRun, RecordedStep, RecordedTask

# Where LangChain puts an agent's name in the metadata of its checkpoints.
_AGENT_NAME = "lc_agent_name"


class _TaskIdentity(NamedTuple):
    """A task's user-facing path, and LangGraph's id for it."""

    name: str
    id: str


class HistoryReader:
    """Reads a thread's runs within one transaction. What it returns needs the database no more.

    Args:
        levels: The graphs at hand by their prefixes, from which the ids of tasks that have not
            written anything are worked out.
        subagents: The prefixes, such as "tools/billing/", of the subagents whose names are to be
            part of their nodes' paths.
    """

    def __init__(
        self,
        tx: Transaction,
        store: Store,
        thread_id: str,
        levels: Mapping[str, Level],
        subagents: Collection[str] = (),
    ) -> None:
        self._tx = tx
        self._store = store
        self._thread_id = thread_id
        self._levels = levels
        self._subagents = subagents
        self._tk = thread_key(thread_id)
        self._has_progress = bool(progress.labels(tx, store.codec, [self._tk]))
        # The namespaces of ordinary subgraphs, by the id of the task that ran them.
        self._namespaces: dict[str, list[str]] = defaultdict(list)
        # The checkpoints of each subgraph with checkpointer=True, newest first.
        self.persistent: dict[str, list[Stored]] = {}
        for ns in filter(None, reading.namespaces(tx, self._tk)):
            parts = names.namespace_steps(ns)
            if parts and parts[-1][1]:
                self._namespaces[parts[-1][1]].append(ns)
            else:
                wanted = reading.Listing(thread_id, ns)
                self.persistent[ns] = list(reading.listed(store, wanted, tx))

    def read_run(
        self, checkpoints: Sequence[Stored], outer: RecordedTask | None = None
    ) -> RecordedRun:
        """The run that these checkpoints make up, with all that ran inside its tasks.

        Args:
            checkpoints: From parent to child.
            outer: For a subgraph, the task that ran it.
        """
        run = RecordedRun(checkpoints[0].row.ns, self._prefix(checkpoints[0], outer), outer)
        reading.fetch_blobs(self._tx, checkpoints)
        position = 0
        for stored, child in zip(checkpoints, [*checkpoints[1:], None], strict=True):
            step = RecordedStep(stored, child, run, position, due_nodes=[])
            run.steps.append(step)
            home = self._task_home(step)
            due = self._due_tasks(stored, home)
            step.due_nodes += due.values()
            if not step.is_dropped:
                self._read_tasks(step, home, due)
                position += 1
        return run

    def _prefix(self, first: Stored, outer: RecordedTask | None) -> str:
        if outer is None:
            return ""
        named = f"{outer.name}/{first.skeleton[1].get(_AGENT_NAME)}/"
        return named if named in self._subagents else f"{outer.name}/"

    def _task_home(self, step: RecordedStep) -> tasks.TaskHome:
        stored = step.stored
        prefix: str | None = step.run.prefix
        if prefix and step.brief_record:  # The record tells a node's several subgraphs apart.
            prefix = step.brief_record.level
        graph = None
        if prefix is not None and prefix in self._levels:
            graph = self._levels[prefix].graph
        return tasks.TaskHome(stored.row.ns, stored.skeleton[0], stored.step + 1, graph)

    def _due_tasks(self, stored: Stored, home: tasks.TaskHome) -> dict[str, str]:
        """The node of each task that the checkpoint would run, by task path."""
        triggers = {
            channel: stored.blobs.value(slot)
            for channel, slot in stored.row.slots.items()
            if not names.is_state_key(channel)
        }
        return {path: node for node, path in tasks.waiting_tasks(triggers, home.graph)}

    def _read_tasks(self, step: RecordedStep, home: tasks.TaskHome, due: dict[str, str]) -> None:
        run = step.run
        rows = _rows_by_task(step.stored)
        identities = self._identities(run.prefix, home, due, rows)
        by_path: dict[str | None, RecordedTask] = {}
        # A caller's path is part of the paths of its calls, so it comes before them.
        for path in sorted(identities, key=lambda path: (path.count("~"), path)):
            name, task_id = identities[path]
            caller = by_path.get(tasks.caller_path(path))
            if caller:
                ns = names.task_namespace(caller.ns, name.rpartition("/")[2], task_id)
                outer, siblings = caller, caller.calls
            else:
                ns = names.task_namespace(run.ns, name.removeprefix(run.prefix), task_id)
                outer, siblings = run.outer, step.tasks  # type: ignore[assignment]
            own_rows = rows.get(task_id, [])
            result = _result_among(own_rows, step.child)
            task = RecordedTask(name, task_id, path, ns, step, own_rows, result, outer)
            by_path[path] = task
            siblings.append(task)
            for checkpoints in filter(None, self._subgraph_checkpoints(task)):
                task.subgraphs.append(self.read_run(checkpoints, task))
            if result is None:
                task.progress = self._progress(ns)

    def _identities(
        self,
        prefix: str,
        home: tasks.TaskHome,
        due: Mapping[str, str],
        rows: Mapping[str, list[WriteRow]],
    ) -> dict[str, _TaskIdentity]:
        """Each task by its path: those that are due, and those that wrote, such as calls."""
        first_rows = {own[0].task_path: own[0] for own in rows.values() if own[0].task_path}
        found = {}
        for path, node in due.items():
            if path in first_rows:
                task_id = first_rows[path].task_id
            else:
                task_id = self._task_id(home, node, path, rows)
            found[path] = _TaskIdentity(prefix + node, task_id)
        for path, row in first_rows.items():
            if row.node:
                found[path] = _TaskIdentity(_path_of(row, prefix, home.ns), row.task_id)
        return found

    def _task_id(self, home: tasks.TaskHome, node: str, path: str, written: Collection[str]) -> str:
        """The id of a task that has no row with its path.

        An id covers the node's triggers. If its joins have changed since, the id that follows from
        the checkpoint alone is the right one, which shows in anything that is stored under it.
        """
        old_id = home._replace(graph=None).task_id(node, path)
        if old_id in written or old_id in self._namespaces:
            return old_id
        if self._progress(names.task_namespace(home.ns, node, old_id)):
            return old_id
        return home.task_id(node, path)

    def _progress(self, task_ns: str) -> tuple[progress.Label, Packed] | None:
        if not self._has_progress:
            return None
        return progress.load(self._tx, self._store.codec, self._tk, task_ns)

    def _subgraph_checkpoints(self, task: RecordedTask) -> Iterator[list[Stored]]:
        """The checkpoints of each subgraph that the task ran, oldest first."""
        for ns in self._namespaces.get(task.id, ()):
            # A call keeps its id when a repair copies it, so the id alone is not enough.
            if names.is_within(ns, task.ns) or not task.is_call:
                yield list(reading.line_of(self._tx, self._store, self._thread_id, ns))[::-1]

        def ran_for_task(stored: Stored) -> bool:
            return task.step.stored.row.id in stored.skeleton[1].get("parents", {}).values()

        for ns, checkpoints in self.persistent.items():
            if names.namespace_prefix(ns) != f"{task.name}/":
                continue
            last = next(filter(ran_for_task, checkpoints), None)
            if last is not None:
                branch = reading.line_of(self._tx, self._store, self._thread_id, ns, last.row.id)
                yield list(takewhile(ran_for_task, branch))[::-1]


def _path_of(row: WriteRow, prefix: str, ns: str) -> str:
    """The path of a row's node. That in the row itself does not name a subagent."""
    if row.node.startswith(prefix):
        return row.node
    depth = len(names.namespace_steps(ns))
    return prefix + row.node.split("/", depth)[-1]


def _rows_by_task(stored: Stored) -> dict[str, list[WriteRow]]:
    """What each task wrote from the checkpoint, oldest first, by task id."""
    rows: dict[str, list[WriteRow]] = defaultdict(list)
    for row in sorted(stored.writes, key=lambda row: row.seq):
        if row.kind <= Kind.OUTPUT and row.task_id != names.INPUT_TASK:
            rows[row.task_id].append(row)
    return dict(rows)


def _result_among(rows: Iterable[WriteRow], child: Stored | None) -> WriteRow | None:
    """The result that went into `child`, or at the head the one that a resume would apply."""
    before_seq = child.row.seq if child else None
    return next(iter(outputs.applied(filter(_is_result, rows), before_seq)), None)


def _is_result(row: WriteRow) -> bool:
    if row.kind == Kind.OUTPUT:
        return True
    channels = {channel for channel, _ in row.slots}
    return names.has_finished(channels) and names.ERROR not in channels
