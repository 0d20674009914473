"""A run's writes, committed in order. Those made during one commit share the next."""

from __future__ import annotations

import threading
from concurrent.futures import Future

from ..storage.writing import Change, ThreadWriter


def _uncancellable() -> Future[None]:
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    return future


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
        self._stored = _uncancellable()
        self._is_draining = False
        self._queue_lock = threading.RLock()
        self._commit_lock = threading.RLock()

    def add(self, change: Change, in_background: bool = True) -> Future[None]:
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
            self.writer.store.writing.submit(self._drain)
        return stored

    def commit(self, change: Change) -> None:
        """Commit a change, with all that is queued before it, on this thread."""
        stored = self.add(change, in_background=False)
        self.flush()
        stored.result()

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
                stored, self._stored = self._stored, _uncancellable()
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

    def _drain(self) -> None:
        self.flush()
        with self._queue_lock:
            self._is_draining = has_more = bool(self._queued)
        if has_more:  # Back of the line, so that a busy run cannot starve the others.
            self.writer.store.writing.submit(self._drain)
