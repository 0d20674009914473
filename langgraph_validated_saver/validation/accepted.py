"""Accepted changes: one decision that a release's form of some nodes is as good as earlier forms.

An accepted change holds copies of the forms that it relates, so it depends on no thread, and covers
threads that are made after it. Threads are not rewritten, so revoking it takes effect at once.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from ..capture import ALGORITHM, Capture
from ..errors import StorageError
from ..storage import accepted_changes
from ..storage.backend import Transaction
from ..storage.events import to_datetime
from ..storage.frames import Damaged
from ..storage.store import Cache, Store
from .differences import Comparison
from .report import Change, Changes, describe, printable
from .snapshots import NodeForm, is_under


@dataclass(frozen=True)
class AcceptedChange:
    """A decision, made with `saver.accept_change`, that a change leaves earlier results good.

    Attributes:
        id: What `saver.revoke_change` takes.
        graph: The graph's name, or for one without a name where it was built.
        nodes: The nodes that were named.
        reason: Why the results still hold.
        by: Who decided.
        at: When, in UTC.
        version: The `version=` of the saver that it was made with.
        changes: How the nodes differed from the forms that the database knew.
        revoked_at: When it was revoked, if it has been.
    """

    id: str
    graph: str
    nodes: tuple[str, ...]
    reason: str
    by: str
    at: datetime
    version: str | None
    changes: Changes
    revoked_at: datetime | None = None

    def to_dict(self) -> dict[str, Any]:
        """The same as data for JSON."""
        return {
            **vars(self),
            "nodes": list(self.nodes),
            "at": self.at.isoformat(),
            "changes": [change.to_dict() for change in self.changes],
            "revoked_at": self.revoked_at.isoformat() if self.revoked_at else None,
        }

    def __str__(self) -> str:
        state = "revoked" if self.revoked_at else "accepted"
        heading = f"{self.id}: {', '.join(self.nodes)} of {self.graph}, {state}"
        decision = f"{self.at:%Y-%m-%d %H:%M} UTC, by {self.by}: {self.reason}"
        return "\n".join([printable(heading), f"  {printable(decision)}", *describe(self.changes)])


class Forms(NamedTuple):
    """A node's form in the accepted release, and its earlier forms. None is a missing node."""

    new: NodeForm | None
    old: tuple[NodeForm | None, ...]


class ValueChange(NamedTuple):
    """A file's digest, or a default of the context's class, before and after."""

    path: str
    name: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Equivalence:
    """What one accepted change says is interchangeable. It holds in both directions.

    Attributes:
        nodes: The nodes and tools that were named.
        forms: By the node's path.
        values: The changes that are not part of a node's form.
        added: The nodes and tools that are new in the accepted release. Only a changed node can
            lead to one, so its results stand after a rollback if those of that node do.
    """

    nodes: tuple[str, ...]
    forms: Mapping[str, Forms] = field(default_factory=dict)
    values: frozenset[ValueChange] = frozenset()
    added: frozenset[str] = frozenset()

    def covers_form(
        self, path: str, tool: str, then: NodeForm | None, now: NodeForm | None, how: Comparison
    ) -> bool:
        """Whether it relates these two forms of a node, or of one of its tools."""
        name = path
        if tool:
            name += f"/{tool}"
        if any(is_under(name, node) for node in self.nodes):
            is_made = self.is_undone(path, tool, now, then, how)
            return is_made or self.is_undone(path, tool, then, now, how)
        return name in self.added and self.is_undone(path, tool, then, now, how)

    def is_undone(
        self, path: str, tool: str, then: NodeForm | None, now: NodeForm | None, how: Comparison
    ) -> bool:
        """Whether `then` is the accepted form and `now` an earlier one, as after a rollback."""
        forms = self.forms.get(path)
        if forms is None or not how.is_same(forms.new, then, tool):
            return False
        return any(how.is_same(old, now, tool) for old in forms.old)

    def covers_value(self, path: str, name: str, then: str | None, now: str | None) -> bool:
        """Whether it relates these two values of a node's file or default."""
        pairs = {ValueChange(path, name, then, now), ValueChange(path, name, now, then)}
        return then != now and not pairs.isdisjoint(self.values)


def encode(decision: AcceptedChange, equivalence: Equivalence) -> bytes:
    """The body of an accepted change's row."""
    forms = {
        path: [_form_to_json(form) for form in (own.new, *own.old)]
        for path, own in equivalence.forms.items()
    }
    fields = {
        "graph": decision.graph,
        "reason": decision.reason,
        "by": decision.by,
        "version": decision.version,
        "changes": [change.to_dict() for change in decision.changes],
        "nodes": equivalence.nodes,
        "forms": forms,
        "values": list(equivalence.values),
        "added": sorted(equivalence.added),
    }
    return json.dumps(fields).encode()


def decision_in(row: accepted_changes.AcceptedRow) -> AcceptedChange:
    """The part of a row that people read."""
    fields = json.loads(row.body)
    return AcceptedChange(
        id=row.id,
        graph=fields["graph"],
        nodes=tuple(fields["nodes"]),
        reason=fields["reason"],
        by=fields["by"],
        at=to_datetime(row.created_at),
        version=fields["version"],
        changes=Changes(Change(**change) for change in fields["changes"]),
        revoked_at=None if row.revoked_at is None else to_datetime(row.revoked_at),
    )


def in_force(tx: Transaction, store: Store, cache: Cache[Any]) -> tuple[Equivalence, ...]:
    """Those that have not been revoked. One that cannot be read accepts nothing."""
    found = []
    for id_ in accepted_changes.ids_in_force(tx):
        equivalence = cache.get(id_)
        if equivalence is None:
            try:
                row = accepted_changes.find(tx, store.codec, id_)
                if row is None:
                    continue
                equivalence = _equivalence_in(row.body)
            except (Damaged, StorageError):
                continue
            cache.put(id_, equivalence, len(row.body))
        found.append(equivalence)
    return tuple(found)


def _equivalence_in(body: bytes) -> Equivalence:
    fields = json.loads(body)
    forms = {}
    for path, stored in fields["forms"].items():
        if all(form is None or form[2] <= ALGORITHM for form in stored):
            new, *old = map(_form_from_json, stored)
            forms[path] = Forms(new, tuple(old))
    values = frozenset(ValueChange(*value) for value in fields["values"])
    return Equivalence(tuple(fields["nodes"]), forms, values, frozenset(fields["added"]))


def _form_to_json(form: NodeForm | None) -> Any:
    return None if form is None else [form.body.to_json(), form.routes.to_json(), form.algorithm]


def _form_from_json(stored: Any) -> NodeForm | None:
    if stored is None:
        return None
    body, routes, algorithm = stored
    return NodeForm(Capture.from_json(body), Capture.from_json(routes), algorithm)
