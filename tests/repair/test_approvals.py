"""No approval carries over to something unseen, and no side effect is repeated unasked."""

import pytest
from langgraph.types import Command

from langgraph_validated_saver import (
    RepairError,
    SideEffectError,
    StaleCheckpointError,
    StaleCheckpointWarning,
    UsageError,
)
from tests.support.releases import CONFIG

MAIL = """
class State(TypedDict):
    topic: str
    draft: str
    stats: int
    answer: str
    sent: str
def measure(state):
    ran("measure")
    return {"stats": 1}
def write(state):
    ran("write")
    return {"draft": "Dear " + state["topic"]}
def review(state):
    ran("review")
    return {"answer": interrupt(state["draft"])}
def send(state):
    ran("send")
    return {"sent": state["draft"]}
builder = chain(State, measure, write, review, send)
"""
GATED = MAIL.replace("review, send", "send")
NEW_DRAFT = '"Dear "', '"Hello "'
SAME_DRAFT = '"Dear " +', '"Dear".title() + " " +'
YES = Command(resume="yes")


def questions(app):
    return [question.value for question in app.state().interrupts]


def test_a_waiting_question_is_asked_about_the_new_draft(app, rerun):
    app.release(MAIL).invoke({"topic": "all"}, CONFIG)
    app.edit(*NEW_DRAFT)
    (asked,) = rerun()["__interrupt__"]
    assert (asked.value, app.calls()) == ("Hello all", ["write", "review"])
    assert [(row.status, row.waiting_at) for row in app.saver.threads()] == [
        ("paused", ("review",))
    ]
    assert app.graph.invoke(Command(resume={asked.id: "yes"}), CONFIG)["sent"] == "Hello all"


def test_a_waiting_question_that_nothing_reaches_is_kept_without_running(app, rerun):
    app.release(MAIL).invoke({"topic": "all"}, CONFIG)
    app.edit(*SAME_DRAFT)
    (asked,) = rerun()["__interrupt__"]
    assert (questions(app), app.calls()) == (["Dear all"], ["write"])
    assert rerun()["__interrupt__"] == [asked]
    assert app.graph.invoke(Command(resume={asked.id: "yes"}), CONFIG)["answer"] == "yes"


def test_a_reworded_question_drops_the_answers_so_far(app, rerun):
    app.release(MAIL.replace('state["draft"])}', '"who?") + interrupt("sure?")}'))
    app.graph.invoke({"topic": "all"}, CONFIG)
    app.graph.invoke(Command(resume="me"), CONFIG)
    app.edit('{"stats": 1}', '{"stats": 2 - 1}')
    rerun()
    assert (questions(app), app.calls()) == (["sure?"], ["measure"])
    app.edit('"who?"', '"which?"')
    rerun()
    assert questions(app) == ["which?"]


def approved(app, source=MAIL):
    app.release(source).invoke({"topic": "all"}, CONFIG)
    app.graph.invoke(YES, CONFIG)
    return app.everything_stored()


def test_a_sent_mail_is_not_orphaned_unasked(app, rerun):
    stored = approved(app)
    app.edit(*NEW_DRAFT)
    assert app.saver.plan(app.graph, CONFIG).blocked == ("send",)
    with pytest.raises(SideEffectError, match=r'allow=\["send"\]') as refusal:
        rerun()
    assert refusal.value.nodes == ("send",)
    assert "send" not in app.calls()
    assert app.everything_stored() == stored

    assert "answer" not in rerun(allow=["send"])
    assert (questions(app), "send" in app.calls()) == (["Hello all"], False)


def test_an_answer_stands_where_the_draft_is_the_same(app, rerun):
    approved(app)
    app.edit(*SAME_DRAFT, '{"stats": 1}', '{"stats": 2}')
    result = rerun()
    assert (result["answer"], result["stats"], app.calls()) == ("yes", 2, ["measure", "write"])
    app.edit('{"sent": state', '{"sent": "!" + state')
    with pytest.raises(SideEffectError):  # It is still known to have run after an approval.
        rerun()
    assert app.calls() == []
    assert rerun(allow="send")["sent"] == "!Dear all"


@pytest.mark.parametrize("question", ['"Approve?"', 'state["topic"]'])
def test_an_answer_covers_what_later_nodes_act_on_though_the_question_hides_it(
    app, rerun, question
):
    approved(app, MAIL.replace('interrupt(state["draft"])', f"interrupt({question})"))
    app.edit(*NEW_DRAFT)
    assert "sent" not in rerun(allow=["send"])
    assert app.state().next == ("review",)


