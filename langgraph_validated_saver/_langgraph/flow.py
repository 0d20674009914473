"""Where a graph can go from a node, as far as its edges, routers and annotations tell."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from langgraph.constants import END, START
from langgraph.graph._branch import BranchSpec

from .structure import routes_of


class Flow:
    """`taken` adds the ways that were seen, since a Command's `goto` need not be declared."""

    def __init__(self, graph: Any, taken: Mapping[str, Iterable[str]] | None = None) -> None:
        self._nodes = set(graph.nodes) - {START}
        self.edges = {
            name: {target for target, _ in routes_of(graph, node).edges} & self._nodes
            for name, node in graph.nodes.items()
        }
        self.choices = {name: self._choices(graph, name) for name in graph.nodes}
        self._next = {
            name: (self.edges[name] | self.choices[name] | {*(taken or {}).get(name, ())})
            & self._nodes
            for name in graph.nodes
        }
        self._after: dict[str, frozenset[str]] = {}

    def _choices(self, graph: Any, name: str) -> set[str]:
        spec = getattr(getattr(graph, "builder", None), "nodes", {}).get(name)
        found = set(getattr(spec, "ends", None) or ())
        for writer in graph.nodes[name].writers:
            branch = getattr(getattr(writer, "func", None), "__self__", None)
            if isinstance(branch, BranchSpec):
                found |= set(branch.ends.values()) if branch.ends else self._nodes
        if handler := graph.nodes[name].error_handler_node:
            found.add(handler)
        return found - {END}

    def after(self, node: str) -> frozenset[str]:
        """Every node that can run after this one."""
        if node not in self._after:
            found: set[str] = set()
            todo = [node]
            while todo:
                new = self._next.get(todo.pop(), set()) - found
                found |= new
                todo += new
            self._after[node] = frozenset(found)
        return self._after[node]
