"""The verdict on many threads, and how it reads as text and as Markdown."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..storage.threads import ThreadSummary
from .differences import qualified
from .notebook import ShownAsText
from .report import STRUCTURAL, Change, Changes, Report, counted, describe, printable, some

_CAUSES_SHOWN = 20
_EXAMPLES = 6
# GitHub refuses a comment of more than 65,536 characters.
_MARKDOWN_LENGTH = 60_000
UPCOMING = "Also changed, which matters to threads that get there during the rollout"
# What `accept_change` cannot settle, since it is no difference between two forms of a node.
_NOT_ACCEPTABLE = (*STRUCTURAL, "invalidated", "unreadable", "migration")


@dataclass
class Cause:
    """Threads that are stale for the same reason.

    Attributes:
        report: That of one of them.
        thread_ids: All of them, the least recently updated first.
        graph: Their graph's name, or for one without a name where it was built.
        graph_index: Its place among the graphs that were checked.
    """

    report: Report
    thread_ids: list[str] = field(default_factory=list)
    graph: str = ""
    graph_index: int = 0

    @property
    def nodes(self) -> tuple[str, ...]:
        """What to give `saver.accept_change` for this cause. Empty if it can settle none of it."""
        named = (_accepted_as(change, self.report) for change in self.report.changes)
        return tuple(dict.fromkeys(filter(None, named)))

    @property
    def needs_migration(self) -> bool:
        """Whether the graph cannot go on from these threads' stored state as it is."""
        return any(change.kind in STRUCTURAL for change in self.report.changes)

    def to_dict(self) -> dict[str, Any]:
        """The same as data for JSON."""
        return {
            "count": len(self.thread_ids),
            "graph": self.graph,
            "changes": [change.to_dict() for change in self.report.changes],
            "nodes": list(self.nodes),
            "for_new_input": self.report.for_new_input,
            "thread_ids": self.thread_ids,
        }


@dataclass
class Undecided:
    """Threads of which the check cannot tell what a resume would be told.

    Attributes:
        reason: Why not.
        thread_ids: The threads, the least recently updated first.
        graph_in_doubt: If they may belong to another graph, what their graph was called.
        missing_context: The values that their results depend on, and that were not given.
        graph_index: The place of their most likely graph among those that were checked.
    """

    reason: str
    thread_ids: list[str] = field(default_factory=list)
    graph_in_doubt: str | None = None
    missing_context: tuple[str, ...] = ()
    graph_index: int = 0

    def to_dict(self) -> dict[str, Any]:
        """The same as data for JSON."""
        return {"count": len(self.thread_ids), **vars(self)}


Advice = Callable[[Cause | Undecided], Sequence[str]]


