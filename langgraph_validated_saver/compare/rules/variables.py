"""Rules that write a variable's value where it is used.

To log a result, one first gives it a name. So `x = f(); return x` has to equal `return f()`.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator
from typing import Any

from ...capture.code.syntax import assigned
from ..code.effects import is_pure, is_steady
from ..code.function import Function, looked_up
from ..code.rewriting import rule
from ..code.trees import COMPREHENSIONS, Block, Shown, children, nodes_in, replace_nodes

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
_MAX_NODES = 200


@rule(Block)
def fixed_values(block: Block, function: Function) -> Any:
    """A variable that is bound once, to a literal or to an entry of the state, is that value.

    The state must only be read, and no `try` may be there to catch a missing key.
    """
    if block.owner is not function.tree:
        return None
    values, kept = {}, []
    for statement in block.statements:
        name = assigned(statement)
        if name and _is_fixed(name, statement.value, function):
            values[name] = statement.value
        else:
            kept.append(statement)
    if not values:
        return None
    holder = ast.Module(kept, [])
    uses = [node for node in nodes_in(holder) if isinstance(node, ast.Name) and node.id in values]
    if any(type(use) is not ast.Name for use in uses):
        return None
    replace_nodes(holder, {id(use): _copied(values[use.id]) for use in uses})
    function.recount(kept)
    return kept


def _is_fixed(name: str, value: ast.expr, function: Function) -> bool:
    variables = function.variables
    if variables.bindings[name] != 1 or not variables.reads[name] or not function.is_local(name):
        return False
    if isinstance(value, ast.Constant):
        return True
    if not looked_up(value) or function.handled or variables.has_handlers:
        return False
    defaults = getattr(value, "args", [])
    return is_steady(value, function) and all(isinstance(one, ast.Constant) for one in defaults)


def _copied(node: Any) -> Any:
    """A copy of a tree that shares what its links lead to."""
    twin = copy.copy(node)
    for field in node._fields:
        value = getattr(node, field, None)
        if type(value) is list:
            setattr(twin, field, [_copied(one) for one in value])
        elif isinstance(value, ast.AST):
            setattr(twin, field, _copied(value))
    return twin


@rule(Block)
def temporaries(block: Block, function: Function) -> Any:
    """A value that only the next statement uses stands there, if the order of effects stays."""
    statements, variables = list(block.statements), function.variables
    for index in range(len(statements) - 2, -1, -1):
        first, second = statements[index : index + 2]
        name = assigned(first)
        if not name or not function.is_local(name):
            continue
        is_only_use = variables.reads[name] == variables.bindings[name] == 1
        is_last_use = isinstance(second, ast.Return) and name not in variables.enclosed
        if not is_only_use and (not is_last_use or name in variables.read_after_errors(second)):
            continue
        if _move(name, first.value, second, function):
            del statements[index]
            variables.reads[name] -= 1
            variables.bindings[name] -= 1
    return None if len(statements) == len(block.statements) else statements


def _move(name: str, value: ast.expr, statement: ast.stmt, function: Function) -> bool:
    """Put the value in place of the variable. Returns False if that could change a result."""
    expression = getattr(statement, _EVALUATED_FIRST.get(type(statement), ""), None)
    if expression is None or len(nodes_in(expression)) > _MAX_NODES:
        return False
    uses = [node for node in nodes_in(statement) if isinstance(node, ast.Name) and node.id == name]
    if len(uses) != 1 or type(uses[0]) is not ast.Name:
        return False
    if uses[0] not in _always_evaluated(expression):
        return False
    earlier = list(_evaluated_before(uses[0], expression))
    if not is_steady(value, function):
        allows = is_pure if is_pure(value, function) else is_steady
        if not all(allows(node, function) for node in earlier):
            return False
    may_raise = bool(function.handled) and not isinstance(value, ast.Constant | ast.Name)
    if may_raise and not all(is_pure(node, function) for node in earlier):
        return False
    replace_nodes(statement, {id(uses[0]): value})
    return True


def _parts_in_order(node: Any) -> list[Any]:
    """The parts of an expression that are evaluated exactly once, in that order."""
    if isinstance(node, ast.Dict):
        return [one for pair in zip(node.keys, node.values, strict=True) for one in pair if one]
    if isinstance(node, COMPREHENSIONS):
        return [node.generators[0].iter]
    if isinstance(node, ast.BoolOp | ast.IfExp):
        return children(node)[:1]
    if isinstance(node, ast.Compare):
        return children(node)[:2]
    return [] if isinstance(node, ast.Lambda) else children(node)


def _always_evaluated(root: ast.AST) -> list[ast.AST]:
    found = [root]
    for node in found:
        found += _parts_in_order(node)
    return found


def _evaluated_before(use: ast.AST, root: ast.AST) -> Iterator[ast.AST]:
    """The largest expressions that have been evaluated by the time that `use` is."""
    while root is not use:
        for part in _parts_in_order(root):
            if use in _always_evaluated(part):
                root = part
                break
            if isinstance(root, ast.Call) and part is root.func and isinstance(part, ast.Attribute):
                yield part.value  # Looking a method up reads nothing that changes.
            elif isinstance(part, ast.keyword) and part.arg:
                yield part.value
            else:
                yield part
