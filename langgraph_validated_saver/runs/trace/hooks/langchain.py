"""Calls of LangChain's models, tools and retrievers.

A callback handler would hear these calls but could not answer them, so the methods are wrapped
through which every call passes: `invoke`, `batch`, `generate` and `stream` alike.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.messages import ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult, Generation, LLMResult
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import Command

from ..callee_settings import SCALARS, asked, settings_of
from ..digests import with_history_folded
from ..model import ActKind, CallKind
from ..recorder import OpenCall, Outgoing, Position, at
from .wrapping import CallHook, replace_method

# These frameworks' own tools hand off, plan, or work on files. What they do inside is traced.
_FRAMEWORK_TOOLS = ("langgraph_supervisor.", "langgraph_swarm.", "langchain.agents.middleware.todo")
_DEEP_AGENT_TOOLS = frozenset(
    ["edit_file", "glob", "grep", "ls", "read_file", "task", "write_file", "write_todos"]
)


def install() -> None:
    """Wrap the base classes' methods."""
    for name in ("_generate_with_cache", "_agenerate_with_cache"):
        _ChatModel().wrap(BaseChatModel, name)
    for name in ("generate", "agenerate"):
        _TextModel().wrap(BaseLLM, name)
    for model in (BaseChatModel, BaseLLM):
        _wrap_streams(model)
    for name in ("run", "arun"):
        _Tool().wrap(BaseTool, name)
    for name in ("invoke", "ainvoke"):
        _Retriever().wrap(BaseRetriever, name)


def _model_call(model: Any, form: str, prompt: Any, arguments: Mapping[str, Any]) -> Outgoing:
    parameters = asked({**model._identifying_params, **arguments})
    tools = parameters.pop("tools", None)
    if isinstance(prompt, list):
        prompt = with_history_folded(prompt)
    request = {"form": form, "parameters": parameters, "tools": tools, "prompt": prompt}
    settings = settings_of(model)
    # A provider sends its `model_kwargs` just as it sends bound arguments.
    if isinstance(settings.get("model_kwargs"), dict):
        extra = settings.pop("model_kwargs").items()
        settings |= {f"+{key}": value for key, value in extra if parameters.get(key) is not value}
    name = type(model).__name__
    return Outgoing(CallKind.MODEL, name, model, request, settings, [parameters, tools])


