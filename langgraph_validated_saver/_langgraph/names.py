"""LangGraph's reserved channels, and what a checkpoint's channels say of its tasks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langgraph._internal import _constants
from langgraph.checkpoint.serde import types
from langgraph.constants import END, START
from langgraph.types import Send

TranscriptRef = types._TranscriptRef
TranscriptWrite = types._TranscriptWrite
TranscriptEntry = types._TranscriptEntry
Transcript = types._Transcript
DeltaSnapshot = types._DeltaSnapshot

ERROR = _constants.ERROR
ERROR_SOURCE = _constants.ERROR_SOURCE_NODE
INTERRUPT = _constants.INTERRUPT
RESUME = _constants.RESUME
RETURN = _constants.RETURN
ROOT = _constants.ROOT
SENDS = _constants.TASKS
NO_WRITES = _constants.NO_WRITES
# What a Command passed as input writes is stored under this task.
INPUT_TASK = _constants.NULL_TASK_ID
CONTROL = frozenset((ERROR, ERROR_SOURCE, INTERRUPT, RESUME))
DELTA_COUNTERS = "counters_since_delta_snapshot"
BRANCH = "branch:to:"
JOIN = "join:"
_RESERVED = frozenset((*_constants.RESERVED, RETURN, START, END, _constants.PREVIOUS, *CONTROL))

Write = tuple[str, Any]


def is_state_key(channel: str) -> bool:
    return channel not in _RESERVED and not channel.startswith((BRANCH, JOIN))


def has_finished(channels: Iterable[str]) -> bool:
    """Whether a task that wrote these channels is done, and not failed or waiting."""
    return not CONTROL.issuperset(channels)


def output_of(writes: Iterable[Write]) -> Any:
    """What a task returned: its state update, or the value of a @task or an entrypoint."""
    values = dict(writes)
    for whole in (RETURN, END, ROOT):
        if whole in values:
            return values[whole]
    return {channel: value for channel, value in values.items() if is_state_key(channel)}


def join_ends(channel: str) -> tuple[list[str], str]:
    sides, _, target = channel.removeprefix(JOIN).rpartition(":")
    return sides.split("+"), target


def join_arrivals(value: Any) -> set[str]:
    """The sides that have finished. A deferred join stores a flag beside them."""
    return set(value[0] if isinstance(value, list | tuple) and value else value or ())


def sends_in(value: Any) -> list[Send]:
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, Send)]


def waiting_nodes(values: Mapping[str, Any]) -> tuple[str, ...]:
    """The nodes of a StateGraph that a checkpoint with these values would run next."""
    names = {send.node for send in sends_in(values.get(SENDS))}
    for channel, value in values.items():
        if channel.startswith(BRANCH):
            names.add(channel.removeprefix(BRANCH))
        elif channel.startswith(JOIN) and value:
            sides, target = join_ends(channel)
            if join_arrivals(value) == set(sides):
                names.add(target)
        elif channel == START:
            names.add(START)
    return tuple(sorted(names))


def namespace_steps(ns: str) -> list[tuple[str, str]]:
    """(node, task id) from the root down. A numbered step, a node's second subgraph, is left out."""
    parts = [part.partition(_constants.NS_END) for part in ns.split(_constants.NS_SEP)]
    return [(node, task) for node, _, task in parts if node and (task or not node.isdigit())]


def namespace_prefix(ns: str) -> str:
    return "".join(f"{node}/" for node, _ in namespace_steps(ns))


def task_namespace(ns: str, node: str, task_id: str) -> str:
    return f"{ns}{_constants.NS_SEP if ns else ''}{node}{_constants.NS_END}{task_id}"


def is_within(ns: str, task_ns: str) -> bool:
    return ns == task_ns or ns.startswith(task_ns + _constants.NS_SEP)


def node_of_task_path(task_path: str) -> str | None:
    head = f"~{_constants.PULL}, "
    return task_path.removeprefix(head) if task_path.startswith(head) else None


def send_index(task_path: str) -> int | None:
    parts = task_path.split(", ")
    is_send = len(parts) == 3 and parts[0] == f"~{_constants.PUSH}" and parts[1].isdigit()
    return int(parts[1]) if is_send else None


def questions(writes: Sequence[Write]) -> list[Any]:
    asked = [value for channel, value in writes if channel == INTERRUPT]
    return [one for value in asked for one in (value if isinstance(value, Sequence) else [value])]
