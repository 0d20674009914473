"""What the prover sends to a sealed process, and what comes back.

A job is one step of the root graph: its checkpoint, and the tree of tasks that ran from it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from langgraph.checkpoint.base import CheckpointTuple

from .._langgraph.names import Write
from ..runs.trace.model import CallKind, Trace
from ..validation.files import FileText

Outcome = Literal["same", "differs", "unknown"]


class Problem(NamedTuple):
    """Why a node's results were not shown to be the same."""

    outcome: Literal["differs", "unknown"]
    node: str
    reason: str


@dataclass(frozen=True)
class Unchanged:
    """Which of a node's callees are what they were, so that their recorded replies still hold.

    Attributes:
        tools: The names of its unchanged tools.
        classes: Models, retrievers or both, if the app's own classes of that kind are unchanged.
            That is enough for a callee whose fields are all plain settings.
        sole: The same, if the node has only one object of that kind, and that is unchanged.
    """

    tools: frozenset[str] = frozenset()
    classes: frozenset[CallKind] = frozenset()
    sole: frozenset[CallKind] = frozenset()

    def __and__(self, other: Unchanged) -> Unchanged:
        return Unchanged(
            self.tools & other.tools, self.classes & other.classes, self.sole & other.sole
        )


@dataclass
class StartingCheckpoint:
    """A checkpoint, with what its `DeltaChannel`s and transcripts are rebuilt from."""

    saved: CheckpointTuple
    deltas: Mapping[str, Any] = field(default_factory=dict)
    transcripts: Mapping[tuple[str, int], Any] = field(default_factory=dict)


@dataclass
class PastTask:
    """What one task did when the thread ran.

    Attributes:
        number: Its number within the job.
        name: Its node's path, as users write it.
        path: LangGraph's task path, by which the replay's task finds it.
        is_replayed: Whether its code runs. If not, it only repeats its writes.
        writes: Its result. None if it has none.
        error: The `repr` of what it raised, if its error handler took over.
        answers: The answers that it has taken.
        trace: Its trace.
        shown: The questions that it stopped at, by their digests in the trace.
        arguments: For a `@task`, the digest of its arguments.
        unchanged: The callees whose replies may be served.
        calls: The `@task`s that it called.
        subgraphs: The subgraphs that it ran.
    """

    number: int
    name: str
    path: str
    is_replayed: bool
    writes: list[Write] | None
    error: str | None = None
    answers: list[Any] = field(default_factory=list)
    trace: Trace | None = None
    shown: Mapping[bytes, Any] = field(default_factory=dict)
    arguments: bytes | None = None
    unchanged: Unchanged = field(default_factory=Unchanged)
    calls: list[PastTask] = field(default_factory=list)
    subgraphs: list[PastRun] = field(default_factory=list)

    def with_calls(self) -> list[PastTask]:
        """The task, and the `@task`s under it at any depth."""
        return [self, *(inner for call in self.calls for inner in call.with_calls())]


@dataclass
class PastStep:
    """The tasks of one step, and the values that the state had after it, if it ended."""

    tasks: list[PastTask]
    state_after: Mapping[str, Any] | None = None


@dataclass
class PastRun:
    """One run of a graph, or for the root graph one step of it.

    Attributes:
        position: Which of its task's subgraphs it is, counting from 0.
        start: The checkpoint that it went on from. None for a subgraph that began empty.
        given: A subgraph's input.
        steps: Its steps, oldest first.
    """

    position: int
    start: StartingCheckpoint | None
    given: Any
    steps: list[PastStep]

    def all_tasks(self) -> Iterator[PastTask]:
        """Its tasks, with their calls and the tasks of their subgraphs."""
        for step in self.steps:
            for task in step.tasks:
                for one in task.with_calls():
                    yield one
                    for subgraph in one.subgraphs:
                        yield from subgraph.all_tasks()


class ContextToMake(NamedTuple):
    """Stands for a context that cannot be pickled, as one that holds a client cannot.

    Attributes:
        function: Gives the context for a thread's id, in the sealed process.
        key: The key of the captures that the context must come to.
    """

    function: Callable[[str], Any]
    key: bytes


@dataclass
class ReplayJob:
    """One replay.

    Attributes:
        node: The root graph's node whose tasks are replayed.
        run: The step.
        config: The config to run it under.
        context: The run's context, or a `ContextToMake`.
        is_async: Whether the step ran under `ainvoke` or `astream`.
        started_at: When its first task began, in seconds since the epoch.
    """

    node: str
    run: PastRun
    config: dict[str, Any]
    context: Any
    is_async: bool
    started_at: float

    @property
    def replayed_nodes(self) -> set[str]:
        """The paths of the nodes whose code runs."""
        return {task.name for task in self.run.all_tasks() if task.is_replayed}


class Finding(NamedTuple):
    """What a replay showed.

    Attributes:
        same: The numbers of the tasks that did just what they had done.
        problem: What ended the replay, if something did.
        files: The prompt and settings files that the new code read, each with its node's path.
    """

    same: frozenset[int] = frozenset()
    problem: Problem | None = None
    files: frozenset[tuple[str, FileText]] = frozenset()
