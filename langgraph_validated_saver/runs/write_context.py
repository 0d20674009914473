"""Turning what LangGraph hands a saver into changes to a thread."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    Checkpoint,
    CheckpointMetadata,
    get_checkpoint_metadata,
)

from .._langgraph import names
from ..storage import progress
from ..storage.codec import Packed
from ..storage.json_view import output_json
from ..storage.packing import NewCheckpoint, NewWrites, pack, pack_writes
from ..storage.rows import Kind, Origin, TaskNote
from ..storage.store import Store
from ..storage.writing import Batch, Change
from .ledger import Cell, with_classes
from .redaction import redacted_metadata, redacted_writes

if TYPE_CHECKING:
    from .graph_run import GraphRun

_IMMUTABLE = (str, bytes, int, float, bool, type(None))


def stored_metadata(config: RunnableConfig, metadata: CheckpointMetadata) -> dict[str, Any]:
    """Return the metadata to store. LangGraph adds `configurable`, which may hold an API key."""
    from_config = config["configurable"].keys() - metadata.keys()
    return redacted_metadata(get_checkpoint_metadata(config, metadata), from_config)


def new_checkpoint(
    store: Store,
    origin: Origin,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    new_versions: Mapping[str, Any],
) -> NewCheckpoint:
    """Serialize the arguments of `put`."""
    configurable = config["configurable"]
    return NewCheckpoint(
        ns=configurable.get("checkpoint_ns") or "",
        id=checkpoint["id"],
        parent=configurable.get("checkpoint_id"),
        origin=origin,
        checkpoint=checkpoint,
        metadata=stored_metadata(config, metadata),
        new_versions=new_versions,
        codec=store.codec,
    )


@dataclass
class Result:
    """What is known of a task's writes at the moment that they are made."""

    kind: Kind = Kind.OTHER
    node: str = ""
    note: TaskNote = field(default_factory=TaskNote)
    # The task's namespace, if it may have saved progress that is now obsolete.
    progress_ns: str | None = None
    # The node's path in the record, if the record says that it has finished.
    path: str | None = None
    # For the `vs_outputs` view, the argument of the task's `Send`.
    input_json: str | None = None

    @property
    def finished(self) -> bool:
        return self.kind == Kind.OUTPUT


@dataclass(frozen=True)
class WriteContext:
    """One write of a run, with what had to be noted before LangGraph sent it on its way."""

    run: GraphRun
    cell: Cell
    # In a subgraph, the root graph's current checkpoint.
    root_id: str | None
    # For a task's writes.
    result: Result = field(default_factory=Result)
    # For a checkpoint. `GraphRun` explains each.
    origin: Origin = "step"
    clears_progress: bool = False
    unsaved_nodes: Sequence[str] = ()
    handed_out: frozenset[str] | None = frozenset()

    def queue_checkpoint(self, *arguments: Any) -> Future[None]:
        return self.run.session.queue.add(self.checkpoint(*arguments))

    def queue_writes(self, *arguments: Any) -> Future[None]:
        queue = self.run.session.queue
        stored = queue.add(self.writes(*arguments))
        if self.result.note.side_effects:  # Were its result lost, the task would act again.
            queue.hurry()
        return stored

    def checkpoint(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: Mapping[str, Any],
    ) -> Change:
        """Return the change that stores the arguments of `put`."""
        run = self.run
        new = new_checkpoint(run.store, self.origin, config, checkpoint, metadata, new_versions)
        self._pack_handed_out(new)
        entries = [value for append in new.appends.values() for _, _, value in append.entries]
        self._note_classes([*new.values.values(), *entries])
        waiting = names.waiting_nodes(checkpoint["channel_values"]) if run.is_root else None
        unsaved = [
            NewWrites(new.ns, new.id, node, "", [], Kind.UNSAVED, node, self.root_id)
            for node in self.unsaved_nodes
        ]

        def change(batch: Batch) -> None:
            batch.put(new, self.cell.encode)
            for mark in unsaved:
                batch.put_writes(mark)
            if waiting is not None:
                batch.thread.waiting = waiting
            if self.clears_progress:
                # Under durability="exit", this checkpoint is stored after its tasks' progress.
                progress.keep_only(batch.tx, batch.store.codec, batch.thread.tk, new.id)

        return run.with_records(change)

    def _pack_handed_out(self, new: NewCheckpoint) -> None:
        """Serialize again each value that a node may have changed in place."""
        for channel, value in new.checkpoint["channel_values"].items():
            if channel in new.values or type(value) in _IMMUTABLE:
                continue
            if self.handed_out is None or channel in self.handed_out or channel == names.ROOT:
                new.values[channel] = pack(new.codec, channel, value)

    def writes(
        self,
        config: RunnableConfig,
        writes: Sequence[names.Write],
        task_id: str,
        task_path: str = "",
    ) -> Change:
        """Return the change that stores the arguments of `put_writes`."""
        run, result, configurable = self.run, self.result, config["configurable"]
        try:
            values = pack_writes(run.store.codec, redacted_writes(writes))
        except Exception:
            run.step.unstorable.add(task_id)
            if result.path:
                run.ledger.unfinished(result.path, task_id, self.cell)
            raise
        new = NewWrites(
            ns=configurable.get("checkpoint_ns") or "",
            checkpoint_id=configurable["checkpoint_id"],
            task_id=task_id,
            task_path=task_path,
            values=values,
            kind=result.kind,
            node=result.node,
            root_id=self.root_id,
            note=result.note,
        )
        self._note_classes([value for _, value in values])
        if result.finished:
            new.json = output_json(run.store, result.node, writes)
            new.input_json = result.input_json
            last = run.session.outputs.get(new.node)
            if not last or (last.checkpoint_id, last.task_path) <= (new.checkpoint_id, task_path):
                run.session.outputs[new.node] = new

        def change(batch: Batch) -> None:
            batch.put_writes(new)
            if result.progress_ns:
                progress.clear(batch.tx, batch.thread.tk, result.progress_ns)

        return run.with_records(change)

    def _note_classes(self, values: Sequence[Packed]) -> None:
        if any(value.classes for value in values):
            for cell in (self.cell, None):  # This write's checkpoint, and the latest.
                self.run.ledger.update(lambda record: with_classes(record, values), cell)
