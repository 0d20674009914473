"""Telling a variable that the app's start-up has yet to set from one that a release has emptied.

A pipeline imports the app but does not start it, so after `llm = None` at the top of a module and
`global llm` in a lifespan, the model seems to be gone.
"""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .file_names import is_inside
from .report import Change

_EMPTY = ("None", "{}", "[]", "(not set)")
_CONSTRUCTORS = ("__init__", "__post_init__")
_FILLING_METHODS = ("update", "append", "extend", "setdefault")


@dataclass
class _Assigned:
    """What the app's functions assign: globals, attributes, and the items of containers."""

    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    containers: set[str] = field(default_factory=set)

    def add(self, node: ast.AST) -> None:
        match node:
            case ast.Global(names=names):
                self.globals.update(names)
            case ast.Attribute(attr=name, ctx=ast.Store()):
                self.attributes.add(name)
            case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store()):
                self.containers.add(name)
            case ast.Attribute(value=ast.Name(id=name), attr=method) if method in _FILLING_METHODS:
                self.containers.add(name)

    def explains(self, change: Change) -> bool:
        words = re.findall(r"\w+", change.name)
        if not words:
            return False
        if change.after != "None":
            return words[0] in self.containers
        if len(words) == 1:
            return words[0] in self.globals
        return words[-1] in self.globals | self.attributes or words[0] in self.containers


def unset_among(changes: Iterable[Change], folders: Sequence[str]) -> list[Change]:
    """The changes to an empty value that a function of the app, in these folders, would fill."""
    emptied = [change for change in changes if _is_emptied(change)]
    if not emptied:
        return []
    assigned = _Assigned()
    for function in _functions(folders):
        for node in ast.walk(function):
            assigned.add(node)
    return list(filter(assigned.explains, emptied))


def _is_emptied(change: Change) -> bool:
    return bool(change.before) and change.after in _EMPTY


def _functions(folders: Sequence[str]) -> Iterator[ast.AST]:
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or "site-packages" in file:
            continue
        if not any(is_inside(os.path.abspath(file), folder) for folder in folders):
            continue
        try:
            tree = ast.parse(Path(file).read_bytes())
        except (OSError, SyntaxError, ValueError):  # Then its variables count as changed.
            continue
        for node in ast.walk(tree):
            is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
            if is_function and getattr(node, "name", "") not in _CONSTRUCTORS:
                yield node
