"""What a repair will do, or has done, node by node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from ..validation.report import Report, printable, quoted
from .changes import is_entry

# A node, an action and the reason for it.
Entry = tuple[str, str, str]


@dataclass(frozen=True)
class PlanStep:
    """`action` is "run", "may run", "reuse", "blocked", "drop" or "wait"."""

    node: str
    action: str
    reason: str
    # How many of the node's tasks this holds for, in a loop or under `Send`.
    count: int = 1

    def __str__(self) -> str:
        times = f" (x{self.count})" if self.count > 1 else ""
        return printable(f"{self.action:<8} {self.node}{times}: {self.reason}")


def tally(entries: Iterable[Entry]) -> tuple[PlanStep, ...]:
    counted = Counter(entry for entry in entries if not is_entry(entry[0]))
    return tuple(PlanStep(*entry, count) for entry, count in counted.items())


@dataclass(frozen=True)
class Plan:
    """A forecast: it takes a node that runs again to write the same keys as before."""

    thread_id: str
    steps: tuple[PlanStep, ...]
    report: Report
    # What else the repair may meet: breakpoints and edits.
    notes: tuple[str, ...] = ()

    def _nodes(self, action: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step.node for step in self.steps if step.action == action))

    @property
    def will_run(self) -> tuple[str, ...]:
        return self._nodes("run")

    @property
    def may_run(self) -> tuple[str, ...]:
        return self._nodes("may run")

    @property
    def reused(self) -> tuple[str, ...]:
        return self._nodes("reuse")

    @property
    def blocked(self) -> tuple[str, ...]:
        """Nodes with side effects, at which the repair stops rather than run them again."""
        return self._nodes("blocked")

    def to_dict(self) -> dict[str, Any]:
        groups = "will_run", "may_run", "reused", "blocked", "notes"
        return {
            "thread_id": self.thread_id,
            **{group: list(getattr(self, group)) for group in groups},
            "steps": [asdict(step) for step in self.steps],
            "report": self.report.to_dict(),
        }

    def __str__(self) -> str:
        idle = all(step.action in ("reuse", "wait") for step in self.steps)
        verdict = "runs no node" if idle else "goes like this"
        lines = [f"A repair of thread {quoted(self.thread_id)} {verdict}:"]
        lines += [f"  {step}" for step in self.steps]
        lines += map(printable, self.notes)
        if self.blocked:
            names = printable(", ".join(f'"{name}"' for name in self.blocked))
            lines.append(f"To let those side effects happen again, pass allow=[{names}].")
        return "\n".join(lines)
