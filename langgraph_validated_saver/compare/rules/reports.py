"""Rules for logging, tracing and waiting, and for what is left over once they have gone."""

from __future__ import annotations

import ast
from typing import Any

from ...capture.code.scanner import LOG_METHODS
from ...capture.secrets import words
from ..code.binding import literal_of
from ..code.effects import must_stay
from ..code.function import Function
from ..code.reporting import LOGGER_MAKERS, is_reporter, only_reports
from ..code.rewriting import rule
from ..code.trees import Block, Shown, are_constants, arguments_of, item_of, names_in, nodes_in

_SLEEPS = words("anyio.sleep asyncio.sleep time.sleep trio.sleep")


def _arguments(call: ast.Call) -> list[ast.stmt]:
    """What a call evaluates before it runs, as statements. `a.b(x).c(y)` evaluates `x` and `y`."""
    found: list[ast.expr] = []
    node: ast.expr = call
    while True:
        match node:
            case ast.Call(inner):
                found[:0] = arguments_of(node)
            case ast.Attribute(inner):
                pass
            case _:
                return [Shown(value) for value in found]
        node = inner


def _call_in(statement: ast.Expr) -> ast.Call | None:
    match statement.value:
        case (ast.Call() as call) | ast.Await(ast.Call() as call):
            return call
    return None


@rule(ast.Expr)
def log_lines(node: ast.Expr, function: Function) -> Any:
    """A statement that prints, logs, reports or sleeps only evaluates its arguments."""
    call = _call_in(node)
    if call is None:
        return None
    if function.library_name(call.func) in _SLEEPS or is_reporter(call, function):
        return _arguments(call)
    if not only_reports(call, function):
        return None
    # In `ask().pretty_print()`, the object is evaluated too.
    return [Shown(value) for value in (call.func, *arguments_of(call))]


@rule(ast.Expr, Shown)
def empty_helpers(node: ast.Expr, function: Function) -> Any:
    """So does a call of the user's function, if nothing is left of that function's body."""
    call = _call_in(node)
    if call is None:
        return None
    helper = function.helper(call)
    if helper is None or helper.tree.body:
        return None
    return _arguments(call)


@rule(ast.Expr)
def own_loggers(node: ast.Expr, function: Function) -> Any:
    """So does `x.info(…)`, if the user's code made `x` and each `info` that it defines is empty."""
    match node.value:
        case ast.Call(ast.Attribute(ast.Name(name), method)) as call if method in LOG_METHODS:
            values = function.variables.only_values(name)
            makers = [function.helper(one) for one in values if isinstance(one, ast.Call)]
            is_users = 0 < len(values) == len(list(filter(None, makers)))
            if is_users and function.codebase.has_only_empty(method):
                return _arguments(call)
    return None


@rule(ast.With, ast.AsyncWith)
def spans(node: Any, function: Function) -> Any:
    """`with` a span, or a helper of which only `yield` is left, is its body if it binds nothing."""
    first, *others = node.items
    match first:
        case ast.withitem(ast.Call() as call, target) if _only_watches(call, function):
            if target is not None and not function.is_unread(target):
                return None
            if others:
                return [*_arguments(call), type(node)(others, node.body)]
            return [*_arguments(call), *node.body]
    return None


def _only_watches(manager: ast.Call, function: Function) -> bool:
    match function.helper(manager):
        case Function(tree=ast.AST(body=[ast.Expr(ast.Yield(None))])):  # type: ignore[misc]
            return True
    return is_reporter(manager, function)


@rule(ast.Assign)
def logger_attributes(node: ast.Assign, function: Function) -> Any:
    """`self.log = logging.getLogger(…)` only prepares for logging."""
    match node:
        case ast.Assign([ast.Attribute()], ast.Call() as call):
            if function.called(call) in LOGGER_MAKERS:
                return _arguments(call)
    return None


@rule(Shown)
def unused_values(node: Shown, function: Function) -> Any:
    """Of a value that is thrown away, what acts or may be meant to raise stays. See `must_stay`."""
    parts = must_stay(node.value, function)
    if parts == [node.value]:
        return None
    return [Shown(part) for part in parts]


