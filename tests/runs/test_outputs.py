"""Reading a node's output by name, from outside its run."""

import json
import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from langchain_core.messages import AIMessage
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import CachePolicy, Command, Send

from langgraph_validated_saver import (
    OutputNotFoundError,
    ThreadNotFoundError,
    UsageError,
    ValidatedSaver,
)
from tests.runs.graphs import State, T, ask, chain, echo, fail, says, sql, thread
from tests.support.processes import run_python


def values(outputs):
    return [(output.node, output.value) for output in outputs]


def looping(saver, passes):
    builder = StateGraph(State).add_node("count", lambda state: {"value": state["value"] + 1})
    builder.add_edge(START, "count")
    builder.add_conditional_edges("count", lambda s: "count" if s["value"] < passes else END)
    return builder.compile(checkpointer=saver)


def before(graph, node):
    return next(s.config for s in graph.get_state_history(T) if s.next == (node,))


def test_an_output_is_the_update_and_not_the_state(saver, via):
    via(chain(saver, a=says("a"), b=says("b"), quiet=lambda state: None)).invoke({"value": 1}, T)

    assert via(saver).output("t", "b") == {"log": ["b"]}
    assert via(saver).output("t", "quiet", default="unused") == {}


def test_values_come_back_exactly(saver):
    samples = ["plain", '"quoted"', "", "nul \0", "42", 42, None, b"\xff", {1: 2}, {"a"}, 1e308]
    samples += [Decimal("1.10"), datetime(2030, 1, 2, tzinfo=UTC), AIMessage("hi", id="1")]
    samples += ["long " * 50_000]
    graph = chain(saver, copy=lambda state: {"value": state["value"]})
    for number, sample in enumerate(samples):
        graph.invoke({"value": sample}, thread(number))

        found = saver.output(number, "copy")["value"]
        assert (found, type(found)) == (sample, type(sample))


def test_a_separate_script_needs_no_graph(saver, database):
    chain(saver, a=says("from a")).invoke({}, T)

    script = """
        import sys
        from langgraph_validated_saver import ValidatedSaver
        print(ValidatedSaver(sys.argv[1]).output("t", "a")["log"][0])
    """
    assert run_python(script, database) == "from a"


def test_every_pass_of_a_loop_comes_newest_first(saver, via):
    via(looping(saver, 100)).invoke({"value": 0}, T)

    outputs = via(saver).outputs("t")

    assert [(o.step, o.value["value"]) for o in outputs] == [(n, n) for n in range(100, 0, -1)]
    assert via(saver).output("t", "count") == {"value": 100}
    times = [output.created_at for output in outputs]
    assert times == sorted(times, reverse=True)
    assert abs(datetime.now(UTC) - times[0]) < timedelta(minutes=10)


def test_outputs_of_some_nodes(saver):
    chain(saver, a=says("a"), b=says("b"), c=says("c")).invoke({}, T)

    assert [output.node for output in saver.outputs("t", ["a", "c", "other"])] == ["c", "a"]
    assert [output.node for output in saver.outputs("t", "b")] == ["b"]
    assert saver.outputs("t", []) == saver.outputs("no such thread") == []


def test_the_fingerprint_changes_with_the_node(saver):
    for word in ("old", "old", "new"):
        chain(saver, a=says(word)).invoke({}, T)

    new, old, first = (output.fingerprint for output in saver.outputs("t"))
    assert new != old == first


def test_sends_come_in_their_own_order_however_they_raced(saver, via):
    builder = StateGraph(State).add_node(echo)
    builder.add_conditional_edges(START, lambda _: [Send("echo", {"value": n}) for n in range(12)])
    via(builder.compile(checkpointer=saver)).invoke({}, T)

    assert [output.value["log"][0] for output in saver.outputs("t")] == list(range(12))[::-1]
    assert saver.output("t", "echo") == {"log": [11]}


def test_a_command_gives_its_update_without_its_routing(saver):
    builder = StateGraph(State).add_node(echo).add_edge(START, "a")
    builder.add_node("a", lambda _: Command(update={"value": 1}, goto=[Send("echo", {"value": 2})]))
    builder.compile(checkpointer=saver).invoke({}, T)

    assert saver.output("t", "a") == {"value": 1}


