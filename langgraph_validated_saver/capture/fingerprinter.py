"""Fingerprint graphs at the start of each run, doing as little as possible when nothing changed."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from .._langgraph import structure
from ..errors import UsageError
from .ambient import Ambient
from .caches import Recent
from .code.source import remember_loaded_sources
from .compare import compare
from .declared import read_declared
from .ignore import names_of
from .model import Declaration, Difference, Fingerprint, GraphPrint, Level, NodePrint
from .survey import Entry, Settings, Survey
from .values.walk import Trace

# One lock for all, since analyses and sources are shared. The work is bound by the GIL anyway.
_lock = threading.RLock()


def _unlock_in_child() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)


class _Known:
    """A survey, with the prints that runs have made from it."""

    def __init__(self, survey: Survey, earlier: _Known | None) -> None:
        self.survey = survey
        entries = survey.entries.items()
        self.readers = [(path, entry) for path, entry in entries if entry.readers]
        self.askers = [(path, entry) for path, entry in entries if entry.needs]
        self.words = frozenset[str]().union(
            *(entry.needs.keys for _, entry in self.askers if entry.needs)
        )
        # Each entry also holds the objects whose ids are in its key.
        self.ambients: Recent[Hashable, tuple[dict[str, Trace], object]] = Recent(64)
        self.latest_ambient: Recent[Hashable, tuple[dict[str, Trace], object]] = Recent(1)
        self.prints: Recent[Hashable, tuple[GraphPrint, object]] = Recent(64)
        self.last: GraphPrint | None = earlier.last if earlier else None


class Fingerprinter:
    """Makes and compares fingerprints under one saver's settings. Safe to share between threads."""

    def __init__(
        self,
        nodes: Mapping[str, Declaration] | None = None,
        ignore: Iterable[str] = (),
        packages: Iterable[str] = (),
    ) -> None:
        self._settings = Settings(
            _checked(nodes), names_of("ignore", ignore), names_of("packages", packages)
        )
        self._fingerprints: Recent[Fingerprint, Fingerprint] = Recent(4096)
        with _lock:
            remember_loaded_sources()

    @property
    def ignore(self) -> tuple[str, ...]:
        """The saver's own `ignore=` patterns."""
        return self._settings.ignore

    def graph(
        self,
        graph: Any,
        *,
        context: Any = None,
        configurable: Mapping[str, Any] | None = None,
        prefix: str = "",
    ) -> GraphPrint:
        """The graph's fingerprints now. While nothing changes, it is the same object."""
        if not structure.is_graph(graph):
            raise UsageError(
                f"Expected a compiled graph, not {type(graph).__name__}. "
                "Pass what builder.compile(…) or @entrypoint returns."
            )
        with _lock:
            known = self._known(graph, prefix)
        # The user's callables may be slow, or may themselves run a graph.
        declared = {
            path: [read_declared(*reader, entry.ignore) for reader in entry.readers]
            for path, entry in known.readers
        }
        with _lock:
            bodies = {
                path: self._intern(_joined(entry.print.body, declared[path]))
                for path, entry in known.readers
            }
            ambients = self._ambients(known, context, configurable) if known.askers else {}
            key = id(graph), *map(id, bodies.values()), *map(id, ambients.values())
            found = known.prints.get(key)
            if found is None:
                made = self._assemble(known, graph, bodies, ambients)
                found = known.prints.put(key, (made, (bodies, ambients)))
            known.last = found[0]
            return found[0]

    def compare(
        self, before: Fingerprint, after: Fingerprint, declaration: Declaration
    ) -> list[Difference]:
        """The differences that matter. None means fresh, even if the digests differ."""
        return compare(before, after, self._settings.ignore + declaration.ignore)

    def _known(self, graph: Any, prefix: str) -> _Known:
        memo = structure.memo_of(graph)
        mine = weakref.ref(self), prefix
        # `with_config` copies share their nodes, and so a survey. A repair's copy has other nodes.
        held: list[_Known] = memo.get(mine, [])
        earlier = None
        for known in held:
            root = known.survey.levels[""].graph
            if root is graph or (
                root.nodes == graph.nodes and root.channels.keys() == graph.channels.keys()
            ):
                if known.survey.watch.holds():
                    return known
                earlier = known
        survey = Survey(graph, prefix, self._settings, earlier.survey if earlier else None)
        known = _Known(survey, earlier)
        for stale in [key for key in memo if key[0]() is None]:
            del memo[stale]
        memo[mine] = [*(other for other in held if other is not earlier), known][-3:]
        return known

    def _ambients(
        self, known: _Known, context: Any, configurable: Mapping[str, Any] | None
    ) -> dict[str, Fingerprint]:
        key, objects = Ambient(context, configurable, None).key(known.words)
        # A request's objects, such as its database session, are let go of at the next request.
        cache = known.latest_ambient if objects else known.ambients
        traces, _ = cache.get(key) or ({}, None)
        if not traces or not all(trace.watch.holds() for trace in traces.values()):
            traces = {}
            writes, packages = known.survey.ambient_writes, known.survey.packages
            for path, entry in known.askers:
                assert entry.needs is not None
                ambient = Ambient(context, configurable, entry.context_schema)
                traces[path] = trace = ambient.trace(entry.needs, writes, packages)
                trace.fingerprint = self._intern(trace.fingerprint)
            cache.put(key, (traces, objects))
        return {path: trace.fingerprint for path, trace in traces.items()}

    def _assemble(
        self,
        known: _Known,
        graph: Any,
        bodies: Mapping[str, Fingerprint],
        ambients: Mapping[str, Fingerprint],
    ) -> GraphPrint:
        last = known.last or GraphPrint()

        def node(path: str, entry: Entry) -> NodePrint:
            made = replace(
                entry.print,
                body=bodies.get(path) or self._intern(entry.print.body),
                routes=self._intern(entry.print.routes),
                ambient=ambients.get(path) or self._intern(entry.print.ambient),
            )
            before = last.nodes.get(path)
            return before if before is not None and _is_same(before, made) else made

        nodes = {path: node(path, entry) for path, entry in known.survey.entries.items()}
        levels = {
            prefix: Level(
                level.graph if prefix else graph,
                {k: p._replace(reducer=self._intern(p.reducer)) for k, p in level.keys.items()},
            )
            for prefix, level in known.survey.levels.items()
        }
        same_nodes = nodes.keys() == last.nodes.keys() and all(
            last.nodes[k] is n for k, n in nodes.items()
        )
        return last if same_nodes and levels == last.levels else GraphPrint(nodes, levels)

    def _intern(self, fingerprint: Fingerprint) -> Fingerprint:
        return self._fingerprints.get(fingerprint) or self._fingerprints.put(
            fingerprint, fingerprint
        )


