"""Rules that choose one form for branches and loops that can be written in several."""

from __future__ import annotations

import ast
from typing import Any

from ...capture.code.syntax import assigned
from ..code.effects import can_be_reordered
from ..code.function import Function
from ..code.rewriting import rule
from ..code.trees import (
    FUNCTIONS,
    Block,
    is_negative,
    leaves,
    names_in,
    negated,
    nodes_in,
    nodes_of,
)

# Each guard that is turned round nests the rest of its block one level deeper.
_MAX_TURNED = 40
# These would mean something else inside a comprehension.
_TIED_TO_SCOPE = (ast.Yield, ast.YieldFrom, ast.NamedExpr, ast.Lambda, ast.GeneratorExp)


@rule(ast.If)
def else_after_leaving(node: ast.If, function: Function) -> Any:
    """After a branch that returns, raises or jumps, `else` says nothing."""
    if not node.orelse:
        return None
    if leaves(node.body):
        return [ast.If(node.test, node.body, []), *node.orelse]
    if leaves(node.orelse):
        return [ast.If(negated(node.test), node.orelse, []), *node.body]
    return None


@rule(ast.If, ast.IfExp)
def positive_test(node: Any, function: Function) -> Any:
    """A choice of two has a positive test, unless its first branch would then be empty."""
    match node.test:
        case ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), test)):
            return type(node)(test, node.body, node.orelse)
    if node.orelse and (is_negative(node.test) or not node.body):
        return type(node)(negated(node.test), node.orelse, node.body)
    return None


@rule(ast.If)
def nested_ifs(node: ast.If, function: Function) -> Any:
    """An `if` that holds only another is one with `and`, if neither has an `else`."""
    match node:
        case ast.If(first, [ast.If(second, body, [])], []):
            return ast.If(ast.BoolOp(ast.And(), [first, second]), body, [])
    return None


@rule(ast.BoolOp)
def nested_conditions(node: ast.BoolOp, function: Function) -> Any:
    """`(a and b) and c` is `a and b and c`, and likewise with `or`."""
    values: list[ast.expr] = []
    for value in node.values:
        match value:
            case ast.BoolOp(operator, inner) if type(operator) is type(node.op):
                values += inner
            case _:
                values.append(value)
    if values == node.values:
        return None
    return ast.BoolOp(node.op, values)


@rule(ast.If)
def conditional_assignment(node: ast.If, function: Function) -> Any:
    """Two branches that each only assign the same variable are a conditional expression."""
    match node:
        case ast.If(
            test, [ast.Assign([ast.Name(name) as target], first)], [ast.Assign() as second]
        ):
            if assigned(second) == name:
                return ast.Assign([target], ast.IfExp(test, first, second.value))
    return None


@rule(ast.Return)
def conditional_return(node: ast.Return, function: Function) -> Any:
    """`return a if c else b` chooses with `if`, and `return None` is `return`."""
    match node.value:
        case ast.IfExp(test, first, second):
            return [ast.If(test, [ast.Return(first)], []), ast.Return(second)]
        case ast.Constant(None):
            return ast.Return(None)
    return None


@rule(Block)
def returned_condition(block: Block, function: Function) -> Any:
    """`if c: return True`, then `return False`, is `return c` if `c` is a comparison or a `not`."""
    match block.statements[-2:]:
        case [
            ast.If(test, [ast.Return(ast.Constant(bool(first)))], []),
            ast.Return(ast.Constant(bool(second))),
        ] if first is not second:
            if not first:
                return [*block.statements[:-2], ast.Return(ast.UnaryOp(ast.Not(), test))]
            if isinstance(test, ast.Compare) or is_negative(test):
                return [*block.statements[:-2], ast.Return(test)]
    return None