@dataclass(repr=False)
class Survey(ShownAsText):
    """The verdict on many threads. `str()` gives it as text.

    Attributes:
        causes: The stale threads by cause, the largest group first. A finished thread is among
            them if new input would be refused.
        fresh: How many threads a resume would take.
        undecided: The threads that may or may not be stale, by reason.
        other_graphs: How many threads each other graph in the database has. They are not judged.
        other_threads: The ids of a few threads of each of those graphs.
        unfingerprinted: How many of the fresh came from another saver, so that only their structure
            could be checked.
        damaged: The ids of the threads that could not be read.
        upcoming: For each graph, the other nodes that have changed since the release that last
            wrote a thread, as a cause with no threads. They do not fail the check, but a thread
            that runs one during the rollout is stale under the other release.
    """

    causes: list[Cause] = field(default_factory=list)
    fresh: int = 0
    undecided: list[Undecided] = field(default_factory=list)
    other_graphs: dict[str, int] = field(default_factory=dict)
    other_threads: dict[str, list[str]] = field(default_factory=dict)
    unfingerprinted: int = 0
    damaged: list[str] = field(default_factory=list)
    upcoming: list[Cause] = field(default_factory=list)

    @property
    def stale(self) -> int:
        """How many threads would be refused."""
        return sum(len(cause.thread_ids) for cause in self.causes)

    @property
    def other(self) -> int:
        """How many threads belong to other graphs."""
        return sum(self.other_graphs.values())

    @property
    def passed(self) -> bool:
        """Whether it is certain that no thread would be refused."""
        return not (self.causes or self.undecided or self.damaged)

    def to_dict(self) -> dict[str, Any]:
        """The same as data for JSON."""
        return {
            "stale": self.stale,
            "passed": self.passed,
            "other": self.other,
            **vars(self),
            "causes": [cause.to_dict() for cause in self.causes],
            "undecided": [group.to_dict() for group in self.undecided],
            "upcoming": [cause.to_dict() for cause in self.upcoming],
        }

    def to_text(self, advice: Advice = lambda _: ()) -> str:
        """The report for a terminal or a log. `advice` gives lines to add under each group."""
        lines = []
        for cause, body in self._described_causes():
            lines += [f"{self._heading(cause)}: {some(cause.thread_ids)}", *body]
            lines += [*(f"  {printable(line)}" for line in advice(cause)), ""]
        if rest := self._causes_not_shown():
            lines += [rest, ""]
        for group in self.undecided[:_CAUSES_SHOWN]:
            lines.append(f"{_cannot_tell(group)}: {some(group.thread_ids)}")
            lines += [*(f"  {printable(line)}" for line in (group.reason, *advice(group))), ""]
        return "\n".join([*lines, *self.notes(), f"{self._totals()}."])

    def __str__(self) -> str:
        return self.to_text()

    def to_markdown(self, advice: Advice = lambda _: ()) -> str:
        """The report for a pull request's comment. `advice` gives lines to add under each group.

        All that users wrote, such as ids, names and prompts, stands in fenced code blocks, so it
        can make no link, image or mention.
        """
        sections = []
        for cause, body in self._described_causes():
            heading = _count_of(cause)
            where = f"{printable(cause.graph)}: {some(cause.thread_ids)}"
            diff = _fenced([where, *map(_as_diff_line, body)], "diff")
            sections.append(f"#### {heading}\n\n{diff}{_fenced(advice(cause))}")
        if rest := self._causes_not_shown():
            sections.append(f"{rest}\n\n")
        for group in self.undecided[:_CAUSES_SHOWN]:
            block = _fenced([some(group.thread_ids), group.reason, *advice(group)])
            sections.append(f"#### {_cannot_tell(group)}\n\n{block}")
        for cause in self.upcoming:
            body = [cause.graph, *map(_as_diff_line, describe(cause.report.changes, False))]
            sections.append(f"#### {UPCOMING}\n\n{_fenced(body, 'diff')}{_fenced(advice(cause))}")
        sections.append(_fenced(self.notes()))
        text = f"### Check {'passed' if self.passed else 'failed'}: {self._totals()}\n\n"
        for section in sections:
            if len(text) + len(section) > _MARKDOWN_LENGTH:
                return f"{text}The rest is too long for a comment. Run the check to see it all.\n"
            text += section
        return text.rstrip("\n") + "\n"

    def _described_causes(self) -> Iterator[tuple[Cause, list[str]]]:
        """Each cause with its changes. A diff that an earlier cause has shown is not repeated."""
        told: set[Any] = set()
        for cause in self.causes[:_CAUSES_SHOWN]:
            changes = cause.report.changes
            new = [c for c in changes if (cause.graph_index, c.identity) not in told]
            repeated = dict.fromkeys(change.node for change in changes if change not in new)
            lines = describe(new, with_steps=False)
            lines += [f"  {printable(node) or 'state'}, as above" for node in repeated]
            told.update((cause.graph_index, change.identity) for change in changes)
            yield cause, lines

    def _heading(self, cause: Cause) -> str:
        if any(other.graph_index for other in self.causes):
            return f"{_count_of(cause)} of {printable(cause.graph)}"
        return _count_of(cause)

    def _causes_not_shown(self) -> str:
        rest = self.causes[_CAUSES_SHOWN:]
        threads = counted(sum(len(cause.thread_ids) for cause in rest), "stale thread")
        return f"… and {threads} with {counted(len(rest), 'other cause')}." if rest else ""

    def notes(self) -> list[str]:
        """The lines on the threads that were not judged in full."""
        lines = []
        if self.damaged:
            lines.append(f"{counted(len(self.damaged), 'damaged thread')}: {some(self.damaged)}")
        for name, count in list(self.other_graphs.items())[:_CAUSES_SHOWN]:
            threads, ids = counted(count, "thread"), some(self.other_threads[name])
            lines.append(f"Left out: {threads} of another graph ({printable(name)}): {ids}")
        if self.unfingerprinted:
            threads = counted(self.unfingerprinted, "thread")
            lines.append(f"Checked by structure alone: {threads} without fingerprints.")
        return lines

    def _totals(self) -> str:
        totals = f"{self.stale:,} stale, {self.fresh:,} fresh"
        if unknown := sum(len(group.thread_ids) for group in self.undecided):
            totals += f", {unknown:,} undecided"
        return totals


