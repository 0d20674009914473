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

    from ..saver import ValidatedSaver

    Graph = Pregel[Any, Any, Any, Any]


# The default of `send=`, since None can be a Send's argument.
_NO_SEND: Any = object()


def new_thread_config() -> RunnableConfig:
    """Return the config of a thread that no other test uses."""
    return {"configurable": {"thread_id": f"test-{uuid.uuid4()}"}}


def pause_at(
    graph: Graph,
    config: RunnableConfig,
    node: str,
    state: Mapping[str, Any] | None = None,
    *,
    outputs: Mapping[str, Any] | None = None,
    send: Any = _NO_SEND,
) -> None:
    """Make a new thread that waits before `node`. Nothing runs.

    Args:
        graph: A compiled `StateGraph` with a checkpointer.
        config: Names a thread that has not begun.
        node: The node that is to run next.
        state: Values for any of the state's keys. They pass through the reducers.
        outputs: What earlier nodes returned, by path, for `saver.output` to find. They do not
            enter the state.
        send: Run the node for a `Send` with this argument, which it gets in place of the state.
    """
    from langgraph.constants import START
    from langgraph.types import Command, Send

    from .._langgraph.entry import without_entry_edges

    state, outputs = _mapping("state", state), _mapping("outputs", outputs)
    _check_start(graph, config, node, state, outputs)
    saver = saver_of(graph) if outputs else None  # Without outputs, any checkpointer will do.
    entry: Command[str] = Command(update=state, goto=node if send is _NO_SEND else Send(node, send))
    without_entry_edges(graph, node).update_state(config, entry, as_node=START)
    if saver:
        saver.put_outputs(config["configurable"]["thread_id"], outputs)


def start_at(
    graph: Graph,
    config: RunnableConfig,
    node: str,
    state: Mapping[str, Any] | None = None,
    *,
    outputs: Mapping[str, Any] | None = None,
    send: Any = _NO_SEND,
    **options: Any,
) -> Any:
    """Run a new thread from `node`, and return what `invoke` does.

    The arguments are those of `pause_at`, and `options` go to `invoke`.
    """
    pause_at(graph, config, node, state, outputs=outputs, send=send)
    return graph.invoke(None, config, **options)


async def astart_at(
    graph: Graph,
    config: RunnableConfig,
    node: str,
    state: Mapping[str, Any] | None = None,
    *,
    outputs: Mapping[str, Any] | None = None,
    send: Any = _NO_SEND,
    **options: Any,
) -> Any:
    """`start_at`, for graphs with async nodes."""
    import asyncio

    await asyncio.to_thread(pause_at, graph, config, node, state, outputs=outputs, send=send)
    return await graph.ainvoke(None, config, **options)


def _mapping(name: str, given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise UsageError(f"{name} must be a dict, not a {type(given).__name__}.")
    return dict(given or {})


def _check_start(
    graph: Graph,
    config: RunnableConfig,
    node: str,
    state: Mapping[str, Any],
    outputs: Mapping[str, Any],
) -> None:
    """Refuse a mistyped name. LangGraph would drop it, and the test would go on without it."""
    from langgraph.constants import START
    from langgraph.graph.state import CompiledStateGraph

    existing = _read(graph, config)
    if not isinstance(graph, CompiledStateGraph):
        raise UsageError("Only a compiled StateGraph can be started at a node.")
    nodes = graph.nodes.keys() - {START}
    if node not in nodes:
        raise UsageError(
            f"The graph has no node {node!r}; it has {listed(nodes)}. "
            "To start inside a subgraph, compile that subgraph with the saver."
        )
    for path in outputs:
        if not isinstance(path, str) or not {path, path.partition("/")[0]} & nodes:
            raise UsageError(f"outputs= names {path!r}, but the graph has {listed(nodes)}.")
    keys = set(graph.stream_channels_list)
    unknown = state.keys() - keys
    if unknown:
        raise UsageError(f"The state has no key {listed(unknown)}; it has {listed(keys)}.")
    if existing.created_at is not None:
        raise UsageError(f"{thread_label(config)} has already begun. Use new_thread_config().")


def saver_of(graph: Graph) -> ValidatedSaver:
    """Return the graph's checkpointer, which must be ours."""
    from ..saver import ValidatedSaver

    saver = getattr(graph, "checkpointer", None)
    if not isinstance(saver, ValidatedSaver):
        raise UsageError("Pass a graph made by builder.compile(checkpointer=validated_saver).")
    return saver


def stored_state(graph: Graph, config: RunnableConfig) -> StateSnapshot:
    """Return the thread's state. Raises `ThreadNotFoundError`."""
    snapshot = _read(graph, config)
    # LangGraph shows an unknown thread as finished, on which an assertion could wrongly pass.
    if snapshot.created_at is None:
        raise ThreadNotFoundError(str(config["configurable"]["thread_id"]))
    return snapshot


def thread_label(config: RunnableConfig) -> str:
    """Name the thread at the start of a sentence."""
    return f"Thread {config['configurable']['thread_id']!r}"


def listed(names: Iterable[object]) -> str:
    """Join names for a message, in alphabetical order."""
    return ", ".join(sorted(map(str, names)))


def _read(graph: Graph, config: RunnableConfig) -> StateSnapshot:
    if getattr(graph, "checkpointer", None) in (None, True, False):
        raise UsageError("Pass a graph made by builder.compile(checkpointer=validated_saver).")
    if not isinstance(config, Mapping) or "thread_id" not in config.get("configurable", {}):
        raise UsageError("Pass a config with a thread id, such as the thread_config fixture.")
    return graph.get_state(config)
