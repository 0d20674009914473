"""Entering a graph at a node of one's choice."""

from __future__ import annotations

from typing import Any

from langgraph.constants import START
from langgraph.pregel import Pregel


def without_entry_edges(graph: Pregel[Any, Any, Any, Any], node: str) -> Pregel[Any, Any, Any, Any]:
    """A copy on which `update_state(Command(update, goto), as_node=START)` does only that.

    A node's first writer applies an update and a `goto`; the others follow its edges. The one of
    `START` itself will not do, as it drops the keys that are not in the input schema.
    """
    start = graph.nodes[START].copy({})
    # An edit runs `flat_writers`. Fingerprints read `writers`, and so still see the real graph.
    start.flat_writers = graph.nodes[node].writers[:1]
    return graph.copy({"nodes": {**graph.nodes, START: start}})
