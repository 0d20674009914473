"""What a node's new name means for paths, triggers and writes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from copy import copy
from typing import Any

from .._langgraph import names, schemas
from ..errors import RepairError
from ..validation.migrations import check_renames
from ..validation.report import printable
from .node_names import is_entry, node_listing


class Renames:
    """A `renames=` argument. In a subgraph both names are paths, or the second is a bare name."""

    def __init__(self, given: Mapping[str, str] | None) -> None:
        check_renames(given)
        self.given = dict(given or {})

    def __bool__(self) -> bool:
        return bool(self.given)

    def path(self, old: str) -> str:
        """The new form of a path or a prefix. The marks that tell subgraphs apart are kept."""
        walked, new = "", []
        for part in old.split("/"):
            node, mark, number = part.partition("#")
            walked += node
            new.append(self.given.get(walked, node).rpartition("/")[2] + mark + number)
            walked += "/"
        return "/".join(new)

    def node(self, prefix: str, node: str) -> str:
        """The new name of a node in the graph or subgraph that has this prefix."""
        return self.given.get(prefix + node, node).rpartition("/")[2]

    def of_tools(self, tool_paths: Collection[str]) -> dict[str, str]:
        """The new name of each renamed tool or subagent, given the paths that there now are."""
        moved = {old: self.path(old) for old in self.given if self.path(old) in tool_paths}
        return {old.rpartition("/")[2]: new.rpartition("/")[2] for old, new in moved.items()}

    def check(self, before: Collection[str], now: Collection[str]) -> None:
        """Raise `RepairError` unless each old path was there before, and each new one is now."""
        for old, given in self.given.items():
            new = self.path(old)
            if old not in before or is_entry(old):
                raise _wrong(f"the thread's graph had no node {old!r}", "Its nodes were", before)
            if new not in now or is_entry(new) or ("/" in given and given != new):
                raise _wrong(f"this graph has no node {given!r} there", "Its nodes are", now)
            if others := [other for other in before if other != old and self.path(other) == new]:
                said = f"both {old!r} and {others[0]!r} would be {new!r}"
                raise _wrong(said, "The new nodes are", {*now} - {*before})

    def trigger(self, prefix: str, channel: str, graph: Any) -> str:
        """The new name of the channel that starts a node, or of a join."""
        if channel.startswith(names.BRANCH):
            return names.BRANCH + self.node(prefix, channel.removeprefix(names.BRANCH))
        if not channel.startswith(names.JOIN):
            return channel
        sides, target = names.join_ends(channel)
        wanted = {self.node(prefix, side) for side in sides}, self.node(prefix, target)
        # A join's name lists its sides in the order in which they were given.
        for own in filter(lambda name: name.startswith(names.JOIN), getattr(graph, "channels", ())):
            if ({*names.join_ends(own)[0]}, names.join_ends(own)[1]) == wanted:
                return str(own)
        return channel

    def held(self, prefix: str, channel: str, value: Any, graph: Any) -> Any:
        """What a trigger holds, for the channel that takes its place."""
        new = self.trigger(prefix, channel, graph)
        if channel == names.SENDS:
            return [self._send(prefix, send) for send in value]
        if new not in getattr(graph, "channels", ()):
            return value
        arrivals = names.join_arrivals(value) if channel.startswith(names.JOIN) else ()
        return schemas.trigger_value(graph, new, value, {self.node(prefix, a) for a in arrivals})

    def written(self, prefix: str, channel: str, value: Any) -> Any:
        """What a task has written to a trigger, with the nodes in it under their new names."""
        if channel.startswith(names.JOIN) or channel == names.ERROR_SOURCE:
            return self.node(prefix, value)
        if channel == names.SENDS:
            return self._send(prefix, value)
        return value

    def _send(self, prefix: str, send: Any) -> Any:
        renamed = copy(send)
        renamed.node = self.node(prefix, send.node)
        return renamed


def _wrong(cause: str, heading: str, nodes: Collection[str]) -> RepairError:
    listed = node_listing(nodes)
    return RepairError(
        printable(f"renames= cannot be applied: {cause}. Nothing was changed. {heading}: {listed}.")
    )
