"""PostgreSQL goes away, loses a reply, or has a client that stalls."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from psycopg_pool import ConnectionPool

from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.errors import StorageError
from langgraph_validated_saver.storage import captures, threads
from langgraph_validated_saver.storage.postgres import backend, pool, sources
from tests.faults import raw
from tests.faults.graphs import Box, ask, balanced, complete, put, thread, values_of
from tests.support.postgres import with_port
from tests.support.servers import wait_until


@pytest.fixture
def saver(postgres_url, proxy):
    with ValidatedSaver(with_port(postgres_url, proxy.port)) as saver:
        saver.setup()
        yield saver


def each_lost_commit(proxy, meanwhile=lambda name: None):
    """Yields thread ids. The caller's writes lose their first commit's reply, then the second's…"""
    for count in range(1, 20):
        cuts, name = proxy.cuts, f"t{count}"
        yield name, lambda c=count, n=name: proxy.lose_commit_reply(c, lambda: meanwhile(n))
        proxy.lose_commit_reply(0)
        if proxy.cuts == cuts:
            break
    assert 1 < count < 19


def test_work_whose_commit_went_through_is_not_done_again(saver, proxy):
    def add(tx):
        tx.run("INSERT INTO vs_events VALUES (?, ?, ?)", (b"k", len(calls), b""))
        calls.append(None)
        return len(calls)

    calls = []
    proxy.lose_commit_reply(1)
    assert saver._store.write(add) == 1
    proxy.cut_at(1, "request")  # This commit never arrives.
    assert saver._store.write(add) == 3
    assert saver._store.read(lambda tx: tx.rows("SELECT seq FROM vs_events")) == [(0,), (2,)]


def test_a_commit_that_arrives_after_it_was_given_up_is_refused(saver, proxy, postgres_url):
    def add(tx):
        tx.run("INSERT INTO vs_events VALUES (?, ?, ?)", (b"k", next(attempts), b""))

    attempts = itertools.count()
    with proxy.holding_back_a_request():
        saver._store.write(add)
    assert saver._store.read(lambda tx: tx.rows("SELECT seq FROM vs_events")) == [(1,)]


def test_a_commit_is_found_after_the_server_has_crashed(saver, proxy, postgres_server):
    put(saver, "t", {"n": 1})
    proxy.lose_commit_reply(1, lambda: postgres_server.restart(crash=True))
    put(saver, "t", {"n": 2})
    assert len(list(saver.list(thread()))) == 2


def test_a_commit_whose_fate_cannot_be_learned_says_so(saver, proxy, monkeypatch):
    monkeypatch.setattr(backend, "RETRY_SECONDS", 0.1)
    proxy.lose_commit_reply(1, lambda: setattr(proxy, "target_port", None))
    with pytest.raises(StorageError, match="may or may not have been saved"):
        put(saver, "t", {"n": 1})


def test_an_import_and_an_expiry_count_what_they_did(saver, proxy):
    for name, arm in each_lost_commit(proxy):
        source = InMemorySaver()
        complete(source, name, 1)
        arm()
        assert saver.import_from(source).copied == 1
    saver.expire(0)
    for name, arm in each_lost_commit(proxy):
        complete(saver, name, 1)
        arm()
        assert saver.expire(0).threads == 1


def test_an_accept_is_made_once_whatever_happens_meanwhile(saver, proxy, postgres_url):
    def build(value):
        builder = StateGraph(Box).add_node("draft", lambda state: {"value": value}).add_node(ask)
        return builder.add_edge(START, "draft").add_edge("draft", "ask").compile(saver)

    with ValidatedSaver(postgres_url) as other:
        for name, arm in each_lost_commit(proxy, lambda name: other.events(name)):
            build(1).invoke({}, thread(name))
            arm()
            saver.accept(build(2), thread(name), reason="Harmless")
            assert [event.kind for event in other.events(name)] == ["accept"]


def test_receipts_do_not_pile_up(postgres_url):
    with raw.connect(postgres_url) as connection, ValidatedSaver(postgres_url) as saver:
        saver.setup()
        connection.execute("INSERT INTO vs_commits VALUES (1, 1)")  # From long ago.
        for n in range(20):
            put(saver, n, {"n": n})
        assert connection.execute("SELECT serial FROM vs_commits").fetchall() == [(20,)]


