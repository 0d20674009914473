"""What a fingerprint is. `Part`, `Fingerprint` and `KeyPrint` are stored with users' threads."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar

# Raise this whenever an unchanged program would get other parts or digests. Threads fingerprinted
# by another version get the structural checks and one warning, never a refusal.
ALGORITHM = 1

OnStale = Literal["raise", "warn", "rerun", "ignore"]
Node = TypeVar("Node")


class Part(NamedTuple):
    """One named thing that a node depends on: its SHA-256, and its text for a diff."""

    kind: str
    name: str
    digest: str
    text: str
    # The route to it from the node. See `parts.py`.
    place: str = ""
    # Other digests of a function: of its instructions, and with its constants written in.
    compiled: str = ""
    folded: str = ""


@dataclass(frozen=True)
class Fingerprint:
    """A set of parts, with notes on what could not become a part."""

    parts: tuple[Part, ...] = ()
    unchecked: tuple[str, ...] = ()

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def digest(self) -> str:
        """Equal digests mean no change. Only `compare` can say that unequal ones matter."""
        listing = "\0".join(sorted(f"{part.place} {part.digest}" for part in self.parts))
        return hashlib.sha256(listing.encode("utf-8", "surrogatepass")).hexdigest()

    def libraries(self, tools: frozenset[str] | None = None) -> frozenset[str]:
        """The dotted names of the library code and objects that are reached."""
        texts = (part.text for part in self.parts)
        return frozenset(name for text in texts for name in re.findall(r"\w+(?:\.\w+)+", text))

    @property
    def is_empty(self) -> bool:
        """Whether nothing was captured."""
        return not self.parts

    @property
    def fields(self) -> frozenset[str]:
        """The `context` fields and `configurable` keys that the caller passed."""
        places = (part.place.split("/")[:2] for part in self.parts)
        return frozenset(".".join(p) for p in places if p[0] in ("context", "configurable"))

    def to_json(self) -> Any:
        """The stored form, as data that `json.dumps` takes."""
        return [self.parts, self.unchecked]

    @classmethod
    def from_json(cls, stored: Any) -> Fingerprint:
        """Read what `to_json` gave."""
        return cls(tuple(Part(*part) for part in stored[0]), tuple(stored[1]))


class Difference(NamedTuple):
    """A part that changed. `before` or `after` is None where it was added or removed."""

    kind: str
    name: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Declaration:
    """What a user said about a node with `declare`. Calling it decorates a node."""

    config: Mapping[str, Any] | Callable[[], Any] | None = None
    version: Any = None
    ignore: tuple[str, ...] = ()
    side_effects: bool | None = None
    on_stale: OnStale | None = None
    auto: bool = True

    def __call__(self, node: Node) -> Node:
        from .declaration import attach  # That module imports this one.

        return attach(self, node)


@dataclass(frozen=True)
class ToolCapture:
    """A tool that a node can run. Its path is the node's, "/" and its name."""

    declaration: Declaration = Declaration()
    # Whether its MCP server marks it with `readOnlyHint`.
    read_only: bool = False


@dataclass(frozen=True)
class NodePrint:
    """A node, or a `@task` that a node calls."""

    body: Fingerprint
    # Outgoing edges and routers. They count only once the node has finished.
    routes: Fingerprint = Fingerprint()
    # The `context` fields and `configurable` keys that its code or its routers name.
    ambient: Fingerprint = Fingerprint()
    # The state keys that the node, and its routers, can read. None is the whole state.
    reads: frozenset[str] | None = None
    route_reads: frozenset[str] | None = None
    declaration: Declaration = Declaration()
    # Whether its own run executes a `ToolNode`, or code that is declared to have side effects.
    runs_tools: bool = False
    # The tools that it can run, by name.
    tools: Mapping[str, ToolCapture] = field(default_factory=dict, hash=False)
    # The absolute paths of the files and folders that its code and settings name.
    paths: frozenset[str] = frozenset()
    # The defaults of the context fields that it names.
    defaults: Fingerprint = Fingerprint()


class KeyPrint(NamedTuple):
    """A state key."""

    reducer: Fingerprint
    # A readable, stable description of the type, deep enough to change when what fits it does.
    type: str
    required: bool


@dataclass(frozen=True)
class Level:
    """One compiled graph among those that a root graph reaches."""

    graph: Any
    keys: Mapping[str, KeyPrint]


@dataclass(frozen=True)
class GraphPrint:
    """A graph with its subgraphs, flattened.

    A level's prefix is "" for the root, "outer/" for the first subgraph that the node `outer`
    reaches, and "outer#1/" for the second. A node's path is its level's prefix and its name,
    `__start__` included. A `@task` goes by the path of the node that reaches it, "/" and its name.
    """

    nodes: Mapping[str, NodePrint] = field(default_factory=dict)
    levels: Mapping[str, Level] = field(default_factory=dict)

    @cached_property
    def folders(self) -> tuple[str, ...]:
        """The import roots of the user's modules that the graph reaches."""
        from .roots import code_folders  # That module imports this one.

        return code_folders([level.graph for level in self.levels.values()])
