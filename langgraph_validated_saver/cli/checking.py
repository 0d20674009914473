"""`fingerprint`: what counts for each node of a graph."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from .. import ValidatedSaver
from ..capture.model import NodePrint, Part
from ..capture.parts import REPEAT, SKIPPED, USE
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
        found = space.model.fingerprint(space.bare_graph, context=given).nodes
    for name in nodes or ():
        require_node(space.model, space.bare_graph, name)
    chosen = {
        path: node
        for path, node in found.items()
        if not nodes or any(is_under(path, name) for name in nodes)
    }
    if json:
        say_json({"nodes": [_as_data(path, node) for path, node in chosen.items()]})
        return
    for path, node in chosen.items():
        say(shown(path) if is_entry(path) else f"{shown(path)}  {node.body.digest[:16]}", "bold")
        parts = _parts(node)
        for part in parts if nodes else parts[:_PARTS_SHOWN]:
            say("\n".join(_lines(part, in_full=bool(nodes))))
        if not nodes and parts[_PARTS_SHOWN:]:
            say(f"  … {len(parts) - _PARTS_SHOWN:,} more; name the node to see them all")
        for what in _unchecked(node):
            say(f"  {'unchecked':<12} {what}", "yellow")
    unchecked = sum(len(_unchecked(node)) for node in chosen.values())
    total = counted(sum(not is_entry(path) for path in chosen), "node")
    say(f"\n{total}, {counted(unchecked, 'thing') if unchecked else 'nothing'} unchecked.")


def require_node(saver: ValidatedSaver, graph: Any, name: str) -> None:
    """Raise `UsageError` unless the graph has a node or a tool of this path."""
    nodes = saver.fingerprint(graph).nodes
    paths = [path for path in nodes if not is_entry(path)]
    tools = [f"{path}/{tool}" for path in paths for tool in nodes[path].tools]
    if not any(is_under(path, name) for path in (*paths, *tools)):
        raise UsageError(f"The graph has no node {name!r}. It has: {', '.join(map(shown, paths))}.")


def _parts(node: NodePrint) -> list[Part]:
    """Without those that only tie other parts together, and each once."""
    every = (*node.body.parts, *node.routes.parts, *node.ambient.parts)
    named = {(p.kind, p.name, p.text): p for p in every if p.kind not in (SKIPPED, USE, REPEAT)}
    return list(named.values())


def _unchecked(node: NodePrint) -> list[str]:
    return list(dict.fromkeys(node.body.unchecked + node.routes.unchecked + node.ambient.unchecked))


def _lines(part: Part, in_full: bool) -> Iterator[str]:
    label, lines = f"  {part.kind:<12} {part.name}", part.text.split("\n")
    if in_full and lines[1:]:
        yield label
        yield from (f"      {line}" for line in lines)
    elif part.kind in _CODE or part.name.endswith(part.text):
        yield label
    else:
        yield f"{label} = {part.text if in_full else brief(' '.join(part.text.split()), 60)}"


def _as_data(path: str, node: NodePrint) -> dict[str, Any]:
    return {
        "node": shown(path),
        "fingerprint": node.body.digest[:16],
        "parts": [{"kind": p.kind, "name": p.name, "text": p.text} for p in _parts(node)],
        "reads": None if node.reads is None else sorted(node.reads),
        "unchecked": _unchecked(node),
    }
