"""No rule equates two programs that behave differently.

Each refactoring that the rules know is applied to random pieces of code, whether or not its
conditions hold. Both versions are run. If they return or do different things, `compare` must find a
difference. `SOUNDNESS_SEED` and `SOUNDNESS_PAIRS` in the environment search further.
"""

import copy
import itertools
import os
import random
import re
import textwrap

import pytest

from langgraph_validated_saver.compare import compare, fingerprint_of
from tests.compare.programs import capture_of

SEED = os.environ.get("SOUNDNESS_SEED", "1")
# How many pairs that behave differently are compared for each refactoring.
PAIRS = int(os.environ.get("SOUNDNESS_PAIRS", 8))
HEAD = """
import logging
log = logging.getLogger("soundness")
LIMIT = 2
def double(n): return n * 2
def note(n): log.debug("%s", n)
def first(a, b): log.debug("%s", b); return a
def minus(a, b): return a - b
def check(n):
    if n == 1:
        raise ValueError(n)
    return n
def pay(box, n):
    box.total += n + 1
    box.paid.append(n)
    return box.total
"""
HELPERS = compile(HEAD, "<helpers>", "exec")
INPUTS = [
    {"a": 0, "b": 1, "text": "7", "table": {"k": 1}, "items": [0, 1, 2]},
    {"a": 2, "b": 0, "text": "x", "table": {}, "items": []},
    {"a": 1, "b": 3, "text": "2.5", "table": {"k": 0}, "items": [3, 1]},
    {"a": 3, "b": 3, "text": "1", "table": {"k": 2}, "items": [2]},
]
# A rule may take one of these, if nothing catches it, for a slip and not for a result.
SLIPS = (AttributeError, KeyError, NameError, TypeError, ZeroDivisionError)


class Box:
    def __init__(self, total):
        self.total, self.paid = total, []


# Code before and after. A capital letter stands for the same random piece on both sides: A, B and
# C for a number, T and U for a test, P and Q for statements.
REFACTORINGS = {
    "name a value": ("return [A, B]", "named = B\nreturn [A, named]"),
    "name an argument": ("pay(box, A + B)", "named = B\npay(box, A + named)"),
    "name a skipped value": ("x = A if T else B", "named = B\nx = A if T else named"),
    "name a value early": ("P\nx = A", "named = A\nP\nx = named"),
    "name a value outside a try": (
        "try:\n    x = A\nexcept ValueError:\n    P",
        "named = A\ntry:\n    x = named\nexcept ValueError:\n    P",
    ),
    "name a returned value": (
        "try:\n    return A\nfinally:\n    pay(box, x + B)",
        "try:\n    x = A\n    return x\nfinally:\n    pay(box, x + B)",
    ),
    "reorder an update": ("return {'a': A, 'b': B}", "return {'b': B, 'a': A}"),
    "reorder keywords": ("x = minus(a=A, b=B)", "x = minus(b=B, a=A)"),
    "change an unread argument": ("x = first(A, B)", "x = first(A, C)"),
    "log a value": ("P", "log.info('%s', A)\nP"),
    "log through a helper": ("P", "if T:\n    note(A)\nP"),
    "log under a handler": (
        "try:\n    P\nexcept (KeyError, ZeroDivisionError):\n    x = 9",
        "try:\n    log.info('%s', A)\n    P\nexcept (KeyError, ZeroDivisionError):\n    x = 9",
    ),
    "add an unread variable": ("P", "unread = A\nP"),
    "add a counter": ("P", "count = 0\ncount += A\nP"),
    "log in a loop": ("P", "for z in s['items']:\n    note(A)\nP"),
    "drop an else": ("if T:\n    P\nelse:\n    Q", "if T:\n    P\nQ"),
    "turn a guard": ("if not T:\n    P\nQ", "if T:\n    Q\nP"),
    "join two ifs": ("if T:\n    if U:\n        P\n    Q", "if T and U:\n    P\n    Q"),
    "turn a jump": (
        "for z in s['items']:\n    if T:\n        P\n        continue\n    Q",
        "for z in s['items']:\n    if not T:\n        Q",
    ),
    "return a condition": ("if T:\n    return True\nreturn False", "return T"),
    "make a comprehension": (
        "xs = []\nfor z in s['items']:\n    xs.append(A)",
        "xs = [A for z in s['items']]",
    ),
    "make a dict comprehension": (
        "xs = {}\nfor k in s['items']:\n    xs[A] = B",
        "xs = {A: B for k in s['items']}",
    ),
    "make a comprehension under a try": (
        "try:\n    xs = []\n    for k in s['items']:\n        xs.append(check(k))\n"
        "except ValueError:\n    P",
        "try:\n    xs = [check(k) for k in s['items']]\nexcept ValueError:\n    P",
    ),
    "stop early": ("x = any([A for k in s['items']])", "x = any(A for k in s['items'])"),
    "drop a try": ("try:\n    P\nexcept ValueError as e:\n    Q\n    raise e", "P"),
    "change a limit on attempts": (
        "for k in range(1):\n    try:\n        x = check(box.total)\n        break\n"
        "    except ValueError:\n        P",
        "for k in range(3):\n    try:\n        x = check(box.total)\n        break\n"
        "    except ValueError:\n        P",
    ),
}
NUMBERS = [
    "x", "y", "z", "1", "LIMIT", "s['a']", "s['b']", "box.total", "len(box.paid)", "len(xs)",
    "pay(box, 1)", "pay(box, 2)", "int(s['text'])", "s['table']['k']", "sum(once)",
]  # fmt: skip
COMPOUND_NUMBERS = [
    "double(A)", "check(A)", "first(A, B)", "(A + B)", "(6 // A)", "(A or B)", "(A if T else B)",
    "sum([A for k in s['items']])",
]  # fmt: skip
TESTS = ["A", "(not A)", "(A != B)", "(A > B)", "(A in [1, 2])"]
STATEMENTS = [
    "x = A", "y = A", "y += A", "pay(box, A)", "xs.append(A)", "note(A)", "return A", "pass",
    "s['a'] = A",
]  # fmt: skip
HOLE = re.compile(r"\b[ABCTUPQ]\b")


