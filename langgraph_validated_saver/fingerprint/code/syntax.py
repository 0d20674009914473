"""Small questions about syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from types import FunctionType
from typing import Any, TypeVar

from ..peek import class_attribute, is_a, unwrapped
from .source import FUNCTIONS, Function

Node = TypeVar("Node", bound=ast.AST)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
INTROSPECTS = frozenset({"locals", "eval", "exec", "_getframe", "currentframe"})


def copy_tree(node: Node) -> Node:
    """Several times faster than `copy.deepcopy`."""
    twin = type(node).__new__(type(node))
    for name, value in vars(node).items():
        if isinstance(value, ast.AST):
            value = copy_tree(value)
        elif type(value) is list:
            value = [copy_tree(item) if isinstance(item, ast.AST) else item for item in value]
        setattr(twin, name, value)
    return twin


def dotted(node: ast.AST | None) -> list[str]:
    """`a.b.c` as a list. A call on the way is looked through; any other root is ""."""
    names: list[str] = []
    while isinstance(node, ast.Attribute | ast.Call):
        if isinstance(node, ast.Attribute):
            names.append(node.attr)
        node = node.value if isinstance(node, ast.Attribute) else node.func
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
    while stack:
        yield (node := stack.pop())
        if isinstance(node, ast.comprehension):  # Its target is not a variable of this scope.
            stack += [node.iter, *node.ifs]
        elif not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            stack += reversed(list(ast.iter_child_nodes(node)))


def names_bound(node: ast.AST) -> list[str]:
    """The variables that this one node binds."""
    if isinstance(node, ast.Name):
        return [] if isinstance(node.ctx, ast.Load) else [node.id]
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
    if isinstance(node, ast.alias):
        return []
    name = node.rest if isinstance(node, ast.MatchMapping) else getattr(node, "name", None)
    return [name] if type(name) is str else []


def imports_of(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    """For each name that an import binds: that name, a module, and the path from the module."""
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            yield alias.asname or alias.name, "." * node.level + (node.module or ""), (alias.name,)
        else:
            top = alias.name.partition(".")[0]
            yield alias.asname or top, alias.name if alias.asname else top, ()


def blocks_of(node: ast.AST) -> list[list[ast.stmt]]:
    """The lists of statements directly inside a node."""
    if not isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case):
        return []
    return [b for name in ("body", "orelse", "finalbody") if (b := getattr(node, name, None))]


def introspects(function: ast.AST) -> bool:
    """Whether it can reach its variables without naming them, as with `locals()`."""
    return any(
        last_name(node.func) in INTROSPECTS or (last_name(node.func) == "vars" and not node.args)
        for node in ast.walk(function)
        if isinstance(node, ast.Call)
    )


def parameter_names(callee: Any, call: ast.Call) -> tuple[str, ...]:
    """The parameters that a call's arguments go to, if the callee is a function or a class."""
    is_bound = is_a(callee, type) or dotted(call.func)[:-1] in (["self"], ["cls"])
    function = unwrapped(class_attribute(callee, "__init__") if is_a(callee, type) else callee)
    if type(function) is not FunctionType or any(isinstance(a, ast.Starred) for a in call.args):
        return ()
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return names[1:] if is_bound and names[:1] in (("self",), ("cls",)) else names