@rule(Block)
def unread_variables(block: Block, function: Function) -> Any:
    """An assignment to a local variable that nothing reads only evaluates its value."""
    kept: list[ast.stmt] = []
    # Backwards, so that a chain of such variables goes in one pass.
    for statement in reversed(block.statements):
        match statement:
            case ast.Assign([ast.Name(name) as target], value) if function.is_unread(target):
                # One that was never read may be there to raise. One that was logged is not.
                is_check = not function.variables_as_written.reads[name]
                parts = must_stay(value, function, is_check)
                kept += map(ast.Expr if is_check else Shown, reversed(parts))
                if not parts:
                    function.variables.reads.subtract(names_in(value))
            case _:
                kept.append(statement)
    return kept[::-1]


@rule(ast.AugAssign)
def unread_counters(node: ast.AugAssign, function: Function) -> Any:
    """`n += 1` changes nothing else if `n` starts as a number, and only such statements read it."""
    match node:
        case ast.AugAssign(ast.Name(name), ast.Add() | ast.Sub() | ast.Mult()):
            variables = function.variables
        case _:
            return None
    if not function.is_local(name) or variables.reads[name] != variables.updates[name]:
        return None
    starts = list(variables.values.get(name, ()))
    if variables.bindings[name] != variables.updates[name] + len(starts):
        starts.append(node.target)  # A parameter, whose default may be known.
    if set(map(_is_number, starts)) != {True}:
        return None
    return Shown(node.value)


def _is_number(node: ast.expr) -> bool:
    match literal_of(item_of(node)) or node:
        case ast.Constant(int() | float()):
            return True
    return False


@rule(ast.If)
def empty_branches(node: ast.If, function: Function) -> Any:
    """An `if` with nothing in it only evaluates its test."""
    match node:
        case ast.If(test, [], []):
            return Shown(test)
    return None


@rule(ast.For)
def empty_loops(node: ast.For, function: Function) -> Any:
    """An empty loop is a list that is thrown away, if nothing reads its variables afterwards."""
    match node:
        case ast.For(target, items, [], []):
            variables = [one for one in nodes_in(target) if not isinstance(one, ast.Tuple)]
            if all(map(function.is_unread, variables)):
                clause = ast.comprehension(target, items, [], 0)
                return Shown(ast.ListComp(ast.Constant(None), [clause]))
    return None


@rule(ast.For)
def unread_index(node: ast.For, function: Function) -> Any:
    """`for i, x in enumerate(xs)` is `for x in xs` if nothing reads `i`."""
    match node.target, node.iter:
        case ast.Tuple([_, ast.Starred()]), _:
            return None
        case ast.Tuple([index, item]), ast.Call(callee, [items, *_]) as call:
            if function.library_name(callee) != "enumerate":
                return None
            if function.is_unread(index) and are_constants(arguments_of(call)[1:]):
                return ast.For(item, items, node.body, node.orelse)
    return None


@rule(ast.ExceptHandler)
def unread_error(node: ast.ExceptHandler, function: Function) -> Any:
    """`except E as e` is `except E` if nothing reads `e`, or it is only raised again at once."""
    variables = function.variables
    # A handler unbinds its variable when it ends, which other uses of that name would notice.
    if node.name is None or node.name in variables.enclosed or variables.values.get(node.name):
        return None
    match node.body:
        case [ast.Raise(ast.Name(name), None)] if name == node.name:
            return ast.ExceptHandler(node.type, None, [ast.Raise(None, None)])
    if node.name in names_in(*node.body) or not function.is_local(node.name):
        return None
    return ast.ExceptHandler(node.type, None, node.body)


@rule(ast.Try)
def idle_handlers(node: ast.Try, function: Function) -> Any:
    """A last handler that only raises again does nothing. Nor does a `try` with nothing to do."""
    match node:
        case ast.Try(body, [], otherwise, []):
            return body + otherwise
        case ast.Try([], _, rest, []) | ast.Try([], _, [], rest):
            return rest
        case ast.Try(body, [ast.ExceptHandler(body=[ast.Raise(None)])], otherwise, final):
            return ast.Try(body + otherwise, [], [], final)
        case ast.Try(
            body, [*handlers, ast.ExceptHandler(body=[ast.Raise(None)])], otherwise, final
        ):
            return ast.Try(body, handlers, otherwise, final)
    return None
