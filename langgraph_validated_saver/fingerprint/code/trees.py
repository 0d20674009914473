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
                found += filter(None, value) if type(value) is list else (value,)
    return found


def copy_tree(node: Node) -> Node:
    cls = type(node)
    twin = cls.__new__(cls)
    held = twin.__dict__
    held.update(node.__dict__)
    for name in _FIELDS[cls]:
        if type(value := held.get(name)) is list:
            held[name] = [item and copy_tree(item) for item in value]
        elif value is not None:
            held[name] = copy_tree(value)
    return twin


class Rewriter:
    """Like `ast.NodeTransformer`. A `visit_…` method returns the new node, or None to drop it."""

    _methods: ClassVar[dict[type, Callable[[Any, Any], Any]]]

    def __init_subclass__(cls) -> None:
        own = {name.removeprefix("visit_"): method for name, method in vars(cls).items()}
        cls._methods = {
            getattr(ast, name): own[name] for name in own if f"visit_{name}" in vars(cls)
        }

    def visit(self, node: Any) -> Any:
        if method := self._methods.get(type(node)):
            return method(self, node)
        return self.generic_visit(node) if _FIELDS[type(node)] else node

    def generic_visit(self, node: Node) -> Node:
        held = node.__dict__
        for name in _FIELDS[type(node)]:
            if value := held.get(name):
                if type(value) is not list:
                    held[name] = self.visit(value)
                elif isinstance(value[0], ast.stmt):
                    held[name] = list(filter(None, map(self.visit, value)))
                else:
                    held[name] = [item and self.visit(item) for item in value]
        return node
