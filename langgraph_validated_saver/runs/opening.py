"""The start of a run: take the thread, read its checkpoint, and check it before anything runs."""

from __future__ import annotations

import warnings
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from .._langgraph import names
from .._langgraph.discovery import Start, task_of
from .._langgraph.loop import Refusal, Watcher
from .._langgraph.outbox import Bypass
from .._langgraph.schemas import same_graph
from ..errors import StaleCheckpointError, StaleCheckpointWarning, ThreadNotFoundError, UsageError
from ..storage import reading, threads
from ..storage.backend import Transaction
from ..storage.integrity import reporting_damage
from ..storage.reading import Stored
from ..storage.store import Store
from ..storage.threads import ThreadRow
from ..storage.writing import Tip
from ..validation.labels import label_thread
from ..validation.migrations import pending_for
from ..validation.record import Record, record_in
from ..validation.report import quoted
from ..validation.snapshots import Current
from .address import Address
from .approvals import Approvals, is_by_id
from .contention import Contender, Purpose
from .ending import end_session
from .graph_run import Beginning, GraphRun, Placement
from .ledger import Ledger
from .resuming import NeedsMigration, Repairs, Resumption, unpaused_after
from .run_names import RunName, calling_run, run_named
from .session import Session, cut_short
from .settings import Settings

Opened = tuple[Stored | None, Beginning]


def run_on(run: GraphRun | None, store: Store, thread_id: str) -> GraphRun | None:
    """Return the nearest run around `run`, itself included, that is on this thread."""
    while run:
        locations = [run.store.backend.location]
        if run.director:
            locations.append(run.director.location)
        if run.session.thread_id == thread_id and store.backend.location in locations:
            return run
        run = run.parent or run.host
    return None


