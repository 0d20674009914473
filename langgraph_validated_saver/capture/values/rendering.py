"""Write a container of plain data as one canonical text."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ..code.references import quoted
from ..peek import is_a
from ..secrets import conceal, is_prose, scrub
from . import data
from .bulk import describe_in_bulk
from .default_entries import without_defaults
from .scalars import describe_rendered
from .spots import Privacy, Spot
from .walk import Walk

# A dict with more entries is shown as one text, and not entry by entry.
NAMED_ENTRIES = 200
# Past these, a container counts by a digest.
MAX_RENDERED, MAX_SHOWN_DEPTH = 50_000, 40
_ONE_LINE = 60


class _NotPlain(Exception):
    """The container holds something that needs an item of its own."""


class _TooLargeToShow(_NotPlain):
    """The container has too many items or levels for a text."""


def entries_of(walk: Walk, mapping: dict[Any, Any]) -> list[tuple[Any, Any]]:
    """A dict's entries, without those that the graph's own code sets."""
    keys = walk.watch.keys(mapping)
    if len(keys) <= NAMED_ENTRIES or walk.has_assigned_key(mapping):
        kept = [key for key in keys if not _is_set_by_a_node(walk, mapping, key)]
    else:
        kept = keys
    if len(kept) == len(keys):
        entries = list(zip(keys, walk.watch.values(mapping), strict=True))
    else:  # The others' values change at each run, so they must not be watched.
        entries = [(key, walk.watch.item(mapping, key)) for key in kept]
    if is_a(mapping, defaultdict):
        return without_defaults(walk, mapping, entries)
    return entries


def _is_set_by_a_node(walk: Walk, mapping: dict[Any, Any], key: Any) -> bool:
    return type(key) in data.ATOMS and walk.is_assigned(mapping, key)


class _Renderer:
    """Writes the canonical text of plain data."""

    def __init__(self, walk: Walk, spot: Spot, hides_by_name: bool) -> None:
        self.walk, self.spot, self.hides_by_name = walk, spot, hides_by_name
        # `config_hash` promises the digest of the text, however long that is.
        self.room = 5_000_000 if walk.hides_by_name else MAX_RENDERED
        self.open: set[int] = set()
        self.has_plumbing = False

    def render(self, value: Any, depth: int = 0, is_secret: bool = False) -> str:
        """With `is_secret`, the value lies under a secret's name, so its texts are concealed."""
        text = data.scalar(value)
        if text is None:
            return self.container(value, depth, is_secret)
        self.spend(len(text) // 1000)
        return _concealed(value, text) if is_secret else text

    def container(self, value: Any, depth: int, is_secret: bool) -> str:
        """The text of a container, on several lines if it is the outermost and long."""
        if not data.is_container(value) or id(value) in self.open or data.fields_of_tuple(value):
            raise _NotPlain
        if depth + self.spot.depth > MAX_SHOWN_DEPTH:
            raise _TooLargeToShow
        if self.walk.is_mutated(value):
            raise _NotPlain
        if depth and self.walk.has_assigned_key(value):
            raise _NotPlain
        self.spend(data.size_of(value))
        self.open.add(id(value))
        items, (opening, closing) = self.items(value, depth + 1, is_secret)
        self.open.remove(id(value))
        if depth == 0 and sum(map(len, items)) > _ONE_LINE:
            return "".join([opening, "\n", *(f"  {item},\n" for item in items), closing])
        return opening + ", ".join(items) + closing

    def spend(self, items: int) -> None:
        self.room -= items
        if self.room < 0:
            raise _TooLargeToShow

    def items(self, value: Any, depth: int, is_secret: bool) -> tuple[list[str], tuple[str, str]]:
        """The text of each item or entry, and the brackets that go around them."""
        if is_a(value, dict):
            entries = (self.entry(*pair, depth, is_secret) for pair in entries_of(self.walk, value))
            return sorted(filter(None, entries)), ("{", "}")
        items = []
        previous: Any = None
        for item in self.walk.watch.elements(value):
            is_option = type(previous) is str and previous.startswith("--")
            hides = is_secret or (is_option and self.is_secret(previous, item))
            self.has_plumbing |= hides
            items.append(self.render(item, depth, hides and not self.hides_by_name))
            previous = item
        if is_a(value, set) or is_a(value, frozenset):
            return sorted(items), ("{", "}")
        return items, ("[", "]")

    def entry(self, key: Any, item: Any, depth: int, is_secret: bool) -> str:
        """The text of a dict's entry, or "" if it is left out."""
        if type(key) is str:
            if self.walk.ignore and self.walk.ignores(item, self.spot.but(name=key)):
                return ""
            if self.walk.is_plumbing(key, item):
                self.has_plumbing = True
                if self.hides_by_name or self.spot.sets_up_a_model:
                    return ""
            is_secret = is_secret or self.is_secret(key, item)
        return f"{self.render(key, depth)}: {self.render(item, depth, is_secret)}"

    def is_secret(self, name: Any, item: Any) -> bool:
        return not self.hides_by_name and self.walk.is_secret(name, item)


def _concealed(value: Any, text: str) -> str:
    if type(value) is bytes:
        return quoted(conceal(text))
    if type(value) is str and value and not is_prose(value):
        return quoted(conceal(value))
    return text


def render(walk: Walk, value: Any, spot: Spot) -> str | None:
    """The canonical text of plain data, or None if it holds anything else."""
    try:
        return _Renderer(walk, spot, walk.hides_by_name).render(value)
    except _NotPlain:
        return None


def describe_as_text(walk: Walk, value: Any, spot: Spot) -> bool:
    """Describe a container by its text, or by a digest if that is too long.

    Returns False if it is not plain data.
    """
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
        describe_rendered(walk, text, spot, formerly)
    return True
