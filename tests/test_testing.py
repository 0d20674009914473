"""The pytest plugin."""

import operator
import subprocess
import sys
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

from langgraph_validated_saver import ThreadNotFoundError, UsageError
from langgraph_validated_saver.testing import (
    assert_finished,
    assert_fresh,
    assert_paused_before,
    assert_ran,
    assert_stale,
    astart_at,
    new_thread_config,
    nodes_that_ran,
    pause_at,
    start_at,
)


class Input(TypedDict, total=False):
    topic: str


class State(Input, total=False):
    log: Annotated[list[str], operator.add]


def says(word):
    return lambda state: {"log": [word]}


def asks_twice(state):
    return {"log": [interrupt("First?"), interrupt("Second?")]}


def fails(state):
    raise RuntimeError("out of paper")


def diamond(saver, **nodes):
    """draft, then left and right, then join."""
    builder = StateGraph(State, input_schema=Input)
    for name in ("draft", "right", "left", "join"):
        builder.add_node(name, nodes.get(name, says(name)))
    builder.add_conditional_edges(START, lambda state: "draft" if state["topic"] else "join")
    builder.add_edge("draft", "left").add_edge("draft", "right")
    builder.add_edge(["left", "right"], "join")
    return builder.compile(checkpointer=saver)


TOPIC = {"topic": "tea"}


@pytest.fixture
def graph(validated_saver):
    return diamond(validated_saver)


def failure_of(assertion, *arguments, **options):
    with pytest.raises(AssertionError) as failure:
        assertion(*arguments, **options)
    return str(failure.value)


class TestStartAt:
    @pytest.mark.parametrize(
        ("node", "ran"),
        [("draft", ["draft", "left", "right", "join"]), ("left", ["left"]), ("join", ["join"])],
    )
    def test_runs_from_the_node_with_keys_outside_the_input(self, graph, thread_config, node, ran):
        result = start_at(graph, thread_config, node, {"log": ["given"]})

        assert result == {"log": ["given", *ran]}
        assert_ran(graph, thread_config, *ran)

    def test_leaves_the_graph_as_it_was(self, graph, thread_config):
        start_at(graph, new_thread_config(), "join", {})

        assert graph.invoke(TOPIC, thread_config)["log"] == ["draft", "left", "right", "join"]

    def test_passes_options_on(self, graph, thread_config):
        start_at(graph, thread_config, "draft", {}, interrupt_before=["draft", "join"])

        assert_paused_before(graph, thread_config, "join")

    @pytest.mark.validated_saver(scope="graph")
    def test_pause_at_runs_nothing_and_the_thread_is_fresh(self, graph, thread_config):
        pause_at(graph, thread_config, "join", TOPIC)

        assert_ran(graph, thread_config)
        assert_paused_before(graph, thread_config, "join")
        assert_fresh(graph, thread_config)

    async def test_async_nodes(self, validated_saver, thread_config):
        async def join(state):
            return {"log": [state["topic"]]}

        graph = diamond(validated_saver, join=join)

        assert (await astart_at(graph, thread_config, "join", TOPIC))["log"] == ["tea"]
        assert_finished(graph, thread_config)

    def test_a_deferred_node_with_a_pydantic_state(self, validated_saver, thread_config):
        class Count(BaseModel):
            n: int

        builder = StateGraph(Count).add_node("first", fails).add_edge(START, "first")
        builder.add_node("double", lambda state: {"n": state.n * 2}, defer=True)

        assert start_at(builder.compile(validated_saver), thread_config, "double", {"n": 4}) == {
            "n": 8
        }

    def test_earlier_outputs_are_found_and_stay_out_of_the_state(self, saver, thread_config):
        thread_id = thread_config["configurable"]["thread_id"]

        def join(state):
            return {"log": [saver.output(thread_id, "draft"), saver.output(thread_id, "left/a")]}

        graph, given = diamond(saver, join=join), {"draft": {"log": ["given"]}, "left/a": 7}

        assert start_at(graph, thread_config, "join", outputs=given) == {"log": [*given.values()]}
        assert [output.node for output in saver.outputs(thread_id)] == ["join", "left/a", "draft"]
        assert_ran(graph, thread_config, "join")
        assert saver.verify() == []

    def test_a_given_output_lasts_until_its_node_runs(self, graph, validated_saver, thread_config):
        thread_id = thread_config["configurable"]["thread_id"]
        pause_at(graph, thread_config, "left", outputs={"draft": {"topic": "a"}, "left": "old"})
        assert_fresh(graph, thread_config)
        graph.invoke(None, thread_config)
        graph.update_state(thread_config, {"log": ["fixed"]}, as_node="draft")
        validated_saver.prune([thread_id])

        assert validated_saver.output(thread_id, "left") == {"log": ["left"]}
        assert validated_saver.output(thread_id, "draft") == {"topic": "a", "log": ["fixed"]}

    @pytest.mark.parametrize("argument", [{"page": 3}, 0, "text"])
    async def test_a_sends_node_gets_its_argument(self, saver, thread_config, argument):
        builder = StateGraph(State).add_node("work", lambda job: {"log": [job]})
        builder.add_conditional_edges(START, lambda state: [Send("work", "real")])
        graph, other = builder.compile(saver), new_thread_config()
        expected = {"log": ["given", argument]}

        assert start_at(graph, thread_config, "work", {"log": ["given"]}, send=argument) == expected
        assert await astart_at(graph, other, "work", {"log": ["given"]}, send=argument) == expected
        assert [one.input for one in saver.outputs(other["configurable"]["thread_id"])] == [
            argument
        ]

    def test_refuses_outputs_that_nothing_would_find(self, graph, thread_config):
        with pytest.raises(UsageError, match="names 'darft', but the graph has draft"):
            start_at(graph, thread_config, "join", outputs={"darft": {}})
        with pytest.raises(UsageError, match="outputs must be a dict"):
            start_at(graph, thread_config, "join", outputs=["draft"])
        with pytest.raises(UsageError, match="validated_saver"):
            start_at(diamond(InMemorySaver()), thread_config, "join", outputs={"draft": {}})
        assert list(graph.get_state_history(thread_config)) == []

    def test_works_on_other_savers(self, thread_config):
        assert start_at(diamond(InMemorySaver()), thread_config, "join", {}) == {"log": ["join"]}

    @pytest.mark.parametrize(
        ("node", "state", "complaint"),
        [
            ("jion", {}, "no node 'jion'; it has draft, join, left, right"),
            (START, {}, "no node '__start__'"),
            ("join", {"topik": ""}, "no key topik; it has log, topic"),
        ],
    )
    def test_refuses_a_typo_and_writes_nothing(self, graph, thread_config, node, state, complaint):
        with pytest.raises(UsageError, match=complaint):
            start_at(graph, thread_config, node, state)
        assert list(graph.get_state_history(thread_config)) == []

    def test_refuses_what_it_cannot_start(self, graph, thread_config, validated_saver):
        with pytest.raises(UsageError, match="checkpointer=validated_saver"):
            start_at(diamond(None), thread_config, "join", {})
        with pytest.raises(UsageError, match="thread_config"):
            start_at(graph, "join", {}, thread_config)
        with pytest.raises(UsageError, match="StateGraph"):
            start_at(entrypoint(validated_saver)(fails), thread_config, "fails", {})
        graph.invoke(TOPIC, thread_config)
        with pytest.raises(UsageError, match="already begun"):
            start_at(graph, thread_config, "join", {})


