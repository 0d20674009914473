"""Decide what each kind of value contributes to a fingerprint."""

from __future__ import annotations

import gc
import hashlib
import itertools
import operator
import string
import typing
from collections import ChainMap, UserDict
from functools import partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

from ..._langgraph import structure
from ..code.references import Role
from ..code.source import codes_in
from ..declaration import declared_on
from ..ownership import is_framework
from ..parts import USE, Spot
from ..peek import (
    MISSING,
    attributes_of,
    bases_of,
    class_attribute,
    has_base,
    is_a,
    module_of,
    name_of,
)
from . import classes, data
from .attributes import Instance, is_mock, is_record, proxied
from .frames import forwarded_by
from .functions import describe_function
from .langchain import describe_langchain, describe_steps
from .routes import describe_routes
from .schemas import TypeText, fields_of, is_pydantic
from .tools import describe_signature
from .walk import Walk

MAX_ARRAY_BYTES = 1 << 20
_BUILT_IN = (BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType)
_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)
_LIST_ITERATORS = (type(iter([0])), type(iter((0,))))


def describe(walk: Walk, value: Any, spot: Spot) -> None:
    if (text := data.scalar(value)) is not None:
        data.describe_scalar(walk, value, text, spot)
        if type(value) not in data.ATOMS and walk.owns_class(type(value)):
            classes.describe_methods(walk, value, spot)
        return
    if declaration := declared_on(value):
        walk.declarations.append(declaration)
    if type(value) in (FunctionType, MethodType, partial):
        _describe_callable(walk, value, [], {}, spot)
    elif id(value) in walk.active:
        walk.add(spot, "(itself)", kind=USE)
    else:
        walk.active.add(id(value))
        try:
            _describe_object(walk, value, spot)
        finally:
            walk.active.discard(id(value))


def _describe_object(walk: Walk, value: Any, spot: Spot) -> None:
    cls = type(value)
    if is_mock(value):
        walk.add(spot, name_of(cls))
    elif is_a(value, type):
        _describe_class(walk, value, spot)
    elif cls is Instance:
        _describe_class(walk, value.cls, spot._replace(role=Role.CALL))
    elif is_a(value, ModuleType):
        name = str(attributes_of(value).get("__name__"))
        if walk.owns(name, attributes_of(value)):
            classes.describe_module(walk, value, spot)
        else:
            walk.add(spot, name, kind=USE)
    elif structure.is_graph(value):
        _describe_graph(walk, value, spot)
    elif task := structure.task_of(value):
        functions = walk.tasks.setdefault(task[0], [])
        functions += [] if any(known is value for known in functions) else [value]
        walk.add(spot, f"task {task[0]}", kind=USE)
    elif (wrapped := structure.wrapped_callables(value)) is not None:
        describe_steps(walk, wrapped, spot)
    elif data.is_container(value):
        data.describe_container(walk, value, spot)
        if cls not in data.CONTAINERS and walk.owns_class(cls):
            classes.describe_methods(walk, value, spot.child("methods"))
    elif has_base(cls, "pydantic", "_SecretBase", "_SecretField", "SecretStr", "SecretBytes"):
        walk.skip(spot)
    elif any(is_framework(module_of(base)) for base in bases_of(cls)):
        describe_langchain(walk, value, spot)
    elif walk.owns_class(cls) or is_record(value):
        classes.describe_object(walk, value, spot)
    elif "__wrapped__" in attributes_of(value):
        walk.value(attributes_of(value)["__wrapped__"], spot)
    else:
        _describe_library_object(walk, value, spot)


def _describe_class(walk: Walk, cls: type, spot: Spot) -> None:
    module = module_of(cls)
    # `create_model` and `@tool` build classes in a library's name.
    is_made = Role.OFFER in spot.role and fields_of(cls) is not None and not is_framework(module)
    if walk.owns_class(cls) or is_made:
        classes.describe_class(walk, cls, spot)
    else:
        walk.add(spot, classes.library_name(module, name_of(cls)), kind=USE)


def _describe_graph(walk: Walk, graph: Any, spot: Spot) -> None:
    if structure.is_checkpointed(graph):
        walk.subgraphs += [] if any(known is graph for known in walk.subgraphs) else [graph]
        walk.add(spot, "a subgraph", kind=USE)
        return
    for name, node in sorted(graph.nodes.items()):
        at = spot.attribute(name, Role.CALL)
        if (runnable := structure.runnable_of(node)) is not None:
            walk.value(runnable, at.child("body"))
        describe_routes(walk, graph, node, at)
    for key in structure.state_keys(graph):
        if key.reducer is not None:
            walk.value(key.reducer, spot.child("reducers").attribute(key.name, Role.CALL))


