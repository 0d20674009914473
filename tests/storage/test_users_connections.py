"""A pool, a connection or a role that a user hands us leads to its own tables, and no others."""

import asyncio
import sqlite3
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import psycopg
import pytest
from langgraph.graph import START, StateGraph
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.errors import StorageError, UsageError
from langgraph_validated_saver.storage.postgres import sources
from tests.faults import raw
from tests.faults.graphs import Box, acomplete, balanced, complete, put, thread, values_of


def sql(url, *statements):
    with raw.connect(url) as connection:
        for statement in statements:
            cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
def tenants_url(postgres_url):
    """Two empty schemas, beside a thread "t" in public."""
    sql(postgres_url, "CREATE SCHEMA north", "CREATE SCHEMA south")
    with ValidatedSaver(postgres_url) as saver:
        put(saver, "t", {"owner": "public"})
    return postgres_url


def assert_has_own_tables(saver, url, tenant):
    assert saver.get_tuple(thread()) is None
    put(saver, "t", {"owner": tenant})
    with ValidatedSaver(url, schema=tenant) as direct:
        assert values_of(direct) == {"owner": tenant}


async def test_async_pools_keep_the_search_path_of_their_hooks(tenants_url):
    for tenant in ("north", "south"):

        async def configure(connection, tenant=tenant):
            await connection.execute(f"SET search_path TO {tenant}, public")
            await connection.commit()

        pool = AsyncConnectionPool(tenants_url, configure=configure, min_size=1, open=False)
        async with pool, ValidatedSaver(pool) as saver:
            assert_has_own_tables(saver, tenants_url, tenant)  # These calls block the pool's loop.
            assert await acomplete(saver, "async", 1) == balanced(1)


@pytest.mark.parametrize("autocommit", [True, False])
def test_a_lone_connection_keeps_its_search_path(tenants_url, autocommit):
    with psycopg.connect(tenants_url, autocommit=autocommit) as connection:
        connection.execute("SET search_path TO north, public")
        before = connection.info.transaction_status
        with ValidatedSaver(connection) as saver:
            assert_has_own_tables(saver, tenants_url, "north")
            assert connection.info.transaction_status == before
            connection.execute("SET search_path TO south")
            with pytest.raises(UsageError, match="search_path"):
                saver.get_tuple(thread())


async def test_a_lone_async_connection_keeps_its_search_path(tenants_url):
    async with await psycopg.AsyncConnection.connect(tenants_url, autocommit=True) as connection:
        await connection.execute("SET search_path TO north")
        async with ValidatedSaver(connection) as saver:
            assert_has_own_tables(saver, tenants_url, "north")
            assert await acomplete(saver, "async", 1) == balanced(1)
            await connection.execute("SET search_path TO south")
            with pytest.raises(UsageError, match="search_path"):
                for _ in range(20):  # A loop that is slow to respond is not asked.
                    await saver.aget_tuple(thread())


def test_a_lone_connection_keeps_its_role_and_stays_read_only(tenants_url):
    for setting, cause in [
        ("ROLE pg_read_all_data", "permission denied"),
        ("default_transaction_read_only = on", "read-only"),
    ]:
        with raw.connect(tenants_url) as connection:
            connection.execute(f"SET {setting}")
            with ValidatedSaver(connection) as saver:
                assert values_of(saver) == {"owner": "public"}
                with pytest.raises(StorageError, match=cause):
                    saver.delete_thread("t")


def test_a_pool_that_changes_tenant_is_refused(tenants_url):
    tenant = "north"

    def choose(connection):
        connection.execute(f"SET search_path TO {tenant}")

    with ConnectionPool(tenants_url, kwargs={"autocommit": True}, check=choose, open=True) as pool:
        saver = ValidatedSaver(pool)
        assert_has_own_tables(saver, tenants_url, "north")
        tenant = "south"
        with pytest.raises(UsageError, match="search_path"):
            saver.get_tuple(thread())


async def test_an_async_pool_mints_its_password_on_its_own_loop(postgres_url, monkeypatch):
    monkeypatch.setattr(sources, "_LOOP_PATIENCE_SECONDS", 60)
    loop, password = asyncio.get_running_loop(), urlsplit(postgres_url).password

    class SignsIn(psycopg.AsyncConnection):
        @classmethod
        async def connect(cls, conninfo="", **options):
            assert asyncio.get_running_loop() is loop  # As a shared HTTP client would.
            return await super().connect(conninfo, password=password, **options)

    async def minted():
        return {"password": password}

    address = postgres_url.replace(f":{password}", "")
    for hooks in ({"connection_class": SignsIn}, {"kwargs": minted}):
        pool = AsyncConnectionPool(address, min_size=1, open=False, **hooks)
        async with pool, ValidatedSaver(pool) as saver:
            await saver.setup()
            assert await acomplete(saver, "t", 1) == balanced(1)


