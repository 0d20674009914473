"""Small questions about syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from ..peek import class_attribute, is_a, unwrapped
from .source import FUNCTIONS, Function
from .trees import children

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_DEFINITIONS = frozenset({ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef})
_NAMED = _DEFINITIONS | {ast.ExceptHandler, ast.MatchAs, ast.MatchStar}
_COMPOUND = _DEFINITIONS | {
    *(ast.Module, ast.If, ast.For, ast.AsyncFor, ast.While, ast.With, ast.AsyncWith),
    *(ast.Try, ast.TryStar, ast.ExceptHandler, ast.Match, ast.match_case),
}
_CLAUSES = ("body", "handlers", "cases", "orelse", "finalbody")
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
    if isinstance(node, ast.Subscript):
        return text_of(node.slice) or ""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def text_of(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and type(node.value) is str else None


def parameters_of(function: Function) -> list[ast.arg]:
    given = function.args
    listed = (*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg)
    return [parameter for parameter in listed if parameter is not None]


def defaults_of(function: Function) -> dict[str, ast.expr]:
    given = function.args
    pairs: list[tuple[ast.arg, Any]] = [
        *zip(reversed(given.posonlyargs + given.args), reversed(given.defaults), strict=False),
        *zip(given.kwonlyargs, given.kw_defaults, strict=True),
    ]
    return {parameter.arg: default for parameter, default in pairs if default is not None}


def in_scope(scope: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a module, class or function, without the insides of nested definitions."""
    body: Any = getattr(scope, "body", [])
    stack: list[Any] = body[::-1] if type(body) is list else [body]
    skipped = {*FUNCTIONS, ast.ClassDef, ast.Name, ast.Constant}
    while stack:
        yield (node := stack.pop())
        if type(node) is ast.comprehension:  # Its target is not a variable of this scope.
            stack += [node.iter, *node.ifs]
        elif type(node) not in skipped:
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
        if type(node) in _COMPOUND and (nested or type(node) not in _DEFINITIONS):
            clauses = (getattr(node, name, ()) for name in _CLAUSES)
            stack += reversed([inner for clause in clauses for inner in clause])
    return found


def blocks_of(node: ast.AST) -> list[list[ast.stmt]]:
    """The lists of statements directly inside a node."""
    if type(node) not in _COMPOUND:
        return []
    return [b for name in ("body", "orelse", "finalbody") if (b := getattr(node, name, None))]


def introspects(nodes: list[Any]) -> bool:
    """Whether code can reach its variables without naming them, as with `locals()`."""
    return any(
        last_name(node.func) in INTROSPECTS or (last_name(node.func) == "vars" and not node.args)
        for node in nodes
        if type(node) is ast.Call
    )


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
