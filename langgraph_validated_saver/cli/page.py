"""One thread as a page with no script and no link to anything outside it.

It is built as a tree, so whatever a user wrote can only ever become text.
"""

from __future__ import annotations

from collections.abc import Iterable
from importlib.resources import files
from itertools import groupby, pairwise, product
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from langgraph.constants import START

from .._langgraph.flow import Flow
from ..validation.report import Change, printable
from ..validation.snapshots import is_under
from .drawing import Box, Edge, draw
from .story import Story

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_CAPTIONS = {
    "stale": "stale",
    "doubtful": "may run again",
    "reused": "reused",
    "waiting": "waiting",
    "ahead": "",
}
_DIFF_TAGS = {"  - ": "del", "  + ": "ins"}


def page(story: Story, graph: Any, last: int | None) -> str:
    thread = story.timeline.thread
    html = Element("html", lang="en")
    head, body = SubElement(html, "head"), SubElement(html, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy"}, content=_POLICY)
    SubElement(head, "meta", name="viewport", content="width=device-width")
    _add(head, "title", f"Thread {thread.thread_id[:200]}")
    SubElement(head, "style").text = files(__package__).joinpath("page.css").read_text("ascii")

    header = SubElement(body, "header")
    _add(header, "h1", f"Thread {thread.thread_id}")
    updated = f"{thread.updated_at.astimezone():%Y-%m-%d %H:%M %Z}"
    _add(header, "p", f"{story.standing}, updated {updated}")
    main = SubElement(body, "main")
    drawing, changes = _section(main, "graph", "Graph"), _section(main, "changes", "What changed")
    anchors = _changes(changes, story)
    key = SubElement(drawing, "p", {"class": "key"})
    for state, words in (_CAPTIONS | {"ahead": "not reached"}).items():
        _add(key, "span", words, state).tail = " "
    drawing.append(_graph(story, graph, anchors))
    _timeline(_section(body, "timeline", "Timeline"), story, last)
    return f"<!doctype html>\n{tostring(html, 'ascii', 'html').decode()}\n"


def _add(parent: Element, tag: str, text: str, kind: str = "") -> Element:
    element = SubElement(parent, tag, {"class": kind} if kind else {})
    element.text = printable(text)
    return element


def _section(parent: Element, name: str, title: str) -> Element:
    section = SubElement(parent, "section", id=name)
    _add(section, "h2", title)
    return section


def _changes(section: Element, story: Story) -> dict[str, str]:
    """Adds the diffs, and returns the id of each node's."""
    report, anchors = story.report, dict[str, str]()
    if report is None:
        _add(section, "p", "No graph was given to compare with: add --graph module:name.", "hint")
        return anchors

    def diffs(changes: Iterable[Change], state: str) -> None:
        by_node: dict[str, list[Change]] = {}
        for change in changes:
            by_node.setdefault(change.node, []).append(change)
        for node, own in by_node.items():
            article = SubElement(section, "article", {"class": state}, id=f"change-{len(section)}")
            anchors.setdefault(node, article.attrib["id"])
            _add(article, "h3", node or "state")
            for change in own:
                block = SubElement(article, "pre")
                for line in change.lines(limit=None):
                    _add(block, _DIFF_TAGS.get(line[:4], "span"), line)

    if not report.stale:
        _add(section, "p", "Nothing that this thread's results rest on. It can be resumed.")
    if report.stale and (report.thread_version or report.version):
        made, now = (label or "unlabelled" for label in (report.thread_version, report.version))
        _add(section, "p", f"Made by version {made}; this is version {now}.", "hint")
    if not report.fingerprinted:
        _add(section, "p", "It has no fingerprints, so only its structure was checked.", "hint")
    diffs(report.changes, "stale")
    if report.upcoming:
        _add(section, "h2", "Changed, but not yet run")
        diffs(report.upcoming, "ahead")
    if report.unchecked:
        _add(section, "h2", "Unchecked")
        listing = SubElement(section, "ul")
        for what in report.unchecked:
            _add(listing, "li", what)
    return anchors


def _graph(story: Story, graph: Any, anchors: dict[str, str]) -> Element:
    taken = _ways_taken(story)
    nodes = [START, *(node for edge in sorted(taken) for node in edge)]
    edges, choices = taken, set[Edge]()
    if graph is not None:
        flow, own = Flow(graph), set(graph.nodes) - {START}
        edges = {(a, b) for a, targets in flow.edges.items() for b in targets}
        for a, targets in flow.choices.items():
            # A router that does not say where it may lead gets only the ways that it took.
            is_open = targets >= own and len(own) > 2
            choices |= {(a, b) for b in targets & own if not is_open or (a, b) in taken}
        led_to = {b for _, b in edges | choices}
        choices |= {(a, b) for a, b in taken if b not in led_to or not {a, b} <= set(graph.nodes)}
        nodes = [START, *graph.nodes, *(node for edge in sorted(choices) for node in edge)]

    def box(node: str) -> Box:
        state = story.state_of(node)
        anchor = next((anchors[path] for path in anchors if is_under(path, node)), None)
        waits = any(is_under(path, node) for path in story.timeline.thread.waiting_at)
        notes = [_CAPTIONS[state], "waiting" * (waits and state == "stale")]
        notes.append("gone" * (graph is not None and node not in (START, *graph.nodes)))
        return Box(state, ", ".join(filter(None, notes)), anchor)

    return draw({node: box(node) for node in dict.fromkeys(nodes)}, edges, choices)


def _ways_taken(story: Story) -> set[Edge]:
    """From each node of a step of this run to each node of the next."""
    ran = [e for e in story.timeline.entries if e.in_run and e.kind == "ran" and "/" not in e.node]
    steps = [{entry.node for entry in same} for _, same in groupby(ran, lambda entry: entry.step)]
    waiting = {path.partition("/")[0] for path in story.timeline.thread.waiting_at} - {START}
    # A step that is under way may have finished tasks beside those that wait.
    if ran and ran[-1].checkpoint_id == story.timeline.head:
        waiting |= steps.pop()
    return {edge for pair in pairwise([{START}, *steps, waiting]) for edge in product(*pair)}


def _timeline(section: Element, story: Story, last: int | None) -> None:
    if last and (earlier := len(story.timeline.entries) - last) > 0:
        _add(section, "p", f"{earlier:,} earlier lines are left out; --last 0 shows them.", "hint")
    table = SubElement(section, "table")
    titles = SubElement(table, "tr")
    for title in ("Time", "Step", "What", "Node", "", "Detail"):
        _add(titles, "th", title)
    for line in story.lines(last):
        row = SubElement(table, "tr", {"class": line.mark})
        for text in line:
            _add(row, "td", text)