class TestNodesThatRan:
    def test_loops_sends_and_silent_nodes(self, validated_saver, thread_config):
        builder = StateGraph(State).add_node("fan", lambda _: None).add_node("work", says("w"))
        builder.add_edge(START, "fan").add_edge("work", "fan")
        builder.add_conditional_edges("fan", lambda s: [] if s["log"] else [Send("work", {})] * 2)
        graph = builder.compile(validated_saver)
        graph.invoke({}, thread_config)

        assert nodes_that_ran(graph, thread_config) == ["fan", "work", "work", "fan"]

    def test_a_subgraph_goes_by_path(self, validated_saver, thread_config):
        inner = StateGraph(State).add_sequence([("a", says("a")), ("b", lambda _: interrupt("?"))])
        graph = diamond(validated_saver, left=inner.add_edge(START, "a").compile())

        graph.invoke(TOPIC, thread_config)
        assert_ran(graph, thread_config, "draft", "left/a", "right")
        graph.invoke(Command(resume={"topic": "milk"}), thread_config)
        assert_ran(graph, thread_config, "draft", "left/a", "left/b", "left", "right", "join")

    def test_an_edit_in_a_nodes_name_is_not_a_run(self, graph, thread_config):
        graph.invoke(TOPIC, thread_config, interrupt_before=["join"])
        graph.update_state(thread_config, {"log": ["by hand"]}, as_node="join")

        assert_ran(graph, thread_config, "draft", "left", "right")

    def test_an_abandoned_fork_does_not_count(self, graph, thread_config):
        graph.invoke(TOPIC, thread_config)
        [before_join] = [s for s in graph.get_state_history(thread_config) if s.next == ("join",)]
        graph.invoke(None, before_join.config)

        assert_ran(graph, thread_config, "draft", "left", "right", "join")

    def test_every_run_of_the_thread_counts(self, graph, thread_config):
        graph.invoke({"topic": ""}, thread_config)
        graph.invoke({"topic": ""}, thread_config)

        assert_ran(graph, thread_config, "join", "join")

    def test_missing_history_is_an_error(self, graph, thread_config, validated_saver):
        unsaved, half_saved, pruned = thread_config, new_thread_config(), new_thread_config()
        graph.invoke(TOPIC, unsaved, durability="exit")
        graph.invoke(TOPIC, half_saved, interrupt_before=["left"])
        graph.invoke(None, half_saved, durability="exit")
        graph.invoke(TOPIC, pruned)
        validated_saver.prune([pruned["configurable"]["thread_id"]])

        for config in (unsaved, half_saved, pruned):
            with pytest.raises(UsageError, match="steps missing"):
                nodes_that_ran(graph, config)


