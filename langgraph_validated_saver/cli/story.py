"""One thread as `show` tells it, on the terminal and on the page alike."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ..threads.timeline import Timeline, TimelineEntry
from ..validation.report import Report
from ..validation.snapshots import is_under
from ..views.formatting import amount, brief

_VERBS = {"accept": "accepted", "invalidate": "invalidated", "rerun": "repaired", "edit": "edited"}


class Line(NamedTuple):
    time: str
    step: str
    what: str
    node: str
    # "stale", "reused", "left behind", or nothing.
    mark: str
    detail: str


@dataclass(frozen=True)
class Story:
    timeline: Timeline
    # None where no graph was given to compare with.
    report: Report | None
    # The nodes that a repair would or might run again. None where that cannot be told.
    redone: Collection[str] | None = ()

    @cached_property
    def stale(self) -> frozenset[str]:
        return frozenset(self.report.changes.nodes if self.report else self.timeline.invalidated)

    @cached_property
    def _reused(self) -> set[tuple[str, str]]:
        """(the head after a repair, node) for each node that only answered from the record."""
        found = set()
        for event in self.timeline.events:
            steps = event.details.get("steps", ()) if event.kind == "rerun" else ()
            ran = {step["node"] for step in steps if step["action"] == "run"}
            kept = {step["node"] for step in steps if step["action"] == "reuse"} - ran
            found |= {(event.checkpoint_id or "", node) for node in kept}
        return found

    def mark(self, entry: TimelineEntry) -> str:
        if not entry.on_branch:
            return "left behind"
        counts = entry.kind == "progress" or (entry.in_run and entry.kind in ("ran", "asked"))
        if counts and entry.node in self.stale:
            return "stale"
        return "reused" if entry.kind == "ran" and self._was_reused(entry) else ""

    def _was_reused(self, entry: TimelineEntry) -> bool:
        return any(
            event.details["replaced"] < (entry.checkpoint_id or "") and entry.at <= event.at
            for event in self.timeline.events
            if (event.checkpoint_id, entry.node) in self._reused
        )

    def state_of(self, node: str) -> str:
        """Where a node of the root graph stands in the current run."""
        if any(is_under(path, node) for path in self.stale):
            return "stale"
        if any(is_under(path, node) for path in self.timeline.thread.waiting_at):
            return "waiting"
        ran = (e.in_run and e.kind == "ran" and e.node == node for e in self.timeline.entries)
        if not any(ran):
            return "ahead"
        is_redone = self.redone is None or any(is_under(path, node) for path in self.redone)
        return "doubtful" if is_redone else "reused"

    @property
    def standing(self) -> str:
        thread = self.timeline.thread
        places = ", ".join(thread.waiting_at)
        return f"{thread.status} at {places}" if places else thread.status

    def lines(self, last: int | None) -> Iterator[Line]:
        for entry in self.timeline.entries[-last if last else 0 :]:
            yield Line(
                f"{entry.at.astimezone():%Y-%m-%d %H:%M:%S}",
                "" if entry.step is None or entry.kind == "input" else str(entry.step),
                _VERBS.get(entry.kind, entry.kind),
                entry.node + (f" (x{entry.tasks})" if entry.tasks > 1 else ""),
                self.mark(entry),
                _detail(entry),
            )

    def to_dict(self, last: int | None) -> dict[str, Any]:
        entries = self.timeline.entries[-last if last else 0 :]
        return {
            **vars(self.timeline.thread),
            "timeline": [
                {**vars(entry), "stale": self.mark(entry) == "stale"} for entry in entries
            ],
            "report": self.report and self.report.to_dict(),
        }


def _detail(entry: TimelineEntry) -> str:
    detail = entry.detail
    if entry.kind in ("ran", "edit"):
        return brief(f"wrote {', '.join(detail)}") if detail else ""
    if entry.kind == "progress":
        return amount(**detail)
    if entry.kind == "invalidate":
        return f"by {detail['who']}: {brief(', '.join(detail['nodes']))}"
    if entry.kind in ("accept", "rerun"):
        redone = [step["node"] for step in detail.get("steps", ()) if step["action"] == "run"]
        changed = [change["node"] or change["name"] for change in detail.get("changes", ())]
        nodes = redone if entry.kind == "rerun" else changed
        about = f" ({brief(', '.join(dict.fromkeys(nodes)), 60)})" if nodes else ""
        reason = f": {brief(detail['reason'], 200)}" if detail["reason"] else ""
        return f"by {detail['who']}{reason}{about}"
    return "" if detail is None else brief(detail)
