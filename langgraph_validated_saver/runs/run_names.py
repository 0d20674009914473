"""How code inside a node finds the run that it is part of."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from .._langgraph.discovery import calling_task, task_of

if TYPE_CHECKING:
    from .graph_run import GraphRun


class RunName(str):
    """Stands in each task's config, and leads from there to the task's run while that lasts."""

    __slots__ = ("_run", "was_cut_short")

    def __init__(self, _: str) -> None:
        self._run: GraphRun | None = None
        # Whether the run ended with tasks under way.
        self.was_cut_short = False

    @classmethod
    def new(cls) -> RunName:
        return cls(f"{os.getpid()}-{os.urandom(8).hex()}")

    @property
    def run(self) -> GraphRun | None:
        # A forked child must not write through its parent's session.
        return self._run if self.startswith(f"{os.getpid()}-") else None

    @run.setter
    def run(self, run: GraphRun | None) -> None:
        self._run = run

    def __deepcopy__(self, memo: Any) -> RunName:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def run_named(name: str | None) -> GraphRun | None:
    """Return the run that a task's config names, unless it has ended."""
    return name.run if isinstance(name, RunName) else None


def calling_run() -> tuple[GraphRun | None, str]:
    """Return the run and the task id of the node that this code runs in."""
    name, task_id = task_of(calling_task())
    return run_named(name), task_id
