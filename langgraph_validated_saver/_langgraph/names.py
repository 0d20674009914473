"""LangGraph's reserved channels, and what channel names, namespaces and task paths encode.

A checkpoint holds a value for each *channel*. Most channels are the keys of the user's state.
The others say where the run goes next:

    branch:to:pay     an edge or a router has chosen the node "pay"
    join:a+b:pay      "pay" runs when both "a" and "b" have finished
    __pregel_tasks    the `Send`s that wait

A *namespace* names a task's place among subgraphs, as in `outer:<task id>|inner:<task id>`.
A *task path* says why a task runs: `~__pregel_pull, pay` for an edge, and
`~__pregel_push, 0000000002, 0000000000` for the third `Send`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langgraph._internal import _constants as keys
from langgraph.checkpoint.serde import _msgpack
from langgraph.checkpoint.serde import types as serde_types
from langgraph.constants import END, START
from langgraph.types import Interrupt, Send

from .compat import (  # noqa: F401
    Transcript,
    TranscriptEntry,
    TranscriptRef,
    TranscriptWrite,
    question_id,
)

# How a checkpoint holds the whole value of a DeltaChannel.
DeltaSnapshot = serde_types._DeltaSnapshot
# The classes that LangGraph's serializer constructs without being told that it may.
SAFE_MSGPACK_TYPES = _msgpack.SAFE_MSGPACK_TYPES

ERROR = keys.ERROR
ERROR_SOURCE = keys.ERROR_SOURCE_NODE
INTERRUPT = keys.INTERRUPT
RESUME = keys.RESUME
# The value of a @task.
RETURN = keys.RETURN
# The one channel of a state that has no keys, such as a list.
ROOT = "__root__"
SENDS = keys.TASKS
# What a task writes when it has nothing to write, to show that it finished.
NO_WRITES = keys.NO_WRITES
# What a Command passed as input writes is stored under this task.
INPUT_TASK = keys.NULL_TASK_ID
# What a task writes when it fails, asks or is answered. None of these is a result.
CONTROL = frozenset((ERROR, ERROR_SOURCE, INTERRUPT, RESUME))
# The key of a checkpoint's metadata that counts the steps since each DeltaChannel's snapshot.
DELTA_COUNTERS = "counters_since_delta_snapshot"
BRANCH = "branch:to:"
JOIN = "join:"
_RESERVED = CONTROL | {*keys.RESERVED, RETURN, SENDS, START, END, keys.PREVIOUS}

# A channel and the value that is written to it.
Write = tuple[str, Any]


# Channels


def is_state_key(channel: str) -> bool:
    """Whether the channel is a key of the user's state."""
    return channel not in _RESERVED and not is_trigger(channel)


def is_content(channel: str) -> bool:
    """Whether the channel holds what a run has worked out, and not where it goes next."""
    return is_state_key(channel) or channel in (ROOT, START, keys.PREVIOUS)


def is_trigger(channel: str) -> bool:
    """Whether the channel starts a node: an edge's, a router's or a join's."""
    return channel.startswith((BRANCH, JOIN))


def join_ends(channel: str) -> tuple[list[str], str]:
    """The nodes that a join waits for, and the node that it starts."""
    sides, _, target = channel.removeprefix(JOIN).rpartition(":")
    return sides.split("+"), target


def join_arrivals(value: Any) -> set[str]:
    """The sides of a join that have finished, from the value of its channel."""
    if not value:
        return set()
    if isinstance(value, list | tuple):  # A deferred join stores a flag beside them.
        return set(value[0])
    return set(value)


def was_deferred(value: Any) -> bool:
    """Whether a trigger's value is a deferred node's, which ends in an "all else is done" flag."""
    return isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[1], bool)


def sends_in(value: Any) -> list[Send]:
    """The `Send`s in a write to `SENDS`, or in that channel's value."""
    if not isinstance(value, list | tuple):
        value = [value]
    return [item for item in value if isinstance(item, Send)]


def waiting_nodes(values: Mapping[str, Any]) -> tuple[str, ...]:
    """The nodes of a StateGraph that a checkpoint with these values would run next."""
    nodes = {send.node for send in sends_in(values.get(SENDS))}
    for channel, value in values.items():
        if channel.startswith(BRANCH):
            nodes.add(channel.removeprefix(BRANCH))
        elif channel.startswith(JOIN):
            sides, target = join_ends(channel)
            if join_arrivals(value) == set(sides):
                nodes.add(target)
        elif channel == START:
            nodes.add(START)
    return tuple(sorted(nodes))


def version_number(version: Any) -> int:
    """The count in a channel's version. A stock saver's is text, with a random tail."""
    return int(str(version).partition(".")[0])


