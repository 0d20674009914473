"""on_stale="rerun" repairs on any resume, and applies an answer only to an unchanged question."""

import asyncio

import pytest
from langgraph.types import Command

from langgraph_validated_saver import SideEffectError, StaleAnswerError, ValidatedSaver
from tests.repair.test_approvals import GATED, MAIL, NEW_DRAFT, SAME_DRAFT, YES, questions
from tests.support.releases import CONFIG, App


@pytest.fixture
def app(tmp_path, database):
    with ValidatedSaver(database, on_stale="rerun") as saver:
        yield App(tmp_path, saver)


@pytest.fixture(params=["sync", "async"])
def resume(request, app):
    if request.param == "sync":
        return lambda given: app.graph.invoke(given, CONFIG)
    return lambda given: asyncio.run(app.graph.ainvoke(given, CONFIG))


def answer_for(app, by_id):
    (question,) = app.saver.questions("t")
    return Command(resume={question.id: "yes"}) if by_id else YES


@pytest.mark.parametrize("by_id", [False, True])
def test_an_answer_to_an_unchanged_question_is_applied(app, resume, by_id):
    app.release(MAIL).invoke({"topic": "all"}, CONFIG)
    click = answer_for(app, by_id)
    app.edit(*SAME_DRAFT)
    assert (resume(click)["sent"], app.calls()) == ("Dear all", ["write", "review", "send"])


@pytest.mark.parametrize("by_id", [False, True])
def test_a_changed_question_is_handed_back_in_the_error(app, resume, by_id):
    app.release(MAIL).invoke({"topic": "all"}, CONFIG)
    click = answer_for(app, by_id)
    app.edit(*NEW_DRAFT)
    for _ in range(2):
        with pytest.raises(StaleAnswerError) as refusal:
            resume(click)
    (new,) = refusal.value.questions
    assert (new.value, questions(app), "send" in app.calls()) == ("Hello all", ["Hello all"], False)
    assert resume(Command(resume={new.id: "yes"}))["sent"] == "Hello all"


def test_a_breakpoint_is_passed_only_in_the_state_that_was_seen(app, resume):
    app.release(GATED, interrupt_before=["send"]).invoke({"topic": "all"}, CONFIG)
    app.edit(*NEW_DRAFT)
    with pytest.raises(StaleAnswerError) as refusal:
        resume(None)
    assert (app.calls(), app.state().next) == (["write"], ("send",))
    app.edit('"Hello " +', '"Hello".title() + " " +')
    (new,) = refusal.value.questions
    assert resume(Command(resume={new.id: True}))["sent"] == "Hello all"


def test_none_at_an_unchanged_breakpoint_passes_it(app, resume):
    app.release(GATED, interrupt_before=["send"]).invoke({"topic": "all"}, CONFIG)
    app.edit(*SAME_DRAFT)
    assert resume(None)["sent"] == "Dear all"


def test_a_command_does_not_steer_past_a_question_that_has_changed(app, resume):
    app.release(MAIL).invoke({"topic": "all"}, CONFIG)
    app.edit(*NEW_DRAFT)
    with pytest.raises(StaleAnswerError):
        resume(Command(goto="send"))
    assert "send" not in app.calls()


def test_none_shows_the_new_question(app, resume):
    app.release(MAIL).invoke({"topic": "all"}, CONFIG)
    app.edit(*NEW_DRAFT)
    assert resume(None)["__interrupt__"][0].value == "Hello all"
    assert resume(YES)["sent"] == "Hello all"


def test_it_repeats_no_side_effect(app, resume):
    source = MAIL.replace("def write", "@declare(side_effects=True)\ndef write")
    app.release(source).invoke({"topic": "all"}, CONFIG)
    app.edit(*NEW_DRAFT)
    with pytest.raises(SideEffectError, match="write"):
        resume(YES)
    assert (app.calls(), questions(app)) == ([], ["Dear all"])
