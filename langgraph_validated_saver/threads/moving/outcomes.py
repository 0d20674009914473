"""Going through the threads one by one, and counting what became of them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...errors import StorageError
from ...validation.report import printable, quoted
from ..upkeep import OnProgress

AHEAD = "the target holds steps that the source lacks"
BUSY = "a run is under way"
# So many failures in a row are the database's, not the threads'.
_FAILURES_IN_A_ROW = 20


@dataclass(frozen=True)
class Transfer:
    """What an import or an export did. The numbers count threads."""

    copied: int = 0
    # Those that the target already had in full.
    unchanged: int = 0
    # The threads that were left as they are, each with the reason.
    skipped: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return (
            f"{self.copied:,} copied, {self.unchanged:,} unchanged, {len(self.skipped):,} skipped"
        )


class IncompleteTransfer(StorageError):
    """Some threads could not be copied. The others were."""

    def __init__(self, message: str, done: Transfer, failed: Mapping[str, str]) -> None:
        super().__init__(message)
        self.done, self.failed = done, failed


class Skip(Exception):
    """Leave this thread alone, for the reason given."""


def copy_each(
    thread_ids: Sequence[Any],
    copy: Callable[[Any], bool],
    on_progress: OnProgress,
    stop: threading.Event,
) -> Transfer:
    """`copy` says whether it wrote anything. One bad thread does not hold up the others."""
    copied = unchanged = in_a_row = 0
    skipped: dict[str, str] = {}
    failed: dict[str, str] = {}
    first: Exception | None = None
    for thread_id in thread_ids:
        if stop.is_set() or in_a_row == _FAILURES_IN_A_ROW:
            break
        try:
            wrote = copy(thread_id)
            copied, unchanged, in_a_row = copied + wrote, unchanged + (not wrote), 0
        except Skip as skip:
            skipped[str(thread_id)] = str(skip)
        except Exception as error:
            failed[str(thread_id)], first, in_a_row = explain(error), first or error, in_a_row + 1
        if on_progress:
            on_progress(1)
    done = Transfer(copied, unchanged, skipped)
    if failed:
        untried = len(thread_ids) - copied - unchanged - len(skipped) - len(failed)
        lines = [
            f"{len(failed):,} of {len(thread_ids):,} threads could not be copied "
            f"({done}{f', {untried:,} not tried' if untried else ''}).",
            *(f"  {quoted(name)}: {why}" for name, why in list(failed.items())[:10]),
            "The source is unchanged. Remove the cause or leave these out, and copy again.",
        ]
        raise IncompleteTransfer("\n".join(lines), done, failed) from first
    return done


def explain(error: Exception) -> str:
    # The first line alone: a database driver goes on to quote the statement and its data.
    return printable(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:400]}")
