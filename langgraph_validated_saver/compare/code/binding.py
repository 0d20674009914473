"""Parse a captured function, and tie each name in it to what the capture holds for that name.

Afterwards no rule has to think about scopes. An `ast.Name` is always one of the function's own
variables, and those of an inner scope carry its number, as in `x'2`. All else is an `Outer`.
"""

from __future__ import annotations

import ast
import json
from collections import defaultdict
from collections.abc import Callable, Set
from typing import Any, cast

from ...capture.code.references import Chain, Step, Steps, quoted
from ...capture.code.scopes import Scope, imported_by, is_chain, split
from ...capture.code.syntax import (
    as_function,
    assigned,
    imports_of,
    lambda_as_function,
    parameters_of,
)
from ...capture.privacy import replace_markers, sha256
from ...capture.schema import Fact, Form, Item, Reference
from .trees import COMPREHENSIONS, FUNCTIONS, Link, Linked, Outer, are_constants, item_of

# Marks a name that means something outside its scope, such as an attribute of a class.
PUBLIC = "."


def parse(item: Item) -> Any:
    """The item's source as the tree of a function. It raises `SyntaxError` or `RecursionError`."""
    statements = ast.parse(item.text).body
    match item.form, statements:
        case Form.FUNCTION, [ast.FunctionDef() | ast.AsyncFunctionDef() as definition]:
            return definition
        case Form.FUNCTION, [ast.Expr(ast.Lambda() as definition)]:
            return lambda_as_function(definition)
        case _, [ast.Expr(value)]:
            return as_function(value)
    function = as_function(ast.Pass())
    function.body = statements
    return function


def literal_of(item: Item) -> ast.Constant | None:
    """The literal that code could hold in place of a name for this value."""
    if item.facts & {Fact.LITERAL, Fact.WRITTEN, Fact.UNSET} != {Fact.LITERAL}:
        return None
    if item.portable_digest or item.members:
        return None
    if Fact.PRIVATE in item.facts:
        is_whole = not replace_markers(item.text, "")  # Code then holds the same marker.
    elif item.digest:
        is_whole = sha256(quoted(item.text)) == item.digest  # Prose is shown without quotes.
    else:
        return _read_literal(item.text)
    return ast.Constant(item.text) if is_whole else None


def _read_literal(text: str) -> ast.Constant | None:
    try:
        if text.startswith('"'):
            return ast.Constant(json.loads(text))
        return ast.Constant(ast.literal_eval(text))
    except (ValueError, SyntaxError):
        return None


