"""Decide what each kind of value contributes to a fingerprint."""

from __future__ import annotations

from functools import partial
from types import (
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

from ..._langgraph import structure
from ..code.references import Role
from ..declaration import declared_on
from ..ownership import is_framework
from ..parts import USE, Spot
from ..peek import (
    MISSING,
    attributes_of,
    bases_of,
    has_base,
    is_a,
    module_of,
    name_of,
)
from . import classes, data
from .attributes import Instance, is_mock, is_record
from .enums import describe_payload
from .factories import describe_library_function
from .frames import Frame, forwarded_by
from .functions import describe_frame, describe_function
from .langchain import describe_langchain, describe_steps
from .libraries import describe_library_object
from .routes import describe_routes
from .schemas import fields_of
from .tools import describe_signature
from .walk import Walk


def describe(walk: Walk, value: Any, spot: Spot) -> None:
    if (text := data.scalar(value)) is not None:
        data.describe_scalar(walk, value, text, spot)
        if type(value) not in data.ATOMS and walk.owns_class(type(value)):
            describe_payload(walk, value, spot)
            classes.describe_methods(walk, value, spot)
        return
    if type(value) is Frame:  # An expression that stands for its value.
        return describe_frame(walk, value, spot, spot.kind)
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
        _describe_class(walk, value.cls, spot.but(role=Role.CALL))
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
        describe_library_object(walk, value, spot)


def _describe_class(walk: Walk, cls: type, spot: Spot) -> None:
    module = module_of(cls)
    # `create_model` and `@tool` build classes in a library's name.
    is_made = spot.role & Role.OFFER and fields_of(cls) is not None and not is_framework(module)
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
            if (inner := forwarded_by(walk, value)) is MISSING or spot.role & Role.OFFER:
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
        describe_library_function(walk, value, spot)
    else:
        walk.value(value, spot.but(depth=spot.depth + 1))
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
    if spot.role & Role.OFFER:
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
