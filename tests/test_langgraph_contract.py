"""What the package assumes of LangGraph's internals. A new LangGraph that differs fails here."""

import asyncio
import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt

from langgraph_validated_saver import GraphNotFoundError, StaleCheckpointError, ValidatedSaver
from langgraph_validated_saver._langgraph import names, tasks

CONFIG = {"configurable": {"thread_id": "t"}}


class State(TypedDict):
    n: int


def build(saver, step):
    builder = StateGraph(State).add_edge(START, "add")
    builder.add_sequence([("add", lambda s: {"n": s["n"] + step}), ("keep", lambda s: None)])
    return builder.compile(checkpointer=saver, interrupt_before=["keep"])


async def drain(chunks):
    return [chunk async for chunk in chunks]


WAYS_TO_RUN = {
    "invoke": lambda graph, given: graph.invoke(given, CONFIG),
    "invoke v2": lambda graph, given: graph.invoke(given, CONFIG, version="v2"),
    "stream": lambda graph, given: list(graph.stream(given, CONFIG, stream_mode="messages")),
    "batch": lambda graph, given: graph.batch([given], CONFIG),
    "bound config": lambda graph, given: graph.with_config(CONFIG).invoke(given),
    "in a chain": lambda graph, given: (graph | dict).invoke(given, CONFIG),
    "ainvoke": lambda graph, given: asyncio.run(graph.ainvoke(given, CONFIG)),
    "abatch": lambda graph, given: asyncio.run(graph.abatch([given], CONFIG)),
    "astream": lambda graph, given: asyncio.run(drain(graph.astream(given, CONFIG))),
    "events": lambda graph, given: asyncio.run(drain(graph.astream_events(given, CONFIG))),
}


@pytest.mark.parametrize("run", WAYS_TO_RUN.values(), ids=WAYS_TO_RUN)
def test_every_way_to_run_a_graph_is_checked_and_ends_its_lease(run):
    saver = ValidatedSaver()
    run(build(saver, 1), {"n": 0})
    with pytest.raises(StaleCheckpointError, match="step: 1 -> 2"):
        run(build(saver, 2), None)
    assert [row.status for row in saver.threads()] == ["paused"]
    run(build(saver, 1), None)
    assert [row.status for row in saver.threads()] == ["done"]


def test_reading_state_inside_a_node_is_no_run():
    saver = ValidatedSaver()
    build(saver, 1).invoke({"n": 0}, CONFIG)
    changed = build(saver, 2)
    reader = StateGraph(State).add_node("read", lambda _: changed.get_state(CONFIG).values)
    graph = reader.add_edge(START, "read").compile(checkpointer=saver)
    assert graph.invoke({"n": 9}, {"configurable": {"thread_id": "other"}}) == {"n": 1}


class Elsewhere(BaseCheckpointSaver):
    """A wrapper that reads on a thread of its own, and with a config of its own making."""

    def __init__(self, saver):
        super().__init__()
        self.saver, self.put, self.put_writes = saver, saver.put, saver.put_writes

    def get_tuple(self, config):
        with ThreadPoolExecutor(1) as pool:
            own = {key: copy.copy(value) for key, value in config["configurable"].items()}
            return pool.submit(self.saver.get_tuple, {"configurable": own}).result()


def test_a_run_whose_graph_is_hidden_is_never_left_unchecked_silently():
    with pytest.raises(GraphNotFoundError, match='on_stale="ignore"'):
        build(Elsewhere(ValidatedSaver()), 1).invoke({"n": 0}, CONFIG)
    unchecked = Elsewhere(ValidatedSaver(on_stale="ignore"))
    assert build(unchecked, 1).invoke({"n": 0}, CONFIG) == {"n": 1}


def test_the_saver_keeps_nothing_of_a_run_alive():
    class Given(dict):
        pass

    saver, given = ValidatedSaver(), Given(n=0)
    graph = build(saver, 1)
    graph.invoke(given, CONFIG)
    alive = weakref.ref(given), weakref.ref(graph)
    del given, graph
    gc.collect()
    assert [reference() for reference in alive] == [None, None]


def test_task_and_question_ids_are_worked_out_as_langgraph_does():
    @task
    def ask():
        return interrupt("?")

    builder = StateGraph(State).add_node("sent", lambda _: interrupt("?"))
    builder.add_node("first", lambda _: None).add_node("joined", lambda _: ask().result())
    builder.add_edge(START, "first").add_edge(["first"], "joined")
    builder.add_conditional_edges("first", lambda _: Send("sent", {"n": 1}))
    graph = builder.compile(checkpointer=(saver := ValidatedSaver()))
    graph.invoke({"n": 0}, CONFIG)
    saved, (sent, joined) = saver.get_tuple(CONFIG), graph.get_state(CONFIG).tasks

    for known in (graph, None):
        place = tasks.TaskHome("", saved.checkpoint, saved.metadata["step"] + 1, known)
        waiting = list(tasks.waiting_tasks(saved.checkpoint["channel_values"], known))
        assert [place.task_id(*one) for one in waiting] == [sent.id, joined.id]

    caller_ns = names.task_namespace("", "joined", joined.id)
    call_path = f"~__pregel_push, {waiting[1][1]}, {0:010}, {1:010}"
    call_ns = names.task_namespace(caller_ns, "ask", place.call_id(caller_ns, "ask", call_path))
    assert tasks.caller_path(call_path) == waiting[1][1]
    assert joined.interrupts[0].id == names.question_id(call_ns, 0)
