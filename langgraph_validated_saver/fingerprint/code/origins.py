"""Find values that differ in every process, from the assignment that made them."""

from __future__ import annotations

import ast
import importlib.util
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from ..ignore import is_ignored_by_default
from ..ownership import is_library, package_of
from ..peek import attributes_of, unwrapped
from ..secrets import is_secret_name, is_secret_variable
from .analysis import global_named
from .references import Step
from .source import FUNCTIONS, Source, locate, module_source, source_of_text
from .syntax import dotted, imports_of, in_scope, last_name, parameters_of, text_of

# Matched against a call's full name, with the module's imports looked through.
_VOLATILE = re.compile(
    r"time\.(time|monotonic|perf_counter|process_time)(_ns)?|time\.(ctime|asctime|strftime)"
    r"|time\.(localtime|gmtime)|(datetime|pendulum|arrow|pandas|django).*\.(now|utcnow|today)"
    r"|uuid\.uuid[1467]|(random|secrets|numpy\.random|ulid|nanoid|shortuuid|platform)\..*"
    r"|os\.(urandom|getpid|getppid|uname|getlogin|cpu_count)|socket\.get(hostname|fqdn)"
    r"|tempfile\..*|getpass\..*|threading\.get_ident|id|hash"
)
_CLOCK = re.compile(r"time|datetime|pendulum|arrow|pandas|django")
_LOCATION = re.compile(r"os\.getcwd|os\.path\.(abspath|realpath|expanduser)|.*\.(cwd|home|resolve)")
_MAX_DEPTH = 8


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
        self.imports: dict[str, tuple[str, tuple[str, ...]]] = {}
        self.stars: list[str] = []
        self.definitions: dict[str, ast.AST] = {}
        self.returns: list[ast.expr] = []
        for node in in_scope(scope):
            self._add(node)
        given = parameters_of(scope) if isinstance(scope, FUNCTIONS) else []
        self.variables = frozenset([*self.values, *(parameter.arg for parameter in given)])
        if isinstance(scope, ast.Module):  # Globals that a start-up function assigns.
            for function in self.definitions.values():
                shared = [s for s in getattr(function, "body", ()) if isinstance(s, ast.Global)]
                inner = Index(function).values if shared else {}
                for name in (name for statement in shared for name in statement.names):
                    self.values[name] += inner.get(name, [])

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

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            paired = isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts)
            for index, item in enumerate(target.elts):
                self._assign(item, value.elts[index] if paired else value)  # type: ignore[attr-defined]
        elif isinstance(target, ast.Name):
            self.values[target.id].append(value)
        elif isinstance(target, ast.Attribute | ast.Subscript) and last_name(target):
            self.values[f"{last_name(target.value)}.{last_name(target)}"].append(value)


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


def _sources(namespace: Mapping[str, Any], own: Source | None) -> Iterator[Source]:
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
    for source in _sources(namespace, own):
        index = index_of(source)
        if index.values.get(name):
            return [Origin(value, source, namespace) for value in index.values[name]]
        imported = [index.imports[name]] if name in index.imports else []
        for module, path in imported or [(star, (name,)) for star in index.stars]:
            home = attributes_of(sys.modules.get(module := absolute(module, namespace)))
            if path and path[0] in home and depth < _MAX_DEPTH and _is_near(module, namespace):
                return assignments(path[0], home, None, depth + 1)
    return []


def _is_near(module: str, namespace: Mapping[str, Any]) -> bool:
    return not is_library(module) or package_of(module) == package_of(namespace.get("__name__", ""))


def narrow(origin: Origin, steps: Sequence[Step]) -> Origin:
    """The part of `{"a": x}` or `Settings(a=x)` that the steps select."""
    node = origin.expression
    for step in steps:
        if isinstance(node, ast.Dict) and step.kind != "attr":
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


def narrow_through_calls(origin: Origin, steps: Sequence[Step]) -> list[Origin]:
    """Like `narrow`, and also into the dict or the object that the user's function returns."""
    key = "narrowed", origin.expression, tuple(steps)
    if key not in origin.source.notes:
        node = origin.expression
        takes_nothing = isinstance(node, ast.Call) and not node.args and not node.keywords
        results = _results(node, origin) if isinstance(node, ast.Call) and steps else []
        narrowed = [narrow(result, steps) for result in results]
        is_narrower = bool(results) and all(a != b for a, b in zip(narrowed, results, strict=True))
        # Arguments would be lost from an expression inside the function.
        is_usable = is_narrower and (takes_nothing or not any(map(is_unsteady, narrowed)))
        origin.source.notes[key] = narrowed if is_usable else [narrow(origin, steps)]
    found: list[Origin] = origin.source.notes[key]
    return found


