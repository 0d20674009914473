"""Repairs of real agents: create_agent, deepagents, a supervisor, a swarm and MCP tools."""

import asyncio
import sys

import pytest
from langgraph.types import Command

from langgraph_validated_saver import RepairError, SideEffectError, ValidatedSaver, declare
from tests.support.releases import CONFIG, App

pytestmark = pytest.mark.slow
APPROVE = Command(resume={"decisions": [{"type": "approve"}]})
ORDER = {"order": 7}
TOOLS = '''
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelCallLimitMiddleware
from langchain_core.tools import tool
from tests.repair.agents import Scripted
ORDER = {"order": 7}
@tool
def reserve(order: int) -> str:
    """Reserves stock."""
    post(f"reserve/{order}")
    return "reserved"
@tool
def refund(order: int) -> str:
    """Refunds."""
    post(f"refund/{order}")
    return "refunded"
review = HumanInTheLoopMiddleware({"refund": True})
'''
RESERVED, REFUNDED = "POST /reserve/7", "POST /refund/7"


@pytest.fixture
def app(tmp_path):
    with ValidatedSaver(tmp_path / "runs.db") as saver:
        yield App(tmp_path, saver)
        assert saver.verify() == []


def waits_for(app):
    return [one.value["action_requests"][0]["name"] for one in app.saver.questions("t")]


