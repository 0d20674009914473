"""Random programs: a rewrite that keeps the meaning keeps the fingerprint, and others do not."""

import ast
import random

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from tests.capture.programs import differences, fingerprint

seeded = settings(
    max_examples=50, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)


def expressions(*names):
    leaves = st.sampled_from(names) | st.integers(1, 9).map(str)

    def grown(inner):
        forms = st.sampled_from(
            [
                "({} + {})",
                "({} - {})",
                "({} * {})",
                "max({}, {})",
                "({} if x > {} else 0)",
                "sum(item * {} for item in range({} % 3))",
                "(lambda item: item + {})({})",
                "(len(f'{{x}}!') + {} % 7 - {})",
            ]
        )
        return st.builds(str.format, forms, inner, inner)

    return st.recursive(leaves, grown, max_leaves=4)


@st.composite
def programs(draw):
    inner, outer = expressions("x", "y", "LIMIT"), expressions("x", "LIMIT", "TABLE[0]")
    return f"""
LIMIT = {draw(st.integers(1, 9))}
TABLE = {{0: {draw(st.integers(1, 9))}}}

def helper(x, y={draw(st.integers(1, 9))}):
    total = {draw(inner)} + LIMIT + x
    for step in range(2):
        if total < {draw(inner)}:
            total += step + y
    return total

def node(state):
    x = state["score"] + TABLE[0]
    first = helper({draw(outer)})
    if first == {draw(outer)}:
        return {{"out": x}}
    return {{"out": helper(first, {draw(outer)})}}
"""


def functions_in(tree):
    return [node for node in tree.body if isinstance(node, ast.FunctionDef)]


def rename(tree, rng):
    old = rng.choice(["x", "y", "total", "first", "item", "state", "helper", "LIMIT", "TABLE"])
    for node in ast.walk(tree):
        for field in ("id", "arg", "name"):
            if getattr(node, field, None) == old:
                setattr(node, field, f"other_{old}")


def document(tree, rng):
    function = rng.choice(functions_in(tree))
    function.body.insert(0, ast.Expr(ast.Constant("Explains it.")))
    function.args.args[0].annotation = function.returns = ast.Name("object")


def log(tree, rng):
    blocks = [n.body for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.If | ast.For)]
    line = rng.choice(["print(end='')", "import logging; logging.debug('%s', 1)"])
    block = rng.choice(blocks)
    block[(at := rng.randrange(len(block))) : at] = ast.parse(line).body


def name_the_result(tree, rng):
    body = rng.choice(functions_in(tree)).body
    body[-1:] = ast.parse(
        f"kept = {ast.unparse(body[-1].value)}; print(end=str(kept)[:0]); return kept"
    ).body


def shuffle(tree, rng):
    tree.body += ast.parse("def unrelated(x): return 1").body
    rng.shuffle(tree.body)


def result_of(module):
    return [module.node({"score": score}) for score in range(4)]


@seeded
@given(
    programs(),
    st.lists(
        st.sampled_from([rename, document, log, name_the_result, shuffle]), min_size=1, max_size=5
    ),
    st.integers(),
)
def test_a_rewrite_that_keeps_the_meaning_keeps_the_fingerprint(load, source, rewrites, seed):
    tree, rng = ast.parse(source), random.Random(seed)
    for rewrite in rewrites:
        rewrite(tree, rng)
    before, after = load(source), load(ast.unparse(tree))

    assert result_of(before) == result_of(after)
    assert fingerprint(before.node).digest == fingerprint(after.node).digest


def numbers_in(tree):
    return [n for n in ast.walk(tree) if isinstance(n, ast.Constant) and type(n.value) is int]


def change_a_constant(tree, rng):
    rng.choice(numbers_in(tree)).value += 1


def change_an_operator(tree, rng):
    node = rng.choice(
        [n for n in ast.walk(tree) if isinstance(n, ast.BinOp | ast.AugAssign | ast.Compare)]
    )
    if isinstance(node, ast.Compare):
        node.ops = [ast.GtE()]
    else:
        node.op = ast.BitXor()


@pytest.mark.parametrize("change", [change_a_constant, change_an_operator])
@seeded
@given(programs(), st.integers())
def test_a_changed_constant_or_operator_changes_it(load, change, source, seed):
    tree = ast.parse(source)
    change(tree, random.Random(seed))

    assert differences(load(source).node, load(ast.unparse(tree)).node)


@seeded
@given(programs(), st.integers())
def test_other_results_always_mean_another_fingerprint(load, source, seed):
    """Moving statements and swapping variables is where a normal form could go too far."""
    tree, rng = ast.parse(source), random.Random(seed)
    function = rng.choice(functions_in(tree))
    names = [n for n in ast.walk(function) if isinstance(n, ast.Name) and n.id.islower()]
    variables = [n for n in names if n.id in ("x", "y", "total", "first", "step")]
    first, second = rng.sample(variables, 2)
    first.id, second.id = second.id, first.id
    before, after = load(source), load(ast.unparse(tree))
    try:
        assume(result_of(before) != result_of(after))
    except NameError:
        assume(False)

    assert differences(before.node, after.node)


@seeded
@given(programs(), st.integers(), st.integers(0, 1))
def test_a_literal_may_be_given_a_name_but_not_another_value(load, source, seed, offset):
    tree = ast.parse(source)
    keys = [node.slice for node in ast.walk(tree) if isinstance(node, ast.Subscript)]
    bodies = [statement for function in functions_in(tree) for statement in function.body]
    literal = random.Random(seed).choice(
        [n for s in bodies for n in numbers_in(s) if n not in keys]
    )
    value, literal.value = literal.value, 12345
    named = f"NAMED = {value + offset}\n{ast.unparse(tree).replace('12345', 'NAMED')}"

    assert bool(differences(load(source).node, load(named).node)) == bool(offset)
