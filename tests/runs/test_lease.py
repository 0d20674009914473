"""One run per thread, within one process."""

import asyncio
import gc
import math
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from langgraph_validated_saver import ThreadBusyError, UsageError, ValidatedSaver
from langgraph_validated_saver.runs.contention import Contender
from tests.runs.graphs import State, T, ask, chain, echo, fail, says, sql, statuses, thread
from tests.support.servers import wait_until


@pytest.fixture
def gate():
    """A node that says when it has been entered, and returns once it is opened."""
    entered, opened = threading.Event(), threading.Event()

    def node(state):
        entered.set()
        assert opened.wait(60)
        return {"log": ["gate"]}

    yield node, entered, opened
    opened.set()


@pytest.fixture
def background():
    with ThreadPoolExecutor(4) as pool:
        yield pool.submit


@pytest.fixture
def found_busy(mocker):
    """Waits until a second run has met the first."""
    pause = mocker.spy(Contender, "meet")
    return lambda: wait_until(lambda: pause.spy_return_list, "a second run to wait")


@pytest.mark.parametrize("given", [None, Command(resume="yes"), {"log": ["new"]}])
def test_a_second_run_is_refused_and_writes_nothing(saver, via, background, gate, given):
    node, entered, opened = gate
    graph = chain(saver, gate=node)
    first = background(via(graph).invoke, {}, T)
    assert entered.wait(60)

    with pytest.raises(ThreadBusyError, match="Nothing was run or saved"):
        via(graph).invoke(given, T)

    assert via(graph).get_state(T).next == ("gate",)
    assert via(chain(saver, a=says("a"))).invoke({}, thread("other"))["log"] == ["a"]
    opened.set()
    assert first.result()["log"] == graph.get_state(T).values["log"] == ["gate"]


async def test_of_many_tasks_that_resume_at_once_one_runs(saver):
    calls, others_refused = [], asyncio.Event()

    async def pay(state):
        calls.append("pay")
        await others_refused.wait()

    graph = chain(saver, approve=ask, pay=pay)
    await graph.ainvoke({}, T)
    clicks = [asyncio.create_task(graph.ainvoke(Command(resume="yes"), T)) for _ in range(8)]
    for number, click in enumerate(asyncio.as_completed(clicks), 1):
        if number < 8:
            with pytest.raises(ThreadBusyError):
                await click
        else:
            others_refused.set()
            await click

    assert calls == ["pay"]


@pytest.mark.parametrize("method", ["ainvoke", "astream"])
async def test_a_run_cancelled_as_a_web_server_does_frees_its_thread(saver, method):
    """A cancel scope cancels again at every await, those of the run's clean-up included."""
    attempts = []

    async def hang_once(state):
        attempts.append("began")
        if len(attempts) == 1:
            request.cancel()
            try:
                await asyncio.Event().wait()
            finally:
                attempts.append("stopped")

    graph = chain(saver, a=says("a"), hang_once=hang_once, b=says("b"))
    with anyio.CancelScope() as request:
        if method == "ainvoke":
            await graph.ainvoke({}, T)
        else:
            await anext(chunk async for chunk in graph.astream({}, T) if "b" in chunk)

    assert (await graph.ainvoke(None, T))["log"] == ["a", "b"]
    assert attempts == ["began", "stopped", "began"]
    assert statuses(saver) == {"t": "done"}


async def test_two_cancellations_at_any_moment_never_leave_a_thread_busy(validated_saver):
    async def work(state):
        await asyncio.sleep(0)
        return {"log": ["work"]}

    graph = chain(validated_saver, a=work, outer=chain(None, b=work))
    chance = random.Random(5)
    for number in range(100):
        config = thread(number)
        run = asyncio.create_task(graph.ainvoke({}, config))
        for ticks in (chance.randrange(150), chance.randrange(4)):
            for _ in range(ticks):
                await asyncio.sleep(0)
            run.cancel()
        await asyncio.wait([run])

        given = None if await validated_saver.aget_tuple(config) else {}
        assert (await graph.ainvoke(given, config))["log"] == ["work"] * 3


def test_runs_that_follow_each_other_are_never_busy(saver, via):
    for turn in range(10):
        with pytest.raises(RuntimeError):
            via(chain(saver, fail=fail)).invoke({}, T)
        assert via(chain(saver, echo=echo)).invoke({"value": turn}, T)["log"][-1] == turn


def test_a_lease_lasts_thirty_seconds(saver, database):
    def look(state):
        return {"value": sql(database, "SELECT expires_at FROM vs_thread_rows")[0][0] / 1e6}

    began = time.time()
    expiry = chain(saver, look=look).invoke({}, T)["value"]

    assert began - 0.01 <= expiry - 30 <= time.time()


