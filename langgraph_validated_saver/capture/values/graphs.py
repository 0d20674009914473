"""Describe the parts of a graph around a node: its routes, its input, and graphs inside it."""

from __future__ import annotations

from types import FunctionType, MethodType
from typing import Any, NamedTuple

from langgraph.constants import END

from ..._langgraph import structure
from ..code.references import Role
from ..peek import is_a
from ..schema import INPUT, Item, Sight, When
from .classes import describe_default, describe_member, own_members, when_mentioned
from .data import label_of, scalar
from .schemas import fields_of, is_typed_dict
from .spots import Spot
from .stand_ins import behind_stand_in
from .walk import Walk


def describe_graph(walk: Walk, graph: Any, spot: Spot) -> None:
    """A subgraph that saves checkpoints is judged node by node. Any other is part of this node."""
    if structure.is_checkpointed(graph):
        if all(known is not graph for known in walk.reach.subgraphs):
            walk.reach.subgraphs.append(graph)
        walk.label(spot, "a subgraph")
        return
    for name, node in sorted(graph.nodes.items()):
        at = spot.attribute(name, Role.CALL)
        runnable = structure.runnable_of(node)
        if runnable is not None:
            walk.value(runnable, at.child("body"))
        describe_routes(walk, graph, node, at)
    for key in structure.state_keys(graph):
        if key.reducer is not None:
            walk.value(key.reducer, spot.child("reducers").attribute(key.name, Role.CALL))


def describe_routes(walk: Walk, graph: Any, node: Any, spot: Spot) -> None:
    """Where a node leads: its edges, joins and routers."""
    routes = structure.routes_of(graph, node)
    edges = spot.child("edges").but(kind="edge")
    for target, sides in routes.edges:
        if target in walk.past_idle_nodes:
            _describe_edge(walk, target, sides, edges, When.SHARED)
            target = walk.past_idle_nodes[target]
            if target != END:
                _describe_edge(walk, target, sides, edges).sight = Sight.IDLE_NODES
        else:
            _describe_edge(walk, target, sides, edges)
    for channel, output in sorted(routes.outputs.items()):
        walk.value(output, spot.child("outputs").attribute(channel, Role.CALL))
    for index, router in enumerate(routes.routers):
        at = spot.child(f"router{index}", role=Role.CALL).but(name="router", kind="router")
        walk.value(router.function, at)
        for label, target in router.path_map.items():
            shown = scalar(label) or label_of(label)
            walk.add(edges.child(f"{index}:{shown}").but(name=f"path for {shown}"), target)


def _describe_edge(
    walk: Walk, target: str, sides: tuple[str, ...], edges: Spot, when: When = When.ALWAYS
) -> Item:
    text = f"{target}, once {' and '.join(sides)} have finished" if sides else target
    spot = edges.child(text, when=when).but(name=f"edge to {target}")
    walk.add(spot, text)
    return spot.item


def past_idle_nodes(graph: Any) -> dict[str, str]:
    """Each node that only runs a middleware's empty hook, with the first real node after it.

    An agent has such nodes under OpenTelemetry, whose wrappers make every hook look overridden.
    """
    following = {}
    for name, node in graph.nodes.items():
        hooks = structure.wrapped_callables(node.bound) if "." in name else None
        if hooks and all(is_empty_hook(behind_stand_in(hook)) for hook in hooks):
            routes = structure.routes_of(graph, node)
            if not routes.routers and len(routes.edges) <= 1:
                following[name] = routes.edges[0][0] if routes.edges else END
    for name in following:
        for _ in following:
            following[name] = following.get(following[name], following[name])
    return following


def is_empty_hook(hook: Any) -> bool:
    """Whether it is a hook of a middleware that does not override it."""
    function = hook.__func__ if type(hook) is MethodType else hook
    return type(function) is FunctionType and function.__qualname__.startswith("AgentMiddleware.")


class Input(NamedTuple):
    """What a node or a router is given of the state."""

    # The class of the state object, unless that is a plain dict.
    schema: Any = None
    # The keys that the code reads. None is any.
    reads: frozenset[str] | None = None
    # For a node with an input schema of its own: each key of the state, and whether it gets it.
    view: tuple[tuple[str, bool], ...] = ()

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for inputs that are described alike."""
        return id(self.schema), self.reads if self.schema or self.view else None, self.view


def state_class(schema: Any) -> Any:
    """The schema if the state is an object of it, and otherwise None."""
    return schema if is_a(schema, type) and not is_typed_dict(schema) else None


def describe_input(walk: Walk, given: Input) -> None:
    """What the state's class adds to the input: defaults, computed members and a narrower view.

    A key that only one release has is no change to a node.
    """
    spot = walk.root.child(INPUT).but(name="input")
    for key, is_passed in given.view:
        if given.reads is None or key in given.reads:
            walk.add(spot.attribute(key, when=When.SHARED), "passed" if is_passed else "not passed")
    schema = given.schema
    if schema is None or not walk.owns_class(schema):
        return
    fields, spot = fields_of(schema) or {}, spot.but(name="state")

    def default(name: str, when: When = When.ALWAYS) -> None:
        if not fields[name].required:
            at = spot.child(f"state.{name}", when=When.SHARED).attribute(name, when=when)
            describe_default(walk, schema, name, fields[name], at)

    def member(name: str, when: When) -> None:
        describe_member(walk, schema, spot.child(f"state.{name}", when=When.SHARED), name, when)

    if given.reads is not None:
        for name in sorted(given.reads.intersection(fields)):
            default(name)
        return
    when_mentioned(walk, fields, default, spot, When.NAMED_OR_DUMPED)
    members = set(own_members(walk, schema).others).difference(fields)
    when_mentioned(walk, members, member, spot, When.NAMED)
