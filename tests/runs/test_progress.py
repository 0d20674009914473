"""Progress inside a node."""

import asyncio
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fractions import Fraction

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.errors import NodeTimeoutError
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, Send, interrupt

from langgraph_validated_saver import (
    StaleCheckpointError,
    UsageError,
    ValidatedSaver,
    progress,
)
from tests.runs.graphs import Caller, State, T, chain, says, sql
from tests.support.forked import exit_code_of

TEN = list(range(10))
# The eighth item is begun twice: it was cut short.
CUT_AT_THE_EIGHTH = [*range(8), *range(7, 10)]


def working(begun, label="done"):
    """A node that does ten items, and fails the first time that it begins the eighth."""

    def work(state):
        saved = progress()
        items = saved.load(default=[])
        for item in range(len(items), 10):
            begun.append(item)
            if item == 7 and begun.count(7) == 1:
                raise RuntimeError("out of paper")
            items.append(item)
            saved.save(items, done=len(items), total=10)
        return {"value": items, "log": [label]}

    return work


def fails(graph, given, **options):
    with pytest.raises(RuntimeError, match="out of paper"):
        graph.invoke(given, T, **options)


def shown(saver):
    (row,) = saver.threads()
    return [(one.node, one.done, one.total) for one in row.progress]


def stored(database):
    return sql(database, "SELECT count(*) FROM vs_progress")[0][0]


def run_until_killed(database, given, log, is_async, nested):
    def begin(item):
        with log.open("a") as file:
            print(item, file=file)
        if item == 7 and log.read_text().count("7") == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    def work(state):
        for item in range(progress().load(0), 10):
            begin(item)
            progress().save(item + 1, done=item + 1, total=10)

    async def awork(state):
        for item in range(await progress().aload(0), 10):
            begin(item)
            await progress().asave(item + 1, done=item + 1, total=10)

    node = awork if is_async else work
    node = chain(None, a=says("a"), inner=node) if nested else node
    Caller(chain(ValidatedSaver(database), a=says("a"), work=node), is_async).invoke(given, T)


@pytest.mark.parametrize("nested", [False, True], ids=["node", "subgraph"])
def test_a_node_killed_after_seven_of_ten_goes_on_at_the_eighth(
    saver, database, via, tmp_path, nested
):
    log, is_async = tmp_path / "log", via(None).is_async

    assert exit_code_of(run_until_killed, database, {}, log, is_async, nested) == -signal.SIGKILL
    assert shown(saver) == [("work/inner" if nested else "work", 7, 10)]
    assert exit_code_of(run_until_killed, database, None, log, is_async, nested) == 0

    assert list(map(int, log.read_text().split())) == CUT_AT_THE_EIGHTH
    assert (shown(saver), stored(database)) == ([], 0)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("nested", [False, True], ids=["node", "subgraph"])
def test_after_an_exception(saver, database, via, durability, nested):
    begun = []
    node = chain(None, a=says("a"), inner=working(begun)) if nested else working(begun)
    graph = via(chain(saver, earlier=lambda state: progress().save("its own"), work=node))
    fails(graph, {}, durability=durability)
    assert shown(saver) == [("work/inner" if nested else "work", 7, 10)]

    assert graph.invoke(None, T, durability=durability)["value"] == TEN
    assert begun == CUT_AT_THE_EIGHTH
    assert stored(database) == 0


def test_a_replay_from_a_named_checkpoint_starts_afresh(saver, database, via):
    begun = []
    graph = chain(saver, work=working(begun))
    fails(graph, {})

    via(graph).invoke(None, graph.get_state(T).config)

    assert (begun, stored(database)) == ([*range(8), *TEN], 0)


def test_between_the_attempts_of_a_retry_policy(saver, via):
    begun = []
    policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=RuntimeError)
    builder = StateGraph(State).add_node("work", working(begun), retry_policy=policy)

    via(builder.add_edge(START, "work").compile(saver)).invoke({}, T)

    assert begun == CUT_AT_THE_EIGHTH


@pytest.mark.parametrize("cut_by", ["the node's timeout", "cancellation"])
async def test_after_a_timeout(saver, cut_by):
    has_saved = asyncio.Event()

    async def work(state):
        if (value := await progress().aload()) is not None:
            return {"value": value}
        progress().save("half")  # It blocks, so that no timeout can come first.
        has_saved.set()
        await asyncio.Event().wait()

    def build(timeout):
        builder = StateGraph(State).add_node(work, timeout=timeout)
        return builder.add_edge(START, "work").compile(saver)

    if cut_by == "cancellation":
        run = asyncio.create_task(build(None).ainvoke({}, T))
        await has_saved.wait()
        run.cancel()
        await asyncio.wait([run])
    while not has_saved.is_set():
        with suppress(NodeTimeoutError):
            await build(0.2).ainvoke({}, T)

    assert (await build(None).ainvoke(None, T))["value"] == "half"


