"""Mask the secrets that are written in a function, before anything is hashed or shown."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import Any

from ..secrets import (
    JSON_TYPES,
    MASK,
    WRAPPERS,
    is_prose,
    is_secret,
    is_secret_name,
    is_secret_variable,
    scrub,
)
from .inert import Lookup
from .source import FUNCTIONS
from .syntax import defaults_of, dotted, last_name, parameter_names, text_of
from .trees import nodes_in

_GETTER = re.compile(r"_*((get|load|fetch|read)_\w+|(\w+_)?api_key|token|password)")
_SETTERS = ("add_header", "putenv", "setenv", "set", "set_header")


def mask_secrets(nodes: list[Any], lookup: Lookup) -> list[str]:
    """Mask a function's nodes in place. Returns the literals that their position gave away."""
    masker = _Masker(lookup)
    for node in nodes:
        if rule := _RULES.get(type(node)):
            rule(masker, node)
    assignments = [node for node in nodes if type(node) is ast.Assign and masker.variables]
    for assignment in reversed(assignments):  # A literal can reach its use through variables.
        if any(isinstance(t, ast.Name) and t.id in masker.variables for t in assignment.targets):
            masker.hide(assignment.value)
    return masker.hidden


class _Masker:
    def __init__(self, lookup: Lookup) -> None:
        self.lookup = lookup
        self.hidden: list[str] = []
        self.variables: set[str] = set()

    def function(self, node: Any) -> None:
        for name, default in defaults_of(node).items():
            self.hide_as(name, default)
        if _GETTER.fullmatch(name := getattr(node, "name", "")) and is_secret_name(name):
            for inner in nodes_in(node):
                if isinstance(inner, ast.Return) and inner.value:
                    self.hide(inner.value)

    def assignment(self, node: Any) -> None:
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            pairs = [(target, node.value)]
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                pairs = list(zip(target.elts, node.value.elts, strict=False))
            for name, value in pairs if node.value else ():
                self.hide_as(last_name(name), value)

    def comparison(self, node: ast.Compare) -> None:
        sides = [node.left, *node.comparators]
        names = [last_name(side) or _key_asked_for(side) for side in sides]
        # A bare `token` that is compared with text is a word far more often than a credential.
        secret = any(is_secret_name(name) and name != "token" for name in names)
        if secret and isinstance(node.ops[0], ast.Eq | ast.NotEq):
            for side in sides:
                self.hide(side)

    def mapping(self, node: ast.Dict) -> None:
        for key, value in zip(node.keys, node.values, strict=True):
            self.hide_as(text_of(key) or "", value)

    def pair(self, node: ast.Tuple) -> None:
        name = text_of(node.elts[0]) if len(node.elts) == 2 else None
        if name and (name == "Authorization" or "-" in name):  # A header, and not two words.
            self.hide_as(name, node.elts[1])

    def call(self, node: ast.Call) -> None:
        name = last_name(node.func)
        if name in WRAPPERS or is_secret_variable(_key_asked_for(node)):
            self.hide(node)
        elif name == "login" and len(node.args) == 2:
            self.hide(node.args[1])
        elif name in _SETTERS and len(node.args) == 2:
            self.hide_as(text_of(node.args[0]) or "", node.args[1])
        names = parameter_names(self.lookup(dotted(node.func)), node)
        for parameter, argument in zip(names, node.args, strict=False):
            self.hide_as(parameter, argument)
        for keyword in node.keywords:
            self.hide_as(keyword.arg or "", keyword.value)

    def literal(self, node: ast.Constant) -> None:
        if type(node.value) is str:
            node.value = scrub(node.value)
        elif type(node.value) is bytes:
            node.value = scrub(node.value.decode("latin-1")).encode("latin-1")

    def hide_as(self, name: str, node: ast.AST) -> None:
        if is_secret(name, text_of(node)) and not _is_json_schema(node):
            self.hide(node)

    def hide(self, node: ast.AST) -> None:
        """Mask the literals that can become the value of this expression."""
        if isinstance(node, ast.Constant):
            value = node.value
            text = value.decode("latin-1") if type(value) is bytes else value
            if type(text) is str and text not in ("", MASK) and not is_prose(text):
                self.hidden.append(text)
                node.value = MASK
        elif isinstance(node, ast.Name):
            self.variables.add(node.id)
            vars(node)["secret"] = True
        elif isinstance(node, ast.Attribute | ast.Subscript):
            vars(node)["secret"] = True
        for child in _sources_of(node):
            self.hide(child)


_RULES: dict[type, Callable[[_Masker, Any], None]] = {
    **dict.fromkeys(FUNCTIONS, _Masker.function),
    **dict.fromkeys((ast.Assign, ast.AnnAssign, ast.NamedExpr), _Masker.assignment),
    ast.Compare: _Masker.comparison,
    ast.Dict: _Masker.mapping,
    ast.Tuple: _Masker.pair,
    ast.Call: _Masker.call,
    ast.Constant: _Masker.literal,
}


def _is_json_schema(node: ast.AST) -> bool:
    pairs = zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else ()
    return any(text_of(key) == "type" and text_of(value) in JSON_TYPES for key, value in pairs)


def _sources_of(node: ast.AST) -> list[ast.expr]:
    """The parts of an expression that end up in its value."""
    if isinstance(node, ast.JoinedStr | ast.BoolOp | ast.Dict):
        return node.values
    if isinstance(node, ast.FormattedValue):
        return [node.value]
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return node.elts
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    if isinstance(node, ast.IfExp):
        return [node.body, node.orelse]
    if not isinstance(node, ast.Call):
        return []
    found = [keyword.value for keyword in node.keywords if keyword.arg == "default"]
    name = last_name(node.func)
    if _key_asked_for(node):
        return found + node.args[1:]
    if name in WRAPPERS or name in ("Field", "b64decode", "b64encode", "str", "format"):
        return found + node.args
    if isinstance(node.func, ast.Attribute) and name in ("encode", "decode", "strip"):
        return [node.func.value]
    return found


def _key_asked_for(node: ast.AST) -> str:
    """`X` in `os.getenv("X", …)` and in `settings.get("X", …)`."""
    if isinstance(node, ast.Call) and last_name(node.func) in ("get", "getenv", "setdefault"):
        return (text_of(node.args[0]) or "") if node.args else ""
    return ""
