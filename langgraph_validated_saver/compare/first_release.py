"""Compare a fingerprint that 0.1.0 stored with a capture, so that its threads stay guarded.

0.1.0 kept a flat list of parts, with code that it had already cleaned of logging and timeouts.
Parts and items are paired by name. A function is unchanged if the digest of its instructions is,
or if its stored text is under today's rules. Values and classes go by their digest or their text.
What 0.1.0 did not capture is no change. Anything else is one.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ..capture.ignore import is_ignored
from ..capture.privacy import sha256
from ..capture.schema import INPUT, Capture, Fact, FirstReleasePart, Form, Item, When
from .context import is_chosen, is_of_context, is_read
from .difference import Difference, distinguishable, text_of
from .first_release_code import LOSSY_RULES, SOURCE_MARK, CodeMatcher, is_code, is_same_value
from .program import Program
from .reading import Reading, late_imports_in, unloaded_in

# Kinds of part that stood for no value: one that was left out, a label, a function met again.
_SKIPPED, _LABEL, _REPEAT = "skipped", "use", "repeat"
# At the end of a place: what was done with a value, and a variable of a library's factory.
_USE_MARK, _CELL_MARK = "!", "^"
_CONTEXT_PLACES = ("context", "configurable", "defaults")


def compare_with_first_release(
    before: Capture, after: Capture, ignore: tuple[str, ...], tools: frozenset[str] | None
) -> tuple[Difference, ...]:
    """The differences that matter between a fingerprint of 0.1.0 and a capture."""
    parts = list(before.first_release or ())
    if after.first_release is not None:
        return _between_fingerprints(parts, list(after.first_release))
    if is_of_context(after) or any(_root_of(part) in _CONTEXT_PLACES for part in parts):
        parts, after = _common_fields(parts, after, ignore)
    return _Reader(parts, after, ignore, tools).differences()


def _between_fingerprints(
    old: list[FirstReleasePart], new: list[FirstReleasePart]
) -> tuple[Difference, ...]:
    sides = [{part.place: part for part in side} for side in (old, new)]
    found = []
    for place, part in (sides[0] | sides[1]).items():
        first, second = (side.get(place) for side in sides)
        if first is None or second is None or first.digest != second.digest:
            found.append(Difference(*part[:2], first and first.text, second and second.text))
    return tuple(found)


def _root_of(part: FirstReleasePart) -> str:
    return part.place.partition("/")[0]


def _lineage(place: str) -> Iterator[str]:
    """A place and those that it lies under, nearest first."""
    while place:
        yield place
        place = place.rpartition("/")[0]


def _common_fields(
    parts: list[FirstReleasePart], after: Capture, ignore: tuple[str, ...]
) -> tuple[list[FirstReleasePart], Capture]:
    """Both sides without the context fields that the resume leaves out."""
    by_field = defaultdict(list)
    for part in parts:
        root, name, *_ = part.place.split("/")
        by_field[f"{'context' if root == 'defaults' else root}.{name}"].append(part)
    readers = [Reading(code, ignore) for code in after.read_by if not code.is_empty]
    members = {}
    for label, member in after.root.members.items():
        earlier = by_field.get(label, [])
        was_default = bool(earlier) and _root_of(earlier[0]) == "defaults"
        if (is_chosen(member.item) or was_default) and is_read(label, readers):
            members[label] = member
    kept = [part for label in members for part in by_field.get(label, ())]
    return kept, replace(after, root=Item(members=members))


def _late_imports(places: dict[str, FirstReleasePart], after: Capture) -> frozenset[str]:
    """The modules that code imports as it runs, if 0.1.0 had one of them only by its source."""
    skipped = (place for place, part in places.items() if part.kind == _SKIPPED)
    if not any(place + SOURCE_MARK in places for place in skipped):
        return frozenset()
    return late_imports_in(after)


def _is_in_force(
    part: FirstReleasePart, places: dict[str, FirstReleasePart], by_source: bool
) -> bool:
    """A late import was recorded both as it was loaded and by its source. Only one counts."""
    if part.place.endswith((_USE_MARK, _CELL_MARK)):
        return False
    if by_source:
        return not any(place + SOURCE_MARK in places for place in _lineage(part.place))
    return SOURCE_MARK not in part.place


class _Visit(NamedTuple):
    """An item that counts today."""

    item: Item
    # The tool through whose run it counts, or "".
    tool: str
    # Whether 0.1.0 would have recorded it, had it been there.
    is_expected: bool


class _Reader:
    """One comparison."""

    def __init__(
        self,
        parts: list[FirstReleasePart],
        after: Capture,
        ignore: tuple[str, ...],
        tools: frozenset[str] | None,
    ) -> None:
        places = {part.place: part for part in parts}
        unloaded = unloaded_in(after) | _late_imports(places, after)
        self._reading = Reading(after, ignore, tools, unloaded, LOSSY_RULES)
        self._code = CodeMatcher(Program(after, ignore, unloaded), self._reading.program)
        self._ignore, self._tools = ignore, tools
        cells = (place for place in places if place.endswith(_CELL_MARK))
        self._variables = {place.rpartition("/")[2].removesuffix(_CELL_MARK) for place in cells}
        self._places = {p.place: p for p in parts if _is_in_force(p, places, bool(unloaded))}
        self._parts: dict[str, list[FirstReleasePart]] = defaultdict(list)
        for part in self._places.values():
            self._parts[part.name].append(part)
        self._items: dict[str, list[Item]] = defaultdict(list)
        for item in after.items():
            self._items[item.name].append(item)
        self._counted: set[Item] = set()
        self._found: dict[Difference, None] = {}

    def differences(self) -> tuple[Difference, ...]:
        """Look for what is new or changed, and then for what has gone."""
        waiting = [_Visit(self._reading.capture.root, "", is_expected=True)]
        for visit in waiting:
            item = self._reading.resolved(visit.item)
            if item not in self._counted and not self._is_unseen(item):
                self._counted.add(item)
                waiting += self._visit(visit._replace(item=item))
        for part in self._places.values():
            if self._has_gone(part) and not self._is_left_out(part):
                shown = next((item for item in self._items.get(part.name, ()) if item.text), None)
                self._report(part, shown, self._tool_of(part))
        return tuple(self._found)

    def _report(self, part: FirstReleasePart | None, item: Item | None, tool: str) -> None:
        named = item or part
        assert named is not None
        before, after = distinguishable(part and part.text, text_of(item) if item else None)
        facts = item.facts if item else frozenset()
        if before is not None and Fact.PRIVATE in facts:
            before = "<private>"  # 0.1.0 kept it in the clear.
        kind = "value" if named.kind in (_LABEL, _REPEAT) else named.kind
        self._found[Difference(kind, named.name, before, after, tool, Fact.UNSET in facts)] = None

    def _is_same(self, part: FirstReleasePart, item: Item) -> bool:
        if part.kind == _LABEL:  # It named only the first package of a namespace.
            return part.text in (item.text, re.sub(r"\.\w+\.", ".", item.text, count=1))
        if item.is_code or is_code(part):
            return item.is_code and is_code(part) and self._code.is_same(part, item)
        return is_same_value(part, item)

    # From the capture to the parts

    def _is_unseen(self, item: Item) -> bool:
        """Whether the user ignores it, or 0.1.0 left it out or could not see it."""
        if self._reading.program.is_ignored(item):
            return True
        earlier = self._parts.get(item.name, []) if item.name else []
        if earlier and all(part.kind == _SKIPPED for part in earlier):
            return True
        return bool(item.sight) and not any(map(_is_content, earlier))

    def _visit(self, visit: _Visit) -> Iterator[_Visit]:
        """Check one item, and give those that it leads to."""
        item, tool, is_expected = visit
        count = len(self._found)
        part = self._check_item(visit)
        has_changed = len(self._found) > count
        named = self._code.named_in(part, item) if part and item.is_code else set()
        for link in self._reading.links(item):
            is_function = self._reading.resolved(link.item).form is Form.FUNCTION
            is_shown = has_changed and link.item.form is not Form.LABEL
            yield _Visit(link.item, tool, is_shown or (is_function and link.item in named))
        expects = is_expected if item.form is Form.GROUP else part is not None or has_changed
        for label, (inner, when) in self._reading.members(item).items():
            is_run = Fact.TOOL in item.facts and when is not When.ALWAYS
            had_variable = when is When.VERSIONED and label in self._variables
            is_sure = had_variable or when in (When.ALWAYS, When.CALLED)
            yield _Visit(inner, tool or (item.text if is_run else ""), expects and is_sure)
        self._check_table(item, tool)

    def _check_item(self, visit: _Visit) -> FirstReleasePart | None:
        """Report the item if it is new or changed. Returns the part that it equals, if any."""
        item = visit.item
        if item.form in (Form.GROUP, Form.OPAQUE, Form.UNLOADED):
            return None
        earlier = [part for part in self._parts.get(item.name, ()) if part.kind != _REPEAT]
        same = next((part for part in earlier if self._is_same(part, item)), None)
        if same is not None or any(part.kind == _SKIPPED for part in earlier):
            return same
        items = self._items[item.name]
        # A middleware and the function that it was made from share a name.
        earlier = [
            one
            for one in earlier
            if one.kind != _LABEL or not any(self._is_same(one, now) for now in items)
        ]
        if earlier:
            gone = (one for one in earlier if not any(self._is_same(one, now) for now in items))
            self._report(next(gone, earlier[0]), item, visit.tool)
            return None
        if item.is_code:  # It may have been renamed.
            others = (part for part in self._places.values() if part.name not in self._items)
            same = next((part for part in others if self._is_same(part, item)), None)
        if same is None and visit.is_expected:
            self._report(None, item, visit.tool)
        return same

    def _check_table(self, holder: Item, tool: str) -> None:
        """Functions go by their own names, so a list or a dict of them is checked key by key."""
        members = self._reading.members(holder).items()
        held = {_segment(label): self._reading.resolved(one.item) for label, one in members}
        now = {key: item for key, item in held.items() if item.is_code}
        places = [
            part.place for part in self._parts.get(holder.name, ()) if part.text == holder.text
        ]
        if holder.form is Form.GROUP:  # A chain has no part of its own. Its steps identify it.
            names = {item.name for item in now.values()}
            places = [
                place
                for place, table in self._tables.items()
                if table.keys() == now.keys() and names == {one.name for one in table.values()}
            ]
        elif holder.text not in ("[…]", "{…}"):
            return
        options = [list(self._moves(self._tables.get(place, {}), now)) for place in places]
        for part, item in min(options, key=len, default=()):
            self._report(part, item, tool)

    def _moves(
        self, then: dict[str, FirstReleasePart], now: dict[str, Item]
    ) -> Iterator[tuple[FirstReleasePart | None, Item | None]]:
        for key in then | now:
            part, item = then.get(key), now.get(key)
            if (
                part is None
                or item is None
                or (part.name != item.name and not self._is_same(part, item))
            ):
                yield part, item

    # From the parts to the capture

    def _has_gone(self, part: FirstReleasePart) -> bool:
        """Whether no item equals it, and nothing of its name has been reported."""
        holder = self._places.get(part.place.rpartition("/")[0])
        if part.kind in (_SKIPPED, _REPEAT) or _root_of(part) == INPUT:
            return False
        if part.kind == _LABEL and (not part.text[:1].isupper() or (holder and is_code(holder))):
            return False  # Only a LangChain object that was held by another can go unnoticed.
        if holder is not None and holder.text.startswith("class ") and not is_code(part):
            return False  # A constant that only its own methods read is now named after those.
        if holder is not None and is_code(holder) and part.kind == "closure":
            return False  # An argument that 0.1.0 took for a key. Its caller's text shows it.
        if any(found.name == part.name for found in self._found):
            return False
        items = self._items.get(part.name) or self._unnamed_code
        return not any(self._is_same(part, item) for item in items)

    def _is_left_out(self, part: FirstReleasePart) -> bool:
        """Whether it lies in something that is not compared today, such as an ignored value."""
        for above in filter(None, map(self._places.get, _lineage(part.place))):
            is_exact = is_code(above) or above.kind in ("code", "tool")
            if above.name in self._ignore:
                return True
            if not is_exact and is_ignored(above.name, self._ignore):
                return True
            items = map(self._reading.resolved, self._items.get(above.name, ()))
            if above.name in self._items and self._counted.isdisjoint(items):
                return True
            # The function that `create_autospec` makes is now a mock like any other.
            if above.compiled.startswith("compiled") and "mock" in self._parts:
                return True
        tool = self._tool_of(part)
        return bool(tool) and self._tools is not None and tool not in self._tools

    def _tool_of(self, part: FirstReleasePart) -> str:
        """The tool of a `ToolNode` in which a part lies, or ""."""
        for place in reversed(list(_lineage(part.place))):
            above = self._places.get(place)
            if above is not None and above.kind == "tool" and "/tools/" in place:
                return "" if "/bound/" in place else above.name
        return ""

    @cached_property
    def _unnamed_code(self) -> list[Item]:
        """The functions whose names 0.1.0 did not record."""
        return [item for item in self._counted if item.is_code and item.name not in self._parts]

    @cached_property
    def _tables(self) -> dict[str, dict[str, FirstReleasePart]]:
        """The functions that lay side by side in a list, a dict or a chain, by their keys."""
        found: dict[str, dict[str, FirstReleasePart]] = defaultdict(dict)
        for place, part in self._places.items():
            holder, _, key = place.rpartition("/")
            described = self._places.get(part.text, part) if part.kind == _REPEAT else part
            is_in_code = holder in self._places and is_code(self._places[holder])
            if is_code(described) and not is_in_code:
                found[holder][key] = described
        return found


def _is_content(part: FirstReleasePart) -> bool:
    return part.kind not in (_SKIPPED, _LABEL, _REPEAT)


def _segment(label: str) -> str:
    """A member's label as 0.1.0 wrote it in a place."""
    return label if re.fullmatch(r"\w{1,40}", label, re.ASCII) else "~" + sha256(label)[:12]
