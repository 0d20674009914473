"""A saver as a server uses it: many streamed runs at once, and the round trips of one request."""

from __future__ import annotations

import asyncio
import gc
import statistics
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from psycopg_pool import AsyncConnectionPool

from langgraph_validated_saver import ValidatedSaver
from tests.support.postgres import with_port
from tests.support.proxy import CuttingProxy

from .bench import OURS, POSTGRES, STOCK, Bench, async_stock, is_url, open_saver, require, thread
from .report import Figures, duration, ratio, table
from .workloads import Record, count, in_sequence, prose

NO_SAVER = "no saver"
LATENCY_SECONDS = 0.001
TURNS = 4
TOKENS = 100

# Plays itself at a size on a saver or on None, and returns the number of chunks that it streamed.
Serving = Callable[[Any, int], Awaitable[int]]


class ScriptedModel(BaseChatModel):
    """Calls the tool once for each question, and then replies."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *arguments, **options):
        length = len(messages)
        if messages[-1].type == "tool":
            reply = AIMessage(prose(1000, f"reply {length}"))
        else:
            call = {"name": "search", "args": {"page": length}, "id": f"call {length}"}
            reply = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


async def search(page: int) -> str:
    """Return a page of the manual."""
    return prose(1000, f"page {page}")


async def agents(saver: Any, conversations: int) -> int:
    """Conversations that all go on at once, with a tool call in each streamed turn."""
    prompt = prose(3000, "instructions")
    agent = create_agent(ScriptedModel(), [search], system_prompt=prompt, checkpointer=saver)

    async def converse(name: int) -> int:
        chunks = 0
        for turn in range(TURNS):
            question = {"messages": [prose(200, f"question {turn}")]}
            async for _ in agent.astream(question, thread(name), stream_mode="messages"):
                chunks += 1
        return chunks

    return sum(await asyncio.gather(*(converse(name) for name in range(conversations))))


async def stream_part(index: int) -> dict[str, Any]:
    emit = get_stream_writer()
    for _ in range(TOKENS):
        emit("token")
        await asyncio.sleep(0)
    return {"parts": [index]}


async def streamed_fanout(saver: Any, tasks: int) -> int:
    """One run whose `Send`s all stream tokens."""
    builder = StateGraph(Record).add_node(stream_part)
    builder.add_conditional_edges(
        START, lambda state: [Send("stream_part", index) for index in range(tasks)]
    )
    stream = builder.compile(checkpointer=saver).astream({"n": 0}, thread(), stream_mode="custom")
    return len([chunk async for chunk in stream])


# Each workload and its full size.
SERVING: dict[str, tuple[Serving, int]] = {
    "agents": (agents, 50),
    "streamed fanout": (streamed_fanout, 200),
}


@contextmanager
def distant_database(bench: Bench, backend: str) -> Iterator[str]:
    """A new database. PostgreSQL is reached through a proxy that adds a network's latency."""
    with bench.database(backend) as database:
        if not is_url(database):
            yield database
            return
        with CuttingProxy(bench.server.port, LATENCY_SECONDS) as proxy:
            yield with_port(database, proxy.port)


@asynccontextmanager
async def served_saver(who: str, database: str) -> AsyncIterator[Any]:
    """A saver as a server would open it. Stock's PostgreSQL saver gets as large a pool as ours."""
    if who == NO_SAVER:
        yield None
    elif who == OURS:
        async with ValidatedSaver(database) as saver:
            await saver.setup()
            yield saver
    elif is_url(database):
        options = {"autocommit": True, "prepare_threshold": 0}
        async with AsyncConnectionPool(database, kwargs=options, max_size=10, open=False) as pool:
            saver = AsyncPostgresSaver(pool)
            await saver.setup()
            yield saver
    else:
        async with async_stock(database) as saver:
            await saver.setup()
            yield saver


async def _timed(who: str, database: str, workload: Serving, size: int) -> tuple[float, int]:
    async with served_saver(who, database) as saver:
        gc.collect()
        start = time.perf_counter()
        chunks = await workload(saver, size)
        return time.perf_counter() - start, chunks


def _race(bench: Bench, backend: str, name: str) -> dict[str, float]:
    """The median time on each saver and on none."""
    workload, full = SERVING[name]
    size = bench.sized(full)
    asyncio.run(_timed(OURS, ":memory:", workload, 2))  # Fills the caches of analysed code.
    times, chunk_counts = defaultdict(list), set()
    order = [STOCK, OURS, NO_SAVER]
    for _ in range(bench.rounds):
        for who in order:
            with distant_database(bench, backend) as database:
                seconds, chunks = asyncio.run(_timed(who, database, workload, size))
            times[who].append(seconds)
            chunk_counts.add(chunks)
        order.reverse()
    require(len(chunk_counts) == 1, f"{name} streamed {sorted(chunk_counts)} chunks")
    return {who: statistics.median(samples) for who, samples in times.items()}


def serving(bench: Bench) -> Figures:
    """The table of times on each saver and on none."""
    rows = []
    for name in SERVING:
        for backend in bench.backends:
            seconds = _race(bench, backend, name)
            stock, ours, alone = seconds[STOCK], seconds[OURS], seconds[NO_SAVER]
            limit = stock / alone
            target = round(max(1, limit / 2), 1)
            rows.append(
                [
                    *(name, backend, duration(alone), duration(stock), duration(ours)),
                    *(ratio(stock / ours, target), ratio(limit), f"{alone / ours:.0%}"),
                ]
            )
    header = ["Workload", "Database", "No saver", "Stock", "Ours", "Faster", "Limit", "Reached"]
    return Figures(table(header, rows))


def _count_round_trips(bench: Bench, who: str) -> dict[str, int]:
    """The median over several threads, once the saver is connected and has seen the graph."""
    with (
        bench.database(POSTGRES) as database,
        CuttingProxy(bench.server.port, LATENCY_SECONDS) as proxy,
        open_saver(who, with_port(database, proxy.port)) as saver,
    ):
        graph = in_sequence(Record, count).compile(checkpointer=saver)
        large = {"n": 0, "document": prose(10_000, "document")}
        requests = {
            "A one-step run on a new thread": lambda config: graph.invoke({"n": 0}, config),
            "A one-step run on an old thread": lambda config: graph.invoke({"n": 0}, config),
            "`get_state`": graph.get_state,
            "`get_state_history`": lambda config: list(graph.get_state_history(config)),
            "A one-step run with 10 KB of input": lambda config: graph.invoke(large, config),
            "`get_state` after it": graph.get_state,
        }
        counts = defaultdict(list)
        for name in range(15):
            for label, request in requests.items():
                before = proxy.round_trips
                request(thread(name))
                counts[label].append(proxy.round_trips - before)
    return {label: statistics.median_high(samples) for label, samples in counts.items()}


def round_trips(bench: Bench) -> Figures:
    """The table of round trips, as a proxy counts them."""
    if not bench.server:
        return Figures("Round trips are counted on PostgreSQL only.")
    stock, ours = _count_round_trips(bench, STOCK), _count_round_trips(bench, OURS)
    rows = []
    for label, trips in ours.items():
        shown = str(trips) if trips <= stock[label] else f"**{trips}, misses {stock[label]}**"
        rows.append([label, str(stock[label]), shown])
    return Figures(table(["Round trips to PostgreSQL", "Stock", "Ours"], rows))
