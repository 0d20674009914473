"""What capturing a graph costs: the first time, at each later run, and if it is built anew."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from deepagents import create_deep_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from examples.acme import build_graph
from langgraph_validated_saver.capture import Capturer

from .bench import OURS, SQLITE, STOCK, Bench, open_saver
from .report import Figures, duration, table, under

DEEP_AGENT_LIMIT = 1.5
FIRST_TIME = """
import time
from examples.acme import build_graph
from langgraph_validated_saver.capture import Capturer
graph = build_graph()
start = time.process_time()
Capturer().graph(graph)
print(time.process_time() - start)
"""


class Scripted(BaseChatModel):
    """A model that answers at once."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> Scripted:
        return self

    def _generate(self, messages: Any, *arguments: Any, **options: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=AIMessage("Done."))])


def refund(order: int) -> str:
    """Pay an order back."""
    return "paid"


def answer_with_a_new_agent(saver: Any, thread: int) -> None:
    """What a server does if it builds its agent for each request."""
    subagents: list[Any] = [
        {"name": name, "description": name, "system_prompt": name, "tools": [refund]}
        for name in ("billing", "research")
    ]
    agent = create_deep_agent(Scripted(), [refund], subagents=subagents, checkpointer=saver)
    agent.invoke({"messages": ["Hello"]}, {"configurable": {"thread_id": str(thread)}})


def cpu_time(action: Callable[..., object], *arguments: object) -> float:
    """The work waits for nothing, so other processes should not count."""
    start = time.process_time()
    action(*arguments)
    return time.process_time() - start


def deep_agent_times(bench: Bench) -> tuple[float, float]:
    """The median request on the stock SQLite saver and on ours, taken in turns."""
    times: dict[str, list[float]] = {STOCK: [], OURS: []}
    with (
        bench.database(SQLITE) as first,
        bench.database(SQLITE) as second,
        open_saver(STOCK, first) as stock,
        open_saver(OURS, second) as ours,
    ):
        for thread in range(bench.sized(60) + 4):
            times[STOCK].append(cpu_time(answer_with_a_new_agent, stock, thread))
            times[OURS].append(cpu_time(answer_with_a_new_agent, ours, thread))
    return statistics.median(times[STOCK]), statistics.median(times[OURS])


def fingerprints(bench: Bench) -> Figures:
    command = [sys.executable, "-c", FIRST_TIME]
    first = statistics.median(float(subprocess.check_output(command)) for _ in range(bench.rounds))
    capturer, graph = Capturer(), build_graph()
    later = statistics.median(cpu_time(capturer.graph, graph) for _ in range(bench.sized(2000)))
    rebuilt = [cpu_time(capturer.graph, build_graph()) for _ in range(bench.sized(60) + 4)]
    stock, ours = deep_agent_times(bench)
    cost = f"{ours / stock:.2f} times the stock saver's {duration(stock)}"
    verdict = "target" if ours <= stock * DEEP_AGENT_LIMIT else "**misses**"
    rows = [
        ["The twelve-node ACME graph, first run in a process", under(first, 0.5)],
        ["Each later run", under(later, 0.001)],
        ["Each later run, if the graph is built anew", duration(statistics.median(rebuilt))],
        [
            "A request to a deep agent that is built for it",
            f"{cost} ({verdict} {DEEP_AGENT_LIMIT})",
        ],
    ]
    return Figures(table(["Fingerprinting", "Median CPU time"], rows))
