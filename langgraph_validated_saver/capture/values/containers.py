"""Describe dicts, lists and sets: as one text if they hold plain data, or else entry by entry."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ..code.references import Role, quoted
from ..ignore import OPERATIONAL
from ..peek import is_a
from ..schema import When
from ..secrets import conceal, is_prose, scrub
from . import data
from .attributes import WRITTEN_VALUE
from .bulk import describe_in_bulk
from .spots import Privacy, Spot
from .walk import Walk

# A dict with more entries is shown as one text.
_NAMED_ENTRIES = 200
# Past these, a container counts by a digest.
_MAX_RENDERED, _MAX_OBJECTS, MAX_SHOWN_DEPTH = 50_000, 1_000, 40
_FACTORY = vars(defaultdict)["default_factory"].__get__


class _NotPlain(Exception):
    """The container holds something that needs an item of its own."""


class _TooLargeToShow(_NotPlain):
    """The container has too many items or levels for a text."""


def entries_of(walk: Walk, mapping: dict[Any, Any]) -> list[tuple[Any, Any]]:
    """A dict's entries, without those that the graph's own code sets."""
    keys = walk.watch.keys(mapping)
    if len(keys) <= _NAMED_ENTRIES and all(type(key) in (str, int) for key in keys):
        kept = [key for key in keys if not walk.knows(id(mapping), key)]
        entries = [(key, walk.watch.item(mapping, key)) for key in kept]
    else:
        entries = list(zip(keys, walk.watch.values(mapping), strict=True))
        if walk.knows(id(mapping), ...):
            written = {k for k in keys if type(k) in data.ATOMS and walk.knows(id(mapping), k)}
            entries = [e for e in entries if type(e[0]) not in data.ATOMS or e[0] not in written]
    if is_a(mapping, defaultdict):  # Reading one adds empty entries.
        return [(key, item) for key, item in entries if not _is_empty(item)]
    return entries


def _is_empty(value: Any) -> bool:
    return (type(value) in data.ATOMS or type(value) in data.CONTAINERS) and not value


class _Renderer:
    """Writes the canonical text of plain data."""

    def __init__(self, walk: Walk, spot: Spot, hides_by_name: bool) -> None:
        self.walk, self.spot, self.hides_by_name = walk, spot, hides_by_name
        # `config_hash` promises the digest of the text, however long that is.
        self.room = 5_000_000 if walk.hides_by_name else _MAX_RENDERED
        self.open: set[int] = set()
        self.has_plumbing = False

    def render(self, value: Any, depth: int = 0, is_secret: bool = False) -> str:
        if is_secret and type(value) is str and value and not is_prose(value):
            return quoted(conceal(value))
        text = data.scalar(value)
        if text is not None:
            self.spend(len(text) // 1000)
            return quoted(conceal(text)) if is_secret and type(value) is bytes else text
        if not data.is_container(value) or id(value) in self.open or data.fields_of_tuple(value):
            raise _NotPlain
        if depth + self.spot.depth > MAX_SHOWN_DEPTH:
            raise _TooLargeToShow
        if not is_a(value, tuple) and self.walk.knows(id(value)):
            raise _NotPlain
        if depth and is_a(value, dict) and self.walk.knows(id(value), ...):
            raise _NotPlain
        self.spend(data.size_of(value))
        self.open.add(id(value))
        items, brackets = self.items(value, depth + 1, is_secret)
        self.open.remove(id(value))
        if depth == 0 and sum(map(len, items)) > 60:
            return "".join([brackets[0], "\n", *(f"  {item},\n" for item in items), brackets[1]])
        return brackets[0] + ", ".join(items) + brackets[1]

    def spend(self, items: int) -> None:
        self.room -= items
        if self.room < 0:
            raise _TooLargeToShow

    def items(self, value: Any, depth: int, is_secret: bool) -> tuple[list[str], str]:
        if is_a(value, dict):
            entries = (self.entry(*pair, depth, is_secret) for pair in entries_of(self.walk, value))
            return sorted(filter(None, entries)), "{}"
        items = []
        previous: Any = None
        for item in self.walk.watch.elements(value):
            is_option = type(previous) is str and previous.startswith("--")
            hides = is_secret or (is_option and self.is_secret(previous, item))
            self.has_plumbing |= hides
            items.append(self.render(item, depth, hides and not self.hides_by_name))
            previous = item
        if is_a(value, set) or is_a(value, frozenset):
            return sorted(items), "{}"
        return items, "[]"

    def entry(self, key: Any, item: Any, depth: int, is_secret: bool) -> str:
        if type(key) is str:
            if self.walk.ignore and self.walk.ignores(item, self.spot.but(name=key)):
                return ""
            if self.walk.is_plumbing(key, item):
                self.has_plumbing = True
                if self.hides_by_name or _sets_up_a_model(self.spot):
                    return ""
            is_secret = is_secret or self.is_secret(key, item)
        return f"{self.render(key, depth)}: {self.render(item, depth, is_secret)}"

    def is_secret(self, name: Any, item: Any) -> bool:
        return not self.hides_by_name and self.walk.is_secret(name, item)


def render(walk: Walk, value: Any, spot: Spot) -> str | None:
    """The canonical text of plain data, or None if it holds anything else."""
    try:
        return _Renderer(walk, spot, walk.hides_by_name).render(value)
    except _NotPlain:
        return None


def _describe_as_text(walk: Walk, value: Any, spot: Spot) -> bool:
    """Returns False if the container is not plain data."""
    renderer = _Renderer(walk, spot, walk.hides_by_name)
    formerly = None
    try:
        text = renderer.render(value, is_secret=spot.privacy is Privacy.SECRET)
        if renderer.has_plumbing and spot.privacy is not Privacy.SECRET:
            formerly = scrub(_Renderer(walk, spot, hides_by_name=True).render(value))
    except _TooLargeToShow:
        describe_in_bulk(walk, value, spot)
    except _NotPlain:
        return False
    else:
        data.describe_rendered(walk, text, spot, formerly)
    return True


def describe_container(walk: Walk, value: Any, spot: Spot) -> None:
    """Describe a container that the graph's code does not change."""
    fields = data.fields_of_tuple(value)
    if data.size_of(value) > _MAX_RENDERED and not walk.hides_by_name:
        describe_in_bulk(walk, value, spot)
    elif is_a(value, dict):
        _describe_dict(walk, value, spot)
    elif fields:
        for name, item in zip(fields, walk.watch.elements(value), strict=False):
            walk.named(name, item, spot.attribute(name))
    elif not _describe_as_text(walk, value, spot):
        _describe_elements(walk, value, spot)
    elif data.size_of(value) <= _NAMED_ENTRIES:
        texts = [item for item in walk.watch.elements(value) if type(item) is str]
        walk.mention(texts)
        walk.reach.paths.update(text for text in texts if len(text) < 1000)


