"""Many processes, threads and tasks on one database, and the calls that hang a stock saver."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from langchain_core.messages import HumanMessage

from benchmarks.workloads import chat
from langgraph_validated_saver import ValidatedSaver
from tests.faults.graphs import (
    acomplete,
    balanced,
    complete,
    put,
    thread,
    values_of,
)
from tests.support.forked import PROCESSES, running
from tests.support.processes import run_python

pytestmark = pytest.mark.timeout(180)


def start_together(database, worker, runs, barrier):
    barrier.wait(60)
    with ValidatedSaver(database) as saver:
        for run in range(runs):
            assert complete(saver, f"{worker}.{run}", 5) == balanced(5)


def race(database, workers, runs):
    barrier = PROCESSES.Barrier(workers)
    with ExitStack() as stack:
        processes = [
            stack.enter_context(running(start_together, database, worker, runs, barrier))
            for worker in range(workers)
        ]
        for process in processes:
            process.join()
    assert [process.exitcode for process in processes] == [0] * workers
    with ValidatedSaver(database) as saver:
        assert len(saver.threads(status="done", limit=1000)) == workers * runs
        assert not saver.verify()


@pytest.mark.parametrize("attempt", range(3))
@pytest.mark.slow
def test_eight_processes_start_on_an_empty_database(database, attempt):
    race(database, workers=8, runs=1)


@pytest.mark.slow
def test_sixteen_processes_share_a_sqlite_file(sqlite_path):
    race(sqlite_path, workers=16, runs=10)


@pytest.mark.slow
def test_64_threads_run_at_once(saver):
    with ThreadPoolExecutor(64) as pool:
        results = list(pool.map(lambda number: complete(saver, number, 5), range(64)))
    assert results == [balanced(5)] * 64
    assert not saver.verify()


@pytest.mark.slow
async def test_64_tasks_run_at_once(saver):
    results = await asyncio.gather(*(acomplete(saver, number, 5) for number in range(64)))
    assert results == [balanced(5)] * 64
    assert not await saver.averify()


def test_a_saver_sees_what_another_did_to_its_thread(saver, database):
    def say(through, text):
        graph = chat(0).builder.compile(checkpointer=through)
        messages = graph.invoke({"messages": [HumanMessage(text)]}, thread())["messages"]
        return "".join(message.content for message in messages[::2])

    with ValidatedSaver(database) as other:
        assert [say(saver, "a"), say(other, "b"), say(saver, "c")] == ["a", "ab", "abc"]
        other.prune(["t"], strategy="keep_latest")
        assert say(saver, "d") == "abcd"
        other.delete_thread("t")
        assert [say(other, "w"), say(other, "x"), say(saver, "y")] == ["w", "wx", "wxy"]
        other.delete_thread("t")
        assert [say(saver, "z"), say(other, "!")] == ["z", "z!"]
    assert not saver.verify()


def test_reads_and_writes_work_inside_a_listing(saver):
    complete(saver, "t", 40)
    history = list(saver.list(thread()))
    for stored, expected in zip(saver.list(thread()), history, strict=True):
        assert saver.get_tuple(stored.config) == expected
        put(saver, "other", {"step": stored.metadata["step"]})
    assert values_of(saver, "other") == {"step": -1}


async def test_reads_and_writes_work_inside_an_async_listing(saver):
    await acomplete(saver, "t", 3)
    steps = []
    async for stored in saver.alist(thread()):
        assert await saver.aget_tuple(stored.config) == stored
        steps.append(stored.metadata["step"])
        assert await acomplete(saver, f"step {steps[-1]}", 1) == balanced(1)
    assert steps == list(range(7, -2, -1))


async def test_abandoned_listings_hold_nothing(saver):
    await acomplete(saver, "t", 3)
    listings = [(saver.list(None), saver.alist(None)) for _ in range(40)]
    for listing, async_listing in listings:
        assert next(listing) == await anext(async_listing)
    assert await acomplete(saver, "next", 3) == balanced(3)


async def test_sync_calls_work_on_the_event_loop(saver):
    run = asyncio.create_task(acomplete(saver, "async", 20))
    await asyncio.sleep(0.01)
    assert complete(saver, "sync", 3) == balanced(3)
    assert await run == balanced(20)


def test_one_saver_serves_sync_calls_and_one_event_loop_after_another(saver):
    assert complete(saver, "sync", 2) == balanced(2)
    for name in ("first loop", "second loop"):
        assert asyncio.run(acomplete(saver, name, 2)) == balanced(2)


def test_a_process_exits_without_closing_its_saver(database):
    printed = run_python(
        """
        import asyncio, sys
        from langgraph_validated_saver import ValidatedSaver
        from tests.faults.graphs import acomplete, complete

        async def main():
            global unfinished
            await acomplete(saver, "async", 2)
            unfinished = saver.alist(None)
            await anext(unfinished)

        sys.stderr = sys.stdout
        saver = ValidatedSaver(sys.argv[1])
        complete(saver, "sync", 2)
        asyncio.run(main())
        """,
        database,
        timeout=60,
    )
    assert printed == ""
    with ValidatedSaver(database) as saver:
        assert {row.thread_id for row in saver.threads(status="done")} == {"sync", "async"}
