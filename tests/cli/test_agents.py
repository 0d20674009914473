"""The commands on agents: their tools and subagents by name, and their async parts."""

import asyncio

import pytest

from tests.docs.pages import ROOT, blocks_of

AGENT = blocks_of(ROOT / "docs/agent-approvals.md")[0].text + "graph = agent\n"
APPROVE = '{"decisions": [{"type": "approve"}]}'
ASYNC_MIDDLEWARE = """
from langchain.agents.middleware import wrap_model_call

@wrap_model_call
async def passing(request, handler):
    return await handler(request)

saver = """
DEEP_AGENT = """
from deepagents import create_deep_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from langgraph_validated_saver import ValidatedSaver


class Scripted(BaseChatModel):
    calls: list = []

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        made = sum(message.type == "tool" for message in messages)
        due = [{"name": n, "args": a, "id": f"call-{made}"} for n, a in self.calls[made : made + 1]]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("ok", tool_calls=due))])


def refund(order: int) -> str:
    "Pay money back."
    return "refunded"


def subagent(name, prompt):
    return {"name": name, "description": name, "system_prompt": prompt, "model": Scripted()}


tasks = [("task", {"description": "7", "subagent_type": name}) for name in ORDER]
graph = create_deep_agent(
    model=Scripted(calls=[*tasks, ("refund", {"order": 7})]),
    tools=[refund],
    subagents=[subagent("researcher", "Research."), subagent("billing", "Refund up to 100.")],
    interrupt_on={"refund": True},
    checkpointer=ValidatedSaver("runs.db"),
)
"""


@pytest.mark.parametrize(
    "edit",
    [("def refund", "async def refund"), ("middleware=[", "middleware=[passing, ")],
    ids=["tool", "middleware"],
)
def test_an_agent_with_an_async_part_is_repaired_and_answered(project, edit):
    project.write("shop.py", AGENT.replace("saver = ", ASYNC_MIDDLEWARE).replace(*edit))
    asyncio.run(project.load().graph.ainvoke({"messages": ["It broke."]}, project.config("t")))
    project.edit("at most 80", "at most 5")

    project.run("rerun", "shop", "t", "--yes")
    (question,) = project.json("questions")
    project.run("answer", "shop", "t", question["id"], APPROVE, "--by", "desk")

    assert "Refunded 5 on order 7." in project.run("state", "t").stdout
    assert "by desk: approve" in project.run("show", "t").stdout


def test_a_tool_that_a_release_made_async_is_awaited(project):
    project.write("shop.py", AGENT)
    project.load().graph.invoke({"messages": ["It broke."]}, project.config("t"))
    project.edit("def refund", "async def refund")

    (question,) = project.json("questions")
    project.run("accept", "shop", "t", "--reason", "the same tool", "--yes")
    project.run("answer", "shop", "t", question["id"], APPROVE)

    assert "Refunded 80 on order 7." in project.run("state", "t").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "order",
    [
        ("researcher", "billing"),
        ("billing", "researcher"),
    ],
)
def test_show_names_each_subagent_and_marks_only_the_one_that_changed(project, order):
    project.write("shop.py", DEEP_AGENT.replace("ORDER", repr(order)))
    project.load().graph.invoke({"messages": ["Hi"]}, project.config("t"))
    project.edit("up to 100", "up to 20")

    rows = project.json("show", "t", "--graph", "shop")["timeline"]

    marks = {row["subagent"]: row["stale"] for row in rows if row["node"].endswith("/model")}
    assert marks == {"researcher": False, "billing": True}
    text = project.run("show", "t").stdout
    assert "calls billing" in text and "in researcher; wrote messages" in text


def test_a_plan_blocks_a_tool_that_has_acted_only_if_the_tool_changed(project):
    project.write("shop.py", AGENT.replace('{"refund": True}', "{}"))
    project.load().graph.invoke({"messages": ["It broke."]}, project.config("t"))
    project.edit("handle returns", "take returns")

    said = project.run("plan", "shop", "t").stdout
    assert "may reuse" in said and "--allow" not in said
    project.run("rerun", "shop", "t", "--yes")

    project.edit("Refunded", "Paid")
    assert "--allow tools/refund" in project.run("plan", "shop", "t", status=1).stdout


def test_an_answer_that_is_no_review_is_refused_with_the_right_shape(project):
    project.write("shop.py", AGENT)
    project.load().graph.invoke({"messages": ["It broke."]}, project.config("t"))
    (question,) = project.json("questions")

    for wrong in (
        "true",
        '{"type": "approve"}',
        '{"decisions": []}',
        '{"decisions": [{"type": "yes"}]}',
        '{"decisions": [{"type": "edit"}]}',
    ):
        said = project.run("answer", "shop", "t", question["id"], wrong, status=2).stderr
        assert '{"decisions": [...]}' in said and '{"type": "approve"}' in said

    assert project.json("answers", "t") == []
    project.run("answer", "shop", "t", question["id"], APPROVE)


def test_a_refused_answer_gives_the_commands_own_remedy(project):
    project.write("shop.py", AGENT)
    project.load().graph.invoke({"messages": ["It broke."]}, project.config("t"))
    (question,) = project.json("questions")

    said = project.run("answer", "shop", "t", "0" * 32, APPROVE, status=1).stderr
    assert "`validated-saver questions`" in said and "Command(" not in said

    project.run("answer", "shop", "t", question["id"], APPROVE)
    said = project.run("answer", "shop", "t", question["id"], APPROVE, status=1).stderr
    assert "`validated-saver show`" in said and "graph.invoke" not in said


def test_versions_are_named_only_where_they_differ(project):
    project.write("shop.py", AGENT.replace('"runs.db"', '"runs.db", version="v1"'))
    project.load().graph.invoke({"messages": ["It broke."]}, project.config("t"))
    project.edit("at most 80", "at most 5")
    shop = project.load()
    report = shop.saver.check(shop.graph, project.config("t"))
    assert report.stale and "this is version" not in str(report)

    project.edit('"v1"', '"v2"')
    shop = project.load()
    report = shop.saver.check(shop.graph, project.config("t"))
    assert "version v1; this is version v2" in str(report)


def test_a_command_with_no_database_suggests_a_graph(project):
    assert "--graph" in project.run("questions", db=False, status=2).stderr
