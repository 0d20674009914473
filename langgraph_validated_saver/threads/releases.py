"""Which releases the stored threads were last written by."""

from __future__ import annotations

from collections.abc import Iterator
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
        """The same as data for JSON."""
        return {**vars(self), "oldest": self.oldest.isoformat() if self.oldest else None}


class _Group(NamedTuple):
    version: str | None
    threads: int
    unfinished: int
    oldest: int | None
    first_update: int


def list_releases(store: Store) -> list[Release]:
    """Every label that some thread has, the one with the least recently written thread first."""
    totals: dict[str | None, _Group] = {}
    for group in [*store.read(_labelled), *_unlabelled(store)]:
        earlier = totals.get(group.version)
        totals[group.version] = _sum(earlier, group) if earlier else group
    releases = []
    for group in sorted(totals.values(), key=lambda group: group.first_update):
        oldest = None if group.oldest is None else to_datetime(group.oldest)
        releases.append(Release(group.version, group.unfinished, oldest, group.threads))
    return releases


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
        totals: dict[str | None, _Group] = {}
        for tk, summary, status, updated_at in rows:
            # Threads with one summary have one capture.
            if summary is None or summary not in versions:
                thread = threads.find(tx, tk)
                versions[summary] = reader.of(thread).version if thread else None
            waits = status != "done"
            group = _Group(versions[summary], 1, waits, updated_at if waits else None, updated_at)
            earlier = totals.get(group.version, group._replace(threads=0, unfinished=0))
            totals[group.version] = _sum(earlier, group)
        return list(totals.values()), rows[-1][0] if len(rows) == _PAGE else None

    after: bytes | None = b""
    while after is not None:
        groups, after = store.read(partial(read, after=after))
        yield from groups
