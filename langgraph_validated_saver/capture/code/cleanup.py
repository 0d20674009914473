"""Remove from a function's tree what does not count: prose, types, logging and tuning."""

from __future__ import annotations

import ast
import re
from types import FunctionType
from typing import Any

from ..ignore import is_ignored_by_default
from ..peek import is_a, unwrapped
from ..secrets import is_secret, is_secret_name
from ..words import word_set
from .inert import LOGGER_MAKERS, Lookup, is_inert, local_loggers
from .leftovers import drop_leftovers
from .masking import mask_secrets
from .syntax import dotted, introspects, last_name, parameter_names, parameters_of, text_of
from .trees import Rewriter, copy_nodes, nodes_in, twin_of

# What a LangChain object is told about tracing and transport, as opposed to its task.
OPERATIONAL = re.compile(
    r"tags|metadata|verbose|cache|rate_limiter|streaming|disable_streaming|stream_usage|profile"
    r"|(.*_)?(client|headers|proxy|organization|api_base|api_url|base_url|endpoint|endpoint_url)"
    r"|default_query|http_.*|show_progress.*|retry_.*|output_version|include_response_headers"
)
MODEL_MAKER = re.compile(r"(Azure)?Chat[A-Z]\w*|\w+Embeddings|init_chat_model|init_embeddings")
RUNS = word_set("invoke ainvoke stream astream batch abatch astream_events")
# Calls whose arguments only say how long, how often, how many at once or from which seed.
_TUNERS = word_set(
    """BoundedSemaphore ClientTimeout InMemoryRateLimiter Random RandomState RetryPolicy Semaphore
    ThreadPoolExecutor Timeout default_rng fail_after move_on_after stop_after_attempt
    stop_after_delay timeout wait_exponential wait_fixed wait_random_exponential"""
)
_TAKES_DATA = word_set("dict format format_messages format_prompt render substitute update")
# Narrower than the ignore list, since a plain `retries = 0` is a counter.
_TUNING = re.compile(r"(?i).*timeout.*|.*max_retries|.*seed|.*backoff.*|.*retry_delay.*")


def clean(function: Any, outside: Lookup) -> tuple[Any, list[str]]:
    """A cleaned copy, and the secrets taken out of it. `outside` knows the names around it."""
    function = twin_of(function)
    function.decorator_list = []
    nodes = copy_nodes(function)
    function = nodes[0]
    variables = {node.arg for node in nodes if type(node) is ast.arg} - {"self", "cls"}
    variables |= {n.id for n in nodes if type(n) is ast.Name and type(n.ctx) is not ast.Load}
    loggers = local_loggers(nodes)

    found: dict[str, Any] = {}

    def lookup(path: list[str]) -> Any:
        if (name := ".".join(path)) not in found:
            found[name] = loggers.get(name) if path[0] in variables else outside(path)
        return found[name]

    secrets = mask_secrets(nodes, lookup)
    _Cleaner(variables, lookup, _own_config(function)).visit(function)
    if not introspects(nodes):
        drop_leftovers(function, lookup)
    return function, secrets


def _own_config(function: Any) -> str:
    """The name of the run's config, if it is only handed on. LangChain would find it anyway."""
    if not any(parameter.arg == "config" for parameter in function.args.args[1:]):
        return ""
    changed = (
        isinstance(node, ast.Name | ast.Subscript)
        and not isinstance(node.ctx, ast.Load)
        and any(last_name(inner) == "config" for inner in nodes_in(node))
        for node in nodes_in(function)
    )
    return "" if any(changed) else "config"