AGENT = """
def build(saver):
    options = {"system_prompt": "Help.", "middleware": [review], "checkpointer": saver}
    return create_agent(Scripted(), [reserve, refund], **options)
"""
DEPLOYS = {
    "a prompt": ("Help.", "Be of help."),
    "a limit": ("[review]", "[ModelCallLimitMiddleware(run_limit=9), review]", "Help.", "Do."),
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("deploy", DEPLOYS)
def test_an_agent_that_makes_the_same_call_is_answered(app, rerun, world, server, deploy, streamed):
    graph = app.release(world + TOOLS + AGENT)
    mode = "messages" if streamed else "values"
    list(graph.stream({"messages": ["reserve refund"]}, CONFIG, stream_mode=mode))
    app.edit(*DEPLOYS[deploy])
    plan = app.saver.plan(app.graph, CONFIG)
    assert "may reuse tools/reserve" in str(plan) and "allow=" not in str(plan)
    assert plan.blocked == ()
    rerun()
    assert (waits_for(app), server.requests) == (["refund"], [RESERVED])
    app.graph.invoke(APPROVE, CONFIG)
    assert server.requests == [RESERVED, REFUNDED]


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_a_decision_that_was_carried_out_stands_for_the_same_call(
    app, rerun, world, server, decision
):
    app.release(world + TOOLS + AGENT).invoke({"messages": ["refund reserve"]}, CONFIG)
    app.graph.invoke(Command(resume={"decisions": [{"type": decision}]}), CONFIG)
    sent = list(server.requests)
    for before, after in (("Help.", "Be of help."), ("Be of help.", "Assist.")):
        app.edit(before, after)
        messages = rerun()["messages"]
        assert (messages[1].text, waits_for(app), server.requests) == (f"{len(after)} 0", [], sent)
        assert (messages[2].text == "refunded") == (decision == "approve")


def test_a_decision_does_not_stand_for_a_call_that_is_described_otherwise(app, rerun, world):
    shown = (
        '{"allowed_decisions": ["approve"], "description": lambda _, s, r: s["messages"][-1].text}'
    )
    app.release((world + TOOLS + AGENT).replace("True", shown))
    app.graph.invoke({"messages": ["refund"]}, CONFIG)
    app.graph.invoke(APPROVE, CONFIG)
    app.edit("Help.", "Be of help.")
    with pytest.raises(RepairError, match="describe otherwise"):
        rerun()
    rerun(allow=["HumanInTheLoopMiddleware.after_model", "tools/refund"])
    assert waits_for(app) == ["refund"]


def test_a_tool_that_asked_and_then_acted_is_reused_for_the_same_call(app, rerun, world, server):
    source = (world + TOOLS + AGENT).replace("[review]", "[]")
    app.release(source.replace('post(f"refund', 'interrupt(order)\n    post(f"refund'))
    app.graph.invoke({"messages": ["refund"]}, CONFIG)
    app.graph.invoke(APPROVE, CONFIG)
    app.edit("Help.", "Be of help.")
    assert ("__interrupt__" in rerun(), server.requests) == (False, [REFUNDED])


def test_a_breakpoint_that_was_passed_for_the_same_call_is_passed_again(app, rerun, world, server):
    options = '"middleware": [review]', '"interrupt_before": ["tools"]'
    graph = app.release((world + TOOLS + AGENT).replace(*options))
    graph.invoke({"messages": ["reserve refund"]}, CONFIG)
    graph.invoke(None, CONFIG)
    app.edit("Help.", "Be of help.")
    assert (len(rerun()["messages"]), app.state().next) == (4, ("tools",))
    assert server.requests == [RESERVED]


def test_a_tool_is_declared_by_its_path(tmp_path, world, server):
    with ValidatedSaver(nodes={"tools/reserve": declare(side_effects=False)}) as saver:
        app = App(tmp_path, saver)
        app.release(world + TOOLS + AGENT).invoke({"messages": ["reserve refund"]}, CONFIG)
        saver.rerun(app.edit('"reserved"', '"held"'), CONFIG)
        assert (waits_for(app), server.requests) == (["refund"], [RESERVED, RESERVED])


DEEP = """
from deepagents import create_deep_agent
def subagent(name, prompt, tool, **more):
    model = Scripted(script=[(tool.name, ORDER)], label=name)
    more |= {"system_prompt": prompt, "model": model, "tools": [tool]}
    return {"name": name, "description": name, **more}
def build(saver):
    script = [
        ("task", {"description": "7", "subagent_type": "stock"}),
        ("write_file", {"file_path": "/notes.md", "content": "Order 7."}),
        ("task", {"description": "7", "subagent_type": "billing"}),
    ]
    return create_deep_agent(
        model=Scripted(script=script, label="main"),
        system_prompt="Lead.",
        subagents=[
            subagent("stock", "Keep stock.", reserve),
            subagent("billing", "Bill.", refund, interrupt_on={"refund": True}),
            subagent("legal", "Advise.", reserve),
        ],
        checkpointer=saver,
    )
"""


@pytest.mark.parametrize(
    ("edit", "models"),
    [
        # A file that is written again has another time, which the agents after it can read.
        (("Bill.", "Bill fairly."), {"billing"}),
        (("Keep stock.", "Mind the stock."), {"stock", "main", "billing"}),
        (("Lead.", "Lead well."), {"main", "billing"}),
        (("Advise.", "Advise well."), set()),
        (('"legal"', '"advice"'), {"main", "billing"}),
    ],
    ids=["waiting subagent", "finished subagent", "main agent", "unused one", "renamed"],
)
def test_a_deep_agent_redoes_only_the_agent_that_changed(app, world, server, edit, models):
    app.release(world + TOOLS + DEEP).invoke({"messages": ["Go"]}, CONFIG)
    app.saver.rerun(app.edit(*edit), CONFIG)
    assert (set(app.calls()), waits_for(app), server.requests) == (models, ["refund"], [RESERVED])
    assert "/notes.md" in app.graph.invoke(APPROVE, CONFIG)["files"]
    assert server.requests == [RESERVED, REFUNDED]


def test_a_subagents_tool_is_allowed_by_its_path(app, world, server):
    def rerun(**options):
        asyncio.run(app.saver.arerun(app.graph, CONFIG, **options))

    app.release(world + TOOLS + DEEP).invoke({"messages": ["Go"]}, CONFIG)
    app.edit('"reserved"', '"held"')
    with pytest.raises(SideEffectError) as refusal:
        rerun()
    assert refusal.value.nodes == ("tools/stock/tools/reserve",)
    with pytest.raises(SideEffectError):
        rerun(allow=["tools/billing"])
    rerun(allow=["tools/stock"])
    assert (waits_for(app), server.requests) == (["refund"], [RESERVED, RESERVED])


@pytest.mark.parametrize("path", ["tools/stock", "tools/stock/tools/reserve", "tools/billing"])
def test_a_subagent_or_its_tool_is_declared_by_its_path(tmp_path, world, server, path):
    with ValidatedSaver(nodes={path: declare(side_effects=False)}) as saver:
        app = App(tmp_path, saver)
        app.release(world + TOOLS + DEEP).invoke({"messages": ["Go"]}, CONFIG)
        graph = app.edit('"reserved"', '"held"')
        if "stock" in path:
            saver.rerun(graph, CONFIG)
            assert server.requests == [RESERVED, RESERVED]
        else:
            with pytest.raises(SideEffectError, match="tools/stock/tools/reserve"):
                saver.rerun(graph, CONFIG)


TEAMS = {
    "supervisor": """
from langgraph_supervisor import create_supervisor
def worker(name, prompt, tool, **more):
    model = Scripted(script=[(tool.name, ORDER)], label=name)
    return create_agent(model, [tool], system_prompt=prompt, name=name, **more)
def build(saver):
    workers = [
        worker("stock", "Keep stock.", reserve),
        worker("billing", "Bill.", refund, middleware=[review]),
    ]
    model = Scripted(script=[("to_stock", {}), ("to_billing", {})], label="main")
    return create_supervisor(workers, model=model, prompt="Lead.").compile(checkpointer=saver)
""",
    "swarm": """
from langgraph_swarm import create_handoff_tool, create_swarm
def member(name, prompt, tools, **more):
    script = [(one.name, {} if "transfer" in one.name else ORDER) for one in tools]
    model = Scripted(script=script, label=name)
    return create_agent(model, tools, system_prompt=prompt, name=name, **more)
def build(saver):
    members = [
        member("main", "Lead.", [create_handoff_tool(agent_name="stock")]),
        member("stock", "Keep stock.", [reserve, create_handoff_tool(agent_name="billing")]),
        member("billing", "Bill.", [refund], middleware=[review]),
    ]
    return create_swarm(members, default_active_agent="main").compile(checkpointer=saver)
""",
}


@pytest.mark.filterwarnings("ignore:create_react_agent")
@pytest.mark.parametrize("prompt", ["Lead.", "Keep stock.", "Bill."])
@pytest.mark.parametrize("team", TEAMS)
def test_a_handoff_is_no_side_effect(app, world, server, team, prompt):
    app.release(world + TOOLS + TEAMS[team]).invoke({"messages": ["Go"]}, CONFIG)
    for before in (prompt, f"{prompt}!"):
        app.edit(before, f"{before}!")
        assert app.saver.check(app.graph, CONFIG).stale
        app.saver.rerun(app.graph, CONFIG)
        assert (waits_for(app), server.requests) == (["refund"], [RESERVED])
    assert "__interrupt__" not in app.graph.invoke(APPROVE, CONFIG)
    assert server.requests == [RESERVED, REFUNDED]


MCP_SERVER = '''
import sys
from mcp.server.fastmcp import FastMCP
from mcp.types import ToolAnnotations

server = FastMCP("shop", log_level="ERROR")

def note(line):
    with open(sys.argv[1], "a") as file:
        file.write(line + "\\n")
    return line

@server.tool(annotations=ToolAnnotations(readOnlyHint=True))
def look_up(order: int) -> str:
    """Looks an order up."""
    return note(f"look_up {order}")

@server.tool()
def hold(order: int) -> str:
    """Holds an order."""
    return note(f"hold {order}")

server.run()
'''
MCP_AGENT = """
from langchain_mcp_adapters.client import MultiServerMCPClient
script = [("look_up", {"order": 1}), ("hold", {"order": 2}), ("refund", ORDER)]
def build(saver):
    tools = [*asyncio.run(MultiServerMCPClient({"shop": SHOP}).get_tools()), refund]
    return create_agent(Scripted(script=script), tools, middleware=[review], checkpointer=saver)
"""


def test_an_mcp_tool_acts_unless_it_is_read_only(app, world, tmp_path):
    (tmp_path / "shop.py").write_text(MCP_SERVER)
    log = tmp_path / "calls.log"
    arguments = [str(tmp_path / "shop.py"), str(log)]
    shop = {"transport": "stdio", "command": sys.executable, "args": arguments}
    app.release(f"{world}{TOOLS}SHOP = {shop!r}{MCP_AGENT}")
    asyncio.run(app.graph.ainvoke({"messages": ["Go"]}, CONFIG))

    asyncio.run(app.saver.arerun(app.edit('"order": 1', '"order": 3'), CONFIG))
    assert waits_for(app) == ["refund"]
    with pytest.raises(SideEffectError, match="tools/hold"):
        asyncio.run(app.saver.arerun(app.edit('"order": 2', '"order": 4'), CONFIG))
    assert log.read_text().splitlines() == ["look_up 1", "hold 2", "look_up 3"]
