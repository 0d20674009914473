"""Walk two captures side by side, and find where they differ.

Members are paired by their labels. What code refers to is paired by the order of its uses, where
the code has one shape on both sides. So a renamed helper is no change, while two constants that
swap their values are one. Where the shapes differ, the code is reported, and what it refers to is
paired by name, so that the report is complete.
"""

from __future__ import annotations

from collections import deque
from functools import cached_property
from typing import NamedTuple

from ..capture.schema import TARGET, Fact, Form, Item, Member, When
from .code.trees import Link
from .codebase import is_library_code
from .difference import Difference, difference_of
from .reading import Reading
from .values import are_alike

# Stands for an item on the side that does not have it.
_MISSING = Item()


class Pair(NamedTuple):
    """Two items that play one part. One is `_MISSING` where the other was added or removed."""

    old: Item
    new: Item
    # The tool whose run has led here, or "".
    tool: str = ""
    # Whether LangGraph calls them.
    is_entry: bool = False
    # Whether they are only handed to a library.
    is_handed_over: bool = False
    # The two functions that refer to them, if those are not written alike.
    users: tuple[Item, Item] | None = None

    @property
    def present(self) -> Item:
        """The new item, or the old one if it was removed."""
        return self.old if self.new is _MISSING else self.new


class Pairing:
    """One comparison."""

    def __init__(self, old: Reading, new: Reading) -> None:
        self._old, self._new = old, new
        self._waiting = deque([Pair(old.capture.root, new.capture.root)])
        self._found: dict[Difference, None] = {}

    def differences(self) -> tuple[Difference, ...]:
        """All that differs, nearest first."""
        seen = set()
        while self._waiting:
            pair = self._waiting.popleft()
            pair = pair._replace(old=self._old.resolved(pair.old), new=self._new.resolved(pair.new))
            key = pair._replace(users=None)
            if key not in seen and not self._is_hidden(pair):
                seen.add(key)
                self._compare(pair)
        return tuple(self._found)

    def _is_hidden(self, pair: Pair) -> bool:
        """Whether the user ignores either, or one release could not see what the other has."""
        for item, other_side in ((pair.old, self._new), (pair.new, self._old)):
            if other_side.terms.ignores(item):
                return True
            if item.sight not in ("", *other_side.capture.sees):
                return True
        return False

    def _compare(self, pair: Pair) -> None:
        old, new = pair.old, pair.new
        if old.is_code and new.is_code:
            self._compare_code(pair)
        elif are_alike(old, new):  # A group is like a missing item, until its members are seen.
            self._pair_members(pair)
        elif _MISSING in (old, new):
            self._report(old, new, _tool_of(pair.present, pair.tool))
        elif Form.GROUP in (old.form, new.form):
            self._compare_with_group(pair)
        else:
            self._report_values(pair)

    def _report(self, old: Item, new: Item, tool: str) -> None:
        before, after = (None if item is _MISSING else item for item in (old, new))
        self._found[difference_of(before, after, tool)] = None

    def _report_values(self, pair: Pair) -> None:
        """If code now names something else, its own diff says best what has happened."""
        old, new = pair.old, pair.new
        if pair.users is not None and old.name != new.name:
            self._report(*pair.users, pair.tool)
            if is_library_code(old):
                return
        self._report(old, new, pair.tool)
        if old.form is new.form and Fact.TOOL not in old.facts:
            self._pair_members(pair)

    def _compare_with_group(self, pair: Pair) -> None:
        """Only one is a group. If that stands for a function, it has gained or lost arguments."""
        old, new = pair.old, pair.new
        if TARGET in old.members:
            self._waiting.append(pair._replace(new=Item(members={TARGET: Member(new)})))
        elif TARGET in new.members:
            self._waiting.append(pair._replace(old=Item(members={TARGET: Member(old)})))
        else:
            self._report(_first_text(self._old, old), _first_text(self._new, new), pair.tool)

    def _pair_members(self, pair: Pair) -> None:
        old = self._old.members(pair.old, pair.is_handed_over)
        new = self._new.members(pair.new, pair.is_handed_over)
        shared = old.keys() & new.keys()
        optional = {When.SHARED}
        if any(old[label].when is When.VERSIONED for label in shared):
            optional.add(When.VERSIONED)
        for label, member in (old | new).items():
            if label in shared or member.when not in optional:
                first, second = (side.get(label, Member(_MISSING)).item for side in (old, new))
                self._waiting.append(
                    self._inside(pair, label, member)._replace(old=first, new=second)
                )

    def _inside(self, pair: Pair, label: str, member: Member) -> Pair:
        """What the members under a label inherit from their holders."""
        if label == TARGET:
            return pair
        inner = Pair(_MISSING, _MISSING, tool_through(pair.present, member.when, pair.tool))
        if pair.new is self._new.capture.root:
            return inner._replace(is_entry=is_called_by_langgraph(member.item))
        return inner

    # Code

    def _compare_code(self, pair: Pair) -> None:
        old, new = pair.old, pair.new
        self._pair_members(pair)
        links = self._links_in_order(pair)
        if links is None:
            is_edited = not _is_same_code(old, new)
            if is_edited:
                self._report(old, new, pair.tool)
            self._pair_links_by_name(pair, is_edited)
            return
        users = None if old.text == new.text else (old, new)
        for first, second in links:
            is_handed_over = first.is_handed_over and second.is_handed_over
            linked = Pair(first.item, second.item, pair.tool, False, is_handed_over, users)
            self._waiting.append(linked)

    def _links_in_order(self, pair: Pair) -> list[tuple[Link, Link]] | None:
        """What fills each hole of two functions, if they have one shape."""
        if Form.BYTECODE in (pair.old.form, pair.new.form):
            return self._links_of_instructions(pair.old, pair.new)
        # First with their constants as holes, so that a changed one is reported by its name.
        for literals in (False, True):
            first = self._old.shape(pair.old, pair.is_entry, literals)
            second = self._new.shape(pair.new, pair.is_entry, literals)
            if first is None or second is None:
                return None
            if first.matches(second):
                return list(zip(first.links, second.links, strict=True))
        return None

    def _links_of_instructions(self, old: Item, new: Item) -> list[tuple[Link, Link]] | None:
        """A listing numbers the names that it loads, so those go by their order too."""
        first, second = self._old.all_links(old), self._new.all_links(new)
        steps = [[link.chain.steps for link in links] for links in (first, second)]
        if (old.text, steps[0]) != (new.text, steps[1]):
            return None
        return list(zip(first, second, strict=True))

    def _pair_links_by_name(self, pair: Pair, is_edited: bool) -> None:
        """Pair what two functions refer to by how they spell it."""
        counted = self._old.links(pair.old) + self._new.links(pair.new)
        read = {link.chain for link in counted if not link.is_handed_over}
        before = {link.chain: link.item for link in self._old.all_links(pair.old)}
        after = {link.chain: link.item for link in self._new.all_links(pair.new)}
        for chain in dict.fromkeys(link.chain for link in counted):
            old, new = before.get(chain, _MISSING), after.get(chain, _MISSING)
            linked = Pair(old, new, pair.tool, is_handed_over=chain not in read)
            if _MISSING not in (old, new):
                self._waiting.append(linked)
            elif is_edited:
                self._pair_with_namesake(linked)
            elif Form.BYTECODE not in (pair.old.form, pair.new.form):
                # Source and instructions do not give quite the same chains, but two sources do.
                self._waiting.append(linked)

    def _pair_with_namesake(self, pair: Pair) -> None:
        """What only one of two functions refers to may have moved from another, or to one."""
        item = pair.present
        if item.form in (Form.OPAQUE, Form.LABEL) and not item.members:
            return  # The function's own diff shows it.
        if item is pair.new:
            pair = pair._replace(old=self._old_by_name.get(_name_of(item), _MISSING))
        else:
            pair = pair._replace(new=self._new_by_name.get(_name_of(item), _MISSING))
        self._waiting.append(pair)

    @cached_property
    def _old_by_name(self) -> dict[tuple[str, ...], Item]:
        return _by_name(self._old)

    @cached_property
    def _new_by_name(self) -> dict[tuple[str, ...], Item]:
        return _by_name(self._new)


