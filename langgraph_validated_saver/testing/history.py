"""Which nodes ran, according to a thread's history."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

from ..errors import UsageError
from .threads import stored_state, thread_label

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from langgraph.types import PregelTask, StateSnapshot

    from .threads import Graph


def nodes_that_ran(graph: Graph, config: RunnableConfig) -> list[str]:
    """The nodes that finished on the thread's current branch, by step and then by name.

    A subgraph's nodes come as "outer/inner", before "outer" itself.
    """
    branch = list(_ancestry(graph, stored_state(graph, config)))[::-1]
    return [
        name
        for snapshot, following in zip(branch, [*branch[1:], None], strict=True)
        for name in _finished_in_step(graph, snapshot, following)
    ]


def _ancestry(graph: Graph, snapshot: StateSnapshot) -> Iterator[StateSnapshot]:
    """Yield the snapshot and those before it, back to the thread's first."""
    while True:
        yield snapshot
        parent = _stored(graph, snapshot.parent_config)
        if parent is None and _is_first(snapshot):
            return
        if parent is None or _skips_steps(parent, snapshot):
            raise UsageError(
                f"{thread_label(snapshot.config)} has steps missing from its history, so what ran "
                'is not known. Run it without durability="exit", and do not prune it.'
            )
        snapshot = parent


def _stored(graph: Graph, config: Any) -> StateSnapshot | None:
    """The state at a config, or None if there is no config or nothing is stored under it."""
    if not isinstance(config, dict):
        return None
    snapshot = graph.get_state(cast("RunnableConfig", config))
    if snapshot.created_at is None:
        return None
    return snapshot


def _finished_in_step(
    graph: Graph, snapshot: StateSnapshot, following: StateSnapshot | None
) -> Iterator[str]:
    """Yield the nodes that finished between a snapshot and the one that follows it, if any."""
    has_ended = following is not None and _ends_a_step(following)
    # An edit made `as_node` is stored like that node's result, so results alone prove nothing.
    was_cut_short = following is None or any(map(_has_stopped, snapshot.tasks))
    if not (has_ended or was_cut_short):
        return
    for task in sorted(snapshot.tasks, key=lambda task: task.name):
        if task.name == "__start__":
            continue
        subgraph = _stored(graph, task.state)
        if subgraph:
            yield from (f"{task.name}/{inner}" for inner in nodes_that_ran(graph, subgraph.config))
        if has_ended or has_finished(task):
            yield task.name


def has_finished(task: PregelTask) -> bool:
    """Whether the task has a result, and has neither failed nor asked since."""
    return task.result is not None and not _has_stopped(task)


def _has_stopped(task: PregelTask) -> bool:
    return bool(task.error or task.interrupts)


def _is_first(snapshot: StateSnapshot) -> bool:
    return _step(snapshot) <= 0 and not _ends_a_step(snapshot)


def _skips_steps(parent: StateSnapshot, child: StateSnapshot) -> bool:
    return _ends_a_step(child) and _step(child) != _step(parent) + 1


def _ends_a_step(snapshot: StateSnapshot) -> bool:
    return (snapshot.metadata or {}).get("source") == "loop"


def _step(snapshot: StateSnapshot) -> int:
    return (snapshot.metadata or {}).get("step", -1)
