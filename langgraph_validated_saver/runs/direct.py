"""Writes that belong to no run: those of update_state, and direct calls of put and put_writes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata
from langgraph.constants import START

from .. import telemetry
from .._langgraph import names
from .._langgraph.checkpoint_ids import id_after, is_ahead_of_the_clock
from .._langgraph.discovery import Edit
from ..errors import StaleCheckpointError, ThreadBusyError, ThreadNotFoundError, UsageError
from ..storage import captures, encryption, outputs, progress, reading
from ..storage.json_view import output_json
from ..storage.packing import NewCheckpoint, NewWrites, pack_writes
from ..storage.rows import Kind, Origin
from ..storage.store import Store
from ..storage.writing import Batch, Change, ThreadWriter
from ..validation.baseline import RecentReads, baseline, record_of_original
from ..validation.checker import Checker
from ..validation.labels import label_thread
from ..validation.record import Record, RunFlag, UseFlag, record_in
from ..validation.report import STRUCTURAL, Changes, quoted
from ..validation.snapshots import Current, shown
from ..validation.succession import continued_record
from ..validation.verdict import Check, load_check
from .address import address_of
from .importing import takeover
from .lease import is_held
from .ledger import with_classes
from .redaction import redacted_writes
from .session import raise_if_held
from .write_context import new_checkpoint

_ORIGINS: dict[str, Origin] = {"input": "input", "update": "edit", "fork": "fork"}


def commit(store: Store, thread_id: str, change: Change) -> None:
    """Make one of this module's changes, under the checks that a run meets at its start."""

    def guarded(batch: Batch) -> None:
        require_taken_over = takeover.guard_soon(batch.tx, store, thread_id)
        encryption.guard(batch.tx, store)
        require_taken_over()
        change(batch)

    takeover.retrying(store, thread_id, lambda: ThreadWriter(store, thread_id).commit([guarded]))


def plain_checkpoint(
    store: Store,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    new_versions: Mapping[str, Any],
) -> NewCheckpoint:
    """Serialize the arguments of a `put` that no run made, with every value in it."""
    origin = _ORIGINS.get(str(metadata.get("source")), "step")
    new = new_checkpoint(store, origin, config, checkpoint, metadata, new_versions)
    new.pack_unchanged()
    return new


def as_latest(new: NewCheckpoint, change: Change, edit: Edit | None) -> Change:
    """Return `change`, which stores `new`, guarded so that neither it nor another's work is lost.

    It raises `Held` while a run has the thread: the run's next step would overtake it.
    """

    def guarded(batch: Batch) -> None:
        tx, tk = batch.tx, batch.thread.tk
        raise_if_held(tx, batch.thread)
        if edit and not edit.is_addressed and reading.latest_id(tx, tk, new.ns) != edit.edited_id:
            thread_id = batch.thread.thread_id
            telemetry.emit("refusal", "busy", thread_id=thread_id)
            raise ThreadBusyError(
                f"Thread {quoted(thread_id)} moved on while update_state was at work. "
                "Nothing was saved. Read its state again before you retry.",
                thread_id,
            )
        latest = reading.latest_id(tx, tk) or ""
        is_behind = new.id < latest and (edit is not None or is_ahead_of_the_clock(latest))
        if is_behind and not reading.find_row(tx, batch.store, tk, new.ns, new.id):
            new.id = new.checkpoint["id"] = id_after(new.id, latest)
        change(batch)

    return guarded


def put_checkpoint(new: NewCheckpoint, record: Record | None = None) -> Change:
    """Return the change that stores a checkpoint and, for the thread's head, its status."""

    def change(batch: Batch) -> None:
        thread = batch.thread
        batch.put(new, record.encode if record else None)
        if not new.ns and thread.head == new.id:
            thread.waiting = names.waiting_nodes(new.checkpoint["channel_values"])
            thread.status = "paused" if thread.waiting else "done"

    return change


def put_copy(new: NewCheckpoint, reads: RecentReads) -> Change:
    """Return the change for the app's own `put`. A copy of a checkpoint is guarded as that is."""

    def change(batch: Batch) -> None:
        batch.flush()
        place = batch.thread, new.ns, new.checkpoint, new.parent, reads
        put_checkpoint(new, record_of_original(batch.tx, batch.store, *place))(batch)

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
    """Return the change that stores a task's writes. `node` is its name, if that is known."""
    at = address_of(config)
    values = pack_writes(store.codec, redacted_writes(writes))
    new = NewWrites(at.ns, at.checkpoint_id or "", str(task_id), task_path, values)
    channels = {channel for channel, _ in writes}
    name = node or names.node_of_task_path(task_path)
    has_result = names.has_finished(channels) and names.ERROR not in channels
    if name and name != START and has_result:
        new.kind = Kind.OUTPUT
        new.node = names.namespace_prefix(at.ns) + name
        new.root_id = root_id
        new.json = output_json(store, new.node, writes)

    def change(batch: Batch) -> None:
        batch.put_writes(new)
        thread = batch.thread
        if at.ns or thread.head != at.checkpoint_id or thread.status == "running":
            return
        if names.INTERRUPT in channels:
            thread.status = "paused"
        elif names.ERROR in channels:
            thread.status = "failed"

    return change


