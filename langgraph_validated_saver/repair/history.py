"""A stretch of a thread's history, as runs, steps and tasks.

The database holds checkpoints and writes. `history_reader` arranges them as a tree:

    RecordedRun      the root graph's run, or one run of a subgraph
      RecordedStep   a checkpoint, and the tasks that ran from it
        RecordedTask a node, a `Send` or a `@task`, with the calls and subgraph runs inside it
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .._langgraph import names, tasks
from ..capture import NodeCapture
from ..runs.trace.model import Trace
from ..runs.trace.stored import trace_of
from ..storage.codec import Packed
from ..storage.progress import Label
from ..storage.reading import Stored
from ..storage.rows import Kind, TaskNote, WriteRow, pending
from ..validation.record import Record, RunFlag, record_in
from .node_names import is_entry

# What a finished task wrote on its way, and that must not be written again. Its answers stay.
_SUPERSEDED_CHANNELS = names.CONTROL - {names.RESUME}


@dataclass(eq=False)
class RecordedTask:
    """One task of the stored run, finished or not.

    Attributes:
        name: The path that users write, such as "outer/inner".
        id: LangGraph's task id.
        path: LangGraph's task path, which tells a `Send` or a `@task` call from its siblings.
        ns: The checkpoint namespace of what runs inside it.
        step: The step in which it ran.
        rows: Everything that it wrote, over all its attempts, oldest first.
        result: The row that holds its result. None unless it finished.
        outer: The task that called this `@task`, or that ran this task's subgraph.
        calls: The `@task`s that it called.
        subgraphs: The subgraphs that it ran.
        progress: What it last saved with `progress()`, if it is unfinished.
    """

    name: str
    id: str
    path: str
    ns: str
    step: RecordedStep
    rows: list[WriteRow]
    result: WriteRow | None
    outer: RecordedTask | None
    calls: list[RecordedTask] = field(default_factory=list)
    subgraphs: list[RecordedRun] = field(default_factory=list)
    progress: tuple[Label, Packed] | None = None

    @property
    def node(self) -> str:
        """Its name within its own graph."""
        return self.name.removeprefix(self.step.run.prefix)

    @property
    def note(self) -> TaskNote:
        """What was noted with its result. The note is empty for an unfinished task."""
        if self.result is None:
            return TaskNote()
        return self.result.note

    @cached_property
    def trace(self) -> Trace | None:
        """What it did. None if it has not run, or ran under release 0.1 or another saver."""
        return trace_of(self.rows)

    @property
    def is_waiting(self) -> bool:
        """Whether the thread's next resume would run it. That is not so for one that handed off."""
        if self.result or self.step.child:
            return False
        return self.outer is None or self.outer.is_waiting

    @property
    def may_have_run_code(self) -> bool:
        """Whether it has begun, and is not the hidden node that only takes a graph's input."""
        if is_entry(self.name):
            return self.trace is not None
        return bool(self.rows)

    @property
    def is_call(self) -> bool:
        """Whether it is a call of a `@task`."""
        return tasks.caller_path(self.path) is not None

    @property
    def is_sent(self) -> bool:
        """Whether a `Send` started it."""
        return names.send_index(self.path) is not None

    @property
    def has_inner_tasks(self) -> bool:
        return bool(self.calls or self.subgraphs)

    @property
    def has_begun(self) -> bool:
        """Whether anything shows that it ever ran."""
        return any((self.rows, self.has_inner_tasks, self.progress))

    def inner_tasks(self) -> Iterator[RecordedTask]:
        """Every task that ran on its behalf, at any depth."""
        for call in self.calls:
            yield from call.with_inner_tasks()
        for subgraph in self.subgraphs:
            yield from subgraph.all_tasks()

    def with_inner_tasks(self) -> Iterator[RecordedTask]:
        yield self
        yield from self.inner_tasks()

    # Its result

    def was_made_by(self, node: NodeCapture | None) -> bool:
        """Whether its result carries the fingerprint of this form of the node."""
        if node is None or not self.note.fingerprint:
            return False
        return node.body.digest.startswith(self.note.fingerprint.hex())

    def channels_written(self) -> list[str]:
        if self.result is None:
            return []
        return [channel for channel, _ in self.result.slots]

    def keys_written(self) -> set[str]:
        """The keys of the state that its result updates."""
        return set(filter(names.is_state_key, self.channels_written()))

    def writes(self) -> list[names.Write]:
        """Its result. The values are freshly loaded, so the caller may change them."""
        if self.result is None:
            return []
        load = self.step.stored.blobs.value
        slots = self.result.slots
        return [(key, load(slot)) for key, slot in slots if key not in _SUPERSEDED_CHANNELS]

    def destinations(self, with_routers: bool = True) -> list[str]:
        """The nodes that its result leads to. Without routers, only those of a `Command`."""
        if self.result is None:
            return []
        slots = self.result.slots
        if not with_routers:
            slots = slots[: max(len(slots) - self.note.routed, 0)]
        found: list[str] = []
        for channel, slot in slots:
            if channel == names.SENDS:
                found += (send.node for send in names.sends_in(self.step.stored.blobs.value(slot)))
            elif channel.startswith(names.BRANCH):
                found.append(channel.removeprefix(names.BRANCH))
        return found

    # Its questions and answers

    def questions(self) -> list[Any]:
        """The `Interrupt`s that it has open."""
        if not self.is_asking:
            return []
        return self._pending(names.INTERRUPT)

    def answers(self) -> list[Any]:
        """The answers that it has taken, as a resume would hand them to it."""
        return self._pending(names.RESUME)

    def _pending(self, channel: str) -> list[Any]:
        slots = [slot for _, written, slot in pending(self.rows) if written == channel]
        if not slots:
            return []
        value = self.step.stored.blobs.value(slots[-1])
        if isinstance(value, list | tuple):
            return list(value)
        return [value]

    @property
    def is_asking(self) -> bool:
        """Whether the last that is known of it is a question, its own or an inner task's."""
        if self.result or not self.rows:
            return False
        return any(channel == names.INTERRUPT for channel, _ in self.rows[-1].slots)

    @property
    def took_an_answer(self) -> bool:
        """Whether it was answered itself."""
        return any(channel == names.RESUME for row in self.rows for channel, _ in row.slots)

    @property
    def is_answered_inside(self) -> bool:
        """Whether one of its calls or subgraphs put a question that was answered."""
        return any(task.took_an_answer for task in self.inner_tasks())

    @cached_property
    def was_answered(self) -> bool:
        """Whether it was answered, itself or inside."""
        return self.took_an_answer or self.is_answered_inside

    @cached_property
    def passed_a_breakpoint(self) -> bool:
        """Whether a person let one of its subgraphs go on, or edited it."""
        runs = (run for task in self.with_inner_tasks() for run in task.subgraphs)
        steps = (step for run in runs for step in run.steps)
        return any(step.is_edited or (step.child and step.has_breakpoint) for step in steps)

    @property
    def was_approved(self) -> bool:
        """Whether its result rests on a person's decision."""
        return self.was_answered or self.passed_a_breakpoint

    @property
    def may_follow_an_approval(self) -> bool:
        """Whether a person had answered, or passed a breakpoint, by the end of its step."""
        if self.step.has_flag(RunFlag.APPROVED):
            return True
        return self.outer is not None and self.outer.may_follow_an_approval

    @property
    def follows_an_answer(self) -> bool:
        """Whether a task of an earlier step was answered, in its graph or one around it."""
        for step in self.step.run.steps:
            if step is self.step:
                break
            if any(task.took_an_answer for task in step.tasks):
                return True
        return self.outer is not None and self.outer.follows_an_answer


