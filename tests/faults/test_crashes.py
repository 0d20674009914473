"""A process dies, is cancelled, forks or fills its disk. Nothing acknowledged is lost."""

import asyncio
import itertools
import random
import resource
import signal
import sqlite3
import time
from contextlib import closing, suppress

import pytest

from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.errors import StorageError
from tests.faults import raw
from tests.faults.graphs import (
    acomplete,
    balanced,
    complete,
    ledger,
    opening,
    put,
    thread,
    values_of,
)
from tests.support.forked import PROCESSES, running
from tests.support.processes import run_python

KILLS, KILLS_PER_THREAD, ROUNDS = 200, 5, 12


def work_until_killed(database, name, durability, pipe):
    """Reports each write that has returned, as its config and its task.

    A run hands its writes straight to a saver whose `put` is not overridden. That path is taken
    for no `durability`, and reports each checkpoint that the stream has left behind.
    """
    if not durability:
        pipe.send(None)
        graph = ledger(saver := ValidatedSaver(database))
        for spare in itertools.chain([name], (f"{name}, then {n}" for n in itertools.count())):
            given = None if saver.get_tuple(thread(spare)) else opening(ROUNDS)
            stream = graph.stream(
                given, thread(spare), stream_mode="checkpoints", durability="sync"
            )
            for (earlier, _), _ in itertools.pairwise(itertools.pairwise(stream)):
                pipe.send((earlier["config"]["configurable"], None))

    class Reporting(ValidatedSaver):
        def put(self, *args, **kwargs):
            config = super().put(*args, **kwargs)
            pipe.send((config["configurable"], None))
            return config

        def put_writes(self, config, writes, task_id, task_path=""):
            super().put_writes(config, writes, task_id, task_path)
            keys = ("thread_id", "checkpoint_ns", "checkpoint_id")
            pipe.send(({key: config["configurable"][key] for key in keys}, task_id))

    pipe.send(None)
    saver = Reporting(database)
    complete(saver, name, ROUNDS, durability=durability)
    for spare in itertools.count():
        complete(saver, f"{name}, then {spare}", ROUNDS, durability=durability)


def kill_a_worker(database, name, chance):
    """Returns what the worker had reported. Some die while opening the database."""
    reader, writer = PROCESSES.Pipe(duplex=False)
    durability = chance.choice(["sync", "async", None, None])
    with reader, running(work_until_killed, database, name, durability, writer) as worker:
        writer.close()
        reports = [reader.recv() for _ in range(chance.randint(1, 12))]
        time.sleep(chance.uniform(0, 0.004 if len(reports) > 1 else 0.03))
        worker.kill()
        worker.join()
        assert worker.exitcode == -signal.SIGKILL
        with suppress(EOFError):
            while True:
                reports.append(reader.recv())
    return reports[1:]


@pytest.mark.slow
def test_200_kills_lose_nothing_and_every_thread_resumes(database):
    chance, names = random.Random(6), set()
    for kill in range(KILLS):
        reports = kill_a_worker(database, f"thread {kill // KILLS_PER_THREAD}", chance)
        with ValidatedSaver(database) as saver:
            for address, task in reports:
                names.add(address["thread_id"])
                stored = saver.get_tuple({"configurable": address})
                if task is None:
                    assert stored is not None
                elif stored is not None:  # A task's writes can arrive before their checkpoint.
                    assert task in {writer for writer, _, _ in stored.pending_writes}
    assert len(names) >= KILLS // KILLS_PER_THREAD
    with ValidatedSaver(database) as saver:
        assert not saver.verify()
        for name in names:
            assert complete(saver, name, ROUNDS) == balanced(ROUNDS)


def test_a_checkpoint_that_is_put_late_holds_the_state_of_its_own_step(database):
    """LangGraph goes on filling a join's set after it has handed over the checkpoint."""

    class Slow(ValidatedSaver):
        def put(self, *args):
            time.sleep(0.02)
            return super().put(*args)

    with Slow(database) as saver:
        complete(saver, "t", 3)
        for state in ledger(saver).get_state_history(thread()):
            assert state.next in [("__start__",), ("advance",), ("debit", "credit"), ()]


