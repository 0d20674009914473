"""A tool and a named subagent have paths of their own, and count only where they were called."""

import opentelemetry.trace
import pytest
import wrapt
from langchain.agents.middleware import AgentMiddleware

from langgraph_validated_saver import declare
from langgraph_validated_saver.capture import Capturer
from langgraph_validated_saver.capture.values.walk import Walk
from langgraph_validated_saver.compare import compare
from tests.capture.programs import CONFIG, differences

TOOLS = '''
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph_validated_saver import declare

LIMIT, BANNER = 100, "old"
model = GenericFakeChatModel(messages=iter([]))

@tool
def refund(amount: int) -> str:
    """Pay back."""
    return f"{BANNER}: paid {min(amount, LIMIT)}"

def look_up(order: int) -> str:
    """Find an order."""
    return "found"
'''
AGENTS = {
    "create_agent": "from langchain.agents import create_agent\n"
    "build = lambda: create_agent(model, [refund, look_up])",
    "ToolNode": "from langgraph.prebuilt import ToolNode\n"
    "def build():\n"
    "    builder = StateGraph(MessagesState).add_node('tools', ToolNode([refund, look_up]))\n"
    "    return builder.add_edge(START, 'tools').compile()",
    "a loop of the user's": "BY_NAME = {one.name: one for one in (refund, tool(look_up))}\n"
    "def tools(state):\n"
    "    calls = state['messages'][-1].tool_calls\n"
    "    return {'messages': [BY_NAME[call['name']].invoke(call) for call in calls]}\n"
    "build = lambda: StateGraph(MessagesState).add_node(tools).add_edge(START, 'tools').compile()",
    "deep agent": "from deepagents import create_deep_agent\n"
    "billing = dict(name='billing', description='Bills.', system_prompt='Be exact.', tools=[])\n"
    "writer = dict(name='writer', description='Writes.', system_prompt='Be warm.', tools=[])\n"
    "build = lambda: create_deep_agent(model, [refund, look_up], subagents=[billing, writer])",
}


@pytest.fixture
def captured(load):
    def capture(agent, *edit, **settings):
        source = TOOLS + AGENTS[agent]
        for old, new in zip(edit[::2], edit[1::2], strict=True):
            assert old in source
            source = source.replace(old, new)
        return Capturer(**settings).graph(load(source).build())

    return capture


def changed_tools(before, after, *called, node="tools"):
    found = compare(before.nodes[node].body, after.nodes[node].body, (), frozenset(called))
    return {difference.tool for difference in found}


@pytest.mark.parametrize("agent", AGENTS)
def test_a_tools_body_counts_only_if_it_was_called(agent, captured):
    before, after = captured(agent), captured(agent, "100", "20")

    assert {"refund", "look_up"} <= set(before.nodes["tools"].tools)
    assert changed_tools(before, after, "look_up") == set()
    assert changed_tools(before, after, "look_up", "refund") == {"refund"}


@pytest.mark.parametrize("agent", ["create_agent", "deep agent"])
def test_a_description_counts_for_the_model_and_a_body_does_not(agent, captured):
    before = captured(agent)

    assert changed_tools(before, captured(agent, "Pay back", "Pay"), node="model") == {""}
    assert changed_tools(before, captured(agent, "100", "20"), node="model") == set()


@pytest.mark.parametrize("agent", ["create_agent", "a loop of the user's"])
@pytest.mark.parametrize("decorators", ["@declare({})\n@tool", "@tool\n@declare({})"])
@pytest.mark.parametrize("what", ["version=@@", "config=lambda: {'rates': @@}"])
def test_what_is_declared_on_a_tool_counts_for_that_tool(what, decorators, agent, captured):
    before, after = (
        captured(agent, "@tool", decorators.format(what.replace("@@", number))) for number in "12"
    )

    assert changed_tools(before, after, "look_up") == set()
    assert changed_tools(before, after, "refund") == {"refund"}


@pytest.mark.parametrize("declaration", [declare(auto=False), declare(ignore=["BANNER"])])
def test_a_tool_is_declared_by_its_path(declaration, captured):
    nodes = {"tools/refund": declaration}
    before = captured("create_agent", nodes=nodes)
    after = captured("create_agent", '"old"', '"new"', nodes=nodes)

    assert changed_tools(before, after, "refund") == set()
    assert before.nodes["tools"].tools["refund"].declaration == declaration


def test_a_subagent_counts_only_if_it_was_used(captured):
    before, after = captured("deep agent"), captured("deep agent", "Be exact", "Be quick")

    assert changed_tools(before, after, node="model") == set()
    assert changed_tools(before, after, "task", "writer") == set()
    assert changed_tools(before, after, "task", "billing") == {"billing"}


