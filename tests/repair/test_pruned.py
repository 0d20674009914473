"""Redoing a later run of a thread whose history was pruned."""

import pytest
from langgraph.types import Overwrite

from langgraph_validated_saver import RepairError
from tests.support.releases import CONFIG

CHAT = """
from langgraph.graph import add_messages
class State(TypedDict):
    user: str
    messages: Annotated[list, add_messages]
    turns: Annotated[int, operator.add]
def reply(state):
    return {"messages": [("ai", f"Hi {state['user']}")], "turns": 1}
builder = chain(State, reply)
"""


def texts(state):
    return [message.text for message in state["messages"]]


def chatted(app):
    app.release(CHAT).invoke({"user": "Ann", "messages": ["one"]}, CONFIG)
    return app.graph.invoke({"messages": ["two"]}, CONFIG)


def test_keys_that_add_up_are_asked_for_whole_and_untouched_keys_are_kept(app, rerun):
    messages = chatted(app)["messages"]
    app.saver.prune(["t"])
    stored = app.everything_stored()
    app.edit("Hi", "Hello")
    for options in ({}, {"input": {"messages": ["two"]}}):
        with pytest.raises(RepairError, match=r"pruned.*input=.*messages, turns.*Overwrite"):
            rerun(**options)
    assert app.everything_stored() == stored

    whole = {"messages": Overwrite([*messages[:2], "other"]), "turns": Overwrite(1)}
    assert app.saver.plan(app.graph, CONFIG, input=whole).will_run == ("reply",)
    result = rerun(input=whole)
    assert (texts(result), result["turns"]) == (["one", "Hi Ann", "other", "Hello Ann"], 2)
    app.edit("Hello", "Dear")
    assert texts(rerun()) == ["one", "Hi Ann", "other", "Dear Ann"]
    assert app.graph.invoke({"messages": ["three"]}, CONFIG)["turns"] == 3


def test_a_delta_channel_is_given_whole_too(app, rerun):
    graph = app.release("""
        def extend(held, writes):
            return [*held, *(item for write in writes for item in write)]
        class State(TypedDict):
            log: Annotated[list, DeltaChannel(extend, snapshot_frequency=1)]
        builder = chain(State, ("note", lambda state: {"log": ["old"]}))
    """)
    for turn in (1, 2):
        graph.invoke({"log": [turn]}, CONFIG)
    app.saver.prune(["t"])
    app.edit('"old"', '"new"')
    rerun(input={"log": Overwrite([1, "old", 2])})
    assert app.state().values == {"log": [1, "old", 2, "new"]}


def test_the_runs_first_checkpoint_is_enough(app, rerun):
    chatted(app)
    app.saver.expire(0, keep_last=3)
    assert len(app.everything_stored()[0]) == 3
    result = rerun(input={"messages": ["other"]})
    assert (texts(result), result["turns"]) == (["one", "Hi Ann", "other", "Hi Ann"], 2)


def test_nothing_that_the_run_wrote_is_carried_into_its_start(app, rerun):
    app.release("""
        class State(TypedDict):
            topic: str
            draft: str
            approved: bool
        def write(state):
            return {"draft": "Dear " + state["topic"]}
        def review(state):
            return {"approved": state.get("approved") or interrupt(state["draft"])}
        builder = chain(State, write, review)
    """)
    app.graph.invoke({"topic": "a", "approved": True}, CONFIG)
    app.graph.invoke({"topic": "b"}, CONFIG)
    app.saver.prune(["t"])
    app.edit("Dear", "Hello")
    with pytest.raises(RepairError, match=r"pruned.*input="):
        rerun()
    with pytest.raises(RepairError, match="has overwritten approved, draft"):
        rerun(input={"topic": "b"})
    asked = rerun(input={"topic": "b", "approved": None, "draft": None})["__interrupt__"]
    assert asked[0].value == "Hello b"


def test_what_an_entrypoint_remembered_cannot_be_given(app, rerun):
    graph = app.release("""
        def build(saver):
            @entrypoint(checkpointer=saver)
            def total(n, previous=None):
                return (previous or 0) + n
            return total
    """)
    assert [graph.invoke(n, CONFIG) for n in (1, 2)] == [1, 3]
    app.saver.prune(["t"])
    with pytest.raises(RepairError, match="entrypoint"):
        rerun(input=2)