class _Cleaner(Rewriter):
    def __init__(self, variables: set[str], lookup: Lookup, own_config: str) -> None:
        self.variables, self.lookup, self.own_config = variables, lookup, own_config
        self.in_schema = False

    def visit_FunctionDef(self, node: Any) -> Any:
        outer, self.in_schema = self.in_schema, False
        # A model reads the docstring and the annotations of a tool.
        is_tool = any(dotted(decorator)[-1] == "tool" for decorator in node.decorator_list)
        docstring = node.body[:1] if is_tool and ast.get_docstring(node) else []
        node.returns = None
        for parameter in parameters_of(node):
            parameter.annotation = parameter.annotation if is_tool else None
        self.generic_visit(node)
        node.body[:0] = _unindented(docstring)
        self.in_schema = outer
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        outer = self.in_schema
        self.in_schema = bool(node.bases or node.decorator_list)
        is_schema = any(last_name(base) in ("BaseModel", "TypedDict") for base in node.bases)
        docstring = node.body[:1] if is_schema and ast.get_docstring(node) else []
        self.generic_visit(node)
        node.body[:0] = _unindented(docstring)
        self.in_schema = outer
        return node

    def visit_Pass(self, node: ast.Pass) -> None:
        return None

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        if isinstance(node.value, ast.Constant) or is_inert(node.value, self.lookup):
            return None
        return self.generic_visit(node)

    def visit_Return(self, node: ast.Return) -> ast.AST:
        if isinstance(node.value, ast.Constant) and node.value.value is None:
            node.value = None
        if isinstance(node.value, ast.Dict):  # A state update, whatever its keys are called.
            self.generic_visit(node.value)
            return node
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if self.in_schema:
            return self.generic_visit(node)
        if node.value is None:
            return None
        return self.visit(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        is_logger = isinstance(node.value, ast.Call) and last_name(node.value.func) in LOGGER_MAKERS
        if is_logger and all(isinstance(target, ast.Attribute) for target in node.targets):
            return None
        node.value = _untuned(last_name(node.targets[0]), node.value)
        return self.generic_visit(node)

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        pairs = zip(node.keys, node.values, strict=True)
        node.values = [_untuned(text_of(key) or "", value) for key, value in pairs]
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> Any:
        name = last_name(node.func)
        if name == "cast" and len(node.args) == 2 and dotted(node.func)[0] in ("cast", "typing"):
            return self.visit(node.args[1])
        if not node.args and not node.keywords and name not in ("with_config", "with_retry"):
            return self.generic_visit(node)
        if name in RUNS or name == "with_config":
            self._drop_tracing(node, 0 if name == "with_config" else 1)
        callee = self.lookup(dotted(node.func)) if _is_plain(node.func) else None
        names = parameter_names(callee, node)
        is_users = bool(names) or is_a(callee, type) or type(unwrapped(callee)) is FunctionType
        if is_users or name in _TAKES_DATA:
            self._untune_arguments(node, names)
            node.keywords = [
                k for k in node.keywords if not is_users or not self._is_blank_or_secret(k)
            ]
        else:
            self._drop_idle_arguments(node, name)
        for keyword in node.keywords:  # So that the names of a helper's parameters do not count.
            if keyword.arg in names and not is_a(callee, type):
                vars(keyword)["position"] = names.index(keyword.arg)
        unconfigured = name == "with_config" and not node.args and not node.keywords
        if isinstance(node.func, ast.Attribute) and (name == "with_retry" or unconfigured):
            return self.visit(node.func.value)
        return self.generic_visit(node)

    def _untune_arguments(self, call: ast.Call, names: tuple[str, ...]) -> None:
        """In a call to the user's own code, `host=` may mean anything. Only numbers go."""
        for index, name in enumerate(names[: len(call.args)]):
            call.args[index] = _untuned(name, call.args[index])
        for keyword in call.keywords:
            keyword.value = _untuned(keyword.arg or "", keyword.value)
        if names:
            while call.args and _is_blank(call.args[-1]):
                call.args.pop()

    def _is_blank_or_secret(self, keyword: ast.keyword) -> bool:
        is_hidden = is_secret(keyword.arg or "", text_of(keyword.value))
        return _is_blank(keyword.value) or self._droppable(is_hidden, keyword)

    def _drop_idle_arguments(self, call: ast.Call, name: str) -> None:
        configures = name in ("with_config", "RunnableConfig") or MODEL_MAKER.fullmatch(name)

        def is_idle(label: str) -> bool:
            by_name = is_secret_name(label) or is_ignored_by_default(label)
            return by_name or name in _TUNERS or bool(configures and OPERATIONAL.fullmatch(label))

        call.keywords = [k for k in call.keywords if not self._droppable(is_idle(k.arg or ""), k)]
        kept = 0 if name in _TUNERS else 1 if name == "wait_for" else len(call.args)
        call.args[kept:] = [a for a in call.args[kept:] if not self._droppable(True, a)]

    def _droppable(self, idle: bool, node: ast.AST) -> bool:
        """An argument that is computed from the node's input stays, whatever its name."""
        return idle and not any(
            isinstance(inner, ast.Name) and inner.id in self.variables for inner in nodes_in(node)
        )

    def _drop_tracing(self, call: ast.Call, position: int) -> None:
        def emptied(config: ast.expr) -> bool:
            if isinstance(config, ast.Call) and last_name(config.func) == "RunnableConfig":
                config.keywords = [k for k in config.keywords if not _is_tracing(k.arg)]
                return not config.keywords and not config.args
            if not isinstance(config, ast.Dict):
                return isinstance(config, ast.Name) and config.id == self.own_config
            for index in reversed(range(len(config.keys))):
                if _is_tracing(text_of(config.keys[index])):
                    del config.keys[index], config.values[index]
            return not config.keys

        call.keywords = [k for k in call.keywords if k.arg != "config" or not emptied(k.value)]
        if len(call.args) == position + 1 and emptied(call.args[position]):
            call.args.pop()


def _is_tracing(key: str | None) -> bool:
    return key in ("tags", "metadata", "recursion_limit") or is_ignored_by_default(key or "")


def _unindented(docstring: list[Any]) -> list[Any]:
    for statement in docstring:
        lines = statement.value.value.strip().splitlines()
        statement.value.value = "\n".join(line.strip() for line in lines)
    return docstring


def _untuned(name: str, value: ast.expr) -> ast.expr:
    """`...` in place of a number that is a timeout, a limit on retries or a seed."""
    if not _TUNING.fullmatch(name) or not is_ignored_by_default(name):
        return value
    leaves = [n for n in nodes_in(value) if isinstance(n, ast.Constant | ast.Name)]
    numeric = leaves and all(type(getattr(n, "value", None)) in (int, float) for n in leaves)
    return ast.Constant(...) if numeric else value


def _is_blank(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is ...


def _is_plain(node: ast.expr) -> bool:
    while isinstance(node, ast.Attribute):
        node = node.value
    return isinstance(node, ast.Name)
