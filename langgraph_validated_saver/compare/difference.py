"""A difference between two captures, and the texts that show it."""

from __future__ import annotations

import ast
import unicodedata
from typing import Any, NamedTuple

from ..capture.code.syntax import parameters_of
from ..capture.privacy import for_display
from ..capture.schema import Fact, Form, Item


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
    """How one item has become another."""
    named = after or before
    assert named is not None
    old, new = (None if side is None else text_of(side) for side in (before, after))
    if before and after and old == new:
        old, new = before.text, after.text
    is_unset = after is not None and Fact.UNSET in after.facts
    is_library_code = named.form is Form.LABEL and Fact.LIBRARY in named.facts
    kind = "code" if is_library_code and named.kind == "value" else named.kind
    return Difference(kind, named.name, *distinguishable(old, new), tool, is_unset)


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
    if before is None or after is None:
        return _escaped(before, frozenset()), _escaped(after, frozenset())
    changed = set(before.split("\n")) ^ set(after.split("\n"))
    by_look: dict[str, list[str]] = {}
    for line in changed:
        by_look.setdefault(_look_of(line), []).append(line)
    odd: set[str] = set()
    for first, *others in by_look.values():
        odd.update(*(set(first) ^ set(other) for other in others))
    marked = frozenset(one for one in odd if not one.isascii() or one == "\t")
    return _escaped(before, marked), _escaped(after, marked)


def _look_of(line: str) -> str:
    """Lines with one look differ in blanks, in how letters are composed, or in their script."""
    if line.isascii():
        return line.replace("\t", " ").rstrip()
    letters = unicodedata.normalize("NFKC", line).translate(_LOOK_ALIKES)
    return letters.replace("\t", " ").rstrip()


# Cyrillic and Greek letters, and dashes, that fonts draw as they draw ASCII.
_LOOK_ALIKES = str.maketrans(
    "\u0430\u0441\u0435\u0456\u043e\u0440\u0445\u0443\u03bf\u0410\u0412\u0421\u0415\u041d\u041a"
    "\u041c\u041e\u0420\u0422\u0425\u2010\u2212",
    "aceiopxyoABCEHKMOPTX--",
)


def _escaped(text: str | None, marked: frozenset[str]) -> str | None:
    if text is None:
        return None
    hidden = {one for one in set(text) if not one.isprintable() and one not in "\n\t"}
    hidden |= {one for one in set(text) if "\ufe00" <= one <= "\ufe0e"} | marked
    escapes = {ord(one): one.encode("unicode_escape").decode() for one in hidden}
    return for_display(text).translate(escapes)
