"""Who drives a run: the task or thread that invoked it, or that takes its stream's chunks.

A stream runs only while its reader asks for the next chunk. So code that is itself the reader
can know that the stream will not move, and nobody else can.
"""

from __future__ import annotations

import asyncio
import inspect
import sys
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

# Frames of these packages only pass chunks on.
_RELAYS = ("langgraph", "langchain_core")


def running_loop() -> asyncio.AbstractEventLoop | None:
    """Return the event loop that is running on this thread, if one is."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


@dataclass(frozen=True)
class Caller:
    """Where some code is running. It keeps no frame and no task alive."""

    thread: int
    task: weakref.ref[asyncio.Task[Any]] | None
    # How often the task had been asked to cancel by then.
    cancellations: int
    # On a worker thread: the user's frames, innermost first, each with its current instruction.
    frames: tuple[tuple[tuple[int, int], int], ...]

    @classmethod
    def here(cls) -> Caller:
        """Describe the code that calls this."""
        thread = threading.get_ident()
        task = asyncio.current_task() if running_loop() else None
        if task:
            return cls(thread, weakref.ref(task), task.cancelling(), ())
        if thread == threading.main_thread().ident:
            return cls(thread, None, 0, ())
        return cls(thread, None, 0, _user_frames(sys._getframe(1)))

    @property
    def is_cancelled(self) -> bool:
        """Whether its task has been asked to cancel since."""
        task = self.task() if self.task else None
        return task is not None and task.cancelling() > self.cancellations

    def is_current_task(self) -> bool:
        """Whether `here` would give this again, for code in an asyncio task."""
        task = self.task() if self.task else None
        if task is None or self.thread != threading.get_ident():
            return False
        is_running = task is asyncio.current_task(task.get_loop())
        return is_running and task.cancelling() == self.cancellations

    def continues(self, earlier: Caller) -> bool:
        """Whether this is the same flow of control as `earlier`, further on.

        A pool's thread serves unrelated jobs, so there the function that was running then must
        be running still. If it stands at the same instruction, it is the pool's own loop.
        """
        if self.thread != earlier.thread or self.task != earlier.task:
            return False
        if not earlier.frames:
            return True
        frame, instruction = earlier.frames[0]
        return dict(self.frames).get(frame, instruction) != instruction


def _user_frames(frame: FrameType | None) -> tuple[tuple[tuple[int, int], int], ...]:
    found = []
    while frame:
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
        if not is_generator and not frame.f_globals.get("__name__", "").startswith(_RELAYS):
            found.append(((id(frame), id(frame.f_code)), frame.f_lasti))
        frame = frame.f_back
    return tuple(found)


class StreamReader:
    """Follows a stream through its queue: it yields each chunk that it takes from there.

    `on_wake` is called each time the reader comes back for another chunk.
    """

    def __init__(
        self, queue: Any, is_async: bool, caller: Caller, on_wake: Callable[[], None]
    ) -> None:
        self.caller = caller
        # When the stream yielded its last chunk, if it has stood there since.
        self.suspended_at: float | None = None
        self._queue = queue
        self._method = "get_nowait" if is_async else "get"
        self._take = getattr(queue, self._method)
        self._on_wake = on_wake
        setattr(queue, self._method, self._take_chunk)

    @property
    def has_read_all(self) -> bool:
        """Whether every chunk so far has been handed out."""
        return bool(self._queue.empty())

    def close(self) -> None:
        vars(self._queue).pop(self._method)

    def _take_chunk(self) -> Any:
        if self.suspended_at is not None:
            self.suspended_at = None
            if not self.caller.is_current_task():  # Describing it anew is slow, for every chunk.
                self.caller = Caller.here()
            self._on_wake()
        chunk = self._take()
        self.suspended_at = time.monotonic()
        return chunk
