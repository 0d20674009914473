"""An answer goes only to the question that was shown."""

import itertools
import os
import signal
import threading
import time
from dataclasses import dataclass
from importlib.metadata import version

import pytest
from langchain_core.runnables.config import get_executor_for_config
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from langgraph_validated_saver import (
    StaleAnswerError,
    StaleCheckpointError,
    ThreadNotFoundError,
    UsageError,
    ValidatedSaver,
    declare,
)
from tests.runs.graphs import State, T, chain, says, statuses, thread
from tests.support.forked import exit_code_of
from tests.support.servers import wait_until

YES = Command(resume="yes")

DOUBLES_WRITES = pytest.mark.xfail(
    version("langgraph") == "1.2.9",
    reason='Under durability="exit", it stores a finished task\'s writes again, on any saver.',
    strict=True,
)


def asks(question):
    return lambda state: {"log": [f"{question}={interrupt(question)}"]}


def parallel(saver, **nodes):
    builder = StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder.compile(saver)


def stops_before_pay(saver, amount=10):
    nodes = [("quote", lambda state: {"value": amount}), ("pay", says("paid"))]
    builder = StateGraph(State).add_sequence(nodes).add_edge(START, "quote")
    return builder.compile(saver, interrupt_before=["pay"])


def by_id(question, value="yes"):
    return Command(resume={question.id: value})


def asked(saver):
    return sorted((one.node, one.value) for one in saver.questions("t"))


def log(graph):
    return graph.get_state(T).values["log"]


def service():
    if os.environ.get("TEST_OUTAGE"):
        raise ConnectionError("the service is down")


@pytest.fixture
def outage(monkeypatch):
    """Returns a function that runs a call during an outage, and expects it to fail."""

    def during(call, *arguments):
        with monkeypatch.context() as patch:
            patch.setenv("TEST_OUTAGE", "1")
            with pytest.raises(ConnectionError):
                call(*arguments)

    return during


@pytest.fixture
def saver(database):
    with ValidatedSaver(database, ignore=["TEST_OUTAGE"]) as saver:
        yield saver


def asks_twice(state):
    first = interrupt("look up?")
    service()
    return {"log": [first, interrupt("pay?")]}


