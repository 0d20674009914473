"""The options of a listing: its filters on a thread's labels, and how many rows it gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

from typer import Option

from .. import Question, ThreadInfo
from .terminal import note

_ROWS_SHOWN = 100

Row = TypeVar("Row", Question, ThreadInfo)
Limit = Annotated[
    int | None,
    Option(
        "--limit",
        min=0,
        metavar="N",
        help=f"At most so many; 0 for all. Default: {_ROWS_SHOWN}, or all as JSON.",
    ),
]
After = Annotated[
    str | None, Option("--after", metavar="CURSOR", help="Go on after the row with this cursor.")
]
GraphName = Annotated[
    str | None, Option("--graph-name", metavar="NAME", help="Only those of the graph so named.")
]
Metadata = Annotated[
    str | None,
    Option("--metadata", metavar="JSON", help="Only threads whose metadata has these values."),
]


@dataclass(frozen=True)
class Paging:
    """How many rows a listing shows. A `size` of None is all."""

    size: int | None

    @classmethod
    def of(cls, limit: int | None, json: bool) -> Paging:
        """From `--limit` and `--json`."""
        if limit is None and not json:
            return cls(_ROWS_SHOWN)
        return cls(limit or None)

    @property
    def rows_to_read(self) -> int | None:
        """One more than is shown, which tells whether there is a next page."""
        if self.size is None:
            return None
        return self.size + 1

    def first(self, found: list[Row]) -> list[Row]:
        """The rows to show."""
        return found[: self.size]

    def note_more(self, found: Sequence[Row]) -> None:
        """Say how to get the next page, if there is one."""
        if self.size is not None and len(found) > self.size:
            note(f"There are more: add --limit 0, or --after {found[self.size - 1].cursor}")
