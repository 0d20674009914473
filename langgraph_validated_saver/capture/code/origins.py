"""Find the expressions that gave a variable or an attribute its value."""

from __future__ import annotations

import ast
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..ownership import is_library, package_of
from ..peek import attributes_of
from .references import Step
from .source import FUNCTIONS, SourceText, module_source, source_of_text
from .syntax import Imported, dotted, imports_of, last_name, parameters_of, statements_in, text_of

MAX_DEPTH = 8
_NOTEBOOK_CELLS = 256


class Origin(NamedTuple):
    """An expression, with the module and the function or class in which it stands."""

    expression: ast.expr
    source: SourceText
    namespace: Mapping[str, Any]
    scope: ast.AST | None = None


class Index:
    """The names that a module, class or function binds."""

    def __init__(self, scope: ast.AST) -> None:
        # What is assigned to each variable, and to each `variable.attribute`.
        self.values: dict[str, list[ast.expr]] = defaultdict(list)
        # What later statements put into the container that a variable holds.
        self.changes: dict[str, list[ast.expr]] = defaultdict(list)
        self.imports: dict[str, Imported] = {}
        # The modules from which `*` is imported.
        self.stars: list[str] = []
        self.definitions: dict[str, ast.AST] = {}
        self.returns: list[ast.expr] = []
        # The calls that are statements of their own.
        self.calls: list[ast.Call] = []
        # What the module's functions assign to each global, with the function that does it.
        self.late_values: dict[str, list[tuple[ast.expr, ast.AST]]] = defaultdict(list)
        for node in statements_in(scope):
            self._add(node)
        self.parameters: list[str] = []
        if isinstance(scope, FUNCTIONS):
            self.parameters = [parameter.arg for parameter in parameters_of(scope)]
        self.variables = frozenset([*self.values, *self.parameters])
        if isinstance(scope, ast.Module):
            for function in self.definitions.values():
                self._add_late_values(function)

    def _add_late_values(self, function: Any) -> None:
        """File what a function assigns to the variables that it declares `global`."""
        shared = {name for one in function.body if type(one) is ast.Global for name in one.names}
        if not shared:
            return
        for node in statements_in(function):
            if not isinstance(node, ast.Assign):
                continue
            for target in node.targets:
                for name, value in _pairs(target, node.value):
                    if isinstance(name, ast.Name) and name.id in shared:
                        self.late_values[name.id].append((value, function))

    def _add(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.AugAssign(target, _, value):
                self._assign(target, value)
            case ast.Import() | ast.ImportFrom():
                for imported in imports_of(node):
                    self.imports[imported.name] = imported
                    if imported.name == "*":
                        self.stars.append(imported.module)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                self.definitions[name] = node
            case ast.Return(ast.expr() as value):
                self.returns.append(value)
            case ast.Expr(ast.Call() as call):
                self.calls.append(call)
                self._add_change(call)

    def _add_change(self, call: ast.Call) -> None:
        match dotted(call.func), call.args:
            case [*_, "shuffle"], [ast.Name(name), *_]:
                self.changes[name].append(call)
            case [name, "update"], tables:
                keys: list[ast.expr | None] = [None] * len(tables)
                keys += [ast.Constant(one.arg) if one.arg else None for one in call.keywords]
                values = tables + [keyword.value for keyword in call.keywords]
                self.changes[name].append(ast.Dict(keys, values))
            case [name, "append" | "add" | "extend" | "insert" | "setdefault"], items:
                self.changes[name] += items

    def _assign(self, whole_target: ast.expr, whole_value: ast.expr) -> None:
        for target, value in _pairs(whole_target, whole_value):
            if isinstance(target, ast.Name):
                self.values[target.id].append(value)
            elif isinstance(target, ast.Attribute | ast.Subscript):
                self._assign_member(target, value)

    def _assign_member(self, target: ast.Attribute | ast.Subscript, value: ast.expr) -> None:
        holder, name = last_name(target.value), last_name(target)
        key = target.slice if isinstance(target, ast.Subscript) else ast.Constant(name)
        if name:
            self.values[f"{holder}.{name}"].append(value)
        if isinstance(target.value, ast.Name):
            self.changes[holder].append(ast.Dict([key], [value]))


def _pairs(target: ast.expr, value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each single target of an assignment, with the expression that its value comes from."""
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, value
        return
    values = [value] * len(target.elts)
    if isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts):
        values = value.elts
    for item, given in zip(target.elts, values, strict=True):
        yield from _pairs(item, given)


def index_of(source: SourceText, scope: ast.AST | None = None) -> Index:
    """The index of a module, or of a function or class in it."""
    key = "index", scope
    if key not in source.notes:
        source.notes[key] = Index(scope or source.tree)
    index: Index = source.notes[key]
    return index


def absolute(module: str, namespace: Mapping[str, Any]) -> str:
    """A module's full name, from the name by which the code in `namespace` imports it."""
    try:
        return importlib.util.resolve_name(module, namespace.get("__package__"))
    except (ImportError, TypeError, AttributeError):
        return module.lstrip(".")


def sources_of(namespace: Mapping[str, Any], own: SourceText | None) -> Iterator[SourceText]:
    """The texts that filled a namespace: a module's source, or a notebook's cells, newest first."""
    source, cells = module_source(namespace), namespace.get("_ih")
    if source is not None:
        yield source
    elif type(cells) is list:
        for cell in reversed(cells[-_NOTEBOOK_CELLS:]):
            yield source_of_text(str(cell))
    elif own is not None:
        yield own


class Global(NamedTuple):
    """A global variable, in the module that defines it."""

    name: str
    source: SourceText
    namespace: Mapping[str, Any]


def definition_of(
    name: str, namespace: Mapping[str, Any], own: SourceText | None = None, depth: int = 0
) -> Global | None:
    """Where a global is assigned, with imports from the user's other modules looked through."""
    for source in sources_of(namespace, own):
        index = index_of(source)
        if index.values.get(name) or index.late_values.get(name):
            return Global(name, source, namespace)
        candidates = [Imported(name, star, (name,)) for star in index.stars]
        for imported in [index.imports[name]] if name in index.imports else candidates:
            module = absolute(imported.module, namespace)
            home = attributes_of(sys.modules.get(module))
            is_there = bool(imported.path) and imported.path[0] in home
            if is_there and depth < MAX_DEPTH and is_near(module, namespace):
                return definition_of(imported.path[0], home, None, depth + 1)
    return None


def assignments(
    name: str, namespace: Mapping[str, Any], own: SourceText | None = None
) -> list[Origin]:
    """The expressions that are assigned to a global, or put into it, in its own module."""
    found = definition_of(name, namespace, own)
    if found is None:
        return []
    name, source, namespace = found
    index = index_of(source)
    values = index.values.get(name, []) + index.changes.get(name, [])
    origins = [Origin(value, source, namespace) for value in values]
    late = index.late_values.get(name, [])
    return origins + [Origin(value, source, namespace, function) for value, function in late]


def imported_from(name: str, namespace: Mapping[str, Any], depth: int = 0) -> Imported | None:
    """The module that a global was first imported from, and its name there."""
    source = module_source(namespace)
    if source is None:
        return None
    index = index_of(source)
    imported = index.imports.get(name)
    if imported is None or not imported.path or index.values.get(name):
        return None
    module = absolute(imported.module, namespace)
    if depth < MAX_DEPTH and is_near(module, namespace):
        home = attributes_of(sys.modules.get(module))
        earlier = imported_from(imported.path[0], home, depth + 1)
        if earlier is not None:
            return earlier
    return imported._replace(module=module)


def is_near(module: str, namespace: Mapping[str, Any]) -> bool:
    """Whether a module is the user's, or lies in the same package as the code in `namespace`."""
    return not is_library(module) or package_of(module) == package_of(namespace.get("__name__", ""))


def narrow(origin: Origin, steps: Sequence[Step]) -> Origin:
    """The part of `{"a": x}` or `Settings(a=x)` that the steps select.

    For a dict without the key, that is a tuple of the values that may still supply it.
    """
    node = origin.expression
    for step in steps:
        if isinstance(node, ast.Dict) and (step.kind != "attr" or not hasattr(dict, step.key)):
            pairs = list(zip(map(text_of, node.keys), node.values, strict=True))
            parts = dict(pairs)
            if step.key not in parts:  # It can only come from a `**` or a computed key.
                node = ast.Tuple([value for key, value in pairs if key is None], ast.Load())
                break
        elif isinstance(node, ast.Call) and node.keywords and not node.args:
            parts = {keyword.arg: keyword.value for keyword in node.keywords}
        else:
            break
        if step.key not in parts:
            break
        node = parts[step.key]
    return origin._replace(expression=node)
