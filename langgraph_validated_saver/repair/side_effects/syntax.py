"""Plain questions about a function's syntax tree: what is reached, and what is harmless."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator

_HARMLESS_FUNCTIONS = frozenset([*vars(builtins), "cast"]) - {"open", "exec", "eval", "setattr"}
_HARMLESS_METHODS = frozenset(vars(str)) - {"replace"} | {
    *("get", "keys", "values", "items", "result", "gather", "loads", "dumps"),
    *("model_dump", "model_copy", "model_validate"),
}
_HARMLESS_ON_LOCALS = frozenset(["append", "extend", "pop", "setdefault", "copy", "replace"])
Function = ast.FunctionDef | ast.AsyncFunctionDef


def is_harmless(callee: ast.expr, own: set[str]) -> bool:
    receiver, _, name = ast.unparse(callee).rpartition(".")
    if name[:1].isupper() and not name.isupper():  # A class.
        return True
    if not receiver:
        return name in _HARMLESS_FUNCTIONS and name not in own
    return name in _HARMLESS_METHODS or (name in _HARMLESS_ON_LOCALS and is_local(callee, own))


def assigned(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and is_stored(node)}


def is_stored(node: ast.Name | ast.Attribute | ast.Subscript) -> bool:
    return not isinstance(node.ctx, ast.Load)


def is_local(node: ast.expr, own: set[str]) -> bool:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return isinstance(node, ast.Name) and node.id in own - {"self"}


def may_leave(statement: ast.stmt) -> bool:
    leaves = (ast.Return, ast.Break)
    return not isinstance(statement, Function) and any(
        isinstance(node, leaves) for node in ast.walk(statement)
    )


def _is_entered(block: ast.stmt) -> bool:
    """A loop is, if it counts attempts or goes on until it has set what it tests."""
    match block:
        case ast.While(test=test):
            tested = {node.id for node in ast.walk(test) if isinstance(node, ast.Name)}
            return tested - _HARMLESS_FUNCTIONS <= assigned(block)
        case ast.For(iter=ast.Call(func=ast.Name(id="range"), args=[ast.Constant(value=count)])):
            return bool(count)
    return not isinstance(block, ast.For)


def always_reached(node: ast.AST) -> Iterator[ast.AST]:
    """What is evaluated whenever `node` is, short of an exception."""
    yield node
    parts: list[ast.AST]
    match node:
        case ast.While() | ast.For() | ast.With() | ast.AsyncWith() | ast.Try() if _is_entered(
            node
        ):
            exits = (index for index, one in enumerate(node.body) if may_leave(one))
            parts = [*node.body[: next(exits, len(node.body)) + 1]]
        case ast.If(test=first) | ast.IfExp(test=first) | ast.While(test=first):
            parts = [first]
        case ast.BoolOp(values=[first, *_]) | ast.Match(subject=first):
            parts = [first]
        case ast.For(iter=first) | ast.AsyncFor(iter=first):
            parts = [first]
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            parts = [node.generators[0].iter]
        case ast.Lambda() | ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            parts = []
        case _:
            parts = list(ast.iter_child_nodes(node))
    for part in parts:
        yield from always_reached(part)
