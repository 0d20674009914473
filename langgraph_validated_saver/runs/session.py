"""A session: the hold on one thread that a run shares with its subgraphs, or that a repair has."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from functools import partial

from .. import telemetry
from .._langgraph.checkpoint_ids import CheckpointIds
from .._langgraph.loop import Watcher
from ..errors import StaleCheckpointError, ThreadBusyError, ValidatedSaverError
from ..storage import captures, encryption, retention, threads
from ..storage.backend import T, Transaction
from ..storage.keys import thread_key
from ..storage.packing import NewWrites
from ..storage.store import Store
from ..storage.threads import Status, ThreadRow
from ..storage.writing import Batch, Change, ThreadWriter, lost_lease
from ..validation.files import FileText
from ..validation.report import quoted
from ..validation.snapshots import Current, Snapshot
from .importing import takeover
from .lease import Lease, is_held
from .settings import OnBusy
from .write_queue import WriteQueue

# The open sessions of this process, by thread key. Each tuple is replaced whole, under the lock.
_sessions: dict[bytes, tuple[Session, ...]] = {}
_sessions_lock = threading.RLock()


class Phase(Enum):
    """Where a session is in its life. It moves only down this list."""

    NEW = auto()
    OPEN = auto()
    # Its run is over, and only the last commit remains.
    ENDING = auto()
    ENDED = auto()


class Held(Exception):
    """Another run has the thread. Raised in a transaction, to roll it back."""

    def __init__(self, thread: ThreadRow) -> None:
        self.thread = thread
        # The holder, if it is in this process.
        own = [one for one in _sessions.get(thread.tk, ()) if one.lease.token == thread.token]
        self.holder = own[0] if own else None


def raise_if_held(tx: Transaction, thread: ThreadRow) -> None:
    """Raise `Held` if a live run has the thread."""
    # Made first: a holder in this process may end, and be forgotten, just after the test.
    held = Held(thread)
    if is_held(thread, tx.now()):
        raise held


def cut_short(thread_id: str) -> ThreadBusyError:
    """Return the error for a graph that goes on after the run around it has failed."""
    return ThreadBusyError(
        f"The run of thread {quoted(thread_id)} that started this graph has failed or was "
        "cancelled, so the graph stops here. Resume the thread to go on.",
        thread_id,
    )


def sessions_on(store: Store, thread_id: str) -> list[Session]:
    """Return this process's open sessions on the thread: one, but for on_busy="allow"."""
    if not _sessions:
        return []
    found = _sessions.get(thread_key(thread_id), ())
    return [one for one in found if one.store.backend.location == store.backend.location]


def settle(store: Store, thread_id: str) -> None:
    """Store what a run in this process has yet to write, so that a read sees it."""
    for session in sessions_on(store, thread_id):
        session.queue.flush()


