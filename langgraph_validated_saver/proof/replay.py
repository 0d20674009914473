"""Running one recorded step again, and judging each task of it. This runs in the sealed process.

LangGraph's own loop runs the step, on a checkpointer that only hands out the job's checkpoints.
A `GraphReplay` listens to each loop, the subgraphs' too, as a `GraphRun` does in a real run.
"""

from __future__ import annotations

import asyncio
import inspect
import random
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NoReturn

import time_machine
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langsmith import tracing_context

from .._langgraph import names, replaying, steering, tasks, traced
from .._langgraph.checkpoint_ids import CheckpointIds
from .._langgraph.discovery import Start, find_start, task_of
from .._langgraph.loop import Ending, Listener, Task, Watcher
from .._langgraph.outbox import Bypass
from ..capture import GraphCapture
from ..runs.trace.recorder import at
from ..runs.value_digest import value_digest
from ..storage.codec import Codec
from ..validation.files import FileText
from .jobs import Finding, PastRun, PastStep, PastTask, Problem, ReplayJob, StartingCheckpoint
from .reasons import brief, running_code
from .task_replay import TaskReplay


class Stopped(BaseException):
    """Ends a replay. It passes retry policies, and the outcome stands even if a node catches it."""


class Replay:
    """One job. The first problem that any task meets is its outcome.

    Attributes:
        same: The numbers of the tasks that have done just what they had done.
        files: The prompt files that those tasks read, each with its node's path.
        has_ended: Whether the root graph's step has run to its end.
    """

    def __init__(self, captures: GraphCapture, codec: Codec, job: ReplayJob) -> None:
        self.captures = captures
        self.graph = captures.levels[""].graph
        self.codec = codec
        self.job = job
        self.same: set[int] = set()
        self.files: set[tuple[str, FileText]] = set()
        self.problem: Problem | None = None
        self.has_ended = False
        # The replayed tasks by their ids, for the subgraphs that they start.
        self.tasks: dict[str, TaskReplay] = {}
        self.snapshots: dict[str, StartingCheckpoint] = {}
        self._clock: Any = None
        self._lock = threading.Lock()

    @property
    def finding(self) -> Finding:
        """What the replay has shown so far."""
        return Finding(frozenset(self.same), self.problem, frozenset(self.files))

    def run(self) -> None:
        """Run the step with the clock pinned."""
        job = self.job
        replaying.give_ids_their_own_generator()
        generator = random.getstate()
        config = steering.config_on(self.graph, job.config, _ReplaySaver(self), 0)
        options = {"context": job.context, "durability": "sync"}
        clock = time_machine.travel(job.started_at, tick=False)
        try:
            with clock as self._clock, tracing_context(enabled=False):
                if job.is_async:
                    asyncio.run(self._run_async(config, options))
                else:
                    self.graph.invoke(None, config, **options)
        except BaseException as error:  # A node may raise anything, and may call `exit`.
            self.note(Problem("unknown", job.node, f"it raised {brief(error)}"))
        if not self.has_ended:
            self.note(Problem("unknown", job.node, "its step did not run to the end"))
        if random.getstate() != generator:
            # An equal result would be luck, and so would be a different one.
            self.problem = None
            self.spoil("it draws random numbers, which its trace does not hold")

    async def _run_async(self, config: RunnableConfig, options: dict[str, Any]) -> None:
        await self.graph.ainvoke(None, config, **options)
        # `asyncio.run` is about to cancel them, where a server would let them go on.
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            if inspect.iscoroutine(task.get_coro()) and not task.cancelling():
                self.spoil("it left an asyncio task running, which a proof cannot follow")

    def set_clock(self, instant: float) -> None:
        """Pin the process's clock to a time, in seconds since the epoch."""
        self._clock.move_to(instant)

    def note(self, problem: Problem) -> None:
        """Make this the outcome, unless there is one."""
        with self._lock:
            self.problem = self.problem or problem

    def stop(self, node: str, outcome: Any, reason: str) -> NoReturn:
        """End the replay with this outcome."""
        self.note(Problem(outcome, node, reason))
        raise Stopped

    def spoil(self, reason: str) -> None:
        """Make the outcome unknown, for the tasks that came out the same too."""
        self.note(Problem("unknown", self.job.node, reason))
        self.same.clear()

    def attempted(self, description: str) -> NoReturn:
        """End the replay at an attempt to reach outside."""
        self.spoil(f"{running_code()} tried to {description}, which a proof must not do")
        raise Stopped

    def open(self, start: Start, ns: str) -> CheckpointTuple | None:
        """Follow a loop that is starting up, and return its checkpoint."""
        outer = self.tasks.get(task_of(start.configurable)[1])
        if outer:
            past = outer.subgraph(ns)
        elif start.graph is self.graph and not self.snapshots:
            past = self.job.run
        else:
            self.stop(self.job.node, "unknown", "it runs a graph outside its own task")
        GraphReplay(self, start, past, outer)
        if past.start is None:
            return None
        self.snapshots[past.start.saved.checkpoint["id"]] = past.start
        return past.start.saved._replace(config=_in_namespace(past.start.saved.config, ns))