class TestById:
    def test_a_question_is_answered_once(self, saver, via):
        graph = via(chain(saver, a=asks("a"), b=asks("b")))
        (shown,) = graph.invoke({}, T)["__interrupt__"]
        assert [one.id for one in via(saver).questions()] == [shown.id]
        graph.invoke(by_id(shown), T)

        with pytest.raises(StaleAnswerError, match="is not open") as refusal:
            graph.invoke(by_id(shown), T)

        assert isinstance(refusal.value, StaleCheckpointError)
        assert refusal.value.questions == saver.questions("t")
        assert (asked(saver), log(graph)) == ([("b", "b")], ["a=yes"])

    def test_one_unknown_id_refuses_the_whole_command(self, saver):
        graph = parallel(saver, a=asks("a"), b=asks("b"))
        first, _ = graph.invoke({}, T)["__interrupt__"]
        before = list(saver.list(T)), saver.threads()

        with pytest.raises(StaleAnswerError):
            graph.invoke(Command(resume={first.id: "yes", "0" * 32: "yes"}), T)

        assert (list(saver.list(T)), saver.threads(), saver.answers("t")) == (*before, [])

    def test_a_late_click_does_not_answer_the_same_nodes_next_question(self, saver):
        graph = chain(saver, twice=asks_twice)
        (first,) = graph.invoke({}, T)["__interrupt__"]
        graph.invoke(by_id(first), T)

        with pytest.raises(StaleAnswerError):
            graph.invoke(by_id(first), T)

        assert asked(saver) == [("twice", "pay?")]

    def test_a_second_click_with_the_config_of_the_pause_does_not_fork(self, saver):
        graph = chain(saver, a=asks("a"), pay=says("paid"))
        (question,) = graph.invoke({}, T)["__interrupt__"]
        page = graph.get_state(T).config
        graph.invoke(by_id(question), page)
        history = list(saver.list(T))

        with pytest.raises(StaleAnswerError):
            graph.invoke(by_id(question), page)

        assert list(saver.list(T)) == history

    @pytest.mark.parametrize("value", [None, False, 0, ""])
    def test_an_empty_answer_is_an_answer(self, saver, value):
        graph = chain(saver, a=asks("a"))
        (question,) = graph.invoke({}, T)["__interrupt__"]

        assert graph.invoke(by_id(question, value), T) == {"log": [f"a={value}"]}

    @pytest.mark.parametrize("durability", ["sync", pytest.param("exit", marks=DOUBLES_WRITES)])
    def test_questions_of_subgraphs_calls_and_sends(self, saver, durability):
        @task
        def call():
            return interrupt("call")

        builder = StateGraph(State).add_node("outer", chain(None, inner=asks("inner")))
        builder.add_node("caller", lambda state: {"log": [f"call={call().result()}"]})
        builder.add_node("sent", lambda n: {"log": [f"{n}={interrupt(n)}"]})
        builder.add_edge(START, "outer").add_edge(START, "caller")
        builder.add_conditional_edges(START, lambda state: [Send("sent", 1), Send("sent", 2)])
        graph = builder.compile(saver)
        graph.invoke({}, T, durability=durability)
        questions = saver.questions("t")
        assert sorted(q.node for q in questions) == ["caller/call", "outer/inner", "sent", "sent"]

        for done, question in enumerate(questions, 1):
            graph.invoke(by_id(question, question.value), T, durability=durability)
            assert [one.id for one in saver.questions("t")] == [one.id for one in questions[done:]]

        assert sorted(log(graph)) == ["1=1", "2=2", "call=call", "inner=inner"]

    def test_a_subgraph_without_checkpoints_takes_its_answer(self, saver):
        graph = chain(saver, outer=chain(False, inner=asks("inner")))
        (question,) = graph.invoke({}, T)["__interrupt__"]

        assert graph.invoke(by_id(question), T) == {"log": ["inner=yes"]}

    def test_the_functional_api(self, saver):
        @entrypoint(saver)
        def workflow(_):
            return [interrupt("first"), interrupt("second")]

        (first,) = workflow.invoke(0, T)["__interrupt__"]
        (second,) = workflow.invoke(by_id(first, 1), T)["__interrupt__"]
        with pytest.raises(StaleAnswerError):
            workflow.invoke(by_id(first, 1), T)

        assert workflow.invoke(by_id(second, 2), T) == [1, 2]


