"""Keeping results under a changed graph, and marking them stale by hand."""

import pytest
from langgraph.types import Command

from langgraph_validated_saver import (
    RepairError,
    StaleCheckpointError,
    ThreadNotFoundError,
    UsageError,
)
from tests.support.releases import CONFIG, Crash

REVIEW = """
class State(TypedDict):
    name: str
    answer: str
def greet(state):
    ran("greet")
    return {"name": "Dear " + state["name"]}
def review(state):
    return {"answer": interrupt("first?") + interrupt("second?")}
builder = chain(State, greet, review)
"""


def accept(app, **options):
    return app.saver.accept(app.graph, CONFIG, reason="checked", **options)


def refused(app):
    with pytest.raises(StaleCheckpointError) as refusal:
        app.graph.invoke(None, CONFIG)
    return refusal.value.report


def waiting(app, source=REVIEW):
    app.release(source).invoke({"name": "all"}, CONFIG)
    return app.graph.invoke(Command(resume="a"), CONFIG)["__interrupt__"][0]


async def test_an_accept_is_recorded_and_the_open_question_can_be_answered(app):
    asked = waiting(app)
    app.edit('"Dear "', '"Hi "')
    event = await app.saver.aaccept(app.graph, CONFIG, reason="Only the tone.", by="release bot")

    assert app.saver.events("t") == [event]
    assert (event.kind, event.who, event.reason) == ("accept", "release bot", "Only the tone.")
    assert "Hi " in event.details["diff"]
    assert app.saver.threads()[0].status == "paused"
    result = app.graph.invoke(Command(resume={asked.id: "b"}), CONFIG)
    assert (result, app.calls()) == ({"name": "Dear all", "answer": "ab"}, [])


def test_a_later_change_is_refused_again(app):
    waiting(app)
    app.edit('"Dear "', '"Hi "')
    accept(app)
    app.edit('"Hi "', '"Yo "')
    assert refused(app).changes.nodes == ("greet",)


@pytest.mark.parametrize("wrap", ["review", '("outer", chain(State, review).compile())'])
def test_a_renamed_node_keeps_its_question_and_its_answers(app, wrap):
    waiting(app, REVIEW.replace("greet, review", f"greet, {wrap}"))
    app.edit("review", "approve", "greet", "salute")
    renames = {"greet": "salute", "outer/review" if "outer" in wrap else "review": "approve"}
    with pytest.raises(RepairError, match=r"(?s)review.*renames="):
        accept(app)
    accept(app, renames=renames)

    (asked,) = app.state().interrupts
    assert asked.value == "second?"
    assert app.saver.threads()[0].waiting_at[0].endswith("approve")
    assert app.saver.output("t", "salute") == {"name": "Dear all"}
    assert app.graph.invoke(Command(resume={asked.id: "b"}), CONFIG)["answer"] == "ab"
    app.edit('"Dear "', '"Hi "')
    assert refused(app).changes.nodes == ("salute",)


@pytest.mark.parametrize("memory", ["", "checkpointer=True"])
def test_a_renamed_subgraph_goes_on_where_it_was(app, memory):
    outer = f'("outer", chain(State, greet, review).compile({memory}))'
    waiting(app, REVIEW.replace("State, greet, review", f"State, {outer}"))
    app.edit('"outer"', '"team"')
    accept(app, renames={"outer": "team"})
    (asked,) = app.state().interrupts
    assert app.graph.invoke(Command(resume={asked.id: "b"}), CONFIG)["answer"] == "ab"
    assert app.calls() == []
    assert app.saver.output("t", "team/greet") == {"name": "Dear all"}


def test_a_renamed_node_keeps_its_finished_tasks_and_its_progress(app):
    app.release("""
        class State(TypedDict):
            n: int
        @task
        def costly():
            ran("costly")
            return 10
        def work(state):
            base = costly().result()
            for done in range(progress().load(0), 3):
                crash_once(done)
                ran(done)
                progress().save(done + 1)
            return {"n": base}
        builder = chain(State, work)
    """)
    app.will_crash(2)
    with pytest.raises(Crash):
        app.graph.invoke({"n": 0}, CONFIG)
    app.edit("work", "labour", '{"n": base}', '{"n": base + 1}')
    accept(app, renames={"work": "labour"})
    assert (app.graph.invoke(None, CONFIG), app.calls()) == ({"n": 11}, [2])


