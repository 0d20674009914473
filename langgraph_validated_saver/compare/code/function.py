"""A function while the rules rewrite it, and the questions that they can ask about it."""

from __future__ import annotations

import ast
import builtins
from collections import Counter, defaultdict
from functools import cached_property
from typing import Any, Protocol

from ...capture.code.syntax import INTROSPECTS, assigned, parameters_of
from ...capture.schema import Fact, Form, Item
from .binding import PUBLIC
from .trees import FUNCTIONS, Outer, item_of, last_name, names_in, nodes_in

_BINDS_ITS_NAME = (
    ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs,
    ast.MatchStar,
)  # fmt: skip


class Program(Protocol):
    """What a function can ask about the other code of its capture."""

    def callee(self, item: Item) -> Function | None:
        """The rewritten function that runs when the item is called, if that is known."""

    def defines(self, name: str) -> bool:
        """Whether the user's code has a function or a method of this name."""

    def has_only_empty(self, name: str) -> bool:
        """Whether the user's code has methods of this name, and the rules have emptied them all."""

    def holds_logger(self, attribute: str) -> bool:
        """Whether the user's code assigns a logger to an attribute of this name."""


class Variables:
    """How the variables of a tree are read and bound."""

    def __init__(self, tree: Any) -> None:
        self.nodes = nodes_in(tree)
        self.reads: Counter[str] = Counter()
        self.bindings: Counter[str] = Counter()
        # Statements such as `n += 1`, each of which is also a read and a binding.
        self.updates: Counter[str] = Counter()
        # What plain assignments and `with` give each variable.
        self.values: dict[str, list[ast.expr]] = defaultdict(list)
        self._lookups: Counter[str] = Counter()
        for node in self.nodes:
            self._note(node)

    def _note(self, node: Any) -> None:
        if isinstance(node, ast.Name):
            counts = self.reads if isinstance(node.ctx, ast.Load) else self.bindings
            counts[node.id] += 1
            self.reads[node.id] += isinstance(node.ctx, ast.Del)
        elif isinstance(node, ast.Subscript | ast.Call | ast.Compare):
            self._lookups[looked_up(node)] += 1
        elif isinstance(node, ast.arg):
            self.bindings[node.arg] += 1
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value and assigned(node):
            self.values[assigned(node)].append(node.value)
        elif isinstance(node, ast.withitem) and isinstance(node.optional_vars, ast.Name):
            self.values[node.optional_vars.id].append(node.context_expr)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            self.reads[node.target.id] += 1
            self.updates[node.target.id] += 1
        elif isinstance(node, _BINDS_ITS_NAME) and node.name:
            self.bindings[node.name] += 1
        elif isinstance(node, ast.MatchMapping) and node.rest:
            self.bindings[node.rest] += 1

    def only_values(self, name: str) -> list[ast.expr]:
        """All that a variable can hold, or nothing if more than plain assignments bind it."""
        values = self.values.get(name, [])
        return values if len(values) == self.bindings[name] else []

    def is_only_looked_up(self, name: str) -> bool:
        """Whether every use of a variable takes one entry from it, as in `state["key"]`."""
        return self.bindings[name] == 1 and self.reads[name] == self._lookups[name]

    @cached_property
    def enclosed(self) -> frozenset[str]:
        """The variables that an inner function or a generator uses, perhaps much later."""
        inner = [one for one in self.nodes[1:] if isinstance(one, (*FUNCTIONS, ast.GeneratorExp))]
        return frozenset(one.id for one in nodes_in(*inner) if isinstance(one, ast.Name))

    @cached_property
    def of_loops(self) -> frozenset[str]:
        """The variables that are used only in the bodies of loops which bind them, not nested."""
        inside: Counter[str] = Counter()
        nested = set()
        for loop in (node for node in self.nodes if isinstance(node, ast.For)):
            own = set(names_in(loop.target))
            inside.update(name for name in names_in(loop.target, *loop.body) if name in own)
            targets = [one.target for one in nodes_in(*loop.body) if isinstance(one, ast.For)]
            nested |= own.intersection(names_in(*targets))
        everywhere = Counter(node.id for node in self.nodes if isinstance(node, ast.Name))
        return frozenset(name for name in inside if inside[name] == everywhere[name]) - nested

    def read_after_errors(self, statement: ast.stmt) -> set[str]:
        """The variables that may be read after an error has ended this statement."""
        found: set[str] = set()
        for inside in self._guarded:
            if statement in inside:
                within = Counter(node.id for node in inside if isinstance(node, ast.Name))
                found.update(n for n in within if within[n] < self.reads[n] + self.bindings[n])
        return found

    @cached_property
    def has_handlers(self) -> bool:
        """Whether the function may catch an error."""
        for node in self.nodes:
            if isinstance(node, ast.ExceptHandler) or last_name(node) == "suppress":
                return True
        return False

    @cached_property
    def _guarded(self) -> list[set[ast.AST]]:
        """The nodes of each block after whose failure the function may go on."""
        blocks = []
        for node in self.nodes:
            if isinstance(node, ast.Try | ast.TryStar | ast.With | ast.AsyncWith):
                blocks.append(node.body)
            if getattr(node, "finalbody", None):
                blocks += [node.orelse, *(handler.body for handler in node.handlers)]
        return [set(nodes_in(*block)) for block in blocks]


