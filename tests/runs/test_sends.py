"""A `Send` is known by its argument: in outputs, the view, progress, errors and `invalidate`."""

import asyncio
import json
import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from langgraph_validated_saver import (
    RepairError,
    StaleCheckpointError,
    UsageError,
    ValidatedSaver,
    progress,
)
from tests.runs.graphs import State, T, ask, chain, echo, says, sql
from tests.support.releases import App, ran

JOBS = [{"value": number} for number in range(4)]


class OnlyLog(TypedDict):
    log: Annotated[list, operator.add]


def fan_out(saver, work, last=ask, jobs=JOBS):
    builder = StateGraph(State).add_node("work", work).add_node("last", last)
    builder.add_conditional_edges(START, lambda state: [Send("work", job) for job in jobs])
    return builder.add_edge("work", "last").compile(saver)


def view(database):
    rows = sql(database, "SELECT node, CAST(input AS text) FROM vs_outputs")
    return sorted((node, json.loads(text or "{}").get("value")) for node, text in rows)


def is_odd(job):
    return job["value"] % 2


def test_each_output_has_its_argument(saver, via):
    via(fan_out(saver, echo, says("end"))).invoke({}, T)

    last, *sent = via(saver).outputs("t")
    assert last.input is None
    assert [(one.input, one.value) for one in sent[::-1]] == [(job, echo(job)) for job in JOBS]
    assert sent[0].to_dict()["input"] == JOBS[-1]


def test_so_has_one_that_a_command_sent_or_that_outlived_its_checkpoint(saver):
    def split(state):
        return Command(goto=[Send("work", job) for job in JOBS])

    builder = StateGraph(State).add_node(split).add_node("work", echo).add_edge(START, "split")
    builder.compile(saver).invoke({}, T)
    assert [one.input for one in saver.outputs("t", "work")] == JOBS[::-1]

    saver.prune(["t"])
    assert [one.input for one in saver.outputs("t", "work")] == JOBS[-1:]


def test_the_view_has_it_also_after_an_accept_and_a_repair(database):
    expected = [("work", number) for number in range(4)]
    with ValidatedSaver(database, queryable=True) as saver:
        fan_out(saver, echo).invoke({}, T)
        assert view(database) == expected

        saver.accept(fan_out(saver, says("a")), T, reason="same")
        assert view(database) == expected

        saver.rerun(fan_out(saver, says("b")), T)
        assert view(database) == expected


def test_a_result_that_an_accept_carries_over_keeps_it_in_the_view(database):
    def work(job):
        return {"log": [interrupt("Three?") if job["value"] == 3 else "done"]}

    with ValidatedSaver(database, queryable=True) as saver:
        graph = fan_out(saver, work)
        graph.invoke({}, T)
        saver.invalidate("t")
        migrate = {"": lambda state: state | {"value": 1}, "work": lambda job: job}
        saver.accept(graph, T, reason="same", migrate=migrate)

        assert view(database) == [("work", number) for number in range(3)]


def test_progress_names_it(saver):
    def work(job):
        progress().save("half", done=job["value"])
        interrupt("Go on?")

    events = list(fan_out(saver, work).stream({}, T, stream_mode="custom"))

    saved = sorted(saver.thread("t").progress, key=lambda task: task.done)
    assert [task.input for task in saved] == JOBS
    assert sorted(event["progress"]["input"]["value"] for event in events) == [0, 1, 2, 3]


@pytest.mark.parametrize("nested", [False, True])
async def test_the_error_of_a_batch_is_the_cause_and_names_the_send(saver, nested):
    async def work(job):
        if job["value"] == 2:
            raise ValueError("no such page")
        await asyncio.sleep(60)

    with pytest.raises(ValueError, match="no such page"):
        await fan_out(saver, chain(None, fetch=work) if nested else work).ainvoke({}, T)

    node = "work/fetch" if nested else "work"
    assert saver.thread("t").error == f"{node} (sent {{\"value\": 2}}): ValueError('no such page')"
    failed = [entry for entry in saver.timeline("t").entries if entry.kind == "failed"]
    assert [(entry.node, entry.input) for entry in failed] == [(node, {"value": 2})]


class TestInvalidateWhere:
    def test_the_thread_is_stale_and_each_result_counts_once(self, saver, via):
        graph = fan_out(saver, echo)
        graph.invoke({}, T)

        assert via(saver).invalidate("t", "work", where=lambda job: job["value"] == 9) == 0
        assert not saver.check(graph, T).stale
        assert via(saver).invalidate("t", "work", where=lambda job: job["value"] == 1) == 1
        with pytest.raises(StaleCheckpointError, match="invalidated"):
            graph.invoke(Command(resume="yes"), T)
        assert saver.invalidate("t", "work", where=is_odd) == 1
        assert saver.invalidate("t", "work") == 2
        assert saver.invalidate("t", "work", where=lambda job: True) == 0
        assert saver.verify() == []

    @pytest.mark.parametrize("node", ["work", "work/fetch"])
    @pytest.mark.parametrize("waits_inside", [False, True])
    def test_a_repair_redoes_only_the_chosen(self, saver, via, node, waits_inside, tmp_path):
        app = App(tmp_path, saver)

        def fetch(job):
            ran(job["value"])
            return {"log": [job["value"]]}

        inner = {"fetch": fetch, "review": ask} if waits_inside else {"fetch": fetch}
        subgraph = StateGraph(State, output_schema=OnlyLog).add_sequence(list(inner.items()))
        graph = fan_out(saver, subgraph.add_edge(START, "fetch").compile())
        graph.invoke({}, T)
        before = graph.get_state(T).values
        for where, redone in ((is_odd, [1, 3]), (lambda job: job["value"] == 2, [2])):
            app.calls()
            saver.invalidate("t", node, where=where)
            via(saver).rerun(graph, T)

            assert sorted(app.calls()) == redone
            assert graph.get_state(T).values == before
            assert not saver.check(graph, T).stale

    def test_an_accept_overrules_it(self, saver):
        graph = fan_out(saver, echo)
        graph.invoke({}, T)
        saver.invalidate("t", "work", where=is_odd)
        saver.accept(graph, T, reason="false alarm")

        assert not saver.check(graph, T).stale
        assert saver.invalidate("t", "work", where=is_odd) == 2

    def test_mistakes_change_nothing(self, saver):
        graph = fan_out(saver, echo, says("end"))
        graph.invoke({}, T)

        with pytest.raises(UsageError, match="needs the node"):
            saver.invalidate("t", where=is_odd)
        with pytest.raises(UsageError, match="takes a function"):
            saver.invalidate("t", "work", where={"value": 1})
        with pytest.raises(UsageError, match="did not run for a Send"):
            saver.invalidate("t", "last", where=is_odd)
        with pytest.raises(ZeroDivisionError):
            saver.invalidate("t", "work", where=lambda job: 1 / job["value"])
        saver.prune(["t"])
        with pytest.raises(RepairError, match="pruned"):
            saver.invalidate("t", "work", where=is_odd)
        assert saver.events("t") == []
        assert saver.thread("t").status == "done"