class GraphReplay(Listener):
    """Listens to one loop, and pairs each of its tasks with the recorded one."""

    def __init__(
        self, replay: Replay, start: Start, past: PastRun, outer: TaskReplay | None
    ) -> None:
        self._replay = replay
        self._outer = outer
        self._node = outer.past.name if outer else replay.job.node
        self._past = past
        self._steps = list(past.steps)
        self._written: dict[str, Sequence[names.Write]] = {}
        self._step: PastStep | None = None
        # The step's recorded tasks that no task has been paired with, by path.
        self._unpaired: dict[str, PastTask] = {}
        self._replayed: dict[str, TaskReplay] = {}
        self._watcher = Watcher(
            start,
            name="proof",
            bypass=Bypass(put=False, put_writes=False),
            ids=CheckpointIds(),
            always_forks=False,
            on_failed_start=lambda: None,
        )
        self._watcher.report_to(self)

    def began(self) -> None:
        """Switch off breakpoints and the node cache, and compare a subgraph's input."""
        loop = self._watcher.loop
        steering.take_over(loop)
        if self._outer:
            with at(None):
                self._outer.check_input(self._past, replaying.input_of(loop))

    def may_go_on(self) -> None:
        if self._replay.problem:
            raise Stopped

    def scheduled(self, more: bool) -> bool:
        """Pair the next step's tasks with the recorded ones. The root graph takes one step."""
        if not self._outer and not self._steps:
            return False
        if more != bool(self._steps):
            self._replay.stop(self._node, "differs", "its graph now takes other steps")
        if more:
            self._step = self._steps.pop(0)
            self._unpaired = {one.path: one for t in self._step.tasks for one in t.with_calls()}
            for task in self._watcher.tasks():
                self._pair(task)
        return more

    def called(self, task: Task) -> None:
        """Pair a `@task` or an error handler, which joins a step that is under way."""
        past = self._pair(task)
        if not (past.arguments and task.caller_id):
            return
        if value_digest(self._replay.codec, task.live.input).digest != past.arguments:
            said = f"it calls {past.name} with other arguments: {brief(task.live.input)}"
            self._replay.stop(self._node, "differs", said)

    def _pair(self, task: Task) -> PastTask:
        """Have a task run under a `TaskReplay`, or else only end as the recorded one did."""
        past = self._unpaired.pop(steering.path_of(task), None)
        if past is None or past.name.rpartition("/")[2] != task.name.rpartition("/")[2]:
            self._replay.stop(self._node, "differs", f"it runs {task.name}, which it did not")
        loop = self._watcher.loop
        if past.is_replayed:
            outer = self._replayed.get(task.caller_id or "", self._outer)
            replayed = TaskReplay(self._replay, task, past, outer)
            self._replayed[task.id] = self._replay.tasks[task.id] = replayed
            steering.give_answers(task, past.answers)
            traced.observe(task, replayed)
        elif past.writes is not None:
            steering.answer_with(loop, task, past.writes, reroute=False)
        elif past.error is not None:
            replaying.fail_with(loop, task, RuntimeError(past.error))
        else:
            steering.keep_waiting(loop, task)
        return past

    def to_store(self, task: Task, writes: Sequence[names.Write]) -> Sequence[names.Write]:
        return writes

    def task_wrote(self, task: Task, writes: Sequence[names.Write], cached: bool) -> bool:
        self._written[task.id] = writes
        return True

    def step_ran(self) -> None:
        self.may_go_on()

    def checkpointed(self, source: str) -> None:
        if source == "loop":
            self._end_step()

    def write_context(self, task_id: str | None) -> None:
        """Judge a task's writes. By now LangGraph has put their messages in the stored form."""
        if task_id in self._replayed:
            # This may be a future's callback, where an error would only be logged.
            with suppress(Stopped), at(None):
                self._replayed[task_id].wrote(self._written.pop(task_id))

    def end(self, ending: Ending | None) -> Future[None] | None:
        """Judge a last step that made no checkpoint, and the way in which the loop ended."""
        with suppress(Stopped):
            if ending in ("done", "paused") and self._step:
                self._end_step()
            if self._steps and ending == "paused":
                self._replay.stop(self._node, "differs", "its subgraph now stops earlier")
            if ending == "failed" and self._outer:  # The code around it may catch the error.
                error = brief(self._watcher.error)
                self._replay.stop(self._node, "unknown", f"its subgraph raised {error}")
        return None

    def _end_step(self) -> None:
        """Count the step's tasks as the same, once nothing about the step has differed."""
        step, replayed, self._step, self._replayed = self._step, self._replayed, None, {}
        assert step is not None
        self.may_go_on()
        with at(None):
            for one in replayed.values():
                one.check_ended()
                self._replay.files.update(one.files_read(self._replay.captures))
            for past in self._unpaired.values():
                if past.writes is not None or not tasks.is_handler(past.path):
                    self._replay.stop(self._node, "differs", f"it no longer runs {past.name}")
            if replayed and step.state_after is not None:
                self._check_state(step, next(iter(replayed.values())))
        self._replay.same.update(one.past.number for one in replayed.values())
        self._replay.has_ended |= self._outer is None

    def _check_state(self, step: PastStep, task: TaskReplay) -> None:
        """Equal writes give another state if the old or the new code changes its input in place."""
        values, matcher = steering.values_in(self._watcher.loop.channels), task.matcher()
        for key, value in (step.state_after or {}).items():
            if key in values and (found := matcher.difference(key, value, values[key])):
                said = f"its writes are the same, but the state after its step is not: {found}"
                self._replay.stop(task.past.name, "unknown", said)


