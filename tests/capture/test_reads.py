"""The state keys that a node reads. Too few would let a repair reuse a stale result."""

import textwrap
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langchain_core.runnables import RunnableLambda
from langgraph.graph import END, START, StateGraph
from pydantic import AfterValidator, BaseModel, Field, model_validator

from langgraph_validated_saver.capture import Capturer
from tests.capture.programs import capture_of, graph_of


class Letters(TypedDict, total=False):
    a: list
    b: list
    c: list


HEAD = """
import functools, logging
KEY, log = "b", logging.getLogger()
MOVING = "a"
def move():
    global MOVING
    MOVING = "b"
def helper(value):
    return len(value)
"""
PLAIN = {
    "pass": "",
    "out = state[KEY]": "b",
    "out = state.get(KEY, state['a'])": "ab",
    "get = state.get; out = get('a'), get('b')": "ab",
    "out = state['a']": "a",
    "out = state.get('a'), state.get('b', [])": "ab",
    "out = state.get('a', state['b'])": "ab",
    "out = [x for x in state['a'] if state['b']]": "ab",
    "out = helper(state['a'])": "a",
    "out = f\"{state['a']}\"": "a",
    "out = 'b' in state": "b",
    "out = state['a'][len(state['b']) - 1]": "ab",
    "same = state; out = same['a'], same['c']": "ac",
    "first = state['a']; out = first, first": "a",
    "out = (lambda: state['c'])()": "c",
    "out = (lambda state: state['a'])({'a': 1})": "",
    "state['a'] += [1]": "a",
    "state['b'].append(1)": "b",
    "out = (state or {}).get('a')": "a",
    "log.debug('%s', state); out = state['a']": "a",
    "if state['a']:\n    out = 1\nelse:\n    out = state['b']": "ab",
    "try:\n    out = state['a']\nexcept KeyError:\n    out = state['c']": "ac",
}
WHOLE = [
    "out = state",
    "out = {**state}",
    "out = helper(state)",
    "out = f'{state}'",
    "out = '{a}'.format(**state)",
    "out = '{0[a]}'.format(state)",
    "out = '%(a)s' % state",
    "out = state[KEY + '']",
    "out = state[KEY], state[state['a'] and 'c']",
    "out = KEY in state",
    "out = state[MOVING]; move()",
    "out = [state[key] for key in 'ab']",
    "out = list(state.values())",
    "out = state.copy()",
    "out = state.pop('a')",
    "out = state.setdefault('a', [])",
    "out = list(map(state.get, 'ab'))",
    "out = [state][0]['a']",
    "one = two = state; out = two['a']",
    "one, two = state, 1; out = one['a']",
    "out = (same := state)['a']",
    "out = (state if KEY else {})['a']",
    "same = None; same = state; out = same['a'], same['b']",
    "out = (lambda same=state: same['a'])()",
    "out = locals()['state']['a']",
    "out = eval('state')['a']",
    "out = 1 if state else 0",
    "match state:\n    case {'a': first}:\n        out = first",
    "for key in state:\n    out = key",
]


def node_with(load, *statements):
    body = textwrap.indent("\n".join(["out = None", *statements, "return {'c': [out]}"]), "    ")
    return load(f"{HEAD}\ndef node(state):\n{body}").node


@pytest.mark.parametrize("statement", PLAIN)
def test_plain_code_reads_the_keys_that_it_names(statement, load):
    assert capture_of(node_with(load, statement), Letters).reads == set(PLAIN[statement])


@pytest.mark.parametrize("statement", WHOLE)
def test_a_state_that_goes_anywhere_else_is_read_whole(statement, load):
    assert capture_of(node_with(load, statement), Letters).reads is None


@settings(max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from([*PLAIN, *PLAIN, *WHOLE]), min_size=1, max_size=4))
def test_a_key_that_is_not_read_cannot_change_the_result(load, statements):
    node = node_with(
        load, "seen = []", *(f"{s}\nseen.append(out)" for s in statements), "out = seen"
    )
    reads = capture_of(node, Letters).reads

    for key in set("abc") - (set("abc") if reads is None else reads):
        first, second = ({"a": [1], "b": [2], "c": [3], key: value} for value in ([4], [5]))
        assert node(first) == node(second)


