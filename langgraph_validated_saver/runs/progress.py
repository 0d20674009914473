"""Saving progress inside a long node."""

from __future__ import annotations

import json
import threading
from numbers import Integral, Real
from typing import Any, cast

from .._langgraph.discovery import emit_custom
from .._langgraph.loop import Task, configurable_of, sent_argument
from ..errors import UsageError
from ..storage import json_view
from ..storage import progress as stored
from ..storage.integrity import reporting_damage
from ..storage.packing import pack
from ..storage.writing import Batch
from ..validation.record import RunFlag
from .graph_run import GraphRun
from .ledger import with_classes
from .run_names import calling_run
from .trace.digests import digest
from .trace.recorder import current

# Once a tool has saved, its task's stored value is {_BY_CALL: {key of a call: value}}.
_BY_CALL = "@validated tool calls"
# The key of what the node's own code has saved.
_NODE = ""


class Progress:
    """What one task, or one tool call in it, has done so far. Get it from `progress`.

    It is kept until the task finishes.
    """

    def __init__(self, run: GraphRun, task: Task) -> None:
        self._run = run
        self._task = task
        self._configurable = configurable_of(task)
        self._node = run.shown_prefix + task.name
        self._input = json_view.brief(_nearest_argument(run, task))
        self._call = _running_tool_call()

    def load(self, default: Any = None) -> Any:
        """Return the value last saved by this task, in this process or an earlier one.

        Args:
            default: What to return if the task has saved nothing.
        """
        run, task = self._run, self._task
        label, values = self._stored()
        key = self._call if self._call in values else _NODE
        if label is None or key not in values:
            return default
        if task.id not in run.step.used_progress:
            run.step.used_progress.add(task.id)
            run.step.resumed_from[task.id] = label.done
            self._emit(label.done, label.total)
        return values[key]

    def _stored(self) -> tuple[stored.Label | None, dict[str, Any]]:
        """The label of the task's last save, and the saved value of each of its calls."""
        run, store = self._run, self._run.store
        with reporting_damage(store, run.session.thread_id):
            tk, task_ns = run.session.tk, self._task.ns
            saved = store.read(lambda tx: stored.load(tx, store.codec, tk, task_ns))
        if saved is None:
            return None, {}
        label, packed = saved
        value = store.codec.loads(packed.tag, packed.data)
        if isinstance(value, dict) and _BY_CALL in value:
            return label, value[_BY_CALL]
        return label, {_NODE: value}

    def save(self, value: Any, done: float | None = None, total: float | None = None) -> None:
        """Replace the saved value. It is durable when this returns.

        Args:
            value: Anything that the state could hold.
            done: How much of the work is done, for `threads()` and the "custom" stream.
            total: How much there is in all.
        """
        done, total = _count("done", done), _count("total", total)
        if self._has_ended():
            raise UsageError(f"{self._node!r} has ended, so its progress can no longer be saved.")
        with self._run.step.progress_locks.setdefault(self._task.id, threading.Lock()):
            if self._call != _NODE:
                _, values = self._stored()
                value = {_BY_CALL: {**values, self._call: value}}
            self._store(value, done, total)
        self._emit(done, total)

    def _store(self, value: Any, done: float | None, total: float | None) -> None:
        """Replace all that the task has saved, and wait for the commit."""
        run, task = self._run, self._task
        packed = pack(run.store.codec, "progress", value)
        root_id = run.top.watcher.checkpoint_id
        argument = None if self._input is None else json.dumps(self._input)
        run.step.used_progress.add(task.id)
        run.hold(task)
        run.top.ledger.update(
            lambda record: with_classes(record, [packed]).marked(RunFlag.HAS_PROGRESS)
        )

        def change(batch: Batch) -> None:
            label = stored.Label(self._node, done, total, batch.tx.now(), root_id, argument)
            stored.save(batch.tx, run.store.codec, batch.thread.tk, task.ns, label, packed)

        # Without its checkpoint, the task that this belongs to would never come back.
        for outer in run.lineage():
            outer.watcher.wait_for_writes()
        run.session.queue.commit(run.with_records(change))

    async def aload(self, default: Any = None) -> Any:
        """The async form of `load`."""
        return await self._run.store.reading.call(self.load, default)

    async def asave(
        self, value: Any, done: float | None = None, total: float | None = None
    ) -> None:
        """The async form of `save`."""
        await self._run.store.reading.call(self.save, value, done, total)

    def _has_ended(self) -> bool:
        watcher, result = self._run.watcher, self._run.step.results.get(self._task.id)
        if not watcher.loop or not watcher.task(self._task.id):
            return True
        return result is not None and result.finished

    def _emit(self, done: float | None, total: float | None) -> None:
        """Send an event to the run's "custom" stream."""
        message = self._node
        if done is not None:
            message += f": {done}"
        if total is not None:
            message += f" of {total}"
        resumed_from = self._run.step.resumed_from.get(self._task.id)
        if resumed_from is not None:
            message += f" (resumed from {resumed_from})"
        elif self._task.id in self._run.step.resumed_from:
            message += " (resumed from saved progress)"
        event = {
            "node": self._node,
            "done": done,
            "total": total,
            "resumed_from": resumed_from,
            "message": message,
        }
        if self._input is not None:
            event["input"] = self._input
        emit_custom(self._configurable, {"progress": event})


def _running_tool_call() -> str:
    """A key for the tool call that is running, from its arguments: a redone call has a new id."""
    position = current()
    if position is None or not position.tools:
        return _NODE
    return digest(position.arguments).hex()


def _nearest_argument(run: GraphRun, task: Task) -> Any:
    """The argument of the task's `Send`, or of the nearest one around it, as of a subgraph."""
    for _, caller in run.callers(task):
        argument = sent_argument(caller)
        if argument is not None:
            return argument
    return None


def _count(name: str, count: Any) -> float | None:
    """Check `done` or `total`, and return it as a plain number, also if it is NumPy's."""
    if count is None:
        return None
    if not (isinstance(count, Real) and abs(cast(float, count)) < 2**63):
        raise UsageError(f"{name}= must be a finite number below 2**63 or None, not {count!r:.80}.")
    return int(count) if isinstance(count, Integral) else float(count)


def progress() -> Progress:
    """Return the progress of the task that calls this.

    Raises:
        UsageError: If the caller is no node of a graph with a `ValidatedSaver`.
    """
    run, task_id = calling_run()
    task = run.watcher.task(task_id) if run else None
    if run is None or task is None:
        raise UsageError(
            "progress() works only inside a node of a graph that was compiled with a "
            "ValidatedSaver, and not under checkpointer=False. In a thread of your own, call it "
            "first and pass the result."
        )
    return Progress(run, task)