def is_unsteady(origin: Origin) -> bool:
    return bool(taints(origin) - {"file"})


def taints(origin: Origin) -> frozenset[str]:
    """Which of "volatile", "random", "location", "secret" and "file" flow into the expression."""
    key = "taints", origin.expression
    notes = origin.source.notes
    if key not in notes:
        notes[key] = frozenset()  # A name that is assigned from itself adds nothing.
        notes[key] = frozenset(_taints(origin))
    found: frozenset[str] = notes[key]
    return found


def _taints(origin: Origin) -> Iterator[str]:
    stack: list[ast.AST] = [origin.expression]
    while stack:
        node = stack.pop()
        if isinstance(node, FUNCTIONS):
            continue
        if isinstance(node, ast.keyword) and node.arg and _is_idle(node.arg):
            continue
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            stack += [value for key, value in pairs if not _is_idle(text_of(key) or "")]
            continue
        if isinstance(node, ast.Call):
            yield from _call_taints(node, origin)
        if is_secret_name(last_name(node)) or (
            isinstance(node, ast.Subscript) and is_secret_variable(last_name(node))
        ):
            yield "secret"
        if last_name(node) == "__file__":
            yield "location"
        elif isinstance(node, ast.Name | ast.Attribute):
            for earlier in _earlier(node, origin):
                yield from taints(earlier)
        stack.extend(ast.iter_child_nodes(node))


def _is_idle(name: str) -> bool:
    return is_ignored_by_default(name) or is_secret_name(name)


def _earlier(node: ast.Name | ast.Attribute, origin: Origin) -> list[Origin]:
    if isinstance(node, ast.Attribute):
        home = attributes_of(global_named(origin.namespace, dotted(node.value)))
        module = home.get("__name__") if "__spec__" in home else None
        near = type(module) is str and _is_near(module, origin.namespace)
        return assignments(node.attr, home) if near else []
    if origin.scope is not None:
        if values := index_of(origin.source, origin.scope).values.get(node.id):
            return [origin._replace(expression=value) for value in values]
        if node.id in index_of(origin.source, origin.scope).variables:
            return []
    return assignments(node.id, origin.namespace, origin.source)


def _full_name(path: list[str], origin: Origin) -> str:
    indexes = [index_of(origin.source, origin.scope)]
    indexes += map(index_of, _sources(origin.namespace, origin.source))
    for index in indexes:
        if path[0] in index.imports:
            module, rest = index.imports[path[0]]
            return ".".join([module, *rest, *path[1:]])
    return ".".join(path) if path[0] not in origin.namespace else ""


def _call_taints(call: ast.Call, origin: Origin) -> Iterator[str]:
    path = dotted(call.func)
    name = _full_name(path, origin)
    if _VOLATILE.fullmatch(name):
        yield from ["volatile"] if _CLOCK.match(name) else ["volatile", "random"]
    elif path[-1] in ("read_text", "read"):
        yield "file"
    elif _LOCATION.fullmatch(name):
        yield "location"
    elif call.args and (asked := text_of(call.args[0])) and " " not in asked:
        yield from ["secret"] if is_secret_variable(asked) else []
    for keyword in call.keywords:
        if keyword.arg == "default_factory":
            factory = keyword.value
            made = factory.body if isinstance(factory, ast.Lambda) else ast.Call(factory, [], [])
            yield from _taints(origin._replace(expression=made))
    for result in _results(call, origin):
        yield from taints(result)


def _results(call: ast.Call, origin: Origin) -> list[Origin]:
    """The expressions that a call to one of the user's functions can return."""
    function = unwrapped(global_named(origin.namespace, dotted(call.func)))
    if type(function) is not FunctionType or not _is_near(function.__module__, origin.namespace):
        return []
    if (located := locate(function.__code__, function.__globals__)) is None:
        return []
    source, definition, _ = located
    is_lambda = isinstance(definition, ast.Lambda)
    results: Any = [definition.body] if is_lambda else index_of(source, definition).returns
    return [Origin(result, source, function.__globals__, definition) for result in results]