def _is_same(first: NodePrint, second: NodePrint) -> bool:
    # A declaration is compared field by field, by identity: its config can be any object.
    pairs = zip(vars(first.declaration).values(), vars(second.declaration).values(), strict=True)
    same_declaration = all(a is b or (type(a) is tuple and a == b) for a, b in pairs)
    return same_declaration and replace(first, declaration=second.declaration) == second


def _joined(body: Fingerprint, declared: list[Fingerprint]) -> Fingerprint:
    return Fingerprint(
        body.parts + tuple(part for found in declared for part in found.parts),
        body.unchecked + tuple(note for found in declared for note in found.unchecked),
    )


def _checked(nodes: Mapping[str, Declaration] | None) -> dict[str, Declaration]:
    example = 'as in nodes={"planner": declare(version=2)}'
    if nodes is not None and not isinstance(nodes, Mapping):
        raise UsageError(f"nodes= takes a mapping, {example}, not {type(nodes).__name__}.")
    for path, declaration in (nodes or {}).items():
        if not isinstance(path, str) or not isinstance(declaration, Declaration):
            raise UsageError(
                f"nodes= maps node names to what declare(…) returns, {example}, "
                f"but maps {path!r:.80} to a {type(declaration).__name__}."
            )
    return dict(nodes or {})
