"""A run's writes, committed in order and in few transactions.

A write that nobody waits for, as under durability="async", is committed in the background after a
short delay, together with those that have followed it. Waiting for a write ends the delay.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Generator
from concurrent.futures import Future
from typing import Any

from ..storage.writing import Change, ThreadWriter


class Commit(Future[None]):
    """A queue's next commit. Both a sync and an async loop can wait for it, which starts it."""

    def __init__(self, queue: WriteQueue) -> None:
        super().__init__()
        self._queue = queue
        self.set_running_or_notify_cancel()  # Many writes share it, so none may cancel it.

    def result(self, timeout: float | None = None) -> None:
        if timeout is None and not self.done():
            self._queue.flush()
        super().result(timeout)

    def __await__(self) -> Generator[Any, None, None]:
        if not self.done():
            self._queue.hurry()
            yield from asyncio.wrap_future(self).__await__()
        self.result()


class WriteQueue:
    """Commits changes to one thread in the order in which they were added.

    `with_each_commit` is a change that every transaction begins with.
    """

    def __init__(self, writer: ThreadWriter, with_each_commit: Change) -> None:
        self.writer = writer
        # After a failed commit nothing more is written, so history never has a hole.
        self.error: BaseException | None = None
        self.has_written = False
        self._with_each_commit = with_each_commit
        self._queued: list[Change] = []
        # Resolves when the changes that are now queued have been committed.
        self._stored = Commit(self)
        # Whether a background commit is due or under way.
        self._is_draining = False
        self._queue_lock = threading.RLock()
        self._commit_lock = threading.RLock()

    def add(self, change: Change, in_background: bool = True) -> Commit:
        """Queue a change, and return a future that resolves once it is durable.

        Without `in_background`, it waits for the next commit that something else starts.
        """
        with self._queue_lock:
            self._queued.append(change)
            self.has_written = True
            stored = self._stored
            starts_draining = in_background and not self._is_draining
            self._is_draining |= starts_draining
        if starts_draining:
            self.writer.store.pacer.add(self._start_draining)
        return stored

    def hurry(self) -> None:
        """Commit what is queued in the background, with no delay."""
        self.writer.store.writing.submit(self.flush)

    def commit(self, change: Change) -> None:
        """Commit a change, with all that is queued before it, on this thread."""
        self.add(change, in_background=False).result()

    def commit_alone(self, change: Change) -> None:
        """Commit a change in a transaction of its own, whose failure the caller may mend."""
        with self._commit_lock:
            self.finish()
            self.has_written = True
            self.writer.commit([self._with_each_commit, change])

    def finish(self) -> None:
        """Commit what is queued, and raise if any write has failed."""
        self.flush()
        if self.error:
            raise self.error

    def flush(self) -> None:
        """Commit what is queued, on this thread. Errors go to the futures."""
        with self._commit_lock:
            with self._queue_lock:
                if not self._queued:
                    return
                changes, self._queued = self._queued, []
                stored, self._stored = self._stored, Commit(self)
            try:
                if not self.error:
                    self.writer.commit([self._with_each_commit, *changes])
            except Exception as error:
                self.error = error
            except BaseException as error:
                self.error = error
                stored.set_exception(error)
                raise
            failure = self.error
        if failure:
            stored.set_exception(failure)
        else:
            stored.set_result(None)

    def _start_draining(self) -> bool:
        """Take the pacer's turn. Returns False if another commit has left nothing to do."""
        with self._queue_lock:
            self._is_draining = has_changes = bool(self._queued)
        if has_changes:
            self.writer.store.writing.submit(self._drain)
        return has_changes

    def _drain(self) -> None:
        self.flush()
        with self._queue_lock:
            self._is_draining = has_more = bool(self._queued)
        if has_more:  # Back of the line, so that a busy run cannot starve the others.
            self.writer.store.pacer.add(self._start_draining)
