"""Reading without running: the latest state in a new process, and a filtered listing."""

from __future__ import annotations

import multiprocessing
import statistics
from contextlib import ExitStack
from functools import partial

from .bench import OURS, STOCK, Bench, open_saver, play, require, thread, timed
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
    # Each child has the imports and nothing else: no connection and no cache.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ExitStack() as stack:
        databases = {who: stack.enter_context(bench.database(backend)) for who in (STOCK, OURS)}
        for who, database in databases.items():
            with open_saver(who, database) as saver:
                play(make(bench.sized(full)), saver)
        pool = stack.enter_context(context.Pool(1, maxtasksperchild=1))
        rounds = [
            [pool.apply(_first_read, pair) for pair in databases.items()]
            for _ in range(bench.rounds * 2 + 1)
        ]
    return dict(zip(databases, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def _filtered_listing(bench: Bench, backend: str, threads: int) -> dict[str, float]:
    def listing(saver) -> float:
        seconds, found = timed(lambda: list(saver.list(None, filter={"user": "user 3"})))
        require(len(found) == THREADS_PER_USER * CHECKPOINTS_PER_THREAD, "a listing missed rows")
        return seconds

    with ExitStack() as stack:
        savers = {
            who: stack.enter_context(open_saver(who, stack.enter_context(bench.database(backend))))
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
    threads = bench.sized(2000)
    cases = [
        ("Cold read, chat", partial(_cold_read, name="chat"), 1),
        ("Cold read, wide", partial(_cold_read, name="wide"), 1),
        (f"Filtered listing, {threads:,} threads", partial(_filtered_listing, threads=threads), 5),
    ]
    rows = []
    for label, measure, target in cases:
        for backend in bench.backends:
            seconds = measure(bench, backend)
            stock, ours = seconds[STOCK], seconds[OURS]
            rows.append(
                [label, backend, duration(stock), duration(ours), ratio(stock / ours, target)]
            )
    return Figures(table(["Read", "Database", "Stock", "Ours", "Faster"], rows))
