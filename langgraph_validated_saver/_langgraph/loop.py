"""Listening to a running loop.

A saver's own methods are called late, from other threads, and under durability="exit" hardly at
all. So the loop is given hooks that report each task and step as it happens.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any, Literal, NamedTuple, NoReturn, Protocol

from langchain_core.callbacks import BaseCallbackHandler
from langgraph._internal import _constants as keys
from langgraph.constants import TAG_HIDDEN
from langgraph.errors import GraphBubbleUp, GraphDrained, GraphInterrupt, ParentCommand
from langgraph.pregel import Pregel
from langgraph.pregel._loop import AsyncPregelLoop
from langgraph.types import PregelExecutableTask

from ..errors import StaleCheckpointError
from .checkpoint_ids import CheckpointIds
from .discovery import RUN_KEY, Start
from .hooks import hooked
from .names import CONTROL, INTERRUPT, Write
from .outbox import Bypass, Outbox
from .routing import Routing
from .stream_reader import Caller, StreamReader

# How long a closing stream, or a node, waits for writes that are on their way.
_WRITE_SECONDS = 5

Ending = Literal["done", "paused", "failed", "abandoned"]
# The nodes before which a call pauses, and those after which it does. "*" is every node.
Breakpoints = tuple[list[str], list[str]]


class Refusal(StaleCheckpointError, GraphBubbleUp):
    """A refusal inside a node. As a GraphBubbleUp it passes retry policies and error handlers."""


class Task(NamedTuple):
    """One of a step's tasks: a node's, an error handler's, or a call of a `@task`."""

    id: str
    # A @task goes by the node that calls it, "/" and its own name.
    name: str
    ns: str
    # For a @task, the task of the node that calls it.
    caller_id: str | None
    # LangGraph's own object.
    live: Any


def configurable_of(task: Task) -> Mapping[str, Any]:
    """Return the `configurable` that the task's code is given."""
    configurable: Mapping[str, Any] = task.live.config[keys.CONF]
    return configurable


def is_subgraph_node(task: Task) -> bool:
    """Whether the task is a compiled graph, with no code of its own around it."""
    return isinstance(getattr(task.live.proc, "steps", [None])[0], Pregel)


def is_send(task: Task) -> bool:
    """Whether the task's input is a `Send`'s argument or a call's, and not the state."""
    return bool(task.live.path[0] == keys.PUSH)


def sent_argument(task: Task) -> Any:
    """Return the argument of the `Send` that started the task, or None if none did."""
    if is_send(task) and task.caller_id is None:
        return task.live.input
    return None


class Listener(Protocol):
    """What a watcher reports to. `GraphRun` documents each event."""

    def began(self) -> None: ...
    def may_go_on(self) -> None: ...
    def scheduled(self, more: bool) -> bool: ...
    def called(self, task: Task) -> None: ...
    def to_store(self, task: Task, writes: Sequence[Write]) -> Sequence[Write]: ...
    def task_wrote(self, task: Task, writes: Sequence[Write], cached: bool) -> bool: ...
    def step_ran(self) -> None: ...
    def checkpointed(self, source: str) -> None: ...
    def write_context(self, task_id: str | None) -> Any: ...
    def end(self, ending: Ending | None) -> Future[None] | None: ...


