"""Rules for what is written for readers and type checkers."""

from __future__ import annotations

import ast
import inspect
from typing import Any

from ...capture.code.syntax import parameters_of
from ..code.function import Function
from ..code.rewriting import rule
from ..code.trees import Block, Outer


@rule(Block)
def docstrings(block: Block, function: Function) -> Any:
    """`pass` and a bare literal do nothing, unless it is a docstring that a model may be shown."""
    kept: list[ast.stmt] = []
    for statement in block.statements:
        match statement:
            case ast.Expr(ast.Constant(str(text)) as docstring) if not kept:
                if function.may_be_described(block.owner):
                    docstring.value = inspect.cleandoc(text).strip()
                    kept.append(statement)
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case _:
                kept.append(statement)
    return kept


@rule(Block)
def annotated_variables(block: Block, function: Function) -> Any:
    """`x: T = 1` is `x = 1`, except in a class, where it may be a field."""
    if isinstance(block.owner, ast.ClassDef):
        return None
    kept: list[ast.stmt] = []
    for statement in block.statements:
        if not isinstance(statement, ast.AnnAssign):
            kept.append(statement)
        elif statement.value is not None:
            kept.append(ast.Assign([statement.target], statement.value))
    return kept


@rule(ast.FunctionDef, ast.AsyncFunctionDef)
def signatures(node: Any, function: Function) -> Any:
    """Annotations do nothing, unless a model may be shown the function."""
    annotated = [parameter for parameter in parameters_of(node) if parameter.annotation]
    if not (annotated or node.returns) or function.may_be_described(node):
        return None
    node.returns = None
    for parameter in annotated:
        parameter.annotation = None
    return node


@rule(ast.Call)
def casts(node: ast.Call, function: Function) -> Any:
    """`typing.cast(T, x)` is `x`."""
    if function.library_name(node.func) == "typing.cast" and len(node.args) == 2:
        return node.args[1]
    return None


@rule(ast.Expr)
def imports(node: ast.Expr, function: Function) -> Any:
    """An import counts where its name is used, unless a `try` tests whether it works."""
    match node.value:
        case ast.Call(Outer(name="__import__"), [Outer(link=None), *_]):
            if not function.catches("ImportError", "ModuleNotFoundError"):
                return []
    return None
