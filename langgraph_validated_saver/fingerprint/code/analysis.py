"""Analyse each code object once."""

from __future__ import annotations

import ast
import contextlib
import weakref
from collections.abc import Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ..ownership import is_library, package_of
from ..peek import MISSING, attributes_of, is_a
from .bytecode import PYTHON, analyse_code, listing
from .cleanup import clean
from .inert import Lookup
from .references import Analysis, sha256
from .shape import analyse_tree
from .source import Source, locate

# By identity, since code objects compare by content and not by file.
_analyses: dict[int, Analysis] = {}


def analyse(function: FunctionType) -> Analysis:
    code = function.__code__
    found = _analyses.get(id(code))
    if found is None:
        found = _analyses[id(code)] = _analyse(code, function.__globals__)
        weakref.finalize(code, _analyses.pop, id(code), None).atexit = False
    return found


def _analyse(code: CodeType, namespace: dict[str, Any]) -> Analysis:
    found = None
    with contextlib.suppress(RecursionError):  # Instructions are flat, however deep the tree.
        if located := locate(code, namespace):
            source, definition, enclosing = located
            tree: Any = definition
            if isinstance(definition, ast.Lambda):
                tree = _function("<lambda>", definition.args, [ast.Return(definition.body)])
            owners = [
                name for name in code.co_qualname.split(".")[:-1] if name.lstrip("_")[:1].isupper()
            ]
            found = analyse_tree(
                clean(tree, _lookup_in(namespace)),
                frozenset(code.co_freevars),
                owners[-1] if owners else "",
            )
            found.source, found.definition, found.enclosing = source, definition, enclosing
    found = found or analyse_code(code)
    found.bytecode = f"{PYTHON} {sha256(listing(code))[:16]}"
    return found


def analyse_fragment(source: Source, node: ast.AST, free: frozenset[str] = frozenset()) -> Analysis:
    """Analyse an expression or a statement as if it were the body of a function."""
    key = "fragment", node
    if key not in source.notes:
        body: Any = ast.Return(node) if isinstance(node, ast.expr) else node
        arguments = ast.arguments([], [], None, [], [], None, [])
        tree = clean(_function("<expression>", arguments, [body]), lambda path: MISSING)
        found = analyse_tree(tree, free)
        found.source = source
        source.notes[key] = found
    analysis: Analysis = source.notes[key]
    return analysis


def _function(name: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    fields: dict[str, Any] = {"decorator_list": [], "returns": None, "type_comment": None}
    return ast.FunctionDef(name=name, args=arguments, body=body, **fields)


def global_named(namespace: Mapping[str, Any], path: list[str]) -> Any:
    """The object behind a dotted name, followed through modules only."""
    value = namespace.get(path[0], MISSING)
    for name in path[1:]:
        value = attributes_of(value).get(name, MISSING) if is_a(value, ModuleType) else MISSING
    return value


def _lookup_in(namespace: Mapping[str, Any]) -> Lookup:
    def lookup(path: list[str]) -> Any:
        value = global_named(namespace, path)
        if type(value) is not FunctionType:
            return value
        # A library may reorder its parameters, and an installed app must look like its source.
        home = str(value.__globals__.get("__name__"))
        here = package_of(home) == package_of(str(namespace.get("__name__")))
        return value if here or not is_library(home, value.__globals__) else MISSING

    return lookup