class TestAfterAFailure:
    @pytest.mark.parametrize("bare", [True, False], ids=["bare", "by id"])
    @pytest.mark.parametrize("nested", [False, True], ids=["root", "subgraph"])
    def test_a_retry_goes_on_to_the_next_question(self, saver, via, outage, bare, nested):
        graph = chain(None if nested else saver, twice=asks_twice)
        graph = via(chain(saver, outer=graph) if nested else graph)
        (first,) = graph.invoke({}, T)["__interrupt__"]
        click = YES if bare else by_id(first)
        outage(graph.invoke, click, T)
        assert saver.questions("t") == []

        (second,) = graph.invoke(click, T)["__interrupt__"]

        assert second.value == "pay?"
        assert graph.invoke(by_id(second, "no"), T)["log"] == ["yes", "no"]
        assert [(one.question, one.answer) for one in saver.answers("t")] == [
            ("look up?", "yes"),
            ("pay?", "no"),
        ]

    @pytest.mark.parametrize("durability", ["async", "exit"])
    def test_a_retry_does_not_reach_a_subgraphs_next_node(self, saver, outage, durability):
        def later(state):
            service()
            return asks("go?")(state)

        graph = chain(saver, outer=chain(None, first=asks("go?"), later=later))
        graph.invoke({}, T, durability=durability)
        outage(lambda: graph.invoke(YES, T, durability=durability))

        graph.invoke(YES, T, durability=durability)

        assert asked(saver) == [("outer/later", "go?")]

    def test_another_answer_is_no_retry(self, saver, outage):
        graph = chain(saver, twice=asks_twice)
        (first,) = graph.invoke({}, T)["__interrupt__"]
        outage(graph.invoke, by_id(first), T)

        with pytest.raises(StaleAnswerError, match="another answer"):
            graph.invoke(by_id(first, "no"), T)

    def test_an_answer_on_which_its_node_fails_can_be_taken_back(self, saver):
        graph = chain(saver, a=lambda state: {"value": interrupt("n?")["n"]})
        (first,) = graph.invoke({}, T)["__interrupt__"]
        with pytest.raises(TypeError):
            graph.invoke(by_id(first, True), T)
        with pytest.raises(StaleAnswerError, match="be asked anew"):
            graph.invoke(by_id(first, {"n": 3}), T)

        (again,) = graph.invoke(None, graph.get_state(T).config)["__interrupt__"]

        assert graph.invoke(by_id(again, {"n": 3}), T)["value"] == 3

    def test_a_bare_answer_goes_to_the_task_that_showed_its_question(self, saver, outage):
        second_asked = threading.Event()

        def second(state):
            if os.environ.get("TEST_OUTAGE"):
                wait_until(lambda: saver.questions("t"), "the first question")
                service()
            try:
                return asks("unseen")(state)
            finally:
                second_asked.set()

        def after_second(state):
            assert os.environ.get("TEST_OUTAGE") or second_asked.wait(60)
            return asks("shown")(state)

        graph = parallel(saver, first=declare(auto=False)(after_second), second=second)
        outage(graph.invoke, {}, T)

        assert graph.invoke(YES, T)["log"] == ["shown=yes"]
        assert asked(saver) == [("second", "unseen")]

    def test_a_retry_does_not_answer_what_the_failed_run_asked(self, saver, outage):
        def audit(state):
            wait_until(lambda: saver.questions("t"), "the second question")
            service()

        builder = StateGraph(State).add_node("first", asks("first")).add_node(audit)
        builder.add_node("second", asks("second")).add_edge(START, "first")
        graph = builder.add_edge("first", "second").add_edge("first", "audit").compile(saver)
        graph.invoke({}, T)
        outage(graph.invoke, YES, T)

        assert [one.value for one in graph.invoke(YES, T)["__interrupt__"]] == ["second"]

    @pytest.mark.skipif(
        "response_schema" not in interrupt.__code__.co_varnames,
        reason="This LangGraph checks no answers.",
    )
    def test_an_answer_that_does_not_fit_leaves_the_question_open(self, saver, via):
        graph = via(chain(saver, a=lambda state: {"value": interrupt("n?", response_schema=int)}))
        graph.invoke({}, T)
        (question,) = saver.questions("t")
        assert question.response_schema == {"type": "integer"}
        with pytest.raises(ValueError, match="integer"):
            graph.invoke(by_id(question, "many"), T)

        assert graph.invoke(by_id(question, 3), T)["value"] == 3
        assert [one.answer for one in saver.answers("t")] == [3]


@pytest.mark.parametrize(
    "damaged",
    [
        lambda id: {f"{id}\n": False},
        lambda id: {id.upper(): False},
        lambda id: {id[:-1]: False},
        lambda id: {id: False, "comment": "no"},
        lambda id: {f' "{"0" * 32}"': False},
    ],
)
def test_an_answer_under_a_damaged_id_is_not_taken_for_a_bare_one(damaged):
    saver = ValidatedSaver()
    builder = StateGraph(dict).add_node("review", lambda state: {"answer": interrupt("Pay?")})
    graph = builder.add_edge(START, "review").compile(saver)
    (question,) = graph.invoke({}, T)["__interrupt__"]

    with pytest.raises(StaleAnswerError, match="exactly as given"):
        graph.invoke(Command(resume=damaged(question.id)), T)

    assert graph.invoke(Command(resume={"ok": False}), T) == {"answer": {"ok": False}}


def dies_once_answered(saver):
    def ask(state):
        answer = interrupt("pay?")
        if os.environ.get("TEST_OUTAGE"):
            os.kill(os.getpid(), signal.SIGKILL)
        return {"log": [answer]}

    return chain(saver, ask=ask, next=asks("next"))


def send_and_die(build, database, given):
    os.environ["TEST_OUTAGE"] = "1"
    build(ValidatedSaver(database, ignore=["TEST_OUTAGE"])).invoke(given, T, durability="sync")


