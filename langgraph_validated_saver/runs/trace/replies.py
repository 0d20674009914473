"""Finding the recorded reply to a request: in the trace, or in the task's result."""

from __future__ import annotations

import copy
import itertools
import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.types import Send
from pydantic import BaseModel

from ..._langgraph.names import Write
from ...storage.codec import Codec
from .digests import digest_of
from .model import Call, CallKind, KeptReply, Reply, Request, Trace

# How far a result is searched. A reply that lies deeper counts as not recorded.
_DEPTH, _PIECES = 5, 5_000
# Replies that need no keeping, because their digest gives them away.
_CONSTANTS: tuple[Any, ...] = (None, True, False, "", [], {})


def reply_digest(reply: Any) -> bytes:
    """A tool's reply is the same whichever call it answers."""
    if isinstance(reply, ToolMessage):
        reply = reply.model_copy(update={"tool_call_id": ""})
    return digest_of(reply)


def pieces(writes: Sequence[Write]) -> Iterator[Any]:
    """The values in a task's result, outermost first."""

    def by_level() -> Iterator[Any]:
        level = [value for _, value in writes]
        for _ in range(_DEPTH):
            yield from level
            inner = itertools.chain.from_iterable(map(_parts, level))
            level = list(itertools.islice(inner, _PIECES))

    return itertools.islice(by_level(), _PIECES)


def _parts(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return reversed(value)  # What a task adds to a list is at its end.
    if isinstance(value, Mapping):
        return value.values()
    if isinstance(value, BaseMessage):
        return [value.content]
    if isinstance(value, BaseModel):
        return vars(value).values()
    if isinstance(value, Send):
        return [value.arg]
    return ()


def _written_as_json(values: Sequence[Any]) -> Iterator[Any]:
    """A tool that passes on another's reply has it turned into the JSON text of its message."""
    for value in values:
        if isinstance(value, str) and value.startswith(("[", "{")):
            with suppress(ValueError, RecursionError):
                yield json.loads(value)


@dataclass
class _Source:
    """One task's trace and result."""

    trace: Trace
    writes: Sequence[Write]

    @cached_property
    def by_digest(self) -> dict[bytes, Any]:
        found = list(pieces(self.writes))
        values = itertools.chain(_CONSTANTS, _written_as_json(found), found)
        # An output parser's text is of a subclass of `str`, which the reply's was not.
        plain = (str.__str__(value) if isinstance(value, str) else value for value in values)
        return {reply_digest(value): value for value in plain}


@dataclass
class RecordedCall:
    """A call in a pool of replies."""

    source: _Source
    index: int

    @property
    def call(self) -> Call:
        """The call as its trace has it."""
        return self.source.trace.calls[self.index]

    def inner_calls(self) -> list[int]:
        """The indexes of this call and of all that were made inside it."""
        inside = [self.index]
        for index, call in enumerate(self.source.trace.calls):
            if call.parent in inside:
                inside.append(index)
        return inside


class Replies:
    """The recorded calls of one or more tasks. Each answers one request, in the order recorded."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._unused: list[RecordedCall] = []
        self._lock = threading.Lock()

    def add(self, trace: Trace, writes: Sequence[Write] = ()) -> None:
        """Add a task's calls. `writes` is its result, if it has one."""
        source = _Source(trace, writes)
        with self._lock:
            self._unused += [RecordedCall(source, index) for index in range(len(trace.calls))]

    def unused(self) -> list[RecordedCall]:
        """The calls that no request has matched."""
        return list(self._unused)

    def take(self, request: Request) -> Reply | None:
        """The reply to the first unused call that made this request, if it was recorded."""
        recorded = self.match(request)
        if recorded is None:
            return None
        return self.reply_of(recorded)

    def match(self, request: Request) -> RecordedCall | None:
        """Use up the first call that made this request, exactly or but for times and UUIDs."""
        with self._lock:
            alike = [one for one in self._unused if one.call.kind == request.kind]
            found = [one for one in alike if one.call.request == request.digest]
            if not found and request.timeless_digest:
                wanted = request.timeless_digest
                found = [one for one in alike if one.call.timeless_request == wanted]
            if not found:
                return None
            self._unused = [one for one in self._unused if one is not found[0]]
            return found[0]

    def skip_inside(self, recorded: RecordedCall) -> None:
        """Use up the calls that were made inside one that is answered from the record."""
        inside = recorded.inner_calls()
        with self._lock:
            self._unused = [
                one
                for one in self._unused
                if one.source is not recorded.source or one.index not in inside
            ]

    def reply_of(self, recorded: RecordedCall) -> Reply | None:
        """None if the call raised, or its reply is neither kept nor unchanged in the result."""
        call, source = recorded.call, recorded.source
        try:
            if call.kept:
                value = self._load(call.kept, source)
                # A serializer gives a tuple back as a list, which a tool's caller could notice.
                if call.kind == CallKind.TOOL and reply_digest(value) != call.reply:
                    return None
            else:
                value = copy.deepcopy(source.by_digest[call.reply or b""])
        except KeyError:
            return None
        inside = recorded.inner_calls()
        return Reply(value, tuple(act for act in source.trace.acts if act.call in inside))

    def _load(self, kept: KeptReply, source: _Source) -> Any:
        value = self._codec.loads(kept.tag, kept.data)
        if kept.content_digest:
            value.content = source.by_digest[kept.content_digest]
        return value
