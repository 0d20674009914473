"""Small questions about syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from ..peek import class_attribute, is_a, unwrapped
from .source import CLAUSES, DEFINITIONS, FUNCTIONS, Function
from .trees import children

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_NAMED = DEFINITIONS | {ast.ExceptHandler, ast.MatchAs, ast.MatchStar}
BINDERS = _NAMED | {ast.Name, ast.Import, ast.ImportFrom, ast.MatchMapping}
_COMPOUND = DEFINITIONS | {
    *(ast.Module, ast.If, ast.For, ast.AsyncFor, ast.While, ast.With, ast.AsyncWith),
    *(ast.Try, ast.TryStar, ast.ExceptHandler, ast.Match, ast.match_case),
}
_CLOSED = frozenset({*FUNCTIONS, ast.ClassDef, ast.Name, ast.Constant})
_ONLY_READ = frozenset(
    {*ast.expr.__subclasses__(), ast.Expr, ast.Return, ast.Raise}
    - {ast.Name, ast.Tuple, ast.List, ast.Starred}
)
INTROSPECTS = frozenset({"locals", "eval", "exec", "_getframe", "currentframe"})


def dotted(node: ast.AST | None) -> list[str]:
    """`a.b.c` as a list. A call on the way is looked through; any other root is ""."""
    names: list[str] = []
    while True:
        if type(node) is ast.Attribute:
            names.append(node.attr)
            node = node.value
        elif type(node) is ast.Call:
            node = node.func
        else:
            break
    return [node.id if isinstance(node, ast.Name) else "", *reversed(names)]


def last_name(node: ast.AST | None) -> str:
    """The name that an expression ends in: `b` for `a.b`, `a["b"]` and `b`."""
    if type(node) is ast.Name:
        return node.id
    if type(node) is ast.Attribute:
        return node.attr
    return (text_of(node.slice) or "") if type(node) is ast.Subscript else ""


def text_of(node: ast.AST | None) -> str | None:
    return node.value if type(node) is ast.Constant and type(node.value) is str else None


def assigned(statement: Any) -> str:
    """The variable, if the statement assigns to just one."""
    if type(statement) is not ast.Assign or len(statement.targets) != 1:
        return ""
    return last_name(statement.targets[0]) if type(statement.targets[0]) is ast.Name else ""


def is_plain_if(statement: Any) -> bool:
    return type(statement) is ast.If and not statement.orelse


def parameters_of(function: Function) -> list[ast.arg]:
    given = function.args
    listed = (*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg)
    return [parameter for parameter in listed if parameter is not None]


def defaults_of(function: Function) -> dict[str, ast.expr]:
    given = function.args
    if not given.defaults and not given.kw_defaults:
        return {}
    pairs: list[tuple[ast.arg, Any]] = [
        *zip(reversed(given.posonlyargs + given.args), reversed(given.defaults), strict=False),
        *zip(given.kwonlyargs, given.kw_defaults, strict=True),
    ]
    return {parameter.arg: default for parameter, default in pairs if default is not None}


def binders_in(scope: ast.AST, *, has_walrus: bool) -> Iterator[ast.AST]:
    """The nodes that may bind a variable of a class or function, in the order of the source."""
    body: Any = getattr(scope, "body", [])
    stack: list[Any] = body[::-1] if type(body) is list else [body]
    while stack:
        cls = type(node := stack.pop())
        if cls in _ONLY_READ and not has_walrus:
            continue
        yield node
        if cls is ast.comprehension:  # Its target is not a variable of this scope.
            stack += [node.iter, *node.ifs]
        elif cls not in _CLOSED:
            stack += reversed(children(node))


def names_bound(node: Any) -> list[str]:
    """The variables that this one node binds."""
    cls = type(node)
    if cls is ast.Name:
        return [] if type(node.ctx) is ast.Load else [node.id]
    if cls is ast.Import or cls is ast.ImportFrom:
        return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
    name = node.rest if cls is ast.MatchMapping else node.name if cls in _NAMED else None
    return [name] if name else []


def imports_of(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    """For each name that an import binds: that name, a module, and the path from the module."""
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            yield alias.asname or alias.name, "." * node.level + (node.module or ""), (alias.name,)
        else:
            top = alias.name.partition(".")[0]
            yield alias.asname or top, alias.name if alias.asname else top, ()


def statements_in(scope: ast.AST, *, nested: bool = False) -> list[Any]:
    """Statements and clauses in the order of the source. Inner definitions only if `nested`."""
    found, stack = [], [s for block in blocks_of(scope) for s in block][::-1]
    while stack:
        found.append(node := stack.pop())
        if type(node) in _COMPOUND and (nested or type(node) not in DEFINITIONS):
            for name in reversed(CLAUSES):
                stack += getattr(node, name, ())[::-1]
    return found


def blocks_in(function: ast.AST) -> list[tuple[Any, list[Any]]]:
    """Every list of statements, after the node that it is in. Outer ones come first."""
    nodes = [function, *statements_in(function, nested=True)]
    return [(node, block) for node in nodes if type(node) in _COMPOUND for block in blocks_of(node)]


def blocks_of(node: ast.AST) -> list[list[ast.stmt]]:
    """The lists of statements directly inside a node."""
    if type(node) not in _COMPOUND:
        return []
    return [b for name in ("body", "orelse", "finalbody") if (b := getattr(node, name, None))]


def introspects(nodes: list[Any]) -> bool:
    """Whether code can reach its variables without naming them, as with `locals()`."""
    called = [(last_name(node.func), node) for node in nodes if type(node) is ast.Call]
    return any(name in INTROSPECTS or (name == "vars" and not call.args) for name, call in called)


def parameter_names(callee: Any, call: ast.Call) -> tuple[str, ...]:
    """The parameters that a call's arguments go to, if the callee is a function or a class."""
    if type(callee) is not FunctionType and not callable(callee):
        return ()
    is_bound = is_a(callee, type) or dotted(call.func)[:-1] in (["self"], ["cls"])
    function = unwrapped(class_attribute(callee, "__init__") if is_a(callee, type) else callee)
    if type(function) is not FunctionType or any(isinstance(a, ast.Starred) for a in call.args):
        return ()
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return names[1:] if is_bound and names[:1] in (("self",), ("cls",)) else names
