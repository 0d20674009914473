"""The memory that a process needs to store one huge value, and to read it again."""

from __future__ import annotations

import random
import resource
import sys
from typing import Any

from .bench import OURS, STOCK, Bench, in_new_process, open_saver, require, thread
from .report import Figures, table
from .workloads import Record, count, in_sequence

MOST_MIB = 450
RETURN, READ, INPUT = "A node returns it", "`get_state` reads it", "It is the run's input"


def _peak_mib() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def _document(size: int) -> dict[str, Any]:
    return {"n": 0, "document": random.Random(0).randbytes(size // 2).hex()}


def _growth(who: str, database: str, case: str, size: int) -> float:
    """How far the process grows, in MiB, with the value itself and the database's client."""

    def make(state):
        return _document(size) if case == RETURN else {}

    with open_saver(who, database) as saver:
        graph = in_sequence(Record, make, count).compile(checkpointer=saver)
        before = _peak_mib()
        if case == READ:
            state = graph.get_state(thread(RETURN)).values
        else:
            state = graph.invoke(_document(size) if case == INPUT else {}, thread(case))
        require(len(state["document"]) == size, "a huge value came back short")
    return _peak_mib() - before


def huge_value(bench: Bench) -> Figures:
    """The table. Each figure comes from a new process."""
    size, rows = bench.sized(100_000_000), []
    for backend in bench.backends:
        with bench.database(backend) as theirs, bench.database(backend) as own:
            for case in (RETURN, READ, INPUT):
                stock = in_new_process(_growth, STOCK, theirs, case, size)
                ours = in_new_process(_growth, OURS, own, case, size)
                shown = f"{ours:.0f} MiB (target {MOST_MIB})"
                if ours >= MOST_MIB:
                    shown = f"**{ours:.0f} MiB, misses {MOST_MIB}**"
                rows.append([case, backend, f"{stock:.0f} MiB", shown])
    return Figures(table([f"A text of {size // 10**6} MB", "Database", "Stock", "Ours"], rows))
