"""Rules that write a variable's value where it is used.

To log a result, one first gives it a name. So `x = f(); return x` has to equal `return f()`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from ...capture.code.syntax import assigned
from ..code.effects import is_pure, is_steady
from ..code.function import Function
from ..code.rewriting import rule
from ..code.trees import (
    Block,
    Linked,
    Shown,
    are_constants,
    copied,
    in_order,
    nodes_in,
    nodes_of,
    replace_children,
    replace_nodes,
)
from ..code.variables import looked_up

# The part of each statement that is evaluated first, and exactly once.
_EVALUATED_FIRST = {
    ast.Assign: "value",
    ast.AsyncFor: "iter",
    ast.Expr: "value",
    ast.For: "iter",
    ast.If: "test",
    ast.Match: "subject",
    ast.Raise: "exc",
    ast.Return: "value",
    Shown: "value",
}
# A long pipeline of single uses would otherwise become one tree too deep to walk.
_MAX_DEPTH = 20


@rule(Block)
def fixed_values(block: Block, function: Function) -> Any:
    """A variable that is bound once, to a literal or to an entry of the state, is that value.

    The state must only be read, and no `try` may be there to catch a missing key.
    """
    if block.owner is not function.tree:
        return None
    fixed = [statement for statement in block.statements if _is_fixed(statement, function)]
    values = {assigned(statement): statement.value for statement in fixed}
    if not values:
        return None
    rest = ast.Module([one for one in block.statements if assigned(one) not in values], [])
    uses = [node for node in nodes_of(ast.Name, rest) if node.id in values]
    if Linked in map(type, uses):
        return None
    replace_nodes(rest, {id(use): copied(values[use.id]) for use in uses})
    function.recount()
    return rest.body


def _is_fixed(statement: Any, function: Function) -> bool:
    name, variables = assigned(statement), function.variables
    if not function.is_local(name) or variables.bindings[name] != 1:
        return False
    value = statement.value
    if isinstance(value, ast.Constant):
        return True
    if not looked_up(value) or function.handled or variables.has_handlers:
        return False
    return is_steady(value, function) and are_constants(getattr(value, "args", []))


@rule(Block)
def temporaries(block: Block, function: Function) -> Any:
    """A value that only the next statement uses stands there, if the order of effects stays."""
    variables = function.variables
    # Backwards, so that `a = f(); b = g(); return a, b` takes in one variable after the other.
    kept = block.statements[-1:]
    for statement in reversed(block.statements[:-1]):
        name = assigned(statement)
        if _is_last_use(name, kept[-1], function) and _move(statement, kept[-1], function):
            variables.reads[name] -= 1
            variables.bindings[name] -= 1
        else:
            kept.append(statement)
    return kept[::-1]


def _is_last_use(name: str, statement: ast.stmt, function: Function) -> bool:
    """Whether nothing reads a variable's value after this statement."""
    variables = function.variables
    if not function.is_local(name):
        return False
    if variables.is_used_once(name):
        return True
    if not isinstance(statement, ast.Return) or name in variables.enclosed:
        return False
    return not variables.is_read_after_errors(name, statement)


def _move(assignment: Any, statement: ast.stmt, function: Function) -> bool:
    """Put the value in place of the variable. Returns False if that could change a result."""
    name, value = assigned(assignment), assignment.value
    expression = getattr(statement, _EVALUATED_FIRST.get(type(statement), ""), None)
    route = _route_to(name, expression, _MAX_DEPTH) if expression else []
    if not route:
        return False
    if not function.variables.is_used_once(name):
        uses = [node for node in nodes_in(statement) if getattr(node, "id", "") == name]
        if len(uses) != 1:
            return False
    if not _may_follow(value, list(_evaluated_before(route)), function):
        return False
    replace_children([statement, *route][-2], {id(route[-1]): value})
    return True


def _may_follow(value: ast.expr, earlier: list[ast.AST], function: Function) -> bool:
    """Whether a value may be evaluated after those that it came before."""
    if all(is_steady(node, function) for node in earlier):
        return True
    are_pure = all(is_pure(node, function) for node in earlier)
    if not is_steady(value, function):
        return are_pure and is_pure(value, function)
    # Even a steady value may raise, and then it matters what has been done by then.
    return are_pure or not function.handled


def _always_evaluated(node: ast.AST) -> list[Any]:
    """The parts of an expression that are evaluated exactly once, in that order."""
    match node:
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return node.generators[:1]
        case ast.comprehension(_, items):
            return [items]
        case ast.BoolOp() | ast.IfExp():
            return in_order(node)[:1]
        case ast.Compare():
            return in_order(node)[:2]
        case ast.Lambda():
            return []
    return in_order(node)


def _route_to(name: str, node: ast.AST, depth: int) -> list[ast.AST]:
    """The nodes from this one down to a use of the variable that is always evaluated, or none."""
    if type(node) is ast.Name and node.id == name:
        return [node]
    if depth:
        for part in _always_evaluated(node):
            route = _route_to(name, part, depth - 1)
            if route:
                return [node, *route]
    return []


def _evaluated_before(route: list[ast.AST]) -> Iterator[ast.AST]:
    """The largest expressions that have been evaluated by the time that the route's end is."""
    for holder, inner in pairwise(route):
        parts = _always_evaluated(holder)
        for part in parts[: parts.index(inner)]:
            match part:
                case ast.Attribute(owner) if part is getattr(holder, "func", None):
                    yield owner  # Looking a method up reads nothing that changes.
                case ast.keyword(str(), value):
                    yield value
                case _:
                    yield part
