"""Which nodes ran, according to a thread's history."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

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
        parent = graph.get_state(snapshot.parent_config) if snapshot.parent_config else None
        if parent is not None and parent.created_at is None:
            parent = None
        if parent is None and _is_first(snapshot):
            return
        if parent is None or _skips_steps(parent, snapshot):
            raise UsageError(
                f"{thread_label(snapshot.config)} has steps missing from its history, so what ran "
                'is not known. Run it without durability="exit", and do not prune it.'
            )
        snapshot = parent


def _finished_in_step(
    graph: Graph, snapshot: StateSnapshot, following: StateSnapshot | None
) -> Iterator[str]:
    ended = following is not None and _ends_a_step(following)
    # An edit made `as_node` is stored like that node's result, so results alone prove nothing.
    cut_short = following is None or any(task.error or task.interrupts for task in snapshot.tasks)
    if ended or cut_short:
        for task in sorted(snapshot.tasks, key=lambda task: task.name):
            yield from (f"{task.name}/{inner}" for inner in _inner_nodes(graph, task))
            if task.name != "__start__" and (ended or has_finished(task)):
                yield task.name


def has_finished(task: PregelTask) -> bool:
    """Whether the task has a result, and has neither failed nor asked since."""
    return task.result is not None and not task.error and not task.interrupts


def _inner_nodes(graph: Graph, task: PregelTask) -> list[str]:
    if not isinstance(task.state, dict) or graph.get_state(task.state).created_at is None:
        return []
    return nodes_that_ran(graph, task.state)


def _is_first(snapshot: StateSnapshot) -> bool:
    return _step(snapshot) <= 0 and not _ends_a_step(snapshot)


def _skips_steps(parent: StateSnapshot, child: StateSnapshot) -> bool:
    return _ends_a_step(child) and _step(child) != _step(parent) + 1


def _ends_a_step(snapshot: StateSnapshot) -> bool:
    return (snapshot.metadata or {}).get("source") == "loop"


def _step(snapshot: StateSnapshot) -> int:
    return (snapshot.metadata or {}).get("step", -1)
