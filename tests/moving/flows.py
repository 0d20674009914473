"""Graphs that each stop in a different way, and the savers to move them between."""

import operator
import sqlite3
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt


def thread(name="t"):
    return {"configurable": {"thread_id": name}}


class Log(TypedDict):
    log: Annotated[list, operator.add]


def extend(value, writes):
    return [*(value or []), *(item for write in writes for item in write)]


class DeltaLog(TypedDict):
    log: Annotated[list, DeltaChannel(extend, snapshot_frequency=4)]


def says(word):
    return lambda state: {"log": [word]}


def ask(state):
    return {"log": [interrupt("go on?")]}


def ask_twice(state):
    return {"log": [interrupt("first?"), interrupt("second?")]}


def in_a_row(schema, **nodes):
    builder = StateGraph(schema).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes)))


def review(saver, question=ask):
    return in_a_row(Log, draft=says("draft"), ask=question, send=says("sent")).compile(saver)


def nested(saver):
    inner = in_a_row(Log, look=says("looked"), ask=ask).compile()
    return in_a_row(Log, first=says("first"), outer=inner, last=says("last")).compile(saver)


def joined(saver):
    builder = StateGraph(Log).add_node("quick", says("quick")).add_node("ask", ask)
    builder.add_node("both", says("both")).add_edge(["quick", "ask"], "both")
    return builder.add_edge(START, "quick").add_edge(START, "ask").compile(saver)


def fanned(saver):
    def work(number):
        return {"log": [interrupt("seven?") if number == 7 else number]}

    builder = StateGraph(DeltaLog).add_node("work", work).add_node("last", says("last"))
    builder.add_conditional_edges(START, lambda state: [Send("work", n) for n in range(12)])
    return builder.add_edge("work", "last").compile(saver)


def deltas(saver):
    builder = in_a_row(DeltaLog, **{f"n{n}": says(n) for n in range(5)})
    builder.add_node("ask", ask)
    for name in "qwerty":
        builder.add_node(name, says(name)).add_edge("n4", name)
    return builder.add_edge(list("qwerty"), "ask").compile(saver)


def functional(saver):
    @task
    def double(number):
        return number * 2

    @entrypoint(checkpointer=saver)
    def flow(given):
        return {"log": [*(double(n).result() for n in range(5)), interrupt("go on?")]}

    return flow


def chat(saver, schema=MessagesState):
    def reply(state):
        count = len(state["messages"])
        return {"messages": [AIMessage(f"reply {count} " * 30, id=f"ai-{count}")]}

    def listen(state):
        return {"messages": [HumanMessage(interrupt("and?"), id=f"h-{len(state['messages'])}")]}

    return in_a_row(schema, reply=reply, listen=listen).add_edge("listen", "reply").compile(saver)


def start(graph, config):
    graph.invoke({"log": ["in"]}, config)


def start_at_exit(graph, config):
    graph.invoke({"log": ["in"]}, config, durability="exit")


def start_and_answer(graph, config):
    start(graph, config)
    graph.invoke(Command(resume="one"), config)


def start_and_fork(graph, config):
    """Two branches whose versions count up alike, with different values."""
    start(graph, config)
    earlier = list(graph.get_state_history(config))[1].config
    for word in ("left", "right"):
        graph.invoke(None, graph.update_state(earlier, {"log": [word]}))


def long_chat(graph, config):
    graph.invoke({"messages": [HumanMessage("hello", id="h")]}, config)
    for turn in range(35):
        graph.invoke(Command(resume=f"turn {turn}"), config)


# For each: the graph, how to bring a thread to its pause, and where it then waits.
FLOWS = {
    "review": (review, start, ("ask",)),
    "exit": (review, start_at_exit, ("ask",)),
    "second question": (lambda saver: review(saver, ask_twice), start_and_answer, ("ask",)),
    "forks": (review, start_and_fork, ("ask",)),
    "subgraph": (nested, start, ("outer/ask",)),
    "join": (joined, start, ("ask",)),
    "sends": (fanned, start, ("work",)),
    "deltas": (deltas, start, ("ask",)),
    "delta forks": (deltas, start_and_fork, ("ask",)),
    "functional": (functional, start, None),
    "chat": (chat, long_chat, ("listen",)),
}


def history(graph, config):
    """All that a user can see of a thread."""
    return [
        (
            state.config["configurable"]["checkpoint_id"],
            state.parent_config and state.parent_config["configurable"]["checkpoint_id"],
            *(state.values, state.next, state.created_at, state.interrupts),
            {**state.metadata, "counters_since_delta_snapshot": None},
            [(one.id, one.name, one.result) for one in state.tasks],
        )
        for state in graph.get_state_history(config)
    ]


@dataclass
class Order:
    item: str


@contextmanager
def stock_saver(kind, request, **options):
    if kind == "postgres":
        with PostgresSaver.from_conn_string(request.getfixturevalue("postgres_url")) as saver:
            saver.setup()
            yield saver
    elif kind == "sqlite":
        path = request.getfixturevalue("tmp_path") / "stock.db"
        with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            yield SqliteSaver(connection, **options)
    else:
        yield InMemorySaver(**options)


def wrapped(inner, prefix):
    """A saver of someone else's that has only the sync methods, or with "a" only the async."""

    def passing(name):
        return lambda self, *args, **options: getattr(inner, name)(*args, **options)

    names = [prefix + name for name in ("get_tuple", "list", "put", "put_writes", "delete_thread")]
    methods = {name: passing(name) for name in (*names, "get_next_version")}
    return type("Wrapped", (BaseCheckpointSaver,), methods)()


def fail_once(graph, config):
    with suppress(RuntimeError):
        graph.invoke({"log": []}, config)
