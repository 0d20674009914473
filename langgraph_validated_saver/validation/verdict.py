"""The verdict: a pure function of the evidence on a thread and the graph at hand."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from .._langgraph.names import namespace_prefix
from ..errors import ThreadNotFoundError, UsageError
from ..storage import captures, reading
from ..storage.backend import Transaction
from ..storage.reading import Stored
from ..storage.store import Store
from .checker import Checker
from .differences import Comparison, is_of_field, qualified
from .evidence import Evidence, LiveCheckpoint, Unreadable, load_evidence
from .files import FileText
from .migrations import Migration, pending_for
from .node_changes import NodeComparer, comparison_for, unreadable
from .record import Basis, Record, RunFlag, Use, UseFlag, UseKey, record_in
from .report import Change, Changes, Report, distinct
from .snapshots import Current, Snapshot, Source, shown
from .state import StateCheck

# What counts under scope="since_answer".
_SINCE_ANSWER = UseFlag.RECENT | UseFlag.PENDING | UseFlag.HELD | UseFlag.INVALID
# The uses whose edges and routers have run.
_ROUTED = UseFlag.FINISHED | UseFlag.ROUTING | UseFlag.ROUTED
# The kinds of change that a replay cannot settle.
_UNPROVABLE = ("declared", "invalidated", "removed", "unreadable")


class StaleUse(NamedTuple):
    """The stale results of one node under one revision."""

    key: UseKey
    changes: Changes
    # Whether a replay that gives the same results would make them fresh.
    provable: bool


@dataclass(frozen=True)
class Check:
    """One checkpoint against one graph. Its methods read no database and change nothing."""

    checker: Checker
    current: Current
    evidence: Evidence

    @property
    def head(self) -> Stored:
        """The checkpoint that is judged."""
        return self.evidence.head.stored

    @property
    def record(self) -> Record | None:
        """Its record. One from another saver has none."""
        return self.evidence.head.record

    @property
    def with_pending(self) -> bool:
        """False where the checkpoint's tasks will run anew, as they do in time travel."""
        return self.evidence.with_pending

    @cached_property
    def _run(self) -> Record:
        """The record, or for a checkpoint without one, that of a run which has used nothing."""
        return self.record or Record(self.current.source)

    @cached_property
    def _nodes(self) -> NodeComparer:
        evidence = self.evidence
        return NodeComparer(
            self.checker,
            self.current,
            evidence.captures,
            evidence.files_now,
            evidence.accepted,
            is_context_unseen=RunFlag.CONTEXT_UNSEEN in self._run.marks,
        )

    def _comparison(
        self, path: str, tools: frozenset[str] | None = None, with_routes: bool = True
    ) -> Comparison:
        return comparison_for(self.checker, self.current, path, tools, with_routes)

    def snapshot(self, digest: bytes) -> Snapshot | None:
        """A stored capture that the record refers to, if it can be read."""
        return self._nodes.snapshot(digest)

    def with_subgraph_records(self, change: Callable[[Record], Record]) -> Check:
        """The same check, as if the running subgraphs had these records."""
        subgraphs = tuple(
            replace(one, record=change(one.record)) if one.record else one
            for one in self.evidence.subgraphs
        )
        return replace(self, evidence=replace(self.evidence, subgraphs=subgraphs))

    # Reports

    def report(self) -> Report:
        """What a resume is told."""
        found = [change for use in self.stale_uses() for change in use.changes]
        found += self._run.findings
        if self.checker.scope == "graph":
            found += self._changes_to_any_node()
        return self._report_of([*found, *self.of_state(), *self._migration_changes()])

    def new_input_report(self) -> Report:
        """What new input is told: only whether its run would misread the stored state."""
        found = list(self._migration_changes())
        for state in self._checks_of([self.evidence.head, *self.evidence.resting], False):
            found += state.renamed_keys(self._comparison(""))
            found += state.classes(self.evidence.codec, self.evidence.changed_classes)
        return replace(self._report_of(found), for_new_input=True)

    def full_report(self) -> Report:
        """`report`, with all that `in_full` adds."""
        return self.in_full(self.report())

    def in_full(self, report: Report) -> Report:
        """Add what a fresh resume need not know: the upcoming changes, and what is unchecked."""
        told = {(change.node, change.name) for change in report.changes}
        ran = {shown(path) for (path, _), use in self._counted() if use.flags & UseFlag.FINISHED}
        upcoming = distinct(
            change
            for change in self._changes_to_any_node()
            if (change.node, change.name) not in told and change.node not in ran
        )
        notes = [
            f"{shown(path)}: {note}"
            for path, node in self.current.captures.nodes.items()
            for capture in (node.body, node.routes, node.ambient)
            for note in capture.unchecked
        ]
        return replace(
            report,
            upcoming=upcoming,
            unchecked=tuple(dict.fromkeys(notes)),
            other_context=self.other_context(),
        )

    def _report_of(self, found: Iterable[Change]) -> Report:
        current = self.current
        changes = distinct(c for c in found if current.declared(c.node, "on_stale") != "ignore")
        report = Report(self.head.thread_id, changes, version=self.checker.version)
        if self.record is None:
            return replace(report, fingerprinted=False)
        older = [source for source in self.record.sources() if source != current.source]
        if not older and not changes:
            return report
        made_by = self.snapshot([current.source, *older][-1].graph)
        is_behind = bool(self.evidence.newer) and any(map(self._comes_with_release, changes))
        return replace(
            report,
            worker_out_of_date=is_behind,
            thread_version=made_by.version if made_by else None,
        )

    def _comes_with_release(self, change: Change) -> bool:
        """False for what a declared callable returns, which can change under one release."""
        if change.kind != "declared" or change.name == "version":
            return True
        return not callable(self.current.declared(change.node, "config"))

    # Results

    def stale_uses(self) -> list[StaleUse]:
        """The results that the graph would not produce, in the order in which they were made."""
        stale = []
        for (path, source), use in sorted(self._counted(), key=lambda item: item[1].step):
            found = self.differences(path, source, with_routes=bool(use.flags & _ROUTED))
            if use.flags & UseFlag.INVALID:
                invalidated = Change(shown(path), "invalidated", "result", None, "was invalidated")
                found.insert(0, invalidated)
            if found:
                finished = bool(use.flags & (UseFlag.FINISHED | UseFlag.ROUTED))
                changes = Changes(replace(c, step=use.step, finished=finished) for c in found)
                provable = all(change.kind not in _UNPROVABLE for change in changes)
                stale.append(StaleUse((path, source), changes, provable))
        return stale

    def differences(self, path: str, source: Source, with_routes: bool) -> list[Change]:
        """Why a node's results under `source` are not valid now. What is settled is left out."""
        use = self._run.uses.get((path, source), Use(0, UseFlag.NONE))
        how = self._comparison(path, use.tools, with_routes)
        if use.flags & UseFlag.ROUTED and not use.flags & (UseFlag.FINISHED | UseFlag.HELD):
            how = replace(how, with_body=False)

        def holds_under_any(bases: Iterable[Basis]) -> bool:
            return any(not self._nodes.changes(path, basis, how) for basis in bases)

        found = self._nodes.changes(path, use.basis(source), how)
        if not found or holds_under_any(use.accepted):
            return []
        if holds_under_any(use.proven):
            return [change for change in found if change.kind in _UNPROVABLE]
        return found

    def present_basis(self, basis: Basis) -> Basis:
        """The graph at hand as a basis for results that have this one, to accept or prove them."""
        now = self.evidence.files_now
        files = frozenset(now[file.name].version for file in basis.files if file.name in now)
        return Basis(self.current.source, files)

    def files_to_store(self) -> list[FileText]:
        """The present versions of the run's files, which `present_basis` refers to."""
        found = dict(self.evidence.files_now)
        for earlier in self.evidence.captures.values():
            if isinstance(earlier, FileText):
                found[earlier.name] = found[earlier.name].like(earlier)
        return list(found.values())

    def is_unchanged(self, key: UseKey) -> bool:
        """Whether a use's node is what it was, with no decision or proof needed to say so."""
        (path, source), use = key, self._run.uses[key]
        strict = replace(self._nodes, accepted=())
        return not strict.code_changes(path, use.basis(source), self._comparison(path, use.tools))

    def _counted(self) -> Iterator[tuple[UseKey, Use]]:
        """The uses that the saver's `scope` takes in."""
        for key, use in self._run.uses.items():
            if self.checker.scope != "since_answer" or use.flags & _SINCE_ANSWER:
                yield key, use

    def _changes_to_any_node(self) -> Iterator[Change]:
        """How the whole graph differs from each that the run has used. No proof counts here."""
        accepted_from = [Basis(source) for source in self._run.former_sources]
        for path, own in self._every_node():
            found = [self._nodes.changes_or_addition(path, b) for b in (own, *accepted_from)]
            if all(found):
                yield from found[0]

    def _every_node(self) -> Iterator[tuple[str, Basis]]:
        """Each node that there is or was, under each other revision that the run has used."""
        for source in self._run.sources():
            old = self.snapshot(source.graph)
            if old is None or source == self.current.source:
                continue
            renames = self._run.renames_since(source)
            old_paths = {_renamed(path, renames): path for path in old.bodies}
            for path in {**old_paths, **self.current.snapshot.bodies}:
                yield path, Basis(source, frozenset(), old_paths.get(path), tuple(renames.items()))

    # State

    def of_state(self) -> Iterator[Change]:
        """What stands in the way of going on from the stored state."""
        for state in self._state_checks:
            yield from state.nodes()
            yield from state.tools()
            yield from self._reducer_changes(state)
            yield from state.keys()
            yield from state.classes(self.evidence.codec, self.evidence.changed_classes)

    def reads_values(self, for_new_input: bool) -> bool:
        """Whether the verdict depends on this thread's own values, and so stands for no other."""
        if self.evidence.changed_classes != frozenset():
            return True
        if for_new_input:
            return bool(self.evidence.resting)
        return any(state.reads_values for state in self._state_checks)

    @cached_property
    def _state_checks(self) -> list[StateCheck]:
        return self._checks_of([self.evidence.head, *self.evidence.subgraphs], self.with_pending)

    def _checks_of(self, checkpoints: list[LiveCheckpoint], with_pending: bool) -> list[StateCheck]:
        is_same_graph = self._run.source.graph == self.current.source.graph
        if is_same_graph and self.evidence.changed_classes == frozenset():
            return []
        levels = self.current.captures.levels
        checks = []
        for live in checkpoints:
            prefix = self._prefix_of(live)
            if prefix is None or prefix not in levels:
                continue
            old_keys, lost_tools = None, {}
            if live.record and (old := self.snapshot(live.record.source.graph)):
                old_keys = old.keys.get(prefix)
                lost_tools = old.tools_lost_to(self.current.snapshot, prefix)
            level = levels[prefix]
            checks.append(StateCheck(live, with_pending, prefix, level, old_keys, lost_tools))
        return checks

    def _prefix_of(self, live: LiveCheckpoint) -> str | None:
        """None for a subgraph that is built inside a node, which only its own run can check."""
        if live is self.evidence.head:
            return ""
        if live.record:
            return live.record.level
        return namespace_prefix(live.stored.row.ns)

    def _reducer_changes(self, state: StateCheck) -> Iterator[Change]:
        record = state.checkpoint.record
        if record is None:
            return
        writer = self._nodes.loaded(record.source.graph)
        if not isinstance(writer, Snapshot):
            if not record.uses:  # Otherwise each result says so.
                yield unreadable(state.prefix[:-1], writer)
            return
        accepted_from = (self.snapshot(source.graph) for source in record.former_sources)
        graphs = [writer, *filter(None, accepted_from)]
        for key in state.held_keys:
            found = [self._nodes.reducer_changes(state.prefix, key, graph) for graph in graphs]
            if all(found):
                yield from found[0]

    # Migrations

    @property
    def pending_migrations(self) -> list[Migration]:
        """The saver's migrations that the thread has yet to go through, in order."""
        if self.head.row.ns:  # A subgraph is migrated with its root graph.
            return []
        return pending_for(self.record, self.checker.migrations)

    def _migration_changes(self) -> Iterator[Change]:
        """The state's values are in an older or a newer form than this release reads."""
        for migration in self.pending_migrations:
            if migration.migrate is not None:
                yield Change("", "migration", migration.name, None, "is not applied to this state")
        yield from self.unknown_conversions()

    def unknown_conversions(self) -> list[Change]:
        """The conversions of the release that wrote the state, which the one at hand does not list.

        Nothing tells a rollback from a later release that has dropped them, so both are refused.
        """
        writer = self.snapshot(self._run.source.graph)
        if writer is None:
            return []
        said = "has given the state its form, and is not in this release's migrations="
        return [
            Change("", "migration", name, None, said)
            for name in self._run.migrations
            if writer.migrations.get(name) and name not in self.checker.migration_names
        ]

    # The context

    def context_left_out(self) -> list[str]:
        """The fields, such as "context.style", that results were made with and this call lacks."""
        judged = [(path, use.basis(source)) for (path, source), use in self._counted()]
        if self.checker.scope == "graph":
            judged += self._every_node()
        missing: set[str] = set()
        for path, basis in judged:
            then = self.snapshot(basis.source.ambient)
            if then and self.current.declared(path, "on_stale") != "ignore":
                had = then.body(basis.path_then(path)).fields
                missing |= had - self.current.ambient.body(path).passed
        return sorted(missing)

    def other_context(self) -> tuple[str, ...]:
        """The values that this call passes and the run did not have, in any node."""
        names = set()
        for source in self._run.sources():
            then = self.snapshot(source.ambient)
            if then is None or source.ambient == self.current.source.ambient:
                continue
            for path, now in self.current.ambient.bodies.items():
                before = then.body(path)
                for difference in self._comparison(path).of_captures(before, now):
                    name = qualified(difference.kind, difference.name)
                    if is_of_field(name, before.fields | now.fields):
                        names.add(name)
        return tuple(sorted(names))


