"""Deciding a release: what `check_all` and `accept_change` cost as threads multiply."""

from __future__ import annotations

import tracemalloc
from functools import partial
from typing import Any

from .bench import OURS, Bench, median_seconds, open_saver, require, thread, timed
from .report import Figures, duration, size, table, under
from .scale import COPIES, multiply
from .workloads import Record, approve, count, in_sequence


def _graph(saver: Any, first_node: Any) -> Any:
    builder = in_sequence(Record, count, approve)
    builder.nodes.pop("count_0")
    return builder.add_node("count_0", first_node).compile(checkpointer=saver)


def _peak_bytes(action: Any) -> int:
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _release(bench: Bench, backend: str, total: int) -> list[str]:
    with bench.database(backend) as database, open_saver(OURS, database) as saver:
        old, new = _graph(saver, count), _graph(saver, lambda state: {"n": state["n"] + 2})
        copies = min(COPIES, total)
        for number in range(total // copies):
            old.invoke({"n": number}, thread(number))
            multiply(saver, str(number), copies - 1)
        check = partial(saver.check_all, new)
        before, stale = timed(check)
        stale_peak = _peak_bytes(check)
        accept = median_seconds(partial(saver.accept_change, new, "count_0", reason="same"), 11)
        after, fresh = timed(check)
        require(stale.stale == fresh.fresh == total, "check_all gave the wrong verdict")
        return [
            *(f"{total:,}", backend),
            *(under(before, 5), size(stale_peak)),
            duration(accept),
            *(under(after, 5), size(_peak_bytes(check))),
        ]


def releases(bench: Bench) -> Figures:
    totals = (100, bench.sized(100_000))
    rows = [_release(bench, backend, total) for backend in bench.backends for total in totals]
    header = ["Paused threads", "Database", "`check_all`, all stale", "Peak memory"]
    return Figures(
        table([*header, "`accept_change`", "`check_all` afterwards", "Peak memory"], rows)
    )