def test_several_updates_of_one_key_are_all_there(saver):
    updates = [Command(update={"log": ["one"], "value": 1}), Command(update={"log": ["two"]})]
    chain(saver, tools=lambda state: updates).invoke({}, T)

    assert saver.output("t", "tools") == {"log": ["one", "two"], "value": 1}


def test_subgraph_nodes_go_by_path(saver, via):
    deep = chain(None, leaf=says("leaf"))
    inner = chain(None, a=says("inner a"), helper=lambda state: deep.invoke({}))
    via(chain(saver, a=says("a"), outer=inner)).invoke({}, T)

    assert saver.output("t", "a") == {"log": ["a"]}
    assert saver.output("t", "outer/a") == {"log": ["inner a"]}
    assert [output.node for output in saver.outputs("t")] == [
        *("outer", "outer/helper", "outer/helper/leaf", "outer/a", "a")
    ]


def test_a_subgraph_with_its_own_memory_keeps_each_turn(saver):
    graph = chain(saver, outer=chain(True, echo=echo))
    for turn in (1, 2):
        graph.invoke({"value": turn}, T)

    assert [output.value for output in saver.outputs("t", "outer/echo")] == [
        *({"log": [2]}, {"log": [1]})
    ]


def test_tasks_of_the_functional_api(saver):
    @task
    def double(number):
        return number * 2

    @entrypoint(checkpointer=saver)
    def main(number):
        return double(double(number).result()).result() + 1

    main.invoke(1, T)

    assert values(saver.outputs("t")) == [("main", 5), ("main/double", 4), ("main/double", 2)]


def test_a_cached_result_is_an_output_too(saver):
    builder = StateGraph(State).add_node(echo, cache_policy=CachePolicy()).add_edge(START, "echo")
    graph = builder.compile(checkpointer=saver, cache=InMemoryCache())
    for name in ("first", "cached"):
        graph.invoke({"value": 1}, thread(name))

    assert saver.output("cached", "echo") == {"log": [1]}


@pytest.mark.parametrize("other", [ask, fail])
def test_a_finished_node_counts_while_its_step_has_not_ended(saver, other):
    builder = StateGraph(State).add_node("a", says("a")).add_node("other", other)
    graph = builder.add_edge(START, "a").add_edge(START, "other").compile(checkpointer=saver)
    graph.batch([{}], {**T, "max_concurrency": 1}, return_exceptions=True)

    assert values(saver.outputs("t")) == [("a", {"log": ["a"]})]


def test_a_node_that_asked_has_one_output(saver, via):
    graph = via(chain(saver, outer=chain(None, a=says("a"), ask=ask)))
    graph.invoke({}, T)
    assert values(saver.outputs("t")) == [("outer/a", {"log": ["a"]})]

    graph.invoke(Command(resume="yes"), T)

    assert [output.node for output in saver.outputs("t")] == ["outer", "outer/ask", "outer/a"]


class TestBranches:
    @pytest.mark.parametrize("nested", [False, True])
    def test_an_abandoned_fork_does_not_count(self, saver, via, nested):
        graph = chain(saver, a=says("a"), b=chain(None, echo=echo) if nested else echo)
        node = "b/echo" if nested else "b"
        via(graph).invoke({"value": "old"}, T)

        fork = via(graph).update_state(before(graph, "b"), {"value": "new"})
        assert [output.node for output in saver.outputs("t")] == ["a"]

        via(graph).invoke(None, fork)
        assert values(saver.outputs("t", node)) == [(node, {"log": ["new"]})]

    def test_a_replay_replaces_what_it_ran_again(self, saver, via):
        calls = []

        def count(state):
            calls.append(None)
            return {"value": len(calls)}

        graph = chain(saver, a=says("a"), count=count, c=says("c"))
        graph.invoke({}, T)
        via(graph).invoke(None, before(graph, "count"))

        assert [output.node for output in saver.outputs("t")] == ["c", "count", "a"]
        assert saver.output("t", "count") == {"value": 2}

    def test_an_edit_is_not_the_nodes_output(self, saver):
        graph = chain(saver, a=says("a"), b=says("b"), c=says("c"))
        graph.invoke({}, T, interrupt_before=["b"])
        graph.update_state(T, {"log": ["edited"]}, as_node="a")
        graph.update_state(T, {"log": ["stood in"]}, as_node="b")

        assert values(saver.outputs("t")) == [("a", {"log": ["a"]})]

    def test_a_copy_of_a_thread_has_its_outputs(self, saver):
        chain(saver, outer=chain(None, a=says("a"))).invoke({}, T)
        saver.copy_thread("t", "copy")

        assert saver.outputs("copy") == saver.outputs("t") != []


