"""The public class. It checks its arguments and delegates."""

from __future__ import annotations

import builtins
import copy
import os
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, get_args

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol, maybe_add_typed_methods

from ._langgraph.discovery import Start
from ._langgraph.steering import with_classes_of
from .arguments import (
    choice,
    compiled,
    lease_term,
    names_in,
    one_thread,
    repair_request,
    thread_names,
)
from .capture import Capturer, Declaration, OnStale
from .compare import GraphFingerprint
from .errors import UsageError
from .proof.results import Proofs
from .repair.accept import Decision, accept
from .repair.accept_change import accept_change, list_changes, revoke_change
from .repair.invalidate import invalidate
from .repair.plan import Plan
from .repair.release_migrations import as_migrated, migrate_for_run, migrate_thread
from .repair.rerun import Request, Rerun, forecast
from .repair.stale_run import SAME_INPUT
from .repair.target import Target
from .runs import direct
from .runs.address import Address
from .runs.checkpointer import Checkpointer
from .runs.outputs import REQUIRED, Output, OutputReader
from .runs.questions import Question
from .runs.settings import OnBusy, Settings
from .runs.trace import hooks
from .storage.codec import Codec
from .storage.connect import open_backend
from .storage.events import Event
from .storage.events import load as load_events
from .storage.integrity import Damage
from .storage.keys import thread_key, thread_name
from .storage.store import Store
from .threads import deleting, listing, transfer, verifying
from .threads.baselines import set_baseline
from .threads.checking import check_all, check_thread, subject
from .threads.deleting import Expiry
from .threads.listing import OnProgress, ThreadInfo, ThreadListing
from .threads.questions import Answer, QuestionListing, list_answers
from .threads.releases import Release, list_releases
from .threads.timeline import Timeline, timeline
from .threads.transfer import Move, Transfer
from .validation.accepted import AcceptedChange
from .validation.checker import Checker, Scope
from .validation.labels import LabelFilter
from .validation.migrations import Migrate, Migration, checked_migrations
from .validation.report import Report
from .validation.survey import Survey
from .validation.surveying import SurveyRequest

hooks.listen_to_files()

P = ParamSpec("P")
T = TypeVar("T")
Statuses = str | Iterable[str] | None


