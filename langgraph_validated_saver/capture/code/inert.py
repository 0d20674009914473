"""Recognise code that cannot change a node's result: logging, waiting and what only feeds them."""

from __future__ import annotations

import ast
import logging
import re
from collections.abc import Callable
from types import FunctionType
from typing import Any

from ..peek import attributes_of, has_base, is_a
from ..words import word_set
from .references import MUTATORS
from .source import locate
from .syntax import dotted, last_name, text_of
from .telemetry import REPORTER, REPORTER_MAKERS, only_reports
from .trees import nodes_in

# Gives the object that a dotted name stands for, if it is known.
Lookup = Callable[[list[str]], Any]

LOGGER_NAME = re.compile(r"(?i)(?:.*_)?(?:log|logging|structlog|logfire)_?|.*logger_?")
LOG_METHODS = word_set(
    """debug info warning warn error exception critical fatal log success trace msg adebug ainfo
    awarning aerror aexception acritical setLevel basicConfig"""
)
LOGGER_MAKERS = ("getLogger", "get_logger")
_INERT = word_set(
    """print pprint pp rprint pprint.pprint pprint.pp rich.print console.print console.log
    console.rule warnings.warn traceback.print_exc traceback.print_stack sys.stdout.write
    sys.stderr.write sys.stdout.flush sys.stderr.flush click.echo click.secho typer.echo
    typer.secho tqdm.write sleep time.sleep asyncio.sleep anyio.sleep random.seed np.random.seed
    numpy.random.seed torch.manual_seed"""
)
_EFFECTS = MUTATORS | word_set("interrupt invoke ainvoke batch next result send")
_PURE = word_set(
    """abs all any bind bool count dict dumps endswith enumerate float format format_exc getChild
    getLogger get_logger getattr getenv hasattr id int isEnabledFor isdigit isinstance isoformat
    items join keys len list lower lstrip max min model_dump model_dump_json monotonic now
    perf_counter perf_counter_ns pformat process_time range replace repr round rstrip set shorten
    sorted split splitlines startswith str strftime strip sum time time_ns title total_seconds
    tuple type uniform upper utcnow uuid4 values zip"""
)
# Their functions of the same names act on the world.
_IMPURE_OWNERS = word_set("os shutil sock socket")
_SUSPENDS = (ast.Await, ast.Yield, ast.YieldFrom, ast.NamedExpr)
_GIVE_NAMES = frozenset({ast.arg, ast.withitem, ast.Assign, ast.AnnAssign})
_MAX_HELPER_DEPTH = 2


def is_pure(node: ast.AST, lookup: Lookup | None = None, depth: int = 0) -> bool:
    """Whether evaluating the expression and dropping its value changes nothing."""
    for inner in nodes_in(node):
        if isinstance(inner, _SUSPENDS):
            return False
        if isinstance(inner, ast.Call) and not _is_pure_call(inner):
            helper = lookup(dotted(inner.func)) if lookup else None
            if lookup is None or not _does_nothing(helper, lookup, depth, may_return=True):
                return False
    return True


def _is_pure_call(call: ast.Call) -> bool:
    path = dotted(call.func)
    if path[-1] == "get":  # A key, and not a URL or a queue's next item.
        return bool(call.args) and "/" not in (text_of(call.args[0]) or "/")
    if path[-1] in ("set", "list") and len(path) > 1:
        return False
    if path[-1] in REPORTER_MAKERS:
        return True
    return path[-1] in _PURE and (path[0] not in _IMPURE_OWNERS or path[-1] in ("getenv", "join"))


