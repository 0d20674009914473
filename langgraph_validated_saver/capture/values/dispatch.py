"""Decide what each kind of value contributes to a capture."""

from __future__ import annotations

from functools import partial
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from ..._langgraph import structure
from ..code.analysis import analyse
from ..code.references import Role
from ..declaration import declared_on
from ..ownership import is_framework
from ..peek import attributes_of, bases_of, has_base, is_a, module_of, name_of, wrapped_by
from ..schema import When
from ..secrets import MASK
from . import classes, data
from .attributes import WRITTEN_VALUE, Instance, is_record
from .bulk import describe_in_bulk
from .containers import describe_container
from .expressions import describe_written
from .factories import describe_library_function
from .frames import Frame, parameter_names
from .functions import Bound, describe_function, describe_statement
from .graphs import describe_graph, is_empty_hook
from .langchain import describe_langchain, describe_steps
from .libraries import describe_library_object
from .names import describe_library_name
from .rendering import MAX_SHOWN_DEPTH, entries_of
from .scalars import describe_scalar
from .schemas import fields_of
from .spots import Spot
from .stand_ins import behind_stand_in, is_mock
from .subagents import describe_offered_subagent, is_subagent
from .tools import describe_signature
from .walk import Declared, Walk

_MAX_WRAPPERS = 50
_SMALL_TABLE, _LARGEST_REGISTRY = 12, 1_000


def describe(walk: Walk, value: Any, spot: Spot) -> None:
    """Fill a spot's item from any value."""
    value = behind_stand_in(value)
    spot.budget.left -= 1
    if value is WRITTEN_VALUE:
        describe_written(walk, spot)
    elif type(value) is Frame:
        describe_statement(walk, value, spot)
    elif type(value) in (FunctionType, MethodType, partial):
        _describe_callable(walk, value, spot)
    elif id(value) in spot.holders:
        walk.label(spot, "(itself)")
    else:
        _describe_data(walk, value, spot)


def _describe_data(walk: Walk, value: Any, spot: Spot) -> None:
    """Anything that is not called: a scalar, a container or an object."""
    text = data.scalar(value)
    if text is None:
        _note_declaration(walk, value)
        _describe_object(walk, value, spot.inside(value))
        return
    describe_scalar(walk, value, text, spot)
    if type(value) not in data.ATOMS and walk.owns_class(type(value)):
        classes.describe_payload(walk, value, spot.inside(value))
        classes.describe_methods(walk, value, spot.inside(value))


def _note_declaration(walk: Walk, value: Any) -> None:
    declaration = declared_on(value)
    if declaration is not None:
        walk.reach.declared.append(Declared(declaration))


def _describe_object(walk: Walk, value: Any, spot: Spot) -> None:
    """Choose by the kind of object. The first kind that fits is taken."""
    cls = type(value)
    task, wrapped = structure.task_of(value), structure.wrapped_callables(value)
    if is_mock(value):
        walk.add(spot, name_of(cls))
    elif is_a(value, type):
        _describe_class(walk, value, spot)
    elif cls is Instance:
        _describe_class(walk, value.cls, spot.but(role=Role.CALL))
    elif is_a(value, ModuleType):
        _describe_module(walk, value, spot)
    elif structure.is_graph(value):
        describe_graph(walk, value, spot)
    elif task is not None:
        functions = walk.reach.tasks.setdefault(task[0], [])
        if all(known is not value for known in functions):
            functions.append(value)
        walk.label(spot, f"task {task[0]}")
    elif wrapped is not None:
        describe_steps(walk, wrapped, spot)
    elif data.is_container(value):
        _describe_container(walk, value, spot)
    elif has_base(cls, "pydantic", "_SecretBase", "_SecretField", "SecretStr", "SecretBytes"):
        walk.label(spot, MASK)
    elif any(is_framework(module_of(base)) for base in bases_of(cls)):
        describe_langchain(walk, value, spot)
    elif walk.owns_class(cls) or is_record(value):
        if _has_no_room(spot):
            describe_in_bulk(walk, value, spot)
        else:
            classes.describe_object(walk, value, spot)
    elif wrapped_by(value) is not None:
        walk.value(wrapped_by(value), spot)
    else:
        describe_library_object(walk, value, spot)


def _has_no_room(spot: Spot) -> bool:
    """Whether what lies here counts by one digest, and not by an item for each piece."""
    return spot.budget.left < 0 or spot.depth > MAX_SHOWN_DEPTH


def _describe_container(walk: Walk, value: Any, spot: Spot) -> None:
    """A container counts by its content, unless nodes change it."""
    cls = type(value)
    if walk.is_mutated(value):
        describe_written(walk, spot)
        _describe_code_in(walk, value, spot)
    elif spot.only_offers_tools and ".subagents[" in spot.name and is_subagent(value):
        describe_offered_subagent(walk, value, spot)
    elif _has_no_room(spot):
        describe_in_bulk(walk, value, spot)
    elif type(value) is dict and len(value) > _SMALL_TABLE and spot.depth <= 1:
        _describe_table_once(walk, value, spot)
    else:
        describe_container(walk, value, spot)
    if cls not in data.CONTAINERS and walk.owns_class(cls):
        classes.describe_methods(walk, value, spot.child("methods"))