class _ChatModel(CallHook):
    """A chat model's whole reply. One model inside another is part of the outer one's call."""

    def describe(self, position: Position, *args: Any, **kwargs: Any) -> Outgoing | None:
        if position.kind == CallKind.MODEL:
            return None
        model, *rest = args
        arguments = dict(zip(("messages", "stop", "run_manager"), rest, strict=False)) | kwargs
        return _model_call(model, "reply", arguments.pop("messages"), arguments)

    def to_record(self, call: OpenCall, result: Any) -> Any:
        messages = [generation.message for generation in result.generations]
        return messages[0] if len(messages) == 1 else messages

    def from_record(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        messages = value if isinstance(value, list) else [value]
        return ChatResult(generations=[ChatGeneration(message=message) for message in messages])


class _TextModel(CallHook):
    """The reply of a model that completes text."""

    def describe(self, position: Position, *args: Any, **kwargs: Any) -> Outgoing | None:
        if position.kind == CallKind.MODEL:
            return None
        model, *rest = args
        arguments = dict(zip(("prompts", "stop", "callbacks"), rest, strict=False)) | kwargs
        arguments.pop("run_name", None)
        return _model_call(model, "reply", arguments.pop("prompts", None), arguments)

    def to_record(self, call: OpenCall, result: Any) -> Any:
        texts = [[generation.text for generation in choices] for choices in result.generations]
        if len(texts) == 1 and len(texts[0]) == 1:
            return texts[0][0]
        return texts

    def from_record(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        texts = [[value]] if isinstance(value, str) else value
        return LLMResult(generations=[[Generation(text=text) for text in one] for one in texts])


class _Stream(CallHook):
    """The reply is the list of chunks, because a node can tell how it was cut."""

    def describe(self, position: Position, *args: Any, **kwargs: Any) -> Outgoing | None:
        if position.kind == CallKind.MODEL:
            return None
        model, *rest = args
        arguments = dict(zip(("input", "config"), rest, strict=False)) | kwargs
        arguments.pop("config", None)
        prompt = model._convert_input(arguments.pop("input", None)).to_messages()
        return _model_call(model, "stream", prompt, arguments)


def _wrap_streams(model: Any) -> None:
    """The position is set around each step only: between two chunks the node's own code runs."""
    hook, original, async_original = _Stream(), model.stream, model.astream
    end = object()

    def stream(*args: Any, **kwargs: Any) -> Iterator[Any]:
        call = hook.open(args, kwargs)
        if call is None:
            yield from original(*args, **kwargs)
            return
        source = (one for one in call.reply.value) if call.reply else original(*args, **kwargs)
        chunks: list[Any] = []
        try:
            while True:
                with at(call.position):
                    chunk = next(source, end)
                if chunk is end:
                    break
                chunks.append(chunk)
                yield chunk
        finally:
            source.close()
        call.returned(chunks)

    async def recorded(chunks: list[Any]) -> Any:
        for chunk in chunks:
            yield chunk

    async def astream(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        call = hook.open(args, kwargs)
        position = call.position if call else None
        is_served = call is not None and call.reply is not None
        source = recorded(call.reply.value) if is_served else async_original(*args, **kwargs)  # type: ignore[union-attr]
        chunks: list[Any] = []
        try:
            while True:
                with at(position):
                    chunk = await anext(source, end)
                if chunk is end:
                    break
                if call:
                    chunks.append(chunk)
                yield chunk
        finally:
            await source.aclose()
        if call:
            call.returned(chunks)

    replace_method(model, "stream", stream)
    replace_method(model, "astream", astream)


class _Tool(CallHook):
    """A tool's call, which is an act unless the tool is known to change nothing."""

    def describe(self, position: Position, *args: Any, **kwargs: Any) -> Outgoing | None:
        tool, *rest = args
        given = rest[0] if rest else kwargs.get("tool_input")
        call_id = kwargs.get("tool_call_id")
        arguments, injected = _split_arguments(tool, given, call_id)
        overridden = _overridden(kwargs.get("config"), position.recorder.configurable)
        outgoing = Outgoing(
            CallKind.TOOL,
            tool.name,
            tool,
            {"arguments": arguments, "as_message": call_id is not None},
            [injected, overridden, _own_fields(tool)],
        )
        if (tool.metadata or {}).get("readOnlyHint") is not True:
            outgoing.may_act_inside = True
            if not _is_frameworks(tool):
                outgoing.act = ActKind.TOOL, f"called the tool {tool.name}"
        return outgoing

    def to_record(self, call: OpenCall, result: Any) -> Any:
        if isinstance(result, Command) and result.graph == Command.PARENT and result.goto:
            call.was_no_act()  # A handoff to another agent.
        return result

    def from_record(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        messages = [value]
        if isinstance(value, Command) and isinstance(value.update, dict):
            messages = list(value.update.get("messages") or ())[-1:]
        for message in messages:
            if isinstance(message, ToolMessage) and kwargs.get("tool_call_id"):
                message.tool_call_id, message.id = kwargs["tool_call_id"], None
        return value

    def raised(self, call: OpenCall, error: BaseException) -> None:
        # A tool that waits or hands off is judged by what it did up to there.
        if isinstance(error, GraphInterrupt | ParentCommand):
            call.was_no_act()


def _split_arguments(tool: BaseTool, given: Any, call_id: str | None) -> tuple[Any, Any]:
    """A call's arguments, and apart from them the state that the framework has injected."""
    if not isinstance(given, dict):
        return given, None
    is_plain = all(isinstance(value, SCALARS) and value != call_id for value in given.values())
    from_model = given if is_plain else tool._filter_injected_args(given)
    arguments, injected = {}, {}
    for name in sorted(given, key=str):
        value = given[name]
        if name in from_model or (isinstance(value, SCALARS) and value != call_id):
            arguments[name] = value
        elif value is not call_id and not type(value).__module__.startswith("langgraph."):
            injected[name] = value
    return arguments, injected


def _own_fields(tool: BaseTool) -> Any:
    """The class and the fields of a tool that is no plain function, such as a web search."""
    if isinstance(tool, StructuredTool | Tool):
        return None
    return [type(tool).__name__, settings_of(tool)]


def _overridden(config: Any, own: Mapping[str, Any]) -> dict[str, Any]:
    """The values of `configurable` that a node gives a tool in place of the run's own."""
    given = (config or {}).get("configurable", {})
    users = sorted(name for name in given if not name.startswith(("__", "checkpoint_")))
    found = {name: given[name] for name in users if given[name] is not own.get(name)}
    if "thread_id" in own and "thread_id" not in given:  # It has left the run's values out.
        found["thread_id"] = None
    return found


def _is_frameworks(tool: BaseTool) -> bool:
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    module = str(getattr(function, "__module__", ""))
    if module.startswith("deepagents."):
        return tool.name in _DEEP_AGENT_TOOLS
    return module.startswith(_FRAMEWORK_TOOLS)


class _Retriever(CallHook):
    """A retriever's lookup. Nothing inside it is an act."""

    def describe(self, position: Position, *args: Any, **kwargs: Any) -> Outgoing | None:
        retriever, *rest = args
        arguments = dict(zip(("input", "config"), rest, strict=False)) | kwargs
        arguments.pop("config", None)
        name = type(retriever).__name__
        return Outgoing(CallKind.RETRIEVER, name, retriever, arguments, settings_of(retriever))
