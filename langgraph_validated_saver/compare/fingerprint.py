"""A capture as `ValidatedSaver.fingerprint` shows it: what counts, and one digest for all of it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from ..capture.privacy import for_display, sha256
from ..capture.results import GraphCapture, Level
from ..capture.schema import Capture, Fact, Form, Item
from .code.shape import Shape
from .codebase import Terms
from .context import fields_in_use, is_of_context, with_fields
from .difference import text_of
from .first_release.parts import is_content
from .pairing import is_called_by_langgraph
from .reading import Reading, late_imports_in
from .values import digest_of


class Part(NamedTuple):
    """One named thing that a node depends on, with its SHA-256 and its text for a diff."""

    kind: str
    name: str
    digest: str
    text: str


@dataclass(frozen=True)
class Fingerprint:
    """What counts for a node's body, its routes, its context or a reducer.

    Attributes:
        digest: In hex. It is the same in every process and folder, and a harmless edit mostly
            leaves it so. Another release of this package may give another.
        parts: The code and the values, nearest first.
        unchecked: Notes on what no process can know, such as the content of a remote service.
    """

    digest: str
    parts: tuple[Part, ...] = ()
    unchecked: tuple[str, ...] = ()


@dataclass(frozen=True)
class NodeFingerprint:
    """What counts for one node.

    Attributes:
        body: Its own code, and all that this reaches.
        routes: Its outgoing edges and routers.
        ambient: The `context` fields and `configurable` keys that it names.
    """

    body: Fingerprint
    routes: Fingerprint
    ambient: Fingerprint


class GraphFingerprint:
    """What counts for each node of a graph.

    Attributes:
        capture: What it was made from.
    """

    def __init__(self, capture: GraphCapture) -> None:
        self.capture = capture

    @cached_property
    def nodes(self) -> dict[str, NodeFingerprint]:
        """By each node's path, such as "draft" or "review/check"."""
        return {
            path: NodeFingerprint(*map(fingerprint_of, (node.body, node.routes, node.ambient)))
            for path, node in self.capture.nodes.items()
        }

    @property
    def levels(self) -> Mapping[str, Level]:
        """The graph and its subgraphs, each with its state keys, by the prefix of its paths."""
        return self.capture.levels


@lru_cache(maxsize=256)
def fingerprint_of(capture: Capture) -> Fingerprint:
    """The normalised form of a capture."""
    if capture.first_release is not None:
        parts = [Part(*one[:4]) for one in capture.first_release if is_content(one)]
        return Fingerprint(capture.digest, tuple(parts), capture.unchecked)
    if is_of_context(capture):
        capture = with_fields(capture, fields_in_use(capture, Terms()))
    # By their source, so that the digest does not change once a late import has run.
    reading = Reading(capture, Terms(unloaded=late_imports_in(capture)))
    items = [item for item in reading.counted(capture.root) if _is_shown(item, reading)]
    parts = [_part(item, reading) for item in items]
    return Fingerprint(_digest(reading), tuple(dict.fromkeys(parts)), capture.unchecked)


def _is_shown(item: Item, reading: Reading) -> bool:
    """Code, values, tools and models are. A wrapper that only logs is not."""
    match item.form:
        case Form.FUNCTION | Form.STATEMENT | Form.BYTECODE | Form.VALUE:
            return reading.resolved(item) is item
        case Form.LABEL if item.kind == "model":
            return item.text.isidentifier()
    return Fact.TOOL in item.facts


def _part(item: Item, reading: Reading) -> Part:
    """A value's digest is the one that it had in 0.1.0."""
    shape = reading.shape(item)
    if shape is None:
        digest = item.portable_digest or item.digest or sha256(item.text)
    else:
        digest = shape.digest
    return Part(item.kind, item.name, digest, for_display(text_of(item)))


def _digest(reading: Reading) -> str:
    """Number the items in the order in which they are used, and write each with its links."""
    root = reading.capture.root
    # Each item, with whether LangGraph calls it and whether it is only handed to a library.
    found = [(root, False, False)]
    numbers = {found[0]: 0}

    def number_of(item: Item, is_entry: bool = False, is_handed_over: bool = False) -> int:
        key = reading.resolved(item), is_entry, is_handed_over
        if key not in numbers:
            numbers[key] = len(found)
            found.append(key)
        return numbers[key]

    rows: list[object] = []
    for item, is_entry, is_handed_over in found:
        shape = reading.shape(item, is_entry, literals=True)
        digest, links, _ = shape or Shape(digest_of(item), reading.all_links(item), {})
        rows += [digest, [number_of(one.item, False, one.is_handed_over) for one in links]]
        for label, (inner, _) in sorted(reading.members(item, is_handed_over).items()):
            rows.append([label, number_of(inner, item is root and is_called_by_langgraph(inner))])
    return sha256(json.dumps(rows))
