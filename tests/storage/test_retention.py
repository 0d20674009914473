"""`expire`, `prune` and deletion remove what was asked for, and nothing that is still needed."""

import random
import threading
from datetime import timedelta

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from benchmarks.workloads import chat, delta_chat
from langgraph_validated_saver import (
    CorruptCheckpointError,
    Expiry,
    StaleCheckpointError,
    UsageError,
    ValidatedSaver,
)
from tests.faults import raw
from tests.faults.graphs import Box, ask, asking, balanced, complete, put, thread, values_of

DAY = timedelta(days=1)


def backdate(database, name, days):
    with raw.connect(database) as connection:
        connection.execute(
            f"UPDATE vs_thread_rows SET updated_at = updated_at - {days * 86_400 * 10**6} "
            f"WHERE thread_id = '{name}'"
        )


def names(saver):
    return sorted(row.thread_id for row in saver.threads())


def history(saver, name="t"):
    return list(saver.list(thread(name)))


def reviewing(saver, draft="first", review=ask):
    steps = [("draft", lambda state: {"value": draft}), ("polish", lambda state: {})]
    builder = StateGraph(Box).add_sequence([*steps, ("review", review)])
    return builder.add_edge(START, "draft").compile(checkpointer=saver)


def test_old_finished_threads_go_and_waiting_ones_only_when_asked(saver, database):
    complete(saver, "old", 1)
    complete(saver, "new", 1)
    asking(saver).invoke({"value": 1}, thread("paused"))
    with pytest.raises(KeyError):
        asking(saver).invoke({}, thread("failed"))
    for name in ("old", "paused", "failed"):
        backdate(database, name, 2)

    assert saver.expire(3 * DAY) == Expiry()
    assert saver.expire(DAY).threads == 1
    assert names(saver) == ["failed", "new", "paused"]
    assert saver.expire(DAY, status=["paused", "failed"]).threads == 2
    assert names(saver) == ["new"]


def test_a_running_thread_is_left_alone(saver):
    def tidy(state):
        return {"value": saver.expire(0, status=["done", "paused", "failed", "abandoned"]).threads}

    graph = StateGraph(Box).add_node(tidy).add_edge(START, "tidy").compile(checkpointer=saver)
    assert graph.invoke({}, thread()) == {"value": 0}


@pytest.mark.parametrize("keep_last", [None, 2])
def test_a_dry_run_changes_nothing_and_tells_what_would_go(saver, database, keep_last):
    for name in "abc":
        complete(saver, name, 3)
    before = raw.rows(database)
    foretold = saver.expire(0, keep_last=keep_last, dry_run=True)
    assert raw.rows(database) == before
    assert (foretold.threads, foretold.checkpoints) == (3, 3 * (9 - (keep_last or 0)))
    assert foretold.bytes > 0
    assert saver.expire(0, keep_last=keep_last) == foretold
    assert saver.expire(0, keep_last=keep_last) == Expiry()


async def test_many_threads_go_in_batches_and_leave_no_row(saver, database):
    complete(saver, 0, 2)
    for number in range(1, 120):
        saver.copy_thread(0, number)
    batches = []
    assert (await saver.aexpire(0, on_progress=batches.append)).threads == sum(batches) == 120
    assert len(batches) > 1
    assert [table for table, rows in raw.rows(database).items() if rows] == ["vs_schema"]


def test_expiry_gives_the_space_back(database):
    noise = random.Random(3).randbytes
    with ValidatedSaver(database) as saver:
        complete(saver, "kept", 2)
        for number in range(5):
            put(saver, number, {"noise": noise(600_000)})
            backdate(database, number, 2)
        full = raw.size(database)
        saver.expire(DAY)
        assert raw.size(database) < full - 2_800_000
        assert names(saver) == ["kept"]


@pytest.mark.parametrize("keep_last", [1, 3])
def test_the_last_checkpoints_stay_as_they_were(saver, keep_last):
    workload = chat(12)
    workload.builder.compile(checkpointer=saver).batch(
        workload.inputs, thread() | {"max_concurrency": 1}
    )
    before = history(saver)
    saver.expire(0, keep_last=keep_last)
    assert history(saver) == before[:keep_last]
    assert saver.output("t", "reply_0") == {"messages": values_of(saver)["messages"][-1:]}
    assert not saver.verify()


