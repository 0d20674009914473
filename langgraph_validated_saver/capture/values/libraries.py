"""Describe the objects of libraries other than LangChain."""

from __future__ import annotations

import contextlib
import contextvars
import dis
import gc
import hashlib
import itertools
import operator
import string
import struct
import sys
import typing
from collections import ChainMap, UserDict
from functools import partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

from ..code.references import Role
from ..code.source import codes_in
from ..peek import MISSING, attributes_of, class_attribute, has_base, is_a, module_of, name_of
from ..schema import Fact, Form, Sight
from . import bulk, classes, data
from .attributes import WRITTEN_VALUE, proxied
from .frames import is_logger, note_bound_mutator
from .names import describe_library_name, library_name, only_reports
from .schemas import TypeText, fields_of, is_pydantic
from .spots import Spot
from .walk import Walk

_BUILT_IN = (BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType)
_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)
_LIST_ITERATORS = (type(iter([0])), type(iter((0,))))
_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
# Objects that stand for one of their attributes.
_HOLDERS = {ChainMap: "maps", UserDict: "data", string.Template: "template"}
_NAMED_HOLDERS = (
    ("pydantic", "TypeAdapter", "_type"),
    ("sqlalchemy", "TextClause", "text"),
    ("psycopg.sql", "Composable", "_obj"),
)
# What shapes the text that a Jinja environment renders, besides its templates.
_JINJA_SETTINGS = ("autoescape", "keep_trailing_newline", "lstrip_blocks", "trim_blocks")


def describe_library_object(walk: Walk, value: Any, spot: Spot) -> None:
    """An object counts by the data in it. One that holds a connection counts by its class."""
    cls = type(value)
    content = _content_of(walk, value)
    if content is not MISSING:
        walk.value(content, spot)
    elif cls in _BUILT_IN:
        _describe_built_in(walk, value, spot)
    elif name_of(cls) in ("ufunc", "cython_function_or_method"):
        walk.label(spot, value.__name__, Fact.LIBRARY)
    elif cls is object:
        walk.label(spot, "object()")
    elif typing.get_origin(value) is not None or module_of(cls).startswith("typing"):
        types = TypeText(prose=bool(spot.role & Role.OFFER))
        walk.add(spot, types.of(value))
        classes.describe_mentioned_types(walk, types, spot)
    elif is_logger(value):
        walk.label(spot, "logger", Fact.LOGGER)
    elif has_base(cls, "jinja2", "Template"):
        _describe_template(walk, value, spot)
    elif is_pydantic(cls) or _is_frozen_dataclass(cls):
        fields = walk.watch.attributes(value)
        for name, field in sorted((fields_of(cls) or {}).items()):
            item = walk.watch.item(fields, name)
            if item is not field.default and item is not MISSING:
                walk.setting(name, item, spot.attribute(name))
    elif (
        walk.is_mutated(value) or not _is_array(value) or not bulk.describe_array(walk, value, spot)
    ):
        _describe_by_class(walk, value, spot)


def _content_of(walk: Walk, value: Any) -> Any:
    """The plain value that an object stands for, or MISSING."""
    cls = type(value)
    name = _HOLDERS.get(cls) if type(cls) is type or cls in (ChainMap, UserDict) else None
    for package, base, attribute in _NAMED_HOLDERS:
        if has_base(cls, package, base):
            name = attribute
    if name is not None:
        return walk.watch.item(walk.watch.attributes(value), name)
    if cls is MappingProxyType:
        return proxied(value)
    if cls in _GETTERS:
        return value.__reduce__()[1]
    if cls in _LIST_ITERATORS:
        return value.__reduce__()[1][0] or MISSING
    if cls is itertools.cycle:  # It holds its source until it has seen every item once.
        held = [part for part in gc.get_referents(value) if not is_a(part, type)]
        return next((part for part in held if type(part) is not list), held[-1])
    if has_base(cls, "configparser", "RawConfigParser"):
        return {key: attributes_of(value)[f"_{key}"] for key in ("sections", "defaults")}
    if has_base(cls, "pydantic", "_BaseUrl", "_BaseMultiHostUrl", "Url"):
        return str(value)
    return MISSING


def _describe_built_in(walk: Walk, function: Any, spot: Spot) -> None:
    module = getattr(function, "__module__", None) or ""
    describe_library_name(walk, module, function.__name__, spot)
    owner = getattr(function, "__self__", None)
    if owner is not None and not is_a(owner, ModuleType):
        note_bound_mutator(walk, function)
        walk.value(owner, spot.child("self", role=Role.READ))


def _is_frozen_dataclass(cls: type) -> bool:
    return getattr(class_attribute(cls, "__dataclass_params__"), "frozen", False) is True


def _is_array(value: object) -> bool:
    return type(value) is bytearray or has_base(type(value), "numpy", "ndarray", "generic")


