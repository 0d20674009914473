"""Starting the sealed process, handing it jobs, and ending it when it hangs or grows."""

from __future__ import annotations

import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import psutil

from ..errors import UsageError
from ..validation.differences import Comparison
from ..validation.files import FileText
from ..validation.snapshots import Snapshot, shown
from .jobs import Finding, Problem, ReplayJob
from .reasons import brief
from .seal import why_no_seal

_POLL_SECONDS = 0.02
_IMPORT_SECONDS = 600
# `_exit`, because the app's exit handlers and threads have no business running under the seal.
_PROGRAM = (
    f"import os, sys; sys.path.insert(0, sys.argv[2]); from {__package__}.worker import main; "
    "sys.path.pop(0); main(int(sys.argv.pop(1))); os._exit(0)"
)
_PACKAGE_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


@dataclass(frozen=True)
class Limits:
    """What one replay may take: its seconds, and the MiB by which the process may grow."""

    seconds: float
    mebibytes: float

    def __post_init__(self) -> None:
        for name, value in (("timeout", self.seconds), ("memory", self.mebibytes)):
            if not isinstance(value, int | float) or not value > 0:
                raise UsageError(f"{name} cannot be {value!r}. Give a number above 0.")


class _Lost(Exception):
    """The process has died, or has been ended. The message says why."""


class SealedProcess:
    """A fresh process that has imported the app. It is started, and started again, on demand.

    Args:
        load: Imports the app and returns its graph. It is pickled, and called in that process.
        limits: Of each job.
    """

    def __init__(self, load: Callable[[], Any], limits: Limits) -> None:
        reason = why_no_seal()
        if reason:
            raise UsageError(f"Nothing can be proven here: {reason}.")
        try:
            self._load = pickle.dumps(load)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise UsageError(
                f"load= cannot be passed to another process ({error}). Give a function that is "
                "defined at the top of a module."
            ) from None
        self._limits = limits
        self._running: tuple[psutil.Popen, Connection] | None = None
        self._most_bytes = 0.0
        # What nodes import late, and cannot be imported under the seal.
        self._libraries: list[str] = []
        # The captures of the graph that the running process has imported.
        self._imported = Snapshot({})

    def replay(self, job: ReplayJob, release: Snapshot) -> Finding:
        """Run a job. Whatever goes wrong in it costs only its own finding.

        Args:
            job: The job.
            release: The captures of the graph for which the proof is meant.

        Raises:
            UsageError: The app cannot be imported, or the process cannot be sealed.
        """
        try:
            payload = pickle.dumps(job)
        except Exception as error:  # A class of the app's may raise anything.
            reason = f"its state cannot be passed to the sealed process: {brief(error)}"
            return Finding(problem=Problem("unknown", job.node, reason))
        if self._running is None or self._running[0].poll() is not None:
            self._start()
        mismatch = _mismatch(job, release, self._imported)
        if mismatch:
            reason = f"a second import of the app gave another {mismatch}"
            return Finding(problem=Problem("unknown", job.node, reason))
        try:
            reply = self._ask(payload, self._limits.seconds, self._most_bytes)
        except _Lost as lost:
            self.close()
            return Finding(problem=Problem("unknown", job.node, str(lost)))
        if reply["library"] and reply["library"] not in self._libraries:
            self._libraries.append(reply["library"])
            self.close()
            return self.replay(job, release)
        if reply["is_spent"] or reply["library"]:
            self.close()
        problem = Problem(*reply["problem"]) if reply["problem"] else None
        files = frozenset((node, FileText(*fields)) for node, *fields in reply["files"])
        return Finding(frozenset(reply["same"]), problem, files)

    def close(self) -> None:
        """End the process, with those that the app's import started."""
        if self._running is None:
            return
        (process, connection), self._running = self._running, None
        connection.close()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def _start(self) -> None:
        self.close()
        ours, theirs = socket.socketpair()
        with theirs:
            process = psutil.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), _PACKAGE_ROOT],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._running = process, Connection(ours.detach())
        setup = pickle.dumps((sys.path, self._load, self._libraries))
        try:
            reply = self._ask(setup, _IMPORT_SECONDS, float("inf"))
        except _Lost as lost:
            reply = {"error": str(lost)}
        if "error" in reply:
            self.close()
            raise UsageError(f"The app could not be loaded in a sealed process: {reply['error']}.")
        self._imported = Snapshot.decode(reply["captured"].encode())
        self._most_bytes = process.memory_info().rss + self._limits.mebibytes * 2**20

    def _ask(self, payload: bytes, seconds: float, most_bytes: float) -> Any:
        """The limits are kept from outside, where a node cannot catch what enforces them."""
        assert self._running is not None
        process, connection = self._running
        deadline = time.monotonic() + seconds
        try:
            connection.send_bytes(payload)
            while not connection.poll(_POLL_SECONDS):
                if time.monotonic() > deadline:
                    raise _Lost(f"it did not end within {seconds:g} s (see --timeout)")
                if process.memory_info().rss > most_bytes:
                    raise _Lost(f"it took over {self._limits.mebibytes:g} MiB (see --memory)")
            return json.loads(connection.recv_bytes())
        except (EOFError, OSError, ValueError, psutil.Error):
            raise _Lost(_cause_of_death(process)) from None


def _mismatch(job: ReplayJob, release: Snapshot, imported: Snapshot) -> str | None:
    """What the job's nodes have in one process and not in the other, as after a late edit."""
    replayed = job.replayed_nodes
    for path, form in release.forms.items():
        if shown(path) in replayed:
            other = imported.form(path)
            if other is None:
                return f"graph, with no {shown(path)}"
            for difference in Comparison().of_forms(form, other):
                return f"{difference.kind} {difference.name}"
    return None


def _cause_of_death(process: psutil.Popen) -> str:
    try:
        code = process.wait(timeout=5)
    except psutil.TimeoutExpired:
        return "it closed the sealed process's connection"
    if code == -signal.SIGSYS:
        return "it tried to reach outside its process, and the seal stopped it"
    if code == -signal.SIGSEGV:
        return "it crashed, or touched memory that is shared with a database or a file"
    return f"it ended the process, with the code {code}"
