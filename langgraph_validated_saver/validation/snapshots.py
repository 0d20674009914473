"""A graph's captures, in the form in which they are stored and shared between threads."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ..capture import ALGORITHM, Capture, GraphCapture, KeyCapture
from ..compare import fingerprint_of

# A stored capture's key says what it is, so that each kind is one range of the table's index:
#   a graph's:   12 bytes for its code, 4 for the release's label
#   a context's: CONTEXT_PREFIX, 4 bytes for its shape, 12 for its values
#   a file's:    FILE_PREFIX, 12 bytes for its name and text
# The keys of 0.1.0 are 16 bytes with no structure, for graphs and contexts alike.
FILE_PREFIX = b"\xff\xff\xff\xfe"
CONTEXT_PREFIX = b"\xff\xff\xff\xff"
CODE_BYTES = 12
SHAPE_BYTES = len(CONTEXT_PREFIX) + 4
_LEVEL_MARK = re.compile(r"#(?:\d+|built)(?=/)")


def shown(path: str) -> str:
    """A node's path as users write it: without the marks that tell a node's subgraphs apart."""
    return _LEVEL_MARK.sub("", path) if "#" in path else path


def is_under(path: str, node: str) -> bool:
    """Whether `path` is the node that a user has named, or lies inside it."""
    return node in (path, shown(path)) or shown(path).startswith(f"{node}/")


class Source(NamedTuple):
    """The code and the context under which a result was made, as the keys of their captures."""

    graph: bytes
    # Empty if no node reads `context` or `configurable`.
    ambient: bytes

    @property
    def code(self) -> bytes:
        """Equal for the same code under any `version=` label."""
        return self.graph[:CODE_BYTES]

    @property
    def context_shape(self) -> bytes:
        """Equal for contexts that set the same fields, whatever their values."""
        if self.ambient.startswith(CONTEXT_PREFIX):
            return self.ambient[:SHAPE_BYTES]
        return self.ambient


class NodeForm(NamedTuple):
    """What one node is in one release. A reducer is a form with no routes."""

    body: Capture
    routes: Capture
    algorithm: int = ALGORITHM


@dataclass(frozen=True)
class Snapshot:
    """The stored captures of a graph, or of the context values that its nodes read.

    Context values differ from thread to thread, so they are stored apart, and have only `bodies`.

    Attributes:
        bodies, routes: Each node's, by path.
        keys: The state keys of the graph and of each subgraph, by prefix.
        name: The graph's name.
        version: The saver's `version=`.
        algorithm: The format of the captures.
        defaults: For each node that reads the context, the defaults of the fields that it names.
        migrations: Whether each of the saver's migrations converts values, by its name.
        tools: The names of each node's tools and subagents. None where none is listed, as in 0.1.0.
    """

    bodies: Mapping[str, Capture]
    routes: Mapping[str, Capture] = field(default_factory=dict)
    keys: Mapping[str, Mapping[str, KeyCapture]] = field(default_factory=dict)
    name: str = ""
    version: str | None = None
    algorithm: int = ALGORITHM
    defaults: Mapping[str, Capture] = field(default_factory=dict)
    migrations: Mapping[str, bool] = field(default_factory=dict)
    tools: Mapping[str, list[str]] | None = None

    @property
    def is_of_graph(self) -> bool:
        """False for a context's."""
        return bool(self.keys)

    @property
    def is_foreign(self) -> bool:
        """Whether a later release of this package made it, so that it cannot be compared."""
        return self.algorithm > ALGORITHM

    def body(self, path: str) -> Capture:
        """A node's body, which is empty if there is no such node."""
        return self.bodies.get(path) or _EMPTY

    def form(self, path: str) -> NodeForm | None:
        """The form of a node, or of the reducer that `reducer_path` names."""
        return self.forms.get(path)

    @cached_property
    def forms(self) -> Mapping[str, NodeForm]:
        """Every node's form and every state key's, by path."""
        found = {
            path: NodeForm(body, self.routes.get(path, _EMPTY), self.algorithm)
            for path, body in self.bodies.items()
        }
        for prefix, keys in self.keys.items():
            for name, key in keys.items():
                found[reducer_path(prefix, name)] = NodeForm(key.reducer, _EMPTY, self.algorithm)
        return found

    @cached_property
    def tool_paths(self) -> list[str]:
        """The path of each tool and subagent, such as "tools/refund"."""
        tools = self.tools
        if tools is None:
            tools = {
                path: [part.name for part in fingerprint_of(body).parts if part.kind == "tool"]
                for path, body in self.bodies.items()
                if path.rpartition("/")[2] == "tools"
            }
        return [f"{shown(path)}/{name}" for path, names in tools.items() for name in names]

    def paths(self) -> set[str]:
        """The paths of its nodes and tools, as users write them."""
        return {*map(shown, self.bodies), *self.tool_paths}

    def tools_lost_to(self, later: Snapshot, prefix: str) -> dict[str, str]:
        """The paths, by name, of one graph's or subgraph's tools that a later release lacks."""

        def by_name(snapshot: Snapshot) -> dict[str, str]:
            own = (path for path in snapshot.tool_paths if path.startswith(shown(prefix)))
            return {path.rpartition("/")[2]: path for path in own}

        kept = by_name(later)
        return {name: path for name, path in by_name(self).items() if name not in kept}

    def digest(self, encrypted: bool) -> bytes:
        """Its key. An encrypting saver's differs, so that none finds its own row unreadable."""
        return self._digests[encrypted]

    @cached_property
    def _digests(self) -> tuple[bytes, bytes]:
        listing = self._as_json(None, lambda capture: [capture.digest, capture.unchecked])
        contents = _hash(listing, CODE_BYTES), _hash(f"+{listing}", CODE_BYTES)
        if self.is_of_graph:
            label = _hash(json.dumps(self.version), 4)
            return contents[0] + label, contents[1] + label
        shapes = {path: _context_shape(capture) for path, capture in self.bodies.items()}
        start = CONTEXT_PREFIX + _hash(json.dumps(shapes), 4)
        return start + contents[0], start + contents[1]

    def encode(self) -> bytes:
        """The bytes to store."""
        return self._as_json(self.version, lambda capture: capture.to_json()).encode()

    def _as_json(self, version: str | None, written: Callable[[Capture], Any]) -> str:
        keys = {
            prefix: {name: [written(k.reducer), k.type, k.required] for name, k in level.items()}
            for prefix, level in self.keys.items()
        }
        bodies = {path: written(capture) for path, capture in self.bodies.items()}
        routes = {path: written(capture) for path, capture in self.routes.items()}
        defaults = {path: written(capture) for path, capture in self.defaults.items()}
        fields = [self.algorithm, version, self.name, bodies, routes, keys]
        return json.dumps([*fields, defaults, self.migrations, self.tools])

    @classmethod
    def decode(cls, data: bytes) -> Snapshot:
        """The inverse of `encode`. Of a foreign one, only what every format begins with is read."""
        algorithm, version, name, *rest = json.loads(data)
        if algorithm > ALGORITHM:
            return cls({}, name=name, version=version, algorithm=algorithm)
        bodies, routes, keys, *added = rest
        defaults, migrations, tools = added or ({}, {}, None)  # 0.1.0 stored none of these.
        return cls(
            bodies={path: Capture.from_json(stored) for path, stored in bodies.items()},
            routes={path: Capture.from_json(stored) for path, stored in routes.items()},
            keys={prefix: _keys_from_json(level) for prefix, level in keys.items()},
            name=name,
            version=version,
            algorithm=algorithm,
            defaults={path: Capture.from_json(stored) for path, stored in defaults.items()},
            migrations=migrations,
            tools=tools,
        )