def test_the_lease_is_renewed_while_a_node_blocks_the_event_loop(database):
    def expiry():
        return sql(database, "SELECT expires_at FROM vs_thread_rows")[0][0]

    async def block(state):
        first = expiry()
        wait_until(lambda: expiry() > first + 500_000, "the lease to outlast its first term")

    with ValidatedSaver(database, lease_seconds=0.5) as saver:
        asyncio.run(chain(saver, block=block).ainvoke({}, T))

        assert statuses(saver) == {"t": "done"}


def test_deleting_a_thread_stops_its_run(saver, via):
    graph = chain(saver, delete=lambda state: saver.delete_thread("t"), b=says("b"))

    with pytest.raises(ThreadBusyError, match="was deleted"):
        via(graph).invoke({}, T)

    assert (saver.threads(), list(saver.list(T))) == ([], [])


class TestOnBusy:
    def test_new_input_waits_its_turn(self, database, via, background, gate, found_busy):
        node, entered, opened = gate
        with ValidatedSaver(database, on_busy="wait") as saver:
            graph = via(chain(saver, gate=node))
            background(graph.invoke, {"log": [1]}, T)
            assert entered.wait(60)
            second = background(graph.invoke, {"log": [2]}, T)
            found_busy()
            opened.set()

            assert second.result()["log"] == [1, "gate", 2, "gate"]

    def test_a_second_click_does_not_answer_the_next_question(
        self, database, via, background, gate, found_busy
    ):
        node, entered, opened = gate
        with ValidatedSaver(database, on_busy="wait") as saver:
            graph = via(chain(saver, first=ask, gate=node, second=ask))
            graph.invoke({}, T)
            background(graph.invoke, Command(resume="yes"), T)
            assert entered.wait(60)
            second = background(graph.invoke, Command(resume="yes"), T)
            found_busy()
            opened.set()

            with pytest.raises(ThreadBusyError, match="moved on"):
                second.result()
            assert graph.get_state(T).next == ("second",)

    def test_answers_by_id_to_two_questions_both_apply(
        self, database, via, background, gate, found_busy
    ):
        node, entered, opened = gate
        builder = StateGraph(State).add_node("legal", lambda state: ask(state) | node(state))
        builder.add_node("money", ask).add_edge(START, "legal").add_edge(START, "money")
        with ValidatedSaver(database, on_busy="wait") as saver:
            graph = via(builder.compile(saver))
            graph.invoke({}, T)
            ids = {question.node: question.id for question in saver.questions()}
            background(graph.invoke, Command(resume={ids["legal"]: "ok"}), T)
            assert entered.wait(60)
            second = background(graph.invoke, Command(resume={ids["money"]: "ok"}), T)
            found_busy()
            opened.set()

            assert second.result()["log"] == ["gate", "ok"]

    async def test_a_wait_can_be_given_up(self, database, background, gate):
        node, entered, opened = gate
        with ValidatedSaver(database, on_busy="wait") as saver:
            graph = chain(saver, gate=node)
            first = background(graph.invoke, {}, T)
            assert entered.wait(60)

            with pytest.raises(TimeoutError):
                await asyncio.wait_for(graph.ainvoke({"log": ["late"]}, T), 0.1)

            opened.set()
            assert first.result()["log"] == ["gate"]
            assert statuses(saver) == {"t": "done"}

    def test_allow_lets_both_run(self, database, via, background, gate):
        node, entered, opened = gate
        with ValidatedSaver(database, on_busy="allow") as saver:
            first = background(via(chain(saver, gate=node)).invoke, {}, T)
            assert entered.wait(60)

            assert via(chain(saver, a=says("a"))).invoke({}, T)["log"] == ["a"]

            assert statuses(saver) == {"t": "running"}
            opened.set()
            assert first.result()["log"] == ["gate"]
            assert statuses(saver) == {"t": "done"}

    @pytest.mark.parametrize(
        "options",
        [{"on_busy": "queue"}, *({"lease_seconds": n} for n in (0, -1, math.inf, math.nan, "30"))],
    )
    def test_wrong_options(self, options):
        with pytest.raises(UsageError, match=next(iter(options))):
            ValidatedSaver(**options)