def tool_through(holder: Item, when: When, tool: str) -> str:
    """The tool through whose run a member counts, given that of its holder.

    What a model is told about a tool belongs to the node that offers it. A subagent's own tools
    belong to the subagent.
    """
    if tool or Fact.TOOL not in holder.facts or when is When.ALWAYS:
        return tool
    return holder.text


def _tool_of(item: Item, tool: str) -> str:
    """The same for an item that was added or removed whole."""
    tools = {tool_through(item, member.when, tool) for member in item.members.values()}
    return min(tools, default=tool)


def is_called_by_langgraph(member_of_root: Item) -> bool:
    """True for a node's function and a router. What a reducer returns is no update, but a value."""
    return member_of_root.kind != "reducer"


def _first_text(reading: Reading, item: Item) -> Item:
    """The item, or for a group the nearest thing in it that can be shown."""
    return next((one for one in reading.counted(item) if one.text), _MISSING)


def _by_name(reading: Reading) -> dict[tuple[str, ...], Item]:
    """A name that several items share leads to the nearest."""
    return {_name_of(item): item for item in reversed(reading.codebase.items) if item.name}


def _name_of(item: Item) -> tuple[str, ...]:
    return item.form, item.kind, item.name


def _is_same_code(old: Item, new: Item) -> bool:
    """Whether two pieces of code are written alike, or compile to the same instructions."""
    if Form.BYTECODE in (old.form, new.form):
        return old.bytecode == new.bytecode != ""
    return (old.text, old.bound) == (new.text, new.bound)
