"""Rules for timeouts, retry counts, hosts and credentials.

A name alone hides nothing. Such a value is left out only where it is handed to a library, or
bounds a retry loop (see `retries.py`). Anywhere else it counts like any other value.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from ...capture.code.references import MUTATORS, Chain, Step, ambient_chain
from ...capture.code.scanner import MODEL_MAKER, RUNS
from ...capture.code.syntax import text_of
from ...capture.ignore import OPERATIONAL, is_plumbing_name
from ...capture.schema import Fact
from ...capture.secrets import is_prose, words
from ..code.effects import is_pure
from ..code.function import Function
from ..code.rewriting import rule
from ..code.trees import Linked, Outer, children, item_of, names_in

# All that these are given says how long, how often, how many at once or from which seed.
_TUNERS = words(
    """BoundedSemaphore ClientTimeout InMemoryRateLimiter Random RandomState RetryPolicy Semaphore
    ThreadPoolExecutor Timeout default_rng fail_after move_on_after stop_after_attempt
    stop_after_delay timeout wait_exponential wait_fixed wait_random_exponential"""
)
_SEEDS = words("numpy.random.seed numpy.seed random.seed torch.manual_seed")
# These keep their keyword arguments as data, or pass them on to the user's code.
_TAKES_DATA = words(
    """AIMessage Command Document HumanMessage Namespace Send SystemMessage ToolMessage _replace add
    create_model evolve filter filter_by format format_map format_messages format_prompt
    insert interrupt model_construct partial predict render replace run_sync safe_substitute
    submit substitute to_thread update values"""
)
_DATA_PACKAGES = words("collections dataclasses functools jinja2 string types urllib")
_TRACING = words("metadata recursion_limit tags")


def is_setting(node: ast.expr, function: Function, depth: int = 0) -> bool:
    """Whether a value is made of settings only, with no effect and nothing from the state."""
    if ambient_chain(_chain_of(node, function)) is not None:
        return True
    match node:
        case ast.Name(name):
            if name in function.parameters:
                return function.variables.bindings[name] == 1
            values = function.variables.only_values(name) if depth < 5 else []
            is_made_of_settings = all(is_setting(one, function, depth + 1) for one in values)
            return isinstance(node, Linked) or (bool(values) and is_made_of_settings)
        case ast.Attribute(holder, name) if not _is_outer(holder):
            is_named = is_plumbing_name(name) or bool(OPERATIONAL.fullmatch(name))
            if name == "get_secret_value" or is_named:
                return is_pure(holder, function)
            return isinstance(holder, ast.Name) and _holds_settings(holder.id, function)
        case ast.Subscript(holder) if not _is_outer(holder):
            return _is_linked(holder)
        case ast.Call(_, [ast.Constant()], []) if function.called(node) == "getenv":
            return True
        case ast.Call() if not is_pure(node, function):
            if function.called(node) not in _TUNERS | {"SecretStr", "get_secret_value"}:
                return False
        case ast.Await() | ast.Yield() | ast.YieldFrom() | ast.NamedExpr():
            return False
    inner = [one.value if isinstance(one, ast.keyword) else one for one in children(node)]
    return all(is_setting(one, function, depth) for one in inner)


def _holds_settings(name: str, function: Function) -> bool:
    """Whether a variable is an object that was made from nothing but the run's config."""
    values = function.variables.only_values(name)
    is_made = bool(values) and all(isinstance(value, ast.Call) for value in values)
    return is_made and set(names_in(*values)) <= {"config", "runtime"}


def _is_outer(node: ast.expr) -> bool:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return isinstance(node, Outer)


def _is_linked(node: ast.expr) -> bool:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return isinstance(node, Linked)


def _chain_of(node: ast.expr, function: Function, depth: int = 0) -> Chain:
    """The plain steps of an expression, with the function's own aliases looked through."""
    match node:
        case ast.Attribute(holder, name):
            return _chain_of(holder, function, depth).then(Step("attr", name))
        case ast.Subscript(holder, ast.Constant(key)):
            return _chain_of(holder, function, depth).then(Step("key", key))
        case ast.Call(ast.Attribute(holder, "get"), [ast.Constant(key), *_]):
            if is_pure(node, function):
                return _chain_of(holder, function, depth).then(Step("key", key))
        case ast.Name(name):
            values = function.variables.only_values(name)
            if len(values) == 1 and depth < 5:
                return _chain_of(values[0], function, depth + 1)
            return Chain("param", name)
    return Chain("local", "")


def leave_out(node: ast.expr, function: Function) -> bool:
    """Whether a value in a setting's place can go. If so, note the parameters that it came from."""
    if is_prose(text_of(node) or "") or not is_setting(node, function):
        return False
    function.settings.update(name for name in names_in(node) if name in function.parameters)
    return True


def _goes_to_library(call: ast.Call, function: Function) -> bool:
    """Whether the keyword arguments end up with a library that makes its own use of them."""
    helper = function.helper(call)
    if helper is not None:
        rest = helper.tree.args.kwarg
        return rest is not None and rest.arg in helper.tables
    name, path = function.called(call), function.library_name(call.func)
    if not name or name in _TAKES_DATA or path.partition(".")[0] in _DATA_PACKAGES:
        return False
    is_builtin = bool(path) and "." not in path
    if isinstance(call.func, ast.Attribute):
        holder = item_of(call.func.value)
        is_users = holder is not None and not holder.facts.isdisjoint({Fact.OBJECT, Fact.CLASS})
        return not is_users
    return not is_builtin


def _configures(call: ast.Call, function: Function) -> bool:
    name = function.called(call)
    return name in ("with_config", "RunnableConfig") or bool(MODEL_MAKER.fullmatch(name))


