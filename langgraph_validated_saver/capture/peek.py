"""Look at objects without running their code: no property, `__getattr__` or `__class__` hook."""

from __future__ import annotations

from collections.abc import Mapping
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any


class _Missing:
    """No such attribute or key."""


MISSING: Any = _Missing()

_MRO = type.__dict__["__mro__"].__get__
_PARENTS = type.__dict__["__bases__"].__get__
_NAMESPACE = type.__dict__["__dict__"].__get__
_NAME = type.__dict__["__name__"].__get__
_MODULE = type.__dict__["__module__"].__get__
_IS_SUBTYPE = type.__subclasscheck__


def is_a(value: object, cls: type) -> bool:
    """Like `isinstance`, which would ask the object for its `__class__`."""
    return _IS_SUBTYPE(cls, type(value))


def derives(cls: type, base: type) -> bool:
    """Like `issubclass`, which would ask the metaclass."""
    return _IS_SUBTYPE(base, cls)


def bases_of(cls: type) -> tuple[type, ...]:
    """The class and all its bases, in the order in which Python searches them."""
    bases: tuple[type, ...] = _MRO(cls)
    return bases


def parents_of(cls: type) -> tuple[type, ...]:
    """The direct bases."""
    parents: tuple[type, ...] = _PARENTS(cls)
    return parents


def members_of(cls: type) -> Mapping[str, Any]:
    """What the class itself defines."""
    members: Mapping[str, Any] = _NAMESPACE(cls)
    return members


def name_of(cls: type) -> str:
    """The class's own name."""
    return str(_NAME(cls))


def module_of(cls: type) -> str:
    """The name of the class's module, or ""."""
    try:
        module = _MODULE(cls)
    except AttributeError:
        return ""
    return module if type(module) is str else ""


def has_base(cls: type, package: str, *names: str) -> bool:
    """Whether it derives from a class known by name, so that its package need not be imported."""
    for base in _MRO(cls):  # noqa: SIM110 (a generator takes twice as long)
        if _NAME(base) in names and module_of(base).startswith(package):
            return True
    return False


def class_attribute(cls: type, name: str) -> Any:
    """What the class or a base defines under a name, unbound, or MISSING."""
    for base in _MRO(cls):
        found = _NAMESPACE(base).get(name, MISSING)
        if found is not MISSING:
            return found
    return MISSING


def dict_descriptor(value: object) -> Any:
    """The built-in descriptor that gives the object's `__dict__`, or None."""
    for base in _MRO(type(value)):
        found = _NAMESPACE(base).get("__dict__")
        if type(found) in (GetSetDescriptorType, MemberDescriptorType):
            return found
    return None


def attributes_of(value: object) -> dict[str, Any]:
    """The object's `__dict__`, or an empty dict if it has none."""
    if type(value) is ModuleType or type(value) is FunctionType:
        return value.__dict__
    descriptor = dict_descriptor(value)
    found = descriptor.__get__(value) if descriptor is not None else None
    return found if is_a(found, dict) else {}  # type: ignore[return-value]


def wrapped_by(value: object) -> Any:
    """What a decorator keeps as `__wrapped__`, or None."""
    if type(value) is FunctionType:
        return value.__dict__.get("__wrapped__")
    if is_a(value, type):
        return None
    return attributes_of(value).get("__wrapped__")


def unwrapped(value: Any) -> Any:
    """The function under all decorators that keep `__wrapped__`."""
    for _ in range(20):
        inner = wrapped_by(value)
        if inner is None:
            break
        value = inner
    return value
