"""Rules for timeouts, retry counts, hosts and credentials.

A name alone hides nothing. Such a value is left out only where it is handed to a library, or
bounds a retry loop (see `retries.py`). Anywhere else it counts like any other value.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import Any

from ...capture.code.references import MUTATORS
from ...capture.code.scanner import MODEL_MAKER, RUNS
from ...capture.ignore import OPERATIONAL, is_plumbing_name
from ...capture.schema import Fact, Form
from ...capture.secrets import words
from ..code.effects import is_pure
from ..code.function import Function
from ..code.rewriting import rule
from ..code.settings import TUNERS, leave_out
from ..code.trees import (
    Link,
    Linked,
    Outer,
    arguments_of,
    entries_of,
    item_of,
    last_name,
    names_in,
    with_keywords,
)
from .calls import parameter_for

_SEEDS = words("numpy.random.seed numpy.seed random.seed torch.manual_seed")
# These keep their keyword arguments as data, or pass them on to the user's code.
_TAKES_DATA = re.compile(
    r".*(?:format|render|substitute|partial|predict|replace|Message|Document|Namespace).*"
    r"|Command|Send|add|create_model|evolve|filter(?:_by)?|insert|interrupt|model_construct"
    r"|run_sync|submit|to_thread|update|values"
)
# Other names, such as `host` or `token`, may well be data to a method of an unknown object.
_MEANS_ONE_THING = re.compile(
    r"(?i).*(?:timeout|retr[yi]|backoff|seed|callback|concurrency|api_?key|password|secret).*"
    r"|auth|run_name"
)
# These connect or wait with what they are given by position.
_CONNECTS = re.compile(
    r"\w*(?:Client|Connection|Auth)|SMTP\w*|IMAP4\w*|FTP|Redis|connect|login|settimeout"
)
_DATA_PACKAGES = words("collections dataclasses functools jinja2 string types urllib")
_TRACING = words("metadata recursion_limit run_name tags")

# Says whether a value that is given under a name can be left out.
_IsIdle = Callable[[str, ast.expr, Function], bool]


def _goes_to_library(call: ast.Call, function: Function) -> bool:
    """Whether the keyword arguments end up with a library that makes its own use of them."""
    helper = function.receiver(call)
    if helper is not None:
        return getattr(helper.tree.args.kwarg, "arg", None) in helper.tables
    name = function.called(call)
    if not name or _TAKES_DATA.fullmatch(name):
        return False
    package, _, rest = function.library_name(call.func).partition(".")
    if package:  # A builtin has no package.
        return bool(rest) and package not in _DATA_PACKAGES
    holder = item_of(getattr(call.func, "value", None))  # It may be a template.
    return holder.form is not Form.VALUE and Fact.OBJECT not in holder.facts


def _only_connects(name: str, value: ast.expr, function: Function) -> bool:
    return is_plumbing_name(name) and leave_out(value, function)


def _surely_connects(name: str, value: ast.expr, function: Function) -> bool:
    return bool(_MEANS_ONE_THING.fullmatch(name)) and _only_connects(name, value, function)


def _only_operates(name: str, value: ast.expr, function: Function) -> bool:
    """What a model is told about tracing and transport, as opposed to its task."""
    if name in _TRACING:
        return is_pure(value, function)
    if OPERATIONAL.fullmatch(name):
        return leave_out(value, function)
    return _only_connects(name, value, function)


def _only_traces(name: str, value: ast.expr, function: Function) -> bool:
    """The same for an entry of a run's config. A callback that the node made may feed it."""
    if name == "callbacks":
        return not any(names_in(value))
    if name in _TRACING or is_plumbing_name(name):
        return is_pure(value, function)
    return False


def _drop_entries(table: ast.Dict, is_idle: _IsIdle, function: Function) -> bool:
    """Returns whether any entry was dropped."""
    entries = entries_of(table)
    table.keys, table.values = [], []
    for key, value in entries:
        match key:
            case ast.Constant(str(name)) if is_idle(name, value, function):
                continue
        table.keys.append(key)
        table.values.append(value)
    return len(table.keys) < len(entries)


@rule(ast.Call)
def library_settings(node: ast.Call, function: Function) -> Any:
    """A library only connects or waits with a keyword such as `timeout=` or `api_key=`."""
    if not node.keywords or not _goes_to_library(node, function):
        return None
    name, is_idle = function.called(node), _only_connects
    if name in ("with_config", "RunnableConfig") or MODEL_MAKER.fullmatch(name):
        is_idle = _only_operates
    elif _has_unknown_callee(node, function):
        is_idle = _surely_connects
    # A helper that hands its `**options` on keeps the keywords that it names.
    own = getattr(function.receiver(node), "parameters", ())
    named = [keyword for keyword in node.keywords if keyword.arg not in (None, *own)]
    idle = [keyword for keyword in named if is_idle(str(keyword.arg), keyword.value, function)]
    return with_keywords(node, [keyword for keyword in node.keywords if keyword not in idle])


