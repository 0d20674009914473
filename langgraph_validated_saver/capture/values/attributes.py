"""Take one step from a value, as Python would, but without running anything."""

from __future__ import annotations

import enum
import gc
from collections import namedtuple
from functools import cached_property, partial, partialmethod
from types import (
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

from ..code.references import Step
from ..code.scanner import SETTINGS_CLASS
from ..ownership import is_library
from ..peek import (
    MISSING,
    attributes_of,
    bases_of,
    class_attribute,
    has_base,
    is_a,
    members_of,
    module_of,
    name_of,
    wrapped_by,
)
from .data import ATOMS, size_of
from .schemas import enum_members, unindented
from .walk import Walk

# An entry of a longer list is not looked up alone, since the whole list would be watched anyway.
_LONGEST_LIST = 50_000
_NEVER_MOCKS = (ModuleType, type, dict, FunctionType)
_FIELD_DESCRIPTORS = (MemberDescriptorType, type(vars(namedtuple("Pair", "first"))["first"]))


class Instance:
    """Stands for an object that a node will make, of which only the class is known."""

    def __init__(self, cls: type) -> None:
        self.cls = cls


class Found(NamedTuple):
    """What a step leads to."""

    value: Any
    # The value is computed by this method, so further steps cannot be taken.
    computed: bool = False
    # The graph's own code assigns to it, so its present value tells nothing.
    written: bool = False


# Stands for a value that the graph's own code changes.
WRITTEN_VALUE: Any = object()
WRITTEN = Found(WRITTEN_VALUE, written=True)


def class_of(value: Any) -> type:
    """The class of an object, also of one that does not exist yet."""
    return value.cls if type(value) is Instance else type(value)


def is_mock(value: object) -> bool:
    """Whether it is one of `unittest.mock`'s objects."""
    return type(value) not in _NEVER_MOCKS and has_base(type(value), "", "NonCallableMock")


def without_spy(value: Any) -> Any:
    """What a mock or a tracer's proxy hands its calls on to. Anything else is itself."""
    if type(value) in (str, int, dict):  # Most values.
        return value
    if type(value) is FunctionType:
        mock = vars(value).get("mock")  # An autospec is a function with a mock behind it.
        return _spied_on(mock, vars(value)) if is_mock(mock) else value
    if is_mock(value):
        return _spied_on(value, {})
    return _behind_proxy(value)


def _spied_on(mock: object, autospec: dict[str, Any]) -> Any:
    held = attributes_of(mock)
    effect = held.get("_mock_side_effect") or autospec.get("side_effect")
    for inner in (held.get("_mock_wraps"), wrapped_by(effect)):
        if inner is not None:
            return inner
    return mock


def _behind_proxy(value: Any) -> Any:
    """What one of `wrapt`'s wrappers stands for, with the wrapping code if that is the user's."""
    while has_base(type(value), "", "_FunctionWrapperBase"):
        wrapper = value._self_wrapper
        if type(wrapper) is FunctionType and not is_library(wrapper.__module__):
            return partial(wrapper, value.__wrapped__)
        value = value.__wrapped__
    return value


def is_settings(walk: Walk, cls: type) -> bool:
    """Whether it is a bag of unrelated values, of which only the ones that are named count."""
    named = any(SETTINGS_CLASS.search(name_of(base)) for base in bases_of(cls))
    return named or walk.knows("state", id(cls))


def is_record(value: object) -> bool:
    """Whether a library's object is a bag of attributes that the user filled."""
    cls = type(value)
    if cls is SimpleNamespace or is_a(value, enum.Enum) or is_a(value, tuple):
        return True
    return has_base(cls, "argparse", "Namespace") or has_base(cls, "starlette", "State")


def take(walk: Walk, value: Any, step: Step) -> Found | None:
    """What a step leads to, or None where that cannot be known without running code."""
    if type(value) in ATOMS or is_mock(value):
        return None
    if step.kind == "attr":
        return _attribute(walk, value, step.key)
    if type(value) is MappingProxyType:
        value = proxied(value)
    if is_a(value, dict) and not _overrides(walk, value, "__getitem__", "__missing__", "get"):
        if walk.knows(id(value)) or walk.knows(id(value), step.key):
            return WRITTEN
        found = walk.watch.item(value, step.key)
        if class_attribute(type(value), "default_factory") is not MISSING:
            return None
        return Found(found)
    if type(value) in (list, tuple) and step.kind == "key" and type(step.key) is int:
        if walk.knows(id(value)):
            return WRITTEN
        if size_of(value) <= _LONGEST_LIST:
            items = walk.watch.elements(value)
            return Found(items[step.key] if step.key < len(items) else MISSING)
    return None


def proxied(proxy: Any) -> Any:
    """The mapping behind a `MappingProxyType`."""
    return gc.get_referents(proxy)[0]


def _overrides(walk: Walk, value: Any, *names: str) -> bool:
    return any(
        name in members_of(base) and walk.owns_class(base)
        for base in bases_of(type(value))[:-2]
        for name in names
    )


def _attribute(walk: Walk, value: Any, name: str) -> Found | None:
    if is_a(value, ModuleType):
        namespace = walk.watch.attributes(value)
        if walk.knows(id(namespace), name):
            return WRITTEN
        return Found(walk.watch.item(namespace, name))
    if is_a(value, type):
        return _class_member(walk, value, name)
    if type(value) is FunctionType and name == "__doc__":
        return Found(unindented(walk.watch.attribute(value, name) or ""))
    cls = class_of(value)
    is_users = walk.owns_class(cls) or type(value) is FunctionType
    if not is_users and not is_record(value) and not _has_setting(value, name):
        return None
    owner, member = inherited(walk, bases_of(cls), name)
    if owner is enum.Enum and name == "value" and type(value) is not Instance:
        return Found(walk.watch.item(walk.watch.attributes(value), "_value_"))
    if type(value) is not Instance and not _is_property(member):
        # A callback's handler is called by the nodes' models, and keeps what it sees.
        is_handler = owner is None and has_base(cls, "langchain_core", "BaseCallbackHandler")
        if is_handler or walk.knows(id(value), name) or walk.knows(id(value)):
            return WRITTEN
        if type(member) in _FIELD_DESCRIPTORS and type(value) is not FunctionType:
            return Found(walk.watch.slot(value, member))
        for held in stores_of(walk, value):
            if (found := walk.watch.item(held, name)) is not MISSING:
                return Found(found)
    if owner is None:
        hook = class_attribute(cls, "__getattr__")
        is_dynamic = type(hook) is FunctionType and walk.owns_function(hook)
        unknown = is_dynamic or type(value) is Instance or is_a(value, dict)
        return None if unknown else Found(MISSING)
    return bound(walk, owner, name, member, value)


def _has_setting(value: object, name: str) -> bool:
    """Whether it is a plain field of a LangChain object, like `llm.model_name`, or `app.state`."""
    if name == "state" and has_base(type(value), "starlette", "Starlette"):
        return True
    fields = class_attribute(type(value), "__pydantic_fields__")
    return type(fields) is dict and name in fields and "client" not in name


def stores_of(walk: Walk, value: Any) -> list[dict[str, Any]]:
    """The dicts that hold an object's attributes."""
    stores = [walk.watch.attributes(value)]
    for name in ("__pydantic_private__", "__pydantic_extra__"):
        descriptor = class_attribute(type(value), name)
        if type(descriptor) is MemberDescriptorType:
            stores.append(walk.watch.slot(value, descriptor))
    if module_of(type(value)).startswith("starlette"):
        stores = [stores[0].get("_state", {})]
    return [held for held in stores if type(held) is dict]


def inherited(walk: Walk, bases: tuple[type, ...], name: str) -> tuple[type | None, Any]:
    """The first of the classes that defines a name, and its definition."""
    for base in bases:
        members = members_of(base)
        found = (
            walk.watch.item(members, name) if walk.owns_class(base) else members.get(name, MISSING)
        )
        if found is not MISSING:
            return base, found
    return None, MISSING


def _is_property(member: object) -> bool:
    return is_a(member, property) or is_a(member, cached_property)


def bound(walk: Walk, owner: type, name: str, member: Any, instance: Any) -> Found | None:
    """A member of a class as seen through an instance."""
    if not walk.owns_class(owner) or type(member) in _FIELD_DESCRIPTORS:
        return None
    if walk.knows(id(owner), name) or walk.knows(id(class_of(instance)), name):
        return WRITTEN
    if _is_property(member):
        getter = member.fget if is_a(member, property) else member.func
        return Found(MethodType(getter, instance), computed=True) if getter else None
    if type(member) is staticmethod:
        return Found(member.__func__)
    if type(member) is classmethod:
        return Found(MethodType(member.__func__, class_of(instance)))
    if type(member) is partialmethod:
        return Found(partial(member.func, instance, *member.args, **member.keywords))
    binds = class_attribute(type(member), "__get__") is not MISSING
    return Found(MethodType(member, instance) if binds and callable(member) else member)


def _class_member(walk: Walk, cls: type, name: str) -> Found | None:
    if name in (members := enum_members(cls)):
        return Found(members[name])
    if not walk.owns_class(cls):
        # A constant such as `timezone.utc`, which also goes by `UTC`.
        constant = members_of(cls).get(name)
        return Found(constant) if type(constant) is cls and module_of(cls) == "datetime" else None
    owner, member = inherited(walk, bases_of(cls), name)
    if owner is None and walk.knows(id(cls), name):
        return WRITTEN
    if owner is None:  # It may be a method of the user's metaclass.
        owner, member = inherited(walk, bases_of(type(cls)), name)
        return bound(walk, owner, name, member, cls) if owner else None
    found = bound(walk, owner, name, member, Instance(cls))
    is_plain_function = found is not None and not found.written and type(member) is FunctionType
    return Found(member) if is_plain_function else found
