"""The SQLite file itself: who may read it, its log, and what opening it asks of the caller."""

import asyncio
import os
import random
import sqlite3
import stat
import threading
from pathlib import Path

import pytest

from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.errors import StorageError
from langgraph_validated_saver.storage.sqlite import backend
from tests.faults import raw
from tests.faults.graphs import acomplete, balanced, put, values_of
from tests.support.servers import wait_until


def modes(path):
    return {file.name: stat.S_IMODE(file.stat().st_mode) for file in Path(path).parent.iterdir()}


def test_a_new_file_is_closed_to_other_users_and_an_old_one_keeps_its_mode(sqlite_path):
    with ValidatedSaver(sqlite_path) as saver:
        put(saver, "t", {"n": 1})
        assert modes(sqlite_path) == dict.fromkeys(["runs.db", "runs.db-wal", "runs.db-shm"], 0o600)
    os.chmod(sqlite_path, 0o660)
    with ValidatedSaver(sqlite_path) as saver:
        put(saver, "t", {"n": 2})
        assert set(modes(sqlite_path).values()) == {0o660}


def test_an_old_sqlite_is_refused_by_its_version(sqlite_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    for database in (sqlite_path, ":memory:"):
        with pytest.raises(StorageError, match=r"needs 3\.32"):
            ValidatedSaver(database).setup()
    assert not modes(sqlite_path)


def test_the_log_stays_short_and_is_only_copied_under_the_write_lock(sqlite_path, monkeypatch):
    connect, found_locked = sqlite3.connect, []

    def on_statement(sql):
        if "wal_checkpoint" in sql:
            other = connect(sqlite_path, timeout=0)
            try:
                other.execute("BEGIN IMMEDIATE")
                found_locked.append(False)
            except sqlite3.OperationalError:
                found_locked.append(True)
            other.close()

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(on_statement)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    noise = random.Random(1)
    with ValidatedSaver(sqlite_path) as saver:
        for number in range(40):
            put(saver, number, {"value": noise.randbytes(200_000)})
            assert os.path.getsize(f"{sqlite_path}-wal") < 2 * 2**20
        pragmas = "SELECT * FROM pragma_fullfsync, pragma_synchronous"
        assert saver._store.write(lambda tx: tx.rows(pragmas)) == [(1, 2)]
        assert saver._store.write(lambda tx: tx.rows("PRAGMA wal_autocheckpoint")) == [(0,)]
    assert found_locked and all(found_locked)


def test_deleted_rows_leave_the_log_once_a_long_reader_is_done(sqlite_path, monkeypatch):
    monkeypatch.setattr(backend, "ERASE_WAIT_SECONDS", 0)
    with ValidatedSaver(sqlite_path) as saver, raw.connect(sqlite_path) as report:
        put(saver, "secret-4711", {"n": 1})
        report.executescript("BEGIN; SELECT count(*) FROM vs_checkpoints;")
        saver.delete_thread("secret-4711")
        put(saver, "other", {"n": 2})
        assert b"secret-4711" in Path(f"{sqlite_path}-wal").read_bytes()
        report.execute("COMMIT")
        wait_until(lambda: not os.path.getsize(f"{sqlite_path}-wal"), "the log to be emptied")
        assert b"secret-4711" not in raw.files(sqlite_path)


async def test_a_relative_path_is_fixed_at_once_without_blocking_the_loop(tmp_path, monkeypatch):
    """`langgraph dev` raises for these calls on its event loop."""

    def forbid(module, name):
        function = getattr(module, name)

        def guarded(*arguments, **options):
            assert threading.current_thread() is not threading.main_thread(), name
            return function(*arguments, **options)

        patch.setattr(module, name, guarded)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    with monkeypatch.context() as patch:
        for name in ("getcwd", "readlink", "access", "open"):
            forbid(os, name)
        forbid(sqlite3, "connect")
        async with ValidatedSaver("runs.db") as saver:
            os.chdir("elsewhere")
            await saver.setup()
            assert await asyncio.to_thread(put, saver, "t", {"n": 1})
    with ValidatedSaver(tmp_path / "runs.db") as saver:
        assert values_of(saver) == {"n": 1}
        assert await acomplete(saver, "run", 1) == balanced(1)
