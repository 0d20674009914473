"""What every part shares: fresh databases, the savers to open on them, and their sizes."""

from __future__ import annotations

import gc
import itertools
import multiprocessing
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from langgraph_validated_saver import ValidatedSaver
from tests.support.postgres import PostgresServer

from .workloads import Workload

SQLITE, POSTGRES = "SQLite", "PostgreSQL"
STOCK, OURS = "stock", "ours"


@dataclass(frozen=True)
class Bench:
    """One run's settings. A quick run has a twentieth of each size, and one round."""

    server: PostgresServer | None
    quick: bool
    rounds: int

    @property
    def backends(self) -> list[str]:
        return [SQLITE, POSTGRES] if self.server else [SQLITE]

    def sized(self, full: int) -> int:
        """The size to use for a workload of this full size."""
        return max(2, full // 20) if self.quick else full

    @contextmanager
    def database(self, backend: str) -> Iterator[str]:
        """The address of a new, empty database, which is removed afterwards."""
        if backend == POSTGRES:
            with self.server.database() as url:
                yield url
        else:
            with tempfile.TemporaryDirectory(prefix="validated-saver-bench-") as folder:
                yield str(Path(folder, "runs.db"))


def is_url(database: str) -> bool:
    return database.startswith("postgresql://")


@contextmanager
def open_saver(who: str, database: str) -> Iterator[Any]:
    """A saver with its default settings and its tables made."""
    stock = PostgresSaver if is_url(database) else SqliteSaver
    with (ValidatedSaver if who == OURS else stock).from_conn_string(database) as saver:
        saver.setup()
        yield saver


def async_stock(database: str) -> Any:
    """A context manager for the stock async saver of this database."""
    return (AsyncPostgresSaver if is_url(database) else AsyncSqliteSaver).from_conn_string(database)


def stored_bytes(database: str) -> int:
    """The size on disk, indexes and dead rows included. Close the saver first."""
    if not is_url(database):
        return sum(file.stat().st_size for file in Path(database).parent.iterdir())
    with psycopg.connect(database) as connection:
        query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        return int(connection.execute(query).fetchone()[0])


def thread(name: object = "bench") -> dict[str, Any]:
    """The config of a thread."""
    return {"configurable": {"thread_id": str(name)}}


def play(workload: Workload, saver: Any) -> Any:
    """Invoke the graph with each input, and return the last state."""
    graph = workload.builder.compile(checkpointer=saver)
    for given in workload.inputs:
        state = graph.invoke(given, thread())
    return state


def timed(action: Callable[[], Any]) -> tuple[float, Any]:
    """The wall-clock seconds of one call, and its result."""
    gc.collect()
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def median_seconds(action: Callable[[], Any], repeats: int) -> float:
    """The median wall-clock time of repeated calls."""
    samples = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def peak_bytes(action: Callable[[], Any]) -> int:
    """The most memory that Python held at once during `action`."""
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def listing_peak(saver: Any, config: Any, rows: int | None = None) -> int:
    """`peak_bytes` of a walk over a listing, or over its first `rows`."""

    def walk() -> None:
        require(sum(1 for _ in itertools.islice(saver.list(config), rows)), "a listing was empty")

    return peak_bytes(walk)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call it in a process that has the imports and nothing else: no connection and no cache."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(function, *arguments).result()


def require(condition: object, problem: str) -> None:
    """A figure for a wrong answer is worthless, so stop."""
    if not condition:
        raise RuntimeError(f"The benchmark got a wrong result: {problem}.")
