"""A SQLite file: creating it, connecting to it, and looking after its write-ahead log."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from ...errors import StorageError
from ..address import SqliteAddress

# Earlier releases allow only 999 parameters in a statement.
MIN_SQLITE_VERSION = (3, 32)
# SQLite would take a file of one byte for an empty database, and write over it.
_SMALLEST_DATABASE_BYTES = 512
# A short log is soon written over, which syncs faster than growing it.
_LOG_BYTES = 2**20
# How long emptying the log may hold up writers while it waits for readers.
_EMPTYING_MILLISECONDS = 20
_REMEDIES = {
    "SQLITE_NOTADB": "is not a SQLite database. Check the path; the file was not changed",
    "SQLITE_READONLY": (
        "is read-only. Give this user write access to the file and its folder, and open it "
        "without mode=ro"
    ),
    "SQLITE_CANTOPEN": "cannot be opened. Check that its folder exists and may be written",
    "SQLITE_FULL": "cannot grow: the disk is full. Free some space and resume the thread",
    "SQLITE_IOERR": "cannot be read or written. Check the disk and its free space, then resume",
    "SQLITE_BUSY": "stayed locked by another connection. Commit or end its transaction and retry",
    "SQLITE_CORRUPT": "is damaged. Restore it from a backup",
}

# Closing any descriptor of a file drops all of this process's POSIX locks on it. So no thread may
# connect to a file while another still has the descriptor that created it.
creating = threading.Lock()


def refusal(location: str, code: str, detail: str = "") -> StorageError:
    """The error for one of SQLite's primary result codes, such as "SQLITE_FULL"."""
    return StorageError(f"{location} {_REMEDIES.get(code, 'could not be used')}.{detail}")


def require_recent_sqlite() -> None:
    """Raise `StorageError` if Python's SQLite is too old."""
    if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
        needed = ".".join(map(str, MIN_SQLITE_VERSION))
        raise StorageError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and the saver needs {needed} or "
            "later. Use a newer build of Python, or PostgreSQL."
        )


def _resolved(paths: list[str]) -> list[str]:
    """Absolute paths without links. The caller may be on an event loop that forbids looking."""
    with ThreadPoolExecutor(1) as other_thread:
        return list(other_thread.map(os.path.realpath, paths))


class SqliteFile:
    """The file of an address. Its path is fixed at once, in case the working folder changes."""

    def __init__(self, address: SqliteAddress) -> None:
        self.path, self._literal_path = _resolved(
            [address.path, address.literal_path or address.path]
        )
        self._address = address
        self._log_path = f"{self.path}-wal"
        # Whether the file's permissions forbid writing.
        self._is_protected = False

    @property
    def read_only(self) -> bool:
        """Whether its address or its permissions forbid writing."""
        return self._address.read_only or self._is_protected

    def prepare(self) -> None:
        """Create the file if it is missing, closed to other users, and see how it may be used."""
        with creating:
            if not os.path.exists(self.path):
                self._create()
        if not os.path.isfile(self.path):
            raise refusal(self.path, "SQLITE_CANTOPEN")
        status = os.stat(self.path)
        if 0 < status.st_size < _SMALLEST_DATABASE_BYTES:
            raise refusal(self.path, "SQLITE_NOTADB")
        # os.access alone lets the superuser write to anything.
        self._is_protected = not (os.access(self.path, os.W_OK) and status.st_mode & 0o222)

    def _create(self) -> None:
        if self._literal_path != self.path and os.path.isfile(self._literal_path):
            raise StorageError(
                f"There is no {self.path}, but there is {self._literal_path!r}, whose name has the "
                "address's parameters or spaces in it. If your threads are there, rename it."
            )
        if self.read_only or not self._address.may_create:
            raise StorageError(
                f"There is no {self.path}, and its address's mode does not allow creating it. "
                "Check the path."
            )
        # SQLite gives its log and the log's index the mode of this file.
        with suppress(OSError):  # Another process was quicker, or `prepare` reports it.
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))

    def connect(self) -> sqlite3.Connection:
        """A connection that any thread may use, and that begins no transaction by itself."""
        if not self.read_only:
            mode = "mode=rw"
        elif self._is_protected and not os.path.exists(self._log_path):
            # With no log there is no writer, and "immutable" needs no new files beside this one.
            mode = "immutable=1"
        else:
            mode = "mode=ro"
        return sqlite3.connect(
            f"{Path(self.path).as_uri()}?{mode}",
            timeout=self._address.lock_seconds,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )

    def set_up_writer(self, connection: sqlite3.Connection) -> None:
        """Give a connection the settings that writing needs, and put the file in WAL mode."""
        # On macOS a plain fsync leaves the data in the drive's cache.
        connection.execute("PRAGMA fullfsync = ON")
        # `shorten_log` takes the place of automatic checkpoints.
        connection.execute("PRAGMA wal_autocheckpoint = 0").fetchall()
        connection.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}").fetchall()
        # Changing the journal mode does not wait for a lock as other statements do.
        deadline = time.monotonic() + self._address.lock_seconds
        while True:
            try:
                if not os.path.getsize(self.path):
                    connection.execute("PRAGMA page_size = 2048")
                    connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
                connection.execute("PRAGMA journal_mode = WAL").fetchall()
                return
            except sqlite3.OperationalError as error:
                if "BUSY" not in error.sqlite_errorname or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)

    def log_bytes(self) -> int:
        """The size of the write-ahead log, or 0 if there is none."""
        try:
            return os.path.getsize(self._log_path)
        except OSError:
            return 0

    def has_long_log(self) -> bool:
        """Whether it is time for `shorten_log`."""
        return self.log_bytes() > _LOG_BYTES

    def shorten_log(self, writer: sqlite3.Connection) -> None:
        """Copy the log into the database, so that the next write begins it anew.

        Before 3.51.3, SQLite can lose a commit that begins the log anew while another connection
        starts a checkpoint (the "WAL-reset bug"). Its automatic checkpoints take no write lock, so
        we make our own, while `writer` holds that lock.
        """
        writer.execute("BEGIN IMMEDIATE")
        try:
            with closing(self.connect()) as other:
                other.execute("PRAGMA fullfsync = ON")
                other.execute("PRAGMA synchronous = FULL")
                other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        finally:
            writer.execute("ROLLBACK")

    def empty_log(self, writer: sqlite3.Connection) -> bool:
        """Try to cut the log, which holds old copies of deleted rows, down to nothing."""
        # This waits for other writers. The checkpoint would go on without their lock instead.
        self.shorten_log(writer)
        writer.execute(f"PRAGMA busy_timeout = {_EMPTYING_MILLISECONDS}")
        try:
            was_blocked = writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
        finally:
            writer.execute(f"PRAGMA busy_timeout = {self._address.lock_seconds * 1000:.0f}")
        return not was_blocked
