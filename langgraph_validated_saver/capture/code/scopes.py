"""Resolve the names in a function: its own variables, their aliases, and what lies outside."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..privacy import has_marker
from ..secrets import MASK
from .references import ANY, CALL, CLASS, Chain, Constant, Given, Step, Steps
from .source import FUNCTIONS
from .syntax import (
    COMPREHENSIONS,
    assigned,
    imports_of,
    last_name,
    names_bound,
    parameters_of,
    text_of,
)

_MAX_ALIAS_DEPTH = 6
_MAX_OPTIONS = 4
_CLOSED = (*FUNCTIONS, ast.ClassDef, ast.Name, ast.Constant)
_COPIERS = ("copy", "deepcopy", "dict", "list", "model_copy", "set")


class Scope:
    """The variables of one function, class body or comprehension."""

    def __init__(self, node: ast.AST, parent: Scope | None = None) -> None:
        self.node = node
        self.parent = parent
        self.parameters: list[str] = []
        if isinstance(node, FUNCTIONS):
            self.parameters = [parameter.arg for parameter in parameters_of(node)]
        # How often each variable is bound, and to what.
        self.bindings = Counter(self.parameters)
        self.imports: dict[str, Chain] = {}
        self.values: dict[str, list[ast.expr]] = defaultdict(list)
        self.iterables: dict[str, list[ast.expr]] = defaultdict(list)
        self.globals: set[str] = set()
        self._chains: dict[str, Chain] = {}
        if isinstance(node, COMPREHENSIONS):
            for clause in node.generators:
                self.bindings.update(self._note_loop(clause.target, clause.iter))
        else:
            self._note_body()

    def _note_body(self) -> None:
        shared: set[str] = set()
        for node in _own_nodes(self.node):
            for name in names_bound(node):
                self.bindings[name] += 1
            if isinstance(node, ast.stmt):
                self._note_statement(node, shared)
        for name in shared:
            del self.bindings[name]

    def _note_statement(self, node: ast.stmt, shared: set[str]) -> None:
        if isinstance(node, ast.Global):
            self.globals.update(node.names)
        if isinstance(node, ast.Global | ast.Nonlocal):
            shared.update(node.names)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for name, module, path in imports_of(node):
                chain = Chain("import", module, tuple(Step("attr", key) for key in path))
                if self.imports.get(name) == chain:  # The same import twice is one binding.
                    self.bindings[name] -= 1
                self.imports[name] = chain
        elif isinstance(node, ast.For | ast.AsyncFor):
            self._note_loop(node.target, node.iter)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value and assigned(node):
            self.values[assigned(node)].append(node.value)

    def _note_loop(self, target: ast.expr, iterable: ast.expr) -> list[str]:
        names = [name for node in ast.walk(target) for name in names_bound(node)]
        for name in names:
            self.iterables[name].append(iterable)
        return names

    def owner(self, name: str) -> Scope | None:
        """The scope whose variable this is, or None for a name from outside the function."""
        scope: Scope | None = self
        while scope is not None and name not in scope.globals:
            is_visible = scope is self or type(scope.node) is not ast.ClassDef
            if is_visible and name in scope.bindings:
                return scope
            scope = scope.parent
        return None

    def is_import(self, name: str) -> bool:
        """Whether nothing but one import binds the variable."""
        return name in self.imports and self.bindings[name] == 1

    def only_value(self, name: str) -> ast.expr | None:
        """What a variable is assigned, if that is its only binding."""
        values = self.values.get(name, [])
        if self.bindings[name] == len(values) == 1 and type(self.node) is not ast.ClassDef:
            return values[0]
        return None

    def alias_of(self, name: str, depth: int = 0) -> Chain | None:
        """What a variable stands for, if it is assigned once and from a plain chain."""
        value = self.only_value(name)
        if value is None or depth > _MAX_ALIAS_DEPTH:
            return None
        root, steps, _ = split(value)
        if not steps and not isinstance(root, ast.Name) and not imported_by(root):
            return None
        return self._chain(root, depth + 1).then(*steps)

    def chain_of(self, node: ast.expr) -> Chain:
        """The chain that an expression spells, with aliases looked through."""
        root, steps, _ = split(node)
        if type(root) is not ast.Name:
            return self._chain(root, 0).then(*steps)
        if root.id not in self._chains:
            self._chains[root.id] = self._chain(root, 0)
        return self._chains[root.id].then(*steps)

    def _chain(self, root: ast.expr, depth: int) -> Chain:
        """Where the first name of an expression comes from."""
        if imported_by(root):
            return Chain("import", imported_by(root))
        if isinstance(root, ast.Call):
            called = last_name(root.func)
            return Chain("super" if called == "super" else "local", called)
        if not isinstance(root, ast.Name):
            return Chain("local", "")
        owner = self.owner(root.id)
        if owner is None:
            return Chain("outer", root.id)
        if owner.is_import(root.id):
            return owner.imports[root.id]
        if owner.parent is None and root.id in owner.parameters:
            return Chain("param", root.id)
        return owner.alias_of(root.id, depth) or Chain("local", root.id)

    def given(self, node: ast.expr) -> Given:
        """An argument or a key, if it is a literal or can be looked up outside the function."""
        if isinstance(node, ast.Constant):
            return None if _is_masked(node) else Constant(node.value)
        root, steps, defaults = split(node)
        if defaults or not isinstance(root, ast.Name):
            return None
        owner = self.owner(root.id)
        if owner is not None:
            value = owner.only_value(root.id)
            if isinstance(value, ast.Constant) and not steps:
                return self.given(value)
            if owner.bindings[root.id] != 1 or owner.values.get(root.id):
                return None
        chain = self.chain_of(node)
        return None if chain.scope == "local" else chain

    def may_be(self, node: ast.expr, depth: int = 0) -> Iterator[Chain]:
        """Every chain that the expression may stand for. Used to find what a write changes."""
        if depth <= _MAX_ALIAS_DEPTH:
            root, steps, _ = split(node)
            for chain in self._roots(root, depth + 1):
                yield chain.then(*steps)

    def _roots(self, root: ast.expr, depth: int) -> Iterator[Chain]:
        match root:
            case ast.Name():
                yield from self._values_of(root, depth)
            case ast.Subscript(holder, key) if not isinstance(key, ast.Slice):
                yield from (chain.then(ANY) for chain in self.may_be(holder, depth))
            case ast.Call(ast.Name("type"), [instance]):
                yield from (chain.then(CLASS) for chain in self.may_be(instance, depth))
            case ast.Call(ast.Attribute(holder, "get" | "setdefault")):
                yield from (chain.then(ANY) for chain in self.may_be(holder, depth))
            case ast.Call(function):
                yield from (chain.then(CALL) for chain in self.may_be(function, depth))
            case ast.IfExp(_, first, second):
                yield from self.may_be(first, depth)
                yield from self.may_be(second, depth)
            case ast.BoolOp(_, options):
                for option in options:
                    yield from self.may_be(option, depth)

    def _values_of(self, variable: ast.Name, depth: int) -> Iterator[Chain]:
        owner = self.owner(variable.id)
        if owner is None:
            yield self.chain_of(variable)
            return
        values = owner.values.get(variable.id, [])[:_MAX_OPTIONS]
        if any(_copies(value, variable.id) for value in values):
            return
        yield self.chain_of(variable)
        for value in values:
            yield from owner.may_be(value, depth)
        for iterable in owner.iterables.get(variable.id, [])[:_MAX_OPTIONS]:
            yield from (chain.then(ANY) for chain in owner.may_be(_looped(iterable), depth))


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """The nodes that may bind a variable of a class or function, in the order of the source."""
    body: Any = getattr(scope, "body", [])
    stack: list[ast.AST] = body[::-1] if type(body) is list else [body]
    while stack:
        node = stack.pop()
        yield node
        if isinstance(node, ast.comprehension):  # Its target is not a variable of this scope.
            stack += [node.iter, *node.ifs]
        elif isinstance(node, ast.AnnAssign) and node.value is None:
            continue
        elif not isinstance(node, _CLOSED):
            stack += reversed(list(ast.iter_child_nodes(node)))


def _copies(value: ast.expr, name: str) -> bool:
    """Whether `name = value` swaps an object for a copy, as `options = dict(options)` does."""
    if isinstance(value, ast.Call):
        is_new = last_name(value.func) in _COPIERS
    else:
        is_new = isinstance(value, (ast.BinOp, ast.Dict, ast.List, *COMPREHENSIONS))
    return is_new and any(type(node) is ast.Name and node.id == name for node in ast.walk(value))


def _looped(iterable: ast.expr) -> ast.expr:
    """The container behind `d.items()` or `enumerate(d)`."""
    match iterable:
        case ast.Call(ast.Attribute(container), []):
            return container
        case ast.Call(_, [first, *_]):
            return _looped(first)
    return iterable


def imported_by(node: ast.expr) -> str:
    """`name` in `import_module("name")`, and otherwise ""."""
    match node:
        case ast.Call(function, [ast.Constant(str(name))], []):
            return name if last_name(function) == "import_module" else ""
    return ""


class Split(NamedTuple):
    """An expression as a root, its plain steps, and the defaults given along the way."""

    root: ast.expr
    steps: Steps
    defaults: list[ast.expr]


def split(node: ast.expr) -> Split:
    """Take an expression such as `(a.b or {}).get("c", 0)` apart."""
    steps: list[Step] = []
    defaults: list[ast.expr] = []
    while type(node) is not ast.Name:
        match node:
            case ast.Attribute(holder, name):
                steps.append(Step("attr", name))
            case ast.Subscript(holder, ast.Constant() as key) if _is_key(key):
                steps.append(Step("key", key.value))
            case ast.Call(function, [ast.Constant() as key, *default], []) if _asks(node):
                # `getenv("KEY")` is read like its twin, `environ.get("KEY")`.
                is_method = isinstance(function, ast.Attribute) and function.attr == "get"
                holder = getattr(function, "value") if is_method else function  # noqa: B009
                steps.append(Step("get", key.value))
                defaults += default or [ast.Constant(None)]
            case ast.Call(ast.Name("getattr"), [holder, ast.Constant(str(name)), *default]):
                steps.append(Step("attr", name))
                defaults += default
            case ast.BoolOp(ast.Or(), [holder, ast.Dict([]) as empty]):
                defaults.append(empty)
            case _:
                break
        node = holder
    return Split(node, tuple(steps[::-1]), defaults)


def is_chain(node: ast.expr) -> bool:
    """Whether the expression is a name, or ends in a plain step."""
    if type(node) in (ast.Name, ast.Attribute):
        return True
    return split(node).root is not node or bool(imported_by(node))


def _asks(call: ast.Call) -> bool:
    """Whether it looks up a fixed key, as `x.get("a")` and `getenv("A", "")` do."""
    name = last_name(call.func)
    is_getter = name == "getenv" or (name == "get" and isinstance(call.func, ast.Attribute))
    return is_getter and len(call.args) <= 2 and _is_key(call.args[0])


def _is_key(node: ast.expr) -> bool:
    return type(getattr(node, "value", None)) in (str, int) and not _is_masked(node)


def _is_masked(node: ast.expr) -> bool:
    text = text_of(node) or ""
    return MASK in text or has_marker(text)