@pytest.mark.parametrize("again", ["None", "bare", "by id"])
def test_an_answer_outlives_a_kill(saver, database, again):
    graph = dies_once_answered(saver)
    (question,) = graph.invoke({}, T)["__interrupt__"]
    assert exit_code_of(send_and_die, dies_once_answered, database, by_id(question)) == -9
    assert saver.questions("t") == []

    graph.invoke({"None": None, "bare": YES, "by id": by_id(question)}[again], T)

    assert (log(graph), asked(saver)) == (["yes"], [("next", "next")])


class TestBare:
    def test_it_is_not_kept_for_the_next_question(self, saver):
        graph = chain(saver, twice=asks_twice)
        graph.invoke({}, T)
        graph.invoke(YES, T)

        graph.invoke(None, T)

        assert asked(saver) == [("twice", "pay?")]

    def test_at_a_breakpoint_it_passes_that_alone(self, saver):
        builder = StateGraph(State).add_node("a", asks("a")).add_edge(START, "a")
        graph = builder.compile(saver, interrupt_before=["a"])
        graph.invoke({}, T)

        graph.invoke(YES, T)

        assert asked(saver) == [("a", "a")]

    @pytest.mark.parametrize("resume", ["yes", {"0" * 32: "yes"}])
    def test_to_a_thread_that_does_not_exist(self, saver, via, resume):
        with pytest.raises(ThreadNotFoundError):
            via(chain(saver, a=says("a"))).invoke(Command(resume=resume), T)

        assert saver.threads() == []

    def test_a_second_click_on_a_kept_config_is_refused(self, saver):
        graph = bills(saver, 10)
        graph.invoke({}, T)
        kept = graph.get_state(T).config
        graph.invoke(YES, kept)

        with pytest.raises(StaleAnswerError, match="has been answered"):
            graph.invoke(YES, kept)

    def test_to_several_questions_it_is_refused_and_not_kept(self, saver):
        graph = parallel(saver, a=asks("a"), b=asks("b"))
        graph.invoke({}, T)

        with pytest.raises(RuntimeError, match="interrupt id"):
            graph.invoke(YES, T)

        assert (len(saver.questions("t")), saver.answers("t")) == (2, [])


class TestAQuestionThatIsAskedAgain:
    @pytest.fixture
    def graph(self, saver, monkeypatch):
        def ask(state):
            due = os.environ["TEST_OUTAGE"]
            return {"log": [f"{due}={interrupt(due) if due else 'unasked'}"]}

        monkeypatch.setenv("TEST_OUTAGE", "10")
        return chain(saver, ask=ask, pay=says("paid"))

    def test_keeps_its_id_only_while_it_is_the_same(self, graph, monkeypatch):
        ids = [graph.invoke(given, T)["__interrupt__"][0].id for given in ({}, None)]
        monkeypatch.setenv("TEST_OUTAGE", "9000")
        ids += [graph.invoke(None, T)["__interrupt__"][0].id for _ in range(2)]

        assert ids[0] == ids[1] != ids[2] == ids[3]
        with pytest.raises(StaleAnswerError):
            graph.invoke(Command(resume={ids[0]: "yes"}), T)
        assert graph.invoke(Command(resume={ids[2]: "yes"}), T)["log"] == ["9000=yes", "paid"]

    def test_takes_no_answer_to_what_it_was(self, saver, graph, via, monkeypatch):
        graph.invoke({}, T)
        monkeypatch.setenv("TEST_OUTAGE", "9000")

        with pytest.raises(StaleAnswerError, match="did not ask the question") as refusal:
            via(graph).invoke(YES, T)

        assert [one.value for one in refusal.value.questions] == ["9000"]
        assert (log(graph), saver.answers("t"), statuses(saver)) == ([], [], {"t": "paused"})

    def test_nothing_follows_if_it_is_no_longer_asked(self, saver, graph, monkeypatch):
        graph.invoke({}, T)
        monkeypatch.setenv("TEST_OUTAGE", "")

        with pytest.raises(StaleAnswerError):
            graph.invoke(Command(resume="no"), T)

        assert "paid" not in log(graph)


