"""Write a variable's value where it is used, if that changes nothing.

To log a result, one first gives it a name. So `x = f(); return x` has to equal `return f()`.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .inert import is_pure
from .references import MUTATORS
from .source import FUNCTIONS
from .syntax import (
    BINDERS,
    COMPREHENSIONS,
    assigned,
    blocks_of,
    last_name,
    names_bound,
    statements_in,
    text_of,
)
from .trees import Rewriter, children, copy_tree, nodes_in

# The part of each statement that is evaluated first, and exactly once.
_FIRST = {
    ast.Return: "value",
    ast.Expr: "value",
    ast.Assign: "value",
    ast.If: "test",
    ast.For: "iter",
    ast.AsyncFor: "iter",
    ast.Raise: "exc",
    ast.Match: "subject",
}
_MAY_ACT = (
    ast.Call,
    ast.Await,
    ast.Yield,
    ast.YieldFrom,
    ast.NamedExpr,
    ast.BoolOp,
    ast.IfExp,
    *COMPREHENSIONS,
)
# A long pipeline of single uses would otherwise become one tree too deep to walk.
_MAX_NODES = 300


def inline_temporaries(function: Any) -> bool:
    """Returns whether any was."""
    statements = [function, *statements_in(function, nested=True)]
    if not any(map(assigned, statements)):
        return False
    nodes = nodes_in(function)
    reads = Counter([n.id for n in nodes if type(n) is ast.Name and type(n.ctx) is ast.Load])
    bound = [name for node in nodes if type(node) in BINDERS for name in names_bound(node)]
    bindings = Counter(bound + [node.arg for node in nodes if type(node) is ast.arg])
    shared = {n for s in statements if type(s) in (ast.Global, ast.Nonlocal) for n in s.names}
    changed = _spread_fixed_values(function, nodes, reads, bindings, shared)
    # After a `return`, only a `finally` block or an inner function can still read a variable.
    outlives = not set(FUNCTIONS).isdisjoint(map(type, nodes[1:])) or any(
        getattr(statement, "finalbody", None) for statement in statements
    )
    for node in statements:
        for block in blocks_of(node) if not isinstance(node, ast.ClassDef) else ():
            for index in reversed(range(len(block) - 1)):
                name, following = assigned(block[index]), block[index + 1]
                if not name or name in shared:
                    continue
                is_last_use = isinstance(following, ast.Return) and not outlives
                if (reads[name] == bindings[name] == 1 or is_last_use) and _move(
                    name, block[index], following
                ):
                    del block[index]
                    reads[name] -= 1
                    bindings[name] -= 1
                    changed = True
    return changed


def _spread_fixed_values(
    function: Any,
    nodes: list[ast.AST],
    reads: Counter[str],
    bindings: Counter[str],
    shared: set[str],
) -> bool:
    """Literals, and entries of a parameter that is only ever read, are the same at every use."""
    lookups = Counter(_looked_up(n) for n in nodes if type(n) in (ast.Subscript, ast.Call))
    only_read = {p.arg for p in function.args.args if reads[p.arg] == lookups[p.arg]}
    values = {}
    for statement in list(function.body):
        name = assigned(statement)
        if bindings[name] == 1 and name not in shared:
            value = statement.value
            source = _looked_up(value)
            if isinstance(value, ast.Constant) or (source in only_read and bindings[source] == 1):
                values[name] = value
                function.body.remove(statement)
    if values:
        _Replacer(values).visit(function)
    return bool(values)


def _looked_up(node: ast.AST) -> str:
    """`state` in `state["key"]` and in `state.get("key", 0)`."""
    holder: Any = None
    if isinstance(node, ast.Subscript) and type(node.ctx) is ast.Load and text_of(node.slice):
        holder = node.value
    elif isinstance(node, ast.Call) and last_name(node.func) == "get" and node.args:
        is_fixed = not node.keywords and all(isinstance(a, ast.Constant) for a in node.args)
        holder = getattr(node.func, "value", None) if is_fixed else None
    return holder.id if isinstance(holder, ast.Name) else ""


class _Replacer(Rewriter):
    def __init__(self, values: dict[str, ast.expr]) -> None:
        self.values = values

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_read = node.id in self.values and isinstance(node.ctx, ast.Load)
        return copy_tree(self.values[node.id]) if is_read else node


def _move(name: str, assignment: Any, statement: ast.stmt) -> bool:
    """Put the value in place of the variable, unless something else would then run before it."""
    field = _FIRST.get(type(statement), "")
    if (expression := getattr(statement, field, None)) is None:
        return False
    inner = nodes_in(assignment.value)
    uses = sum(isinstance(node, ast.Name) and node.id == name for node in nodes_in(expression))
    if uses != 1 or len(inner) > _MAX_NODES:
        return False
    changes = any(last_name(node) in MUTATORS or last_name(node) == "next" for node in inner)
    changed = {node.id for node in inner if isinstance(node, ast.Name)} if changes else set()
    for node in _in_order(expression):
        if node is None or (isinstance(node, ast.Name) and node.id in changed - {name}):
            return False
        if isinstance(node, ast.Name) and node.id == name:
            setattr(statement, field, _Replacer({name: assignment.value}).visit(expression))
            return True
    return False


def _in_order(node: Any) -> Iterator[ast.AST | None]:
    """Nodes as they are evaluated. None marks an effect, or the start of what may be skipped."""
    parts = children(node)
    if isinstance(node, ast.Dict):
        parts = [part for pair in zip(node.keys, node.values, strict=True) for part in pair]
    elif isinstance(node, COMPREHENSIONS):
        parts = [node.generators[0].iter]
    elif isinstance(node, ast.BoolOp | ast.IfExp):
        parts = [node.values[0] if isinstance(node, ast.BoolOp) else node.test]
    elif isinstance(node, ast.Lambda):
        parts = []
    for child in filter(None, parts):
        yield from _in_order(child)
    # What is inside the others has been passed already.
    is_plain = not isinstance(node, _MAY_ACT) or is_pure(node)
    yield node if is_plain else None
