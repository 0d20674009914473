"""The user's app as the command and the page drive it: a saver, a graph and a run's settings."""

from __future__ import annotations

import getpass
import socket
from asyncio import to_thread
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.runnables import RunnableConfig

from .. import Plan, Question, RepairError, Report, UsageError, ValidatedSaver
from ..validation.differences import is_of_field
from ..validation.report import quoted


def current_user() -> str:
    """Who runs this process, as user@host."""
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # As in a container whose user has no name.
        name = "unknown"
    return f"{name}@{socket.gethostname()}"


@dataclass(frozen=True)
class Diagnosis:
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
        is_async: Whether threads are run on an event loop. With None, each is run as it last was.
    """

    saver: ValidatedSaver
    graph: Any = None
    context: Any = None
    configurable: Mapping[str, Any] = field(default_factory=dict)
    user: str = field(default_factory=current_user)
    is_async: bool | None = None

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

    def diagnosis(self, thread_id: str) -> Diagnosis:
        """Check the thread, and plan its repair if it is stale."""
        report = self.check(thread_id)
        if not report.stale:
            return Diagnosis(report)
        try:
            return Diagnosis(report, self.plan(thread_id))
        except RepairError as error:
            return Diagnosis(report, obstacle=str(error))

    def plan(self, thread_id: str, **options: Any) -> Plan:
        """What `repair` would do. `options` are those of `saver.plan`."""
        context = self.context_of(thread_id)
        return self.saver.plan(self.graph, self.config(thread_id), context=context, **options)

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
        doubt = self.doubt_about(self.check(thread_id))
        if doubt:
            raise UsageError(f"Thread {quoted(thread_id)} was left alone. {doubt}")

    def doubt_about(self, report: Report) -> str | None:
        """Why this app may not be the one that ran the report's thread, and what to do."""
        if report.other_graph:
            return (
                f"It may belong to another graph ({report.other_graph}). Name that graph instead."
            )
        names = ", ".join([*report.missing_context, *self.given_for_all(report.other_context)])
        if names:
            return (
                f"It was run with its own {names}. Give that with --context, --context-from or "
                "--configurable."
            )
        return None

    def given_for_all(self, names: Iterable[str]) -> list[str]:
        """Those of the values that were given for all threads alike, and so may be another's."""
        given = [f"configurable.{key}" for key in self.configurable]
        if isinstance(self.context, dict):
            given += [f"context.{key}" for key in self.context]
        return [name for name in names if is_of_field(name, given)]

    def needs_async(self, was_async: bool) -> bool:
        """Whether to run a thread on an event loop, given how the app itself last ran it."""
        if self.is_async is not None:
            return self.is_async
        # The graph decides too, since a release may have made a part of it async.
        return was_async or _has_async_only_part(self.graph)

    def repairs_async(self, thread_id: str) -> bool:
        """Whether the thread is to be repaired with `arepair`."""
        return self.needs_async(self.saver.timeline(thread_id).last_call.is_async)

    def repair(self, thread_id: str, **options: Any) -> None:
        """Redo what has changed. `options` are those of `saver.rerun`."""
        context = self.context_of(thread_id)
        self.saver.rerun(self.graph, self.config(thread_id), context=context, **options)

    async def arepair(self, thread_id: str, **options: Any) -> None:
        """`repair` from an event loop. That of a sync thread runs on a worker thread."""
        if not await to_thread(self.repairs_async, thread_id):
            await to_thread(self.repair, thread_id, **options)
            return
        context = await to_thread(self.context_of, thread_id)
        await self.saver.arerun(self.graph, self.config(thread_id), context=context, **options)

    def accept(self, thread_id: str, reason: str) -> None:
        """Keep the thread's results under this graph, in the name of `user`."""
        context = self.context_of(thread_id)
        config = self.config(thread_id)
        self.saver.accept(self.graph, config, reason=reason, context=context, by=self.user)


def _has_async_only_part(graph: Any) -> bool:
    """Whether some node or tool, at any depth, has no sync form."""
    graphs = [graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))]
    bodies = [node.bound for one in graphs for node in one.nodes.values()]
    parts = [step for body in bodies for step in getattr(body, "steps", [body])]
    parts += [tool for part in parts for tool in getattr(part, "tools_by_name", {}).values()]
    # A node keeps its async form in `afunc`, and a tool in `coroutine`.
    has_async = [part for part in parts if hasattr(part, "afunc") or hasattr(part, "coroutine")]
    return any(getattr(part, "func", None) is None for part in has_async)
