"""A node reads what earlier nodes returned, although their writes are made in the background."""

import threading

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send

from langgraph_validated_saver import OutputNotFoundError, ValidatedSaver
from tests.runs.graphs import State, T, ask, chain, echo, says, thread


class Wrapped(ValidatedSaver):
    """With methods of its own, LangGraph's background threads have to call them."""

    def put_writes(self, *arguments, **options):
        threading.Event().wait(0.01)
        super().put_writes(*arguments, **options)


def reader(saver, node, thread_id=None):
    def read(state, config):
        name = thread_id or config["configurable"]["thread_id"]
        every = [output.value for output in saver.outputs(name, node)]
        return {"value": [saver.output(name, node), every]}

    return read


def test_the_previous_nodes_output_is_always_there(saver, via):
    graph = via(chain(saver, echo=echo, read=reader(saver, "echo")))

    for number in range(50):
        expected = {"log": [number]}
        assert graph.invoke({"value": number}, thread(number))["value"] == [expected, [expected]]


async def test_in_an_async_node(saver):
    async def read(state):
        return {"value": [await saver.aoutput("t", "echo"), len(await saver.aoutputs("t", "echo"))]}

    async def read_blocking(state):
        assert state["value"] == [saver.output("t", "echo"), len(saver.outputs("t", "echo"))]

    graph = chain(saver, echo=echo, read=read, read_blocking=read_blocking)
    for turn in range(1, 20):
        assert (await graph.ainvoke({"value": turn}, T))["value"] == [{"log": [turn]}, turn]


def test_through_a_subclass_with_slow_writes(database, via):
    with Wrapped(database) as saver:
        graph = via(chain(saver, echo=echo, read=reader(saver, "echo")))
        graph.invoke({"value": 1}, T)

        assert graph.invoke({"value": 2}, T)["value"] == [
            {"log": [2]},
            [{"log": [2]}, {"log": [1]}],
        ]


def test_through_another_saver_on_the_same_database(saver, database, via):
    def read(state):
        with ValidatedSaver(database) as other:
            return {"value": other.output("t", "echo")}

    for turn in range(5):
        result = via(chain(saver, echo=echo, read=read)).invoke({"value": turn}, T)
        assert result["value"] == {"log": [turn]}


def test_into_and_out_of_a_subgraph(saver, via):
    inner = chain(None, b=says("b"), read=reader(saver, "a"), again=reader(saver, "outer/b"))
    via(chain(saver, a=says("a"), outer=inner, read=reader(saver, "outer/b"))).invoke({}, T)

    seen = [saver.output("t", node)["value"] for node in ("outer/read", "outer/again", "read")]
    assert seen == [[{"log": [word]}, [{"log": [word]}]] for word in "abb"]


def test_after_a_pause(saver, via):
    graph = via(chain(saver, a=says("a"), ask=ask, read=reader(saver, "a")))
    graph.invoke({}, T)

    assert graph.invoke(Command(resume="yes"), T)["value"][0] == {"log": ["a"]}


def test_from_another_graph_on_another_thread(saver, via):
    chain(saver, research=says("facts")).invoke({}, thread("source"))

    result = via(chain(saver, read=reader(saver, "research", "source"))).invoke({}, T)

    assert result["value"][0] == {"log": ["facts"]}


def test_a_replay_reads_its_own_branch(saver, via):
    graph = chain(saver, echo=echo, read=reader(saver, "echo"))
    graph.invoke({"value": 1}, T)
    first_turn = next(s.config for s in graph.get_state_history(T) if s.next == ("read",))
    graph.invoke({"value": 2}, T)

    assert via(graph).invoke(None, first_turn)["value"] == [{"log": [1]}, [{"log": [1]}]]


def test_changing_what_was_read_changes_nothing_stored(saver):
    def spoil(state):
        saver.output("t", "a")["log"].append("spoiled")

    result = chain(saver, a=says("a"), spoil=spoil, read=reader(saver, "a")).invoke({}, T)

    assert result == {"log": ["a"], "value": [{"log": ["a"]}, [{"log": ["a"]}]]}


def test_a_node_of_the_same_step_is_not_seen_even_if_it_won_the_race(saver, via):
    def read(state):
        every = [output.value for output in saver.outputs("t", "echo")]
        return {"value": [saver.output("t", "echo", default=None), every]}

    builder = StateGraph(State).add_node(echo).add_node(read)
    graph = via(builder.add_edge(START, "echo").add_edge(START, "read").compile(saver))
    in_turn = {**T, "max_concurrency": 1}

    assert graph.invoke({"value": 1}, in_turn)["value"] == [None, []]
    assert graph.invoke({"value": 2}, in_turn)["value"] == [{"log": [1]}, [{"log": [1]}]]


def test_parallel_copies_of_a_subgraph_each_read_their_own(saver, via):
    everyone = threading.Barrier(3)

    def meet(state):
        everyone.wait(60)

    def read(state):
        return {"log": [reader(saver, "outer/echo", "t")(state, T)["value"]]}

    inner = chain(None, echo=echo, meet=meet, read=read)
    builder = StateGraph(State).add_node("outer", lambda s: {"log": inner.invoke(s)["log"][1:2]})
    builder.add_conditional_edges(START, lambda _: [Send("outer", {"value": n}) for n in range(3)])
    via(builder.compile(saver)).invoke({}, T)

    seen = sorted((output.value["log"][0] for output in saver.outputs("t", "outer/read")), key=str)
    assert seen == [[{"log": [n]}, [{"log": [n]}]] for n in range(3)]


def test_a_node_sees_the_subgraph_that_it_has_just_run(saver, via):
    inner, read = chain(None, a=says("a")), reader(saver, "outer/a")

    def outer(state, config):
        inner.invoke({})
        return read(state, config)

    assert via(chain(saver, outer=outer)).invoke({}, T)["value"] == [
        {"log": ["a"]},
        [{"log": ["a"]}],
    ]


def test_exit_durability_is_named_as_the_cause(saver, via):
    graph = via(chain(saver, echo=echo, read=reader(saver, "echo")))
    graph.invoke({"value": 1}, T)

    with pytest.raises(OutputNotFoundError, match='durability="exit"'):
        graph.invoke({"value": 2}, T, durability="exit")
