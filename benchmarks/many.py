"""Listing, checking and deciding a release, among few paused threads and among very many."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from langgraph_validated_saver.storage import copying, threads
from langgraph_validated_saver.storage.keys import thread_key
from langgraph_validated_saver.storage.schema import target
from langgraph_validated_saver.views.app import App
from langgraph_validated_saver.web.pages import Pages
from langgraph_validated_saver.web.rendering import render
from langgraph_validated_saver.web.server import Site

from .bench import (
    OURS,
    Bench,
    listing_peak,
    median_seconds,
    open_saver,
    peak_bytes,
    require,
    thread,
    timed,
)
from .report import Figures, duration, size, table, under
from .workloads import Record, approve, count, in_sequence

PAGE = 50
COPIES = 500


def _graph(saver: Any, first_node: Any) -> Any:
    builder = in_sequence(Record, count, approve)
    builder.nodes.pop("count_0")
    return builder.add_node("count_0", first_node).compile(checkpointer=saver)


def multiply(saver: Any, name: str, copies: int) -> None:
    """As copy_thread would, but in one transaction: 100,000 commits would take minutes."""

    def copy(tx: Any) -> None:
        rows = copying.dump(tx, thread_key(name))
        keys = {thread_key(copied): copied for copied in (f"{name}.{n}" for n in range(copies))}
        threads.add(tx, [replace(rows.thread, tk=tk, thread_id=keys[tk]) for tk in keys])
        for kind, stored in rows.tables.items():
            tx.insert(target(kind), [(tk, *row) for tk in keys for row in stored])

    saver._store.write(copy)


def _inbox(site: Site, **query: str) -> str:
    page = Pages(site.app).inbox(query)
    return render(page.template, site=site, **page.values)


def _browsing(saver: Any, graph: Any) -> dict[str, str]:
    page = partial(saver.threads, status="paused", waiting_at="approve_1", limit=PAGE)
    require(len(page()) == PAGE, "a page of paused threads is short")
    inbox = partial(_inbox, Site(App(saver, graph), "app"))
    filtered = partial(inbox, metadata="team=none")
    check = partial(saver.check, graph, thread(0))
    return {
        f"A page of {PAGE} from `threads()`": under(median_seconds(page, 21), 0.010),
        "The review page's inbox": duration(median_seconds(inbox, 5)),
        "The same, filtered by metadata that no thread has": duration(timed(filtered)[0]),
        "Peak memory over 2,000 rows of `list(None)`": size(listing_peak(saver, None, 2000)),
        "One thread's check": duration(median_seconds(check, 21)),
    }


def _releasing(saver: Any, graph: Any, total: int) -> dict[str, str]:
    edited = _graph(saver, lambda state: {"n": state["n"] + 2})
    check = partial(saver.check_all, edited)
    unchanged, fresh = timed(partial(saver.check_all, graph))
    before, stale = timed(check)
    peak = peak_bytes(check)
    accept = median_seconds(partial(saver.accept_change, edited, "count_0", reason="same"), 11)
    after, accepted = timed(check)
    require(fresh.fresh == stale.stale == accepted.fresh == total, "check_all is wrong")
    return {
        "`check_all`, all fresh": under(unchanged, 5),
        "`check_all`, all stale": under(before, 5),
        "Its peak memory, with the ids of the stale threads": size(peak),
        "`accept_change`": duration(accept),
        "`check_all` afterwards": under(after, 5),
    }


def _column(bench: Bench, backend: str, total: int) -> dict[str, str]:
    with bench.database(backend) as database, open_saver(OURS, database) as saver:
        graph, copies = _graph(saver, count), min(COPIES, total)
        for number in range(total // copies):
            graph.invoke({"n": number}, thread(number))
            multiply(saver, str(number), copies - 1)
        return _browsing(saver, graph) | _releasing(saver, graph, total)


def many_threads(bench: Bench) -> Figures:
    """The table, with a column for each database and number of threads."""
    columns = {
        f"{backend}, {total:,}": _column(bench, backend, total)
        for backend in bench.backends
        for total in (100, bench.sized(100_000))
    }
    labels = next(iter(columns.values()))
    rows = [[label, *(column[label] for column in columns.values())] for label in labels]
    return Figures(table(["Paused threads", *columns], rows))