JOIN = """
class State(TypedDict):
    log: Annotated[list, operator.add]
def step(name):
    return lambda state: {"log": [name]}
builder = StateGraph(State).add_node("left", step("l")).add_node("both", step("b"), defer=DEFER)
builder.add_node("ask", lambda state: {"log": [interrupt("?")]}).add_node("first", step("f"))
builder.add_edge(START, "left").add_edge(START, ASK).add_edge("first", "ask")
builder.add_edge(["left", "ask"], "both")
"""


@pytest.mark.parametrize("defer", ["False", "True"])
@pytest.mark.parametrize("ask", ['"ask"', '"first"'], ids=["same step", "later step"])
def test_a_join_runs_after_one_of_its_sides_is_renamed(app, ask, defer):
    app.release(JOIN.replace("ASK", ask).replace("DEFER", defer)).invoke({"log": []}, CONFIG)
    app.edit('"left"', '"west"', '["west", "ask"]', '["ask", "west"]')
    assert "left" in refused(app).changes
    accept(app, renames={"left": "west"})
    log = app.graph.invoke(Command(resume="yes"), CONFIG)["log"]
    assert (log.count("l"), log[-1]) == (1, "b")


def test_waiting_sends_follow_a_rename(app):
    app.release("""
        class State(TypedDict):
            log: Annotated[list, operator.add]
        def work(n):
            ran(n)
            return {"log": [interrupt(n) if n else "none"]}
        builder = StateGraph(State).add_node(work)
        builder.add_conditional_edges(START, lambda s: [Send("work", n) for n in range(3)])
    """).invoke({"log": []}, CONFIG)
    app.edit("work", "labour")
    accept(app, renames={"work": "labour"})
    answers = {asked.id: f"yes {asked.value}" for asked in app.state().interrupts}
    assert app.graph.invoke(Command(resume=answers), CONFIG)["log"] == ["none", "yes 1", "yes 2"]
    assert sorted(app.calls()) == [1, 2]


def to_title(state):
    return {("title" if key == "name" else key): value for key, value in state.items()}


@pytest.mark.parametrize("wrap", ["review", '("outer", chain(State, review).compile())'])
def test_a_renamed_key_is_migrated_and_its_old_form_stays_in_history(app, wrap):
    asked = waiting(app, REVIEW.replace("greet, review", f"greet, {wrap}"))
    app.edit("name", "title")
    with pytest.raises(RepairError, match=r"(?s)name: holds a value.*migrate="):
        accept(app)
    accept(app, migrate=to_title)
    result = app.graph.invoke(Command(resume={asked.id: "b"}), CONFIG)
    assert result == {"title": "Dear all", "answer": "ab"}
    stored = [one.checkpoint["channel_values"] for one in app.saver.list(CONFIG)]
    assert any(values.get("name") == "Dear all" for values in stored)


def test_a_finished_parallel_tasks_update_is_migrated_too(app):
    parallel = 'StateGraph(State).add_node(greet).add_node(review).add_edge(START, "greet")'
    source = REVIEW.replace("chain(State, greet, review)", f'{parallel}.add_edge(START, "review")')
    waiting(app, source)
    app.edit("name", "title")
    accept(app, migrate=to_title)
    assert app.graph.invoke(Command(resume="b"), CONFIG) == {"title": "Dear all", "answer": "ab"}


def test_a_required_field_and_a_changed_class_are_migrated(app):
    app.release("""
        @dataclasses.dataclass
        class Price:
            euros: int
        class State(BaseModel):
            price: Price
        def review(state):
            ran((interrupt("?"), state.price, getattr(state, "owner", None)))
        builder = chain(State, review)
    """).invoke({"price": app.module.Price(2)}, CONFIG)
    app.edit("euros", "cents", "price: Price", "price: Price\n    owner: str")
    assert {change.name for change in refused(app).changes} >= {"price", "owner"}
    price = app.module.Price
    accept(app, migrate=lambda old: {"price": price(old["price"]["euros"] * 100), "owner": "shop"})
    app.graph.invoke(Command(resume="ok"), CONFIG)
    assert app.calls() == [("ok", price(200), "shop")]


