"""Remove from a function's tree what does not count, and mask the secrets written in it."""

from __future__ import annotations

import ast
import re
from collections import Counter
from types import FunctionType
from typing import Any

from ..ignore import is_ignored_by_default
from ..secrets import MASK, is_secret_name, scrub
from ..words import word_set
from .inert import Lookup, is_logging, is_pure
from .syntax import copy_tree, defaults_of, dotted, last_name, parameters_of, text_of

# What a LangChain object is told about tracing and transport, as opposed to its task.
OPERATIONAL = re.compile(
    r"tags|metadata|verbose|cache|rate_limiter|streaming|disable_streaming|stream_usage|profile"
    r"|(.*_)?(client|headers|proxy|organization|api_base|api_url|base_url|endpoint|endpoint_url)"
    r"|default_query|http_.*|show_progress.*|retry_.*|output_version|include_response_headers"
)
INTROSPECTS = frozenset({"locals", "eval", "exec", "_getframe", "currentframe"})
_MODEL_MAKER = re.compile(r"(Azure)?Chat[A-Z]\w*|\w+Embeddings|init_chat_model|init_embeddings")
_RUNS = word_set("invoke ainvoke stream astream batch abatch astream_events")
_INJECTED = frozenset({"config", "runtime", "writer", "store"})
_SECRET_WRAPPERS = frozenset({"SecretStr", "SecretBytes", "HTTPBasicAuth", "BasicAuth", "Fernet"})


def clean(function: ast.FunctionDef | ast.AsyncFunctionDef, lookup: Lookup) -> Any:
    """A cleaned copy. `lookup` knows the user's functions and loggers by their global names."""
    function = copy_tree(function)
    function.decorator_list = []
    variables = {
        node.arg if isinstance(node, ast.arg) else node.id
        for node in ast.walk(function)
        if isinstance(node, ast.arg)
        or (isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load))
    }
    cleaner = _Cleaner(variables, lookup)
    cleaner.visit(function)
    while _drop_unused(function):
        pass
    return function


