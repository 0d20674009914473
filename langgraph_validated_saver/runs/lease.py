"""Leases: which process holds a thread, whether it is alive, and the heartbeat that says so."""

from __future__ import annotations

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from uuid import UUID

import psutil

from ..errors import ValidatedSaverError
from ..storage import threads
from ..storage.store import Store
from ..storage.threads import ThreadRow

logger = logging.getLogger("langgraph_validated_saver")

# A lease is renewed when this share of its term has passed, and is looked at more often.
_RENEW_AFTER = 1 / 4
_LOOK_EVERY = 1 / 6


class Lease:
    """This process's claim on a thread, for `seconds` at a time by the database's clock.

    The heartbeat renews it for as long as `is_wanted` returns true.
    """

    def __init__(
        self, store: Store, tk: bytes, seconds: float, is_wanted: Callable[[], bool]
    ) -> None:
        self.store = store
        self.tk = tk
        self.seconds = seconds
        self.is_wanted = is_wanted
        # Each commit checks it, so a run that has lost its lease cannot write.
        self.token = threads.new_token()
        self.renewed_at = time.monotonic()

    @property
    def microseconds(self) -> int:
        return int(self.seconds * 1e6)

    def take(self, thread: ThreadRow, now: int) -> None:
        """Put the lease in the thread's locked row. The caller saves the row."""
        thread.token = self.token
        thread.owner = this_process(os.getpid())
        self.extend(thread, now)
        _heartbeat.add(self)

    def extend(self, thread: ThreadRow, now: int) -> None:
        """Begin a new term in the thread's locked row, if the lease is still there."""
        if thread.token == self.token and thread.owner is not None:
            thread.expires_at = now + self.microseconds
            self.renewed_at = time.monotonic()

    def drop(self) -> None:
        """Stop renewing the lease. To this process the thread is free at once."""
        _heartbeat.leases.pop(self.token, None)


def is_held(thread: ThreadRow, now: int) -> bool:
    """Whether the thread's lease has not run out, and its process is not known to have died."""
    if thread.owner is None or thread.expires_at is None or thread.expires_at <= now:
        return False
    if thread.owner == this_process(os.getpid()):
        return thread.token in _heartbeat.leases
    return not _has_died(thread.owner)


@cache
def this_process(pid: int) -> str:
    """Return a process's name as a lease's owner: its host, its pid and when it started."""
    try:
        return f"{_host()} {pid} {_started(pid)}"
    except (OSError, ValueError, subprocess.SubprocessError, psutil.Error):
        return f"{threads.new_token():x} {pid} 0"  # A host that no other process shares.


def _host() -> str:
    """Name the place within which a pid means one process: one boot and one PID namespace."""
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"]
        return UUID(subprocess.check_output(command, text=True).strip()).hex
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot[:18]}/{os.stat('/proc/self/ns/pid').st_ino}"


def _started(pid: int) -> str:
    """Tell a process from a later one with its pid, where that needs no clock that may step."""
    if sys.platform != "linux":
        return "0"
    since_boot = psutil.Process(pid).create_time() - psutil.boot_time()
    return str(round(since_boot * 100))


def _has_died(owner: str) -> bool:
    host, pid, started = owner.split(" ")
    if host != this_process(os.getpid()).split(" ")[0]:
        return False
    try:
        is_zombie = psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
        return is_zombie or _started(int(pid)) != started
    except psutil.Error:
        # The system may hide other users' processes, which a signal of 0 still finds.
        return not _takes_signals(int(pid))


def _takes_signals(pid: int) -> bool:
    try:
        with suppress(PermissionError):
            os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


class _Heartbeat:
    """Renews leases from a thread of its own, so that a blocked event loop does not lose them."""

    def __init__(self) -> None:
        self.leases: dict[int, Lease] = {}
        self._changed = threading.Condition()
        # None while its thread is not running.
        self._interval: float | None = None

    def add(self, lease: Lease) -> None:
        self.leases[lease.token] = lease
        interval = lease.seconds * _LOOK_EVERY
        with self._changed:
            if self._interval is None:
                self._interval = interval
                _in_background(self._beat)
            elif interval < self._interval:
                self._interval = interval
                self._changed.notify()

    def _beat(self) -> None:
        while True:
            with self._changed:
                self._changed.wait(self._interval)
                if not self.leases:
                    self._interval = None
                    return
            self._renew_due()

    def _renew_due(self) -> None:
        now = time.monotonic()
        due: dict[int, list[Lease]] = {}
        for lease in list(self.leases.values()):
            if now - lease.renewed_at > lease.seconds * _RENEW_AFTER and lease.is_wanted():
                due.setdefault(id(lease.store.backend), []).append(lease)
        for leases in due.values():
            # A thread for each database, so that one that hangs does not hold up the others.
            _in_background(partial(_renew, leases, now))


def _renew(leases: list[Lease], now: float) -> None:
    """Renew the leases of one database. One whose row is locked is due again at the next beat."""
    held = [(lease.tk, lease.token, lease.microseconds) for lease in leases]
    try:
        tokens = leases[0].store.backend.transact("lease", lambda tx: threads.renew(tx, held))
    except ValidatedSaverError as error:
        logger.warning("A lease could not be renewed: %s", error)
        return
    for lease in leases:
        if lease.token in tokens:
            lease.renewed_at = now


def _in_background(work: Callable[[], None]) -> None:
    with suppress(RuntimeError):  # The interpreter is exiting.
        threading.Thread(target=work, name="validated-saver-lease", daemon=True).start()


_heartbeat = _Heartbeat()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Heartbeat.__init__(_heartbeat))