def test_a_node_may_be_declared_safe_to_repeat_or_unsafe(app, rerun):
    approved(app)
    app.edit("def send", "@declare(side_effects=False)\ndef send", '{"sent": s', '{"sent": "!" + s')
    assert rerun()["sent"] == "!Dear all"
    app.edit("def measure", "@declare(side_effects=True)\ndef measure", ": 1}", ": 2}")
    with pytest.raises(SideEffectError, match="measure"):
        rerun()


def test_allow_names_real_nodes(app):
    approved(app)
    with pytest.raises(UsageError, match=r"'sned'.*measure, review, send, write"):
        app.saver.rerun(app.graph, CONFIG, allow=["sned"])


STOPS = {
    "compiled": ({"interrupt_before": ["send"]}, {}),
    "called": ({}, {"interrupt_before": ["send"]}),
    "called after": ({}, {"interrupt_after": ["write"]}),
}


@pytest.mark.parametrize(("compiled", "called"), STOPS.values(), ids=STOPS)
def test_a_thread_at_a_breakpoint_stays_there(app, rerun, compiled, called):
    app.release(GATED, **compiled).invoke({"topic": "all"}, CONFIG, **called)
    app.edit(*NEW_DRAFT)
    assert rerun()["draft"] == "Hello all"
    assert (app.state().next, app.calls()) == (("send",), ["write"])
    assert app.graph.invoke(None, CONFIG)["sent"] == "Hello all"
    assert app.saver.invalidate("t", "send") == 1
    with pytest.raises(SideEffectError):
        rerun()


@pytest.mark.parametrize(("compiled", "called"), STOPS.values(), ids=STOPS)
def test_an_earlier_breakpoint_is_passed_only_with_the_same_state(app, rerun, compiled, called):
    app.release(GATED, **compiled).invoke({"topic": "all"}, CONFIG, **called)
    app.graph.invoke(None, CONFIG)
    app.edit(*SAME_DRAFT)
    assert (rerun()["sent"], app.state().next) == ("Dear all", ())
    app.edit('{"stats": 1}', '{"stats": 2}')
    assert "sent" not in rerun(allow=["send"])
    assert (app.state().next, app.calls()) == (("send",), ["measure"])


def test_an_inserted_step_runs_before_the_pause_and_nothing_after_it(app, rerun):
    app.release(MAIL).invoke({"topic": "all"}, CONFIG)
    app.edit("write, review", 'write, ("screen", lambda s: {"draft": s["draft"] + "!"}), review')
    rerun()
    assert (questions(app), app.calls()) == (["Dear all!"], ["review"])


def test_a_new_way_round_the_pause_is_not_taken(app, rerun):
    app.release(MAIL).invoke({"topic": "all"}, CONFIG)
    app.edit("write, review, send", "write, send")
    assert "sent" not in rerun()
    assert (app.state().next, app.calls()) == (("send",), [])


def edited(app):
    app.release(GATED, interrupt_before=["send"]).invoke({"topic": "all"}, CONFIG)
    app.graph.update_state(CONFIG, {"draft": "By hand"})


def test_a_question_that_follows_an_edit_is_asked_anew_and_the_old_one_stays_in_history(app, rerun):
    app.release(MAIL).invoke({"topic": "all"}, CONFIG)
    app.graph.update_state(CONFIG, {"draft": "By hand"}, as_node="write")
    app.graph.invoke(None, CONFIG)
    old = app.state()
    app.edit('interrupt(state["draft"])', 'interrupt(state["draft"] + "?")')
    rerun()
    assert (questions(app), app.saver.check(app.graph, CONFIG).stale) == (["By hand?"], False)
    assert app.graph.get_state(old.config).interrupts == old.interrupts


def test_an_edit_is_made_again_on_the_same_state(app, rerun):
    edited(app)
    app.edit(*SAME_DRAFT)
    assert (rerun()["draft"], app.state().next) == ("By hand", ("send",))
    app.graph.invoke(None, CONFIG)
    app.edit('{"stats": 1}', '{"stats": 2 - 1}')
    assert (rerun()["sent"], app.calls()) == ("By hand", ["measure"])


def test_an_edit_to_another_value_is_discarded_only_on_request(app, rerun):
    edited(app)
    app.edit(*NEW_DRAFT)
    assert "The edit of draft" in str(app.saver.plan(app.graph, CONFIG))
    with pytest.raises(RepairError, match=r'edit of draft after step 2.*\n.*allow=\["write"\]'):
        rerun()
    assert app.state().values["draft"] == "By hand"
    with pytest.warns(StaleCheckpointWarning, match="The edit of draft after step 2 was discarded"):
        assert rerun(allow=["write"])["draft"] == "Hello all"
    assert app.state().next == ("send",)
    assert "edit of draft" in app.saver.events("t")[0].details["warnings"][0]