def put_outputs(store: Store, given: Mapping[str, Any]) -> Change:
    """Return the change that gives nodes an output, as if they had run. The state is untouched."""
    if not isinstance(given, Mapping) or not all(isinstance(node, str) for node in given):
        raise UsageError("outputs must be a dict from each node's path to what it returned.")
    rows = []
    for node, value in given.items():
        writes = [(names.RETURN, value)]
        # Like an output that has outlived its checkpoint, it is no task's pending write.
        row = NewWrites("", "", node, "", pack_writes(store.codec, writes), Kind.KEPT, node)
        rows.append(replace(row, json=output_json(store, node, writes)))

    def change(batch: Batch) -> None:
        thread = batch.thread
        if thread.head is None:
            raise ThreadNotFoundError(thread.thread_id)
        has_run = any(outputs.on_branch(batch.tx, store, thread.thread_id))
        if has_run or is_held(thread, batch.tx.now()):
            raise UsageError(
                f"Thread {quoted(thread.thread_id)} has outputs already, or is running. To correct "
                "an output, use graph.update_state(config, values, as_node=node)."
            )
        for row in rows:
            batch.put_writes(replace(row, checkpoint_id=thread.head))

    return change


def put_edit(
    store: Store, checker: Checker, edit: Edit, new: NewCheckpoint, config: RunnableConfig
) -> Change:
    """Return the change that stores the checkpoint of `update_state`, and what was written."""
    current = None if new.ns else checker.current(store, edit.graph, None, config["configurable"])
    updates = [(node, pack_writes(store.codec, writes)) for node, writes in edit.updates]
    root_id = new.metadata.get("parents", {}).get("") if new.ns else None

    def change(batch: Batch) -> None:
        tx, thread = batch.tx, batch.thread
        edited = record = None
        if edit.edited_id:
            edited = reading.fetch(tx, store, thread.thread_id, new.ns, edit.edited_id)
        if edited:
            record = record_in(edited.row.record)
        if edited and edit.is_copy:
            new.origin = edited.row.origin
        elif edit.applies_tasks:
            new.origin = "step"
        if current:
            if edited and record and not set(record.migrations) <= set(checker.migration_names):
                _refuse_unknown_form(load_check(tx, store, checker, current, edited, record))
            if record and record.marks & RunFlag.HAS_PROGRESS:
                progress.clear(tx, thread.tk)
            if edit.is_input or not edited:
                if not edited:
                    record = Record(current.source, migrations=checker.migration_names)
                record = _for_input(current, record, is_first_run=not edited)
            else:
                check = load_check(tx, store, checker, current, edited, record)
                record = _inherited(check, record or baseline(tx, store, current, edited), edit)
            if thread.graph is None and not edited:
                label_thread(tx, store, thread, edit.graph, checker.version, config.get("metadata"))
        if current and record:
            encoders = {digest: snapshot.encode for digest, snapshot in current.by_digest().items()}
            captures.use(tx, store, thread.tk, encoders)
            changed = [new.values[key] for key in new.new_versions if key in new.values]
            record = with_classes(record, changed)
        put_checkpoint(new, record)(batch)
        for index, (node, values) in enumerate(updates):
            place = new.ns, new.id, str(index), ""
            batch.put_writes(NewWrites(*place, values, Kind.EDIT, node, root_id))

    return change


def _refuse_unknown_form(check: Check) -> None:
    """Refuse to mix this release's values into a state that another has converted."""
    report = replace(check.new_input_report(), changes=Changes(check.unknown_conversions()))
    if check.checker.action(check.current, report) in ("raise", "rerun"):
        raise StaleCheckpointError(report.refusal(), report)


def _for_input(current: Current, record: Record | None, is_first_run: bool) -> Record:
    """Return the record of an edit that begins a run."""
    marks = RunFlag.BEGINS_RUN
    if is_first_run:
        marks |= RunFlag.FIRST_RUN
    return replace(record or Record(current.source), source=current.source).for_new_run(marks)


def _inherited(check: Check, record: Record, edit: Edit) -> Record:
    """Return the record after an edit. It drops the tasks under way, but makes nothing fresh."""
    changes = check.report().changes
    stale = {change.node for change in changes}
    under_way = UseFlag.PENDING | UseFlag.HELD

    def carried(path: str, flags: UseFlag) -> UseFlag:
        counts = shown(path) in stale or (edit.applies_tasks and flags & UseFlag.FINISHED)
        if counts and flags & under_way:
            flags |= UseFlag.SETTLED | UseFlag.RECENT
        return flags & ~under_way

    record = continued_record(check, record).with_flags(carried).unmarked(RunFlag.HAS_PROGRESS)
    if not edit.is_copy:
        record = record.unmarked(RunFlag.BEGINS_RUN)
    if edit.updates:
        record = record.marked(RunFlag.EDITED)
    for node, _ in edit.updates:
        routed = UseFlag.ROUTED | UseFlag.RECENT
        record = record.using(node, check.head.step + 1, routed, tools=frozenset())
    findings = tuple(c for c in changes if c.step is None and c.kind in (*STRUCTURAL, "reducer"))
    return replace(record, findings=findings)
