"""Answering a replayed task's calls from its trace."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from pydantic import BaseModel

from ..capture.ownership import is_library
from ..runs.trace.callee_settings import has_only_settings
from ..runs.trace.model import Act, ActKind, Call, CallKind, Interceptor, Reply, Request, Trace
from ..runs.trace.replies import RecordedCall, Replies
from ..storage.codec import Codec
from .jobs import PastTask
from .reasons import named, unmatched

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
            self._stop("differs", unmatched(request, [one.call for one in self._replies.unused()]))
        self._check_order(request, recorded)
        if not self._is_unchanged(request, recorded.call):
            if request.kind == CallKind.STORE:  # This process's Store is not the one that was used.
                self._stop("unknown", f"{named(request)} is given what cannot be compared")
            return None
        reply = self._replies.reply_of(recorded)
        if reply:
            self._replies.skip_inside(recorded)
            return reply
        if request.kind == CallKind.TOOL:  # It can run, if the calls inside it can be served.
            return None
        if recorded.call.reply is None and recorded.call.kind == CallKind.MODEL:
            self._stop("unknown", f"{named(recorded.call)} failed or was not read to its end")
        missing = f"the reply to {named(recorded.call)} was not kept"
        self._stop("unknown", f"{missing}. With record=True the saver keeps replies")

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
            self._stop("differs", f"it no longer calls {named(recorded.call)}")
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
        callee, unchanged = request.callee, self._past.unchanged
        if not isinstance(callee, BaseModel):  # The HTTP client of a provider's own SDK.
            return True
        has_same_code = is_library(type(callee).__module__) or request.kind in unchanged.classes
        if has_same_code and has_only_settings(callee):
            return True
        if request.kind == CallKind.TOOL:
            return request.name in unchanged.tools
        return request.kind in unchanged.sole

    def _check_order(self, request: Request, recorded: RecordedCall) -> None:
        """Lookups may change places, but nothing may pass a call that acts."""
        writes_store = request.kind == CallKind.STORE and request.name in _STORE_WRITES
        acts = writes_store or not request.harmless
        caller = threading.get_ident(), _asyncio_task()
        latest, latest_act = self._latest.get(caller, (-1, -1))
        if recorded.index < latest_act or (acts and recorded.index < latest):
            self._stop("differs", f"it calls {named(recorded.call)} in another order")
        if acts:
            latest_act = recorded.index
        self._latest[caller] = max(latest, recorded.index), latest_act


def _asyncio_task() -> object:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None
