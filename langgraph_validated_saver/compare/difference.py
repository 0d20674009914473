"""A difference between two captures, and the texts that show it."""

from __future__ import annotations

import ast
import unicodedata
from collections import defaultdict
from typing import Any, NamedTuple

from ..capture.code.syntax import parameters_of
from ..capture.privacy import for_display
from ..capture.schema import Fact, Form, Item

_PLAIN = frozenset(map(chr, range(32, 127)))
# Cyrillic and Greek letters and dashes that fonts draw as they draw ASCII, the tab, and the
# selectors that only choose how an emoji is drawn.
_LOOK_ALIKES = str.maketrans(
    "\u0430\u0441\u0435\u0456\u043e\u0440\u0445\u0443\u03bf\u0410\u0412\u0421\u0415\u041d\u041a"
    "\u041c\u041e\u0420\u0422\u0425\u2010\u2212\t",
    "aceiopxyoABCEHKMOPTX-- ",
    "\ufe0e\ufe0f",
)


class Difference(NamedTuple):
    """A part that changed. `before` or `after` is None where it was added or removed."""

    kind: str
    name: str
    before: str | None
    after: str | None
    # The tool through whose run the node depends on it, or "".
    tool: str = ""
    # Whether the new side is a variable that the app's start-up has yet to set.
    unset: bool = False


def difference_of(before: Item | None, after: Item | None, tool: str = "") -> Difference:
    """How one item has become another. One of them may be None."""
    named = after or before
    assert named is not None
    old, new = shown(before), shown(after)
    if before and after and old == new:  # They differ in what is usually left out.
        old, new = before.text, after.text
    is_unset = named is after and Fact.UNSET in named.facts
    return Difference(named.kind, named.name, *distinguishable(old, new), tool, is_unset)


def shown(item: Item | None) -> str | None:
    """The text of an item, if there is one."""
    return None if item is None else text_of(item)


def text_of(item: Item) -> str:
    """An item's text for a diff. A function's has no docstring, annotations or defaults."""
    if item.form is not Form.FUNCTION:
        return item.text
    try:
        statement: Any = ast.parse(item.text).body[0]
    except (SyntaxError, ValueError, RecursionError):
        return item.text
    function = getattr(statement, "value", statement)
    if not isinstance(function, ast.Lambda):
        function.returns = None
        if ast.get_docstring(function) is not None:
            function.body = function.body[1:] or [ast.Pass()]
    for parameter in parameters_of(function):
        parameter.annotation = None
    function.args.defaults = []
    function.args.kw_defaults = [None] * len(function.args.kwonlyargs)
    return ast.unparse(function)


def distinguishable(before: str | None, after: str | None) -> tuple[str | None, str | None]:
    """Two texts as they may be printed, with what the eye would miss written as an escape."""
    changed = set(str(before).split("\n")) ^ set(str(after).split("\n"))
    by_look = defaultdict(list)
    for line in changed:
        by_look[_look_of(line)].append(set(line))
    # The characters that alone tell two lines apart.
    telling: set[str] = set()
    for lines in by_look.values():
        telling |= set.union(*lines) - set.intersection(*lines)
    marked = telling - _PLAIN
    return _escaped(before, marked), _escaped(after, marked)


def _look_of(line: str) -> str:
    """Lines with one look differ in blanks, in how letters are composed, or in their script."""
    return unicodedata.normalize("NFKC", line).translate(_LOOK_ALIKES).rstrip()


def _escaped(text: str | None, marked: set[str]) -> str | None:
    if text is None:
        return None
    invisible = {one for one in set(text) - {"\n", "\t"} if not one.isprintable()}
    escapes = {ord(one): one.encode("unicode_escape").decode() for one in invisible | marked}
    return for_display(text).translate(escapes)