class _Cleaner(ast.NodeTransformer):
    def __init__(self, variables: set[str], lookup: Lookup) -> None:
        self.variables = variables
        self.lookup: Lookup = lambda path: None if path[0] in variables else lookup(path)
        self.in_schema = False

    def visit_FunctionDef(self, node: Any) -> Any:
        outer, self.in_schema = self.in_schema, False
        # A model reads the docstring and the annotations of a tool.
        is_tool = any(dotted(decorator)[-1] == "tool" for decorator in node.decorator_list)
        docstring = node.body[:1] if is_tool and ast.get_docstring(node) else []
        node.returns = None
        for parameter in parameters_of(node):
            parameter.annotation = parameter.annotation if is_tool else None
        for name, default in defaults_of(node).items():
            if is_secret_name(name):
                self.hide(default)
        self.generic_visit(node)
        node.body[:0] = docstring
        self.in_schema = outer
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        outer = self.in_schema
        self.in_schema = bool(node.bases or node.decorator_list)
        is_schema = any(last_name(base) in ("BaseModel", "TypedDict") for base in node.bases)
        docstring = node.body[:1] if is_schema and ast.get_docstring(node) else []
        self.generic_visit(node)
        node.body[:0] = docstring
        self.in_schema = outer
        return node

    def visit_Pass(self, node: ast.Pass) -> None:
        return None

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        if isinstance(node.value, ast.Constant) or is_logging(node.value, self.lookup):
            return None
        return self.generic_visit(node)

    def visit_Return(self, node: ast.Return) -> ast.AST:
        if isinstance(node.value, ast.Constant) and node.value.value is None:
            node.value = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if self.in_schema:
            if node.value is not None and is_secret_name(last_name(node.target)):
                self.hide(node.value)
            return self.generic_visit(node)
        if node.value is None:
            return None
        return self.visit(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        if any(is_secret_name(last_name(target)) for target in node.targets):
            self.hide(node.value)
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        sides = [node.left, *node.comparators]
        names = [last_name(side) or _key_asked_for(side) for side in sides]
        # A bare `token` that is compared with text is a word far more often than a credential.
        secret = any(is_secret_name(name) and name != "token" for name in names)
        if secret and isinstance(node.ops[0], ast.Eq | ast.NotEq):
            for side in sides:
                self.hide(side)
        return self.generic_visit(node)

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        for key, value in zip(node.keys, node.values, strict=True):
            if is_secret_name(text_of(key) or ""):
                self.hide(value)
        return self.generic_visit(node)

    def visit_Set(self, node: ast.Set) -> ast.AST:
        self.generic_visit(node)
        if all(isinstance(item, ast.Constant) for item in node.elts):
            node.elts.sort(key=ast.dump)
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        node.kind = None
        if type(node.value) is str:
            node.value = scrub(node.value)
        elif type(node.value) is bytes:
            node.value = scrub(node.value.decode("latin-1")).encode("latin-1")
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        # Python 3.12 splits the text of an f-string at other places than 3.11 and 3.13 do.
        pieces: list[Any] = []
        for piece in node.values:
            if text_of(piece) is not None and pieces and text_of(pieces[-1]) is not None:
                pieces[-1].value += text_of(piece)
            elif text_of(piece) != "":
                pieces.append(piece)
        node.values = [self.visit(piece) for piece in pieces]
        if all(isinstance(piece, ast.Constant) for piece in node.values):
            return node.values[0] if node.values else ast.Constant("")
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.format_spec, ast.Constant):
            node.format_spec = ast.JoinedStr([node.format_spec])
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        name = last_name(node.func)
        if name == "cast" and len(node.args) == 2 and dotted(node.func)[0] in ("cast", "typing"):
            return self.visit(node.args[1])
        if name in _SECRET_WRAPPERS or is_secret_name(_key_asked_for(node)):
            self.hide(node)
        if name in _RUNS or name == "with_config":
            self._drop_tracing(node, 0 if name == "with_config" else 1)
        callee = self.lookup(dotted(node.func)) if _is_plain(node.func) else None
        names = _parameter_names(callee, node)
        for parameter, argument in zip(names, node.args, strict=False):
            if is_secret_name(parameter):
                self.hide(argument)
        configures = name in ("with_config", "RunnableConfig") or _MODEL_MAKER.fullmatch(name)
        kept = []
        for keyword in node.keywords:
            label = keyword.arg or ""
            if is_secret_name(label):
                self.hide(keyword.value)
            idle = is_secret_name(label) or is_ignored_by_default(label)
            if name == "dict" or label in names:
                idle = False
            if not self._droppable(idle or (configures and OPERATIONAL.fullmatch(label)), keyword):
                kept.append(keyword)
        node.keywords = kept
        unconfigured = name == "with_config" and not node.args and not kept
        if isinstance(node.func, ast.Attribute) and (name == "with_retry" or unconfigured):
            return self.visit(node.func.value)
        _order_arguments(node, names)
        return self.generic_visit(node)

    def _droppable(self, idle: object, node: ast.AST) -> bool:
        """An argument that is computed from the node's input stays, whatever its name."""
        used = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
        return bool(idle) and not (used & self.variables) - {"self", "cls"}

    def _drop_tracing(self, call: ast.Call, position: int) -> None:
        def emptied(config: ast.expr) -> bool:
            if not isinstance(config, ast.Dict):
                return False
            for index in reversed(range(len(config.keys))):
                key = text_of(config.keys[index]) or ""
                idle = key in ("tags", "metadata") or is_ignored_by_default(key)
                if self._droppable(idle, config.values[index]):
                    del config.keys[index], config.values[index]
            return not config.keys

        call.keywords = [k for k in call.keywords if k.arg != "config" or not emptied(k.value)]
        if len(call.args) == position + 1 and emptied(call.args[position]):
            call.args.pop()

    def hide(self, node: ast.AST) -> None:
        """Mask the literals that can become the value of this expression."""
        inner: list[Any] = []
        if isinstance(node, ast.Constant) and type(node.value) in (str, bytes) and node.value:
            node.value = MASK
        elif isinstance(node, ast.Name):
            vars(node)["secret"] = True
        elif isinstance(node, ast.JoinedStr | ast.BoolOp | ast.Dict):
            inner = node.values
        elif isinstance(node, ast.FormattedValue):
            inner = [node.value]
        elif isinstance(node, ast.Tuple | ast.List | ast.Set):
            inner = node.elts
        elif isinstance(node, ast.BinOp):
            inner = [node.left, node.right]
        elif isinstance(node, ast.IfExp):
            inner = [node.body, node.orelse]
        elif isinstance(node, ast.Call):
            inner = [keyword.value for keyword in node.keywords if keyword.arg == "default"]
            if _key_asked_for(node):
                inner += node.args[1:]
            elif last_name(node.func) in (*_SECRET_WRAPPERS, "Field", "b64decode", "str"):
                inner += node.args
            elif isinstance(node.func, ast.Attribute) and node.func.attr in ("encode", "strip"):
                inner.append(node.func.value)
        for child in inner:
            self.hide(child)


