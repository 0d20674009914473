"""What a copy of a thread holds, without the values: enough to tell which copy is ahead."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import xxhash
from langgraph.checkpoint.base import PendingWrite
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from ..._langgraph import names

# (checkpoint id, namespace), which sorts oldest first.
Place = tuple[str, str]
# (task id, channel, which of its writes or answers, digest of the value)
Mark = tuple[str, str, int, int]

_SERDE = JsonPlusSerializer()


@dataclass
class Footprint:
    # Whether values are read verbatim. Rebuilt objects need not give the same bytes twice.
    exact: bool
    marks: dict[Place, frozenset[Mark]] = field(default_factory=dict)

    def add(self, place: Place, writes: Iterable[PendingWrite]) -> None:
        self.marks[place] = frozenset(self._marks(writes))

    @property
    def head(self) -> str:
        return max((id_ for id_, ns in self.marks if not ns), default="")

    def is_ahead_of(self, other: Footprint) -> bool:
        """Whether something has happened here that has not there.

        What lies before the head is left out, since either side may have pruned it.
        """
        head = self.head
        return any(
            place not in other.marks or not marks <= other.marks[place]
            for place, marks in self.marks.items()
            if place[0] >= head
        )

    def lacks(self, other: Footprint) -> list[Place]:
        """The checkpoints of `other` that are new, or that have new writes, oldest first."""
        head = self.head
        return sorted(
            place
            for place, marks in other.marks.items()
            # A live source may have stored a step's writes only after its next checkpoint.
            if (not marks <= self.marks[place] if place in self.marks else place[0] >= head)
        )

    def _marks(self, writes: Iterable[PendingWrite]) -> Iterator[Mark]:
        counts = Counter[tuple[str, str]]()
        for task, channel, value in writes:
            if channel == names.RESUME and task != names.INPUT_TASK and isinstance(value, list):
                yield from ((task, channel, n, _digest(answer)) for n, answer in enumerate(value))
            else:
                # A control write is replaced when its task runs again.
                comparable = self.exact and channel not in names.CONTROL
                yield task, channel, counts[task, channel], _digest(value) if comparable else 0
                counts[task, channel] += 1


def _digest(value: Any) -> int:
    try:
        return xxhash.xxh3_64_intdigest(_SERDE.dumps_typed(value)[1])
    except TypeError:  # It needs pickle, or the user's own serializer.
        return 0
