"""Keeping one thread's results under a graph that would not have produced them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .. import telemetry
from ..errors import RepairError, UsageError
from ..storage import captures, events
from ..storage.backend import Transaction
from ..storage.writing import Batch
from ..validation.labels import label_thread
from ..validation.migrations import Migrate, check_functions
from ..validation.record import Record, RunFlag
from ..validation.report import Change, Changes, describe, printable, quoted
from ..validation.snapshots import is_under, shown
from ..validation.succession import accepted_record
from .release_migrations import migrate_thread, pending_migrations
from .renames import Renames
from .restructuring import Restructuring, known_nodes
from .target import Target, commit, session_for, take, whoever

MAX_REASON = 10_000


@dataclass(frozen=True)
class Decision:
    """The arguments of `saver.accept`, which explains them."""

    reason: str
    by: str | None = None
    renames: Mapping[str, str] | None = None
    migrate: Migrate | Mapping[str, Migrate] | None = None
    nodes: tuple[str, ...] | None = None

    def covers(self, change: Change) -> bool:
        """Whether this change is among those that are accepted."""
        return self.nodes is None or any(is_under(change.node, node) for node in self.nodes)


def decision_maker(reason: Any, by: Any) -> str:
    """Who is deciding. Raises `UsageError` unless that and the reason are fit for the record."""
    who = whoever() if by is None else by
    for name, text in (("reason", reason), ("by", who)):
        if not isinstance(text, str) or not text.strip() or len(text) > MAX_REASON:
            raise UsageError(
                f"{name}= must be some text of up to {MAX_REASON:,} characters. "
                "It goes on the record."
            )
    return str(who)


def accept(target: Target, decision: Decision) -> events.Event:
    """Make the thread's results valid under the graph at hand too, and log who did so and why."""
    who = decision_maker(decision.reason, decision.by)
    check_functions(decision.migrate)
    renames = Renames(decision.renames)
    _check_subgraph_names(target, decision.migrate)
    thread_id, version = target.at.thread_id, target.settings.checker.version
    with telemetry.operation("acceptance", thread_id=thread_id, version=version):
        _apply_pending_migrations(target, decision)
        session = session_for(target.store, target.settings, thread_id)
        try:
            acceptance = take(session, lambda tx: Acceptance(tx, target, decision, renames))
            acceptance.convert()
            logged: list[events.Event] = []

            def change(batch: Batch) -> None:
                acceptance.apply(batch)
                entry = "accept", who, decision.reason, acceptance.details()
                logged.append(events.add(batch.tx, batch.store.codec, batch.thread, *entry))

            session.will_use(target.current)
            commit(session, change)
            return logged[-1]
        finally:
            session.end()


def _apply_pending_migrations(target: Target, decision: Decision) -> None:
    converting = [one.name for one in pending_migrations(target) if one.migrate is not None]
    if converting and decision.migrate is not None:
        raise UsageError(
            f"Thread {quoted(target.at.thread_id)} has yet to go through the saver's migration "
            f"{converting[0]!r}, so migrate= might convert its state twice. Nothing was changed. "
            "Accept it without migrate= first."
        )
    migrate_thread(target)


def _check_subgraph_names(target: Target, migrate: Any) -> None:
    known = {"", *map(shown, target.current.captures.nodes)}
    known.update(shown(prefix).rstrip("/") for prefix in target.current.captures.levels)
    for name in migrate if isinstance(migrate, Mapping) else ():
        if name not in known:
            nodes = sorted(path for path in known if path and "__" not in path)
            raise UsageError(
                f'migrate= names {name!r:.200}, which is no subgraph or node. Use "" for the root '
                f"graph, or one of: {printable(', '.join(nodes[:50]))}."
            )


