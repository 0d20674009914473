"""Resuming a thread on a person's behalf, the way that the app itself last ran it."""

from __future__ import annotations

import re
from asyncio import to_thread
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from langgraph.types import Command

from .. import UsageError
from .app import App

# The key of a resuming call's metadata that says who answered.
ANSWERED_BY = "answered_by"

OnNode = Callable[[str], object]


@dataclass(frozen=True)
class ResumeCall:
    """A call that is ready to run a thread until it ends or waits again.

    Attributes:
        graph: The graph.
        arguments: Those of its `stream`.
        is_async: Whether the thread must be run with `astream`.
    """

    graph: Any
    arguments: dict[str, Any]
    is_async: bool

    @classmethod
    def answering(cls, app: App, thread_id: str, question_id: str, value: Any) -> ResumeCall:
        """The call that answers one question, by its id."""
        # LangGraph would take a dictionary with any other key for the answer itself.
        if not re.fullmatch(r"[0-9a-f]{32}", question_id):
            raise UsageError(
                f"{question_id[:80]!r} is not a question's id, which has 32 hexadecimal digits. "
                "`validated-saver questions` lists them."
            )
        if value is None:
            raise UsageError("To LangGraph, null is no answer. Give false, or an empty text.")
        return cls._with(app, thread_id, {question_id: value}, {ANSWERED_BY: app.user})

    @classmethod
    def retrying(cls, app: App, thread_id: str) -> ResumeCall:
        """The call that goes on after a failure or a crash. It approves nothing."""
        return cls._with(app, thread_id, answers={}, metadata={})

    @classmethod
    def _with(
        cls, app: App, thread_id: str, answers: dict[str, Any], metadata: dict[str, Any]
    ) -> ResumeCall:
        app.require_own(thread_id)
        last = app.saver.timeline(thread_id).last_call
        config = app.config(thread_id)
        config["metadata"] = metadata
        if last.max_concurrency:
            config["max_concurrency"] = last.max_concurrency
        if last.recursion_limit:
            config["recursion_limit"] = last.recursion_limit
        arguments = {
            "input": Command(resume=answers),
            "config": config,
            # Without the last call's breakpoints, this call would run past the next one.
            "interrupt_before": _either(last.interrupt_before, app.graph.interrupt_before_nodes),
            "interrupt_after": _either(last.interrupt_after, app.graph.interrupt_after_nodes),
            "context": app.context_of(thread_id),
            "stream_mode": "updates",
        }
        return cls(app.graph, arguments, app.needs_async(was_async=last.is_async))

    def run(self, on_node: OnNode) -> None:
        """Make the call with `stream`. `on_node` is told the name of each node that finishes."""
        for update in self.graph.stream(**self.arguments):
            _report_nodes(update, on_node)

    async def arun(self, on_node: OnNode) -> None:
        """Make the call from an event loop. A sync one runs on a worker thread."""
        if not self.is_async:
            await to_thread(self.run, on_node)
            return
        async for update in self.graph.astream(**self.arguments):
            _report_nodes(update, on_node)


def _either(of_call: Sequence[str] | None, of_graph: Sequence[str]) -> str | list[str]:
    """The breakpoints of both. A call's own would replace any that a deploy has added since."""
    nodes = [*(of_call or ()), *of_graph]
    if "*" in nodes:
        return "*"
    return nodes


def _report_nodes(update: Iterable[str], on_node: OnNode) -> None:
    for node in update:
        if not node.startswith("__"):  # Such as "__interrupt__", which is no node.
            on_node(node)
