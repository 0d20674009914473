"""What a repair will do, or has done, node by node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from ..validation.notebook import ShownAsText
from ..validation.report import Report, printable, quoted
from .node_names import allow_argument, is_entry

Action = Literal["run", "may run", "reuse", "may reuse", "blocked", "drop", "wait"]


@dataclass(frozen=True)
class PlanStep:
    """What becomes of one node.

    Attributes:
        node: The path of the node, or of a tool.
        action: "run"; "may run", if an earlier node's new result calls for it; "reuse";
            "may reuse", for an unchanged tool with side effects, whose recorded reply answers the
            same call; "blocked", where it has side effects; "drop", where it is no longer on the
            thread's path; or "wait", where the thread stops.
        reason: Why, in words.
        count: How many of the node's tasks this holds for, in a loop or under `Send`.
    """

    node: str
    action: Action
    reason: str
    count: int = 1

    def to_dict(self) -> dict[str, Any]:
        """The step as plain JSON data."""
        return asdict(self)

    def __str__(self) -> str:
        times = f" (x{self.count})" if self.count > 1 else ""
        return printable(f"{self.action:<8} {self.node}{times}: {self.reason}")


def tally(steps: Iterable[PlanStep]) -> tuple[PlanStep, ...]:
    """Merge equal steps into one with their count, and leave out the hidden entry nodes."""
    counted = Counter(step for step in steps if not is_entry(step.node))
    return tuple(replace(step, count=count) for step, count in counted.items())


@dataclass(frozen=True, repr=False)
class Plan(ShownAsText):
    """What `rerun` would do.

    It is a forecast: it takes a node that runs again to write the same keys as before.

    Attributes:
        thread_id: The thread that it is for.
        steps: What becomes of each node, in the order of the run.
        report: Why the thread is stale.
        notes: What else the repair may meet: breakpoints, and edits that people made.
    """

    thread_id: str
    steps: tuple[PlanStep, ...]
    report: Report
    notes: tuple[str, ...] = ()

    def _nodes(self, action: Action) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step.node for step in self.steps if step.action == action))

    @property
    def will_run(self) -> tuple[str, ...]:
        """The nodes that are sure to run."""
        return self._nodes("run")

    @property
    def may_run(self) -> tuple[str, ...]:
        """The nodes that run if an earlier node's result turns out to differ."""
        return self._nodes("may run")

    @property
    def reused(self) -> tuple[str, ...]:
        """The nodes whose recorded results are sure to stand."""
        return self._nodes("reuse")

    @property
    def blocked(self) -> tuple[str, ...]:
        """The nodes and tools with side effects, at which the repair stops if they must run."""
        return self._nodes("blocked")

    def to_dict(self) -> dict[str, Any]:
        """The plan as plain JSON data."""
        return {
            "thread_id": self.thread_id,
            "will_run": list(self.will_run),
            "may_run": list(self.may_run),
            "reused": list(self.reused),
            "blocked": list(self.blocked),
            "notes": list(self.notes),
            "steps": [step.to_dict() for step in self.steps],
            "report": self.report.to_dict(),
        }

    def __repr__(self) -> str:
        return f"{self.report}\n\n{self}"

    def __str__(self) -> str:
        is_idle = all(step.action in ("reuse", "wait") for step in self.steps)
        outlook = "runs no node" if is_idle else "goes like this"
        lines = [f"A repair of thread {quoted(self.thread_id)} {outlook}:"]
        lines += [f"  {step}" for step in self.steps]
        lines += map(printable, self.notes)
        if self.blocked:
            allow = allow_argument(self.blocked)
            lines.append(f"To let those side effects happen again, pass {allow}.")
        return "\n".join(lines)
