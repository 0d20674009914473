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
from .trees import FUNCTIONS, Link, Linked, Outer, as_written, entries_of

_UNWRITTEN = words("ctx kind simple type_comment type_params")
# The fields in which a definition, a handler or a pattern names the variable that it binds.
_VARIABLE_FIELDS = words("name rest")
# LangGraph fills these parameters by their names.
_INJECTED = words("config previous runtime store writer")


class Shape(NamedTuple):
    """A function without its names."""

    digest: str
    # What fills its holes, in order.
    links: tuple[Link, ...]
    # The position of each parameter that it reads.
    positions: dict[str, int]

    def matches(self, other: Shape) -> bool:
        """Whether they are one. A parameter may be renamed, but may not take another's name.

        That is because a caller which the capture does not show may pass it by keyword.
        """
        moved = [name for name, at in self.positions.items() if other.positions.get(name, at) != at]
        return self.digest == other.digest and not moved


def shape_of(
    function: Function | None, is_entry: bool = False, keeps_names: bool = False
) -> Shape | None:
    """Write a function down. Gives None for none, and for one that is nested too deeply.

    Args:
        is_entry: Whether LangGraph calls it. It then may be async or not, and the keys of the
            update that it returns may be in any order.
        keeps_names: Whether each hole holds the name that is written there.
    """
    if function is None:
        return None
    writer = _Writer(function, is_entry, keeps_names)
    try:
        writer.write_function()
    except RecursionError:
        return None
    reads = function.variables.reads
    positions = {name: at for at, name in enumerate(function.parameters) if reads[name]}
    return Shape(sha256("\0".join(writer.tokens)), tuple(writer.links), positions)


class _Writer:
    """Collects the tokens and links of one function."""

    def __init__(self, function: Function, is_entry: bool, keeps_names: bool) -> None:
        self._function, self._is_entry, self._keeps_names = function, is_entry, keeps_names
        self.tokens: list[str] = []
        self.links: list[Link] = []
        self._parameters = self._tokens_of_parameters()
        self._numbers: dict[str, str] = {}
        nodes = function.variables.nodes
        self._keywords = {node.arg for node in nodes if isinstance(node, ast.keyword)}
        # Whether a `return` at this point gives LangGraph an update.
        self._returns_update = is_entry

    def _tokens_of_parameters(self) -> dict[str, str]:
        """A parameter goes by its position, so one that is not used leaves no trace."""
        signature = self._function.tree.args
        tokens = {name: f"#{index}" for index, name in enumerate(self._function.parameters)}
        if self._is_entry:
            tokens.update({name: name for name in _INJECTED & tokens.keys()})
        if signature.vararg:
            tokens[signature.vararg.arg] = f"*{len(signature.posonlyargs + signature.args)}"
        if signature.kwarg:  # It holds the keywords that no other parameter takes.
            named = [one.arg for one in signature.args + signature.kwonlyargs]
            tokens[signature.kwarg.arg] = f"**{named}"
        return tokens

    def write_function(self) -> None:
        """Write it all."""
        tree = self._function.tree
        if self._function.introspects:
            self.tokens += self._function.parameters
        if not self._is_entry:
            self.tokens.append(type(tree).__name__)
        self._write(tree.body)

    def _write(self, node: Any) -> None:
        match node:
            case Linked():
                self._variable(node.id)
                self._link(node.link)
            case ast.Name(name):
                self._variable(name)
            case Outer():
                self._outer(node)
            case ast.Constant(value):
                self.tokens.append(quoted(value))
            case list():
                self.tokens.append("[")
                for item in node:
                    self._write(item)
                self.tokens.append("]")
            case ast.arg(name, annotation):
                self._variable(name)
                if as_written(name) in self._keywords:
                    self.tokens.append(as_written(name))
                self._write(annotation)
            case ast.Return(ast.Dict() as update) if self._returns_update:
                self._fields(ast.Return(self._sorted(update)))
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda() | ast.ClassDef():
                self._definition(node)
            case ast.Expr(value):  # A `Shown` that has stayed is a statement like any other.
                self._fields(ast.Expr(value))
            case ast.AST():
                self._fields(node)
            case _:
                self.tokens.append(quoted(node))

    def _variable(self, name: str) -> None:
        if not self._function.is_local(name):
            self.tokens.append(name)
        elif name in self._parameters:
            self.tokens.append(self._parameters[name])
        else:
            self.tokens.append(self._numbers.setdefault(name, f"v{len(self._numbers)}"))

    def _link(self, link: Link) -> None:
        self.links.append(link)
        if not self._keeps_names:
            self.tokens.append("&")

    def _outer(self, node: Outer) -> None:
        name = f"<{node.name}>"
        if node.link is not None:
            self._link(node.link)
        if node.link is None or self._keeps_names:
            self.tokens.append(name)
        elif Fact.WRITTEN in node.link.item.facts or node.link.item.form is Form.OPAQUE:
            self._variable(name)  # Two that look alike are still two, if they can change.
        self._write(node.defaults)

    def _definition(self, node: Any) -> None:
        """An inner function or class. A model that is shown one reads the names in it."""
        if self._function.may_be_described(node):
            self.tokens.append(as_written(node.name))
            if isinstance(node, FUNCTIONS):
                self.tokens += [as_written(parameter.arg) for parameter in parameters_of(node)]
        outside, self._returns_update = self._returns_update, False
        self._fields(node)
        self._returns_update = outside

    def _fields(self, node: ast.AST) -> None:
        self.tokens.append(f"({type(node).__name__}")
        for field, value in ast.iter_fields(node):
            # Empty fields are left out, since a later Python has more of them.
            if field in _UNWRITTEN or value in (None, []):
                continue
            self.tokens.append(field)
            if field in _VARIABLE_FIELDS and isinstance(value, str):
                self._variable(value)
            else:
                self._write(value)
        self.tokens.append(")")

    def _sorted(self, update: ast.Dict) -> ast.Dict:
        """The update with its keys in order, if each is a text of its own."""
        by_name = {text_of(key): (key, value) for key, value in entries_of(update)}
        if None in by_name or len(by_name) < len(update.keys):
            return update
        if not can_be_reordered(update.values, self._function):
            return update
        entries = [by_name[name] for name in sorted(by_name, key=str)]
        return ast.Dict([key for key, _ in entries], [value for _, value in entries])
