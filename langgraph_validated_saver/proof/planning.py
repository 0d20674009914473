"""From a thread's stored run to the jobs that would prove its stale results."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.constants import START

from .._langgraph import names, replaying, tasks
from ..compare import mentions
from ..repair.history import RecordedRun, RecordedStep, RecordedTask
from ..runs.trace.stored import StoredTask
from ..storage.reading import Stored
from ..validation.differences import CONTEXT_KINDS
from ..validation.evidence import delta_keys
from ..validation.node_changes import comparison_for
from ..validation.record import UseFlag
from ..validation.snapshots import shown
from ..validation.verdict import Check, StaleUse
from .callees import unchanged_callees
from .jobs import PastRun, PastStep, PastTask, ReplayJob, StartingCheckpoint, Unchanged

# The keys of a checkpoint's metadata that LangGraph sets, and not the caller.
_OWN_METADATA = ("source", "step", "parents", names.DELTA_COUNTERS)


class NotReplayable(Exception):
    """The record lacks something that a replay needs. The message says what."""


@dataclass
class PlannedJob:
    """A job, with the numbers of the tasks that must come out the same for each stale node."""

    job: ReplayJob
    needed: dict[str, set[int]] = field(default_factory=dict)


class Planner:
    """Makes the jobs for one thread.

    Attributes:
        obstacles: For each stale node that cannot be replayed, why not.
    """

    def __init__(
        self,
        saver: BaseCheckpointSaver[Any],
        check: Check,
        stale: list[StaleUse],
        config: Mapping[str, Any],
        context: Any,
    ) -> None:
        self._saver = saver
        self._check = check
        self._config = config
        self._context = context
        self._stale: dict[str, list[StaleUse]] = {}
        for use in stale:
            self._stale.setdefault(shown(use.key[0]), []).append(use)
        self._unchanged: dict[str, Unchanged] = {}
        self._numbers = itertools.count()
        self._needed: dict[str, set[int]] = {}
        self.obstacles: dict[str, str] = {}

    def jobs(self, run: RecordedRun) -> Iterator[PlannedJob]:
        """One job for each root node and step that has a task of a stale node in it."""
        self._find_obstacles(run)
        for step in run.steps:
            for node in dict.fromkeys(_owner(task, step) for task in step.tasks):
                own = [task for task in step.tasks if _owner(task, step) == node]
                inside = {
                    one.name for task in own for one in task.with_inner_tasks() if _stands(one)
                }
                wanted = (inside & self._stale.keys()) - self.obstacles.keys()
                if not wanted:
                    continue
                try:
                    yield self._job(step, node, own)
                except NotReplayable as error:
                    self.obstacles.update(dict.fromkeys(wanted, str(error)))

    def _find_obstacles(self, run: RecordedRun) -> None:
        recorded = {task.name for task in run.all_tasks() if _stands(task)}
        dropped = {row.node for step in run.all_steps() for row in step.edited_away}
        cut_off = {task.name for task in run.all_tasks() if _was_cut_off(task)}
        for name, uses in self._stale.items():
            if any(map(self._has_changed_edit_routers, uses)):
                self.obstacles[name] = "update_state ran its routers, and that leaves no trace"
            elif name in dropped:
                self.obstacles[name] = "update_state replaced one of its results"
            elif name in cut_off:
                self.obstacles[name] = "one of its tasks handed off or failed, and left no result"
            elif name not in recorded:
                self.obstacles[name] = "none of its tasks is stored"

    def _has_changed_edit_routers(self, use: StaleUse) -> bool:
        check, (path, source) = self._check, use.key
        assert check.record is not None
        if not check.record.uses[use.key].flags & UseFlag.ROUTED:
            return False
        old, now = check.snapshot(source.graph), check.current.snapshot.form(path)
        then = old.form(path) if old else None
        if then is None or now is None:
            return True
        how = comparison_for(check.checker, check.current, path)
        return bool(how.of_captures(then.routes, now.routes))

    def _job(self, step: RecordedStep, node: str, own: list[RecordedTask]) -> PlannedJob:
        self._numbers, self._needed = itertools.count(), {}
        past = [self._task(task, False, is_chosen=task in own) for task in step.tasks]
        run = PastRun(0, self._snapshot(step.stored), None, [PastStep(past, _state_after(step))])
        inside = (one for task in own for one in task.with_inner_tasks())
        traces = [trace for one in inside if (trace := _stored(one).trace)]
        if not traces:
            raise NotReplayable(_NO_TRACE)
        metadata = {k: v for k, v in step.stored.skeleton[1].items() if k not in _OWN_METADATA}
        config = {**self._config, "metadata": metadata}
        if step.record and step.record.recursion_limit:
            config["recursion_limit"] = step.record.recursion_limit
        job = ReplayJob(node, run, config, self._context, traces[0].is_async, traces[0].span.start)
        return PlannedJob(job, self._needed)

    def _task(self, task: RecordedTask, is_forced: bool, is_chosen: bool = True) -> PastTask:
        """With `is_forced`, the task is replayed although nothing is known against it."""
        holds_stale = any(one.name in self._stale for one in task.with_inner_tasks())
        is_replayed = is_chosen and _stands(task) and (is_forced or holds_stale)
        past = PastTask(
            number=next(self._numbers),
            name=task.name,
            path=task.path,
            is_replayed=is_replayed,
            writes=task.writes() if task.result else None,
            error=_handled_error(task),
            arguments=task.note.arguments,
        )
        if not is_replayed:
            return past
        stored = _stored(task)
        self._check_replayable(task, stored)
        if task.name in self._stale:
            self._needed.setdefault(task.name, set()).add(past.number)
        past.answers, past.trace, past.shown = task.answers(), stored.trace, stored.shown
        past.unchanged = self._unchanged_callees(task)
        if task.has_inner_tasks:  # A tool's reply would hide the tasks that ran inside it.
            past.unchanged = replace(past.unchanged, tools=frozenset())
        past.calls = [self._task(call, is_forced) for call in task.calls]
        past.subgraphs = [self._subgraph(task, inner, is_forced) for inner in task.subgraphs]
        return past

    def _check_replayable(self, task: RecordedTask, stored: StoredTask) -> None:
        if stored.trace is None and (task.result or not task.has_inner_tasks):
            raise NotReplayable(f"{task.name}: {_NO_TRACE}")
        if stored.trace and stored.trace.is_partial:
            raise NotReplayable(f"{task.name} did more than its trace lists")
        if task.progress or task.note.consulted:
            raise NotReplayable(f"{task.name} used saved progress or other nodes' outputs")
        is_accounted_for = task.result or task.is_asking or _handled_error(task)
        if not is_accounted_for and not task.has_inner_tasks:
            raise NotReplayable(f"{task.name} stopped part of the way through")
        if task.name in self._stale and any(map(_was_cut_off, task.inner_tasks())):
            raise NotReplayable(f"a subgraph of {task.name} was left by a handoff or an error")
        is_declared_to_act = self._check.current.declared(task.name, "side_effects")
        has_only_own_work = task.result and not task.has_inner_tasks
        if is_declared_to_act and has_only_own_work and stored.trace and not stored.trace.acts:
            raise NotReplayable(f"{task.name} is declared to have side effects, and none was seen")
        for key in self._untracked_keys(task):
            raise NotReplayable(f"{task.name} uses the UntrackedValue {key}, which is not stored")

    def _untracked_keys(self, task: RecordedTask) -> list[str]:
        captured = self._check.current.prints
        keys = [
            k for level in captured.levels.values() for k in replaying.untracked_keys(level.graph)
        ]
        nodes = [node for path, node in captured.nodes.items() if keys and shown(path) == task.name]
        code = [capture for node in nodes for capture in (node.body, node.routes)]
        for use in self._stale.get(task.name, ()):
            old = self._check.snapshot(use.key[1].graph)
            if old and keys:
                code.append(old.body(use.key[0]))
        return [key for key in keys if any(mentions(capture, key) for capture in code)]

    def _subgraph(self, outer: RecordedTask, run: RecordedRun, is_forced: bool) -> PastRun:
        first, *later = run.steps
        if first.stored.row.origin != "input" or any(s.stored.row.origin != "step" for s in later):
            raise NotReplayable(
                f"a subgraph of {outer.name} was edited, or stored only at its exit"
            )
        is_forced |= first.is_built_inside_a_node or self._may_call_another_graph(outer)
        steps = [
            PastStep([self._task(task, is_forced) for task in step.tasks], _state_after(step))
            for step in run.steps
            if step.tasks
        ]
        start = None
        if first.stored.row.parent:
            start = self._earlier_snapshot(first.stored)
        given = first.stored.to_tuple().checkpoint["channel_values"].get(START)
        return PastRun(replaying.subgraph_position(run.ns), start, given, steps)

    def _may_call_another_graph(self, outer: RecordedTask) -> bool:
        """Changed code that reaches several graphs may now call another one of the same shape."""
        if outer.name not in self._stale:
            return False
        olds = [self._check.snapshot(use.key[1].graph) for use in self._stale[outer.name]]
        prefixes = [p for one in (*olds, self._check.current.snapshot) if one for p in one.keys]
        return any(
            "#" in prefix and shown(prefix).startswith(f"{outer.name}/") for prefix in prefixes
        )

    def _unchanged_callees(self, task: RecordedTask) -> Unchanged:
        if task.name not in self._unchanged:
            self._unchanged[task.name] = self._compare_callees(task.name)
        return self._unchanged[task.name]

    def _compare_callees(self, name: str) -> Unchanged:
        check = self._check
        changes = [change for use in self._stale.get(name, ()) for change in use.changes]
        if any(change.kind in ("file", *CONTEXT_KINDS) for change in changes):
            return Unchanged()  # Any callee may have read the file or the context.
        found = []
        for path, source in check.record.uses if check.record else ():
            if shown(path) != name:
                continue
            old, now = check.snapshot(source.graph), check.current.snapshot.form(path)
            then = old.form(path) if old else None
            if then is None or now is None:
                return Unchanged()
            how = comparison_for(check.checker, check.current, path)
            found.append(unchanged_callees(then, now, how))
        return reduce(operator.and_, found) if found else Unchanged()

    def _snapshot(self, stored: Stored) -> StartingCheckpoint:
        saved = stored.to_tuple()
        given = [w for w in saved.pending_writes or () if w[0] == names.INPUT_TASK]
        saved = saved._replace(pending_writes=[w for w in given if w[1] != names.RESUME])
        return self._with_history(saved, delta_keys(stored))

    def _earlier_snapshot(self, first: Stored) -> StartingCheckpoint:
        """Where a subgraph with checkpointer=True stood before this run of it."""
        saved = self._saver.get_tuple(first.to_tuple().parent_config or {})
        if saved is None:
            raise NotReplayable("the earlier state of a subgraph has been pruned")
        counted = saved.metadata.get(names.DELTA_COUNTERS) or ()
        keys = [key for key in counted if key not in saved.checkpoint["channel_values"]]  # type: ignore[attr-defined]
        return self._with_history(saved._replace(pending_writes=[]), keys)

    def _with_history(self, saved: Any, keys: list[str]) -> StartingCheckpoint:
        saver: Any = self._saver
        deltas = saver.get_delta_channel_history(config=saved.config, channels=keys) if keys else {}
        transcripts = {
            tuple(value): saver.get_transcript(config=saved.config, ref=value)
            for value in saved.checkpoint["channel_values"].values()
            if isinstance(value, names.TranscriptRef)
        }
        return StartingCheckpoint(saved, deltas, transcripts)  # type: ignore[arg-type]


_NO_TRACE = "it has no trace, as a result of release 0.1, another saver or the node cache has not"


def _stored(task: RecordedTask) -> StoredTask:
    return StoredTask(task.step.stored, task.rows)


def _stands(task: RecordedTask) -> bool:
    """Whether a resume would build on something that the task did, and not just run it anew."""
    has_stored = task.result or task.progress or task.has_inner_tasks
    return bool(has_stored or task.is_asking or task.took_an_answer or _handled_error(task))


def _owner(task: RecordedTask, step: RecordedStep) -> str:
    """The node that a task is replayed with. An error handler needs its node's error."""
    if tasks.is_handler(task.path):
        for other in step.tasks:
            if _handled_error(other) and replaying.is_handler_of(task.path, other.path):
                return other.node
    return task.node


def _handled_error(task: RecordedTask) -> str | None:
    if task.result or not task.rows:
        return None
    slots = dict(task.rows[-1].slots)
    if names.ERROR_SOURCE not in slots:
        return None
    error = task.step.stored.blobs.value(slots[names.ERROR])
    return error if isinstance(error, str) else repr(error)


def _was_cut_off(task: RecordedTask) -> bool:
    """Whether the task around it went on without its result, as after a handoff to the parent."""
    if task.result or _handled_error(task) or task.is_call:
        return False
    return task.outer is not None and not task.outer.is_waiting


def _state_after(step: RecordedStep) -> dict[str, Any] | None:
    """The plain values of the next checkpoint. They show what a node changed in place."""
    if step.child is None:
        return None
    slots = step.child.row.slots.items()
    values = {key: step.child.blobs.value(slot) for key, slot in slots if names.is_state_key(key)}
    kept_elsewhere = (names.TranscriptRef, names.DeltaSnapshot)
    return {key: value for key, value in values.items() if not isinstance(value, kept_elsewhere)}
