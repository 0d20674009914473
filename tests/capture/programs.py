"""Small programs, written to disk and imported, and graphs of one node."""

import importlib.util
import itertools
import json
import sys
import textwrap
from typing import Any, TypedDict

from langgraph.graph import START, StateGraph

from langgraph_validated_saver.capture import Capturer
from langgraph_validated_saver.compare import compare, fingerprint_of

CONFIG = {"configurable": {"thread_id": "t"}}
_numbers = itertools.count()


class State(TypedDict, total=False):
    text: str
    score: float
    out: Any


def load(folder, source):
    """Import the text as a module of a new name."""
    path = folder / f"program_{next(_numbers)}.py"
    path.write_text(textwrap.dedent(source))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def graph_of(node, saver=None, schema=State):
    """It runs the node as `work`, and pauses."""
    builder = StateGraph(schema).add_node("work", node).add_node("finish", lambda state: {})
    builder.add_edge(START, "work").add_edge("work", "finish")
    return builder.compile(checkpointer=saver, interrupt_before=["finish"])


def paused(node, saver):
    graph = graph_of(node, saver)
    graph.invoke({"text": "Hello", "score": 0.5}, CONFIG)
    return graph


def capture_of(node, schema=State, **settings):
    return Capturer(**settings).graph(graph_of(node, schema=schema)).nodes["work"]


def differences(before, after):
    return compare(capture_of(before).body, capture_of(after).body)


def fingerprint(node):
    return fingerprint_of(capture_of(node).body)


def stored(capture):
    return json.dumps(capture.to_json(), ensure_ascii=False)