def test_outputs_can_be_given_only_before_any_node_has_run(saver, via):
    graph = chain(saver, a=says("a"), b=says("b"))
    with pytest.raises(ThreadNotFoundError):
        saver.put_outputs("t", {"a": 1})
    assert saver.threads() == []
    graph.invoke({}, T, interrupt_before=["a"])
    with pytest.raises(UsageError, match="must be a dict"):
        saver.put_outputs("t", ["a"])

    via(saver).put_outputs("t", {"b": 1})
    assert saver.output("t", "b") == 1
    assert graph.invoke(None, T) == {"log": ["a", "b"]}
    with pytest.raises(UsageError, match="has outputs already"):
        saver.put_outputs("t", {"b": 2})
    assert saver.output("t", "b") == {"log": ["b"]}


class TestCorrections:
    def corrected(self, saver):
        def read(state):
            return {"log": [saver.output("t", "draft")]}

        graph = chain(saver, draft=lambda state: {"value": "teh", "log": ["d"]}, read=read)
        graph.invoke({}, T, interrupt_before=["read"])
        graph.update_state(T, {"value": "the"}, as_node="draft")
        return graph

    def test_a_later_node_reads_the_correction_laid_over_the_result(self, saver, via):
        state = via(self.corrected(saver)).invoke(None, T)

        assert state["log"][-1] == {"value": "the", "log": ["d"]}
        assert saver.outputs("t", "draft")[0].value == {"value": "teh", "log": ["d"]}

    def test_the_last_one_counts_and_survives_pruning(self, saver):
        graph = self.corrected(saver)
        graph.update_state(T, {"value": "The"}, as_node="draft")
        graph.invoke(None, T)
        for _ in range(2):
            saver.prune(["t"])
            assert saver.output("t", "draft") == {"value": "The", "log": ["d"]}

    def test_it_lapses_when_the_node_runs_again(self, saver):
        self.corrected(saver).invoke({}, T)

        assert saver.output("t", "draft")["value"] == "teh"

    def test_one_on_an_abandoned_fork_does_not_count(self, saver):
        graph = self.corrected(saver)
        original = [s.config for s in graph.get_state_history(T) if s.next == ("read",)][-1]

        assert graph.invoke(None, original)["log"][-1]["value"] == "teh"
        assert saver.output("t", "draft")["value"] == "teh"

    def test_in_a_subgraph(self, saver):
        graph = chain(saver, outer=chain(None, draft=lambda state: {"value": "teh"}, ask=ask))
        graph.invoke({}, T)
        inner = graph.get_state(T, subgraphs=True).tasks[0].state.config
        graph.update_state(inner, {"value": "the"}, as_node="draft")

        assert saver.output("t", "outer/draft") == {"value": "the"}


class TestPruning:
    def test_the_latest_output_of_each_node_survives(self, saver, via):
        graph = chain(saver, a=echo, outer=chain(None, b=echo), c=says("c" * 5000))
        for turn in (1, 2):
            graph.invoke({"value": turn}, T)
        latest = saver.outputs("t")[:4]

        via(saver).prune(["t"])

        assert len(list(graph.get_state_history(T))) == 1
        assert saver.outputs("t") == latest
        assert saver.verify() == []

    def test_again_and_again(self, saver):
        chain(saver, early=says("early")).invoke({}, T)
        for turn in range(3):
            chain(saver, echo=echo).invoke({"value": turn}, T)
            assert saver.output("t", "echo") == {"log": [turn]}
            saver.prune(["t"])

        assert values(saver.outputs("t")) == [("echo", {"log": [2]}), ("early", {"log": ["early"]})]


