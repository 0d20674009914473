"""An app as source text, loaded anew for each release as a deploy would load it."""

import importlib.util
import itertools
import sys
import textwrap

PRELUDE = """
import asyncio, dataclasses, enum, operator
from typing import Annotated, Literal, NotRequired, TypedDict
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel
from langgraph_validated_saver import declare, progress
from tests.support.releases import chain, crash_once, ran
"""
CONFIG = {"configurable": {"thread_id": "t"}}
_numbers = itertools.count()
_calls = []
_crashes = []


class Crash(Exception):
    pass


def ran(what):
    _calls.append(what)


def crash_once(name):
    if name in _crashes:
        _crashes.remove(name)
        raise Crash(name)


def chain(schema, *nodes):
    """A builder whose nodes run one after the other."""
    from langgraph.graph import START, StateGraph

    builder = StateGraph(schema).add_sequence(nodes)
    return builder.add_edge(START, next(iter(builder.nodes)))


class App:
    """The source defines `builder`, or `build(saver)`."""

    def __init__(self, folder, saver):
        self.folder, self.saver, self.source, self.options = folder, saver, "", {}
        _calls.clear()
        _crashes.clear()

    def release(self, source, **options):
        self.source, self.options = textwrap.dedent(source), options
        return self._load()

    def edit(self, *old_and_new):
        for old, new in zip(old_and_new[::2], old_and_new[1::2], strict=True):
            assert old in self.source, old
            self.source = self.source.replace(old, new)
        return self._load()

    def _load(self):
        path = self.folder / f"release_{next(_numbers)}.py"
        path.write_text(PRELUDE + self.source)
        spec = importlib.util.spec_from_file_location("released_app", path)
        self.module = sys.modules["released_app"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.module)
        _calls.clear()
        self.graph = self.compile(self.saver)
        return self.graph

    def compile(self, saver):
        if hasattr(self.module, "build"):
            return self.module.build(saver)
        return self.module.builder.compile(checkpointer=saver, **self.options)

    def will_crash(self, *names):
        _crashes.extend(names)

    def calls(self):
        """What has run since the last release, or since this was last asked."""
        found = list(_calls)
        _calls.clear()
        return found

    def state(self):
        return self.graph.get_state(CONFIG)

    def everything_stored(self):
        return list(self.saver.list(CONFIG)), self.saver.events("t")

    def start(self, *thread_ids, given=None, **options):
        for thread_id in thread_ids:
            self.graph.invoke(given or {}, config_of(thread_id), **options)
        return self

    def answer(self, thread_id, value="yes", **options):
        from langgraph.types import Command

        return self.graph.invoke(Command(resume=value), config_of(thread_id), **options)

    def changed(self, thread_id, **options):
        """The nodes that make the thread stale."""
        return self.saver.check(self.graph, config_of(thread_id), **options).changes.nodes


def config_of(thread_id):
    return {"configurable": {"thread_id": thread_id}}