def _describe_code_in(walk: Walk, container: Any, spot: Spot) -> None:
    """A table that nodes change may also hold code, which decorators registered at import."""
    if type(container) not in (dict, list) or len(container) > _LARGEST_REGISTRY:
        return
    for value in list(container.values() if type(container) is dict else container):
        name = data.label_of(value)
        if name and f"code {name}" not in spot.item.members:
            walk.value(value, spot.child(f"code {name}", role=Role.READ, when=When.SHARED))


def _describe_table_once(walk: Walk, table: dict[Any, Any], spot: Spot) -> None:
    """Many functions name one table of settings, and those that use it alike share its items."""
    manner = spot.name, spot.kind, spot.role, spot.privacy, spot.is_fixed, spot.only_offers_tools
    shared = walk.share(spot, (id(table), manner), table)
    if shared is not None:
        describe_container(walk, table, spot.but(item=shared.item))


def _describe_module(walk: Walk, module: Any, spot: Spot) -> None:
    name = str(attributes_of(module).get("__name__"))
    if walk.owns(name, attributes_of(module)):
        classes.describe_module(walk, module, spot)
    else:
        describe_library_name(walk, name, "", spot)


def _describe_class(walk: Walk, cls: type, spot: Spot) -> None:
    module = module_of(cls)
    # `create_model` and `@tool` build classes in a library's name.
    is_made = spot.role & Role.OFFER and fields_of(cls) is not None and not is_framework(module)
    if walk.owns_class(cls) or is_made:
        classes.describe_class(walk, cls, spot)
    else:
        describe_library_name(walk, module, name_of(cls), spot)


def _describe_callable(walk: Walk, value: Any, spot: Spot) -> None:
    """Unwrap partials, methods and library decorators, collecting the arguments that they bind."""
    given: list[Any] = []
    keywords: dict[str, Any] = {}
    for _ in range(_MAX_WRAPPERS):
        _note_declaration(walk, value)
        if type(value) is partial:
            given = [*value.args, *given]
            keywords = dict(entries_of(walk, value.keywords)) | keywords
            value = value.func
        elif type(value) is MethodType:
            given, value = [value.__self__, *given], value.__func__
        elif _is_library_wrapper(walk, value):
            registry = attributes_of(value).get("registry")  # That of `singledispatch`.
            if type(registry) is MappingProxyType:
                walk.value(registry, spot.attribute("registry"))
            value = wrapped_by(value)
        else:
            break
        value = behind_stand_in(value)
    describe_keyword = walk.setting
    if type(value) is not FunctionType:
        walk.value(value, spot.but(depth=spot.depth + 1))
    elif walk.owns_function(value):
        given, keywords = _describe_users_function(walk, value, given, keywords, spot)
        describe_keyword = walk.named
    elif is_empty_hook(value):
        return
    else:
        describe_library_function(walk, value, spot)
    if is_a(value, type) and walk.owns_class(value):
        describe_keyword = walk.named
    for index, argument in enumerate(given):
        walk.value(argument, spot.child(f"arg{index}", role=Role.READ))
    for name, argument in sorted(keywords.items()):
        describe_keyword(name, argument, spot.attribute(name, Role.READ))


def _is_library_wrapper(walk: Walk, value: Any) -> bool:
    """Whether it is a library's decorator, which counts only by what it wraps."""
    if is_a(value, type) or structure.task_of(value) or is_mock(value):
        return False
    if type(value) is FunctionType and walk.owns_function(value):
        return False
    return wrapped_by(value) is not None and not walk.owns_class(type(value))


def _describe_users_function(
    walk: Walk, function: FunctionType, given: list[Any], keywords: dict[str, Any], spot: Spot
) -> tuple[list[Any], dict[str, Any]]:
    """Returns the arguments that no named parameter takes."""
    if spot.role & Role.OFFER:
        describe_signature(walk, function, spot.child("tool"))
        if not spot.role & (Role.READ | Role.CALL):
            return [], {}
    names, count = parameter_names(function), function.__code__.co_argcount
    arguments = dict(zip(names[:count], given, strict=False))
    arguments |= {name: value for name, value in keywords.items() if name in names}
    extra = given[count:]
    extra_keywords = {name: value for name, value in keywords.items() if name not in names}
    overrides = {}
    # A decorator's `wrapper(*args)` hands `self` on to the method that it wraps.
    for name, inner in _wrapped_in(walk, function) if extra else ():
        overrides[name] = partial(inner, *given)
        extra = []
    describe_function(walk, Bound(function, arguments, min(len(given), count), overrides), spot)
    return extra, extra_keywords


def _wrapped_in(walk: Walk, wrapper: FunctionType) -> list[tuple[str, FunctionType]]:
    """The variable of a decorator's closure that holds the decorated function."""
    cells = zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True)
    held = [(name, walk.watch.cell(cell)) for name, cell in cells]
    forwards_to = analyse(wrapper).scan.forwards_to
    return [
        (name, inner)
        for name, inner in held
        if type(inner) is FunctionType and (inner is wrapped_by(wrapper) or name == forwards_to)
    ]