def _in_namespace(config: RunnableConfig, ns: str) -> RunnableConfig:
    return {"configurable": {**config["configurable"], "checkpoint_ns": ns}}


class _ReplaySaver(BaseCheckpointSaver[Any]):
    """Gives each loop its recorded checkpoint, and stores nothing."""

    def __init__(self, replay: Replay) -> None:
        super().__init__(serde=replay.codec.serde)
        self._replay = replay

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        start = find_start(config, required=False)
        if start is None:
            self._replay.stop(self._replay.job.node, "unknown", "it reads a graph's state")
        with at(None):
            return self._replay.open(start, config["configurable"].get("checkpoint_ns") or "")

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    def get_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Any:
        snapshot = self._replay.snapshots.get(config["configurable"].get("checkpoint_id", ""))
        known = snapshot.deltas if snapshot else {}
        return {channel: known.get(channel, {"writes": []}) for channel in channels}

    async def aget_delta_channel_history(self, **arguments: Any) -> Any:
        return self.get_delta_channel_history(**arguments)

    def get_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        return self._replay.snapshots[config["configurable"]["checkpoint_id"]].transcripts[
            tuple(ref)
        ]

    async def aget_transcript(self, **arguments: Any) -> Any:
        return self.get_transcript(**arguments)

    def get_next_version(self, current: Any, channel: None) -> Any:
        return names.next_version(current)

    def put(self, config: RunnableConfig, *_: Any, **__: Any) -> RunnableConfig:
        return config

    async def aput(self, config: RunnableConfig, *_: Any, **__: Any) -> RunnableConfig:
        return config

    def put_writes(self, *_: Any, **__: Any) -> None:
        pass

    async def aput_writes(self, *_: Any, **__: Any) -> None:
        pass
