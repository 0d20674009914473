"""The nodes that are added to Python's syntax trees, and small questions about trees."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ...capture.code.references import Chain
from ...capture.schema import Fact, Item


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

_NOTHING = Item()
_LEAVES = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_NEGATIVE: dict[type, type] = {ast.NotIn: ast.In, ast.IsNot: ast.Is, ast.NotEq: ast.Eq}
_OPPOSITE = _NEGATIVE | {positive: negative for negative, positive in _NEGATIVE.items()}


def children(node: ast.AST) -> list[Any]:
    """The nodes directly inside, without operators and contexts, which have no fields."""
    return [child for child in ast.iter_child_nodes(node) if child._fields]


def nodes_in(*roots: ast.AST) -> list[Any]:
    """The nodes and all that lie inside them, outermost first."""
    found = list(roots)
    for node in found:
        if not isinstance(node, ast.Name | ast.Constant):
            found += children(node)
    return found


def names_in(*roots: ast.AST) -> Iterator[str]:
    """The variables that are read or bound, once for each time."""
    return (node.id for node in nodes_of(ast.Name, *roots))


def nodes_of(kind: Any, *roots: ast.AST) -> list[Any]:
    """The nodes of a class, or of a union of classes, at and inside the roots."""
    return [node for node in nodes_in(*roots) if isinstance(node, kind)]


def arguments_of(call: ast.Call) -> list[ast.expr]:
    """The values that a call passes, by position or by keyword."""
    return call.args + [keyword.value for keyword in call.keywords]


def with_keywords(call: ast.Call, keywords: list[ast.keyword]) -> ast.Call | None:
    """The call with other keywords, or None if they are the ones that it has."""
    if keywords == call.keywords:
        return None
    return ast.Call(call.func, call.args, keywords)


def item_of(node: ast.AST | None) -> Item:
    """What the node stands for. It is an empty item unless the capture has resolved the node."""
    match node:
        case Outer(link=Link(item=item)) | Linked(link=Link(item=item)):
            return item
    return _NOTHING


def has_fact(node: ast.AST | None, *facts: Fact) -> bool:
    """Whether the capture knows one of these facts about what the node stands for."""
    return not item_of(node).facts.isdisjoint(facts)


def last_name(node: ast.AST | None) -> str:
    """The name that an expression is written to end in: `b` for `a.b`, `a["b"]` and `b`."""
    match node:
        case ast.Name(name):
            return as_written(name)
        case ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))):
            return name
        case Outer(words=[*_, word]):
            return str(word)
        case Outer():
            return node.name.rpartition(".")[2]
    return ""


def root_of(node: ast.expr) -> ast.expr:
    """`a` in `a.b[c].d`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node


def as_written(variable: str) -> str:
    """A variable's name without the number of its scope."""
    return variable.partition("'")[0]


def is_constant(node: ast.AST | None, value: object) -> bool:
    """Whether it is this literal, and not one that only equals it, as `False` equals `0`."""
    if not isinstance(node, ast.Constant):
        return False
    return (type(node.value), node.value) == (type(value), value)


def are_constants(nodes: Iterable[ast.AST]) -> bool:
    """Whether each is a literal."""
    return all(isinstance(node, ast.Constant) for node in nodes)


def leaves(statements: list[Any]) -> bool:
    """Whether the statements end in `return`, `raise`, `continue` or `break`."""
    return any(isinstance(last, _LEAVES) for last in statements[-1:])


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
    """Replace nodes anywhere inside `root`. They are given by their ids."""
    for node in nodes_in(root):
        replace_children(node, replacements)


def replace_children(node: ast.AST, replacements: dict[int, ast.AST]) -> None:
    """The same for the nodes directly inside."""
    for field, value in ast.iter_fields(node):
        if type(value) is list:
            value[:] = [replacements.get(id(one), one) for one in value]
        elif id(value) in replacements:
            setattr(node, field, replacements[id(value)])


def copied(node: Any) -> Any:
    """A copy of a tree that shares what its links lead to."""
    twin = copy.copy(node)
    for field, value in ast.iter_fields(node):
        if type(value) is list:
            setattr(twin, field, [copied(one) for one in value])
        elif isinstance(value, ast.AST):
            setattr(twin, field, copied(value))
    return twin


def entries_of(table: ast.Dict) -> list[tuple[ast.expr | None, ast.expr]]:
    """The keys and values of a dict as it is written. The key of `**more` is None."""
    return list(zip(table.keys, table.values, strict=True))


def in_order(node: ast.AST) -> list[Any]:
    """The nodes directly inside an expression, in the order in which they are evaluated."""
    if isinstance(node, ast.Dict):
        return [part for entry in entries_of(node) for part in entry if part]
    return children(node)
