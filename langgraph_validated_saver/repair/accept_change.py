"""Accepting a change once for all threads, and listing and revoking such decisions."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from .. import telemetry
from ..errors import StorageError, UsageError
from ..storage import accepted_changes, captures, encryption
from ..storage.backend import Transaction
from ..storage.events import to_datetime
from ..storage.store import Store
from ..validation import accepted
from ..validation.accepted import AcceptedChange, Equivalence, Forms, ValueChange
from ..validation.build_site import BuildSite
from ..validation.checker import Checker
from ..validation.evidence import Unreadable, load_capture
from ..validation.files import FileText, read_now
from ..validation.graph_identity import GraphIdentity, Relation, relation
from ..validation.labels import graph_label
from ..validation.report import Change, distinct, printable
from ..validation.snapshots import CONTEXT_PREFIX, Current, NodeForm, Snapshot, is_under, shown
from ..validation.start_up import unset_among
from ..validation.verdict import as_change, comparison_for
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
    proposal.check_names()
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
        files: The versions of the files that nodes have read.
    """

    graphs: list[Snapshot]
    contexts: list[Snapshot]
    files: list[FileText]


def _read_known(
    tx: Transaction, store: Store, checker: Checker, current: Current, formerly: Sequence[str]
) -> Known:
    """Reads no thread, but for a few rows for each capture, which say where its graph was built."""
    known = Known([], [], [])
    for digest in captures.digests_before(tx, CONTEXT_PREFIX):
        found = load_capture(tx, store, checker, digest)
        if found is Unreadable.ENCRYPTED and not store.codec.encrypted:
            raise StorageError(
                f"{store.backend.location} is encrypted and the saver has no key, so it cannot "
                "read the earlier forms of these nodes. Nothing was changed. Pass the database's "
                "EncryptedSerializer as serde=."
            )
        if isinstance(found, FileText):
            known.files.append(found)
        elif isinstance(found, Snapshot) and not found.is_of_graph:
            known.contexts.append(found)
        elif isinstance(found, Snapshot):
            sites = map(BuildSite.decode, captures.build_sites(tx, digest, _THREADS_SAMPLED))
            identities = (GraphIdentity.of_capture(found, site) for site in sites)
            if any(relation(one, current, formerly) > Relation.IN_DOUBT for one in identities):
                known.graphs.append(found)
    return known


@dataclass(frozen=True)
class Proposal:
    """Works out what an accepted change for these nodes has to hold."""

    checker: Checker
    current: Current
    known: Known
    nodes: tuple[str, ...]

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

    def check_names(self) -> None:
        """Raise `UsageError` for a name that is no node, tool or reducer, now or earlier."""
        for name in self.nodes:
            if any(is_under(path, name) for path in self._paths) or self._is_tool(name):
                continue
            nodes = [shown(path) for path in self.current.prints.nodes if "__" not in path]
            raise UsageError(
                f"The graph has no node {name!r:.200}, and the database knows of none that it had. "
                f"Nothing was changed. Its nodes are: {printable(', '.join(nodes[:_NODES_NAMED]))}."
            )

    def _is_tool(self, name: str) -> bool:
        owner, _, tool = name.rpartition("/")
        for path, node in self.current.prints.nodes.items():
            if shown(path) == owner:
                return tool in node.tools or any(c.node == name for c in self._of_forms(path)[1])
        return False

    def build(self) -> tuple[Equivalence, list[Change]]:
        """What to store, and the changes that it covers."""
        forms: dict[str, Forms] = {}
        values: set[ValueChange] = set()
        changes: list[Change] = []
        owners = {name.rpartition("/")[0] for name in self.nodes}
        for path in self._paths:
            if not self._is_named(path) and shown(path) not in owners:
                continue
            forms[path], found = self._of_forms(path)
            changes += [change for change in found if self._is_named(change.node)]
            if not self._is_named(path):
                continue
            for value, change in self._of_defaults(path):
                values.add(value)
                changes.append(change)
            for old, new in self._changed_files if path in self.current.prints.nodes else ():
                digests = old.version.digest.hex(), new.version.digest.hex()
                values.add(ValueChange(path, old.name, *digests))
        # Which nodes read a file is known only to their threads.
        changes += [old.change_to(new, ", ".join(self.nodes)) for old, new in self._changed_files]
        if unset := unset_among(changes, self.current.prints.folders):
            raise UsageError(
                f"{printable(unset[0].name)} is not set until the app has started, so the form "
                f"of {printable(unset[0].node)} is not known. Nothing was changed. Pass the graph "
                "of an app that has started, or give the command a function that starts it."
            )
        return Equivalence(self.nodes, forms, frozenset(values)), changes

    def _is_named(self, path: str) -> bool:
        return any(is_under(path, name) for name in self.nodes)

    def _of_forms(self, path: str) -> tuple[Forms, list[Change]]:
        new = self.current.snapshot.form(path)
        distinct_forms = {_identity(one.get(path)): one.get(path) for one in self._old_forms}
        distinct_forms.pop(_identity(new), None)
        how = comparison_for(self.checker, self.current, path)
        changes = []
        for old in distinct_forms.values():
            if old and new:
                changes += [as_change(path, found) for found in how.of_forms(old, new)]
            elif old:
                changes.append(Change(shown(path), "removed", shown(path), None, "is gone"))
        return Forms(new, tuple(distinct_forms.values())), changes

    def _of_defaults(self, path: str) -> Iterator[tuple[ValueChange, Change]]:
        how = comparison_for(self.checker, self.current, path)
        new = self.current.snapshot.defaults.get(path)
        pairs = [(one.defaults[path], new) for one in self.known.graphs if path in one.defaults]
        pairs += [(one.body(path), self.current.ambient.body(path)) for one in self.known.contexts]
        for before, after in pairs:
            for found in how.of_captures(before, after) if after else ():
                yield (
                    ValueChange(path, found.name, found.before, found.after),
                    as_change(path, found),
                )

    @cached_property
    def _changed_files(self) -> list[tuple[FileText, FileText]]:
        now = {name: read_now(self.current, name) for name in {f.name for f in self.known.files}}
        pairs = ((old, now[old.name]) for old in self.known.files)
        return [(old, new) for old, new in pairs if old.version != new.version]


def _identity(form: NodeForm | None) -> tuple[str, str] | None:
    return (form.body.digest, form.routes.digest) if form else None
