"""What 0.1.0 left out of the code that it stored, beyond what today's rules do.

These rules are not sound. They only bring today's code down to what 0.1.0 kept of it.
"""

from __future__ import annotations

import ast
import re
from typing import Any

from ...capture.code.references import MUTATORS
from ...capture.code.scanner import LOG_METHODS
from ...capture.code.syntax import parameters_of
from ...capture.ignore import is_setting_name
from ...capture.secrets import words
from ..code.effects import is_pure
from ..code.function import Function
from ..code.reporting import only_reports
from ..code.rewriting import rule
from ..code.trees import Shown, last_name, nodes_in, nodes_of
from ..rules import RULES

_KEPT_IN_LOG_LINES = MUTATORS | words("ainvoke batch interrupt invoke next result send")
_LOGGER_NAME = re.compile(r"(?i)(?:.*_)?(?:log|logging|structlog|logfire)_?|.*logger_?")
_TUNING = re.compile(r"(?i).*timeout.*|.*max_retries|.*seed|.*backoff.*|.*retry_delay.*")


@rule(ast.Expr)
def _lost_log_lines(node: ast.Expr, function: Function) -> Any:
    """0.1.0 dropped a log line with all its arguments, unless they called one of a few names."""
    if any(last_name(call.func) in _KEPT_IN_LOG_LINES for call in nodes_of(ast.Call, node)):
        return None
    match node.value:
        case ast.Call() as call if only_reports(call, function):
            return []
        case ast.Call(ast.Attribute(holder, method)) if method in LOG_METHODS:
            if _LOGGER_NAME.fullmatch(last_name(holder)):
                return []
    return None


@rule(Shown)
def _lost_checks(node: Shown, function: Function) -> Any:
    """0.1.0 dropped a pure value that was not used, though it might raise."""
    return [] if is_pure(node.value, function) else None


@rule(ast.FunctionDef, ast.AsyncFunctionDef)
def _lost_descriptions(node: Any, function: Function) -> Any:
    """0.1.0 kept the docstring and the annotations of an inner function only under `@tool`."""
    if "tool" in map(last_name, nodes_in(*node.decorator_list)):
        return None
    annotated = [parameter for parameter in parameters_of(node) if parameter.annotation]
    has_docstring = ast.get_docstring(node) is not None
    if not any([annotated, has_docstring, node.returns]):
        return None
    node.returns, node.body = None, node.body[has_docstring:]
    for parameter in annotated:
        parameter.annotation = None
    return node


@rule(ast.keyword, ast.Assign)
def _lost_numbers(node: Any, function: Function) -> Any:
    """0.1.0 wrote `...` for a number that was given a name such as `timeout`."""
    match node:
        case ast.keyword(str(name), ast.Constant(int() | float())):
            pass
        case ast.Assign([target], ast.Constant(int() | float())):
            name = last_name(target)
        case _:
            return None
    if not (_TUNING.fullmatch(name) and is_setting_name(name)):
        return None
    node.value = ast.Constant(...)
    return node


# Today's rules, and what 0.1.0 lost besides.
LOSSY_RULES = (_lost_log_lines, _lost_checks, _lost_descriptions, _lost_numbers, *RULES)
