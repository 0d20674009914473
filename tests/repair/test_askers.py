"""A node that both asks and acts is never repeated without a new question, nor orphaned."""

import pytest
from langgraph.types import Command

from langgraph_validated_saver import SideEffectError, StaleCheckpointError, ValidatedSaver
from langgraph_validated_saver.repair.side_effects.question_code import behavior_of
from tests.repair.test_approvals import AGENT, YES, questions
from tests.support.releases import CONFIG, App

PAYING = """
class State(TypedDict):
    amount: int
    answer: str
def quote(state):
    return {"amount": 500}
def pay(state):
    answer = interrupt(state["amount"])
    ran("paid")
    return {"answer": answer}
builder = chain(State, quote).add_node(pay)
builder.add_conditional_edges("quote", lambda state: "pay" if state["amount"] else END)
"""
ASK = 'interrupt(state["amount"])'
LARGE_ONLY = f'{ASK} if state["amount"] > 100 else "yes"'
SOMETIMES = PAYING.replace(ASK, LARGE_ONLY)
AROUND_A_SUBGRAPH = PAYING.replace(ASK, 'confirm.invoke(state)["answer"]').replace(
    "def pay",
    f'confirm = chain(State, ("ask", lambda state: {{"answer": {LARGE_ONLY}}})).compile()\ndef pay',
)
IN_A_TASK = PAYING.replace(ASK, "confirm(state).result()").replace(
    "def pay", f"@task\ndef confirm(state):\n    return {LARGE_ONLY}\ndef pay"
)


def paid(app, source, pruned=False):
    app.release(source).invoke({}, CONFIG)
    app.graph.invoke(YES, CONFIG)
    assert app.calls() == ["paid"]
    if pruned:
        app.saver.prune(["t"])
    return {"input": {}} if pruned else {}


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("source", [PAYING, AROUND_A_SUBGRAPH], ids=["itself", "subgraph"])
def test_it_may_ask_again(app, rerun, source, pruned):
    options = paid(app, source, pruned)
    app.edit("500", "600")
    assert app.saver.plan(app.graph, CONFIG, **options).blocked == ()
    rerun(**options)
    assert (questions(app), app.calls()) == ([600], [])


UNASKED = {
    "question removed": (PAYING, ASK, '"yes"'),
    "question skipped": (SOMETIMES, "500", "50"),
    "skipped in a subgraph": (AROUND_A_SUBGRAPH, "500", "50"),
    "skipped in a task": (IN_A_TASK, "500", "50"),
}
DROPPED = {"routed round": (PAYING, "500", "0"), "renamed": (PAYING, "pay", "settle")}


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("how", [*UNASKED, "routed round"])
def test_it_is_not_repeated_or_orphaned_without_a_question(app, rerun, how, pruned):
    source, *edit = (UNASKED | DROPPED)[how]
    options = paid(app, source, pruned)
    stored = app.everything_stored()
    app.edit(*edit)
    with pytest.raises(SideEffectError) as refusal:
        rerun(**options)
    assert (refusal.value.nodes, app.calls(), app.everything_stored()) == (("pay",), [], stored)
    rerun(allow=["pay"], **options)
    assert app.calls() == (["paid"] if how in UNASKED else [])


@pytest.mark.parametrize("edit", [(ASK, '"yes"'), ("pay", "settle")], ids=["unasked", "renamed"])
def test_the_plan_names_it(app, edit):
    paid(app, PAYING)
    assert app.saver.plan(app.edit(*edit), CONFIG).blocked == ("pay",)


@pytest.mark.parametrize(
    "harmless",
    [('    ran("paid")\n', ""), ("def pay", "@declare(side_effects=False)\ndef pay")],
    ids=["only asks", "declared"],
)
def test_a_node_that_does_not_act_may_drop_off_the_path(app, rerun, harmless):
    app.release(PAYING.replace(*harmless)).invoke({}, CONFIG)
    app.graph.invoke(YES, CONFIG)
    app.edit("500", "0")
    assert rerun() == {"amount": 0}


@pytest.mark.parametrize("how", UNASKED)
def test_a_waiting_node_that_no_longer_asks_is_left_waiting(app, rerun, how):
    source, *edit = UNASKED[how]
    app.release(source).invoke({}, CONFIG)
    app.edit(*edit)
    rerun()
    assert (app.state().next, app.calls()) == (("pay",), [])
    with pytest.raises(StaleCheckpointError, match="withdrawn the question"):
        app.graph.invoke(YES, CONFIG)
    app.graph.invoke(None, CONFIG)
    assert app.calls() == ["paid"]


def test_one_more_send_is_not_run_for_a_question_that_it_may_skip(app, rerun):
    sends = '[Send("pay", {"amount": n}) for n in (state["amount"],)]'
    app.release(SOMETIMES.replace('"pay" if state["amount"] else END', sends)).invoke({}, CONFIG)
    app.edit('["amount"],)', '["amount"], 50)')
    rerun()
    assert (app.state().next, questions(app), app.calls()) == (("pay", "pay"), [500], [])


