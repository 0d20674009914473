"""Connections to SQLite: one that writes, and a few that read beside it."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from secrets import token_hex

from ...errors import StorageError
from ..address import DEFAULT_LOCK_SECONDS, SqliteAddress
from ..backend import Mode, T, Transaction
from ..versioning import VersionedBackend
from ..workers import SerialWorkers, Workers
from .file import SqliteFile, creating, refusal, require_recent_sqlite
from .transaction import transact

_IDLE_READERS = 4
# How long a deletion waits for readers that keep its rows in the log. Then it returns, and a
# background thread goes on trying.
ERASE_WAIT_SECONDS = 3.0
_ERASE_PAUSE_SECONDS = 0.2


class SqliteBackend(VersionedBackend):
    """A SQLite file or, with no address, a database in memory, perhaps the user's `connection`.

    A database in memory has one connection, on which reads and writes take turns.
    """

    def __init__(
        self, address: SqliteAddress | None, connection: sqlite3.Connection | None = None
    ) -> None:
        self._file: SqliteFile | None = None
        if address is not None:
            self._file = SqliteFile(address)
            super().__init__(self._file.path)
        elif connection is not None:
            super().__init__(f":memory:{id(connection)}")
        else:
            super().__init__(f":memory:{token_hex(8)}")

        self.writers: Workers = SerialWorkers("write")
        # This lock guards the writer and the three attributes after it.
        self._write_lock = threading.RLock()
        self._writer = connection
        self._writer_is_set_up = False
        self._synchronous = ""
        self._erasing: threading.Thread | None = None

        self._readers_changed = threading.Condition()
        self._idle_readers: list[sqlite3.Connection] = []
        self._active_readers = 0
        self._file_is_prepared = False
        _backends.add(self)

    def __del__(self) -> None:
        if hasattr(self, "_file_is_prepared"):  # Unless __init__ failed.
            self._close_connections()

    def _transact(self, mode: Mode, work: Callable[[Transaction], T]) -> T:
        try:
            if mode == "read" and self._file:
                return self._read(self._file, work)
            with self._write_lock:
                if mode == "read":
                    return transact(self._open_writer(), "BEGIN", work)
                return self._write(mode, work)
        except sqlite3.Error as error:
            # An extended code, such as SQLITE_IOERR_WRITE, begins with its primary one.
            code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
            raise refusal(self.location, code, f" (SQLite: {error})") from error

    def _read(self, file: SqliteFile, work: Callable[[Transaction], T]) -> T:
        with self._readers_changed:
            self._prepare(file)
            self._active_readers += 1
            connection = self._idle_readers.pop() if self._idle_readers else None
        try:
            connection = connection or file.connect()
            return transact(connection, "BEGIN", work)
        finally:
            with self._readers_changed:
                # A connection to an "immutable" file would never see what its owner writes next.
                if connection and (file.read_only or len(self._idle_readers) >= _IDLE_READERS):
                    connection.close()
                elif connection:
                    self._idle_readers.append(connection)
                self._active_readers -= 1
                self._readers_changed.notify_all()

    def _write(self, mode: Mode, work: Callable[[Transaction], T]) -> T:
        connection = self._open_writer()
        synchronous = "NORMAL" if mode == "lease" else "FULL"
        if self._file and synchronous != self._synchronous:
            connection.execute(f"PRAGMA synchronous = {synchronous}")
            self._synchronous = synchronous
        result = transact(connection, "BEGIN IMMEDIATE", work)
        if self._file and self._file.has_long_log():
            with suppress(sqlite3.Error):  # The commit stands, and the next one tries again.
                self._file.shorten_log(connection)
        return result

    def _prepare(self, file: SqliteFile) -> None:
        if not self._file_is_prepared:
            require_recent_sqlite()
            file.prepare()
            self._file_is_prepared = True

    def _open_writer(self) -> sqlite3.Connection:
        if self._writer and self._writer_is_set_up:
            return self._writer
        if self._file:
            self._prepare(self._file)
            if self._file.read_only:
                raise refusal(self.location, "SQLITE_READONLY")
            self._writer = self._writer or self._file.connect()
            self._file.set_up_writer(self._writer)
        elif self._writer:
            self._writer.commit()
        else:
            require_recent_sqlite()
            self._writer = sqlite3.connect(
                ":memory:", isolation_level=None, check_same_thread=False
            )
        self._writer.execute("PRAGMA secure_delete = ON")
        self._writer_is_set_up = True
        return self._writer

    def reclaim(self, thorough: bool = False) -> None:
        """Shrink the file, and leave no copy of deleted rows in the log."""
        with self._write_lock, suppress(sqlite3.Error):  # The rows are gone either way.
            self._open_writer().executescript("PRAGMA incremental_vacuum")
            if self._erasing:
                return
        deadline = time.monotonic() + ERASE_WAIT_SECONDS
        while not self._try_to_erase():
            if time.monotonic() > deadline:
                self._erase_in_background()
                return
            time.sleep(_ERASE_PAUSE_SECONDS)

    def _try_to_erase(self) -> bool:
        """Whether there is no need to try again."""
        with self._write_lock:
            if not self._file or not self._file.log_bytes():
                return True
            try:
                return self._file.empty_log(self._open_writer())
            except (sqlite3.Error, StorageError) as error:
                return "BUSY" not in getattr(error, "sqlite_errorname", "")

    def _erase_in_background(self) -> None:
        def keep_trying() -> None:
            while True:
                time.sleep(_ERASE_PAUSE_SECONDS)
                with self._write_lock:
                    if self._try_to_erase():
                        self._erasing = None
                        return

        with self._write_lock:
            self._erasing = threading.Thread(
                target=keep_trying, name="validated-saver-erase", daemon=True
            )
            self._erasing.start()

    def close(self) -> None:
        self.pause()
        self.resume()

    def pause(self) -> None:
        """Close the file, and keep it closed until `resume`."""
        self._write_lock.acquire()
        self._readers_changed.acquire()
        self._readers_changed.wait_for(lambda: not self._active_readers, DEFAULT_LOCK_SECONDS)
        self._close_connections()

    def resume(self, in_child: bool = False) -> None:
        """End a `pause`. The child of a fork has none of its parent's threads."""
        if in_child:
            self._erasing = None
        self._readers_changed.release()
        self._write_lock.release()

    def _close_connections(self) -> None:
        if not self._file:  # Closing a database in memory would lose it.
            return
        while self._idle_readers:
            self._idle_readers.pop().close()
        if self._writer:
            self._writer.close()
        self._writer = None
        self._synchronous = ""
        self._writer_is_set_up = False
        self._file_is_prepared = False
        self._forget_version()


# A connection that crosses a fork loses rows, so every file is closed around one.
_backends: weakref.WeakSet[SqliteBackend] = weakref.WeakSet()
_paused: list[SqliteBackend] = []
_forking = threading.Lock()


def _before_fork() -> None:
    _forking.acquire()
    for backend in list(_backends):
        backend.pause()
        _paused.append(backend)
    creating.acquire()


def _after_fork(in_child: bool) -> None:
    creating.release()
    while _paused:
        _paused.pop().resume(in_child)
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
