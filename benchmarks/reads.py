"""Reading without running: the latest state in a new process, and a filtered listing."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from .bench import (
    OURS,
    STOCK,
    Bench,
    in_new_process,
    is_url,
    open_saver,
    play,
    require,
    thread,
    timed,
)
from .report import Figures, duration, ratio, table
from .workloads import WORKLOADS, Record, count, in_sequence

THREADS_PER_USER = 10
CHECKPOINTS_PER_THREAD = 3


def _first_read(who: str, database: str) -> float:
    with open_saver(who, database) as saver:
        seconds, latest = timed(partial(saver.get_tuple, thread()))
    require(latest.checkpoint["channel_values"], "a cold read found no state")
    return seconds


def _cold_read(bench: Bench, backend: str, name: str) -> dict[str, float]:
    make, full = WORKLOADS[name]
    with ExitStack() as stack:
        databases = {who: stack.enter_context(bench.database(backend)) for who in (STOCK, OURS)}
        with (
            open_saver(OURS, databases[OURS]) as ours,
            open_saver(STOCK, databases[STOCK]) as stock,
        ):
            play(make(bench.sized(full)), ours)
            # A stock saver reads no history, and takes long to write one.
            _, latest, metadata, *_ = ours.get_tuple(thread())
            root = {"configurable": {**thread()["configurable"], "checkpoint_ns": ""}}
            stock.put(root, latest, metadata, latest["channel_versions"])
        rounds = [
            [in_new_process(_first_read, *pair) for pair in databases.items()]
            for _ in range(bench.rounds * 2 + 1)
        ]
    return dict(zip(databases, map(statistics.median, zip(*rounds, strict=True)), strict=True))


@contextmanager
def _unsynced(who: str, database: str) -> Iterator[Any]:
    """Quicker to fill. Only its reads are timed."""
    options = "?options=-c%20synchronous_commit%3Doff" if is_url(database) else ""
    with open_saver(who, database + options) as saver:
        if who == STOCK and not options:
            saver.conn.execute("PRAGMA synchronous = OFF")
        yield saver


def _filtered_listing(bench: Bench, backend: str, threads: int) -> dict[str, float]:
    def listing(saver) -> float:
        seconds, found = timed(lambda: list(saver.list(None, filter={"user": "user 3"})))
        require(len(found) == THREADS_PER_USER * CHECKPOINTS_PER_THREAD, "a listing missed rows")
        return seconds

    with ExitStack() as stack:
        savers = {
            who: stack.enter_context(_unsynced(who, stack.enter_context(bench.database(backend))))
            for who in (STOCK, OURS)
        }
        for saver in savers.values():
            graph = in_sequence(Record, count).compile(checkpointer=saver)
            for number in range(threads):
                user = f"user {number % (threads // THREADS_PER_USER)}"
                graph.invoke({"n": number}, thread(number) | {"metadata": {"user": user}})
        rounds = [[*map(listing, savers.values())] for _ in range(bench.rounds * 2 + 1)]
    return dict(zip(savers, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def reads(bench: Bench) -> Figures:
    """The table of cold reads and of the filtered listing."""
    threads = bench.sized(2000)
    cases = [
        ("Cold read, chat", partial(_cold_read, name="chat")),
        ("Cold read, wide", partial(_cold_read, name="wide")),
        (f"Filtered listing, {threads:,} threads", partial(_filtered_listing, threads=threads)),
    ]
    rows = []
    for label, measure in cases:
        for backend in bench.backends:
            seconds = measure(bench, backend)
            stock, ours = seconds[STOCK], seconds[OURS]
            rows.append([label, backend, duration(stock), duration(ours), ratio(stock / ours, 1)])
    return Figures(table(["Read", "Database", "Stock", "Ours", "Faster"], rows))
