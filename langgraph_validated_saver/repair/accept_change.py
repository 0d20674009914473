"""Accepting a change once for all threads, and listing and revoking such decisions."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from .. import telemetry
from ..errors import StorageError, UsageError
from ..storage import accepted_changes, captures, encryption, reading
from ..storage.backend import Transaction
from ..storage.events import to_datetime
from ..storage.frames import Damaged
from ..storage.store import Store
from ..validation import accepted
from ..validation.accepted import AcceptedChange, Equivalence, Forms, ValueChange
from ..validation.build_site import BuildSite
from ..validation.checker import Checker
from ..validation.differences import without_renames
from ..validation.evidence import Unreadable, load_capture
from ..validation.files import FileText, read_now
from ..validation.graph_identity import GraphIdentity, Relation, relation
from ..validation.labels import graph_label
from ..validation.node_changes import as_change, comparison_for
from ..validation.record import Record
from ..validation.report import UNSET, Change, distinct, printable
from ..validation.snapshots import CONTEXT_PREFIX, Current, NodeForm, Snapshot, is_under, shown
from .accept import decision_maker
from .release_migrations import combined_renames
from .renames import Renames

_NODES_NAMED = 50
_THREADS_SAMPLED = 16


def accept_change(
    store: Store,
    checker: Checker,
    graph: Any,
    nodes: Sequence[str],
    reason: str,
    by: str | None,
    formerly: Sequence[str] = (),
    dry_run: bool = False,
) -> AcceptedChange:
    """Record that this graph's form of the nodes is as good as each that the database knows."""
    who = decision_maker(reason, by)
    if not nodes:
        raise UsageError('Name the nodes whose change is harmless, such as nodes=["draft"].')
    current = checker.current(store, graph)
    known, now = store.read(
        lambda tx: (_read_known(tx, store, checker, current, formerly), tx.now())
    )
    proposal = Proposal(checker, current, known, tuple(dict.fromkeys(nodes)))
    equivalence, changes = proposal.build()
    decision = AcceptedChange(
        id=secrets.token_hex(6),
        graph=graph_label(graph),
        nodes=proposal.nodes,
        reason=reason,
        by=who,
        at=to_datetime(now),
        version=checker.version,
        changes=distinct(changes),
    )
    if not dry_run:
        body = accepted.encode(decision, equivalence)
        with telemetry.operation(
            "acceptance", nodes=list(nodes), change_id=decision.id, version=checker.version
        ):
            store.write(partial(_add, store=store, id_=decision.id, at=now, body=body))
    return decision


def _add(tx: Transaction, store: Store, id_: str, at: int, body: bytes) -> None:
    encryption.guard(tx, store)  # The body holds prompts and code.
    accepted_changes.add(tx, store.codec, id_, at, body)


def list_changes(store: Store, with_revoked: bool) -> list[AcceptedChange]:
    """The accepted changes, oldest first."""
    rows = store.read(lambda tx: accepted_changes.listed(tx, store.codec, with_revoked))
    return [accepted.decision_in(row) for row in rows]


def revoke_change(store: Store, change_id: Any) -> AcceptedChange:
    """Take an accepted change out of force. Doing so again changes nothing."""
    id_ = change_id.id if isinstance(change_id, AcceptedChange) else str(change_id).strip()

    def revoke(tx: Transaction) -> accepted_changes.AcceptedRow:
        if id_.isalnum():
            accepted_changes.revoke(tx, id_)
            if row := accepted_changes.find(tx, store.codec, id_):
                return row
        raise UsageError(
            f"No accepted change has the id {id_[:40]!r}. saver.accepted_changes() lists them."
        )

    decision = accepted.decision_in(store.write(revoke))
    telemetry.emit("acceptance", "revoked", nodes=list(decision.nodes), change_id=id_)
    return decision


@dataclass(frozen=True)
class Known:
    """What the database knows of a graph.

    Attributes:
        graphs: Its captures, one for each release whose threads are still stored.
        contexts: The captures of contexts that 0.1.0 stored, which alone hold their defaults.
        files: Each version of a file that nodes have read, with the nodes that were seen to.
    """

    graphs: list[Snapshot] = field(default_factory=list)
    contexts: list[Snapshot] = field(default_factory=list)
    files: dict[FileText, set[str]] = field(default_factory=dict)


def _read_known(
    tx: Transaction, store: Store, checker: Checker, current: Current, formerly: Sequence[str]
) -> Known:
    """Read the stored captures and a few threads of each, so that the cost is that of releases."""
    known = Known()
    for digest in captures.digests_before(tx, CONTEXT_PREFIX):
        found = load_capture(tx, store, checker, digest)
        if found is Unreadable.ENCRYPTED and not store.codec.encrypted:
            raise StorageError(
                f"{store.backend.location} is encrypted and the saver has no key, so it cannot "
                "read the earlier forms of these nodes. Nothing was changed. Pass the database's "
                "EncryptedSerializer as serde=."
            )
        if isinstance(found, FileText):
            known.files[found] = set(_readers(tx, store, found))
        elif isinstance(found, Snapshot) and not found.is_of_graph:
            known.contexts.append(found)
        elif isinstance(found, Snapshot):
            sites = map(BuildSite.decode, captures.build_sites(tx, digest, _THREADS_SAMPLED))
            identities = (GraphIdentity.of_capture(found, site) for site in sites)
            if any(relation(one, current, formerly) > Relation.IN_DOUBT for one in identities):
                known.graphs.append(found)
    return known


def _readers(tx: Transaction, store: Store, file: FileText) -> Iterator[str]:
    """The nodes that have read a file, in a few of the threads that use it."""
    for tk, head in captures.users(tx, file.version.digest, _THREADS_SAMPLED):
        with suppress(Damaged):
            row = reading.find_row(tx, store, tk, "", head)
            if row and row.record:
                uses = Record.decode(row.record).uses
                yield from (path for (path, _), use in uses.items() if file.version in use.files)


