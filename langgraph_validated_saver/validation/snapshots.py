"""A graph's fingerprints, in the form in which they are stored and shared between threads."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ..capture.model import ALGORITHM, Fingerprint, GraphPrint, KeyPrint, Part

CONTEXT_PREFIX = b"\xff" * 4
_LEVEL_MARK = re.compile(r"#(?:\d+|built)(?=/)")


def shown(path: str) -> str:
    """A node's path as users write it: without the marks that tell a node's subgraphs apart."""
    return _LEVEL_MARK.sub("", path) if "#" in path else path


def is_under(path: str, node: str) -> bool:
    return path == node or shown(path).startswith(f"{node}/") or shown(path) == node


class Source(NamedTuple):
    """The digests of the snapshots under which a result was made. `ambient` may be empty."""

    graph: bytes
    ambient: bytes

    @property
    def context_shape(self) -> bytes:
        """Equal for contexts that set the same fields, whatever their values."""
        return self.ambient[:8] if self.ambient.startswith(CONTEXT_PREFIX) else self.ambient


@dataclass(frozen=True)
class Snapshot:
    """Context values differ from thread to thread, so they go in a small snapshot of their own."""

    bodies: Mapping[str, Fingerprint]
    routes: Mapping[str, Fingerprint] = field(default_factory=dict)
    keys: Mapping[str, Mapping[str, KeyPrint]] = field(default_factory=dict)
    name: str = ""
    version: str | None = None
    algorithm: int = ALGORITHM

    def digest(self, encrypted: bool) -> bytes:
        # Apart, so that a saver without the key never finds its own graph's row unreadable.
        return self._digests[encrypted]

    @cached_property
    def _digests(self) -> tuple[bytes, bytes]:
        listing = self._as_json(lambda one: [one.digest, one.unchecked]).encode()
        return hashlib.sha256(listing).digest()[:16], hashlib.sha256(b"+" + listing).digest()[:16]

    def encode(self) -> bytes:
        return self._as_json(lambda one: [one.parts, one.unchecked]).encode()

    def _as_json(self, form: Any) -> str:
        fields = self.algorithm, self.version, self.name, self.bodies, self.routes, self.keys
        return json.dumps(
            fields, default=lambda v: form(v) if isinstance(v, Fingerprint) else dict(v)
        )

    @classmethod
    def decode(cls, data: bytes) -> Snapshot:
        algorithm, version, name, bodies, routes, keys = json.loads(data)

        def one(stored: Any) -> Fingerprint:
            return Fingerprint(tuple(Part(*part) for part in stored[0]), tuple(stored[1]))

        return cls(
            {path: one(stored) for path, stored in bodies.items()},
            {path: one(stored) for path, stored in routes.items()},
            {
                prefix: {key: KeyPrint(one(k[0]), *k[1:]) for key, k in level.items()}
                for prefix, level in keys.items()
            },
            *(name, version, algorithm),
        )


NO_AMBIENT = Snapshot({})


def snapshots_of(graph: GraphPrint, version: str | None) -> tuple[Snapshot, Snapshot]:
    """The snapshot of the graph itself, and that of the context values that it names."""
    nodes = graph.nodes
    ambient = {path: node.ambient for path, node in nodes.items() if node.ambient.parts}
    own = Snapshot(
        {path: node.body for path, node in nodes.items()},
        {path: node.routes for path, node in nodes.items()},
        {prefix: level.keys for prefix, level in graph.levels.items()},
        str(graph.levels[""].graph.name),
        version,
    )
    return own, Snapshot(ambient) if ambient else NO_AMBIENT


@dataclass(frozen=True)
class Current:
    """The graph that is at hand."""

    prints: GraphPrint
    snapshot: Snapshot
    ambient: Snapshot
    source: Source

    @property
    def graph(self) -> Any:
        return self.prints.levels[""].graph

    def by_digest(self) -> dict[bytes, Snapshot]:
        both = {self.source.graph: self.snapshot, self.source.ambient: self.ambient}
        return {digest: snapshot for digest, snapshot in both.items() if digest}

    def declared(self, path: str, setting: str) -> Any:
        """A node's own setting, or that of the nearest node around it."""
        while path:
            node = self.prints.nodes.get(path) or self.prints.nodes.get(shown(path + "/")[:-1])
            if node and (value := getattr(node.declaration, setting)) is not None:
                return value
            path = path.rpartition("/")[0]
        return None
