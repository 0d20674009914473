"""Checking all of a database's threads before a deploy.

Each thread's row has a summary of what its verdict depends on. One thread of each kind is checked
in full and stands for the rest, so the cost is little more than one pass over those rows.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from cachetools import LRUCache

from ..errors import CorruptCheckpointError, RepairError, ThreadNotFoundError, UsageError
from ..storage import captures, threads
from ..storage.backend import Transaction
from ..storage.integrity import reporting_damage
from ..storage.store import Store
from ..storage.threads import Status, ThreadRow, ThreadSummary
from .checker import Checker
from .graph_identity import Owner, Relation, owner_of
from .in_advance import ahead_of_resume, as_a_run_gets_it
from .labels import graph_label
from .report import Change, Changes, Report, quoted
from .snapshots import CONTEXT_PREFIX, Current
from .survey import Survey, Tally
from .verdict import Check, check_of

_PAGE = 5000
_KINDS_REMEMBERED = 10_000


@dataclass(frozen=True)
class Subject:
    """A graph to be checked.

    Attributes:
        graph: The compiled graph.
        checker: The settings that its runs have.
        store: The database, read with the classes that the graph allows.
        migrated: Checks a thread as it will be once its pending migrations have been applied.
    """

    graph: Any
    checker: Checker
    store: Store
    migrated: Callable[[Store, Current, str], Check]

    def capture(self, context: Any, configurable: Mapping[str, Any] | None) -> Current:
        """The graph as a run with these arguments sees it, with what `with_config` has bound."""
        bound = (self.graph.config or {}).get("configurable")
        if bound:
            configurable = {**bound, **(configurable or {})}
        return self.checker.current(self.store, self.graph, context, configurable)


@dataclass(frozen=True)
class SurveyRequest:
    """The arguments of `check_all`, which explains them."""

    context: Any = None
    configurable: Mapping[str, Any] | None = None
    statuses: Collection[Status] | None = None
    formerly: Collection[str] = ()
    on_progress: Callable[[int], object] | None = None


def is_context_function(graph: Any, context: Any) -> bool:
    """Whether `context=` is a function of the thread id, and not a context that is callable."""
    schema = getattr(graph, "context_schema", None)
    return callable(context) and schema not in type(context).__mro__


class _Setting(NamedTuple):
    """A graph under one context."""

    subject: Subject
    context: Any
    current: Current


class _Thread(NamedTuple):
    """A thread that is to be judged."""

    store: Store
    row: ThreadSummary
    # The keys of its stored captures, if they are needed to tell its kind.
    captures: tuple[bytes, ...]
    # Whether its next run is taken to be a resume, and not new input.
    is_resumed: bool


class Surveyor:
    """Judges the threads of one or more databases, and counts the verdicts in `tally`.

    Args:
        subjects: The release's graphs.
        request: Which threads to judge, and under what context.
        is_held: Whether a live run holds a thread's lease at a given time.
    """

    def __init__(
        self,
        subjects: Sequence[Subject],
        request: SurveyRequest,
        is_held: Callable[[ThreadRow, int], bool],
    ) -> None:
        self.tally = Tally([graph_label(subject.graph) for subject in subjects])
        self._request = request
        self._is_held = is_held
        # Each graph under the context that all threads share, which may be none.
        self._shared = [self._shared_setting(subject) for subject in subjects]
        self._owners: LRUCache[Hashable, Owner] = LRUCache(_KINDS_REMEMBERED)
        self._reports: LRUCache[Hashable, Report] = LRUCache(_KINDS_REMEMBERED)
        # For each graph, the thread that was written last, and by what code.
        self._latest: dict[int, tuple[_Thread, bytes]] = {}

    def survey(self, store: Store) -> None:
        """Judge every thread of a database."""
        for page in self._pages(store):
            for thread in page:
                try:
                    self._survey_thread(thread)
                except CorruptCheckpointError:
                    self.tally.add_damaged(thread.row.thread_id)
                except ThreadNotFoundError:  # It has no checkpoint yet, or was deleted meanwhile.
                    pass
            if self._request.on_progress:
                self._request.on_progress(sum(thread.is_resumed for thread in page))

    def result(self) -> Survey:
        """The verdicts so far. A check of all threads also has the upcoming changes."""
        if self._request.statuses is None:
            for index, (thread, code) in sorted(self._latest.items()):
                if code != self._shared[index].current.source.code:
                    with suppress(CorruptCheckpointError, ThreadNotFoundError, RepairError):
                        self.tally.add_upcoming(self._since(thread, self._shared[index]), index)
        return self.tally.result()

    def _since(self, thread: _Thread, setting: _Setting) -> Report:
        """How the graph differs from the release that wrote a thread, in any node."""
        with reporting_damage(thread.store, thread.row.thread_id):
            check = _load(setting, thread)
            if check.pending_migrations:
                check = setting.subject.migrated(thread.store, check.current, check.head.thread_id)
            check = replace(check, checker=replace(check.checker, scope="graph"))
            report = replace(check.report(), other_context=check.other_context())
        assert check.record is not None
        if writer := check.snapshot(check.record.source.graph):  # No old worker can call these.
            new_tools = set(check.current.snapshot.tool_paths) - set(writer.tool_paths)
            changes = Changes(change for change in report.changes if change.node not in new_tools)
            report = replace(report, changes=changes)
        return ahead_of_resume(check, report, setting.context, has_configurable=True)

    def _survey_thread(self, thread: _Thread) -> None:
        owner = self._owner(thread)
        if owner.relation == Relation.OTHER:
            if thread.is_resumed:
                self.tally.add_other(thread.row, owner.label)
            return
        is_in_doubt = owner.relation == Relation.IN_DOUBT
        if is_in_doubt and thread.is_resumed:
            self.tally.add_doubt(thread.row, owner.label, owner.candidates)
            return
        # Of several graphs that it may belong to, one that would take it is as good as its own.
        reports = {index: self._report(index, thread) for index in owner.candidates}
        index = min(reports, key=lambda index: reports[index].stale)
        if owner.code and not is_in_doubt and len(reports) == 1:
            self._note_if_latest(index, thread, owner.code)
        if reports[index].stale and (is_in_doubt or len(reports) > 1):
            self.tally.add_doubt(thread.row, owner.label, owner.candidates)
        elif reports[index].stale or thread.is_resumed:
            self.tally.add(thread.row, reports[index], index)

    def _note_if_latest(self, index: int, thread: _Thread, code: bytes) -> None:
        latest, _ = self._latest.setdefault(index, (thread, code))
        if thread.row.updated_at > latest.row.updated_at:
            self._latest[index] = thread, code

    def _owner(self, thread: _Thread) -> Owner:
        store, row = thread.store, thread.row
        kind = (row.summary, row.built_at)
        owner = self._owners.get(kind)
        if owner is None:
            checker, formerly = self._shared[0].subject.checker, self._request.formerly
            graphs = [setting.current for setting in self._shared]
            with reporting_damage(store, row.thread_id):
                owner = store.read(lambda tx: owner_of(tx, store, checker, graphs, row, formerly))
            if row.summary is not None:
                self._owners[kind] = owner
        return owner

    # Contexts

    def _shared_setting(self, subject: Subject) -> _Setting:
        if is_context_function(subject.graph, self._request.context):
            return self._setting(subject, None)
        return self._setting(subject, self._request.context)

    def _setting(self, subject: Subject, given: Any) -> _Setting:
        if inspect.iscoroutine(given):
            given.close()
            raise UsageError(
                "The function that gives each thread's context is async. Pass a plain function."
            )
        context = as_a_run_gets_it(subject.graph, given)
        return _Setting(subject, context, subject.capture(context, self._request.configurable))

    # Verdicts

    def _report(self, index: int, thread: _Thread) -> Report:
        """The verdict of the graph at this place on the thread, or on another of its kind."""
        setting, row = self._shared[index], thread.row
        if thread.is_resumed and is_context_function(setting.subject.graph, self._request.context):
            try:
                given = self._request.context(row.thread_id)
            except Exception as error:
                # Its message may hold a caller's data, and differs from thread to thread.
                name = type(error.__cause__ or error).__name__
                reason = f"the function that gives its context raised {name}"
                return Report(row.thread_id, undecided=(reason,), missing_context=("context",))
            setting = self._setting(setting.subject, given)
        stored, own = _stored_contexts(thread, setting.current), setting.current.source.ambient
        # Threads that each have their own context, unchanged, are all alike.
        contexts = "unchanged" if stored == (own,) else (stored, own)
        kind = (index, row.summary, thread.is_resumed, contexts, setting.context is None)
        report = self._reports.get(kind)
        if report is None:
            with reporting_damage(thread.store, row.thread_id):
                report, is_typical = self._judge(setting, thread, stored)
            if is_typical and row.summary is not None:
                self._reports[kind] = report
        return report

    def _judge(
        self, setting: _Setting, thread: _Thread, contexts: tuple[bytes, ...]
    ) -> tuple[Report, bool]:
        """The thread's own verdict, and whether that holds for every thread of its kind."""
        subject, context, current = setting
        check = _load(setting, thread)
        is_fingerprinted = check.record is not None  # A migration gives it a baseline.
        converts_values = any(one.migrate is not None for one in check.pending_migrations)
        if check.pending_migrations:
            try:
                check = subject.migrated(thread.store, current, thread.row.thread_id)
            except RepairError as error:
                report = failed_migration(check, error)
                return replace(report, for_new_input=not thread.is_resumed), False
        if thread.is_resumed:
            report = replace(check.report(), fingerprinted=is_fingerprinted)
            if report.stale:
                report = replace(report, other_context=check.other_context())
            report = ahead_of_resume(check, report, context, self._request.configurable is not None)
        else:
            report = check.new_input_report()
        if converts_values or check.reads_values(report.for_new_input):
            return report, False
        # With several stored contexts, the summary does not say which one the run had.
        sources = check.record.all_sources() if check.record else []
        return report, len(set(contexts) - {source.graph for source in sources}) <= 1

    # Reading

    def _pages(self, store: Store) -> Iterator[list[_Thread]]:
        """The threads in the order of their keys, so that none is met twice."""
        has_contexts = self._request.context is not None
        has_contexts |= any(_passes_values(setting.current) for setting in self._shared)
        resumes_all = self._request.statuses is not None
        after = b""
        while rows := store.read(partial(threads.summaries, after=after, limit=_PAGE)):
            after = rows[-1].tk
            used = {}
            if has_contexts or any(row.graph is None for row in rows):
                used = store.read(partial(captures.used_between, first=rows[0].tk, last=after))
            yield [
                _Thread(store, row, used.get(row.tk, ()), resumes_all or row.status != "done")
                for row in rows
                if self._has_wanted_status(store, row)
            ]

    def _has_wanted_status(self, store: Store, thread: ThreadSummary) -> bool:
        wanted = self._request.statuses
        if wanted is None:
            return True
        if thread.status != "running":  # One whose worker has died is still stored as running.
            return thread.status in wanted

        def status(tx: Transaction) -> Status:
            row = threads.find(tx, thread.tk)
            return "running" if row and self._is_held(row, tx.now()) else "abandoned"

        return store.read(status) in wanted


