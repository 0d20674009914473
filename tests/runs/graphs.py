"""What the tests of runs share."""

import asyncio
import operator
import sqlite3
from contextlib import closing
from itertools import pairwise
from typing import Annotated, Any, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt


class State(TypedDict, total=False):
    value: Any
    log: Annotated[list, operator.add]


def thread(name="t"):
    return {"configurable": {"thread_id": name}}


T = thread()


def chain(saver, **nodes):
    """The nodes, one after another."""
    builder = StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, node)
    for edge in pairwise([START, *nodes]):
        builder.add_edge(*edge)
    return builder.compile(checkpointer=saver)


def says(word):
    return lambda state: {"log": [word]}


def echo(state):
    return {"log": [state["value"]]}


def ask(state):
    return {"log": [interrupt("Go on?")]}


def fail(state):
    raise RuntimeError("out of paper")


class Caller:
    """Calls an object's methods, or their async twins on a new event loop."""

    def __init__(self, target, is_async):
        self._target, self.is_async = target, is_async

    def __getattr__(self, name):
        if not self.is_async:
            return getattr(self._target, name)

        async def call(*args, **kwargs):
            result = getattr(self._target, f"a{name}")(*args, **kwargs)
            return [item async for item in result] if name == "stream" else await result

        return lambda *args, **kwargs: asyncio.run(call(*args, **kwargs))


def sql(database, statement):
    """The rows of a statement, run as any other program would."""
    if database.startswith("postgresql://"):
        import psycopg

        connection = psycopg.connect(database, autocommit=True)
    else:
        connection = sqlite3.connect(database, isolation_level=None, timeout=60)
    with closing(connection):
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def statuses(saver):
    return {row.thread_id: row.status for row in saver.threads()}
