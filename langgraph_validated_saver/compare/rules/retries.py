"""The rule for loops that try one thing again until it works."""

from __future__ import annotations

import ast
import copy
from typing import Any

from ..code.effects import is_pure
from ..code.function import Function
from ..code.rewriting import rule
from ..code.settings import leave_out
from ..code.trees import Block, Outer, children, is_constant, names_in, nodes_in, replace_nodes


@rule(Block)
def retry_loops(block: Block, function: Function) -> Any:
    """The limit on attempts does not count, if a loop ends at the first success of one `try`.

    Its handlers may only wait, count, keep the error or give up, and the number of the attempt may
    only be compared with the limit. The error that is raised in the end may name the limit.
    """
    for index, loop in enumerate(block.statements):
        if isinstance(loop, ast.For | ast.While):
            limits = _limits_of(loop, function)
            if {leave_out(limit, function) for limit in limits} == {True}:
                _blank(limits, block.statements[index : index + 2])
                # A copy of the loop, since a block of the same statements counts as unchanged.
                return [*block.statements[:index], copy.copy(loop), *block.statements[index + 1 :]]
    return None


def _limits_of(loop: ast.For | ast.While, function: Function) -> list[ast.expr]:
    """The expressions that bound a retry loop. Any other loop has none."""
    match [statement for statement in loop.body if not _counts(statement)]:
        case [ast.Try([*_, last], [_, *_] as handlers, otherwise, [])]:
            if not isinstance([last, *otherwise][-1], ast.Return | ast.Break):
                return []
        case _:
            return []
    handling = [statement for handler in handlers for statement in handler.body]
    if not all(_only_gives_up(statement, function) for statement in handling):
        return []
    limits: list[ast.expr] = []
    match loop:
        case ast.For(ast.Name(name), ast.Call(callee, bounds)):
            if function.library_name(callee) != "range":
                return []
            counters, heads = {name}, []
            limits += bounds
        case ast.While(test):
            counters, heads = set(), [test]
        case _:
            return []
    counting = [
        node for node in nodes_in(*loop.body[:1], *loop.body[-1:], *handling) if _counts(node)
    ]
    counters.update(names_in(*counting))
    tests = [node for node in nodes_in(*heads, *handling) if isinstance(node, ast.Compare)]
    tests = [test for test in tests if not counters.isdisjoint(names_in(test))]
    compared, variables = list(names_in(*tests)), function.variables
    if any(
        variables.reads[one] != compared.count(one) + variables.updates[one] for one in counters
    ):
        return []
    limits += [
        side for test in tests for side in children(test) if counters.isdisjoint(names_in(side))
    ]
    return [limit for limit in limits if not is_constant(limit, ...)]


def _counts(statement: ast.AST) -> bool:
    """Whether it is `attempts += 1`."""
    match statement:
        case ast.AugAssign(ast.Name(), ast.Add(), ast.Constant(1)):
            return True
    return False


def _only_gives_up(statement: ast.stmt, function: Function) -> bool:
    """Whether a handler's statement leaves no trace of how often it has run."""
    match statement:
        case ast.If(test, body, otherwise):
            is_plain = all(_only_gives_up(inner, function) for inner in body + otherwise)
            return is_plain and is_pure(test, function)
        case ast.Assign([ast.Name()], ast.Name()):
            return True
    return isinstance(statement, ast.Raise | ast.Return | ast.Continue) or _counts(statement)


def _blank(limits: list[ast.expr], statements: list[ast.stmt]) -> None:
    """Write `...` for the limits, and for their names in what the statements raise."""
    names = {_name_of(node) for node in nodes_in(*limits)} - {""}
    raised = [node for node in nodes_in(*statements) if isinstance(node, ast.Raise)]
    shown = [node for node in nodes_in(*raised) if _name_of(node) in names]
    holder = ast.Module(statements, [])
    replace_nodes(holder, {id(node): ast.Constant(...) for node in limits + shown})


def _name_of(node: ast.AST) -> str:
    match node:
        case Outer(name=name) | ast.Name(name):
            return str(name)
    return ""