def _describe_callable(
    walk: Walk, value: Any, given: list[Any], keywords: dict[str, Any], spot: Spot
) -> None:
    """Unwrap partials, methods and library decorators, collecting the arguments they bind."""
    for _ in range(50):
        if type(value) is partial:
            given = [*value.args, *given]
            keywords = dict(data.entries_of(walk, value.keywords)) | keywords
            value = value.func
        elif type(value) is MethodType:
            given, value = [value.__self__, *given], value.__func__
        elif type(value) is FunctionType and walk.owns_function(value):
            if (inner := forwarded_by(walk, value)) is MISSING or Role.OFFER in spot.role:
                break
            value = inner
        elif _is_library_wrapper(walk, value):
            if type(registry := attributes_of(value).get("registry")) is MappingProxyType:
                walk.value(registry, spot.attribute("registry"))
            value = attributes_of(value)["__wrapped__"]
        else:
            break
        if declaration := declared_on(value):
            walk.declarations.append(declaration)
    if type(value) is FunctionType and walk.owns_function(value):
        given, keywords = _describe_users_function(walk, value, given, keywords, spot)
    elif type(value) is FunctionType:
        if value.__qualname__.startswith("AgentMiddleware."):  # A hook that is not overridden.
            return
        _describe_library_function(walk, value, spot)
    else:
        walk.value(value, spot._replace(depth=spot.depth + 1))
    for index, argument in enumerate(given):
        walk.value(argument, spot.child(f"arg{index}", role=Role.READ))
    for name, argument in sorted(keywords.items()):
        walk.named(name, argument, spot.attribute(name, Role.READ))


def _is_library_wrapper(walk: Walk, value: Any) -> bool:
    if is_a(value, type) or structure.task_of(value) or is_mock(value):
        return False
    return "__wrapped__" in attributes_of(value) and not walk.owns_class(type(value))


def _describe_users_function(
    walk: Walk, function: FunctionType, given: list[Any], keywords: dict[str, Any], spot: Spot
) -> tuple[list[Any], dict[str, Any]]:
    """Returns the arguments that no named parameter takes."""
    if Role.OFFER in spot.role:
        describe_signature(walk, function, spot.child("tool"))
        if not spot.role & (Role.READ | Role.CALL):
            return [], {}
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    arguments = dict(zip(names[: code.co_argcount], given, strict=False))
    arguments |= {name: value for name, value in keywords.items() if name in names}
    describe_function(walk, function, arguments, spot)
    extra = given[code.co_argcount :]
    # A decorator's `wrapper(*args)` hands `self` on to the method that it wraps.
    inner = vars(function).get("__wrapped__")
    if extra and type(inner) is FunctionType:
        _describe_callable(walk, inner, extra, {}, spot.child("wrapped"))
        extra = []
    return extra, {name: value for name, value in keywords.items() if name not in names}


def _describe_library_function(walk: Walk, function: FunctionType, spot: Spot) -> None:
    """Its code does not count, but what a factory closed over does."""
    module = str(function.__globals__.get("__name__"))
    if "<locals>" not in function.__code__.co_qualname:
        walk.add(spot, classes.library_name(module, function.__name__), kind=USE)
        return
    if function.__dict__.get("mock") is not None:
        walk.add(spot, "Mock")
        return
    held: dict[str, Any] = {}
    pending, seen = [function], {id(function)}
    for current in pending:
        cells = zip(current.__code__.co_freevars, current.__closure__ or (), strict=True)
        for name, cell in cells:
            value = walk.watch.cell(cell)
            is_sibling = type(value) is FunctionType and value.__globals__ is function.__globals__
            if is_sibling and value.__code__.co_name == name:
                pending += [] if id(value) in seen else [value]
                seen.add(id(value))
            elif value is not None and value is not MISSING and "wrap_tool_call" not in name:
                held.setdefault(name, value)
    key = "closure", id(function)
    if key not in walk.active:
        walk.active.add(key)
        inside = spot._replace(name="", kind="closure", only_offers_tools=True)
        for name, value in sorted(held.items()):
            if is_framework(module) or callable(value):
                walk.named(name, value, inside.attribute(name, Role.READ))
        walk.active.discard(key)


def _describe_library_object(walk: Walk, value: Any, spot: Spot) -> None:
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
