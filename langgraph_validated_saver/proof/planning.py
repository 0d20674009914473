"""From a thread's stored run to the jobs that would prove its stale results.

A job replays one node of the root graph in one step. Within it, a task's code runs if its node is
stale or holds a stale node. Every other task only repeats what it wrote.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from langgraph.constants import START

from .._langgraph import names, replaying, tasks
from ..repair.history import RecordedRun, RecordedStep, RecordedTask
from ..runs.trace.stored import StoredTask
from ..storage.reading import Stored
from ..validation.evidence import delta_keys
from . import obstacles
from .jobs import PastRun, PastStep, PastTask, ReplayJob, StartingCheckpoint
from .obstacles import handled_error, is_built_on
from .stale_nodes import StaleNodes

# The keys of a checkpoint's metadata that LangGraph sets, and not the caller.
_OWN_METADATA = ("source", "step", "parents", names.DELTA_COUNTERS)


class _NotReplayable(Exception):
    """The record lacks something that a replay needs. The message says what."""


class _Doubt(enum.IntEnum):
    """How far the tasks of a graph are in doubt, because of changed code around them."""

    # They are other nodes of the step, and have jobs of their own.
    NOT_CHOSEN = 0
    # Only the stale ones run.
    NONE = 1
    # It may be another graph than the one that ran, so all run.
    GRAPH = 2
    # It may get another config or context, which its tools can read. So those run too.
    CONFIG = 3


@dataclass
class PlannedJob:
    """A job, with the numbers of the tasks that must come out the same for each stale node."""

    job: ReplayJob
    needed: dict[str, set[int]]


class Planner:
    """Makes the jobs for one thread.

    Args:
        saver: Reads what the starting checkpoints are rebuilt from.
        stale: The nodes to prove.
        configurable, context: What the replays run under.

    Attributes:
        obstacles: For each stale node that cannot be replayed, why not.
    """

    def __init__(
        self, saver: Any, stale: StaleNodes, configurable: Mapping[str, Any], context: Any
    ) -> None:
        self._saver = saver
        self._stale = stale
        self._configurable = configurable
        self._context = context
        self.obstacles: dict[str, str] = {}

    def jobs(self, run: RecordedRun) -> Iterator[PlannedJob]:
        """One job for each root node and step that has a task of a stale node in it."""
        for name in self._stale:
            reason = obstacles.of_node(name, self._stale, run)
            if reason:
                self.obstacles[name] = reason
        for step in run.steps:
            for node, own in _tasks_by_node(step).items():
                inside = {task.name for task in _with_inner_tasks(own) if is_built_on(task)}
                wanted = inside.intersection(self._stale) - self.obstacles.keys()
                if not wanted:
                    continue
                try:
                    yield self._job(step, node, own)
                except _NotReplayable as error:
                    self.obstacles.update(dict.fromkeys(wanted, str(error)))

    def _job(self, step: RecordedStep, node: str, own: list[RecordedTask]) -> PlannedJob:
        # Each job counts from 0, so that equal jobs of different threads can share a replay.
        numbers = itertools.count()
        past = [
            self._task(task, _Doubt.NONE if task in own else _Doubt.NOT_CHOSEN, numbers)
            for task in step.tasks
        ]
        start = self._start_of_step(step.stored)
        run = PastRun(0, start, None, [PastStep(past, _state_after(step))])
        traces = [task.trace for task in _with_inner_tasks(own) if task.trace]
        if not traces:
            raise _NotReplayable(obstacles.NO_TRACE)
        config, first = self._config_of(step), traces[0]
        job = ReplayJob(node, run, config, self._context, first.is_async, first.span.start)
        needed: dict[str, set[int]] = {}
        for task in run.all_tasks():
            if task.is_replayed and task.name in self._stale:
                needed.setdefault(task.name, set()).add(task.number)
        return PlannedJob(job, needed)

    def _config_of(self, step: RecordedStep) -> dict[str, Any]:
        stored = step.stored.skeleton[1]
        metadata = {key: value for key, value in stored.items() if key not in _OWN_METADATA}
        config: dict[str, Any] = {"configurable": self._configurable, "metadata": metadata}
        if step.record and step.record.recursion_limit:
            config["recursion_limit"] = step.record.recursion_limit
        return config

    def _task(self, task: RecordedTask, doubt: _Doubt, numbers: Iterator[int]) -> PastTask:
        past = PastTask(
            number=next(numbers),
            name=task.name,
            path=task.path,
            is_replayed=self._must_run(task, doubt),
            writes=task.writes() if task.result else None,
            error=handled_error(task),
            arguments=task.note.arguments,
        )
        if not past.is_replayed:
            return past
        _require_no(obstacles.of_task(task, self._stale))
        unchanged = self._stale.unchanged_callees(task.name)
        # A tool's reply would also hide the tasks that ran inside it.
        if doubt == _Doubt.CONFIG or task.has_inner_tasks:
            unchanged = replace(unchanged, tools=frozenset())
        return replace(
            past,
            answers=task.answers(),
            trace=task.trace,
            shown=StoredTask(task.step.stored, task.rows).shown,
            unchanged=unchanged,
            calls=[self._task(call, doubt, numbers) for call in task.calls],
            subgraphs=[self._subgraph(task, run, doubt, numbers) for run in task.subgraphs],
        )

    def _must_run(self, task: RecordedTask, doubt: _Doubt) -> bool:
        if doubt == _Doubt.NOT_CHOSEN or not is_built_on(task):
            return False
        holds_stale = any(one.name in self._stale for one in task.with_inner_tasks())
        return holds_stale or doubt > _Doubt.NONE

    def _subgraph(
        self, outer: RecordedTask, run: RecordedRun, doubt: _Doubt, numbers: Iterator[int]
    ) -> PastRun:
        _require_no(obstacles.of_subgraph(run))
        first = run.steps[0]
        if self._stale.may_configure_its_subgraph(outer.name):
            doubt = _Doubt.CONFIG
        elif first.is_built_inside_a_node or self._stale.may_call_another_graph(outer.name):
            doubt = max(doubt, _Doubt.GRAPH)
        steps = [
            PastStep([self._task(task, doubt, numbers) for task in step.tasks], _state_after(step))
            for step in run.steps
            if step.tasks
        ]
        given = first.stored.to_tuple().checkpoint["channel_values"].get(START)
        position = replaying.subgraph_position(run.ns)
        return PastRun(position, self._start_of_subgraph(first.stored), given, steps)

    def _start_of_step(self, stored: Stored) -> StartingCheckpoint:
        """The checkpoint with the run's input, but with no answer and no task's writes."""
        saved = stored.to_tuple()
        given = [
            (task_id, channel, value)
            for task_id, channel, value in saved.pending_writes or ()
            if task_id == names.INPUT_TASK and channel != names.RESUME
        ]
        return self._with_history(saved._replace(pending_writes=given), delta_keys(stored))

    def _start_of_subgraph(self, first: Stored) -> StartingCheckpoint | None:
        """Where a subgraph with checkpointer=True stood before this run. Others begin empty."""
        if not first.row.parent:
            return None
        saved = self._saver.get_tuple(first.to_tuple().parent_config)
        if saved is None:
            raise _NotReplayable("the earlier state of a subgraph has been pruned")
        counted = saved.metadata.get(names.DELTA_COUNTERS) or ()
        keys = [key for key in counted if key not in saved.checkpoint["channel_values"]]
        return self._with_history(saved._replace(pending_writes=[]), keys)

    def _with_history(self, saved: Any, delta_channels: list[str]) -> StartingCheckpoint:
        """Add what the sealed process would otherwise have to read from the database."""
        saver, deltas = self._saver, {}
        if delta_channels:
            deltas = saver.get_delta_channel_history(config=saved.config, channels=delta_channels)
        transcripts: dict[Any, Any] = {
            tuple(value): saver.get_transcript(config=saved.config, ref=value)
            for value in saved.checkpoint["channel_values"].values()
            if isinstance(value, names.TranscriptRef)
        }
        return StartingCheckpoint(saved, deltas, transcripts)


def _require_no(obstacle: str | None) -> None:
    if obstacle:
        raise _NotReplayable(obstacle)


def _with_inner_tasks(outer: list[RecordedTask]) -> Iterator[RecordedTask]:
    return (one for task in outer for one in task.with_inner_tasks())


def _tasks_by_node(step: RecordedStep) -> dict[str, list[RecordedTask]]:
    """An error handler's task goes with the node that failed, since it needs that one's error."""
    found: dict[str, list[RecordedTask]] = {}
    for task in step.tasks:
        node = task.node
        if tasks.is_handler(task.path):
            for other in filter(handled_error, step.tasks):
                if replaying.is_handler_of(task.path, other.path):
                    node = other.node
        found.setdefault(node, []).append(task)
    return found


def _state_after(step: RecordedStep) -> dict[str, Any] | None:
    """The plain values of the next checkpoint. They show what a node changed in place."""
    if step.child is None:
        return None
    slots = step.child.row.slots.items()
    values = {key: step.child.blobs.value(slot) for key, slot in slots if names.is_state_key(key)}
    kept_elsewhere = (names.TranscriptRef, names.DeltaSnapshot)
    return {key: value for key, value in values.items() if not isinstance(value, kept_elsewhere)}
