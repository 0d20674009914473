"""What a saver is opened on: a wrong file is left untouched, and a user's connection works."""

import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import aiosqlite
import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.errors import StorageError, UsageError
from tests.faults import raw
from tests.faults.graphs import acomplete, balanced, complete, values_of


def folder_of(path):
    return {file.name: file.read_bytes() for file in Path(path).parent.iterdir()}


def assert_refused(database, reason):
    with pytest.raises(StorageError, match=reason), ValidatedSaver(database) as saver:
        complete(saver, "new", 1)


def assert_persisted(database, *names):
    with ValidatedSaver(database) as saver:
        for name in names:
            assert values_of(saver, name)["entries"] == balanced(2)["entries"]


@pytest.mark.parametrize("content", [b"x", b"name,amount\n" * 500], ids=["one byte", "text"])
def test_a_file_that_is_no_database_is_refused_untouched(sqlite_path, content):
    Path(sqlite_path).write_bytes(content)
    assert_refused(sqlite_path, "runs.db is not a SQLite database")
    assert folder_of(sqlite_path) == {"runs.db": content}


def test_a_read_only_file_can_be_read_and_is_left_untouched(sqlite_path):
    with ValidatedSaver(sqlite_path) as saver:
        complete(saver, "t", 2)
    Path(sqlite_path).chmod(0o444)
    before = folder_of(sqlite_path)
    assert_refused(sqlite_path, "runs.db is read-only")
    assert_persisted(sqlite_path, "t")
    assert folder_of(sqlite_path) == before


def test_a_reader_without_write_access_sees_what_the_owner_writes_later(sqlite_path):
    with ValidatedSaver(sqlite_path) as owner:
        complete(owner, "first", 2)
    Path(sqlite_path).chmod(0o444)
    with ValidatedSaver(sqlite_path) as reader:
        assert len(reader.threads()) == len(reader.threads()) == 1
        Path(sqlite_path).chmod(0o644)
        with ValidatedSaver(sqlite_path) as owner:
            complete(owner, "second", 2)
            assert len(reader.threads()) == 2


def test_a_read_only_postgres_database_can_be_read(postgres_url):
    with ValidatedSaver(postgres_url) as saver:
        complete(saver, "t", 2)
    read_only = f"{postgres_url}?options=-c%20default_transaction_read_only%3Don"
    assert_refused(read_only, "read-only")
    assert_persisted(read_only, "t")


def test_a_newer_schema_is_refused_untouched(database):
    with ValidatedSaver(database) as saver:
        complete(saver, "t", 2)
    with raw.connect(database) as connection:
        connection.execute("UPDATE vs_schema SET version = version + 1")
    before = raw.contents(database)
    assert_refused(database, "newer than this release.*Upgrade")
    assert raw.contents(database) == before


def test_a_path_that_cannot_be_a_file_is_named(tmp_path):
    assert_refused(str(tmp_path), "cannot be opened")
    (tmp_path / "file").touch()
    assert_refused(str(tmp_path / "file" / "runs.db"), "runs.db cannot be opened")


@pytest.mark.parametrize("database", ["", 7, "redis://localhost"])
def test_what_is_no_database_is_refused(database):
    with pytest.raises(UsageError, match="Pass a"):
        ValidatedSaver(database)


def test_our_tables_live_beside_the_stock_savers(database):
    kind = PostgresSaver if raw.is_postgres(database) else SqliteSaver
    with kind.from_conn_string(database) as stock, ValidatedSaver(database) as ours:
        stock.setup()
        assert complete(stock, "t", 3) == balanced(3)
        assert complete(ours, "other", 2) == balanced(2)
        ours.delete_thread("other")
        assert values_of(stock)["entries"] == values_of(ours)["entries"] == balanced(3)["entries"]


@pytest.mark.parametrize("options", [{}, {"check_same_thread": False}, {"isolation_level": None}])
async def test_a_users_sqlite3_connection(sqlite_path, options):
    with closing(sqlite3.connect(sqlite_path, **options)) as connection:
        connection.row_factory, connection.text_factory = sqlite3.Row, bytes
        with ValidatedSaver(connection) as saver:
            complete(saver, "sync", 2)
            await acomplete(saver, "async", 2)
        connection.rollback()  # It is still open, and the saver has made its own commits.
        assert_persisted(sqlite_path, "sync", "async")


@pytest.mark.parametrize("same_thread", [True, False])
async def test_a_users_sqlite3_connection_to_memory(same_thread):
    with closing(sqlite3.connect(":memory:", check_same_thread=same_thread)) as connection:
        saver = ValidatedSaver(connection)
        assert complete(saver, "sync", 2) == await acomplete(saver, "async", 2) == balanced(2)


async def test_a_users_aiosqlite_connection(sqlite_path):
    async with aiosqlite.connect(sqlite_path) as connection:
        async with ValidatedSaver(connection) as saver:
            complete(saver, "sync", 2)
            await acomplete(saver, "async", 2)
        await connection.rollback()
    assert_persisted(sqlite_path, "sync", "async")


@pytest.mark.parametrize(
    "options", [{}, {"autocommit": True, "row_factory": dict_row, "prepare_threshold": 0}]
)
async def test_a_users_pool_is_used_and_handed_back_as_it_was(postgres_url, options):
    with ConnectionPool(postgres_url, kwargs=options, min_size=1, open=True) as pool:
        with ValidatedSaver(pool) as saver:
            complete(saver, "sync", 2)
            await acomplete(saver, "async", 2)
        assert pool.get_stats()["requests_num"] > 2
        with pool.connection() as connection:
            assert connection.autocommit == options.get("autocommit", False)
    assert_persisted(postgres_url, "sync", "async")


async def test_a_users_async_pool(postgres_url):
    async with AsyncConnectionPool(postgres_url, open=False) as pool, ValidatedSaver(pool) as saver:
        complete(saver, "sync", 2)
        await acomplete(saver, "async", 2)
    assert_persisted(postgres_url, "sync", "async")


def test_a_users_pool_may_be_closed_before_the_saver(postgres_url):
    with ConnectionPool(lambda: postgres_url, min_size=1, open=True) as pool:
        saver = ValidatedSaver(pool)
        complete(saver, "t", 2)
    with saver:
        assert complete(saver, "later", 2) == balanced(2)


def test_a_closed_connection_is_refused(database):
    with raw.connect(database) as connection:
        pass
    with pytest.raises(UsageError, match="Pass"):
        ValidatedSaver(connection)


def test_a_users_connection_without_autocommit(postgres_url):
    with psycopg.connect(postgres_url) as connection, ValidatedSaver(connection) as saver:
        complete(saver, "t", 2)
        connection.rollback()
    assert_persisted(postgres_url, "t")


async def test_closing_ends_the_savers_threads_and_it_can_be_used_again(database):
    before = set(threading.enumerate())
    async with ValidatedSaver(database) as saver:
        await acomplete(saver, "first", 1)
        own = [t for t in set(threading.enumerate()) - before if "saver-write" in t.name]
    assert own
    for one in own:
        one.join(30)
        assert not one.is_alive()

    async with saver:
        assert await acomplete(saver, "second", 1) == balanced(1)


def test_the_connection_that_sets_up_goes_on_to_serve(postgres_url, mocker):
    connects = mocker.spy(psycopg, "connect")
    with ValidatedSaver(postgres_url) as saver, raw.connect(postgres_url) as watcher:
        assert saver.threads() == []
        query = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() "
        query += "AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
        first = connects.spy_return_list[1]
        assert watcher.execute(query).fetchall() == [(first.info.backend_pid,)]
