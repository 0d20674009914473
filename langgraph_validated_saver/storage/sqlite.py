"""Connections to SQLite: one that writes, and a few that read beside it."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from secrets import token_hex

from ..errors import StorageError
from . import schema
from .backend import Mode, T, Transaction
from .sqlite_transaction import transact

LOCK_TIMEOUT_SECONDS = 60
_IDLE_READERS = 4
_SMALLEST_FILE = 512
# A short log is soon written over, which syncs faster than growing it.
_LOG_PAGES = 400
_LOG_BYTES_KEPT = 4 * 2**20
_REMEDIES = {
    "SQLITE_NOTADB": "is not a SQLite database. Check the path; the file was not changed",
    "SQLITE_READONLY": "is read-only. Give this user write access to the file and its folder",
    "SQLITE_CANTOPEN": "cannot be opened. Check that its folder exists and may be written",
    "SQLITE_FULL": "cannot grow: the disk is full. Free some space and resume the thread",
    "SQLITE_IOERR": "cannot be read or written. Check the disk and its free space, then resume",
    "SQLITE_BUSY": "stayed locked by another connection. Commit or end its transaction and retry",
    "SQLITE_CORRUPT": "is damaged. Restore it from a backup",
}


class SqliteBackend:
    """`path` is None for a database in memory, which may be the user's own `connection`."""

    def __init__(self, path: str | None, connection: sqlite3.Connection | None = None) -> None:
        self._path = path and os.path.realpath(path)
        self.location = self._path or f":memory:{id(connection) if connection else token_hex(8)}"
        self._writer = connection
        self._ready = self._read_only = False
        self._synchronous = ""
        self._write_lock = threading.RLock()
        self._readers: list[sqlite3.Connection] = []
        self._lent: set[sqlite3.Connection] = set()
        self._reading = 0
        self._readers_changed = threading.Condition()
        self._gate = schema.SchemaGate(self.location)
        _backends.add(self)

    def transact(self, mode: Mode, work: Callable[[Transaction], T]) -> T:
        return self._gate.transact(self._transact, mode, work)

    def _transact(self, mode: Mode, work: Callable[[Transaction], T]) -> T:
        with self._explaining():
            if mode == "read" and self._path:
                if not self._ready:
                    self._open_for_reading()
                return self._read(work)
            with self._write_lock:
                connection = self._open()
                if mode == "read":
                    return transact(connection, "BEGIN", work)
                if self._read_only:
                    raise self._refusal("SQLITE_READONLY")
                wanted = "NORMAL" if mode == "lease" else "FULL"
                if self._path and wanted != self._synchronous:
                    connection.execute(f"PRAGMA synchronous = {wanted}")
                    self._synchronous = wanted
                return transact(connection, "BEGIN IMMEDIATE", work)

    @property
    def has_readers(self) -> bool:
        """Whether this is a file that is set up, so that any connection can read it."""
        return bool(self._path) and self._ready and self._gate._is_current

    def lend(self) -> sqlite3.Connection:
        """A new connection for `read_with`. The borrower hands it to `take_back`."""
        with self._explaining(), self._readers_changed:
            self._lent.add(connection := self._connect())
            return connection

    def take_back(self, connection: sqlite3.Connection) -> None:
        with self._readers_changed:
            self._lent.discard(connection)
            connection.close()

    def read_with(self, lent: sqlite3.Connection, work: Callable[[Transaction], T]) -> T:
        with self._explaining(), self._reader():
            if lent in self._lent:
                return transact(lent, "BEGIN", work)
        return self.transact("read", work)  # A fork or a close took the connection meanwhile.

    def reclaim(self, thorough: bool = False) -> None:
        with self._explaining(), self._write_lock, suppress(sqlite3.OperationalError):
            connection = self._open()
            connection.executescript("PRAGMA incremental_vacuum")
            # Emptying the log waits for readers and blocks writers meanwhile, so give up soon.
            connection.execute("PRAGMA busy_timeout = 200")
            try:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                connection.execute(f"PRAGMA busy_timeout = {LOCK_TIMEOUT_SECONDS * 1000}")

    def close(self) -> None:
        self.pause()
        self.resume()

    def pause(self) -> None:
        """Close the file and keep it closed. A connection that crosses a fork loses rows."""
        self._write_lock.acquire()
        self._readers_changed.acquire()
        self._readers_changed.wait_for(lambda: not self._reading, LOCK_TIMEOUT_SECONDS)
        if self._path:
            for idle in (self._readers, self._lent):
                while idle:
                    idle.pop().close()
            if self._writer:
                self._writer.close()
            self._writer, self._ready, self._synchronous = None, False, ""

    def resume(self) -> None:
        self._readers_changed.release()
        self._write_lock.release()

    def __del__(self) -> None:
        if self._path:
            for connection in filter(None, (*self._readers, self._writer)):
                connection.close()

    def _refusal(self, code: str, detail: str = "") -> StorageError:
        return StorageError(f"{self.location} {_REMEDIES.get(code, 'could not be used')}.{detail}")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
            raise self._refusal(code, f" (SQLite: {error})") from error

    @contextmanager
    def _reader(self) -> Iterator[None]:
        """Holds off `pause`."""
        with self._readers_changed:
            self._reading += 1
        try:
            yield
        finally:
            with self._readers_changed:
                self._reading -= 1
                self._readers_changed.notify_all()

    def _read(self, work: Callable[[Transaction], T]) -> T:
        with self._reader():
            try:
                connection = self._readers.pop()
            except IndexError:
                connection = self._connect()
            try:
                return transact(connection, "BEGIN", work)
            finally:
                # A connection to an "immutable" file would never see what its owner writes next.
                if len(self._readers) < _IDLE_READERS and not self._read_only:
                    self._readers.append(connection)
                else:
                    connection.close()

    def _connect(self) -> sqlite3.Connection:
        name = Path(self._path).as_uri() if self._path else ":memory:"
        if self._read_only:
            # Without a log there is no writer, and "immutable" leaves no files beside ours.
            name += "?mode=ro" if os.path.exists(f"{self._path}-wal") else "?immutable=1"
        return sqlite3.connect(
            name,
            timeout=LOCK_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )

    def _open(self) -> sqlite3.Connection:
        if self._writer and self._ready:
            return self._writer
        if self._path and os.path.isfile(self._path):
            status = os.stat(self._path)
            if 0 < status.st_size < _SMALLEST_FILE:  # SQLite would take one byte for an empty file.
                raise self._refusal("SQLITE_NOTADB")
            self._read_only = not (os.access(self._path, os.W_OK) and status.st_mode & 0o222)
        connection = self._writer or self._connect()
        try:
            self._set_up(connection)
        except BaseException:
            if connection is not self._writer:
                connection.close()
            raise
        self._writer, self._ready = connection, True
        return connection

    def _open_for_reading(self) -> None:
        """The connection that sets up goes on to read, so that a mere reader opens only one."""
        with self._write_lock:
            if not self._ready:
                self._readers.append(self._open())
                self._writer = None

    def _set_up(self, connection: sqlite3.Connection) -> None:
        if connection.in_transaction:
            connection.commit()
        current = transact(connection, "BEGIN", lambda tx: schema.stored_version(tx, self.location))
        if self._read_only:
            if not current:
                raise self._refusal("SQLITE_READONLY")
            return
        connection.execute("PRAGMA secure_delete = ON")
        if self._path:
            _use_write_ahead_log(connection, new=not current)
            connection.execute(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}").fetchall()
            connection.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES_KEPT}").fetchall()
        if not current:
            transact(connection, "BEGIN IMMEDIATE", lambda tx: schema.migrate(tx, self.location))


def _use_write_ahead_log(connection: sqlite3.Connection, new: bool) -> None:
    # Changing the journal mode does not wait for a lock as other statements do.
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while True:
        try:
            if new:  # These two take effect only in an empty file.
                connection.execute("PRAGMA page_size = 2048")
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            with closing(connection.execute("PRAGMA journal_mode = WAL")):
                return
        except sqlite3.OperationalError as error:
            if "BUSY" not in error.sqlite_errorname or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


_backends: weakref.WeakSet[SqliteBackend] = weakref.WeakSet()
_paused: list[SqliteBackend] = []
_forking = threading.Lock()


def _before_fork() -> None:
    _forking.acquire()
    for backend in list(_backends):
        backend.pause()
        _paused.append(backend)


def _after_fork() -> None:
    while _paused:
        _paused.pop().resume()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
