"""What the program does to its globals as it starts, outside the graph's own code."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

from ..code.analysis import analyse, global_named
from ..code.origins import Origin, definition_of, index_of
from ..code.source import SourceText, users_sources
from ..code.syntax import dotted, last_name, statements_in
from ..peek import attributes_of, is_a, unwrapped
from .attributes import class_of
from .constructors import CONSTRUCTORS, attribute_origins
from .walk import Walk


def _writers_of(name: str, namespace: Mapping[str, Any]) -> list[FunctionType]:
    """The functions that assign to a global or change it, in the module that defines it."""
    home = definition_of(name, namespace)
    if home is None:
        return []
    functions = [one for one in list(home.namespace.values()) if type(one) is FunctionType]
    naming = [one for one in functions if home.name in one.__code__.co_names]
    return [one for one in naming if _writes(one, home.name)]


def _writes(function: FunctionType, name: str) -> bool:
    return any(write.chain.root == name for write in analyse(function).scan.writes)


def start_up_calls(walk: Walk, name: str, namespace: Mapping[str, Any]) -> tuple[Origin, ...]:
    """The calls at the top level of the user's modules to a function that writes this global."""
    found = []
    for writer in _writers_of(name, namespace):
        for source, names in users_sources(walk.installed_packages()):
            for call in _calls_named(source, writer.__name__):
                if unwrapped(global_named(names, dotted(call.func))) is writer:
                    found.append(Origin(call, source, names))
    return tuple(found)


def _calls_named(source: SourceText, name: str) -> list[ast.Call]:
    key = "top-level calls", name
    if key not in source.notes:
        calls = index_of(source).calls if name in source.text else []
        source.notes[key] = [call for call in calls if last_name(call.func) == name]
    found: list[ast.Call] = source.notes[key]
    return found


def is_set_at_start_up(walk: Walk, name: str, namespace: Mapping[str, Any]) -> bool:
    """Whether the graph only fills this global where it is empty, and other code overrides it.

    Then its value is the program's setting, although the graph's own code assigns to it.
    """
    has_other_writer = False
    for writer in _writers_of(name, namespace):
        definition = analyse(writer).definition
        if definition is None or not walk.knows("runs", id(definition)):
            has_other_writer = True
        elif not _only_fills(definition, name):
            return False
    return has_other_writer


def _only_fills(function: ast.AST, name: str) -> bool:
    """Whether each assignment to the name stands under a test such as `if name is None`."""
    statements = statements_in(function)
    guarded: set[ast.stmt] = set()
    for statement in statements:
        match statement:
            case ast.If(ast.Compare(tested, [ast.Is()]) | ast.UnaryOp(ast.Not(), tested), body):
                guarded.update(body if last_name(tested) == name else ())
    for statement in set(statements) - guarded:
        targets = getattr(statement, "targets", [getattr(statement, "target", None)])
        if any(type(target) is ast.Name and target.id == name for target in targets):
            return False
    return True


def may_be_set_later(walk: Walk, name: str, holder: Any) -> bool:
    """Whether the user's code assigns to this attribute somewhere, as a server's start-up does."""
    if is_a(holder, ModuleType):
        namespace = attributes_of(holder)
        home = definition_of(name, namespace)
        if home is not None and index_of(home.source).late_values.get(home.name):
            return True
        module = re.escape(str(namespace.get("__name__")).rpartition(".")[2])
        assigns = rf"\b{module}\.{re.escape(name)} *=[^=]"
        if name not in namespace:  # Any statement may bind it, such as `with … as name`.
            assigns += rf"|\bglobal .*\b{re.escape(name)}\b|\bglobals\(\)"
        return _is_in_users_code(walk, name, assigns)
    for origin in attribute_origins(walk, class_of(holder), name):
        is_method = isinstance(origin.scope, ast.FunctionDef | ast.AsyncFunctionDef)
        if is_method and getattr(origin.scope, "name", "") not in CONSTRUCTORS:
            return True
    return _is_in_users_code(walk, name, rf"(?<!self)\.{re.escape(name)} *=[^=]")


def may_be_filled_later(walk: Walk, name: object, value: Any) -> bool:
    """Whether it is an empty container that a function of the user's fills, as a lifespan does."""
    if type(name) is not str or type(value) not in (dict, list, set) or value:
        return False
    if walk.is_mutated(value) or walk.has_assigned_key(value):  # Then its content never counts.
        return False
    fills = r"\[.*\] *=[^=]|\.(add|append|extend|setdefault|update)\("
    return _is_in_users_code(walk, name, rf"(?m)^[ \t]+([\w.]*\.)?{re.escape(name)}({fills})")


def _is_in_users_code(walk: Walk, word: str, pattern: str) -> bool:
    for source, _ in users_sources(walk.installed_packages()):
        if pattern not in source.notes:
            source.notes[pattern] = word in source.text and bool(re.search(pattern, source.text))
        if source.notes[pattern]:
            return True
    return False