class TestMissing:
    def test_the_error_lists_the_nodes_that_have_one(self, saver, via):
        chain(saver, b=says("b"), a=says("a"), ask=ask).invoke({}, T)

        with pytest.raises(OutputNotFoundError, match=r"no output of 'ask'.*: a, b\.") as error:
            via(saver).output("t", "ask")

        assert error.value.available == ("a", "b")
        assert via(saver).output("t", "ask", default=None) is None

    def test_an_unknown_thread_is_named_as_the_cause(self, saver):
        with pytest.raises(OutputNotFoundError, match="No such thread"):
            saver.output("t", "a")

    @pytest.mark.parametrize("node", ["echo", "outer/echo"])
    @pytest.mark.parametrize("pruned", [False, True])
    def test_exit_durability_is_named_and_no_older_output_is_given(self, saver, via, node, pruned):
        graph = via(chain(saver, echo=echo, outer=chain(None, echo=echo)))
        graph.invoke({"value": 1}, T)
        graph.invoke({"value": 2}, T, durability="exit")
        if pruned:
            graph.update_state(T, {"value": 3})
            saver.prune(["t"])

        with pytest.raises(OutputNotFoundError, match=None if pruned else 'durability="exit"'):
            saver.output("t", node)

        graph.invoke({"value": 4}, T)
        assert saver.output("t", node) == {"log": [4]}

    def test_a_config_is_not_a_thread_id(self):
        with pytest.raises(UsageError, match="not the config"):
            ValidatedSaver().output(T, "a", default=None)

    @pytest.mark.parametrize("node", [None, 3, ["a"], echo])
    def test_a_node_goes_by_its_name(self, node):
        with pytest.raises(UsageError, match="name"):
            ValidatedSaver().output("t", node, default=None)


class TestPlainSql:
    def rows(self, database):
        found = sql(database, "SELECT thread_id, node, step, value FROM vs_outputs ORDER BY seq")
        return [(*row, json.loads(v) if isinstance(v, str) else v) for *row, v in found]

    def test_the_view_has_the_named_nodes_as_json(self, database, via):
        with ValidatedSaver(database, queryable=["a", "outer/b"]) as saver:
            graph = chain(saver, a=echo, outer=chain(None, b=says("b")), c=says("c"))
            via(graph).invoke({"value": {"score": 7}}, T)

        assert self.rows(database) == [
            ("t", "a", 1, {"log": [{"score": 7}]}),
            ("t", "outer/b", 1, {"log": ["b"]}),
        ]
        query = "SELECT value -> 'log' -> 0 ->> 'score' FROM vs_outputs WHERE node = 'a'"
        assert str(sql(database, query)[0][0]) == "7"

    def test_values_that_json_lacks_do_not_fail_a_run(self, database):
        value = [math.nan, "nul \0", b"\xff", {(1, 2): 3}, AIMessage("hi")]
        with ValidatedSaver(database, queryable=True) as saver:
            chain(saver, echo=echo).invoke({"value": value}, T)

        nan, text, _, _, message = self.rows(database)[0][3]["log"][0]
        assert (nan, text, message["content"]) == ("nan", "nul \ufffd", "hi")

    def test_the_view_follows_forks_prunes_and_deletes(self, database):
        with ValidatedSaver(database, queryable=True) as saver:
            graph = chain(saver, a=says("a"), echo=echo)
            graph.invoke({"value": "old"}, T)
            with ValidatedSaver(database) as admin:  # It knows nothing of the view.
                editor = chain(admin, a=says("a"), echo=echo)
                fork = editor.update_state(before(graph, "echo"), {"value": "new"})
            graph.invoke(None, fork)
            expected = [("t", "a", 1, {"log": ["a"]}), ("t", "echo", 3, {"log": ["new"]})]
            assert self.rows(database) == expected

            saver.prune(["t"])
            assert self.rows(database) == expected

            saver.delete_thread("t")
            assert self.rows(database) == []

    def test_it_is_empty_unless_asked_for(self, saver, database):
        chain(saver, a=says("a")).invoke({}, T)

        assert self.rows(database) == []

    def test_it_is_refused_with_encryption(self):
        serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 32)

        with pytest.raises(UsageError, match="EncryptedSerializer"):
            ValidatedSaver(queryable=True, serde=serde)
