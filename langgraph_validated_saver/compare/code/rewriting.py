"""What a rule is, and how the rules are applied to a function."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .function import Function
from .trees import Block, last_name, nodes_in, nodes_of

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
    may be the node itself, changed. For a statement that may be a list of statements. For a `Block`
    it is that list, and an equal list is as good as None.
    """
    return lambda rewrite: Rule(kinds, rewrite)


def handled_by(statement: Any) -> frozenset[str]:
    """The names of the errors that a `try` or a `with suppress(…)` does not let through."""
    if isinstance(statement, ast.With):
        calls = nodes_of(ast.Call, *statement.items)
        suppressed = [call for call in calls if last_name(call.func) == "suppress"]
        return frozenset(map(last_name, nodes_in(*suppressed)))
    names: set[str] = set()
    for handler in getattr(statement, "handlers", ()):
        match handler:
            case ast.ExceptHandler(body=[*_, ast.Raise(None)]):
                pass
            case ast.ExceptHandler(None):
                names.add("Exception")
            case ast.ExceptHandler(ast.expr() as errors):
                names.update(map(last_name, nodes_in(errors)))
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
            function.recount()


class _Pass:
    """Visits each node once."""

    def __init__(self, rules: dict[type, list[Rewrite]], function: Function) -> None:
        self._rules, self._function = rules, function
        self.has_changed = False

    def visit(self, node: Any) -> Any:
        """Rewrite what is inside the node and then the node. Returns what takes its place."""
        if not isinstance(node, ast.AST):
            return node
        for field, value in ast.iter_fields(node):
            if type(value) is not list:
                setattr(node, field, self.visit(value))
            elif field in _BLOCKS:
                self._visit_block(Block(value, node, field))
            else:
                value[:] = map(self.visit, value)
        for rewrite in self._rules.get(type(node), ()):
            result = rewrite(node, self._function)
            if result is not None:
                self.has_changed = True
                if result is not node:
                    return result
        return node

    def _visit_block(self, block: Block) -> None:
        """Rewrite its list of statements in place."""
        outside = self._function.handled
        if block.field == "body":
            self._function.handled |= handled_by(block.owner)
        visited = []
        for result in map(self.visit, block.statements):
            if type(result) is list:
                visited += result
            else:
                visited.append(result)
        block.statements[:] = visited
        for rewrite in self._rules[Block]:
            result = rewrite(block, self._function) if block.statements else None
            if result not in (None, block.statements):
                self.has_changed = True
                block.statements[:] = result
        self._function.handled = outside
