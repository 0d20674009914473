"""Recognise what only reports on a run: loggers, spans, metrics and progress events."""

from __future__ import annotations

import ast
import re

from ...capture.code.scanner import LOG_METHODS
from ...capture.schema import Fact
from ...capture.secrets import words
from .function import Function
from .trees import Linked, Outer, last_name, nodes_in

LOGGER_MAKERS = words("getLogger get_logger")

_PRINTERS = words(
    """print pprint.pprint pprint.pp rich.print rich.pprint rich.Console.print rich.Console.log
    rich.Console.rule warnings.warn traceback.print_exc traceback.print_stack sys.stdout.write
    sys.stderr.write sys.stdout.flush sys.stderr.flush click.echo click.secho typer.echo
    typer.secho tqdm.tqdm.write"""
)
_LOGGING_PACKAGES = words("logging loguru structlog")
_REPORTING_PACKAGES = words(
    "datadog ddtrace logfire newrelic opentelemetry prometheus_client sentry_sdk statsd"
)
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
        files = [last_name(keyword.value) for keyword in call.keywords if keyword.arg == "file"]
        is_spread = any(keyword.arg is None for keyword in call.keywords)
        return not is_spread and set(files) <= {"stdout", "stderr"}
    return function.called(call) in _REPORTS or is_reporter(call, function)


def is_reporter(node: ast.AST | None, function: Function, depth: int = 0) -> bool:
    """Whether it is a logger, a span, a metric or the stream writer, or is got from one."""
    match node:
        case ast.Call(callee):
            is_maker = function.called(node) in LOGGER_MAKERS | _REPORTER_MAKERS
            return is_maker or is_reporter(callee, function, depth)
        case ast.Attribute(holder, name):
            if name == "stream_writer" or is_reporter(holder, function, depth):
                return True
            is_logging = name in _LOGGER_METHODS and not function.program.defines(name)
            return is_logging and _is_named_as_logger(holder, function)
        case Outer() | Linked() if node.link is not None:
            item = node.link.item
            if Fact.LOGGER in item.facts or Fact.REPORTER in item.facts:
                return True
            package = item.text.partition(".")[0] if Fact.LIBRARY in item.facts else ""
            return package in _LOGGING_PACKAGES or package in _REPORTING_PACKAGES
        case ast.Name(name) if depth < _MAX_ALIASES:
            return _holds_reporter(name, function, depth + 1)
    return False


def _is_named_as_logger(node: ast.expr, function: Function) -> bool:
    """A parameter or an attribute has no value in the capture, so its name has to tell."""
    if isinstance(node, ast.Name):
        return node.id in function.parameters and bool(_LOGGER_NAME.fullmatch(node.id))
    if not isinstance(node, ast.Attribute) or ast.Call in map(type, nodes_in(node)):
        return False
    return bool(_LOGGER_NAME.fullmatch(node.attr)) or function.program.holds_logger(node.attr)


def _holds_reporter(name: str, function: Function, depth: int) -> bool:
    if last_name(function.annotations.get(name)) in ("StreamWriter", "Logger"):
        return True
    values = function.variables_as_written.only_values(name)
    return bool(values) and all(is_reporter(value, function, depth) for value in values)