@pytest.mark.parametrize(
    "channel",
    ["DeltaChannel(lambda held, writes: [*held, *sum(writes, [])])", "TranscriptChannel(list)"],
)
def test_a_log_channel_is_migrated_whole(app, channel):
    app.release(f"""
        from langgraph.channels.transcript import TranscriptChannel
        class State(TypedDict):
            log: Annotated[list, {channel}]
        say = lambda state: {{"log": [AIMessage("said")]}}
        builder = chain(State, ("a", say), ("b", say), ("c", say))
    """).invoke({"log": []}, CONFIG, interrupt_before=["c"])
    accept(app, migrate=lambda old: {"log": old["log"][1:]})
    assert len(app.graph.invoke(None, CONFIG)["log"]) == len(app.state().values["log"]) == 2


def test_a_subgraph_that_is_built_inside_its_node_is_accepted(app):
    builds = "lambda state: chain(State, greet, review).compile().invoke(state)"
    waiting(
        app, REVIEW.replace("chain(State, greet, review)", f'chain(State, ("outer", {builds}))')
    )
    app.edit('"Dear "', '"Hi "')
    refused(app)
    accept(app)
    assert app.graph.invoke(Command(resume="b"), CONFIG) == {"name": "Dear all", "answer": "ab"}


def test_an_earlier_checkpoint_can_be_accepted_for_time_travel(app):
    app.release(REVIEW.replace("greet, review", 'greet, ("again", greet)'))
    app.graph.invoke({"name": "all"}, CONFIG)
    earlier = app.state().parent_config
    app.edit('"Dear "', '"Hi "')
    app.saver.accept(app.graph, earlier, reason="checked")
    assert app.graph.invoke(None, earlier) == {"name": "Hi Dear all"}


MISTAKES = {
    "unknown old name": ({"renames": {"reviw": "approve"}}, "had no node 'reviw'"),
    "unknown new name": ({"renames": {"review": "aprove"}}, "has no node 'aprove'"),
    "two to one": ({"renames": {"review": "greet"}}, "both 'review' and 'greet'"),
    "no mapping": ({"renames": ["review"]}, "old and new node names"),
    "raises": ({"migrate": lambda state: 1 / 0}, "ZeroDivisionError"),
    "returns nothing": ({"migrate": lambda state: None}, "whole new state"),
    "unknown key": ({"migrate": lambda state: {"nmae": ""}}, "'nmae', which is no key"),
    "no function": ({"migrate": 5}, "takes a function"),
    "leaves it stuck": ({"migrate": lambda state: {"name": "x"}}, "could not go on"),
    "no reason": ({"reason": " "}, "reason= must be some text"),
}


@pytest.mark.parametrize(("options", "said"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named_and_changes_nothing(app, options, said):
    waiting(app)
    app.edit("review", "approve")
    stored, rows = app.everything_stored(), app.saver.threads()
    with pytest.raises((RepairError, UsageError), match=said):
        app.saver.accept(app.graph, CONFIG, **{"reason": "checked", **options})
    assert (app.everything_stored(), app.saver.threads()) == (stored, rows)


def test_an_unknown_thread_is_named_and_not_created(app):
    saver, graph = app.saver, app.release(REVIEW)
    for call in (saver.plan, saver.rerun, lambda *both: saver.accept(*both, reason="x")):
        with pytest.raises(ThreadNotFoundError, match="'t'"):
            call(graph, CONFIG)
    with pytest.raises(ThreadNotFoundError):
        saver.invalidate("t")
    assert saver.threads() == []


async def test_an_invalidated_node_is_refused_and_redone_and_nothing_is_deleted(app):
    waiting(app)
    history = app.everything_stored()[0]
    with pytest.raises(UsageError, match=r"no node 'gret'.*greet, review"):
        app.saver.invalidate("t", "gret")
    assert app.saver.invalidate("t", "review") == 0
    assert await app.saver.ainvalidate("t") == 1
    assert app.saver.invalidate("t", "greet") == 0

    assert "was invalidated" in str(refused(app))
    assert app.everything_stored()[0] == history
    app.calls()
    assert app.saver.rerun(app.graph, CONFIG)["__interrupt__"][0].value == "second?"
    assert app.calls() == ["greet"]
    assert [event.kind for event in app.saver.events("t")] == ["invalidate", "rerun"]