class Session:
    """Holds a thread's lease from `begin` to `end`, and queues all that is written meanwhile."""

    def __init__(self, store: Store, thread_id: str, on_busy: OnBusy, lease_seconds: float) -> None:
        self.store = store
        self.thread_id = thread_id
        self.on_busy = on_busy
        self.tk = thread_key(thread_id)
        self.phase = Phase.NEW
        self.lease = Lease(store, self.tk, lease_seconds, self._wants_its_lease)
        fence = None if on_busy == "allow" else self.lease.token
        self.queue = WriteQueue(ThreadWriter(store, thread_id, fence), self._extend_lease)
        self.ids = CheckpointIds()
        # The thread as it was found, while the session is open.
        self.found: ThreadRow | None = None
        # The root graph's loop. A repair or an accept has none.
        self.watcher: Watcher | None = None
        # Whether its caller walked away from it, by closing its stream or cancelling it.
        self.was_left = False
        # Whether it ended with tasks under way. A sync node's thread cannot be cancelled.
        self.was_cut_short = False
        self.was_taken_over = False
        # Whether a node has run another graph, and not a subgraph, on this thread.
        self.has_guest = False
        # A refusal in a subgraph, which the run must end with whatever its nodes catch.
        self.refusal: StaleCheckpointError | None = None
        # Each node's latest output in this run. None where durability="exit" does not store it.
        self.outputs: dict[str, NewWrites | None] = {}
        self._stored_captures: set[bytes] = set()
        self._new_captures: dict[bytes, Snapshot | FileText] = {}
        self._lock = threading.RLock()

    @property
    def is_over(self) -> bool:
        """Whether its run has ended, although the last commit may still be under way."""
        return self.phase in (Phase.ENDING, Phase.ENDED)

    def begin(self, work: Callable[[Transaction, ThreadRow], T], as_run: bool = True) -> T:
        """Take the lease and do `work`, in one transaction. If `work` raises, nothing is written.

        `work` sees the thread's true status: "abandoned" where its last run died. With `as_run`,
        the status is "running" afterwards.

        Raises:
            Held: If another run has the thread.
        """

        def claim(tx: Transaction) -> tuple[T, ThreadRow, ThreadRow]:
            require_key = encryption.guard_soon(tx, self.store)
            require_taken_over = takeover.guard_soon(tx, self.store, self.thread_id)
            thread = threads.lock(tx, self.thread_id)
            require_key()
            is_free = self._finds_free(tx, thread)
            require_taken_over()
            if is_free and thread.status == "running":
                thread.status = "abandoned"
            self.ids.saw(thread.head)
            result = work(tx, thread)
            found = replace(thread)
            if is_free:
                self.lease.take(thread, tx.now())
                if as_run:
                    thread.status = "running"
            threads.save(tx, thread)
            return result, found, thread

        with self._lock:
            if self.is_over:  # Its caller was cancelled while this call waited for a thread.
                raise lost_lease(self.thread_id)
            settle(self.store, self.thread_id)
            self._register()  # Another run may see the lease a moment after the commit.
            try:
                attempt = partial(self.store.backend.transact, "lease", claim)
                result, self.found, saved = takeover.retrying(self.store, self.thread_id, attempt)
            except BaseException:
                self._unregister()
                raise
            self.queue.writer.thread = replace(saved)
            if self.phase is Phase.NEW:
                self.phase = Phase.OPEN
            return result

    def _finds_free(self, tx: Transaction, thread: ThreadRow) -> bool:
        if thread.token == self.lease.token:
            return True
        if self.on_busy == "allow":
            return not is_held(thread, tx.now())
        raise_if_held(tx, thread)
        return True

    def may_go_on(self) -> None:
        """Raise if the run must not start more work."""
        if self.was_taken_over:
            raise lost_lease(self.thread_id)
        if self.was_cut_short:
            raise cut_short(self.thread_id)
        if self.refusal:
            raise self.refusal
        if self.queue.error:
            raise self.queue.error

    # Captures

    def will_use(self, current: Current, stored: Iterable[bytes] = ()) -> None:
        """Have the graph's captures stored with the first write, unless `stored` names them."""
        self._stored_captures.update(stored)
        for digest, snapshot in current.by_digest().items():
            if digest not in self._stored_captures:
                self._new_captures[digest] = snapshot

    def will_use_files(self, files: Iterable[FileText]) -> None:
        """Have these versions of prompt files stored with the next write."""
        for file in files:
            if file.version.digest not in self._stored_captures:
                self._new_captures[file.version.digest] = file

    def with_captures(self, change: Change) -> Change:
        """Return `change`, preceded by storing the captures that are not stored yet."""
        if not self._new_captures:
            return change
        new = {digest: snapshot.encode for digest, snapshot in self._new_captures.copy().items()}

        def both(batch: Batch) -> None:
            unstored = {d: encode for d, encode in new.items() if d not in batch.used_captures}
            captures.use(batch.tx, batch.store, self.tk, unstored)
            batch.used_captures.update(new)
            batch.on_commit.append(lambda: self._mark_stored(new))
            change(batch)

        return both

    def _mark_stored(self, digests: Iterable[bytes]) -> None:
        for digest in digests:
            self._stored_captures.add(digest)
            self._new_captures.pop(digest, None)

    # The end

    def begin_ending(self, was_left: bool) -> None:
        """Note that the run is over. `end` follows, perhaps on another thread."""
        self.was_left = was_left
        if self.phase is not Phase.ENDED:
            self.phase = Phase.ENDING

    def end(self, outcome: Change | None = None) -> None:
        """Store what is left and give up the lease. With no `outcome` the status is put back."""
        self.begin_ending(self.was_left)
        with self._lock:
            try:
                if self.found:
                    self._release(self.found, outcome)
            finally:
                self._rule_on_late_writes()
                self._unregister()
                self.phase = Phase.ENDED
                self.watcher = self.found = None
                # The session may wait long for the collector, and these may be huge.
                self.queue.writer.recent, self.outputs = [], {}

    def give_way(self, status: Status) -> None:
        """End the session for a run that cannot end it itself, so that another may begin."""

        def outcome(batch: Batch) -> None:
            batch.thread.status = status

        self.was_taken_over = True
        with suppress(ValidatedSaverError):  # The next run meets the same fault, and reports it.
            self.end(outcome)

    def _rule_on_late_writes(self) -> None:
        """The next run redoes a task that was cut short, but not another's background work."""
        if self.queue.error:
            return
        if self.was_taken_over:
            self.queue.error = lost_lease(self.thread_id)
        elif self.was_cut_short:
            self.queue.error = cut_short(self.thread_id)
        elif not self.has_guest:  # Subgraphs write only to their own namespaces.
            self.queue.writer.token = None

    def _release(self, found: ThreadRow, outcome: Change | None) -> None:
        def release(batch: Batch) -> None:
            thread = batch.thread
            has_lease = thread.token == self.lease.token
            if has_lease:
                thread.owner = thread.expires_at = None
            if outcome:
                outcome(batch)
            elif has_lease:
                thread.status = found.status
                if thread.counter == found.counter:
                    thread.updated_at, thread.summary = found.updated_at, found.summary
            if not thread.counter:
                retention.delete_thread(batch.tx, self.tk)

        def fail(batch: Batch) -> None:
            batch.thread.status = "failed"
            batch.thread.owner = None

        try:
            self.queue.commit(release)
        except ThreadBusyError:
            telemetry.emit("lease_lost", "lost", thread_id=self.thread_id)
            raise
        except ValidatedSaverError:
            with suppress(ValidatedSaverError):  # The database may be what failed.
                self.queue.writer.commit([fail], "lease")
            raise

    # The lease

    def _extend_lease(self, batch: Batch) -> None:
        """Each commit renews the lease, since the heartbeat passes over a row that is locked."""
        self.lease.extend(batch.thread, batch.tx.now())

    def _wants_its_lease(self) -> bool:
        """A run that nobody drives any more lets its lease run out, as a dead worker would."""
        watcher = self.watcher
        if watcher is None:
            return True
        if watcher.is_stranded:
            return False
        reader = watcher.reader
        if reader is None or reader.suspended_at is None:
            return True
        return time.monotonic() - reader.suspended_at < self.lease.seconds or not watcher.is_idle()

    def _register(self) -> None:
        with _sessions_lock:
            _sessions[self.tk] = (*_sessions.get(self.tk, ()), self)

    def _unregister(self) -> None:
        self.lease.drop()
        with _sessions_lock:
            others = tuple(one for one in _sessions.get(self.tk, ()) if one is not self)
            if others:
                _sessions[self.tk] = others
            else:
                _sessions.pop(self.tk, None)


def _forget_sessions() -> None:
    global _sessions_lock
    _sessions_lock = threading.RLock()
    _sessions.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_sessions)
