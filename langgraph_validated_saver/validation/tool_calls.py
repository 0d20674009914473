"""Finding the tool calls that a thread has yet to carry out, wherever LangChain keeps them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage

ToolCall = dict[str, Any]
# The tool through which a deep agent runs a subagent, and the argument that names the subagent.
_DELEGATING_TOOL = "task"
_SUBAGENT_ARGUMENT = "subagent_type"


def calls_in(value: Any) -> list[ToolCall]:
    """The tool calls in a message, in a `Send`'s argument or in a request for review.

    They are the value's own dicts, so changing one changes the value.
    """
    if isinstance(value, AIMessage):
        return list(value.tool_calls)  # type: ignore[arg-type]
    if isinstance(value, list | tuple):
        return [item for item in value if _is_call(item) and "id" in item]
    if not isinstance(value, Mapping):
        return []
    if _is_call(value.get("tool_call")):
        return [value["tool_call"]]
    requests = value.get("action_requests")
    if not isinstance(requests, list):
        return []
    return list(filter(_is_call, requests))


def unanswered(messages: Any) -> list[ToolCall]:
    """The calls of a conversation's last AI message that no tool has answered."""
    if not isinstance(messages, Sequence):
        messages = [messages]
    answered = set()
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return [call for call in calls_in(message) if call["id"] not in answered]
        if not isinstance(message, ToolMessage):
            break
        answered.add(message.tool_call_id)
    return []


def callees(call: ToolCall) -> Iterator[str]:
    """The name of the call's tool, and of the subagent if it is to run one."""
    yield call["name"]
    subagent = call["args"].get(_SUBAGENT_ARGUMENT)
    if call["name"] == _DELEGATING_TOOL and isinstance(subagent, str):
        yield subagent


def rename_callee(call: ToolCall, new_names: Mapping[str, str]) -> None:
    """Make the call go to its tool or its subagent under the new name."""
    tool, *subagents = callees(call)
    call["name"] = new_names.get(tool, tool)
    for subagent in subagents:
        call["args"][_SUBAGENT_ARGUMENT] = new_names.get(subagent, subagent)


def rename_in_review(question: Any, new_names: Mapping[str, str]) -> None:
    """Make a request for review what LangChain's middleware would ask under the new names."""
    if not new_names:
        return
    configs = []
    if isinstance(question, dict):
        configs = question.get("review_configs", [])
    for request in calls_in(question):
        old_name, old_arguments = request["name"], str(request["args"])
        rename_callee(request, new_names)
        if isinstance(request.get("description"), str):
            old = f"Tool: {old_name}\nArgs: {old_arguments}"
            new = f"Tool: {request['name']}\nArgs: {request['args']}"
            request["description"] = request["description"].replace(old, new)
        for config in configs:
            if config["action_name"] == old_name:
                config["action_name"] = request["name"]


def _is_call(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return isinstance(value.get("name"), str) and isinstance(value.get("args"), dict)
