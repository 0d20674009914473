"""No rule equates two programs that behave differently.

Random programs are changed by careless refactorings, some of which keep their meaning by luck.
Whenever `compare` finds no difference, both are run, and must return and do the same.
"""

import ast
import copy
import os
import random
import textwrap

import pytest

from langgraph_validated_saver.compare import compare, fingerprint_of
from tests.compare.programs import capture_of

SEEDS = int(os.environ.get("SOUNDNESS_SEEDS", 4))
PROGRAMS, EDITS = 12, 8
HEAD = """
import logging
log = logging.getLogger("soundness")
LIMIT = 2
def double(n): return n * 2
def note(n): log.debug("%s", n)
def first(a, b): log.debug("%s", b); return a
def check(n):
    if n == 1:
        raise ValueError(n)
    return n
def pay(box, n):
    box.total += n + 1
    box.paid.append(n)
    return box.total
"""
INPUTS = [
    {"a": 0, "b": 1, "text": "7", "table": {"k": 1}, "items": [0, 1, 2]},
    {"a": 2, "b": 0, "text": "x", "table": {}, "items": []},
    {"a": 1, "b": 3, "text": "2.5", "table": {"k": 0}, "items": [3, 1]},
    {"a": 3, "b": 3, "text": "1", "table": {"k": 2}, "items": [2]},
]
# A rule may take one of these, if nothing catches it, for a slip and not for a result.
SLIPS = (KeyError, NameError, TypeError, ZeroDivisionError)


class Box:
    def __init__(self):
        self.total, self.paid = 0, []


class Writer:
    """Writes random statements. Every variable holds a number, and `xs` a list."""

    def __init__(self, chance):
        self.pick = chance.choice

    def fill(self, form, depth):
        while "{" in form.replace("{'", ""):
            for hole, make in (("{n}", self.number), ("{t}", self.test), ("{v}", self.variable)):
                form = form.replace(hole, make(depth - 1), 1) if hole in form else form
        return form

    def variable(self, depth):
        return self.pick("xyz")

    def number(self, depth):
        plain = ["{v}", "{v}", "1", "LIMIT", "s['a']", "s['b']", "box.total", "len(box.paid)"]
        nested = [
            "pay(box, {n})", "pay(box, {n})", "double({n})", "check({n})", "first({n}, {n})",
            "first(b={n}, a={n})", "({n} + {n})", "({n} - {n})", "(6 // {n})", "({n} or {n})",
            "({n} if {t} else {n})", "int(s['text'])", "s['table']['k']", "sum(xs)", "sum(once)",
            "sum([{n} for z in s['items']])", "any([{n} for z in s['items']])",
        ]  # fmt: skip
        return self.fill(self.pick(plain + nested if depth > 0 else plain), depth)

    def test(self, depth):
        forms = ["{n}", "not {n}", "{n} != {n}", "{n} > {n}", "{n} in [1, 2]", "not {n} == {n}"]
        return self.fill(self.pick(forms), depth)

    def block(self, depth, in_loop=False):
        size = self.pick([1, 1, 2, 3])
        return "\n".join(self.statement(depth, in_loop) for _ in range(size))

    def statement(self, depth, in_loop):
        forms = [
            "{v} = {n}", "{v} = {n}", "{v} = {n}", "{v} += {n}", "pay(box, {n})", "xs.append({n})",
            "log.info('%s', {n})", "note({n})", "return {n}", "return {'b': {n}, 'a': {n}}",
            "t = {n}\nreturn [{n}, t]", "u = {n}\npay(box, {n} + u)",
            "xs = []\nfor z in s['items']:\n    xs.append({n})",
            *["continue", "break"] * in_loop,
        ]  # fmt: skip
        compound = [
            "if {t}:\n@", "if {t}:\n@", "if {t}:\n@\nelse:\n@", "for z in s['items']:\n@",
            "try:\n@\nexcept ValueError:\n@", "try:\n@\nfinally:\n@",
            "try:\n@\nexcept (KeyError, ZeroDivisionError):\n@\nelse:\n@",
        ]  # fmt: skip
        text = self.fill(self.pick(forms + compound * 2 if depth else forms), 3)
        while "@" in text:
            inner = self.block(depth - 1, in_loop or text.startswith("for"))
            text = text.replace("@", textwrap.indent(inner, "    "), 1)
        return text

    def function(self):
        start = "box = s['box']\nx, y, z, xs = 0, 1, 2, []\nonce = iter(s['items'])"
        end = self.pick(["return x, xs", "return y + z", "return [x, y, z]", "pass"])
        body = "\n".join([start, self.block(2), self.block(1), end])
        return ast.parse("def node(s):\n" + textwrap.indent(body, "    ")).body[0]


