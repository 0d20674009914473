"""What happens to a PostgreSQL connection in production: restarts, cuts, poolers, locks."""

import asyncio
import logging
import traceback
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from psycopg_pool import ConnectionPool

from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.errors import StorageError, ValidatedSaverError
from langgraph_validated_saver.storage.postgres import backend
from tests.faults import raw
from tests.faults.graphs import (
    Box,
    acomplete,
    balanced,
    complete,
    ledger,
    opening,
    thread,
    values_of,
)
from tests.support.postgres import with_port


@pytest.mark.parametrize("crash", [False, True])
def test_a_restart_between_runs_goes_unnoticed(postgres_server, postgres_url, crash):
    with ValidatedSaver(postgres_url) as saver, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: complete(saver, name, 2), range(8)))  # Fills the pool.
        postgres_server.restart(crash=crash)
        assert complete(saver, "sync", 2) == balanced(2)
        postgres_server.restart(crash=crash)
        assert asyncio.run(acomplete(saver, "async", 2)) == balanced(2)
        assert values_of(saver, 7)["entries"] == balanced(2)["entries"]


@pytest.mark.parametrize("crash", [False, True])
def test_a_run_outlives_a_restart(postgres_server, postgres_url, crash):
    with ValidatedSaver(postgres_url) as saver:
        for step, _ in enumerate(ledger(saver).stream(opening(10), thread())):
            if step in (4, 15):
                postgres_server.restart(crash=crash)
        assert ledger(saver).get_state(thread()).values == balanced(10)
        assert not saver.verify()


def stored_writes(url, name):
    query = "SELECT seq FROM vs_writes JOIN vs_thread_rows USING (tk) WHERE thread_id = %s"
    with raw.connect(url) as connection:
        return connection.execute(query, (str(name),)).fetchall()


def test_a_lease_outlives_a_crash_of_the_server(postgres_server, postgres_url):
    def pay(state):
        answer = interrupt("Pay?")
        postgres_server.restart(crash=True)
        with ValidatedSaver(postgres_url) as other:
            return {"answer": [answer, *(row.status for row in other.threads())]}

    with ValidatedSaver(postgres_url, on_stale="ignore") as saver:
        graph = StateGraph(Box).add_node(pay).add_edge(START, "pay").compile(checkpointer=saver)
        graph.invoke({}, thread())
        assert graph.invoke(Command(resume="yes"), thread()) == {"answer": ["yes", "running"]}


def test_a_lock_that_is_never_released_is_a_clear_error(postgres_url, monkeypatch):
    monkeypatch.setattr(backend, "RETRY_SECONDS", 0.1)
    with ValidatedSaver(postgres_url) as saver, raw.connect(postgres_url) as connection:
        saver.setup()
        with connection.transaction(), pytest.raises(StorageError, match="lock timeout"):
            connection.execute("LOCK vs_thread_rows")
            complete(saver, "t", 1)
        assert complete(saver, "t", 1) == balanced(1)


def test_a_server_that_stays_down_is_a_clear_error(postgres_server, postgres_url, monkeypatch):
    with ValidatedSaver(postgres_url) as saver:
        complete(saver, "t", 1)
        postgres_server.stop()
        with monkeypatch.context() as patch, pytest.raises(StorageError, match="server is up"):
            patch.setattr(backend, "RETRY_SECONDS", 0.2)
            values_of(saver)
        postgres_server.start()
        assert values_of(saver)["entries"] == balanced(1)["entries"]


@pytest.mark.parametrize("lost", ["request", "reply"])
@pytest.mark.slow
def test_a_run_outlives_a_cut_at_any_point(postgres_url, proxy, lost):
    """With a lost reply, the saver cannot tell whether its commit landed."""
    with ValidatedSaver(with_port(postgres_url, proxy.port)) as saver:
        complete(saver, 0, 1)
        for point in range(1, 200):
            proxy.cut_at(point, lost)
            assert complete(saver, point, 1, durability="sync") == balanced(1)
            if proxy.cuts < point:  # The run was over before this point.
                break
            assert len(list(saver.list(thread(point)))) == 5
            assert len(stored_writes(postgres_url, point)) == len(stored_writes(postgres_url, 0))
        proxy.cut_at(0, lost)
        assert 5 < point < 199
        assert not saver.threads(status="running")
        assert not saver.verify()


