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
from ...capture.code.syntax import as_function, assigned, imports_of, parameters_of
from ...capture.privacy import replace_markers, sha256
from ...capture.schema import Fact, Form, Item, Reference
from .trees import COMPREHENSIONS, FUNCTIONS, Link, Linked, Outer

# Marks a name that means something outside its scope, such as an attribute of a class.
PUBLIC = "."


def parse(item: Item) -> Any:
    """The item's source as the tree of a function. It raises `SyntaxError` or `RecursionError`."""
    statements = ast.parse(item.text).body
    match statements:
        case [ast.FunctionDef() | ast.AsyncFunctionDef() as function] if item.form is Form.FUNCTION:
            return function
        case [ast.Expr(ast.Lambda(arguments, body))] if item.form is Form.FUNCTION:
            function = as_function(body)
            function.args = arguments
            return function
        case [ast.Expr(value)]:
            return as_function(value)
    function = as_function(ast.Pass())
    function.body = statements
    return function


def literal_of(item: Item) -> ast.Constant | None:
    """The literal that code could hold in place of a name for this value."""
    if Fact.LITERAL not in item.facts or item.portable_digest or item.members:
        return None
    if Fact.WRITTEN in item.facts or Fact.UNSET in item.facts:
        return None
    if Fact.PRIVATE in item.facts:  # Code holds the same marker for a private literal.
        return None if replace_markers(item.text, "") else ast.Constant(item.text)
    if item.digest:  # Prose is shown without quotes.
        return ast.Constant(item.text) if sha256(quoted(item.text)) == item.digest else None
    try:
        read = json.loads if item.text.startswith('"') else ast.literal_eval
        return ast.Constant(read(item.text))
    except (ValueError, SyntaxError):
        return None


class Binder:
    """Binds the names of one function.

    Args:
        item: Holds the references.
        is_ignored: Whether the user has an item left out.
        unloaded: The modules that count by their source, because one side had not imported them.
        writes_literals: Whether a name for a number or a text becomes that literal.
    """

    def __init__(
        self,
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
        self._numbers: dict[Scope, int] = {}

    def bind(self, function: Any) -> None:
        """Rewrite the tree in place."""
        self._top = self._scope = Scope(function)
        self._numbers[self._top] = 0
        # Chains are read from the tree as it was, so nothing is changed until all are known.
        self._changes: list[tuple[ast.AST, str, Any]] = []
        self._field(function, "body")
        for node, field, value in self._changes:
            setattr(node, field, value)

    def _field(self, node: ast.AST, field: str) -> None:
        value = getattr(node, field, None)
        if type(value) is list:
            bound = [self._visit(one) if isinstance(one, ast.AST) else one for one in value]
            self._changes.append((node, field, bound))
        elif isinstance(value, ast.AST) and value._fields:
            self._changes.append((node, field, self._visit(value)))

    def _visit(self, node: Any) -> Any:
        if isinstance(node, ast.Constant):
            return node
        if isinstance(node, ast.expr) and is_chain(node):
            return self._chain(node)
        if isinstance(node, ast.Import | ast.ImportFrom):
            return self._import(node)
        if isinstance(node, ast.Global | ast.Nonlocal) or self._defines_alias(node):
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
        for parameter in parameters_of(node) if isinstance(node, FUNCTIONS) else ():
            self._changes.append((parameter, "arg", self._variable(parameter.arg)))
        self._field(node, "body")
        self._scope = outer

    def _comprehension(self, node: Any) -> None:
        first = node.generators[0]
        self._field(first, "iter")  # It is evaluated outside.
        outer = self._enter(node)
        for clause in node.generators:
            for field in ("target", "ifs") if clause is first else ("target", "iter", "ifs"):
                self._field(clause, field)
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
        return name if owner is self._top else f"{name}'{self._numbers[owner]}"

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
        return (
            ast.Assign([ast.Tuple(targets, ast.Store())], loaded) if targets else ast.Expr(loaded)
        )

    def _chain(self, node: ast.expr) -> ast.expr:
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
            is_outer = imported_by(root) or (chain.scope == "super" and chain.steps)
            return [] if is_outer else None
        owner = self._scope.owner(root.id)
        if owner is None or owner.is_import(root.id):
            return []
        if chain.scope == "param" and root.id == chain.root:
            is_self = root.id in ("self", "cls") and owner.bindings[root.id] == 1
            return [] if is_self and chain.steps and self._resolve(chain) else None
        return self._defaults_of_alias(owner, root.id)

    def _defines_alias(self, node: Any) -> bool:
        name = assigned(node)
        owner = self._scope.owner(name) if name else None
        return owner is not None and self._defaults_of_alias(owner, name) is not None

    def _defaults_of_alias(self, owner: Scope, name: str) -> list[ast.expr] | None:
        """None unless the variable is another name for something outside that does not change."""
        alias, value = owner.alias_of(name), owner.only_value(name)
        if alias is None or value is None or alias.scope == "local":
            return None
        root, _, defaults = split(value)
        if not all(isinstance(default, ast.Constant) for default in defaults):
            return None
        start = alias.plain.steps
        uses = [one for one in self._by_root[alias[:2]] if one.steps[: len(start)] == start]
        for chain in uses:
            item, rest = self._references[chain]
            if Fact.WRITTEN in item.facts or len(chain.steps) - len(rest) < len(start):
                return None
        here, self._scope = self._scope, owner
        inherited = self._defaults_of_outer(root, alias)
        self._scope = here
        return None if inherited is None or not uses else defaults + inherited

    def _resolve(self, chain: Chain) -> tuple[Link, Steps] | None:
        """The link for the longest start of a chain that has one, and the steps that are left."""
        plain = chain.plain
        for length in range(len(chain.steps), -1, -1):
            start = plain._replace(steps=plain.steps[:length])
            if start in self._references:
                item, rest = self._references[start]
                # How far a capture has followed an ignored value depends on the patterns it had.
                taken = 0 if self._is_ignored(item) else max(length - len(rest), 0)
                return Link(start, item), chain.steps[taken:]
        return None

    def _outer(self, chain: Chain, defaults: list[ast.expr]) -> ast.expr:
        link, rest = self._resolve(chain) or (None, chain.steps)
        taken = chain.steps[: len(chain.steps) - len(rest)]
        literal = literal_of(link.item) if link and self._writes_literals else None
        node: ast.expr
        if link and literal and not defaults and not self._is_ignored(link.item):
            node = literal
        else:
            # What `self.name` reaches has been looked up, so the name of a method need not count.
            named = taken[1:] if chain.scope == "param" else taken
            words = tuple(step.key for step in named if type(step.key) is str)
            node = Outer(str(chain._replace(steps=taken)), link, tuple(defaults), words)
        for step in rest:
            node = _with_step(node, step)
        return node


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