def test_a_subagent_is_declared_by_its_name(captured):
    found = captured("deep agent", nodes={"tools/billing": declare(version=2)})

    versions = {
        level.named_prefix: found.nodes[f"{prefix}model"].declaration.version
        for prefix, level in found.levels.items()
    }

    assert versions == {"": None, "tools/billing/": 2} | dict.fromkeys(
        ["tools/general-purpose/", "tools/writer/"]
    )


def test_a_middlewares_prompt_counts_under_whatever_name_it_is_kept(captured):
    def with_prompt(prompt):
        middleware = f"middleware=[FilesystemMiddleware(system_prompt={prompt!r})]"
        imports = "from deepagents import FilesystemMiddleware\nbuild ="
        return captured("create_agent", "build =", imports, "up])", f"up], {middleware})")

    assert changed_tools(with_prompt("Be tidy."), with_prompt("Be bold."), node="model")


@pytest.mark.parametrize("agent", ["create_agent", "deep agent"])
def test_an_agent_that_is_built_for_each_request_is_walked_only_twice(agent, load, mocker):
    program, capturer = load(TOOLS + AGENTS[agent]), Capturer()
    first, _ = (capturer.graph(program.build()) for _ in range(2))
    walks = mocker.spy(Walk, "settle")
    graph = program.build()

    found = capturer.graph(graph)

    assert {p: n.body for p, n in found.nodes.items()} == {
        p: n.body for p, n in first.nodes.items()
    }
    assert not [call for call in walks.call_args_list if call.args[0].root.item.members]
    for prefix, level in found.levels.items():
        assert level.graph is not first.levels[prefix].graph


@pytest.mark.parametrize(
    "edit",
    [
        lambda program: program.billing.update(system_prompt="Be quick."),
        lambda program: program.billing.update(interrupt_on={"ls": True}),
        lambda program: setattr(program.look_up, "__doc__", "Find it."),
        lambda program: program.look_up.__annotations__.update(order=str),
        lambda program: setattr(program.refund, "return_direct", True),
        lambda program: setattr(program, "LIMIT", 20),
    ],
)
@pytest.mark.slow
def test_a_request_whose_agent_differs_is_not_taken_for_the_others(edit, load):
    program, capturer = load(TOOLS + AGENTS["deep agent"]), Capturer()
    before = [capturer.graph(program.build()) for _ in range(3)][-1]
    edit(program)
    graph = program.build()

    def bodies(found):
        return {path: node.body for path, node in found.nodes.items()}

    assert bodies(capturer.graph(graph)) == bodies(Capturer().graph(graph)) != bodies(before)


TRACED = """
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage

class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self

def build(saver):
    call = {"name": "refund", "args": {"amount": 5}, "id": "1"}
    model = Scripted(messages=itertools.cycle([AIMessage("", tool_calls=[call])]))
    review = HumanInTheLoopMiddleware({"refund": True})
    return create_agent(model, [refund], middleware=[review], checkpointer=saver)
"""


@pytest.mark.parametrize("traced_first", [False, True])
def test_a_tracer_that_wraps_every_hook_is_no_change(traced_first, load, saver):
    """OpenTelemetry's instrumentation does this, and the agent gains a node for each hook."""
    program = load(f"import itertools\n{TOOLS}{TRACED}")

    def pass_on(wrapped, instance, arguments, keywords):
        return wrapped(*arguments, **keywords)

    def build(is_traced):
        with pytest.MonkeyPatch.context() as patch:
            for hook in ("before_agent", "before_model", "after_agent") if is_traced else ():
                wrapper = wrapt.FunctionWrapper(vars(AgentMiddleware)[hook], librarys(pass_on))
                patch.setattr(AgentMiddleware, hook, wrapper)
            return program.build(saver)

    before, after = build(traced_first), build(not traced_first)
    before.invoke({"messages": ["Hi"]}, CONFIG)

    assert len(before.nodes) != len(after.nodes)
    assert not saver.check(after, CONFIG).stale


def librarys(function):
    function.__module__ = opentelemetry.trace.__name__
    return function


def test_a_wrapt_decorator_of_the_users_counts_with_what_it_wraps(load):
    source = (
        "import wrapt\n@wrapt.decorator\n"
        "def doubled(wrapped, instance, args, kwargs): return wrapped() * 2\n"
        "@doubled\ndef price(): return 7\nnode = lambda state: {'out': price()}"
    )
    before = load(source).node

    assert not differences(before, load(source).node)
    assert differences(before, load(source.replace("* 2", "* 3")).node)
    assert differences(before, load(source.replace("7", "8")).node)
