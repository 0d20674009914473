"""Find values that differ in every process, from the assignment that made them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

from ..ignore import is_ignored_by_default
from ..peek import attributes_of, unwrapped
from ..secrets import is_secret_name, is_secret_variable
from .analysis import global_named
from .origins import MAX_DEPTH, Origin, assignments, index_of, is_near, narrow, sources_of
from .references import Step
from .source import FUNCTIONS, locate
from .syntax import dotted, last_name, text_of
from .trees import children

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
    """What flows into it: "volatile", "random", "unordered", "location", "secret" or "file"."""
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
        if any(_is_a_set(listed, origin) for listed in _put_in_order(node)):
            yield "unordered"
        if isinstance(node, ast.Call) and last_name(node.func) == "sorted":
            inner = (taints(origin._replace(expression=argument)) for argument in node.args)
            yield from frozenset[str]().union(*inner) - {"unordered"}
            continue
        if is_secret_name(last_name(node)) or (
            isinstance(node, ast.Subscript) and is_secret_variable(last_name(node))
        ):
            yield "secret"
        if last_name(node) == "__file__":
            yield "location"
        elif isinstance(node, ast.Name | ast.Attribute):
            for earlier in _earlier(node, origin):
                yield from taints(earlier)
        stack.extend(children(node))


def _put_in_order(node: ast.AST) -> list[ast.expr]:
    """The expressions whose items this one lists, one after the other."""
    if isinstance(node, ast.Call) and last_name(node.func) in ("list", "tuple", "join", "str"):
        return node.args
    if isinstance(node, ast.ListComp | ast.GeneratorExp):
        return [generator.iter for generator in node.generators]
    return [node.value] if isinstance(node, ast.FormattedValue | ast.Starred) else []


def _is_a_set(node: ast.expr, origin: Origin, depth: int = 0) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_a_set(node.left, origin, depth)
    if isinstance(node, ast.Name | ast.Attribute) and depth < MAX_DEPTH:
        return any(_is_a_set(o.expression, o, depth + 1) for o in _earlier(node, origin))
    is_made = isinstance(node, ast.Call) and last_name(node.func) in ("set", "frozenset")
    return is_made or isinstance(node, ast.Set | ast.SetComp)


def _is_idle(name: str) -> bool:
    return is_ignored_by_default(name) or is_secret_name(name)


def _earlier(node: ast.Name | ast.Attribute, origin: Origin) -> list[Origin]:
    if isinstance(node, ast.Attribute):
        home = attributes_of(global_named(origin.namespace, dotted(node.value)))
        module = home.get("__name__") if "__spec__" in home else None
        near = type(module) is str and is_near(module, origin.namespace)
        return assignments(node.attr, home) if near else []
    if origin.scope is not None:
        if values := index_of(origin.source, origin.scope).values.get(node.id):
            return [origin._replace(expression=value) for value in values]
        if node.id in index_of(origin.source, origin.scope).variables:
            return []
    return assignments(node.id, origin.namespace, origin.source)


def _full_name(path: list[str], origin: Origin) -> str:
    indexes = [index_of(origin.source, origin.scope)]
    indexes += map(index_of, sources_of(origin.namespace, origin.source))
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
    if type(function) is not FunctionType or not is_near(function.__module__, origin.namespace):
        return []
    if (located := locate(function.__code__, function.__globals__)) is None:
        return []
    source, definition, _ = located
    is_lambda = isinstance(definition, ast.Lambda)
    results: Any = [definition.body] if is_lambda else index_of(source, definition).returns
    return [Origin(result, source, function.__globals__, definition) for result in results]
