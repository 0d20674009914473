"""A person's edit is kept key by key, and never dropped unasked."""

import pytest
from langgraph.types import Command

from langgraph_validated_saver import RepairError, StaleCheckpointWarning
from tests.repair.test_approvals import YES, questions
from tests.support.releases import CONFIG

LETTER = """
class State(TypedDict):
    address: str
    domains: list
    text: str
    answer: str
    sent: str
def look_up(state):
    return {"address": "old@example.com", "domains": ["a", "b"]}
def write(state):
    return {"text": "Dear you"}
def review(state):
    return {"answer": interrupt("Send?")}
def send(state):
    return {"sent": f"{state['text']} to {state['address']} for {state['domains']}"}
builder = chain(State, look_up, write, review, send)
"""
IN_A_SUBGRAPH = LETTER + 'builder = chain(State, ("mail", builder.compile()))'
CORRECTION = {"address": "new@example.com", "domains": ["a"]}


def correct(app, values, source=LETTER):
    app.release(source).invoke({}, CONFIG)
    state = app.graph.get_state(CONFIG, subgraphs=True)
    app.graph.update_state((state.tasks[0].state or state).config, values)
    app.graph.invoke(None, CONFIG)


@pytest.mark.parametrize("source", [LETTER, IN_A_SUBGRAPH], ids=["root", "subgraph"])
def test_a_correction_outlives_a_change_to_another_key(app, rerun, source):
    correct(app, CORRECTION, source)
    for before, after in (("Dear you", "Hello you"), ("Hello you", "Hi you")):
        app.edit(before, after)
        rerun()
    assert app.graph.invoke(YES, CONFIG)["sent"] == "Hi you to new@example.com for ['a']"


def test_a_correction_that_came_with_the_answer_outlives_it_too(app, rerun):
    app.release(LETTER, interrupt_before=["send"]).invoke({}, CONFIG)
    app.graph.invoke(Command(resume="yes", update=CORRECTION), CONFIG)
    app.edit("Dear you", "Hello you")
    assert rerun()["address"] == "new@example.com"
    assert questions(app) == ["Send?"]


def test_only_the_key_whose_value_changed_is_discarded_and_only_on_request(app, rerun):
    correct(app, {**CORRECTION, "text": "By hand"})
    app.edit("Dear you", "Hello you")
    with pytest.raises(RepairError, match="the text that it replaced has changed"):
        rerun()
    assert app.state().values["text"] == "By hand"
    with pytest.warns(StaleCheckpointWarning, match="discarded"):
        result = rerun(allow=["write"])
    assert (result["text"], result["address"]) == ("Hello you", "new@example.com")


def test_an_edit_is_not_lost_where_the_thread_now_stops_before_it(app, rerun):
    correct(app, CORRECTION)
    check = 'def check(state):\n    interrupt("Right customer?")\ndef write'
    app.edit("def write", check, "look_up, write", "look_up, check, write")
    with pytest.raises(RepairError, match="no longer gets to where it was made"):
        rerun()
    assert app.state().values["address"] == "new@example.com"


def test_a_decision_by_hand_holds_only_for_the_state_that_was_seen(app, rerun):
    app.release(LETTER, interrupt_before=["send"]).invoke({}, CONFIG)
    app.graph.update_state(CONFIG, {"answer": "yes"}, as_node="review")
    app.edit("Dear you", "Hello you")
    with pytest.raises(RepairError, match=r'allow=\["review"\]'):
        rerun()
    with pytest.warns(StaleCheckpointWarning):
        rerun(allow=["review"])
    assert (app.state().next, app.state().values.get("answer")) == (("review",), None)


BALANCE = """
class State(TypedDict):
    balance: int
    spend: int
    note: str
def book(state):
    return {"balance": state.get("balance", 0) - state["spend"], "note": "booked"}
def review(state):
    interrupt(state["balance"])
builder = chain(State, book, review)
"""


def test_a_pruned_run_is_not_redone_from_an_empty_key(app, rerun):
    app.release(BALANCE).invoke({"balance": 500, "spend": 0}, CONFIG)
    app.graph.invoke({"spend": 2}, CONFIG)
    app.saver.prune(["t"])
    app.edit("booked", "paid")
    with pytest.raises(RepairError, match="has overwritten balance, note"):
        rerun(input={"spend": 2})
    assert rerun(input={"spend": 2, "balance": 500, "note": None})["balance"] == 498


def test_a_migration_is_not_undone(app, rerun):
    app.release(BALANCE).invoke({"balance": 30, "spend": 5}, CONFIG)

    def to_cents(old):
        return {**old, "balance": old["balance"] * 100, "spend": old["spend"] * 100}

    app.saver.accept(app.graph, CONFIG, reason="cents", migrate=to_cents)
    app.edit("booked", "paid")
    with pytest.raises(RepairError, match="before the migration"):
        rerun()
    assert app.state().values["balance"] == 2500
    assert rerun(input={"balance": 3000, "spend": 500})["balance"] == 2500
