"""Assertions about a thread, whose failures say where it really is."""

from __future__ import annotations

import difflib
from typing import TYPE_CHECKING, Any

from ..errors import UsageError
from .history import has_finished, nodes_that_ran
from .threads import listed, saver_of, stored_state, thread_label

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from langgraph.types import StateSnapshot

    from .. import Report
    from .threads import Graph


def assert_ran(graph: Graph, config: RunnableConfig, *nodes: str) -> None:
    """Assert that exactly these nodes have finished, in the order of `nodes_that_ran`."""
    __tracebackhide__ = True
    if not all(isinstance(node, str) for node in nodes):
        raise UsageError('Name each node by itself: assert_ran(graph, config, "draft", "review").')
    ran = nodes_that_ran(graph, config)
    if ran != list(nodes):
        lines = (line for line in difflib.ndiff(nodes, ran) if not line.startswith("?"))
        heading = f"{thread_label(config)} ran other nodes (- only expected, + only ran):"
        raise AssertionError("\n  ".join([heading, *lines]))


def assert_paused_before(graph: Graph, config: RunnableConfig, node: str, *others: str) -> None:
    """Assert that exactly these nodes wait, at a breakpoint or a question, and none has failed."""
    __tracebackhide__ = True
    snapshot, expected = stored_state(graph, config), {node, *others}
    if _waiting(snapshot) != expected or any(task.error for task in snapshot.tasks):
        raise AssertionError(
            f"{thread_label(config)} should be paused before {listed(expected)}, "
            f"but {_whereabouts(snapshot)}."
        )


def assert_finished(graph: Graph, config: RunnableConfig) -> None:
    """Assert that nothing is left to run."""
    __tracebackhide__ = True
    snapshot = stored_state(graph, config)
    if snapshot.tasks:
        raise AssertionError(
            f"{thread_label(config)} should be finished, but {_whereabouts(snapshot)}."
        )


def assert_stale(graph: Graph, config: RunnableConfig, *nodes: str, context: Any = None) -> Report:
    """Assert that this graph would refuse to resume the thread, and return the report.

    Args:
        graph: The graph of the new release.
        config: Names the thread.
        nodes: If any are given, exactly these must be the cause.
        context: The `context=` that the resume would have.
    """
    __tracebackhide__ = True
    report = saver_of(graph).check(graph, config, context=context)
    if not report.stale:
        raise AssertionError(f"{thread_label(config)} should be stale, but it is fresh.\n{report}")
    changed = {change.node for change in report.changes}
    if nodes and changed != set(nodes):
        raise AssertionError(
            f"{thread_label(config)} should be stale at {listed(nodes)}, "
            f"but is stale at {listed(changed)}.\n{report}"
        )
    return report


def assert_fresh(graph: Graph, config: RunnableConfig, *, context: Any = None) -> Report:
    """Assert that this graph would resume the thread, and return the report."""
    __tracebackhide__ = True
    report = saver_of(graph).check(graph, config, context=context)
    if report.stale:
        raise AssertionError(f"{thread_label(config)} should be fresh, but it is stale.\n{report}")
    return report


def _waiting(snapshot: StateSnapshot) -> set[str]:
    return {task.name for task in snapshot.tasks if not has_finished(task)}


def _whereabouts(snapshot: StateSnapshot) -> str:
    failures = [f"{task.name} ({task.error})" for task in snapshot.tasks if task.error]
    if failures:
        return f"it failed in {listed(failures)}"
    if _waiting(snapshot):
        return f"it is paused before {listed(_waiting(snapshot))}"
    if snapshot.tasks:
        return "it stopped in the middle of a step"
    return "it is finished"