def test_an_update_that_came_with_the_answer_is_made_again(app, rerun):
    app.release(MAIL).invoke({"topic": "all"}, CONFIG)
    app.graph.invoke(Command(resume="yes", update={"draft": "By hand"}), CONFIG)
    app.edit(*SAME_DRAFT)
    assert (rerun()["sent"], app.calls()) == ("By hand", ["write"])


AGENT = """
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatResult
import uuid
class Clerk(BaseChatModel):
    amount: int
    closing: str = "Paid."
    _llm_type = property(lambda self: "clerk")
    def bind_tools(self, tools, **options):
        return self
    def _generate(self, messages, *args, **options):
        call = {"name": "pay", "args": {"amount": self.amount}, "id": uuid.uuid4().hex}
        paid = messages[-1].type == "tool"
        reply = AIMessage(self.closing) if paid else AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])
def pay(amount: int) -> str:
    "Pays."
    ran(amount)
    return "done"
def build(saver):
    return create_agent(Clerk(amount=5), [pay], checkpointer=saver)
"""


def test_a_tool_is_not_run_twice_unasked(app, rerun):
    app.release(AGENT).invoke({"messages": ["pay"]}, CONFIG)
    app.edit('"Paid."', '"Settled."')
    _, call, result, closing = rerun()["messages"]
    assert (closing.content, app.calls()) == ("Settled.", [])
    assert result.tool_call_id == call.tool_calls[0]["id"]
    app.edit("amount=5", "amount=7")
    with pytest.raises(SideEffectError, match="tools"):
        rerun()
    assert app.calls() == []
    rerun(allow=["tools"])
    assert app.calls() == [7]


def test_no_new_side_effect_comes_before_a_certain_refusal(app, rerun):
    app.release("""
        class State(TypedDict):
            n: int
        charge = declare(side_effects=True)(lambda state: ran("charge"))
        refund = declare(side_effects=True)(lambda state: ran("refund"))
        builder = StateGraph(State).add_node("charge", charge).add_node("refund", refund)
        builder.add_conditional_edges(START, lambda s: "charge" if s["n"] > 0 else "refund")
    """).invoke({"n": 1}, CONFIG)
    app.edit("> 0", "> 5")
    with pytest.raises(SideEffectError, match=r"charge.*another path"):
        rerun()
    assert app.calls() == []


def test_code_around_an_asker_does_not_act_anew_on_the_old_answer(app, rerun):
    around = """
confirm = chain(State, ("ask", lambda state: {"answer": interrupt("Go ahead?")})).compile()
def pay(state):
    confirm.invoke({})
    ran(10)
builder = chain(State, pay)
"""
    approved(app, MAIL + around)
    app.edit("ran(10)", "ran(999)")
    rerun()
    assert (questions(app), app.calls()) == (["Go ahead?"], [])


def test_an_answer_covers_what_a_parallel_task_had_made(app, rerun):
    parallel = """
builder = chain(State, write, review).add_node(measure).add_edge("write", "measure")
builder.add_node("pay", lambda state: ran(state["stats"])).add_edge(["review", "measure"], "pay")
"""
    approved(app, MAIL + parallel)
    app.edit('{"stats": 1}', '{"stats": 999}')
    assert "review" in app.saver.plan(app.graph, CONFIG).may_run
    rerun(allow=["pay"])
    assert (questions(app), app.calls()) == (["Dear all"], ["measure", "review"])


def test_an_approval_by_update_state_counts(app, rerun):
    app.release(MAIL).invoke({"topic": "all"}, CONFIG)
    app.graph.update_state(CONFIG, {"answer": "yes"}, as_node="review")
    app.graph.invoke(None, CONFIG)
    app.edit('{"sent": s', '{"sent": "!" + s')
    with pytest.raises(SideEffectError, match="send"):
        rerun()


def test_a_repair_of_an_earlier_checkpoint_guards_what_came_after_it(app):
    approved(app)
    earlier = next(s for s in app.graph.get_state_history(CONFIG) if s.next == ("review",))
    with pytest.raises(SideEffectError, match="after that checkpoint"):
        app.saver.rerun(app.edit(*NEW_DRAFT), earlier.config)


