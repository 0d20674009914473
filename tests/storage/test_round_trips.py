"""Reads on PostgreSQL take one round trip, and stay right if the thread changes after it."""

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, StateGraph

from benchmarks.bench import play
from benchmarks.workloads import chat
from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.storage.blobs import Blobs
from langgraph_validated_saver.storage.stock import StockTables
from tests.faults import raw
from tests.faults.graphs import Box, thread
from tests.support.postgres import with_port


def echo(saver):
    builder = StateGraph(Box).add_node("echo", lambda state: {"answer": state["value"]})
    return builder.add_edge(START, "echo").compile(saver)


def once_before(monkeypatch, owner, method, action):
    original = getattr(owner, method)

    def interposed(*arguments):
        monkeypatch.setattr(owner, method, original)
        action()
        return original(*arguments)

    monkeypatch.setattr(owner, method, interposed)


def test_no_request_takes_more_than_on_the_stock_saver(postgres_url, proxy):
    with ValidatedSaver(with_port(postgres_url, proxy.port)) as saver:
        graph = echo(saver)

        def fewest_trips(request):
            counts = []
            for _ in range(5):  # A slow machine adds commits, and the first one connects.
                before = proxy.round_trips
                assert request()
                counts.append(proxy.round_trips - before)
            return min(counts)

        assert fewest_trips(lambda: graph.invoke({"value": 1}, thread())) <= 6
        assert fewest_trips(lambda: graph.get_state(thread()).values) == 1
        assert fewest_trips(lambda: list(graph.get_state_history(thread()))) == 1
        assert fewest_trips(lambda: list(saver.list(None, filter={"source": "input"}))) == 1
        play(chat(20), saver)
        assert fewest_trips(lambda: saver.get_tuple(thread("bench"))) == 1


@pytest.mark.parametrize("read", ["get_tuple", "list"])
def test_a_value_that_is_pruned_during_a_read_is_not_damage(postgres_url, monkeypatch, read):
    with ValidatedSaver(postgres_url) as saver:
        graph = echo(saver)
        graph.invoke({"value": "old " * 1000}, thread())
        with raw.connect(postgres_url) as connection:  # As for a thread that 0.1 last wrote.
            connection.execute("UPDATE vs_thread_rows SET head_links = NULL")

        def replace_it():
            graph.invoke({"value": "young " * 1000}, thread())
            saver.prune(["t"])

        once_before(monkeypatch, Blobs, "queries", replace_it)
        if read == "list":
            assert list(saver.list(thread())) == []
        else:
            values = saver.get_tuple(thread()).checkpoint["channel_values"]
            assert values["answer"] == "young " * 1000


@pytest.mark.parametrize("hint", ["", "1:1", "not a hint", "7:900 1:" + "9" * 40])
def test_a_wrong_hint_changes_no_value(postgres_url, hint):
    with ValidatedSaver(postgres_url) as saver, raw.connect(postgres_url) as connection:
        graph = echo(saver)
        state = graph.invoke({"value": "large " * 1000}, thread())
        connection.execute("UPDATE vs_thread_rows SET head_links = %s", (hint,))
        assert graph.get_state(thread()).values == state


def test_a_thread_that_is_taken_over_during_a_read_is_found(postgres_url, monkeypatch):
    with PostgresSaver.from_conn_string(postgres_url) as stock:
        stock.setup()
        echo(stock).invoke({"value": 1}, thread())
    with ValidatedSaver(postgres_url) as reader, ValidatedSaver(postgres_url) as worker:
        once_before(
            monkeypatch,
            StockTables,
            "find_thread",
            lambda: echo(worker).invoke({"value": 2}, thread()),
        )
        assert echo(reader).get_state(thread()).values == {"value": 2, "answer": 2}
