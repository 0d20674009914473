"""Our saver alone, at ten times the size: long threads, many threads and many progress saves."""

from __future__ import annotations

import itertools
import os
import tempfile
import tracemalloc
from dataclasses import replace
from functools import partial
from typing import Any

from langgraph_validated_saver import progress
from langgraph_validated_saver.storage import copying, threads
from langgraph_validated_saver.storage.keys import thread_key
from langgraph_validated_saver.storage.schema import target
from langgraph_validated_saver.views.app import App
from langgraph_validated_saver.web.pages import Pages
from langgraph_validated_saver.web.rendering import render
from langgraph_validated_saver.web.server import Site

from .bench import (
    OURS,
    SQLITE,
    Bench,
    median_seconds,
    open_saver,
    play,
    require,
    stored_bytes,
    thread,
    timed,
)
from .report import Figures, duration, size, table, under
from .workloads import Record, approve, chain, count, endless_chat, in_sequence, prose

PAGE = 50
COPIES = 500


def _listing_peak(saver: Any, config: Any, rows: int | None = None) -> int:
    """The most memory that Python held at once while walking a listing."""
    tracemalloc.start()
    try:
        require(sum(1 for _ in itertools.islice(saver.list(config), rows)), "a listing was empty")
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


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
        return [f"{steps:,}", duration(check), size(_listing_peak(saver, thread()))]


def long_threads(bench: Bench) -> Figures:
    chats = [_long_chat(bench, bench.sized(turns)) for turns in (300, 3000)]
    histories = [_long_history(bench, bench.sized(runs)) for runs in (25, 250)]
    tables = [
        table(["Chat turns", "Text", "SQLite file", "File bytes per text byte"], chats),
        table(["Steps in history", "One check", "Peak memory of a full `list`"], histories),
    ]
    return Figures("\n\n".join(tables))


def multiply(saver: Any, name: str, copies: int) -> None:
    """As copy_thread would, but in one transaction: 100,000 commits would take minutes."""

    def copy(tx: Any) -> None:
        rows = copying.dump(tx, thread_key(name))
        names = [f"{name}, copy {number}" for number in range(copies)]
        threads.add(tx, [replace(rows.thread, tk=thread_key(n), thread_id=n) for n in names])
        for kind, stored in rows.tables.items():
            tx.insert(target(kind), [(thread_key(n), *row) for n in names for row in stored])

    saver._store.write(copy)


def _inbox(site: Site, **query: str) -> str:
    page = Pages(site.app).inbox(query)
    return render(page.template, site=site, **page.values)


def _many_threads(bench: Bench, backend: str, total: int) -> list[list[str]]:
    def build(first_node):
        builder = in_sequence(Record, count, approve)
        builder.nodes.pop("count_0")
        return builder.add_node("count_0", first_node).compile(checkpointer=saver)

    with bench.database(backend) as database, open_saver(OURS, database) as saver:
        graph, edited = build(count), build(lambda state: {"n": state["n"] + 2})
        for number in range(total // COPIES):
            graph.invoke({"n": number}, thread(number))
            multiply(saver, str(number), COPIES - 1)
        page = partial(saver.threads, status="paused", waiting_at="approve_1", limit=PAGE)
        require(len(page()) == PAGE, "a page of paused threads is short")
        fresh, unchanged = timed(partial(saver.check_all, graph))
        stale, changed = timed(partial(saver.check_all, edited))
        require(unchanged.fresh == changed.stale == total, "check_all gave the wrong verdict")
        resume = median_seconds(partial(saver.check, graph, thread(0)), 51)
        inbox = partial(_inbox, Site(App(saver, graph), "app"))
        figures = {
            f"A page of {PAGE} from `threads()`": under(median_seconds(page, 51), 0.010),
            "The review page's inbox": duration(median_seconds(inbox, 11)),
            "The same, filtered by metadata that no thread has": duration(
                median_seconds(partial(inbox, metadata="team=none"), 3)
            ),
            "One thread's check": duration(resume),
            "`check_all`, all fresh": under(fresh, 5),
            "`check_all`, all stale": under(stale, 5),
            "Peak memory over 2,000 rows of `list(None)`": size(_listing_peak(saver, None, 2000)),
        }
    return [[label, backend, figure] for label, figure in figures.items()]


def many_threads(bench: Bench) -> Figures:
    total = bench.sized(100_000)
    rows = [row for backend in bench.backends for row in _many_threads(bench, backend, total)]
    return Figures(table([f"Among {total:,} paused threads", "Database", "Ours"], rows))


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
    rows = [
        _progress_saves(bench, backend, saves)
        for backend in bench.backends
        for saves in (10, bench.sized(10_000 if backend == SQLITE else 1000))
    ]
    saves = table(["Saves of 10 KB", "Database", "One save", "Database afterwards"], rows)
    return Figures(f"{saves}\n\nWriting 10 KB to a file and syncing it takes {_bare_sync()}.")


def _bare_sync() -> str:
    with tempfile.TemporaryFile() as file:

        def write() -> None:
            os.pwrite(file.fileno(), bytes(10_000), 0)
            os.fsync(file.fileno())

        return duration(median_seconds(write, 201))
