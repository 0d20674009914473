"""Checking stored threads against a graph: one of them, or all before a deploy."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from ..errors import CorruptCheckpointError, ThreadNotFoundError, UsageError
from ..storage import captures, reading, threads
from ..storage.backend import Row, Transaction
from ..storage.integrity import reporting_damage
from ..storage.keys import from_column, thread_key
from ..storage.store import Store
from ..storage.threads import Status, ThreadRow
from .checker import Check, Checker
from .graph_identity import graph_name, is_same_graph
from .record import UseFlag, record_in
from .report import Report, describe, printable, quoted
from .snapshots import Current

_PAGE = 5000
_CAUSES_SHOWN = 20


def check_of(
    tx: Transaction,
    store: Store,
    checker: Checker,
    current: Current,
    thread_id: str,
    checkpoint_id: str | None = None,
) -> Check:
    """A checkpoint that is not the head is judged as time travel to it would be."""
    head = reading.fetch(tx, store, thread_id)
    if head is None:
        raise ThreadNotFoundError(thread_id)
    if checkpoint_id in (None, head.row.id):
        return Check(checker, tx, store, current, head, record_in(head.row.record))
    if not (stored := reading.fetch(tx, store, thread_id, "", checkpoint_id)):
        raise UsageError(
            f"The thread has no checkpoint {checkpoint_id!r}. Leave checkpoint_id out."
        )
    record = record_in(stored.row.record)
    record = record and record.without(UseFlag.PENDING | UseFlag.HELD)
    return Check(checker, tx, store, current, stored, record, with_pending=False)


@dataclass
class Cause:
    """Threads that are stale for the same reason. `report` is that of the first."""

    report: Report
    thread_ids: list[str] = field(default_factory=list)


@dataclass
class Survey:
    """The verdict on many threads. The causes with the most threads come first."""

    causes: list[Cause] = field(default_factory=list)
    fresh: int = 0
    # Threads of other graphs in the same database, counted by graph. They are not judged.
    other_graphs: dict[str, int] = field(default_factory=dict)
    # Those among the fresh whose structure alone could be checked.
    unfingerprinted: int = 0
    damaged: list[str] = field(default_factory=list)

    @property
    def stale(self) -> int:
        return sum(len(cause.thread_ids) for cause in self.causes)

    @property
    def other(self) -> int:
        return sum(self.other_graphs.values())

    def to_dict(self) -> dict[str, Any]:
        causes = [
            {
                "count": len(cause.thread_ids),
                "changes": [change.to_dict() for change in cause.report.changes],
                "thread_ids": cause.thread_ids,
            }
            for cause in self.causes
        ]
        return {"stale": self.stale, "other": self.other, **vars(self), "causes": causes}

    def __str__(self) -> str:
        lines, told = [], set[tuple[Any, ...]]()
        for cause in self.causes[:_CAUSES_SHOWN]:
            lines.append(
                f"{counted(len(cause.thread_ids), 'stale thread')}: {some(cause.thread_ids)}"
            )
            keys = {_identity(change): change for change in cause.report.changes}
            lines += describe([c for key, c in keys.items() if key not in told], with_steps=False)
            repeated = dict.fromkeys(change.node for key, change in keys.items() if key in told)
            lines += [*(f"  {printable(node) or 'state'}, as above" for node in repeated), ""]
            told.update(keys)
        if rest := self.causes[_CAUSES_SHOWN:]:
            threads = counted(sum(len(cause.thread_ids) for cause in rest), "stale thread")
            lines += [f"… and {threads} with {counted(len(rest), 'other cause')}.", ""]
        if self.damaged:
            lines.append(f"{counted(len(self.damaged), 'damaged thread')}: {some(self.damaged)}")
        for name, count in list(self.other_graphs.items())[:_CAUSES_SHOWN]:
            lines.append(
                f"Left out: {counted(count, 'thread')} of another graph ({printable(name)})."
            )
        if self.unfingerprinted:
            threads = counted(self.unfingerprinted, "thread")
            lines.append(f"Checked by structure alone: {threads} without fingerprints.")
        return "\n".join([*lines, f"{self.stale:,} stale, {self.fresh:,} fresh."])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(thread_ids: list[str]) -> str:
    return ", ".join(map(quoted, thread_ids[:5])) + (", …" if thread_ids[5:] else "")


def _identity(change: Any) -> tuple[Any, ...]:
    return change.node, change.kind, change.name, change.before, change.after


class _Verdict(NamedTuple):
    # The report, or else what the thread's own graph is called.
    report: Report | str
    stands_for_others: bool


def survey(
    store: Store,
    checker: Checker,
    current: Current,
    statuses: Collection[Status],
    is_held: Callable[[ThreadRow, int], bool],
    on_progress: Callable[[int], object] | None,
) -> Survey:
    """One thread of each kind is checked, and stands for the rest."""
    result, causes = Survey(), dict[frozenset[Any], Cause]()
    verdicts: dict[Any, tuple[Report | str, Cause | None]] = {}
    # Context that is left out counts as unchanged, so threads differ by theirs only if it is given.
    by_context = bool(current.source.ambient)

    def judge(tx: Transaction, thread_id: str) -> _Verdict:
        check = check_of(tx, store, checker, current, thread_id)
        if not is_same_graph(check):
            return _Verdict(graph_name(check), True)
        report = check.report()
        used = captures.used_by(tx, thread_key(thread_id)) if by_context else ()
        contexts = sum(not (snapshot and snapshot.keys) for snapshot in map(check.snapshot, used))
        return _Verdict(report, not check.read_values and contexts <= 1)

    for page in _pages(store, statuses, is_held):
        keys = [row[1] for row in page]
        used = store.read(partial(captures.used_by_each, keys=keys)) if by_context else {}
        for _, tk, name, summary in page:
            thread_id, kind = from_column(name), (summary, used.get(tk))
            if not (verdict := verdicts.get(kind)):
                try:
                    with reporting_damage(store, thread_id):
                        report, stands_for_others = store.read(partial(judge, thread_id=thread_id))
                except CorruptCheckpointError:
                    result.damaged.append(thread_id)
                    continue
                except ThreadNotFoundError:  # It has no checkpoint yet, or was deleted meanwhile.
                    continue
                verdict = report, None
                if isinstance(report, Report) and report.stale:
                    changes = frozenset(map(_identity, report.changes))
                    verdict = report, causes.setdefault(changes, Cause(report))
                if stands_for_others and summary is not None:
                    verdicts[kind] = verdict
            _count(result, thread_id, *verdict)
        if on_progress:
            on_progress(len(page))
    result.causes = sorted(causes.values(), key=lambda cause: -len(cause.thread_ids))
    return result


def _count(result: Survey, thread_id: str, report: Report | str, cause: Cause | None) -> None:
    if cause:
        cause.thread_ids.append(thread_id)
    elif isinstance(report, str):
        result.other_graphs[report] = result.other_graphs.get(report, 0) + 1
    else:
        result.fresh += 1
        result.unfingerprinted += not report.fingerprinted


def _pages(
    store: Store, statuses: Collection[Status], is_held: Callable[[ThreadRow, int], bool]
) -> Iterator[list[Row]]:
    def is_wanted(tx: Transaction, tk: bytes) -> bool:
        thread = threads.find(tx, tk)
        return ("running" if thread and is_held(thread, tx.now()) else "abandoned") in statuses

    seen: set[bytes] = set()  # A thread that a run updates meanwhile comes round again.
    # A thread whose worker has died is still stored as running.
    stored: list[Status] = [*statuses, "running"] if "abandoned" in statuses else [*statuses]
    for status in dict.fromkeys(stored):
        after = None
        while rows := store.read(
            partial(threads.summaries, status=status, after=after, limit=_PAGE)
        ):
            page = [row for row in rows if row[1] not in seen]
            if status == "running":
                page = [row for row in page if store.read(partial(is_wanted, tk=row[1]))]
            seen.update(row[1] for row in page)
            yield page
            after = rows[-1][:2]
