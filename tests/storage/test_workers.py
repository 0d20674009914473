"""The saver's threads: what waits for what, and that nothing is left open."""

import asyncio
import threading
import time

import pytest
from langgraph.graph import START, StateGraph

from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.storage import workers
from tests.faults import raw
from tests.faults.graphs import acomplete
from tests.support.processes import run_python


@pytest.fixture
async def saver(sqlite_path):
    async with ValidatedSaver(sqlite_path) as saver:
        await acomplete(saver, "t", 1)
        yield saver


async def test_a_listing_does_not_queue_behind_blocked_writes(saver, sqlite_path):
    with raw.connect(sqlite_path) as connection:
        connection.execute("BEGIN IMMEDIATE")
        # Enough of them to take up every thread that the saver has.
        count = workers.MAX_WORKERS + 1
        blocked = asyncio.gather(
            *(saver.adelete_thread(n) for n in range(count)),
            *(acomplete(saver, f"run {n}", 1) for n in range(count)),
        )
        await asyncio.sleep(0.05)
        try:
            listed = await asyncio.wait_for(saver.athreads(), 30)
        finally:
            connection.execute("ROLLBACK")
    await blocked
    assert [row.thread_id for row in listed] == ["t"]


async def test_a_burst_of_listings_opens_a_bounded_number_of_connections(saver):
    before = threading.active_count()
    listings = asyncio.gather(*(saver.athreads() for _ in range(300)))
    for _ in range(3):
        await asyncio.sleep(0)
    assert threading.active_count() < before + workers.MAX_WORKERS + 1
    assert await listings == [saver.threads()] * 300


def test_cancelled_listings_and_a_fork_hold_up_neither_writes_nor_exit(sqlite_path):
    printed = run_python(
        """
        import asyncio, os, sys, warnings
        from langgraph_validated_saver import ValidatedSaver
        from tests.faults.graphs import complete

        async def main():
            for turns in range(40):
                listing = asyncio.create_task(saver.athreads())
                for _ in range(turns):
                    await asyncio.sleep(0.0001 * (turns % 2))
                listing.cancel()
            listing = asyncio.create_task(saver.athreads())
            await asyncio.sleep(0.0005)
            if not (pid := os.fork()):
                complete(saver, "child", 1)
                os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0
            assert await listing
            print(len(await saver.athreads()))
            asyncio.create_task(saver.athreads())
            await asyncio.sleep(0)

        warnings.simplefilter("ignore", DeprecationWarning)  # Of a fork beside threads.
        saver = ValidatedSaver(sys.argv[1])
        complete(saver, "t", 1)
        asyncio.run(main())
        """,
        sqlite_path,
        timeout=60,
    )
    assert printed == "2"


def test_serial_workers_keep_to_one_thread_and_to_the_order(monkeypatch):
    monkeypatch.setattr(workers, "STALL_SECONDS", 60)
    serial, done, may_start = workers.SerialWorkers("test"), [], threading.Event()
    serial.submit(may_start.wait, 30)
    futures = [
        serial.submit(lambda n: done.append((n, threading.get_ident())), n) for n in range(50)
    ]
    cancelled = futures.pop(7)
    assert cancelled.cancel()
    failing = serial.submit(int, "no number")
    may_start.set()
    assert isinstance(failing.exception(30), ValueError)
    assert [n for n, _ in done] == [n for n in range(50) if n != 7]
    assert len({thread for _, thread in done}) == 1
    assert serial.submit(int, "1").result(30) == 1


def test_jobs_that_are_stuck_do_not_hold_up_serial_workers():
    serial, release = workers.SerialWorkers("test"), threading.Event()
    stuck = [serial.submit(release.wait, 30) for _ in range(3)]
    assert serial.submit(int, "1").result(20) == 1
    assert not any(future.done() for future in stuck)
    release.set()
    assert all(future.result(30) for future in stuck)


def test_writes_that_nobody_waits_for_are_committed_while_a_node_runs(sqlite_path):
    def wait_to_be_read(state):
        deadline = time.monotonic() + 30
        with raw.connect(sqlite_path) as connection:
            query = "SELECT 1 FROM vs_writes WHERE node = 'first'"
            while not connection.execute(query).fetchall() and time.monotonic() < deadline:
                time.sleep(0.01)
            return {"seen": len(connection.execute(query).fetchall())}

    nodes = [("first", lambda state: {"seen": 0}), wait_to_be_read]
    builder = StateGraph(dict).add_sequence(nodes).add_edge(START, "first")
    with ValidatedSaver(sqlite_path) as saver:
        assert builder.compile(saver).invoke({}, {"configurable": {"thread_id": 1}}) == {"seen": 1}
