"""The verdict: a checkpoint's record against the graph at hand."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from .._langgraph.names import namespace_prefix
from ..capture import Fingerprinter
from ..capture.model import ALGORITHM, Fingerprint, OnStale
from ..errors import StorageError
from ..storage import captures
from ..storage.backend import Transaction
from ..storage.codec import class_shape
from ..storage.reading import Stored
from ..storage.store import Cache, Store
from .record import Record, RunFlag, Use, UseFlag, record_in
from .report import Change, Changes, Report
from .snapshots import NO_AMBIENT, Current, Snapshot, Source, shown, snapshots_of
from .state import StateCheck, live_subgraphs

Scope = Literal["ran", "since_answer", "graph"]
_SNAPSHOT_CACHE_BYTES = 16 * 2**20
_SEVERITY: tuple[OnStale, ...] = ("ignore", "warn", "rerun", "raise")


@dataclass
class Checker:
    """A saver's settings for validation, with its caches."""

    fingerprinter: Fingerprinter
    scope: Scope
    on_stale: OnStale
    version: str | None
    stored: Cache[Snapshot] = field(default_factory=lambda: Cache(_SNAPSHOT_CACHE_BYTES))
    _made: dict[int, tuple[Snapshot, Snapshot]] = field(default_factory=dict)

    def current(
        self,
        store: Store,
        graph: Any,
        context: Any = None,
        configurable: Mapping[str, Any] | None = None,
        prefix: str = "",
    ) -> Current:
        found = self.fingerprinter.graph(
            graph, context=context, configurable=configurable, prefix=prefix
        )
        if not (made := self._made.get(id(found))):
            made = self._made[id(found)] = snapshots_of(found, self.version)
            weakref.finalize(found, self._made.pop, id(found), None).atexit = False
        sealed = store.codec.encrypted
        ambient = b"" if made[1] is NO_AMBIENT else made[1].digest(sealed)
        return Current(found, *made, Source(made[0].digest(sealed), ambient))

    def action(self, current: Current, report: Report) -> OnStale:
        """The strictest of what the changed nodes, or else the saver, ask for."""
        asked = (current.declared(c.node, "on_stale") or self.on_stale for c in report.changes)
        strictest: OnStale = max(asked, key=_SEVERITY.index, default="ignore")
        return strictest