def test_pgbouncer_in_transaction_mode_needs_no_settings(pgbouncer_url):
    async def many():
        return await asyncio.gather(*(acomplete(saver, f"async {n}", 4) for n in range(12)))

    with ValidatedSaver(pgbouncer_url) as saver, ThreadPoolExecutor(12) as pool:
        assert list(pool.map(lambda n: complete(saver, n, 4), range(12))) == [balanced(4)] * 12
        assert asyncio.run(many()) == [balanced(4)] * 12
        saver.prune(["0"], strategy="keep_latest")
        assert len(list(saver.list(thread(0)))) == 1
        assert not saver.verify()


def test_no_setting_leaks_to_another_client_of_pgbouncer(pgbouncer_url):
    def settings():
        query = "SELECT name, setting FROM pg_settings WHERE name ~ 'timeout|search_path'"
        with raw.connect(pgbouncer_url) as connection:
            return {row for _ in range(6) for row in connection.execute(query, prepare=False)}

    before = settings()
    with ValidatedSaver(pgbouncer_url, schema="agents") as saver:
        assert complete(saver, "t", 4) == balanced(4)
        assert settings() == before


async def test_200_async_reads_use_a_pool_of_eight(postgres_url):
    """While the tables are locked, every connection in use can be seen waiting."""
    waiting = "SELECT count(DISTINCT pid) FROM pg_locks WHERE NOT granted"
    with ConnectionPool(postgres_url, min_size=8, open=True) as pool:
        saver = ValidatedSaver(pool)
        await acomplete(saver, "t", 2)
        with raw.connect(postgres_url) as connection, connection.transaction():
            connection.execute(f"LOCK {', '.join(raw.tables(connection))}")
            reads = asyncio.gather(*(saver.aget_tuple(thread()) for _ in range(200)))
            async with asyncio.timeout(20):
                while connection.execute(waiting).fetchone() != (8,):
                    await asyncio.sleep(0.02)
        assert await reads == [saver.get_tuple(thread())] * 200


@pytest.mark.parametrize("schema", ["agents", 'Odd "name"; 100% --?'])
def test_schemas_keep_savers_apart(postgres_url, schema):
    with ValidatedSaver(postgres_url, schema=schema) as saver:
        assert complete(saver, "t", 2) == balanced(2)
        with raw.connect(postgres_url) as connection:
            used = connection.execute("SELECT DISTINCT schemaname FROM pg_stat_user_tables")
            assert used.fetchall() == [(schema,)]
        with ValidatedSaver(postgres_url) as public:
            assert complete(public, "t", 3) == balanced(3)
        assert values_of(saver)["entries"] == balanced(2)["entries"]


def test_a_role_that_cannot_create_tables_uses_those_that_exist(postgres_url):
    address = urlsplit(postgres_url)
    role = f"worker_{address.path[1:]}"
    with ValidatedSaver(postgres_url) as owner, raw.connect(postgres_url) as connection:
        owner.setup()
        connection.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{address.password}'")
        connection.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        connection.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
        connection.execute(f"GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO {role}")
    with ValidatedSaver(postgres_url.replace(address.username, role, 1)) as saver:
        assert complete(saver, "t", 2) == balanced(2)


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://tester:hunter2@{address}/postgres",
        "postgres://tester@{address}/postgres?password=hunter2",
        "postgresql://tester:hunter2%zz@{address}/postgres",
        "postgresql://tester:hunter2 and more@{address}/postgres",
        "postgresql://tester:hunter2@{address}/postgres?no_such_option=1",
        "postgresql://tester:a@hunter2@{address}/postgres",
        "host=127.0.0.1 port={port} user=tester password=hunter2",
        "host=127.0.0.1 port={port} user=tester password=two hunter2",
        "postgresql+psycopg://tester:hunter2@{address}/postgres",
        "mysql://tester:hunter2@{address}/postgres",
    ],
)
def test_no_error_or_log_shows_the_password(
    postgres_server, template, caplog, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.DEBUG)
    url = template.format(address=f"127.0.0.1:{postgres_server.port}", port=postgres_server.port)
    with pytest.raises(ValidatedSaverError) as caught, ValidatedSaver(url) as saver:
        saver.setup()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + caplog.text


@pytest.mark.parametrize("password", ["a/hunter2", "12/hunter2", "a@b/hunter2"])
def test_a_password_that_would_be_read_as_the_address_is_refused_unseen(password):
    with pytest.raises(ValidatedSaverError, match=r"(?i)percent-encode") as caught:
        ValidatedSaver(f"postgresql://tester:{password}@127.0.0.1/postgres")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_no_repr_shows_the_password(postgres_server, postgres_url):
    with ValidatedSaver(postgres_url) as saver:
        complete(saver, "t", 1)
        shown = f"{saver} {saver!r} {vars(saver)}"
    assert postgres_server.password not in shown
