"""Let the nodes of a graph that is built for each request share one walk."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from cachetools import LRUCache

from .outline import Outline
from .values.walk import Finding, Walked
from .values.watch import Watch


class _Kept:
    """A walk, with the findings that are about its node's own objects set apart."""

    def __init__(self, outline: Outline, held: Any, walked: Walked) -> None:
        self._outline, self._held, self.walked = outline, held, walked
        self._numbers = {id(value): number for number, value in enumerate(outline.opened)}
        self._own_denied = [finding for finding in walked.denied if finding[0] in self._numbers]
        self._other_denied = walked.denied.difference(self._own_denied)

    def for_twin(self, twin: Outline) -> Walked:
        def carried(finding: Finding) -> Finding:
            number = self._numbers.get(finding[0])
            return finding if number is None else (id(twin.opened[number]), *finding[1:])

        return replace(
            self.walked,
            watch=Watch(self.walked.watch, twin.watch),
            findings=self.walked.findings.union(map(carried, self.walked.findings)),
            affirmed=set(map(carried, self.walked.affirmed)),
            denied=self._other_denied.union(map(carried, self._own_denied)),
        )


class Twins:
    """Keeps a walk only once its node has recurred, so what belongs to one request is let go."""

    def __init__(self) -> None:
        self._seen: LRUCache[int, tuple[object, list[weakref.ref[Any]]]] = LRUCache(1024)
        self._kept: LRUCache[Hashable, _Kept] = LRUCache(128)

    def find(self, use: Hashable, outline: Outline) -> Walked | None:
        """An earlier twin's walk, as if it had been made from these objects just now."""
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
        pinned = [value for value in outline.pinned if type(value) is not object]
        if all(map(_takes_weak_reference, pinned)):
            self._seen[hash(key)] = graph, [*map(weakref.ref, pinned)]


def _takes_weak_reference(value: object) -> bool:
    return bool(vars(type)["__weakrefoffset__"].__get__(type(value)))
