"""Plain questions about a function's syntax tree: what is sure to run, and what is harmless."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator, Sequence

Function = ast.FunctionDef | ast.AsyncFunctionDef

_HARMLESS_FUNCTIONS = frozenset([*vars(builtins), "cast"]) - {"open", "exec", "eval", "setattr"}
# A path also has `replace`, which moves a file.
_HARMLESS_METHODS = frozenset(vars(str)) - {"replace"} | {
    *("get", "keys", "values", "items", "result", "gather", "loads", "dumps"),
    *("model_dump", "model_copy", "model_validate"),
}
_HARMLESS_ON_LOCALS = frozenset(["append", "extend", "pop", "setdefault", "copy", "replace"])


def is_harmless(callee: ast.expr, variables: set[str]) -> bool:
    """Whether a call only computes: it is of a class, a builtin, or a text's or a local's method.

    Args:
        variables: The parameters and locals of the function that makes the call.
    """
    receiver, _, name = ast.unparse(callee).rpartition(".")
    is_class = name[:1].isupper() and not name.isupper()
    if is_class:
        return True
    if not receiver:
        return name in _HARMLESS_FUNCTIONS - variables
    if name in _HARMLESS_ON_LOCALS:
        return _is_local(callee, variables)
    return name in _HARMLESS_METHODS


def changes_a_shared_object(node: ast.AST, variables: set[str]) -> bool:
    """Whether this is an attribute or an item that is set or deleted, and not of a local."""
    if not isinstance(node, ast.Attribute | ast.Subscript) or isinstance(node.ctx, ast.Load):
        return False
    return not _is_local(node, variables)


def _is_local(node: ast.expr, variables: set[str]) -> bool:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return isinstance(node, ast.Name) and node.id in variables - {"self"}


def assigned_names(tree: ast.AST) -> set[str]:
    """The names that are assigned or deleted anywhere in the tree."""
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {name.id for name in names if not isinstance(name.ctx, ast.Load)}


def may_leave(statement: ast.stmt) -> bool:
    """Whether the statements after this one may be skipped by a `return` or a `break`."""
    if isinstance(statement, Function):
        return False
    return any(isinstance(node, ast.Return | ast.Break) for node in ast.walk(statement))


def always_reached(node: ast.AST) -> Iterator[ast.AST]:
    """What is evaluated whenever `node` is, short of an exception."""
    yield node
    for part in _sure_parts(node):
        yield from always_reached(part)


def _sure_parts(node: ast.AST) -> Sequence[ast.AST]:
    match node:
        case ast.With() | ast.AsyncWith() | ast.Try():
            return _up_to_an_exit(node.body)
        case ast.While() | ast.For() if _is_entered(node):
            return _up_to_an_exit(node.body)
        case ast.If(test=first) | ast.IfExp(test=first) | ast.While(test=first):
            return [first]
        case ast.BoolOp(values=[first, *_]) | ast.Match(subject=first):
            return [first]
        case ast.For(iter=first) | ast.AsyncFor(iter=first):
            return [first]
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return [node.generators[0].iter]
        case ast.Lambda() | ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return []
    return list(ast.iter_child_nodes(node))


def _up_to_an_exit(body: list[ast.stmt]) -> list[ast.stmt]:
    for index, statement in enumerate(body):
        if may_leave(statement):
            return body[: index + 1]
    return body


def _is_entered(loop: ast.While | ast.For) -> bool:
    """A loop is taken to be, if it counts attempts or goes on until it has set what it tests."""
    match loop:
        case ast.While(test=test):
            tested = {node.id for node in ast.walk(test) if isinstance(node, ast.Name)}
            return tested - _HARMLESS_FUNCTIONS <= assigned_names(loop)
        case ast.For(iter=ast.Call(func=ast.Name(id="range"), args=[ast.Constant(value=count)])):
            return bool(count)
    return False
