"""Rules for logging, tracing and waiting, and for what is left over once they have gone."""

from __future__ import annotations

import ast
from typing import Any

from ...capture.code.scanner import LOG_METHODS
from ...capture.code.syntax import assigned
from ...capture.secrets import words
from ..code.binding import literal_of
from ..code.effects import must_stay
from ..code.function import Function
from ..code.reporting import LOGGER_MAKERS, is_reporter, only_reports
from ..code.rewriting import rule
from ..code.trees import Block, Shown, names_in, nodes_in
from .settings import is_setting

_SLEEPS = words("anyio.sleep asyncio.sleep time.sleep trio.sleep")


def _arguments(call: ast.Call) -> list[ast.stmt]:
    """What a call evaluates before it runs, as statements. `a.b(x).c(y)` evaluates `x` and `y`."""
    found: list[ast.expr] = []
    node: ast.expr = call
    while isinstance(node, ast.Call | ast.Attribute):
        if isinstance(node, ast.Call):
            found[:0] = [*node.args, *(keyword.value for keyword in node.keywords)]
        node = node.func if isinstance(node, ast.Call) else node.value
    return [Shown(value) for value in found]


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
    if function.library_name(call.func) in _SLEEPS:
        return _arguments(call)
    if not only_reports(call, function):
        return None
    if isinstance(call.func, ast.Attribute) and not is_reporter(call, function):
        return [Shown(call.func.value), *map(Shown, call.args + [k.value for k in call.keywords])]
    return _arguments(call)


@rule(ast.Expr, Shown)
def empty_helpers(node: ast.Expr, function: Function) -> Any:
    """So does a call of the user's function, if nothing is left of that function's body."""
    call = _call_in(node)
    helper = function.helper(call) if call else None
    if call is None or helper is None or helper.tree.body:
        return None
    if helper.settings and not all(is_setting(one.value, function) for one in call.keywords):
        return None
    return _arguments(call)


@rule(ast.Expr)
def own_loggers(node: ast.Expr, function: Function) -> Any:
    """So does `x.info(…)`, if the user's code made `x` and each `info` that it defines is empty."""
    match node.value:
        case ast.Call(ast.Attribute(ast.Name(name), method)) as call if method in LOG_METHODS:
            values = function.variables.only_values(name)
            makers = [isinstance(one, ast.Call) and function.helper(one) for one in values]
            if makers and all(makers) and function.program.has_only_empty(method):
                return _arguments(call)
    return None


@rule(ast.With, ast.AsyncWith)
def spans(node: Any, function: Function) -> Any:
    """`with` a span, or a helper of which only `yield` is left, is its body if it binds nothing."""
    first = node.items[0]
    call = first.context_expr
    if not isinstance(call, ast.Call):
        return None
    if first.optional_vars is not None and not function.is_unread(first.optional_vars):
        return None
    helper = function.helper(call)
    match helper.tree.body if helper else None:
        case [ast.Expr(ast.Yield(None))]:
            pass
        case _ if not is_reporter(call, function):
            return None
    inside = [type(node)(node.items[1:], node.body)] if node.items[1:] else node.body
    return [*_arguments(call), *inside]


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
    return None if parts == [node.value] else [Shown(part) for part in parts]


@rule(Block)
def unread_variables(block: Block, function: Function) -> Any:
    """An assignment to a local variable that nothing reads only evaluates its value."""
    kept: list[ast.stmt] = []
    for statement in reversed(block.statements):
        name = assigned(statement)
        if not name or not function.is_local(name) or function.variables.reads[name]:
            kept.append(statement)
        else:
            is_check = not function.variables_as_written.reads[name]
            parts = must_stay(statement.value, function, is_check)
            kept += [ast.Expr(part) if is_check else Shown(part) for part in reversed(parts)]
            # So that a chain of such variables goes in one pass.
            function.variables.reads.subtract(names_in(statement.value) if not parts else ())
    kept.reverse()
    return None if kept == block.statements else kept


@rule(ast.AugAssign)
def unread_counters(node: ast.AugAssign, function: Function) -> Any:
    """`n += 1` changes nothing else if `n` starts as a number, and only such statements read it."""
    if not isinstance(node.target, ast.Name) or not function.is_local(node.target.id):
        return None
    name, variables = node.target.id, function.variables
    starts = variables.values.get(name, [])
    if variables.reads[name] != variables.updates[name]:
        return None
    if variables.bindings[name] != variables.updates[name] + len(starts):
        starts = [*starts, node.target]  # A parameter, whose default may be known.
    if not starts or not all(map(_is_number, starts)):
        return None
    return Shown(node.value) if isinstance(node.op, ast.Add | ast.Sub | ast.Mult) else None


def _is_number(node: ast.expr) -> bool:
    link = getattr(node, "link", None)
    literal = literal_of(link.item) if link else node
    return isinstance(literal, ast.Constant) and type(literal.value) in (int, float)


@rule(ast.If)
def empty_branches(node: ast.If, function: Function) -> Any:
    """An `if` with nothing in it only evaluates its test."""
    return None if node.body or node.orelse else Shown(node.test)


@rule(ast.For)
def empty_loops(node: ast.For, function: Function) -> Any:
    """An empty loop is a list that is thrown away, if nothing reads its variables afterwards."""
    targets = [one for one in nodes_in(node.target) if not isinstance(one, ast.Tuple)]
    if node.body or node.orelse or not all(map(function.is_unread, targets)):
        return None
    clause = ast.comprehension(node.target, node.iter, [], 0)
    return Shown(ast.ListComp(ast.Constant(None), [clause]))


@rule(ast.For)
def unread_index(node: ast.For, function: Function) -> Any:
    """`for i, x in enumerate(xs)` is `for x in xs` if nothing reads `i`."""
    match node.target, node.iter:
        case ast.Tuple([index, item]), ast.Call(callee, [items, *start], keywords):
            rest = start + [keyword.value for keyword in keywords]
            is_plain = all(isinstance(one, ast.Constant) for one in rest)
            is_idle = function.is_unread(index) and not isinstance(item, ast.Starred)
            if function.library_name(callee) == "enumerate" and is_plain and is_idle:
                node.target, node.iter = item, items
                return node
    return None


@rule(ast.ExceptHandler)
def unread_error(node: ast.ExceptHandler, function: Function) -> Any:
    """`except E as e` is `except E` if nothing reads `e`, or it is only raised again at once."""
    if node.name is None or not function.is_local(node.name):
        return None
    match node.body:
        case [ast.Raise(ast.Name(name), None)] if name == node.name:
            node.body = [ast.Raise(None, None)]
        case _ if node.name in names_in(*node.body) or node.name in function.variables.enclosed:
            return None
    if function.variables.values.get(node.name):  # The handler unbinds it.
        return None
    node.name = None
    return node


@rule(ast.Try)
def idle_handlers(node: ast.Try, function: Function) -> Any:
    """A last handler that only raises again does nothing. Nor does an empty `try`."""
    if not node.body:
        return node.orelse + node.finalbody if not (node.orelse and node.finalbody) else None
    if not node.handlers and not node.finalbody:
        return node.body + node.orelse
    match node.handlers[-1:]:
        case [ast.ExceptHandler(body=[ast.Raise(None)])]:
            node.handlers.pop()
            if not node.handlers:
                node.body, node.orelse = node.body + node.orelse, []
            return node
    return None
