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
from ..peek import (
    MISSING,
    bases_of,
    class_attribute,
    has_base,
    is_a,
    members_of,
    module_of,
    name_of,
)
from .data import ATOMS, size_of
from .schemas import enum_members, unindented
from .stand_ins import is_mock
from .walk import Walk

# An entry of a longer list is not looked up alone, since the whole list would be watched anyway.
_LONGEST_LIST = 50_000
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
    if is_a(value, dict):
        return _entry(walk, value, step.key)
    if type(value) in (list, tuple) and type(step.key) is int:
        return _element(walk, value, step.key)
    return None


def _entry(walk: Walk, table: dict[Any, Any], key: Any) -> Found | None:
    if _overrides(walk, table, "__getitem__", "__missing__", "get"):
        return None
    if walk.is_written(table, key):
        return WRITTEN
    found = walk.watch.item(table, key)
    if class_attribute(type(table), "default_factory") is not MISSING:
        return None
    return Found(found)


def _element(walk: Walk, sequence: Any, index: int) -> Found | None:
    if walk.is_mutated(sequence):
        return WRITTEN
    if size_of(sequence) > _LONGEST_LIST:
        return None
    items = walk.watch.elements(sequence)
    return Found(items[index] if index < len(items) else MISSING)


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
    """What `value.name` gives, found without running code. None if that cannot be told."""
    if is_a(value, ModuleType):
        namespace = walk.watch.attributes(value)
        if walk.is_assigned(namespace, name):
            return WRITTEN
        return Found(walk.watch.item(namespace, name))
    if is_a(value, type):
        return _class_member(walk, value, name)
    if type(value) is FunctionType and name == "__doc__":
        return Found(unindented(walk.watch.attribute(value, name) or ""))
    cls = class_of(value)
    is_users = walk.owns_class(cls) or type(value) is FunctionType
    if not (is_users or is_record(value) or _has_setting(value, name)):
        return None
    owner, member = inherited(walk, bases_of(cls), name)
    if type(value) is Instance:
        return bound(walk, owner, name, member, value)
    if (owner, name) == (enum.Enum, "value"):
        return Found(walk.watch.item(walk.watch.attributes(value), "_value_"))
    if not _is_property(member):
        found = _own_attribute(walk, value, name, member)
        if found is not None:
            return found
    if owner is not None:
        return bound(walk, owner, name, member, value)
    return None if _may_compute_attributes(walk, value) else Found(MISSING)


def _own_attribute(walk: Walk, value: Any, name: str, member: Any) -> Found | None:
    """What the object itself holds under a name. `member` is what its class has, or MISSING."""
    if walk.is_written(value, name):
        return WRITTEN
    # A callback's handler is called by the nodes' models, and keeps what it sees.
    if member is MISSING and has_base(type(value), "langchain_core", "BaseCallbackHandler"):
        return WRITTEN
    if type(member) in _FIELD_DESCRIPTORS and type(value) is not FunctionType:
        return Found(walk.watch.slot(value, member))
    for held in stores_of(walk, value):
        found = walk.watch.item(held, name)
        if found is not MISSING:
            return Found(found)
    return None


def _may_compute_attributes(walk: Walk, value: Any) -> bool:
    hook = class_attribute(type(value), "__getattr__")
    if type(hook) is FunctionType and walk.owns_function(hook):
        return True
    return is_a(value, dict)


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
        found = members.get(name, MISSING)
        if walk.owns_class(base):
            found = walk.watch.item(members, name)
        if found is not MISSING:
            return base, found
    return None, MISSING


def _is_property(member: object) -> bool:
    return is_a(member, property) or is_a(member, cached_property)


def bound(walk: Walk, owner: type | None, name: str, member: Any, instance: Any) -> Found | None:
    """A member of a class as seen through an instance. None unless the user's class has it."""
    if owner is None or not walk.owns_class(owner) or type(member) in _FIELD_DESCRIPTORS:
        return None
    if walk.is_assigned(owner, name) or walk.is_assigned(class_of(instance), name):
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
    """What `Class.name` leads to."""
    if name in enum_members(cls):
        return Found(enum_members(cls)[name])
    if not walk.owns_class(cls):
        return _library_constant(cls, name)
    owner, member = inherited(walk, bases_of(cls), name)
    if owner is None:
        if walk.is_assigned(cls, name):
            return WRITTEN
        owner, member = inherited(walk, bases_of(type(cls)), name)  # The user's metaclass.
        return bound(walk, owner, name, member, cls)
    found = bound(walk, owner, name, member, Instance(cls))
    if found is not None and found is not WRITTEN and type(member) is FunctionType:
        return Found(member)  # Through its class, a method is a plain function.
    return found


def _library_constant(cls: type, name: str) -> Found | None:
    """A constant such as `timezone.utc`, which also goes by `UTC`."""
    constant = members_of(cls).get(name)
    if module_of(cls) == "datetime" and type(constant) is cls:
        return Found(constant)
    return None