class Tally:
    """Sorts verdicts into a `Survey`.

    Args:
        graphs: What the graphs that are being checked are called, in order.
    """

    def __init__(self, graphs: Sequence[str]) -> None:
        self._survey = Survey()
        self._graphs = graphs
        self._groups: dict[Hashable, Cause | Undecided] = {}
        # The time of the last write and the id of each thread in a group.
        self._members: defaultdict[Hashable, list[tuple[int, str]]] = defaultdict(list)

    def add(self, thread: ThreadSummary, report: Report, graph_index: int) -> None:
        """Count a thread of one of the graphs."""
        key: Hashable
        if report.stale:
            changes = frozenset(change.identity for change in report.changes)
            key = (graph_index, report.for_new_input, changes, report.other_context)
            if key not in self._groups:
                own = replace(report, thread_id=thread.thread_id)
                self._groups[key] = Cause(own, [], self._graphs[graph_index], graph_index)
        elif report.undecided:
            key = (graph_index, report.undecided)
            if key not in self._groups:
                reason, missing = "; ".join(report.undecided), report.missing_context
                self._groups[key] = Undecided(reason, [], None, missing, graph_index)
        else:
            self._survey.fresh += 1
            self._survey.unfingerprinted += not report.fingerprinted
            return
        self._members[key].append((thread.updated_at, thread.thread_id))

    def add_doubt(self, thread: ThreadSummary, label: str, candidates: Sequence[int]) -> None:
        """Count a thread of the graph `label`, which may be one of these graphs or another."""
        ours = " or ".join(self._graphs[index] for index in candidates)
        reason = f"its graph, {label}, may be another graph or an earlier form of {ours}"
        self._groups.setdefault(reason, Undecided(reason, [], label, graph_index=candidates[0]))
        self._members[reason].append((thread.updated_at, thread.thread_id))

    def add_other(self, thread: ThreadSummary, label: str) -> None:
        """Count a thread of another graph."""
        self._survey.other_graphs[label] = self._survey.other_graphs.get(label, 0) + 1
        examples = self._survey.other_threads.setdefault(label, [])
        if len(examples) < _EXAMPLES:
            examples.append(thread.thread_id)

    def add_damaged(self, thread_id: str) -> None:
        """Count a thread that cannot be read."""
        self._survey.damaged.append(thread_id)

    def add_upcoming(self, report: Report, graph_index: int) -> None:
        """Note those of a graph's changes that can be accepted, and that no cause has."""
        causes = [one for one in self._groups.values() if isinstance(one, Cause)]
        told = {node for one in causes if one.graph_index == graph_index for node in one.nodes}
        changes = Changes(
            change
            for change in report.changes
            if change.kind != "added" and _accepted_as(change, report) not in (None, *told)
        )
        if changes:
            cause = Cause(
                replace(report, changes=changes), [], self._graphs[graph_index], graph_index
            )
            self._survey.upcoming.append(cause)

    def result(self) -> Survey:
        """The survey, with the largest groups first, and the oldest first among equals."""
        for members in self._members.values():
            members.sort()
        for key, members in sorted(self._members.items(), key=lambda i: (-len(i[1]), i[1][0])):
            group = self._groups[key]
            group.thread_ids = [thread_id for _, thread_id in members]
            if isinstance(group, Cause):
                self._survey.causes.append(group)
            else:
                self._survey.undecided.append(group)
        return self._survey


def _accepted_as(change: Change, report: Report) -> str | None:
    """The name under which `accept_change` would settle a change, if it can."""
    if change.kind in _NOT_ACCEPTABLE:
        return None
    if qualified(change.kind, change.name) in report.other_context:
        return None
    if change.kind == "reducer":  # Its name is the last part of its path.
        return f"{change.node}/{change.name}".removeprefix("/")
    return change.node


def _count_of(cause: Cause) -> str:
    if cause.report.for_new_input:
        return f"{counted(len(cause.thread_ids), 'finished thread')} that would refuse new input"
    return counted(len(cause.thread_ids), "stale thread")


def _cannot_tell(group: Undecided) -> str:
    return f"Cannot tell for {counted(len(group.thread_ids), 'thread')}"


def _as_diff_line(line: str) -> str:
    """A diff block is coloured by each line's first character."""
    if line.startswith(("      - ", "      + ")):
        return f"{line[6]}{' ' * 7}{line[8:]}"
    return line


def _fenced(lines: Sequence[str], language: str = "text") -> str:
    """A code block whose fence is longer than any run of backticks in it."""
    if not lines:
        return ""
    body = "\n".join(map(printable, lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}{language}\n{body}\n{fence}\n\n"
