"""Choose one form for branches that can be written in several."""

from __future__ import annotations

import ast
from typing import Any, cast

from .loops import gather_loops
from .syntax import assigned, blocks_in, is_plain_if

_LEAVES = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_NEGATIVE = {ast.NotIn: ast.In, ast.IsNot: ast.Is, ast.NotEq: ast.Eq}
_OPPOSITES = _NEGATIVE | {positive: negative for negative, positive in _NEGATIVE.items()}
# Each guard that is turned round nests the rest of its block one level deeper.
_MAX_TURNS = 20
# Gathering one loop looks at the whole function.
_MAX_BLOCKS = 100


def is_not(node: Any) -> bool:
    return type(node) is ast.UnaryOp and type(node.op) is ast.Not


def negated(test: Any) -> ast.expr:
    """The opposite of an expression of which only the truth is used."""
    if is_not(test):
        opposite: ast.expr = test.operand
        return opposite
    if type(test) is ast.Compare and len(test.ops) == 1 and type(test.ops[0]) in _OPPOSITES:
        return ast.Compare(test.left, [_OPPOSITES[type(test.ops[0])]()], test.comparators)
    return ast.UnaryOp(ast.Not(), test)


def _denial(test: Any) -> ast.expr:
    """Like `negated`, but always a boolean."""
    return ast.UnaryOp(ast.Not(), test) if is_not(test) else negated(test)


def is_negative(test: Any) -> bool:
    is_single = type(test) is ast.Compare and len(test.ops) == 1
    return is_not(test) or (is_single and type(test.ops[0]) in _NEGATIVE)


def reshape(function: Any, keeps_variables: bool) -> bool:
    """Flatten branches and gather loops, from the inside out. Returns whether anything changed."""
    changed, blocks = False, blocks_in(function)
    gathers = not keeps_variables and len(blocks) <= _MAX_BLOCKS
    for node, block in reversed(blocks):
        before = block.copy()
        _flatten(block, node)
        if gathers and type(node) is not ast.ClassDef:
            gather_loops(block, function)
        changed = changed or block != before
    return changed


def _flatten(block: list[Any], owner: Any) -> None:
    block[:] = [flat for statement in block for flat in _flat(statement)]
    if type(owner) in (ast.For, ast.AsyncFor, ast.While) and block is owner.body:
        for index in range(len(block) - 1)[::-1][:_MAX_TURNS]:
            guard = block[index]
            if is_plain_if(guard) and [*map(type, guard.body)] == [ast.Continue]:
                block[index:] = _flat(ast.If(negated(guard.test), block[index + 1 :], []))


def _flat(statement: Any) -> list[Any]:
    if type(statement) is not ast.If:
        return [] if type(statement) is ast.Pass else [statement]
    test, otherwise = statement.test, cast(list[Any], statement.orelse)
    body: list[Any] = statement.body
    if not otherwise:
        if len(body) == 1 and is_plain_if(body[0]):
            both = [*_conditions(test), *_conditions(body[0].test)]
            return [ast.If(ast.BoolOp(ast.And(), both), body[0].body, [])]
        return [statement]
    if not body:
        return _flat(ast.If(negated(test), otherwise, []))
    if isinstance(body[-1], _LEAVES):
        return [ast.If(test, body, []), *otherwise]
    if isinstance(otherwise[-1], _LEAVES):
        return [ast.If(negated(test), otherwise, []), *body]
    name = assigned(body[0]) if len(body) == len(otherwise) == 1 else ""
    if name and name == assigned(otherwise[0]):
        return [ast.Assign(body[0].targets, ast.IfExp(test, body[0].value, otherwise[0].value))]
    return [statement]


def _conditions(test: Any) -> list[Any]:
    return test.values if type(test) is ast.BoolOp and type(test.op) is ast.And else [test]


def turn_branches(block: list[Any]) -> None:
    """The last pass: a `return` chooses with `if`, and a choice of two has a positive test."""
    match block[-2:]:
        case [
            ast.If(test, [ast.Return(ast.Constant(bool(yes)))], []),
            ast.Return(ast.Constant(bool(no))),
        ]:
            if yes is not no and (is_not(test) or type(test) is ast.Compare):
                block[-2:] = [ast.Return(test if yes else _denial(test))]
    for _ in range(_MAX_TURNS):
        if not block or type(block[-1]) is not ast.Return or type(block[-1].value) is not ast.IfExp:
            break
        choice = block.pop().value
        first: list[Any] = [ast.Return(choice.body)]
        turn_branches(first)
        block += [ast.If(choice.test, first, []), ast.Return(choice.orelse)]
    turns = 0
    for index in range(len(block) - 1, -1, -1):
        branch = block[index]
        if type(branch) is not ast.If or not is_negative(branch.test) or not branch.body:
            continue
        if branch.orelse:
            block[index] = ast.If(negated(branch.test), branch.orelse, branch.body)
        elif turns < _MAX_TURNS and all(isinstance(b[-1], _LEAVES) for b in (branch.body, block)):
            turns += 1
            block[index:] = [ast.If(negated(branch.test), block[index + 1 :], []), *branch.body]
