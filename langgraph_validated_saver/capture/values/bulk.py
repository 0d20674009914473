"""Count a value by a digest, where it is too large to show or is a library's data object."""

from __future__ import annotations

import enum
import hashlib
import re
import uuid
import zlib
from collections import deque
from collections.abc import Callable
from functools import partial
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from ..code.references import Role
from ..ignore import OPERATIONAL, is_plumbing_name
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
from ..privacy import marker
from ..schema import Sight
from ..secrets import is_secret_name, looks_random, mask
from . import data
from .spots import Budget, Spot
from .stamps import is_clock_reading
from .walk import TooLarge, Walk, is_code

MAX_ITEMS = 5_000_000
# The functions, classes, models and so on inside one value that counts by a digest.
MAX_OTHERS = 5_000
# A library's objects of such classes change as they are used, and hold nothing of the program's.
_STATEFUL = re.compile(
    r"(?i).*(adapter|cache|channel|client|connection|console|cursor|engine|event|executor|faker"
    r"|generator|handler|iterator|limiter|lock|loop|manager|pool|queue|random|randomstate|registry"
    r"|resource|semaphore|service|session|sessionmaker|socket|thread|var|writer)"
    r"|count|local"
)
# Attributes in which a library keeps what it has worked out or seen.
_WORKING_STATE = re.compile(r"(?i).*(cache|memo|lock|logger|stats|last_).*")


class HoldsResource(Exception):
    """A library's object is no data: it holds a connection, a lock or the like."""


class _Digester:
    """Hashes all the data in a value, breadth first, so that depth is no limit."""

    def __init__(self, walk: Walk, spot: Spot) -> None:
        self.walk, self.spot = walk, spot
        self.size = 0
        # What is no data, and so needs an item of its own.
        self.others: list[Any] = []
        self._numbers: dict[int, int] = {}

    def digest(self, root: Any) -> str:
        """The SHA-256 of all that the value holds."""
        hashed = hashlib.sha256()
        waiting, seen = deque([root]), dict[int, tuple[int, object]]()
        while waiting:
            value = waiting.popleft()
            token = data.scalar(value)
            if token is None and id(value) in seen:
                token = f"@{seen[id(value)][0]}"
            elif token is None:
                seen[id(value)] = len(seen), value
                token, inside = self.open(value)
                self.count(len(inside))
                if all(type(item) in _SMALL for item in inside):
                    token += _listed(inside)
                else:
                    waiting += inside
            hashed.update(token.encode("utf-8", "surrogatepass") + b"\0")
        return hashed.hexdigest()

    def count(self, items: int) -> None:
        """Add to the number of items met, and refuse past the limit."""
        self.size += items
        if self.size > MAX_ITEMS:
            raise TooLarge(self.spot.name, f"holds more than {MAX_ITEMS:,} items")

    def open(self, value: Any) -> tuple[str, list[Any]]:
        """A token for the value itself, and what it holds."""
        walk, cls = self.walk, type(value)
        if data.is_container(value):
            if walk.is_mutated(value):
                return "written", []
            if data.size_of(value) > MAX_ITEMS:
                self.count(data.size_of(value))
            return self.container(value)
        is_users = walk.owns_class(cls) and not is_code(value)
        if cls is SimpleNamespace or (is_users and not has_base(cls, "lang", "Runnable")):
            held = walk.watch.attributes(value)
            names = [name for name in walk.watch.keys(held) if not _is_cached(cls, name)]
            inside = []
            for name in names:
                if not self.is_written(value, name):
                    inside += [name, held[name]]
            walk.watch.values(held)
            slots = [walk.watch.slot(value, slot) for slot in _slots_of(cls)]
            inside += [item for item in slots if item is not MISSING]
            return f"{self.other(cls)} {len(inside)}", inside
        if has_base(cls, "langchain_core", "Document"):
            held = walk.watch.attributes(value)
            return "document", [walk.watch.item(held, key) for key in ("page_content", "metadata")]
        return self.other(value), []

    def is_written(self, holder: object, name: str) -> bool:
        return self.walk.has_assigned_key(holder) and self.walk.is_assigned(holder, name)

    def container(self, value: Any) -> tuple[str, list[Any]]:
        """Like `open`, for a dict, a set or a sequence. Entries that nodes set are left out."""
        watch = self.walk.watch
        if is_a(value, dict):
            inside = []
            for key, item in zip(watch.keys(value), watch.values(value), strict=True):
                if type(key) not in data.ATOMS or not self.is_written(value, key):
                    inside += [key, _without_key(key, item)]
            return f"dict {len(inside)}", inside
        items = watch.elements(value)
        if is_a(value, set) or is_a(value, frozenset):
            return "set", sorted(data.scalar(item) or self.digest(item) for item in items)
        return f"list {len(items)}", items

    def other(self, value: Any) -> str:
        """A token for something that is no data. The caller describes it."""
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.others)
            self.others.append(value)
        if len(self.others) > MAX_OTHERS:
            excess = f"holds more than {MAX_OTHERS:,} functions, models and other objects"
            raise TooLarge(self.spot.name, excess)
        return f"#{self._numbers[id(value)]}"


_SMALL = frozenset({type(None), bool, float, int, str})


def _listed(items: list[Any]) -> str:
    try:
        return mask(ascii(items))
    except ValueError:  # An integer with more digits than Python will write.
        return ", ".join(str(data.scalar(item)) for item in items)


def _without_key(name: object, item: Any) -> Any:
    is_key = type(name) is str and type(item) is str and is_secret_name(name) and looks_random(item)
    return None if is_key else item