def looked_up(node: ast.AST) -> str:
    """`state` in `state["key"]`, in `state.get("key", 0)` and in `"key" in state`."""
    match node:
        case ast.Subscript(ast.Name(name), ast.Constant(str()), ast.Load()):
            return name
        case ast.Call(ast.Attribute(ast.Name(name), "get"), [ast.Constant(str()), *_], []):
            return name
        case ast.Compare(ast.Constant(), [ast.In() | ast.NotIn()], [ast.Name(name)]):
            return name
    return ""


class Function:
    """One captured function. Rules change its `tree`, and ask it about the rest.

    Attributes:
        tree: An `ast.FunctionDef` whose names are bound. See `binding.py`.
        parameters: Their names, without those that are bound already, as `self` is.
        variables: Counted before each pass of the rules.
        handled: The errors that a `try` catches around the node which a rule is looking at. Those
            that a caller catches by name are among them.
        settings: The parameters that were only handed to a library, as a timeout or the like.
        tables: The parameters that only give a library its keywords, as `**options` may.
        is_pure: What `effects.only_computes` has found, once the rules are done.
    """

    def __init__(self, item: Item, tree: Any, program: Program, handled: frozenset[str]) -> None:
        self.item, self.tree, self.program, self.handled = item, tree, program, handled
        self.parameters = [parameter.arg for parameter in parameters_of(tree)][item.bound :]
        self.settings: set[str] = set()
        self.tables: set[str] = set()
        self.is_pure = False
        self.variables = self.variables_as_written = Variables(tree)
        self.annotations = {one.arg: one.annotation for one in parameters_of(tree)}
        self.introspects = any(map(_introspects, self.variables.nodes))

    def recount(self, body: list[ast.stmt]) -> None:
        """Count the variables again, after a rule has made a new body with more uses of one."""
        self.tree.body = body
        self.variables = Variables(self.tree)

    def is_local(self, name: str) -> bool:
        """Whether nothing can reach a variable but by its name in this function."""
        return not name.startswith(PUBLIC) and not self.introspects

    def is_unread(self, node: ast.AST | None) -> bool:
        """Whether it is a local variable that nothing reads."""
        if not isinstance(node, ast.Name):
            return False
        return self.is_local(node.id) and not self.variables.reads[node.id]

    def may_be_described(self, definition: Any) -> bool:
        """Whether a model may be shown an inner function or class, as a tool or a schema."""
        if isinstance(definition, ast.ClassDef):
            return bool(definition.bases or definition.decorator_list)
        if definition is self.tree or not hasattr(definition, "decorator_list"):
            return False
        if definition.decorator_list:
            return True
        calls = [node.func for node in self.variables.nodes if isinstance(node, ast.Call)]
        called = sum(isinstance(one, ast.Name) and one.id == definition.name for one in calls)
        is_handed_on = self.variables.reads[definition.name] > called
        return is_handed_on and ast.get_docstring(definition) is not None

    def library_name(self, node: ast.AST | None) -> str:
        """The dotted name of a builtin or of a library's thing, such as "time.sleep", or ""."""
        if isinstance(node, ast.Attribute):
            holder = self.library_name(node.value)
            return holder and f"{holder}.{node.attr}"
        if not isinstance(node, Outer):
            return ""
        if node.link is None:
            return node.name if hasattr(builtins, node.name) else ""
        return node.link.item.text if Fact.LIBRARY in node.link.item.facts else ""

    def called(self, call: ast.Call) -> str:
        """The last name of what is called. It is "" if that may be the user's own code."""
        if isinstance(call.func, ast.Attribute):
            is_known = bool(self.library_name(call.func))
            return call.func.attr if is_known or not self.program.defines(call.func.attr) else ""
        return self.library_name(call.func).rpartition(".")[2]

    def helper(self, call: ast.Call) -> Function | None:
        """The user's function that is called, if that is known."""
        item = item_of(call.func)
        if item is None or item.target.form is not Form.FUNCTION or Fact.WRITTEN in item.facts:
            return None
        return self.program.callee(item.target)


def _introspects(node: ast.AST) -> bool:
    """Whether it reaches variables without naming them, as `locals()` does."""
    if not isinstance(node, ast.Call):
        return False
    name = last_name(node.func)
    if name in ("eval", "exec"):  # And not the method of a model or of a session.
        return isinstance(node.func, Outer)
    return name in INTROSPECTS or (name == "vars" and not node.args)