def test_an_answer_in_a_task_stands_while_its_node_reads_the_same(app, rerun):
    source = IN_A_TASK.replace("confirm(state).", 'confirm({"amount": state["amount"]}).')
    paid(app, source)
    app.edit('{"amount": 500}', '{"amount": 500, "answer": "none yet"}')
    assert (rerun()["answer"], app.calls()) == ("yes", [])


def test_an_entrypoint_that_no_longer_asks_calls_no_further_task(app, rerun):
    app.release("""
        @task
        def quote():
            return 500
        @task
        def pay(amount):
            ran("paid")
        def build(saver):
            @entrypoint(checkpointer=saver)
            def flow(_):
                amount = quote().result()
                if amount < 100 or interrupt(amount):
                    pay(amount).result()
            return flow
    """).invoke({}, CONFIG)
    app.edit("500", "50")
    rerun()
    assert (app.state().next, app.calls()) == (("flow",), [])
    app.graph.invoke(None, CONFIG)
    assert app.calls() == ["paid"]


def test_a_tool_that_does_not_ask_is_not_run_in_place_of_one_that_did(app, rerun):
    source = AGENT.replace("    ran(amount)", "    interrupt(amount)\n    ran(amount)")
    source = source.replace("[pay]", "[pay, gift]")
    app.release(f'{source}def gift(amount: int):\n    "Gives."\n    ran("gift")')
    app.graph.invoke({"messages": ["pay"]}, CONFIG)
    app.edit("amount=5", "amount=7")
    rerun()
    assert questions(app) == [7]
    app.edit('"name": "pay"', '"name": "gift"')
    rerun()
    assert (app.state().next, questions(app), app.calls()) == (("tools",), [], [])


def test_the_review_of_tool_calls_is_no_side_effect(app, rerun):
    review = 'middleware=[HumanInTheLoopMiddleware({"pay": True})], checkpointer'
    source = AGENT.replace("checkpointer", review)
    app.release(f"from langchain.agents.middleware import HumanInTheLoopMiddleware{source}")
    app.graph.invoke({"messages": ["pay"]}, CONFIG)
    app.graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), CONFIG)
    app.edit("amount=5", "amount=7")
    with pytest.raises(SideEffectError) as refusal:
        rerun()
    assert refusal.value.nodes == ("tools/pay",)
    (asked,) = rerun(allow=["tools/pay"])["__interrupt__"]
    assert (asked.value["action_requests"][0]["args"], app.calls()) == ({"amount": 7}, [])


# The body of a node, whether it is sure to ask, and whether it may act.
BODIES = [
    ("return {'n': interrupt(1).strip().lower() == 'yes'}", True, False),
    ("text = charge(); return Command(goto=interrupt(charge()))", True, False),
    ("seen = []; seen.append(interrupt(1)); return {'n': len(seen)}", True, False),
    ("while True:\n        if interrupt(1): return {}", True, False),
    ("return {'n': confirm()}", True, False),
    ("ok = None\n    while ok is None: ok = interrupt(1)", True, False),
    ("for _ in range(3):\n        if interrupt(1): break", True, False),
    ("return wrapped(state)", True, True),
    ("from langgraph.types import interrupt as put; put(1)", True, False),
    ("def put(): return interrupt(1)\n    put(); charge()", True, True),
    ("while state['n']: interrupt(1); charge()", False, True),
    ("for n in state['n']: interrupt(n)", False, False),
    ("interrupt(1); charge()", True, True),
    ("if confirm(): charge()", True, True),
    ("charge(interrupt(1))", True, True),
    ("LEDGER.append(interrupt(1))", True, True),
    ("LEDGER[0] = interrupt(1)", True, True),
    ("try: interrupt(1)\n    finally: charge()", True, True),
    ("if state['n']: return charge()\n    interrupt(1)", False, True),
    ("if state['n'] or interrupt(1): charge()", False, True),
    ("later = lambda: interrupt(1); charge()", False, True),
    ("charge()", False, True),
]


@pytest.mark.parametrize(("body", "is_sure_to_ask", "may_act"), BODIES)
def test_what_is_read_from_a_nodes_code(tmp_path, body, is_sure_to_ask, may_act):
    app = App(tmp_path, ValidatedSaver())
    app.release(
        "import os\nfrom langgraph.types import interrupt as ask\nLEDGER = [0]\n"
        "def confirm(): return ask(1)\ndef charge(*_): os.sync()\n"
        "def timed(inner): return lambda state: [inner(), charge()]\nwrapped = timed(confirm)\n"
        f"def node(state):\n    {body}\nbuilder = chain(dict, node)"
    )
    found = behavior_of(app.saver.fingerprint(app.graph).capture.nodes["node"].body)
    assert (found.is_sure_to_ask, found.may_act) == (is_sure_to_ask, may_act)


def test_a_node_without_source_asks_again(app, rerun):
    start, end = PAYING.index("def pay"), PAYING.index("builder =")
    paid(app, f"{PAYING[:start]}exec({PAYING[start:end]!r})\n{PAYING[end:]}")
    app.edit("500", "0")
    with pytest.raises(SideEffectError, match="pay"):
        rerun()
    app.edit('"amount": 0', '"amount": 600')
    rerun()
    assert (questions(app), app.calls()) == ([600], [])