def test_a_late_answer_to_a_withdrawn_question_is_refused(app, rerun):
    app.release(MAIL).invoke({"topic": "all"}, CONFIG)
    app.graph.update_state(CONFIG, {"draft": "By hand"})
    app.edit(*NEW_DRAFT)
    with pytest.warns(StaleCheckpointWarning):
        rerun(allow=["write"])
    with pytest.raises(StaleCheckpointError, match="withdrawn the question"):
        app.graph.invoke(YES, CONFIG)
    assert app.graph.invoke(None, CONFIG)["__interrupt__"][0].value == "Hello all"
    assert app.graph.invoke(YES, CONFIG)["sent"] == "Hello all"


def test_a_renamed_asker_and_a_new_side_branch_leave_the_thread_at_its_question(app, rerun):
    app.release(MAIL).invoke({"topic": "all"}, CONFIG)
    side = '.add_node("side", lambda state: ran("side")).add_edge(START, "side")'
    app.edit("review, send)", f"review, send){side}")
    assert app.saver.plan(app.graph, CONFIG).may_run[0] == "side"
    rerun()
    assert (questions(app), app.calls()) == (["Dear all"], ["side"])
    app.edit("review", "approve")
    rerun()
    assert (questions(app), app.state().next) == (["Dear all"], ("approve",))


def test_a_reworded_question_in_a_router_is_stale(app, rerun):
    router = 'builder.add_conditional_edges("write", lambda s: interrupt("Where?"), ["send"])'
    app.release(f"{MAIL}builder = chain(State, write).add_node(send)\n{router}")
    app.graph.invoke({"topic": "all"}, CONFIG)
    with pytest.raises(StaleCheckpointError):
        app.edit("Where?", "Whither?").invoke(Command(resume="send"), CONFIG)
    rerun()
    assert questions(app) == ["Whither?"]


def test_a_reviewers_edit_of_a_tool_call_survives_new_call_ids(app, rerun):
    review = 'middleware=[HumanInTheLoopMiddleware({"pay": True})], checkpointer'
    source = AGENT.replace("checkpointer", review)
    app.release(f"from langchain.agents.middleware import HumanInTheLoopMiddleware{source}")
    app.graph.invoke({"messages": ["pay"]}, CONFIG)
    decision = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 2}}}
    app.graph.invoke(Command(resume={"decisions": [decision]}), CONFIG)
    assert app.calls() == [2]
    app.edit('"Paid."', '"Settled."')
    _, call, result, closing = rerun(allow=["model"])["messages"]
    assert (closing.content, app.calls()) == ("Settled.", [])
    assert result.tool_call_id == call.tool_calls[0]["id"]


def test_a_new_node_beside_the_question_runs_as_it_would_have(app, rerun):
    app.release(MAIL).invoke({"topic": "all"}, CONFIG)
    side = '.add_node("side", lambda state: ran("side")).add_edge("write", "side")'
    app.edit("review, send)", f"review, send){side}")
    rerun()
    assert (app.state().next, app.calls()) == (("review",), ["side"])


def test_a_side_effect_whose_result_an_edit_dropped_is_not_made_due_again(app, rerun):
    beside = '.add_node(declare(side_effects=True)(send)).add_edge("write", "send")'
    app.release(MAIL.replace("review, send)", f"review){beside}")).invoke({"topic": "all"}, CONFIG)
    app.graph.update_state(CONFIG, {"answer": "yes"}, as_node="review")
    app.edit(*SAME_DRAFT)
    before = app.state().values, app.saver.output("t", "send", None)
    assert (rerun(), app.saver.output("t", "send", None), app.calls()) == (*before, ["write"])
    app.edit('"Dear".title()', '"Hello"')
    with pytest.raises(RepairError, match="decided how the run goes on"):
        rerun()
    with pytest.raises(SideEffectError, match="send"):
        rerun(allow=["review"])


MAILSHOT = """
class State(TypedDict):
    names: list
    sent: Annotated[list, operator.add]
@declare(side_effects=True)
def send(job):
    ran(job["name"])
    return {"sent": [job["name"]]}
builder = chain(State, ("pick", lambda state: {"names": ["a", "b"]})).add_node(send)
builder.add_conditional_edges("pick", lambda s: [Send("send", {"name": n}) for n in s["names"]])
"""


def test_a_sent_task_with_side_effects_is_reused_for_its_own_argument(app, rerun):
    app.release(MAILSHOT).invoke({}, CONFIG)
    app.edit('"a", "b"', '"b", "a"')
    assert (rerun()["sent"], app.calls()) == (["b", "a"], [])
    app.edit('"b", "a"', '"b", "c", "a"')
    with pytest.raises(SideEffectError, match="send"):
        rerun()
    assert (rerun(allow=["send"])["sent"], app.calls()) == (["b", "c", "a"], ["c"])
