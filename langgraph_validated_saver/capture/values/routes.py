"""Describe where a node leads: its edges, joins and routers."""

from __future__ import annotations

from typing import Any

from ..._langgraph import structure
from ..code.references import Role
from ..parts import Spot
from .data import label_of, scalar
from .walk import Walk


def describe_routes(walk: Walk, graph: Any, node: Any, spot: Spot) -> None:
    routes = structure.routes_of(graph, node)
    edges = spot.child("edges").but(kind="edge")
    for target, sides in routes.edges:
        text = f"{target}, once {' and '.join(sides)} have finished" if sides else target
        walk.add(edges.child(text).but(name=f"edge to {target}"), text)
    for channel, output in sorted(routes.outputs.items()):
        walk.value(output, spot.child("outputs").attribute(channel, Role.CALL))
    for index, router in enumerate(routes.routers):
        at = spot.child(f"router{index}", role=Role.CALL).but(name="router", kind="router")
        walk.value(router.function, at)
        for label, target in router.path_map.items():
            shown = scalar(label) or label_of(label)
            walk.add(edges.child(f"{index}:{shown}").but(name=f"path for {shown}"), target)