async def test_cancelled_runs_hold_no_lock_and_resume(saver, database):
    chance, cancelled = random.Random(7), 0
    await acomplete(saver, "warm-up", 1)
    with ValidatedSaver(database) as other:
        for number in range(60):
            run = asyncio.create_task(acomplete(saver, f"t{number}", 5))
            await asyncio.sleep(chance.uniform(0, 0.015))
            run.cancel()
            await asyncio.wait([run])
            cancelled += run.cancelled()
            assert run.cancelled() or run.result() == balanced(5)
            put(other, "another connection", {"n": number})
            assert await acomplete(saver, f"t{number}", 5) == balanced(5)
    assert cancelled
    assert not await saver.averify()


def test_parent_and_child_both_write_after_a_fork(database):
    run_python(
        """
        import asyncio, os, sys
        from langgraph_validated_saver import ValidatedSaver
        from tests.faults.graphs import acomplete, complete

        saver = ValidatedSaver(sys.argv[1])
        complete(saver, "before", 3)
        asyncio.run(acomplete(saver, "before, async", 3))
        pid = os.fork()
        role = "parent" if pid else "child"
        for number in range(5):
            complete(saver, f"{role} {number}", 3)
        asyncio.run(acomplete(saver, f"{role}, async", 3))
        if pid:
            assert os.waitpid(pid, 0)[1] == 0
            complete(saver, "after", 3)
        """,
        database,
    )
    with ValidatedSaver(database) as saver:
        names = {stored.config["configurable"]["thread_id"] for stored in saver.list(None)}
        assert len(names) == 15
        assert all(values_of(saver, name)["entries"] == balanced(3)["entries"] for name in names)
        assert not saver.verify()


def fill_then_free(saver, fill, free):
    """Writes until the disk is full, and again once there is room."""
    noise, acknowledged = random.Random(8).randbytes, {}
    complete(saver, "before", 3)
    fill()
    with pytest.raises(StorageError, match=r"(?i)full|space|disk"):
        for number in range(200):
            values = {"noise": noise(20_000)}
            put(saver, f"t{number}", values)
            acknowledged[f"t{number}"] = values
    assert values_of(saver, "before")["entries"] == balanced(3)["entries"]
    with pytest.raises(StorageError):
        complete(saver, "stopped", 60, durability="sync")
    free()
    assert complete(saver, "stopped", 60) == balanced(60)
    assert {name: values_of(saver, name) for name in acknowledged} == acknowledged
    assert not saver.verify()


def hit_the_file_size_limit(path):
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    with ValidatedSaver(path) as saver:
        fill_then_free(
            saver,
            lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (raw.size(path) + 200_000, most)),
            lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most, most)),
        )


def test_the_system_refuses_to_grow_a_sqlite_file(sqlite_path):
    run_python(
        "import sys, tests.faults.test_crashes as t; t.hit_the_file_size_limit(sys.argv[1])",
        sqlite_path,
    )


def test_sqlite_reports_a_full_disk():
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        fill_then_free(
            ValidatedSaver(connection),
            lambda: connection.execute("PRAGMA max_page_count = 100").fetchall(),
            lambda: connection.execute("PRAGMA max_page_count = 1000000").fetchall(),
        )


def test_postgres_reports_a_full_disk(postgres_url):
    """Triggers raise the server's own disk_full error, from the 30th insert on."""

    def fill():
        connection.execute("""
            CREATE SEQUENCE inserts;
            CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF nextval('inserts') >= 30 THEN
                    RAISE disk_full USING MESSAGE = 'No space left on device';
                END IF;
                RETURN NEW;
            END $$""")
        for table in raw.tables(connection):
            connection.execute(
                f"CREATE TRIGGER full_disk AFTER INSERT ON {table} "
                "FOR EACH ROW EXECUTE FUNCTION full_disk()"
            )

    with ValidatedSaver(postgres_url) as saver, raw.connect(postgres_url) as connection:
        fill_then_free(saver, fill, lambda: connection.execute("DROP FUNCTION full_disk CASCADE"))