def is_inert(node: ast.expr, lookup: Lookup, depth: int = 0) -> bool:
    """Whether the expression, as a statement, only logs, reports, sleeps or sets a seed."""
    call = node.value if isinstance(node, ast.Await) else node
    if not isinstance(call, ast.Call):
        return False
    path = dotted(call.func)
    if ".".join(path) in _INERT or path[-1] == "pretty_print":
        files = [last_name(keyword.value) for keyword in call.keywords if keyword.arg == "file"]
        inert = all(file in ("stdout", "stderr") for file in files)
    else:
        is_method = len(path) > 1 and path[-1] in LOG_METHODS
        inert = (
            (
                is_method
                and (any(map(LOGGER_NAME.fullmatch, path[:-1])) or _is_logger(lookup(path[:-1])))
            )
            or only_reports(path, lookup)
            or _does_nothing(lookup(path), lookup, depth, may_return=False)
        )
    return inert and not any(
        isinstance(inner, _SUSPENDS)
        or (isinstance(inner, ast.Call) and last_name(inner.func) in _EFFECTS)
        for argument in (*call.args, *call.keywords)
        for inner in nodes_in(argument)
    )


def _is_logger(value: object) -> bool:
    standard = is_a(value, logging.Logger) or is_a(value, logging.LoggerAdapter)
    return (
        standard
        or has_base(type(value), "loguru", "Logger")
        or (has_base(type(value), "structlog", "BoundLoggerLazyProxy", "BoundLoggerBase"))
    )


def local_loggers(nodes: list[Any]) -> dict[str, object]:
    """A stand-in for each variable that holds a logger, a span or the stream writer."""
    found: dict[str, object] = {}
    for node in [node for node in nodes if type(node) in _GIVE_NAMES]:
        if type(node) is ast.arg and last_name(node.annotation) == "StreamWriter":
            found[node.arg] = REPORTER
        elif type(node) is ast.withitem and dotted(node.context_expr)[-1] in REPORTER_MAKERS:
            found[last_name(node.optional_vars)] = REPORTER
        elif type(node) in (ast.Assign, ast.AnnAssign) and (held := _stand_in(node.value)):
            found[last_name(node.targets[0] if type(node) is ast.Assign else node.target)] = held
    return found


def _stand_in(value: ast.expr | None) -> object:
    if type(value) is not ast.Call:
        return REPORTER if last_name(value) == "stream_writer" else None
    *owners, name = dotted(value.func)
    if name in REPORTER_MAKERS:
        return REPORTER
    derived = name in ("bind", "getChild") and any(map(LOGGER_NAME.fullmatch, owners))
    return logging.root if derived or name in LOGGER_MAKERS else None


def _does_nothing(function: object, lookup: Lookup, depth: int, *, may_return: bool) -> bool:
    """Whether it is a helper such as `def trace(text): print(text)`.

    One that neither logs nor returns a value may be a hook that a subclass fills in.
    """
    if type(function) is not FunctionType or depth >= _MAX_HELPER_DEPTH:
        return False
    if "__wrapped__" in attributes_of(function):
        is_manager = function.__globals__.get("__name__") == "contextlib" and not may_return
        inner = attributes_of(function)["__wrapped__"]
        return is_manager and _does_nothing(inner, lookup, depth, may_return=False)
    found = locate(function.__code__, function.__globals__)
    if found is None or isinstance(found[1], ast.Lambda):
        return False
    logs = False

    def inside(path: list[str]) -> Any:
        return lookup(path) if path[0] == "self" else function.__globals__.get(".".join(path))

    def is_idle(statement: ast.stmt) -> bool:
        nonlocal logs
        if isinstance(statement, ast.If | ast.For):
            head = statement.test if isinstance(statement, ast.If) else statement.iter
            return is_pure(head) and all(map(is_idle, statement.body + statement.orelse))
        if isinstance(statement, ast.Try):
            return not statement.handlers and all(
                map(is_idle, statement.body + statement.finalbody)
            )
        if isinstance(statement, ast.Assign):
            is_local = all(isinstance(target, ast.Name) for target in statement.targets)
            return is_local and is_pure(statement.value)
        if isinstance(statement, ast.Return):
            return statement.value is None or (may_return and is_pure(statement.value))
        if not isinstance(statement, ast.Expr):
            return False
        is_bare_yield = isinstance(statement.value, ast.Yield) and not statement.value.value
        if is_bare_yield or isinstance(statement.value, ast.Constant):
            return True
        logs = True
        return is_inert(statement.value, inside, depth + 1)

    return all(map(is_idle, found[1].body)) and (logs or may_return)
