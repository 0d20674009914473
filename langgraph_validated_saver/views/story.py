"""One thread as `show` and the page tell it: where it stands, and what has happened to it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from heapq import merge
from operator import attrgetter
from typing import Any, NamedTuple

from .. import Answer, Question, Report, ThreadInfo, Timeline, TimelineEntry
from .app import App, Diagnosis
from .formatting import amount, brief, local_time
from .questions import answer_in_words, in_words
from .resuming import ANSWERED_BY

_VERBS = {"accept": "accepted", "invalidate": "invalidated", "rerun": "repaired", "edit": "edited"}


def is_within(path: str, node: str) -> bool:
    """Whether `path` is the node, or a node, tool or subagent inside it."""
    return f"{path}/".startswith(f"{node}/")


class Line(NamedTuple):
    """An entry of the timeline as text. `mark` is "stale", "reused", "left behind" or empty."""

    time: str
    step: str
    what: str
    node: str
    mark: str
    detail: str


@dataclass(frozen=True)
class Story:
    """All that is told of a thread, apart from its state.

    Attributes:
        timeline: What has happened to it.
        questions: Its open questions and breakpoints.
        answers: The answers that it has taken.
        graph: The graph that it was compared with, or None.
        diagnosis: The outcome of that comparison, or None.
    """

    timeline: Timeline
    questions: list[Question]
    answers: list[Answer]
    graph: Any
    diagnosis: Diagnosis | None

    @property
    def thread(self) -> ThreadInfo:
        """The thread, as a listing gives it."""
        return self.timeline.thread

    @property
    def report(self) -> Report | None:
        """What a resume would be told, or None if there was no graph to compare with."""
        if self.diagnosis is None:
            return None
        return self.diagnosis.report

    @cached_property
    def stale(self) -> frozenset[str]:
        """The paths of the stale nodes. With no graph, only the invalidated ones are known."""
        if self.report is None:
            return frozenset(self.timeline.invalidated)
        return frozenset(self.report.changes.nodes)

    def waits_at(self, node: str) -> bool:
        """Whether the thread goes on with this node, or with one inside it."""
        return any(is_within(path, node) for path in self.thread.waiting_at)

    def state_of(self, node: str) -> str:
        """Where a node of the root graph stands in the current run, as a class of the page."""
        if any(is_within(path, node) for path in self.stale):
            return "stale"
        if self.waits_at(node):
            return "failed" if self.thread.status == "failed" else "waiting"
        if node not in self._finished_nodes:
            return "ahead"
        if not self.stale:
            return "done"
        return "doubtful" if self._may_be_redone(node) else "reused"

    @cached_property
    def happenings(self) -> list[TimelineEntry | Answer]:
        """The timeline's entries and the answers, oldest first."""
        entries = self.timeline.entries
        if self.answers:  # The timeline has some answers too, but not who gave them.
            first = self.answers[0].at
            entries = [one for one in entries if one.kind != "answered" or one.at < first]
        return list(merge(entries, self.answers, key=attrgetter("at")))

    def lines(self, last: int, width: int = 80) -> Iterator[Line]:
        """The `last` happenings, or with 0 all. A value in them is cut at `width` characters."""
        for one in self.happenings[-last:]:
            if isinstance(one, Answer):
                yield _line_of_answer(one, width)
            else:
                yield self._line_of_entry(one, width)

    def to_dict(self, last: int) -> dict[str, Any]:
        """The story as data for JSON, with the `last` happenings, or with 0 all."""
        return {
            **self.thread.to_dict(),
            "timeline": [self._as_data(one) for one in self.happenings[-last:]],
            "questions": [question.to_dict() for question in self.questions],
            "answers": [answer.to_dict() for answer in self.answers],
            "report": None if self.report is None else self.report.to_dict(),
        }

    def _as_data(self, one: TimelineEntry | Answer) -> dict[str, Any]:
        if isinstance(one, Answer):
            one = TimelineEntry(one.at, "answered", node=one.node, detail=one.answer)
        return {**vars(one), "stale": self._mark(one) == "stale"}

    def _line_of_entry(self, entry: TimelineEntry, width: int) -> Line:
        step = ""
        if entry.step is not None and entry.kind != "input":
            step = str(entry.step)
        node = entry.node
        if entry.tasks > 1:
            node += f" (x{entry.tasks})"
        what = _VERBS.get(entry.kind, entry.kind)
        detail = _detail(entry, self._subagent_of(entry), width)
        return Line(local_time(entry.at), step, what, node, self._mark(entry), detail)

    def _subagent_of(self, entry: TimelineEntry) -> str | None:
        # An unnamed subgraph inherits the name of the agent around it.
        if entry.subagent == self.thread.graph:
            return None
        return entry.subagent

    @cached_property
    def _finished_nodes(self) -> set[str]:
        return {one.node for one in self.timeline.entries if one.in_run and one.kind == "ran"}

    def _may_be_redone(self, node: str) -> bool:
        if self.diagnosis is None or not self.diagnosis.report.stale:
            return False
        plan = self.diagnosis.plan
        if plan is None:  # Its history is missing, so it can only be redone from the start.
            return True
        return any(is_within(path, node) for path in plan.will_run + plan.may_run + plan.blocked)

    def _mark(self, entry: TimelineEntry) -> str:
        if not entry.on_branch:
            return "left behind"
        if self._is_stale(entry):
            return "stale"
        if entry.kind == "ran" and self._was_reused(entry):
            return "reused"
        return ""

    def _is_stale(self, entry: TimelineEntry) -> bool:
        is_result = entry.in_run and entry.kind in ("ran", "asked")
        if not is_result and entry.kind != "progress":
            return False
        subagent = self._subagent_of(entry)
        if subagent is not None:
            return self._is_stale_in_subagent(entry, subagent)
        paths = [entry.node, *(f"{entry.node}/{name}" for name in entry.calls)]
        return not self.stale.isdisjoint(paths)

    def _is_stale_in_subagent(self, entry: TimelineEntry, subagent: str) -> bool:
        """All subagents of one node have the same paths inside, such as "tools/model"."""
        host = entry.node.partition("/")[0]
        named = {name for name in self._subagents if f"{host}/{name}" in self.stale}
        if named:
            return subagent in named
        if self.report is None:
            return entry.node in self.stale
        # The report does not name the subagent, but it has the step of the first stale result.
        steps = [change.step for change in self.report.changes if change.node == entry.node]
        return any((step or 0) <= (entry.step or 0) for step in steps)

    @cached_property
    def _subagents(self) -> set[str]:
        return {entry.subagent for entry in self.timeline.entries if entry.subagent}

    def _was_reused(self, entry: TimelineEntry) -> bool:
        """Whether a repair copied this result, and did not run the node."""
        return any(
            replaced < (entry.checkpoint_id or "") and entry.at <= at
            for replaced, at in self._reuses.get(entry.node, ())
        )

    @cached_property
    def _reuses(self) -> dict[str, list[tuple[str, Any]]]:
        """For each node, the repairs that only reused it: the head that each replaced, and when."""
        reuses: dict[str, list[tuple[str, Any]]] = {}
        for event in self.timeline.events:
            if event.kind != "rerun":
                continue
            reused = set(_nodes_of(event.details, "reuse"))
            for node in reused.difference(_nodes_of(event.details, "run")):
                reuses.setdefault(node, []).append((event.details["replaced"], event.at))
        return reuses