class TestTakingOverAStream:
    @pytest.fixture
    def calls(self):
        return []

    @pytest.fixture
    def graph(self, saver, calls):
        """quick and slow together, then a question, then last."""

        def step(name, seconds=0):
            def node(state):
                calls.append(name)
                time.sleep(seconds)
                return {"log": [name]}

            return node

        builder = StateGraph(State).add_node(ask).add_node("last", step("last"))
        builder.add_node("quick", step("quick")).add_node("slow", step("slow", 0.1))
        builder.add_edge(START, "quick").add_edge(START, "slow").add_edge(["quick", "slow"], "ask")
        return builder.add_edge("ask", "last").compile(saver)

    def assert_each_ran_once(self, graph, calls):
        assert sorted(calls) == ["last", "quick", "slow"]
        assert graph.get_state(T).values["log"] == ["quick", "slow", "yes", "last"]
        assert statuses(graph.checkpointer) == {"t": "done"}

    def test_a_resume_inside_the_loop(self, graph, calls):
        for chunk in graph.stream({}, T):
            if "__interrupt__" in chunk:
                graph.invoke(Command(resume="yes"), T)

        self.assert_each_ran_once(graph, calls)

    async def test_a_resume_inside_the_async_loop(self, graph, calls):
        async for chunk in graph.astream({}, T):
            if "__interrupt__" in chunk:
                await graph.ainvoke(Command(resume="yes"), T)

        self.assert_each_ran_once(graph, calls)

    async def test_a_resume_inside_a_loop_over_events(self, graph, calls):
        async for event in graph.astream_events({}, T, version="v2"):
            if "__interrupt__" in event["data"].get("chunk", ()):
                await graph.ainvoke(Command(resume="yes"), T)

        self.assert_each_ran_once(graph, calls)

    @pytest.mark.parametrize("at", ["quick", "__interrupt__"])
    def test_a_break_and_then_a_resume(self, graph, calls, at):
        for chunk in graph.stream({}, T):
            if at in chunk:
                break
        graph.invoke(None, T)
        graph.invoke(Command(resume="yes"), T)

        self.assert_each_ran_once(graph, calls)

    async def test_a_break_from_the_async_loop_and_then_a_resume(self, graph, calls):
        async for chunk in graph.astream({}, T):
            if "__interrupt__" in chunk:
                break
        await graph.ainvoke(Command(resume="yes"), T)

        self.assert_each_ran_once(graph, calls)

    @pytest.mark.parametrize("where", ["main thread", "worker thread"])
    def test_a_stream_left_in_a_variable(self, graph, calls, background, where):
        def leave_and_go_on():
            left = graph.stream({}, T)
            next(left)
            graph.invoke(None, T)
            graph.invoke(Command(resume="yes"), T)
            return left

        left = leave_and_go_on() if where == "main thread" else background(leave_and_go_on).result()

        with pytest.raises(ThreadBusyError, match="taken over"):
            list(left)
        self.assert_each_ran_once(graph, calls)

    async def test_an_async_stream_left_in_a_variable(self, graph, calls):
        left = graph.astream({}, T)
        await anext(left)
        await graph.ainvoke(None, T)
        await graph.ainvoke(Command(resume="yes"), T)

        await left.aclose()
        self.assert_each_ran_once(graph, calls)

    def test_a_stream_that_is_collected_frees_the_thread(self, graph):
        left = graph.stream({}, T)
        next(left)
        del left
        gc.collect()

        assert statuses(graph.checkpointer) == {"t": "paused"}

    def test_a_stream_left_for_good_ends_as_abandoned(self, database):
        with ValidatedSaver(database, lease_seconds=0.2) as saver:
            left = chain(saver, a=says("a"), b=says("b")).stream({}, T)
            next(left)

            wait_until(lambda: saver.threads("abandoned"), "the lease to run out")

            assert list(left) == [{"b": {"log": ["b"]}}]
            assert statuses(saver) == {"t": "done"}

    def test_a_stream_that_is_being_read_is_not_taken_over(self, saver, background, gate):
        node, entered, opened = gate
        graph = chain(saver, a=says("a"), gate=node)
        reader = background(list, graph.stream({}, T))
        assert entered.wait(60)

        with pytest.raises(ThreadBusyError):
            graph.invoke(None, T)

        opened.set()
        assert len(reader.result()) == 2


class TestAGraphInsideANode:
    def test_under_the_same_thread_id(self, saver, via):
        helper = chain(saver, help=says("helped"))

        def delegate(state):
            return {"log": helper.invoke({}, T)["log"][-1:]}

        result = via(chain(saver, delegate=delegate, b=says("b"))).invoke({}, T)

        assert result["log"] == ["helped", "b"]
        assert statuses(saver) == {"t": "done"}

    async def test_with_a_saver_of_its_own_on_the_same_database(self, saver, database):
        async def delegate(state):
            async with ValidatedSaver(database) as other:
                result = await chain(other, help=says("helped")).ainvoke({}, T)
            return {"log": result["log"][-1:]}

        assert (await chain(saver, delegate=delegate).ainvoke({}, T))["log"] == ["helped"]
        assert statuses(saver) == {"t": "done"}

    def test_under_another_thread_id(self, saver, via):
        helper = chain(saver, help=says("helped"))
        graph = chain(saver, delegate=lambda state: helper.invoke({}, thread("other")))

        assert via(graph).invoke({}, T)["log"] == ["helped"]
        assert statuses(saver) == {"t": "done", "other": "done"}
