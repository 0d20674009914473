"""Which releases the stored threads were last written by."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from ..storage import threads
from ..storage.backend import Transaction
from ..storage.events import to_datetime
from ..storage.keys import from_column
from ..storage.store import Store
from ..validation.labels import LabelReader

_PAGE = 2000
_UNFINISHED = "CASE WHEN status <> 'done' THEN {} END"


@dataclass(frozen=True)
class Release:
    """The threads that one `version=` label last ran, repaired or accepted.

    Attributes:
        version: The label. None for savers that had none.
        unfinished: How many of its threads are paused, failed, abandoned or running.
        oldest: When the one that has waited longest was last written, in UTC. None if none waits.
        threads: How many threads it has, finished ones included.
    """

    version: str | None
    unfinished: int
    oldest: datetime | None
    threads: int

    def to_dict(self) -> dict[str, Any]:
        """Return it as plain JSON data."""
        return {**vars(self), "oldest": self.oldest.isoformat() if self.oldest else None}


class _Group(NamedTuple):
    """Some threads with one label. Times are in microseconds, and `oldest` is of the unfinished."""

    version: str | None
    threads: int
    unfinished: int
    oldest: int | None
    first_update: int


def list_releases(store: Store) -> list[Release]:
    """Return every label that some thread has, that of the least recently written thread first."""
    releases = []
    totals = _totals([*store.read(_labelled), *_unlabelled(store)])
    for group in sorted(totals, key=lambda group: group.first_update):
        oldest = None if group.oldest is None else to_datetime(group.oldest)
        releases.append(Release(group.version, group.unfinished, oldest, group.threads))
    return releases


def _totals(groups: Iterable[_Group]) -> list[_Group]:
    """Add up the groups of each label."""
    totals: dict[str | None, _Group] = {}
    for group in groups:
        nothing = group._replace(threads=0, unfinished=0)
        totals[group.version] = _sum(totals.get(group.version, nothing), group)
    return list(totals.values())


def _sum(first: _Group, second: _Group) -> _Group:
    times = [group.oldest for group in (first, second) if group.oldest is not None]
    return _Group(
        first.version,
        first.threads + second.threads,
        first.unfinished + second.unfinished,
        min(times, default=None),
        min(first.first_update, second.first_update),
    )


def _labelled(tx: Transaction) -> list[_Group]:
    rows = tx.rows(
        f"SELECT version, count(*), count({_UNFINISHED.format(1)}), "
        f"min({_UNFINISHED.format('updated_at')}), min(updated_at) FROM vs_thread_rows "
        "WHERE graph IS NOT NULL AND head IS NOT NULL GROUP BY version"
    )
    return [_Group(None if row[0] is None else from_column(row[0]), *row[1:]) for row in rows]


def _unlabelled(store: Store) -> Iterator[_Group]:
    """The threads of 0.1.0 and of other savers, whose label is only in their stored capture."""
    versions: dict[int, str | None] = {}

    def read(tx: Transaction, after: bytes) -> tuple[list[_Group], bytes | None]:
        rows = tx.rows(
            "SELECT tk, summary, status, updated_at FROM vs_thread_rows "
            "WHERE graph IS NULL AND head IS NOT NULL AND tk > ? ORDER BY tk LIMIT ?",
            (after, _PAGE),
        )
        reader = LabelReader(tx, store)
        groups = []
        for tk, summary, status, updated_at in rows:
            # Threads with one summary have one capture.
            if summary is None or summary not in versions:
                thread = threads.find(tx, tk)
                versions[summary] = reader.of(thread).version if thread else None
            group = _Group(versions[summary], 1, 0, None, updated_at)
            if status != "done":
                group = group._replace(unfinished=1, oldest=updated_at)
            groups.append(group)
        return _totals(groups), rows[-1][0] if len(rows) == _PAGE else None

    after: bytes | None = b""
    while after is not None:
        groups, after = store.read(partial(read, after=after))
        yield from groups
