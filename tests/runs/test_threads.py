"""Listing threads."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from langgraph.errors import GraphDrained, GraphRecursionError
from langgraph.graph import START, StateGraph
from langgraph.runtime import RunControl
from langgraph.types import Command, Send

from langgraph_validated_saver import StaleCheckpointError, UsageError, ValidatedSaver
from tests.runs.graphs import State, T, ask, chain, fail, says, sql, statuses, thread
from tests.support.servers import wait_until


def where(saver):
    (row,) = saver.threads()
    return row.status, row.waiting_at


def ids(rows):
    return [row.thread_id for row in rows]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_thread_through_its_life(saver, via, durability):
    def look(state):
        return {"value": saver.threads()[0].status}

    graph = via(chain(saver, look=look, ask=ask, b=says("b"), fail=fail))

    assert graph.invoke({}, T, durability=durability)["value"] == "running"
    assert where(via(saver)) == ("paused", ("ask",))
    graph.invoke(Command(resume="yes"), T, interrupt_after=["ask"], durability=durability)
    assert where(saver) == ("paused", ("b",))
    with pytest.raises(RuntimeError):
        graph.invoke(None, T, durability=durability)
    assert where(saver) == ("failed", ("fail",))
    graph.update_state(T, {}, as_node="fail")
    assert where(saver) == ("done", ())
    via(saver).delete_thread("t")
    assert saver.threads() == []


def test_a_running_thread_shows_the_node_that_it_is_in(saver, via):
    graph = via(chain(saver, a=says("a"), look=lambda state: {"value": list(where(saver)[1])}))

    assert graph.invoke({}, T, durability="sync")["value"] == ["look"]


def test_a_refusal_and_a_read_leave_the_row_as_it_was(saver, via):
    chain(saver, a=says("old"), ask=ask).invoke({}, T)
    before, edited = saver.threads(), via(chain(saver, a=says("new"), ask=ask))

    with pytest.raises(StaleCheckpointError):
        edited.invoke(Command(resume="yes"), T)
    edited.get_state(T)

    assert saver.threads() == before


def test_a_resume_of_nothing_leaves_no_thread(saver, via):
    with pytest.raises(Exception, match="no input"):
        via(chain(saver, a=says("a"))).invoke(None, T)

    wait_until(lambda: saver.threads() == [], "the run to let go")


def test_running_out_of_steps_is_a_failure(saver, via):
    builder = StateGraph(State).add_node("a", says("a")).add_edge(START, "a").add_edge("a", "a")
    with pytest.raises(GraphRecursionError):
        via(builder.compile(saver)).invoke({}, {**T, "recursion_limit": 3})

    assert where(saver) == ("failed", ("a",))


@pytest.mark.parametrize("nested", [False, True], ids=["node", "subgraph"])
def test_a_run_drained_for_shutdown_is_left_for_another_worker(saver, via, nested):
    control = RunControl()
    nodes = {"a": lambda state: control.request_drain(), "b": says("b")}
    graph = via(chain(saver, **{"outer": chain(None, **nodes)} if nested else nodes))
    with pytest.raises(GraphDrained):
        graph.invoke({}, T, control=control)

    assert ids(saver.threads("abandoned", "outer/b" if nested else "b")) == ["t"]
    assert graph.invoke(None, T)["log"] == ["b"]


async def test_a_cancelled_run_is_not_running(saver):
    began = asyncio.Event()

    async def hang(state):
        began.set()
        await asyncio.Event().wait()

    run = asyncio.create_task(chain(saver, hang=hang).ainvoke({}, T))
    await began.wait()
    run.cancel()
    await asyncio.wait([run])

    assert where(saver) == ("failed", ("hang",))


def test_waiting_in_parallel_and_in_subgraphs(saver, via):
    builder = StateGraph(State).add_node(ask).add_node("outer", chain(None, inner=ask))
    builder.add_node("done", says("done")).add_edge(START, "done").add_edge(START, "outer")
    builder.add_conditional_edges(START, lambda _: [Send("ask", {}), Send("ask", {})])
    via(builder.compile(saver)).invoke({}, T)

    assert where(saver) == ("paused", ("ask", "outer/inner"))
    for node in ("ask", "outer", "outer/inner"):
        assert ids(saver.threads(waiting_at=node)) == ["t"]
    for node in ("done", "inner", "out", "%"):
        assert saver.threads(waiting_at=node) == []


def test_filters(saver, database, via):
    graph = chain(saver, a=says("a"), b=says("b"))
    for name, stop in [("old", ["a"]), ("at a", ["a"]), ("at b", ["b"]), ("done", [])]:
        graph.invoke({}, thread(name), interrupt_before=stop)
    chain(saver, b=fail).batch([{}], thread("failed"), return_exceptions=True)
    two_days = 2 * 86_400 * 10**6
    sql(
        database,
        f"UPDATE vs_thread_rows SET updated_at = updated_at - {two_days} WHERE thread_id = 'old'",
    )
    threads = via(saver).threads

    assert ids(threads()) == ["failed", "done", "at b", "at a", "old"]
    assert ids(threads("paused")) == ["at b", "at a", "old"]
    assert ids(threads(["done", "failed"])) == ["failed", "done"]
    assert ids(threads(waiting_at="b")) == ["failed", "at b"]
    assert ids(threads("paused", "b")) == ["at b"]
    assert ids(threads(idle_for=timedelta(days=1))) == ids(threads(idle_for=86_400)) == ["old"]
    assert threads("done", idle_for=86_400) == threads("running") == threads(limit=0) == []
    assert ids(threads(limit=2)) == ["failed", "done"]
    assert abs(datetime.now(UTC) - threads()[0].updated_at) < timedelta(minutes=10)


def test_pages_cover_every_thread_once_even_with_equal_times(saver, database):
    graph = chain(saver, a=says("a"))
    for number in range(23):
        graph.invoke({}, thread(number), interrupt_before=["a"] if number % 2 else [])
    sql(database, "UPDATE vs_thread_rows SET updated_at = 1000 + updated_at % 3")

    found, page = [], saver.threads(limit=5)
    while page:
        found += page
        assert saver.threads(after=page[-1].cursor) == saver.threads(after=page[-1])
        page = saver.threads(limit=5, after=page[-1])

    assert found == saver.threads(limit=None)
    assert sorted(map(int, ids(found))) == list(range(23))


def test_the_paused_among_600_are_found_without_reading_a_checkpoint(saver, database):
    graph = chain(saver, ask=ask)
    for name in ("0", "1"):
        graph.invoke({}, thread(name))
    graph.invoke(Command(resume="yes"), thread("0"))
    for number in range(2, 600):
        saver.copy_thread("1" if number % 10 else "0", number)
    for table in ("vs_checkpoints", "vs_writes", "vs_blobs"):
        sql(database, f"DELETE FROM {table}")

    paused = saver.threads(status="paused", waiting_at="ask")

    assert sorted(map(int, ids(paused))) == [number for number in range(600) if number % 10]


def test_any_id_comes_back_as_it_was_given(saver):
    names = ["it's; --", "nul \0", "é" * 4000, "%_"]
    for name in names:
        chain(saver, ask=ask).invoke({}, thread(name))

    assert statuses(saver) == dict.fromkeys(names, "paused")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"status": "waiting"}, "running, paused, failed, abandoned, done"),
        ({"status": 3}, "not a status"),
        ({"waiting_at": ["ask"]}, "waiting_at"),
        ({"idle_for": "3d"}, "timedelta"),
        ({"idle_for": -1}, "negative"),
        ({"limit": -1}, "limit"),
        ({"after": "t"}, "previous page"),
    ],
)
def test_mistakes_name_the_remedy(arguments, complaint):
    with pytest.raises(UsageError, match=complaint):
        ValidatedSaver().threads(**arguments)
