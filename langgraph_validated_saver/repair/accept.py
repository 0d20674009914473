"""Keeping a thread's results under a graph that would not have produced them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..errors import RepairError, UsageError
from ..runs.checkpointer import Checkpointer
from ..storage import events
from ..storage.backend import Transaction
from ..storage.writing import Batch
from ..validation.checker import Check
from ..validation.record import Record, RunFlag
from ..validation.report import STRUCTURAL, Change, describe, printable, quoted
from ..validation.snapshots import shown
from .checkpoint_rewrite import CheckpointRewrite, graph_of, live_steps
from .history import HistoryReader, RecordedStep
from .migration import Migrate, Migrated, migrate_step
from .renames import Renames
from .target import Target, commit, session_for, take, whoever

MAX_REASON = 10_000


def accept(
    target: Target,
    reason: str,
    by: str | None,
    renames: Mapping[str, str] | None,
    migrate: Migrate | Mapping[str, Migrate] | None,
) -> events.Event:
    who = whoever() if by is None else by
    for name, text in (("reason", reason), ("by", who)):
        if not isinstance(text, str) or not text.strip() or len(text) > MAX_REASON:
            raise UsageError(
                f"{name}= must be some text of up to {MAX_REASON:,} characters. "
                "It goes on the thread's record."
            )
    functions = migrate.values() if isinstance(migrate, Mapping) else [migrate or dict]
    if not all(map(callable, functions)):
        raise UsageError("migrate= takes a function from the old state, a dict, to the new one.")
    session = session_for(target.store, target.settings, target.at.thread_id)
    try:
        acceptance = take(session, lambda tx: Acceptance(tx, target, Renames(renames)))
        acceptance.migrate(migrate)
        logged: list[events.Event] = []

        def change(batch: Batch) -> None:
            acceptance.apply(batch)
            entry = "accept", who, reason, acceptance.details()
            logged.append(events.add(batch.tx, batch.store.codec, batch.thread, *entry))

        session.will_use(target.current)
        commit(session, change)
        return logged[-1]
    finally:
        session.end()


class Acceptance:
    def __init__(self, tx: Transaction, target: Target, renames: Renames) -> None:
        self._target, self._renames = target, renames
        check = replace(target.check(tx), passes_damage=True)
        self._report, self._is_head = check.report(), check.with_pending
        reader = HistoryReader(tx, target.store, target.at.thread_id, target.current)
        self._head = reader.line([check.head]).steps[0]
        self._migrations: dict[RecordedStep, Migrated] = {}
        if renames:
            self._only_at_the_head("renames")
            now = {shown(path) for path in target.current.prints.nodes}
            renames.check({*self._known_nodes(check)}, now)

    def _known_nodes(self, check: Check) -> Iterator[str]:
        for source in check.record.sources() if check.record else ():
            if snapshot := check.snapshot(source.graph):
                yield from map(shown, snapshot.bodies)
        # A thread without fingerprints knows only the nodes that it has met.
        for step in live_steps(self._head):
            yield from (task.name for task in step.tasks)
            met = step.stored.skeleton[0]["versions_seen"] if not check.record else ()
            yield from (step.line.prefix + node for node in met if not node.startswith("__"))

    def _only_at_the_head(self, argument: str) -> None:
        if not self._is_head:
            raise UsageError(
                f"{argument}= applies to a thread's latest checkpoint. Leave checkpoint_id out."
            )

    def migrate(self, given: Migrate | Mapping[str, Migrate] | None) -> None:
        """Outside any transaction, since it calls the user's code."""
        if given is None:
            return
        self._only_at_the_head("migrate")
        target = self._target
        if isinstance(given, Mapping):
            graphs = {shown(prefix).rstrip("/") for prefix in target.current.prints.levels}
            if unknown := [name for name in given if name not in graphs]:
                raise UsageError(
                    f'migrate= names {unknown[0]!r}, which is no subgraph. Use "" for the root '
                    f"graph, or one of: {printable(', '.join(sorted(graphs - {''}))) or 'none'}."
                )
        saver = Checkpointer(target.store, target.settings, target.serde)
        for step in live_steps(self._head):
            graph = graph_of(step, target.current, self._renames)
            if graph and (function := self._migration_for(step, graph, given)):
                migrated = migrate_step(step, graph, saver, target.store.codec, function)
                self._migrations[step] = migrated

    def _migration_for(self, step: RecordedStep, graph: Any, given: Any) -> Any:
        """A single function is for the root graph, and for the subgraphs that share its keys."""
        name = self._renames.path(step.line.prefix).rstrip("/")
        if isinstance(given, Mapping):
            return given.get(name)
        levels = self._target.current.prints.levels
        keys = next(level.keys for level in levels.values() if level.graph is graph)
        misfits = any(c.node == name and c.kind in STRUCTURAL for c in self._report.changes)
        return given if keys.keys() == levels[""].keys.keys() or misfits else None

    def apply(self, batch: Batch) -> None:
        if not self._is_head:
            self._refuse_if_stuck(batch)
            self._set_record(batch, self._head, "")
            return
        refit = CheckpointRewrite(batch, self._target.current, self._renames)
        refit.apply(self._head, self._migrations)
        self._refuse_if_stuck(batch)
        for step in live_steps(self._head):
            self._set_record(batch, step, refit.new_ns(step.line.ns))

    def _refuse_if_stuck(self, batch: Batch) -> None:
        """Checked under the old records, which say what the state was made for."""
        batch.flush()
        check = replace(self._target.check(batch.tx), passes_damage=True)
        check.subgraphs = [(stored, own and self._renamed(own)) for stored, own in check.subgraphs]
        if stuck := [change for change in check.of_state() if change.kind in STRUCTURAL]:
            lines = [f"Thread {quoted(self._report.thread_id)} could not go on under this graph:"]
            raise RepairError("\n".join([*lines, *describe(stuck), _way_out(stuck)]))

    def _renamed(self, record: Record) -> Record:
        path = self._renames.path
        level = record.level and path(record.level)
        moved = record.moved(lambda old, source: (path(old), source))
        if record.breakpoints and record.level is not None:
            prefix = shown(record.level)
            before, after = (
                [self._renames.node(prefix, node) for node in side] for side in record.breakpoints
            )
            moved = replace(moved, breakpoints=(before, after))
        return replace(moved, level=level)

    def _set_record(self, batch: Batch, step: RecordedStep, ns: str) -> None:
        source, record = self._target.current.source, step.record
        if record and record.level is None:
            record = record.marked(RunFlag.ADOPTS)
        elif record or not ns:
            record = record or Record(source)
            kept = self._with_context_unseen(record)
            record = self._renamed(record).adopted(source, kept)
            record = record.marked(RunFlag.CONTEXT_UNSEEN if self._target.context is None else 0)
            record = record.marked(RunFlag.MIGRATED) if step in self._migrations else record
        if record:
            batch.set_record(ns, step.stored.row.id, record.encode)

    def _with_context_unseen(self, record: Record) -> set[str]:
        """The nodes whose recorded context still counts, since this call cannot vouch for another.

        Where nothing else is stale, though, the context is all that can be meant.
        """
        if self._target.context is not None or not self._report.stale:
            return set()
        vouched = {c.node for c in self._report.changes if c.kind in ("context", "configurable")}
        paths = (path for path, _ in record.uses)
        return {p for p in paths if shown(p) not in vouched and self._renames.path(p) == p}

    def details(self) -> dict[str, Any]:
        return {
            "changes": [change.to_dict() for change in self._report.changes],
            "diff": "\n".join(describe(self._report.changes)),
            "renames": self._renames.given,
            "migrated": bool(self._migrations),
            "from_version": self._report.thread_version,
            "to_version": self._report.version,
        }


def _way_out(stuck: list[Change]) -> str:
    if any(change.kind in ("waiting", "join") for change in stuck):
        advice = 'If a node was renamed, pass renames={"old": "new"}; otherwise use saver.rerun.'
    else:
        advice = "Pass migrate=, a function that returns the state in its new form."
    return f"Nothing was changed. {advice}"
