"""How users' identifiers become keys and columns that behave the same in every database."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import xxhash

from ..errors import UsageError

MAX_THREAD_ID = 65_536
MAX_CHECKPOINT_ID = 512
ALL_TAGS = 2**63 - 1

# PostgreSQL text cannot hold NUL, and neither database takes a lone surrogate.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff\uffff]")
_ESCAPED = re.compile("\uffff([0-9a-f]{4})")


def to_column(text: str) -> str:
    """Escape the characters that a text column cannot hold, as U+FFFF and four hex digits."""
    if text.isascii() and "\0" not in text:
        return text
    return _UNSTORABLE.sub(lambda found: f"\uffff{ord(found[0]):04x}", text)


def from_column(text: str) -> str:
    """Undo `to_column`."""
    if "\uffff" not in text:
        return text
    return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text)


def utf8(text: str) -> bytes:
    """Encode any text, also one with a lone surrogate."""
    return text.encode("utf-8", "surrogatepass")


def thread_name(thread_id: Any) -> str:
    """The id as text: 7 and "7" are one thread, as they are to LangGraph."""
    if thread_id is None:
        raise UsageError(
            'No thread_id was given. Pass one in the config: {"configurable": {"thread_id": "…"}}.'
        )
    if isinstance(thread_id, Mapping) and "configurable" in thread_id:
        raise UsageError('Pass the id, not the config: config["configurable"]["thread_id"].')
    name = str(thread_id)
    if len(name) > MAX_THREAD_ID:
        raise UsageError(
            f"The thread_id has {len(name):,} characters; the limit is {MAX_THREAD_ID:,}. "
            "Use a shorter id, such as a hash of this one."
        )
    return name


def checkpoint_name(checkpoint_id: Any) -> str:
    """The id as text. It is stored as it is, so one that a column cannot hold is refused."""
    name = str(checkpoint_id)
    if len(name) > MAX_CHECKPOINT_ID or _UNSTORABLE.search(name):
        raise UsageError(
            f"{name[:60]!r} is not a checkpoint id: it must be printable text of at most "
            f"{MAX_CHECKPOINT_ID} characters. Take ids from get_state or get_state_history."
        )
    return name


def thread_key(thread_id: str) -> bytes:
    """The `tk` with which the key of each of the thread's rows begins."""
    return hashlib.blake2b(utf8(thread_id), digest_size=16).digest()


def text_key(text: str) -> int:
    """A signed 64-bit key. The empty text, which names the root namespace, is 0."""
    if not text:
        return 0
    return int.from_bytes(hashlib.blake2b(utf8(text), digest_size=8).digest(), signed=True)


def metadata_tags(metadata: Mapping[str, Any]) -> int:
    """A Bloom signature, so that SQL can rule out most rows that a filter does not match."""
    tags = 0
    for key, value in metadata.items():
        if type(value) in (str, int, float, bool):
            tags |= _tag(key, value[:200] if type(value) is str else value)
    return tags


def tags_of_stored(metadata: Mapping[str, Any]) -> int:
    """Values that may equal a plain one without being one, such as enums, match every filter."""
    plain = (str, int, float, bool, dict, list, tuple, type(None))
    if all(type(value) in plain for value in metadata.values()):
        return metadata_tags(metadata)
    return ALL_TAGS


@lru_cache(maxsize=4096)
def _tag(key: str, value: str | float) -> int:
    # 1, 1.0 and True are equal, so they must share a tag.
    if not isinstance(value, str) and (isinstance(value, int) or value.is_integer()):
        value = int(value)
    mixed = xxhash.xxh3_64_intdigest(utf8(f"{key}\0{value}"))
    # Five bits of 63 give the fewest false matches for the usual handful of keys.
    return sum({1 << (mixed >> shift) % 63 for shift in range(0, 60, 12)})
