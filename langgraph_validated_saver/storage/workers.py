"""The threads on which a saver talks to its database."""

from __future__ import annotations

import asyncio
import contextvars
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

# They are started as needed. There are many more than connections, because one that waits for a
# locked row keeps its thread but not its connection.
MAX_WORKERS = 64
# Python itself lets a busy thread keep another waiting this long.
PACE_SECONDS = 0.005
MAX_DELAY_SECONDS = 0.25
STALL_SECONDS = 0.05


class Workers:
    """Threads of the saver's own, so that the event loop's default executor is never tied up."""

    def __init__(self, name: str) -> None:
        self._name = f"validated-saver-{name}"
        # By process id, since a forked child has none of its parent's threads.
        self._executors: dict[int, ThreadPoolExecutor] = {}

    def submit(self, work: Callable[..., T], *arguments: Any) -> Future[T]:
        """Start `work` on one of the threads."""
        pid = os.getpid()
        executor = self._executors.get(pid)
        if executor is None:
            executor = self._executors.setdefault(pid, ThreadPoolExecutor(MAX_WORKERS, self._name))
        try:
            return executor.submit(work, *arguments)
        except RuntimeError:  # It was closed just now, or the interpreter is exiting.
            done: Future[T] = Future()
            done.set_result(work(*arguments))
            return done

    async def call(self, work: Callable[..., T], *arguments: Any) -> T:
        """Await `work`, which runs in a copy of the caller's context."""
        context = contextvars.copy_context()
        return await asyncio.wrap_future(self.submit(context.run, work, *arguments))

    def close(self) -> None:
        """Let the threads end when their work is done. Later work gets new ones."""
        executor = self._executors.pop(os.getpid(), None)
        if executor is not None:
            executor.shutdown(wait=False)


class _Queued(NamedTuple):
    """Work in the line of `SerialWorkers`."""

    future: Future[Any]
    work: Callable[[], Any]

    def run(self) -> None:
        """Do the work unless it has been cancelled, and give the future its outcome."""
        if self.future.set_running_or_notify_cancel():
            try:
                self.future.set_result(self.work())
            except BaseException as error:
                self.future.set_exception(error)


class SerialWorkers(Workers):
    """Workers for jobs that would only wait for each other, as writes to SQLite do.

    One thread does them in order, which spares many switches between threads. A second stands by,
    and joins in once the line has not moved for `STALL_SECONDS`. So a job that is stuck, as in a
    user's serializer, does not hold up the others.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._begin_empty()

    def _begin_empty(self) -> None:
        self._pid = os.getpid()
        # It guards the attributes below.
        self._changed = threading.Condition()
        self._line: deque[_Queued] = deque()
        self._last_moved = 0.0
        self._serving = 0
        self._has_standby = False

    def submit(self, work: Callable[..., T], *arguments: Any) -> Future[T]:
        """Put `work` at the end of the line."""
        if self._pid != os.getpid():  # The jobs that a fork copied are the parent's to do.
            self._begin_empty()
        future: Future[T] = Future()
        with self._changed:
            self._line.append(_Queued(future, partial(work, *arguments)))
            if not self._serving:
                self._changed.notify()
        self._call_standby()
        return future

    def _call_standby(self) -> None:
        with self._changed:
            if self._has_standby or not self._line:
                return
            self._has_standby = True
        super().submit(self._stand_by)

    def _stand_by(self) -> None:
        with self._changed:
            while self._line and self._serving and not self._is_stalled():
                self._changed.wait(STALL_SECONDS)
            self._has_standby = False
            self._serving += 1
        while job := self._next_job():
            self._call_standby()
            job.run()

    def _is_stalled(self) -> bool:
        return time.monotonic() - self._last_moved >= STALL_SECONDS

    def _next_job(self) -> _Queued | None:
        """Take the first job. If there is none, this thread stops serving."""
        with self._changed:
            if not self._line:
                self._serving -= 1
                self._changed.notify()
                return None
            self._last_moved = time.monotonic()
            return self._line.popleft()


class _Waiting(NamedTuple):
    """A commit in the pacer's line."""

    start: Callable[[], bool]
    # By the monotonic clock.
    added_at: float


class Pacer:
    """Starts the background commits of all runs in order, one every `PACE_SECONDS`.

    Most of a commit's cost does not depend on its size. So when more commits are due than that, as
    in a server with no CPU to spare, each waits and takes more writes along. None waits for longer
    than `MAX_DELAY_SECONDS`.
    """

    def __init__(self) -> None:
        # Its thread is joined when the interpreter exits, so nothing is left in the line.
        self._thread = Workers("pace")
        self._begin_empty()

    def _begin_empty(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._line: deque[_Waiting] = deque()
        self._is_running = False

    def add(self, start: Callable[[], bool]) -> None:
        """Call `start` in its turn. It must not block, and returns whether it started a commit."""
        if self._pid != os.getpid():  # The commits that a fork copied are the parent's to make.
            self._begin_empty()
        with self._lock:
            self._line.append(_Waiting(start, time.monotonic()))
            was_running, self._is_running = self._is_running, True
        if not was_running:
            self._thread.submit(self._run)

    def close(self) -> None:
        """Let the thread end when the line is empty."""
        self._thread.close()

    def _run(self) -> None:
        last_started = 0.0
        while True:
            with self._lock:
                if not self._line:
                    self._is_running = False
                    return
                first = self._line.popleft()
            turn = max(first.added_at, last_started) + PACE_SECONDS
            delay = min(turn, first.added_at + MAX_DELAY_SECONDS) - time.monotonic()
            if delay > 0:
                time.sleep(delay)
            if first.start():
                last_started = time.monotonic()