def subgraph_beside_a_failure(saver):
    def audit(state):
        if os.environ.get("TEST_OUTAGE"):
            wait_until(lambda: saver.questions("t"), "the breakpoint")
            os.kill(os.getpid(), signal.SIGKILL)

    return parallel(saver, payment=stops_before_pay(None), audit=declare(auto=False)(audit))


def dies_on_reaching(where):
    """A graph whose worker is killed when it has stored a step, and before it can pause."""

    def build(saver):
        nodes = [("quote", says("quoted")), ("pay", says("paid"))]
        builder = StateGraph(State).add_sequence(nodes).add_edge(START, "quote")
        return builder.compile(saver, **where)

    return build


def die_before_the_pause(database, where):
    from langgraph_validated_saver.runs.graph_run import GraphRun

    def die(run, breakpoints):
        run.session.queue.flush()
        os.kill(os.getpid(), signal.SIGKILL)

    GraphRun.pause_at = die
    dies_on_reaching(where)(ValidatedSaver(database)).invoke({}, T)


class TestBreakpoints:
    def test_one_has_an_id_and_is_passed_once(self, saver, via):
        graph = via(stops_before_pay(saver))
        graph.invoke({}, T)
        (stop,) = saver.questions()
        assert (stop.node, stop.value, stop.is_breakpoint) == ("pay", None, True)

        assert graph.invoke(by_id(stop), T)["log"] == ["paid"]
        with pytest.raises(StaleAnswerError):
            graph.invoke(by_id(stop), T)

        assert [(one.id, one.is_breakpoint) for one in saver.answers("t")] == [(stop.id, True)]

    def test_a_resume_with_no_answers_passes_none(self, saver, via):
        graph = via(stops_before_pay(saver))
        graph.invoke({}, T)
        waiting = saver.questions()

        assert "paid" not in graph.invoke(Command(resume={}), T).get("log", [])
        assert [one.id for one in saver.questions()] == [one.id for one in waiting]
        assert saver.thread("t").status == "paused"

    def test_an_edit_gives_it_a_new_id(self, saver):
        graph = stops_before_pay(saver)
        graph.invoke({}, T)
        (old,) = saver.questions()
        graph.update_state(T, {"value": 9000})

        with pytest.raises(StaleAnswerError) as refusal:
            graph.invoke(by_id(old), T)

        assert graph.invoke(by_id(refusal.value.questions[0]), T)["log"] == ["paid"]

    def test_an_answer_passes_no_breakpoint_beside_its_question(self, saver, via):
        graph = via(parallel(saver, payment=stops_before_pay(None), a=asks("a")))
        (question,) = graph.invoke({}, T)["__interrupt__"]
        assert asked(saver) == [("a", "a"), ("payment/pay", None)]

        graph.invoke(by_id(question), T)

        assert asked(saver) == [("payment/pay", None)]
        assert sorted(graph.invoke(None, T)["log"]) == ["a=yes", "paid"]

    def test_recovery_stops_at_one_in_a_subgraph(self, saver, database, via):
        assert exit_code_of(send_and_die, subgraph_beside_a_failure, database, {}) == -9
        graph = via(subgraph_beside_a_failure(saver))

        graph.invoke(None, T)

        assert (statuses(saver), asked(saver)) == ({"t": "paused"}, [("payment/pay", None)])
        assert graph.invoke(None, T)["log"] == ["paid"]

    @pytest.mark.parametrize(
        "where", [{"interrupt_before": ["pay"]}, {"interrupt_after": ["quote"]}], ids=str
    )
    def test_recovery_stops_at_one_that_the_run_had_just_reached(self, saver, database, where):
        assert exit_code_of(die_before_the_pause, database, where) == -9
        graph = dies_on_reaching(where)(saver)

        assert graph.invoke(None, T)["log"] == ["quoted"]
        assert asked(saver) == [("pay", None)]
        assert graph.invoke(None, T)["log"] == ["quoted", "paid"]

    def test_recovery_goes_past_one_that_was_passed(self, saver, outage):
        def pay(state):
            service()
            return {"log": ["paid"]}

        builder = StateGraph(State).add_node(pay).add_edge(START, "pay")
        graph = builder.compile(saver, interrupt_before=["pay"])
        graph.invoke({}, T)
        outage(graph.invoke, None, T)

        assert graph.invoke(None, T)["log"] == ["paid"]


