"""What LangGraph's `ToolNode` runs, and the nodes that agent frameworks build."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from langgraph.prebuilt.tool_node import ToolNode, _get_all_injected_args

from .loop import Task

_FRAMEWORKS = (
    "deepagents.",
    "langchain.agents.",
    "langgraph.prebuilt.",
    "langgraph_supervisor.",
    "langgraph_swarm.",
)
# The state keys in which LangChain's middleware counts calls. No prompt and no question shows them.
CALL_COUNTERS = frozenset(["thread_model_call_count", "thread_tool_call_count"])


def tools_of(task: Task) -> Mapping[str, Any] | None:
    """The tools, by name, of a task that is a `ToolNode` with no code around it. Otherwise None."""
    body = getattr(task.live.proc, "steps", [None])[0]
    if not is_tool_node(body):
        return None
    tools: Mapping[str, Any] = body.tools_by_name
    return tools


def is_tool_node(body: Any) -> bool:
    """Whether a node's runnable is a `ToolNode`."""
    return isinstance(body, ToolNode)


def calls_in(given: Any) -> list[Mapping[str, Any]]:
    """The tool calls in an input, in each of the forms in which a `ToolNode` takes them."""
    if isinstance(given, Mapping) and "tool_call" in given:
        given = [given["tool_call"]]
    elif isinstance(given, Mapping):
        given = given.get("messages")
    else:
        given = getattr(given, "messages", given)
    if not (isinstance(given, list) and given):
        return []
    calls = getattr(given[-1], "tool_calls", given)
    return [call for call in calls if isinstance(call, Mapping) and call.get("type") == "tool_call"]


def is_given_state(tool: Any) -> bool:
    """Whether the tool has an `InjectedState` argument."""
    return bool(_get_all_injected_args(tool).state)


def is_given_runtime(tool: Any) -> bool:
    """Whether the tool has a `ToolRuntime` argument, through which it can reach the state."""
    return bool(_get_all_injected_args(tool).runtime)


def is_frameworks(runnable: Any) -> bool:
    """Whether the function behind a node or a tool is an agent framework's, and not the user's."""
    functions = (getattr(runnable, name, None) for name in ("func", "afunc", "coroutine"))
    function = next(filter(None, functions), None)
    return str(getattr(function, "__module__", "")).startswith(_FRAMEWORKS)
