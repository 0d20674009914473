"""Observing a task from the inside: each attempt to run it, and each `interrupt()` in it."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator
from typing import Any, Protocol

from langgraph._internal import _constants as keys
from langgraph._internal._runnable import RunnableCallable, RunnableSeq
from langgraph.errors import GraphInterrupt

from .loop import Task, configurable_of


class Gate(Protocol):
    """Holds a task back until what came before it is durable."""

    def commit(self) -> None: ...
    async def acommit(self) -> None: ...


class Observer(Protocol):
    """A context manager that is entered once for each attempt, in the task's own context."""

    # None if the task may start at once.
    gate: Gate | None

    def __enter__(self) -> None: ...
    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None: ...

    def asking(self, value: Any) -> None:
        """The task has called `interrupt(value)`."""


class _Observed:
    """Stands in for a task's runnable. Any other attribute is the runnable's own."""

    def __init__(self, runnable: Any, observer: Observer) -> None:
        self._runnable = runnable
        self._observer = observer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runnable, name)

    def invoke(self, value: Any, config: Any) -> Any:
        if self._observer.gate:
            self._observer.gate.commit()
        self._watch_questions(config)
        with self._observer:
            return self._runnable.invoke(value, config)

    async def ainvoke(self, value: Any, config: Any) -> Any:
        await self._pass_gate()
        self._watch_questions(config)
        with self._observer:
            return await self._runnable.ainvoke(value, config)

    async def astream(self, value: Any, config: Any) -> AsyncIterator[Any]:
        """LangGraph only drains this, so nothing is yielded while the observer is entered."""
        await self._pass_gate()
        self._watch_questions(config)
        with self._observer:
            async for _ in self._runnable.astream(value, config):
                pass
        yield None

    async def _pass_gate(self) -> None:
        if self._observer.gate:
            await self._observer.gate.acommit()

    def _watch_questions(self, config: Any) -> None:
        """`interrupt()` first of all counts itself. Each retry is given a new counter."""
        scratchpad = config[keys.CONF][keys.CONFIG_KEY_SCRATCHPAD]
        count, observer = scratchpad.interrupt_counter, self._observer
        count = getattr(count, "original", count)

        def counted() -> int:
            # `interrupts` looks for the question in its caller's frame too, under this name.
            value = sys._getframe(1).f_locals["value"]
            observer.asking(value)
            index: int = count()
            return index

        counted.original = count  # type: ignore[attr-defined]
        object.__setattr__(scratchpad, "interrupt_counter", counted)


def observe(task: Task, observer: Observer) -> None:
    """Have `observer` told of the task's attempts and questions."""
    object.__setattr__(task.live, "proc", _Observed(task.live.proc, observer))


def stop_observing(task: Task) -> None:
    """Undo `observe`. Until then the task and its observer hold each other, and so the state."""
    if isinstance(task.live.proc, _Observed):
        object.__setattr__(task.live, "proc", task.live.proc._runnable)
    scratchpad = configurable_of(task)[keys.CONFIG_KEY_SCRATCHPAD]
    count = scratchpad.interrupt_counter
    object.__setattr__(scratchpad, "interrupt_counter", getattr(count, "original", count))


def is_question(error: BaseException | None) -> bool:
    """Whether a task that raised this is waiting for an answer."""
    return isinstance(error, GraphInterrupt)


def is_stand_in(task: Task) -> bool:
    """Whether `steering` has replaced the task's code, so that it only repeats stored writes."""
    first = _first_step(task.live.proc)
    if type(first) is not RunnableCallable:  # Another runnable's `__getattr__` may raise anything.
        return False
    return getattr(first.func, "__module__", "") == f"{__package__}.steering"


def _first_step(runnable: Any) -> Any:
    if type(runnable) is _Observed:
        runnable = runnable._runnable
    return runnable.steps[0] if type(runnable) is RunnableSeq else runnable


def is_tool_node(task: Task) -> bool:
    """Whether the task is a `ToolNode`, with no code of its own around it."""
    prebuilt = sys.modules.get("langgraph.prebuilt.tool_node")
    return prebuilt is not None and type(_first_step(task.live.proc)) is prebuilt.ToolNode


def runtime_of(task: Task) -> Any:
    """The task's `Runtime`, with its context and its Store."""
    return configurable_of(task)[keys.CONFIG_KEY_RUNTIME]


def settings_of(task: Task) -> list[Any]:
    """What the caller passed beside the input: the context, and the `configurable` values."""
    given = configurable_of(task).items()
    return [runtime_of(task).context, {k: v for k, v in given if not k.startswith("__")}]