class TestListing:
    @pytest.fixture
    def waiting(self, saver):
        builder = StateGraph(State).add_node("legal", asks("legal")).add_edge(START, "legal")
        builder.add_node("money", chain(None, check=asks("money"))).add_edge(START, "money")
        graph = builder.compile(saver, name="claims")
        for number in range(5):
            graph.invoke({}, {**thread(number), "metadata": {"odd": number % 2}})
        chain(saver, a=says("a")).invoke({}, thread("done"))
        stops_before_pay(saver).invoke({}, thread("stopped"))

    @pytest.mark.parametrize("size", [1, 3])
    def test_pages_give_each_question_once_and_the_latest_first(self, saver, waiting, size):
        everything, pages = saver.questions(), []
        while page := saver.questions(limit=size, after=pages[-1].cursor if pages else None):
            pages += page

        assert pages == everything
        assert [one.thread_id for one in everything] == ["stopped", *"4433221100"]

    def test_filters(self, saver, waiting):
        def threads_of(**wanted):
            return "".join(one.thread_id for one in saver.questions(**wanted))

        assert threads_of(graph="claims", waiting_at="legal") == "43210"
        assert threads_of(waiting_at="money", metadata={"odd": 1}) == "31"
        assert threads_of(waiting_at="money/check", limit=2) == "43"
        assert threads_of(thread_id=2) == "22"
        assert threads_of(thread_id="done") == threads_of(thread_id="missing") == ""

    @pytest.mark.parametrize("wrong", [{"limit": -1}, {"after": "x"}, {"waiting_at": ["a"]}])
    def test_wrong_arguments(self, saver, wrong):
        with pytest.raises(UsageError, match=next(iter(wrong))):
            saver.questions(**wrong)

    def test_answers_say_who_answered_and_under_which_version(self, database):
        with ValidatedSaver(database, version="v7") as saver:
            graph = chain(saver, a=asks("a"))
            graph.invoke({}, T)
            (question,) = saver.questions()
            assert question.to_dict()["value"] == "a"
            graph.invoke(by_id(question), {**T, "metadata": {"reviewer": {"ids": ["r1"]}}})

            (answer,) = saver.answers("t")

        assert (answer.node, answer.question, answer.answer) == ("a", "a", "yes")
        assert (answer.version, answer.metadata["reviewer"]) == ("v7", {"ids": ["r1"]})
        assert question.asked_at <= answer.at
        assert answer.to_dict()["id"] == question.id


class TestAClockThatStepsBack:
    @pytest.fixture
    def ahead(self, monkeypatch):
        """Runs a call as a worker would whose clock is 300 s ahead."""
        from langgraph.checkpoint.base import id as ids

        def run(call, *arguments, **options):
            now = time.time_ns
            with monkeypatch.context() as patch:
                patch.setattr(ids, "_last_v6_timestamp", None)
                patch.setattr(time, "time_ns", lambda: now() + 300 * 10**9)
                return call(*arguments, **options)

        return run

    @pytest.mark.parametrize("durability", ["async", "exit"])
    def test_two_clicks_pay_once(self, saver, via, ahead, durability):
        graph = via(chain(saver, outer=chain(None, a=asks("a"), b=asks("b")), pay=says("paid")))
        ahead(graph.invoke, {}, T, durability=durability)

        for _ in range(3):
            graph.invoke(YES, T, durability=durability)

        assert log(graph) == ["a=yes", "b=yes", "paid"]

    def test_turns_edits_and_forks_are_kept(self, saver, ahead):
        graph = chain(saver, reply=says("ok"))
        ahead(graph.invoke, {"log": [1]}, T)
        graph.invoke({"log": [2]}, T)
        graph.update_state(T, {"log": ["edit"]})
        assert log(graph) == [1, "ok", 2, "ok", "edit"]

        history = graph.get_state_history(T)
        first_turn = next(state for state in history if state.values["log"] == [1])
        graph.invoke(None, first_turn.config)

        assert log(graph) == [1, "ok"]
        assert saver.verify() == []


