"""What 0.1.0 could not see is no change, so an upgrade makes no unedited app's threads stale."""

import pytest

from langgraph_validated_saver import ValidatedSaver
from tests.capture.programs import CONFIG
from tests.support.first_release import run_first_release

APP = '''
import jinja2
from deepagents import create_deep_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import BaseModel, v1

class Scripted(BaseChatModel):
    calls: list = []
    _llm_type = property(lambda self: "scripted")

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        done = sum(message.type == "tool" for message in messages)
        calls = [{"name": n, "args": a, "id": str(done)} for n, a in self.calls[done : done + 1]]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])

class Config(BaseModel):
    tone: str = "calm"

class Receipt(v1.BaseModel):
    text: str = v1.Field("", description="What was done.")

NOTE, RATES = jinja2.Template("Be {{ it.tone }} {{ 2 }}."), list(range(60_000))

def look_up(order: int):
    """Find an order."""
    return {"note": NOTE.render(it=Config()), "config": Config(), "n": [len(RATES), Receipt().text]}

def refund(order: int):
    """Pay back."""

def build(saver):
    def subagent(name, tool, **more):
        model = Scripted(calls=[(tool.__name__, {"order": 7})])
        prompt = f"Do the {name} well."
        return dict(name=name, description=name, system_prompt=prompt, model=model, **more)

    subagents = [
        subagent("research", look_up, tools=[look_up]),
        subagent("billing", refund, tools=[refund], interrupt_on={"refund": True}),
    ]
    calls = [("task", {"description": "7", "subagent_type": one["name"]}) for one in subagents]
    return create_deep_agent(Scripted(calls=calls), subagents=subagents, checkpointer=saver)
'''
PAUSE = f"""
import app
from langgraph_validated_saver import ValidatedSaver
agent = app.build(ValidatedSaver("runs.db"))
assert agent.invoke({{"messages": ["Hi"]}}, {CONFIG})["__interrupt__"]
"""


@pytest.mark.slow
def test_a_deep_agent_that_the_first_release_paused(load, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    run_first_release(PAUSE, cwd=tmp_path)

    with ValidatedSaver(tmp_path / "runs.db") as saver:
        assert saver.check(load(APP).build(saver), CONFIG).changes == ()
        assert saver.check(load(APP.replace("well", "fast")).build(saver), CONFIG).stale
