"""Applying the saver's `migrations=` to a thread that an earlier release wrote."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from .. import telemetry
from ..errors import RepairError, StaleCheckpointError
from ..runs.importing import takeover
from ..storage import accepted_changes, copying, events, reading, threads
from ..storage.backend import Transaction
from ..storage.connect import open_backend
from ..storage.integrity import reporting_damage
from ..storage.keys import thread_key
from ..storage.store import Store
from ..storage.writing import Batch
from ..validation.migrations import Migrate, Migration, pending_for
from ..validation.record import Record, record_in
from ..validation.report import quoted
from ..validation.snapshots import Current
from ..validation.verdict import Check
from .renames import Renames
from .restructuring import Restructuring, known_nodes
from .target import Target, commit, session_for, take, whoever


def migrate_thread(target: Target, approve: Callable[[Check], object] | None = None) -> None:
    """Apply the thread's pending migrations, if it has any, in one transaction.

    Args:
        target: The thread and the graph.
        approve: Is given the migrated thread before the commit, and may raise to undo it all.

    Raises:
        RepairError: A `migrate` function failed. The thread is as it was.
    """
    target = at_head(target)
    if not pending_migrations(target):
        return
    session = session_for(target.store, target.settings, target.at.thread_id)
    try:
        pending, restructuring = take(session, partial(_plan, target=target))
        if not pending:  # Another worker has just done it.
            return
        applied = tuple(migration.name for migration in pending)
        try:
            restructuring.convert(_combined_functions(pending, restructuring))
        except RepairError as error:
            thread = quoted(target.at.thread_id)
            raise RepairError(f"Thread {thread} cannot be migrated: {error}") from error.__cause__

        def noted(record: Record) -> Record:
            return replace(record, migrations=(*record.migrations, *applied))

        def change(batch: Batch) -> None:
            restructuring.apply(batch)
            restructuring.set_records(batch, noted)
            details = {"migrations": list(applied), "renames": restructuring.renames.given}
            reason = ", ".join(applied)
            events.add(
                batch.tx, batch.store.codec, batch.thread, "migration", whoever(), reason, details
            )
            if approve:
                batch.flush()
                approve(target.check(batch.tx, tolerate_damage=True))

        session.will_use(target.current)
        commit(session, change)
        telemetry.emit("acceptance", "migrated", thread_id=target.at.thread_id, migrations=applied)
    finally:
        session.end()


def migrate_for_run(target: Target, resumes: bool) -> None:
    """Migrate a thread at the start of its run, unless that run would then be refused.

    A refusal leaves the thread as it was, so that the earlier release can still go on with it.
    """

    def approve(check: Check) -> None:
        report = check.report() if resumes else check.new_input_report()
        action = check.checker.action(check.current, report)
        if action == "raise" or (action == "rerun" and not resumes):
            report = check.in_full(report)
            raise StaleCheckpointError(report.refusal(), report)

    migrate_thread(target, approve)


@contextmanager
def as_migrated(target: Target) -> Iterator[Target]:
    """The thread as it will be after its migrations, in a copy in memory if it has any pending."""
    if not pending_migrations(target):
        yield target
        return
    thread_id, store = target.at.thread_id, target.store
    rows = takeover.read(store, thread_id, partial(copying.dump, tk=thread_key(thread_id)))
    decisions = store.read(accepted_changes.stored_rows)

    def restore(tx: Transaction) -> None:
        if rows:
            copying.replace_thread(tx, threads.lock(tx, thread_id), rows)
        accepted_changes.add_stored(tx, decisions)

    copy = replace(target, store=Store(open_backend(":memory:"), store.codec))
    try:
        copy.store.write(restore)
        migrate_thread(copy)
        yield copy
    finally:
        copy.store.close()


def at_head(target: Target) -> Target:
    """The same thread, at its latest checkpoint."""
    return replace(target, at=replace(target.at, checkpoint_id=None))


def pending_migrations(target: Target) -> list[Migration]:
    """The saver's migrations that the thread has yet to go through. None if it does not exist."""
    migrations = target.settings.checker.migrations
    if not migrations:
        return []
    store, thread_id = target.store, target.at.thread_id
    with reporting_damage(store, thread_id):
        head = takeover.read(store, thread_id, lambda tx: reading.fetch(tx, store, thread_id))
        return pending_for(record_in(head.row.record), migrations) if head else []


def combined_renames(
    migrations: Sequence[Migration], old_nodes: Collection[str], current: Current
) -> dict[str, str]:
    """One renaming that does what those of the migrations do in turn.

    It has only the nodes that the thread's graph had and that end as nodes of the graph at hand,
    since a saver's migrations meet the threads of all its graphs.
    """
    now = current.snapshot.paths()
    combined = {}
    for old in old_nodes:
        new = old
        for migration in migrations:
            new = Renames(migration.renames).path(new)
        if new in now and new.rpartition("/")[2] != old.rpartition("/")[2]:
            combined[old] = new
    return combined


def _plan(tx: Transaction, target: Target) -> tuple[list[Migration], Restructuring]:
    check = target.check(tx, tolerate_damage=True)
    pending = check.pending_migrations
    renames = combined_renames(pending, known_nodes(tx, target, check), target.current)
    return pending, Restructuring(tx, target, check, Renames(renames))


def _combined_functions(
    migrations: Sequence[Migration], restructuring: Restructuring
) -> Mapping[str, Migrate]:
    """For each graph or subgraph, one function that applies those of the migrations in turn."""
    functions: dict[str, list[Migrate]] = {}
    for migration in migrations:
        for subgraph, function in restructuring.by_path(migration.migrate).items():
            functions.setdefault(subgraph, []).append(function)
    return {subgraph: partial(_in_turn, own) for subgraph, own in functions.items()}


def _in_turn(functions: Sequence[Migrate], state: Any) -> Any:
    for function in functions:
        state = function(state)
        if state is None:  # It forgot to return anything, which the caller reports.
            break
    return state
