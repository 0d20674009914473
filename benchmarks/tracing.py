"""What traces add to a run, and what the process-wide hooks cost the rest of the program."""

from __future__ import annotations

import gc
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from typing import Any

import httpx2
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.runs.trace import hooks
from langgraph_validated_saver.runs.trace.traces import Traces

from .bench import SQLITE, Bench, play, stored_bytes
from .host_work import before_and_after_hooks
from .report import Figures, duration, size, table
from .serving import ScriptedModel
from .workloads import Workload, chain, fanout, prose, questions

MOST_TIME, MOST_BYTES = 0.05, 0.10
UNTRACED, TRACED, RECORDED = "untraced", "traced", "record=True"


@tool
def search(page: int) -> str:
    """Return a page of the manual."""
    return prose(1000, f"page {page}")


# A tool that acts also makes the next step wait for a commit, which would be most of the cost.
search.metadata = {"readOnlyHint": True}


def _completion(request: httpx2.Request) -> httpx2.Response:
    """What `ScriptedModel` would say, as OpenAI's server sends it."""
    length = request.content.count(b'"role"')
    message: dict[str, Any] = {"role": "assistant", "content": prose(1000, f"reply {length}")}
    if length % 4 == 2:
        function = {"name": "search", "arguments": f'{{"page": {length}}}'}
        call = {"id": f"call {length}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    return httpx2.Response(200, json={"choices": [{"message": message, "finish_reason": "stop"}]})


def agent(turns: int, model: Any) -> Workload:
    """Each turn calls the model, a tool and the model again. All three answer at once."""
    built = create_agent(model, [search], system_prompt=prose(3000, "instructions"))
    return Workload(built.builder, questions(turns))


def openai_agent(turns: int) -> Workload:
    client = httpx2.Client(transport=httpx2.MockTransport(_completion))
    return agent(turns, ChatOpenAI(model="any", api_key="none", http_client=client))


WORKLOADS: dict[str, tuple[Callable[[int], Workload], int]] = {
    "agent, `ChatOpenAI` on a mock": (openai_agent, 10),
    "agent, scripted model": (partial(agent, model=ScriptedModel()), 20),
    "chain": (chain, 20),
    "fanout": (fanout, 400),
}


def _switch_tracing_off() -> None:
    """For the rest of this process. Users have no such switch."""
    hooks.install = lambda: None
    Traces.observe = lambda traces, task: None


def _cost(bench: Bench, name: str, record: bool) -> tuple[float, int]:
    """The CPU time and the bytes of one play."""
    workload = _workload(bench, name)
    with bench.database(SQLITE) as database:
        with ValidatedSaver(database, record=record) as saver:
            saver.setup()
            gc.collect()
            start = time.process_time()
            play(workload, saver)
            seconds = time.process_time() - start
        return seconds, stored_bytes(database)


@cache
def _workload(bench: Bench, name: str) -> Workload:
    make, full = WORKLOADS[name]
    return make(bench.sized(full))


def _fresh_process(initializer: Callable[[], None] | None = None) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer)


def _added(share: float, limit: float | None = None) -> str:
    if limit is None:
        return f"{share:+.1%}"
    if share <= limit:
        return f"{share:+.1%} (target {limit:.0%})"
    return f"**{share:+.1%}, misses {limit:.0%}**"


def _row(bench: Bench, name: str, processes: dict[str, ProcessPoolExecutor]) -> list[str]:
    order, rounds = [UNTRACED, TRACED, RECORDED], []
    for _ in range(1 + 5 * bench.rounds):
        plays = ((m, processes[m].submit(_cost, bench, name, m == RECORDED)) for m in order)
        rounds.append({mode: future.result() for mode, future in plays})
        order.reverse()
    del rounds[0]  # It has filled the caches of analysed code.

    def more(mode: str, figure: int) -> float:
        return statistics.median(one[mode][figure] / one[UNTRACED][figure] for one in rounds) - 1

    seconds, stored = min(one[UNTRACED] for one in rounds)
    return [
        *(name, duration(seconds), _added(more(TRACED, 0), MOST_TIME), _added(more(RECORDED, 0))),
        *(size(stored), _added(more(TRACED, 1), MOST_BYTES), _added(more(RECORDED, 1))),
    ]


def tracing(bench: Bench) -> Figures:
    header = ["Workload", "CPU, untraced", "Traced", "`record=True`"]
    header += ["Bytes, untraced", "Traced", "`record=True`"]
    with _fresh_process(_switch_tracing_off) as untraced, _fresh_process() as traced:
        processes = {UNTRACED: untraced, TRACED: traced, RECORDED: traced}
        rows = [_row(replace(bench, server=None), name, processes) for name in WORKLOADS]
    return Figures(table(header, rows))


def hook_costs(bench: Bench) -> Figures:
    with _fresh_process() as fresh:
        found = fresh.submit(before_and_after_hooks, 10 * bench.rounds).result()
    rows = [
        [*names, f"{before * 1e6:.2f} µs", f"{after * 1e6:.2f} µs", f"{after / before:.2f}x"]
        for names, before, after in found
    ]
    return Figures(table(["Hook", "Outside any task", "Without", "With", "Ratio"], rows))
