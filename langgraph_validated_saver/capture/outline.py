"""Reduce a node to what it is made of, so that its twin in a graph built anew can be recognised.

Closures, partials, containers and plain objects go by their contents. All else goes by identity,
which can only make two nodes look more different than they are.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from pathlib import PosixPath, WindowsPath
from types import FunctionType, GenericAlias, MemberDescriptorType, MethodType, UnionType
from typing import Any
from weakref import WeakKeyDictionary

from .._langgraph import structure
from .declaration import Declaration, declared_on
from .ownership import is_framework, is_library, package_of
from .peek import MISSING, bases_of, class_attribute, is_a, members_of, module_of
from .values.watch import Watch

_MAX_OBJECTS, _MAX_ITEMS = 500, 200
_BY_VALUE = frozenset({type(None), bool, int, str, bytes})
_BY_REPR = frozenset({float, PosixPath, WindowsPath})
_FUNCTION_PARTS = ("__code__", "__defaults__", "__kwdefaults__", "__name__", "__doc__")
_CLIENTS = ("anthropic", "httpx", "openai")
_slots: WeakKeyDictionary[type, tuple[Any, ...] | None] = WeakKeyDictionary()


class Outline:
    def __init__(self, roots: Iterable[Any]) -> None:
        self.watch = Watch()
        # Objects that go by their contents, in an order that twins share; and by identity.
        self.opened: list[Any] = []
        self.pinned: list[Any] = []
        self._numbers: dict[int, int] = {}
        tokens: list[object] = []
        waiting = list(roots)
        for value in waiting:
            cls = type(value)
            if cls in _BY_VALUE:
                tokens.append((cls, value))
            elif cls in _BY_REPR:
                tokens.append((cls, repr(value)))
            elif id(value) in self._numbers:
                tokens.append(self._numbers[id(value)])
            elif len(self.opened) < _MAX_OBJECTS and (inside := self._try(value)) is not None:
                self._note(value)
                self.pinned.append(cls)
                tokens.append((id(cls), len(inside)))
                waiting += inside
            else:
                self.pinned.append(value)
                tokens.append((None, id(value)))
        self.key = tuple(tokens)

    def _note(self, value: object) -> None:
        self._numbers[id(value)] = len(self.opened)
        self.opened.append(value)

    def _try(self, value: Any) -> list[Any] | None:
        try:
            return self._open(value)
        except Exception:  # No object, however odd, may fail a run.
            return None

    def _open(self, value: Any) -> list[Any] | None:
        """All that a walk could read in the value, or None if it goes by identity."""
        cls, watch = type(value), self.watch
        if cls is FunctionType:
            return self._function(value) if "<locals>" in value.__code__.co_qualname else None
        if cls is tuple or cls is list or cls is set or cls is frozenset:
            return watch.elements(value) if len(value) <= _MAX_ITEMS else None
        if cls is dict:
            return [*watch.keys(value), *watch.values(value)] if len(value) <= _MAX_ITEMS else None
        if cls is MethodType:
            return [value.__func__, value.__self__]
        if cls is GenericAlias or cls is UnionType:
            return [getattr(value, "__origin__", None), *value.__args__]
        if declared_on(value) is not None:
            return None
        if cls is partial:
            return [value.func, value.args, value.keywords, vars(value)]
        return self._object(value)

    def _function(self, function: FunctionType) -> list[Any]:
        inside = [self.watch.attribute(function, name) for name in _FUNCTION_PARTS]
        inside += [id(function.__globals__), function.__annotations__, vars(function)]
        for cell in function.__closure__ or ():
            inside += [self._numbers.get(id(cell)), self.watch.cell(cell)]
            if id(cell) not in self._numbers:
                self._note(cell)
        return inside

    def _object(self, value: Any) -> list[Any] | None:
        cls = type(value)
        if class_attribute(type(cls), "__hash__") is not vars(object)["__hash__"] or _stands_alone(
            value
        ):
            return None
        if (slots := _slots.get(cls, MISSING)) is MISSING:
            slots = _slots[cls] = _slots_of(cls)
        if slots is None:
            return None
        held = self.watch.attributes(value)
        inside = [*self.watch.keys(held), *map(_without_client, self.watch.values(held))]
        return inside + [self.watch.slot(value, slot) for slot in slots]


def _stands_alone(value: object) -> bool:
    """Whether a walk hands on the object itself, and not only what it found there."""
    if value is MISSING or type(value) is Declaration or is_a(value, type):
        return True
    return structure.is_graph(value) or structure.task_of(value) is not None


def _slots_of(cls: type) -> tuple[Any, ...] | None:
    """None unless its objects hold nothing but attributes."""
    bases = bases_of(cls)[:-1]
    for module in map(module_of, bases):
        is_known = is_framework(module) or package_of(module) in ("abc", "pydantic", "typing")
        if not is_known and is_library(module):
            return None
    found = [
        m for base in bases for m in members_of(base).values() if type(m) is MemberDescriptorType
    ]
    return tuple(found) if bases else None


def _without_client(value: Any) -> Any:
    """Each model makes its own HTTP client, of which a walk sees only the class."""
    cls = type(value)
    if cls in _BY_VALUE or package_of(module_of(cls)) not in _CLIENTS:
        return value
    is_data = any(
        package_of(module_of(base)) in ("builtins", "pydantic") for base in bases_of(cls)[:-1]
    )
    return value if is_data else cls
