"""A saver's settings for validation, and what it remembers between checks."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ..capture import Capturer, OnStale
from ..storage.store import Cache, Store
from .migrations import Migration
from .report import Report
from .snapshots import NO_AMBIENT, Current, Snapshot, Source, snapshots_of

Scope = Literal["ran", "since_answer", "graph"]
_CACHE_BYTES = 64 * 2**20
_MILDEST_FIRST: tuple[OnStale, ...] = ("ignore", "warn", "rerun", "raise")


@dataclass(frozen=True)
class Checker:
    """A saver's settings for validation, with its caches.

    Attributes:
        capturer: Captures graphs under the saver's `nodes=`, `ignore=` and `packages=`.
        scope, on_stale, version, migrations: The saver's arguments.
        stored: Decoded captures and accepted changes, by key. Neither ever changes.
    """

    capturer: Capturer
    scope: Scope
    on_stale: OnStale
    version: str | None
    migrations: tuple[Migration, ...] = ()
    stored: Cache[Any] = field(default_factory=lambda: Cache(_CACHE_BYTES))
    # By the id of a live capture, for as long as that lives.
    _stored_forms: dict[int, tuple[Snapshot, Snapshot]] = field(default_factory=dict)

    @property
    def migration_names(self) -> tuple[str, ...]:
        """What a new thread's record lists, since it needs none of them."""
        return tuple(migration.name for migration in self.migrations)

    def current(
        self,
        store: Store,
        graph: Any,
        context: Any = None,
        configurable: Mapping[str, Any] | None = None,
        prefix: str = "",
    ) -> Current:
        """Capture a graph as it is now. `prefix` is for a subgraph that was built inside a node."""
        live = self.capturer.graph(graph, context=context, configurable=configurable, prefix=prefix)
        forms = self._stored_forms.get(id(live))
        if forms is None:
            converts = {one.name: one.migrate is not None for one in self.migrations}
            forms = self._stored_forms[id(live)] = snapshots_of(live, self.version, converts)
            weakref.finalize(live, self._stored_forms.pop, id(live), None).atexit = False
        of_graph, of_context = forms
        encrypted = store.codec.encrypted
        context_key = b"" if of_context is NO_AMBIENT else of_context.digest(encrypted)
        return Current(live, of_graph, of_context, Source(of_graph.digest(encrypted), context_key))

    def action(self, current: Current, report: Report) -> OnStale:
        """The strictest `on_stale` that the changed nodes, or else the saver, ask for."""
        asked = (current.declared(c.node, "on_stale") or self.on_stale for c in report.changes)
        strictest: OnStale = max(asked, key=_MILDEST_FIRST.index, default="ignore")
        return strictest
