"""What proving gives, and how it reads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from ..validation.report import counted, printable, some
from .jobs import Outcome

_REASONS_SHOWN = 20


@dataclass(frozen=True)
class NodeProof:
    """The outcome for one stale node of one thread.

    Attributes:
        node: The node's path. It is "" for a finding about the state.
        outcome: "same", "differs" or "unknown".
        reason: What differs, or what was missing. It is "" for "same".
    """

    node: str
    outcome: Outcome
    reason: str = ""


@dataclass(frozen=True)
class Proof:
    """The outcome for one thread.

    Attributes:
        thread_id: The thread.
        nodes: One entry for each stale node. A thread that was fresh has none.
    """

    thread_id: str
    nodes: tuple[NodeProof, ...] = ()

    @property
    def outcome(self) -> Outcome:
        """ "same" if the thread is fresh now. One node that differs makes it "differs"."""
        outcomes = {node.outcome for node in self.nodes}
        if "differs" in outcomes:
            return "differs"
        return "unknown" if "unknown" in outcomes else "same"

    def to_dict(self) -> dict[str, Any]:
        """The same as data for JSON."""
        nodes = [asdict(node) for node in self.nodes]
        return {"thread_id": self.thread_id, "outcome": self.outcome, "nodes": nodes}


@dataclass(repr=False)
class Proofs:
    """The outcomes for many threads. `str()` gives them as text.

    Attributes:
        threads: One proof for each thread that was stale.
        replays: How many replays that took. Threads with the same inputs share one.
    """

    threads: list[Proof] = field(default_factory=list)
    replays: int = 0

    def thread_ids(self, outcome: Outcome) -> list[str]:
        """The threads with this outcome."""
        return [proof.thread_id for proof in self.threads if proof.outcome == outcome]

    def to_dict(self) -> dict[str, Any]:
        """The same as data for JSON."""
        return {
            "same": len(self.thread_ids("same")),
            "differs": len(self.thread_ids("differs")),
            "unknown": len(self.thread_ids("unknown")),
            "replays": self.replays,
            "threads": [proof.to_dict() for proof in self.threads],
        }

    def __str__(self) -> str:
        if not self.threads:
            return "No thread is stale, so there is nothing to prove."
        same, differs, unknown = (
            len(self.thread_ids(one)) for one in ("same", "differs", "unknown")
        )
        heading = (
            f"{counted(len(self.threads), 'stale thread')}: {same:,} proven the same, "
            f"{differs:,} {'differs' if differs == 1 else 'differ'}, {unknown:,} unknown."
        )
        return "\n".join([heading, *self._lines()])

    __repr__ = __str__

    def _lines(self) -> Iterator[str]:
        groups: dict[NodeProof, list[str]] = {}
        for proof in self.threads:
            for node in proof.nodes:
                groups.setdefault(node, []).append(proof.thread_id)
        largest_first = sorted(groups.items(), key=lambda group: -len(group[1]))
        for node, thread_ids in largest_first[:_REASONS_SHOWN]:
            where = f"{counted(len(thread_ids), 'thread')} ({some(thread_ids)})"
            yield f"  {printable(node.node) or 'state'}: {node.outcome} in {where}"
            if node.reason:
                yield f"    {printable(node.reason)}"
        if len(groups) > _REASONS_SHOWN:
            yield f"  … {len(groups) - _REASONS_SHOWN:,} more; the JSON has them all"