class Opening:
    """Takes a loop that is starting up as far as its `GraphRun`.

    It is made where LangGraph asks for the checkpoint. `attempt` blocks, and may be called from
    any thread.
    """

    def __init__(
        self, store: Store, settings: Settings, start: Start, at: Address, bypass: Bypass
    ) -> None:
        self._settings = settings
        self._start = start
        self._at = at
        # Read now: a caller that is cancelled takes its loop apart while `attempt` still runs.
        self._configurable = start.configurable
        self._context = start.context
        self._repairs = Repairs()
        self._warning: StaleCheckpointWarning | None = None

        outer_name, task_id = task_of(self._configurable)
        outer = run_named(outer_name) if start.nested else None
        # The subgraph of a run that has ended, as one in a background task may be.
        is_late = start.nested and outer_name is not None and outer is None
        if is_late and getattr(outer_name, "was_cut_short", False):
            raise cut_short(at.thread_id)
        host = outer or calling_run()[0]
        sharer = run_on(host, store, at.thread_id)
        parent = outer if sharer is outer else None
        self._placement = _place(at.ns, parent, task_id, host, not sharer and not is_late)
        self._director = settings.director if sharer is parent else None
        if sharer:
            self._store = sharer.store.with_codec(store.codec)
            self._session = sharer.session
            self._session.has_guest |= parent is None
        else:
            # Parallel tasks of a graph with no checkpointer may each bring a subgraph to a thread.
            on_busy = "allow" if start.nested else settings.on_busy
            self._store = store
            self._session = Session(store, at.thread_id, on_busy, settings.lease_seconds)
            if is_late:
                self._session.begin_ending(was_left=False)

        self._name = RunName.new()
        owns_session = self._placement.owns_session
        self._watcher = Watcher(
            start,
            name=self._name,
            bypass=bypass,
            ids=self._session.ids,
            always_forks=owns_session and self._director is not None and start.addressed,
            on_failed_start=self._give_up,
        )
        if owns_session:
            self._session.watcher = self._watcher
        is_bare = not start.has_new_input and not is_by_id(start.resume_value)
        self.contender = Contender(
            store,
            at.thread_id,
            purpose=Purpose.BARE_RESUME if is_bare else Purpose.START,
            caller=start.caller,
            on_busy=settings.on_busy,
            patience=settings.lease_seconds,
        )

    def attempt(self) -> tuple[CheckpointTuple | None, Beginning]:
        """Read and check the checkpoint. Pass the result to `begin`.

        Raises:
            Held: If another run has the thread. `contender` knows what to do.
            NeedsMigration: Migrate the thread, call `migrated`, and try again.
            NeedsRepair: Under on_stale="rerun". Repair, call `repaired`, and try again.
        """
        at, parent = self._at, self._placement.parent
        with reporting_damage(self._store, at.thread_id, at.ns):
            stored, beginning = self._open_subgraph(parent) if parent else self._open_graph()
            if stored is None:
                return None, beginning
            found = stored.to_tuple()
        self._session.ids.saw(stored.row.id)
        if self._placement.owns_session:
            tip = Tip(stored.row.id, dict(found.checkpoint["channel_versions"]), stored.row.slots)
            self._session.queue.writer.tips[at.ns] = tip
        return found, replace(beginning, stored=stored)

    def migrated(self) -> None:
        """Note that the thread has been migrated on this call's behalf."""
        self._repairs.is_migrated = True

    def repaired(self) -> None:
        """Note that the thread has been repaired on this call's behalf."""
        self._repairs.is_done = True

    def begin(self, beginning: Beginning) -> None:
        """Start to follow the loop. Call it on the caller's thread, where warnings belong."""
        GraphRun(
            self._name,
            self._store,
            self._session,
            self._watcher,
            self._placement,
            beginning,
            self._director,
            self._settings.record,
        )
        if self._warning:
            warnings.warn(self._warning, stacklevel=2)

    def _give_up(self) -> Future[None] | None:
        if not self._placement.owns_session:
            return None
        return end_session(self._session, self._watcher, self._session.end, was_left=True)

    def _current(self, prefix: str = "") -> Current:
        checker, graph = self._settings.checker, self._start.graph
        return checker.current(self._store, graph, self._context, self._configurable, prefix)

    def _open_graph(self) -> Opened:
        current, session = self._current(), self._session
        if self._placement.owns_session:
            return session.begin(
                lambda tx, thread: self._load_thread(tx, current, thread), as_run=not self._at.ns
            )
        session.queue.flush()
        if not self._start.answers or self._start.nested:
            return self._store.read(lambda tx: self._load(tx, current, None))

        def load_as_guest(tx: Transaction) -> Opened:
            """A graph that a node runs on the node's own thread may be answered too."""
            thread = threads.lock(tx, self._at.thread_id)
            opened = self._load(tx, current, thread)
            threads.save(tx, thread)
            return opened

        return self._store.write(load_as_guest)

    def _open_subgraph(self, parent: GraphRun) -> Opened:
        ns, caller = self._at.ns, self._placement.caller
        is_revisited = ns in parent.step.subgraph_namespaces
        parent.step.subgraph_namespaces.add(ns)
        # With checkpointer=True, its namespace has no task id, and so lasts from run to run.
        is_persistent = not all(task_id for _, task_id in names.namespace_steps(ns))
        if is_revisited or is_persistent:
            self._session.queue.flush()
        prefix = self._captured_prefix(parent)
        if prefix is not None:
            beginning = Beginning(parent.ledger, parent.approvals, prefix)
            # A task of a checkpoint that this run has just made can have stored nothing yet.
            may_have_stored = is_revisited or is_persistent or self._start.addressed
            if parent.has_checkpointed and not may_have_stored:
                return None, beginning
            return self._store.read(lambda tx: self._load_captured(tx, beginning))
        current = self._current(self._placement.shown_prefix)
        if caller:  # The code that builds it is all that the root's check can see.
            parent.hold(caller)
        try:
            return self._store.read(lambda tx: self._load(tx, current, None, is_revisited))
        except StaleCheckpointError as error:
            raise self._refuse_whole_run(parent, error) from None

    def _captured_prefix(self, parent: GraphRun) -> str | None:
        """Return where the parent's captures have this subgraph. None if its node builds it."""
        caller = self._placement.shown_prefix.removeprefix(parent.shown_prefix).rstrip("/")
        for outer in (parent.prefix + caller, parent.prefix + caller.partition("/")[0]):
            for prefix, level in parent.ledger.current.captures.levels.items():
                is_inside = prefix.startswith((f"{outer}/", f"{outer}#"))
                if is_inside and same_graph(level.graph, self._start.graph):
                    return prefix
        return None

    def _fetch(self, tx: Transaction) -> Stored | None:
        at, store = self._at, self._store
        chosen = self._director.starting_point(at.ns) if self._director else None
        if chosen == "":
            return None
        if chosen or at.checkpoint_id or at.before:  # It will fork, after all that is there.
            self._session.ids.saw(reading.latest_id(tx, self._session.tk))
        if chosen:
            return reading.fetch(tx, store, at.thread_id, at.ns, chosen)
        if at.before:
            wanted = reading.Listing(at.thread_id, at.ns, at.checkpoint_id, at.before)
            page, _ = reading.list_page(tx, store, wanted, None, 1)
            return page[0] if page else None
        return reading.fetch(tx, store, at.thread_id, at.ns, at.checkpoint_id, cached=True)

    def _load_captured(self, tx: Transaction, beginning: Beginning) -> Opened:
        """Read the checkpoint of a subgraph that the root graph's check has covered."""
        stored = self._fetch(tx)
        if stored is None or not self._start.resumes(*stored.skeleton):
            return stored, beginning
        just_ran = unpaused_after(tx, self._store, stored, beginning.approvals, is_subgraph=True)
        return stored, replace(beginning, unpaused_after=just_ran)

    def _load_thread(self, tx: Transaction, current: Current, thread: ThreadRow) -> Opened:
        """Read and check the checkpoint of a run that is taking the thread's lease."""
        self.contender.check_unmoved(thread)
        opened = self._load(tx, current, thread)
        if not self._at.ns and not self._director:
            version, metadata = self._settings.checker.version, self._start.config.get("metadata")
            label_thread(tx, self._store, thread, self._start.graph, version, metadata)
        return opened

    def _load(
        self,
        tx: Transaction,
        current: Current,
        thread: ThreadRow | None,
        is_trusted: bool = False,
    ) -> Opened:
        """Read the checkpoint of a graph that keeps its own record, and check it for a resume.

        `thread` is the thread's locked row, for a graph that the user called. With `is_trusted`,
        this very run wrote the checkpoint.
        """
        start, parent = self._start, self._placement.parent
        stored = self._fetch(tx) if thread is None or thread.counter else None
        if stored is None and start.answers and not start.nested:
            raise self._nothing_to_answer(thread)
        found = record_in(stored.row.record) if stored else None
        self._session.will_use(current, found.digests() if found else ())
        approvals = parent.approvals if parent else Approvals()
        just_ran = None
        resumes = stored is not None and start.resumes(*stored.skeleton)
        is_root = self._placement.owns_session and not self._at.ns
        is_users_run = is_root and not self._director
        if stored and is_users_run:
            self._check_migrated(thread, stored, found, resumes)
        if stored and resumes:
            resumption = self._resumption(tx, current, stored, thread)
            record, own_approvals, self._warning = resumption.check(found, is_trusted)
            approvals = own_approvals or approvals
            just_ran = unpaused_after(tx, self._store, stored, approvals, parent is not None)
        elif stored and is_users_run:
            resumption = self._resumption(tx, current, stored, thread)
            record, _, self._warning = resumption.check_new_input(found)
        elif found:
            record = replace(found, source=current.source)
        else:
            record = Record(current.source, migrations=self._settings.checker.migration_names)
        # What a resume has learned goes with its first write, even if it makes no checkpoint.
        has_learned = resumes and not start.time_travels and record != found
        if parent:
            record = replace(record, level=None)
        elif not self._director:
            record = _with_call(record, start.config, self._watcher.is_async)
        beginning = Beginning(
            Ledger(current, record, unsaved=has_learned),
            approvals,
            is_first_run=stored is None,
            clears_progress=is_root and start.addressed,
            unpaused_after=just_ran,
        )
        return stored, beginning

    def _resumption(
        self, tx: Transaction, current: Current, stored: Stored, thread: ThreadRow | None
    ) -> Resumption:
        return Resumption(
            tx=tx,
            store=self._store,
            settings=self._settings,
            start=self._start,
            current=current,
            stored=stored,
            thread=thread,
            placement=self._placement,
            is_directed=self._director is not None,
            repairs=self._repairs,
        )

    def _check_migrated(
        self, thread: ThreadRow | None, stored: Stored, record: Record | None, resumes: bool
    ) -> None:
        """Only the latest checkpoint is migrated. An earlier one in an old form is refused."""
        is_head = thread is not None and thread.head == stored.row.id
        pending = pending_for(record, self._settings.checker.migrations)
        if is_head and pending and not self._repairs.is_migrated:
            raise NeedsMigration(resumes)

    def _nothing_to_answer(self, thread: ThreadRow | None) -> UsageError:
        if thread and thread.head and self._at.checkpoint_id:
            return UsageError(
                f"Thread {quoted(thread.thread_id)} has no checkpoint "
                f"{self._at.checkpoint_id!r} to answer. Leave checkpoint_id out."
            )
        return ThreadNotFoundError(self._at.thread_id)

    def _refuse_whole_run(self, parent: GraphRun, error: StaleCheckpointError) -> Refusal:
        """End the run for a stale subgraph, and take back the answer that the root has stored."""
        session, root = self._session, parent.top
        refusal = session.refusal = Refusal(str(error), error.report)
        if self._placement.caller:
            for run, task in parent.callers(self._placement.caller):
                run.step.refused.add(task.id)
        since = session.found.counter if session.found else 0
        checkpoint_id = root.watcher.checkpoint_id
        root.watcher.wait_for_writes()
        session.queue.commit(lambda batch: batch.withdraw_input(checkpoint_id, since))
        return refusal


def _place(
    ns: str, parent: GraphRun | None, task_id: str, host: GraphRun | None, owns_session: bool
) -> Placement:
    if parent is None:
        return Placement(ns, "", None, None, host, owns_session)
    caller = parent.watcher.task(task_id)
    node = caller.name if caller else names.namespace_steps(ns)[-1][0]
    return Placement(ns, f"{parent.shown_prefix}{node}/", parent, caller, host, owns_session)


def _with_call(record: Record, config: Any, is_async: bool) -> Record:
    """Return the record with how the graph was called, which a repair is to keep."""
    return replace(
        record,
        max_concurrency=config.get("max_concurrency"),
        recursion_limit=config.get("recursion_limit"),
        is_async=is_async,
    )
