"""Walk two captures side by side, and find where they differ.

Members are paired by their labels. What code refers to is paired by the order of its uses, where
the code has one shape on both sides. So a renamed helper is no change, while two constants that
swap their values are one.
"""

from __future__ import annotations

from collections import deque
from functools import cached_property
from typing import NamedTuple

from ..capture.code.bytecode import Bytecode
from ..capture.privacy import keyed, sha256
from ..capture.schema import TARGET, Fact, Form, Item, Member, When
from .code.trees import Link
from .difference import Difference, difference_of
from .reading import Reading


class Pair(NamedTuple):
    """Two items that play one part. One is None where the other was added or removed."""

    old: Item | None
    new: Item | None
    # The tool whose run has led here, or "".
    tool: str = ""
    # Whether LangGraph calls them.
    is_entry: bool = False
    is_handed_over: bool = False
    # The functions that refer to them, if those are not written alike.
    users: tuple[Item, Item] | None = None


class Pairing:
    """One comparison."""

    def __init__(self, old: Reading, new: Reading) -> None:
        self._old, self._new = old, new
        self._waiting: deque[Pair] = deque()
        self._seen: set[tuple[object, ...]] = set()
        self._found: dict[Difference, None] = {}

    def differences(self, old: Item | None, new: Item | None) -> tuple[Difference, ...]:
        """All that differs at and under two items, nearest first."""
        self._waiting.append(Pair(old, new))
        self._run()
        return tuple(self._found)

    def _run(self) -> None:
        while self._waiting:
            pair = self._waiting.popleft()
            old = pair.old and self._old.resolved(pair.old)
            new = pair.new and self._new.resolved(pair.new)
            pair = pair._replace(old=old, new=new)
            if pair[:5] in self._seen or self._is_hidden(old, new):
                continue
            self._seen.add(pair[:5])
            if old is None or new is None:
                self._one_sided(pair)
            elif old.is_code and new.is_code:
                self._code(old, new, pair)
            else:
                self._data(old, new, pair)

    def _is_hidden(self, old: Item | None, new: Item | None) -> bool:
        """Whether the user ignores either, or one release could not see what the other has."""
        for item, own, other in ((old, self._old, self._new), (new, self._new, self._old)):
            if item is None:
                continue
            if own.program.is_ignored(item) or (
                item.sight and item.sight not in other.capture.sees
            ):
                return True
        return False

    def _report(self, old: Item | None, new: Item | None, tool: str) -> None:
        self._found[difference_of(old, new, tool)] = None

    def _one_sided(self, pair: Pair) -> None:
        item = pair.old or pair.new
        if item is None:
            return
        if item.form is Form.GROUP:
            self._members(pair)
            return
        is_only_run = Fact.TOOL in item.facts and all(
            member.when is not When.ALWAYS for member in item.members.values()
        )
        self._report(pair.old, pair.new, pair.tool or (item.text if is_only_run else ""))

    def _data(self, old: Item, new: Item, pair: Pair) -> None:
        if is_same(old, new):
            self._members(pair)
            return
        if old.form is Form.GROUP or new.form is Form.GROUP:
            self._unlike(old, new, pair)
            return
        is_label = old.form is Form.LABEL and Fact.LIBRARY in old.facts
        if pair.users and (is_label or old.name != new.name):
            self._report(*pair.users, pair.tool)
        if not (pair.users and is_label and old.name != new.name):
            self._report(old, new, pair.tool)
        if old.form is new.form and Fact.TOOL not in old.facts:
            self._members(pair)

    def _unlike(self, old: Item, new: Item, pair: Pair) -> None:
        """One is a group. If that stands for a function, it has gained or lost arguments."""
        group, other = (old, new) if old.form is Form.GROUP else (new, old)
        if TARGET in group.members:
            holder = Item(members={TARGET: Member(other)})
            sides = (group, holder) if group is old else (holder, group)
            self._waiting.append(pair._replace(old=sides[0], new=sides[1]))
            return
        reading = self._old if group is old else self._new
        shown = next((one for one in reading.counted(group) if one.text), None)
        if group is old:
            self._report(shown, other, pair.tool)
        else:
            self._report(other, shown, pair.tool)

    def _members(self, pair: Pair) -> None:
        old = self._old.members(pair.old, pair.is_handed_over) if pair.old else {}
        new = self._new.members(pair.new, pair.is_handed_over) if pair.new else {}
        holder = pair.new or pair.old
        assert holder is not None
        is_versioned = any(old[label].when is When.VERSIONED for label in old.keys() & new.keys())
        is_root = holder is self._new.capture.root
        for label, member in (old | new).items():
            is_optional = member.when is When.SHARED or (
                member.when is When.VERSIONED and is_versioned
            )
            if is_optional and (label not in old or label not in new):
                continue
            is_run = Fact.TOOL in holder.facts and member.when is not When.ALWAYS
            is_entry = is_root or (pair.is_entry and label == TARGET)
            first, second = (side[label].item if label in side else None for side in (old, new))
            tool = pair.tool or (holder.text if is_run else "")
            users = pair.users if label == TARGET else None
            is_entry = is_entry and member.item.kind != "reducer"
            self._waiting.append(Pair(first, second, tool, is_entry, users=users))

    def _code(self, old: Item, new: Item, pair: Pair) -> None:
        self._members(pair._replace(is_entry=False))
        links = self._links_in_order(old, new, pair.is_entry)
        if links is not None:
            users = None if old.text == new.text else (old, new)
            for first, second in zip(*links, strict=True):
                is_handed_over = first.is_handed_over and second.is_handed_over
                linked = Pair(first.item, second.item, pair.tool, False, is_handed_over, users)
                self._waiting.append(linked)
            return
        is_edited = not _is_same_code(old, new)
        if is_edited:
            self._report(old, new, pair.tool)
        self._links_by_name(old, new, pair.tool, is_edited)

    def _links_in_order(
        self, old: Item, new: Item, is_entry: bool
    ) -> tuple[tuple[Link, ...], tuple[Link, ...]] | None:
        """What fills the holes of two functions, if they have one shape."""
        if old.form is new.form is Form.BYTECODE and old.text == new.text:
            links = self._old.all_links(old), self._new.all_links(new)
            steps = [[link.chain.steps for link in side] for side in links]
            return links if steps[0] == steps[1] else None
        for literals in (False, True):
            first = self._old.shape(old, is_entry, literals)
            second = self._new.shape(new, is_entry, literals)
            if first is None or second is None or self._swaps_parameters(old, new):
                return None
            if first.digest == second.digest:
                return first.links, second.links
        return None

    def _swaps_parameters(self, old: Item, new: Item) -> bool:
        """A shape has parameters by position, but a caller that cannot be seen may name them."""
        first, second = self._old.program.function(old), self._new.program.function(new)
        assert first is not None and second is not None
        return any(
            first.variables.reads[name] and second.parameters.index(name) != index
            for index, name in enumerate(first.parameters)
            if name in second.parameters
        )

    def _links_by_name(self, old: Item, new: Item, tool: str, is_edited: bool) -> None:
        """Pair what two functions refer to by how they spell it."""
        counted = [link.chain for link in self._old.links(old) + self._new.links(new)]
        before = {link.chain: link.item for link in self._old.all_links(old)}
        after = {link.chain: link.item for link in self._new.all_links(new)}
        read = {
            link.chain
            for link in self._old.links(old) + self._new.links(new)
            if not link.is_handed_over
        }
        for chain in dict.fromkeys(counted):
            first, second = before.get(chain), after.get(chain)
            if first is None or second is None:
                if not is_edited and Form.BYTECODE in (old.form, new.form):
                    continue  # Source and instructions do not give quite the same chains.
                first, second = self._namesakes(first, second, is_edited)
            self._waiting.append(Pair(first, second, tool, is_handed_over=chain not in read))

    def _namesakes(
        self, old: Item | None, new: Item | None, is_edited: bool
    ) -> tuple[Item | None, Item | None]:
        """Find the other side of what only one function refers to. It may only have moved."""
        item = old or new
        if item is None or not is_edited:
            return old, new
        if item.form is Form.OPAQUE or (item.form is Form.LABEL and not item.members):
            return None, None  # The function's own diff shows it.
        if old is None:
            return self._names[0].get(_name_of(item)), new
        return old, self._names[1].get(_name_of(item))

    @cached_property
    def _names(self) -> list[dict[tuple[object, ...], Item]]:
        """Each side's items by their names. One that several items share leads to the nearest."""
        sides = (self._old.program.items, self._new.program.items)
        return [{_name_of(one): one for one in reversed(items) if one.name} for items in sides]


