"""A deep agent's subagents, each of which counts only for a task that hands work to it."""

from __future__ import annotations

from typing import Any

from ..schema import Fact, Form, Sight, When
from .spots import Spot
from .walk import Walk

_WHAT_IT_RUNS = ("runnable", "system_prompt", "prompt")


def is_subagent(value: Any) -> bool:
    """Whether it is one of the dicts in `create_deep_agent(subagents=…)`."""
    if type(value) is not dict or type(value.get("name")) is not str or "description" not in value:
        return False
    return any(key in value for key in _WHAT_IT_RUNS)


def is_table_of_subagents(value: Any) -> bool:
    """Whether it is the dict in which the `task` tool looks up a subagent by its name."""
    return type(value) is dict and bool(value) and all(map(is_subagent, value.values()))


def describe_offered_subagent(walk: Walk, subagent: dict[str, Any], spot: Spot) -> None:
    """The agent that may call it is told only its name and description."""
    walk.label(spot, "{…}")
    for key in sorted(walk.watch.keys(subagent)):
        if key in ("name", "description"):
            walk.value(walk.watch.item(subagent, key), spot.entry(key))
        else:
            walk.put(spot.labelled(f'"{key}"', When.SHARED), Form.IGNORED)


def describe_subagents(walk: Walk, table: dict[str, Any], spot: Spot) -> None:
    """Describe each like a tool of the node's own."""
    for name, subagent in zip(walk.watch.keys(table), walk.watch.values(table), strict=True):
        tool = spot.but(item=walk.root.child(f"subagent {name}").item, name=name, kind="tool")
        if tool.item.members:  # The sync and the async form of `task` share the table.
            continue
        walk.put(tool, Form.VALUE, name, Fact.TOOL)
        tool.item.sight = Sight.SUBAGENTS
        body = tool.child("body", when=When.CALLED).but(name=f'{spot.name}["{name}"]')
        body.kind = spot.kind
        for key in sorted(walk.watch.keys(subagent)):
            walk.setting(key, walk.watch.item(subagent, key), body.entry(key))