@dataclass(frozen=True)
class Proposal:
    """Works out what an accepted change for these nodes has to hold."""

    checker: Checker
    current: Current
    known: Known
    nodes: tuple[str, ...]

    def build(self) -> tuple[Equivalence, list[Change]]:
        """What to store, and the changes that it covers.

        Raises:
            UsageError: A name is unknown, or it cannot be told what the change is.
        """
        self._check_names()
        added = self._added()
        # A tool's form is part of its node's.
        owners = {name.rpartition("/")[0] for name in (*self.nodes, *added)}
        named = list(filter(self._is_named, self._paths))
        others = [path for path in self._paths if path in added or shown(path) in owners]
        forms = {path: self._forms(path) for path in (*named, *others)}
        changes = [c for path in forms for c in self._form_changes(path) if self._is_named(c.node)]
        values = set()
        for path in named:
            for value, change in (*self._default_changes(path), *self._file_changes(path)):
                values.add(value)
                if change:
                    changes.append(change)
        _check_started(changes)
        return Equivalence(self.nodes, forms, frozenset(values), added), changes

    def _check_names(self) -> None:
        graphs = [self.current.snapshot, *self.known.graphs]
        tools = {path for graph in graphs for path in graph.tool_paths}
        for name in self.nodes:
            if name in tools or any(is_under(path, name) for path in self._paths):
                continue
            nodes = [shown(path) for path in self.current.captures.nodes if "__" not in path]
            raise UsageError(
                f"The graph has no node {name!r:.200}, and the database knows of none that it had. "
                f"Nothing was changed. Its nodes are: {printable(', '.join(nodes[:_NODES_NAMED]))}."
            )

    # The nodes

    @cached_property
    def _old_forms(self) -> list[dict[str, NodeForm]]:
        """Each known graph's forms, by the paths that the saver's migrations give its nodes."""
        found = []
        for graph in self.known.graphs:
            pending = [m for m in self.checker.migrations if m.name not in graph.migrations]
            renames = Renames(combined_renames(pending, graph.paths(), self.current))
            found.append({renames.path(path): form for path, form in graph.forms.items()})
        return found

    @cached_property
    def _paths(self) -> list[str]:
        """Every path that the graph has or had."""
        forms = [self.current.snapshot.forms, *self._old_forms]
        return list(dict.fromkeys(path for one in forms for path in one))

    def _is_named(self, path: str) -> bool:
        return any(is_under(path, name) for name in self.nodes)

    def _added(self) -> frozenset[str]:
        """The nodes and tools that some known release lacks."""
        now, added = self.current.snapshot, set()
        for graph, forms in zip(self.known.graphs, self._old_forms, strict=True):
            added |= now.bodies.keys() - forms.keys()
            added |= set(now.tool_paths) - set(graph.tool_paths)
        return frozenset(added)

    def _forms(self, path: str) -> Forms:
        new = self.current.snapshot.form(path)
        old = {_identity(one.get(path)): one.get(path) for one in self._old_forms}
        old.pop(_identity(new), None)
        return Forms(new, tuple(old.values()))

    def _form_changes(self, path: str) -> Iterator[Change]:
        new, old_forms = self._forms(path)
        how = comparison_for(self.checker, self.current, path)
        for old in filter(None, old_forms):
            if new is None:
                yield Change(shown(path), "removed", shown(path), None, "is gone")
            else:
                found = without_renames(how.of_forms(old, new), self._new_names)
                yield from (as_change(path, difference) for difference in found)

    @cached_property
    def _new_names(self) -> dict[str, str]:
        """The last part of each path that a migration renames, and what that becomes."""
        pairs = (pair for one in self.checker.migrations for pair in (one.renames or {}).items())
        return {old.rpartition("/")[2]: new.rpartition("/")[2] for old, new in pairs}

    # What they read

    def _default_changes(self, path: str) -> Iterator[tuple[ValueChange, Change]]:
        how = comparison_for(self.checker, self.current, path)
        pairs = [(one.body(path), self.current.ambient.body(path)) for one in self.known.contexts]
        if new := self.current.snapshot.defaults.get(path):
            pairs += [(g.defaults[path], new) for g in self.known.graphs if path in g.defaults]
        for before, after in pairs:
            for found in how.of_captures(before, after):
                value = ValueChange(path, found.name, found.before, found.after)
                yield value, as_change(path, found)

    def _file_changes(self, path: str) -> Iterator[tuple[ValueChange, Change | None]]:
        """Only a thread knows which files a node has read, so each changed file is covered.

        One that other nodes alone were seen to read is not shown as a change.
        """
        if path not in self.current.captures.nodes:
            return
        for old, readers in self.known.files.items():
            new = self._files_now[old.name]
            if old.version == new.version:
                continue
            value = ValueChange(path, old.name, old.version.digest.hex(), new.version.digest.hex())
            if readers and path not in readers:
                yield value, None
            else:
                yield value, old.change_to(new.like(old), shown(path))

    @cached_property
    def _files_now(self) -> dict[str, FileText]:
        return {name: read_now(self.current, name) for name in {f.name for f in self.known.files}}


def _check_started(changes: list[Change]) -> None:
    for change in changes:
        if change.kind == UNSET:
            raise UsageError(
                f"{printable(change.name)} is not set until the app has started, so the form of "
                f"{printable(change.node)} is not known. Nothing was changed. Pass the graph of an "
                "app that has started, or give the command a function that starts it."
            )


def _identity(form: NodeForm | None) -> tuple[str, str] | None:
    if form is None:
        return None
    return form.body.digest, form.routes.digest
