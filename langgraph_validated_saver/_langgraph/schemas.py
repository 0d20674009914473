"""What a compiled graph expects of the values in its channels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

from langgraph.channels.delta import DeltaChannel
from langgraph.channels.last_value import LastValueAfterFinish
from langgraph.channels.named_barrier_value import NamedBarrierValueAfterFinish
from pydantic import BaseModel

from .names import BRANCH, DeltaSnapshot, join_arrivals, was_deferred


def expected_type(graph: Any, key: str) -> tuple[Any, bool]:
    """A state key's type, and whether LangGraph enforces it, as it does for a pydantic state."""
    for schema in getattr(getattr(graph, "builder", None), "schemas", ()):
        is_model = isinstance(schema, type) and issubclass(schema, BaseModel)
        if is_model and key in schema.model_fields:
            field = schema.model_fields[key]
            # The rest of a field's metadata is its reducer.
            limits = [item for item in field.metadata if not callable(item)]
            return Annotated[field.annotation, None, *limits], True
    return graph.channels[key].ValueType, False


def is_deferred(graph: Any, channel: str) -> bool:
    """Whether the channel triggers a node that was added with `defer=True`."""
    return isinstance(graph.channels[channel], LastValueAfterFinish | NamedBarrierValueAfterFinish)


def is_legacy_trigger(graph: Any, checkpoint: Mapping[str, Any], channel: str) -> bool:
    """Whether it is a trigger by its name before format 3, which LangGraph converts on loading."""
    return checkpoint["v"] < 3 and channel.rpartition(":")[2] in graph.nodes


def trigger_value(graph: Any, channel: str, stored: Any, arrivals: set[str] | None = None) -> Any:
    """What `channel` must hold to stand for a trigger that was stored as `stored`.

    The two differ when a node has become deferred, or has ceased to be. For a join, `arrivals`
    replaces the stored sides that have finished.
    """
    is_edge = channel.startswith(BRANCH)
    value = None
    if not is_edge:
        value = arrivals or join_arrivals(stored)
    if not is_deferred(graph, channel):
        return value
    # The flag says that the rest of the run has finished.
    if was_deferred(stored):
        return value, stored[1]
    return value, is_edge


def as_stored(graph: Any, key: str, value: Any) -> Any:
    """A state key's whole value, in the form in which a checkpoint holds it."""
    if isinstance(graph.channels[key], DeltaChannel):
        return DeltaSnapshot(value)
    return value


def same_graph(one: Any, other: Any) -> bool:
    """Whether one is the other, or a copy such as `with_config` makes."""
    if one is other:
        return True
    nodes = one.nodes
    return nodes.keys() == other.nodes.keys() and all(nodes[n] is other.nodes[n] for n in nodes)
