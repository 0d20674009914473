"""Recognise statements that cannot change a node's result: logging and what only feeds it."""

from __future__ import annotations

import ast
import logging
import re
from collections.abc import Callable
from types import FunctionType
from typing import Any

from ..peek import has_base, is_a
from ..words import word_set
from .source import locate
from .syntax import dotted, last_name

# Gives the object that a dotted global name stands for, or MISSING.
Lookup = Callable[[list[str]], Any]

LOGGER_NAME = re.compile(r"(?i)(?:.*_)?(?:log|logging|structlog|logfire)_?|.*logger_?")
LOG_METHODS = word_set(
    """debug info warning warn error exception critical fatal log success trace msg adebug ainfo
    awarning aerror aexception acritical"""
)
_PRINTERS = word_set(
    """print pprint pp rprint pprint.pprint pprint.pp rich.print console.print console.log
    warnings.warn traceback.print_exc traceback.print_stack sys.stdout.write sys.stderr.write
    sys.stdout.flush sys.stderr.flush click.echo typer.echo"""
)
_EFFECTS = word_set("interrupt invoke ainvoke batch next pop popleft result send")
_PURE = word_set(
    """bool dumps enumerate float format get getLogger get_logger getattr hasattr int
    isEnabledFor isinstance isoformat items join keys len list lower max min monotonic now
    perf_counter perf_counter_ns range repr round sorted str strip sum time total_seconds type
    upper utcnow values zip getenv"""
)
_SUSPENDS = (ast.Await, ast.Yield, ast.YieldFrom, ast.NamedExpr)


def is_pure(node: ast.AST) -> bool:
    """Whether evaluating the expression and dropping its value changes nothing."""
    for inner in ast.walk(node):
        if isinstance(inner, _SUSPENDS):
            return False
        if isinstance(inner, ast.Call):
            path = dotted(inner.func)
            fetches = path[-1] == "get" and path[0] not in ("state", "config", "os")
            if fetches or path[-1] not in _PURE:
                return False
    return True


def is_logging(node: ast.expr, lookup: Lookup, *, helpers: bool = True) -> bool:
    """Whether the expression, as a statement, only logs or prints."""
    call = node.value if isinstance(node, ast.Await) else node
    if not isinstance(call, ast.Call):
        return False
    path = dotted(call.func)
    if ".".join(path) in _PRINTERS or path[-1] == "pretty_print":
        files = [last_name(keyword.value) for keyword in call.keywords if keyword.arg == "file"]
        logs = all(file in ("stdout", "stderr") for file in files)
    elif len(path) > 1 and path[-1] in LOG_METHODS:
        logs = any(map(LOGGER_NAME.fullmatch, path[:-1])) or _is_logger(lookup(path[:-1]))
    else:
        logs = helpers and _only_logs(lookup(path))
    return logs and not any(
        isinstance(inner, _SUSPENDS)
        or (isinstance(inner, ast.Call) and last_name(inner.func) in _EFFECTS)
        for argument in (*call.args, *call.keywords)
        for inner in ast.walk(argument)
    )


def _is_logger(value: object) -> bool:
    standard = is_a(value, logging.Logger) or is_a(value, logging.LoggerAdapter)
    return standard or has_base(type(value), "loguru", "Logger")


def _only_logs(function: object) -> bool:
    """Whether it is a helper such as `def trace(text): print(text)`."""
    if type(function) is not FunctionType:
        return False
    names = function.__code__.co_names
    if "print" not in names and LOG_METHODS.isdisjoint(names):
        return False
    found = locate(function.__code__, function.__globals__)
    if found is None or isinstance(found[1], ast.Lambda):
        return False

    def logs(statement: ast.stmt) -> bool:
        if isinstance(statement, ast.If):
            return is_pure(statement.test) and all(map(logs, statement.body + statement.orelse))
        return isinstance(statement, ast.Expr) and (
            isinstance(statement.value, ast.Constant)
            or is_logging(statement.value, lambda path: None, helpers=False)
        )

    return all(map(logs, found[1].body))
