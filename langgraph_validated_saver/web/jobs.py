"""Work that goes on after its request, such as a run or a repair, and how far it has got."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cachetools import LRUCache

_FINISHED_JOBS_KEPT = 200


class Page(NamedTuple):
    """A template with its values, and the response's status."""

    template: str
    values: dict[str, Any]
    status: int = 200


@dataclass
class Job:
    """One piece of work. The work itself updates `done`, `total` and `step`.

    Attributes:
        title: What is being done.
        thread_id: The thread whose saved progress is shown meanwhile, if there is one.
        done: How many threads it has got through.
        total: How many there are, if that is known.
        step: What it did last, in words.
        can_stop: Whether it is going through threads, and so can end after any of them.
        is_stopping: Whether it has been asked to.
    """

    title: str
    thread_id: str | None = None
    done: int = 0
    total: int | None = None
    step: str = ""
    can_stop: bool = False
    is_stopping: bool = False
    id: str = field(default_factory=lambda: secrets.token_hex(8))

    def advance(self, count: int = 1) -> None:
        """Note that so many more threads are done."""
        self.done += count

    def node_finished(self, node: str) -> None:
        """Note that a node of the job's run has finished."""
        self.step = f"{node} has finished."


class Started(NamedTuple):
    """A job and the task that gives its resulting page."""

    job: Job
    task: asyncio.Future[Page]


class Jobs:
    """The running jobs and the latest finished ones. A job survives a closed browser tab."""

    def __init__(self) -> None:
        self._running: dict[str, Started] = {}
        self._finished: LRUCache[str, Started] = LRUCache(_FINISHED_JOBS_KEPT)

    def start(self, job: Job, work: Callable[[Job], Awaitable[Page]]) -> None:
        """Begin the work on the running event loop."""

        def retire(_: object) -> None:
            self._finished[job.id] = self._running.pop(job.id)

        task = asyncio.ensure_future(work(job))
        self._running[job.id] = Started(job, task)
        task.add_done_callback(retire)

    @property
    def running(self) -> list[Job]:
        """The jobs that have not ended, oldest first."""
        return [started.job for started in list(self._running.values())]

    def find(self, job_id: str) -> Started | None:
        """The job of this id, or None if it is no longer kept."""
        return self._running.get(job_id) or self._finished.get(job_id)

    async def finish(self) -> None:
        """Let each job end with the thread that it is at, so that no run is cut short."""
        for job in self.running:
            job.is_stopping = True
        if self._running:
            await asyncio.wait([started.task for started in self._running.values()])
