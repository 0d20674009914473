"""Small questions about syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

from .source import CLAUSES, DEFINITIONS, Function

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# With one of these, code can reach its variables without naming them.
INTROSPECTS = frozenset({"locals", "eval", "exec", "_getframe", "currentframe"})

_NAMED = DEFINITIONS | {ast.ExceptHandler, ast.MatchAs, ast.MatchStar}
_BRANCHES = {ast.If, ast.Try, ast.TryStar, ast.ExceptHandler, ast.Match, ast.match_case}
_LOOPS = {ast.For, ast.AsyncFor, ast.While}
_COMPOUND = DEFINITIONS | _BRANCHES | _LOOPS | {ast.Module, ast.With, ast.AsyncWith}


def dotted(node: ast.AST | None) -> list[str]:
    """`a.b.c` as a list. A call on the way is looked through; any other root is ""."""
    names: list[str] = []
    while isinstance(node, ast.Attribute | ast.Call):
        if isinstance(node, ast.Call):
            node = node.func
        else:
            names.append(node.attr)
            node = node.value
    names.append(node.id if isinstance(node, ast.Name) else "")
    return names[::-1]


def last_name(node: ast.AST | None) -> str:
    """The name that an expression ends in: `b` for `a.b`, `a["b"]` and `b`."""
    if type(node) is ast.Name:
        return node.id
    if type(node) is ast.Attribute:
        return node.attr
    if type(node) is ast.Subscript:
        return text_of(node.slice) or ""
    return ""


def text_of(node: ast.AST | None) -> str | None:
    """The value of a string literal, or None for any other node."""
    if type(node) is ast.Constant and type(node.value) is str:
        return node.value
    return None


def key_asked_for(node: ast.AST) -> str:
    """`X` in `os.getenv("X", …)` and in `settings.get("X", …)`."""
    if not isinstance(node, ast.Call) or not node.args:
        return ""
    if last_name(node.func) in ("get", "getenv", "setdefault"):
        return text_of(node.args[0]) or ""
    return ""


def makes_a_logger(node: ast.AST) -> bool:
    """Whether it is a call such as `logging.getLogger(__name__)`."""
    return isinstance(node, ast.Call) and last_name(node.func) in ("getLogger", "get_logger")


def assigned(statement: Any) -> str:
    """The variable, if the statement assigns to just one."""
    match statement:
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name), _, ast.expr()):
            return name
    return ""


def parameters_of(function: Function) -> list[ast.arg]:
    """All parameters, with `*args` and `**kwargs` last."""
    given = function.args
    rest = [parameter for parameter in (given.vararg, given.kwarg) if parameter]
    return given.posonlyargs + given.args + given.kwonlyargs + rest


def defaults_of(function: Function) -> dict[str, ast.expr]:
    """The default of each parameter that has one."""
    given = function.args
    positional = reversed(given.posonlyargs + given.args)
    found = {p.arg: value for p, value in zip(positional, reversed(given.defaults), strict=False)}
    for parameter, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        if default is not None:
            found[parameter.arg] = default
    return found


def names_bound(node: Any) -> list[str]:
    """The variables that this one node binds."""
    cls = type(node)
    if cls is ast.Name and type(node.ctx) is not ast.Load:
        return [node.id]
    if cls is ast.Import or cls is ast.ImportFrom:
        return [imported.name for imported in imports_of(node)]
    if cls is ast.MatchMapping and node.rest:
        return [node.rest]
    if cls in _NAMED and node.name:
        return [node.name]
    return []


class Imported(NamedTuple):
    """A name that an import binds, to a module or to something in it."""

    name: str
    module: str
    path: tuple[str, ...]


def imports_of(node: ast.Import | ast.ImportFrom) -> Iterator[Imported]:
    """What an import statement binds."""
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            yield Imported(alias.asname or alias.name, module, (alias.name,))
        elif alias.asname:
            yield Imported(alias.asname, alias.name, ())
        else:
            package = alias.name.partition(".")[0]
            yield Imported(package, package, ())


def statements_in(scope: ast.AST, *, nested: bool = False) -> list[Any]:
    """Statements and clauses in the order of the source. Inner definitions only if `nested`."""
    found = []
    stack: list[Any] = [statement for block in blocks_of(scope) for statement in block][::-1]
    while stack:
        node = stack.pop()
        found.append(node)
        if type(node) in _COMPOUND and (nested or type(node) not in DEFINITIONS):
            for name in reversed(CLAUSES):
                stack += getattr(node, name, ())[::-1]
    return found


def blocks_of(node: ast.AST) -> list[list[ast.stmt]]:
    """The lists of statements directly inside a node."""
    if type(node) not in _COMPOUND:
        return []
    blocks = (getattr(node, name, None) for name in ("body", "orelse", "finalbody"))
    return [block for block in blocks if block]


def introspects(call: ast.Call) -> bool:
    """Whether the call reaches variables without naming them, as `locals()` does."""
    name = last_name(call.func)
    if name in ("eval", "exec"):  # And not the method of a model or of a session.
        return isinstance(call.func, ast.Name)
    return name in INTROSPECTS or (name == "vars" and not call.args)


def as_function(node: ast.AST) -> ast.FunctionDef:
    """An expression or a statement as the body of a function."""
    name, arguments = "<statement>", ast.arguments([], [], None, [], [], None, [])
    body: Any = ast.Return(node) if isinstance(node, ast.expr) else node
    fields: dict[str, Any] = {"decorator_list": [], "returns": None, "lineno": 0}
    return ast.FunctionDef(name=name, args=arguments, body=[body], **fields)


def lambda_as_function(node: ast.Lambda) -> ast.FunctionDef:
    """The function that does what the lambda does."""
    function = as_function(node.body)
    function.name, function.args = "<lambda>", node.args
    return function
