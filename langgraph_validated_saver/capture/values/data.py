"""Plain data: scalars and containers, in one canonical text."""

from __future__ import annotations

import datetime
import decimal
import enum
import fractions
import os
import re
import uuid
import zoneinfo
from collections import defaultdict, deque
from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any

from ..code.cleanup import OPERATIONAL
from ..code.references import Role, quoted
from ..parts import MAX_TEXT, USE, Spot
from ..peek import attributes_of, class_attribute, is_a, members_of
from ..secrets import scrub
from .credentials import is_credential, without_credentials
from .stamps import is_clock_reading, is_random_argument, without_stamps
from .walk import MAX_DEPTH, TooLarge, Walk

MAX_CHARACTERS = 20_000_000
WRITTEN = "is written by the graph's own code"
CONTAINERS = (dict, list, tuple, set, frozenset, deque)
ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})

_NAMED_ENTRIES = 200
_BY_REPR = frozenset(
    {datetime.timedelta, datetime.timezone, decimal.Decimal, fractions.Fraction}
    | {range, uuid.UUID, type(...)}
)
_MADE_AT_START_UP = ("value", "closure", "model", "tool", "code")
_HOME = "<home>"
_FACTORY = vars(defaultdict)["default_factory"].__get__


class _NotPlain(Exception):
    """The container holds something that needs parts of its own."""


def is_container(value: object) -> bool:
    return issubclass(type(value), CONTAINERS)


def as_text(value: Any) -> str | None:
    """The characters of a string or a path."""
    if is_a(value, str) and not is_a(value, enum.Enum):
        return str.__str__(value)
    return PurePath.__str__(value) if is_a(value, PurePath) else None


def scalar(value: Any) -> str | None:
    """The canonical text of a value that holds no others, with secrets masked."""
    cls = type(value)
    if cls is FunctionType or cls is type or cls is MethodType:  # The most common by far.
        return None
    if cls is bytes:
        return "b" + quoted(_scrubbed(value.decode("latin-1")))
    if (text := as_text(value)) is not None:
        return quoted(_scrubbed(text))
    if cls in ATOMS or cls in _BY_REPR:
        return quoted(value)
    if is_a(value, enum.Enum):
        held = attributes_of(value)
        return f"{held.get('_name_')}({scalar(held.get('_value_')) or '…'})"
    if cls in (datetime.datetime, datetime.time):
        zone = value.tzinfo
        label = str(zone) if type(zone).__module__ in ("datetime", "zoneinfo") else ""
        return f"{value.replace(tzinfo=None).isoformat()} {label}".rstrip()
    if cls is datetime.date or cls is zoneinfo.ZoneInfo:
        return str(value)
    if cls is re.Pattern:
        return f"re.compile({scalar(value.pattern)}, {value.flags})"
    if is_a(value, float):
        return float.__repr__(value)
    return quoted(int.__index__(value) + 0) if is_a(value, int) else None


