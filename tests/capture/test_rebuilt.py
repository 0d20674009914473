"""A graph that is built for each request shares earlier walks, and is judged as if it did not."""

import gc
import weakref

import pytest

from examples.acme import build_graph
from langgraph_validated_saver.capture import Capturer
from langgraph_validated_saver.capture.values import functions
from tests.capture.programs import capture_of, graph_of

FACTORY = """
import threading
from functools import partial
from langchain_openai import ChatOpenAI

GREETING = "Hello"

class Rules:
    def __init__(self, limit):
        self.limit, self.words, self.calls = limit, ["a"], 0

def work(state, rules, llm):
    rules.calls += 1
    return {"out": [GREETING, rules.limit, rules.words, rules.calls, llm.invoke("a")]}

def bound(limit=1, heat=0.0):
    return partial(work, rules=Rules(limit), llm=ChatOpenAI(api_key="none", temperature=heat))

def closed(limit=1, heat=0.0):
    rules, llm = Rules(limit), ChatOpenAI(api_key="none", temperature=heat)
    return lambda state: work(state, rules, llm)

def holding(resource):
    return lambda state: {"out": resource}
"""


def body_of(capturer, node):
    return capturer.graph(graph_of(node)).nodes["work"].body


def used_to(make):
    capturer = Capturer()
    for _ in range(3):
        body_of(capturer, make())
    return capturer


@pytest.fixture(params=["bound", "closed"])
def program(request, load):
    module = load(FACTORY)
    module.make = getattr(module, request.param)
    return module


def test_no_function_of_a_rebuilt_acme_graph_is_walked_again(mocker):
    capturer = Capturer()
    first, _ = (capturer.graph(build_graph()) for _ in range(2))
    walked = mocker.spy(functions, "_describe_code")

    assert capturer.graph(build_graph()).nodes == first.nodes
    assert not walked.called


def test_a_twin_is_not_walked_and_gets_the_fingerprint_of_a_walk(program, mocker):
    capturer, expected = used_to(program.make), capture_of(program.make()).body
    walked = mocker.spy(functions, "_describe_code")

    assert body_of(capturer, program.make()) == expected
    assert not walked.called


@pytest.mark.parametrize("given", [{"limit": 2}, {"limit": True}, {"limit": 1.0}, {"heat": 0.5}])
def test_another_argument_is_seen(program, given):
    found = body_of(used_to(program.make), program.make(**given))

    assert found == capture_of(program.make(**given)).body
    assert found.digest != capture_of(program.make()).body.digest


def test_an_edited_global_is_seen(program):
    capturer = used_to(program.make)
    program.GREETING = "Goodbye"

    assert '"Goodbye"' in [item.text for item in body_of(capturer, program.make()).items()]


def test_a_later_change_to_a_twin_s_own_objects_is_seen(load):
    make = load(FACTORY).bound
    capturer, node = used_to(make), make()
    graph = graph_of(node)
    before = capturer.graph(graph).nodes["work"].body

    node.keywords["rules"].calls += 1
    assert capturer.graph(graph).nodes["work"].body == before
    node.keywords["rules"].words.append("b")
    assert capturer.graph(graph).nodes["work"].body.digest != before.digest


@pytest.mark.slow
def test_a_resource_of_each_request_is_let_go(load):
    program, capturer, held = load(FACTORY), Capturer(), weakref.WeakSet()
    for _ in range(5):
        held.add(resource := program.threading.Event())
        body_of(capturer, program.holding(resource))
        del resource
        gc.collect()

    assert not held
