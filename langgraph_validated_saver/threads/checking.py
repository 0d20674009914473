"""`check` and `check_all`: the verdict that a resume would get, with nothing changed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol

from ..errors import CorruptCheckpointError, RepairError, ThreadNotFoundError
from ..repair.release_migrations import as_migrated
from ..repair.target import Target
from ..runs.address import Address
from ..runs.importing import takeover
from ..runs.lease import is_held
from ..runs.session import settle
from ..runs.settings import Settings
from ..storage import threads
from ..storage.backend import Transaction
from ..storage.integrity import reporting_damage
from ..storage.keys import thread_key
from ..storage.store import Store
from ..validation.graph_identity import Relation, owner_of
from ..validation.in_advance import ahead_of_resume
from ..validation.report import Report
from ..validation.snapshots import Current
from ..validation.survey import Survey
from ..validation.surveying import Subject, Surveyor, SurveyRequest, failed_migration
from ..validation.verdict import Check


def check_thread(target: Target) -> Report:
    """What a resume of the thread would be told, after any migration that it would apply."""
    store, thread_id = target.store, target.at.thread_id
    settle(store, thread_id)
    with reporting_damage(store, thread_id):
        check, other_graph = takeover.read(store, thread_id, partial(_read, target=target))
        is_fingerprinted = check.record is not None  # A migration gives it a baseline.
        if check.pending_migrations:
            try:
                check = _check_migrated(target)
            except RepairError as error:
                return replace(failed_migration(check, error), other_graph=other_graph)
        report = ahead_of_resume(check, check.full_report(), target.context, has_configurable=True)
    return replace(report, other_graph=other_graph, fingerprinted=is_fingerprinted)


def check_all(subjects: Sequence[Subject], request: SurveyRequest) -> Survey:
    """Judge the threads in our tables, and those that a stock saver's tables beside them hold."""
    store = subjects[0].store
    surveyor = Surveyor(subjects, request, is_held)
    surveyor.survey(store)
    for thread_id in takeover.not_taken_over(store):
        try:
            with reporting_damage(store, thread_id):
                preview = takeover.as_taken_over(store, thread_id)
        except CorruptCheckpointError:
            surveyor.tally.add_damaged(thread_id)
            continue
        if preview is not store:  # Else a run has taken it over meanwhile.
            surveyor.survey(preview)
    return surveyor.result()


def subject(
    store: Store,
    settings: Settings,
    serde: SerializerProtocol,
    graph: Any,
    configurable: Mapping[str, Any] | None,
) -> Subject:
    """A graph for `check_all`, with a saver's settings."""

    def migrated(holder: Store, current: Current, thread_id: str) -> Check:
        config = {"configurable": {**(configurable or {}), "thread_id": thread_id}}
        at = Address(thread_id, "", None)
        holder = holder.with_codec(store.codec)
        return _check_migrated(Target(holder, settings, serde, current, at, config, None))

    return Subject(graph, settings.checker, store, migrated)


def _read(tx: Transaction, target: Target) -> tuple[Check, str | None]:
    """The check, and what the thread's graph is called if it may not be the one at hand."""
    check = target.check(tx)
    if check.record and check.record.source.code == target.current.source.code:
        return check, None
    thread = threads.find(tx, thread_key(target.at.thread_id))
    if thread is None:
        raise ThreadNotFoundError(target.at.thread_id)
    owner = owner_of(tx, target.store, check.checker, [target.current], thread, formerly=())
    if owner.relation > Relation.IN_DOUBT:
        return check, None
    return check, owner.label


def _check_migrated(target: Target) -> Check:
    with as_migrated(target) as migrated:
        return migrated.store.read(migrated.check)
