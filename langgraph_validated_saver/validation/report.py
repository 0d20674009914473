"""The verdict on a thread, and how it reads."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from .diffs import diff_lines, visible
from .notebook import ShownAsText

# The kinds of change that are found in the stored state, and that only a migration or a repair
# can mend. Like the others in `_SENTENCES`, they are described by a sentence, in `after`.
STRUCTURAL = ("waiting", "join", "key", "required", "type", "class")
_SENTENCES = (*STRUCTURAL, "removed", "added", "invalidated", "unreadable", "migration", "question")
# The kind of a variable that has no value now, and that the app may yet set as it starts.
UNSET = "unset"
# The kinds whose values often differ from one call or process to the next.
_CIRCUMSTANTIAL = ("closure", "context", "configurable", "env")
_DIFF_LINES = 24
_CHANGES_PER_NODE = 12
_NODES = 20
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Users' text with nothing left that a terminal would act on."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def quoted(thread_id: str) -> str:
    """A thread's id for a message."""
    return f'"{printable(thread_id[:200])}{"…" if len(thread_id) > 200 else ""}"'


def counted(count: int, noun: str) -> str:
    """As in "1 thread" and "1,200 threads"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(thread_ids: Sequence[str]) -> str:
    """The first few of these ids, for a message."""
    return ", ".join(map(quoted, thread_ids[:5])) + (", …" if thread_ids[5:] else "")


@dataclass(frozen=True)
class Change:
    """One difference between what a thread was made with and the graph at hand.

    Attributes:
        node: The path of the node or tool. It is "" for a key of the root graph's state.
        kind: What changed, such as "code", "file", "edge" or "waiting".
        name: The function, value, file or key.
        before: Its text then, or None if it is new.
        after: Its text now, or None if it is gone. A finding about structure has a sentence here.
        step: The step at which the node first ran, or None if it has not.
        finished: Whether the node has a result, and not only a question or progress.
    """

    node: str
    kind: str
    name: str
    before: str | None
    after: str | None
    step: int | None = None
    finished: bool = False

    @property
    def identity(self) -> tuple[str | None, ...]:
        """Equal for the same change, whatever a thread had done by then."""
        return self.node, self.kind, self.name, self.before, self.after

    def to_dict(self) -> dict[str, Any]:
        """The same as data for JSON."""
        return asdict(self)

    def lines(self, limit: int | None = _DIFF_LINES) -> list[str]:
        """The change as text.

        Args:
            limit: How many lines of a long diff to give. With None, no line is cut or left out.
        """
        if self.kind in _SENTENCES:
            return [printable(f"{self.name}: {self.after}")]
        both = f"{self.before or ''}{self.after or ''}"
        if "\n" not in both and len(both) <= 48 and both.count(" ") < 6:
            old, new = ("(none)" if t is None else visible(t) for t in (self.before, self.after))
            return [f"{printable(self.name)}: {old} -> {new}"]
        diff = list(diff_lines(self.before, self.after, whole=limit is None))
        if limit is not None and len(diff) > limit:
            diff[limit:] = [f"… {len(diff) - limit} more lines; the report has them all"]
        return [f"{printable(self.name)}:", *(f"  {line}" for line in diff)]


class Changes(tuple[Change, ...]):
    """A tuple of changes. `in` takes a node's name as well as a change."""

    def __contains__(self, item: object) -> bool:
        return any(item in (change, change.node) for change in self)

    @property
    def nodes(self) -> tuple[str, ...]:
        """The changed nodes, each once."""
        return tuple(dict.fromkeys(change.node for change in self if change.node))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | list) and tuple(self) == tuple(other)

    __hash__ = tuple.__hash__


def distinct(changes: Iterable[Change]) -> Changes:
    """The first of each change."""
    first: dict[Any, Change] = {}
    for change in changes:
        first.setdefault(change.identity, change)
    return Changes(first.values())


def describe(changes: Iterable[Change], with_steps: bool = True) -> list[str]:
    """Indented lines that list the changes by node, up to a length that can still be read."""
    by_node: dict[str, list[Change]] = {}
    for change in changes:
        by_node.setdefault(change.node, []).append(change)
    lines = []
    for node, own in list(by_node.items())[:_NODES]:
        heading = f"  {printable(node) or 'state'}"
        ran = next((change for change in own if change.step is not None), None)
        if ran and with_steps:
            heading += f" ({'ran' if ran.finished else 'unfinished'} at step {ran.step})"
        lines.append(heading)
        lines += [f"    {line}" for change in own[:_CHANGES_PER_NODE] for line in change.lines()]
        if len(own) > _CHANGES_PER_NODE:
            lines.append(f"    … {len(own) - _CHANGES_PER_NODE} more changes")
    if len(by_node) > _NODES:
        lines.append(f"  … {len(by_node) - _NODES} more nodes")
    return lines