@dataclass(eq=False)
class RecordedStep:
    """A checkpoint and the tasks that ran from it.

    Attributes:
        stored: The checkpoint, with its writes.
        child: The next checkpoint on the branch. None at the run's end.
        run: The run that it is a step of.
        position: How many steps of `run` had run their tasks before it.
        due_nodes: The nodes that the checkpoint would run next.
        tasks: Empty where a fork or an edit dropped them.
    """

    stored: Stored
    child: Stored | None
    run: RecordedRun
    position: int
    due_nodes: list[str]
    tasks: list[RecordedTask] = field(default_factory=list)

    @cached_property
    def record(self) -> Record | None:
        """None for a checkpoint that came from a stock saver."""
        return record_in(self.stored.row.record)

    @cached_property
    def brief_record(self) -> Record | None:
        """The same without its uses."""
        return record_in(self.stored.row.record, with_uses=False)

    def has_flag(self, flag: RunFlag) -> bool:
        """Whether its record has the flag."""
        return self.brief_record is not None and bool(self.brief_record.marks & flag)

    @property
    def breakpoints(self) -> tuple[list[str], list[str]] | None:
        """The (before, after) breakpoints of the call that stopped here, if one did."""
        if self.brief_record is None:
            return None
        return self.brief_record.breakpoints

    @property
    def has_breakpoint(self) -> bool:
        """Whether the run stopped here at a breakpoint of this graph, and not of a subgraph."""
        return self.breakpoints is not None and any(self.breakpoints)

    @property
    def is_built_inside_a_node(self) -> bool:
        """Whether its graph exists only while a node runs, so that no check can see it."""
        if not self.run.ns:
            return False
        return self.brief_record is not None and self.brief_record.level is None

    @property
    def is_edited(self) -> bool:
        """Whether `update_state` made the next checkpoint."""
        return self.child is not None and self.child.row.origin == "edit"

    @property
    def is_dropped(self) -> bool:
        """Whether the next checkpoint was made without this one's tasks."""
        return self.child is not None and self.child.row.origin != "step"

    @property
    def edited_away(self) -> list[WriteRow]:
        """The results of its finished tasks, if `update_state` dropped them."""
        if not self.is_edited:
            return []
        return [row for row in self.stored.writes if row.kind == Kind.OUTPUT]

    @property
    def went_on(self) -> bool:
        """Whether the run began this step's tasks, and so passed any breakpoint before them."""
        if self.child is not None:
            return not self.is_dropped
        return any(task.has_begun for task in self.tasks)

    @property
    def nodes(self) -> list[str]:
        return [task.node for task in self.tasks]

    @property
    def scheduled_nodes(self) -> list[str]:
        """Its nodes, without the error handlers that joined them."""
        return [task.node for task in self.tasks if not tasks.is_handler(task.path)]

    def changed_channel(self, channel: str) -> bool:
        """Whether its tasks updated the channel. This shows even where no value is stored."""
        if self.child is None:
            return False
        before = self.stored.skeleton[0]["channel_versions"].get(channel)
        return bool(before != self.child.skeleton[0]["channel_versions"].get(channel))


