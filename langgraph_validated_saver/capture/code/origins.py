"""Find the expressions that gave a variable its value."""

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
from .source import FUNCTIONS, Source, module_source, source_of_text
from .syntax import dotted, imports_of, last_name, parameters_of, statements_in, text_of

MAX_DEPTH = 8


class Origin(NamedTuple):
    """An expression, with the module and the function in which it stands."""

    expression: ast.expr
    source: Source
    namespace: Mapping[str, Any]
    scope: ast.AST | None = None


class Index:
    """The names that a module, class or function binds."""

    def __init__(self, scope: ast.AST) -> None:
        self.values: dict[str, list[ast.expr]] = defaultdict(list)
        self.changes: dict[str, list[ast.expr]] = defaultdict(list)
        self.imports: dict[str, tuple[str, tuple[str, ...]]] = {}
        self.stars: list[str] = []
        self.definitions: dict[str, ast.AST] = {}
        self.returns: list[ast.expr] = []
        for node in statements_in(scope):
            self._add(node)
        given = parameters_of(scope) if isinstance(scope, FUNCTIONS) else []
        self.variables = frozenset([*self.values, *(parameter.arg for parameter in given)])
        if isinstance(scope, ast.Module):  # Globals that a start-up function assigns.
            for function in self.definitions.values():
                shared = [s for s in getattr(function, "body", ()) if isinstance(s, ast.Global)]
                if shared:
                    inner = Index(function)
                    for name in (name for statement in shared for name in statement.names):
                        self.values[name] += inner.values.get(name, [])

    def _add(self, node: ast.AST) -> None:
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._assign(target, node.value)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for name, module, path in imports_of(node):
                self.imports[name] = module, path
                self.stars += [module] if name == "*" else []
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            self.definitions[node.name] = node
        elif isinstance(node, ast.Return) and node.value:
            self.returns.append(node.value)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            self._add_change(node.value)

    def _add_change(self, call: ast.Call) -> None:
        """What a statement puts into a container that a variable holds."""
        *owner, method = dotted(call.func)
        if method == "shuffle" and call.args and isinstance(call.args[0], ast.Name):
            self.changes[call.args[0].id].append(call)
        elif method == "update" and len(owner) == 1:
            keys = [
                *(None for _ in call.args),
                *(k.arg and ast.Constant(k.arg) for k in call.keywords),
            ]
            values = [*call.args, *(keyword.value for keyword in call.keywords)]
            self.changes[owner[0]].append(ast.Dict([key or None for key in keys], values))
        elif method in ("append", "add", "extend") and len(owner) == 1:
            self.changes[owner[0]] += call.args

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            paired = isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts)
            for index, item in enumerate(target.elts):
                self._assign(item, value.elts[index] if paired else value)  # type: ignore[attr-defined]
        elif isinstance(target, ast.Name):
            self.values[target.id].append(value)
        elif isinstance(target, ast.Attribute | ast.Subscript) and last_name(target):
            self.values[f"{last_name(target.value)}.{last_name(target)}"].append(value)
            if isinstance(target.value, ast.Name):
                entry = ast.Dict([ast.Constant(last_name(target))], [value])
                self.changes[target.value.id].append(entry)


def index_of(source: Source, scope: ast.AST | None = None) -> Index:
    key = "index", scope
    if key not in source.notes:
        source.notes[key] = Index(scope or source.tree)
    index: Index = source.notes[key]
    return index


def absolute(module: str, namespace: Mapping[str, Any]) -> str:
    try:
        return importlib.util.resolve_name(module, namespace.get("__package__"))
    except (ImportError, TypeError, AttributeError):
        return module.lstrip(".")


def sources_of(namespace: Mapping[str, Any], own: Source | None) -> Iterator[Source]:
    if source := module_source(namespace):
        yield source
    elif type(cells := namespace.get("_ih")) is list:  # IPython's input history.
        yield from (source_of_text(cell) for cell in cells[:-257:-1] if type(cell) is str)
    elif own is not None:
        yield own


def assignments(
    name: str, namespace: Mapping[str, Any], own: Source | None = None, depth: int = 0
) -> list[Origin]:
    """The expressions assigned to a global, in the module that defines it."""
    for source in sources_of(namespace, own):
        index = index_of(source)
        if index.values.get(name):
            values = index.values[name] + index.changes.get(name, [])
            return [Origin(value, source, namespace) for value in values]
        imported = [index.imports[name]] if name in index.imports else []
        for module, path in imported or [(star, (name,)) for star in index.stars]:
            home = attributes_of(sys.modules.get(module := absolute(module, namespace)))
            if path and path[0] in home and depth < MAX_DEPTH and is_near(module, namespace):
                return assignments(path[0], home, None, depth + 1)
    return []


def imported_from(
    name: str, namespace: Mapping[str, Any], depth: int = 0
) -> tuple[str, str] | None:
    """The module that a global was first imported from, and its name there."""
    source = module_source(namespace)
    index = index_of(source) if source else None
    if index is None or index.values.get(name) or not index.imports.get(name, ("", ()))[1]:
        return None
    module, path = index.imports[name]
    home = attributes_of(sys.modules.get(module := absolute(module, namespace)))
    is_relayed = depth < MAX_DEPTH and is_near(module, namespace)
    return (is_relayed and imported_from(path[0], home, depth + 1)) or (module, path[0])


def is_near(module: str, namespace: Mapping[str, Any]) -> bool:
    return not is_library(module) or package_of(module) == package_of(namespace.get("__name__", ""))


def narrow(origin: Origin, steps: Sequence[Step]) -> Origin:
    """The part of `{"a": x}` or `Settings(a=x)` that the steps select."""
    node = origin.expression
    for step in steps:
        if isinstance(node, ast.Dict) and (step.kind != "attr" or not hasattr(dict, step.key)):
            pairs = list(zip(map(text_of, node.keys), node.values, strict=True))
            parts = dict(pairs)
            if step.key not in parts:  # It can only come from a `**` or a computed key.
                node = ast.Tuple([value for key, value in pairs if key is None], ast.Load())
                break
        elif isinstance(node, ast.Call) and not node.args and node.keywords:
            parts = {keyword.arg: keyword.value for keyword in node.keywords}
        else:
            break
        if step.key not in parts:
            break
        node = parts[step.key]
    return origin._replace(expression=node)
