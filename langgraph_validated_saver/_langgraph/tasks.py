"""The tasks that a stored checkpoint waits for, and the ids that LangGraph gives them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from langgraph._internal import _constants as keys
from langgraph.checkpoint.base.id import uuid6
from langgraph.constants import START
from langgraph.pregel._algo import _uuid5_str, _xxhash_str, task_path_str

from . import names


class TaskHome(NamedTuple):
    """A checkpoint, as far as the ids of its tasks depend on it."""

    ns: str
    checkpoint: Mapping[str, Any]
    # The step of its tasks, which is one more than its own.
    step: int
    # None for a graph that is built inside a node.
    graph: Any = None

    def _id(self, ns: str, name: str, *parts: str) -> str:
        digest = _xxhash_str if self.checkpoint.get("v", 2) > 1 else _uuid5_str
        own = bytes.fromhex(self.checkpoint["id"].replace("-", ""))
        return digest(own, f"{ns}{keys.NS_SEP}{name}" if ns else name, str(self.step), name, *parts)

    def task_id(self, node: str, path: str) -> str:
        if (index := names.send_index(path)) is not None:
            return self._id(self.ns, node, keys.PUSH, str(index))
        return self.pull_id(node, self._triggers(node))

    def pull_id(self, node: str, triggers: Iterable[str]) -> str:
        return self._id(self.ns, node, keys.PULL, *sorted(triggers))

    def call_id(self, caller_ns: str, name: str, path: str) -> str:
        caller, index, _ = path.removeprefix(f"~{keys.PUSH}, ").rsplit(", ", 2)
        return self._id(caller_ns, name, keys.PUSH, caller, str(int(index)))

    def _triggers(self, node: str) -> list[str]:
        if self.graph is not None and node in self.graph.nodes:
            return list(self.graph.nodes[node].triggers)
        known = self.checkpoint["channel_versions"]
        joins = [c for c in known if c.startswith(names.JOIN) and names.join_ends(c)[1] == node]
        return [names.BRANCH + node, *joins] if joins or names.BRANCH + node in known else [START]


def pull_path(node: str) -> str:
    return task_path_str((keys.PULL, node))


def is_handler(path: str) -> bool:
    return ", node_error_handler, " in path


def caller_path(path: str) -> str | None:
    """The path of the task that called this one, if it is a `@task`."""
    head = f"~{keys.PUSH}, "
    is_call = path.startswith(f"{head}~")
    return path.removeprefix(head).rsplit(", ", 2)[0] if is_call else None


def waiting_tasks(triggers: Mapping[str, Any], graph: Any) -> Iterator[tuple[str, str]]:
    """(node, path) of each task, from the values of the channels that are no state keys."""
    for index, send in enumerate(names.sends_in(triggers.get(names.SENDS))):
        yield send.node, task_path_str((keys.PUSH, index, False))
    ready = {
        channel: value
        for channel, value in triggers.items()
        if channel != names.SENDS and not (names.was_deferred(value) and not value[1])
        if channel != START
    }
    for node in names.waiting_nodes(ready):
        yield node, pull_path(node)
    if START in triggers:
        entry = (n for n, own in getattr(graph, "nodes", {}).items() if START in own.triggers)
        node = next(entry, START)
        yield node, pull_path(node)


class KnownTask(NamedTuple):
    node: str
    path: str


def pulled(node: str) -> KnownTask:
    return KnownTask(node, pull_path(node))


def possible_tasks(
    place: TaskHome, joins: Collection[str], nodes: Collection[str]
) -> dict[str, KnownTask]:
    """The ids that its tasks can have, given the joins and nodes seen in a thread with no graph.

    An id covers all of a node's triggers, so one with a join that was never reached is missed.
    """
    values = place.checkpoint["channel_values"]
    found = {}
    try:
        for node, path in waiting_tasks(values, None):
            own = [join for join in joins if names.join_ends(join)[1] == node]
            if names.send_index(path) is not None:
                found[place.task_id(node, path)] = KnownTask(node, path)
            else:
                for triggers in ([], own):
                    found[place.pull_id(node, [names.BRANCH + node, *triggers])] = pulled(node)
        if START in values:  # It triggers the node of that name, or else an entrypoint.
            found |= {place.pull_id(node, [START]): pulled(node) for node in (START, *nodes)}
    except ValueError:  # The checkpoint's id is no UUID, so no run made it.
        return {}
    return found


def new_checkpoint_id(step: int) -> str:
    return str(uuid6(clock_seq=step))


def id_just_before(checkpoint_id: str) -> str:
    """The last group of an id is random, so this one sorts next to it and is free."""
    head, _, tail = checkpoint_id.rpartition("-")
    return f"{head}-{max(int(tail, 16) - 1, 0):0{len(tail)}x}"