def _key_asked_for(node: ast.AST) -> str:
    """`X` in `os.getenv("X", …)` and in `settings.get("X", …)`."""
    if isinstance(node, ast.Call) and last_name(node.func) in ("get", "getenv", "setdefault"):
        return (text_of(node.args[0]) or "") if node.args else ""
    return ""


def _is_plain(node: ast.expr) -> bool:
    while isinstance(node, ast.Attribute):
        node = node.value
    return isinstance(node, ast.Name)


def _parameter_names(callee: object, call: ast.Call) -> tuple[str, ...]:
    if type(callee) is not FunctionType or any(isinstance(a, ast.Starred) for a in call.args):
        return ()
    code = callee.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _order_arguments(call: ast.Call, names: tuple[str, ...]) -> None:
    """Pass by position what the user's function takes by position, so names do not matter."""
    for keyword in call.keywords:
        if keyword.arg in names:
            vars(keyword)["position"] = names.index(keyword.arg)
    movable = sum(not is_pure(keyword.value) for keyword in call.keywords) <= 1
    if movable and last_name(call.func) not in ("dict", "OrderedDict"):
        call.keywords.sort(key=lambda k: (getattr(k, "position", len(names)), k.arg or "~"))


def _drop_unused(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Drop what is left over once logging has gone. Returns whether anything was."""
    nodes = list(ast.walk(function))
    used = Counter(n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is not ast.Store)
    if any(last_name(node) in INTROSPECTS for node in nodes) or used["vars"]:
        return False
    for node in nodes:
        if isinstance(node, ast.Global | ast.Nonlocal):
            used.update(node.names)
        elif isinstance(node, ast.AugAssign):
            used[last_name(node.target)] += 1
        elif isinstance(node, ast.ClassDef):
            used.update(last_name(t) for s in node.body for t in getattr(s, "targets", ()))

    def idle(statement: Any) -> bool:
        if isinstance(statement, ast.Assign):
            unread = all(isinstance(t, ast.Name) and not used[t.id] for t in statement.targets)
            return unread and is_pure(statement.value)
        if isinstance(statement, ast.If | ast.For) and not statement.body and not statement.orelse:
            if isinstance(statement, ast.If):
                return is_pure(statement.test)
            unread = not any(used[last_name(name)] for name in ast.walk(statement.target))
            return unread and is_pure(statement.iter)
        return False

    dropped = False
    for node in nodes:
        if isinstance(node, ast.ExceptHandler) and not used[node.name or ""]:
            node.name = None
        for field in ("body", "orelse", "finalbody"):
            block = getattr(node, field, None)
            if type(block) is list and len(kept := [s for s in block if not idle(s)]) < len(block):
                block[:], dropped = kept, True
    given = function.args
    while len(given.args) > 1 and given.args[-1].arg in _INJECTED and not used[given.args[-1].arg]:
        given.args.pop()
        del given.defaults[-1:]
    return dropped
