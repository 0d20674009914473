"""Walk, copy and rewrite syntax trees, several times faster than `ast` and `copy` do.

A first run waits for this work, so fields that never hold code are not looked at.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from ..words import word_set

Node = TypeVar("Node", bound=ast.AST)

_NO_CODE = word_set(
    """arg asname attr conversion ctx id is_async kind kwd_attrs level module name names op ops rest
    simple type_comment type_ignores type_params"""
)


class _Fields(dict[type, tuple[str, ...]]):
    def __missing__(self, cls: Any) -> tuple[str, ...]:
        names = () if cls in (ast.Constant, ast.MatchSingleton) else cls._fields
        self[cls] = tuple(name for name in names if name not in _NO_CODE)
        return self[cls]


_FIELDS = _Fields()
_NEW = ast.AST.__new__


def children(node: ast.AST) -> list[Any]:
    found: list[Any] = []
    for name in _FIELDS[type(node)]:
        if value := getattr(node, name, None):
            found += filter(None, value) if type(value) is list else (value,)
    return found


def nodes_in(root: ast.AST) -> list[Any]:
    """The node and everything in it, parents first."""
    found: list[Any] = [root]
    for node in found:
        for name in _FIELDS[type(node)]:
            if value := getattr(node, name, None):
                if type(value) is list:
                    found += filter(None, value)
                else:
                    found.append(value)
    return found


def copy_nodes(root: ast.AST) -> list[Any]:
    """A copy of the tree, listed as by `nodes_in`."""
    found: list[Any] = [twin_of(root)]
    for node in found:
        held = node.__dict__
        for name in _FIELDS[type(node)]:
            if type(value := held.get(name)) is list:
                held[name] = value = [item and twin_of(item) for item in value] if value else []
                found += filter(None, value)
            elif value is not None:
                held[name] = value = twin_of(value)
                found.append(value)
    return found


def twin_of(node: Any) -> Any:
    """A copy that shares the node's children."""
    twin = _NEW(type(node))
    twin.__dict__ = node.__dict__.copy()
    return twin


def copy_tree(node: Node) -> Node:
    twin: Node = copy_nodes(node)[0]
    return twin


class Rewriter:
    """Like `ast.NodeTransformer`. A `visit_…` method returns the new node, or None to drop it."""

    _methods: ClassVar[dict[type, Callable[[Any, Any], Any]]]
    # Most nodes are of these types, and are passed over without a call.
    _leaves: ClassVar[set[type]]

    def __init_subclass__(cls) -> None:
        own = {name.removeprefix("visit_"): method for name, method in vars(cls).items()}
        cls._methods = {
            getattr(ast, name): own[name] for name in own if f"visit_{name}" in vars(cls)
        }
        cls._leaves = {ast.Name, ast.Constant, type(None)}.difference(cls._methods)

    def visit(self, node: Any) -> Any:
        return self._methods.get(type(node), _descend)(self, node)

    def generic_visit(self, node: Node) -> Node:
        held, methods, leaves = node.__dict__, self._methods, self._leaves
        for name in _FIELDS[type(node)]:
            value: Any = held.get(name)
            if (cls := type(value)) is not list:
                if cls not in leaves:
                    held[name] = methods.get(cls, _descend)(self, value)
            elif value and isinstance(value[0], ast.stmt):
                held[name] = list(filter(None, map(self.visit, value)))
            else:
                for index, item in enumerate(value):
                    if (cls := type(item)) not in leaves:
                        value[index] = methods.get(cls, _descend)(self, item)
        return node


_descend = Rewriter.generic_visit
