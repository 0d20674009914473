"""Observing a task from the inside: each attempt to run it, and each `interrupt()` in it."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator
from typing import Any, Protocol

from langgraph._internal import _constants as keys

from .loop import Task, configurable_of


class Observer(Protocol):
    """A context manager that is entered once for each attempt, in the task's own context."""

    def __enter__(self) -> None: ...
    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None: ...

    def asking(self, index: int, value: Any) -> None:
        """The task has called `interrupt(value)` for the `index`th time in this attempt."""


class _Observed:
    """Stands in for a task's runnable. Any other attribute is the runnable's own."""

    def __init__(self, runnable: Any, observer: Observer) -> None:
        self._runnable = runnable
        self._observer = observer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runnable, name)

    def invoke(self, value: Any, config: Any) -> Any:
        self._watch_questions(config)
        with self._observer:
            return self._runnable.invoke(value, config)

    async def ainvoke(self, value: Any, config: Any) -> Any:
        self._watch_questions(config)
        with self._observer:
            return await self._runnable.ainvoke(value, config)

    async def astream(self, value: Any, config: Any) -> AsyncIterator[Any]:
        """LangGraph only drains this, so nothing is yielded while the observer is entered."""
        self._watch_questions(config)
        with self._observer:
            async for _ in self._runnable.astream(value, config):
                pass
        yield None

    def _watch_questions(self, config: Any) -> None:
        """`interrupt()` first of all counts itself. Each retry is given a new counter."""
        scratchpad = config[keys.CONF][keys.CONFIG_KEY_SCRATCHPAD]
        count, observer = scratchpad.interrupt_counter, self._observer

        def counted() -> int:
            index: int = count()
            observer.asking(index, sys._getframe(1).f_locals["value"])
            return index

        object.__setattr__(scratchpad, "interrupt_counter", counted)


def observe(task: Task, observer: Observer) -> None:
    """Have `observer` told of the task's attempts and questions."""
    object.__setattr__(task.live, "proc", _Observed(task.live.proc, observer))


def runtime_of(task: Task) -> Any:
    """The task's `Runtime`, with its context and its Store."""
    return configurable_of(task)[keys.CONFIG_KEY_RUNTIME]


def settings_of(task: Task) -> list[Any]:
    """What the caller passed beside the input: the context, and the `configurable` values."""
    given = configurable_of(task).items()
    return [runtime_of(task).context, {k: v for k, v in given if not k.startswith("__")}]
