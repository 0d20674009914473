"""Answering a replayed task's calls from its trace."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from langchain_core.messages import BaseMessage

from ..capture import scrub
from ..capture.ownership import is_library
from ..runs.trace.digests import History
from ..runs.trace.model import Act, ActKind, Call, CallKind, Interceptor, Reply, Request, Trace
from ..runs.trace.replies import RecordedCall, Replies
from ..storage.codec import Codec
from ..validation.report import counted
from .jobs import PastTask

_SHOWN_CHARACTERS = 300
_NOUNS = {
    CallKind.MODEL: "the model",
    CallKind.TOOL: "the tool",
    CallKind.RETRIEVER: "the retriever",
    CallKind.HTTP: "the HTTP request",
    CallKind.STORE: "the Store's",
}
_STORE_WRITES = ("put", "delete", "batch")

# Ends the replay with an outcome and a reason.
Stop = Callable[[Any, str], NoReturn]


class TraceServer(Interceptor):
    """Serves one task. It stops the replay at the first request that the trace does not have."""

    def __init__(self, codec: Codec, past: PastTask, trace: Trace, stop: Stop) -> None:
        self._past = past
        self._trace = trace
        self._stop = stop
        self._replies = Replies(codec)
        self._replies.add(trace, past.writes or ())
        # By thread and asyncio task: the latest recorded call that it has made, and that acted.
        self._latest: dict[Any, tuple[int, int]] = {}

    def before_call(self, request: Request) -> Reply | None:
        """Return the recorded reply, or None to have a changed callee run under the seal."""
        recorded = self._replies.match(request)
        if recorded is None:
            self._stop("differs", f"it makes a request that it did not make: {_shown(request)}")
        self._check_order(request, recorded)
        if not self._is_unchanged(request, recorded.call):
            if request.kind == CallKind.STORE:  # This process's Store is not the one that was used.
                self._stop("unknown", f"{_named(request)} is given what cannot be compared")
            return None
        reply = self._replies.reply_of(recorded)
        if reply:
            self._replies.skip_inside(recorded)
            return reply
        if request.kind == CallKind.TOOL:  # It can run, if the calls inside it can be served.
            return None
        if recorded.call.reply is None and recorded.call.kind == CallKind.MODEL:
            self._stop("unknown", f"{_named(recorded.call)} failed or was not read to its end")
        self._stop(
            "unknown",
            f"the reply to {_named(recorded.call)} was not kept. A ValidatedSaver with "
            "record=True keeps it, unless the call fails or is made with requests' stream=True",
        )

    def before_act(self, act: Act) -> None:
        """Stop at any act but the call of a tool, which runs under the seal."""
        if act.kind != ActKind.TOOL:
            self._stop("unknown", f"it would have {act.description}, which a proof must not do")

    def before_unrecorded(self, reading: str) -> None:
        """Stop here, before the seal ends the process or the node catches an error."""
        self._stop("unknown", f"it {reading}, and its trace does not have what that gives")

    def check_complete(self, new: Trace) -> None:
        """Stop unless the task has now done all that it had done."""
        for recorded in self._replies.unused():
            self._stop("differs", f"it no longer calls {_named(recorded.call)}")
        old_acts, new_acts = ({one.description for one in t.acts} for t in (self._trace, new))
        for description in sorted(old_acts ^ new_acts):
            self._stop("unknown", f"it {description}, and a proof cannot compare that")
        if self._trace.files_written:
            self._stop("unknown", "it wrote a file, and a proof cannot compare that")

    def _is_unchanged(self, request: Request, call: Call) -> bool:
        """The same request gets the same reply only from the same callee."""
        if request.settings is None or request.settings != call.settings:
            return False
        if request.kind in (CallKind.HTTP, CallKind.STORE):
            return True
        unchanged = self._past.unchanged
        if request.kind == CallKind.TOOL:
            return request.name in unchanged.tools
        if request.kind == CallKind.RETRIEVER:
            return unchanged.retrievers
        # All that shapes the reply of a library's model is in its request and its settings.
        return unchanged.models or is_library(type(request.callee).__module__)

    def _check_order(self, request: Request, recorded: RecordedCall) -> None:
        """Lookups may change places, but nothing may pass a call that acts."""
        writes_store = request.kind == CallKind.STORE and request.name in _STORE_WRITES
        acts = writes_store or not request.harmless
        caller = threading.get_ident(), _asyncio_task()
        latest, latest_act = self._latest.get(caller, (-1, -1))
        if recorded.index < latest_act or (acts and recorded.index < latest):
            self._stop("differs", f"it calls {_named(recorded.call)} in another order")
        if acts:
            latest_act = recorded.index
        self._latest[caller] = max(latest, recorded.index), latest_act


def _asyncio_task() -> object:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


def _named(call: Call | Request) -> str:
    return f"{_NOUNS[call.kind]} {call.name}"


def _shown(request: Request) -> str:
    """The recorded request is only a digest, so the new one is all that can be shown."""
    arguments = request.arguments
    if request.kind == CallKind.HTTP:  # Its headers may hold a key.
        arguments = [arguments["url"], arguments["body"]]
    elif request.kind == CallKind.MODEL and "prompt" in arguments:
        prompt = arguments["prompt"]
        if isinstance(prompt, list):
            prompt = list(map(_text_of, prompt))
        arguments = [prompt, arguments["parameters"]]
    return f"{_named(request)} with {brief(arguments)}"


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
