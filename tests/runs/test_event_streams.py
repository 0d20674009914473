"""`astream_events` runs its graph in a task of its own, which hears late of a `break`."""

import asyncio

import pytest

from langgraph_validated_saver import ThreadBusyError
from tests.support.releases import CONFIG, App

SOURCE = """
GATE = asyncio.Event()
class State(TypedDict):
    log: Annotated[list, operator.add]
async def slow(state):
    await GATE.wait()
    return {"log": ["slow"]}
builder = chain(State, ("first", lambda state: {"log": ["first"]}), slow)
"""


def is_start_of(event, node):
    return (event["event"], event["name"]) == ("on_chain_start", node)


async def test_a_resume_after_a_break_takes_over(saver, tmp_path):
    app = App(tmp_path, saver)
    graph = app.release(SOURCE.replace("await GATE.wait()", "await asyncio.sleep(WAITS.pop())"))
    app.module.WAITS = [0, 60]
    async for event in graph.astream_events({"log": []}, CONFIG):
        if is_start_of(event, "slow"):
            while len(app.module.WAITS) == 2:
                await asyncio.sleep(0)
            break
    assert await graph.ainvoke(None, CONFIG) == {"log": ["first", "slow"]}


async def test_a_stream_that_is_still_read_keeps_the_thread(saver, tmp_path):
    app = App(tmp_path, saver)
    graph = app.release(SOURCE)
    async for event in graph.astream_events({"log": []}, CONFIG):
        if is_start_of(event, "slow"):
            with pytest.raises(ThreadBusyError):
                await graph.ainvoke(None, CONFIG)
            app.module.GATE.set()
    assert app.state().values == {"log": ["first", "slow"]}


async def test_a_breakpoint_after_the_last_node_leaves_the_thread_done(saver, tmp_path):
    app = App(tmp_path, saver)
    graph = app.release(SOURCE, interrupt_after=["slow"])
    app.module.GATE.set()
    await graph.ainvoke({"log": []}, CONFIG)
    assert [row.status for row in saver.threads()] == ["done"]
