"""A graph as SVG, top to bottom. Loops return along the right-hand side."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

from rich.cells import cell_len

from ..validation.report import printable

_HEIGHT, _ROW, _GAP, _MARGIN, _LANE = 40, 76, 24, 16, 14
_LETTER, _LONGEST_LABEL = 7.9, 32

Edge = tuple[str, str]
# A node, or the place where an edge passes through a row: the edge and the row.
Spot = str | tuple[Edge, int]


class Box(NamedTuple):
    # Its class in the style sheet, and the words under its name.
    state: str
    caption: str
    # The id of the element that says more of it.
    anchor: str | None = None


def draw(boxes: Mapping[str, Box], edges: Collection[Edge], choices: Collection[Edge]) -> Element:
    """The first box is the entry. `choices` are the edges that a router may or may not take."""
    every = sorted({*edges, *choices})
    loops = _loops(list(boxes), every)
    forward = [edge for edge in every if edge not in loops]
    rank = _ranks(list(boxes), forward)
    ways: dict[Edge, list[Spot]] = {
        (a, b): [a, *(((a, b), row) for row in range(rank[a] + 1, rank[b])), b] for a, b in forward
    }
    x, right = _across(_rows(rank, list(ways.values())))
    width, height = (
        right + _LANE * (len(loops) + 1),
        max(rank.values()) * _ROW + _HEIGHT + 2 * _MARGIN,
    )
    svg = Element("svg", viewBox=f"0 0 {width:.0f} {height}", width=f"{width:.0f}", role="group")
    svg.set("aria-label", "The graph")
    tip = {"viewBox": "0 0 8 8", "refX": "8", "refY": "4", "markerWidth": "6", "markerHeight": "6"}
    SubElement(SubElement(svg, "marker", tip, id="tip", orient="auto"), "path", d="M0 0L8 4L0 8z")

    def top(node: str) -> int:
        return _MARGIN + rank[node] * _ROW

    def line(edge: Edge, path: str) -> None:
        SubElement(svg, "path", {"class": "edge" if edge in edges else "edge choice"}, d=path)

    for edge, way in ways.items():
        y, path = top(edge[0]) + _HEIGHT, f"M{x[edge[0]]:.0f} {top(edge[0]) + _HEIGHT}"
        for a, b in pairwise(way):
            middle, end = y + (_ROW - _HEIGHT) // 2, y + _ROW - _HEIGHT
            path += f"C{x[a]:.0f} {middle} {x[b]:.0f} {middle} {x[b]:.0f} {end}"
            y += _ROW
            path += "" if isinstance(b, str) else f"V{y}"
        line(edge, path)
    for lane, (a, b) in enumerate(sorted(loops, key=lambda e: (rank[e[0]] - rank[e[1]], e)), 1):
        # Between the rows, so that it passes behind no other node.
        out, back, side = x[a] + _width(a) / 3, x[b] + _width(b) / 3, right + lane * _LANE
        bottom = top(a) + _HEIGHT
        line((a, b), f"M{out:.0f} {bottom}v7H{side:.0f}V{top(b) - 14}H{back:.0f}v14")
    for name, box in boxes.items():
        svg.append(_box(name, box, x[name], top(name)))
    return svg


def _box(name: str, box: Box, middle: float, top: int) -> Element:
    group = Element("a", href=f"#{box.anchor}") if box.anchor else Element("g")
    group.set("class", f"node {box.state}")
    SubElement(group, "title").text = printable(name)
    size = {"width": f"{_width(name):.0f}", "height": str(_HEIGHT)}
    SubElement(group, "rect", size, x=f"{middle - _width(name) / 2:.0f}", y=str(top), rx="7")
    baseline = top + (18 if box.caption else 24)
    SubElement(group, "text", x=f"{middle:.0f}", y=str(baseline)).text = _label(name)
    caption = SubElement(group, "text", {"class": "caption"}, x=f"{middle:.0f}", y=str(top + 32))
    caption.text = box.caption
    return group


def _label(name: str) -> str:
    text = "start" if name == "__start__" else printable(name)
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"


def _width(spot: Spot) -> float:
    return max(cell_len(_label(spot)) * _LETTER + 24, 104) if isinstance(spot, str) else 0


def _loops(nodes: Sequence[str], edges: Sequence[Edge]) -> set[Edge]:
    """The edges that lead back to a node on the way from the entry."""
    following = defaultdict(list)
    for a, b in edges:
        following[a].append(b)
    loops, seen = set(), set()
    for root in nodes:
        trail: dict[str, Iterator[str]] = {} if root in seen else {root: iter(following[root])}
        while trail:
            seen.add(here := next(reversed(trail)))
            if (there := next(trail[here], None)) is None:
                del trail[here]
            elif there in trail:
                loops.add((here, there))
            elif there not in seen:
                trail[there] = iter(following[there])
    return loops


def _ranks(nodes: Sequence[str], forward: Sequence[Edge]) -> dict[str, int]:
    before: dict[str, list[str]] = {node: [] for node in nodes}
    for a, b in forward:
        before[b].append(a)
    rank: dict[str, int] = {}
    for node in TopologicalSorter(before).static_order():
        rank[node] = max((rank[a] + 1 for a in before[node]), default=0)
    return {node: rank[node] for node in nodes}


def _rows(rank: Mapping[str, int], ways: Sequence[Sequence[Spot]]) -> list[list[Spot]]:
    """Each spot goes under the mean of those that lead to it, which avoids most crossings."""
    rows: list[list[Spot]] = [[] for _ in range(max(rank.values()) + 1)]
    above: dict[Spot, list[Spot]] = defaultdict(list)
    for way in ways:
        for a, b in pairwise(way):
            above[b].append(a)
            if not isinstance(b, str):
                rows[b[1]].append(b)
    for node, row in rank.items():
        rows[row].append(node)
    place: dict[Spot, float] = {}
    for spots in rows:
        spots.sort(key=lambda spot: fmean([place[a] for a in above[spot]] or [0]))
        place.update((spot, index - len(spots) / 2) for index, spot in enumerate(spots))
    return rows


def _across(rows: Sequence[Sequence[Spot]]) -> tuple[dict[Spot, float], float]:
    """The middle of each spot, with the rows centred, and the right edge of the widest."""
    widths = [sum(_width(spot) + _GAP for spot in row) - _GAP for row in rows]
    x: dict[Spot, float] = {}
    for row, width in zip(rows, widths, strict=True):
        left = _MARGIN + (max(widths) - width) / 2
        for spot in row:
            x[spot] = left + _width(spot) / 2
            left += _width(spot) + _GAP
    return x, _MARGIN + max(widths)
