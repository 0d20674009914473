"""Who holds a thread, whether they are still alive, and the heartbeat that says so."""

from __future__ import annotations

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from uuid import UUID

from ..errors import ValidatedSaverError
from ..storage import threads
from ..storage.store import Store
from ..storage.threads import ThreadRow

logger = logging.getLogger("langgraph_validated_saver")


class Lease:
    """This process's claim on a thread. It counts as held from the moment that it is made."""

    def __init__(self, store: Store, tk: bytes, seconds: float, is_active: Callable[[], bool]):
        self.store, self.tk, self.seconds, self.is_active = store, tk, seconds, is_active
        self.token = threads.new_token()
        self.renewed = time.monotonic()

    def take(self, thread: ThreadRow, now: int) -> None:
        thread.token, thread.owner = self.token, this_process(os.getpid())
        thread.expires_at = now + int(self.seconds * 1e6)
        self.renewed = time.monotonic()
        _heart.add(self)

    def drop(self) -> None:
        _heart.leases.pop(self.token, None)


def is_held(thread: ThreadRow, now: int) -> bool:
    if thread.owner is None or (thread.expires_at or 0) <= now:
        return False
    if thread.owner == this_process(os.getpid()):
        return thread.token in _heart.leases
    return not _has_died(thread.owner)


@cache
def this_process(pid: int) -> str:
    """Its place, pid and start. A pid names one process only in one boot and one PID namespace."""
    try:
        if sys.platform == "darwin":  # No namespaces, and no cheap way to read a start time.
            command = ["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"]
            return f"{UUID(subprocess.check_output(command, text=True).strip()).hex} {pid} 0"
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot[:18]}/{os.stat('/proc/self/ns/pid').st_ino} {pid} {_started(pid)}"
    except (OSError, ValueError, subprocess.SubprocessError):
        return f"{threads.new_token():x} {pid} 0"  # No place that another process could share.


def _started(pid: int) -> str | None:
    """When the process began, or None if it has ended and only waits to be reaped."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return None if fields[0] in (b"Z", b"X") else fields[19].decode()


def _has_died(owner: str) -> bool:
    place, pid, started = owner.split(" ")
    if place != this_process(os.getpid()).split(" ")[0]:
        return False
    try:
        return _started(int(pid)) != started
    except OSError:
        # /proc may be missing, or hide other users' processes, which a signal of 0 still finds.
        with suppress(PermissionError):
            try:
                os.kill(int(pid), 0)
            except ProcessLookupError:
                return True
        return False


class _Heart:
    """Renews leases from a thread of its own, so that a blocked event loop does not lose them."""

    def __init__(self) -> None:
        self.leases: dict[int, Lease] = {}
        self._changed = threading.Condition()
        self._pause: float | None = None

    def add(self, lease: Lease) -> None:
        self.leases[lease.token] = lease
        with self._changed:
            if self._pause is None:
                self._pause = lease.seconds / 6
                with suppress(RuntimeError):  # The interpreter is exiting.
                    threading.Thread(
                        target=self._beat, name="validated-saver-lease", daemon=True
                    ).start()
            elif lease.seconds / 6 < self._pause:
                self._pause = lease.seconds / 6
                self._changed.notify()

    def _beat(self) -> None:
        while True:
            with self._changed:
                self._changed.wait(self._pause)
                if not self.leases:
                    self._pause = None
                    return
            self._renew_due()

    def _renew_due(self) -> None:
        now = time.monotonic()
        due: dict[int, list[Lease]] = {}
        for lease in list(self.leases.values()):
            if now - lease.renewed > lease.seconds / 4 and lease.is_active():
                lease.renewed = now
                due.setdefault(id(lease.store.backend), []).append(lease)
        for leases in due.values():
            # A thread for each database, so that one that hangs does not hold up the others.
            with suppress(RuntimeError):
                threading.Thread(target=_renew, args=(leases,), daemon=True).start()


def _renew(leases: list[Lease]) -> None:
    held = [(lease.tk, lease.token, int(lease.seconds * 1e6)) for lease in leases]
    try:
        leases[0].store.backend.transact("lease", lambda tx: threads.renew(tx, held))
    except ValidatedSaverError as error:
        logger.warning("A lease could not be renewed: %s", error)


_heart = _Heart()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Heart.__init__(_heart))
