"""Where a graph can go from a node, as far as its edges, routers and annotations tell."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from langgraph.constants import END, START
from langgraph.graph._branch import BranchSpec

from .structure import routes_of


class Flow:
    """Which nodes of a compiled graph can follow which.

    Args:
        graph: The compiled graph.
        taken: For a node, the nodes that it was seen to lead to. A Command's `goto` need not be
            declared, so the graph alone may not show them.

    Attributes:
        edges: For each node, the nodes that always follow it.
        choices: For each node, the nodes that a router, a `goto` or an error may lead to.
    """

    def __init__(self, graph: Any, taken: Mapping[str, Iterable[str]] | None = None) -> None:
        taken = taken or {}
        self._nodes = set(graph.nodes) - {START}
        self.edges: dict[str, set[str]] = {}
        self.choices: dict[str, set[str]] = {}
        self._successors: dict[str, set[str]] = {}
        self._reachable: dict[str, frozenset[str]] = {}
        for name, node in graph.nodes.items():
            self.edges[name] = {target for target, _ in routes_of(graph, node).edges} & self._nodes
            self.choices[name] = self._choices(graph, name)
            successors = self.edges[name] | self.choices[name] | set(taken.get(name, ()))
            self._successors[name] = successors & self._nodes

    def after(self, node: str) -> frozenset[str]:
        """Every node that can run after this one."""
        if node not in self._reachable:
            found: set[str] = set()
            unvisited = [node]
            while unvisited:
                new = self._successors.get(unvisited.pop(), set()) - found
                found |= new
                unvisited += new
            self._reachable[node] = frozenset(found)
        return self._reachable[node]

    def _choices(self, graph: Any, name: str) -> set[str]:
        node = graph.nodes[name]
        found = _declared_destinations(graph, name)
        for writer in node.writers:
            # A router's writer runs a method of its BranchSpec.
            branch = getattr(getattr(writer, "func", None), "__self__", None)
            if not isinstance(branch, BranchSpec):
                continue
            if branch.ends:
                found |= set(branch.ends.values())
            else:  # It has no path map and no annotation, so it may choose any node.
                found |= self._nodes
        if node.error_handler_node:
            found.add(node.error_handler_node)
        return found - {END}


def _declared_destinations(graph: Any, name: str) -> set[str]:
    """The targets that `destinations=` or a `Command[Literal[...]]` annotation gives a node."""
    builder = getattr(graph, "builder", None)  # Only a StateGraph has one.
    if builder is None or name not in builder.nodes:
        return set()
    return set(builder.nodes[name].ends or ())