def _twin(
    method: Callable[Concatenate[ValidatedSaver, P], T],
) -> Callable[Concatenate[ValidatedSaver, P], Coroutine[Any, Any, T]]:
    """The async form of a method: the same call, on one of the saver's own threads."""

    async def twin(self: ValidatedSaver, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = await self._store.reading.call(
            partial(getattr(self, method.__name__), *args, **kwargs)
        )
        return result

    twin.__name__, twin.__doc__ = f"a{method.__name__}", method.__doc__
    return twin


class ValidatedSaver(Checkpointer):
    """A checkpointer that refuses to resume a thread with results its graph would not produce.

    Pass it as `checkpointer=`. One object serves sync and async code and any number of graphs. It
    opens and sets up its database on first use. Each method that does I/O has an async twin with
    an `a` in front, such as `acheck`.

    Example:
        saver = ValidatedSaver("runs.db")
        graph = builder.compile(checkpointer=saver)

    Args:
        database: A path, ":memory:", a postgresql:// URL or libpq's other forms, a `sqlite3` or
            `aiosqlite` connection, or a psycopg connection or pool.
        on_stale: What a stale resume does. "raise" refuses it with `StaleCheckpointError`, "rerun"
            repairs the thread first, "warn" goes on with a warning, and "ignore" goes on.
        scope: Which nodes are judged: those whose results the thread's run has used ("ran"), or
            every node of the graph ("graph").
        on_busy: What a second run on a thread does. "raise" fails with `ThreadBusyError`, "wait"
            waits for its turn, and "allow" runs at the same time, as on the stock savers.
        nodes: A `declare(...)` for each node or tool that you cannot decorate, by its path.
        ignore: Patterns, such as "cache_*", for the names of values that never count as a change.
        packages: Installed packages whose code counts as yours. Other libraries count by name.
        version: A label for this release. It is recorded and shown, and decides no verdict.
        queryable: True, or the nodes whose outputs are also kept as JSON for plain SQL.
        serde: A LangGraph serializer, such as an `EncryptedSerializer`.
        schema: The PostgreSQL schema of the saver's tables.
        lease_seconds: How long a worker that has died goes on holding its threads. A live run
            renews its lease, however long it takes.
        migrations: A `Migration` for each change to the graph's structure, oldest first. Each is
            applied once, at its next run, to a thread that a release without it last wrote.
        record: Also keep every reply that a task got from a model, a tool, the Store or over HTTP.
            More changes can then be proven harmless, and more of your users' data is stored.

    Raises:
        UsageError: If an argument is wrong. The database is not touched yet.
    """

    def __init__(
        self,
        database: str | os.PathLike[str] | Any = ":memory:",
        *,
        on_stale: OnStale = "raise",
        scope: Scope = "ran",
        on_busy: OnBusy = "raise",
        nodes: Mapping[str, Declaration] | None = None,
        ignore: Iterable[str] = (),
        packages: Iterable[str] = (),
        version: str | None = None,
        queryable: bool | Iterable[str] = (),
        serde: SerializerProtocol | None = None,
        schema: str | None = None,
        lease_seconds: float = 30,
        migrations: Iterable[Migration] = (),
        record: bool = False,
    ) -> None:
        choice("on_stale", on_stale, get_args(OnStale))
        choice("scope", scope, get_args(Scope))
        choice("on_busy", on_busy, get_args(OnBusy))
        if not isinstance(record, bool):
            raise UsageError(f"record cannot be {record!r}. Use True or False.")
        lease_seconds = lease_term(lease_seconds)
        serde = maybe_add_typed_methods(serde or self.serde)
        codec = Codec(serde)
        shown = (
            queryable
            if isinstance(queryable, bool)
            else frozenset(names_in("queryable", queryable))
        )
        if shown and codec.encrypted:
            raise UsageError(
                "queryable= keeps outputs as readable JSON, which defeats an EncryptedSerializer. "
                "Leave one of the two out."
            )
        capturer = Capturer(nodes, names_in("ignore", ignore), names_in("packages", packages))
        label = None if version is None else str(version)
        checker = Checker(capturer, scope, on_stale, label, checked_migrations(migrations))
        store = Store(open_backend(database, schema), codec, shown)
        super().__init__(store, Settings(checker, on_busy, lease_seconds, record), serde)
        hooks.install()

    @classmethod
    def from_conn_string(cls, conn_string: str | os.PathLike[str], **options: Any) -> Self:
        """Make a saver the way that the stock savers are made. `with` or `async with` is optional.

        Args:
            conn_string: A path or a URL.
            **options: The constructor's other arguments. The stock savers' `pipeline` is ignored.
        """
        options.pop("pipeline", None)
        return cls(conn_string, **options)

    @property
    def location(self) -> str:
        """Names the database, with no password. Savers with the same location share threads."""
        return self._store.backend.location

    def with_database(self, database: Any, *, schema: str | None = None) -> Self:
        """Return a saver with this one's options and serializer, on another database.

        Args:
            database: As for the constructor.
            schema: The PostgreSQL schema of the tables there.
        """
        store = Store(open_backend(database, schema), self._store.codec, self._store.queryable)
        other = copy.copy(self)
        other._bound = self.serde, store
        return other

    def __repr__(self) -> str:
        shown = ":memory:" if self.location.startswith(":memory:") else self.location
        return f"{type(self).__name__}({shown!r})"

    def setup(self) -> Awaitable[None]:
        """Open the database now rather than on first use. Awaiting the result is optional."""
        return self._store.open()

    def upgrade_database(self) -> bool:
        """Create or migrate the saver's tables now, as the first write would.

        Use it where workers may not change the schema, or to choose when those of the release
        before are shut out. Returns False if the tables were up to date.
        """
        return self._store.backend.upgrade()

    def close(self) -> None:
        """Close the saver's connections and threads. It opens them again if it is used."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    # Validation

    def check(self, graph: Any, config: RunnableConfig, *, context: Any = None) -> Report:
        """Return what a resume of this thread with this graph would be told. Changes nothing.

        Args:
            graph: The compiled graph.
            config: What the resume would be given. It names the thread.
            context: The resume's `context=`. If results depend on one that is left out here, the
                report's `undecided` says so.
        """
        return check_thread(self._target(graph, config, context))

    def check_all(
        self,
        graph: Any,
        *,
        context: Any = None,
        configurable: Mapping[str, Any] | None = None,
        status: Statuses = None,
        formerly: str | Iterable[str] = (),
        on_progress: OnProgress = None,
    ) -> Survey:
        """Return which threads a release would refuse, grouped by cause. Changes nothing.

        Args:
            graph: The release's compiled graph, or a list of its graphs. In a list, each graph that
                has a `ValidatedSaver` is judged with that saver's options.
            context: The resumes' `context=`, or a function from a thread's id to its own.
            configurable: The `configurable` keys that the resumes have beside the thread's id.
            status: Judge only the threads with these statuses, as a resume would. By default those
                are the unfinished ones, and the finished ones are judged as new input would be.
            formerly: What the graph used to be called, if the report was in doubt about it.
            on_progress: Is called with the number of threads that have been judged since.
        """
        is_list = isinstance(graph, builtins.list | tuple)
        graphs = [compiled(one) for one in (graph if is_list else [graph])]
        if not graphs:
            raise UsageError("check_all needs at least one graph.")
        subjects = []
        for one in graphs:
            has_own = is_list and isinstance(one.checkpointer, ValidatedSaver)
            settings = one.checkpointer._settings if has_own else self._settings
            own = with_classes_of(one, self)
            subjects.append(subject(own._store, settings, own.serde, one, configurable))
        statuses = None if status is None else listing.statuses(status)
        labels = names_in("formerly", formerly)
        return check_all(
            subjects, SurveyRequest(context, configurable, statuses, labels, on_progress)
        )

    def fingerprint(self, graph: Any, *, context: Any = None) -> GraphFingerprint:
        """Return what counts for each node of the graph. Reads no database.

        Args:
            graph: The compiled graph.
            context: A run's `context=`, to see which of its values count.
        """
        capturer = self._settings.checker.capturer
        return GraphFingerprint(capturer.graph(compiled(graph), context=context))

    # Releases

    def prove(
        self,
        graph: Any,
        thread_ids: str | Iterable[str],
        *,
        load: Callable[[], Any],
        context: Any = None,
        configurable: Mapping[str, Any] | None = None,
        store: bool = True,
        timeout: float = 30,
        memory: float = 1024,
        on_progress: OnProgress = None,
    ) -> Proofs:
        """Replay the changed nodes of stale threads in a sealed process, against their traces.

        A node that does just what it did is fresh under this graph from then on.

        Args:
            graph: The release's compiled graph.
            thread_ids: The threads. `check_all` says which are stale.
            load: A function at the top of a module that returns the same graph, with its saver.
                It is called in a fresh process, which is then sealed.
            context: The resumes' `context=`, or a function from a thread's id to its own.
            configurable: The `configurable` keys that the resumes have beside the thread's id.
            store: With False, the outcomes are only returned.
            timeout: The seconds that one replay may take.
            memory: The MiB by which replays may make the sealed process grow.
            on_progress: Is called with the number of threads that have been dealt with since.

        Raises:
            UsageError: This system has no seal, or `load` failed.
        """
        # A server only reads proofs, and need not load what makes them.
        from .proof.process import Limits, SealedProcess
        from .proof.prover import Prover

        graph = compiled(graph)
        own = with_classes_of(graph, self)
        process = SealedProcess(load, Limits(timeout, memory))
        checker, keys = self._settings.checker, configurable or {}
        prover = Prover(own, own._store, checker, graph, process, context, keys, store)
        return prover.prove(dict.fromkeys(thread_names(thread_ids)), on_progress)

    def accept_change(
        self,
        graph: Any,
        nodes: str | Iterable[str],
        *,
        reason: str,
        by: str | None = None,
        formerly: str | Iterable[str] = (),
        dry_run: bool = False,
    ) -> AcceptedChange:
        """Decide, once for all threads, that a change to some nodes leaves their results good.

        This graph's form of the nodes is then as good as each form that the database knows. That
        holds in both directions, and also for threads that older workers make later.

        Args:
            graph: The compiled graph of the release that is to be deployed.
            nodes: Paths of nodes or tools, such as "draft" or "tools/refund". A changed reducer is
                named as in "reducer of notes".
            reason: Why the results still hold. It goes on the record.
            by: Who decided. The default is user@host.
            formerly: What the graph used to be called, if `check_all` was in doubt about it.
            dry_run: Return what would be accepted, and store nothing.
        """
        named, labels = names_in("nodes", nodes), names_in("formerly", formerly)
        checker = self._settings.checker
        return accept_change(
            self._store, checker, compiled(graph), named, reason, by, labels, dry_run
        )

    def accepted_changes(self, *, revoked: bool = False) -> builtins.list[AcceptedChange]:
        """Return the accepted changes that are in force, oldest first.

        Args:
            revoked: Also return those that have been revoked.
        """
        return list_changes(self._store, revoked)

    def revoke_change(self, id: str | AcceptedChange) -> AcceptedChange:
        """Take back an accepted change. The threads that only it kept fresh are stale at once.

        Args:
            id: What `accept_change` returned, or its `id`.
        """
        return revoke_change(self._store, id)

    def releases(self) -> builtins.list[Release]:
        """Return how many unfinished threads each `version=` label has, the oldest label first."""
        return list_releases(self._store)

    # Repair

    def plan(
        self,
        graph: Any,
        config: RunnableConfig,
        *,
        input: Any = SAME_INPUT,
        context: Any = None,
        allow: Iterable[str] = (),
    ) -> Plan:
        """Return what `rerun` will run, may run, will reuse and is blocked at. Runs nothing.

        Args:
            graph: The compiled graph.
            config: Names the thread.
            input: As for `rerun`.
            context: As for `rerun`.
            allow: As for `rerun`.
        """
        target, request = self._target(graph, config, context), repair_request(input, allow)
        with as_migrated(target) as migrated:
            if migrated is target:
                return self._read(target.at, lambda tx: forecast(tx, target, request))
            return migrated.store.read(lambda tx: forecast(tx, migrated, request))

    def rerun(
        self,
        graph: Any,
        config: RunnableConfig,
        *,
        input: Any = SAME_INPUT,
        context: Any = None,
        allow: Iterable[str] = (),
        force: bool = False,
    ) -> Any:
        """Repair a thread: redo what a change reaches, as far as the thread had got.

        Results that the change does not reach are reused. The thread moves to the repaired branch
        in one transaction, so a repair that fails leaves it where it was.

        Args:
            graph: The compiled graph.
            config: Names the thread, as for `invoke`.
            input: Replaces the input with which the thread's current run began.
            context: The `context=` for the nodes that run again.
            allow: Paths of the nodes and tools whose side effects may be repeated or orphaned, or
                whose edit by a person may be discarded.
            force: Repair also with a graph of an older release than the one that wrote the thread.

        Returns:
            What `invoke` would: the state, with any open questions under "__interrupt__".

        Raises:
            SideEffectError: Before it would repeat or orphan something that a node has done.
            RepairError: If the repair would lose state, a person's edit or a migration.
        """
        request = repair_request(input, allow, force)
        return Rerun(self._target(graph, config, context), request).run()

    async def arerun(
        self,
        graph: Any,
        config: RunnableConfig,
        *,
        input: Any = SAME_INPUT,
        context: Any = None,
        allow: Iterable[str] = (),
        force: bool = False,
    ) -> Any:
        """The async form of `rerun`, for a graph with async nodes or tools."""
        request = repair_request(input, allow, force)
        return await Rerun(self._target(graph, config, context), request).arun()

    def accept(
        self,
        graph: Any,
        config: RunnableConfig,
        *,
        reason: str,
        renames: Mapping[str, str] | None = None,
        migrate: Migrate | Mapping[str, Migrate] | None = None,
        context: Any = None,
        by: str | None = None,
        nodes: str | Iterable[str] | None = None,
    ) -> Event:
        """Keep one thread's results under this graph too, and record who decided so and why.

        Args:
            graph: The compiled graph.
            config: Names the thread.
            reason: Why the results still hold. It goes on the record.
            renames: The new path of each renamed node or tool, as in `{"old": "new"}`.
            migrate: A function from the old state, a dict, to the whole new state. `Migration`
                explains the form for subgraphs and `Send`s.
            context: The `context=` that the thread is to go on with, if that has changed.
            by: Who decided. The default is user@host.
            nodes: Accept only the changes to these nodes or tools. By default all are accepted.

        Raises:
            RepairError: If the graph could not go on with the thread, or is sure not to ask its
                open question again. Nothing is changed.
        """
        named = None if nodes is None else names_in("nodes", nodes)
        decision = Decision(reason, by, renames, migrate, named)
        return accept(self._target(graph, config, context), decision)

    def invalidate(
        self, thread_id: Any, node: str | None = None, *, where: Callable[[Any], Any] | None = None
    ) -> int:
        """Mark results of the thread's current run as stale. Returns how many that adds.

        Args:
            thread_id: The thread.
            node: Only the results of this node, and of the nodes inside it.
            where: Only those of the node's `Send`s for whose argument this returns true.
        """
        return invalidate(self._store, self._settings, thread_name(thread_id), node, where)

    def _migrate_for_run(self, start: Start, resumes: bool) -> None:
        migrate_for_run(self._target(start.graph, start.caller_config(), start.context), resumes)

    def _migrate_for_edit(self, graph: Any, config: RunnableConfig) -> None:
        migrate_thread(self._target(graph, config, None))

    def _repair(self, start: Start) -> object:
        return self._repair_for(start).run()

    async def _arepair(self, start: Start) -> object:
        return await self._repair_for(start).arun()

    def _repair_for(self, start: Start) -> Rerun:
        target = self._target(start.graph, start.caller_config(), start.context)
        return Rerun(target, Request(breakpoints=start.breakpoints, returns_questions=False))

    def _target(self, graph: Any, config: Any, context: Any) -> Target:
        graph = compiled(graph)
        own = with_classes_of(graph, self)
        return one_thread(own._store, self._settings, own.serde, graph, config, context)

    def events(self, thread_id: Any) -> builtins.list[Event]:
        """Return the record of what was decided about a thread or done to mend it, oldest first.

        Args:
            thread_id: The thread.
        """
        at = Address(thread_name(thread_id), "", None)
        return self._read(
            at, lambda tx: load_events(tx, self._store.codec, thread_key(at.thread_id))
        )

    # Approvals

    def questions(
        self,
        thread_id: Any = None,
        *,
        graph: Any = None,
        waiting_at: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        limit: int | None = 1000,
        after: Question | str | None = None,
    ) -> builtins.list[Question]:
        """Return the open questions and breakpoints, those of the latest threads first.

        Answer one with `graph.invoke(Command(resume={question.id: value}), config)`.

        Args:
            thread_id: Only those of this thread.
            graph: Only those of this graph: a compiled graph, or a `Question.graph`.
            waiting_at: Only those of this node, or of the nodes inside it.
            metadata: Only those of threads whose metadata has each of these values.
            limit: At most this many. None is all.
            after: The last question of the previous page, or its `cursor`.
        """
        listing = QuestionListing(self._store, LabelFilter.of(graph, metadata), waiting_at, after)
        return listing.first(None if thread_id is None else thread_name(thread_id), limit)

    def answers(self, thread_id: Any) -> builtins.list[Answer]:
        """Return each answer that the thread has taken and breakpoint it has passed, oldest first.

        Args:
            thread_id: The thread. One that does not exist has no answers.
        """
        return list_answers(self._store, thread_name(thread_id))

    # Outputs

    def output(self, thread_id: Any, node: str, default: Any = REQUIRED) -> Any:
        """Return the node's latest state update on the thread's current branch.

        It includes a correction that was made since with `update_state(as_node=node)`.

        Args:
            thread_id: The thread.
            node: The node's name or, in a subgraph, its path, such as "outer/inner".
            default: What to return if the node has no output.

        Raises:
            OutputNotFoundError: If it has none, and no `default` was given.
        """
        return OutputReader(self._store, thread_name(thread_id)).latest(node, default)

    def outputs(
        self, thread_id: Any, nodes: str | Iterable[str] | None = None
    ) -> builtins.list[Output]:
        """Return what each task returned, newest first: every pass of a loop and every `Send`.

        Args:
            thread_id: The thread.
            nodes: Only the tasks of this node, or of these.
        """
        wanted = None if nodes is None else names_in("nodes", nodes)
        return OutputReader(self._store, thread_name(thread_id)).all(wanted)

    def put_outputs(self, thread_id: Any, outputs: Mapping[str, Any]) -> None:
        """Give nodes an output without running them, as a test that starts in mid-graph needs.

        The state is not changed.

        Args:
            thread_id: A thread that has a checkpoint, and in which no node has run yet.
            outputs: What each node is to have returned, by its path.
        """
        change = direct.put_outputs(self._store, outputs)
        direct.commit(self._store, thread_name(thread_id), change)

    # Threads

    def threads(
        self,
        status: Statuses = None,
        waiting_at: str | None = None,
        idle_for: timedelta | float | None = None,
        limit: int | None = 1000,
        *,
        after: ThreadInfo | str | None = None,
        graph: Any = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> builtins.list[ThreadInfo]:
        """Return a page of threads, the most recently updated first.

        Args:
            status: Only those with this status, or with one of these.
            waiting_at: Only those that run this node next, or a node inside it.
            idle_for: Only those that have not changed for this long: a timedelta, or seconds.
            limit: At most this many. None is all.
            after: The last thread of the previous page, or its `cursor`.
            graph: Only those of this graph: a compiled graph, or a `ThreadInfo.graph`.
            metadata: Only those whose metadata has each of these values.
        """
        wanted = listing.selection(status, waiting_at, idle_for, after)
        return ThreadListing(self._store, wanted, LabelFilter.of(graph, metadata), limit).read()

    async def athreads(
        self,
        status: Statuses = None,
        waiting_at: str | None = None,
        idle_for: timedelta | float | None = None,
        limit: int | None = 1000,
        *,
        after: ThreadInfo | str | None = None,
        graph: Any = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> builtins.list[ThreadInfo]:
        """The async form of `threads`."""
        wanted = listing.selection(status, waiting_at, idle_for, after)
        labels = LabelFilter.of(graph, metadata)
        return await ThreadListing(self._store, wanted, labels, limit).aread()

    def thread(self, thread_id: Any) -> ThreadInfo:
        """Return where one thread stands.

        Args:
            thread_id: The thread.

        Raises:
            ThreadNotFoundError: If there is none.
        """
        return listing.one_thread(self._store, thread_name(thread_id))

    def count_threads(self, status: Statuses = None) -> int:
        """Return how many threads there are.

        Args:
            status: Count only those with this status, or with one of these.
        """
        return listing.count_threads(self._store, listing.statuses(status))

    def timeline(self, thread_id: Any) -> Timeline:
        """Return what has happened to a thread, step by step.

        Args:
            thread_id: The thread.

        Raises:
            ThreadNotFoundError: If there is none.
        """
        return timeline(self._store, thread_name(thread_id))

    # Upkeep

    def delete_thread(self, thread_id: Any) -> None:
        """Erase a thread, also from a stock saver's tables in the same database.

        Args:
            thread_id: The thread. It is no error if there is none.
        """
        deleting.prune(self._store, [thread_name(thread_id)], "delete")

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Erase what some runs have stored.

        Args:
            run_ids: The `run_id` in each run's metadata.
        """
        deleting.delete_for_runs(self._store, [run_ids] if isinstance(run_ids, str) else run_ids)

    def copy_thread(self, source_thread_id: Any, target_thread_id: Any) -> None:
        """Copy a thread with its whole history.

        Args:
            source_thread_id: The thread to copy.
            target_thread_id: The copy's id, which must have no history of its own.
        """
        source, target = thread_name(source_thread_id), thread_name(target_thread_id)
        transfer.copy_thread(self._store, source, target)

    def prune(self, thread_ids: Sequence[Any], *, strategy: str = "keep_latest") -> None:
        """Delete the history of these threads.

        Args:
            thread_ids: The threads.
            strategy: "keep_latest" keeps what a resume and `output` need. "delete" keeps nothing.
        """
        deleting.prune(self._store, thread_names(thread_ids), strategy)

    def expire(
        self,
        older_than: timedelta | float,
        *,
        status: Statuses = "done",
        keep_last: int | None = None,
        dry_run: bool = False,
        on_progress: OnProgress = None,
    ) -> Expiry:
        """Delete the threads that have been idle for long, or only their history.

        Args:
            older_than: How long: a timedelta, or seconds.
            status: Only threads with this status, or with one of these.
            keep_last: Keep each thread, with this many of its checkpoints.
            dry_run: Only count what would go.
            on_progress: Called with the number of threads done since its last call.
        """
        age = listing.microseconds("older_than", older_than)
        wanted = listing.statuses("done" if status is None else status)
        return deleting.expire(self._store, age, wanted, keep_last, dry_run, on_progress)

    def verify(self, *, on_progress: OnProgress = None) -> builtins.list[Damage]:
        """Check every stored row against its checksum. An empty list means no damage.

        Args:
            on_progress: Called with the number of threads done since its last call.
        """
        return verifying.verify(self._store, on_progress)

    # Moving

    def import_from(
        self,
        source: BaseCheckpointSaver[Any],
        thread_ids: Iterable[Any] | None = None,
        *,
        graph: Any = None,
        on_progress: OnProgress = None,
        on_total: OnProgress = None,
    ) -> Transfer:
        """Copy threads from any checkpointer. It may be stopped and repeated.

        Args:
            source: An open checkpointer, sync or async. It is not changed.
            thread_ids: Only these threads.
            graph: The graph that made them. Those of its threads that have no fingerprints take
                its own, so that a later change is noticed.
            on_progress: Called with the number of threads done since its last call.
            on_total: Called first, with the number of threads.
        """
        return self._import(source, thread_ids, graph, on_progress, on_total).run()

    async def aimport_from(
        self,
        source: BaseCheckpointSaver[Any],
        thread_ids: Iterable[Any] | None = None,
        *,
        graph: Any = None,
        on_progress: OnProgress = None,
        on_total: OnProgress = None,
    ) -> Transfer:
        """The async form of `import_from`."""
        move = self._import(source, thread_ids, graph, on_progress, on_total)
        return await move.arun(self._store)

    def export_to(
        self,
        target: BaseCheckpointSaver[Any],
        thread_ids: Iterable[Any] | None = None,
        *,
        on_progress: OnProgress = None,
        on_total: OnProgress = None,
    ) -> Transfer:
        """Copy threads to any checkpointer. It may be stopped and repeated.

        Args:
            target: An open checkpointer, sync or async.
            thread_ids: Only these threads.
            on_progress: Called with the number of threads done since its last call.
            on_total: Called first, with the number of threads.
        """
        return Move(self._store, self._end(target), thread_ids, on_progress, on_total).run()

    async def aexport_to(
        self,
        target: BaseCheckpointSaver[Any],
        thread_ids: Iterable[Any] | None = None,
        *,
        on_progress: OnProgress = None,
        on_total: OnProgress = None,
    ) -> Transfer:
        """The async form of `export_to`."""
        move = Move(self._store, self._end(target), thread_ids, on_progress, on_total)
        return await move.arun(self._store)

    def _import(
        self,
        source: Any,
        thread_ids: Any,
        graph: Any,
        on_progress: OnProgress,
        on_total: OnProgress,
    ) -> Move:
        on_copied = None
        if graph is not None:
            on_copied = partial(set_baseline, self._store, self._settings.checker, compiled(graph))
        return Move(self._end(source), self._store, thread_ids, on_progress, on_total, on_copied)

    @staticmethod
    def _end(saver: Any) -> transfer.End:
        """Between two of our savers, rows are copied from store to store."""
        end: transfer.End = saver._store if isinstance(saver, ValidatedSaver) else saver
        return end

    async def asetup(self) -> None:
        """The async form of `setup`."""
        await self._store.reading.call(self.setup)

    aupgrade_database = _twin(upgrade_database)
    aprove = _twin(prove)
    aclose = _twin(close)
    acheck = _twin(check)
    acheck_all = _twin(check_all)
    aaccept_change = _twin(accept_change)
    aaccepted_changes = _twin(accepted_changes)
    arevoke_change = _twin(revoke_change)
    areleases = _twin(releases)
    aplan = _twin(plan)
    aaccept = _twin(accept)
    ainvalidate = _twin(invalidate)
    aevents = _twin(events)
    aquestions = _twin(questions)
    aanswers = _twin(answers)
    aoutput = _twin(output)
    aoutputs = _twin(outputs)
    aput_outputs = _twin(put_outputs)
    athread = _twin(thread)
    acount_threads = _twin(count_threads)
    atimeline = _twin(timeline)
    adelete_thread = _twin(delete_thread)
    adelete_for_runs = _twin(delete_for_runs)
    acopy_thread = _twin(copy_thread)
    aprune = _twin(prune)
    aexpire = _twin(expire)
    averify = _twin(verify)
