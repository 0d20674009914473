"""Whether a stored thread belongs to the graph at hand, or to another in the same database."""

from __future__ import annotations

from collections.abc import Mapping

from .._langgraph.names import is_state_key, waiting_nodes
from .checker import Check
from .snapshots import Snapshot

_DEFAULT_NAME = "LangGraph"


def is_same_graph(check: Check) -> bool:
    """Graphs carry no identity but an optional name, so this goes by what two have in common."""
    now, old = check.current.snapshot, _made_by(check)
    nodes, keys = _root_nodes(now), set(now.keys[""])
    if old is None:
        known, held = _nodes_seen(check), set(filter(is_state_key, check.head.row.slots))
        return (
            _share(len(known & nodes.keys()), len(known)) + _share(len(held & keys), len(held)) > 1
        )
    old_nodes, old_keys = _root_nodes(old), set(old.keys[""])
    if _DEFAULT_NAME not in (old.name, now.name) and (old.name == now.name or old_nodes != nodes):
        return old.name == now.name
    bodies = set(nodes.values())
    kept = sum(name in nodes or body in bodies for name, body in old_nodes.items())
    same_nodes = _share(kept, len(old_nodes))
    same_keys = _share(len(old_keys & keys), len(old_keys))
    # One review node that two small graphs share does not make them one.
    is_akin = same_nodes > 0.5 or (same_nodes == 0.5 and 2 * kept >= len(nodes))
    return same_nodes == 1 or (is_akin and same_nodes + same_keys > 1)


def graph_name(check: Check) -> str:
    """The name of the thread's own graph, or else its first nodes."""
    old = _made_by(check)
    if old and old.name != _DEFAULT_NAME:
        return old.name
    nodes = list(_root_nodes(old)) if old else sorted(_nodes_seen(check))
    return f"nodes {', '.join(nodes[:4])}{', …' if nodes[4:] else ''}"


def _made_by(check: Check) -> Snapshot | None:
    return check.snapshot(check.record.source.graph) if check.record else None


def _nodes_seen(check: Check) -> set[str]:
    head = check.head
    seen = (*head.skeleton[0]["versions_seen"], *waiting_nodes(dict.fromkeys(head.row.slots)))
    return {node for node in seen if not node.startswith("__")}


def _root_nodes(snapshot: Snapshot) -> Mapping[str, str]:
    own = (path for path in snapshot.bodies if "/" not in path and not path.startswith("__"))
    return {path: snapshot.bodies[path].digest for path in own}


def _share(part: int, whole: int) -> float:
    return part / whole if whole else 1
