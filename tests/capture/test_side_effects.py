"""Which nodes a repair must not run again unasked."""

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode

from langgraph_validated_saver import declare
from tests.capture.programs import State, capture_of


@tool
def pay(amount: int) -> str:
    """Pay."""
    return "paid"


tools = ToolNode([pay])
harmless_tools = declare(side_effects=False)(ToolNode([pay]))


@declare(side_effects=True)
def send(state):
    return {}


def around(node, checkpointer):
    builder = StateGraph(State).add_node("inner", node).add_edge(START, "inner")
    return builder.compile(checkpointer=checkpointer)


@pytest.mark.parametrize(
    "node",
    [
        tools,
        tools.with_fallbacks([RunnableLambda(lambda state: {})]),
        lambda state: tools.invoke(state),
        lambda state: ToolNode([pay]).invoke(state),
        lambda state: send(state),
        around(tools, False),
        around(send, False),
    ],
)
def test_a_node_inside_which_something_acts(node):
    assert capture_of(node).runs_tools


@pytest.mark.parametrize(
    "node",
    [
        lambda state: {"out": pay.name},
        lambda state: harmless_tools.invoke(state),
        around(tools, None),
        around(send, None),
    ],
)
def test_a_node_that_does_not_act_itself(node):
    assert not capture_of(node).runs_tools


@pytest.mark.parametrize("checkpointer", [False, None])
def test_an_inner_node_that_is_declared_by_its_path(checkpointer):
    nodes = {"work/inner": declare(side_effects=True)}

    found = capture_of(around(lambda state: {}, checkpointer), nodes=nodes)

    assert found.runs_tools is (checkpointer is False)
