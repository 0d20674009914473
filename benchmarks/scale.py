"""Our saver alone, at ten times the size: long threads, and many progress saves."""

from __future__ import annotations

import itertools
import os
import tempfile
from functools import partial

from langgraph_validated_saver import progress

from .bench import (
    OURS,
    SQLITE,
    Bench,
    listing_peak,
    median_seconds,
    open_saver,
    play,
    require,
    stored_bytes,
    thread,
)
from .report import Figures, duration, size, table, under
from .workloads import Record, approve, chain, endless_chat, in_sequence, prose


def _long_chat(bench: Bench, turns: int) -> list[str]:
    with bench.database(SQLITE) as database:
        with open_saver(OURS, database) as saver:
            state = play(endless_chat(turns), saver)
        text, stored = sum(len(m.content) for m in state["messages"]), stored_bytes(database)
    return [f"{turns:,}", size(text), size(stored), f"{stored / text:.2f}"]


def _long_history(bench: Bench, runs: int) -> list[str]:
    workload = chain(runs)
    with bench.database(SQLITE) as database, open_saver(OURS, database) as saver:
        steps = play(workload, saver)["n"]
        graph = workload.builder.compile(checkpointer=saver)
        graph.invoke({"n": 0}, thread(), interrupt_before=["count_11"])
        require(not saver.check(graph, thread()).stale, "an unchanged graph is stale")
        check = median_seconds(partial(saver.check, graph, thread()), 51)
        return [f"{steps:,}", duration(check), size(listing_peak(saver, thread()))]


def long_threads(bench: Bench) -> Figures:
    """The tables that show what grows with a thread's length, and what does not."""
    chats = [_long_chat(bench, bench.sized(turns)) for turns in (300, 3000)]
    histories = [_long_history(bench, bench.sized(runs)) for runs in (25, 250)]
    tables = [
        table(["Chat turns", "Text", "SQLite file", "File bytes per text byte"], chats),
        table(["Steps in history", "One check", "Peak memory of a full `list`"], histories),
    ]
    return Figures("\n\n".join(tables))


def _progress_saves(bench: Bench, backend: str, saves: int) -> list[str]:
    text = prose(1_000_000, "document")

    def search(state):
        # Each save has other text than the last, so no delta can help.
        starts = (step * 10_007 % 990_000 for step in itertools.count())

        def save():
            start = next(starts)
            progress().save(text[start : start + 10_000])

        # Pausing keeps the progress, which finishing would clear.
        seconds.append(median_seconds(save, saves))
        return approve(state)

    seconds: list[float] = []
    with bench.database(backend) as database:
        with open_saver(OURS, database) as saver:
            in_sequence(Record, search).compile(checkpointer=saver).invoke({"n": 0}, thread())
        each = under(seconds[0], 0.002) if backend == SQLITE else duration(seconds[0])
        return [f"{saves:,}", backend, each, size(stored_bytes(database))]


def progress_saves(bench: Bench) -> Figures:
    """The table of what saving progress again and again costs."""
    rows = [
        _progress_saves(bench, backend, saves)
        for backend in bench.backends
        for saves in (10, bench.sized(3000 if backend == SQLITE else 1000))
    ]
    saves = table(["Saves of 10 KB", "Database", "One save", "Database afterwards"], rows)
    return Figures(f"{saves}\n\nWriting 10 KB to a file and syncing it takes {_bare_sync()}.")


def _bare_sync() -> str:
    with tempfile.TemporaryFile() as file:

        def write() -> None:
            os.pwrite(file.fileno(), bytes(10_000), 0)
            os.fsync(file.fileno())

        return duration(median_seconds(write, 201))
