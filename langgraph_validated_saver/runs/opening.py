"""The start of a run: take the thread, read its checkpoint, and check it before anything runs."""

from __future__ import annotations

import warnings
from dataclasses import replace

from langgraph.checkpoint.base import CheckpointTuple

from .._langgraph import names
from .._langgraph.discovery import Start, task_of
from .._langgraph.loop import Refusal, current_consumer
from .._langgraph.schemas import same_graph
from ..errors import StaleCheckpointError, StaleCheckpointWarning, UsageError
from ..storage import reading, stock
from ..storage.backend import Transaction
from ..storage.codec import class_shape
from ..storage.integrity import reporting_damage
from ..storage.reading import Stored
from ..storage.store import Store
from ..storage.threads import ThreadRow
from ..storage.writing import Tip
from ..validation.checker import Check
from ..validation.record import Record, RunFlag, UseFlag, record_in
from ..validation.report import Changes, Report, quoted
from ..validation.snapshots import Current, shown
from .address import Address
from .graph_run import GraphRun, calling_scope, scope_named, was_cut_short
from .ledger import Ledger
from .session import Contender, Held, Session, cut_short
from .settings import Settings


class Wait(Exception):
    """Try again after this many seconds."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class NeedsRepair(Exception):
    """Under on_stale="rerun": repair the thread, then try again."""


def scope_on(scope: GraphRun | None, store: Store, thread_id: str) -> GraphRun | None:
    """The nearest scope around `scope` that runs on this thread."""
    while scope:
        places = scope.store.backend.location, scope.director and scope.director.location
        if scope.session.thread_id == thread_id and store.backend.location in places:
            return scope
        scope = scope.parent or scope.host
    return None


class Opening:
    """Made on the run's own stack. `attempt` blocks, and may be called from any thread."""

    def __init__(
        self, store: Store, settings: Settings, start: Start, at: Address, direct: tuple[bool, bool]
    ) -> None:
        self._checker, self._start, self._at = settings.checker, start, at
        self._configurable, self._context = start.configurable, start.context
        name, task_id = task_of(self._configurable)
        parent = scope_named(name) if start.nested else None
        # The subgraph of a run that has ended, as one in a background task may be.
        is_late = bool(start.nested and name and not parent)
        if name and is_late and was_cut_short(name, at.thread_id):
            raise cut_short(at.thread_id)
        host = parent or calling_scope()[0]
        shared = scope_on(host, store, at.thread_id)
        # Parallel tasks of a graph with no checkpointer may each bring a subgraph to one thread.
        on_busy = "allow" if start.nested else settings.on_busy
        session = (
            shared.session
            if shared
            else Session(store, at.thread_id, on_busy, settings.lease_seconds)
        )
        store = shared.store.with_codec(store.codec) if shared else store
        directs = settings.director if not shared or shared is parent else None
        scope = self.scope = GraphRun(store, session, start, at.ns, direct, directs)
        scope.host, scope.owns_session = host, not shared and not is_late
        if parent and shared is parent:
            scope.parent, scope.caller = parent, parent.watcher.task(task_id)
        elif shared:
            session.has_guest = True
        elif is_late:
            session.ending = True
        else:
            session.watcher = scope.watcher
            scope.watcher.always_forks = directs is not None and start.addressed
        self._contender = Contender(session, not start.has_new_input, current_consumer())
        self._may_repair = True
        self._warning: StaleCheckpointWarning | None = None

    def attempt(self) -> CheckpointTuple | None:
        scope, at = self.scope, self._at
        with reporting_damage(scope.store, at.thread_id, at.ns):
            stored = self._open_subgraph(scope.parent) if scope.parent else self._open_graph()
            if stored is None:
                return None
            found = stored.to_tuple()
        if scope.owns_session:
            tip = Tip(stored.row.id, dict(found.checkpoint["channel_versions"]), stored.row.slots)
            scope.session.queue.writer.tips[at.ns] = tip
        return found

    def repaired(self, at_breakpoint: bool) -> None:
        self._may_repair, self.scope.stays = False, at_breakpoint

    def warn(self) -> None:
        """On the caller's thread, where its warning filters apply."""
        if self._warning:
            warnings.warn(self._warning, stacklevel=2)

    def _current(self, prefix: str = "") -> Current:
        graph, store = self._start.graph, self.scope.store
        return self._checker.current(store, graph, self._context, self._configurable, prefix)

    def _open_graph(self) -> Stored | None:
        scope, current = self.scope, self._current()
        if not scope.owns_session:
            scope.session.queue.flush()
            return scope.store.read(lambda tx: self._load(tx, current, None))
        try:
            return scope.session.begin(
                lambda tx, thread: self._load(tx, current, thread), as_run=not self._at.ns
            )
        except Held as held:
            raise Wait(self._contender.pause(held.thread)) from None

    def _open_subgraph(self, parent: GraphRun) -> Stored | None:
        scope, ns = self.scope, self._at.ns
        caller = scope.caller.name if scope.caller else names.namespace_steps(ns)[-1][0]
        scope.shown_prefix = f"{parent.shown_prefix}{caller}/"
        revisited = ns in parent.subgraph_namespaces
        parent.subgraph_namespaces.add(ns)
        persistent = not all(task for _, task in names.namespace_steps(ns))
        if revisited or persistent:
            scope.watcher.wait_for_errands(5)
            scope.session.queue.flush()
        # A task of a checkpoint that this run has just made can have stored nothing yet.
        is_new = parent.has_checkpointed and not (revisited or persistent or self._start.addressed)
        if (prefix := self._level(parent, caller)) is not None:
            scope.ledger, scope.prefix, scope.owns_ledger = parent.ledger, prefix, False
            return None if is_new else scope.store.read(self._fetch)
        current = self._current(scope.shown_prefix)
        if scope.caller:  # The code that builds it is all that the root's check can see.
            parent.hold(scope.caller)
        try:
            return scope.store.read(lambda tx: self._load(tx, current, None, trusted=revisited))
        except StaleCheckpointError as error:
            raise self._withdraw(error) from None

    def _level(self, parent: GraphRun, caller: str) -> str | None:
        """Where the root's fingerprints have this subgraph, unless it was built inside its node."""
        node = parent.prefix + caller.partition("/")[0]
        whole = parent.prefix + caller
        for outer in (whole, node):
            for prefix, level in parent.ledger.current.prints.levels.items():
                is_inside = prefix.startswith((f"{outer}/", f"{outer}#"))
                if is_inside and same_graph(level.graph, self._start.graph):
                    return prefix
        return None

    def _fetch(self, tx: Transaction) -> Stored | None:
        at, store, director = self._at, self.scope.store, self.scope.director
        if director and (chosen := director.starting_point(at.ns)) is not None:
            return reading.fetch(tx, store, at.thread_id, at.ns, chosen) if chosen else None
        if at.before:
            wanted = reading.Listing(at.thread_id, at.ns, at.checkpoint_id, at.before)
            return next(iter(reading.list_page(tx, store, wanted, None, 1)[0]), None)
        return reading.fetch(tx, store, at.thread_id, at.ns, at.checkpoint_id, cached=True)

    def _load(
        self, tx: Transaction, current: Current, thread: ThreadRow | None, trusted: bool = False
    ) -> Stored | None:
        scope, start = self.scope, self._start
        stored = self._fetch(tx) if thread is None or thread.counter else None
        record = record_in(stored.row.record) if stored else None
        scope.session.will_use(current, record.digests() if record else ())
        scope.is_first_run = stored is None
        if thread:
            self._contender.check_way_was_given()
        if thread and not thread.counter and not scope.director:
            self._check_not_left_with_stock(tx)
        scope.clears_progress = scope.is_root and start.addressed
        resumes, found = bool(stored and start.resumes(*stored.skeleton)), record
        if stored and resumes:
            if thread:
                self._contender.check_unmoved(thread)
            if record and (trusted or record.marks & RunFlag.ADOPTS):
                record = replace(
                    record.adopted(current.source), marks=record.marks & ~RunFlag.ADOPTS
                )
            record = self._resume(tx, current, stored, record)
        else:
            record = replace(record, source=current.source) if record else Record(current.source)
        scope.ledger = Ledger(current, replace(record, level=None) if scope.parent else record)
        # What the resume has learned goes with its first write, even if it makes no checkpoint.
        scope.ledger.cell.unsaved = resumes and not start.time_travels and record != found
        return stored

    def _check_not_left_with_stock(self, tx: Transaction) -> None:
        """After the one-line change, a paused thread would otherwise look empty and start anew."""
        if stock.holds_thread(tx, self.scope.store, self._at.thread_id):
            said = (
                f"thread {quoted(self._at.thread_id)} is only in a stock saver's tables of this "
                "database. Copy it first, with `validated-saver import` or saver.import_from."
            )
            if not self._start.has_new_input:
                raise UsageError(f"Nothing was run or saved: {said}")
            self._warning = StaleCheckpointWarning(f"A run begins without its history: {said}")

    def _resume(
        self, tx: Transaction, current: Current, stored: Stored, record: Record | None
    ) -> Record:
        start, store = self._start, self.scope.store
        replays = start.time_travels and not self.scope.parent
        if record and (inner := start.addressed_subgraph()) and replays:
            row = reading.find_row(tx, store, self.scope.session.tk, *inner)
            then = record_in(row.record) if row else None
            record = replace(record, uses=then.uses) if then and then.level else record
        elif record and replays:
            record = record.without(UseFlag.PENDING | UseFlag.HELD)
        check = Check(self._checker, tx, store, current, stored, record, with_pending=not replays)
        report = check.report()
        if not self.scope.director:
            self._judge(current, check.in_full(report) if report.stale else report, record)
        record = check.rehomed()
        if not report.stale and record.classes:
            shapes = frozenset((name, class_shape(name)) for name, _ in record.classes)
            record = replace(record, classes=shapes)
        if start.answers and not self.scope.parent:
            record = record.without(UseFlag.RECENT)
        if record.marks & RunFlag.UNASKED and not self.scope.director:
            _refuse_blind_answer(start, stored, report)
            record = record.unmarked(RunFlag.UNASKED)
        # A person can also let a run go on by writing the asking node's result, or with a goto.
        steered = record.marks & RunFlag.PAUSED and (
            stored.row.origin == "edit" or start.is_command
        )
        approves = start.answers or steered or (record.breakpoints and not self.scope.stays)
        return (
            record.marked(RunFlag.APPROVED | RunFlag.PAUSED)
            if approves and not self.scope.director
            else record
        )

    def _judge(self, current: Current, report: Report, record: Record | None) -> None:
        action = self._checker.action(current, report)
        if prefix := self.scope.shown_prefix:
            inside = (replace(c, node=shown(prefix + c.node).rstrip("/")) for c in report.changes)
            report = replace(report, changes=Changes(inside))
        if action == "rerun":
            paused = record is None or record.marks & RunFlag.PAUSED
            is_retry = self._start.plain_retry and self._may_repair and self.scope.is_root
            if is_retry and not (paused or report.worker_out_of_date):
                raise NeedsRepair
            note = (
                'on_stale="rerun" repairs only on input None, with no checkpoint_id, '
                "in a run that has not paused for a human."
            )
            raise StaleCheckpointError(report.refusal(note), report)
        if action == "raise":
            raise StaleCheckpointError(report.refusal(), report)
        if action == "warn":
            self._warning = StaleCheckpointWarning(report.warning(), report)
        elif not report.fingerprinted and self._checker.on_stale != "ignore" and not prefix:
            self._warning = StaleCheckpointWarning(
                f"thread {quoted(report.thread_id)} has no fingerprints that this release can "
                "compare, so only its structure was checked. Its results from here on will have.",
                report,
            )

    def _withdraw(self, error: StaleCheckpointError) -> Refusal:
        """The root graph has already stored the caller's answer, which must not stand."""
        scope, session = self.scope, self.scope.session
        refusal = session.refusal = Refusal(str(error), error.report)
        if scope.parent and scope.caller:
            for outer, task in scope.parent.callers(scope.caller):
                outer.refused.add(task.id)
        since, checkpoint_id = (
            session.found.counter if session.found else 0,
            scope.top.watcher.checkpoint_id,
        )

        scope.top.watcher.wait_for_errands(5)
        session.queue.commit(lambda batch: batch.withdraw_input(checkpoint_id, since))
        return refusal


def _refuse_blind_answer(start: Start, stored: Stored, report: Report) -> None:
    asked = (channel == names.INTERRUPT for row in stored.writes for channel, _ in row.slots)
    if start.answers and not any(asked):
        raise StaleCheckpointError(
            f"thread {quoted(report.thread_id)} was repaired, and the question that this answers "
            "is no longer open. Nothing was run or saved. Look at its state, and resume it with "
            "graph.invoke(None, config): it will ask again.",
            report,
        )
