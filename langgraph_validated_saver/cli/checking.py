"""`fingerprint`: what counts for each node of a graph."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from .. import ValidatedSaver
from ..compare import NodeFingerprint
from ..errors import UsageError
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
    space, given = Workspace(call, graph, None, None), options.json_object("--context", context)
    with users_code(f"Fingerprinting {graph}"):
        found = space.model.fingerprint(space.bare_graph, context=given)
    for name in nodes or ():
        require_node(space.model, space.bare_graph, name)
    chosen = {
        path: _as_data(node, found.capture.nodes[path].reads)
        for path, node in found.nodes.items()
        if not nodes or any(is_under(path, name) for name in nodes)
    }
    if json:
        say_json({"nodes": [{"node": shown(path)} | node for path, node in chosen.items()]})
        return
    for path, node in chosen.items():
        say(shown(path) if is_entry(path) else f"{shown(path)}  {node['fingerprint']}", "bold")
        parts = node["parts"]
        for part in parts if nodes else parts[:_PARTS_SHOWN]:
            say("\n".join(_lines(**part, in_full=bool(nodes))))
        if not nodes and parts[_PARTS_SHOWN:]:
            say(f"  … {len(parts) - _PARTS_SHOWN:,} more; name the node to see them all")
        for what in node["unchecked"]:
            say(f"  {'unchecked':<12} {what}", "yellow")
    unchecked = sum(len(node["unchecked"]) for node in chosen.values())
    total = counted(sum(not is_entry(path) for path in chosen), "node")
    say(f"\n{total}, {counted(unchecked, 'thing') if unchecked else 'nothing'} unchecked.")


def require_node(saver: ValidatedSaver, graph: Any, name: str) -> None:
    """Raise `UsageError` unless the graph has a node or a tool of this path."""
    nodes = saver.fingerprint(graph).capture.nodes
    paths = [path for path in nodes if not is_entry(path)]
    tools = [f"{path}/{tool}" for path in paths for tool in nodes[path].tools]
    if not any(is_under(path, name) for path in (*paths, *tools)):
        raise UsageError(f"The graph has no node {name!r}. It has: {', '.join(map(shown, paths))}.")


def _as_data(node: NodeFingerprint, reads: frozenset[str] | None) -> dict[str, Any]:
    every = node.body, node.routes, node.ambient
    parts = dict.fromkeys((part.kind, part.name, part.text) for one in every for part in one.parts)
    return {
        "fingerprint": node.body.digest[:16],
        "parts": [{"kind": kind, "name": name, "text": text} for kind, name, text in parts],
        "reads": None if reads is None else sorted(reads),
        "unchecked": list(dict.fromkeys(note for one in every for note in one.unchecked)),
    }


def _lines(kind: str, name: str, text: str, in_full: bool) -> Iterator[str]:
    label, lines = f"  {kind:<12} {name}", text.split("\n")
    if in_full and lines[1:]:
        yield label
        yield from (f"      {line}" for line in lines)
    elif kind in _CODE or name.endswith(text):
        yield label
    else:
        yield f"{label} = {text if in_full else brief(' '.join(text.split()), 60)}"
