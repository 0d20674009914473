"""Listening to a running loop.

A saver's own methods are called late, from other threads, and under durability="exit" hardly at
all. So the loop is given a subclass that reports each task and step as it happens, and that hands
its writes straight to the listener.
"""

from __future__ import annotations

import asyncio
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from functools import cache
from typing import Any, Literal, NamedTuple, NoReturn, Protocol

from langchain_core.callbacks import BaseCallbackHandler
from langgraph._internal import _constants as keys
from langgraph.channels.transcript import TranscriptChannel
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp, GraphDrained, GraphInterrupt, ParentCommand
from langgraph.graph._branch import BranchSpec
from langgraph.pregel import Pregel
from langgraph.pregel._loop import AsyncPregelLoop
from langgraph.pregel._write import ChannelWrite
from langgraph.types import PregelExecutableTask

from ..errors import StaleCheckpointError
from .discovery import RUN_KEY, Start
from .names import CONTROL, RESUME, Write

ERRAND_KEY = "__pregel_validated_errand"
_CLOSING_SECONDS = 5
_ROUTER = BranchSpec._finish.__code__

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
        self.consumer: object = None
        # Repair starts in the middle of history, even when that is the head.
        self.always_forks = False
        self._event_loop = asyncio.get_running_loop() if self.is_async else None
        # A transcript's conflicts are settled by LangGraph's own call of put.
        transcripts = any(isinstance(spec, TranscriptChannel) for spec in loop.specs.values())
        self._direct_put, self._direct_writes = direct[0] and not transcripts, direct[1]
        self._submit: Any = None
        self._unwinding: asyncio.Future[Any] | None = None
        self._wrapped: tuple[object, Any] = None, None
        self._running: dict[str, Any] = {}
        self._reported: set[str] = set()
        self._routed_from: dict[str, int] = {}
        self._routing: set[str] = set()
        self._routed_counts: dict[str, int] = {}
        self._errands = 0
        self._errands_changed = threading.Condition()
        self._run_manager = start.run_manager
        self._handlers = start.run_manager.handlers
        start.run_manager.handlers = [*self._handlers, _FailedStart(self)]
        loop.__class__, loop.watcher = _watched(loop.__class__), self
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
        return int(self.loop.step)

    @property
    def checkpoint_id(self) -> str:
        return str(self.loop.checkpoint["id"])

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

    def routed(self, task: Task, count: int) -> int:
        """How many of a finished task's `count` writes came from its edges and routers."""
        if START not in self.loop.nodes or task.caller_id:
            return 0
        if task.id in self._routed_counts:
            return self._routed_counts.pop(task.id)
        writers = self.loop.nodes[task.live.name].writers[1:]
        edges = sum(len(writer.writes) for writer in writers if isinstance(writer, ChannelWrite))
        return min(count, count - self._routed_from.get(task.id, count) + edges)

    def was_routed(self, task: Task, count: int) -> None:
        """Say it outright, for a task that repeats stored writes."""
        self._routed_counts[task.id] = count

    def is_routing(self, task: Task) -> bool:
        """Whether the node's own code has returned, and its routers have not."""
        return task.id in self._routing

    def note_routers(self, live: Any) -> None:
        """A router's writes look like those of a Command, so see where they begin."""
        node = self.loop.nodes.get(live.name)
        if node is None or all(isinstance(writer, ChannelWrite) for writer in node.writers):
            return
        writes, task_id, begins = live.writes, live.id, self._routed_from

        def send(more: Sequence[Write]) -> None:
            if sys._getframe(2).f_code is _ROUTER:
                begins.setdefault(task_id, len(writes))
            else:
                begins.pop(task_id, None)
            if not any(channel == RESUME for channel, _ in more):
                self._routing.add(task_id)
            writes.extend(more)

        live.config[keys.CONF][keys.CONFIG_KEY_SEND] = send

    def resting_for(self) -> float:
        """How long the stream has been suspended at a yield, or 0."""
        since = self._resting_since
        return since and max(time.monotonic() - since, 1e-9)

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
        return not self._errands and all(
            future.done() and (future.cancelled() or isinstance(future.exception(), GraphBubbleUp))
            for future in list(self._running.values())
        )

    def wait_for_errands(self, timeout: float) -> None:
        """Wait for writes that go through the saver's methods, unless that would block them."""
        if self._errands and not (self._event_loop and _running_loop() is self._event_loop):
            with self._errands_changed:
                self._errands_changed.wait_for(lambda: not self._errands, timeout)

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        loop = self.loop
        if loop is not None and work is loop.checkpointer_put_writes:
            errand = self.listener.errand(args[2])
            if self._direct_writes:
                return self._awaitable(errand.queue_writes(*args))
            return self._send(work, errand, args, 0)
        if loop is not None and work is loop._checkpointer_put_after_previous:
            errand = self.listener.errand(None)
            if self._direct_put and self._direct_writes:
                return self._awaitable(errand.queue_checkpoint(*args[2:]))
            _detach(args[3]["channel_values"])
            return self._send(work, errand, args, 2)
        future = self._submit(work, *args, **kwargs)
        if self._queue is not None and args and isinstance(args[0], PregelExecutableTask):
            self._running[args[0].id] = future
            if args[0].id in self._reported:
                self._running.pop(args[0].id, None)
        return future

    def _send(self, work: Any, errand: Any, args: tuple[Any, ...], at: int) -> Any:
        config = {**args[at], keys.CONF: {**args[at][keys.CONF], ERRAND_KEY: errand}}
        future = self._submit(work, *args[:at], config, *args[at + 1 :])
        self._count_errands(+1)
        future.add_done_callback(lambda _: self._count_errands(-1))
        return future

    def _count_errands(self, change: int) -> None:
        with self._errands_changed:
            self._errands += change
            self._errands_changed.notify_all()

    def _awaitable(self, future: Future[None]) -> Any:
        if not self.is_async:
            return future
        if self._wrapped[0] is not future or self._wrapped[1].cancelled():
            wrapped = asyncio.wrap_future(future, loop=self._event_loop)
            # The run's end raises a failed write's error, so asyncio need not log it.
            wrapped.add_done_callback(lambda done: done.cancelled() or done.exception())
            self._wrapped = future, wrapped
        return self._wrapped[1]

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
        if self.loop.status == "draining" or isinstance(self.error, GraphDrained):
            return "abandoned"  # Its worker is shutting down, and nobody is being asked.
        waits = self.error is None or isinstance(self.error, GraphInterrupt | GeneratorExit)
        return "paused" if waits and self.loop.status != "out_of_steps" else "failed"

    def finish(self, ending: Ending | None) -> Future[None] | None:
        """Tell the listener, once, and let go of the loop so that neither keeps the other."""
        if self.loop is None:
            return None
        try:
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
            await asyncio.wait([self._awaitable(stored)])
            if not failing:
                stored.result()


