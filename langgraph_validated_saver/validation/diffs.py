"""The lines that show how a text has changed."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Iterator

_LINE_WIDTH = 200
# difflib is quadratic, so only so many lines are compared after the first difference.
_LINES_COMPARED = 2000
# Unicode calls these printable, but they are drawn as nothing or as a blank: the grapheme joiner,
# the Hangul fillers, the empty Braille cell and the variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u2800\u3164\uffa0\ufe00-\ufe0f\U000e0100-\U000e01ef]")


def visible(line: str) -> str:
    """Escape what would make two different lines look the same.

    That is any character that draws nothing or looks like a space, a space at the end of the line,
    and an accent that is written apart from its letter.
    """
    is_decomposed = not unicodedata.is_normalized("NFC", line)

    def shown(character: str) -> str:
        is_loose_accent = is_decomposed and unicodedata.combining(character)
        if is_loose_accent or not character.isprintable() or _BLANK.match(character):
            return ascii(character)[1:-1]
        return character

    text = "".join(map(shown, line))
    kept = text.rstrip(" ")
    return kept + r"\x20" * (len(text) - len(kept))


def diff_lines(before: str | None, after: str | None, whole: bool) -> Iterator[str]:
    """A unified diff with one line of context. Unless it is `whole`, long lines are cut."""
    old, new = _lines(before), _lines(after)
    start = max(_first_difference(old, new) - 1, 0)
    old = old[start : start + _LINES_COMPARED]
    new = new[start : start + _LINES_COMPARED]
    groups = list(difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(1))
    if not groups:
        yield "(changed in a part that is not shown)"
    for number, group in enumerate(groups):
        if number:
            yield "…"
        for action, old_start, old_end, new_start, new_end in group:
            removed, added = old[old_start:old_end], new[new_start:new_end]
            column = 0
            if action == "replace":
                column = _first_difference(removed[0], added[0])
            signed = {"- ": removed, "+ ": added}
            if action == "equal":
                signed = {"  ": removed}
            for sign, lines in signed.items():
                for line in lines:
                    yield sign + visible(line if whole else _window(line, column))


def _lines(text: str | None) -> list[str]:
    if text is None:
        return []
    return text.split("\n")


def _first_difference(old: str | list[str], new: str | list[str]) -> int:
    for index, (first, second) in enumerate(zip(old, new, strict=False)):
        if first != second:
            return index
    return min(len(old), len(new))


def _window(line: str, column: int) -> str:
    """The part of a long line around a column."""
    if len(line) <= _LINE_WIDTH:
        return line
    start = max(0, min(column - 60, len(line) - _LINE_WIDTH))
    end = start + _LINE_WIDTH
    part = line[start:end]
    if start > 0:
        part = f"…{part}"
    if end < len(line):
        part += "…"
    return part
