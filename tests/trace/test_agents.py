"""Traces of real agent frameworks: which tools count, which files, and which calls act."""

import asyncio
import sys

import pytest

from langgraph_validated_saver import ValidatedSaver
from tests.support.releases import CONFIG, App
from tests.trace.test_runs import rows_of, trace

HEAD = """
import pathlib
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool

HERE = pathlib.Path(__file__).parent

class Calling(BaseChatModel):
    '''Makes its calls one after the other, and then says that it is done.'''

    calls: list = []

    @property
    def _llm_type(self):
        return "calling"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **kwargs):
        made = sum(message.type == "tool" for message in messages)
        calls = [{"name": n, "args": a, "id": f"call{made}"} for n, a in self.calls[made:][:1]]
        for call in calls:  # So that the code does not name the file that the model asks for.
            call["args"] = {k: v.format(messages[-1].content) for k, v in call["args"].items()}
        return ChatResult(generations=[ChatGeneration(message=AIMessage("done", tool_calls=calls))])

@tool
def look_up() -> str:
    '''Look the order up.'''
    return "an order"

@tool
def refund() -> str:
    '''Refund the order.'''
    return "a refund"

def finish(state):
    pass
"""
HELLO = {"messages": [("user", "hello")]}


@pytest.fixture
def app(tmp_path):
    with ValidatedSaver() as saver:
        yield App(tmp_path, saver)


def pause_after(app, source, is_async=False):
    """Run the source's `agent` as a node, and pause after it."""
    wrapper = '\nbuilder = chain(MessagesState, ("agent", agent), finish)'
    graph = app.release(HEAD + source + wrapper, interrupt_before=["finish"])
    asyncio.run(graph.ainvoke(HELLO, CONFIG)) if is_async else graph.invoke(HELLO, CONFIG)
    assert not app.changed("t")


DEEP = """
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
agent = create_deep_agent(
    Calling(calls=[("read_file", {"file_path": "/{}.md"})]),
    backend=FilesystemBackend(HERE / "home", virtual_mode=True),
    memory=["/AGENTS.md"],
    skills=["/skills/"],
)
"""
FILES = {
    "AGENTS.md": "Be polite.",
    "skills/refunds/SKILL.md": "---\nname: refunds\ndescription: Be polite.\n---\nSteps.",
    "hello.md": "Be polite.",
}


@pytest.mark.slow
@pytest.mark.parametrize("is_async", [False, True])
def test_a_deep_agents_memory_and_skills_count_and_its_documents_do_not(app, tmp_path, is_async):
    for name, text in FILES.items():
        (tmp_path / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "home" / name).write_text(text)
    pause_after(app, DEEP, is_async)
    assert not trace(app.saver, "agent/tools").acts
    for name, text in FILES.items():
        (tmp_path / "home" / name).write_text(text.replace("polite", "stern"))
        diffs = [change.after for change in app.saver.check(app.graph, CONFIG).changes]
        assert ["stern" in after for after in diffs] == ([] if name == "hello.md" else [True])
        (tmp_path / "home" / name).write_text(text)


TOOL_RUNNERS = {
    "create_agent": """
from langchain.agents import create_agent
agent = create_agent(Calling(calls=[("look_up", {})]), [look_up, refund])
""",
    "hand-written loop": """
TOOLS = {one.name: one for one in [look_up, refund]}
model = Calling(calls=[("look_up", {})]).bind_tools(list(TOOLS.values()))
def agent(state):
    reply = model.invoke(state["messages"])
    return {"messages": [reply, *(TOOLS[call["name"]].invoke(call) for call in reply.tool_calls)]}
""",
}


@pytest.mark.parametrize("source", TOOL_RUNNERS.values(), ids=TOOL_RUNNERS)
def test_only_a_tool_that_was_called_counts(app, source):
    pause_after(app, source)
    app.edit("a refund", "no refund")
    assert app.changed("t") == ()
    app.edit("an order", "no order")
    assert [path.rpartition("/")[2] for path in app.changed("t")] == ["look_up"]


SUBAGENTS = """
from deepagents import create_deep_agent
subagents = [
    {"name": name, "description": name, "system_prompt": prompt, "model": Calling(), "tools": []}
    for name, prompt in [("writer", "Write well."), ("critic", "Find faults.")]
]
call = ("task", {"description": "Write.", "subagent_type": "writer"})
agent = create_deep_agent(Calling(calls=[call]), subagents=subagents)
"""


@pytest.mark.slow
def test_only_a_subagent_that_was_used_counts(app):
    pause_after(app, SUBAGENTS)
    app.edit("Find faults.", "Praise.")
    assert app.changed("t") == ()
    app.edit("Write well.", "Write fast.")
    assert "agent/tools/writer" in app.changed("t")


@pytest.mark.xfail(strict=True, reason="A subagent's own nodes are reported without its name.")
def test_every_change_in_a_subagent_is_reported_under_its_name(app):
    pause_after(app, SUBAGENTS)
    app.edit("Write well.", "Write fast.")
    assert app.changed("t") and all("writer" in path for path in app.changed("t"))


MCP_SERVER = """
from mcp.server.fastmcp import FastMCP
from mcp.types import ToolAnnotations
server = FastMCP("shop")
server.tool("price", annotations=ToolAnnotations(readOnlyHint=True))(lambda: "10")
server.tool("order")(lambda: "ordered")
server.run()
"""
MCP_AGENT = """
from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
shop = {"transport": "stdio", "command": PYTHON, "args": [str(HERE / "server.py")]}
tools = asyncio.run(MultiServerMCPClient({"shop": shop}).get_tools())
agent = create_agent(Calling(calls=[("price", {}), ("order", {})]), tools)
"""


@pytest.mark.slow
def test_an_mcp_tool_acts_unless_its_server_says_that_it_only_reads(app, tmp_path):
    (tmp_path / "server.py").write_text(MCP_SERVER)
    pause_after(app, MCP_AGENT.replace("PYTHON", repr(sys.executable)), is_async=True)
    results = [row for row in rows_of(app.saver) if row.node == "agent/tools"]
    assert [row.note.side_effects for row in results] == [False, True]
