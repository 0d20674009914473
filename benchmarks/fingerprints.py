"""Times fingerprinting on the ACME graph: python -m benchmarks.fingerprints"""

from __future__ import annotations

import gc
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import TypedDict

from langgraph.graph import START, StateGraph

from examples.acme import build_graph
from langgraph_validated_saver.capture import Capturer
from langgraph_validated_saver.compare import compare

from .report import duration, table, under

FRESH_PROCESSES = 7


class Counter(TypedDict):
    count: int


def elapsed(action: Callable[..., object], *arguments: object) -> float:
    """CPU time, since the work waits for nothing and other processes should not count."""
    start = time.process_time()
    action(*arguments)
    return time.process_time() - start


def first_time(collected: bool) -> float:
    """Includes making the capturer, which reads the loaded modules' source.

    Imports leave a full garbage collection due, and whatever allocates next may pay for it.
    """
    graph = build_graph()
    if collected:
        gc.collect()
    return elapsed(lambda: Capturer().graph(graph))


def in_fresh_processes(*, collected: bool) -> float:
    script = f"from {__spec__.name} import first_time; print(first_time({collected}))"
    command = [sys.executable, "-c", script]
    return statistics.median(
        float(subprocess.check_output(command)) for _ in range(FRESH_PROCESSES)
    )


def later_run(graph: object) -> float:
    """Fingerprint, and compare every node with a copy made by another capturer."""
    stored, capturer = Capturer().graph(graph), Capturer()

    def check() -> None:
        for path, node in capturer.graph(graph).nodes.items():
            before = stored.nodes[path]
            assert not compare(before.body, node.body)
            assert not compare(before.routes, node.routes)

    return statistics.median(elapsed(check) for _ in range(2000))


def built_anew() -> float:
    capturer = Capturer()
    return statistics.median(elapsed(capturer.graph, build_graph()) for _ in range(50))


def main() -> None:
    builder = StateGraph(Counter).add_node("add", lambda state: {"count": state["count"] + 1})
    small = builder.add_edge(START, "add").compile()
    first, collected = in_fresh_processes(collected=False), in_fresh_processes(collected=True)
    rows = [
        ["ACME graph, first time in a process", under(first, 0.1)],
        ["The same, with the imports' garbage collected beforehand", duration(collected)],
        ["ACME graph, each later run", under(later_run(build_graph()), 0.001)],
        ["ACME graph, built anew for each run", duration(built_anew())],
        ["One-node graph, each later run", duration(later_run(small))],
    ]
    print(table(["Fingerprinting", "Median CPU time"], rows))


if __name__ == "__main__":
    main()