def _is_cached(cls: type, name: str) -> bool:
    return name_of(type(class_attribute(cls, name))) == "cached_property"


def _slots_of(cls: type) -> list[Any]:
    members = (member for base in bases_of(cls) for member in members_of(base).items())
    return [
        slot for name, slot in members if type(slot) is MemberDescriptorType and name[:2] != "__"
    ]


def describe_in_bulk(walk: Walk, value: Any, spot: Spot) -> None:
    """Describe a container or one of the user's objects by one digest of all its data."""
    digester = _Digester(walk, spot)
    digest = digester.digest(value)
    spot.item.sight = Sight.LARGE_VALUES
    walk.add(spot, digest, f"{digester.size:,} items, {marker(digest)}")
    fresh = spot.but(budget=Budget(), depth=0, role=Role.READ)
    for index, other in enumerate(digester.others):
        at = fresh.child(f"inside{index}")
        walk.later(partial(walk.value, other, at), at)


class _LibraryDigester(_Digester):
    """Also opens libraries' objects, by what they would give to `pickle`."""

    def container(self, value: Any) -> tuple[str, list[Any]]:
        if is_a(value, dict):
            kept = [pair for pair in dict.items(value) if _is_data(*pair)]
            return f"dict {len(kept)}", [part for pair in kept for part in pair]
        base: Any = next(cls for cls in data.CONTAINERS if is_a(value, cls))
        items = list(base.__iter__(value))
        if base in (set, frozenset):
            return "set", sorted(data.scalar(item) or self.digest(item) for item in items)
        return f"list {len(items)}", items

    def open(self, value: Any) -> tuple[str, list[Any]]:
        cls = type(value)
        if data.is_container(value):
            return self.container(value)
        if is_code(value) or is_a(value, enum.Enum) or cls is object:
            return self.code(value), []
        if self.walk.owns_class(cls):
            return self.other(value), []
        if has_base(cls, "logging", "Logger"):
            return "logger", []
        if _STATEFUL.fullmatch(name_of(cls)):
            raise HoldsResource
        content = buffer_of(value)
        if content is not None:
            return f"{name_of(cls)} {hashlib.sha256(content).hexdigest()}", []
        return name_of(cls), _state_of(value)

    def code(self, value: Any) -> str:
        """The user's code is described. A library's goes by its name."""
        is_users = self.walk.owns_class(value) if is_a(value, type) else False
        if "__globals__" in members_of(type(value)):
            is_users = self.walk.owns_function(value)
        return self.other(value) if is_users else data.label_of(value)


def _is_data(name: object, value: Any) -> bool:
    """False for an attribute that is a setting, or that is new in each process."""
    if is_clock_reading(value) or (type(value) is uuid.UUID and value.version == 4):
        return False
    if type(name) is not str or name in ("tags", "metadata"):
        return True
    name = name.strip("_")
    patterns = OPERATIONAL, _WORKING_STATE
    return not is_plumbing_name(name) and not any(one.fullmatch(name) for one in patterns)


def _state_of(value: Any) -> list[Any]:
    """What `pickle` would write for a library's object."""
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        raise HoldsResource from None
    if type(reduced) is str:
        return [reduced]
    _, arguments, state, items, entries = (*reduced, None, None, None)[:5]
    if type(state) is dict:
        state = {key: item for key, item in state.items() if not _is_cached(type(value), str(key))}
    return [arguments, state, list(items or ()), list(entries or ())]


def buffer_of(value: Any) -> memoryview | bytes | None:
    """The bytes of an array of numbers, or None for anything else."""
    try:
        view = memoryview(value)
    except (TypeError, ValueError, BufferError):
        return None
    if "O" in view.format:  # Addresses of objects.
        return None
    return view if view.c_contiguous else view.tobytes()


def describe_array(walk: Walk, array: Any, spot: Spot) -> bool:
    """Describe an array by its bytes, which are read again at each run. False if it is none."""
    content = buffer_of(array)
    if content is None:
        return False
    walk.watch.equal((id(array), "bytes"), lambda: zlib.crc32(buffer_of(array) or b""))
    view, digest = memoryview(array), hashlib.sha256(content).hexdigest()
    walk.add(spot, f"array of shape {view.shape} and type {view.format}, SHA-256 {digest}")
    return True


def describe_table(walk: Walk, read: Callable[[], str], key: object, spot: Spot) -> None:
    """Describe a data frame by a digest that `read` works out again at each run."""
    digest = walk.watch.equal((id(key), "table"), read)
    walk.add(spot, digest, f"a table, {marker(digest)}")


# Each object with its digest and what else it holds, from when it was first met.
_first_seen: dict[int, tuple[object, str, list[Any]]] = {}
_MAX_REMEMBERED = 256


def describe_library_data(walk: Walk, value: Any, spot: Spot) -> None:
    """Describe a library's object by what it held when this process first met it.

    A library may change its own objects as they are used, so reading one again would tell nothing.

    Raises:
        HoldsResource: It is a client, a connection or the like.
    """
    if id(value) not in _first_seen:
        digester = _LibraryDigester(walk, spot)
        _first_seen[id(value)] = value, digester.digest(value), digester.others
        if len(_first_seen) > _MAX_REMEMBERED:
            del _first_seen[next(iter(_first_seen))]
    _, digest, others = _first_seen[id(value)]
    cls = type(value)
    walk.add(spot, digest, f"{module_of(cls).partition('.')[0]}.{name_of(cls)} {marker(digest)}")
    for index, other in enumerate(others):
        walk.value(other, spot.child(f"inside{index}", role=Role.READ))