@dataclass(frozen=True, repr=False)
class Report(ShownAsText):
    """The verdict on one thread. `str()` gives it as text.

    Attributes:
        thread_id: The thread.
        changes: What makes it stale.
        upcoming: Changes to nodes that have not run in this run. They do not make it stale.
        unchecked: Notes on what no fingerprint can cover.
        fingerprinted: False for a thread from another saver, whose structure alone was checked.
        worker_out_of_date: The database saw this graph before the one that made the results.
        thread_version: The `version=` under which the results were made.
        version: This saver's `version=`.
        undecided: Why a check ahead of the resume cannot tell all that the resume will find.
        missing_context: The context fields and `configurable` keys that the results were made with,
            and that the check was not given.
        other_context: Those that the check was given with another value than the run had.
        other_graph: What the thread's own graph is called, if that is or may be another one.
        for_new_input: The verdict is on new input, and not on a resume.
    """

    thread_id: str
    changes: Changes = field(default_factory=Changes)
    upcoming: Changes = field(default_factory=Changes)
    unchecked: tuple[str, ...] = ()
    fingerprinted: bool = True
    worker_out_of_date: bool = False
    thread_version: str | None = None
    version: str | None = None
    undecided: tuple[str, ...] = ()
    missing_context: tuple[str, ...] = ()
    other_context: tuple[str, ...] = ()
    other_graph: str | None = None
    for_new_input: bool = False

    @property
    def stale(self) -> bool:
        """Whether anything has changed that counts."""
        return bool(self.changes)

    def to_dict(self) -> dict[str, Any]:
        """The same as data for JSON."""
        data: dict[str, Any] = {"stale": self.stale}
        for name, value in vars(self).items():
            if isinstance(value, Changes):
                data[name] = [change.to_dict() for change in value]
            else:
                data[name] = list(value) if isinstance(value, tuple) else value
        return data

    def __str__(self) -> str:
        lines = self._verdict()
        lines += [f"Cannot tell: {printable(reason)}" for reason in self.undecided]
        if self.other_graph:
            lines.append(f"It may belong to another graph: {printable(self.other_graph)}.")
        if self.upcoming:
            lines += ["Changed, but not yet run:", *describe(self.upcoming)]
        if not self.fingerprinted:
            lines.append("It has no fingerprints to compare, so only its structure was checked.")
        if self.unchecked:
            lines += ["Unchecked:", *(f"  {printable(note)}" for note in self.unchecked)]
        return "\n".join(lines)

    def warning(self) -> str:
        """The text of the warning under `on_stale="warn"`."""
        return "\n".join([*self._verdict(), 'It goes on with them, because of on_stale="warn".'])

    def refusal(self, note: str = "") -> str:
        """The text of the error: the verdict, a `note` if there is one, and the ways out."""
        lines = self._verdict()
        if self.worker_out_of_date:
            lines.append(
                "This worker may be out of date: the thread's results come from a newer graph. "
                "If this is a rollback, rerun needs force=True."
            )
        if note:
            lines.append(note)
        return "\n".join([*lines, *self._ways_out()])

    def _ways_out(self) -> list[str]:
        if self.for_new_input:
            return [
                "Nothing was run or saved. Convert such threads with a Migration in the saver's",
                'migrations=, or this one with saver.accept(graph, config, reason="…", migrate=…).',
            ]
        lines = [
            "Nothing was run or saved. Redo what changed with saver.rerun(graph, config),",
            'or keep the results with saver.accept(graph, config, reason="…").',
        ]
        kinds = {change.kind for change in self.changes}
        if kinds & {"waiting", "join"}:
            lines.append('If a node was renamed, give accept renames={"old": "new"}.')
        if kinds & {"key", "required", "type", "class", "migration"}:
            lines.append("To convert the state, give accept migrate=, a function of its values.")
        if "context" in kinds:
            lines.append("Give either of them the context= that you gave this call.")
        if kinds.issubset(_CIRCUMSTANTIAL):
            names = ", ".join(dict.fromkeys(f'"{change.name}"' for change in self.changes))
            lines.append(
                f"If such values do not shape results, add ignore=[{printable(names)}] "
                "to the ValidatedSaver."
            )
        return lines

    def _verdict(self) -> list[str]:
        name = f"thread {quoted(self.thread_id)}"
        if not self.stale:
            return [f"{name} is fresh{' as far as can be told' if self.undecided else ''}."]
        if self.for_new_input:
            heading = f"{name} holds state that this graph would misread."
        else:
            heading = f"{name} holds results that this graph would not produce."
        lines = [heading, *describe(self.changes)]
        if self.thread_version != self.version:
            made = printable(self.thread_version or "unlabelled")
            now = printable(self.version or "unlabelled")
            lines.append(f"They were made by version {made}; this is version {now}.")
        return lines
