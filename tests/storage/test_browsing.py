"""An async listing of a SQLite file waits for no other work, and leaves nothing open."""

import asyncio
import threading

import pytest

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


async def test_it_does_not_queue_behind_blocked_writes(saver, sqlite_path):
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
