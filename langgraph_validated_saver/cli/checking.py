"""`fingerprint`: what counts for each node of a graph."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from .. import UsageError, ValidatedSaver
from ..compare import NodeFingerprint
from ..repair.node_names import is_entry
from ..validation.report import counted
from ..validation.snapshots import is_under, shown
from ..views.formatting import brief
from . import options
from .loading import users_code
from .options import Context, Graph, Json
from .terminal import say, say_json
from .workspace import Workspace

_CODE = ("code", "router", "reducer")
_PARTS_SHOWN = 40


def fingerprint(
    call: typer.Context,
    graph: Graph,
    nodes: Annotated[
        list[str] | None,
        typer.Argument(metavar="NODE", help="Only these, and in full.", show_default=False),
    ] = None,
    context: Context = None,
    json: Json = False,
) -> None:
    """List what counts for each node, and what is unchecked. Reads no database."""
    given = options.json_object("--context", context)
    named = nodes or []
    space = Workspace(call, graph, db=None, schema=None)
    with users_code(f"Fingerprinting {graph}"):
        found = space.own_saver.fingerprint(space.bare_graph, context=given)
    for name in named:
        require_node(space.own_saver, space.bare_graph, name)
    chosen = {}
    for path, node in found.nodes.items():
        if not named or any(is_under(path, name) for name in named):
            chosen[path] = _as_data(node, found.capture.nodes[path].reads)
    if json:
        say_json({"nodes": [{"node": shown(path)} | node for path, node in chosen.items()]})
        return
    for path, data in chosen.items():
        _say_node(path, data, in_full=bool(named))
    total = counted(sum(not is_entry(path) for path in chosen), "node")
    unchecked = sum(len(data["unchecked"]) for data in chosen.values())
    if unchecked:
        say(f"\n{total}, {counted(unchecked, 'thing')} unchecked.")
    else:
        say(f"\n{total}, nothing unchecked.")


def require_node(saver: ValidatedSaver, graph: Any, name: str) -> None:
    """Raise `UsageError` unless the graph has a node or a tool of this path."""
    nodes = saver.fingerprint(graph).capture.nodes
    paths = [path for path in nodes if not is_entry(path)]
    tools = [f"{path}/{tool}" for path in paths for tool in nodes[path].tools]
    if not any(is_under(path, name) for path in (*paths, *tools)):
        raise UsageError(f"The graph has no node {name!r}. It has: {', '.join(map(shown, paths))}.")


def _as_data(node: NodeFingerprint, reads: frozenset[str] | None) -> dict[str, Any]:
    """A node as data for JSON. A part that its code and its routers share is listed once."""
    every = node.body, node.routes, node.ambient
    parts = dict.fromkeys((part.kind, part.name, part.text) for one in every for part in one.parts)
    return {
        "fingerprint": node.body.digest[:16],
        "parts": [{"kind": kind, "name": name, "text": text} for kind, name, text in parts],
        "reads": None if reads is None else sorted(reads),
        "unchecked": list(dict.fromkeys(note for one in every for note in one.unchecked)),
    }


def _say_node(path: str, data: dict[str, Any], in_full: bool) -> None:
    """Print one node's parts, and what is unchecked in it."""
    if is_entry(path):  # The graph's start has only edges, and no code to give a digest of.
        say(shown(path), "bold")
    else:
        say(f"{shown(path)}  {data['fingerprint']}", "bold")
    parts = data["parts"]
    count = len(parts) if in_full else _PARTS_SHOWN
    for part in parts[:count]:
        say(_part_as_text(**part, in_full=in_full))
    if len(parts) > count:
        say(f"  … {len(parts) - count:,} more; name the node to see them all")
    for what in data["unchecked"]:
        say(f"  {'unchecked':<12} {what}", "yellow")


def _part_as_text(kind: str, name: str, text: str, in_full: bool) -> str:
    label = f"  {kind:<12} {name}"
    if in_full and "\n" in text:
        return "\n      ".join([label, *text.split("\n")])
    if kind in _CODE or name.endswith(text):  # Such as "edge to review", whose text is "review".
        return label
    if not in_full:
        text = brief(" ".join(text.split()), 60)
    return f"{label} = {text}"
