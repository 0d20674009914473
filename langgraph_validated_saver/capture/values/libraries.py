"""Describe the objects of libraries other than LangChain: the few whose contents are settings."""

from __future__ import annotations

import gc
import hashlib
import itertools
import operator
import string
import typing
from collections import ChainMap, UserDict
from types import (
    BuiltinFunctionType,
    MappingProxyType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

from ..code.references import Role
from ..code.source import codes_in
from ..parts import USE, Spot
from ..peek import (
    attributes_of,
    class_attribute,
    has_base,
    is_a,
    module_of,
    name_of,
)
from . import classes, data
from .attributes import proxied
from .schemas import TypeText, fields_of, is_pydantic
from .walk import Walk

MAX_ARRAY_BYTES = 1 << 20
_BUILT_IN = (BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType)
_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)
_LIST_ITERATORS = (type(iter([0])), type(iter((0,))))


def describe_library_object(walk: Walk, value: Any, spot: Spot) -> None:
    cls = type(value)
    if cls in _BUILT_IN:
        owner = getattr(value, "__self__", None)
        module = getattr(value, "__module__", None) or ""
        walk.add(spot, classes.library_name(module, value.__name__), kind=USE)
        if owner is not None and not is_a(owner, ModuleType):
            if value.__name__ in ("append", "add", "extend", "update", "pop"):
                walk.facts.add((id(owner),))
            walk.value(owner, spot.child("self", role=Role.READ))
    elif name_of(cls) in ("ufunc", "cython_function_or_method"):
        walk.add(spot, value.__name__, kind=USE)
    elif cls is MappingProxyType:
        walk.value(proxied(value), spot)
    elif cls in (ChainMap, UserDict, string.Template):
        name = {ChainMap: "maps", UserDict: "data", string.Template: "template"}[cls]
        walk.value(walk.watch.item(walk.watch.attributes(value), name), spot)
    elif cls in _GETTERS:
        walk.value(value.__reduce__()[1], spot)
    elif cls in _LIST_ITERATORS and (items := value.__reduce__()[1][0]):
        walk.value(items, spot)
    elif cls is itertools.cycle:  # It holds its source until it has seen every item once.
        held = [part for part in gc.get_referents(value) if not is_a(part, type)]
        walk.value(next((part for part in held if type(part) is not list), held[-1]), spot)
    elif has_base(cls, "pydantic", "TypeAdapter"):
        walk.value(attributes_of(value)["_type"], spot)
    elif cls is object:
        walk.add(spot, "object()", kind=USE)
    elif typing.get_origin(value) is not None or module_of(cls).startswith("typing"):
        types = TypeText(prose=bool(spot.role & Role.OFFER))
        walk.add(spot, types.of(value))
        classes.describe_mentioned_types(walk, types, spot)
    elif has_base(cls, "jinja2", "Template"):
        walk.add(spot, _template_text(value))
    elif has_base(cls, "sqlalchemy", "TextClause"):
        walk.value(attributes_of(value)["text"], spot)
    elif has_base(cls, "psycopg.sql", "Composable"):
        walk.value(attributes_of(value)["_obj"], spot)
    elif has_base(cls, "configparser", "RawConfigParser"):
        walk.value(
            {name: attributes_of(value)[f"_{name}"] for name in ("sections", "defaults")}, spot
        )
    elif has_base(cls, "pydantic", "_BaseUrl", "_BaseMultiHostUrl", "Url"):
        walk.value(str(value), spot)
    elif has_base(cls, "numpy", "ndarray", "generic") or cls is bytearray:
        _describe_array(walk, value, spot)
    elif is_pydantic(cls) or _is_frozen_dataclass(cls):
        fields = walk.watch.attributes(value)
        for name, field in sorted((fields_of(cls) or {}).items()):
            if (item := walk.watch.item(fields, name)) is not field.default:
                walk.named(name, item, spot.attribute(name))
    elif has_base(cls, "logging", "Logger", "LoggerAdapter"):
        walk.skip(spot)
    else:
        label = classes.library_name(module_of(cls), name_of(cls))
        walk.skip(spot, f"is a {label}, whose contents are not compared")


def _is_frozen_dataclass(cls: type) -> bool:
    return getattr(class_attribute(cls, "__dataclass_params__"), "frozen", False) is True


def _template_text(template: Any) -> str:
    """Jinja keeps no source. Its compiled function holds the text and the variable names."""
    codes = codes_in(attributes_of(template)["root_render_func"].__code__)
    return "\n".join(
        data.scalar(c) or "" for code in codes for c in code.co_consts if type(c) is str
    )


def _describe_array(walk: Walk, array: Any, spot: Spot) -> None:
    view = memoryview(array)
    if walk.knows(id(array)):
        walk.skip(spot, data.WRITTEN)
    elif view.nbytes > MAX_ARRAY_BYTES or view.format == "O":
        walk.skip(spot, f"is an array of objects or of more than {MAX_ARRAY_BYTES:,} bytes")
    else:
        content = walk.watch.equal((id(array), "bytes"), lambda: memoryview(array).tobytes())
        digest = hashlib.sha256(content).hexdigest()
        walk.add(spot, f"array of shape {view.shape} and type {view.format}, SHA-256 {digest}")