def statements(text, **nodes):
    return ast.parse(text.format(**{name: ast.unparse(one) for name, one in nodes.items()})).body


def careless_edit(function, chance):
    """A copy with one refactoring applied, whether or not its conditions hold."""
    function = copy.deepcopy(function)
    blocks = [
        block
        for node in ast.walk(function)
        for block in (getattr(node, name, None) for name in ("body", "orelse", "finalbody"))
        if isinstance(block, list) and block
    ]
    block = chance.choice(blocks)
    index = chance.randrange(3 if block is function.body else 0, len(block))
    one, rest = block[index], block[index + 1 :]
    values = [
        node for node in ast.walk(one) if isinstance(node, ast.Call | ast.Subscript | ast.BinOp)
    ]
    value = chance.choice(values or [ast.Constant(1)])
    options = [[ast.Pass(), *rest], [*rest[:1], one, *rest[1:]]]
    for form in ("log.info('%s', {value})", "unread = {value}", "if {value}:\n    note(1)"):
        options.append([*statements(form, value=value), one, *rest])
    named = ast.unparse(one).replace(ast.unparse(value), "named", 1)
    options += [[*statements("named = {value}", value=value), *ast.parse(named).body, *rest]] * 3
    options += [[*statements("try:\n    pass\nfinally:\n    note(1)"), one, *rest]]
    match one:
        case ast.If(test, body, otherwise):
            opposite = ast.UnaryOp(ast.Not(), test)
            options += [[ast.If(opposite, otherwise or [ast.Pass()], body), *rest]] * 2
            options += [[ast.If(test, body, []), *otherwise, *rest]] * 2
            options += [[ast.If(test, body, otherwise + rest)]] * 2
            options += [[ast.If(opposite, otherwise + rest or [ast.Pass()], []), *body]] * 2
        case ast.Try(body):
            options += [[*body, *one.orelse, *one.finalbody, *rest]] * 3
        case ast.For(target, items, [ast.Expr(ast.Call(ast.Attribute(_, "append"), [item]))]):
            form = "xs = [{item} for {target} in {items}]"
            made = statements(form, item=item, target=target, items=items)
            if index and ast.unparse(block[index - 1]) == "xs = []":
                index, options = index - 1, [[*made, *rest]]
        case ast.Return(ast.Dict(keys, entries)):
            options += [[ast.Return(ast.Dict(keys[::-1], entries[::-1])), *rest]] * 5
    block[index:] = chance.choice(options)
    return function


def behaviour(node):
    """For each input: the result or the error, and what was paid. None stands for a slip."""
    found = []
    for given in INPUTS:
        box = Box()
        try:
            found.append((node({**copy.deepcopy(given), "box": box}), box.paid))
        except ValueError:
            found.append((ValueError, box.paid))
        except SLIPS:
            found.append(None)
    return found


@pytest.mark.parametrize("seed", range(SEEDS))
def test_programs_that_compare_as_one_behave_as_one(load, seed):
    chance = random.Random(seed)
    equated = changed = 0
    for _ in range(PROGRAMS):
        original = Writer(chance).function()
        versions = [original, *(careless_edit(original, chance) for _ in range(EDITS))]
        texts = [ast.unparse(ast.fix_missing_locations(one)) for one in versions]
        source = "\n".join(text.replace("node", f"node{n}", 1) for n, text in enumerate(texts))
        module = load(HEAD + source)
        nodes = [getattr(module, f"node{number}") for number in range(len(texts))]
        before = capture_of(nodes[0])
        for node, text in zip(nodes[1:], texts[1:], strict=True):
            pairs = zip(behaviour(nodes[0]), behaviour(node), strict=True)
            behaves_alike = all(None in pair or pair[0] == pair[1] for pair in pairs)
            after = capture_of(node)
            has_one_digest = fingerprint_of(before).digest == fingerprint_of(after).digest
            is_equated = has_one_digest or not compare(before, after)
            assert behaves_alike or not is_equated, f"{texts[0]}\n\n{text}"
            equated += is_equated and text != texts[0]
            changed += not behaves_alike

    assert equated >= 10
    assert changed >= 3