def test_an_async_pool_that_alters_what_it_lends_is_refused(postgres_url):
    class PerTenant(AsyncConnectionPool):
        async def getconn(self, timeout=None):
            raise AssertionError

    with pytest.raises(UsageError, match="PerTenant has its own getconn"):
        ValidatedSaver(PerTenant(postgres_url, open=False))


def test_a_pool_that_the_app_has_emptied_does_not_stop_a_run(postgres_url, monkeypatch):
    monkeypatch.setattr(sources, "_POOL_PATIENCE_SECONDS", 0.05)
    pool = ConnectionPool(postgres_url, min_size=1, open=True)
    with pool, pool.connection(), ValidatedSaver(pool) as saver:
        assert complete(saver, "t", 1) == balanced(1)


@contextmanager
def role_with_database(server, name):
    """A URL with no database, which libpq takes to be the user's name."""
    create = f"CREATE ROLE {name} LOGIN PASSWORD '{server.password}'"
    sql(server.url(), create, f"CREATE DATABASE {name} OWNER {name}")
    try:
        yield server.url("").replace("tester", name).removesuffix("/")
    finally:
        sql(server.url(), f"DROP DATABASE {name} WITH (FORCE)", f"DROP ROLE {name}")


def test_two_users_of_one_server_have_two_databases(postgres_server):
    def secret(state):
        return {"value": "private"}

    def look(state):
        return {"answer": second.output("t", "secret", default=None)}

    with (
        role_with_database(postgres_server, "first_app") as first_url,
        role_with_database(postgres_server, "second_app") as second_url,
        ValidatedSaver(first_url) as first,
        ValidatedSaver(second_url) as second,
    ):
        builder = StateGraph(Box).add_sequence([secret, look]).add_edge(START, "secret")
        assert builder.compile(first).invoke({}, thread())["answer"] is None
        assert second.import_from(first).copied == 1


@pytest.mark.parametrize(
    ("options", "schema"), [("", "tester"), ("?options=-csearch_path%3Dapp,public", "app")]
)
def test_a_schema_that_appears_ahead_of_ours_changes_nothing(postgres_url, options, schema):
    with ValidatedSaver(postgres_url + options) as running:
        put(running, "t", {"n": 1})
        sql(postgres_url, f"CREATE SCHEMA {schema}")
        with ValidatedSaver(postgres_url + options) as restarted:
            assert values_of(running) == values_of(restarted) == {"n": 1}
    assert sql(postgres_url, "SELECT DISTINCT schemaname FROM pg_stat_user_tables") == [("public",)]


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "WIN1252"])
def test_any_text_is_kept_whatever_the_encoding(postgres_server, encoding):
    text = "é \N{GRINNING FACE} 日本 \x7f{U+41}"
    options = f"ENCODING '{encoding}' TEMPLATE template0"
    sql(postgres_server.url(), f"CREATE DATABASE narrow {options}")
    try:
        with ConnectionPool(postgres_server.url("narrow"), min_size=1, open=True) as pool:
            saver = ValidatedSaver(pool, queryable=True)
            builder = StateGraph(Box).add_node(text, lambda state: {"value": text})
            graph = builder.add_edge(START, text).compile(saver)
            graph.invoke({}, thread(text))
            assert graph.get_state(thread(text)).values == saver.output(text, text)
            assert saver.output(text, text) == {"value": text}
            assert [info.thread_id for info in saver.threads()] == [text]
            assert not saver.verify()
        url = postgres_server.url("narrow") + "?client_encoding=utf8"
        assert sql(url, "SELECT value ->> 'value' FROM vs_outputs")[0][0].startswith("é ")
    finally:
        sql(postgres_server.url(), "DROP DATABASE narrow WITH (FORCE)")


def test_a_statement_that_fails_leaves_no_value_in_the_servers_log(postgres_server, postgres_url):
    earlier = postgres_server.log()
    with ValidatedSaver(postgres_url) as saver:
        saver.setup()
        sql(postgres_url, "ALTER TABLE vs_checkpoints RENAME body TO gone")
        with pytest.raises(StorageError, match="body"):
            put(saver, "patient-4711", {"n": 1})
    log = postgres_server.log().removeprefix(earlier)
    assert "STATEMENT:" in log
    assert "patient-4711" not in log and "\\x" not in log


@pytest.mark.parametrize("how", ["mode=ro", "query_only"])
def test_a_read_only_sqlite3_connection_stays_so(sqlite_path, how):
    with ValidatedSaver(sqlite_path) as saver:
        put(saver, "t", {"n": 1})
    with closing(sqlite3.connect(f"file:{sqlite_path}?{how}", uri=True)) as connection:
        connection.execute(f"PRAGMA query_only = {how == 'query_only'}")
        with ValidatedSaver(connection) as saver, pytest.raises(StorageError, match="read-only"):
            saver.delete_thread("t")
        assert values_of(saver) == {"n": 1}
