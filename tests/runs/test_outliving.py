"""A subgraph may outlive its run: in a background task, or in a thread that a cancel misses."""

import asyncio
import operator
import threading
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph

from langgraph_validated_saver import ThreadBusyError

THREAD = {"configurable": {"thread_id": "t"}}
PATIENCE = 60


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]


def in_sequence(*nodes):
    return StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__)


@pytest.mark.parametrize("begins", ["during the run", "after the run"])
async def test_background_work_goes_on_and_does_not_hold_the_thread(saver, begins):
    may_begin, has_begun, may_end, background = *(asyncio.Event() for _ in range(3)), []

    async def extract(state):
        has_begun.set()
        await may_end.wait()
        return {"log": ["extracted"]}

    async def remember(state):
        return {"log": ["remembered"]}

    memory = in_sequence(extract, remember).compile()

    async def later():
        await may_begin.wait()
        return await memory.ainvoke({})

    async def reply(state):
        if not background:
            background.append(asyncio.create_task(later()))
            if begins == "during the run":
                may_begin.set()
                await has_begun.wait()
        return {"log": ["replied"]}

    graph = in_sequence(reply).compile(saver)
    await graph.ainvoke({}, THREAD)
    may_begin.set()
    await has_begun.wait()

    assert await graph.ainvoke({}, THREAD) == {"log": ["replied", "replied"]}
    may_end.set()
    assert await background[0] == {"log": ["extracted", "remembered"]}

    inner = [one for one in saver.list(THREAD) if one.config["configurable"]["checkpoint_ns"]]
    assert inner[0].checkpoint["channel_values"]["log"] == ["extracted", "remembered"]
    assert [row.status for row in saver.threads()] == ["done"]
    assert saver.verify() == []


@pytest.mark.parametrize("cancelled", ["in the subgraph", "before the subgraph"])
async def test_what_a_cancelled_run_leaves_behind_stops_and_stores_nothing(saver, cancelled):
    waiting, go_on, ended = (threading.Event() for _ in range(3))
    paid, errors = [], []

    def wait_if(place):
        if place == cancelled:
            waiting.set()
            go_on.wait(PATIENCE)

    def prepare(state):
        wait_if("in the subgraph")
        return {"log": ["prepared"]}

    def pay(state):
        paid.append(1)

    payment = in_sequence(prepare, pay).compile()

    def checkout(state):
        try:
            wait_if("before the subgraph")
            return payment.invoke(state)
        except Exception as error:
            errors.append(error)
            raise
        finally:
            ended.set()

    graph = in_sequence(checkout).compile(saver)
    run = asyncio.create_task(graph.ainvoke({}, THREAD))
    await asyncio.to_thread(waiting.wait, PATIENCE)
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    stored = list(saver.list(THREAD))

    go_on.set()
    await asyncio.to_thread(ended.wait, PATIENCE)

    assert [type(error) for error in errors] == [ThreadBusyError]
    assert (paid, list(saver.list(THREAD))) == ([], stored)
    assert await graph.ainvoke(None, THREAD) == {"log": ["prepared"]}
    assert paid == [1]