_EMPTY = Capture()
NO_AMBIENT = Snapshot({})


def reducer_path(prefix: str, key: str) -> str:
    """What a state key's reducer is called in reports and in `accept_change`."""
    return f"{prefix}reducer of {key}"


def _keys_from_json(level: Mapping[str, Any]) -> dict[str, KeyCapture]:
    return {
        name: KeyCapture(Capture.from_json(reducer), type_, required)
        for name, (reducer, type_, required) in level.items()
    }


def _context_shape(capture: Capture) -> list[Any]:
    """Which fields the caller chose, and whether the others are defaults of a context or absent."""
    members = capture.root.members.items()
    return [sorted(capture.fields), sorted((name, member.when) for name, member in members)]


def _hash(text: str, size: int) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:size]


def snapshots_of(
    graph: GraphCapture, version: str | None, migrations: Mapping[str, bool]
) -> tuple[Snapshot, Snapshot]:
    """The stored form of the graph itself, and that of the context values that its nodes read."""
    own = Snapshot(
        bodies={path: node.body for path, node in graph.nodes.items()},
        routes={path: node.routes for path, node in graph.nodes.items()},
        keys={prefix: level.keys for prefix, level in graph.levels.items()},
        name=str(graph.levels[""].graph.name),
        version=version,
        defaults={
            p: node.defaults for p, node in graph.nodes.items() if not node.defaults.is_empty
        },
        migrations=migrations,
        tools={path: sorted(node.tools) for path, node in graph.nodes.items() if node.tools}
        or None,
    )
    read = {path: node.ambient for path, node in graph.nodes.items() if not node.ambient.is_empty}
    return own, Snapshot(read) if read else NO_AMBIENT


@dataclass(frozen=True)
class Current:
    """The graph that is at hand, under the caller's context.

    Attributes:
        captures: Its live captures.
        snapshot, ambient: The stored forms of the graph and of the context.
        source: The keys of those two.
    """

    captures: GraphCapture
    snapshot: Snapshot
    ambient: Snapshot
    source: Source

    @property
    def graph(self) -> Any:
        """The compiled graph."""
        return self.captures.levels[""].graph

    def by_digest(self) -> dict[bytes, Snapshot]:
        """What has to be stored with a thread that this graph writes to, by key."""
        both = {self.source.graph: self.snapshot, self.source.ambient: self.ambient}
        return {digest: snapshot for digest, snapshot in both.items() if digest}

    def declared(self, path: str, setting: str) -> Any:
        """A setting of `declare` for a node or a tool, or else for the nearest node around it."""
        while path:
            outer, _, name = path.rpartition("/")
            owner = self._node(outer)
            found = self._node(path) or (owner and owner.tools.get(name))
            if found and (value := getattr(found.declaration, setting)) is not None:
                return value
            path = outer
        return None

    def _node(self, path: str) -> Any:
        nodes = self.captures.nodes
        return nodes.get(path) or nodes.get(shown(f"{path}/")[:-1])
