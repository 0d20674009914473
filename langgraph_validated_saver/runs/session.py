"""The hold on a thread that a run shares with its subgraphs, and how a second run is met."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from .._langgraph.loop import Watcher
from ..errors import StaleCheckpointError, ThreadBusyError, ValidatedSaverError
from ..storage import captures, retention, threads
from ..storage.backend import T, Transaction
from ..storage.keys import thread_key
from ..storage.packing import NewWrites
from ..storage.store import Store
from ..storage.threads import ThreadRow
from ..storage.writing import Batch, Change, ThreadWriter, lost_lease
from ..validation.report import quoted
from ..validation.snapshots import Current, Snapshot
from .lease import Lease, is_held
from .write_queue import WriteQueue

OnBusy = Literal["raise", "wait", "allow"]

# How long a stream's started tasks are awaited before it is taken over.
TAKEOVER_SECONDS = 30
# How long a stream that another thread or task reads must rest to count as left behind.
_RESTING_SECONDS = 1.0
# How long an async stream that its reader has let go of may take to hear of it.
_CLOSING_SECONDS = 0.25

_sessions: dict[tuple[str, bytes], Session] = {}
# By token, from before the lease is taken: another run may see it held a moment after the commit.
_claims: dict[int | None, Session] = {}
# Whether each of the last runs to end was left, for one that saw it held a moment before.
_ended: deque[tuple[int, bool]] = deque(maxlen=1024)


class Held(Exception):
    """Another run has the thread. Raised in a transaction, to roll it back."""

    def __init__(self, thread: ThreadRow) -> None:
        self.thread = thread


def cut_short(thread_id: str) -> ThreadBusyError:
    return ThreadBusyError(
        f"The run of thread {quoted(thread_id)} that started this graph has failed or was "
        "cancelled, so the graph stops here. Resume the thread to go on.",
        thread_id,
    )


def session_on(store: Store, thread_id: str) -> Session | None:
    return _sessions.get((store.backend.location, thread_key(thread_id))) if _sessions else None


def settle(store: Store, thread_id: str) -> None:
    """Store what a run in this process has yet to write, so that a read sees it."""
    if session := session_on(store, thread_id):
        session.queue.flush()


class Session:
    def __init__(self, store: Store, thread_id: str, on_busy: OnBusy, lease_seconds: float) -> None:
        self.store, self.thread_id, self.on_busy = store, thread_id, on_busy
        self.tk = thread_key(thread_id)
        self.lease = Lease(store, self.tk, lease_seconds, self._is_active)
        fence = None if on_busy == "allow" else self.lease.token
        self.queue = WriteQueue(ThreadWriter(store, thread_id, fence))
        # The thread as it was found. None until the session has begun.
        self.found: ThreadRow | None = None
        self.watcher: Watcher | None = None
        self.ending = self.taken_over = False
        # Whether its caller walked away from it, by closing its stream or cancelling it.
        self.was_left = False
        # Whether it ended with tasks under way. A sync node's thread cannot be cancelled.
        self.was_cut_short = False
        # Whether a node has run another graph, and not a subgraph, on this thread.
        self.has_guest = False
        # A refusal in a subgraph, which the run must end with whatever its nodes catch.
        self.refusal: StaleCheckpointError | None = None
        # Each node's latest output in this run. None where durability="exit" does not store it.
        self.outputs: dict[str, NewWrites | None] = {}
        self._stored_prints: set[bytes] = set()
        self._new_prints: dict[bytes, Snapshot] = {}
        self._lock = threading.Lock()

    def begin(self, work: Callable[[Transaction, ThreadRow], T], as_run: bool = True) -> T:
        """Take the lease, unless `work` raises: then nothing is written. Raises `Held`."""

        def claim(tx: Transaction) -> tuple[T, ThreadRow]:
            thread = threads.lock(tx, self.thread_id)
            free = thread.token == self.lease.token or not is_held(thread, tx.now())
            if not free and self.on_busy != "allow":
                raise Held(thread)
            result = work(tx, thread)
            found = replace(
                thread, status="abandoned" if thread.status == "running" else thread.status
            )
            if free:
                self.lease.take(thread, tx.now())
                thread.status = "running" if as_run else found.status
                threads.save(tx, thread)
            return result, found

        with self._lock:
            if self.ending:
                raise lost_lease(self.thread_id)
            settle(self.store, self.thread_id)
            _claims[self.lease.token] = self
            try:
                result, self.found = self.store.backend.transact("lease", claim)
            except BaseException:
                self.lease.drop()
                del _claims[self.lease.token]
                raise
            _sessions[self.store.backend.location, self.tk] = self
            self.queue.writer.epoch = self.found.epoch
            return result

    def will_use(self, current: Current, stored: Iterable[bytes] = ()) -> None:
        """The graph's fingerprints are stored with the first write, if there is one."""
        self._stored_prints.update(stored)
        for digest, snapshot in current.by_digest().items():
            if digest not in self._stored_prints:
                self._new_prints[digest] = snapshot

    def with_prints(self, change: Change) -> Change:
        if not self._new_prints:
            return change
        new = {digest: snapshot.encode for digest, snapshot in self._new_prints.copy().items()}

        def both(batch: Batch) -> None:
            unstored = {d: encode for d, encode in new.items() if d not in batch.used_prints}
            captures.use(batch.tx, batch.store, self.tk, unstored)
            batch.used_prints.update(new)
            batch.on_commit.append(lambda: self._mark_stored(new))
            change(batch)

        return both

    def _mark_stored(self, digests: Iterable[bytes]) -> None:
        for digest in digests:
            self._stored_prints.add(digest)
            self._new_prints.pop(digest, None)

    def end(self, outcome: Change | None = None) -> None:
        """Store what is left and give up the lease. With no `outcome` the status is put back."""
        self.ending = True
        with self._lock:
            try:
                if self.found and not self.taken_over:
                    self._release(self.found, outcome)
            finally:
                self._rule_on_what_outlives_it()
                self.lease.drop()
                _ended.append((self.lease.token, self.was_left))
                _claims.pop(self.lease.token, None)
                if _sessions.get((self.store.backend.location, self.tk)) is self:
                    del _sessions[self.store.backend.location, self.tk]
                self.watcher = self.found = None

    def _rule_on_what_outlives_it(self) -> None:
        """The next run redoes a task that was cut short, but not another's background work."""
        if self.was_cut_short:
            self.queue.error = self.queue.error or cut_short(self.thread_id)
        elif not self.has_guest:  # Subgraphs write only to their own namespaces.
            self.queue.writer.token = None

    def _release(self, found: ThreadRow, outcome: Change | None) -> None:
        def release(batch: Batch) -> None:
            thread = batch.thread
            if thread.token == self.lease.token:
                thread.owner = thread.expires_at = None
            if outcome:
                outcome(batch)
            elif thread.token == self.lease.token:
                thread.status = found.status
                if thread.counter == found.counter:
                    thread.updated_at, thread.summary = found.updated_at, found.summary
            if not thread.counter:
                retention.delete_thread(batch.tx, self.tk)

        def fail(batch: Batch) -> None:
            batch.thread.status, batch.thread.owner = "failed", None

        try:
            self.queue.commit(release)
        except ValidatedSaverError as error:
            if not isinstance(error, ThreadBusyError):
                with suppress(ValidatedSaverError):  # The database may be what failed.
                    self.queue.writer.commit([fail], "lease")
            raise

    def may_go_on(self) -> None:
        if self.taken_over:
            raise lost_lease(self.thread_id)
        if self.was_cut_short:
            raise cut_short(self.thread_id)
        if error := self.refusal or self.queue.error:
            raise error

    def yield_to_another(self) -> None:
        self.taken_over = True
        self.queue.flush()
        self.queue.error = lost_lease(self.thread_id)
        self.lease.drop()

    def _is_active(self) -> bool:
        """A stream that was left at a yield lets its lease run out, as a dead worker would."""
        watcher = self.watcher
        left = watcher and watcher.resting_for() > self.lease.seconds and watcher.is_idle()
        return not left