class Binder:
    """Binds the names of one function.

    Args:
        function: Its tree, from `parse`.
        item: Holds the references.
        is_ignored: Whether the user has an item left out.
        unloaded: The modules that count by their source, because one side had not imported them.
        writes_literals: Whether a name for a number or a text becomes that literal.
    """

    def __init__(
        self,
        function: ast.AST,
        item: Item,
        is_ignored: Callable[[Item], bool],
        unloaded: Set[str],
        writes_literals: bool,
    ) -> None:
        self._references = references_of(item, unloaded)
        self._by_root: dict[tuple[str, str], list[Chain]] = defaultdict(list)
        for chain in self._references:
            self._by_root[chain[:2]].append(chain)
        self._is_ignored, self._writes_literals = is_ignored, writes_literals
        self._top = self._scope = Scope(function)
        self._numbers = {self._top: 0}
        # Chains are read from the tree as it was, so nothing is changed until all are known.
        self._changes: list[tuple[ast.AST, str, Any]] = []

    def bind(self) -> None:
        """Rewrite the tree in place."""
        self._field(self._top.node, "body")
        for node, field, value in self._changes:
            setattr(node, field, value)

    def _field(self, node: ast.AST, field: str) -> None:
        value = getattr(node, field, None)
        if type(value) is list:
            self._changes.append((node, field, list(map(self._visit, value))))
        elif isinstance(value, ast.AST):
            self._changes.append((node, field, self._visit(value)))

    def _visit(self, node: Any) -> Any:
        """What takes the node's place."""
        match node:
            case ast.Constant() | str() | None:
                return node
            case ast.expr() if is_chain(node):
                return self._chain(node)
            case ast.Import() | ast.ImportFrom():
                return self._import(node)
            case ast.Global() | ast.Nonlocal():
                return ast.Pass()
            case ast.Assign() | ast.AnnAssign() if self._defines_alias(node):
                return ast.Pass()
        for field in ("name", "rest"):
            if isinstance(getattr(node, field, None), str):
                self._changes.append((node, field, self._variable(getattr(node, field))))
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            self._definition(node)
        elif isinstance(node, COMPREHENSIONS):
            self._comprehension(node)
        else:
            for field in node._fields:
                self._field(node, field)
        return node

    def _definition(self, node: Any) -> None:
        for field in node._fields:
            if field != "body":
                self._field(node, field)
        outer = self._enter(node)
        if isinstance(node, FUNCTIONS):
            for parameter in parameters_of(node):
                self._changes.append((parameter, "arg", self._variable(parameter.arg)))
        self._field(node, "body")
        self._scope = outer

    def _comprehension(self, node: Any) -> None:
        first = node.generators[0]
        self._field(first, "iter")  # It is evaluated outside.
        outer = self._enter(node)
        for clause in node.generators:
            self._field(clause, "target")
            self._field(clause, "ifs")
        for clause in node.generators[1:]:
            self._field(clause, "iter")
        for field in ("elt", "key", "value"):
            self._field(node, field)
        self._scope = outer

    def _enter(self, node: ast.AST) -> Scope:
        outer, self._scope = self._scope, Scope(node, self._scope)
        self._numbers[self._scope] = len(self._numbers)
        return outer

    def _variable(self, name: str) -> str:
        owner = self._scope.owner(name)
        if owner is None or isinstance(owner.node, ast.ClassDef):
            return PUBLIC + name
        if owner is self._top:
            return name
        return f"{name}'{self._numbers[owner]}"

    def _import(self, node: ast.Import | ast.ImportFrom) -> ast.stmt:
        """An import is an assignment. If nothing else binds its name, each use stands for it."""
        targets: list[ast.expr] = []
        values: list[ast.expr] = []
        for name, module, path in imports_of(node):
            chain = Chain("import", module, tuple(Step("attr", key) for key in path))
            if self._scope.is_import(name):
                values.append(Outer(str(chain)))
            else:
                targets.append(ast.Name(self._variable(name), ast.Store()))
                values.append(self._outer(chain, []))
        loaded = ast.Call(Outer("__import__"), values, [])
        if not targets:
            return ast.Expr(loaded)
        return ast.Assign([ast.Tuple(targets, ast.Store())], loaded)

    def _chain(self, node: ast.expr) -> ast.expr:
        """Bind a name with the plain steps that are taken from it."""
        root, _, defaults = split(node)
        chain = self._scope.chain_of(node)
        context = getattr(node, "ctx", ast.Load())
        if not isinstance(context, ast.Load):
            return self._target(node, chain)
        inherited = self._defaults_of_outer(root, chain)
        if inherited is not None:
            return self._outer(chain, [*map(self._visit, defaults), *inherited])
        if isinstance(root, ast.Name):
            variable = self._use_of_variable(root.id, chain)
            return self._rebuilt(node, root, variable)
        return self._rebuilt(node, root, self._visit(root))

    def _target(self, node: Any, chain: Chain) -> ast.expr:
        """What is assigned to. Nothing is read from it, so only its name counts."""
        if isinstance(node, ast.Name):
            name = self._variable(node.id)
            reference = self._references.get(chain.plain)  # As for `total += 1`.
            if reference is None:
                return ast.Name(name, node.ctx)
            target = Linked(name, node.ctx)
            target.link = Link(chain.plain, reference.item)
            return target
        if chain.plain in self._references:  # `counts.total += 1`
            self._changes.append((node, "value", self._outer(chain, [])))
        else:
            self._field(node, "value")
        return cast(ast.expr, node)

    def _rebuilt(self, node: Any, root: ast.expr, bound: ast.expr) -> ast.expr:
        """A copy of a chain's steps on another root."""
        if node is root:
            return bound
        match node:
            case ast.Attribute(holder, name):
                return ast.Attribute(self._rebuilt(holder, root, bound), name, ast.Load())
            case ast.Subscript(holder, key):
                return ast.Subscript(self._rebuilt(holder, root, bound), key, ast.Load())
            case ast.BoolOp(operator, [holder, empty]):
                return ast.BoolOp(operator, [self._rebuilt(holder, root, bound), empty])
            case ast.Call(ast.Name("getattr"), [holder, *rest]):
                arguments = [self._rebuilt(holder, root, bound), *map(self._visit, rest)]
                return ast.Call(Outer("getattr"), arguments, [])
        callee = self._rebuilt(node.func, root, bound)
        return ast.Call(callee, list(map(self._visit, node.args)), [])

    def _use_of_variable(self, name: str, chain: Chain) -> ast.Name:
        found = self._resolve(chain)
        if found is None:
            return ast.Name(self._variable(name), ast.Load())
        variable = Linked(self._variable(name), ast.Load())
        variable.link = found[0]
        return variable

    def _defaults_of_outer(self, root: ast.expr, chain: Chain) -> list[ast.expr] | None:
        """None unless a chain starts outside. Otherwise the defaults in the aliases on its way."""
        if not isinstance(root, ast.Name):
            is_inherited = chain.scope == "super" and bool(chain.steps)
            return [] if is_inherited or imported_by(root) else None
        owner = self._scope.owner(root.id)
        if owner is None or owner.is_import(root.id):
            return []
        if chain.is_parameter(root.id):
            return [] if self._is_member_of_self(chain) else None
        return self._defaults_of_alias(owner, root.id)

    def _is_member_of_self(self, chain: Chain) -> bool:
        if chain.root not in ("self", "cls") or self._top.bindings[chain.root] != 1:
            return False
        return bool(chain.steps) and self._resolve(chain) is not None

    def _defines_alias(self, statement: ast.stmt) -> bool:
        name = assigned(statement)
        owner = self._scope.owner(name)
        return owner is not None and self._defaults_of_alias(owner, name) is not None

    def _defaults_of_alias(self, owner: Scope, name: str) -> list[ast.expr] | None:
        """None unless the variable is another name for something outside that does not change."""
        alias, value = owner.alias_of(name), owner.only_value(name)
        if alias is None or value is None:
            return None
        root, _, defaults = split(value)
        if not are_constants(defaults) or not self._is_fixed(alias.plain):
            return None
        here, self._scope = self._scope, owner
        inherited = self._defaults_of_outer(root, alias)
        self._scope = here
        if inherited is None:
            return None
        return defaults + inherited

    def _is_fixed(self, alias: Chain) -> bool:
        """Whether the capture has followed each use of a chain to a value that nothing writes."""
        length = len(alias.steps)
        uses = [one for one in self._by_root[alias[:2]] if one.steps[:length] == alias.steps]
        for chain in uses:
            item, rest = self._references[chain]
            if Fact.WRITTEN in item.facts or len(chain.steps) - len(rest) < length:
                return False
        return bool(uses)

    def _resolve(self, chain: Chain) -> tuple[Link, Steps] | None:
        """The link for the longest start of a chain that has one, and the steps that are left."""
        plain = chain.plain
        for length in range(len(chain.steps), -1, -1):
            start = plain._replace(steps=plain.steps[:length])
            if start in self._references:
                item, rest = self._references[start]
                if self._is_ignored(item):  # How far it was followed depends on the patterns.
                    return Link(start, item), chain.steps
                return Link(start, item), chain.steps[max(length - len(rest), 0) :]
        return None

    def _outer(self, chain: Chain, defaults: list[ast.expr]) -> ast.expr:
        """An `Outer` for what the capture has resolved of a chain, and its other steps."""
        link, rest = self._resolve(chain) or (None, chain.steps)
        taken = chain._replace(steps=chain.steps[: len(chain.steps) - len(rest)])
        # What `self.name` reaches has been looked up, so the name of a method need not count.
        named = taken.steps[chain.scope == "param" :]
        words = tuple(step.key for step in named if type(step.key) is str)
        node = self._as_literal(Outer(str(taken), link, tuple(defaults), words))
        for step in rest:
            node = _with_step(node, step)
        return node

    def _as_literal(self, node: Outer) -> ast.expr:
        """The literal that it stands for, if literals are written in and it has one."""
        if not self._writes_literals or node.defaults or self._is_ignored(item_of(node)):
            return node
        return literal_of(item_of(node)) or node


def _with_step(node: ast.expr, step: Step) -> ast.expr:
    if step.kind == "attr":
        return ast.Attribute(node, step.key, ast.Load())
    if step.kind == "get":
        return ast.Call(ast.Attribute(node, "get", ast.Load()), [ast.Constant(step.key)], [])
    return ast.Subscript(node, ast.Constant(step.key), ast.Load())


def references_of(item: Item, unloaded: Set[str]) -> dict[Chain, Reference]:
    """What the item's names stand for. For `unloaded` modules, that is what their source says."""
    found = {chain: to for chain, to in item.references.items() if chain.scope != "unloaded"}
    for chain, reference in item.references.items():
        if chain.scope == "unloaded" and chain.root in unloaded:
            found[chain._replace(scope="import")] = reference
    return found
