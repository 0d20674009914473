"""Checking all of a database's threads before a deploy.

Each thread's row has a summary of what its verdict depends on. One thread of each kind is checked
in full and stands for the rest, so the cost is little more than one pass over those rows.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from cachetools import LRUCache

from ..errors import CorruptCheckpointError, RepairError, ThreadNotFoundError
from ..storage import captures, reading, threads
from ..storage.backend import Transaction
from ..storage.integrity import reporting_damage
from ..storage.store import Store
from ..storage.threads import Status, ThreadRow, ThreadSummary
from .build_site import BuildSite
from .checker import Checker
from .evidence import load_capture
from .graph_identity import GraphIdentity, Relation, relation
from .in_advance import ahead_of_resume, as_a_run_gets_it
from .labels import graph_label
from .record import record_in
from .report import Change, Changes, Report
from .snapshots import CONTEXT_PREFIX, Current, Snapshot
from .survey import Cause, Survey, Undecided
from .verdict import Check, check_of

UNFINISHED: tuple[Status, ...] = ("paused", "failed", "abandoned", "running")
_PAGE = 5000
_EXAMPLES = 6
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
    migrated: Callable[[Current, str], Check]


@dataclass(frozen=True)
class SurveyRequest:
    """The arguments of `check_all`.

    Attributes:
        context: One context for all threads, or a function from a thread's id to its own.
        configurable: The `configurable` keys of the runs. None if they were not given.
        statuses: Which threads to judge as a resume would. None is the unfinished ones, and then
            the finished ones are judged as new input would be.
        formerly: What the graph used to be called.
    """

    context: Any = None
    configurable: Mapping[str, Any] | None = None
    statuses: Collection[Status] | None = None
    formerly: Collection[str] = ()

    def context_of(self, graph: Any, thread_id: str) -> Any:
        """The context of one thread's resume."""
        is_function = is_context_function(graph, self.context)
        return as_a_run_gets_it(graph, self.context(thread_id) if is_function else self.context)


def is_context_function(graph: Any, context: Any) -> bool:
    """Whether `context=` is a function of the thread id, and not a context that is callable."""
    schema = getattr(graph, "context_schema", None)
    return callable(context) and not (isinstance(schema, type) and schema in type(context).__mro__)


class Owner(NamedTuple):
    """Whose thread it is."""

    # The graphs that it is most likely to belong to, by their place among the subjects.
    candidates: tuple[int, ...]
    relation: Relation
    # What its own graph is called.
    label: str


def owner_of(
    tx: Transaction,
    store: Store,
    checker: Checker,
    graphs: Sequence[Current],
    thread: ThreadRow | ThreadSummary,
    formerly: Collection[str],
) -> Owner:
    """Which of the graphs a thread belongs to. Raises `ThreadNotFoundError` if it is empty."""
    head = reading.fetch(tx, store, thread.thread_id)
    if head is None:
        raise ThreadNotFoundError(thread.thread_id)
    record = record_in(head.row.record)
    capture = load_capture(tx, store, checker, record.source.graph) if record else None
    site = BuildSite.decode(thread.built_at)
    if isinstance(capture, Snapshot):
        theirs = GraphIdentity.of_capture(capture, site)
    else:
        theirs = GraphIdentity.of_checkpoint(head, site)
    relations = [relation(theirs, current, formerly) for current in graphs]
    best = max(relations)
    candidates = tuple(index for index, found in enumerate(relations) if found == best)
    return Owner(candidates, best, theirs.label)


class _Verdict(NamedTuple):
    report: Report
    # Whether it holds for every thread of the same kind.
    is_shared: bool