def _scrubbed(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise TooLarge(f"is longer than {MAX_CHARACTERS:,} characters")
    return scrub(text)


def relative(text: str, home: str) -> str:
    """Paths count relative to the folder that holds the package, or to the one above it."""
    for folder, label in ((home, _HOME), (os.path.dirname(home), f"{_HOME}/..")):
        if len(folder) > 1 and folder in text:
            pattern = rf"(?<![\w.]){re.escape(folder)}(?![\w.-])"
            text = re.sub(pattern, label, text)
    return text


def describe_scalar(walk: Walk, value: Any, canonical: str, spot: Spot) -> None:
    if spot.kind != "declared" and is_clock_reading(value):
        return walk.skip(spot, "is a reading of the clock")
    shown = steady = canonical
    if (text := as_text(value)) is not None:
        if is_credential(walk, text):
            return walk.skip(spot)
        text = without_credentials(walk, scrub(text))
        shown = steady = canonical = quoted(text)
        if spot.kind in _MADE_AT_START_UP:
            steady = quoted(without_stamps(text, walk.installed_packages))
        # Prose is shown as it is, for a line diff. Quotes show what would be invisible.
        if "\n" in text.strip() or (" " in text and text == text.strip()):
            shown = text
        elif len(text) < 80:
            walk.words.add(text)
    elif type(value) is datetime.date and spot.kind in _MADE_AT_START_UP:
        steady = without_stamps(canonical, walk.installed_packages)
    name = spot.name.rpartition(".")[2]
    is_unmasked = spot.kind in _MADE_AT_START_UP and steady == canonical
    if is_unmasked and is_random_argument(name, value, walk.installed_packages):
        return walk.skip(spot, "is a random id")
    walk.add(spot, relative(steady, spot.home), shown)
    if type(value) in ATOMS:
        walk.literals[spot.place] = steady


def _describe_plain(walk: Walk, text: str, spot: Spot) -> None:
    text = without_credentials(walk, text)
    is_made = spot.kind in _MADE_AT_START_UP and len(text) < MAX_TEXT
    steady = without_stamps(text, walk.installed_packages) if is_made else text
    walk.add(spot, relative(steady, spot.home), text)


def entries_of(walk: Walk, mapping: dict[Any, Any]) -> list[tuple[Any, Any]]:
    """A dict's entries, without those that the graph's own code sets."""
    keys = walk.watch.keys(mapping)
    if len(keys) <= _NAMED_ENTRIES and all(type(key) in (str, int) for key in keys):
        kept = [key for key in keys if not walk.knows(id(mapping), key)]
        entries = [(key, walk.watch.item(mapping, key)) for key in kept]
    else:
        entries = list(zip(keys, walk.watch.values(mapping), strict=True))
        if walk.knows(id(mapping), ...):
            entries = [
                e for e in entries if type(e[0]) not in ATOMS or not walk.knows(id(mapping), e[0])
            ]
    if is_a(mapping, defaultdict):  # Reading one adds empty entries.
        return [(key, item) for key, item in entries if not _is_empty(item)]
    return entries


def _is_empty(value: Any) -> bool:
    return (type(value) in ATOMS or type(value) in CONTAINERS) and not value


def size_of(value: Any) -> int:
    base: Any = next(cls for cls in CONTAINERS if is_a(value, cls))
    size: int = base.__len__(value)
    return size


class _Renderer:
    def __init__(self, walk: Walk, spot: Spot) -> None:
        self.walk, self.spot, self.room = walk, spot, walk.max_items
        self.open: set[int] = set()

    def render(self, value: Any, depth: int = 0) -> str:
        if (text := scalar(value)) is not None:
            self.spend(len(text) // 1000)
            return text
        if not is_container(value) or id(value) in self.open:
            raise _NotPlain
        if not is_a(value, tuple) and self.walk.knows(id(value)):
            raise _NotPlain
        if depth + self.spot.depth > MAX_DEPTH:
            raise TooLarge(f"is nested more than {MAX_DEPTH} levels deep")
        self.spend(size_of(value))
        self.open.add(id(value))
        items, brackets = self.items(value, depth + 1)
        self.open.remove(id(value))
        if depth == 0 and sum(map(len, items)) > 60:
            return "".join([brackets[0], "\n", *(f"  {item},\n" for item in items), brackets[1]])
        return brackets[0] + ", ".join(items) + brackets[1]

    def spend(self, items: int) -> None:
        self.room -= items
        if self.room < 0:
            raise TooLarge(f"holds more than {self.walk.max_items:,} items")

    def items(self, value: Any, depth: int) -> tuple[list[str], str]:
        if is_a(value, dict):
            return sorted(
                f"{self.render(key, depth)}: {self.render(item, depth)}"
                for key, item in entries_of(self.walk, value)
                if type(key) is not str
                or not self.walk.excludes(key, item, self.spot.but(name=key))
            ), "{}"
        if fields_of_tuple(value):
            raise _NotPlain
        items = [self.render(item, depth) for item in self.walk.watch.elements(value)]
        unordered = is_a(value, set) or is_a(value, frozenset)
        return (sorted(items), "{}") if unordered else (items, "[]")


def render(walk: Walk, value: Any, spot: Spot) -> str | None:
    """The canonical text of plain data, or None if it holds anything else."""
    try:
        return _Renderer(walk, spot).render(value)
    except _NotPlain:
        return None


def fields_of_tuple(value: object) -> tuple[str, ...]:
    fields = class_attribute(type(value), "_fields") if is_a(value, tuple) else ()
    return fields if type(fields) is tuple else ()


def describe_container(walk: Walk, value: Any, spot: Spot) -> None:
    if not is_a(value, tuple) and walk.knows(id(value)):
        walk.skip(spot, WRITTEN)
    elif size_of(value) > walk.max_items:
        walk.skip(spot, f"holds more than {walk.max_items:,} items")
    elif is_a(value, dict):
        _describe_dict(walk, value, spot)
    elif fields := fields_of_tuple(value):
        for name, item in zip(fields, walk.watch.elements(value), strict=False):
            walk.named(name, item, spot.attribute(name))
    elif (text := render(walk, value, spot)) is not None:
        _describe_plain(walk, text, spot)
        if size_of(value) <= _NAMED_ENTRIES:
            walk.words.update(item for item in walk.watch.elements(value) if type(item) is str)
    else:
        _describe_elements(walk, value, spot)


def _describe_dict(walk: Walk, mapping: dict[Any, Any], spot: Spot) -> None:
    entries = entries_of(walk, mapping)
    if len(entries) < size_of(mapping) and not is_a(mapping, defaultdict):
        walk.note(f"part of {spot.name} {WRITTEN}")
    if (
        is_a(mapping, defaultdict)
        and not is_a(factory := _FACTORY(mapping), type)
        and factory is not None
    ):
        walk.value(factory, spot.child("~default", " (default)", Role.CALL))
    labels = [render(walk, key, spot) or label_of(key) for key, _ in entries]
    if spot.role & Role.ITERATE and len(entries) > 1:
        order = spot.child("~order", " (order)")
        walk.add(order, "\n".join(labels))
    if len(entries) > _NAMED_ENTRIES and (text := render(walk, mapping, spot)) is not None:
        _describe_plain(walk, text, spot)
        return
    _check_count(len(entries))
    if len(set(labels)) < len(labels) or "" in labels:
        raise TooLarge("has keys that cannot be told apart")
    walk.add(spot, "{…}", kind=USE)
    spot = spot.but(role=spot.role & ~Role.ITERATE)
    for label, (key, item) in sorted(zip(labels, entries, strict=True), key=lambda pair: pair[0]):
        if not spot.role & Role.CONFIGURE or not OPERATIONAL.fullmatch(label.strip('"')):
            walk.named(key, item, spot.labelled(label))
    if len(entries) < size_of(mapping):  # So that a side where they counted is not held to them.
        for key in walk.watch.keys(mapping):
            if type(key) in (str, int) and walk.knows(id(mapping), key):
                walk.skip(spot.entry(key))


def _describe_elements(walk: Walk, value: Any, spot: Spot) -> None:
    items = walk.watch.elements(value)
    _check_count(len(items))
    if is_a(value, set) or is_a(value, frozenset):
        labels = [scalar(item) or label_of(item) for item in items]
        if len(set(labels)) < len(labels):
            raise TooLarge("is a set of objects that have no order")
        items = [item for _, item in sorted(zip(labels, items, strict=True))]
    walk.add(spot, "[…]", kind=USE)
    names = [_tool_name(item) for item in items]
    by_name = all(names) and len(set(names)) == len(names) and not spot.role & Role.ITERATE
    for index, (name, item) in enumerate(zip(names, items, strict=True)):
        walk.value(item, spot.entry(name if by_name else index))


def _check_count(count: int) -> None:
    if count > 1000:
        raise TooLarge("holds more than 1,000 objects")


def _tool_name(value: object) -> str:
    held = attributes_of(value) if not is_a(value, type) else {}
    name = held.get("name") if "args_schema" in held else None
    return name if type(name) is str else ""


def label_of(value: Any) -> str:
    """A stable name for a class or function that serves as a key, or ""."""
    if is_a(value, type):
        return str(members_of(type)["__name__"].__get__(value))
    if type(value).__module__ == "builtins" and callable(value):
        return str(getattr(value, "__name__", ""))
    return _tool_name(value)
