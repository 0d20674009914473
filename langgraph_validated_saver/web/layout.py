"""Where the nodes and edges of a graph go, in rows from top to bottom."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

_GAP = 24

Edge = tuple[str, str]


class Crossing(NamedTuple):
    """Where an edge passes through a row. It takes a place there, so it runs behind no node."""

    edge: Edge
    row: int


Place = str | Crossing


@dataclass(frozen=True)
class GraphLayout:
    """A graph in rows.

    Attributes:
        row: The row of each node.
        x: The middle of each node and crossing.
        width: That of the widest row.
        routes: The places that each downward edge goes through, with both its ends.
        loops: The edges that lead back up, the shortest first.
    """

    row: dict[str, int]
    x: dict[Place, float]
    width: float
    routes: dict[Edge, list[Place]]
    loops: list[Edge]


def lay_out(widths: Mapping[str, float], edges: Collection[Edge]) -> GraphLayout:
    """`widths` has each node's width, and begins with the entry."""
    nodes = list(widths)
    loops = _loops(nodes, sorted(edges))
    downward = sorted(set(edges) - loops)
    row = _rows_of(nodes, downward)
    routes: dict[Edge, list[Place]] = {}
    for source, target in downward:
        passed = range(row[source] + 1, row[target])
        crossings = [Crossing((source, target), number) for number in passed]
        routes[source, target] = [source, *crossings, target]
    x, width = _centred(_ordered(row, routes.values()), widths)
    by_length = sorted(loops, key=lambda edge: (row[edge[0]] - row[edge[1]], edge))
    return GraphLayout(row, x, width, routes, by_length)


def _loops(nodes: Sequence[str], edges: Sequence[Edge]) -> set[Edge]:
    """The edges that lead back to a node on the way from the entry, by depth-first search."""
    successors = defaultdict(list)
    for source, target in edges:
        successors[source].append(target)
    loops = set()
    seen = set()
    for root in nodes:
        if root in seen:
            continue
        # The way from the root, with the successors that each node has left.
        trail: dict[str, Iterator[str]] = {root: iter(successors[root])}
        while trail:
            node = next(reversed(trail))
            seen.add(node)
            successor = next(trail[node], None)
            if successor is None:
                del trail[node]
            elif successor in trail:
                loops.add((node, successor))
            elif successor not in seen:
                trail[successor] = iter(successors[successor])
    return loops


def _rows_of(nodes: Sequence[str], downward: Sequence[Edge]) -> dict[str, int]:
    """Each node goes one row below the lowest of those that lead to it."""
    predecessors: dict[str, list[str]] = {node: [] for node in nodes}
    for source, target in downward:
        predecessors[target].append(source)
    row: dict[str, int] = {}
    for node in TopologicalSorter(predecessors).static_order():
        row[node] = max((row[source] + 1 for source in predecessors[node]), default=0)
    return {node: row[node] for node in nodes}


def _ordered(row: Mapping[str, int], routes: Collection[Sequence[Place]]) -> list[list[Place]]:
    """Each place goes under the mean of those that lead to it, which avoids most crossed edges."""
    rows: list[list[Place]] = [[] for _ in range(max(row.values()) + 1)]
    above: dict[Place, list[Place]] = defaultdict(list)
    for route in routes:
        for upper, lower in pairwise(route):
            above[lower].append(upper)
            if isinstance(lower, Crossing):
                rows[lower.row].append(lower)
    for node, number in row.items():
        rows[number].append(node)
    offset: dict[Place, float] = {}
    for places in rows:
        places.sort(key=lambda place: fmean([offset[upper] for upper in above[place]] or [0]))
        offset.update((place, index - len(places) / 2) for index, place in enumerate(places))
    return rows


def _centred(
    rows: Sequence[Sequence[Place]], widths: Mapping[str, float]
) -> tuple[dict[Place, float], float]:
    """The middle of each place, with the rows centred, and the width of the widest row."""

    def width_of(place: Place) -> float:
        return 0 if isinstance(place, Crossing) else widths[place]

    row_widths = [sum(width_of(place) + _GAP for place in row) - _GAP for row in rows]
    widest = max(row_widths)
    x: dict[Place, float] = {}
    for row, row_width in zip(rows, row_widths, strict=True):
        left = (widest - row_width) / 2
        for place in row:
            x[place] = left + width_of(place) / 2
            left += width_of(place) + _GAP
    return x, widest
