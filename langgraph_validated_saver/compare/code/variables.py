"""How the variables of a function are read and bound."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from functools import cached_property
from typing import Any

from .trees import FUNCTIONS, last_name, names_in, nodes_in, nodes_of


class Variables:
    """Counts for one tree, by the variables' names.

    Attributes:
        nodes: All nodes of the tree, outermost first.
        reads: How often each is read. `del x` reads it too, since it fails if there is none.
        bindings: How often each is bound, in any way.
        updates: Statements such as `n += 1`, each of which is also a read and a binding.
        values: What plain assignments and `with` give each.
    """

    def __init__(self, tree: Any) -> None:
        self.nodes = nodes_in(tree)
        self.reads: Counter[str] = Counter()
        self.bindings: Counter[str] = Counter()
        self.updates: Counter[str] = Counter()
        self.values: dict[str, list[ast.expr]] = defaultdict(list)
        for node in self.nodes:
            self._note(node)
        # A rule may lower `reads` and `bindings` as it goes. These stay as they were counted.
        self._uses = self.reads + self.bindings
        self._other_reads = self.reads - Counter(map(looked_up, self.nodes))

    def _note(self, node: ast.AST) -> None:
        match node:
            case ast.Name(name, ast.Load()):
                self.reads[name] += 1
            case ast.Name(name, ast.Del()):
                self.reads[name] += 1
                self.bindings[name] += 1
            case ast.Name(name) | ast.arg(name) | ast.MatchMapping(rest=str(name)):
                self.bindings[name] += 1
            case ast.Assign([ast.Name(name)], value) | ast.withitem(value, ast.Name(name)):
                self.values[name].append(value)
            case ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                self.values[name].append(value)
            case ast.AugAssign(ast.Name(name)):
                self.reads[name] += 1
                self.updates[name] += 1
            case ast.stmt(name=str(name)) | ast.pattern(name=str(name)):  # type: ignore[misc]
                self.bindings[name] += 1
            case ast.ExceptHandler(name=str(name)):
                self.bindings[name] += 1

    def only_values(self, name: str) -> list[ast.expr]:
        """All that a variable can hold, or nothing if more than plain assignments bind it."""
        values = self.values.get(name, [])
        if len(values) != self.bindings[name]:
            return []
        return values

    def is_only_looked_up(self, name: str) -> bool:
        """Whether it is bound once, and each use takes one entry from it, as in `state["key"]`."""
        return (self.bindings[name], self._other_reads[name]) == (1, 0)

    def is_used_once(self, name: str) -> bool:
        """Whether it is bound once and read once."""
        return self.bindings[name] == self.reads[name] == 1

    @cached_property
    def enclosed(self) -> frozenset[str]:
        """The variables that an inner function or a generator uses, perhaps much later."""
        inner = [one for one in self.nodes[1:] if isinstance(one, (*FUNCTIONS, ast.GeneratorExp))]
        return frozenset(names_in(*inner))

    @cached_property
    def of_loops(self) -> frozenset[str]:
        """The variables that are used only in the bodies of loops which bind them, not nested."""
        inside: Counter[str] = Counter()
        nested: set[str] = set()
        for loop in (node for node in self.nodes if isinstance(node, ast.For)):
            own = set(names_in(loop.target))
            inside.update(name for name in names_in(loop.target, *loop.body) if name in own)
            inner_targets = [inner.target for inner in nodes_of(ast.For, *loop.body)]
            nested |= own.intersection(names_in(*inner_targets))
        everywhere = Counter(node.id for node in self.nodes if isinstance(node, ast.Name))
        return frozenset(name for name in inside if inside[name] == everywhere[name]) - nested

    @cached_property
    def has_handlers(self) -> bool:
        """Whether the function may catch an error."""
        if "suppress" in map(last_name, self.nodes):
            return True
        return ast.ExceptHandler in map(type, self.nodes)

    def is_read_after_errors(self, name: str, statement: ast.stmt) -> bool:
        """Whether a variable may be read after an error has ended this statement."""
        around = (names for nodes, names in self._guarded if statement in nodes)
        return any(names[name] < self._uses[name] for names in around)

    @cached_property
    def _guarded(self) -> list[tuple[set[ast.AST], Counter[str]]]:
        """The nodes and variables of each block after whose failure the function may go on."""
        blocks = []
        for node in self.nodes:
            if isinstance(node, ast.Try | ast.TryStar | ast.With | ast.AsyncWith):
                blocks.append(node.body)
            if getattr(node, "finalbody", None):
                blocks += [node.orelse, *(handler.body for handler in node.handlers)]
        return [(set(nodes_in(*block)), Counter(names_in(*block))) for block in blocks]


def looked_up(node: ast.AST) -> str:
    """`state` in `state["key"]`, in `state.get("key", 0)` and in `"key" in state`. Otherwise ""."""
    match node:
        case ast.Subscript(ast.Name(name), ast.Constant(str()), ast.Load()):
            return name
        case ast.Call(ast.Attribute(ast.Name(name), "get"), [ast.Constant(str()), *_], []):
            return name
        case ast.Compare(ast.Constant(), [ast.In() | ast.NotIn()], [ast.Name(name)]):
            return name
    return ""
