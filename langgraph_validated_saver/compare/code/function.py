"""A function while the rules rewrite it, and the questions that they can ask about it."""

from __future__ import annotations

import ast
import builtins
from typing import TYPE_CHECKING, Any

from ...capture.code.syntax import INTROSPECTS, parameters_of
from ...capture.schema import Fact, Item
from .binding import PUBLIC
from .trees import Outer, has_fact, item_of, last_name
from .variables import Variables

if TYPE_CHECKING:
    from ..codebase import Codebase


class Function:
    """One captured function. Rules change its `tree`, and ask it about the rest.

    Attributes:
        item: What it was read from.
        tree: An `ast.FunctionDef` whose names are bound. See `binding.py`.
        codebase: The other code of its capture.
        handled: The errors that a `try` catches around the node which a rule is looking at. Those
            that a caller catches by name are among them.
        parameters: Their names, without those that are bound already, as `self` is.
        annotations: Those of its parameters, as they were written.
        variables: Counted before each pass of the rules.
        variables_as_written: Counted before the first.
        introspects: Whether it can reach its variables without naming them, as with `locals()`.
        settings: The parameters that were only handed to a library, as a timeout or the like.
        tables: The parameters that only give a library its keywords, as `**options` may.
        is_pure: Whether it only computes. That is known once the rules are done.
    """

    def __init__(self, item: Item, tree: Any, codebase: Codebase, handled: frozenset[str]) -> None:
        self.item, self.tree, self.codebase, self.handled = item, tree, codebase, handled
        self.parameters = [parameter.arg for parameter in parameters_of(tree)][item.bound :]
        self.annotations = {one.arg: one.annotation for one in parameters_of(tree)}
        self.variables = self.variables_as_written = Variables(tree)
        self.introspects = any(map(_introspects, self.variables.nodes))
        self.settings: set[str] = set()
        self.tables: set[str] = set()
        self.is_pure = False

    def recount(self) -> None:
        """Count the variables again, as a rule must that gives one more uses than it had."""
        self.variables = Variables(self.tree)

    def is_local(self, name: str) -> bool:
        """Whether it names a variable that nothing can reach but by that name in this function."""
        if self.introspects:
            return False
        return name[:1] not in ("", PUBLIC)

    def is_unread(self, node: ast.AST | None) -> bool:
        """Whether it is a local variable that nothing reads."""
        match node:
            case ast.Name(name) if self.is_local(name):
                return not self.variables.reads[name]
        return False

    def catches(self, *errors: str) -> bool:
        """Whether one of these errors is caught, by its name, around the node at hand."""
        return not self.handled.isdisjoint(errors)

    def may_be_described(self, definition: ast.AST) -> bool:
        """Whether a model may be shown an inner function or class, as a tool or a schema."""
        if isinstance(definition, ast.ClassDef):
            return bool(definition.bases + definition.decorator_list)
        if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
            return False
        if definition is self.tree:
            return False
        if definition.decorator_list:
            return True
        if ast.get_docstring(definition) is None:
            return False
        callees = [node.func for node in self.variables.nodes if isinstance(node, ast.Call)]
        calls = [callee.id for callee in callees if isinstance(callee, ast.Name)]
        return self.variables.reads[definition.name] > calls.count(definition.name)

    def library_name(self, node: ast.AST | None) -> str:
        """The dotted name of a builtin or of a library's thing, such as "time.sleep", or ""."""
        match node:
            case ast.Attribute(holder, name) if self.library_name(holder):
                return f"{self.library_name(holder)}.{name}"
            case Outer(link=None) if hasattr(builtins, node.name):
                return node.name
            case Outer() if has_fact(node, Fact.LIBRARY):
                return item_of(node).text
        return ""

    def called(self, call: ast.Call) -> str:
        """The last name of what is called. It is "" if that may be the user's own code."""
        path = self.library_name(call.func)
        if path:
            return path.rpartition(".")[2]
        match call.func:
            case ast.Attribute(_, method) if not self.codebase.defines(method):
                return method
        return ""

    def helper(self, call: ast.Call) -> Function | None:
        """The user's function that is called, with the rules applied, if that is known."""
        if not isinstance(call.func, Outer):
            return None
        return self.codebase.callee(item_of(call.func))

    def receiver(self, call: ast.Call) -> Function | None:
        """The helper, or the function to which it hands all its arguments, as a decorator does."""
        if not isinstance(call.func, Outer):
            return None
        return self.codebase.receiver(item_of(call.func))


def _introspects(node: ast.AST) -> bool:
    match node:
        case ast.Call(Outer(name="eval" | "exec")) | ast.Call(Outer(name="vars"), []):
            return True
        case ast.Call(callee):  # A model or a session may have a method `eval` or `exec`.
            return last_name(callee) in INTROSPECTS - {"eval", "exec"}
    return False