def read_story(app: App, thread_id: str) -> Story:
    """Read a thread, and compare it with the app's graph if there is one."""
    saver = app.saver
    timeline = saver.timeline(thread_id)
    diagnosis = None if app.graph is None else app.diagnosis(thread_id)
    questions = saver.questions(thread_id, limit=None)
    return Story(timeline, questions, saver.answers(thread_id), app.graph, diagnosis)


def standing(thread: ThreadInfo) -> str:
    """A thread's status and place, such as "paused at review"."""
    if thread.waiting_at:
        return f"{thread.status} at {', '.join(thread.waiting_at)}"
    return thread.status


def _nodes_of(repair: dict[str, Any], action: str) -> list[str]:
    return [step["node"] for step in repair.get("steps", ()) if step["action"] == action]


def _line_of_answer(answer: Answer, width: int) -> Line:
    detail = brief(answer_in_words(answer), width)
    if ANSWERED_BY in answer.metadata:
        detail = f"by {brief(answer.metadata[ANSWERED_BY], width)}: {detail}"
    return Line(local_time(answer.at), "", "answered", answer.node, "", detail)


def _detail(entry: TimelineEntry, subagent: str | None, width: int) -> str:
    """What the entry says: the keys written, the question, the error, or who decided and why."""
    parts = []
    if subagent is not None:
        parts.append(f"in {brief(subagent, width)}")
    if entry.calls:
        parts.append(f"calls {brief(', '.join(entry.calls), width)}")
    elif entry.input is not None and subagent is None:
        parts.append(f"sent {brief(entry.input, min(width, 200))}")
    if entry.detail is not None:
        parts.append(_own_detail(entry.kind, entry.detail, width))
    return "; ".join(filter(None, parts))


def _own_detail(kind: str, detail: Any, width: int) -> str:
    match kind:
        case "ran" | "edit":
            return brief(f"wrote {', '.join(detail)}", width) if detail else ""
        case "asked":
            return brief(in_words(detail), width)
        case "failed":
            return brief(str(detail), max(width, 300))
        case "progress":
            return amount(detail["done"], detail["total"])
        case "invalidate":
            return _decision(detail, detail["nodes"])
        case "rerun":
            return _decision(detail, _nodes_of(detail, "run"))
        case "accept":
            changes = detail.get("changes", ())
            return _decision(detail, [change["node"] or change["name"] for change in changes])
    return brief(detail, width)


def _decision(detail: dict[str, Any], nodes: list[str]) -> str:
    text = f"by {detail['who']}"
    if detail["reason"]:
        text += f": {brief(detail['reason'], 200)}"
    if nodes:
        text += f" ({brief(', '.join(dict.fromkeys(nodes)), 60)})"
    return text
