"""Who holds a thread is decided from facts. A slow or stalled party harms only itself."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import psycopg
import pytest
from langgraph.config import get_stream_writer
from langgraph.types import Command

from langgraph_validated_saver import ThreadBusyError, ValidatedSaver
from langgraph_validated_saver.storage.keys import thread_key
from tests.runs.graphs import T, ask, chain, says, sql, statuses, thread
from tests.support.servers import wait_until


def order(saver):
    return chain(saver, reserve=says("reserve"), charge=says("charge"), ship=says("ship"))


WHOLE_ORDER = ["reserve", "charge", "ship"]


class TestASlowReader:
    @pytest.mark.parametrize("on_busy", ["raise", "wait"])
    async def test_keeps_its_run_however_long_it_takes(self, database, mocker, on_busy):
        graph = order(ValidatedSaver(database, on_busy=on_busy))
        stream = graph.astream({"log": [1]}, T)
        await anext(stream)
        stream_state = mocker.spy(graph.checkpointer, "aget_tuple")
        second = asyncio.create_task(graph.ainvoke({"log": [2]}, T))

        done, _ = await asyncio.wait([second], timeout=1.5 if on_busy == "wait" else 60)
        assert stream_state.call_count == 1
        assert len([chunk async for chunk in stream]) == 2

        if on_busy == "raise":
            assert isinstance(done.pop().exception(), ThreadBusyError)
        else:
            assert (await second)["log"] == [1, *WHOLE_ORDER, 2, *WHOLE_ORDER]

    @pytest.mark.parametrize("pool", ["executor", "multiprocessing"])
    def test_a_pool_that_pumps_it_is_not_its_reader(self, saver, pool):
        graph = order(saver)
        stream = graph.stream({}, T)
        with ThreadPoolExecutor(1) as executor, ThreadPool(1) as workers:

            def on_pool(work, *arguments):
                if pool == "executor":
                    return executor.submit(work, *arguments).result()
                return workers.apply(work, arguments)

            on_pool(next, stream)
            with pytest.raises(ThreadBusyError, match="busy"):
                on_pool(graph.invoke, {}, T)
            on_pool(list, stream)

        assert graph.get_state(T).values["log"] == WHOLE_ORDER

    async def test_does_not_hold_up_the_answer_to_a_question_that_it_has(self, saver):
        graph = chain(saver, ask=ask, pay=says("paid"))
        stream = graph.astream({}, T)
        (question,) = (await anext(stream))["__interrupt__"]

        answer = asyncio.create_task(graph.ainvoke(Command(resume={question.id: "yes"}), T))

        assert (await answer)["log"] == ["yes", "paid"]
        assert [chunk async for chunk in stream] == []
        assert statuses(saver) == {"t": "done"}


class TestARunThatWasLeft:
    @pytest.mark.parametrize("wrap", [lambda run: run, lambda run: asyncio.wait_for(run, 60)])
    async def test_a_new_turn_waits_for_a_cancelled_one_to_clean_up(self, saver, wrap):
        began, events = asyncio.Event(), []

        async def work(state):
            if state["value"] == "first":
                began.set()
                try:
                    await asyncio.Event().wait()
                finally:
                    await asyncio.sleep(0.05)
                    events.append("cleaned up")
            events.append(state["value"])

        graph = chain(saver, work=work)
        first = asyncio.create_task(wrap(graph.ainvoke({"value": "first"}, T)))
        await began.wait()
        first.cancel()

        await graph.ainvoke({"value": "second"}, T)

        await asyncio.wait([first])
        assert events == ["cleaned up", "second"]

    @pytest.mark.filterwarnings("ignore")
    def test_a_new_turn_follows_one_whose_event_loop_was_closed(self, saver):
        async def speak(state):
            get_stream_writer()("word")
            if state["value"] == "first":
                await asyncio.Event().wait()
            return {"log": [state["value"]]}

        graph = chain(saver, speak=speak)
        loop = asyncio.new_event_loop()
        words = graph.astream({"value": "first"}, T, stream_mode="custom")
        assert loop.run_until_complete(anext(words)) == "word"
        loop.close()

        assert asyncio.run(graph.ainvoke({"value": "second"}, T))["log"] == ["second"]

        del words, loop
        gc.collect()
        assert statuses(saver) == {"t": "done"}


class TestAnEditDuringARun:
    @pytest.mark.parametrize("on_busy", ["raise", "allow", "wait"])
    def test_from_another_worker_is_refused_or_kept(self, saver, database, via, on_busy):
        entered, opened = threading.Event(), threading.Event()

        def work(state):
            entered.set()
            assert opened.wait(60)
            return {"log": ["work"]}

        editor = via(chain(ValidatedSaver(database, on_busy=on_busy), work=work))
        with ThreadPoolExecutor(2) as pool:
            run = pool.submit(chain(saver, work=work).invoke, {}, T)
            assert entered.wait(60)
            edit = pool.submit(editor.update_state, T, {"value": "upload"})
            if on_busy != "wait":
                assert isinstance(edit.exception(), ThreadBusyError)
            opened.set()
            run.result()

        kept = {"value": "upload"} if on_busy == "wait" else {}
        assert editor.get_state(T).values == {"log": ["work"], **kept}

    @pytest.mark.parametrize("on_busy", ["raise", "wait"])
    def test_from_its_own_reader_or_node_is_refused(self, database, on_busy):
        def edit(state):
            with pytest.raises(ThreadBusyError, match="this call is made from"):
                graph.update_state(T, {"value": "lost"})
            return {"log": ["refused"]}

        graph = chain(ValidatedSaver(database, on_busy=on_busy), a=says("a"), edit=edit)
        for chunk in graph.stream({}, T):
            if "a" in chunk:
                edit({})

        assert graph.get_state(T).values == {"log": ["a", "refused"]}

    def test_from_its_reader_at_a_question_is_kept(self, saver):
        graph = chain(saver, a=says("a"), ask=ask)
        for chunk in graph.stream({}, T):
            if "__interrupt__" in chunk:
                graph.update_state(T, {"value": "corrected"})

        assert graph.get_state(T).values == {"log": ["a"], "value": "corrected"}

    def test_that_began_and_ended_meanwhile_is_refused(self, saver):
        def route(state):
            if state.get("value") == "edit":
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(graph.invoke, {"value": "turn"}, T).result()
            return "__end__"

        builder = chain(None, a=says("a")).builder.add_conditional_edges("a", route)
        graph = builder.compile(saver)
        graph.invoke({}, T)

        with pytest.raises(ThreadBusyError, match="moved on"):
            graph.update_state(T, {"value": "edit"})

        assert graph.get_state(T).values == {"log": ["a", "a"], "value": "turn"}


def test_a_locked_row_does_not_stop_the_renewal_of_other_leases(postgres_url):
    def expiry(name):
        rows = sql(postgres_url, f"SELECT expires_at FROM vs_thread_rows WHERE thread_id='{name}'")
        return rows[0][0]

    entered, opened = threading.Barrier(4), threading.Event()

    def work(state):
        entered.wait(60)
        assert opened.wait(60)

    with ValidatedSaver(postgres_url, lease_seconds=1) as saver, ThreadPoolExecutor(3) as pool:
        graph = chain(saver, work=work)
        runs = [pool.submit(graph.invoke, {}, thread(name), durability="sync") for name in "abc"]
        entered.wait(60)
        with psycopg.connect(postgres_url) as stalled:
            lock = "SELECT 1 FROM vs_thread_rows WHERE tk = %s FOR UPDATE"
            stalled.execute(lock, [thread_key("b")])
            locked_at = max(map(expiry, "abc"))
            try:
                wait_until(
                    lambda: min(map(expiry, "ac")) > locked_at + 1_000_000, "the other renewals"
                )
                assert expiry("b") <= locked_at
            finally:
                opened.set()

        assert [run.exception() for run in runs] == [None] * 3
