"""Writes that belong to no run: those of update_state, and direct calls of put and put_writes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata
from langgraph.constants import START

from .._langgraph import names
from .._langgraph.discovery import Edit
from ..storage import captures, progress, reading
from ..storage.packing import NewCheckpoint, NewWrites, pack_writes
from ..storage.rows import Kind, Origin
from ..storage.store import Store
from ..storage.writing import Batch, Change
from ..validation.checker import Check, Checker
from ..validation.record import Record, RunFlag, UseFlag, record_in
from ..validation.report import STRUCTURAL
from ..validation.snapshots import Current, shown
from .address import address_of
from .lease import is_held
from .ledger import with_classes
from .write_context import new_checkpoint, output_json

_ORIGINS: dict[str, Origin] = {"input": "input", "update": "edit", "fork": "fork"}


def plain_checkpoint(
    store: Store,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    new_versions: Mapping[str, Any],
) -> NewCheckpoint:
    origin = _ORIGINS.get(str(metadata.get("source")), "step")
    new = new_checkpoint(store, origin, config, checkpoint, metadata, new_versions)
    new.pack_unchanged()
    return new


def put_checkpoint(new: NewCheckpoint, record: Record | None = None) -> Change:
    def change(batch: Batch) -> None:
        thread = batch.thread
        batch.put(new, record.encode if record else None)
        if not new.ns and thread.head == new.id:
            thread.waiting = names.waiting_nodes(new.checkpoint["channel_values"])
            if thread.status != "running" or not is_held(thread, batch.tx.now()):
                thread.status = "paused" if thread.waiting else "done"

    return change


def put_writes(
    store: Store,
    config: RunnableConfig,
    writes: Sequence[names.Write],
    task_id: str,
    task_path: str,
    node: str | None = None,
    root_id: str | None = None,
) -> Change:
    at = address_of(config)
    new = NewWrites(
        at.ns, at.checkpoint_id or "", str(task_id), task_path, pack_writes(store.codec, writes)
    )
    channels = {channel for channel, _ in writes}
    name = node or names.node_of_task_path(task_path)
    if name and name != START and names.has_finished(channels) and names.ERROR not in channels:
        new.kind, new.node, new.root_id = Kind.OUTPUT, names.namespace_prefix(at.ns) + name, root_id
        new.json = output_json(store, new.node, writes)

    def change(batch: Batch) -> None:
        batch.put_writes(new)
        thread = batch.thread
        if not at.ns and thread.head == at.checkpoint_id and thread.status != "running":
            thread.status = "failed" if names.ERROR in channels else thread.status
            thread.status = "paused" if names.INTERRUPT in channels else thread.status

    return change


def put_edit(
    store: Store, checker: Checker, edit: Edit, new: NewCheckpoint, config: RunnableConfig
) -> Change:
    """The checkpoint that update_state made, with what was written and the record it inherits."""
    current = None if new.ns else checker.current(store, edit.graph, None, config["configurable"])
    updates = [
        NewWrites(new.ns, new.id, str(index), "", pack_writes(store.codec, writes), Kind.EDIT, node)
        for index, (node, writes) in enumerate(edit.updates)
    ]

    def change(batch: Batch) -> None:
        tx, thread_id = batch.tx, batch.thread.thread_id
        edited = (
            reading.fetch(tx, store, thread_id, new.ns, edit.edited_id) if edit.edited_id else None
        )
        record = record_in(edited.row.record) if edited else None
        if edited and edit.is_copy:
            new.origin = edited.row.origin
        elif edit.applies_tasks:
            new.origin = "step"
        if record and record.marks & RunFlag.HAS_PROGRESS and not new.ns:
            progress.clear(tx, batch.thread.tk)
        if current and (edit.is_input or not edited):
            classes = record.classes if record else frozenset()
            record = Record(
                current.source,
                {},
                RunFlag.BEGINS_RUN | (0 if edited else RunFlag.FIRST_RUN),
                classes,
            )
        elif current and edited and record:
            record = _inherited(Check(checker, tx, store, current, edited, record), current, edit)
        if current and record:
            encoders = {digest: snapshot.encode for digest, snapshot in current.by_digest().items()}
            captures.use(tx, store, batch.thread.tk, encoders)
            record = with_classes(
                record, [new.values[key] for key in new.new_versions if key in new.values]
            )
        put_checkpoint(new, record)(batch)
        for update in updates:
            batch.put_writes(update)

    return change


def _inherited(check: Check, current: Current, edit: Edit) -> Record:
    """An edit drops the tasks under way, but does not make a stale thread fresh."""
    changes = check.report().changes
    stale = {change.node for change in changes}

    def carried(path: str, flags: int) -> int:
        counts = shown(path) in stale or (edit.applies_tasks and flags & UseFlag.FINISHED)
        kept = (
            UseFlag.SETTLED | UseFlag.RECENT
            if counts and flags & (UseFlag.PENDING | UseFlag.HELD)
            else 0
        )
        return flags & ~(UseFlag.PENDING | UseFlag.HELD) | kept

    record = check.rehomed().with_flags(carried)
    findings = tuple(c for c in changes if c.step is None and c.kind in (*STRUCTURAL, "reducer"))
    begins = record.marks & RunFlag.BEGINS_RUN if edit.is_copy else 0
    marks = record.marks & ~(RunFlag.BEGINS_RUN | RunFlag.HAS_PROGRESS) | begins
    return replace(record, findings=findings, marks=marks)