class Surveyor:
    """One pass over the threads. `run` gives the result."""

    def __init__(
        self,
        subjects: Sequence[Subject],
        request: SurveyRequest,
        is_held: Callable[[ThreadRow, int], bool],
    ) -> None:
        self._subjects = subjects
        self._request = request
        self._is_held = is_held
        self._store = subjects[0].store
        self._owners: LRUCache[Hashable, Owner] = LRUCache(_KINDS_REMEMBERED)
        self._verdicts: LRUCache[Hashable, Report] = LRUCache(_KINDS_REMEMBERED)
        self._tally = _Tally([graph_label(subject.graph) for subject in subjects])

    def run(self, on_progress: Callable[[int], object] | None) -> Survey:
        """Judge every thread."""
        self._currents  # noqa: B018 (A graph that cannot be captured fails even with no thread.)
        for page, used in self._pages():
            for thread in page:
                try:
                    self._survey(thread, used.get(thread.tk, ()))
                except CorruptCheckpointError:
                    self._tally.survey.damaged.append(thread.thread_id)
                except ThreadNotFoundError:  # It has no checkpoint yet, or was deleted meanwhile.
                    pass
            if on_progress:
                on_progress(sum(map(self._is_resumed, page)))
        return self._tally.result()

    @cached_property
    def _currents(self) -> list[Current]:
        """Each graph under the context that all threads share, which may be none."""
        request = self._request
        found = []
        for subject in self._subjects:
            is_shared = not is_context_function(subject.graph, request.context)
            context = request.context_of(subject.graph, "") if is_shared else None
            found.append(self._capture(subject, context))
        return found

    def _capture(self, subject: Subject, context: Any) -> Current:
        configurable = _with_bound_keys(subject.graph, self._request.configurable)
        return subject.checker.current(subject.store, subject.graph, context, configurable)

    def _is_resumed(self, thread: ThreadSummary) -> bool:
        return self._request.statuses is not None or thread.status != "done"

    def _survey(self, thread: ThreadSummary, used: tuple[bytes, ...]) -> None:
        owner = self._owner(thread)
        is_resumed = self._is_resumed(thread)
        if owner.relation == Relation.OTHER:
            if is_resumed:
                self._tally.add_other(thread, owner.label)
            return
        if owner.relation == Relation.IN_DOUBT and is_resumed:
            self._tally.add_doubt(thread, owner)
            return
        reports = {index: self._report(index, thread, used) for index in owner.candidates}
        index = min(reports, key=lambda index: reports[index].stale)
        if reports[index].stale and (len(reports) > 1 or owner.relation == Relation.IN_DOUBT):
            self._tally.add_doubt(thread, owner)
        elif reports[index].stale or is_resumed:
            self._tally.add(thread, reports[index], index)

    def _owner(self, thread: ThreadSummary) -> Owner:
        kind = (thread.summary, thread.built_at)
        owner = self._owners.get(kind)
        if owner is None:
            store, checker = self._store, self._subjects[0].checker
            graphs, formerly = self._currents, self._request.formerly
            with reporting_damage(store, thread.thread_id):
                owner = store.read(
                    lambda tx: owner_of(tx, store, checker, graphs, thread, formerly)
                )
            if thread.summary is not None:
                self._owners[kind] = owner
        return owner

    def _report(self, index: int, thread: ThreadSummary, used: tuple[bytes, ...]) -> Report:
        subject, current = self._subjects[index], self._currents[index]
        is_resumed = self._is_resumed(thread)
        context = None
        if is_resumed and is_context_function(subject.graph, self._request.context):
            context = self._request.context_of(subject.graph, thread.thread_id)
            current = self._capture(subject, context)
        contexts = _contexts_among(used, thread, current) if is_resumed else ()
        # Threads that each have their own context, unchanged, are all alike.
        if contexts == (current.source.ambient,):
            kind: Hashable = (index, thread.summary, "same", context is None)
        else:
            kind = (index, thread.summary, is_resumed, contexts, current.source.ambient)
        report = self._verdicts.get(kind)
        if report is None:
            if not is_context_function(subject.graph, self._request.context):
                context = self._request.context_of(subject.graph, "")
            report, is_shared = self._judge(subject, current, thread, context, contexts)
            if is_shared and thread.summary is not None:
                self._verdicts[kind] = report
        return report

    def _judge(
        self,
        subject: Subject,
        current: Current,
        thread: ThreadSummary,
        context: Any,
        contexts: tuple[bytes, ...],
    ) -> _Verdict:
        store, thread_id = subject.store, thread.thread_id
        with reporting_damage(store, thread_id):
            check = store.read(lambda tx: check_of(tx, store, subject.checker, current, thread_id))
            converts = any(one.migrate is not None for one in check.pending_migrations)
            if check.pending_migrations:
                try:
                    check = subject.migrated(current, thread_id)
                except RepairError as error:
                    report = failed_migration(check, error)
                    return _Verdict(
                        replace(report, for_new_input=not self._is_resumed(thread)), False
                    )
            if self._is_resumed(thread):
                report = check.report()
                if report.stale:
                    report = replace(report, other_context=check.other_context())
                has_configurable = self._request.configurable is not None
                report = ahead_of_resume(check, report, context, has_configurable)
            else:
                report = check.new_input_report()
            reads_values = check.reads_values(for_new_input=report.for_new_input)
        # With several stored contexts, the summary does not say which one the run had.
        graphs = {source.graph for source in check.record.all_sources()} if check.record else set()
        is_plain = len(set(contexts) - graphs) <= 1
        return _Verdict(report, is_plain and not converts and not reads_values)

    def _pages(self) -> Iterator[tuple[list[ThreadSummary], dict[bytes, tuple[bytes, ...]]]]:
        """The threads with the keys of their captures. By key, so that none is met twice."""
        after = b""
        while page := self._store.read(partial(threads.summaries, after=after, limit=_PAGE)):
            after = page[-1].tk
            used = {}
            if self._needs_contexts or any(thread.graph is None for thread in page):
                used = self._store.read(
                    partial(captures.used_between, first=page[0].tk, last=after)
                )
            yield [thread for thread in page if self._has_wanted_status(thread)], used

    @cached_property
    def _needs_contexts(self) -> bool:
        is_given = self._request.context is not None
        return is_given or any(_passes_values(current) for current in self._currents)

    def _has_wanted_status(self, thread: ThreadSummary) -> bool:
        wanted = self._request.statuses
        if wanted is None:
            return True
        if thread.status != "running":  # One whose worker has died is still stored as running.
            return thread.status in wanted

        def status(tx: Transaction) -> Status:
            row = threads.find(tx, thread.tk)
            return "running" if row and self._is_held(row, tx.now()) else "abandoned"

        return self._store.read(status) in wanted


