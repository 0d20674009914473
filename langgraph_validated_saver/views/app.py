"""The user's app as the command and the page drive it: a saver, a graph and a run's settings."""

from __future__ import annotations

import getpass
import re
import socket
from asyncio import to_thread
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from .. import Plan, Question, RepairError, Report, UsageError, ValidatedSaver
from ..validation.differences import is_of_field
from ..validation.report import quoted

# The key of a resuming call's metadata that says who answered.
ANSWERED_BY = "answered_by"

OnNode = Callable[[str], object]


def current_user() -> str:
    """Who runs this process, as user@host."""
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # As in a container whose user has no name.
        name = "unknown"
    return f"{name}@{socket.gethostname()}"


@dataclass(frozen=True)
class Verdict:
    """Whether a thread is stale under the graph, and if so what a repair would do.

    Attributes:
        report: What a resume would be told.
        plan: None if the thread is fresh, or cannot be repaired.
        obstacle: Why it cannot be repaired.
    """

    report: Report
    plan: Plan | None = None
    obstacle: str | None = None


@dataclass(frozen=True)
class App:
    """What is needed to read, check and resume the threads of one graph.

    Attributes:
        saver: The saver.
        graph: The graph, compiled with that saver. With None, threads can only be read.
        context: The `context` of its runs, or a function from a thread's id to its context.
        configurable: Its runs' `configurable` keys, beside the thread's id.
        user: Who is recorded as having answered or accepted.
        is_async: Whether the graph is run with `astream`, since some of it has no sync form.
    """

    saver: ValidatedSaver
    graph: Any = None
    context: Any = None
    configurable: Mapping[str, Any] = field(default_factory=dict)
    user: str = field(default_factory=current_user)
    is_async: bool = False

    def config(self, thread_id: str) -> RunnableConfig:
        """The config that the app itself would run the thread with."""
        return {"configurable": {**self.configurable, "thread_id": thread_id}}

    def context_of(self, thread_id: str) -> Any:
        """The context that the app itself would run the thread with."""
        if callable(self.context):
            return self.context(thread_id)
        return self.context

    def question(self, thread_id: str, question_id: str) -> Question | None:
        """The thread's open question of that id, if there is one."""
        for question in self.saver.questions(thread_id, limit=None):
            if question.id == question_id:
                return question
        return None

    def check(self, thread_id: str) -> Report:
        """What a resume of the thread would be told."""
        config = self.config(thread_id)
        return self.saver.check(self.graph, config, context=self.context_of(thread_id))

    def verdict(self, thread_id: str) -> Verdict:
        """Check the thread, and plan its repair if it is stale."""
        report = self.check(thread_id)
        if not report.stale:
            return Verdict(report)
        context = self.context_of(thread_id)
        try:
            plan = self.saver.plan(self.graph, self.config(thread_id), context=context)
        except RepairError as error:
            return Verdict(report, obstacle=str(error))
        return Verdict(report, plan)

    def for_thread(self, thread_id: str) -> App:
        """This app, but with no graph if the thread is or may be another graph's."""
        if self.graph is not None and self.check(thread_id).other_graph:
            return replace(self, graph=None)
        return self

    def require_own(self, thread_id: str) -> None:
        """Refuse to change a thread with a graph or a context that may not be its own.

        Raises:
            UsageError: The message says which of the two it is.
        """
        report = self.check(thread_id)
        name = f"Thread {quoted(thread_id)}"
        if report.other_graph:
            raise UsageError(
                f"{name} may belong to another graph ({report.other_graph}), so it was left "
                "alone. Name that graph instead."
            )
        names = ", ".join([*report.missing_context, *self.given_for_all(report.other_context)])
        if names:
            raise UsageError(
                f"{name} was run with other values of {names}, so it was left alone. Give its own "
                "with --context, --context-from or --configurable."
            )

    def given_for_all(self, names: Iterable[str]) -> list[str]:
        """Those of the values that were given for all threads alike, and so may be another's."""
        given = [f"configurable.{key}" for key in self.configurable]
        if isinstance(self.context, dict):
            given += [f"context.{key}" for key in self.context]
        return [name for name in names if is_of_field(name, given)]

    def answer(self, thread_id: str, question_id: str, value: Any, on_node: OnNode) -> None:
        """Answer a question by its id, and run the thread until it ends or waits again.

        `on_node` is told the name of each node that finishes.
        """
        for update in self.graph.stream(**self._resume(thread_id, question_id, value)):
            _report_nodes(update, on_node)

    async def aanswer(self, thread_id: str, question_id: str, value: Any, on_node: OnNode) -> None:
        """`answer` on an event loop. A sync graph runs on a worker thread."""
        if not self.is_async:
            await to_thread(self.answer, thread_id, question_id, value, on_node)
            return
        arguments = await to_thread(self._resume, thread_id, question_id, value)
        async for update in self.graph.astream(**arguments):
            _report_nodes(update, on_node)

    async def arepair(self, thread_id: str, allow: Iterable[str]) -> None:
        """Redo what has changed. `allow` names the nodes that may repeat their side effects."""
        options = {"context": await to_thread(self.context_of, thread_id), "allow": allow}
        if self.is_async:
            await self.saver.arerun(self.graph, self.config(thread_id), **options)
        else:
            await to_thread(self.saver.rerun, self.graph, self.config(thread_id), **options)

    def accept(self, thread_id: str, reason: str) -> None:
        """Keep the thread's results under this graph, in the name of `user`."""
        context = self.context_of(thread_id)
        config = self.config(thread_id)
        self.saver.accept(self.graph, config, reason=reason, context=context, by=self.user)

    def _resume(self, thread_id: str, question_id: str, value: Any) -> dict[str, Any]:
        """The arguments of the `stream` call that gives an answer."""
        # LangGraph would take a dictionary with any other key for the answer itself.
        if not re.fullmatch(r"[0-9a-f]{32}", question_id):
            raise UsageError(
                f"{question_id[:80]!r} is not a question's id, which has 32 hexadecimal digits. "
                "`validated-saver questions` lists them."
            )
        if value is None:
            raise UsageError("To LangGraph, null is no answer. Give false, or an empty text.")
        self.require_own(thread_id)
        # Without the last call's breakpoints, this answer would also pass the next one.
        last = self.saver.timeline(thread_id).last_call
        config = self.config(thread_id)
        config["metadata"] = {ANSWERED_BY: self.user}
        if last.max_concurrency:
            config["max_concurrency"] = last.max_concurrency
        if last.recursion_limit:
            config["recursion_limit"] = last.recursion_limit
        return {
            "input": Command(resume={question_id: value}),
            "config": config,
            "interrupt_before": _either(last.interrupt_before, self.graph.interrupt_before_nodes),
            "interrupt_after": _either(last.interrupt_after, self.graph.interrupt_after_nodes),
            "context": self.context_of(thread_id),
            "stream_mode": "updates",
        }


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
