"""Resolve the names in a function: its own variables, their aliases, and what lies outside."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from .references import ANY, CALL, CLASS, Chain, Step
from .source import FUNCTIONS
from .syntax import (
    COMPREHENSIONS,
    binders_in,
    imports_of,
    last_name,
    names_bound,
    parameters_of,
    text_of,
)
from .trees import nodes_in

_MAX_ALIAS_DEPTH = 6


class Scope:
    """The variables of one function, class body or comprehension."""

    def __init__(
        self, node: ast.AST, parent: Scope | None, free: frozenset[str], has_walrus: bool = False
    ) -> None:
        self.node, self.parent, self.free = node, parent, free
        self.has_walrus: bool = parent.has_walrus if parent else has_walrus
        self.parameters = (
            [p.arg for p in parameters_of(node)] if isinstance(node, FUNCTIONS) else []
        )
        self.bindings = Counter(self.parameters)
        self._chains: dict[str, Chain] = {}
        self.globals: set[str] = set()
        self.imports: dict[str, Chain] = {}
        self.values: dict[str, list[ast.expr]] = defaultdict(list)
        self.iterables: dict[str, list[ast.expr]] = defaultdict(list)
        if isinstance(node, COMPREHENSIONS):
            for generator in node.generators:
                self._loop(generator.target, generator.iter)
                self.bindings.update(n for t in nodes_in(generator.target) for n in names_bound(t))
            return
        outer: set[str] = set()
        for inner in binders_in(node, has_walrus=self.has_walrus):
            for name in names_bound(inner):
                self.bindings[name] += 1
            if not isinstance(inner, ast.stmt):
                continue
            if isinstance(inner, ast.Global | ast.Nonlocal):
                outer.update(inner.names)
                self.globals.update(inner.names if isinstance(inner, ast.Global) else ())
            elif isinstance(inner, ast.Import | ast.ImportFrom):
                for name, module, path in imports_of(inner):
                    chain = Chain("import", module, tuple(Step("attr", key) for key in path))
                    self.bindings[name] -= self.imports.get(name) == chain
                    self.imports[name] = chain
            elif isinstance(inner, ast.Assign) and isinstance(inner.targets[0], ast.Name):
                self.values[inner.targets[0].id].append(inner.value)
            elif isinstance(inner, ast.For | ast.AsyncFor):
                self._loop(inner.target, inner.iter)
        for name in outer:
            del self.bindings[name]

    def _loop(self, target: ast.expr, iterable: ast.expr) -> None:
        for name in nodes_in(target):
            if isinstance(name, ast.Name):
                self.iterables[name.id].append(iterable)

    def owner(self, name: str) -> Scope | None:
        """The scope whose variable this is, or None for a name from outside the function."""
        scope: Scope | None = self
        while scope is not None and name not in scope.globals:
            if name in scope.bindings and (scope is self or type(scope.node) is not ast.ClassDef):
                return scope
            scope = scope.parent
        return None

    def is_import(self, name: str) -> bool:
        return name in self.imports and self.bindings[name] == 1

    def alias_of(self, name: str, depth: int = 0) -> Chain | None:
        """What a variable stands for, if it is assigned once and from a plain chain."""
        values = self.values.get(name, [])
        once = self.bindings[name] == len(values) == 1 and type(self.node) is not ast.ClassDef
        if not once or depth > _MAX_ALIAS_DEPTH:
            return None
        root, steps, _ = split(values[0])
        if not steps and not isinstance(root, ast.Name):
            return None
        return self.chain(root, depth + 1).then(*steps)

    def chain(self, root: ast.expr, depth: int = 0) -> Chain:
        """Where the root of a chain comes from, with aliases looked through."""
        if type(root) is not ast.Name or depth:
            return self._chain(root, depth)
        if root.id not in self._chains:
            self._chains[root.id] = self._chain(root, depth)
        return self._chains[root.id]

    def _chain(self, root: ast.expr, depth: int) -> Chain:
        if not isinstance(root, ast.Name):
            called = last_name(root.func) if isinstance(root, ast.Call) else ""
            return Chain("super" if called == "super" else "local", called)
        owner = self.owner(root.id)
        if owner is None:
            return Chain("free" if root.id in self.free else "global", root.id)
        if owner.is_import(root.id):
            return owner.imports[root.id]
        if owner.parent is None and root.id in owner.parameters:
            return Chain("param", root.id)
        return owner.alias_of(root.id, depth) or Chain("local", root.id)

    def may_be(self, node: ast.expr, depth: int = 0) -> Iterator[Chain]:
        """Every chain that the expression may stand for. Used to find what a write changes."""
        if depth > _MAX_ALIAS_DEPTH:
            return
        root, steps, _ = split(node)
        for chain in self._roots(root, depth + 1):
            yield chain.then(*steps)

    def _roots(self, root: ast.expr, depth: int) -> Iterator[Chain]:
        if isinstance(root, ast.Name):
            owner = self.owner(root.id)
            if owner and any(_copies(value, root.id) for value in owner.values.get(root.id, ())):
                return
            yield self.chain(root)
            if owner is not None:
                for value in owner.values.get(root.id, ())[:4]:
                    yield from owner.may_be(value, depth)
                for iterable in owner.iterables.get(root.id, ())[:4]:
                    yield from (c.then(ANY) for c in owner.may_be(_looped(iterable), depth))
        elif isinstance(root, ast.Subscript) and not isinstance(root.slice, ast.Slice):
            yield from (chain.then(ANY) for chain in self.may_be(root.value, depth))
        elif isinstance(root, ast.Call):
            if last_name(root.func) == "type" and len(root.args) == 1:
                yield from (chain.then(CLASS) for chain in self.may_be(root.args[0], depth))
            elif isinstance(root.func, ast.Attribute) and root.func.attr in ("get", "setdefault"):
                yield from (chain.then(ANY) for chain in self.may_be(root.func.value, depth))
            else:
                yield from (chain.then(CALL) for chain in self.may_be(root.func, depth))
        elif isinstance(root, ast.IfExp | ast.BoolOp):
            for option in root.values if isinstance(root, ast.BoolOp) else (root.body, root.orelse):
                yield from self.may_be(option, depth)


def _copies(value: ast.expr, name: str) -> bool:
    """Whether `name = value` swaps an object for a copy, as `options = dict(options)` does."""
    if isinstance(value, ast.Call):
        is_new = last_name(value.func) in ("copy", "deepcopy", "dict", "list", "model_copy", "set")
    else:
        is_new = isinstance(value, (ast.BinOp, ast.Dict, ast.List, *COMPREHENSIONS))
    return is_new and any(type(node) is ast.Name and node.id == name for node in nodes_in(value))


def _looped(iterable: ast.expr) -> ast.expr:
    """The container behind `d.items()` or `enumerate(d)`."""
    if isinstance(iterable, ast.Call):
        if isinstance(iterable.func, ast.Attribute) and not iterable.args:
            return iterable.func.value
        if iterable.args:
            return _looped(iterable.args[0])
    return iterable


def _literal(node: ast.AST) -> Any:
    is_key = isinstance(node, ast.Constant) and type(node.value) in (str, int)
    return getattr(node, "value", None) if is_key else None


def split(node: ast.expr) -> tuple[ast.expr, tuple[Step, ...], list[ast.expr]]:
    """An expression as a root, its plain steps, and the defaults given along the way."""
    if type(node) is ast.Name:
        return node, (), []
    steps: list[Step] = []
    defaults: list[ast.expr] = []
    while True:
        if type(node) is ast.Attribute:
            steps.append(Step("attr", node.attr))
            node = node.value
        elif type(node) is ast.Name:
            break
        elif type(node) is ast.Subscript and (key := _literal(node.slice)) is not None:
            steps.append(Step("key", key))
            node = node.value
        elif type(node) is ast.Call and (holder := _asked(node)) is not None:
            steps.append(Step("get", _literal(node.args[0])))
            defaults.append(node.args[1] if len(node.args) > 1 else ast.Constant(None))
            node = holder
        elif type(node) is ast.Call and _is_getattr(node):
            steps.append(Step("attr", text_of(node.args[1])))
            defaults += node.args[2:]
            node = node.args[0]
        elif type(node) is ast.BoolOp and _is_or_empty(node):
            defaults.append(node.values[1])
            node = node.values[0]
        else:
            break
    return node, tuple(steps[::-1]), defaults


def is_chain(node: ast.expr) -> bool:
    return type(node) in (ast.Name, ast.Attribute) or split(node)[0] is not node


def _asked(call: ast.Call) -> ast.expr | None:
    """`table` in `table.get("key")`. `getenv("KEY")` is read like its twin, `environ.get`."""
    if call.keywords or len(call.args) not in (1, 2) or _literal(call.args[0]) is None:
        return None
    if type(call.func) is ast.Attribute and call.func.attr == "get":
        return call.func.value
    return call.func if last_name(call.func) == "getenv" else None


def _is_getattr(call: ast.Call) -> bool:
    named = isinstance(call.func, ast.Name) and call.func.id == "getattr"
    return named and len(call.args) in (2, 3) and text_of(call.args[1]) is not None


def _is_or_empty(node: ast.BoolOp) -> bool:
    last = node.values[-1]
    empty = isinstance(last, ast.Dict) and not last.keys
    return empty and isinstance(node.op, ast.Or) and len(node.values) == 2
