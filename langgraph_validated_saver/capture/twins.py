"""Let the nodes of a graph that is built for each request share one walk."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

from cachetools import LRUCache

from .outline import Outline
from .values.walk import Finding, Walked
from .values.watch import Watch

# Nothing watches a twin's own objects. So its walk is looked up anew at each run.
_UNWATCHED = Watch()
_UNWATCHED.same("never the same", object)


class _Kept(NamedTuple):
    """A walk, with the objects that it was made from."""

    outline: Outline
    # Keeps alive the objects whose ids are in the key.
    held: Any
    walked: Walked

    def for_twin(self, twin: Outline) -> Walked:
        """The walk as if it had been made from the twin's objects."""
        twins = dict(zip(map(id, self.outline.opened), twin.opened, strict=True))

        def carried(finding: Finding) -> Finding:
            return (id(twins[finding[0]]), *finding[1:]) if finding[0] in twins else finding

        walked = self.walked
        subgraphs = [twins.get(id(graph), graph) for graph in walked.reach.subgraphs]
        return replace(
            walked,
            reach=replace(walked.reach, subgraphs=subgraphs),
            watch=_UNWATCHED,
            findings=set(map(carried, walked.findings)),
            affirmed=set(map(carried, walked.affirmed)),
            denied=set(map(carried, walked.denied)),
        )


class Twins:
    """Keeps a walk only once its node has recurred, so what belongs to one request is let go."""

    def __init__(self) -> None:
        self._seen: LRUCache[int, tuple[object, list[weakref.ref[Any]]]] = LRUCache(1024)
        self._kept: LRUCache[Hashable, _Kept] = LRUCache(128)

    def find(self, use: Hashable, outline: Outline) -> Walked | None:
        """An earlier twin's walk, if there is one and the globals that it read are unchanged."""
        kept = self._kept.get((use, outline.key))
        return kept.for_twin(outline) if kept and kept.walked.watch.holds() else None

    def offer(
        self, use: Hashable, outline: Outline, held: Any, walked: Walked, graph: object
    ) -> None:
        """`held` keeps alive the objects whose ids are in `use`. `graph` stands for the graph."""
        key = use, outline.key
        first, references = self._seen.get(hash(key)) or (graph, [])
        # An id is given out again once its object has gone.
        if first is not graph and all(reference() is not None for reference in references):
            self._kept[key] = _Kept(outline, held, walked)
            return
        pinned = [value for value in outline.pinned if _takes_weak_reference(value)]
        self._seen[hash(key)] = graph, [*map(weakref.ref, pinned)]


def _takes_weak_reference(value: object) -> bool:
    return bool(vars(type)["__weakrefoffset__"].__get__(type(value)))
