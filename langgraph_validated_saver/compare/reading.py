"""What counts in one capture, once the rules have been applied to its code."""

from __future__ import annotations

from collections.abc import Iterator, Set
from functools import cached_property

from ..capture.code.references import ANY_ATTRIBUTE, DUMPS, FORMATS
from ..capture.schema import TARGET, Capture, Fact, Form, Item, Member, When
from ..capture.secrets import words
from .code.binding import references_of
from .code.rewriting import Rule
from .code.shape import Shape, shape_of
from .code.trees import Link
from .program import Program, forwarded_by, only_passes_on, words_in
from .rules import RULES

# With one of these words, code may show a model a tool's description.
_OFFERS = words(
    """args args_schema bind bind_functions bind_tools convert_to_openai_function
    convert_to_openai_tool create_agent create_deep_agent create_react_agent description
    get_input_schema render_text_description tool_call_schema"""
)
_BY_WORDS = (When.NAMED, When.NAMED_OR_DUMPED, When.FORMATTED)


class Reading:
    """One side of a comparison.

    Args:
        ignore: The user's patterns for what does not count.
        tools: The tools that were called. None is all of them.
        unloaded: The modules that count by their source.
    """

    def __init__(
        self,
        capture: Capture,
        ignore: tuple[str, ...] = (),
        tools: Set[str] | None = None,
        unloaded: Set[str] = frozenset(),
        rules: tuple[Rule, ...] = RULES,
    ) -> None:
        self.capture, self._tools, self._unloaded = capture, tools, unloaded
        self.program = Program(capture, ignore, unloaded, False, rules)
        self._with_literals = Program(capture, ignore, unloaded, True, rules)
        self._shapes: dict[tuple[Item, bool, bool], Shape | None] = {}

    def shape(self, item: Item, is_entry: bool = False, literals: bool = False) -> Shape | None:
        """The shape of an item's code, or None if it has no source that can be read.

        Args:
            is_entry: Whether LangGraph calls it.
            literals: Whether its named numbers and texts are written in.
        """
        key = item, is_entry, literals
        if key not in self._shapes:
            function = (self._with_literals if literals else self.program).function(item)
            try:
                self._shapes[key] = shape_of(function, is_entry) if function else None
            except RecursionError:
                self._shapes[key] = None
        return self._shapes[key]

    def links(self, item: Item) -> tuple[Link, ...]:
        """What an item's code still refers to."""
        shape = self.shape(item) if item.is_code else None
        return self.all_links(item) if shape is None else shape.links

    def all_links(self, item: Item) -> tuple[Link, ...]:
        """What an item's code refers to as it is written."""
        references = references_of(item, self._unloaded).items()
        return tuple(Link(chain, reference.item) for chain, reference in references)

    def resolved(self, item: Item) -> Item:
        """The item, or what it only stands for, as a wrapper that only logs does."""
        seen = set()
        while item not in seen and not self.program.is_ignored(item):
            seen.add(item)
            if item.form is Form.FUNCTION:
                function = self.program.function(item)
                link = forwarded_by(function) if function else None
                item = link.item if link else item
            elif item.form is Form.GROUP and not item.sight and TARGET in item.members:
                item = item.target if len(self.members(item)) == 1 else item
        return item

    def members(self, item: Item, is_handed_over: bool = False) -> dict[str, Member]:
        """The members that are part of the result.

        Args:
            is_handed_over: Whether the item is only handed to a library.
        """
        found = {
            label: member
            for label, member in item.members.items()
            if self._counts(item, label, member.when, is_handed_over)
            and (member.when in (When.SHARED, When.VERSIONED) or not self.is_void(member.item))
        }
        if Fact.MIDDLEWARE not in item.facts:
            return found
        handlers = [one for one in found.values() if not self._is_bystander(one.item)]
        return {str(index): handler for index, handler in enumerate(handlers)}

    def is_void(self, item: Item) -> bool:
        """Whether it only holds things, and none of them counts, as a tool that was not called."""
        holds = item.form is Form.GROUP or not item.facts.isdisjoint({Fact.TOOL, Fact.MIDDLEWARE})
        return holds and not self.members(item)

    def _is_bystander(self, handler: Item) -> bool:
        function = self.program.function(self.resolved(handler))
        return function is not None and only_passes_on(function)

    def _counts(self, holder: Item, label: str, when: When, is_handed_over: bool) -> bool:
        was_called = self._tools is None or holder.text in self._tools
        match when:
            case When.READ:
                return not is_handed_over
            case When.CALLED:
                return was_called
            case When.OFFERED:
                return was_called or not _OFFERS.isdisjoint(self._words_as_written)
            case When.NAMED:
                return self.is_mentioned(label, {ANY_ATTRIBUTE})
            case When.NAMED_OR_DUMPED:
                return self.is_mentioned(label, DUMPS)
            case When.FORMATTED:
                return self.is_mentioned(FORMATS)
        return True

    def spells(self, word: str) -> bool:
        """Whether the code, as it is written, has this word."""
        return word in self._words_as_written

    def is_mentioned(self, word: str, others: Set[str] = frozenset()) -> bool:
        """False only if code spells this word or the others, and the rules have left none of them.

        So whatever else has made a capture hold a member still counts.
        """
        return _is_mentioned({word, *others}, self._words_as_written, self._words_left)

    @cached_property
    def _words_as_written(self) -> frozenset[str]:
        found: set[str] = set()
        for item in self.program.items:
            function = self.program.bound(item)
            found |= words_in(function) if function else set()
            found.update(chain.root for chain in item.references)
        return frozenset(found)

    @cached_property
    def _words_left(self) -> frozenset[str]:
        """The words of the code that counts. A member that they name may lead to more."""
        found: set[str] = set()
        seen: set[Item] = set()
        waiting, unnamed = [self.capture.root], list[tuple[str, Member]]()
        while waiting:
            item = waiting.pop()
            if item not in seen:
                seen.add(item)
                found |= self._words_of(item)
                waiting += [link.item for link in self.links(item)]
                unnamed += item.members.items()
            if not waiting:
                is_named = [self._is_named(*member, found) for member in unnamed]
                pairs = list(zip(unnamed, is_named, strict=True))
                waiting = [member.item for (_, member), named in pairs if named]
                unnamed = [member for member, named in pairs if not named]
        return frozenset(found)

    def _is_named(self, label: str, member: Member, found: Set[str]) -> bool:
        if member.when not in _BY_WORDS:
            return True
        wanted = {FORMATS} if member.when is When.FORMATTED else {label, *DUMPS}
        return _is_mentioned(wanted, self._words_as_written, found)

    def _words_of(self, item: Item) -> Set[str]:
        if not item.is_code:
            return {item.text.strip('"')} if len(item.text) < 100 else set()
        function = self.program.function(item)
        return self._words_as_written if function is None else words_in(function)

    def counted(self, root: Item | None = None) -> Iterator[Item]:
        """Every item that counts, once, nearest first."""
        found = [(root or self.capture.root, False)]
        seen, given = set(found), set()
        for item, is_handed_over in found:
            if self.program.is_ignored(item):
                continue
            if item not in given:
                given.add(item)
                yield item
            inner = [(link.item, link.is_handed_over) for link in self.links(item)]
            inner += [(one.item, False) for one in self.members(item, is_handed_over).values()]
            found += [one for one in dict.fromkeys(inner) if one not in seen]
            seen.update(inner)


def _is_mentioned(wanted: Set[str], as_written: Set[str], left: Set[str]) -> bool:
    return not wanted.isdisjoint(left) or wanted.isdisjoint(as_written)


def unloaded_in(*captures: Capture) -> frozenset[str]:
    """The modules that code imports as it runs, and that one of the captures had not loaded."""
    references = (
        one for capture in captures for i in capture.items() for one in i.references.items()
    )
    return frozenset(chain.root for chain, to in references if to.item.form is Form.UNLOADED)


def late_imports_in(capture: Capture) -> frozenset[str]:
    """All the modules that code imports as it runs."""
    chains = (chain for item in capture.items() for chain in item.references)
    return frozenset(chain.root for chain in chains if chain.scope == "unloaded")