def test_across_a_question(saver, via):
    drafts = []

    def draft(state):
        if (text := progress().load()) is None:
            drafts.append(text := "a draft")
            progress().save(text)
        return {"log": [text, interrupt(text)]}

    graph = via(chain(saver, draft=draft))
    graph.invoke({}, T)

    assert graph.invoke(Command(resume="yes"), T)["log"] == ["a draft", "yes"]
    assert drafts == ["a draft"]


def test_parallel_tasks_each_have_their_own(saver, database, via):
    def work(number):
        if (earlier := progress().load()) is None:
            progress().save(number * 10, done=number)
            if number:
                interrupt("Go on?")
        return {"log": [earlier]}

    builder = StateGraph(State).add_node(work)
    builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(4)])
    graph = via(builder.compile(saver))
    graph.invoke({}, T)
    assert sorted(shown(saver)) == [("work", n, None) for n in (1, 2, 3)]
    assert stored(database) == 3

    assert graph.invoke(None, T)["log"] == [None, 10, 20, 30]


@pytest.mark.parametrize("memory", [None, True])
def test_in_the_second_subgraph_that_a_node_calls(saver, memory):
    begun = []
    first, second = chain(None, a=says("a")), chain(memory, inner=working(begun))
    graph = chain(saver, work=lambda state: second.invoke(first.invoke({})))
    fails(graph, {})

    assert graph.invoke(None, T)["value"] == TEN
    assert begun == CUT_AT_THE_EIGHTH


def test_each_tool_call_of_an_agent_has_its_own(saver):
    class Model(FakeMessagesListChatModel):
        def bind_tools(self, tools, **options):
            return self

    def fetch(page: int) -> str:
        """Fetch a page."""
        if (earlier := progress().load()) is None:
            progress().save(f"half of {page}")
            interrupt("Go on?")
        return earlier

    calls = [{"name": "fetch", "args": {"page": n}, "id": str(n)} for n in (1, 2)]
    model = Model(responses=[AIMessage("", tool_calls=calls), AIMessage("Done.")])
    agent = create_agent(model, [fetch], checkpointer=saver)
    agent.invoke({"messages": ["Fetch both."]}, T)

    results = agent.invoke(None, T)["messages"][2:4]
    assert [message.text for message in results] == ["half of 1", "half of 2"]


@pytest.mark.parametrize("is_async", [False, True])
def test_each_tool_call_of_one_tool_node_has_its_own(saver, is_async):
    both_have_saved = threading.Barrier(2, timeout=60)

    def fetch(page: int) -> str:
        """Fetch a page."""
        if (earlier := progress().load()) is None:
            progress().save(f"half of {page}")
            both_have_saved.wait()
            interrupt("Go on?")
        return earlier

    builder = StateGraph(MessagesState).add_node(ToolNode([fetch])).add_edge(START, "tools")
    graph = builder.compile(checkpointer=saver)

    def run(given):
        return asyncio.run(graph.ainvoke(given, T)) if is_async else graph.invoke(given, T)

    calls = [{"name": "fetch", "args": {"page": n}, "id": str(n)} for n in (1, 2)]
    run({"messages": [AIMessage("", tool_calls=calls)]})

    assert [message.text for message in run(None)["messages"][1:]] == ["half of 1", "half of 2"]


def test_in_a_task_of_the_functional_api(saver):
    begun = []
    work = task(working(begun))

    @entrypoint(checkpointer=saver)
    def main(given):
        return work(given).result()["value"]

    fails(main, {})
    assert shown(saver) == [("main/work", 7, 10)]

    assert main.invoke(None, T) == TEN
    assert begun == CUT_AT_THE_EIGHTH


def test_each_pass_of_a_loop_starts_with_none(saver, via):
    def work(state):
        found = progress().load("none")
        progress().save("left over")
        return {"log": [found]}

    builder = StateGraph(State).add_node(work).add_edge(START, "work")
    builder.add_conditional_edges("work", lambda s: "work" if len(s["log"]) < 3 else END)

    assert via(builder.compile(saver)).invoke({}, T)["log"] == ["none"] * 3


@pytest.mark.parametrize("by", ["new input", "an edit"])
def test_it_is_dropped_with_its_task(saver, database, by):
    begun = []
    graph = chain(saver, a=says("a"), work=working(begun))
    fails(graph, {})

    if by == "an edit":
        graph.update_state(T, {"value": "other"}, as_node="a")
    else:
        graph.invoke({}, T, interrupt_before=["work"])
    assert (shown(saver), stored(database)) == ([], 0)

    graph.invoke(None, T)
    assert begun == [*range(8), *TEN]