FORMS = {
    "node = (lambda key: lambda state: {'c': state[key]})('b')": "b",
    "node = lambda state, key='b': {'c': state.get(key)}": "b",
    "node = functools.partial(lambda state, key='a': {'c': state[key]}, key='b')": "b",
    "class N:\n    key = 'b'\n    def __call__(self, s): return s[self.key]\nnode = N()": "b",
    "def node(state, key='b'):\n    key = state['a']\n    return state[key], key": None,
    "from langchain_core.runnables import chain\nnode = chain(lambda s: {'c': s['a']})": "a",
    "node = lambda state: {'c': state['a']}": "a",
    "async def node(state, config):\n    return {'c': state['a']}": "a",
    "node = functools.partial(lambda fixed, state: {'c': [fixed['b'], state['a']]}, {})": "a",
    "class N:\n    def __call__(self, s): return {'c': [self.b, s['a']]}\nnode = N()": "a",
    "class N:\n    @staticmethod\n    def __call__(s, t=0): return s['a']\nnode = N()": None,
    "class N:\n    def run(self, s): return {'c': s['a']}\nnode = N().run": "a",
    "def logged(f):\n    def wrapper(s):\n        print(s)\n"
    "        return f(s)\n    return wrapper\n"
    "node = logged(lambda state: {'c': state['a']})": "a",
    "def padded(f):\n    @functools.wraps(f)\n    def wrapper(s):\n"
    "        return f(s) | {'b': s['b']}\n    return wrapper\n"
    "node = padded(lambda state: {'c': state['a']})": None,
    "def node(*arguments):\n    return {'c': arguments[0]['a']}": None,
    "def peek(config):\n    return config['configurable']['__pregel_read']('b')\n"
    "def node(state, config):\n    return {'c': [state['a'], peek(config)]}": None,
    "graph = None\ndef node(state, config):\n    return graph.get_state(config).values": None,
}


@pytest.mark.parametrize("source", FORMS)
def test_forms_of_node(source, load):
    expected = FORMS[source]

    assert capture_of(load(HEAD + source).node, Letters).reads == (expected and set(expected))


def test_a_key_in_a_variable_is_looked_up_at_each_run(load):
    module, capturer = load(HEAD + "node = lambda state: {'c': state[KEY]}"), Capturer()
    graph = graph_of(module.node, schema=Letters)
    assert capturer.graph(graph).nodes["work"].reads == {"b"}

    module.KEY = "a"

    assert capturer.graph(graph).nodes["work"].reads == {"a"}


def test_a_chain_reads_everything():
    assert (
        capture_of(RunnableLambda(lambda s: s) | (lambda s: {"c": s["a"]}), Letters).reads is None
    )


@dataclass
class Record:
    a: int = 0
    b: int = 0

    @property
    def total(self):
        return self.a + self.b


class Model(BaseModel):
    a: int = 0
    b: int = 0


class Checked(Model):
    @model_validator(mode="after")
    def mix(self):
        self.a += self.b
        return self


class Derived(BaseModel):
    b: int = 0
    a: int = Field(default_factory=lambda data: data["b"])


class Annotating(BaseModel):
    b: int = 0
    a: Annotated[int, AfterValidator(lambda value, info: value + info.data["b"])] = 0


@dataclass
class Summed(Record):
    def __post_init__(self):
        self.a += self.b


@pytest.mark.parametrize(
    ("schema", "expected"),
    [(Record, {"a"}), (Model, {"a"}), *((s, None) for s in (Checked, Derived, Annotating, Summed))],
)
def test_attributes_are_keys_unless_the_class_mixes_them(schema, expected):
    assert capture_of(lambda state: {"b": state.a}, schema).reads == expected


def test_a_property_of_the_state_reads_everything():
    assert capture_of(lambda state: {"b": state.total}, Record).reads is None


@pytest.mark.parametrize(
    ("router", "expected"),
    [(lambda state: END if state["b"] else "work", {"b"}), (lambda state: str(state), None)],
)
def test_routers_are_told_apart_from_their_node(router, expected):
    builder = StateGraph(Letters).add_node("work", lambda state: {"c": state["a"]})
    builder.add_edge(START, "work").add_conditional_edges("work", router)

    node = Capturer().graph(builder.compile()).nodes["work"]

    assert (node.reads, node.route_reads) == ({"a"}, expected)


KEYS_IN_VARIABLES = {
    "def make(key):\n    return lambda state: {'c': state[key]}\nnode = make('a')": {"a"},
    "def node(state, key='b'):\n    return {'c': state.get(key)}": {"b"},
    "node = functools.partial(lambda state, key='b': {'c': state[key]}, key='a')": {"a"},
    "def node(state):\n    global KEY\n    out, KEY = state[KEY], 'a'\n    return {'c': out}": None,
}


@pytest.mark.parametrize(("source", "expected"), KEYS_IN_VARIABLES.items())
def test_a_key_in_a_variable_is_constant_unless_something_can_change_it(source, expected, load):
    assert capture_of(load(f"{HEAD}\n{source}").node, Letters).reads == expected
