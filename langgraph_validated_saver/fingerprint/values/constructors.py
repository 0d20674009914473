"""Find the expressions that set an attribute of the user's objects."""

from __future__ import annotations

import ast
import sys
from types import FunctionType

from ..code.origins import Origin, index_of
from ..code.source import Source, locate, module_source
from ..peek import attributes_of, bases_of, members_of, module_of, name_of
from .walk import Walk

CONSTRUCTORS = ("__new__", "__init__", "__post_init__", "model_post_init")


def attribute_origins(walk: Walk, cls: type, name: str) -> list[Origin]:
    """What the class body and the constructors assign to an attribute."""
    found: list[Origin] = []
    for base in filter(walk.owns_class, bases_of(cls)):
        namespace = attributes_of(sys.modules.get(module_of(base)))
        source = module_source(namespace)
        if source is not None and (body := _classes_in(source).get(name_of(base))):
            values = index_of(source, body).values.get(name, [])
            found += [Origin(value, source, namespace, body) for value in values]
        for constructor in map(members_of(base).get, CONSTRUCTORS):
            if type(constructor) is FunctionType and constructor.__code__.co_filename != "<string>":
                found += _assigned_in(constructor, name)
    return found


def _assigned_in(constructor: FunctionType, name: str) -> list[Origin]:
    if name not in constructor.__code__.co_names:
        return []
    if (located := locate(constructor.__code__, constructor.__globals__)) is None:
        return []
    source, definition, _ = located
    values = index_of(source, definition).values.get(f"self.{name}", [])
    return [Origin(value, source, constructor.__globals__, definition) for value in values]


def _classes_in(source: Source) -> dict[str, ast.ClassDef]:
    if "classes" not in source.notes:
        nodes = ast.walk(source.tree)
        source.notes["classes"] = {n.name: n for n in nodes if isinstance(n, ast.ClassDef)}
    classes: dict[str, ast.ClassDef] = source.notes["classes"]
    return classes
