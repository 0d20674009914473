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
    is_constant,
    is_negative,
    leaves,
    names_in,
    negated,
    nodes_in,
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
        is_alike = isinstance(value, ast.BoolOp) and type(value.op) is type(node.op)
        values += getattr(value, "values", []) if is_alike else [value]
    return None if values == node.values else ast.BoolOp(node.op, values)


@rule(ast.If)
def conditional_assignment(node: ast.If, function: Function) -> Any:
    """Two branches that each only assign the same variable are a conditional expression."""
    match node:
        case ast.If(test, [ast.Assign() as first], [ast.Assign() as second]):
            if assigned(first) and assigned(first) == assigned(second):
                return ast.Assign(first.targets, ast.IfExp(test, first.value, second.value))
    return None


@rule(ast.Return)
def conditional_return(node: ast.Return, function: Function) -> Any:
    """`return a if c else b` chooses with `if`, and `return None` is `return`."""
    if isinstance(node.value, ast.IfExp):
        choice = node.value
        return [ast.If(choice.test, [ast.Return(choice.body)], []), ast.Return(choice.orelse)]
    return ast.Return(None) if is_constant(node.value, None) else None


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
    is_function = isinstance(block.owner, FUNCTIONS)
    if not is_function and not isinstance(block.owner, ast.For | ast.AsyncFor | ast.While):
        return None

    def only_ends(statements: list[Any]) -> bool:
        match statements:
            case [ast.Return(None)]:
                return is_function
            case [ast.Continue()]:
                return True
        return False

    if only_ends(block.statements[-1:]):
        return block.statements[:-1]
    statements = list(block.statements)
    for index, guard in reversed(list(enumerate(statements))):
        if isinstance(guard, ast.If) and not guard.orelse and only_ends(guard.body):
            statements[index:] = [ast.If(negated(guard.test), statements[index + 1 :], [])]
    return None if statements == block.statements else statements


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
    return None if statements == block.statements else statements


@rule(Block)
def filling_loops(block: Block, function: Function) -> Any:
    """A loop that only fills a new list or dict is a comprehension.

    Nothing may see the unfinished container, or the loop's variables after it.
    """
    statements = list(block.statements)
    for index in range(len(statements) - 1, 0, -1):
        start, loop = statements[index - 1], statements[index]
        if type(start) is not ast.Assign or type(loop) is not ast.For or loop.orelse:
            continue
        made = _comprehension(assigned(start), start.value, loop, function)
        if made is not None and _is_self_contained(assigned(start), made, loop, function):
            variables = set(names_in(loop.target))
            for node in nodes_in(made):
                if isinstance(node, ast.Name) and node.id in variables:
                    node.id += f"'{id(made)}"
            statements[index - 1 : index + 1] = [ast.Assign(start.targets, made)]
    return None if statements == block.statements else statements


def _comprehension(name: str, empty: ast.expr, loop: ast.For, function: Function) -> Any:
    body, tests = loop.body, []
    match body:
        case [ast.If(test, inner, [])]:
            body, tests = inner, [test]
    clauses = [ast.comprehension(loop.target, loop.iter, tests, 0)]
    match empty, body:
        case ast.List([]), [
            ast.Expr(ast.Call(ast.Attribute(ast.Name(holder), "append"), [item], []))
        ] if holder == name and not isinstance(item, ast.Starred):
            return ast.ListComp(item, clauses)
        case ast.Dict([]), [ast.Assign([ast.Subscript(ast.Name(holder), key)], item)]:
            # An assignment evaluates the value first, and a comprehension the key.
            if holder == name and can_be_reordered([key, item], function):
                return ast.DictComp(key, item, clauses)
    return None


def _is_self_contained(name: str, made: ast.expr, loop: ast.For, function: Function) -> bool:
    variables = set(names_in(loop.target))
    if any(not isinstance(node, ast.Name | ast.Tuple) for node in nodes_in(loop.target)):
        return False
    if any(isinstance(node, _TIED_TO_SCOPE) for node in nodes_in(made)):
        return False
    if name in names_in(made) or not variables.isdisjoint(names_in(loop.iter)):
        return False
    if not function.is_local(name) or name in function.variables.enclosed | variables:
        return False
    if name in function.variables.read_after_errors(loop):
        return False
    return variables <= function.variables.of_loops
