"""Making the threads that a test needs, and reading them."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ..errors import ThreadNotFoundError, UsageError

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from langgraph.pregel import Pregel
    from langgraph.types import StateSnapshot

    Graph = Pregel[Any, Any, Any, Any]


def new_thread_config() -> RunnableConfig:
    return {"configurable": {"thread_id": f"test-{uuid.uuid4()}"}}


def pause_at(graph: Graph, config: RunnableConfig, node: str, state: Mapping[str, Any]) -> None:
    """Make a new thread that holds `state` and waits before `node`. Nothing runs."""
    from langgraph.constants import START
    from langgraph.graph.state import CompiledStateGraph
    from langgraph.types import Command

    from .._langgraph.entry import without_entry_edges

    existing = _read(graph, config)
    if not isinstance(graph, CompiledStateGraph):
        raise UsageError("Only a compiled StateGraph can be started at a node.")
    if node == START or node not in graph.nodes:
        raise UsageError(
            f"The graph has no node {node!r}; it has {listed(graph.nodes.keys() - {START})}. "
            "To start inside a subgraph, compile that subgraph with the saver."
        )
    # LangGraph would drop a mistyped key, and the test would go on without it.
    keys = set(graph.stream_channels_list)
    if unknown := state.keys() - keys:
        raise UsageError(f"The state has no key {listed(unknown)}; it has {listed(keys)}.")
    if existing.created_at is not None:
        raise UsageError(f"{thread_label(config)} has already begun. Use new_thread_config().")
    entry: Command[str] = Command(update=dict(state), goto=node)
    without_entry_edges(graph, node).update_state(config, entry, as_node=START)


def start_at(
    graph: Graph, config: RunnableConfig, node: str, state: Mapping[str, Any], **options: Any
) -> Any:
    """Run a new thread from `node` with `state`. The options and the result are `invoke`'s."""
    pause_at(graph, config, node, state)
    return graph.invoke(None, config, **options)


async def astart_at(
    graph: Graph, config: RunnableConfig, node: str, state: Mapping[str, Any], **options: Any
) -> Any:
    """`start_at`, for graphs with async nodes."""
    import asyncio

    await asyncio.to_thread(pause_at, graph, config, node, state)
    return await graph.ainvoke(None, config, **options)


def stored_state(graph: Graph, config: RunnableConfig) -> StateSnapshot:
    """LangGraph shows an unknown thread as finished, on which an assertion could wrongly pass."""
    snapshot = _read(graph, config)
    if snapshot.created_at is None:
        raise ThreadNotFoundError(str(config["configurable"]["thread_id"]))
    return snapshot


def thread_label(config: RunnableConfig) -> str:
    return f"Thread {config['configurable']['thread_id']!r}"


def listed(names: Iterable[object]) -> str:
    return ", ".join(sorted(map(str, names)))


def _read(graph: Graph, config: RunnableConfig) -> StateSnapshot:
    if getattr(graph, "checkpointer", None) in (None, True, False):
        raise UsageError("Pass a graph made by builder.compile(checkpointer=validated_saver).")
    if not isinstance(config, Mapping) or "thread_id" not in config.get("configurable", {}):
        raise UsageError("Pass a config with a thread id, such as the thread_config fixture.")
    return graph.get_state(config)