@dataclass
class Check:
    """One comparison, within one transaction."""

    checker: Checker
    tx: Transaction
    store: Store
    current: Current
    head: Stored
    record: Record | None
    # False where the head's tasks will run anew, as they do in time travel.
    with_pending: bool = True
    fingerprinted: bool = True
    read_values: bool = False
    # Whether damaged fingerprints count as none.
    passes_damage: bool = False

    def report(self) -> Report:
        record, current = self.record, self.current
        found = list(record.findings) if record else []
        if self.checker.scope == "graph" and record:
            found += (change for source in record.sources() for change in self._all_since(source))
        found = [*self._of_uses(), *found, *self.of_state()]
        changes = _distinct(c for c in found if current.declared(c.node, "on_stale") != "ignore")
        if not changes and record and record.sources() == [current.source]:
            return Report(self.head.thread_id, version=self.checker.version)
        older = [s for s in (record.sources()[::-1] if record else ()) if s != current.source]
        made_by = self.snapshot(older[0].graph) if older else current.snapshot
        return Report(
            self.head.thread_id,
            changes,
            fingerprinted=self.fingerprinted and record is not None,
            worker_out_of_date=any(map(self._comes_with_release, changes))
            and self._is_older_than(older),
            thread_version=made_by.version if made_by else None,
            version=self.checker.version,
        )

    def full_report(self) -> Report:
        return self.in_full(self.report())

    def in_full(self, report: Report) -> Report:
        """With what a fresh resume need not know: the upcoming changes, and what is unchecked."""
        record = self.record
        sources = record.sources() if record else ()
        since = _distinct(change for source in sources for change in self._all_since(source))
        told = {(change.node, change.name) for change in report.changes}
        ran = {shown(path) for (path, _), use in self._counted() if use.flags & UseFlag.FINISHED}
        upcoming = Changes(c for c in since if (c.node, c.name) not in told and c.node not in ran)
        notes = (
            f"{shown(path)}: {note}"
            for path, node in self.current.prints.nodes.items()
            for part in (node.body, node.routes, node.ambient)
            for note in part.unchecked
        )
        return replace(report, upcoming=upcoming, unchecked=tuple(dict.fromkeys(notes)))

    def snapshot(self, digest: bytes) -> Snapshot | None:
        """None where it cannot be compared: made by another algorithm, or under another key."""
        if not digest:
            return NO_AMBIENT
        known = self.current.by_digest().get(digest) or self.checker.stored.get(digest)
        if known is None:
            try:
                data = captures.load(self.tx, self.store.codec, digest)
                if data is None:
                    raise captures.DamagedPrints("its fingerprints are missing")
            except (StorageError, captures.DamagedPrints) as error:
                if isinstance(error, captures.DamagedPrints) and not self.passes_damage:
                    raise
                self.fingerprinted = False
                return None
            known = Snapshot.decode(data)
            self.checker.stored.put(digest, known, len(data))
        if known.algorithm != ALGORITHM:
            self.fingerprinted = False
            return None
        return known

    def differences(self, path: str, source: Source, with_routes: bool) -> Iterator[Change]:
        """How a node differs from what it was under `source`."""
        if source == self.current.source:
            return
        old, ambient = self.snapshot(source.graph), self.snapshot(source.ambient)
        if old is None or ambient is None or path not in old.bodies:
            return
        if not (node := self.current.prints.nodes.get(path)):
            name = shown(path).rpartition("/")[2]
            yield Change(shown(path), "removed", name, None, "is gone or renamed")
            return
        pairs = [
            (old.bodies[path], node.body),
            (ambient.bodies.get(path, Fingerprint()), node.ambient),
            *([(old.routes[path], node.routes)] if with_routes else []),
        ]
        for before, after in pairs:
            if before.digest != after.digest:
                found = self.checker.fingerprinter.compare(before, after, node.declaration)
                changes = (Change(shown(path), *difference) for difference in found)
                yield from (change for change in changes if not self._was_unseen(change))

    def _was_unseen(self, change: Change) -> bool:
        is_new_context = change.kind == "context" and change.before is None
        return is_new_context and bool(self.record and self.record.marks & RunFlag.CONTEXT_UNSEEN)

    def rehomed(self) -> Record:
        """The record to go on with: unchanged nodes are filed under the graph at hand."""
        now, now_ambient = self.current.source, self.current.ambient
        if self.record is None:
            return Record(now)
        if self.record.sources() == [now]:
            return self.record

        def home(path: str, source: Source) -> tuple[str, Source]:
            old, ambient = self.snapshot(source.graph), self.snapshot(source.ambient)
            if old is None or ambient is None:
                return path, now
            # A context value that this call leaves out must stay on record for the next.
            then, given = (one.bodies.get(path, Fingerprint()) for one in (ambient, now_ambient))
            is_all_given = {*then.parts} <= {*given.parts}
            unchanged = is_all_given and not any(self.differences(path, source, True))
            return path, now if unchanged else source

        return replace(self.record.moved(home), source=now)

    def of_state(self) -> Iterator[Change]:
        record, current = self.record, self.current
        suspects = record and {name for name, shape in record.classes if class_shape(name) != shape}
        if record and not suspects and record.source.graph == current.source.graph:
            return
        for stored, own in [(self.head, record), *self.subgraphs]:
            prefix = (
                "" if stored is self.head else own.level if own else namespace_prefix(stored.row.ns)
            )
            if prefix is None or not (level := current.prints.levels.get(prefix)):
                continue
            state = StateCheck(self.tx, self.store, stored, prefix, self.with_pending)
            old = self.snapshot(own.source.graph) if own else None
            yield from state.nodes(level.graph)
            compare = self.checker.fingerprinter.compare
            yield from state.keys(level, old.keys.get(prefix) if old else None, compare)
            if suspects is None or suspects:
                yield from state.classes(suspects)
            self.read_values |= state.read_values

    @cached_property
    def subgraphs(self) -> list[tuple[Stored, Record | None]]:
        live = live_subgraphs(self.tx, self.store, self.head) if self.with_pending else []
        return [(stored, record_in(stored.row.record)) for stored in live]

    def _counted(self) -> Iterator[tuple[tuple[str, Source], Use]]:
        wanted = (
            UseFlag.RECENT | UseFlag.PENDING | UseFlag.HELD | UseFlag.INVALID
            if self.checker.scope == "since_answer"
            else -1
        )
        uses = self.record.uses.items() if self.record else ()
        return ((key, use) for key, use in uses if use.flags & wanted)

    def _of_uses(self) -> Iterator[Change]:
        for (path, source), use in sorted(self._counted(), key=lambda item: item[1].step):
            finished = bool(use.flags & UseFlag.FINISHED)
            if use.flags & UseFlag.INVALID:
                said = "was invalidated"
                yield Change(shown(path), "invalidated", "result", None, said, use.step, finished)
            for change in self.differences(
                path, source, finished or bool(use.flags & UseFlag.ROUTING)
            ):
                yield replace(change, step=use.step, finished=finished)

    def _all_since(self, source: Source) -> Iterator[Change]:
        if source != self.current.source and (old := self.snapshot(source.graph)):
            for path in old.bodies:
                yield from self.differences(path, source, with_routes=True)
            for path in self.current.prints.nodes:
                if path not in old.bodies:
                    yield Change(shown(path), "added", shown(path), None, "is new")

    def _comes_with_release(self, change: Change) -> bool:
        """What a declared callable returns can go back and forth under one release."""
        is_read_each_run = callable(self.current.declared(change.node, "config"))
        return not (change.kind == "declared" and is_read_each_run and change.name != "version")

    def _is_older_than(self, sources: list[Source]) -> bool:
        own = self.current.source.graph
        seen = captures.first_seen(self.tx, [own, *(source.graph for source in sources)])
        return own in seen and any(at > seen[own] for at in seen.values())


def _distinct(changes: Iterator[Change]) -> Changes:
    first: dict[tuple[Any, ...], Change] = {}
    for change in changes:
        first.setdefault(
            (change.node, change.kind, change.name, change.before, change.after), change
        )
    return Changes(first.values())