@rule(ast.Call)
def library_settings(node: ast.Call, function: Function) -> Any:
    """A library only connects or waits with a keyword such as `timeout=` or `api_key=`."""
    if not node.keywords or not _goes_to_library(node, function):
        return None
    configures = _configures(node, function)
    helper = function.helper(node)
    helpers_own = helper.parameters if helper else []

    def is_idle(keyword: ast.keyword) -> bool:
        name = keyword.arg or ""
        if name in helpers_own:
            return False
        if configures and (name in ("run_name", *_TRACING)) and is_pure(keyword.value, function):
            return True
        has_name = is_plumbing_name(name) or (configures and OPERATIONAL.fullmatch(name))
        return bool(has_name) and leave_out(keyword.value, function)

    kept = [keyword for keyword in node.keywords if not is_idle(keyword)]
    if len(kept) == len(node.keywords):
        return None
    node.keywords = kept
    return node


@rule(ast.Call)
def tables_of_settings(node: ast.Call, function: Function) -> Any:
    """The same holds for such entries of a table that only gives a library its keywords."""
    tables = [one.value for one in node.keywords if _is_table_for_library(one, node, function)]
    changes = [_hand_over(table, function) for table in tables]
    return node if any(changes) else None


def _is_table_for_library(keyword: ast.keyword, call: ast.Call, function: Function) -> bool:
    helper = function.helper(call)
    if helper is not None and keyword.arg is not None and keyword.arg.startswith("#"):
        return helper.parameters[int(keyword.arg[1:])] in helper.tables
    return keyword.arg in (None, "config", "headers") and _goes_to_library(call, function)


def _hand_over(table: ast.expr, function: Function) -> bool:
    """Take the settings out of a table, or mark a captured one. Returns whether that is new."""
    match table:
        case Outer() | Linked() if table.link is not None and not table.link.is_handed_over:
            table.link = table.link._replace(is_handed_over=True)
            return True
        case ast.Name(name) if function.is_local(name) and function.variables.reads[name] == 1:
            if name in function.parameters and function.variables.bindings[name] == 1:
                function.tables.add(name)
            values = function.variables.only_values(name)
            return len(values) == 1 and _hand_over(values[0], function)
        case ast.Dict(keys, values):
            changes = [_hand_over(v, function) for k, v in zip(keys, values, strict=True) if not k]
            return _drop_entries(table, _is_idle_setting, function) or any(changes)
    return False


def _is_idle_setting(key: str, value: ast.expr, function: Function) -> bool:
    return is_plumbing_name(key) and leave_out(value, function)


def _drop_entries(
    table: ast.Dict, is_idle: Callable[[str, ast.expr, Function], bool], function: Function
) -> bool:
    """Returns whether any entry was dropped."""
    pairs = list(zip(table.keys, table.values, strict=True))
    kept = [
        (key, value) for key, value in pairs if not is_idle(text_of(key) or "", value, function)
    ]
    table.keys, table.values = [key for key, _ in kept], [value for _, value in kept]
    return len(kept) < len(pairs)


@rule(ast.Call)
def tuners(node: ast.Call, function: Function) -> Any:
    """The arguments of `Timeout(…)`, `Semaphore(…)` and the like, and the limit of `wait_for`."""
    name = function.library_name(node.func).rpartition(".")[2]
    if name not in _TUNERS and name != "wait_for":
        return None
    first = int(name == "wait_for")
    given = node.args[first:] + [keyword.value for keyword in node.keywords]
    if not given or not all(leave_out(value, function) for value in given):
        return None
    node.args, node.keywords = node.args[:first], []
    return node


@rule(ast.Expr)
def seeds(node: ast.Expr, function: Function) -> Any:
    """Setting a library's seed gives another draw of the same chance."""
    match node.value:
        case ast.Call(callee, [seed], []) if function.library_name(callee) in _SEEDS:
            return [] if leave_out(seed, function) else None
    return None


@rule(ast.Call)
def tracing_config(node: ast.Call, function: Function) -> Any:
    """A runnable's config may hold tags, callbacks and limits, or be the one that it would find."""
    name = function.called(node)
    if name not in RUNS and name != "with_config":
        return None
    position = 0 if name == "with_config" else 1
    named = [keyword for keyword in node.keywords if keyword.arg == "config"]
    configs = [keyword.value for keyword in named] + node.args[position : position + 1]
    if len(configs) != 1 or len(node.args) > position + 1:
        return None
    config = configs[0]
    if isinstance(config, ast.Dict) and config.keys:
        return node if _drop_entries(config, _is_tracing, function) else None
    if not _is_idle_config(config, function):
        return None
    node.args = node.args[:position]
    node.keywords = [keyword for keyword in node.keywords if keyword not in named]
    return node


def _is_tracing(key: str, value: ast.expr, function: Function) -> bool:
    if key == "callbacks":
        return not any(names_in(value))
    return (key in _TRACING or is_plumbing_name(key)) and is_pure(value, function)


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
    for node in function.variables.nodes:
        is_stored = isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)
        is_mutated = isinstance(node, ast.Attribute) and node.attr in MUTATORS
        if (is_stored or is_mutated) and name in names_in(node):
            return True
    return function.variables.bindings[name] > 1


@rule(ast.Call)
def runnable_wrappers(node: ast.Call, function: Function) -> Any:
    """`r.with_retry(…)` and an empty `r.with_config()` give what `r` gives."""
    if not isinstance(node.func, ast.Attribute):
        return None
    given = node.args + [keyword.value for keyword in node.keywords]
    name = function.called(node)
    if name == "with_retry" and all(leave_out(value, function) for value in given):
        return node.func.value
    return node.func.value if name == "with_config" and not given else None
