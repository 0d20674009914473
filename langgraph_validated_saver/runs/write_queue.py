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
    def __init__(self, writer: ThreadWriter) -> None:
        self.writer = writer
        # After a failed commit nothing more is written, so history never has a hole.
        self.error: BaseException | None = None
        self.has_written = False
        self._queued: list[Change] = []
        self._stored = _uncancellable()
        self._draining = False
        self._queue_lock = threading.RLock()
        self._commit_lock = threading.RLock()

    def add(self, change: Change, in_background: bool = True) -> Future[None]:
        """The future resolves once the change is durable."""
        with self._queue_lock:
            self._queued.append(change)
            stored, self.has_written = self._stored, True
            start = in_background and not self._draining
            self._draining |= start
        if start:
            self.writer.store.writing.submit(self._drain)
        return stored

    def commit(self, change: Change) -> None:
        stored = self.add(change, in_background=False)
        self.flush()
        stored.result()

    def commit_alone(self, change: Change) -> None:
        """In a transaction of its own, whose failure the caller may mend and try again."""
        with self._commit_lock:
            self.finish()
            self.has_written = True
            self.writer.commit([change])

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
                    self.writer.commit(changes)
            except BaseException as error:
                self.error = error
                if not isinstance(error, Exception):
                    stored.set_exception(error)
                    raise
        if self.error:
            stored.set_exception(self.error)
        else:
            stored.set_result(None)

    def _drain(self) -> None:
        self.flush()
        with self._queue_lock:
            more = self._draining = bool(self._queued)
        if more:  # Back of the line, so that a busy run cannot starve the others.
            self.writer.store.writing.submit(self._drain)
