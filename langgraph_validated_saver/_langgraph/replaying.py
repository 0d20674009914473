"""What a proof needs of a loop, beyond `steering`."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langgraph._internal import _constants as keys
from langgraph._internal._runnable import RunnableCallable
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.base import id as checkpoint_id
from langgraph.constants import START

from . import names
from .loop import Task


def give_ids_their_own_generator() -> None:
    """Checkpoint ids draw from the `random` module, which would hide whether a node does."""
    vars(checkpoint_id)["random"] = random.Random()


def untracked_keys(graph: Any) -> list[str]:
    """The keys of a graph's state that are never stored."""
    return [key for key, channel in graph.channels.items() if isinstance(channel, UntrackedValue)]


def input_of(loop: Any) -> Any:
    """What a loop that is about to run its first step was given, as its checkpoint holds that."""
    return loop.checkpoint["channel_values"].get(START)


def subgraph_position(ns: str) -> int:
    """How many other subgraphs the task had started before the one with this namespace."""
    last = ns.rpartition(keys.NS_SEP)[2]
    return int(last) if last.isdigit() else 0


def is_handler_of(handler_path: str, task_path: str) -> bool:
    """Whether the first task path is that of the second one's error handler."""
    return handler_path.startswith(f"{task_path}, node_error_handler, ")


def replace_writes(task: Task, writes: Sequence[names.Write]) -> None:
    """Give a finished task another result, before its step applies that."""
    task.live.writes.clear()
    task.live.writes.extend(writes)


def fail_with(loop: Any, task: Task, error: Exception) -> None:
    """Make the task raise this at once, and run nothing."""

    def fail(_: Any) -> None:
        raise error

    async def afail(_: Any) -> None:
        raise error

    stand_in = RunnableCallable(fail, afail, name="recorded", trace=False, recurse=False)
    loop.tasks[task.id] = replace(task.live, proc=stand_in, timeout=None, retry_policy=())
