"""Side effects are judged by what a task was seen to do, and in doubt it has acted."""

from contextlib import closing

import pytest

from langgraph_validated_saver import SideEffectError, UsageError, ValidatedSaver
from tests.repair.test_approvals import YES, questions
from tests.support.releases import CONFIG, App, Crash

BILLING = """
import os, sqlite3, subprocess, sys
class State(TypedDict):
    amount: int
    receipt: str
    answer: str
def price(state):
    return {"amount": 10}
def charge(state):
    amount = state["amount"]
    ran("charge")
    ACT
    return {"receipt": f"for {amount}"}
def review(state):
    return {"answer": interrupt(state["receipt"])}
builder = chain(State, price, charge, review)
"""
INSERT = """db = sqlite3.connect("world.db")
    db.execute("CREATE TABLE IF NOT EXISTS charges (amount)")
    db.execute("INSERT INTO charges VALUES (?)", (amount,))
    db.commit()
    db.close()"""
ACTS = {
    "a request": ("post(amount)", "sent POST"),
    "a row": (INSERT, "charge "),
    "a line in a file": ('with open("ledger", "a") as f: f.write("x")', "ledger"),
    "a command": ('subprocess.run([sys.executable, "-S", "-c", ""])', "charge "),
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.mark.parametrize("act", ACTS)
def test_an_act_before_any_approval_is_not_repeated(app, rerun, world, act):
    code, seen = ACTS[act]
    app.release(world + BILLING.replace("ACT", code)).invoke({}, CONFIG)
    app.edit("10}", "12}")
    assert app.saver.plan(app.graph, CONFIG).blocked == ("charge",)
    with pytest.raises(SideEffectError, match=seen) as refusal:
        rerun()
    assert 'allow=["charge"]' in str(refusal.value)
    assert (app.calls(), questions(app)) == ([], ["for 10"])
    rerun(allow=refusal.value.nodes)
    assert (app.calls(), questions(app)) == (["charge"], ["for 12"])


def test_a_write_through_a_connection_that_was_open_before_is_assumed(app, rerun):
    opened = 'db = sqlite3.connect("world.db", check_same_thread=False, isolation_level=None)\n'
    source = BILLING.replace("class State", f"{opened}class State")
    app.release(source.replace("ACT", 'db.execute("CREATE TABLE t (a)")')).invoke({}, CONFIG)
    with closing(app.module.db):
        app.edit("10}", "12}")
    with closing(app.module.db), pytest.raises(SideEffectError, match="sqlite3"):
        rerun()


@pytest.mark.parametrize("code", ["get(amount)", 'with open("cache", "w") as f: f.write("x")'])
def test_a_read_or_a_replaced_file_is_no_act(app, rerun, world, code):
    app.release(world + BILLING.replace("ACT", code)).invoke({}, CONFIG)
    app.edit("10}", "12}")
    rerun()
    assert questions(app) == ["for 12"]


@pytest.mark.parametrize("line", ["pass", "OUTBOX.append(text)"])
def test_after_an_approval_a_node_that_only_calls_a_model_has_not_acted(app, rerun, line):
    app.release(f"""
        from tests.repair.agents import Scripted
        model, OUTBOX = Scripted(), []
        class State(TypedDict):
            text: str
        def sum_up(state):
            text = model.invoke("Sum up.").text
            {line}
            return {{"text": text}}
        builder = chain(State, ("review", lambda state: {{"text": interrupt("Fine?")}}), sum_up)
    """).invoke({}, CONFIG)
    app.graph.invoke(YES, CONFIG)
    app.edit("Sum up.", "Be brief.")
    if line == "pass":
        assert rerun()["text"] == "9 0"
    else:
        with pytest.raises(SideEffectError, match="after a person's approval"):
            rerun()


def test_a_declaration_overrules_what_was_seen(app, rerun, world, server):
    app.release(world + BILLING.replace("ACT", "post(amount)")).invoke({}, CONFIG)
    app.edit("10}", "12}", "def charge", "@declare(side_effects=False)\ndef charge")
    rerun()
    assert server.requests == ["POST /10", "POST /12"]


def test_an_act_is_not_orphaned(app, rerun, world):
    app.release(world + BILLING.replace("ACT", "post(amount)")).invoke({}, CONFIG)
    app.edit("price, charge, review", "price, review", 'state["receipt"]', "1")
    with pytest.raises(SideEffectError, match="charge sent POST"):
        rerun()


def test_an_act_in_a_task_is_not_repeated(app, rerun, world, server):
    app.release(f"""{world}
@task
def charge(amount):
    post(amount)
def build(saver):
    @entrypoint(checkpointer=saver)
    def flow(amount):
        charge(amount + 1).result()
        return interrupt("Ship?")
    return flow
""").invoke(9, CONFIG)
    app.edit("Ship?", "Send it?")
    rerun()
    app.edit("+ 1", "+ 3")
    with pytest.raises(SideEffectError, match="flow/charge sent POST"):
        rerun()
    assert (server.requests, questions(app)) == (["POST /10"], ["Send it?"])


def test_an_act_of_a_task_that_still_waits_is_not_repeated(app, rerun, world, server):
    code = 'post(amount)\n    interrupt("Sure?")'
    app.release(world + BILLING.replace("ACT", code)).invoke({}, CONFIG)
    app.edit("10}", "12}")
    with pytest.raises(SideEffectError, match="charge sent POST"):
        rerun()
    assert server.requests == ["POST /10"]


def test_an_act_of_a_task_that_then_failed_is_not_orphaned(app, rerun, world, server):
    app.release(world + BILLING.replace("ACT", 'post(amount)\n    crash_once("charge")'))
    app.will_crash("charge")
    with pytest.raises(Crash):
        app.graph.invoke({}, CONFIG)
    app.edit("10}", "12}")
    with pytest.raises(SideEffectError, match="charge sent POST"):
        rerun()
    assert server.requests == ["POST /10"]


@pytest.mark.parametrize("pay", ["post", "ran"], ids=["seen", "unseen"])
def test_a_payment_inside_a_log_line_is_not_repeated_without_its_question(app, rerun, world, pay):
    app.release(f"""{world}
import logging
log = logging.getLogger("billing")
class State(TypedDict):
    amount: int
def pay(state):
    if interrupt("Pay?"):
        log.info("receipt %s", {pay}(state["amount"]))
builder = chain(State, pay)
""").invoke({"amount": 5}, CONFIG)
    app.graph.invoke(YES, CONFIG)
    app.edit('interrupt("Pay?")', 'state["amount"] < 10 or interrupt("Pay?")')
    with pytest.raises(SideEffectError, match="pay"):
        rerun()
    assert app.calls() == []


TOOLS = '''
import uuid
from langchain_core.tools import tool
from langgraph.prebuilt import ToolNode
@tool
def refund(amount: int) -> str:
    """Refunds."""
    post(f"refund/{amount}")
    return "refunded"
@tool
def notify(amount: int) -> str:
    """Tells the customer."""
    post(f"notify/{amount}")
    return "told"
@tool
def confirm(amount: int) -> str:
    """Asks."""
    return interrupt(f"Right, {amount}?")
CALLS = {"refund": 5, "notify": 5}
def model(state):
    calls = [{"name": n, "args": {"amount": a}, "id": uuid.uuid4().hex} for n, a in CALLS.items()]
    return {"messages": [AIMessage("Working.", tool_calls=calls)]}
by_name = {one.name: one for one in (refund, notify, confirm)}
def by_hand(state):
    calls = state["messages"][-1].tool_calls
    results = [(call["id"], by_name[call["name"]].invoke(call["args"])) for call in calls]
    return {"messages": [ToolMessage(text, tool_call_id=id_) for id_, text in results]}
def review(state):
    interrupt([message.content for message in state["messages"][1:]])
builder = chain(MessagesState, model, ("tools", RUNNER), review)
'''
RUNNERS = {"ToolNode": "ToolNode([refund, notify, confirm])", "by hand": "by_hand"}
BOTH = ["POST /notify/5", "POST /refund/5"]


@pytest.fixture(params=RUNNERS)
def tools(request, world):
    return world + TOOLS.replace("RUNNER", RUNNERS[request.param])


def test_the_same_tool_calls_are_answered_from_the_trace(app, rerun, tools, server):
    app.release(tools).invoke({"messages": ["go"]}, CONFIG)
    for before, after in (("Working.", "On it."), ("On it.", "Nearly.")):
        app.edit(before, after)
        _, call, *results = rerun()["messages"]
        assert [one.tool_call_id for one in results] == [one["id"] for one in call.tool_calls]
        assert questions(app) == [[after, "refunded", "told"]]
    assert sorted(server.requests) == BOTH


def test_tools_are_allowed_one_by_one(app, rerun, tools, server):
    app.release(tools).invoke({"messages": ["go"]}, CONFIG)
    app.edit('"notify": 5', '"notify": 6')
    with pytest.raises(SideEffectError) as refusal:
        rerun(allow=["tools/refund"])
    assert (refusal.value.nodes, sorted(server.requests)) == (("tools/notify",), BOTH)
    with pytest.raises(UsageError, match="tools/notify"):
        rerun(allow=["tools/notfy"])
    rerun(allow=["tools/notify"])
    assert server.requests[2:] == ["POST /notify/6"]


def test_a_changed_tool_runs_again_and_its_sibling_does_not(app, rerun, tools, server):
    app.release(tools).invoke({"messages": ["go"]}, CONFIG)
    app.edit('"told"', '"informed"')
    with pytest.raises(SideEffectError) as refusal:
        rerun()
    assert refusal.value.nodes == ("tools/notify",)
    rerun(allow=["tools/notify"])
    assert server.requests[2:] == ["POST /notify/5"]
    assert questions(app) == [["Working.", "refunded", "informed"]]


def test_a_tool_that_is_declared_harmless_runs_again(app, rerun, tools, server):
    app.release(tools).invoke({"messages": ["go"]}, CONFIG)
    harmless = "@declare(side_effects=False)\n@tool\ndef notify"
    app.edit('"notify": 5', '"notify": 6', "@tool\ndef notify", harmless)
    rerun()
    assert server.requests[2:] == ["POST /notify/6"]


def test_a_declaration_overrules_a_tools_read_only_hint(app, rerun, tools, server):
    hinted = 'notify.metadata = {"readOnlyHint": True}\nCALLS ='
    source = tools.replace("CALLS =", hinted).replace('"refund": 5, ', "")
    app.release(source).invoke({"messages": ["go"]}, CONFIG)
    app.edit('"notify": 5', '"notify": 6')
    rerun()
    declared = "@declare(side_effects=True)\n@tool\ndef notify"
    app.edit('"notify": 6', '"notify": 7', "@tool\ndef notify", declared)
    with pytest.raises(SideEffectError, match="tools/notify is declared"):
        rerun()
    assert server.requests == ["POST /notify/5", "POST /notify/6"]


def test_a_call_that_the_model_no_longer_makes_is_not_orphaned(app, rerun, tools):
    app.release(tools).invoke({"messages": ["go"]}, CONFIG)
    app.edit('"refund": 5, ', "")
    with pytest.raises(SideEffectError, match="tools/refund"):
        rerun()


def test_a_tool_that_has_acted_beside_one_that_asks(app, rerun, world, server):
    tools = world + TOOLS.replace("RUNNER", RUNNERS["ToolNode"])
    app.release(tools.replace('"notify": 5', '"confirm": 5')).invoke({"messages": ["go"]}, CONFIG)
    app.edit('"confirm": 5', '"confirm": 6')
    rerun()
    assert questions(app) == ["Right, 6?"]
    app.edit('"refund": 5', '"refund": 6')
    with pytest.raises(SideEffectError, match="tools/refund"):
        rerun()
    assert server.requests == ["POST /refund/5"]


def test_a_node_that_catches_the_refusal_does_not_go_on(app, rerun, world, server):
    source = world + TOOLS.replace("RUNNER", "careless").replace(
        "def review",
        "def careless(state):\n    try:\n        return by_hand(state)\n"
        "    except BaseException:\n        post('fallback')\ndef review",
    )
    app.release(source).invoke({"messages": ["go"]}, CONFIG)
    app.edit('"refund": 5', '"refund": 6')
    with pytest.raises(SideEffectError, match="tools/refund"):
        rerun()
    assert sorted(server.requests) == BOTH


@pytest.mark.parametrize("record", [False, True])
def test_a_reply_that_the_result_does_not_hold_is_served_only_if_recorded(
    tmp_path, world, server, record
):
    source = world + TOOLS.replace("RUNNER", "by_hand").replace("(text, ", "(text.upper(), ")
    with ValidatedSaver(record=record) as saver:
        app = App(tmp_path, saver)
        app.release(source).invoke({"messages": ["go"]}, CONFIG)
        graph = app.edit("upper", "title")
        if record:
            assert saver.rerun(graph, CONFIG)["messages"][-1].text == "Told"
        else:
            with pytest.raises(SideEffectError, match="record=True"):
                saver.rerun(graph, CONFIG)
    assert sorted(server.requests) == BOTH