def _load(setting: _Setting, thread: _Thread) -> Check:
    checker, thread_id = setting.subject.checker, thread.row.thread_id
    store = thread.store.with_codec(setting.subject.store.codec)
    return store.read(lambda tx: check_of(tx, store, checker, setting.current, thread_id))


def failed_migration(check: Check, error: RepairError) -> Report:
    """The verdict on a thread whose pending migrations cannot be applied."""
    names = ", ".join(migration.name for migration in check.pending_migrations)
    # Without the thread's id, so that threads which fail alike are one cause.
    why = str(error).removeprefix(f"Thread {quoted(check.head.thread_id)} cannot be migrated: ")
    change = Change("", "migration", names, None, f"cannot be applied: {why}")
    return Report(check.head.thread_id, Changes([change]), version=check.checker.version)


def _passes_values(current: Current) -> bool:
    return any(capture.fields for capture in current.ambient.bodies.values())


def _stored_contexts(thread: _Thread, current: Current) -> tuple[bytes, ...]:
    """Those of a thread's captures that may be of its context, where its summary is not enough."""
    if not thread.is_resumed:
        return ()
    if thread.row.graph is None:  # 0.1.0's keys and summaries say nothing of a context.
        return thread.captures
    if not _passes_values(current):
        return ()
    return tuple(key for key in thread.captures if key.startswith(CONTEXT_PREFIX))
