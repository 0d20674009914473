"""One thread as `show` and the page tell it: where it stands, and what has happened to it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from .. import Answer, Question, Report, ThreadInfo, Timeline, TimelineEntry
from .app import App, Verdict
from .formatting import amount, brief, local_time
from .questions import in_words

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
        verdict: The outcome of that comparison, or None.
    """

    timeline: Timeline
    questions: list[Question]
    answers: list[Answer]
    graph: Any
    verdict: Verdict | None

    @property
    def thread(self) -> ThreadInfo:
        """The thread, as a listing gives it."""
        return self.timeline.thread

    @property
    def report(self) -> Report | None:
        """What a resume would be told, or None if there was no graph to compare with."""
        if self.verdict is None:
            return None
        return self.verdict.report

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
        return "doubtful" if self._may_be_redone(node) else "reused"

    def lines(self, last: int, width: int = 80) -> Iterator[Line]:
        """The `last` entries, or with 0 all. A value in them is cut at `width` characters."""
        for entry in self.timeline.entries[-last:]:
            step = ""
            if entry.step is not None and entry.kind != "input":
                step = str(entry.step)
            node = entry.node
            if entry.tasks > 1:
                node += f" (x{entry.tasks})"
            what = _VERBS.get(entry.kind, entry.kind)
            detail = _detail(entry, width)
            yield Line(local_time(entry.at), step, what, node, self._mark(entry), detail)

    def to_dict(self, last: int) -> dict[str, Any]:
        """The story as data for JSON, with the `last` entries of the timeline, or with 0 all."""
        return {
            **self.thread.to_dict(),
            "timeline": [
                {**vars(entry), "stale": self._mark(entry) == "stale"}
                for entry in self.timeline.entries[-last:]
            ],
            "questions": [question.to_dict() for question in self.questions],
            "answers": [answer.to_dict() for answer in self.answers],
            "report": None if self.report is None else self.report.to_dict(),
        }

    @cached_property
    def _finished_nodes(self) -> set[str]:
        return {one.node for one in self.timeline.entries if one.in_run and one.kind == "ran"}

    def _may_be_redone(self, node: str) -> bool:
        if self.verdict is None or not self.verdict.report.stale:
            return False
        plan = self.verdict.plan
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
        paths = [entry.node, *(f"{entry.node}/{name}" for name in entry.calls)]
        return not self.stale.isdisjoint(paths)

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
            for node in set(_nodes_of(event.details, "reuse")) - set(
                _nodes_of(event.details, "run")
            ):
                reuses.setdefault(node, []).append((event.details["replaced"], event.at))
        return reuses


def read_story(app: App, thread_id: str) -> Story:
    """Read a thread, and compare it with the app's graph if there is one."""
    saver = app.saver
    timeline = saver.timeline(thread_id)
    verdict = None if app.graph is None else app.verdict(thread_id)
    questions = saver.questions(thread_id, limit=None)
    return Story(timeline, questions, saver.answers(thread_id), app.graph, verdict)


def standing(thread: ThreadInfo) -> str:
    """A thread's status and place, such as "paused at review"."""
    if thread.waiting_at:
        return f"{thread.status} at {', '.join(thread.waiting_at)}"
    return thread.status


def _nodes_of(repair: dict[str, Any], action: str) -> list[str]:
    return [step["node"] for step in repair.get("steps", ()) if step["action"] == action]


def _detail(entry: TimelineEntry, width: int) -> str:
    """What the entry says: the keys written, the question, the error, or who decided and why."""
    parts = []
    if entry.calls:
        parts.append(f"calls {brief(', '.join(entry.calls), width)}")
    elif entry.input is not None:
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
