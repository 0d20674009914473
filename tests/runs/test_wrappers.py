"""A run is found, and so checked, whatever stands between LangGraph and the saver."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import Command

from langgraph_validated_saver import StaleCheckpointError
from tests.runs.graphs import T, ask, chain, says, statuses


class Wrapper(BaseCheckpointSaver):
    """Hands each call on by way of `call`."""

    def __init__(self, inner, call):
        super().__init__(serde=inner.serde)
        self.inner, self.call = inner, call

    def get_next_version(self, current, channel):
        return self.inner.get_next_version(current, channel)

    async def aget_tuple(self, config):
        return await self.call(self.inner, "get_tuple", config)

    async def aput(self, config, *arguments):
        return await self.call(self.inner, "put", config, *arguments)

    async def aput_writes(self, config, writes, task_id, task_path=""):
        await self.call(self.inner, "put_writes", config, writes, task_id, task_path)


def in_a_thread(saver, method, *arguments):
    return asyncio.to_thread(getattr(saver, method), *arguments)


def without_the_context(saver, method, *arguments):
    return asyncio.wrap_future(ThreadPoolExecutor(1).submit(getattr(saver, method), *arguments))


def with_a_timeout(saver, method, *arguments):
    return asyncio.wait_for(asyncio.ensure_future(getattr(saver, f"a{method}")(*arguments)), 60)


def with_its_own_config(saver, method, config, *arguments):
    keys = "thread_id", "checkpoint_ns", "checkpoint_id"
    own = {key: value for key, value in config["configurable"].items() if key in keys}
    return getattr(saver, f"a{method}")({"configurable": own}, *arguments)


@pytest.mark.parametrize(
    "call", [in_a_thread, without_the_context, with_a_timeout, with_its_own_config]
)
async def test_a_wrapped_saver_runs_and_checks(saver, call):
    def release(word):
        return chain(Wrapper(saver, call), draft=says(word), review=chain(None, ask=ask))

    await release("old").ainvoke({}, T)

    with pytest.raises(StaleCheckpointError):
        await release("new").ainvoke(Command(resume="yes"), T)
    assert (await release("old").ainvoke(Command(resume="yes"), T))["log"][-1] == "yes"
    assert statuses(saver) == {"t": "done"}


TRACED_BEFORE_THE_IMPORT = """
import functools
from langgraph.pregel import Pregel

def traced(method):
    @functools.wraps(method)
    def wrapper(*arguments, **options):
        return method(*arguments, **options)
    return wrapper

def traced_stream(method):
    def wrapper(*arguments, **options):
        yield from method(*arguments, **options)
    return wrapper

Pregel.stream = traced_stream(Pregel.stream)
for name in ("invoke", "get_state", "bulk_update_state"):
    setattr(Pregel, name, traced(getattr(Pregel, name)))

from langgraph_validated_saver import StaleCheckpointError, ValidatedSaver
from tests.runs.graphs import T, ask, chain, says

saver = ValidatedSaver()
graph = chain(saver, draft=says("old"), ask=ask)
graph.invoke({}, T)
graph.update_state(T, {"value": 1})
try:
    chain(saver, draft=says("new"), ask=ask).invoke(None, T)
except StaleCheckpointError as error:
    print(*error.report.changes.nodes)
"""


def test_a_tracer_that_wrapped_langgraph_before_our_import(pytestconfig):
    command = [sys.executable, "-c", TRACED_BEFORE_THE_IMPORT]

    assert subprocess.check_output(command, text=True, cwd=pytestconfig.rootpath) == "draft\n"
