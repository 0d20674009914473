"""The saver's own connections.

psycopg's pool connects in the background, with pauses that double. That hides a wrong password
behind a timeout, and leaves it down long after the server is back. Here the thread that needs a
connection makes it.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import psycopg
from psycopg import pq
from psycopg.pq.abc import PGconn

POOL_SIZE = 10
WAIT_SECONDS = 30
# A firewall may have forgotten a connection that was idle for longer.
_MAX_IDLE_SECONDS = 600

# Sync or async. Only its libpq connection is used.
Connection = psycopg.BaseConnection[Any]


class PoolBusy(psycopg.Error):
    """No connection became free in time."""

    def __init__(self) -> None:
        super().__init__(f"every connection stayed in use for {WAIT_SECONDS} s")


class _Idle(NamedTuple):
    """A connection that is not in use, and when it last was."""

    connection: Connection
    since: float


class Pool:
    """Up to `POOL_SIZE` connections, lent in the order in which they were asked for.

    One of them is kept for leases, so that long reads or writes cannot cost a worker its threads.
    """

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._idle: deque[_Idle] = deque()
        self._free_places = POOL_SIZE - 1
        self._place_for_leases = threading.Lock()
        self._waiting: deque[threading.Event] = deque()
        # Counts the calls of `close`, after which a connection that was lent is not taken back.
        self._generation = 0
        weakref.finalize(self, _close_all, self._idle, self._pid)

    @contextmanager
    def borrow(self, connect: Callable[[], Connection], for_lease: bool) -> Iterator[PGconn]:
        """An idle connection, or a new one from `connect`. It is kept if it ends up idle."""
        has_own_place = for_lease and self._place_for_leases.acquire(blocking=False)
        if not has_own_place:
            self._take_place()
        try:
            generation = self._generation
            connection = self._take_idle() or connect()
            try:
                yield connection.pgconn
            finally:
                self._put_back(connection, generation)
        finally:
            if has_own_place:
                self._place_for_leases.release()
            else:
                self._give_up_place()

    def close(self) -> None:
        """Close the connections, each once it is idle. The pool can be used again."""
        with self._lock:
            self._generation += 1
            _close_all(self._idle, self._pid)

    def _take_place(self) -> None:
        with self._lock:
            if self._free_places:
                self._free_places -= 1
                return
            turn = threading.Event()
            self._waiting.append(turn)
        try:
            if not turn.wait(WAIT_SECONDS):
                raise PoolBusy
        except BaseException:
            with self._lock:
                if not turn.is_set():
                    self._waiting.remove(turn)
            if turn.is_set():
                self._give_up_place()
            raise

    def _give_up_place(self) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().set()
            else:
                self._free_places += 1

    def _take_idle(self) -> Connection | None:
        """The one that was used last, so that those which are not needed grow old and close."""
        with self._lock:
            while self._idle and time.monotonic() - self._idle[0].since > _MAX_IDLE_SECONDS:
                self._idle.popleft().connection.pgconn.finish()
            return self._idle.pop().connection if self._idle else None

    def _put_back(self, connection: Connection, generation: int) -> None:
        is_idle = connection.pgconn.transaction_status == pq.TransactionStatus.IDLE
        with self._lock:
            if is_idle and generation == self._generation:
                self._idle.append(_Idle(connection, time.monotonic()))
            else:
                connection.pgconn.finish()


# In a forked child, closing a connection of the parent's would end the parent's session.
_inherited: list[_Idle] = []


def _close_all(idle: deque[_Idle], owner_pid: int) -> None:
    while idle:
        if os.getpid() == owner_pid:
            idle.pop().connection.pgconn.finish()
        else:
            _inherited.append(idle.pop())
