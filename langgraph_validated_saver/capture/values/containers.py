"""Describe dicts, lists and sets: as one text if they hold plain data, or else entry by entry."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ..code.references import Role
from ..ignore import OPERATIONAL
from ..peek import is_a
from ..schema import When
from . import data
from .attributes import WRITTEN_VALUE
from .bulk import describe_in_bulk
from .default_entries import factory_of
from .rendering import MAX_RENDERED, NAMED_ENTRIES, describe_as_text, entries_of, render
from .scalars import describe_rendered
from .spots import Privacy, Spot
from .walk import Walk

# A container with more objects than this counts by a digest.
_MAX_OBJECTS = 1_000


def describe_container(walk: Walk, value: Any, spot: Spot) -> None:
    """Describe a container that the graph's code does not change."""
    fields = data.fields_of_tuple(value)
    if data.size_of(value) > MAX_RENDERED and not walk.hides_by_name:
        describe_in_bulk(walk, value, spot)
    elif is_a(value, dict):
        _describe_dict(walk, value, spot)
    elif fields:
        for name, item in zip(fields, walk.watch.elements(value), strict=False):
            walk.named(name, item, spot.attribute(name))
    elif not describe_as_text(walk, value, spot):
        _describe_elements(walk, value, spot)
    elif data.size_of(value) <= NAMED_ENTRIES:
        texts = [item for item in walk.watch.elements(value) if type(item) is str]
        walk.mention(texts)
        walk.reach.paths.update(text for text in texts if len(text) < 1000)


def _describe_dict(walk: Walk, mapping: dict[Any, Any], spot: Spot) -> None:
    entries = entries_of(walk, mapping)
    labels = [_label_of_key(walk, key, spot) for key, _ in entries]
    _describe_besides_entries(walk, mapping, labels, spot)
    if len(entries) > NAMED_ENTRIES and describe_as_text(walk, mapping, spot):
        return
    if not _can_be_listed(labels, spot):
        describe_in_bulk(walk, mapping, spot)
        return
    walk.label(spot, "{…}")
    spot = spot.but(role=spot.role & ~Role.ITERATE)
    for label, (key, item) in sorted(zip(labels, entries, strict=True), key=lambda pair: pair[0]):
        _describe_entry(walk, label, key, item, spot)


def _describe_besides_entries(walk: Walk, mapping: Any, labels: list[str], spot: Spot) -> None:
    """A dict's default, the first values of the entries that nodes set, and its order."""
    factory = factory_of(mapping) if is_a(mapping, defaultdict) else dict
    if factory is not None and not is_a(factory, type):
        walk.value(factory, spot.child("~default", " (default)", Role.CALL))
    if walk.has_assigned_key(mapping):
        walk.value(WRITTEN_VALUE, spot.child("~written", " (as first made)"))
    if spot.role & Role.ITERATE and len(labels) > 1:
        order = spot.child("~order", " (order)", when=When.SHARED)
        describe_rendered(walk, "\n".join(labels), order)


def _can_be_listed(labels: list[str], spot: Spot) -> bool:
    """Whether each entry can be an item of its own, with its key in that item's name."""
    if len(labels) > _MAX_OBJECTS or len(set(labels) - {""}) < len(labels):
        return False
    if spot.privacy >= Privacy.TEXT:  # A caller's keys may be as private as the values.
        return all(label[1:-1].isidentifier() for label in labels)
    return True


def _describe_entry(walk: Walk, label: str, key: Any, item: Any, table: Spot) -> None:
    if table.role & Role.CONFIGURE and OPERATIONAL.fullmatch(label.strip('"')):
        return
    if table.sets_up_a_model:
        walk.setting(key, item, table.labelled(label))
    elif table.kind != "declared" and walk.is_plumbing(key, item):
        walk.named(key, item, table.labelled(label, When.READ))
    else:
        walk.named(key, item, table.labelled(label))


def _label_of_key(walk: Walk, key: Any, spot: Spot) -> str:
    return data.scalar(key) or render(walk, key, spot) or data.label_of(key)


def _describe_elements(walk: Walk, value: Any, spot: Spot) -> None:
    """Each item of a sequence or a set. Tools go by name, so that their order does not count."""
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
