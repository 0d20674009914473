"""Telling a node's own writes from those of its edges and routers, within one step."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from langgraph._internal import _constants as keys
from langgraph.constants import START
from langgraph.graph._branch import BranchSpec
from langgraph.pregel._write import ChannelWrite

from .names import RESUME, Write

_ROUTER = BranchSpec._finish.__code__


def has_routers(node: Any) -> bool:
    """Whether the node has a conditional edge."""
    return not all(isinstance(writer, ChannelWrite) for writer in node.writers)


class Routing:
    """Notes, for each task of a step, where its own writes end and its routers' begin."""

    def __init__(self, nodes: Mapping[str, Any]) -> None:
        self._nodes = nodes
        # All by task id. Where each task's routers began to write.
        self._begins: dict[str, int] = {}
        # The tasks whose own code has returned, and that have gone on to their routers.
        self.under_way: set[str] = set()
        # The count of a task that repeats stored writes, and so runs no router.
        self.known: dict[str, int] = {}

    def watch(self, live: Any) -> None:
        """A router's writes look like those of a Command, so see who makes them."""
        if live.name not in self._nodes or not has_routers(self._nodes[live.name]):
            return
        writes, task_id = live.writes, live.id

        def send(more: Sequence[Write]) -> None:
            if sys._getframe(2).f_code is _ROUTER:
                self._begins.setdefault(task_id, len(writes))
            else:
                self._begins.pop(task_id, None)
            if not any(channel == RESUME for channel, _ in more):
                self.under_way.add(task_id)
            writes.extend(more)

        live.config[keys.CONF][keys.CONFIG_KEY_SEND] = send

    def count(self, live: Any, written: int) -> int:
        """How many of a finished node's writes came from its edges and routers."""
        if START not in self._nodes:
            return 0
        if live.id in self.known:
            return self.known[live.id]
        writers = self._nodes[live.name].writers[1:]
        edges = sum(len(writer.writes) for writer in writers if isinstance(writer, ChannelWrite))
        return min(written, written - self._begins.get(live.id, written) + edges)
