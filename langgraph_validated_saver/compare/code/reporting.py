"""Recognise what only reports on a run: loggers, spans, metrics and progress events."""

from __future__ import annotations

import ast
import re

from ...capture.code.scanner import LOG_METHODS
from ...capture.schema import Fact
from ...capture.secrets import words
from .function import Function
from .trees import Linked, Outer, has_fact, item_of, last_name, nodes_of

LOGGER_MAKERS = words("getLogger get_logger")

_PRINTERS = words(
    """print pprint.pprint pprint.pp rich.print rich.pprint rich.Console.print rich.Console.log
    rich.Console.rule warnings.warn traceback.print_exc traceback.print_stack sys.stdout.write
    sys.stderr.write sys.stdout.flush sys.stderr.flush click.echo click.secho typer.echo
    typer.secho tqdm.tqdm.write"""
)
_LOGGING_PACKAGES = words("logging loguru structlog")
# Names that mean nothing else, whatever library they are called on.
_REPORTER_MAKERS = words(
    "get_current_span get_stream_writer get_tracer start_as_current_span start_span"
)
_REPORTS = words(
    """add_breadcrumb adispatch_custom_event capture_exception dispatch_custom_event pretty_print
    record_exception"""
)
_LOGGER_METHODS = LOG_METHODS | words("bind getChild isEnabledFor opt")
_LOGGER_NAME = re.compile(r"(?i)(.*_)?logger")
_MAX_ALIASES = 5


def only_reports(call: ast.Call, function: Function) -> bool:
    """Whether a call whose result is not used only prints, logs or reports."""
    if function.library_name(call.func) in _PRINTERS:
        if function.codebase.reads_stdout:
            return False
        return all(map(_keeps_to_the_terminal, call.keywords))
    if function.called(call) in _REPORTS:
        return True
    return is_reporter(call, function)


def _keeps_to_the_terminal(keyword: ast.keyword) -> bool:
    """False for a keyword that may make `print` write to a file."""
    if keyword.arg == "file":
        return last_name(keyword.value) in ("stdout", "stderr")
    return keyword.arg is not None


def is_reporter(node: ast.AST, function: Function, depth: int = 0) -> bool:
    """Whether it is a logger, a span, a metric or the stream writer, or is got from one.

    Args:
        depth: How many variables have been looked through.
    """
    match node:
        case ast.Call() if function.called(node) in LOGGER_MAKERS | _REPORTER_MAKERS:
            return True
        case ast.Call(callee):
            return is_reporter(callee, function, depth)
        case ast.Attribute(_, "stream_writer"):
            return True
        case ast.Attribute(holder, method) if _logs_by_name(holder, method, function):
            return True
        case ast.Attribute(holder):
            return is_reporter(holder, function, depth)
        case Outer() | Linked() if has_fact(node, Fact.LIBRARY):
            package = item_of(node).text.partition(".")[0]
            return package in _LOGGING_PACKAGES or has_fact(node, Fact.LOGGER, Fact.REPORTER)
        case Outer() | Linked():
            return has_fact(node, Fact.LOGGER, Fact.REPORTER)
        case ast.Name(name) if depth < _MAX_ALIASES:
            return _holds_reporter(name, function, depth + 1)
    return False


def _logs_by_name(holder: ast.expr, method: str, function: Function) -> bool:
    """A parameter or an attribute has no value in the capture, so its name has to tell."""
    if method not in _LOGGER_METHODS or function.codebase.defines(method):
        return False
    match holder:
        case ast.Name(name) if name in function.parameters:
            return bool(_LOGGER_NAME.fullmatch(name))
        case ast.Attribute(_, name) if not nodes_of(ast.Call, holder):
            return function.codebase.holds_logger(name) or bool(_LOGGER_NAME.fullmatch(name))
    return False


def _holds_reporter(name: str, function: Function, depth: int) -> bool:
    """Whether a variable is annotated as one, or is given nothing else."""
    if last_name(function.annotations.get(name)) in ("StreamWriter", "Logger"):
        return True
    values = function.variables_as_written.only_values(name)
    return {is_reporter(value, function, depth) for value in values} == {True}
