"""Saving progress inside a long node."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

from .._langgraph.discovery import emit_custom
from .._langgraph.loop import Task, configurable_of
from ..errors import UsageError
from ..storage import progress as stored
from ..storage.integrity import reporting_damage
from ..storage.packing import pack
from ..storage.writing import Batch
from ..validation.record import RunFlag
from .graph_run import GraphRun, calling_run
from .ledger import with_classes


class Progress:
    """What one task has done so far. It is kept until the task finishes."""

    def __init__(self, scope: GraphRun, task: Task) -> None:
        self._scope, self._task, self._configurable = scope, task, configurable_of(task)
        self._node = scope.shown_prefix + task.name

    def load(self, default: Any = None) -> Any:
        """The value last saved by this task, in this process or an earlier one."""
        store, session = self._scope.store, self._scope.session
        with reporting_damage(store, session.thread_id):
            saved = store.read(lambda tx: stored.load(tx, store.codec, session.tk, self._task.ns))
        if saved is None:
            return default
        label, value = saved
        if self._task.id not in self._scope.used_progress:
            self._scope.used_progress.add(self._task.id)
            self._scope.resumed_from[self._task.id] = label.done
            self._emit(label.done, label.total)
        return store.codec.loads(value.tag, value.data)

    def save(self, value: Any, done: float | None = None, total: float | None = None) -> None:
        """Replace the saved value. It is durable when this returns."""
        scope, task = self._scope, self._task
        done, total = _count("done", done), _count("total", total)
        result = scope.results.get(task.id)
        if (
            not scope.watcher.loop
            or not scope.watcher.task(task.id)
            or (result and result.finished)
        ):
            raise UsageError(f"{self._node!r} has ended, so its progress can no longer be saved.")
        packed = pack(scope.store.codec, "progress", value)
        root_id = scope.top.watcher.checkpoint_id
        scope.used_progress.add(task.id)
        scope.hold(task)
        scope.top.ledger.update(
            lambda record: with_classes(record, [packed]).marked(RunFlag.HAS_PROGRESS)
        )

        def change(batch: Batch) -> None:
            label = stored.Label(self._node, done, total, batch.tx.now(), root_id)
            stored.save(batch.tx, scope.store.codec, batch.thread.tk, task.ns, label, packed)

        # Without its checkpoint, the task that this belongs to would never come back.
        for outer in scope.lineage():
            outer.watcher.wait_for_writes()
        scope.session.queue.commit(scope.with_records(change))
        self._emit(done, total)

    async def aload(self, default: Any = None) -> Any:
        return await self._scope.store.reading.call(self.load, default)

    async def asave(
        self, value: Any, done: float | None = None, total: float | None = None
    ) -> None:
        await self._scope.store.reading.call(self.save, value, done, total)

    def _emit(self, done: float | None, total: float | None) -> None:
        resumed = self._scope.resumed_from
        message = (
            self._node
            + ("" if done is None else f": {done}")
            + ("" if total is None else f" of {total}")
        )
        if self._task.id in resumed:
            start = resumed[self._task.id]
            message += f" (resumed from {'saved progress' if start is None else start})"
        event = {"node": self._node, "done": done, "total": total}
        event |= {"resumed_from": resumed.get(self._task.id), "message": message}
        emit_custom(self._configurable, {"progress": event})


def _count(name: str, count: Any) -> float | None:
    """A plain number, also from NumPy's."""
    if count is None:
        return None
    if not (isinstance(count, Real) and count < 2**63 and not count <= -(2**63)):
        raise UsageError(f"{name}= must be a finite number below 2**63 or None, not {count!r:.80}.")
    return int(count) if isinstance(count, Integral) else float(count)


def progress() -> Progress:
    """The progress of the task that calls this."""
    scope, task_id = calling_run()
    if not scope or not (task := scope.watcher.task(task_id)):
        raise UsageError(
            "progress() works only inside a node of a graph that was compiled with a "
            "ValidatedSaver, and not under checkpointer=False. In a thread of your own, call it "
            "first and pass the result."
        )
    return Progress(scope, task)
