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
from .context import fields_to_compare, is_of_context
from .difference import text_of
from .pairing import digest_of
from .reading import Reading, late_imports_in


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
        shown = [
            one for one in capture.first_release if one.kind not in ("skipped", "use", "repeat")
        ]
        parts = [Part(*one[:4]) for one in shown]
        return Fingerprint(capture.digest, tuple(parts), capture.unchecked)
    if is_of_context(capture):
        capture = fields_to_compare(capture, capture, ())[1]
    # By their source, so that the digest does not change once a late import has run.
    reading = Reading(capture, unloaded=late_imports_in(capture))
    parts = [_part(item, reading) for item in reading.counted() if _is_shown(item, reading)]
    return Fingerprint(_digest(reading), tuple(dict.fromkeys(parts)), capture.unchecked)


def _is_shown(item: Item, reading: Reading) -> bool:
    if item.form is Form.LABEL:
        return Fact.TOOL in item.facts or (item.kind == "model" and item.text[:1] not in "{[")
    return (item.is_code or item.form is Form.VALUE) and reading.resolved(item) is item


def _part(item: Item, reading: Reading) -> Part:
    shape = reading.shape(item) if item.is_code else None
    digest = shape.digest if shape else item.portable_digest or item.digest or sha256(item.text)
    return Part(item.kind, item.name, digest, for_display(text_of(item)))


def _digest(reading: Reading) -> str:
    """Number the items in the order in which they are used, and write each with its links."""
    root = reading.capture.root
    found = [(root, False, False)]
    numbers = {found[0]: 0}

    def number_of(item: Item, is_entry: bool, is_handed_over: bool) -> int:
        key = reading.resolved(item), is_entry and item.kind != "reducer", is_handed_over
        if key not in numbers:
            numbers[key] = len(found)
            found.append(key)
        return numbers[key]

    rows: list[object] = []
    for item, is_entry, is_handed_over in found:
        if reading.program.is_ignored(item):
            rows.append(None)
            continue
        shape = reading.shape(item, is_entry, literals=True) if item.is_code else None
        links = shape.links if shape else reading.links(item)
        members = sorted(reading.members(item, is_handed_over).items())
        rows.append(
            [
                shape.digest if shape else digest_of(item),
                [number_of(link.item, False, link.is_handed_over) for link in links],
                [[label, number_of(one.item, item is root, False)] for label, one in members],
            ]
        )
    return sha256(json.dumps(rows))
