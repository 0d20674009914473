"""Pure functions of captures: what differs between two, and what the code in one can do."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..capture import Capture
from ..capture.compare import compare as _compare

__all__ = ["Difference", "compare", "fingerprint_of", "mentions"]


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


def compare(
    before: Capture,
    after: Capture,
    ignore: tuple[str, ...] = (),
    tools: frozenset[str] | None = None,
) -> tuple[Difference, ...]:
    """The differences that matter. `tools` are those that were called, if that is known."""
    return tuple(Difference(*found) for found in _compare(before, after, ignore))


def fingerprint_of(capture: Capture) -> Capture:
    """The normalised form, with its `digest`, `parts` and `unchecked`."""
    return capture


def mentions(capture: Capture, word: str) -> bool:
    """Whether the captured code or values hold this word."""
    whole_word = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)")
    return any(whole_word.search(part.text) for part in capture.parts)