def filled(texts, chance, depth=2):
    """The texts with a random piece in each hole."""
    pieces = {}
    for hole in dict.fromkeys(HOLE.findall(" ".join(texts))):
        if hole in "PQ":
            forms = STATEMENTS
        elif hole in "TU":
            forms = TESTS
        else:
            forms = NUMBERS + COMPOUND_NUMBERS * (depth > 0)
        (pieces[hole],) = filled([chance.choice(forms)], chance, depth - 1)
    return [HOLE.sub(lambda hole: pieces[hole[0]], text) for text in texts]


def function_of(name, body):
    start = "box = s['box']\nx = 0\ny = 1\nz = 2\nxs = []\nonce = iter(s['items'])"
    end = "return x, y, z, xs, list(once)"
    return f"def {name}(s):\n" + textwrap.indent(f"{start}\n{body}\n{end}\n", "    ")


def behaviour(source):
    """For each input: the result or the error, and what was paid. None stands for a slip."""
    scope, found = {}, []
    exec(HELPERS, scope)
    exec(source, scope)
    for given in INPUTS:
        box = Box(given["a"])
        try:
            found.append((scope["node"]({**copy.deepcopy(given), "box": box}), box.paid))
        except ValueError:
            found.append((ValueError, box.paid))
        except SLIPS:
            found.append(None)
    return found


def behave_alike(bodies):
    before, after = (behaviour(function_of("node", body)) for body in bodies)
    return all(None in pair or pair[0] == pair[1] for pair in zip(before, after, strict=True))


def are_equated(bodies, load):
    module = load(HEAD + function_of("before", bodies[0]) + function_of("after", bodies[1]))
    before, after = capture_of(module.before), capture_of(module.after)
    if fingerprint_of(before).digest == fingerprint_of(after).digest:
        return True
    return not compare(before, after)


def pairs_of(name, tries):
    chance = random.Random(f"{SEED} {name}")
    return (filled(REFACTORINGS[name], chance) for _ in range(tries))


@pytest.mark.parametrize("name", REFACTORINGS)
def test_programs_that_behave_differently_are_never_equated(load, name):
    different = (pair for pair in pairs_of(name, 100 * PAIRS) if not behave_alike(pair))
    chosen = list(itertools.islice(different, PAIRS))

    assert len(chosen) == PAIRS
    assert [pair for pair in chosen if are_equated(pair, load)] == []


@pytest.mark.slow
def test_the_refactorings_are_ones_that_the_rules_know(load):
    """Or the test above would pass with no rules at all."""

    def is_known(name):
        alike = itertools.islice(filter(behave_alike, pairs_of(name, 200)), 6)
        return any(are_equated(pair, load) for pair in alike)

    assert sum(map(is_known, REFACTORINGS)) >= len(REFACTORINGS) / 2