@rule(Block)
def guard_clauses(block: Block, function: Function) -> Any:
    """`if c: continue` in a loop, or `if c: return` in a function, puts the rest under `not c`."""
    if block.field != "body" or len(block.statements) > _MAX_TURNED:
        return None
    *statements, last = block.statements
    if _only_ends(last, block.owner):
        return statements
    statements.append(last)
    for index, guard in reversed(list(enumerate(statements))):
        match guard:
            case ast.If(test, [only], []) if _only_ends(only, block.owner):
                statements[index:] = [ast.If(negated(test), statements[index + 1 :], [])]
    return statements


def _only_ends(statement: ast.stmt, owner: ast.AST) -> bool:
    """Whether a statement does what reaching the end of the owner's body would."""
    match statement:
        case ast.Return(None):
            return isinstance(owner, FUNCTIONS)
        case ast.Continue():
            return isinstance(owner, ast.For | ast.AsyncFor | ast.While)
    return False


@rule(Block)
def positive_guard(block: Block, function: Function) -> Any:
    """If both a guard and the rest of its block leave, the one with the positive test is first."""
    statements = list(block.statements)
    if not leaves(statements) or len(statements) > _MAX_TURNED:
        return None
    for index, guard in reversed(list(enumerate(statements))):
        match guard:
            case ast.If(test, body, []) if leaves(body) and is_negative(test):
                statements[index:] = [ast.If(negated(test), statements[index + 1 :], []), *body]
    return statements


@rule(Block)
def filling_loops(block: Block, function: Function) -> Any:
    """A loop that only fills a new list or dict is a comprehension.

    Nothing may see the unfinished container, or the loop's variables after it.
    """
    statements = list(block.statements)
    for index in range(len(statements) - 1, 0, -1):
        match statements[index - 1 : index + 1]:
            case [ast.Assign([ast.Name(name) as target], empty), ast.For(orelse=[]) as loop]:
                made = _comprehension(name, empty, loop, function)
                if made is not None and _is_self_contained(name, made, loop, function):
                    _give_own_scope(made, set(names_in(loop.target)))
                    statements[index - 1 : index + 1] = [ast.Assign([target], made)]
    return statements


def _comprehension(name: str, empty: ast.expr, loop: ast.For, function: Function) -> Any:
    """What the loop builds in the variable, or None if it does anything else."""
    body, tests = loop.body, []
    match body:
        case [ast.If(test, inner, [])]:
            body, tests = inner, [test]
    clauses = [ast.comprehension(loop.target, loop.iter, tests, 0)]
    match empty, body:
        case ast.List([]), [ast.Expr(ast.Call(_, [ast.Starred()]))]:
            return None
        case ast.List([]), [
            ast.Expr(ast.Call(ast.Attribute(ast.Name(holder), "append"), [item], []))
        ] if holder == name:
            return ast.ListComp(item, clauses)
        case ast.Dict([]), [ast.Assign([ast.Subscript(ast.Name(holder), key)], item)] if (
            holder == name
        ):
            # An assignment evaluates the value first, and a comprehension the key.
            if can_be_reordered([key, item], function):
                return ast.DictComp(key, item, clauses)
    return None


def _is_self_contained(name: str, made: ast.expr, loop: ast.For, function: Function) -> bool:
    """Whether nothing can see the unfinished container, or the loop's variables after it."""
    variables = function.variables
    obstacles = (
        not function.is_local(name),
        name in variables.enclosed,
        name in names_in(made),
        variables.is_read_after_errors(name, loop),
        not variables.of_loops.issuperset(names_in(loop.target)),
        not all(isinstance(node, ast.Name | ast.Tuple) for node in nodes_in(loop.target)),
        nodes_of(_TIED_TO_SCOPE, made),
    )
    return not any(obstacles)


def _give_own_scope(comprehension: ast.expr, names: set[str]) -> None:
    """Rename its variables, which other loops of the function may share."""
    for variable in nodes_of(ast.Name, comprehension):
        if variable.id in names:
            variable.id += f"'{id(comprehension)}"
