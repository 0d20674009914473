"""The small record that each checkpoint carries of what its run has used.

A verdict reads this record and no history, so its cost does not grow with the thread, and pruning
cannot change it. Everything here is stored, and records written by 0.1.0 must go on decoding.
"""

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

# Under on_stale="warn" a long run may see many releases. The first and the latest are kept.
_REVISIONS_PER_NODE = 4
# How many releases back an accepted result stays valid, for a rollback.
_ALTERNATIVES = 8


class UseFlag(IntFlag):
    """What a node has in this run. The values are stored."""

    NONE = 0
    SETTLED = 1  # A result from an earlier step of the root graph.
    PENDING = 2  # A result in the step that is under way.
    HELD = 4  # No result yet, but a question, an answer, finished tasks or saved progress.
    RECENT = 8  # A result since the last human answer.
    INVALID = 16
    SIDE_EFFECTS = 32
    ROUTING = 64  # It is held by a question that one of its routers asked.
    INVALID_IN_PART = 128  # Beside INVALID: only some of its `Send`s were invalidated.
    ROUTED = 256  # `update_state` stood in for it, and ran its edges and routers.
    FINISHED = SETTLED | PENDING
    UNDER_WAY = PENDING | HELD | ROUTING


class RunFlag(IntFlag):
    """What has happened in this run. The values are stored."""

    NONE = 0
    BEGINS_RUN = 1  # This checkpoint took the run's input.
    FIRST_RUN = 2
    PAUSED = 4
    APPROVED = 8
    MIGRATED = 16
    ADOPTS = 32  # Accepted, in a subgraph that only a run can see.
    HAS_PROGRESS = 64
    CONTEXT_UNSEEN = 128  # Accepted or repaired by a call that was not given the run's context.
    UNASKED = 256  # A repair has withdrawn the open question, and no other has been asked.
    EDITED = 512  # Someone has changed the run's state with `update_state`.
    TRACES_HOLD_DATA = 1024  # Some task's trace has a reply, a key or a path, to erase later.


class FileVersion(NamedTuple):
    """A prompt or settings file as a node read it. Its text is stored under `digest`."""

    name: str
    digest: bytes


class Basis(NamedTuple):
    """One fingerprint of a node under which its results are valid."""

    source: Source
    files: frozenset[FileVersion] = frozenset()
    # The node's path in that revision, if it has been renamed since.
    former_path: str | None = None
    # The (old, new) names of all nodes that have been renamed since. Edges mention them.
    renames: tuple[tuple[str, str], ...] = ()

    def path_then(self, path: str) -> str:
        """What the node that now has this path was called in this revision."""
        return self.former_path or path


class Use(NamedTuple):
    """The results that one node has in this run, under one revision.

    Attributes:
        step: The root graph's step at which the node first ran.
        flags: What kind of results they are.
        files, former_path, renames: With the revision, these are the results' own `Basis`.
        accepted: What the results were valid under before someone accepted them.
        proven: What a replay has shown to give the same results.
        tools: The tools that its tasks called. None if that is not known: then all count.
    """

    step: int
    flags: UseFlag
    files: frozenset[FileVersion] = frozenset()
    former_path: str | None = None
    renames: tuple[tuple[str, str], ...] = ()
    accepted: tuple[Basis, ...] = ()
    proven: tuple[Basis, ...] = ()
    tools: frozenset[str] | None = None

    def basis(self, source: Source) -> Basis:
        """The basis of these results, which are filed under `source`."""
        return Basis(source, self.files, self.former_path, self.renames)

    def merged(self, other: Use) -> Use:
        """Both uses as one, which is valid only under what both were valid under."""
        return self._replace(
            step=min(self.step, other.step),
            flags=self.flags | other.flags,
            files=self.files | other.files,
            accepted=tuple(basis for basis in self.accepted if basis in other.accepted),
            proven=tuple(basis for basis in self.proven if basis in other.proven),
            tools=_both(self.tools, other.tools),
        )


UseKey = tuple[str, Source]
Uses = Mapping[UseKey, Use]


