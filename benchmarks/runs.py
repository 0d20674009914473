"""Whole runs, sync and async: the time from the first invoke to the last, and the bytes left."""

from __future__ import annotations

import asyncio
import gc
import statistics
import time
from collections import defaultdict
from functools import cache, partial
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver

from .bench import (
    OURS,
    POSTGRES,
    SQLITE,
    STOCK,
    Bench,
    async_stock,
    open_saver,
    play,
    require,
    stored_bytes,
    thread,
    timed,
)
from .chart import ratio_chart
from .report import Figures, duration, ratio, size, table
from .workloads import WORKLOADS, Workload

# Stock divided by ours, for time and for bytes.
TARGETS = {
    SQLITE: {
        "chain": (1, 2),
        "fanout": (1.2, 1.5),
        "wide": (2.5, 15),
        "chat": (2.5, 100),
        "delta chat": (1, None),
    },
    POSTGRES: {
        "chain": (1.2, 1),
        "fanout": (1.2, 1),
        "wide": (8, 10),
        "chat": (3, 40),
        "delta chat": (1, None),
    },
}
# A short workload is noisy and cheap, so it gets more rounds. A long one gets fewer.
ROUNDS_FACTOR = {"chain": 2, "fanout": 3, "wide": 2, "chat": 2 / 3, "tool chat": 2 / 3}

Key = tuple[str, str]  # A back end and a saver.


def _sync_run(who: str, database: str, workload: Workload) -> tuple[float, Any]:
    with open_saver(who, database) as saver:
        return timed(partial(play, workload, saver))


async def _aplay(workload: Workload, saver: Any) -> tuple[float, Any]:
    gc.collect()
    start = time.perf_counter()
    graph = workload.builder.compile(checkpointer=saver)
    for given in workload.inputs:
        state = await graph.ainvoke(given, thread())
    return time.perf_counter() - start, state


def _async_run(who: str, database: str, workload: Workload) -> tuple[float, Any]:
    async def stock() -> tuple[float, Any]:
        async with async_stock(database) as saver:
            await saver.setup()
            return await _aplay(workload, saver)

    if who == STOCK:
        return asyncio.run(stock())
    with open_saver(who, database) as saver:
        return asyncio.run(_aplay(workload, saver))


@cache
def _in_memory(name: str, size: int) -> tuple[float, Any]:
    """The floor, and the state in which every saver must end."""
    make = WORKLOADS[name][0]
    with open_saver(OURS, ":memory:") as saver:
        play(make(size), saver)  # Fills the caches of generated text and of analysed code.
    return timed(partial(play, make(size), InMemorySaver()))


def _rounds(bench: Bench, name: str) -> int:
    return 1 if bench.quick else max(1, round(bench.rounds * ROUNDS_FACTOR.get(name, 1)))


def _race(
    bench: Bench, name: str, run: Any, share: float = 1
) -> tuple[float, dict[Key, float], dict[Key, int]]:
    """The time in memory, each saver's median time, and each saver's bytes."""
    make, full = WORKLOADS[name]
    workload = partial(make, bench.sized(round(full * share)))
    floor, expected = _in_memory(name, *workload.args)
    times, sizes = defaultdict(list), {}
    for turn in range(_rounds(bench, name)):
        for backend in bench.backends:
            for who in (STOCK, OURS) if turn % 2 else (OURS, STOCK):
                with bench.database(backend) as database:
                    seconds, state = run(who, database, workload())
                    require(state == expected, f"{name} ended differently on {who} {backend}")
                    times[backend, who].append(seconds)
                    sizes[backend, who] = stored_bytes(database)
    medians = {key: statistics.median(samples) for key, samples in times.items()}
    return floor, medians, sizes


def _empty_size(bench: Bench, backend: str, who: str) -> int:
    with bench.database(backend) as database:
        with open_saver(who, database):
            pass
        return stored_bytes(database)


def sync_runs(bench: Bench) -> Figures:
    """A table of time and space for each database, and the chart of both."""
    results = {name: _race(bench, name, _sync_run) for name in WORKLOADS}
    text, speedups, savings = [], defaultdict(dict), defaultdict(dict)
    for backend in bench.backends:
        empty = {who: _empty_size(bench, backend, who) for who in (STOCK, OURS)}
        rows = []
        for name, (floor, times, sizes) in results.items():
            stock, ours = times[backend, STOCK], times[backend, OURS]
            grown = {who: max(1, sizes[backend, who] - empty[who]) for who in empty}
            speed = speedups[backend][name] = stock / ours
            saving = savings[backend][name] = grown[STOCK] / grown[OURS]
            speed_target, bytes_target = TARGETS[backend].get(name, (None, None))
            rows.append(
                [
                    *(name, *map(duration, (floor, stock, ours)), ratio(speed, speed_target)),
                    *(size(grown[STOCK]), size(grown[OURS]), ratio(saving, bytes_target)),
                    ratio(sizes[backend, STOCK] / sizes[backend, OURS]),
                ]
            )
        header = [backend, "In memory", "Stock", "Ours", "Faster", "Stock", "Ours", "Smaller"]
        header.append("Whole database")
        text.append(table(header, rows))
        text.append(
            f"Sizes are growth over an empty {backend} database, which takes "
            f"{size(empty[STOCK])} with the stock tables and {size(empty[OURS])} with ours."
        )
    chart = ratio_chart({"Times faster than stock": speedups, "Times smaller than stock": savings})
    return Figures("\n\n".join(text), chart)


def async_runs(bench: Bench) -> Figures:
    """The table of times through `ainvoke`."""
    rows = []
    for name in TARGETS[SQLITE]:
        _, times, _ = _race(bench, name, _async_run, share=1 / 3 if name == "chat" else 1)
        for backend in bench.backends:
            stock, ours = times[backend, STOCK], times[backend, OURS]
            rows.append([name, backend, duration(stock), duration(ours), ratio(stock / ours, 1)])
    return Figures(table(["Workload", "Database", "Stock", "Ours", "Faster"], rows))
