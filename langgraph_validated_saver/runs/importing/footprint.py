"""What a copy of a thread holds, without the values: enough to tell which copy is ahead."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import xxhash
from langgraph.checkpoint.base import PendingWrite
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from ..._langgraph import names

_SERDE = JsonPlusSerializer()


class Place(NamedTuple):
    """One checkpoint of a thread. Places sort oldest first."""

    id: str
    ns: str


class Mark(NamedTuple):
    """One write of a task, or one answer that it was given."""

    task_id: str
    channel: str
    # Which of the task's writes to that channel, or which of its answers.
    number: int
    # Of the value, or 0 where two copies of it need not give the same bytes.
    digest: int


@dataclass
class Footprint:
    """The checkpoints of one copy of a thread, each with the marks of its writes."""

    # Whether values are read verbatim. Rebuilt objects need not give the same bytes twice.
    exact: bool
    marks: dict[Place, frozenset[Mark]] = field(default_factory=dict)

    def add(self, place: Place, writes: Iterable[PendingWrite]) -> None:
        """Note a checkpoint and its writes."""
        self.marks[place] = frozenset(self._marks(writes))

    @property
    def head(self) -> str:
        """The id of the root graph's latest checkpoint, or "" if there is none."""
        return max((place.id for place in self.marks if not place.ns), default="")

    def is_ahead_of(self, other: Footprint) -> bool:
        """Whether something has happened here that has not there.

        What lies before the head is left out, since either side may have pruned it.
        """
        head = self.head
        current = {place: marks for place, marks in self.marks.items() if place.id >= head}
        return not all(other._holds(place, marks) for place, marks in current.items())

    def lacks(self, other: Footprint) -> list[Place]:
        """The checkpoints of `other` that are new, or that have new writes, oldest first."""
        head = self.head
        lacking = []
        for place, marks in other.marks.items():
            # A live source may have stored a step's writes only after its next checkpoint.
            was_pruned_here = place.id < head and place not in self.marks
            if not was_pruned_here and not self._holds(place, marks):
                lacking.append(place)
        return sorted(lacking)

    def _holds(self, place: Place, marks: frozenset[Mark]) -> bool:
        return place in self.marks and marks <= self.marks[place]

    def _marks(self, writes: Iterable[PendingWrite]) -> Iterator[Mark]:
        counts = Counter[tuple[str, str]]()
        for task_id, channel, value in writes:
            if channel == names.RESUME and task_id != names.INPUT_TASK and isinstance(value, list):
                for number, answer in enumerate(value):
                    yield Mark(task_id, channel, number, _digest(answer))
                continue
            digest = 0
            # A control write is replaced when its task runs again.
            if self.exact and channel not in names.CONTROL:
                digest = _digest(value)
            yield Mark(task_id, channel, counts[task_id, channel], digest)
            counts[task_id, channel] += 1


def _digest(value: Any) -> int:
    try:
        return xxhash.xxh3_64_intdigest(_SERDE.dumps_typed(value)[1])
    except TypeError:  # It needs pickle, or the user's own serializer.
        return 0
