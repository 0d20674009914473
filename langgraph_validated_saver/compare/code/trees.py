"""The nodes that are added to Python's syntax trees, and small questions about trees."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...capture.code.references import Chain
from ...capture.schema import Item


class Link(NamedTuple):
    """What a name in code stands for, with the chain under which the capture files it."""

    chain: Chain
    item: Item
    # Whether the value is only handed to a library, which makes its own use of settings in it.
    is_handed_over: bool = False


class Outer(ast.expr):
    """Something from outside the function: a global, a builtin, an import or a member of `self`.

    It takes the place of as much of a chain as the capture has resolved. In `agents.llm.invoke` it
    is `agents.llm`, and `.invoke` stays an `ast.Attribute`.

    Attributes:
        name: As it is written.
        link: None if the capture holds nothing for it, as for a builtin.
        defaults: The defaults given along the chain, as in `LIMITS.get("a", 0)`.
        words: The attributes and keys along the chain.
    """

    _fields = ("defaults",)

    def __init__(
        self,
        name: str = "",
        link: Link | None = None,
        defaults: tuple[ast.expr, ...] = (),
        words: tuple[str, ...] = (),
    ) -> None:
        self.name, self.link, self.defaults, self.words = name, link, list(defaults), words


class Linked(ast.Name):
    """A use of a variable whose value was captured, such as a parameter that has a default."""

    link: Link


class Shown(ast.Expr):
    """What is left of a log line or an unread variable: a value that is thrown away."""


class Block(ast.AST):
    """A list of statements, with the node that holds it and the name of that field."""

    def __init__(self, statements: list[Any], owner: ast.AST, field: str) -> None:
        self.statements, self.owner, self.field = statements, owner, field


FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
LEAVES = (ast.Return, ast.Raise, ast.Continue, ast.Break)

_NEGATIVE: dict[type, type] = {ast.NotIn: ast.In, ast.IsNot: ast.Is, ast.NotEq: ast.Eq}
_OPPOSITE = _NEGATIVE | {positive: negative for negative, positive in _NEGATIVE.items()}


def children(node: ast.AST) -> list[Any]:
    """The nodes directly inside, without operators and contexts."""
    found: list[Any] = []
    for field in node._fields:
        value = getattr(node, field, None)
        if type(value) is list:
            found += [one for one in value if isinstance(one, ast.AST) and one._fields]
        elif isinstance(value, ast.AST) and value._fields:
            found.append(value)
    return found


def nodes_in(*roots: ast.AST) -> list[Any]:
    """The nodes and all that lie inside them, outermost first."""
    found = list(roots)
    for node in found:
        if not isinstance(node, ast.Name | ast.Constant):
            found += children(node)
    return found


def names_in(*roots: ast.AST) -> Iterator[str]:
    """The variables that are read or bound, once for each time."""
    return (node.id for node in nodes_in(*roots) if isinstance(node, ast.Name))


def item_of(node: ast.AST | None) -> Item | None:
    """What the node stands for, if it is an `Outer` that the capture has resolved."""
    if isinstance(node, Outer) and node.link is not None:
        return node.link.item
    return None


def last_name(node: ast.AST | None) -> str:
    """The name that an expression is written to end in: `b` for `a.b`, `a["b"]` and `b`."""
    match node:
        case ast.Name(name):
            return name.partition("'")[0]
        case ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))):
            return name
        case Outer():
            return node.words[-1] if node.words else node.name.rpartition(".")[2]
    return ""


def is_constant(node: ast.AST | None, value: object) -> bool:
    """Whether it is this literal, and not one that only equals it, as `False` equals `0`."""
    if not isinstance(node, ast.Constant):
        return False
    return type(node.value) is type(value) and node.value == value


def leaves(statements: list[Any]) -> bool:
    """Whether the statements end in `return`, `raise`, `continue` or `break`."""
    return bool(statements) and isinstance(statements[-1], LEAVES)


def is_negative(test: ast.expr) -> bool:
    """Whether it is a `not`, a `!=`, a `not in` or an `is not`."""
    match test:
        case ast.UnaryOp(ast.Not()):
            return True
        case ast.Compare(_, [operator]):
            return type(operator) in _NEGATIVE
    return False


def negated(test: ast.expr) -> ast.expr:
    """The opposite of an expression of which only the truth is used."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            return operand
        case ast.Compare(left, [operator], right) if type(operator) in _OPPOSITE:
            return ast.Compare(left, [_OPPOSITE[type(operator)]()], right)
    return ast.UnaryOp(ast.Not(), test)


def replace_nodes(root: ast.AST, replacements: dict[int, ast.AST]) -> None:
    """Replace nodes inside `root`. They are given by their ids."""
    for node in nodes_in(root):
        for field in node._fields:
            value = getattr(node, field, None)
            if type(value) is list:
                value[:] = [replacements.get(id(one), one) for one in value]
            elif isinstance(value, ast.AST) and id(value) in replacements:
                setattr(node, field, replacements[id(value)])