class TestAnUpdateWithTheAnswer:
    @pytest.mark.parametrize(
        ("old", "new", "show"),
        [
            (10, 25, lambda value: f"Pay {value}?"),
            ("Dear Sir", "Hello", lambda value: {"draft": value, "options": ["yes", "no"]}),
            ({"to": "a", "sum": 10}, {"to": "a", "sum": 12}, lambda value: f"Pay {value['sum']}?"),
            (["a.org", "b.org"], ["a.org"], lambda value: {"renew": value}),
        ],
    )
    def test_it_corrects_the_question(self, saver, old, new, show):
        def review(state):
            return {"log": [interrupt(show(state["value"])), state["value"]]}

        graph = chain(saver, review=review)
        graph.invoke({"value": old}, T)

        result = graph.invoke(Command(resume="yes", update={"value": new}), T)

        assert result["log"] == ["yes", new]

    @pytest.mark.parametrize("is_bare", [True, False])
    @pytest.mark.parametrize("is_nested", [False, True])
    def test_the_app_may_edit_and_then_answer(self, saver, is_bare, is_nested):
        def review(state):
            return {"log": [interrupt(f"Pay {state['value']}?"), state["value"]]}

        node = chain(None, first=lambda state: {}, review=review) if is_nested else review
        graph = chain(saver, quote=lambda state: {"value": 10}, review=node)
        (shown,) = graph.invoke({}, T)["__interrupt__"]
        graph.update_state(T, {"value": 11})
        graph.update_state(T, {"value": 12}, as_node="quote")

        assert graph.invoke(YES if is_bare else by_id(shown), T)["log"] == ["yes", 12]

    def test_an_edit_by_another_app_closes_the_question(self, saver, database):
        graph = bills(saver, 10)
        (shown,) = graph.invoke({}, T)["__interrupt__"]
        with ValidatedSaver(database) as job:
            bills(job, 10).update_state(T, {"value": 9000})

        with pytest.raises(StaleAnswerError):
            graph.invoke(by_id(shown), T)
        graph.invoke(YES, T)

        assert asked(saver) == [("review", "Pay 9000?")]

    def test_it_hides_no_other_difference(self, saver, tmp_path):
        def review(state):
            question = f"Pay {len(list(tmp_path.glob('*.bill')))} bills to {state['value']}?"
            return {"log": [interrupt(question)]}

        graph = chain(saver, review=review)
        graph.invoke({"value": "Oslo"}, T)
        (tmp_path / "new.bill").touch()

        with pytest.raises(StaleAnswerError) as refusal:
            graph.invoke(Command(resume="yes", update={"value": "Rome"}), T)

        assert [one.value for one in refusal.value.questions] == ["Pay 1 bills to Rome?"]


def bills(saver, amount, note="a", stops=False):
    """Quotes an amount and pays it once it is approved. Nothing later reads the note."""

    def review(state):
        return {"log": [interrupt(f"Pay {state['value']}?")]}

    def pay(state):
        return {"log": [f"paid {state['value']}"]}

    builder = StateGraph(State).add_node("quote", lambda state: {"value": amount * len(note)})
    if stops:
        builder.add_node(pay).add_edge("quote", "pay")
    else:
        builder.add_sequence([review, pay]).add_edge("quote", "review")
    return builder.add_edge(START, "quote").compile(saver, interrupt_before=["pay"] * stops)


