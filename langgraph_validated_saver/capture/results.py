"""What capturing a graph gives. Of all this, only the `Capture`s and `KeyCapture`s are stored."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .declaration import Declaration
from .schema import Capture

EMPTY = Capture()


@dataclass(frozen=True)
class ToolCapture:
    """A tool that a node can run. Its path is the node's, "/" and its name."""

    # What was declared on the tool, and in `nodes=` under its path.
    declaration: Declaration = field(default_factory=Declaration)
    # Whether its MCP server marks it with `readOnlyHint`.
    read_only: bool = False


@dataclass(frozen=True)
class NodeCapture:
    """A node, or a `@task` that a node calls."""

    body: Capture
    # Outgoing edges and routers. They count only once the node has finished.
    routes: Capture = EMPTY
    # This run's `context` fields and `configurable` keys that its code or its routers name.
    ambient: Capture = EMPTY
    # The defaults that the context's class has for those fields.
    defaults: Capture = EMPTY
    # The state keys that the node, and its routers, can read. None is the whole state.
    reads: frozenset[str] | None = None
    route_reads: frozenset[str] | None = None
    declaration: Declaration = field(default_factory=Declaration)
    # Whether its own run executes a `ToolNode`, or code that is declared to have side effects.
    runs_tools: bool = False
    # The tools that it can run, by name.
    tools: Mapping[str, ToolCapture] = field(default_factory=dict, hash=False)
    # The absolute paths of the files and folders that its code and settings name.
    paths: frozenset[str] = frozenset()


class KeyCapture(NamedTuple):
    """A key of the state."""

    reducer: Capture
    # A readable, stable description of the type, deep enough to change when what fits it does.
    type: str
    required: bool


@dataclass(frozen=True)
class Level:
    """One compiled graph among those that a root graph reaches."""

    graph: Any
    keys: Mapping[str, KeyCapture]
    # For a named subagent and the graphs inside it: its prefix by that name, as "tools/billing/".
    named_prefix: str = ""


@dataclass(frozen=True)
class GraphCapture:
    """A graph with its subgraphs, flattened.

    A level's prefix is "" for the root, "outer/" for the first subgraph that the node `outer`
    reaches, and "outer#1/" for the second. A node's path is its level's prefix and its name,
    `__start__` included. A `@task` goes by the path of the node that reaches it, "/" and its name.
    """

    nodes: Mapping[str, NodeCapture] = field(default_factory=dict)
    levels: Mapping[str, Level] = field(default_factory=dict)
    # The folders that hold the top-level packages and modules of the user's code.
    folders: tuple[str, ...] = ()
