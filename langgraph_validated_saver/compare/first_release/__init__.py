"""Compare a fingerprint that 0.1.0 stored with a capture, so that its threads stay guarded.

0.1.0 kept a flat list of parts, with code that it had already cleaned of logging and timeouts.
Parts and items are paired by name. A function is unchanged if the digest of its instructions is,
or if its stored text is under today's rules. Values and classes go by their digest or their text.
What 0.1.0 did not capture is no change. Anything else is one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...capture.ignore import is_ignored
from ...capture.schema import INPUT, Capture, Fact, FirstReleasePart, Form, Item, When
from ..codebase import Codebase, Terms
from ..context import fields_in_use, is_chosen, is_of_context, with_fields
from ..difference import Difference, distinguishable, shown
from ..pairing import tool_through
from ..reading import Reading, late_imports_in, unloaded_in
from .losses import LOSSY_RULES
from .matching import PartMatcher, is_made_with_pwd
from .parts import (
    LABEL,
    REPEAT,
    SKIPPED,
    Parts,
    had_unloaded_module,
    is_code,
    is_content,
    segment_of,
)

# The first segment of a context field's place, and the kind of field that it stands for.
_FIELD_KINDS = {"context": "context", "defaults": "context", "configurable": "configurable"}


def compare_with_first_release(
    before: Capture, after: Capture, terms: Terms
) -> tuple[Difference, ...]:
    """The differences that matter between a fingerprint of 0.1.0 and a capture."""
    parts = before.first_release or ()
    if after.first_release is not None:
        return tuple(_between_fingerprints(parts, after.first_release))
    if is_of_context(after) or any(_root_of(part) in _FIELD_KINDS for part in parts):
        parts, after = _common_fields(parts, after, terms)
    unloaded = unloaded_in(after)
    if unloaded or had_unloaded_module(parts):
        terms = terms._replace(unloaded=late_imports_in(after))
    return _Reader(Parts(parts, bool(terms.unloaded)), after, terms).differences()


def _between_fingerprints(
    old: Sequence[FirstReleasePart], new: Sequence[FirstReleasePart]
) -> Iterator[Difference]:
    """With no capture on either side, only equal parts at equal places are the same."""
    before, after = ({part.place: part.text for part in side} for side in (old, new))
    changed = {(one.digest, one.place) for one in old} ^ {(one.digest, one.place) for one in new}
    for part in {one.place: one for one in (*old, *new)}.values():
        if (part.digest, part.place) in changed:
            yield Difference(part.kind, part.name, before.get(part.place), after.get(part.place))


def _root_of(part: FirstReleasePart) -> str:
    return part.place.partition("/")[0]


def _common_fields(
    parts: Sequence[FirstReleasePart], after: Capture, terms: Terms
) -> tuple[tuple[FirstReleasePart, ...], Capture]:
    """Both sides without the context fields that the resume leaves out."""
    by_field = defaultdict(list)
    for part in parts:
        root, name, *_ = part.place.split("/")
        by_field[f"{_FIELD_KINDS.get(root)}.{name}"].append(part)
    fields = {}
    for label, member in fields_in_use(after, terms).items():
        if is_chosen(member.item) or "defaults" in map(_root_of, by_field[label]):
            fields[label] = member
    return tuple(part for label in fields for part in by_field[label]), with_fields(after, fields)


class _Visit(NamedTuple):
    """An item that counts today."""

    item: Item
    # The tool through whose run it counts, or "".
    tool: str
    # Whether 0.1.0 would have recorded it, had it been there.
    is_expected: bool


class _Reader:
    """One comparison."""

    def __init__(self, parts: Parts, after: Capture, terms: Terms) -> None:
        self._parts, self._terms = parts, terms
        self._reading = Reading(after, terms._replace(rules=LOSSY_RULES))
        self._matcher = PartMatcher(Codebase(after, terms), self._reading.codebase)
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
        reported = {difference.name for difference in self._found}
        for part in self._parts:
            if part.name not in reported and self._has_gone(part):
                namesake = next((one for one in self._items.get(part.name, ()) if one.text), None)
                self._report(part, namesake, self._parts.tool_of(part))
        return tuple(self._found)

    def _report(self, part: FirstReleasePart | None, item: Item | None, tool: str) -> None:
        named = item or part
        assert named is not None
        facts = getattr(item, "facts", ())
        before, after = distinguishable(getattr(part, "text", None), shown(item))
        if part and Fact.PRIVATE in facts:
            before = "<private>"  # 0.1.0 kept it in the clear.
        kind = named.kind.replace(LABEL, "value")
        self._found[Difference(kind, named.name, before, after, tool, Fact.UNSET in facts)] = None

    def _is_kept(self, part: FirstReleasePart) -> bool:
        """Whether an item of its name equals it."""
        names = [part.name]
        if is_made_with_pwd(part):  # It was named after the table that holds the value.
            names = [name for name in self._items if name.startswith(part.name)]
        items = (item for name in names for item in self._items.get(name, ()))
        return any(self._matcher.is_same(part, item) for item in items)

    # From the capture to the parts

    def _is_unseen(self, item: Item) -> bool:
        """Whether the user ignores it, or 0.1.0 left it out or could not see it."""
        if self._terms.ignores(item):
            return True
        earlier = self._parts.named(item.name) if item.name else []
        if {part.kind for part in earlier} == {SKIPPED}:
            return True
        return bool(item.sight) and not any(map(is_content, earlier))

    def _visit(self, visit: _Visit) -> Iterator[_Visit]:
        """Check one item, and give those that it leads to."""
        item, tool, is_expected = visit
        count = len(self._found)
        part = self._check_item(visit)
        has_changed = len(self._found) > count
        for link in self._reading.links(item):
            if has_changed:  # The report shows the values that the new code names.
                yield _Visit(link.item, tool, link.item.form is not Form.LABEL)
            else:
                yield _Visit(link.item, tool, self._was_a_helper(link.item, part, item))
        if item.form is not Form.GROUP:
            is_expected = has_changed or part is not None
        for label, (inner, when) in self._reading.members(item).items():
            if when is When.VERSIONED:
                is_sure = label in self._parts.variables
            else:
                is_sure = when in (When.ALWAYS, When.CALLED)
            yield _Visit(inner, tool_through(item, when, tool), is_expected and is_sure)
        self._check_table(item, tool)

    def _was_a_helper(self, linked: Item, part: FirstReleasePart | None, caller: Item) -> bool:
        """Whether it is a function that the caller's stored text names, so that 0.1.0 had it."""
        if part is None or self._reading.resolved(linked).form is not Form.FUNCTION:
            return False
        return linked in self._matcher.named_in(part, caller)

    def _check_item(self, visit: _Visit) -> FirstReleasePart | None:
        """Report the item if it is new or changed. Returns the part that it equals, if any."""
        item = visit.item
        if item.form in (Form.GROUP, Form.OPAQUE, Form.UNLOADED):
            return None
        earlier = [part for part in self._parts.named(item.name) if part.kind != REPEAT]
        possible = earlier
        if item.is_code and not earlier:  # It may have been renamed.
            possible = [part for part in self._parts if part.name not in self._items]
        for part in possible:
            if self._matcher.is_same(part, item):
                return part
        if SKIPPED in {part.kind for part in earlier}:
            return None
        if item.form in (Form.STATEMENT, Form.LABEL) and set(map(self._is_kept, earlier)) == {True}:
            return None  # It is the source of something that is also held as it was loaded.
        # A label may be another item's: a middleware is named after its function.
        gone = [part for part in earlier if not self._is_kept(part)]
        candidates = gone + [part for part in earlier if is_content(part)]
        if candidates or visit.is_expected:
            self._report(next(iter(candidates), None), item, visit.tool)
        return None

    def _check_table(self, holder: Item, tool: str) -> None:
        """Functions go by their own names, so a list or a dict of them is checked key by key."""
        members = self._reading.members(holder).items()
        held = {segment_of(label): self._reading.resolved(one.item) for label, one in members}
        now = {key: item for key, item in held.items() if item.is_code}
        options = [list(self._moves(table, now)) for table in self._tables_like(holder, now)]
        for part, item in min(options, key=len, default=()):
            self._report(part, item, tool)

    def _tables_like(
        self, holder: Item, now: dict[str, Item]
    ) -> Iterator[dict[str, FirstReleasePart]]:
        """The stored tables that may be this one."""
        tables = self._parts.tables
        if holder.text in ("[…]", "{…}"):
            for part in self._parts.named(holder.name):
                if part.text == holder.text:
                    yield tables.get(part.place, {})
        elif holder.form is Form.GROUP:  # A chain has no part of its own. Its steps identify it.
            steps = set(now), {item.name for item in now.values()}
            for table in tables.values():
                if (set(table), {part.name for part in table.values()}) == steps:
                    yield table

    def _moves(
        self, then: dict[str, FirstReleasePart], now: dict[str, Item]
    ) -> Iterator[tuple[FirstReleasePart | None, Item | None]]:
        """The entries that were added or removed, or that hold another function."""
        for key in then | now:
            part, item = then.get(key), now.get(key)
            if (
                part is None
                or item is None
                or (part.name != item.name and not self._matcher.is_same(part, item))
            ):
                yield part, item

    # From the parts to the capture

    def _has_gone(self, part: FirstReleasePart) -> bool:
        """Whether a part that is still compared has no item that equals it."""
        if not self._needs_an_item(part) or self._is_kept(part):
            return False
        if any(map(self._is_left_out, self._parts.around(part))):
            return False
        root = self._reading.capture.root.members.get(_root_of(part))
        if root is not None and root.item.form is Form.IGNORED:  # As under `auto=False`.
            return False
        tool, called = self._parts.tool_of(part), self._terms.tools
        if called is not None and tool not in ("", *called):
            return False
        renamed = (item for item in self._counted if not self._parts.named(item.name))
        return not any(self._matcher.is_same(part, item) for item in renamed if item.is_code)

    def _needs_an_item(self, part: FirstReleasePart) -> bool:
        """False for a part that today's capture of the same program may name differently."""
        holder = self._parts.holder_of(part)
        if part.kind in (SKIPPED, REPEAT) or _root_of(part) == INPUT:
            return False
        if part.text == "AgentMiddleware":  # The class that a decorator made around a function.
            return False
        if part.kind == LABEL:  # Only a LangChain object inside another could go unnoticed.
            return part.text[:1].isupper() and not is_code(holder)
        if is_code(part):  # It listed a module's later assignments under the first.
            return part.kind != "value" or part.name != holder.name
        if is_code(holder):  # An argument that 0.1.0 took for a key. Its caller's text shows it.
            return part.kind != "closure"
        # A constant that only its class's methods read is now named after those.
        return not holder.text.startswith("class ")

    def _is_left_out(self, part: FirstReleasePart) -> bool:
        """Whether nothing at or under a part is compared today, as for an ignored value."""
        if part.name in self._terms.ignore:
            return True
        if part.kind not in ("code", "router", "reducer", "tool"):
            if is_ignored(part.name, self._terms.ignore):
                return True
        elif part.compiled.startswith("compiled") and self._parts.named("mock"):
            return True  # The function that `create_autospec` makes is now a mock like any other.
        if part.name not in self._items:
            return False
        return self._counted.isdisjoint(map(self._reading.resolved, self._items[part.name]))