class TestAssertions:
    def test_ran_fails_with_a_diff(self, graph, thread_config):
        graph.invoke(TOPIC, thread_config)

        message = failure_of(assert_ran, graph, thread_config, "draft", "audit", "right", "join")

        assert message.splitlines()[1:] == [
            "    draft",
            "  - audit",
            "  + left",
            "    right",
            "    join",
        ]

    def test_failures_say_where_the_thread_is(self, graph, thread_config):
        graph.invoke(TOPIC, thread_config, interrupt_before=["left"])
        assert_paused_before(graph, thread_config, "right", "left")
        assert failure_of(assert_paused_before, graph, thread_config, "left").endswith(
            "should be paused before left, but it is paused before left, right."
        )
        assert "paused before left, right" in failure_of(assert_finished, graph, thread_config)

        graph.invoke(None, thread_config)
        assert "it is finished" in failure_of(assert_paused_before, graph, thread_config, "join")

    def test_a_failed_node_is_not_a_pause(self, validated_saver, thread_config):
        graph = diamond(validated_saver, join=fails)
        with pytest.raises(RuntimeError):
            graph.invoke(TOPIC, thread_config)

        message = failure_of(assert_paused_before, graph, thread_config, "join")

        assert "it failed in join (RuntimeError('out of paper'))" in message

    def test_each_question_of_a_node_is_a_pause(self, validated_saver, thread_config):
        graph = diamond(validated_saver, left=asks_twice)
        for graph_input in (TOPIC, Command(resume="yes")):
            graph.invoke(graph_input, thread_config)
            assert_paused_before(graph, thread_config, "left")
            assert_ran(graph, thread_config, "draft", "right")

    def test_stale_and_fresh(self, graph, validated_saver, thread_config):
        graph.invoke(TOPIC, thread_config, interrupt_before=["join"])
        edited = diamond(validated_saver, left=says("port"))

        assert assert_stale(edited, thread_config, "left").changes[0].node == "left"
        assert assert_fresh(diamond(validated_saver, join=says("end")), thread_config).upcoming
        assert "but it is fresh" in failure_of(assert_stale, graph, thread_config)
        assert "port" in failure_of(assert_fresh, edited, thread_config)
        assert "stale at draft, but is stale at left" in failure_of(
            assert_stale, edited, thread_config, "draft"
        )

    def test_stale_takes_a_context(self, validated_saver, thread_config):
        @dataclass
        class Context:
            tone: str

        def draft(state, runtime: Runtime[Context]):
            return {"log": [runtime.context.tone]}

        graph = diamond(validated_saver, draft=draft)
        graph.invoke(TOPIC, thread_config, context=Context("dry"), interrupt_before=["join"])

        assert_fresh(graph, thread_config, context=Context("dry"))
        assert_stale(graph, thread_config, "draft", context=Context("warm"))

    @pytest.mark.parametrize("assertion", [assert_ran, assert_finished, assert_fresh, assert_stale])
    def test_nothing_passes_on_a_thread_that_never_ran(self, graph, thread_config, assertion):
        with pytest.raises(ThreadNotFoundError):
            assertion(graph, thread_config)

    def test_only_a_validated_saver_knows_what_is_stale(self, thread_config):
        with pytest.raises(UsageError, match="validated_saver"):
            assert_fresh(diamond(InMemorySaver()), thread_config)


@pytest.mark.validated_saver(scope="graph")
def test_the_marker_configures_the_saver(graph, validated_saver, thread_config):
    graph.invoke(TOPIC, thread_config, interrupt_before=["join"])

    assert_stale(diamond(validated_saver, join=says("end")), thread_config, "join")


def test_loading_the_plugin_imports_no_heavy_library():
    script = "import sys, langgraph_validated_saver.testing; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert not {"langgraph", "langchain_core", "pydantic", "rich", "zstandard"} & set(modules)