def _describe_by_class(walk: Walk, value: Any, spot: Spot) -> None:
    """The name of the object's class, and beside it what can be known of its content."""
    cls = type(value)
    module = module_of(cls)
    describe_library_name(walk, module, name_of(cls), spot, Form.OPAQUE)
    if only_reports(module):
        return
    content = spot.child("data", role=Role.READ)
    if walk.is_mutated(value):
        walk.value(WRITTEN_VALUE, content)
        return
    if cls is GeneratorType:  # It cannot be read without using it up.
        walk.value(WRITTEN_VALUE, content)
        walk.note(f"{spot.name} is a generator, so only the statement that made it counts")
        return
    held = _data_without_pickle(value)
    if held is not MISSING:
        walk.value(held, content)
    elif has_base(cls, "jinja2", "Environment"):
        _describe_jinja(walk, value, content)
    elif has_base(cls, "pandas", "DataFrame", "Series", "Index"):
        bulk.describe_table(walk, partial(_digest_of_frame, value), value, content)
    elif not has_base(cls, "array", "array") or not bulk.describe_array(walk, value, content):
        try:
            bulk.describe_library_data(walk, value, content)
        except bulk.HoldsResource:
            label = library_name(module, name_of(cls))
            walk.note(f"{spot.name or 'the node'} is a {label}, whose contents are not compared")
    content.item.sight = Sight.LIBRARY_DATA


def _data_without_pickle(value: Any) -> Any:
    """What the few built-in data objects hold that `pickle` cannot take, or MISSING."""
    if type(value) is contextvars.ContextVar:
        with contextlib.suppress(LookupError):
            return contextvars.Context().run(value.get)  # Its default.
    if type(value) is struct.Struct:
        return value.format
    return list(value) if type(value) in _DICT_VIEWS else MISSING


def _digest_of_frame(frame: Any) -> str:
    hash_rows = sys.modules["pandas"].util.hash_pandas_object
    try:
        rows = hash_rows(frame)
    except TypeError:  # A cell holds a list or a dict.
        rows = hash_rows(frame.astype(str))
    columns = repr(list(getattr(frame, "columns", ()))).encode("utf-8", "backslashreplace")
    return hashlib.sha256(columns + rows.to_numpy().tobytes()).hexdigest()


def _describe_jinja(walk: Walk, environment: Any, spot: Spot) -> None:
    held = walk.watch.attributes(environment)
    for name in _JINJA_SETTINGS:
        if walk.watch.item(held, name) is True:
            walk.value(True, spot.attribute(name))
    built_in = vars(sys.modules["jinja2.defaults"])
    for name, defaults in (("filters", "DEFAULT_FILTERS"), ("globals", "DEFAULT_NAMESPACE")):
        table = walk.watch.item(held, name)
        for key in sorted(set(walk.watch.keys(table)) - set(built_in[defaults])):
            walk.named(key, walk.watch.item(table, key), spot.attribute(name).entry(key))
    _describe_loader(walk, walk.watch.item(held, "loader"), spot.attribute("loader"))


def _describe_loader(walk: Walk, loader: Any, spot: Spot) -> None:
    """Templates in memory count here. Those in files count once a task reads them."""
    held = walk.watch.attributes(loader)
    walk.reach.paths.update(map(str, held.get("searchpath", ())))
    if has_base(type(loader), "jinja2", "DictLoader"):
        walk.value(walk.watch.item(held, "mapping"), spot)
    elif type(held.get("load_func")) is FunctionType:
        walk.value(held["load_func"], spot)
    elif has_base(type(loader), "jinja2", "ChoiceLoader"):
        for index, inner in enumerate(held["loaders"]):
            _describe_loader(walk, inner, spot.entry(index))
    elif has_base(type(loader), "jinja2", "PrefixLoader"):
        for prefix, inner in held["mapping"].items():
            _describe_loader(walk, inner, spot.entry(prefix))
    elif walk.owns_class(type(loader)):
        walk.value(loader, spot)


def _describe_template(walk: Walk, template: Any, spot: Spot) -> None:
    """Jinja keeps no source. Its compiled function holds the texts, names, numbers and tests."""
    codes = codes_in(attributes_of(template)["root_render_func"].__code__)
    texts = [one for code in codes for one in code.co_consts if type(one) is str]
    walk.add(spot, "\n".join(data.scalar(text) or "" for text in texts))
    logic = []
    for instruction in (one for code in codes for one in dis.get_instructions(code)):
        if instruction.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            if type(instruction.argval) in (int, float) and instruction.argval:
                logic.append(repr(instruction.argval))
        elif instruction.opname == "COMPARE_OP":
            logic.append(instruction.argval)
        elif instruction.opname == "BINARY_OP" and instruction.argrepr != "[]":
            logic.append(instruction.argrepr)
    if logic:
        at = spot.child("logic", " (numbers and operators)")
        walk.add(at, " ".join(logic))
        at.item.sight = Sight.LIBRARY_DATA
