"""A loop's writes on their way to the saver."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, NamedTuple

from langgraph._internal import _constants as keys

from .compat import TranscriptChannel
from .stream_reader import running_loop

_CONTEXT_KEY = "__pregel_validated_write"
# For a wrapper that passes on a config of its own making.
_write_context: ContextVar[Any] = ContextVar("validated_saver_write", default=None)
# Where the config stands among the arguments of LangGraph's two kinds of write.
_CONFIG_OF_WRITES = 0
_CONFIG_OF_CHECKPOINT = -4


class Bypass(NamedTuple):
    """Which of the saver's methods a run need not call, as no subclass or wrapper replaces them."""

    put: bool
    put_writes: bool


def write_context_of(config: Mapping[str, Any]) -> Any:
    """Return what a run attached to this call of `put` or `put_writes`, or None if none made it."""
    return config[keys.CONF].get(_CONTEXT_KEY) or _write_context.get()


class Outbox:
    """Sends writes straight to the run's queue, or else through the saver's methods."""

    def __init__(
        self, loop: Any, bypass: Bypass, event_loop: asyncio.AbstractEventLoop | None
    ) -> None:
        self._event_loop = event_loop
        # The loop's own way to run work in the background.
        self.submit = loop.submit
        # A transcript's conflicts are settled by LangGraph's own call of put.
        has_transcript = any(isinstance(spec, TranscriptChannel) for spec in loop.specs.values())
        self._queues_checkpoints = all(bypass) and not has_transcript
        self._queues_writes = bypass.put_writes
        self._under_way = 0
        self._changed = threading.Condition()

    @property
    def is_empty(self) -> bool:
        """Whether every write has reached the run's queue."""
        return not self._under_way

    def writes(self, context: Any, work: Any, args: tuple[Any, ...]) -> Any:
        """Send a task's writes. `work(*args)` is how LangGraph would store them."""
        if self._queues_writes:
            return context.queue_writes(*args)
        return self._call_saver(work, context, args, _CONFIG_OF_WRITES)

    def checkpoint(self, context: Any, work: Any, args: tuple[Any, ...]) -> Any:
        """Send a checkpoint. `work(*args)` is how LangGraph would store it."""
        if self._queues_checkpoints:
            return context.queue_checkpoint(*args[_CONFIG_OF_CHECKPOINT:])
        _detach(args[_CONFIG_OF_CHECKPOINT + 1]["channel_values"])
        return self._call_saver(work, context, args, _CONFIG_OF_CHECKPOINT)

    def wait(self, timeout: float) -> None:
        """Wait for writes that go through the saver's methods, unless that would block them."""
        if self._event_loop and running_loop() is self._event_loop:
            return
        with self._changed:
            self._changed.wait_for(lambda: self.is_empty, timeout)

    def awaitable(self, future: Future[None]) -> asyncio.Future[None]:
        """Return the future of an async run's last commit in a form that asyncio can wait for."""
        wrapper = asyncio.wrap_future(future, loop=self._event_loop)
        # The run's end raises a failed write's error, so asyncio need not log it.
        wrapper.add_done_callback(lambda done: done.cancelled() or done.exception())
        return wrapper

    def _call_saver(self, work: Any, context: Any, args: tuple[Any, ...], place: int) -> Any:
        arguments = list(args)
        config = args[place]
        arguments[place] = {**config, keys.CONF: {**config[keys.CONF], _CONTEXT_KEY: context}}
        token = _write_context.set(context)
        try:
            future = self.submit(work, *arguments)
        finally:
            _write_context.reset(token)
        self._count(+1)
        future.add_done_callback(lambda _: self._count(-1))
        return future

    def _count(self, change: int) -> None:
        with self._changed:
            self._under_way += change
            self._changed.notify_all()


def _detach(values: dict[str, Any]) -> None:
    """Copy the containers among the values, which will be stored late.

    A join's set is filled in place, and would show arrivals from a later step.
    """

    def copied(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(copied, value))
        if type(value) in (set, list, dict):
            return value.copy()
        return value

    values.update({channel: copied(value) for channel, value in values.items()})