class Watcher:
    """Our view of one loop, from its start-up to its end.

    Args:
        start: The loop.
        name: Put in each task's config, so that a subgraph or a node can find this run.
        bypass: Which of the saver's write methods the loop need not call.
        ids: Keeps the loop's checkpoint ids in order.
        always_forks: Start a new branch, as a repair does, even from the latest checkpoint.
        on_failed_start: Called if the loop fails before it is given a listener.
    """

    def __init__(
        self,
        start: Start,
        *,
        name: str,
        bypass: Bypass,
        ids: CheckpointIds,
        always_forks: bool,
        on_failed_start: Callable[[], Future[None] | None],
    ) -> None:
        loop = start.loop
        # None once the loop has ended.
        self.loop: Any = loop
        self.name = name
        self.ids = ids
        self.always_forks = always_forks
        self.is_async = isinstance(loop, AsyncPregelLoop)
        self.is_streamed = start.queue is not None
        self.routing = Routing(loop.nodes)
        # What the loop is unwinding with.
        self.error: BaseException | None = None
        self.reader: StreamReader | None = None
        task = start.caller.task() if start.caller.task else None
        self.event_loop = task.get_loop() if task and self.is_async else None
        self._caller = start.caller
        self._listener: Listener | None = None
        self._on_failed_start: Callable[[], Future[None] | None] | None = on_failed_start
        self._bypass = bypass
        self._outbox: Outbox | None = None
        # Its last step and checkpoint, for a subgraph that outlives it.
        self._last_step = 0
        self._last_checkpoint_id = ""
        self._unwinding: asyncio.Future[Any] | None = None
        self._running: dict[str, Any] = {}
        self._reported: set[str] = set()
        self._run_manager = start.run_manager
        self._handlers = start.run_manager.handlers
        self._hook(start)

    def _hook(self, start: Start) -> None:
        loop = self.loop
        self._run_manager.handlers = [*self._handlers, _FailedStart(self)]
        loop.__class__ = hooked(loop.__class__)
        loop.watcher = self
        loop.config[keys.CONF][RUN_KEY] = self.name
        loop.checkpoint_config[keys.CONF][RUN_KEY] = self.name
        if self.is_async:
            loop.stack.push_async_callback(self._aend)
            loop.stack.__aexit__ = self._unwind
        else:
            loop.stack.callback(self._end)
        if self.is_streamed:
            self.reader = StreamReader(start.queue, self.is_async, start.caller, self._woke)

    @property
    def listener(self) -> Listener:
        assert self._listener is not None, "A loop reports nothing before it has its checkpoint."
        return self._listener

    def report_to(self, listener: Listener) -> None:
        self._listener = listener

    # Where the loop is

    @property
    def step(self) -> int:
        loop = self.loop
        return int(loop.step) if loop else self._last_step

    @property
    def checkpoint_id(self) -> str:
        loop = self.loop
        return str(loop.checkpoint["id"]) if loop else self._last_checkpoint_id

    @property
    def saves_each_step(self) -> bool:
        return getattr(self.loop, "durability", None) != "exit"

    def task(self, task_id: str) -> Task | None:
        """Return the task of the current step that has this id."""
        tasks = getattr(self.loop, "tasks", {})
        live = tasks.get(task_id)
        if live is None:
            return None
        ns = live.config[keys.CONF][keys.CONFIG_KEY_CHECKPOINT_NS]
        # The path of a call ends with True, and holds the path of its caller.
        top = live.path
        while top[-1] is True:
            top = top[1]
        if top is live.path:
            return Task(task_id, live.name, ns, None, live)
        caller = next(other for other in list(tasks.values()) if other.path == top)
        return Task(task_id, f"{caller.name}/{live.name}", ns, caller.id, live)

    def tasks(self) -> list[Task]:
        found = map(self.task, list(getattr(self.loop, "tasks", ())))
        return [task for task in found if task]

    def unfinished(self) -> list[Task]:
        """Return the tasks of the current step that have no result."""
        done = {task_id for task_id, key, _ in self._pending_writes() if key not in CONTROL}
        return [task for task in self.tasks() if task.id not in done]

    def _pending_writes(self) -> list[tuple[str, str, Any]]:
        return list(getattr(self.loop, "checkpoint_pending_writes", ()))

    def outline(self) -> list[str]:
        """Return the channels that hold something, without their values."""
        loop = self.loop
        held = {key for key, channel in loop.channels.items() if channel.is_available()}
        written = {channel for _, channel, _ in self._pending_writes()}
        return sorted({*held, *written, *loop.checkpoint["channel_values"]})

    @property
    def handed_over(self) -> bool:
        """Whether the loop ends because a task returned a Command for a graph around it."""
        return isinstance(self.error, ParentCommand)

    # Breakpoints

    def stopped_at(self) -> Breakpoints | None:
        """Return the breakpoints of this call, if it stopped at one."""
        loop = self.loop
        if loop.status not in ("interrupt_before", "interrupt_after"):
            return None
        return list(loop.interrupt_before), list(loop.interrupt_after)

    def has_breakpoint(self, just_ran: Collection[str]) -> bool:
        """Whether this call would pause between these nodes and the tasks that are now due."""
        loop = self.loop
        due = [t.name for t in loop.tasks.values() if TAG_HIDDEN not in t.config.get("tags", ())]
        return _names_any(loop.interrupt_before, due) or _names_any(loop.interrupt_after, just_ran)

    def stop_at_breakpoint(self) -> NoReturn:
        """Pause the run before the tasks that are due, as LangGraph does at a breakpoint."""
        self.loop.status = "interrupt_before"
        self.stop()

    def stop(self) -> NoReturn:
        """Pause the run here."""
        raise GraphInterrupt()

    # Facts for another run that wants the thread. These may be read from any thread.

    @property
    def caller(self) -> Caller:
        """Who invoked the graph, or last asked its stream for a chunk."""
        reader = self.reader
        return reader.caller if reader else self._caller

    @property
    def was_left(self) -> bool:
        """Whether the loop is unwinding because its stream was closed or its task cancelled."""
        return isinstance(self.error, GeneratorExit | asyncio.CancelledError)

    @property
    def is_stopping(self) -> bool:
        """Whether the loop has decided to run no further step."""
        status = getattr(self.loop, "status", "input")
        return self.error is not None or status not in ("input", "pending")

    @property
    def has_asked(self) -> bool:
        """Whether the loop is ending with a pause that its caller will be told of."""
        return isinstance(self.error, GraphInterrupt)

    @property
    def is_stranded(self) -> bool:
        """Whether its event loop has been closed under it, so that it can never go on."""
        return self.event_loop is not None and self.event_loop.is_closed()

    def is_idle(self) -> bool:
        """Whether every task that a stream has started has ended and stored its result."""
        if self._outbox and not self._outbox.is_empty:
            return False
        return all(map(_ended_without_result, list(self._running.values())))

    def is_pausing(self) -> bool:
        """Whether a task has asked a question in this step, and no other has work left."""
        asked = {task_id for task_id, key, _ in self._pending_writes() if key == INTERRUPT}
        unfinished = {task.id for task in self.unfinished()}
        return bool(unfinished) and unfinished <= asked & self._reported

    def wait_for_writes(self) -> None:
        """Wait until what the loop has written so far is in the run's queue."""
        if self._outbox and not self._outbox.is_empty:
            self._outbox.wait(_WRITE_SECONDS)

    # What the loop's hooks report

    def starting(self) -> None:
        self._outbox = Outbox(self.loop, self._bypass, self.event_loop)
        self.loop.submit = self._submit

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
        """Stand in for the loop's `submit`, through which it starts both tasks and writes."""
        loop, outbox = self.loop, self._outbox
        assert outbox is not None
        if loop is not None and work is loop.checkpointer_put_writes:
            return outbox.writes(self.listener.write_context(args[2]), work, args)
        if loop is not None and work == loop._checkpointer_put_after_previous:
            return outbox.checkpoint(self.listener.write_context(None), work, args)
        future = outbox.submit(work, *args, **kwargs)
        if self.is_streamed and args and isinstance(args[0], PregelExecutableTask):
            self._running[args[0].id] = future
            if args[0].id in self._reported:  # It was quicker than we were.
                self._running.pop(args[0].id, None)
        return future

    def _woke(self) -> None:
        """A stream that lost its thread while it was suspended must not start more work."""
        try:
            self.listener.may_go_on()
        except Exception:
            # This goes through all the step's tasks, which is too slow to do for every chunk.
            if any(task.id not in self._reported for task in self.unfinished()):
                raise

    # The end

    def _ending(self) -> Ending:
        loop, error = self.loop, self.error
        if loop.status == "done" and error is None:
            return "done"
        if loop.status == "interrupt_after" and not loop.tasks and not loop.is_nested:
            return "done"  # The breakpoint is after the last node.
        if loop.status == "draining" or isinstance(error, GraphDrained):
            return "abandoned"  # Its worker is shutting down, and nobody is being asked.
        if loop.status == "out_of_steps":
            return "failed"
        if isinstance(error, GraphInterrupt | GeneratorExit | None):
            return "paused"
        return "failed"

    def finish(self, ending: Ending | None) -> Future[None] | None:
        """Tell the listener, once, and let go of the loop so that neither keeps the other.

        `ending` is None for a loop that failed to start. The future is that of the last commit.
        """
        if self._on_failed_start is None:
            return None
        on_failed_start, self._on_failed_start = self._on_failed_start, None
        try:
            if self._listener is None:
                return on_failed_start()
            if ending:
                self._last_step, self._last_checkpoint_id = self.step, self.checkpoint_id
            return self._listener.end(ending)
        finally:
            if self.reader:
                self.reader.close()
            self._run_manager.handlers = self._handlers
            _break_cycles(self.loop)
            self.loop = self.reader = self.error = None
            self._running.clear()

    def _raises_own_error(self) -> bool:
        return not isinstance(self.error, GraphInterrupt | None)

    def _end(self) -> None:
        is_failing = self._raises_own_error()
        stored = self.finish(self._ending())
        if stored is None:
            return
        if is_failing:
            # The collector may close a stream from a thread that the last write is waiting for.
            wait([stored], _WRITE_SECONDS)
        else:
            stored.result()

    def _unwind(self, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        """Unwind an async loop in a task that is sure to tell the listener.

        LangGraph unwinds in a task that a cancellation can stop before it has begun. A web
        server's cancel scope does so every time, and the lease would be held for ever.
        """
        stack = self.loop.stack
        self.error = error
        unwinding = asyncio.ensure_future(type(stack).__aexit__(stack, kind, error, traceback))
        self._unwinding = unwinding  # The event loop keeps only a weak reference.

        def ended(task: asyncio.Future[Any]) -> None:
            self._unwinding = None
            if task.cancelled() or task.exception():
                self.finish("failed")

        async def unwound() -> Any:
            return await unwinding

        unwinding.add_done_callback(ended)
        return unwound()

    async def _aend(self) -> None:
        is_failing = self._raises_own_error()
        stored = self.finish(self._ending())
        if stored is None or self._outbox is None or self.is_stranded:
            return
        await asyncio.wait([self._outbox.awaitable(stored)])
        if not is_failing:
            stored.result()


def _break_cycles(loop: Any) -> None:
    """Let a loop that has ended be freed at once, with its state, and not by the collector.

    On a busy server, the collections that its garbage causes cost more than the commits.
    """
    loop._checkpointer_put_after_previous = None
    loop._put_checkpoint_fut = None


def _names_any(breakpoints: Collection[str], nodes: Collection[str]) -> bool:
    if "*" in breakpoints:
        return bool(nodes)
    return any(node in breakpoints for node in nodes)


def _ended_without_result(future: Any) -> bool:
    """Whether a task that has not reported to the loop never will."""
    if not future.done():
        return False
    return bool(future.cancelled()) or isinstance(future.exception(), GraphBubbleUp)


class _FailedStart(BaseCallbackHandler):
    """A loop that fails to start never exits, so only the run's callbacks hear of it."""

    run_inline = True

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    def on_chain_error(self, error: BaseException, **kwargs: Any) -> None:
        self._watcher.finish(None)
