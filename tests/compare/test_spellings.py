"""Two ways to write one thing have one fingerprint, and their near misses do not."""

import textwrap

import pytest

from tests.compare.programs import differences

HEAD = """
import os
from contextlib import suppress

KEY = 'b'
def f(x): return x + 1
def g(x): return x + 2
"""
FILL = "out = []\nfor x in s['a']:\n    out.append(f(x))\n"

SAME = [
    (FILL + "return out", "return [f(x) for x in s['a']]"),
    (FILL + "return out", "return list(f(y) for y in s['a'])"),
    (
        FILL + "return out",
        "out = []\nfor x in s['a']:\n    y = f(x)\n    print(y)\n    out.append(y)\nreturn out",
    ),
    (
        "out = {}\nfor x in s['a']:\n    if x:\n        out[x] = f(x)\nreturn out",
        "return {x: f(x) for x in s['a'] if x}",
    ),
    ("if s['a']:\n    x = 1\nelse:\n    x = 2\nreturn x", "return 2 if not s['a'] else 1"),
    ("if s['a'] != 1:\n    return f(1)\nreturn g(1)", "return g(1) if s['a'] == 1 else f(1)"),
    ("if s['a']:\n    if s['b']:\n        f(1)", "if s['a'] and s['b']:\n    f(1)"),
    ("if s['a'] > 1:\n    return False\nreturn True", "return not s['a'] > 1"),
    ("return 'a' + s['a'] + 'b'", "return f\"a{s['a']}b\""),
    ("return isinstance(s['a'], (int, str))", "return isinstance(s['a'], int | str)"),
    ("return os.getenv('TONE', 'a').lower()", "return os.environ.get('TONE', 'a').lower()"),
    ("return {'a': f(1), 'b': 2}", "return {'b': 2, 'a': f(1)}"),
    ("return {'b': f, 'a': g(len(s))}", "return {KEY: f, 'a': g(len(s))}"),
    ("return s['m'].invoke(1)", "return await s['m'].ainvoke(input=1)"),
    ("for x in ['a', KEY]:\n    s['m'].send(x)", "for x in ('a', KEY):\n    s['m'].send(x)"),
    ("return [f(x) for x in [1, *s['a']]]", "return [f(x) for x in (1, *s['a'])]"),
]
DIFFERENT = [
    (
        "xs = [1]\nfor x in xs:\n    xs += xs[:x]\n    f(x)",
        "xs = (1,)\nfor x in xs:\n    xs += xs[:x]\n    f(x)",
    ),
    ("return [f(x) for x in [1, 2]]", "return [f(x) for x in (2, 1)]"),
    ("return [f(x) for x in [1, 1]]", "return [f(x) for x in {1, 1}]"),
    ("return [x for x in [[1, 2]]]", "return [x for x in [(1, 2)]]"),
    (
        "xs = [1]\nfor x in xs:\n    s['m'].send(xs)",
        "xs = (1,)\nfor x in xs:\n    s['m'].send(xs)",
    ),
    (FILL + "return out, x", "out = [f(x) for x in s['a']]\nreturn out, x"),
    (
        "out = []\nfor x in s['a']:\n    out.append(len(out))\nreturn out",
        "out = [len(out) for x in s['a']]\nreturn out",
    ),
    (
        f"with suppress(TypeError):\n{textwrap.indent(FILL, '    ')}return out",
        "with suppress(TypeError):\n    out = [f(x) for x in s['a']]\nreturn out",
    ),
    ("if s['a']:\n    return True\nreturn False", "return s['a']"),
    ("if not s['a']:\n    return False\nreturn True", "return s['a']"),
    ("return 1 if not s['a'] else 2", "return 1 if s['a'] else 2"),
    (
        "if s['a']:\n    if s['b']:\n        f(1)\n    g(1)",
        "if s['a'] and s['b']:\n    f(1)\n    g(1)",
    ),
    ("return all([s['m'].send(x) for x in 'ab'])", "return all(s['m'].send(x) for x in 'ab')"),
    ("return f\"{s['a'] + s['b']}c\"", "return f\"{s['a']}{s['b']}c\""),
    ("return s['a'] + s['b']", "return f\"{s['a']}{s['b']}\""),
    ("return {'b': f, 'a': g}", "return {KEY: g, 'a': f}"),
    ("return {'b': f, 'a': g}", "return {'a': f, 'b': g}"),
    ("return [1] + s['a']", "return s['a'] + [1]"),
    (
        "return {'b': next(s['i']), 'a': next(s['i'])}",
        "return {'a': next(s['i']), 'b': next(s['i'])}",
    ),
    ("return s['m'].ainvoke(1)", "return await s['m'].ainvoke(1)"),
    ("with s['t'].start_span('a') as span:\n    return span.id", "return span.id"),
]


def node_of(load, body):
    lead = "async " if "await" in body else ""
    return load(f"{HEAD}\n{lead}def node(s):\n{textwrap.indent(body, '    ')}").node


@pytest.mark.parametrize(("before", "after"), SAME)
def test_another_spelling_is_no_change(load, before, after):
    assert not differences(node_of(load, before), node_of(load, after))


@pytest.mark.parametrize(("before", "after"), DIFFERENT)
def test_a_near_miss_is_a_change(load, before, after):
    assert differences(node_of(load, before), node_of(load, after))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("def helper(): return {'a': 1, 'b': 2}", "def helper(): return {'b': 2, 'a': 1}"),
        ("def helper(): return 1", "async def helper(): return 1"),
    ],
)
def test_a_helper_s_caller_can_tell_what_langgraph_cannot(load, before, after):
    node = "\ndef node(state): return {'out': str(helper())}"

    assert differences(load(before + node).node, load(after + node).node)


def test_a_repr_counts_only_where_the_object_becomes_text(load):
    def node(shown, use):
        source = f"class Note:\n    def __repr__(self): return {shown!r}\nNOTE = Note()\n"
        return load(f"{source}def node(state): return {{'out': {use}}}").node

    assert differences(node("a", "f'{NOTE}'"), node("b", "f'{NOTE}'"))
    assert not differences(node("a", "[NOTE]"), node("b", "[NOTE]"))


def test_a_query_object_counts_by_its_text(load):
    source = "from psycopg.sql import SQL\nQUERY = SQL('SELECT {}')\ndef node(state): return QUERY"

    found = differences(load(source.format(1)).node, load(source.format(2)).node)

    assert [(one.before, one.after) for one in found] == [("SELECT 1", "SELECT 2")]


def test_a_metric_is_no_change(load):
    counter = (
        "from opentelemetry import metrics\nCALLS = metrics.get_meter('a').create_counter('b')\n"
    )
    source = counter + "def node(state):\n    {}\n    return state"

    assert not differences(load(source.format("")).node, load(source.format("CALLS.add(1)")).node)
