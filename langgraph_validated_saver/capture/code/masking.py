"""Mask the secrets that are written in a syntax tree, before any of it is stored."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from ..privacy import has_marker, marker
from ..secrets import (
    JSON_TYPES,
    MASK,
    WRAPPERS,
    conceal,
    is_key_under,
    is_private_under,
    is_prose,
    is_secret_name,
    is_secret_variable,
    mask,
)
from .syntax import defaults_of, key_asked_for, last_name, text_of

# Gives the parameters that a call's arguments go to, where the callee is the user's.
ParameterNames = Callable[[ast.Call], tuple[str, ...]]

_GETTER = re.compile(r"_*((get|load|fetch|read)_\w+|(\w+_)?api_key|token|password)")
_SETTERS = ("add_header", "putenv", "setenv", "set", "set_header")


@dataclass
class Masked:
    """What masking a tree found."""

    # The literals that only their position gave away.
    literals: list[str] = field(default_factory=list)
    # The names, attributes and entries whose values are used as credentials.
    expressions: set[ast.AST] = field(default_factory=set)


def mask_secrets(tree: ast.AST, parameters: ParameterNames, is_secret: bool = False) -> Masked:
    """Mask a tree in place. To do it again changes nothing.

    Args:
        is_secret: Whether the whole tree is the value of something with a secret's name.
    """
    masker = _Masker(parameters)
    if is_secret:
        masker.hide(tree)
    assignments = []
    for node in ast.walk(tree):
        masker.visit(node)
        if type(node) is ast.Assign:
            assignments.append(node)
    for assignment in reversed(assignments):  # A literal can reach its use through variables.
        names = {last_name(one) for one in masker.found.expressions if isinstance(one, ast.Name)}
        if any(isinstance(one, ast.Name) and one.id in names for one in assignment.targets):
            masker.hide(assignment.value)
    return masker.found


class _Masker:
    """Looks at one node at a time for a value that is given a secret's name."""

    def __init__(self, parameters: ParameterNames) -> None:
        self.parameters = parameters
        self.found = Masked()

    def visit(self, node: ast.AST) -> None:
        """Mask what this one node gives away. The caller walks the tree."""
        match node:
            case ast.Name() | ast.Load() | ast.Attribute():  # Most nodes, so they come first.
                pass
            case ast.Constant(str(text)):
                node.value = mask(text)
            case ast.Constant(bytes(data)):
                node.value = mask(data.decode("latin-1")).encode("latin-1")
            case ast.Call():
                self.call(node)
            case ast.Assign(targets, value):
                for target in targets:
                    self.assignment(target, value)
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
                self.assignment(target, value)
            case ast.Return(ast.Dict() as update):
                self.update(update)
            case ast.Dict(keys, values):
                for key, value in zip(keys, values, strict=True):
                    self.hide_as(text_of(key) or "", value)
            case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
                self.comparison(left, right)
            case ast.Tuple(items) | ast.List(items):
                self.sequence(items)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                self.function(node)

    def update(self, node: ast.Dict) -> None:
        """What a node returns is its result. So even a text that looks like a key counts there."""
        for key, value in zip(node.keys, node.values, strict=True):
            match key, value:
                case ast.Constant(str(name)), ast.Constant(str(text)) as literal:
                    if is_key_under(name, text) and mask(text) == text:
                        self.found.literals.append(text)
                        literal.value = marker(text)

    def function(self, node: Any) -> None:
        """The defaults of secret parameters, and what a getter such as `get_api_key` returns."""
        for name, default in defaults_of(node).items():
            self.hide_as(name, default)
        name = getattr(node, "name", "")
        if _GETTER.fullmatch(name) and is_secret_name(name):
            for inner in ast.walk(node):
                if isinstance(inner, ast.Return) and inner.value:
                    self.hide(inner.value)

    def assignment(self, target: ast.expr, value: ast.expr) -> None:
        """A value that is assigned to a secret's name."""
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            for name, item in zip(target.elts, value.elts, strict=False):
                self.assignment(name, item)
        else:
            self.hide_as(last_name(target), value)

    def comparison(self, left: ast.expr, right: ast.expr) -> None:
        """A value that is compared with something of a secret's name."""
        for named, other in ((left, right), (right, left)):
            name = last_name(named) or key_asked_for(named)
            # A bare `token` that is compared with text is a word far more often than a credential.
            if name != "token":
                self.hide_as(name, other)

    def sequence(self, items: list[ast.expr]) -> None:
        """A header with its value, or a command's option with its value."""
        for first, second in pairwise(items):
            name = text_of(first) or ""
            is_header = len(items) == 2 and (name == "Authorization" or "-" in name)
            if is_header or name.startswith("--"):
                self.hide_as(name, second)

    def call(self, node: ast.Call) -> None:
        """The arguments that a callee's name, or their own keyword, shows to be secrets."""
        name = last_name(node.func)
        key = key_asked_for(node)
        if name in WRAPPERS:
            self.hide(node, is_certain=True)
        elif is_secret_variable(key):
            self.hide(node)
        elif len(node.args) == 2:
            first, second = node.args
            if key:  # As in `os.getenv("TOKEN", default)`.
                self.hide_as(key, second)
            elif name == "login":
                self.hide(second, is_certain=True)
            elif name in _SETTERS:
                self.hide_as(text_of(first) or "", second)
        if node.args:
            for parameter, argument in zip(self.parameters(node), node.args, strict=False):
                self.hide_as(parameter, argument)
        for keyword in node.keywords:
            self.hide_as(keyword.arg or "", keyword.value)

    def hide_as(self, name: str, node: ast.AST) -> None:
        """Hide the value if it may be a secret under this name."""
        text = text_of(node)
        if text is not None:
            if is_private_under(name, text):
                self.hide(node)
        elif is_secret_name(name) and not _is_json_schema(node):
            self.hide(node)

    def hide(self, node: ast.AST, is_certain: bool = False) -> None:
        """Mask the literals that can become the value of this expression."""
        if isinstance(node, ast.Constant):
            self.hide_literal(node, is_certain)
        elif isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            self.found.expressions.add(node)
        for child in _sources_of(node):
            self.hide(child, is_certain)

    def hide_literal(self, node: ast.Constant, is_certain: bool) -> None:
        """Mask a literal. Unless it is certain to be a credential, it may still count."""
        text = node.value
        if type(text) is bytes:
            text = text.decode("latin-1")
        if type(text) is not str:
            return
        if text.strip() in ("", "Bearer", "Basic", "Token") or is_prose(text):
            return
        self.found.literals.append(text)
        if text != MASK and not has_marker(text):
            node.value = MASK if is_certain else conceal(text)


def _is_json_schema(node: ast.AST) -> bool:
    if not isinstance(node, ast.Dict):
        return False
    entries = dict(zip(map(text_of, node.keys), map(text_of, node.values), strict=True))
    return entries.get("type") in JSON_TYPES


def _sources_of(node: ast.AST) -> list[ast.expr]:
    """The parts of an expression that end up in its value."""
    match node:
        case ast.JoinedStr(values) | ast.BoolOp(_, values) | ast.Dict(_, values):
            return values
        case ast.Tuple(values) | ast.List(values) | ast.Set(values):
            return values
        case ast.FormattedValue(value):
            return [value]
        case ast.BinOp(first, _, second) | ast.IfExp(_, first, second):
            return [first, second]
        case ast.Call(ast.Attribute(text, "encode" | "decode" | "strip")):
            return [text]
        case ast.Call(function, arguments, keywords):
            found = [keyword.value for keyword in keywords if keyword.arg == "default"]
            if key_asked_for(node):
                return found + arguments[1:]
            name = last_name(function)
            if name in WRAPPERS or name in ("Field", "b64decode", "b64encode", "str", "format"):
                return found + arguments
            return found
    return []
