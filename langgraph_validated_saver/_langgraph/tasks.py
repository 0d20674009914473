"""The tasks that a stored checkpoint waits for, and the ids that LangGraph gives them.

A task's id is a hash of its checkpoint, its node and its triggers. Working it out here lets the
saver tell whose stored writes are whose, with no run and even with no graph.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from langgraph._internal import _constants as keys
from langgraph.constants import START
from langgraph.pregel._algo import _uuid5_str, _xxhash_str, task_path_str

from . import names

_PUSH_PREFIX = f"~{keys.PUSH}, "


class KnownTask(NamedTuple):
    """A task's node and its task path."""

    node: str
    path: str


class TaskHome(NamedTuple):
    """A checkpoint, as far as the ids of its tasks depend on it."""

    ns: str
    checkpoint: Mapping[str, Any]
    # The step of its tasks, which is one more than its own.
    step: int
    # None for a graph that is built inside a node.
    graph: Any = None

    def task_id(self, node: str, path: str) -> str:
        """The id of a node's task, whether a `Send` or an edge started it."""
        index = names.send_index(path)
        if index is None:
            return self.pull_id(node, self._triggers(node))
        return self._hash(self.ns, node, keys.PUSH, str(index))

    def pull_id(self, node: str, triggers: Iterable[str]) -> str:
        """The id of a task that an edge started, if its node has these triggers."""
        return self._hash(self.ns, node, keys.PULL, *sorted(triggers))

    def call_id(self, caller_ns: str, name: str, path: str) -> str:
        """The id of a call to the @task `name`, made by the task in `caller_ns`."""
        caller, index, _ = path.removeprefix(_PUSH_PREFIX).rsplit(", ", 2)
        return self._hash(caller_ns, name, keys.PUSH, caller, str(int(index)))

    def _hash(self, ns: str, name: str, *parts: str) -> str:
        # Checkpoints of format 1 have another hash.
        digest = _xxhash_str if self.checkpoint.get("v", 2) > 1 else _uuid5_str
        checkpoint_id = bytes.fromhex(self.checkpoint["id"].replace("-", ""))
        task_ns = f"{ns}{keys.NS_SEP}{name}" if ns else name
        return digest(checkpoint_id, task_ns, str(self.step), name, *parts)

    def _triggers(self, node: str) -> list[str]:
        """The node's triggers by the graph, or else by the channels that were ever written."""
        if self.graph is not None and node in self.graph.nodes:
            return list(self.graph.nodes[node].triggers)
        channels = self.checkpoint["channel_versions"]
        joins = _joins_into(node, channels)
        if joins or names.BRANCH + node in channels:
            return [names.BRANCH + node, *joins]
        return [START]


def _joins_into(node: str, channels: Iterable[str]) -> list[str]:
    joins = (channel for channel in channels if channel.startswith(names.JOIN))
    return [join for join in joins if names.join_ends(join)[1] == node]


def pull_path(node: str) -> str:
    """The task path of a node that an edge started."""
    return task_path_str((keys.PULL, node))


def pulled(node: str) -> KnownTask:
    """The task of a node that an edge started."""
    return KnownTask(node, pull_path(node))


def is_handler(path: str) -> bool:
    """Whether the task path is that of a node's error handler."""
    return ", node_error_handler, " in path


def caller_path(path: str) -> str | None:
    """The path of the task that called this one. None unless this one is a `@task`."""
    if not path.startswith(f"{_PUSH_PREFIX}~"):
        return None
    return path.removeprefix(_PUSH_PREFIX).rsplit(", ", 2)[0]


def waiting_tasks(triggers: Mapping[str, Any], graph: Any) -> Iterator[KnownTask]:
    """The tasks that a checkpoint would run next, from its channels that are no state keys."""
    for index, send in enumerate(names.sends_in(triggers.get(names.SENDS))):
        yield KnownTask(send.node, task_path_str((keys.PUSH, index, False)))
    ready = {
        channel: value
        for channel, value in triggers.items()
        if channel not in (names.SENDS, START) and not _is_held_back(value)
    }
    for node in names.waiting_nodes(ready):
        yield pulled(node)
    if START in triggers:
        yield pulled(_entry_node(graph))


def _is_held_back(trigger: Any) -> bool:
    """Whether a trigger is a deferred node's, which still waits for the rest of the run."""
    return names.was_deferred(trigger) and not trigger[1]


def _entry_node(graph: Any) -> str:
    """The node that input triggers: `START` itself, or the function of an entrypoint."""
    for name, node in getattr(graph, "nodes", {}).items():
        if START in node.triggers:
            return str(name)
    return START


def possible_tasks(
    place: TaskHome, joins: Collection[str], nodes: Collection[str]
) -> dict[str, KnownTask]:
    """The ids that a checkpoint's tasks can have, with no graph to ask.

    `joins` and `nodes` are those seen anywhere in the thread. An id covers all of a node's
    triggers, so the task of a node with a join that was never reached is missed.
    """
    values = place.checkpoint["channel_values"]
    found = {}
    try:
        for task in waiting_tasks(values, None):
            if names.send_index(task.path) is not None:
                found[place.task_id(task.node, task.path)] = task
                continue
            edge = names.BRANCH + task.node
            found[place.pull_id(task.node, [edge])] = task
            found[place.pull_id(task.node, [edge, *_joins_into(task.node, joins)])] = task
        if START in values:  # It triggers the node of that name, or else an entrypoint.
            for node in (START, *nodes):
                found[place.pull_id(node, [START])] = pulled(node)
    except ValueError:  # The checkpoint's id is no UUID, so no run made it.
        return {}
    return found


def id_just_before(checkpoint_id: str) -> str:
    """An id that sorts just before this one. It is free, since an id's last group is random."""
    head, _, tail = checkpoint_id.rpartition("-")
    return f"{head}-{max(int(tail, 16) - 1, 0):0{len(tail)}x}"
