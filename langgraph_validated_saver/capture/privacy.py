"""Digests, for what must count and must not be shown.

A private value is stored as a keyed digest, which is the same in every process, so that threads
can move between workers and databases. Before one is printed, it is put under a second key, which
is random and is never stored. So nobody can test a guess against a refusal, a log or an event.
"""

from __future__ import annotations

import hashlib
import hmac
import os
import re

# What stands in a text for a private piece of it, where no digest is given.
HIDDEN = "<private>"

# Part of the stored form. It keeps a digest from matching a published list of SHA-256s.
_STORAGE_KEY = b"langgraph-validated-saver: private value"
_PROCESS_KEY = os.urandom(16)
_MARKER = re.compile(r"<private ([0-9a-f]{24})>")


def sha256(text: str) -> str:
    """The digest of a text, in hex. The text may hold lone surrogates."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def keyed(digest: str) -> str:
    """The form in which the SHA-256 of a private value is stored."""
    return hmac.digest(_STORAGE_KEY, digest.encode(), "sha256").hex()[:24]


def marker(text: str) -> str:
    """What stands for a private text, in source and in the text of a value."""
    return f"<private {keyed(sha256(text))}>"


def has_marker(text: str) -> bool:
    """Whether a piece of the text is private."""
    return "<private " in text and _MARKER.search(text) is not None


def replace_markers(text: str, replacement: str = HIDDEN) -> str:
    """The text with no digest left in it."""
    if "<private " not in text:
        return text
    return _MARKER.sub(replacement, text)


def for_display(text: str) -> str:
    """The text with each stored digest replaced by one that holds only in this process."""

    def rekeyed(match: re.Match[str]) -> str:
        digest = hmac.digest(_PROCESS_KEY, match[1].encode(), "sha256")
        return f"<private {digest.hex()[:8]}>"

    return _MARKER.sub(rekeyed, text)
