"""Handing an answer to one call of `interrupt()`, in place of LangGraph's own delivery.

LangGraph gives a bare answer to whichever task asks first, and keeps it for later runs. It also
gives an answer by id to the task's next question, if the named one is answered already.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from langgraph._internal import _constants as keys

from . import names
from .loop import Task, configurable_of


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


def answer_calls(task: Task, answer: Callable[[InterruptCall], Any]) -> None:
    """Have `answer` decide each unanswered `interrupt()` in the task, or in what it calls.

    Where it returns None, the question is asked.
    """

    def get_null_resume(consume: bool = False) -> Any:
        frame = sys._getframe(1)
        while frame.f_code.co_name == "get_null_resume" and frame.f_back:
            frame = frame.f_back  # A subgraph's task asks the task around it.
        variables = frame.f_locals
        answers, index = variables["scratchpad"].resume, variables["idx"]
        if index != len(answers):
            return None  # An earlier question of the task, from a parallel tool, comes first.
        task_id = variables["conf"][keys.CONFIG_KEY_TASK_ID]
        return answer(InterruptCall(variables["value"], task_id, index, answers))

    scratchpad = configurable_of(task)[keys.CONFIG_KEY_SCRATCHPAD]
    object.__setattr__(scratchpad, "get_null_resume", get_null_resume)


def answers_of(task: Task) -> list[Any]:
    """Return the answers that the task has, in the order of its questions. The list is live."""
    answers: list[Any] = configurable_of(task)[keys.CONFIG_KEY_SCRATCHPAD].resume
    return answers