def test_a_delta_channel_keeps_the_ancestors_that_it_needs(saver):
    workload = delta_chat(8)
    graph = workload.builder.compile(checkpointer=saver)
    state = [graph.invoke(given, thread()) for given in workload.inputs][-1]
    saver.expire(0, keep_last=1)
    assert graph.get_state(thread()).values == state


@pytest.mark.parametrize("nested", [False, True])
def test_the_verdict_and_the_question_survive(saver, nested):
    def build(draft):
        return reviewing(saver, draft, asking(None) if nested else ask)

    build("first").invoke({}, thread())
    refusal = str(saver.check(build("second"), thread()))
    assert saver.expire(0, status="paused", keep_last=1).checkpoints

    assert str(saver.check(build("second"), thread())) == refusal
    with pytest.raises(StaleCheckpointError):
        build("second").invoke(Command(resume="yes"), thread())
    assert saver.output("t", "draft") == {"value": "first"}
    state = build("first").invoke(Command(resume="yes"), thread())
    assert state == {"value": "first", "answer": "yes"}


def test_finished_calls_of_a_subgraph_go_but_their_latest_output_stays(saver):
    graph = reviewing(saver, review=asking(None))
    for answer in range(5):
        graph.invoke({}, thread())
        graph.invoke(Command(resume=f"answer {answer}"), thread())
    saver.expire(0, keep_last=1)
    assert len(history(saver)) == 1
    assert saver.output("t", "review/ask") == {"answer": "answer 4"}


def test_a_subgraph_with_a_memory_of_its_own_keeps_it(saver):
    def count(state):
        return {"calls": state.get("calls", 0) + 1}

    counter = StateGraph(dict).add_node(count).add_edge(START, "count").compile(checkpointer=True)
    graph = reviewing(saver, review=lambda state: {"answer": counter.invoke({})["calls"]})
    graph.invoke({}, thread())
    inner = [found for found in history(saver) if found.config["configurable"]["checkpoint_ns"]]
    saver.expire(0, keep_last=1)
    assert history(saver)[1:] == inner[:1]


def test_pruning_beside_live_runs_loses_nothing(saver, database):
    stop, removed = threading.Event(), []

    def sweep():
        with ValidatedSaver(database) as other:
            while not stop.wait(0.005):
                removed.append(other.expire(0, status=["running", "done"], keep_last=1).checkpoints)

    sweeper = threading.Thread(target=sweep)
    sweeper.start()
    try:
        runs = 0
        while runs < 3 or (sum(map(bool, removed)) < 8 and sweeper.is_alive()):
            assert complete(saver, runs, 15, durability="sync") == balanced(15)
            runs += 1
        assert sweeper.is_alive()
    finally:
        stop.set()
        sweeper.join()
    with ValidatedSaver(database) as cold:
        assert all(values_of(cold, n)["entries"] == balanced(15)["entries"] for n in range(runs))
        assert not cold.verify()


def test_a_damaged_thread_does_not_shield_older_ones(saver, database):
    complete(saver, "older", 2)
    complete(saver, "damaged", 2)
    with raw.connect(database) as connection:
        connection.execute(
            "UPDATE vs_writes SET body = substr(body, 2) "
            "WHERE tk = (SELECT tk FROM vs_thread_rows WHERE thread_id = 'damaged')"
        )
    with pytest.raises(CorruptCheckpointError, match="damaged"):
        saver.expire(0, keep_last=1)
    assert len(history(saver, "older")) == 1
    assert saver.expire(0).threads == 2


def test_deleting_the_latest_run_puts_the_thread_back_where_it_waited(saver):
    graph = asking(saver)
    graph.invoke({"value": 1}, thread() | {"metadata": {"run_id": "asks"}})
    graph.invoke(Command(resume="yes"), thread() | {"metadata": {"run_id": "answers"}})
    saver.delete_for_runs(["answers"])
    assert [(row.status, row.waiting_at) for row in saver.threads()] == [("paused", ("ask",))]
    assert not saver.verify()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"older_than": -1}, "not negative"),
        ({"older_than": "30d"}, "timedelta"),
        ({"older_than": float("nan")}, "timedelta"),
        ({"older_than": 0, "keep_last": 0}, "at least 1"),
        ({"older_than": 0, "keep_last": True}, "at least 1"),
        ({"older_than": 0, "status": "finished"}, "not a status"),
    ],
)
def test_a_mistake_removes_nothing(arguments, complaint):
    saver = ValidatedSaver()
    complete(saver, "t", 1)
    with pytest.raises(UsageError, match=complaint):
        saver.expire(**arguments)
    assert len(history(saver)) == 5
