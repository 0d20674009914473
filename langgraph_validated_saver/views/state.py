"""A thread's state and its messages, with or without its graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig

from .. import ThreadNotFoundError, ValidatedSaver
from .._langgraph import names
from .._langgraph.steering import stored_state
from .formatting import as_text, plain

# The speaker of each type of LangChain's messages. One of the type "chat" names its own.
_ROLES = {"human": "human", "ai": "ai", "system": "system", "tool": "tool", "function": "tool"}
_ROLES |= {"HumanMessageChunk": "human", "AIMessageChunk": "ai", "ToolMessageChunk": "tool"}


@dataclass(frozen=True)
class State:
    """The root graph's state, as plain data.

    Attributes:
        values: The value of each key. A state with no keys, such as a list, is under "value".
        unread: The keys of `DeltaChannel`s, if there was no graph whose reducers rebuild them.
    """

    values: dict[str, Any]
    unread: tuple[str, ...] = ()


def read_state(saver: ValidatedSaver, graph: Any, thread_id: str) -> State:
    """The state as the graph would see it, or with no graph as the latest checkpoint holds it."""
    config: RunnableConfig = {"configurable": {"thread_id": thread_id}}
    saved = saver.get_tuple(config)
    if saved is None:
        raise ThreadNotFoundError(thread_id)
    if graph is not None:
        return State(keyed(plain(graph.get_state(config).values)))
    values = stored_state({}, saver, saved)
    metadata: Any = saved.metadata
    written = saved.checkpoint["channel_versions"]
    unread = (set(metadata.get(names.DELTA_COUNTERS, ())) & set(written)) - set(values)
    return State(plain(values), tuple(sorted(unread)))


def keyed(values: Any) -> dict[str, Any]:
    """A graph's state as a dictionary, whatever its form."""
    if isinstance(values, dict):
        return values
    if values is None:
        return {}
    return {"value": values}


@dataclass(frozen=True)
class Message:
    """A chat message. `calls` are its tool calls, each with a "name" and "args"."""

    role: str
    name: str | None
    text: str
    calls: list[dict[str, Any]]


def messages_in(data: Any) -> list[Message] | None:
    """The messages that some plain data is a list of, or None if it is anything else."""
    if not isinstance(data, list):
        return None
    messages = []
    for item in data:
        message = _as_message(item)
        if message is None:
            return None
        messages.append(message)
    return messages or None


def _as_message(data: Any) -> Message | None:
    match data:
        case {"type": "chat", "role": str(role), "content": content}:
            return Message(role, data.get("name"), _text_of(content), [])
        case {"type": str(kind), "content": content} if kind in _ROLES:
            calls = data.get("tool_calls") or []
            if isinstance(calls, list) and all(map(_is_call, calls)):
                return Message(_ROLES[kind], data.get("name"), _text_of(content), calls)
    return None


def _is_call(data: Any) -> bool:
    return isinstance(data, dict) and {"name", "args"} <= data.keys()


def _text_of(content: Any) -> str:
    if not isinstance(content, list):
        return as_text(content)
    parts = []
    for block in content:
        match block:
            case {"type": "text", "text": str(text)}:
                parts.append(text)
            case {"type": "tool_use" | "tool_call" | "function_call"}:
                pass  # It is among the message's calls too.
            case {"type": str(kind)}:
                parts.append(f"[{kind}]")
            case _:
                parts.append(as_text(block))
    return "\n".join(parts)