@dataclass(frozen=True)
class Record:
    """What a run had used when one checkpoint was written. Its methods return changed copies.

    Attributes:
        source: The revision that wrote this checkpoint.
        uses: The nodes that have results, by path and by the revision that made or accepted them.
        marks: What has happened in the run.
        classes: The user's classes that the state may hold, each with the shape that it had.
        findings: Changes that an `update_state` under a changed graph has made impossible to see.
        breakpoints: The (before, after) breakpoints of the call that stopped at this checkpoint.
        level: In a subgraph, its prefix. None in one built inside a node, which has its own uses.
        migrations: The names of the `Migration`s that the state has been through, or never needed.
        former_sources: The revisions that the run was accepted away from, for a rollback.
        max_concurrency, recursion_limit: Those of the run's config, for a repair to keep.
        is_async: Whether the last call was `ainvoke` or `astream`, for the command to do likewise.
    """

    source: Source
    uses: Uses = field(default_factory=dict)
    marks: RunFlag = RunFlag.NONE
    classes: frozenset[tuple[str, str]] = frozenset()
    findings: tuple[Change, ...] = ()
    breakpoints: tuple[list[str], list[str]] | None = None
    level: str | None = ""
    migrations: tuple[str, ...] = ()
    former_sources: tuple[Source, ...] = ()
    max_concurrency: int | None = None
    recursion_limit: int | None = None
    is_async: bool = False

    # As the run goes on

    def for_new_run(self, marks: RunFlag) -> Record:
        """The record of a run that takes new input. What describes the state is kept."""
        return replace(self, uses={}, marks=marks, findings=(), breakpoints=None, former_sources=())

    def using(
        self, path: str, step: int, flags: UseFlag, tools: frozenset[str] | None = None
    ) -> Record:
        """Note that a node has a result under the revision that is running.

        `tools` are those that the task called. One task without them makes all tools count.
        """
        key = (path, self.source)
        known = self.uses.get(key)
        if known is None:
            uses = {**self.uses, key: Use(step, flags, tools=tools)}
            same_node = [other for other in uses if other[0] == path]
            if len(same_node) > _REVISIONS_PER_NODE:
                del uses[same_node[1]]
            return replace(self, uses=uses)
        # What was accepted or proven of the earlier results says nothing of this one.
        tools = _both(known.tools, tools)
        use = known._replace(flags=known.flags | flags, accepted=(), proven=(), tools=tools)
        if use == known:
            return self
        return replace(self, uses={**self.uses, key: use})

    def reading(self, path: str, files: Iterable[FileVersion]) -> Record:
        """Note the files that a node has read. Call `using` first: only a result has files."""
        key = (path, self.source)
        known = self.uses.get(key)
        read = frozenset(files)
        if known is None or read <= known.files:
            return self
        return replace(self, uses={**self.uses, key: known._replace(files=known.files | read)})

    def with_flags(self, change: Callable[[str, UseFlag], int]) -> Record:
        """Give each use the flags that `change` returns. One with no result left is dropped."""
        uses = {}
        for key, use in self.uses.items():
            flags = change(key[0], use.flags)
            if flags == use.flags:
                uses[key] = use
            elif flags & (UseFlag.FINISHED | UseFlag.HELD | UseFlag.ROUTED):
                uses[key] = use._replace(flags=UseFlag(flags))
        return replace(self, uses=uses)

    def without(self, dropped: UseFlag) -> Record:
        """Clear these flags in every use."""
        return self.with_flags(lambda _, flags: flags & ~dropped)

    def stepped(self) -> Record:
        """The record after a step of the root graph has ended."""
        return self.with_flags(_after_step)

    def marked(self, marks: int) -> Record:
        """Set these flags of the run."""
        if self.marks & marks == marks:
            return self
        return replace(self, marks=self.marks | marks)

    def unmarked(self, marks: RunFlag) -> Record:
        """Clear these flags of the run."""
        if not self.marks & marks:
            return self
        return replace(self, marks=self.marks & ~marks)

    # From one release to another

    def moved(self, home: Callable[[str, Source], UseKey]) -> Record:
        """File each use under the path and revision that `home` gives it."""
        moves = []
        for (path, source), use in self.uses.items():
            key = home(path, source)
            if key[1].graph != source.graph:  # That revision knows the nodes by their new names.
                use = use._replace(former_path=None, renames=())
            moves.append((key, use))
        return self._with_uses(moves)

    def renamed(self, new_path: Callable[[str], str], names: Mapping[str, str]) -> Record:
        """Follow a renaming of nodes. Their results are still judged by the code that made them.

        Args:
            new_path: Gives a node's new path.
            names: The new name of each renamed node, without the subgraphs around it.
        """

        def follow(path: str, basis: Basis) -> Basis:
            pairs = {old: names.get(new, new) for old, new in basis.renames}
            renames = tuple(sorted({**names, **pairs}.items()))
            return basis._replace(former_path=basis.path_then(path), renames=renames)

        moves = []
        for (path, source), use in self.uses.items():
            own = follow(path, use.basis(source))
            followed = use._replace(
                former_path=own.former_path,
                renames=own.renames,
                tools=use.tools and use.tools | {names.get(tool, tool) for tool in use.tools},
                accepted=tuple(follow(path, basis) for basis in use.accepted),
                proven=tuple(follow(path, basis) for basis in use.proven),
            )
            moves.append(((new_path(path), source), followed))
        return self._with_uses(moves)

    def adopted(self, source: Source, same_context: Container[str] = ()) -> Record:
        """As if `source` had made every result, and nothing had been found against them."""

        def home(path: str, old: Source) -> UseKey:
            if path in same_context:
                return path, Source(source.graph, old.ambient)
            return path, source

        return replace(self.without(_INVALID).moved(home), source=source, findings=())

    def accepted(self, new_basis: Callable[[str, Basis], Basis | None]) -> Record:
        """Make results valid under the basis that `new_basis` gives, as well as under their own.

        A use for which it gives None stays as it is.
        """
        moves = []
        for (path, source), use in self.uses.items():
            old = use.basis(source)
            new = new_basis(path, old)
            if new is None:
                moves.append(((path, source), use))
                continue
            earlier = [basis for basis in dict.fromkeys((*use.accepted, old)) if basis != new]
            flags = use.flags & ~_INVALID
            accepted = tuple(earlier[-_ALTERNATIVES:])
            moved = use._replace(
                flags=flags, files=new.files, former_path=None, renames=(), accepted=accepted
            )
            moves.append(((path, new.source), moved))
        return self._with_uses(moves)

    def accepted_as_whole(self, source: Source) -> Record:
        """Make `source` the run's own revision, and drop what was found against the state."""
        former = dict.fromkeys((*self.former_sources, self.source))
        former.pop(source, None)
        kept = tuple(former)[-_ALTERNATIVES:]
        return replace(self, source=source, findings=(), former_sources=kept)

    def with_proof(self, key: UseKey, basis: Basis) -> Record:
        """Note that a replay under `basis` gave the same results. It lapses if the node runs."""
        use = self.uses[key]
        proven = tuple(dict.fromkeys((*use.proven, basis)))[-_ALTERNATIVES:]
        return replace(self, uses={**self.uses, key: use._replace(proven=proven)})

    def _with_uses(self, moves: Iterable[tuple[UseKey, Use]]) -> Record:
        uses: dict[UseKey, Use] = {}
        for key, use in moves:
            uses[key] = uses[key].merged(use) if key in uses else use
        return replace(self, uses=uses)

    # What it refers to

    def sources(self) -> list[Source]:
        """The revision that wrote the checkpoint, and then those that results are filed under."""
        return list(dict.fromkeys([self.source, *(source for _, source in self.uses)]))

    def is_held_by_other_code(self, path: str) -> bool:
        """Whether a node goes on from what other code than the running one has begun."""
        held = (key for key, use in self.uses.items() if use.flags & UseFlag.HELD)
        return any(own == path and source.code != self.source.code for own, source in held)

    def renames_since(self, source: Source) -> dict[str, str]:
        """The new name of each node that has been renamed since a revision."""
        uses = (use for (_, own), use in self.uses.items() if own == source)
        return dict(pair for use in uses for pair in use.renames)

    def bases(self) -> list[Basis]:
        """Every basis under which some result is valid."""
        found = []
        for (_, source), use in self.uses.items():
            found += [use.basis(source), *use.accepted, *use.proven]
        return found

    def all_sources(self) -> list[Source]:
        """`sources`, and then the others under which the run or some result is valid."""
        others = [basis.source for basis in self.bases()]
        return list(dict.fromkeys([*self.sources(), *others, *self.former_sources]))

    def files(self) -> set[FileVersion]:
        """Every version of a file under which some result is valid."""
        return {file for basis in self.bases() for file in basis.files}

    def digests(self) -> set[bytes]:
        """The keys of the stored captures and file texts that a verdict on this record reads."""
        captures = {digest for source in self.all_sources() for digest in source if digest}
        return captures | {file.digest for file in self.files()}

    def summary(self, outlines: Iterable[str]) -> int:
        """A number that is equal for threads that any graph would judge alike.

        Their values may differ, and so may those of their context.
        """
        sources = self.all_sources()
        uses = []
        for (path, source), use in self.uses.items():
            uses.append(ascii((path, int(use.flags), _encode_details(source, use, sources))))
        facts = (
            [(source.graph, source.context_shape) for source in sources],
            sorted(uses),
            int(self.marks & RunFlag.CONTEXT_UNSEEN),
            sorted(self.classes),
            self.findings,
            self.migrations,
            [sources.index(source) for source in self.former_sources],
            sorted(outlines),
        )
        return xxhash.xxh3_64_intdigest(ascii(facts).encode()) >> 1

    # The stored form: seven fields as in 0.1.0, and an eighth only where it holds something.

    def encode(self) -> bytes:
        """The bytes for the checkpoint's `record` column."""
        detailed = {key: use for key, use in self.uses.items() if use[2:] != _PLAIN_USE}
        sources = self.all_sources() if detailed or self.former_sources else self.sources()
        uses: list[Any] = []
        details = []
        for row, ((path, source), use) in enumerate(self.uses.items()):
            uses += (path, sources.index(source), use.step, int(use.flags))
            if (path, source) in detailed:
                details.append((row, _encode_details(source, use, sources)))
        findings = ""
        if self.findings:
            findings = json.dumps([change.to_dict() for change in self.findings])
        fields = [
            [tuple(source) for source in sources],
            uses,
            int(self.marks),
            sorted(self.classes),
            findings,
            self.breakpoints,
            self.level,
        ]
        former = [sources.index(source) for source in self.former_sources]
        call = self.max_concurrency, self.recursion_limit, self.is_async
        extra = (details, former, self.migrations, *call)
        if any(extra):
            fields.append(extra)
        return ormsgpack.packb(fields)

    @classmethod
    def decode(cls, data: bytes, with_uses: bool = True) -> Record:
        """The inverse of `encode`. Raises `Damaged` for anything else."""
        try:
            listed, flat, marks, classes, findings, breakpoints, level, *rest = unpack(data)
            extra = rest[0] if rest else _NO_EXTRA
            details, former, migrations, concurrency, recursion, is_async = extra
            sources = [Source(*source) for source in listed]
            return cls(
                source=sources[0],
                uses=_decode_uses(flat, dict(details), sources) if with_uses else {},
                marks=RunFlag(marks),
                classes=frozenset((name, shape) for name, shape in classes),
                findings=tuple(Change(**change) for change in json.loads(findings or "[]")),
                breakpoints=(breakpoints[0], breakpoints[1]) if breakpoints else None,
                level=level,
                migrations=tuple(migrations),
                former_sources=tuple(sources[index] for index in former),
                max_concurrency=concurrency,
                recursion_limit=recursion,
                is_async=is_async,
            )
        except (TypeError, ValueError, LookupError, RecursionError) as error:
            raise Damaged("a run's record has the wrong shape") from error


