"""What counts in one capture, once the rules have been applied to its code."""

from __future__ import annotations

from collections.abc import Iterator

from ..capture.schema import TARGET, Capture, Fact, Form, Item, Member, When
from ..capture.secrets import words
from .code.binding import references_of
from .code.shape import Shape, shape_of
from .code.trees import Link
from .code.wrappers import forwarded_by, only_passes_on
from .codebase import Codebase, Terms
from .words import Words

# With one of these words, code may show a model a tool's description.
_OFFERS = words(
    """args args_schema bind bind_functions bind_tools convert_to_openai_function
    convert_to_openai_tool create_agent create_deep_agent create_react_agent description
    get_input_schema render_text_description tool_call_schema"""
)


class Reading:
    """One side of a comparison. It works out only what it is asked for.

    Attributes:
        codebase: The capture's functions, as the rules leave them.
        words: What those functions spell.
    """

    def __init__(self, capture: Capture, terms: Terms) -> None:
        self.capture, self.terms = capture, terms
        self.codebase = Codebase(capture, terms)
        self.words = Words(capture.root, self.codebase, self.links)
        self._codebases = {False: self.codebase, True: Codebase(capture, terms, True)}
        self._shapes: dict[tuple[Item, bool, bool], Shape | None] = {}

    def shape(self, item: Item, is_entry: bool = False, literals: bool = False) -> Shape | None:
        """The shape of an item's code, or None if it has no source that can be read.

        Args:
            is_entry: Whether LangGraph calls it.
            literals: Whether its named numbers and texts are written in.
        """
        key = item, is_entry, literals
        if key not in self._shapes:
            self._shapes[key] = shape_of(self._codebases[literals].function(item), is_entry)
        return self._shapes[key]

    def links(self, item: Item) -> tuple[Link, ...]:
        """What an item's code still refers to."""
        shape = self.shape(item)
        if shape is None:
            return self.all_links(item)
        return shape.links

    def all_links(self, item: Item) -> tuple[Link, ...]:
        """What an item's code refers to as it is written."""
        references = references_of(item, self.terms.unloaded).items()
        return tuple(Link(chain, reference.item) for chain, reference in references)

    def resolved(self, item: Item) -> Item:
        """The item, or what it only stands for, as a wrapper that only logs does."""
        seen = set()
        while item not in seen:
            seen.add(item)
            item = self._behind(item) or item
        return item

    def _behind(self, item: Item) -> Item | None:
        if item.sight or self.terms.ignores(item):
            return None
        if item.form is Form.GROUP and list(self.members(item)) == [TARGET]:
            return item.target
        function = self.codebase.function(item)
        if function is None:
            return None
        return forwarded_by(function)

    def members(self, item: Item, is_handed_over: bool = False) -> dict[str, Member]:
        """The members that are part of the result.

        Args:
            is_handed_over: Whether the item is only handed to a library.
        """
        found = {}
        for label, member in item.members.items():
            if self._counts(item, label, member, is_handed_over):
                found[label] = member
        if Fact.MIDDLEWARE not in item.facts:
            return found
        handlers = [one for one in found.values() if not self._is_bystander(one.item)]
        return {str(index): handler for index, handler in enumerate(handlers)}

    def _counts(self, holder: Item, label: str, member: Member, is_handed_over: bool) -> bool:
        match member.when:
            case When.SHARED | When.VERSIONED:  # That it is there at all has a meaning.
                return True
            case When.READ if is_handed_over:
                return False
            case When.CALLED if not self._was_called(holder):
                return False
            case When.OFFERED if not self._was_called(holder):
                if _OFFERS.isdisjoint(self.words.as_written):
                    return False
        return self.words.lead_to(label, member.when) and not self._is_void(member.item)

    def _was_called(self, tool: Item) -> bool:
        return self.terms.tools is None or tool.text in self.terms.tools

    def _is_void(self, item: Item) -> bool:
        """Whether it only holds things, and none of them counts, as a tool that was not called."""
        if item.form is Form.GROUP or item.facts & {Fact.TOOL, Fact.MIDDLEWARE}:
            return not self.members(item)
        return False

    def _is_bystander(self, handler: Item) -> bool:
        """Whether a middleware's hook only logs."""
        function = self.codebase.function(self.resolved(handler))
        return function is not None and only_passes_on(function)

    def counted(self, root: Item) -> Iterator[Item]:
        """The item and all that counts under it, nearest first. One may come twice."""
        found = [(root, False)]
        seen = set(found)
        for item, is_handed_over in found:
            if self.terms.ignores(item):
                continue
            yield item
            inner = [(link.item, link.is_handed_over) for link in self.links(item)]
            inner += [(one.item, False) for one in self.members(item, is_handed_over).values()]
            found += [one for one in dict.fromkeys(inner) if one not in seen]
            seen.update(inner)


def unloaded_in(capture: Capture) -> frozenset[str]:
    """The modules that code imports as it runs, and that had not been loaded."""
    references = (one for item in capture.items() for one in item.references.items())
    return frozenset(chain.root for chain, to in references if to.item.form is Form.UNLOADED)


def late_imports_in(capture: Capture) -> frozenset[str]:
    """All the modules that code imports as it runs."""
    chains = (chain for item in capture.items() for chain in item.references)
    return frozenset(chain.root for chain in chains if chain.scope == "unloaded")
