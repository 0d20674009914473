"""Seeded workloads: a graph, and the inputs to invoke it with, in order, on one thread."""

from __future__ import annotations

import functools
import operator
import random
import uuid
from collections.abc import Callable
from pydoc_data import topics
from typing import Annotated, Any, NamedTuple, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import Send, interrupt

WINDOW = 40


class Workload(NamedTuple):
    """A graph that is yet to be compiled, and its inputs."""

    builder: StateGraph
    inputs: list[dict[str, Any]]


@functools.cache
def _vocabulary() -> list[str]:
    """The words of Python's built-in manual, each as often as it occurs there."""
    words = " ".join(topics.topics.values()).split()
    return [word for word in words if word.rstrip(".,;").isalpha()]


@functools.cache
def prose(size: int, seed: object) -> str:
    """Text that compresses about as English does, and shares no passage with another seed's."""
    words = random.Random(str(seed)).choices(_vocabulary(), k=size // 3)
    return " ".join(words)[:size]


def message_id(seed: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, seed))


def extend(messages: list, updates: list[list]) -> list:
    return [*messages, *(message for update in updates for message in update)]


class Record(TypedDict, total=False):
    """The state of the workloads that are no chats."""

    n: int
    note: str
    document: str
    parts: Annotated[list, operator.add]


class Chat(TypedDict):
    """The usual state of a chat."""

    messages: Annotated[list, add_messages]


class AppendedChat(TypedDict):
    """A chat whose reducer does not look at the history."""

    messages: Annotated[list, operator.add]


class DeltaChat(TypedDict):
    """A chat that is stored as its writes."""

    messages: Annotated[list, DeltaChannel(extend)]


def count(state):
    return {"n": state["n"] + 1, "note": prose(120, state["n"])}


def write_part(job):
    return {"parts": [prose(500, job["index"])]}


def reply(state):
    seed, read = f"reply to {state['messages'][-1].id}", 250 * len(state["messages"])
    usage = {"input_tokens": read, "output_tokens": 250, "total_tokens": read + 250}
    return {"messages": [AIMessage(prose(1000, seed), id=message_id(seed), usage_metadata=usage)]}


def call_tool(state):
    seed = f"call for {state['messages'][-1].id}"
    call = {"name": "search", "args": {"query": prose(60, seed)}, "id": message_id(seed)[:23]}
    return {"messages": [AIMessage("", id=message_id(seed), tool_calls=[call])]}


def run_tool(state):
    call = state["messages"][-1].tool_calls[0]["id"]
    return {"messages": [ToolMessage(prose(1000, call), id=message_id(call), tool_call_id=call)]}


def forget_oldest(state):
    return {"messages": [RemoveMessage(message.id) for message in state["messages"][:-WINDOW]]}


def approve(state):
    return {"note": interrupt("Send it?")}


def in_sequence(state: type, *nodes: Callable) -> StateGraph:
    """A graph that runs the nodes in order. Each is named for its function and place."""
    named = [(f"{node.__name__}_{place}", node) for place, node in enumerate(nodes)]
    return StateGraph(state).add_sequence(named).add_edge(START, named[0][0])


def questions(turns: int) -> list[dict[str, Any]]:
    """The inputs of a chat's turns."""
    seeds = [f"question {turn}" for turn in range(turns)]
    return [{"messages": [HumanMessage(prose(1000, seed), id=message_id(seed))]} for seed in seeds]


def chain(runs: int) -> Workload:
    """Runs of 12 small nodes."""
    return Workload(in_sequence(Record, *[count] * 12), [{"n": 12 * run} for run in range(runs)])


def fanout(tasks: int) -> Workload:
    """One step of `Send`s."""
    builder = StateGraph(Record).add_node(write_part)
    builder.add_conditional_edges(
        START, lambda state: [Send("write_part", {"index": index}) for index in range(tasks)]
    )
    return Workload(builder, [{"n": 0}])


def wide(steps: int) -> Workload:
    """Small steps beside a large value that never changes."""
    first = {"n": 0, "document": prose(1_000_000, "document")}
    return Workload(in_sequence(Record, *[count] * steps), [first])


def chat(turns: int) -> Workload:
    """A question and a reply in each turn."""
    return Workload(in_sequence(Chat, reply), questions(turns))


def tool_chat(turns: int) -> Workload:
    """A chat with a tool call and its result in each turn."""
    return Workload(in_sequence(Chat, call_tool, run_tool, reply), questions(turns))


def window_chat(turns: int) -> Workload:
    """A chat that keeps only its last `WINDOW` messages."""
    return Workload(in_sequence(Chat, reply, forget_oldest), questions(turns))


def delta_chat(turns: int) -> Workload:
    """A chat on a `DeltaChannel`."""
    return Workload(in_sequence(DeltaChat, reply), questions(turns))


def endless_chat(turns: int) -> Workload:
    """A chat as one run, which need not load its history at every turn and so is quick to play."""

    def turn(state):
        seed = f"question {len(state['messages'])}"
        asked = [HumanMessage(prose(1000, seed), id=message_id(seed))]
        return {"messages": asked + reply({"messages": asked})["messages"]}

    builder = in_sequence(AppendedChat, turn)
    builder.add_conditional_edges(
        "turn_0", lambda state: "turn_0" if len(state["messages"]) < 2 * turns else END
    )
    return Workload(builder, [{"messages": []}])


# Each workload's maker and its full size.
WORKLOADS: dict[str, tuple[Callable[[int], Workload], int]] = {
    "chain": (chain, 20),
    "fanout": (fanout, 100),
    "wide": (wide, 20),
    "chat": (chat, 300),
    "tool chat": (tool_chat, 75),
    "window chat": (window_chat, 100),
    "delta chat": (delta_chat, 100),
}
