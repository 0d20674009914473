"""LangGraph's reserved channels, and what a checkpoint's channels say of its tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from langgraph._internal import _constants
from langgraph.checkpoint.serde import types
from langgraph.checkpoint.serde.types import _TranscriptRef as TranscriptRef  # noqa: F401
from langgraph.checkpoint.serde.types import _TranscriptWrite as TranscriptWrite  # noqa: F401
from langgraph.constants import END, START
from langgraph.types import Interrupt, Send, _interrupt_id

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
_RESERVED = CONTROL | {*_constants.RESERVED, RETURN, SENDS, START, END, _constants.PREVIOUS}

Write = tuple[str, Any]
question_id = _interrupt_id


def is_state_key(channel: str) -> bool:
    return channel not in _RESERVED and not is_trigger(channel)


def is_content(channel: str) -> bool:
    """Whether the channel holds what a run has worked out, and not where it goes next."""
    return is_state_key(channel) or channel in (ROOT, START, _constants.PREVIOUS)


def is_trigger(channel: str) -> bool:
    return channel.startswith((BRANCH, JOIN))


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
            return _as_one(written[whole])
    return {key: _as_one(values) for key, values in written.items() if is_state_key(key)}


def _as_one(updates: list[Any]) -> Any:
    """A list of Commands, as a ToolNode returns, may update one key several times."""
    if len(updates) == 1:
        return updates[0]
    return [item for one in updates for item in (one if isinstance(one, list) else [one])]


def join_ends(channel: str) -> tuple[list[str], str]:
    sides, _, target = channel.removeprefix(JOIN).rpartition(":")
    return sides.split("+"), target


def join_arrivals(value: Any) -> set[str]:
    """The sides that have finished. A deferred join stores a flag beside them."""
    return set(value[0] if isinstance(value, list | tuple) and value else value or ())


def was_deferred(value: Any) -> bool:
    """A deferred node's trigger is stored with a flag: whether all else has finished."""
    return isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[1], bool)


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
    """(node, task id) from the root down, without the number of a node's second subgraph."""
    parts = [part.partition(_constants.NS_END) for part in ns.split(_constants.NS_SEP)]
    return [(node, task) for node, _, task in parts if node and (task or not node.isdigit())]


def namespace_prefix(ns: str) -> str:
    return "".join(f"{node}/" for node, _ in namespace_steps(ns))


def task_namespace(ns: str, node: str, task_id: str) -> str:
    return f"{ns}{_constants.NS_SEP if ns else ''}{node}{_constants.NS_END}{task_id}"


def with_renamed_memory(ns: str, renamed: Callable[[str], str]) -> str:
    """A subgraph with checkpointer=True goes by its nodes' names alone, and follows them."""
    parts, path = ns.split(_constants.NS_SEP), ""
    for index, part in enumerate(parts):
        if _constants.NS_END in part:
            break
        if part and not part.isdigit():
            parts[index] = renamed(path + part).rpartition("/")[2]
            path += f"{part}/"
    return _constants.NS_SEP.join(parts)


def version_number(version: Any) -> int:
    """The count in a channel's version. A stock saver's is text, with a random tail."""
    return int(str(version).partition(".")[0])


def next_version(current: Any) -> Any:
    if isinstance(current, str):  # A thread that came from a stock saver.
        return f"{version_number(current) + 1:032}"
    return 1 if current is None else current + 1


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


def readdressed(asked: Iterable[Interrupt], task_ns: str, answered: int) -> tuple[Interrupt, ...]:
    """The same questions, under the id by which the task in `task_ns` takes their answer."""
    id_ = question_id(task_ns, answered)
    return tuple(Interrupt(one.value, id_, response_schema=one.response_schema) for one in asked)


def has_question(result: Any) -> bool:
    """Whether what `invoke` returned holds a question."""
    return isinstance(result, dict) and bool(result.get(INTERRUPT))


def with_questions(result: Any, asked: list[Interrupt]) -> Any:
    """What `invoke` returns when it stops at these questions."""
    return {**(result if isinstance(result, dict) else {}), INTERRUPT: asked} if asked else result
