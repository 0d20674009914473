"""How a compiled graph is put together: nodes, edges, routers, channels, tasks and tool nodes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from langgraph._internal._constants import PREVIOUS, TASKS
from langgraph._internal._runnable import RunnableCallable, RunnableSeq
from langgraph.channels.base import BaseChannel
from langgraph.channels.last_value import LastValue
from langgraph.constants import END, START
from langgraph.func import _TaskFunction
from langgraph.graph._branch import BranchSpec
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt.tool_node import ToolNode
from langgraph.pregel import Pregel
from langgraph.pregel._read import DEFAULT_BOUND, PregelNode
from langgraph.pregel._write import PASSTHROUGH, ChannelWrite, ChannelWriteEntry

_EDGE, _JOIN = "branch:to:", "join:"
_MEMO = "_validated_saver_memo"


def _is_a(value: object, cls: type) -> bool:
    # `isinstance` would ask the user's object for its `__class__`.
    return type.__subclasscheck__(cls, type(value))


def is_graph(value: object) -> bool:
    """Whether it is a compiled graph, or an `@entrypoint`."""
    return _is_a(value, Pregel)


def is_checkpointed(graph: Any) -> bool:
    """Whether the graph, run inside a node, saves checkpoints of its own."""
    return graph.checkpointer is not False


def task_of(value: Any) -> tuple[str, Any] | None:
    """The name under which a `@task` runs, and its function."""
    if not _is_a(value, _TaskFunction):
        return None
    function = value.func
    name = vars(value).get("__name__")
    if name is None:
        name = getattr(getattr(function, "func", None), "__name__", type(function).__name__)
    return str(name), function


def is_tool_node(value: object) -> bool:
    """Whether it is a `ToolNode`."""
    return _is_a(value, ToolNode)


def tool_node_parts(node: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """A `ToolNode`'s tools by name, and the settings that shape its results."""
    held = vars(node)
    names = "handle_tool_errors", "messages_key", "wrap_tool_call", "awrap_tool_call"
    return held["_tools_by_name"], {name: held.get(f"_{name}") for name in names}


def wrapped_callables(value: Any) -> list[Any] | None:
    """The user's callables inside one of LangGraph's own runnables, or None for anything else."""
    if type(value) is RunnableSeq:
        return list(value.steps)
    if type(value) is not RunnableCallable:
        return None
    # LangGraph gives a sync function an async twin that only runs it in a thread.
    if type(value.afunc) is partial and any(last is value.func for last in value.afunc.args[-1:]):
        return [value.func]
    return [function for function in (value.func, value.afunc) if function is not None]


def runnable_of(node: PregelNode) -> Any:
    """What the node runs, or None if it only passes its input on."""
    return None if node.bound is DEFAULT_BOUND else node.bound


class Router(NamedTuple):
    """One conditional edge."""

    function: Any
    # The labels that lead to a node of another name.
    path_map: dict[Any, str]


class Routes(NamedTuple):
    """All that decides where a run goes after a node."""

    # Each target, with all the nodes that it waits for if it is a join.
    edges: list[tuple[str, tuple[str, ...]]]
    routers: list[Router]
    # What a hand-made Pregel node writes besides: constants and mappers, by channel.
    outputs: dict[str, Any]


def routes_of(graph: Any, node: PregelNode) -> Routes:
    """Read from the compiled node, since the builder can be changed after `compile`."""
    routes = Routes([], [], {})
    for writer in node.writers:
        branch = getattr(getattr(writer, "func", None), "__self__", None)
        if type(branch) is BranchSpec:
            ends = (branch.ends or {}).items()
            routes.routers.append(Router(branch.path, {k: end for k, end in ends if k != end}))
        elif isinstance(writer, ChannelWrite):
            for entry in writer.writes:
                if isinstance(entry, ChannelWriteEntry):
                    _add_write(graph, entry, routes)
    routes.edges.sort()
    return routes


def _add_write(graph: Any, entry: ChannelWriteEntry, routes: Routes) -> None:
    """Add one of a node's fixed writes to its routes: an edge, a join or an output."""
    channel = entry.channel
    if channel.startswith(_EDGE):
        routes.edges.append((channel.removeprefix(_EDGE), ()))
    elif channel.startswith(_JOIN) and hasattr(graph.channels.get(channel), "names"):
        sides = tuple(sorted(graph.channels[channel].names))
        routes.edges.append((channel.rpartition(":")[2], sides))
    elif channel not in (END, PREVIOUS):
        routes.edges.append((channel, ()))
        if entry.mapper is not None or entry.value is not PASSTHROUGH:
            routes.outputs[channel] = entry.mapper or entry.value


def is_state_graph(graph: Any) -> bool:
    """Whether it was compiled from a `StateGraph`."""
    return _is_a(graph, CompiledStateGraph)


def schemas_of(graph: Any) -> list[Any]:
    """The classes that describe the graph's state, the main one first."""
    if not is_state_graph(graph):
        return []
    return list(dict.fromkeys([graph.builder.state_schema, *graph.builder.schemas]))


def input_of(graph: Any, name: str) -> tuple[Any, tuple[tuple[str, bool], ...]]:
    """A node's input schema. If that is its own, also each state key and whether it gets it."""
    spec = graph.builder.nodes.get(name) if is_state_graph(graph) else None
    if spec is None:
        return None, ()
    if spec.input_schema is graph.builder.state_schema:
        return spec.input_schema, ()
    passed = graph.builder.schemas.get(spec.input_schema, ())
    return spec.input_schema, tuple((key, key in passed) for key in sorted(graph.builder.channels))


class StateKey(NamedTuple):
    """One key of a graph's state."""

    name: str
    type: Any
    # The channel's class and reducer; None for a key that simply keeps its last value.
    channel: type | None
    reducer: Any
    starts_filled: bool


def state_keys(graph: Any) -> Iterator[StateKey]:
    """Yield the keys of the graph's state, without LangGraph's own channels."""
    for name, channel in graph.channels.items():
        internal = name in (START, END, PREVIOUS, TASKS) or name.startswith((_EDGE, _JOIN))
        if internal or not isinstance(channel, BaseChannel):
            continue
        reducer = getattr(channel, "operator", None) or getattr(channel, "reducer", None)
        kind = None if type(channel) is LastValue else type(channel)
        yield StateKey(name, getattr(channel, "typ", Any), kind, reducer, channel.is_available())


class Memo(dict[Any, Any]):
    """A cache that lives as long as a graph does, and is left behind when that is copied."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()

    def __repr__(self) -> str:
        return "Memo()"


def memo_of(graph: Any) -> Memo:
    """A cache that the graph owns, shared with its `with_config` copies.

    What is cached refers back to the graph, so a weak dictionary would never let go of it.
    `Pregel.copy` and `PregelNode.copy` pass every attribute to a constructor, which leaves a
    writer, made anew by each `compile`, as the place for it.
    """
    for node in graph.nodes.values():
        for writer in node.writers:
            if type(writer) is ChannelWrite:
                held = vars(writer)
                memo: Memo = held[_MEMO] if _MEMO in held else held.setdefault(_MEMO, Memo())
                return memo
    return Memo()