def _renamed(path: str, renames: dict[str, str]) -> str:
    return "/".join(renames.get(name, name) for name in path.split("/"))


def load_check(
    tx: Transaction,
    store: Store,
    checker: Checker,
    current: Current,
    stored: Stored,
    record: Record | None,
    with_pending: bool = True,
    tolerate_damage: bool = False,
) -> Check:
    """Load the evidence on a checkpoint.

    Raises:
        DamagedCapture: A stored capture is damaged. With `tolerate_damage`, which is for mending
            the thread, that only makes its results stale.
    """
    evidence = load_evidence(tx, store, checker, current, stored, record, with_pending)
    if record and not tolerate_damage:
        # One under which a result was valid before it was accepted is no loss.
        needed = [digest for source in record.sources() for digest in source]
        if Unreadable.DAMAGED in map(evidence.captures.get, needed):
            raise captures.DamagedCapture("its fingerprints are missing or cannot be read")
    return Check(checker, current, evidence)


def check_of(
    tx: Transaction,
    store: Store,
    checker: Checker,
    current: Current,
    thread_id: str,
    checkpoint_id: str | None = None,
    tolerate_damage: bool = False,
) -> Check:
    """Load the evidence on a thread. An earlier checkpoint is judged as time travel would be."""
    stored = reading.fetch(tx, store, thread_id)
    if stored is None:
        raise ThreadNotFoundError(thread_id)
    is_head = checkpoint_id in (None, stored.row.id)
    if not is_head:
        stored = reading.fetch(tx, store, thread_id, "", checkpoint_id)
        if stored is None:
            raise UsageError(
                f"The thread has no checkpoint {checkpoint_id!r}. Leave checkpoint_id out."
            )
    record = record_in(stored.row.record)
    if record and not is_head:
        record = record.without(UseFlag.PENDING | UseFlag.HELD)
    return load_check(tx, store, checker, current, stored, record, is_head, tolerate_damage)
