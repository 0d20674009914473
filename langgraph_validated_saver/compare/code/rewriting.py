"""What a rule is, and how the rules are applied to a function."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .function import Function, Variables
from .trees import Block, last_name, nodes_in

# One rule can make room for another, so all are applied again until nothing changes.
_MAX_PASSES = 12
_BLOCKS = ("body", "orelse", "finalbody")

Rewrite = Callable[[Any, Function], Any]


class Rule(NamedTuple):
    """A rewrite, with the classes of the nodes that it looks at."""

    kinds: tuple[type, ...]
    rewrite: Rewrite


def rule(*kinds: type) -> Callable[[Rewrite], Rule]:
    """Make a rule of a function `(node, function)` that looks at nodes of these classes.

    It returns None if it does not apply. Otherwise it returns what takes the node's place, which
    may be the node itself, changed. For a statement or a `Block` that may be a list of statements.
    """
    return lambda rewrite: Rule(kinds, rewrite)


def handled_by(statement: Any) -> frozenset[str]:
    """The names of the errors that a `try` or a `with suppress(…)` does not let through."""
    if isinstance(statement, ast.With):
        calls = [one.context_expr for one in statement.items]
        suppressed = [c for c in calls if last_name(getattr(c, "func", None)) == "suppress"]
        return frozenset(map(last_name, nodes_in(*suppressed)))
    names: set[str] = set()
    for handler in getattr(statement, "handlers", ()):
        match handler.body[-1:]:
            case [ast.Raise(None)]:
                continue
        names.update(map(last_name, nodes_in(handler.type)) if handler.type else ["Exception"])
    return frozenset(names)


class Rewriter:
    """Applies rules from the leaves of a tree up. At one node, they go in the order given."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._rules: dict[type, list[Rewrite]] = defaultdict(list)
        for one in rules:
            for kind in one.kinds:
                self._rules[kind].append(one.rewrite)

    def rewrite(self, function: Function) -> None:
        """Change the function's tree until no rule applies."""
        for _ in range(_MAX_PASSES):
            one_pass = _Pass(self._rules, function)
            one_pass.visit(function.tree)
            if not one_pass.has_changed:
                return
            function.variables = Variables(function.tree)


class _Pass:
    """Visits each node once."""

    def __init__(self, rules: dict[type, list[Rewrite]], function: Function) -> None:
        self._rules, self._function = rules, function
        self.has_changed = False

    def visit(self, node: Any) -> Any:
        for field in node._fields:
            value = getattr(node, field, None)
            if type(value) is list and field in _BLOCKS:
                setattr(node, field, self._block(Block(value, node, field)))
            elif type(value) is list:
                value[:] = [self.visit(one) if isinstance(one, ast.AST) else one for one in value]
            elif isinstance(value, ast.AST) and value._fields:
                setattr(node, field, self.visit(value))
        for rewrite in self._rules.get(type(node), ()):
            result = rewrite(node, self._function)
            if result is not None:
                self.has_changed = True
                if result is not node:
                    return result
        return node

    def _block(self, block: Block) -> list[Any]:
        outside = self._function.handled
        if block.field == "body":
            self._function.handled |= handled_by(block.owner)
        results = map(self.visit, block.statements)
        block.statements = [one for new in results for one in (new if type(new) is list else [new])]
        for rewrite in self._rules[Block] if block.statements else ():
            result = rewrite(block, self._function)
            if result is not None:
                self.has_changed = True
                block.statements = result
        self._function.handled = outside
        return block.statements
