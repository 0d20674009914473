"""A loop's writes on their way to the saver."""

from __future__ import annotations

import asyncio
import threading
from concurrent.futures import Future
from typing import Any

from langgraph._internal import _constants as keys
from langgraph.channels.transcript import TranscriptChannel
from langgraph.pregel._loop import AsyncPregelLoop

ERRAND_KEY = "__pregel_validated_errand"


class Outbox:
    """Writes go straight to the run's journal, unless a subclass or a wrapper must see them.

    `direct` says whether put and put_writes may be bypassed.
    """

    # The loop's own way to run work in the background.
    submit: Any

    def __init__(self, loop: Any, direct: tuple[bool, bool]) -> None:
        is_async = isinstance(loop, AsyncPregelLoop)
        self._event_loop = asyncio.get_running_loop() if is_async else None
        # A transcript's conflicts are settled by LangGraph's own call of put.
        transcripts = any(isinstance(spec, TranscriptChannel) for spec in loop.specs.values())
        self._direct_put, self._direct_writes = all(direct) and not transcripts, direct[1]
        self._wrapped: tuple[object, Any] = None, None
        self._errands = 0
        self._errands_changed = threading.Condition()

    @property
    def is_empty(self) -> bool:
        return not self._errands

    def writes(self, errand: Any, work: Any, args: tuple[Any, ...]) -> Any:
        if self._direct_writes:
            return self.awaitable(errand.queue_writes(*args))
        return self._send(work, errand, args, 0)

    def checkpoint(self, errand: Any, work: Any, args: tuple[Any, ...]) -> Any:
        if self._direct_put:
            return self.awaitable(errand.queue_checkpoint(*args[2:]))
        _detach(args[3]["channel_values"])
        return self._send(work, errand, args, 2)

    def wait(self, timeout: float) -> None:
        """Wait for writes that go through the saver's methods, unless that would block them."""
        if self._errands and not (self._event_loop and running_loop() is self._event_loop):
            with self._errands_changed:
                self._errands_changed.wait_for(lambda: not self._errands, timeout)

    def _send(self, work: Any, errand: Any, args: tuple[Any, ...], at: int) -> Any:
        config = {**args[at], keys.CONF: {**args[at][keys.CONF], ERRAND_KEY: errand}}
        future = self.submit(work, *args[:at], config, *args[at + 1 :])
        self._count_errands(+1)
        future.add_done_callback(lambda _: self._count_errands(-1))
        return future

    def _count_errands(self, change: int) -> None:
        with self._errands_changed:
            self._errands += change
            self._errands_changed.notify_all()

    def awaitable(self, future: Future[None]) -> Any:
        if not self._event_loop:
            return future
        if self._wrapped[0] is not future or self._wrapped[1].cancelled():
            wrapped = asyncio.wrap_future(future, loop=self._event_loop)
            # The run's end raises a failed write's error, so asyncio need not log it.
            wrapped.add_done_callback(lambda done: done.cancelled() or done.exception())
            self._wrapped = future, wrapped
        return self._wrapped[1]


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _detach(values: dict[str, Any]) -> None:
    """A join's set is filled in place. Stored late, it would show arrivals from a later step."""

    def copied(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(copied, value))
        return value.copy() if type(value) in (set, list, dict) else value

    values.update({channel: copied(value) for channel, value in values.items()})