def record_in(data: bytes | None, with_uses: bool = True) -> Record | None:
    """The record in a checkpoint's column. A checkpoint from another saver has none.

    Its uses grow with the graph, so leave them out where every step of a run is read.
    """
    return None if data is None else Record.decode(data, with_uses)


_INVALID = UseFlag.INVALID | UseFlag.INVALID_IN_PART
_PLAIN_USE = Use(0, UseFlag.NONE)[2:]
_NO_EXTRA: Any = ((), (), (), None, None, False)


def _after_step(_: str, flags: UseFlag) -> UseFlag:
    if flags & UseFlag.PENDING:
        flags |= UseFlag.SETTLED
    return flags & ~UseFlag.UNDER_WAY


def _both(first: frozenset[str] | None, second: frozenset[str] | None) -> frozenset[str] | None:
    return None if first is None or second is None else first | second


def _encode_details(source: Source, use: Use, sources: list[Source]) -> list[Any]:
    def encoded(basis: Basis) -> tuple[Any, ...]:
        files = sorted(tuple(file) for file in basis.files)
        return sources.index(basis.source), files, basis.former_path, basis.renames

    accepted = [encoded(basis) for basis in use.accepted]
    proven = [encoded(basis) for basis in use.proven]
    tools = None if use.tools is None else sorted(use.tools)
    return [encoded(use.basis(source)), accepted, proven, tools]


def _decode_uses(flat: list[Any], details: Mapping[int, Any], sources: list[Source]) -> Uses:
    def decoded(fields: Any) -> Basis:
        index, files, former_path, renames = fields
        versions = frozenset(FileVersion(*file) for file in files)
        return Basis(sources[index], versions, former_path, tuple((a, b) for a, b in renames))

    uses = {}
    rows = zip(flat[0::4], flat[1::4], flat[2::4], flat[3::4], strict=True)
    for row, (path, index, step, flags) in enumerate(rows):
        use = Use(step, UseFlag(flags))
        if row in details:
            own, accepted, proven, tools = details[row]
            basis = decoded(own)
            use = use._replace(
                files=basis.files,
                former_path=basis.former_path,
                renames=basis.renames,
                accepted=tuple(map(decoded, accepted)),
                proven=tuple(map(decoded, proven)),
                tools=None if tools is None else frozenset(tools),
            )
        uses[path, sources[index]] = use
    return uses
