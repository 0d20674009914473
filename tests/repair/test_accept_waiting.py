"""Accepting a thread that waits for a person, when the question or its tool has changed."""

import pytest

from langgraph_validated_saver import (
    Migration,
    RepairError,
    StaleAnswerError,
    StaleCheckpointError,
    ValidatedSaver,
)
from tests.support.releases import CONFIG, App

AGENT = """
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatResult

class Clerk(BaseChatModel):
    _llm_type = "clerk"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *arguments, **options):
        reply = AIMessage(messages[-1].text)
        if messages[-1].type == "human":
            call = {"name": messages[-1].text, "args": {"amount": 5}, "id": "c1"}
            reply = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])

def refund(amount: int) -> str:
    "Pays back."
    ran(amount)
    return "paid"

def cancel(amount: int) -> str:
    "Cancels."
    if interrupt("Cancel?"):
        ran(-amount)
    return "cancelled"

def build(saver):
    review = HumanInTheLoopMiddleware(interrupt_on={"refund": True, "other": True})
    return create_agent(Clerk(), [refund, cancel], middleware=[review], checkpointer=saver)
"""
APPROVE = {"decisions": [{"type": "approve"}]}
WAITING_TOOLS = [("refund", APPROVE, 5), ("cancel", True, -5)]
REVIEW = "HumanInTheLoopMiddleware.after_model"


def waiting_for(app, tool):
    app.release(AGENT).invoke({"messages": [tool]}, CONFIG)
    (question,) = app.saver.questions("t")
    return question


def test_a_rejection_stands_although_the_tool_no_longer_needs_review(app):
    waiting_for(app, "refund")
    app.edit('"refund": True, ', "")

    with pytest.raises(RepairError, match="refund, which would now run without review"):
        app.saver.accept(app.graph, CONFIG, reason="no more reviews")
    app.saver.accept_change(app.graph, REVIEW, reason="no more reviews")
    with pytest.raises(StaleAnswerError):
        app.answer("t", {"decisions": [{"type": "reject"}]})

    assert app.calls() == []


@pytest.mark.parametrize(("tool", "answer", "effect"), WAITING_TOOLS)
def test_a_waiting_call_follows_its_renamed_tool(app, tool, answer, effect):
    question = waiting_for(app, tool)
    app.edit(tool, "settle")

    with pytest.raises(RepairError, match=f"tools/{tool}\n.* is waiting to run"):
        app.saver.accept(app.graph, CONFIG, reason="renamed")
    app.saver.accept(app.graph, CONFIG, reason="renamed", renames={f"tools/{tool}": "tools/settle"})
    messages = app.answer("t", {question.id: answer})["messages"]

    assert app.calls() == [effect]
    assert messages[1].tool_calls[0]["name"] == messages[2].name == "settle"


@pytest.mark.parametrize(("tool", "answer", "effect"), WAITING_TOOLS)
def test_an_accepted_change_needs_a_migration_for_a_renamed_tool(
    app, database, tmp_path, tool, answer, effect
):
    waiting_for(app, tool)
    app.edit(tool, "settle")
    app.saver.accept_change(app.graph, ["model", "tools", REVIEW], reason="renamed")
    with pytest.raises(StaleCheckpointError, match="is waiting to run"):
        app.answer("t", answer)

    migration = Migration("settle", renames={f"tools/{tool}": "settle"})
    with ValidatedSaver(database, migrations=[migration]) as saver:
        migrated = App(tmp_path, saver)
        assert saver.check_all(migrated.release(app.source)).passed
        migrated.answer("t", answer)
        assert migrated.calls() == [effect]


ASKER = """
    def review(state):
        if interrupt("Pay 10?"):
            ran("paid")

    builder = chain(MessagesState, review)
"""


@pytest.mark.parametrize("new", ['interrupt("Pay 9000?")', "True"])
def test_accept_refuses_a_question_that_is_sure_to_change(app, new):
    app.release(ASKER).invoke({"messages": []}, CONFIG)
    app.edit('interrupt("Pay 10?")', new)
    with pytest.raises(RepairError, match="its question: is open, but"):
        app.saver.accept(app.graph, CONFIG, reason="harmless")
    assert app.saver.events("t") == []