@dataclass(eq=False)
class RecordedRun:
    """The steps of the root graph, or of one run of a subgraph, oldest first.

    Attributes:
        ns: Its checkpoint namespace, which is "" for the root graph.
        prefix: What comes before its nodes' names in their paths, such as "outer/".
        outer: The task that ran it. None for the root graph.
    """

    ns: str
    prefix: str
    outer: RecordedTask | None
    steps: list[RecordedStep] = field(default_factory=list)

    @property
    def is_persistent(self) -> bool:
        """Whether it is of a subgraph with checkpointer=True, whose state outlives each run."""
        if not self.ns:
            return False
        _, task_id = names.namespace_steps(self.ns)[-1]
        return not task_id

    @property
    def is_inside_a_result(self) -> bool:
        """Whether it is of a subgraph whose node has ended."""
        return self.outer is not None and not self.outer.is_waiting

    def tasks(self) -> Iterator[RecordedTask]:
        """Its own tasks, step by step."""
        return (task for step in self.steps for task in step.tasks)

    def all_tasks(self) -> Iterator[RecordedTask]:
        """Its tasks, each followed by those that ran on its behalf."""
        return (inner for task in self.tasks() for inner in task.with_inner_tasks())

    def all_runs(self) -> Iterator[RecordedRun]:
        """This run, and every subgraph run below it."""
        yield self
        for task in self.all_tasks():
            yield from task.subgraphs

    def all_steps(self) -> Iterator[RecordedStep]:
        return (step for run in self.all_runs() for step in run.steps)


def has_flag(stored: Stored, flag: RunFlag) -> bool:
    """Whether the checkpoint's record has the flag."""
    record = record_in(stored.row.record, with_uses=False)
    return record is not None and bool(record.marks & flag)


def begins_run(stored: Stored) -> bool:
    """Whether this checkpoint took a run's input."""
    return stored.row.origin == "input" or has_flag(stored, RunFlag.BEGINS_RUN)
