"""The verdict: a pure function of the evidence on a thread and the graph at hand."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from .._langgraph.names import namespace_prefix
from ..compare import Difference
from ..errors import ThreadNotFoundError, UsageError
from ..storage import captures, reading
from ..storage.backend import Transaction
from ..storage.reading import Stored
from ..storage.store import Store
from .checker import Checker
from .differences import Comparison, is_of_field, qualified, without_renames
from .evidence import Evidence, LiveCheckpoint, Loaded, Unreadable, load_evidence
from .files import FileText
from .migrations import Migration, pending_for
from .record import Basis, Record, RunFlag, Use, UseFlag, UseKey, record_in
from .report import Change, Changes, Report, distinct
from .snapshots import NO_AMBIENT, Current, NodeForm, Snapshot, Source, reducer_path, shown
from .state import StateCheck

# What counts under scope="since_answer".
_SINCE_ANSWER = UseFlag.RECENT | UseFlag.PENDING | UseFlag.HELD | UseFlag.INVALID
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

    def snapshot(self, digest: bytes) -> Snapshot | None:
        """A stored capture that the record refers to, if it can be read."""
        found = self._loaded(digest)
        return found if isinstance(found, Snapshot) else None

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
        found += self.record.findings if self.record else ()
        if self.checker.scope == "graph":
            found += self._changes_to_any_node()
        return self._report_of([*found, *self.of_state(), *self._migration_changes()])

    def new_input_report(self) -> Report:
        """What new input is told: only whether its run would misread the stored state."""
        found = list(self._migration_changes())
        for state in self._checks_of([self.evidence.head, *self.evidence.resting], False):
            found += state.renamed_keys(self._comparison(""))
            found += self._misfit_classes(state)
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
            for path, node in self.current.prints.nodes.items()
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
        current, record = self.current, self.record
        changes = distinct(c for c in found if current.declared(c.node, "on_stale") != "ignore")
        sources = record.sources() if record else []
        older = [source for source in sources if source != current.source]
        if record and not older and not changes:
            return Report(self.head.thread_id, version=self.checker.version)
        made_by = self.snapshot(older[-1].graph) if older else current.snapshot
        is_behind = bool(self.evidence.newer) and any(map(self._comes_with_release, changes))
        return Report(
            self.head.thread_id,
            changes,
            fingerprinted=record is not None,
            worker_out_of_date=is_behind,
            thread_version=made_by.version if made_by and record else None,
            version=self.checker.version,
        )

    def _comes_with_release(self, change: Change) -> bool:
        """What a declared callable returns can go back and forth under one release."""
        if change.kind != "declared" or change.name == "version":
            return True
        return not callable(self.current.declared(change.node, "config"))

    # Results

    def stale_uses(self) -> list[StaleUse]:
        """The results that the graph would not produce, in the order in which they were made."""
        stale = []
        for (path, source), use in sorted(self._counted(), key=lambda item: item[1].step):
            with_routes = bool(use.flags & (UseFlag.FINISHED | UseFlag.ROUTING | UseFlag.ROUTED))
            found = self.differences(path, source, with_routes)
            if use.flags & UseFlag.INVALID:
                found.insert(
                    0, Change(shown(path), "invalidated", "result", None, "was invalidated")
                )
            if found:
                finished = bool(use.flags & (UseFlag.FINISHED | UseFlag.ROUTED))
                changes = Changes(replace(c, step=use.step, finished=finished) for c in found)
                provable = all(change.kind not in _UNPROVABLE for change in changes)
                stale.append(StaleUse((path, source), changes, provable))
        return stale

    def differences(self, path: str, source: Source, with_routes: bool) -> list[Change]:
        """Why a node's results under `source` are not valid now. What is settled is left out."""
        use = self.record.uses.get((path, source)) if self.record else None
        use = use or Use(0, UseFlag.NONE)
        how = self._comparison(path, use.tools, with_routes)
        if use.flags & UseFlag.ROUTED and not use.flags & (UseFlag.FINISHED | UseFlag.HELD):
            how = replace(how, with_body=False)
        found = self._unaccepted(path, use.basis(source), how)
        if not found or any(not self._unaccepted(path, basis, how) for basis in use.accepted):
            return []
        if any(not self._unaccepted(path, basis, how) for basis in use.proven):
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
        assert self.record is not None
        use = self.record.uses[key]
        how = self._comparison(key[0], use.tools)
        return not self._code_changes(key[0], use.basis(key[1]), how, heeds_accepted=False)

    def _counted(self) -> Iterator[tuple[UseKey, Use]]:
        """The uses that the saver's `scope` takes in."""
        for key, use in self.record.uses.items() if self.record else ():
            if self.checker.scope != "since_answer" or use.flags & _SINCE_ANSWER:
                yield key, use

    def _unaccepted(self, path: str, basis: Basis, how: Comparison) -> list[Change]:
        """How a node differs from one basis, but for what an accepted change covers."""
        return [*self._code_changes(path, basis, how), *self._file_changes(path, basis)]

    def _code_changes(
        self, path: str, basis: Basis, how: Comparison, heeds_accepted: bool = True
    ) -> list[Change]:
        if basis.source == self.current.source:
            return []
        graph, context = map(self._loaded, basis.source)
        if not isinstance(graph, Snapshot) or not isinstance(context, Snapshot):
            return [_unreadable(path, context if isinstance(graph, Snapshot) else graph)]
        accepted = self.evidence.accepted if heeds_accepted else ()
        former_path = basis.former_path or path
        then, now = graph.form(former_path), self.current.snapshot.form(path)

        def is_accepted(tool: str) -> bool:
            return any(one.covers_form(path, tool, then, now, how) for one in accepted)

        if then is None:
            return []
        if now is None:
            name = shown(path).rpartition("/")[2]
            removed = Change(shown(path), "removed", name, None, "is gone or renamed")
            return [] if is_accepted("") else [removed]
        found = without_renames(how.of_forms(then, now), dict(basis.renames))
        settled = set(filter(is_accepted, {difference.tool for difference in found}))
        found = [difference for difference in found if difference.tool not in settled]
        if not how.with_body:  # `update_state` is given no context.
            return [as_change(path, difference) for difference in found]
        # A value that the results never read is no change if nobody knows it, or if the code that
        # now reads it was accepted.
        skips_new = bool(settled or (self.record and self.record.marks & RunFlag.CONTEXT_UNSEEN))
        for difference in how.of_captures(
            context.body(former_path), self.current.ambient.body(path)
        ):
            is_new = difference.before is None and difference.kind == "context"
            if not (is_new and skips_new) and not any(
                one.covers_default(path, difference) for one in accepted
            ):
                found.append(difference)
        return [as_change(path, difference) for difference in found]

    def _file_changes(self, path: str, basis: Basis) -> Iterator[Change]:
        for file in sorted(basis.files):
            now = self.evidence.files_now[file.name]
            versions = file.digest.hex(), now.version.digest.hex()
            if now.version == file or any(
                one.covers_value(path, file.name, *versions) for one in self.evidence.accepted
            ):
                continue
            then = self._loaded(file.digest)
            if isinstance(then, FileText):
                yield then.change_to(now, shown(path))
            else:
                yield _unreadable(path, then)

    def _changes_to_any_node(self) -> Iterator[Change]:
        """How the whole graph differs from each that the run has used. No proof counts here."""
        if self.record is None:
            return
        for source in self.record.sources():
            old = self.snapshot(source.graph)
            if old is None or source == self.current.source:
                continue
            renames = self._renames_since(source)
            paths = {_renamed(path, renames): path for path in old.bodies}
            for path in {**paths, **self.current.snapshot.bodies}:
                basis = Basis(source, former_path=paths.get(path), renames=tuple(renames.items()))
                found = self._changes_or_addition(path, basis)
                formerly = (Basis(former) for former in self.record.former_sources)
                if found and all(self._changes_or_addition(path, other) for other in formerly):
                    yield from found

    def _changes_or_addition(self, path: str, basis: Basis) -> list[Change]:
        how = self._comparison(path)
        old, now = self.snapshot(basis.source.graph), self.current.snapshot.form(path)
        if old is None or now is None or (basis.former_path or path) in old.bodies:
            return self._code_changes(path, basis, how)
        if self._is_accepted(path, None, now):
            return []
        return [Change(shown(path), "added", shown(path), None, "is new")]

    def _renames_since(self, source: Source) -> dict[str, str]:
        uses = self.record.uses.items() if self.record else ()
        return {old: new for key, use in uses if key[1] == source for old, new in use.renames}

    # State

    def of_state(self) -> Iterator[Change]:
        """What stands in the way of going on from the stored state."""
        for state in self._state_checks:
            yield from state.nodes()
            yield from state.tools()
            yield from self._reducer_changes(state)
            yield from state.keys()
            yield from self._misfit_classes(state)

    def reads_values(self, for_new_input: bool) -> bool:
        """Whether the verdict depends on this thread's own values, and so stands for no other."""
        if self.evidence.changed_classes != frozenset() or (
            for_new_input and self.evidence.resting
        ):
            return True
        return not for_new_input and any(state.reads_values for state in self._state_checks)

    @cached_property
    def _state_checks(self) -> list[StateCheck]:
        return self._checks_of([self.evidence.head, *self.evidence.subgraphs], self.with_pending)

    def _checks_of(self, checkpoints: list[LiveCheckpoint], with_pending: bool) -> list[StateCheck]:
        is_same_graph = self.record and self.record.source.graph == self.current.source.graph
        if is_same_graph and not self.evidence.changed_classes:
            return []
        checks = []
        for live in checkpoints:
            prefix = self._prefix_of(live)
            if prefix is None or prefix not in self.current.prints.levels:
                continue
            old = self.snapshot(live.record.source.graph) if live.record else None
            old_keys = old.keys.get(prefix) if old else None
            level = self.current.prints.levels[prefix]
            lost = old.tools_lost_to(self.current.snapshot, prefix) if old else {}
            checks.append(StateCheck(live, with_pending, prefix, level, old_keys, lost))
        return checks

    def _prefix_of(self, live: LiveCheckpoint) -> str | None:
        """None for a subgraph that is built inside a node, which only its own run can check."""
        if live is self.evidence.head:
            return ""
        return live.record.level if live.record else namespace_prefix(live.stored.row.ns)

    def _misfit_classes(self, state: StateCheck) -> Iterator[Change]:
        changed = self.evidence.changed_classes
        if changed is None or changed:
            yield from state.classes(self.evidence.codec, changed)

    def _reducer_changes(self, state: StateCheck) -> Iterator[Change]:
        record = state.checkpoint.record
        if record is None:
            return
        writer = self._loaded(record.source.graph)
        if not isinstance(writer, Snapshot):
            if not record.uses:  # Otherwise each result says so.
                yield _unreadable(state.prefix[:-1], writer)
            return
        formers = [self.snapshot(source.graph) for source in record.former_sources]
        for key in state.held_keys:
            path = reducer_path(state.prefix, key)
            found = self._reducer_differences(path, writer)
            if all(self._reducer_differences(path, old) for old in formers if old):
                for difference in found:
                    name, node = f"reducer of {key}", shown(state.prefix)[:-1]
                    yield Change(node, "reducer", name, difference.before, difference.after)

    def _reducer_differences(self, path: str, old: Snapshot) -> list[Difference]:
        then, now = old.form(path), self.current.snapshot.form(path)
        if then is None or now is None:
            return []
        found = self._comparison(path).of_forms(then, now)
        return [] if found and self._is_accepted(path, then, now) else found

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
        if self.record is None or self.record.source.graph not in self.evidence.newer:
            return
        writer = self.snapshot(self.record.source.graph)
        for name, converts in writer.migrations.items() if writer else ():
            if converts and name not in self.checker.migration_names:
                said = "has given the state a form that this older release does not know"
                yield Change("", "migration", name, None, said)

    # The context

    def context_left_out(self) -> list[str]:
        """The fields, such as "context.style", that results were made with and this call lacks."""
        missing: set[str] = set()
        for (path, source), use in self._counted():
            then = self.snapshot(source.ambient)
            if then and self.current.declared(path, "on_stale") != "ignore":
                given = self.current.ambient.body(path).fields
                missing |= then.body(use.former_path or path).fields - given
        return sorted(missing)

    def other_context(self) -> tuple[str, ...]:
        """The values that this call passes and the run did not have, in any node."""
        names = set()
        for source in self.record.sources() if self.record else ():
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

    # Helpers

    def _loaded(self, digest: bytes) -> Loaded:
        if not digest:
            return NO_AMBIENT
        found = self.current.by_digest().get(digest) or self.evidence.captures.get(digest)
        return found or Unreadable.DAMAGED

    def _comparison(
        self, path: str, tools: frozenset[str] | None = None, with_routes: bool = True
    ) -> Comparison:
        return comparison_for(self.checker, self.current, path, tools, with_routes)

    def _is_accepted(self, path: str, then: NodeForm | None, now: NodeForm | None) -> bool:
        how = self._comparison(path)
        return any(one.covers_form(path, "", then, now, how) for one in self.evidence.accepted)


