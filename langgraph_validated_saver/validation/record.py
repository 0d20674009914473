"""The small record that each checkpoint carries of what its run has used."""

from __future__ import annotations

import json
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntFlag
from typing import Any, NamedTuple

import ormsgpack
import xxhash

from ..storage.frames import Damaged, unpack
from .report import Change
from .snapshots import Source


class UseFlag(IntFlag):
    """What a node has in this run. The values are stored."""

    SETTLED = 1  # A result from an earlier step of the root graph.
    PENDING = 2  # A result in the step that is under way.
    HELD = 4  # No result yet, but a question, an answer, finished tasks or saved progress.
    RECENT = 8  # A result since the last human answer.
    INVALID = 16
    SIDE_EFFECTS = 32
    ROUTING = 64  # It is held by a question that one of its routers asked.
    FINISHED = SETTLED | PENDING
    UNDER_WAY = PENDING | HELD | ROUTING


class RunFlag(IntFlag):
    """What has happened in this run. The values are stored."""

    BEGINS_RUN = 1  # This checkpoint took the run's input.
    FIRST_RUN = 2
    PAUSED = 4
    APPROVED = 8
    MIGRATED = 16
    ADOPTS = 32  # Accepted, in a subgraph that only a run can see.
    HAS_PROGRESS = 64
    CONTEXT_UNSEEN = 128  # Accepted or repaired by a call that was not given the run's context.
    UNASKED = 256  # A repair has withdrawn the open question, and no other has been asked.


# Under on_stale="warn" a long run may see many releases. The first and the latest are kept.
_SOURCES_PER_NODE = 4


class Use(NamedTuple):
    # The root graph's step at which the node first ran.
    step: int
    flags: int


Uses = Mapping[tuple[str, Source], Use]


@dataclass(frozen=True)
class Record:
    # The graph that wrote this checkpoint.
    source: Source
    uses: Uses = field(default_factory=dict)
    marks: int = 0
    # The user's classes that the state may hold, each with the shape that it had.
    classes: frozenset[tuple[str, str]] = frozenset()
    # What an update_state under a changed graph has made impossible to see again.
    findings: tuple[Change, ...] = ()
    # The (before, after) breakpoints of the call that stopped at this checkpoint.
    breakpoints: tuple[list[str], list[str]] | None = None
    # In a subgraph, its prefix. None in one built inside a node, which has its own uses.
    level: str | None = ""

    def using(self, path: str, step: int, flags: int) -> Record:
        key = path, self.source
        known = self.uses.get(key)
        if known and known.flags | flags == known.flags:
            return self
        uses = {
            **self.uses,
            key: Use(known.step, known.flags | flags) if known else Use(step, flags),
        }
        if not known and len(same := [k for k in uses if k[0] == path]) > _SOURCES_PER_NODE:
            del uses[same[1]]
        return Record(self.source, uses, *self._rest())

    def with_flags(self, change: Callable[[str, int], int]) -> Record:
        """Uses that are left with nothing to show are dropped."""
        changed = ((key, use.step, change(key[0], use.flags)) for key, use in self.uses.items())
        uses = {
            key: Use(step, flags)
            for key, step, flags in changed
            if flags & (UseFlag.FINISHED | UseFlag.HELD)
        }
        return Record(self.source, uses, *self._rest())

    def without(self, dropped: int) -> Record:
        return self.with_flags(lambda _, flags: flags & ~dropped)

    def stepped(self) -> Record:
        return self.with_flags(
            lambda _, flags: (
                flags & ~UseFlag.UNDER_WAY | (UseFlag.SETTLED if flags & UseFlag.PENDING else 0)
            )
        )

    def moved(self, home: Callable[[str, Source], tuple[str, Source]]) -> Record:
        """File each use under another path or source, merging those that meet."""
        uses: dict[tuple[str, Source], Use] = {}
        for (path, source), use in self.uses.items():
            key = home(path, source)
            met = uses.get(key, use)
            uses[key] = Use(min(met.step, use.step), met.flags | use.flags)
        return replace(self, uses=uses)

    def adopted(self, source: Source, same_context: Container[str] = ()) -> Record:
        """As if `source` had made every result, and nothing had been found against them."""

        def home(path: str, old: Source) -> tuple[str, Source]:
            return path, Source(source.graph, old.ambient) if path in same_context else source

        return replace(self.without(UseFlag.INVALID).moved(home), source=source, findings=())

    def marked(self, marks: int) -> Record:
        return self if self.marks & marks == marks else replace(self, marks=self.marks | marks)

    def unmarked(self, marks: int) -> Record:
        return replace(self, marks=self.marks & ~marks) if self.marks & marks else self

    def sources(self) -> list[Source]:
        return list(dict.fromkeys((self.source, *(source for _, source in self.uses))))

    def digests(self) -> set[bytes]:
        return {digest for source in self.sources() for digest in source if digest}

    def summary(self, outlines: Iterable[str]) -> int:
        """Equal for threads that any graph would judge alike, but for their values and context."""
        sources = [(source.graph, bool(source.ambient)) for source in self.sources()]
        place = {source: index for index, source in enumerate(self.sources())}
        uses = sorted(
            (path, place[source], int(use.flags)) for (path, source), use in self.uses.items()
        )
        unseen = int(self.marks & RunFlag.CONTEXT_UNSEEN)
        facts = sources, uses, unseen, sorted(self.classes), self.findings, sorted(outlines)
        return xxhash.xxh3_64_intdigest(ascii(facts).encode()) >> 1

    def encode(self) -> bytes:
        sources = {source: index for index, source in enumerate(self.sources())}
        uses = [
            part
            for (path, source), use in self.uses.items()
            for part in (path, sources[source], use.step, use.flags)
        ]
        findings = (
            json.dumps([change.to_dict() for change in self.findings]) if self.findings else ""
        )
        return ormsgpack.packb(
            (
                *([tuple(source) for source in sources], uses, self.marks, sorted(self.classes)),
                *(findings, self.breakpoints, self.level),
            )
        )

    @classmethod
    def decode(cls, data: bytes) -> Record:
        try:
            listed, flat, marks, classes, findings, breakpoints, level = unpack(data)
            sources = [Source(*source) for source in listed]
            rows = zip(*(flat[column::4] for column in range(4)), strict=True)
            return cls(
                sources[0],
                {(path, sources[index]): Use(step, flags) for path, index, step, flags in rows},
                marks,
                frozenset((name, shape) for name, shape in classes),
                tuple(Change(**change) for change in json.loads(findings or "[]")),
                breakpoints and (breakpoints[0], breakpoints[1]),
                level,
            )
        except (TypeError, ValueError, LookupError, RecursionError) as error:
            raise Damaged("a run's record has the wrong shape") from error

    def _rest(self) -> tuple[Any, ...]:
        return self.marks, self.classes, self.findings, self.breakpoints, self.level


def record_in(data: bytes | None) -> Record | None:
    return None if data is None else Record.decode(data)
