"""Reduce a node to what it is made of, so that its twin in a graph built anew can be recognised.

Closures, partials, containers and plain objects go by their contents. All else goes by identity,
which can only make two nodes look more different than they are. An outline must cover all that a
walk can read in these objects. What a walk reads in modules is covered by its `Watch`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from pathlib import PosixPath, WindowsPath
from types import CellType, FunctionType, GenericAlias, MemberDescriptorType, MethodType, UnionType
from typing import Any

from .._langgraph import structure
from .declaration import Declaration, declared_on
from .ownership import is_framework, is_library, package_of
from .peek import (
    MISSING,
    attributes_of,
    bases_of,
    derives,
    has_base,
    members_of,
    module_of,
    name_of,
    parents_of,
)
from .secrets import words
from .values.watch import or_missing

_MAX_VALUES, _MAX_ITEMS = 50_000, 500
_BY_VALUE = frozenset({bool, int, bytes})
_PLAIN = frozenset(map(id, (type(None), bool, int, float, str, dict, list, FunctionType)))
_BY_REPR = frozenset({float, PosixPath, WindowsPath})
# What a LangChain object makes for itself from these packages, a walk knows only by its class.
_RESOURCES = words("_thread anthropic concurrent httpx httpx2 openai threading")
# A walk reads none of these. Most are what a library has worked out from the rest.
_UNREAD = words(
    """__dict__ __signature__ __weakref__ _abc_impl __pydantic_fields_set__ _attributes_set
    __pydantic_core_schema__ __pydantic_decorators__ __pydantic_generic_metadata__
    __pydantic_parent_namespace__ __pydantic_serializer__ __pydantic_validator__
    __pydantic_setattr_handlers__ _injected_args"""
)

# Lists all that a walk could read in an object, or gives None if it goes by identity.
_Opener = Callable[[Any], "list[Any] | None"]


class Outline:
    """The contents of some objects, as one key.

    Args:
        units: The outlines of middlewares, by id. An agent's nodes all lead to the same ones.
    """

    def __init__(self, roots: Iterable[Any], units: dict[int, Outline | None]) -> None:
        # Objects that go by their contents, in an order that twins share; and by identity.
        self.opened: list[Any] = []
        self.pinned: list[Any] = []
        self._units = units
        self.key = tuple(self._tokens(list(roots)))

    def _tokens(self, waiting: list[Any]) -> list[object]:
        """One token for each value, breadth first. A value that recurs is its first number."""
        tokens: list[object] = []
        numbers: dict[int, int] = {}
        for value in waiting:  # Grows with what each value holds.
            cls = type(value)
            if cls is str or value is None:
                tokens.append(value)
                continue
            if id(value) in numbers:
                tokens.append(numbers[id(value)])
                continue
            opener = _OPENERS.get(id(cls)) or _opener_for(cls)
            if opener is _as_literal:
                tokens.append((cls, value if cls in _BY_VALUE else repr(value)))
                continue
            if cls is not tuple:  # Equal tuples may or may not be one object.
                numbers[id(value)] = len(tokens)
            unit = self._unit(value) if opener is _open_middleware else None
            inside = None if unit or len(waiting) > _MAX_VALUES else _try(opener, value)
            if unit is not None:
                tokens.append(unit.key)
            elif inside is None:
                self.pinned.append(value)
                tokens.append((None, id(value)))
            else:
                self.opened.append(value)
                tokens.append((opener, len(inside)))
                waiting += inside
        return tokens

    def _unit(self, middleware: object) -> Outline | None:
        """Its own outline, or None while that is being made."""
        if id(middleware) not in self._units:
            self._units[id(middleware)] = None
            self._units[id(middleware)] = Outline([middleware], self._units)
        unit = self._units[id(middleware)]
        if unit is not None:
            self.opened += unit.opened
            self.pinned += unit.pinned
        return unit


def _try(opener: _Opener, value: Any) -> list[Any] | None:
    try:
        return opener(value)
    except Exception:  # An annotation that cannot be evaluated, or a dict that is being resized.
        return None


def _as_literal(value: Any) -> None:
    """Marks the classes whose objects are tokens themselves."""


def _by_identity(value: Any) -> None:
    """Marks the classes whose objects are never opened."""


def _open_items(items: Any) -> list[Any] | None:
    return [type(items).__name__, *items] if len(items) <= _MAX_ITEMS else None


def _open_dict(table: dict[Any, Any]) -> list[Any] | None:
    return [*table, *table.values()] if len(table) <= _MAX_ITEMS else None


def _open_cell(cell: CellType) -> list[Any]:
    return [or_missing(getattr, cell, "cell_contents")]


def _open_method(method: MethodType) -> list[Any]:
    return [method.__func__, method.__self__]


def _open_partial(function: partial[Any]) -> list[Any] | None:
    if declared_on(function) is not None:
        return None
    return [function.func, function.args, function.keywords, vars(function)]


def _open_type_hint(hint: Any) -> list[Any]:
    return [getattr(hint, "__origin__", None), *hint.__args__]


def _open_function(function: FunctionType) -> list[Any] | None:
    """A closure. A function of a module goes by identity."""
    code, held = function.__code__, vars(function)
    if "<locals>" not in code.co_qualname:
        return None
    if not is_framework(str(function.__globals__.get("__name__"))):
        inside: list[Any] = [function.__defaults__, function.__kwdefaults__, function.__name__]
        inside += [function.__doc__, held, function.__annotations__, id(function.__globals__)]
        return [code, *inside, *(function.__closure__ or ())]
    if "__wrapped__" in held:  # A walk sees through a library's decorator.
        return [code, held["__wrapped__"], declared_on(function)]
    return [code, declared_on(function), *(function.__closure__ or ())]


def _open_graph(graph: Any) -> list[Any] | None:
    """A subgraph's nodes have outlines of their own."""
    return [declared_on(graph)] if structure.is_checkpointed(graph) else None


