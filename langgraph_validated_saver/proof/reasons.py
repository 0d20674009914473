"""Putting requests and values into the reason that a proof gives.

A recorded request is only a digest, so the new one is all that can be shown.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from ..capture import scrub
from ..runs.trace.digests import History
from ..runs.trace.model import Call, CallKind, Request
from ..runs.trace.recorder import current
from ..validation.report import counted

_SHOWN_CHARACTERS = 300
_NOUNS = {
    CallKind.MODEL: "the model",
    CallKind.TOOL: "the tool",
    CallKind.RETRIEVER: "the retriever",
    CallKind.HTTP: "the HTTP request",
    CallKind.STORE: "the Store's",
}


def named(call: Call | Request) -> str:
    """What is called, as in "the tool refund"."""
    return f"{_NOUNS[call.kind]} {call.name}"


def running_code() -> str:
    """Who is at work: the node, or a callee that runs because its old reply may no longer hold."""
    position = current()
    if position is None or position.call is None or position.kind == CallKind.HTTP:
        return "it"
    call = position.recorder.calls[position.call].call
    return f"{named(call)} has changed or has no kept reply, so it ran, and"


def unmatched(request: Request, unused: Sequence[Call]) -> str:
    """How a request differs from the recorded call that was due, if one was."""
    alike = [call for call in unused if call.kind == request.kind]
    due = next((call for call in alike if call.name == request.name), None)
    if due is None and alike:
        return f"it calls {named(request)}, where it called {named(alike[0])}"
    if due is None:
        return f"it makes a request that it did not make: {named(request)}, {_shown(request)}"
    if request.parts and due.parts:
        if request.parts[0] != due.parts[0]:
            settings = brief(request.arguments["parameters"])
            return f"it calls {named(request)} with other settings: {settings}"
        if request.parts[1] != due.parts[1]:
            tools = brief(request.arguments["tools"])
            return f"it offers {named(request)} other tools, or describes one otherwise: {tools}"
    return f"it makes another request to {named(request)}: {_shown(request)}"


def _shown(request: Request) -> str:
    arguments = request.arguments
    if "url" in arguments:  # Its headers may hold a key.
        return brief([arguments["url"], arguments["body"]])
    if request.kind == CallKind.TOOL:
        return brief(arguments["arguments"])
    if request.kind == CallKind.MODEL and isinstance(arguments["prompt"], list):
        return brief(list(map(_text_of, arguments["prompt"])))
    return brief(arguments)


def _text_of(message: Any) -> Any:
    if isinstance(message, History):
        return f"({counted(message.length, 'earlier message')})"
    return message.content if isinstance(message, BaseMessage) else message


def brief(value: Any) -> str:
    """A value for a reason: its `repr`, with secrets masked, cut to a few lines."""
    text = scrub(repr(value)[: 20 * _SHOWN_CHARACTERS])
    if len(text) > _SHOWN_CHARACTERS:
        return f"{text[:_SHOWN_CHARACTERS]}…"
    return text