def _has_unknown_callee(call: ast.Call, function: Function) -> bool:
    """Whether it is a method of an object that the capture does not hold, such as an argument."""
    if isinstance(call.func, Outer) or _CONNECTS.fullmatch(function.called(call)):
        return False
    return not function.library_name(call.func)


@rule(ast.Call)
def named_settings(node: ast.Call, function: Function) -> Any:
    """The same holds for `SMTP(HOST)`, `login(user, PASSWORD)` and `params={"api_key": KEY}`."""
    if not _goes_to_library(node, function):
        return None
    for keyword in node.keywords:
        match keyword:
            case ast.keyword("params", ast.Dict() as query):
                if _drop_entries(query, _surely_connects, function):
                    return node
    if _CONNECTS.fullmatch(function.called(node)):
        for index, argument in enumerate(node.args):
            if _only_connects(last_name(argument), argument, function):
                node.args[index] = ast.Constant(...)
                return node
    return None


@rule(ast.Call)
def tables_of_settings(node: ast.Call, function: Function) -> Any:
    """The same holds for such entries of a table that only gives a library its keywords."""
    tables = [one.value for one in node.keywords if _is_table_for_library(one, node, function)]
    changes = [_hand_over(table, function) for table in tables]
    return node if any(changes) else None


def _is_table_for_library(keyword: ast.keyword, call: ast.Call, function: Function) -> bool:
    if keyword.arg in (None, "config", "headers"):
        return _goes_to_library(call, function)
    helper = function.receiver(call)
    return helper is not None and parameter_for(keyword, helper) in helper.tables


def _hand_over(table: ast.expr, function: Function) -> bool:
    """Take the settings out of a table, or mark a captured one. Returns whether that is new."""
    match table:
        case (
            Outer(link=Link(is_handed_over=False) as link)
            | Linked(link=Link(is_handed_over=False) as link)
        ):
            table.link = link._replace(is_handed_over=True)
            return True
        case ast.Name(name) if function.is_local(name) and function.variables.is_used_once(name):
            if name in function.parameters:
                function.tables.add(name)
            return any(_hand_over(one, function) for one in function.variables.only_values(name))
        case ast.Dict():
            changes = [_hand_over(value, function) for key, value in entries_of(table) if not key]
            return any([_drop_entries(table, _only_connects, function), *changes])
    return False


@rule(ast.Call)
def tuners(node: ast.Call, function: Function) -> Any:
    """The arguments of `Timeout(…)`, `Semaphore(…)` and the like, and the limit of `wait_for`."""
    name = function.library_name(node.func).rpartition(".")[2]
    if name == "wait_for":
        kept = node.args[:1]
    elif name in TUNERS:
        kept = []
    else:
        return None
    limits = arguments_of(node)[len(kept) :]
    if {leave_out(limit, function) for limit in limits} != {True}:
        return None
    return ast.Call(node.func, kept, [])


@rule(ast.Expr)
def seeds(node: ast.Expr, function: Function) -> Any:
    """Setting a library's seed gives another draw of the same chance."""
    match node.value:
        case ast.Call(callee, [seed], []) if function.library_name(callee) in _SEEDS:
            if leave_out(seed, function):
                return []
    return None


@rule(ast.Call)
def tracing_config(node: ast.Call, function: Function) -> Any:
    """A runnable's config may hold tags, callbacks and limits, or be the one that it would find."""
    name = function.called(node)
    if name not in ("with_config", *RUNS):
        return None
    inputs = node.args[: name != "with_config"]
    others = [keyword for keyword in node.keywords if keyword.arg != "config"]
    named = [keyword.value for keyword in node.keywords if keyword.arg == "config"]
    match node.args[len(inputs) :] + named:
        case [config] if _is_idle_config(config, function):
            return ast.Call(node.func, inputs, others)
        case [ast.Dict() as config] if _drop_entries(config, _only_traces, function):
            return node
    return None


def _is_idle_config(config: ast.expr, function: Function) -> bool:
    match config:
        case ast.Dict([]):
            return True
        case ast.Call(_, [], []):
            return function.called(config) == "RunnableConfig"
        case ast.Name("config") if "config" in function.parameters[1:]:
            return not _is_changed("config", function)
    return False


def _is_changed(name: str, function: Function) -> bool:
    """Whether a variable is assigned again, or something in it is."""
    for node in function.variables.nodes:
        match node:
            case ast.Subscript(table, _, ast.Store() | ast.Del()) if name in names_in(table):
                return True
            case ast.Attribute(table, method) if method in MUTATORS:
                if name in names_in(table):
                    return True
    return function.variables.bindings[name] > 1


@rule(ast.Call)
def runnable_wrappers(node: ast.Call, function: Function) -> Any:
    """`r.with_retry(…)` and an empty `r.with_config()` give what `r` gives."""
    match node.func, function.called(node), arguments_of(node):
        case ast.Attribute(runnable), "with_config", []:
            return runnable
        case ast.Attribute(runnable), "with_retry", limits:
            if all(leave_out(limit, function) for limit in limits):
                return runnable
    return None
