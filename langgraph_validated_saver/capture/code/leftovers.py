"""Drop what is left over once logging has gone: unread variables, empty blocks, bare re-raises."""

from __future__ import annotations

import ast
import copy
from collections import Counter
from typing import Any

from .inert import Lookup, is_inert, is_pure
from .syntax import blocks_of, last_name, statements_in
from .trees import nodes_in

_INJECTED = frozenset({"config", "runtime", "writer", "store"})


def drop_leftovers(function: Any, lookup: Lookup) -> None:
    dropped = True
    while dropped:
        statements = [function, *statements_in(function, nested=True)]
        used, dropped = _uses(function, statements), False
        for node in statements:
            if type(node) is ast.ExceptHandler and not used[node.name or ""]:
                node.name = None
            for block in blocks_of(node):
                kept = [left for s in block for left in _what_is_left(s, used, lookup)]
                if kept != block:
                    block[:], dropped = kept, True
    _drop_unused_parameters(function.args, used)


def _drop_unused_parameters(given: ast.arguments, used: Counter[str]) -> None:
    """Those at the end that no caller has to pass, such as `verbose=False`."""

    def is_idle(parameter: ast.arg, is_optional: bool) -> bool:
        return (is_optional or parameter.arg in _INJECTED) and not used[parameter.arg]

    while given.kwonlyargs and is_idle(given.kwonlyargs[-1], bool(given.kw_defaults[-1])):
        del given.kwonlyargs[-1], given.kw_defaults[-1]
    while given.args[1:] and not given.vararg and is_idle(given.args[-1], bool(given.defaults)):
        del given.args[-1], given.defaults[-1:]


def _uses(function: ast.AST, statements: list[ast.AST]) -> Counter[str]:
    nodes = nodes_in(function)
    used = Counter([n.id for n in nodes if type(n) is ast.Name and type(n.ctx) is not ast.Store])
    counters = _counters(statements)
    for node in statements:
        if isinstance(node, ast.Global | ast.Nonlocal):
            used.update(node.names)
        elif isinstance(node, ast.AugAssign) and last_name(node.target) not in counters:
            used[last_name(node.target)] += 1
        elif isinstance(node, ast.ClassDef):
            used.update(last_name(t) for s in node.body for t in getattr(s, "targets", ()))
    return used


def _counters(statements: list[ast.AST]) -> set[str]:
    """The variables that start as numbers, so that `+=` changes no object."""
    starts = [(last_name(s.targets[0]), s.value) for s in statements if type(s) is ast.Assign]
    others = {name for name, v in starts if type(getattr(v, "value", None)) not in (int, float)}
    return {name for name, _ in starts} - others


def _what_is_left(statement: ast.stmt, used: Counter[str], lookup: Lookup) -> list[ast.stmt]:
    if type(statement) in (ast.Return, ast.Expr, ast.Raise):
        return [statement]
    if isinstance(statement, ast.Assign):
        if all(isinstance(t, ast.Name) and not used[t.id] for t in statement.targets):
            value = statement.value
            return [] if is_pure(value, lookup) else [ast.copy_location(ast.Expr(value), statement)]
    elif isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name):
        return [] if not used[statement.target.id] and is_pure(statement.value) else [statement]
    elif isinstance(statement, ast.For) and (plain := _without_index(statement, used)):
        return [plain]
    elif isinstance(statement, ast.If) and not statement.body and not statement.orelse:
        return [] if is_pure(statement.test, lookup) else [statement]
    elif isinstance(statement, ast.For) and not statement.body and not statement.orelse:
        return _without_empty_loop(statement, used, lookup)
    elif isinstance(statement, ast.With | ast.AsyncWith):
        statement.items = [item for item in statement.items if _matters(item, used, lookup)]
        return [statement] if statement.items else statement.body
    elif isinstance(statement, ast.Try):
        handlers = statement.handlers
        while handlers and _only_raises_again(handlers[-1]):
            handlers.pop()
        if not handlers and not statement.finalbody:
            return statement.body + statement.orelse
        if not statement.body and not any(handler.body for handler in handlers):
            return statement.orelse + statement.finalbody
    return [statement]


def _matters(item: ast.withitem, used: Counter[str], lookup: Lookup) -> bool:
    target = item.optional_vars
    is_read = target is not None and (not isinstance(target, ast.Name) or used[target.id] > 0)
    return is_read or not is_inert(item.context_expr, lookup)


def _without_index(loop: ast.For, used: Counter[str]) -> ast.For | None:
    """`for item in items`, if the loop is over `enumerate(items)` and its index is not read."""
    call, targets = loop.iter, getattr(loop.target, "elts", [])
    if not isinstance(call, ast.Call) or last_name(call.func) != "enumerate" or not call.args:
        return None
    if len(targets) != 2 or not isinstance(targets[0], ast.Name) or used[targets[0].id]:
        return None
    plain = copy.copy(loop)
    plain.target, plain.iter = targets[1], call.args[0]
    return plain


def _without_empty_loop(loop: ast.For, used: Counter[str], lookup: Lookup) -> list[ast.stmt]:
    is_read = any(used[last_name(name)] for name in nodes_in(loop.target))
    return [loop] if is_read or not is_pure(loop.iter, lookup) else []


def _only_raises_again(handler: ast.ExceptHandler) -> bool:
    if len(handler.body) != 1 or not isinstance(raised := handler.body[0], ast.Raise):
        return False
    return raised.exc is None or (
        isinstance(raised.exc, ast.Name) and raised.exc.id == handler.name
    )
