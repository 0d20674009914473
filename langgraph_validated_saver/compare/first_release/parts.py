"""The parts of a fingerprint that 0.1.0 stored.

They are a flat list. A part's *place* is the route to it from the node: "0/2/temperature" is that
member of the third thing which the node's function names.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from ...capture.privacy import sha256
from ...capture.schema import FirstReleasePart

# Kinds of part that stood for no value: one that was left out, a label, a function met again.
SKIPPED, LABEL, REPEAT = "skipped", "use", "repeat"
# At the end of a place: what was done with a value, a variable of a library's factory, and the
# source of a module that a function imports.
_USE_MARK, _VARIABLE_MARK, _SOURCE_MARK = "!", "^", "="


def is_content(part: FirstReleasePart) -> bool:
    """Whether it holds code or a value."""
    return part.kind not in (SKIPPED, LABEL, REPEAT)


def is_code(part: FirstReleasePart) -> bool:
    """Whether it is a function, or an expression that stood for its value."""
    if _SOURCE_MARK in part.place:
        return part.kind != "env"
    return bool(part.folded)


def segment_of(label: str) -> str:
    """A member's label as 0.1.0 wrote it in a place."""
    if re.fullmatch(r"\w{1,40}", label, re.ASCII):
        return label
    return "~" + sha256(label)[:12]


def had_unloaded_module(parts: Iterable[FirstReleasePart]) -> bool:
    """Whether a function imported a module that 0.1.0 knew only by its source."""
    kinds = {part.place: part.kind for part in parts}
    return any(place + _SOURCE_MARK in kinds for place, kind in kinds.items() if kind == SKIPPED)


def _lineage(place: str) -> Iterator[str]:
    """A place and those that it lies under, nearest first."""
    while place:
        yield place
        place = place.rpartition("/")[0]


class Parts:
    """The parts that are in force, with ways to find them.

    Args:
        by_source: Whether a module that a function imports counts by its source. 0.1.0 recorded
            that beside what was loaded.

    Attributes:
        variables: Those of libraries' factories, be it ones that held None and so have no part.
    """

    def __init__(self, parts: Iterable[FirstReleasePart], by_source: bool) -> None:
        recorded = {part.place: part for part in parts}
        marked = [place for place in recorded if place.endswith(_VARIABLE_MARK)]
        self.variables = {place.rpartition("/")[2].removesuffix(_VARIABLE_MARK) for place in marked}
        self._by_place: dict[str, FirstReleasePart] = {}
        self._by_name: dict[str, list[FirstReleasePart]] = defaultdict(list)
        for place, part in recorded.items():
            if by_source:
                is_replaced = any(above + _SOURCE_MARK in recorded for above in _lineage(place))
            else:
                is_replaced = _SOURCE_MARK in place
            if not is_replaced and not place.endswith((_USE_MARK, _VARIABLE_MARK)):
                self._by_place[place] = part
                self._by_name[part.name].append(part)

    def __iter__(self) -> Iterator[FirstReleasePart]:
        return iter(self._by_place.values())

    def named(self, name: str) -> list[FirstReleasePart]:
        """The parts of this name."""
        return self._by_name.get(name, [])

    def holder_of(self, part: FirstReleasePart) -> FirstReleasePart:
        """The part directly above. It is an empty one if there is none."""
        return self._by_place.get(part.place.rpartition("/")[0], FirstReleasePart("", "", "", ""))

    def around(self, part: FirstReleasePart) -> list[FirstReleasePart]:
        """The part and those that it lies under, nearest first."""
        return [self._by_place[place] for place in _lineage(part.place) if place in self._by_place]

    def tool_of(self, part: FirstReleasePart) -> str:
        """The tool of a `ToolNode` in which a part lies, or "". A model's are under "bound"."""
        if "/bound/tools/" in part.place:
            return ""
        tools = [one for one in self.around(part) if one.kind == "tool" and "/tools/" in one.place]
        return tools[-1].name if tools else ""

    @cached_property
    def tables(self) -> dict[str, dict[str, FirstReleasePart]]:
        """The functions that lay side by side in a list, a dict or a chain, by its place."""
        found: dict[str, dict[str, FirstReleasePart]] = defaultdict(dict)
        for part in self:
            holder, _, key = part.place.rpartition("/")
            described = self._by_place.get(part.text, part) if part.kind == REPEAT else part
            if is_code(described) and not is_code(self.holder_of(part)):
                found[holder][key] = described
        return found
