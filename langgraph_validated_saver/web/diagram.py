"""A thread's graph as SVG, with each node coloured by where it stands.

It is built as a tree, so a node's name can only ever become text.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby, pairwise, product
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from langgraph.constants import START
from markupsafe import Markup
from rich.cells import cell_len

from .._langgraph.flow import Flow
from ..validation.report import printable
from ..views.formatting import brief
from ..views.story import Story, is_within
from .diffs import by_node
from .layout import Crossing, Edge, GraphLayout, lay_out

# In pixels. Each loop returns in a lane of its own, on the right.
_NODE_HEIGHT = 40
_ROW_HEIGHT = 68
_MARGIN = 16
_LANE = 14
_LETTER = 7.9
_CAPTIONS = {
    "stale": "stale",
    "doubtful": "may run again",
    "reused": "reused",
    "done": "done",
    "waiting": "waiting",
    "failed": "failed",
}


class _Shape(NamedTuple):
    """What to draw. `choices` are the edges that a router may or may not take."""

    nodes: list[str]
    edges: set[Edge]
    choices: set[Edge]


def diagram(story: Story) -> Markup:
    """The story's graph. Where it has none, the way that the run took."""
    shape = _shape(story)
    layout = lay_out({node: _width(node) for node in shape.nodes}, shape.edges | shape.choices)
    width = layout.width + _LANE * len(layout.loops) + 2 * _MARGIN
    height = max(layout.row.values()) * _ROW_HEIGHT + _NODE_HEIGHT + 2 * _MARGIN
    svg = Element("svg", {"role": "group", "aria-label": "The graph", "width": f"{width:.0f}"})
    svg.set("viewBox", f"{-_MARGIN} {-_MARGIN} {width:.0f} {height}")
    tip = {"viewBox": "0 0 8 8", "refX": "8", "refY": "4", "markerWidth": "6", "markerHeight": "6"}
    SubElement(SubElement(svg, "marker", tip, id="tip", orient="auto"), "path", d="M0 0L8 4L0 8z")
    paths = {edge: _downward_path(layout, edge) for edge in layout.routes}
    for lane, edge in enumerate(layout.loops, 1):
        paths[edge] = _loop_path(layout, edge, lane)
    for edge, path in paths.items():
        SubElement(svg, "path", {"class": "edge" if edge in shape.edges else "edge choice"}, d=path)
    svg.extend(_box(story, layout, node) for node in shape.nodes)
    return Markup(tostring(svg, "unicode", "html"))


def _shape(story: Story) -> _Shape:
    taken = _edges_taken(story)
    graph = story.graph
    if graph is None:
        return _Shape(_nodes_of([START], taken), taken, set())
    flow = Flow(graph)
    nodes = set(graph.nodes) - {START}
    edges = {(source, target) for source, targets in flow.edges.items() for target in targets}
    choices = set()
    for source, targets in flow.choices.items():
        possible = {(source, target) for target in targets & nodes}
        # A router that does not say where it may lead gets only the ways that it took.
        if targets >= nodes and len(nodes) > 2:
            possible &= taken
        choices |= possible
    # A Command's undeclared `goto`, and the edges of a node that is gone, show only in the run.
    led_to = {target for _, target in edges | choices}
    choices |= {edge for edge in taken if edge[1] not in led_to or edge[0] not in graph.nodes}
    return _Shape(_nodes_of([START, *graph.nodes], choices), edges, choices)


def _nodes_of(first: list[str], edges: Iterable[Edge]) -> list[str]:
    return list(dict.fromkeys([*first, *(node for edge in sorted(edges) for node in edge)]))


def _edges_taken(story: Story) -> set[Edge]:
    """From each node of a step of this run to each node of the next."""
    entries = story.timeline.entries
    ran = [one for one in entries if one.in_run and one.kind == "ran" and "/" not in one.node]
    steps = [{entry.node for entry in same} for _, same in groupby(ran, lambda entry: entry.step)]
    waiting = {path.partition("/")[0] for path in story.thread.waiting_at} - {START}
    # A step that is under way may have finished tasks beside those that wait.
    if ran and ran[-1].checkpoint_id == story.timeline.head:
        waiting |= steps.pop()
    return {edge for pair in pairwise([{START}, *steps, waiting]) for edge in product(*pair)}


def _downward_path(layout: GraphLayout, edge: Edge) -> str:
    gap = _ROW_HEIGHT - _NODE_HEIGHT
    y = layout.row[edge[0]] * _ROW_HEIGHT + _NODE_HEIGHT
    path = f"M{layout.x[edge[0]]:.0f} {y}"
    for upper, lower in pairwise(layout.routes[edge]):
        start, end = layout.x[upper], layout.x[lower]
        path += f"C{start:.0f} {y + gap // 2} {end:.0f} {y + gap // 2} {end:.0f} {y + gap}"
        y += _ROW_HEIGHT
        if isinstance(lower, Crossing):
            path += f"V{y}"
    return path


def _loop_path(layout: GraphLayout, edge: Edge, lane: int) -> str:
    """It leaves and returns between the rows, so that it passes behind no node."""
    source, target = edge
    leaves = layout.x[source] + _width(source) / 3
    returns = layout.x[target] + _width(target) / 3
    bottom = layout.row[source] * _ROW_HEIGHT + _NODE_HEIGHT
    above = layout.row[target] * _ROW_HEIGHT - 14
    side = layout.width + lane * _LANE
    return f"M{leaves:.0f} {bottom}v7H{side:.0f}V{above}H{returns:.0f}v14"


def _box(story: Story, layout: GraphLayout, node: str) -> Element:
    state = story.state_of(node)
    anchor = _anchor(story, node)
    box = Element("a", href=anchor) if anchor else Element("g")
    box.set("class", f"node {state}")
    SubElement(box, "title").text = printable(node)
    middle = layout.x[node]
    top = layout.row[node] * _ROW_HEIGHT
    size = {"width": f"{_width(node):.0f}", "height": str(_NODE_HEIGHT)}
    SubElement(box, "rect", size, x=f"{middle - _width(node) / 2:.0f}", y=str(top), rx="7")
    caption = _caption(story, node, state)
    baseline = top + (18 if caption else 24)
    SubElement(box, "text", x=f"{middle:.0f}", y=str(baseline)).text = _label(node)
    SubElement(box, "text", {"class": "caption"}, x=f"{middle:.0f}", y=str(top + 32)).text = caption
    return box


def _anchor(story: Story, node: str) -> str | None:
    """The address of the node's first diff, as `_changes.html` numbers them."""
    if story.report is None:
        return None
    for prefix, changes in (("change", story.report.changes), ("upcoming", story.report.upcoming)):
        for index, path in enumerate(by_node(changes)):
            if is_within(path, node):
                return f"#{prefix}-{index}"
    return None


def _caption(story: Story, node: str, state: str) -> str:
    words = [_CAPTIONS.get(state)]
    if state == "stale" and story.waits_at(node):
        words.append("waiting")
    if story.graph is not None and node not in (START, *story.graph.nodes):
        words.append("gone")
    return ", ".join(filter(None, words))


def _label(node: str) -> str:
    return "start" if node == START else brief(printable(node), 40)


def _width(node: str) -> float:
    return max(cell_len(_label(node)) * _LETTER + 24, 104)