class _FailedStart(BaseCallbackHandler):
    """A loop that fails to start never exits, so only the run's callbacks hear of it."""

    run_inline = True

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    def on_chain_error(self, error: BaseException, **kwargs: Any) -> None:
        self._watcher.finish(None)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def current_consumer() -> object:
    """The task or thread that is running. While it runs, a stream that it reads cannot."""
    task = asyncio.current_task() if _running_loop() else None
    return id(task) if task else threading.get_ident()


@cache
def _watched(base: Any) -> type:
    class Watched(base):  # type: ignore[misc]
        watcher: Watcher
        submit: Any

        def _first(self, **arguments: Any) -> Any:
            watcher = self.watcher
            watcher._submit, self.submit = self.submit, watcher.submit
            self._addressed_checkpoint_superseded |= watcher.always_forks
            _mark_removed_channels_seen(self.checkpoint, self.channels)
            updated = super()._first(**arguments)
            watcher._run_manager.handlers = watcher._handlers
            watcher.listener.began()
            return updated

        def tick(self) -> bool:
            watcher = self.watcher
            watcher._reported.clear()
            watcher._routed_from.clear()
            watcher._routing.clear()
            more: bool = super().tick()
            if more:
                watcher.listener.may_go_on()
                for task in self.tasks.values():
                    watcher.note_routers(task)
            return watcher.listener.scheduled(more)

        def after_tick(self) -> None:
            self.watcher.listener.step_ran()
            super().after_tick()

        def put_writes(self, task_id: str, writes: Any, *, cached: bool = False) -> None:
            watcher = self.watcher
            if watcher.loop is None:  # A task that outlived its run.
                return
            task = watcher.task(task_id)
            if not (task and writes) or watcher.listener.task_wrote(task, writes, cached):
                super().put_writes(task_id, writes, cached=cached)
            watcher._reported.add(task_id)
            watcher._running.pop(task_id, None)

        def accept_push(self, *arguments: Any) -> Any:
            return self._called(super().accept_push(*arguments))

        async def aaccept_push(self, *arguments: Any) -> Any:
            return self._called(await super().aaccept_push(*arguments))

        def schedule_error_handler(self, *arguments: Any) -> Any:
            return self._called(super().schedule_error_handler(*arguments))

        async def aschedule_error_handler(self, *arguments: Any) -> Any:
            return self._called(await super().aschedule_error_handler(*arguments))

        def _called(self, live: Any) -> Any:
            if (
                live is None
                or self.watcher.loop is None
                or not (task := self.watcher.task(live.id))
            ):
                return live
            self.watcher.listener.called(task)
            return self.tasks[live.id]

        def _put_checkpoint(self, metadata: Mapping[str, Any]) -> None:
            if metadata is not self.checkpoint_metadata:
                self.watcher.listener.checkpointed(metadata["source"])
            super()._put_checkpoint(metadata)

        def _suppress_interrupt(self, kind: Any, error: Any, traceback: Any) -> Any:
            self.watcher.error = error
            return super()._suppress_interrupt(kind, error, traceback)

    return Watched


def _detach(values: dict[str, Any]) -> None:
    """A join's set is filled in place. Stored late, it would show arrivals from a later step."""

    def copied(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(copied, value))
        return value.copy() if type(value) in (set, list, dict) else value

    values.update({channel: copied(value) for channel, value in values.items()})


def _mark_removed_channels_seen(checkpoint: Any, channels: Mapping[str, Any]) -> None:
    """LangGraph marks only channels that it knows, and so never leaves a breakpoint otherwise."""
    for channel, version in checkpoint["channel_versions"].items():
        if channel not in channels:
            checkpoint["versions_seen"].setdefault(keys.INTERRUPT, {})[channel] = version
