"""Find the expressions that set an attribute of the user's objects."""

from __future__ import annotations

import ast
import dis
import sys
from types import FunctionType

from ..code.analysis import analyse
from ..code.origins import Origin, index_of
from ..code.source import SourceText, locate, module_source
from ..peek import attributes_of, bases_of, class_attribute, members_of, module_of, name_of
from .walk import Walk

_STORE = dis.opmap["STORE_ATTR"]
CONSTRUCTORS = ("__new__", "__init__", "__post_init__", "model_post_init")


def attribute_origins(walk: Walk, cls: type, name: str) -> list[Origin]:
    """What the class body and the methods assign to an attribute."""
    found: list[Origin] = []
    for base in filter(walk.owns_class, bases_of(cls)):
        namespace = attributes_of(sys.modules.get(module_of(base)))
        source = module_source(namespace)
        if source is not None and name_of(base) in _classes_in(source):
            body = _classes_in(source)[name_of(base)]
            values = index_of(source, body).values.get(name, [])
            found += [Origin(value, source, namespace, body) for value in values]
        for method in members_of(base).values():
            if type(method) is FunctionType and method.__code__.co_filename != "<string>":
                found += _assigned_in(method, name)
    return found


def _assigned_in(method: FunctionType, name: str) -> list[Origin]:
    if name not in method.__code__.co_names or _STORE not in method.__code__.co_code[::2]:
        return []
    if (located := locate(method.__code__, method.__globals__)) is None:
        return []
    source, definition, _ = located
    values = index_of(source, definition).values.get(f"self.{name}", [])
    return [Origin(value, source, method.__globals__, definition) for value in values]


def _classes_in(source: SourceText) -> dict[str, ast.ClassDef]:
    if "classes" not in source.notes:
        by_line = sorted(source.definitions.items(), key=lambda entry: entry[0][1])
        nodes = [node for _, found in by_line for node, _ in found]
        source.notes["classes"] = {n.name: n for n in nodes if isinstance(n, ast.ClassDef)}
    classes: dict[str, ast.ClassDef] = source.notes["classes"]
    return classes


def mutates_argument(walk: Walk, cls: type, position: int | str) -> bool:
    """Whether objects of the class keep this argument of its constructor, and change it."""
    constructor = class_attribute(cls, "__init__")
    if type(constructor) is not FunctionType or not walk.owns_class(cls):
        return False
    names = constructor.__code__.co_varnames[1 : constructor.__code__.co_argcount]
    parameter = position if isinstance(position, str) else next(iter(names[position:]), "")
    for base in filter(walk.owns_class, bases_of(cls)):
        for method in members_of(base).values():
            if type(method) is FunctionType and _mutates_attribute(method, parameter):
                return True
    return False


def _mutates_attribute(method: FunctionType, name: str) -> bool:
    """Whether a method changes `self.name` or `self._name` in place."""
    for write in analyse(method).scan.writes:
        path = [str(step.key).lstrip("_") for step in write.chain.steps]
        if write.how == "mutate" and write.chain.is_parameter("self") and path == [name]:
            return True
    return False