def test_it_survives_a_prune_and_goes_with_a_copy(saver):
    begun = []
    graph = chain(saver, a=says("a"), work=working(begun))
    fails(graph, {})
    saver.prune(["t"])
    saver.copy_thread("t", "copy")

    graph.invoke(None, {"configurable": {"thread_id": "copy"}})
    graph.invoke(None, T)

    assert begun == [*CUT_AT_THE_EIGHTH, 7, 8, 9]


@pytest.mark.parametrize("nested", [False, True], ids=["node", "subgraph"])
def test_progress_of_a_changed_node_is_stale_until_accepted(saver, via, nested):
    def build(label):
        node = working(begun, label)
        return chain(saver, work=chain(None, inner=node) if nested else node)

    begun = []
    fails(via(build("old")), {})

    with pytest.raises(StaleCheckpointError, match=r"(?s)unfinished at step.*old.* -> .*new"):
        via(build("new")).invoke(None, T)
    via(saver).accept(build("new"), T, reason="Only the label differs.")

    assert via(build("new")).invoke(None, T) == {"value": TEN, "log": ["new"]}
    assert begun == CUT_AT_THE_EIGHTH


def test_the_custom_stream_shows_each_save_and_where_it_resumed(saver, via):
    graph = via(chain(saver, work=working([])))
    fails(graph, {})

    events = [chunk["progress"] for chunk in graph.stream(None, T, stream_mode="custom")]

    assert [event["done"] for event in events] == [7, 8, 9, 10]
    assert events[1] == {
        **{"node": "work", "done": 8, "total": 10, "resumed_from": 7},
        "message": "work: 8 of 10 (resumed from 7)",
    }


def test_reading_back_ones_own_save_is_no_resume(saver):
    def work(state):
        for _ in range(2):
            done = progress().load(0) + 1
            progress().save(done, done=done)

    events = chain(saver, work=work).stream({}, T, stream_mode="custom")

    assert [chunk["progress"]["message"] for chunk in events] == ["work: 1", "work: 2"]


def test_another_connection_sees_a_save_as_soon_as_it_returns(saver, database, via):
    def work(state):
        progress().save("half", done=Fraction(1, 2), total=1)
        with ValidatedSaver(database) as other:
            return {"value": [other.threads()[0].status, *shown(other)[0]]}

    assert via(chain(saver, work=work)).invoke({}, T)["value"] == ["running", "work", 0.5, 1]


def test_saves_replace_each_other(saver, database):
    def work(state):
        for number in range(100):
            progress().save([number] * 100)
        return {"value": stored(database)}

    assert chain(saver, work=work).invoke({}, T)["value"] == 1


def test_threads_of_the_nodes_own_can_save(saver):
    def work(state):
        saved = progress()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(saved.save, ["from a thread"] * 20))
        return {"value": saved.load()}

    assert chain(saver, work=work).invoke({}, T)["value"] == "from a thread"


def test_it_is_encrypted_with_the_rest(sqlite_path, tmp_path):
    def work(state):
        progress().save("the secret formula")
        interrupt("Go on?")

    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 32)
    with ValidatedSaver(sqlite_path, serde=serde) as saver:
        chain(saver, work=work).invoke({}, T)

    assert stored(sqlite_path) == 1
    assert not any(b"secret formula" in path.read_bytes() for path in tmp_path.iterdir())


class TestMistakes:
    @pytest.mark.parametrize("checkpointer", [None, InMemorySaver()])
    def test_without_this_saver(self, checkpointer):
        with pytest.raises(UsageError, match="compiled with a ValidatedSaver"):
            chain(checkpointer, work=working([])).invoke({}, T)

    def test_outside_a_node(self):
        with pytest.raises(UsageError, match="inside a node"):
            progress()

    def test_after_the_node_has_ended(self, saver, database):
        kept = []
        chain(saver, work=lambda state: kept.append(progress())).invoke({}, T)

        with pytest.raises(UsageError, match="'work' has ended"):
            kept[0].save(1)
        assert stored(database) == 0

    @pytest.mark.parametrize("count", ["3", float("nan"), float("inf"), 2**70, [1]])
    def test_a_count_that_is_no_number(self, validated_saver, count):
        with pytest.raises(UsageError, match="done= must be a finite number"):
            chain(validated_saver, work=lambda _: progress().save(1, done=count)).invoke({}, T)

    def test_a_value_that_cannot_be_stored_leaves_the_last_save(self, saver):
        def work(state):
            progress().save("good")
            with pytest.raises(TypeError, match="serializable"):
                progress().save(threading.Lock())
            return {"value": progress().load()}

        assert chain(saver, work=work).invoke({}, T)["value"] == "good"
