"""What a reviewer's correction of the state does to the question that they then answer.

An app may correct a draft and approve it, with `Command(resume=..., update=...)` or with
`update_state` and then a resume. The node then asks about the corrected draft. That is the question
that was shown, with the reviewer's own words in it, so it takes the answer. Any difference that
the correction does not account for makes it another question.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from cachetools import LRUCache
from pydantic import BaseModel

_REMEMBERED_EDITS = 100_000


class OwnEdits:
    """The edits that were made through one saver object, and so are known to its app."""

    def __init__(self) -> None:
        self._origins: LRUCache[str, str] = LRUCache(_REMEMBERED_EDITS)
        self._lock = threading.Lock()

    def add(self, edited_id: str, new_id: str) -> None:
        """Note that `update_state` has made one checkpoint from another."""
        with self._lock:
            self._origins[new_id] = self._origins.get(edited_id, edited_id)

    def origin_of(self, checkpoint_id: str) -> str | None:
        """Return the checkpoint from which these edits alone have led to this one, if any."""
        with self._lock:
            return self._origins.get(checkpoint_id)


class Correction(NamedTuple):
    """One value in the state that an update has replaced."""

    old: Any
    new: Any


def corrections_between(old: Any, new: Any) -> Iterator[Correction]:
    """Yield what differs between two values: first each whole, then the parts inside it."""
    if _is_equal(old, new):
        return
    yield Correction(old, new)
    if isinstance(old, BaseModel) and isinstance(new, BaseModel):
        old, new = dict(old), dict(new)
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in old:
            if key in new:
                yield from corrections_between(old[key], new[key])


def corrected(question: Any, corrections: list[Correction]) -> Any:
    """Return a question as it reads with each replaced value in its new form."""
    for old, new in corrections:
        if _is_equal(question, old):
            return new
    if isinstance(question, str):
        for old, new in corrections:
            if str(old):
                question = question.replace(str(old), str(new))
        return question
    if type(question) is dict:
        return {key: corrected(value, corrections) for key, value in question.items()}
    if type(question) is list:
        return [corrected(value, corrections) for value in question]
    return question


def _is_equal(first: Any, second: Any) -> bool:
    try:
        return type(first) is type(second) and bool(first == second)
    except ValueError:  # An array has no single answer.
        return False