def next_version(current: Any) -> Any:
    """The version that follows `current`. It is of the same type, since LangGraph compares them."""
    if current is None:
        return 1
    if isinstance(current, str):  # A thread that came from a stock saver.
        return f"{version_number(current) + 1:032}"
    return current + 1


# A task's writes


def destinations(writes: Iterable[Write]) -> Iterator[str]:
    """The nodes that these writes lead to, joins aside."""
    for channel, value in writes:
        if channel == SENDS:
            yield from (send.node for send in sends_in(value))
        elif channel.startswith(BRANCH):
            yield channel.removeprefix(BRANCH)


def has_finished(channels: Iterable[str]) -> bool:
    """Whether a task that wrote these channels is done, and not failed or waiting."""
    return not CONTROL.issuperset(channels)


def output_of(writes: Iterable[Write]) -> Any:
    """What a task returned: its state update, or the value of a @task or an entrypoint."""
    written: dict[str, list[Any]] = {}
    for channel, value in writes:
        written.setdefault(channel, []).append(value)
    for whole in (RETURN, END, ROOT):
        if whole in written:
            return _merge_updates(written[whole])
    return {key: _merge_updates(values) for key, values in written.items() if is_state_key(key)}


def _merge_updates(updates: list[Any]) -> Any:
    """One value for a key that a list of Commands, as a ToolNode returns, updates several times."""
    if len(updates) == 1:
        return updates[0]
    merged = []
    for update in updates:
        if isinstance(update, list):
            merged.extend(update)
        else:
            merged.append(update)
    return merged


# Namespaces


def namespace_steps(ns: str) -> list[tuple[str, str]]:
    """The (node, task id) pairs of a namespace, from the root down."""
    steps = []
    for part in ns.split(keys.NS_SEP):
        node, _, task_id = part.partition(keys.NS_END)
        # A node's second subgraph gets a bare number, as in "outer:<task id>|1".
        is_counter = node.isdigit() and not task_id
        if node and not is_counter:
            steps.append((node, task_id))
    return steps


def namespace_prefix(ns: str) -> str:
    """What the paths of a namespace's nodes start with, as in "outer/inner/"."""
    return "".join(f"{node}/" for node, _ in namespace_steps(ns))


def task_namespace(ns: str, node: str, task_id: str) -> str:
    """The namespace of a task that runs in `ns`."""
    own = f"{node}{keys.NS_END}{task_id}"
    if not ns:
        return own
    return f"{ns}{keys.NS_SEP}{own}"


def is_within(ns: str, task_ns: str) -> bool:
    """Whether `ns` is the task's own namespace, or one nested in it."""
    return ns == task_ns or ns.startswith(task_ns + keys.NS_SEP)


def with_renamed_memory(ns: str, renamed: Callable[[str], str]) -> str:
    """The namespace of a subgraph with `checkpointer=True`, after its nodes were renamed.

    Such a namespace has node names and no task ids. `renamed` maps a node's old path to its new.
    """
    parts = ns.split(keys.NS_SEP)
    path = ""
    for index, part in enumerate(parts):
        if keys.NS_END in part:
            break
        if part and not part.isdigit():
            parts[index] = renamed(path + part).rpartition("/")[2]
            path += f"{part}/"
    return keys.NS_SEP.join(parts)


# Task paths


def node_of_task_path(task_path: str) -> str | None:
    """The node of a task that an edge started. None for a `Send` or a @task."""
    head = f"~{keys.PULL}, "
    if not task_path.startswith(head):
        return None
    return task_path.removeprefix(head)


def send_index(task_path: str) -> int | None:
    """Which of its step's `Send`s started the task. None if no `Send` did."""
    match task_path.split(", "):
        case [kind, index, _] if kind == f"~{keys.PUSH}" and index.isdigit():
            return int(index)
    return None


# Questions


def questions(writes: Sequence[Write]) -> list[Any]:
    """The `Interrupt`s among a task's writes."""
    asked: list[Any] = []
    for channel, value in writes:
        if channel != INTERRUPT:
            continue
        if isinstance(value, Sequence):
            asked.extend(value)
        else:
            asked.append(value)
    return asked


def readdressed(asked: Iterable[Interrupt], task_ns: str, answered: int) -> tuple[Interrupt, ...]:
    """The same questions, under the id by which the task in `task_ns` takes their answer."""
    new_id = question_id(task_ns, answered)
    return tuple(replace(question, id=new_id) for question in asked)


def questions_of(result: Any) -> list[Interrupt]:
    """Return the questions in what `invoke` returned."""
    if isinstance(result, dict):
        return list(result.get(INTERRUPT, ()))
    return []


def with_questions(result: Any, asked: list[Interrupt]) -> Any:
    """What `invoke` returns when it stops at these questions."""
    if not asked:
        return result
    if isinstance(result, dict):
        return {**result, INTERRUPT: asked}
    return {INTERRUPT: asked}
