"""Listening to a running loop.

A saver's own methods are called late, from other threads, and under durability="exit" hardly at
all. So the loop is given hooks that report each task and step as it happens.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any, Literal, NamedTuple, NoReturn, Protocol

from langchain_core.callbacks import BaseCallbackHandler
from langgraph._internal import _constants as keys
from langgraph.errors import GraphBubbleUp, GraphDrained, GraphInterrupt, ParentCommand
from langgraph.pregel import Pregel
from langgraph.pregel._loop import AsyncPregelLoop
from langgraph.types import PregelExecutableTask

from ..errors import StaleCheckpointError
from .discovery import RUN_KEY, Start
from .hooks import hooked
from .names import CONTROL, Write
from .outbox import Outbox, running_loop
from .routing import Routing

_CLOSING_SECONDS = 5

Ending = Literal["done", "paused", "failed", "abandoned"]
Breakpoints = tuple[list[str], list[str]]


class Refusal(StaleCheckpointError, GraphBubbleUp):
    """A refusal inside a node. As a GraphBubbleUp it passes retry policies and error handlers."""


class Task(NamedTuple):
    id: str
    # A @task goes by the node that calls it, "/" and its own name.
    name: str
    ns: str
    caller_id: str | None
    live: Any


def configurable_of(task: Task) -> Mapping[str, Any]:
    configurable: Mapping[str, Any] = task.live.config[keys.CONF]
    return configurable


def is_subgraph_node(task: Task) -> bool:
    """Whether the task is a compiled graph, with no code of its own around it."""
    return isinstance(getattr(task.live.proc, "steps", [None])[0], Pregel)


class Listener(Protocol):
    def began(self) -> None: ...
    def may_go_on(self) -> None: ...
    def scheduled(self, more: bool) -> bool: ...
    def called(self, task: Task) -> None: ...
    def task_wrote(self, task: Task, writes: Sequence[Write], cached: bool) -> bool: ...
    def step_ran(self) -> None: ...
    def checkpointed(self, source: str) -> None: ...
    def errand(self, task_id: str | None) -> Any: ...
    def end(self, ending: Ending | None) -> Future[None] | None: ...


class Watcher:
    """Our view of one loop. `direct` says whether put and put_writes may be bypassed."""

    def __init__(self, start: Start, listener: Listener, name: str, direct: tuple[bool, bool]):
        loop = self.loop = start.loop
        self.listener: Listener = listener
        self.is_async = isinstance(loop, AsyncPregelLoop)
        self.error: BaseException | None = None
        self._resting_since = 0.0
        # Its last step and checkpoint, for a subgraph that outlives it.
        self._ended_at = 0, ""
        self.consumer: object = None
        # Repair starts in the middle of history, even when that is the head.
        self.always_forks = False
        self._outbox = Outbox(loop, direct)
        self.routing = Routing(loop.nodes)
        self._unwinding: asyncio.Future[Any] | None = None
        self._running: dict[str, Any] = {}
        self._reported: set[str] = set()
        self._run_manager = start.run_manager
        self._handlers = start.run_manager.handlers
        start.run_manager.handlers = [*self._handlers, _FailedStart(self)]
        loop.__class__, loop.watcher = hooked(loop.__class__), self
        loop.config[keys.CONF][RUN_KEY] = loop.checkpoint_config[keys.CONF][RUN_KEY] = name
        if self.is_async:
            loop.stack.push_async_callback(self._aend)
            loop.stack.__aexit__ = self._unwind
        else:
            loop.stack.callback(self._end)
        self._queue = start.queue
        if start.queue is not None:
            self._watch_yields("get_nowait" if self.is_async else "get")

    @property
    def step(self) -> int:
        loop = self.loop
        return int(loop.step) if loop else self._ended_at[0]

    @property
    def checkpoint_id(self) -> str:
        loop = self.loop
        return str(loop.checkpoint["id"]) if loop else self._ended_at[1]

    @property
    def saves_each_step(self) -> bool:
        return bool(self.loop.durability != "exit")

    def task(self, task_id: str) -> Task | None:
        tasks = getattr(self.loop, "tasks", {})
        if (live := tasks.get(task_id)) is None:
            return None
        ns = live.config[keys.CONF][keys.CONFIG_KEY_CHECKPOINT_NS]
        if live.path[-1] is not True:
            return Task(task_id, live.name, ns, None, live)
        top = live.path
        while top[-1] is True:
            top = top[1]
        caller = next(other for other in list(tasks.values()) if other.path == top)
        return Task(task_id, f"{caller.name}/{live.name}", ns, caller.id, live)

    def tasks(self) -> list[Task]:
        return [task for id_ in list(getattr(self.loop, "tasks", ())) if (task := self.task(id_))]

    def unfinished(self) -> list[Task]:
        done = {id_ for id_, key, _ in self.loop.checkpoint_pending_writes if key not in CONTROL}
        return [task for task in self.tasks() if task.id not in done]

    def stopped_at(self) -> Breakpoints | None:
        """The breakpoints of this call, if it stopped at one."""
        loop = self.loop
        if loop.status not in ("interrupt_before", "interrupt_after"):
            return None
        return list(loop.interrupt_before), list(loop.interrupt_after)

    def outline(self) -> list[str]:
        """What the state holds, without the values."""
        loop = self.loop
        held = {key for key, channel in loop.channels.items() if channel.is_available()}
        written = {channel for _, channel, _ in loop.checkpoint_pending_writes}
        return sorted({*held, *written, *loop.checkpoint["channel_values"]})

    def resting_for(self) -> float:
        """How long the stream has been suspended at a yield, or 0."""
        since = self._resting_since
        return since and max(time.monotonic() - since, 1e-9)

    @property
    def is_streamed_async(self) -> bool:
        return self.is_async and self._queue is not None

    @property
    def was_left(self) -> bool:
        return isinstance(self.error, GeneratorExit | asyncio.CancelledError)

    @property
    def handed_over(self) -> bool:
        """Whether the loop ends because a task returned a Command for a graph around it."""
        return isinstance(self.error, ParentCommand)

    def stop(self) -> NoReturn:
        """Pause the run here, as a breakpoint does."""
        raise GraphInterrupt()

    def is_idle(self) -> bool:
        """Whether every task that was started has ended and stored its result."""
        return self._outbox.is_empty and all(
            future.done() and (future.cancelled() or isinstance(future.exception(), GraphBubbleUp))
            for future in list(self._running.values())
        )

    def wait_for_errands(self, timeout: float) -> None:
        self._outbox.wait(timeout)

    # What the loop's hooks report

    def starting(self) -> None:
        self._outbox.submit, self.loop.submit = self.loop.submit, self._submit

    def started(self) -> None:
        self._run_manager.handlers = self._handlers
        self.listener.began()

    def scheduled(self, more: bool) -> bool:
        self._reported.clear()
        self.routing = Routing(self.loop.nodes)
        if more:
            self.listener.may_go_on()
            for task in self.loop.tasks.values():
                self.routing.watch(task)
        return self.listener.scheduled(more)

    def reported(self, task_id: str) -> None:
        self._reported.add(task_id)
        self._running.pop(task_id, None)

    def _submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        loop = self.loop
        if loop is not None and work is loop.checkpointer_put_writes:
            return self._outbox.writes(self.listener.errand(args[2]), work, args)
        if loop is not None and work is loop._checkpointer_put_after_previous:
            return self._outbox.checkpoint(self.listener.errand(None), work, args)
        future = self._outbox.submit(work, *args, **kwargs)
        if self._queue is not None and args and isinstance(args[0], PregelExecutableTask):
            self._running[args[0].id] = future
            if args[0].id in self._reported:
                self._running.pop(args[0].id, None)
        return future

    def _watch_yields(self, method: str) -> None:
        """The stream yields each chunk that it takes, and asks for the next when it wakes."""
        take = getattr(self._queue, method)

        def watched_take() -> Any:
            if self._resting_since:
                self._resting_since = 0.0
                if self.loop and any(t.id not in self._reported for t in self.unfinished()):
                    self.listener.may_go_on()
            chunk = take()
            self._resting_since, self.consumer = time.monotonic(), current_consumer()
            return chunk

        setattr(self._queue, method, watched_take)

    def _ending(self) -> Ending:
        if self.loop.status == "done" and self.error is None:
            return "done"
        if self.loop.status == "interrupt_after" and not (self.loop.tasks or self.loop.is_nested):
            return "done"  # The breakpoint is after the last node.
        if self.loop.status == "draining" or isinstance(self.error, GraphDrained):
            return "abandoned"  # Its worker is shutting down, and nobody is being asked.
        waits = self.error is None or isinstance(self.error, GraphInterrupt | GeneratorExit)
        return "paused" if waits and self.loop.status != "out_of_steps" else "failed"

    def finish(self, ending: Ending | None) -> Future[None] | None:
        """Tell the listener, once, and let go of the loop so that neither keeps the other."""
        if self.loop is None:
            return None
        try:
            if ending:
                self._ended_at = self.step, self.checkpoint_id
            return self.listener.end(ending)
        finally:
            if self._queue is not None:
                vars(self._queue).pop("get_nowait" if self.is_async else "get")
            self._run_manager.handlers = self._handlers
            self.loop = self._queue = self.error = None
            self._running.clear()

    def _raises_own_error(self) -> bool:
        return self.error is not None and not isinstance(self.error, GraphInterrupt)

    def _end(self) -> None:
        failing = self._raises_own_error()
        stored = self.finish(self._ending())
        if stored and failing:
            # The collector may close a stream from a thread that the last write is waiting for.
            wait([stored], _CLOSING_SECONDS)
        elif stored:
            stored.result()

    def _unwind(self, *details: Any) -> Any:
        """LangGraph unwinds in a task that a cancellation can stop before it has begun.

        A web server's cancel scope does so every time, and the lease would be held for ever.
        """
        stack, self.error = self.loop.stack, details[1]
        unwinding = self._unwinding = asyncio.ensure_future(type(stack).__aexit__(stack, *details))

        def ended(task: asyncio.Future[Any]) -> None:
            self._unwinding = None
            if task.cancelled() or task.exception():
                self.finish("failed")

        async def unwound() -> Any:
            return await unwinding

        unwinding.add_done_callback(ended)
        return unwound()

    async def _aend(self) -> None:
        failing = self._raises_own_error()
        if stored := self.finish(self._ending()):
            await asyncio.wait([self._outbox.awaitable(stored)])
            if not failing:
                stored.result()


class _FailedStart(BaseCallbackHandler):
    """A loop that fails to start never exits, so only the run's callbacks hear of it."""

    run_inline = True

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    def on_chain_error(self, error: BaseException, **kwargs: Any) -> None:
        self._watcher.finish(None)


def current_consumer() -> object:
    """The task or thread that is running. While it runs, a stream that it reads cannot."""
    task = asyncio.current_task() if running_loop() else None
    return id(task) if task else threading.get_ident()
