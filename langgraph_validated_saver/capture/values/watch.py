"""Remember every read that a capture rests on, so that a later run only has to repeat them."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Hashable, Mapping
from functools import partial
from itertools import chain
from operator import call, eq, is_
from types import CellType, MappingProxyType
from typing import Any

from ..peek import MISSING, dict_descriptor, is_a

Probe = Callable[[], Any]


def or_missing(read: Callable[..., Any], *arguments: Any) -> Any:
    """What `read` gives, or MISSING for an empty slot or cell."""
    try:
        return read(*arguments)
    except (AttributeError, ValueError):
        return MISSING


def _has_items(read: Probe, items: list[Any]) -> bool:
    now = list(read())
    return len(now) == len(items) and all(map(is_, now, items))


class Watch:
    """Reads values and records them. `holds` repeats all the reads in a few C loops."""

    def __init__(self) -> None:
        self._same: dict[Hashable, tuple[Probe, Any]] = {}
        self._equal: dict[Hashable, tuple[Probe, Any]] = {}
        self._contents: dict[Hashable, tuple[Collection[Any], list[Any]]] = {}
        self._kept: list[object] = []
        self._flat: tuple[list[Any], ...] | None = None

    def same(self, key: Hashable, probe: Probe) -> Any:
        """Read something that must stay the very same object."""
        known = self._same.get(key)
        if known is None:
            known = self._same[key] = probe, probe()
        return known[1]

    def equal(self, key: Hashable, probe: Probe) -> Any:
        """Read built-in data that must stay equal."""
        if key not in self._equal:
            self._equal[key] = probe, probe()
        return self._equal[key][1]

    def keep(self, value: object) -> None:
        """Keep an object alive, because its id has been noted."""
        self._kept.append(value)

    def item(self, holder: Mapping[Any, Any], key: Any) -> Any:
        """An entry of a dict or of a class's namespace."""
        if (known := self._same.get((id(holder), key))) is not None:
            return known[1]
        get = MappingProxyType.get if type(holder) is MappingProxyType else dict.get
        return self.same((id(holder), key), partial(get, holder, key, MISSING))

    def attribute(self, holder: object, name: str) -> Any:
        """An attribute of a built-in or LangGraph object, which is safe to ask for."""
        return self.same((id(holder), ".", name), partial(getattr, holder, name, MISSING))

    def slot(self, holder: object, descriptor: Any) -> Any:
        """A slot of an object, or MISSING."""
        probe = partial(or_missing, descriptor.__get__, holder)
        return self.same((id(holder), "slot", id(descriptor)), probe)

    def cell(self, cell: CellType) -> Any:
        """A variable of a closure, or MISSING."""
        read = partial(getattr, cell, "cell_contents")
        is_empty = or_missing(read) is MISSING
        return self.same(id(cell), partial(or_missing, read) if is_empty else read)

    def attributes(self, holder: object) -> dict[str, Any]:
        """An object's `__dict__`, which pydantic replaces on a validated assignment."""
        descriptor = dict_descriptor(holder)
        if descriptor is None:
            return {}
        found = self.same((id(holder), ".", "__dict__"), partial(descriptor.__get__, holder))
        return found if is_a(found, dict) else {}

    def keys(self, holder: Mapping[Any, Any]) -> list[Any]:
        """The keys of a dict or of a class's namespace."""
        base: Any = OrderedDict if is_a(holder, OrderedDict) else dict
        self.keep(holder)
        base = MappingProxyType if type(holder) is MappingProxyType else base
        return self._view((id(holder), "keys"), base.keys(holder))

    def values(self, holder: dict[Any, Any]) -> list[Any]:
        """The values of a dict."""
        base: Any = OrderedDict if is_a(holder, OrderedDict) else dict
        return self._view((id(holder), "values"), base.values(holder))

    def elements(self, holder: Any) -> list[Any]:
        """The items of a list, tuple, set or deque, or of a subclass of one."""
        base: Any = next(b for b in (list, tuple, set, frozenset, deque) if is_a(holder, b))
        if base in (tuple, frozenset):
            return list(base.__iter__(holder))
        if type(holder) is base:
            return self._view(id(holder), holder)
        read = partial(base.__iter__, holder)
        items = list(read())
        self.same((id(holder), "subclass", 0), partial(_has_items, read, items))
        return items

    def _view(self, key: Hashable, view: Collection[Any]) -> list[Any]:
        if key not in self._contents:
            self._contents[key] = view, list(view)
        return self._contents[key][1]

    def absorb(self, other: Watch) -> None:
        """Also watch all that another one does."""
        self._same.update(other._same)
        self._equal.update(other._equal)
        self._contents.update(other._contents)
        self._kept.append(other)
        self._flat = None

    def holds(self) -> bool:
        """Whether every read would give what it gave."""
        if self._flat is None:
            self._flat = (
                *([pair[side] for pair in self._same.values()] for side in (0, 1)),
                *([pair[side] for pair in self._equal.values()] for side in (0, 1)),
                [view for view, _ in self._contents.values()],
                [len(items) for _, items in self._contents.values()],
                [item for _, items in self._contents.values() for item in items],
            )
        probes, objects, readers, values, views, sizes, items = self._flat
        try:
            return (
                all(map(is_, map(call, probes), objects))
                and list(map(len, views)) == sizes
                and all(map(is_, chain.from_iterable(views), items))
                and all(map(eq, map(call, readers), values))
            )
        except (RuntimeError, ValueError):  # Resized by another thread, or a cell was emptied.
            return False
