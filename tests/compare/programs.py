"""Small programs, written to disk and imported, and what differs between their nodes."""

import importlib.util
import itertools
import sys
import textwrap
from typing import Any, TypedDict

from langgraph.graph import START, StateGraph

from langgraph_validated_saver.capture import Capturer
from langgraph_validated_saver.compare import compare

_numbers = itertools.count()


class State(TypedDict, total=False):
    text: str
    out: Any


def load(folder, source):
    """Import the text as a module of a new name."""
    path = folder / f"compared_{next(_numbers)}.py"
    path.write_text(textwrap.dedent(source), encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def capture_of(node):
    graph = StateGraph(State).add_node("work", node).add_edge(START, "work").compile()
    return Capturer().graph(graph).nodes["work"].body


def differences(before, after, **options):
    return compare(capture_of(before), capture_of(after), **options)
