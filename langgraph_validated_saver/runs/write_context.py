"""Turning what LangGraph hands a saver into changes to a thread."""

from __future__ import annotations

import json
import math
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
from pydantic_core import to_jsonable_python

from .._langgraph import names
from ..capture import is_secret_name
from ..storage import progress
from ..storage.packing import NewCheckpoint, NewWrites, pack_writes
from ..storage.rows import Kind, Origin, TaskNote
from ..storage.store import Store
from ..storage.writing import Batch, Change
from .ledger import Cell, with_classes

if TYPE_CHECKING:
    from .graph_run import GraphRun


def new_checkpoint(
    store: Store,
    origin: Origin,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    new_versions: Mapping[str, Any],
) -> NewCheckpoint:
    conf = config["configurable"]
    # LangGraph copies `configurable` into the metadata, where an API key does not belong.
    kept = {
        key: value
        for key, value in get_checkpoint_metadata(config, metadata).items()
        if key in metadata or not (key in conf and isinstance(value, str) and is_secret_name(key))
    }
    address = conf.get("checkpoint_ns") or "", checkpoint["id"], conf.get("checkpoint_id")
    return NewCheckpoint(*address, origin, checkpoint, kept, new_versions, store.codec)


def output_json(store: Store, node: str, writes: Sequence[names.Write]) -> str | None:
    """The same text for both databases: JSONB has no NUL, NaN or infinity."""
    if store.queryable is not True and node not in (store.queryable or ()):
        return None

    def portable(value: Any) -> Any:
        if isinstance(value, dict):
            return {portable(key): portable(item) for key, item in value.items()}
        if isinstance(value, list):
            return [portable(item) for item in value]
        if isinstance(value, str):
            return value.replace("\0", "\ufffd")
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    try:
        plain = to_jsonable_python(names.output_of(writes), bytes_mode="base64", fallback=repr)
        return json.dumps(portable(plain), ensure_ascii=False).encode(errors="replace").decode()
    except (ValueError, RecursionError):
        return "null"  # The view is a convenience, and no reason to fail a run.


@dataclass
class Result:
    """What is known of a task's writes at the moment that they are made."""

    kind: Kind = Kind.OTHER
    node: str = ""
    note: TaskNote = field(default_factory=TaskNote)
    # The task's namespace, if it may have saved progress that is now obsolete.
    progress_ns: str | None = None

    @property
    def finished(self) -> bool:
        return self.kind == Kind.OUTPUT


@dataclass
class WriteContext:
    """One write of a run, with what had to be noted before LangGraph sent it on its way."""

    scope: GraphRun
    cell: Cell
    root_id: str | None
    result: Result = field(default_factory=Result)
    origin: Origin = "step"
    clears_progress: bool = False
    unsaved_nodes: Sequence[str] = ()

    def queue_checkpoint(self, *arguments: Any) -> Future[None]:
        return self.scope.session.queue.add(self.checkpoint(*arguments))

    def queue_writes(self, *arguments: Any) -> Future[None]:
        return self.scope.session.queue.add(self.writes(*arguments))

    def checkpoint(self, config: RunnableConfig, checkpoint: Checkpoint, *rest: Any) -> Change:
        scope = self.scope
        new = new_checkpoint(scope.store, self.origin, config, checkpoint, *rest)
        entries = (entry[2] for append in new.appends.values() for entry in append.entries)
        self._note_classes([*new.values.values(), *entries])
        waiting = names.waiting_nodes(checkpoint["channel_values"]) if scope.is_root else None
        marks = [
            NewWrites(new.ns, new.id, node, "", [], Kind.UNSAVED, node, self.root_id)
            for node in self.unsaved_nodes
        ]

        def change(batch: Batch) -> None:
            batch.put(new, self.cell.encode)
            for mark in marks:
                batch.put_writes(mark)
            if waiting is not None:
                batch.thread.waiting = waiting
            if self.clears_progress:
                # Under durability="exit", this checkpoint is stored after its tasks' progress.
                progress.keep_only(batch.tx, batch.store.codec, batch.thread.tk, new.id)

        return scope.with_records(change)

    def writes(
        self,
        config: RunnableConfig,
        writes: Sequence[names.Write],
        task_id: str,
        task_path: str = "",
    ) -> Change:
        scope, result, conf = self.scope, self.result, config["configurable"]
        new = NewWrites(
            *(conf.get("checkpoint_ns") or "", conf["checkpoint_id"], task_id, task_path),
            *(pack_writes(scope.store.codec, writes), result.kind, result.node),
            *(self.root_id, result.note),
        )
        self._note_classes([value for _, value in new.values])
        if result.kind == Kind.OUTPUT:
            new.json = output_json(scope.store, result.node, writes)
            last = scope.session.outputs.get(new.node)
            if not last or (last.checkpoint_id, last.task_path) <= (new.checkpoint_id, task_path):
                scope.session.outputs[new.node] = new

        def change(batch: Batch) -> None:
            batch.put_writes(new)
            if result.progress_ns:
                progress.clear(batch.tx, batch.thread.tk, result.progress_ns)

        return scope.with_records(change)

    def _note_classes(self, values: Sequence[Any]) -> None:
        if any(value.classes for value in values):
            for cell in (self.cell, None):
                self.scope.ledger.update(lambda record: with_classes(record, values), cell)