class Acceptance:
    """One thread's acceptance: read it, `convert` its values, then `apply`."""

    def __init__(
        self, tx: Transaction, target: Target, decision: Decision, renames: Renames
    ) -> None:
        self._target = target
        self._decision = decision
        self._check = target.check(tx, tolerate_damage=True)
        self._report = self._check.report()
        if not self._check.with_pending and (renames or decision.migrate is not None):
            raise UsageError(
                f"{'renames' if renames else 'migrate'}= applies to a thread's latest checkpoint. "
                "Leave checkpoint_id out."
            )
        if renames or decision.nodes:
            before, now = known_nodes(tx, target, self._check), target.current.snapshot.paths()
            renames.check(before, now)
            _check_node_names(decision.nodes or (), before | now)
        self._restructuring = Restructuring(tx, target, self._check, renames)

    def convert(self) -> None:
        """Apply `migrate=`. It calls the user's code, so no transaction may be open."""
        restructuring = self._restructuring
        restructuring.convert(restructuring.by_path(self._decision.migrate))

    def apply(self, batch: Batch) -> None:
        """Rewrite the thread. Raises `RepairError` if the graph could not go on with it."""
        self._restructuring.apply(batch)
        obstacles = self._restructuring.obstacles(batch)
        if self._check.checker.on_stale != "ignore":
            obstacles += self._restructuring.lost_questions(self._report.changes)
        if not self._restructuring.converts_values:
            obstacles += self._check.unknown_conversions()
        self._refuse_if_stuck([change for change in obstacles if self._decision.covers(change)])
        files = {file.version.digest: file.encode for file in self._check.files_to_store()}
        captures.use(batch.tx, batch.store, batch.thread.tk, files)
        self._restructuring.set_records(batch, self._accepted)
        if self._check.with_pending and self._decision.nodes is None:
            graph, version = self._target.current.graph, self._check.checker.version
            label_thread(batch.tx, batch.store, batch.thread, graph, version)

    def _accepted(self, record: Record) -> Record:
        if self._restructuring.converts_values:  # A release that lists these must convert anew.
            undone = {change.name for change in self._check.unknown_conversions()}
            kept = tuple(name for name in record.migrations if name not in undone)
            record = replace(record, migrations=kept)
        nodes = self._decision.nodes
        if nodes is not None:  # The record has their new paths by now.
            nodes += tuple(map(self._restructuring.renames.path, nodes))
        if record.level is not None:
            return accepted_record(self._check, record, nodes, self._target.context is not None)
        # Its subgraph is built inside a node, so only a run can see what it is accepted under.
        return record.marked(RunFlag.ADOPTS) if nodes is None else record

    def _refuse_if_stuck(self, stuck: list[Change]) -> None:
        if not stuck:
            return
        kinds = {change.kind for change in stuck}
        if "question" in kinds:
            advice = "Use saver.rerun, which asks what this graph would ask."
        elif kinds & {"waiting", "join"}:
            advice = (
                'If a node or a tool was renamed, pass renames={"old": "new"}; '
                "otherwise use saver.rerun."
            )
        else:
            advice = "Pass migrate=, a function that returns the state in its new form."
        heading = f"Thread {quoted(self._report.thread_id)} could not go on under this graph:"
        raise RepairError("\n".join([heading, *describe(stuck), f"Nothing was changed. {advice}"]))

    def details(self) -> dict[str, Any]:
        """What the thread's event says of it."""
        changes = Changes(filter(self._decision.covers, self._report.changes))
        return {
            "changes": [change.to_dict() for change in changes],
            "diff": "\n".join(describe(changes)),
            "renames": self._restructuring.renames.given,
            "migrated": self._restructuring.converts_values,
            "from_version": self._report.thread_version,
            "to_version": self._report.version,
        }


def _check_node_names(nodes: tuple[str, ...], known: set[str]) -> None:
    for node in nodes:
        if node not in known:
            listed = sorted(path for path in known if "__" not in path)
            raise UsageError(
                f"nodes= names {node!r:.200}, which is no node of this graph or of the thread's. "
                f"Nothing was changed. The nodes are: {printable(', '.join(listed[:50]))}."
            )
