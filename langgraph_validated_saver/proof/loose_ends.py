"""Effects that a node leaves for later, which the seal would stop only after its verdict.

A node may write to a file's buffer, fill a queue, or wake a thread that the import started. None
of that is a system call yet.
"""

from __future__ import annotations

import asyncio
import gc
import io
import queue
import threading
import time
from contextlib import suppress
from typing import Any

_BUFFERED_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_QUEUES = (queue.Queue, queue.SimpleQueue, asyncio.Queue)
_POLL_SECONDS = 0.001
_LONGEST_WAIT_SECONDS = 2


class LooseEnds:
    """The files and queues that the process has now. Make it after the import, before the seal."""

    def __init__(self) -> None:
        everything = gc.get_objects()
        # By `type`, because `isinstance` would set off a lazy proxy.
        self._files = [one for one in everything if issubclass(type(one), _BUFFERED_FILES)]
        self._queues = [one for one in everything if issubclass(type(one), _QUEUES)]
        self._flush()
        self._lengths = self._queue_lengths()

    def follow_up(self) -> str | None:
        """Let what a replay has set in motion meet the seal. Returns what else it has left."""
        self._flush()
        if not _other_threads_come_to_rest():
            return "it left another thread of the app busy"
        before, self._lengths = self._lengths, self._queue_lengths()
        if any(now > then for now, then in zip(self._lengths, before, strict=True)):
            return "it put work in a queue, and a proof cannot follow that"
        return None

    def _flush(self) -> None:
        for file in self._files:
            with suppress(ValueError, OSError):  # It is closed.
                file.flush()

    def _queue_lengths(self) -> list[int]:
        return [_length(one) for one in self._queues]


def _length(waiting: Any) -> int:
    """A `Queue` also counts the items that a thread has taken and is still working on."""
    return int(getattr(waiting, "unfinished_tasks", 0) + waiting.qsize())


def _other_threads_come_to_rest() -> bool:
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while threading.active_count() > 1:
        time.sleep(_POLL_SECONDS)
        others = set(threading.enumerate()) - {threading.current_thread()}
        if not any(map(_is_runnable, others)):
            break
        if time.monotonic() > deadline:
            return False
    return True


def _is_runnable(thread: threading.Thread) -> bool:
    """One that waits for the GIL is woken when this opens the file, and so counts too."""
    try:
        with open(f"/proc/self/task/{thread.native_id}/stat", "rb") as status:
            return status.read().rpartition(b")")[2].split()[0] == b"R"
    except OSError:  # It has ended.
        return False