def _name_of(item: Item) -> tuple[object, ...]:
    return item.form, item.kind, item.name


def _is_same_code(old: Item, new: Item) -> bool:
    """Whether two pieces of code are written alike, or compile to the same instructions."""
    if Form.BYTECODE not in (old.form, new.form):
        return old.text == new.text and old.bound == new.bound
    return bool(old.bytecode) and Bytecode.parse(old.bytecode) == Bytecode.parse(new.bytecode)


def is_same(old: Item, new: Item) -> bool:
    """Whether two items that are not code are alike, apart from their members."""
    if old.form is Form.OPAQUE or new.form is Form.OPAQUE:
        other = new if old.form is Form.OPAQUE else old
        # Nothing is known of a connection, so one that is not open yet is as good as any.
        is_unopened = Fact.UNSET in other.facts or Fact.ABSENT in other.facts
        return is_unopened or (other.form is Form.OPAQUE and old.text == new.text)
    if old.form is not new.form:
        return False
    if old.form is not Form.VALUE:
        return old.text == new.text
    first, second = digests_of(old), digests_of(new)
    return first[0] == second[0] or first[1] == second[1]


def digests_of(item: Item) -> tuple[str, str]:
    """A value's digest and its portable one, keyed, since only one side may be private."""
    digest = item.digest or sha256(item.text)
    portable = item.portable_digest or digest
    if Fact.PRIVATE in item.facts:
        return digest, portable
    return keyed(digest), keyed(portable)


def digest_of(item: Item) -> str:
    """What stands for an item that is not code in a fingerprint. It is the same in every folder."""
    return sha256(f"{item.form} {digests_of(item)[1] if item.form is Form.VALUE else item.text}")
