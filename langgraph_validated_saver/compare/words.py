"""The words that a capture's code spells, before and after the rules.

An object that code holds whole counts by the members that any code may pick from it. If only a log
line mentions `order.note`, that word is gone after the rules, and the member with it.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Set
from functools import cached_property

from ..capture.code.references import ANY_ATTRIBUTE, DUMPS, FORMATS
from ..capture.schema import Item, Member, When
from ..capture.secrets import words
from .code.function import Function
from .code.trees import Link, Outer, last_name
from .codebase import Codebase

_COMPUTES_NAMES = words("attrgetter getattr getmembers methodcaller vars")
_FORMATTERS = words("ascii dumps format format_map pformat render repr str substitute")
# A longer value is prose, and names no member.
_LONGEST_WORD = 100


class Words:
    """The words of one capture.

    Args:
        root: The capture's root.
        links: Gives what an item's code still refers to.
    """

    def __init__(
        self, root: Item, codebase: Codebase, links: Callable[[Item], Iterable[Link]]
    ) -> None:
        self._root, self._codebase, self._links = root, codebase, links

    def lead_to(self, label: str, when: When) -> bool:
        """Whether a member counts, as far as that depends on the code's words."""
        wanted = _wanted_for(label, when)
        return not wanted or self._remain(wanted, self._left)

    def _remain(self, wanted: Set[str], left: Set[str]) -> bool:
        """False only if code spelt one of the words, and the rules have left none of them.

        So whatever else has made a capture hold a member still counts.
        """
        return not wanted.isdisjoint(left) or wanted.isdisjoint(self.as_written)

    @cached_property
    def as_written(self) -> frozenset[str]:
        """The words of all code, before the rules."""
        items = self._codebase.items
        found = {chain.root for item in items for chain in item.references}
        for function in filter(None, map(self._codebase.as_written, items)):
            found |= _words_in(function)
        return frozenset(found)

    @cached_property
    def _left(self) -> frozenset[str]:
        """The words of the code that counts. A member that they name may lead to more."""
        found: set[str] = set()
        seen: set[Item] = set()
        waiting = [self._root]
        unnamed: list[tuple[str, Member]] = []
        while waiting:
            for item in waiting:
                if item not in seen:
                    seen.add(item)
                    found |= self._words_of(item)
                    waiting += [link.item for link in self._links(item)]
                    unnamed += item.members.items()
            members, waiting, unnamed = unnamed, [], []
            for label, member in members:
                if self._remain(_wanted_for(label, member.when), found):
                    waiting.append(member.item)
                else:
                    unnamed.append((label, member))
        return frozenset(found)

    def _words_of(self, item: Item) -> Set[str]:
        if not item.is_code:
            return {item.text[:_LONGEST_WORD].strip('"')}
        function = self._codebase.function(item)
        if function is None:
            return self.as_written
        return _words_in(function)


def _wanted_for(label: str, when: When) -> Set[str]:
    """The words of which one makes a member count. There are none if it always does."""
    match when:
        case When.NAMED:
            return {label, ANY_ATTRIBUTE}
        case When.NAMED_OR_DUMPED:
            return {label, *DUMPS}
        case When.FORMATTED:
            return {FORMATS}
    return set()


def _words_in(function: Function) -> set[str]:
    """What the code may pick from an object that it is given, with the scanner's marks."""
    found: set[str] = set()
    for node in function.variables.nodes:
        match node:
            case ast.Constant(str(word)) | ast.Attribute(_, word):
                found.add(word)
            case Outer():
                found.update(node.words)
            case ast.FormattedValue() | ast.BinOp(_, ast.Mod()):
                found.add(FORMATS)
            case ast.MatchClass():
                found.update(node.kwd_attrs)
            case ast.Call(callee) if last_name(callee) in _FORMATTERS:
                found.add(FORMATS)
            case ast.Call(Outer(name="getattr"), [_, ast.Constant(), *_]):
                pass
            case ast.Call(callee) if last_name(callee) in _COMPUTES_NAMES:
                found.add(ANY_ATTRIBUTE)
    return found