def _describe_dict(walk: Walk, mapping: dict[Any, Any], spot: Spot) -> None:
    entries = entries_of(walk, mapping)
    if is_a(mapping, defaultdict):
        factory = _FACTORY(mapping)
        if factory is not None and not is_a(factory, type):
            walk.value(factory, spot.child("~default", " (default)", Role.CALL))
    if walk.knows(id(mapping), ...):
        walk.value(WRITTEN_VALUE, spot.child("~written", " (as first made)"))
    labels = [_label_of_key(walk, key, spot) for key, _ in entries]
    if spot.role & Role.ITERATE and len(entries) > 1:
        order = spot.child("~order", " (order)", when=When.SHARED)
        data.describe_rendered(walk, "\n".join(labels), order)
    if len(entries) > _NAMED_ENTRIES and _describe_as_text(walk, mapping, spot):
        return
    if len(entries) > _MAX_OBJECTS or len(set(labels)) < len(labels) or "" in labels:
        describe_in_bulk(walk, mapping, spot)
        return
    # A caller's keys may be as private as the values, and an item's name is shown.
    has_odd_keys = not all(label[1:-1].isidentifier() for label in labels)
    if spot.privacy >= Privacy.TEXT and has_odd_keys:
        describe_in_bulk(walk, mapping, spot)
        return
    walk.label(spot, "{…}")
    spot = spot.but(role=spot.role & ~Role.ITERATE)
    for label, (key, item) in sorted(zip(labels, entries, strict=True), key=lambda pair: pair[0]):
        if not _sets_up_a_model(spot):
            is_setting = spot.kind != "declared" and walk.is_plumbing(key, item)
            walk.named(key, item, spot.labelled(label, When.READ if is_setting else When.ALWAYS))
        elif not (spot.role & Role.CONFIGURE and OPERATIONAL.fullmatch(label.strip('"'))):
            walk.setting(key, item, spot.labelled(label))


def _label_of_key(walk: Walk, key: Any, spot: Spot) -> str:
    return data.scalar(key) or render(walk, key, spot) or data.label_of(key)


def _sets_up_a_model(spot: Spot) -> bool:
    return spot.kind == "model" or bool(spot.role & Role.CONFIGURE)


def _describe_elements(walk: Walk, value: Any, spot: Spot) -> None:
    items = walk.watch.elements(value)
    if len(items) > _MAX_OBJECTS:
        describe_in_bulk(walk, value, spot)
        return
    if is_a(value, set) or is_a(value, frozenset):
        labels = [data.scalar(item) or data.label_of(item) for item in items]
        if len(set(labels)) < len(labels):
            describe_in_bulk(walk, value, spot)
            return
        items = [item for _, item in sorted(zip(labels, items, strict=True))]
    walk.label(spot, "[…]")
    names = [data.tool_name(item) for item in items]
    by_name = all(names) and len(set(names)) == len(names) and not spot.role & Role.ITERATE
    for index, (name, item) in enumerate(zip(names, items, strict=True)):
        walk.value(item, spot.entry(name if by_name else index))