@pytest.mark.parametrize("kind", ["url", "pool"])
def test_a_call_is_answered_as_soon_as_the_server_is_back(
    postgres_url, postgres_server, proxy, kind, monkeypatch
):
    """The user's pool gives up on its first failure, as if it were in a long pause."""
    monkeypatch.setattr(sources, "_POOL_PATIENCE_SECONDS", 0.05)
    url = with_port(postgres_url, proxy.port)
    with ConnectionPool(url, min_size=1, open=True) as users_pool, ThreadPoolExecutor() as other:
        users_pool.wait()
        monkeypatch.setattr(users_pool, "schedule_task", lambda task, delay: None)
        with ValidatedSaver(url if kind == "url" else users_pool) as saver:
            put(saver, "t", {"n": 1})
            attempts = []
            connect = saver._store.backend.source.connect
            monkeypatch.setattr(
                saver._store.backend.source, "connect", lambda: attempts.append(1) or connect()
            )
            proxy.target_port = None
            proxy.cut()
            read = other.submit(values_of, saver)
            wait_until(lambda: len(attempts) > 3, "attempts to connect")
            proxy.target_port = postgres_server.port
            assert read.result() == {"n": 1}


def test_a_standby_that_answers_for_a_while_is_left_again(saver, proxy, postgres_server):
    put(saver, "t", {"n": 1})
    with postgres_server.standby() as standby, ThreadPoolExecutor() as other:
        proxy.target_port = standby.port
        proxy.cut()
        assert values_of(saver) == {"n": 1}
        run = other.submit(complete, saver, "during", 1)
        wait_until(lambda: "read-only transaction" in standby.log(), "a write to the standby")
        with raw.connect(standby.url()) as connection:
            connection.execute("SELECT pg_wal_replay_pause()")
        proxy.target_port = postgres_server.port  # Open connections stay with the standby.
        assert run.result() == balanced(1)
        put(saver, "t", {"n": 2})
        assert list(other.map(lambda _: values_of(saver), range(8))) == [{"n": 2}] * 8


@contextmanager
def stalled(url, work):
    """Another client, which does `work` in a transaction and then stops responding."""
    reached, go_on = threading.Event(), threading.Event()

    def stall(tx):
        work(tx, client._store)
        tx.rows("SELECT 1")
        reached.set()
        go_on.wait(120)

    with ValidatedSaver(url) as client, ThreadPoolExecutor(1) as other:
        done = other.submit(client._store.write, stall)
        try:
            assert reached.wait(60)
            yield
        finally:
            go_on.set()
        done.result()


def test_a_client_that_stalls_over_a_capture_holds_up_nobody(postgres_url, monkeypatch):
    monkeypatch.setattr(backend, "RETRY_SECONDS", 0)  # Any wait for a lock is now an error.
    with ValidatedSaver(postgres_url) as saver:
        complete(saver, "old", 1)
        stored = raw.rows(postgres_url)["vs_prints"]
        used = {digest: lambda: b"capture" for digest, *_ in [*stored, (b"new",)]}

        with stalled(postgres_url, lambda tx, store: captures.use(tx, store, b"stalled", used)):
            saver.delete_thread("old")
            assert complete(saver, "unrelated", 1) == balanced(1)
            saver._store.write(lambda tx: captures.use(tx, saver._store, b"other", used))
            saver.delete_thread("unrelated")
        assert len(raw.rows(postgres_url)["vs_prints"]) == len(used)

        with stalled(postgres_url, lambda tx, store: captures.collect(tx, used)):
            assert complete(saver, "later", 1) == balanced(1)
            saver.delete_thread("later")


def test_threads_that_come_and_go_at_once_neither_lose_a_capture_nor_leave_one(postgres_url):
    def churn(worker):
        for _ in range(5):
            complete(saver, worker, 0)
            with raw.connect(postgres_url) as connection:
                lost = "SELECT 1 FROM vs_print_uses LEFT JOIN vs_prints p USING (digest) "
                assert not connection.execute(lost + "WHERE p.body IS NULL").fetchall()
            saver.delete_thread(worker)

    with ValidatedSaver(postgres_url) as saver, ThreadPoolExecutor(4) as workers:
        list(workers.map(churn, range(4)))
    assert raw.rows(postgres_url)["vs_prints"] == []


def test_callers_of_a_stalled_thread_do_not_take_up_the_pool(postgres_url):
    count = pool.POOL_SIZE + 2
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    with ValidatedSaver(postgres_url) as saver, ThreadPoolExecutor(count) as callers:
        put(saver, "t", {"n": 0})
        with stalled(postgres_url, lambda tx, store: threads.lock(tx, "t")):
            blocked = [callers.submit(put, saver, "t", {"n": n}) for n in range(count)]
            with raw.connect(postgres_url) as watcher:
                wait_until(lambda: watcher.execute(waiting).fetchone()[0] > 4, "blocked writers")
            assert complete(saver, "unrelated", 1) == balanced(1)
            assert not any(call.done() for call in blocked)
        assert all(call.result() for call in blocked)