def _open_class(cls: type) -> list[Any] | None:
    """A class that is made with the graph, such as the schema of a tool's arguments."""
    if _is_lasting(cls) or declared_on(cls) is not None or "__orig_bases__" in members_of(cls):
        return None
    members = {name: one for name, one in members_of(cls).items() if name not in _UNREAD}
    return [name_of(cls), parents_of(cls), members]


def _open_object(slots: tuple[Any, ...], is_frameworks: bool, value: Any) -> list[Any] | None:
    """An object's class, attributes and slots."""
    if declared_on(value) is not None:
        return None
    held = attributes_of(value)
    names = [name for name in held if name not in _UNREAD]
    inside = [held[name] for name in names]
    if "id" in held and has_base(type(value), "langchain_core", "BaseMessage"):
        inside[names.index("id")] = None  # Each new message gets another, which does not count.
    if is_frameworks:
        inside = [one if id(type(one)) in _PLAIN else _without_resource(one) for one in inside]
    inside += [or_missing(slot.__get__, value) for slot in slots]
    return [type(value), "\0".join(map(str, names)), *inside]


def _open_middleware(middleware: Any) -> list[Any] | None:
    return _open_object((), not _is_users(type(middleware)), middleware)


# By the id of a class that lasts as long as the process.
_OPENERS: dict[int, _Opener] = {
    **dict.fromkeys(map(id, _BY_VALUE | _BY_REPR), _as_literal),
    **dict.fromkeys(map(id, (list, tuple, set, frozenset)), _open_items),
    **dict.fromkeys(map(id, (GenericAlias, UnionType)), _open_type_hint),
    **dict.fromkeys(map(id, (Declaration, type(MISSING), object)), _by_identity),
    id(dict): _open_dict,
    id(CellType): _open_cell,
    id(FunctionType): _open_function,
    id(MethodType): _open_method,
    id(partial): _open_partial,
}
_KEPT_CLASSES: list[type] = []


def _opener_for(cls: type) -> _Opener:
    """How objects of a class are opened."""
    slots = _slots_of(cls)
    opener: _Opener = _by_identity
    if derives(cls, type):
        opener = _open_class
    elif has_base(cls, "langgraph.pregel", "Pregel"):
        opener = _open_graph
    elif slots == () and has_base(cls, "langchain", "AgentMiddleware"):
        opener = _open_middleware
    elif slots is not None and not has_base(cls, "langgraph", "_TaskFunction"):
        opener = _opener_of_objects(slots, not _is_users(cls))
    if _is_lasting(cls):
        _KEPT_CLASSES.append(cls)
        _OPENERS[id(cls)] = opener
    return opener


@lru_cache(maxsize=1024)
def _opener_of_objects(slots: tuple[Any, ...], is_frameworks: bool) -> _Opener:
    return partial(_open_object, slots, is_frameworks)


def _is_lasting(cls: type) -> bool:
    """Whether its module holds it, or it is built in."""
    module = module_of(cls)
    return module == "builtins" or attributes_of(sys.modules.get(module)).get(name_of(cls)) is cls


def _is_users(cls: type) -> bool:
    return not is_framework(module_of(cls))


def _slots_of(cls: type) -> tuple[Any, ...] | None:
    """None unless its objects hold nothing but attributes."""
    bases = bases_of(cls)[:-1]
    for module in map(module_of, bases):
        is_known = is_framework(module) or package_of(module) in ("abc", "pydantic", "typing")
        if not is_known and is_library(module):
            return None
    members = [pair for base in bases for pair in members_of(base).items()]
    unread = _UNREAD if _is_users(cls) else _UNREAD | {"__pydantic_private__"}
    read = [member for name, member in members if name not in unread]
    return tuple(member for member in read if type(member) is MemberDescriptorType)


def _without_resource(value: Any) -> Any:
    """Each model makes its own HTTP client, and a middleware may make a lock or a pool."""
    cls = type(value)
    if package_of(module_of(cls)) not in _RESOURCES:
        return value
    packages = {package_of(module_of(base)) for base in bases_of(cls)[:-1]}
    return cls if packages.isdisjoint(("builtins", "pydantic")) else value
