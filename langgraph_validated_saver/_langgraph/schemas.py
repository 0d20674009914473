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
        if is_model and (field := schema.model_fields.get(key)):
            limits = [item for item in field.metadata if not callable(item)]
            return Annotated[field.annotation, None, *limits], True
    return graph.channels[key].ValueType, False


def is_deferred(graph: Any, channel: str) -> bool:
    return isinstance(graph.channels[channel], LastValueAfterFinish | NamedBarrierValueAfterFinish)


def is_legacy_trigger(graph: Any, checkpoint: Mapping[str, Any], channel: str) -> bool:
    """Before format 3, triggers had other names. LangGraph converts them as it loads."""
    return checkpoint["v"] < 3 and channel.rpartition(":")[2] in graph.nodes


def trigger_value(graph: Any, channel: str, stored: Any, arrivals: set[str] | None = None) -> Any:
    """What `channel` must hold to stand for a trigger that was stored as `stored`."""
    plain = None if channel.startswith(BRANCH) else arrivals or join_arrivals(stored)
    if not is_deferred(graph, channel):
        return plain
    return plain, stored[1] if was_deferred(stored) else plain is None


def as_stored(graph: Any, key: str, value: Any) -> Any:
    return DeltaSnapshot(value) if isinstance(graph.channels[key], DeltaChannel) else value


def same_graph(one: Any, other: Any) -> bool:
    """Whether one is the other, or a copy such as `with_config` makes."""
    if one is other:
        return True
    nodes = one.nodes
    return nodes.keys() == other.nodes.keys() and all(nodes[n] is other.nodes[n] for n in nodes)
