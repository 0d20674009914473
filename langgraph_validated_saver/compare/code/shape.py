"""Write a rewritten function in a form that is free of names.

Variables are numbered, and each `Outer` leaves a hole. So `clean(x)` and `helpers.tidy(y)` have one
shape, and only what fills the hole can tell them apart.
"""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

from ...capture.code.references import quoted
from ...capture.code.syntax import parameters_of, text_of
from ...capture.privacy import sha256
from ...capture.schema import Fact, Form
from ...capture.secrets import words
from .effects import can_be_reordered
from .function import Function
from .trees import FUNCTIONS, Link, Linked, Outer, last_name

_UNWRITTEN = words("ctx kind simple type_comment type_params")
_VARIABLE_FIELDS = words("name rest")
# LangGraph and LangChain fill these parameters by their names.
_INJECTED = words("callbacks config previous run_manager runtime store writer")


class Shape(NamedTuple):
    """A function's digest, and what fills its holes, in order."""

    digest: str
    links: tuple[Link, ...]


def shape_of(function: Function, is_entry: bool = False, keeps_names: bool = False) -> Shape:
    """Write a function down.

    Args:
        is_entry: Whether LangGraph calls it. It then may be async or not, and the keys of the
            update that it returns may be in any order.
        keeps_names: Whether each hole holds the name that is written there.
    """
    writer = _Writer(function, is_entry, keeps_names)
    writer.write_function()
    return Shape(sha256("\0".join(writer.tokens)), tuple(writer.links))


class _Writer:
    """Collects the tokens and links of one function."""

    def __init__(self, function: Function, is_entry: bool, keeps_names: bool) -> None:
        self._function, self._is_entry, self._keeps_names = function, is_entry, keeps_names
        self.tokens: list[str] = []
        self.links: list[Link] = []
        self._numbers: dict[str, str] = {}
        self._parameters: dict[str, str] = {}
        self._depth = 0
        self._keywords = {
            node.arg for node in function.variables.nodes if isinstance(node, ast.keyword)
        }

    def write_function(self) -> None:
        """A parameter goes by its position, so one that is not used leaves no trace."""
        tree, parameters = self._function.tree, self._function.parameters
        signature = tree.args
        for index, name in enumerate(parameters):
            is_named = name in _INJECTED and self._is_entry
            self._parameters[name] = name if is_named else f"#{index}"
        if signature.vararg:
            before = len(signature.posonlyargs + signature.args)
            self._parameters[signature.vararg.arg] = f"*{before}"
        if signature.kwarg:  # It holds the keywords that no other parameter takes.
            named = [one.arg for one in signature.args + signature.kwonlyargs]
            self._parameters[signature.kwarg.arg] = f"**{named}"
        if self._function.introspects:
            self.tokens += parameters
        if isinstance(tree, ast.AsyncFunctionDef) and not self._is_entry:
            self.tokens.append("async")
        self._write(tree.body)

    def _variable(self, name: str) -> None:
        if self._function.is_local(name):
            self.tokens.append(self._parameters.get(name) or self._number(name))
        else:
            self.tokens.append(name)

    def _number(self, name: str) -> str:
        return self._numbers.setdefault(name, f"v{len(self._numbers)}")

    def _write(self, node: Any) -> None:
        if isinstance(node, ast.Name):
            self._variable(node.id)
            if isinstance(node, Linked):
                self._link(node.link)
        elif isinstance(node, Outer):
            self._outer(node)
        elif isinstance(node, ast.Constant):
            self.tokens.append(quoted(node.value))
        elif isinstance(node, list):
            self.tokens.append("[")
            for item in node:
                self._write(item)
            self.tokens.append("]")
        elif isinstance(node, ast.arg):
            self._variable(node.arg)
            if node.arg.partition("'")[0] in self._keywords:
                self.tokens.append(node.arg.partition("'")[0])
            self._write(node.annotation)
        elif isinstance(node, ast.AST):
            self._other(node)
        else:
            self.tokens.append(quoted(node))

    def _link(self, link: Link) -> None:
        if not self._keeps_names:
            self.tokens.append("&")
        self.links.append(link)

    def _outer(self, node: Outer) -> None:
        if node.link is None or self._keeps_names:
            self.tokens.append(f"<{node.name}>")
        if node.link is not None:
            self._link(node.link)
            item = node.link.item
            # Two that look alike are still two, if they can change.
            if not self._keeps_names and (Fact.WRITTEN in item.facts or item.form is Form.OPAQUE):
                self._variable(f"<{node.name}>")
        self._write(node.defaults)

    def _other(self, node: ast.AST) -> None:
        is_definition = isinstance(node, (*FUNCTIONS, ast.ClassDef))
        self._depth += is_definition
        self.tokens.append("(Expr" if isinstance(node, ast.Expr) else f"({type(node).__name__}")
        if is_definition and self._function.may_be_described(node):
            names = [one.arg for one in parameters_of(node)] if isinstance(node, FUNCTIONS) else []
            self.tokens += [last_name(ast.Name(one)) for one in (vars(node)["name"], *names)]
        for field in node._fields:
            value = getattr(node, field, None)
            if field in _UNWRITTEN or value is None or value == []:
                continue
            self.tokens.append(field)
            if field in _VARIABLE_FIELDS and isinstance(value, str):
                self._variable(value)
            elif isinstance(node, ast.Return) and self._is_entry and not self._depth:
                self._write(self._sorted_update(value))
            else:
                self._write(value)
        self.tokens.append(")")
        self._depth -= is_definition

    def _sorted_update(self, update: ast.expr) -> ast.expr:
        if not isinstance(update, ast.Dict):
            return update
        names = [text_of(key) or "" for key in update.keys]
        if not all(names) or len(set(names)) < len(names):
            return update
        if not can_be_reordered(update.values, self._function):
            return update
        order = sorted(range(len(names)), key=names.__getitem__)
        return ast.Dict([update.keys[i] for i in order], [update.values[i] for i in order])