@pytest.mark.parametrize("stops", [False, True], ids=["question", "breakpoint"])
class TestAfterARepair:
    @pytest.fixture
    def job(self, database):
        with ValidatedSaver(database) as job:
            yield job

    def test_an_old_click_is_refused(self, saver, job, stops):
        bills(saver, 10, stops=stops).invoke({}, T)
        (old,) = saver.questions("t")
        job.rerun(bills(job, 9000, stops=stops), T)
        graph = bills(saver, 9000, stops=stops)

        for click in (by_id(old), None if stops else YES):
            with pytest.raises(StaleAnswerError) as refusal:
                graph.invoke(click, T)

        (new,) = refusal.value.questions
        assert new.id != old.id
        assert graph.invoke(by_id(new), T)["log"][-1] == "paid 9000"

    def test_the_app_that_repaired_may_answer_bare(self, saver, stops):
        bills(saver, 10, stops=stops).invoke({}, T)
        graph = bills(saver, 20, stops=stops)
        saver.rerun(graph, T)

        assert graph.invoke(None if stops else YES, T)["log"][-1] == "paid 20"

    @pytest.mark.parametrize("is_bare", [False, True])
    def test_the_id_stays_if_all_is_the_same(self, saver, job, stops, is_bare):
        bills(saver, 10, stops=stops).invoke({}, T)
        (old,) = saver.questions("t")
        result = job.rerun(bills(job, 10, "b", stops), T)
        graph = bills(saver, 10, "b", stops)

        shown = [*result.get("__interrupt__", ()), *graph.get_state(T).interrupts]
        assert {one.id for one in (*shown, *saver.questions("t"))} == {old.id}
        bare = None if stops else YES
        assert graph.invoke(bare if is_bare else by_id(old), T)["log"][-1] == "paid 10"


class TestSeveralQuestionsInOneTask:
    def test_parallel_calls_get_their_own_answers_in_any_order(self, saver, via):
        orders = itertools.cycle(["abc", "cab", "bca", "cba"])

        def ask_all(state, config):
            calls = {}
            with get_executor_for_config(config) as pool:
                for name in next(orders):
                    calls[name] = pool.submit(interrupt, name)
                    calls[name].exception()
            return {"log": [calls[name].result() for name in "abc"]}

        declare(ignore=["orders"])(ask_all)
        graph = via(chain(saver, ask_all=ask_all))
        graph.invoke({}, T)
        for _ in "abc":
            (question,) = saver.questions("t")
            graph.invoke(by_id(question, f"to {question.value}"), T)

        assert log(graph) == ["to a", "to b", "to c"]

    def test_an_earlier_answer_does_not_go_to_a_question_that_has_changed(self, saver, tmp_path):
        def ask_both(state):
            amount = 10 ** len(list(tmp_path.glob("*.bill")))
            return {"log": [amount, interrupt(f"Pay {amount}?"), interrupt("Now?")]}

        graph = chain(saver, ask_both=ask_both)
        graph.invoke({}, T)
        graph.invoke(YES, T)
        (tmp_path / "new.bill").touch()

        with pytest.raises(StaleAnswerError) as refusal:
            graph.invoke(Command(resume="now"), T)

        assert [one.value for one in refusal.value.questions] == ["Pay 10?"]
        graph.invoke(Command(resume="no"), T)
        assert graph.invoke(Command(resume="now"), T)["log"] == [10, "no", "now"]

    def test_the_same_question_twice_takes_two_answers(self, saver):
        graph = chain(saver, twice=lambda state: {"log": [interrupt("?"), interrupt("?")]})
        graph.invoke({}, T)
        graph.invoke(Command(resume=1), T)

        assert graph.invoke(Command(resume=2), T)["log"] == [1, 2]

    def test_a_failure_before_the_question_leaves_the_thread_waiting(self, saver, outage):
        def ask_both(state):
            first = interrupt("first")
            service()
            return {"log": [first, interrupt("second")]}

        graph = chain(saver, ask_both=ask_both)
        graph.invoke({}, T)
        graph.invoke(Command(resume=1), T)
        outage(graph.invoke, Command(resume=2), T)

        assert statuses(saver) == {"t": "paused"}
        assert graph.invoke(Command(resume=2), T)["log"] == [1, 2]


@dataclass
class Invoice:
    amount: int


def test_a_question_that_the_serializer_gives_back_as_plain_data_takes_its_answer(tmp_path):
    def review(state):
        return {"log": [interrupt(Invoice(10))]}

    serde = JsonPlusSerializer(allowed_msgpack_modules=None)
    with ValidatedSaver(tmp_path / "runs.db", serde=serde) as saver:
        graph = chain(saver, review=review)
        graph.invoke({}, T)
        (question,) = saver.questions()
        assert question.value == {"amount": 10}

        assert graph.invoke(by_id(question), T) == {"log": ["yes"]}
