"""The sealed process. It imports the app, seals itself, and replays one job after another.

Jobs come as pickles from the process that started it. Replies go back as JSON, so that nothing
which the app does here can run there.
"""

from __future__ import annotations

import importlib
import json
import logging
import os
import pickle
import platform
import sys
import tempfile
import threading
import traceback
from dataclasses import astuple
from multiprocessing.connection import Connection
from typing import Any

from .._langgraph.steering import with_classes_of
from ..capture.ownership import is_library_file
from ..errors import UsageError
from ..runs.checkpointer import Checkpointer
from ..runs.trace import hooks
from ..storage.codec import Codec
from ..validation.in_advance import as_a_run_gets_it
from ..validation.snapshots import Current
from .jobs import ContextToMake, Finding, Problem, ReplayJob
from .loose_ends import LooseEnds
from .reasons import brief
from .replay import Replay
from .seal import seal

# What each audit event is an attempt to do. The seal would stop it too, but by ending the process.
_ATTEMPTS = {
    **dict.fromkeys(["socket.connect", "socket.sendto", "socket.sendmsg"], "reach the network"),
    **dict.fromkeys(["socket.getaddrinfo", "socket.gethostbyname"], "reach the network"),
    **dict.fromkeys(["subprocess.Popen", "os.system", "os.posix_spawn"], "start a process"),
    **dict.fromkeys(["os.fork", "os.exec"], "start a process"),
    **dict.fromkeys(["os.mkdir", "os.remove", "os.rename", "os.rmdir"], "change a folder"),
    "open": "write a file",
    "sqlite3.connect": "open a database",
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT


class _Worker:
    """Replays jobs on one graph."""

    def __init__(self, current: Current) -> None:
        graph = self._graph = current.graph
        self._captures = current.captures
        self._codec = Codec(with_classes_of(graph, graph.checkpointer).serde)
        self._loose_ends = LooseEnds()
        self._replay: Replay | None = None
        # A library whose import, inside a node, has tried to reach outside.
        self.library_to_import: str | None = None

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """End the replay at an attempt that Python announces, and so save a new import."""
        replay = self._replay
        if event not in _ATTEMPTS or replay is None:
            return
        if event == "open" and not (isinstance(arguments[2], int) and arguments[2] & _WRITING):
            return
        if event == "sqlite3.connect" and arguments[0] == ":memory:":
            return
        self.library_to_import = self.library_to_import or _library_being_imported()
        if event == "open":
            replay.attempted(f"write the file {brief(arguments[0])}")
        replay.attempted(_ATTEMPTS[event])

    def finding(self, payload: bytes) -> Finding:
        """Replay one job."""
        try:
            job = pickle.loads(payload)
        except Exception as error:  # A class of the app's may raise anything.
            reason = f"its state cannot be passed to the sealed process: {brief(error)}"
            return Finding(problem=Problem("unknown", "", reason))
        replay = self._replay = Replay(self._captures, self._codec, job)
        try:
            if isinstance(job.context, ContextToMake):
                self._make_context(job, replay)
            if not replay.problem:
                replay.run()
            left = self._loose_ends.follow_up()
        finally:
            self._replay = None
        if left:
            replay.spoil(left)
        return replay.finding

    def _make_context(self, job: ReplayJob, replay: Replay) -> None:
        (function, key), configurable = job.context, job.config["configurable"]
        try:
            job.context = as_a_run_gets_it(self._graph, function(configurable["thread_id"]))
            if _captured(self._graph, job.context, configurable).source.ambient != key:
                replay.spoil("the context's function gave other values when it was called again")
        except BaseException as error:  # The app's function may raise anything.
            replay.spoil(f"the context's function raised {brief(error)}")


def _library_being_imported() -> str | None:
    """Some run a command when they are imported, as trio does to find a shared library."""
    found = None
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "<module>" and frame.f_back:
            if not is_library_file(frame.f_code.co_filename):
                break
            found = frame.f_globals.get("__name__")
    return found


def _captured(graph: Any, context: Any = None, configurable: Any = None) -> Current:
    """The graph's captures, by which the prover knows that it has imported the same code."""
    saver = getattr(graph, "checkpointer", None)
    if not isinstance(saver, Checkpointer):
        raise UsageError("load= must return a graph that is compiled with a ValidatedSaver")
    return saver._settings.checker.current(saver._store, graph, context, configurable)


def _prepare(current: Current) -> _Worker:
    # These would write a file or start a process, and are no part of any result.
    logging.disable(logging.CRITICAL)
    sys.dont_write_bytecode = True
    platform.platform()
    tempfile.gettempdir()
    worker = _Worker(current)
    sys.addaudithook(worker.audit)
    return worker


def main(descriptor: int) -> None:
    """Serve the process at the other end of this socket, until it closes that."""
    connection = Connection(descriptor)
    try:
        sys.path[:], load, libraries = connection.recv()
        hooks.install()
        current = _captured(pickle.loads(load)())
        for name in libraries:
            importlib.import_module(name)
        worker = _prepare(current)
        unsealed, connection = connection, Connection(seal([descriptor])[0])
        unsealed.close()
    except BaseException as error:
        connection.send_bytes(json.dumps({"error": str(error) or repr(error)}).encode())
        return
    connection.send_bytes(json.dumps({"captured": current.snapshot.encode().decode()}).encode())
    while True:
        try:
            payload = connection.recv_bytes()
        except EOFError:
            return
        threads = set(threading.enumerate())
        same, problem, files = worker.finding(payload)
        # A thread that a failed replay has started or ended would change the next one.
        is_spent = problem is not None and set(threading.enumerate()) != threads
        reply = {
            "same": sorted(same),
            "problem": problem,
            "files": [[node, *astuple(file)] for node, file in files],
            "is_spent": is_spent,
            "library": worker.library_to_import,
        }
        connection.send_bytes(json.dumps(reply).encode())
