"""Let the nodes of a graph that is built for each request share one walk."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from .caches import Recent
from .outline import Outline
from .values.walk import Fact, Trace
from .values.watch import Watch


class _Kept:
    """A walk, with the facts that are about its node's own objects set apart."""

    def __init__(self, outline: Outline, held: Any, trace: Trace) -> None:
        self._outline, self._held, self.trace = outline, held, trace
        self._numbers = {id(value): number for number, value in enumerate(outline.opened)}
        self._own_denied = [fact for fact in trace.denied if fact[0] in self._numbers]
        self._other_denied = trace.denied.difference(self._own_denied)

    def for_twin(self, twin: Outline) -> Trace:
        def carried(fact: Fact) -> Fact:
            number = self._numbers.get(fact[0])
            return fact if number is None else (id(twin.opened[number]), *fact[1:])

        return replace(
            self.trace,
            watch=Watch(self.trace.watch, twin.watch),
            facts=self.trace.facts.union(map(carried, self.trace.facts)),
            affirmed=set(map(carried, self.trace.affirmed)),
            denied=self._other_denied.union(map(carried, self._own_denied)),
        )


class Twins:
    """Keeps a walk only once its node has recurred, so what belongs to one request is let go."""

    def __init__(self) -> None:
        self._seen: Recent[int, tuple[object, list[weakref.ref[Any]]]] = Recent(1024)
        self._kept: Recent[Hashable, _Kept] = Recent(128)

    def find(self, use: Hashable, outline: Outline) -> Trace | None:
        """An earlier twin's walk, as if it had been made from these objects just now."""
        kept = self._kept.get((use, outline.key))
        return kept.for_twin(outline) if kept and kept.trace.watch.holds() else None

    def offer(
        self, use: Hashable, outline: Outline, held: Any, trace: Trace, graph: object
    ) -> None:
        """`held` keeps alive the objects whose ids are in `use`. `graph` stands for the graph."""
        key = use, outline.key
        first, references = self._seen.get(hash(key)) or (graph, [])
        # An id is given out again once its object has gone.
        if first is not graph and all(reference() is not None for reference in references):
            self._kept.put(key, _Kept(outline, held, trace))
            return
        pinned = [value for value in outline.pinned if type(value) is not object]
        if all(map(_takes_weak_reference, pinned)):
            self._seen.put(hash(key), (graph, [*map(weakref.ref, pinned)]))


def _takes_weak_reference(value: object) -> bool:
    return bool(vars(type)["__weakrefoffset__"].__get__(type(value)))