def comparison_for(
    checker: Checker,
    current: Current,
    path: str,
    tools: frozenset[str] | None = None,
    with_routes: bool = True,
) -> Comparison:
    """How forms of this node are compared, under the saver's `ignore=` and the node's own."""
    node = current.prints.nodes.get(path)
    own = node.declaration.ignore if node else ()
    return Comparison(checker.fingerprinter.ignore + own, tools, with_routes)


def as_change(path: str, difference: Difference) -> Change:
    """A difference in a node, under the node's path or that of the tool that it lies in."""
    node = f"{shown(path)}/{difference.tool}" if difference.tool else shown(path)
    return Change(node, difference.kind, difference.name, difference.before, difference.after)


def _unreadable(path: str, found: Loaded) -> Change:
    why = found if isinstance(found, Unreadable) else Unreadable.DAMAGED
    return Change(shown(path), "unreadable", "cannot be compared", None, why.value)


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
        DamagedPrints: A stored capture is damaged. With `tolerate_damage`, which is for mending
            the thread, that only makes its results stale.
    """
    evidence = load_evidence(tx, store, checker, current, stored, record, with_pending)
    # One under which a result was valid before it was accepted is no loss.
    needed = [digest for source in (record.sources() if record else ()) for digest in source]
    if not tolerate_damage and Unreadable.DAMAGED in map(evidence.captures.get, needed):
        raise captures.DamagedPrints("its fingerprints are missing or cannot be read")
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
