"""Handing an answer to one call of `interrupt()`, in place of LangGraph's own delivery.

LangGraph gives a bare answer to whichever task asks first, and keeps it for later runs. Within a
task it goes by position: the first call gets the first answer, although two parallel tools may ask
in another order the next time. Here each call is paired with its answer by what it asks.
"""

from __future__ import annotations

import dataclasses
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from langgraph._internal import _constants as keys
from langgraph._internal._scratchpad import PregelScratchpad

from . import names
from .loop import Task, configurable_of

NO_ANSWER: Any = object()
# A position that no answer has, so that `interrupt()` asks.
_NOWHERE = sys.maxsize


@dataclass(frozen=True)
class InterruptCall:
    """A call of `interrupt()` that has no answer yet."""

    value: Any
    # The task that makes the call.
    task_id: str
    # How many answers that task had by then, and its list of them, which grows.
    index: int
    answers: list[Any]

    @property
    def took_an_answer(self) -> bool:
        """Whether the call returned. It raises if an answer does not fit its `response_schema`."""
        return len(self.answers) > self.index


class Answerer(Protocol):
    """Decides what the calls of one task are answered with."""

    def was_given_to(self, index: int, call: InterruptCall) -> bool:
        """Whether the task's stored answer at `index` was given to this call's question."""

    def new_answer(self, call: InterruptCall) -> Any:
        """Return the answer for a call that has no stored one, or `NO_ANSWER`."""


def withhold_answers(loop: Any) -> None:
    """Take the caller's answers, and those left from earlier runs, away from a root loop."""
    loop.config[keys.CONF].pop(keys.CONFIG_KEY_RESUME_MAP, None)
    loop.checkpoint_pending_writes = [
        (task_id, channel, value)
        for task_id, channel, value in loop.checkpoint_pending_writes
        if (task_id, channel) != (names.INPUT_TASK, names.RESUME)
    ]


def updated_values(loop: Any) -> list[tuple[Any, Any]]:
    """Return the old and the new value of each key that a root loop's `Command` has updated."""
    stored = loop.checkpoint["channel_values"]
    updated = {key for task, key, _ in loop.checkpoint_pending_writes if task == names.INPUT_TASK}
    return [
        (stored[key], loop.channels[key].get())
        for key in sorted(updated & stored.keys())
        if names.is_state_key(key) and key in loop.channels and loop.channels[key].is_available()
    ]


def answer_calls(task: Task, answerer: Answerer) -> None:
    """Have `answerer` decide each `interrupt()` in a task that is about to run."""
    configurable = task.live.config[keys.CONF]
    own = configurable[keys.CONFIG_KEY_SCRATCHPAD]
    fields = {field.name: getattr(own, field.name) for field in dataclasses.fields(own)}
    fields.update(task_id=task.id, answerer=answerer)
    configurable[keys.CONFIG_KEY_SCRATCHPAD] = _Scratchpad(**fields)


def answers_of(task: Task) -> list[Any]:
    """Return the answers that the task has, in the order in which it got them. The list is live."""
    answers: list[Any] = configurable_of(task)[keys.CONFIG_KEY_SCRATCHPAD].resume
    return answers


def with_all_answers(task: Task, writes: Sequence[names.Write]) -> Sequence[names.Write]:
    """Return a task's writes with every answer that it has.

    `interrupt()` writes only the answers up to its own, and the last such write is the one kept.
    """
    if not isinstance(configurable_of(task).get(keys.CONFIG_KEY_SCRATCHPAD), _Scratchpad):
        return writes
    answers = list(answers_of(task))
    return [(channel, answers if channel == names.RESUME else value) for channel, value in writes]


@dataclass(frozen=True, kw_only=True)
class _Scratchpad(PregelScratchpad):  # type: ignore[misc]  # mypy misses that its base is frozen.
    """A task's scratchpad. LangGraph copies it for each retry, which begins a new attempt."""

    task_id: str
    answerer: Answerer

    def __post_init__(self) -> None:
        attempt = _Attempt(self.task_id, self.resume, self.answerer)
        object.__setattr__(self, "interrupt_counter", attempt.position_of_call)
        object.__setattr__(self, "get_null_resume", attempt.get_null_resume)


class _Attempt:
    """One run of a task's code. `interrupt()` calls these methods, and passes them nothing."""

    def __init__(self, task_id: str, answers: list[Any], answerer: Answerer) -> None:
        self._task_id = task_id
        self._answers = answers
        self._answerer = answerer
        self._unused = list(range(len(answers)))
        self._new_answer: Any = None
        self._lock = threading.Lock()

    def position_of_call(self) -> int:
        """Return where the answer to the calling `interrupt()` is, or is to be put."""
        question = sys._getframe(1).f_locals["value"]
        with self._lock:
            call = InterruptCall(question, self._task_id, len(self._answers), self._answers)
            for index in self._unused:
                if self._answerer.was_given_to(index, call):
                    self._unused.remove(index)
                    return index
            answer = self._answerer.new_answer(call)
            if answer is NO_ANSWER:
                return _NOWHERE
            if answer is None:  # From `get_null_resume`, None would mean "no answer".
                self._answers.append(None)
            self._new_answer = answer
            return call.index

    def get_null_resume(self, consume: bool = False) -> Any:
        """Return the new answer to the calling `interrupt()`, or None to have it ask."""
        frame = sys._getframe(1)
        while frame.f_code.co_name == "get_null_resume" and frame.f_back:
            frame = frame.f_back
        variables = frame.f_locals
        answers, index = variables["scratchpad"].resume, variables["idx"]
        if index != len(answers):
            return None
        if answers is self._answers:
            return self._new_answer
        # The task of a subgraph that stores nothing of its own asks the task around it.
        task_id = variables["conf"][keys.CONFIG_KEY_TASK_ID]
        with self._lock:
            call = InterruptCall(variables["value"], task_id, index, answers)
            answer = self._answerer.new_answer(call)
        return None if answer is NO_ANSWER else answer
