"""Pure functions of captures: what differs between two, and what the code in one holds.

Nothing here is stored, so any release may change it.

    pairing.py        walks two captures side by side, and finds the differences
    reading.py        says what counts in one capture
    codebase.py       applies the rules to its functions
    rules/            the rules, in one list
    code/             the trees that they rewrite, and what they can ask about those
    first_release/    does the pairing for a fingerprint that 0.1.0 stored
    fingerprint.py    gives one capture a digest, for users to see
"""

from __future__ import annotations

import re
from functools import lru_cache

from ..capture.schema import Capture
from .codebase import Terms
from .context import fields_to_compare, is_of_context
from .difference import Difference
from .fingerprint import Fingerprint, GraphFingerprint, NodeFingerprint, Part, fingerprint_of
from .first_release import compare_with_first_release
from .pairing import Pairing
from .reading import Reading, unloaded_in
from .rules import RULES_VERSION

__all__ = [
    "RULES_VERSION",
    "Difference",
    "Fingerprint",
    "GraphFingerprint",
    "NodeFingerprint",
    "Part",
    "compare",
    "fingerprint_of",
    "mentions",
]


@lru_cache(maxsize=512)
def compare(
    before: Capture,
    after: Capture,
    ignore: tuple[str, ...] = (),
    tools: frozenset[str] | None = None,
) -> tuple[Difference, ...]:
    """The differences that matter. There may be none, even if the captures are not equal.

    Args:
        before: The capture under which a result was made.
        after: The capture of the code that is loaded now.
        ignore: The user's patterns for what does not count.
        tools: The tools that were called. If that is not known, all count.
    """
    if before.digest == after.digest:
        return ()
    if before.first_release is not None:
        return compare_with_first_release(before, after, Terms(ignore, tools))
    if after.first_release is not None:
        found = compare(after, before, ignore, tools)
        return tuple(one._replace(before=one.after, after=one.before) for one in found)
    terms = Terms(ignore, tools, unloaded_in(before) | unloaded_in(after))
    if any(map(is_of_context, (before, after))):
        before, after = fields_to_compare(before, after, Terms(ignore))
    return Pairing(Reading(before, terms), Reading(after, terms)).differences()


def mentions(capture: Capture, word: str) -> bool:
    """Whether the captured code or values hold this word, be it in a log line."""
    whole_word = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)")
    texts = [one.text for one in capture.first_release or capture.items()]
    return any(whole_word.search(text) for text in texts if word in text)
