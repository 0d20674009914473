"""Checking stored threads against a graph: one of them, or all before a deploy."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from .._langgraph.names import is_state_key, waiting_nodes
from ..errors import CorruptCheckpointError, ThreadNotFoundError, UsageError
from ..storage import reading, threads
from ..storage.backend import Transaction
from ..storage.integrity import reporting_damage
from ..storage.keys import from_column
from ..storage.store import Store
from ..storage.threads import Status
from .checker import Check, Checker
from .record import HELD, PENDING, record_in
from .report import Changes, Report, describe, printable
from .snapshots import Current, Snapshot

_PAGE = 5000
_DEFAULT_NAME = "LangGraph"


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
    record = record and record.without(PENDING | HELD)
    return Check(checker, tx, store, current, stored, record, with_pending=False)


@dataclass
class Cause:
    """Threads that are stale for the same reason. `report` is that of the first."""

    report: Report
    thread_ids: list[str] = field(default_factory=list)


@dataclass
class Survey:
    causes: list[Cause] = field(default_factory=list)
    fresh: int = 0
    # Threads of other graphs in the same database. They are not judged.
    other: int = 0
    # Those among the fresh whose structure alone could be checked.
    unfingerprinted: int = 0
    damaged: list[str] = field(default_factory=list)

    @property
    def stale(self) -> int:
        return sum(len(cause.thread_ids) for cause in self.causes)

    def to_dict(self) -> dict[str, Any]:
        causes = [
            {
                "count": len(cause.thread_ids),
                "changes": [change.to_dict() for change in cause.report.changes],
                "thread_ids": cause.thread_ids,
            }
            for cause in self.causes
        ]
        return {**vars(self), "stale": self.stale, "causes": causes}

    def __str__(self) -> str:
        lines = [f"{self.stale} stale, {self.fresh} fresh, {self.other} of other graphs."]
        told: set[tuple[Any, ...]] = set()
        for cause in self.causes:
            some = ", ".join(printable(name[:60]) for name in cause.thread_ids[:5])
            lines.append(
                f"{len(cause.thread_ids)} stale: {some}{', …' if cause.thread_ids[5:] else ''}"
            )
            keys = {_identity(change): change for change in cause.report.changes}
            lines += describe([c for key, c in keys.items() if key not in told], with_steps=False)
            repeated = Changes(change for key, change in keys.items() if key in told)
            lines += [
                f"  {printable(node)}, as above" for node in repeated.nodes or ["state"] if repeated
            ]
            told.update(keys)
        lines += [f"Damaged: {printable(name[:200])}" for name in self.damaged]
        return "\n".join(lines)


def _identity(change: Any) -> tuple[Any, ...]:
    return change.node, change.kind, change.name, change.before, change.after


def survey(
    store: Store,
    checker: Checker,
    current: Current,
    statuses: Collection[Status],
    on_progress: Callable[[int], object] | None,
) -> Survey:
    """One thread of each summary is checked, and stands for the rest."""
    result, causes = Survey(), dict[frozenset[Any], Cause]()
    verdicts: dict[int, tuple[Report | None, Cause | None]] = {}

    def judge(tx: Transaction, thread_id: str) -> tuple[Report | None, bool]:
        try:
            check = check_of(tx, store, checker, current, thread_id)
        except ThreadNotFoundError:
            return None, False
        return (check.report() if _is_same_graph(check) else None), not check.read_values

    for thread_id, summary in _threads(store, statuses, on_progress):
        if not (verdict := verdicts.get(summary)):
            try:
                with reporting_damage(store, thread_id):
                    report, holds_for_all = store.read(partial(judge, thread_id=thread_id))
            except CorruptCheckpointError:
                result.damaged.append(thread_id)
                continue
            key = frozenset(map(_identity, report.changes if report else ()))
            verdict = report, causes.setdefault(key, Cause(report)) if report and key else None
            if holds_for_all and summary is not None:
                verdicts[summary] = verdict
        report, cause = verdict
        if cause:
            cause.thread_ids.append(thread_id)
        elif report:
            result.fresh += 1
            result.unfingerprinted += not report.fingerprinted
        else:
            result.other += 1
    return replace(result, causes=sorted(causes.values(), key=lambda c: -len(c.thread_ids)))


def _threads(
    store: Store, statuses: Collection[Status], on_progress: Callable[[int], object] | None
) -> Iterator[tuple[str, Any]]:
    seen: set[bytes] = set()  # A thread that a run updates meanwhile comes round again.
    for status in statuses:
        after = None
        while rows := store.read(
            partial(threads.summaries, status=status, after=after, limit=_PAGE)
        ):
            yield from (
                (from_column(name), summary) for _, tk, name, summary in rows if tk not in seen
            )
            seen.update(row[1] for row in rows)
            after = rows[-1][:2]
            if on_progress:
                on_progress(len(rows))


def _is_same_graph(check: Check) -> bool:
    """Graphs carry no identity but an optional name, so this goes by what two have in common."""
    now, head = check.current.snapshot, check.head
    old = check.snapshot(check.record.source.graph) if check.record else None
    nodes, keys = _root_nodes(now), set(now.keys[""])
    if old is None:
        waiting = waiting_nodes(dict.fromkeys(head.row.slots))
        known = {
            n for n in (*head.skeleton[0]["versions_seen"], *waiting) if not n.startswith("__")
        }
        held = set(filter(is_state_key, head.row.slots))
        return (
            _share(len(known & nodes.keys()), len(known)) + _share(len(held & keys), len(held)) > 1
        )
    old_nodes, old_keys = _root_nodes(old), set(old.keys[""])
    if _DEFAULT_NAME not in (old.name, now.name) and (old.name == now.name or old_nodes != nodes):
        return old.name == now.name
    bodies = set(nodes.values())
    kept = sum(name in nodes or body in bodies for name, body in old_nodes.items())
    same_nodes = _share(kept, len(old_nodes))
    return (
        (same_nodes >= 0.5
        and same_nodes + _share(len(old_keys & keys), len(old_keys)) > 1)
        or same_nodes == 1
    )


def _root_nodes(snapshot: Snapshot) -> Mapping[str, str]:
    own = (path for path in snapshot.bodies if "/" not in path and not path.startswith("__"))
    return {path: snapshot.bodies[path].digest for path in own}


def _share(part: int, whole: int) -> float:
    return part / whole if whole else 1