def failed_migration(check: Check, error: RepairError) -> Report:
    """The verdict on a thread whose pending migrations cannot be applied."""
    names = ", ".join(migration.name for migration in check.pending_migrations)
    change = Change("", "migration", names, None, f"cannot be applied: {error}")
    return Report(check.head.thread_id, Changes([change]), version=check.checker.version)


def _with_bound_keys(graph: Any, given: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """A run also gets the `configurable` keys that `with_config` has bound to the graph."""
    bound = (graph.config or {}).get("configurable")
    return {**bound, **(given or {})} if bound else given


def _passes_values(current: Current) -> bool:
    return any(capture.fields for capture in current.ambient.bodies.values())


def _contexts_among(
    used: tuple[bytes, ...], thread: ThreadSummary, current: Current
) -> tuple[bytes, ...]:
    """Those of a thread's captures that may be of its context, where its summary is not enough."""
    if thread.graph is None:  # 0.1.0's keys and summaries say nothing of a context.
        return used
    if not _passes_values(current):
        return ()
    return tuple(key for key in used if key.startswith(CONTEXT_PREFIX))


class _Tally:
    """Sorts verdicts into a `Survey`."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.survey = Survey()
        self._labels = labels
        self._groups: dict[Hashable, Cause | Undecided] = {}
        self._members: dict[Hashable, list[tuple[int, str]]] = {}

    def add(self, thread: ThreadSummary, report: Report, index: int) -> None:
        """Count a thread of the graph at this place."""
        if report.stale:
            changes = frozenset(change.identity for change in report.changes)
            key: Hashable = (index, report.for_new_input, changes, report.other_context)
            if key not in self._groups:
                own = replace(report, thread_id=thread.thread_id)
                self._groups[key] = Cause(own, [], self._labels[index], index)
            self._join(key, thread)
        elif report.undecided:
            if report.undecided not in self._groups:
                reason = "; ".join(report.undecided)
                self._groups[report.undecided] = Undecided(reason, [], None, report.missing_context)
            self._join(report.undecided, thread)
        else:
            self.survey.fresh += 1
            self.survey.unfingerprinted += not report.fingerprinted

    def add_doubt(self, thread: ThreadSummary, owner: Owner) -> None:
        """Count a thread that may or may not belong to one of the graphs."""
        if owner not in self._groups:
            ours = " or ".join(self._labels[index] for index in owner.candidates)
            reason = f"its graph, {owner.label}, may be another graph or an earlier form of {ours}"
            self._groups[owner] = Undecided(reason, [], owner.label)
        self._join(owner, thread)

    def add_other(self, thread: ThreadSummary, label: str) -> None:
        """Count a thread of another graph."""
        self.survey.other_graphs[label] = self.survey.other_graphs.get(label, 0) + 1
        examples = self.survey.other_threads.setdefault(label, [])
        if len(examples) < _EXAMPLES:
            examples.append(thread.thread_id)

    def _join(self, key: Hashable, thread: ThreadSummary) -> None:
        self._members.setdefault(key, []).append((thread.updated_at, thread.thread_id))

    def result(self) -> Survey:
        """The survey, with the largest groups first, and the oldest first among equals."""
        for members in self._members.values():
            members.sort()
        for key, members in sorted(self._members.items(), key=lambda i: (-len(i[1]), i[1][0])):
            group = self._groups[key]
            group.thread_ids = [thread_id for _, thread_id in members]
            if isinstance(group, Cause):
                self.survey.causes.append(group)
            else:
                self.survey.undecided.append(group)
        return self.survey