@dataclass
class Contender:
    """Decides, each time a thread is found held, whether to give up or how long to wait."""

    session: Session
    resumes: bool
    consumer: object
    began: float = 0.0
    # The thread's counter when it was first found busy with a run that would not give way.
    counter: int | None = None
    # A run that is given a moment to turn out to have been left.
    doubted: Session | None = None

    def pause(self, thread: ThreadRow) -> float:
        self.began = self.began or time.monotonic()
        waited = time.monotonic() - self.began
        other, may_follow = _claims.get(thread.token), self.counter is not None or not self.resumes
        was_left = None if other else dict(_ended.copy()).get(thread.token or 0)
        if was_left is not None and (was_left or may_follow) and waited < TAKEOVER_SECONDS:
            return 0.002
        if other and waited < TAKEOVER_SECONDS:
            watcher = other.watcher
            if watcher and watcher.was_left:  # Its nodes are being cancelled.
                return 0.002
            if other.ending and (may_follow or other.was_left):
                return 0.002
            if watcher and (rested := watcher.resting_for()):
                is_left = watcher.consumer == self.consumer or rested > _RESTING_SECONDS
                if is_left and watcher.is_idle():
                    other.yield_to_another()
                    return 0
                if is_left or waited < rested:
                    return 0.005
            # A break out of astream_events cancels its run only when the event loop gets to it.
            if watcher and watcher.is_streamed_async and waited < _CLOSING_SECONDS:
                self.doubted = other
                return 0.005
            if other.ending and other is self.doubted:
                return 0.002
        if self.session.on_busy != "wait":
            raise self._busy("is busy with another run. Nothing was run or saved")
        self.counter = thread.counter if self.counter is None else self.counter
        return min(0.005 + waited / 10, 0.25)

    def check_way_was_given(self) -> None:
        """A run that ended by itself during that moment had the thread, like any other."""
        is_refused = self.resumes or self.session.on_busy != "wait"
        if self.doubted and is_refused and not (self.doubted.was_left or self.doubted.taken_over):
            raise self._busy("was busy with another run. Nothing was run or saved")

    def check_unmoved(self, thread: ThreadRow) -> None:
        """A resume that has waited would answer the next question, and not the one it saw."""
        if self.counter is not None and self.counter != thread.counter:
            raise self._busy("moved on while this resume waited for it. Nothing was run or saved")

    def _busy(self, what: str) -> ThreadBusyError:
        thread_id = self.session.thread_id
        return ThreadBusyError(
            f"Thread {quoted(thread_id)} {what}. Read its state again before you retry; "
            'with on_busy="wait", new input queues.',
            thread_id,
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_sessions.clear)
    os.register_at_fork(after_in_child=_claims.clear)
