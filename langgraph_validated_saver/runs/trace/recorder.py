"""Building one task's trace while it runs.

A context variable says which task the running code belongs to, and which of its calls it is
inside. The hooks ask `current()` and report to the `Position` that they get.
"""

from __future__ import annotations

import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..._langgraph.names import Write
from ...storage.codec import Codec
from .digests import canonical, digest, digest_of
from .files import FileLog
from .kept_replies import without_its_text
from .model import (
    Act,
    ActKind,
    Call,
    CallKind,
    Interceptor,
    KeptReply,
    Reply,
    Request,
    Span,
    StoreKey,
    Trace,
    TracedQuestion,
)
from .moments import Moment
from .replies import Replies, reply_digest

# The most calls, acts, keys or files of one task that a trace lists, and its kept replies' size.
MAX_ENTRIES = 10_000
MAX_KEPT_BYTES = 64 * 2**20
_LISTED_UUIDS = 64

_position: ContextVar[Position | None] = ContextVar("validated_saver_task", default=None)


def current() -> Position | None:
    """Where the running code is in a task, or None if it is in none that is being traced."""
    position = _position.get()
    if position is None or not position.recorder.is_running:
        return None
    return position


class at:
    """Runs a block as part of a task, or with None as part of none."""

    __slots__ = ("_position", "_token")

    def __init__(self, position: Position | None) -> None:
        self._position = position

    def __enter__(self) -> None:
        self._token = _position.set(self._position)

    def __exit__(self, *_: object) -> None:
        try:  # noqa: SIM105
            _position.reset(self._token)
        except ValueError:  # The collector closes an abandoned coroutine in some other context.
            pass


class Position(NamedTuple):
    """A task, and the call inside it that is under way.

    Attributes:
        recorder: The task's recorder.
        call: The index of the innermost call, or None in the node's own code.
        kind: The kind of that call.
        tools: The tools that are running, outermost first.
        arguments: The canonical arguments of the innermost tool.
        is_lookup: Whether some call around this code is known to change nothing.
    """

    recorder: Recorder
    call: int | None = None
    kind: CallKind | None = None
    tools: tuple[str, ...] = ()
    arguments: bytes = b""
    is_lookup: bool = False

    @property
    def is_in_client(self) -> bool:
        """Whether the running code is the inside of a call that is recorded as a whole."""
        return self.kind in (CallKind.MODEL, CallKind.HTTP, CallKind.STORE)

    def act(self, kind: ActKind, description: str) -> None:
        """Note an act that is about to happen. An interceptor may raise to prevent it."""
        if not self.is_lookup:
            act = Act(kind, description, self.tools, self.recorder.answers, self.call)
            self.recorder.before_act(act)
            self.recorder.add_act(act)

    def read(self, source: str) -> None:
        """Note that a database or a server was read."""
        self.recorder.note(self.recorder.other_reads, source)


@dataclass
class Outgoing:
    """What a hook knows of a call that is about to be made.

    Attributes:
        kind: What is called.
        name: As in `Call`.
        callee: The live object.
        arguments: All that makes up the request.
        settings: What else can shape the reply.
        parts: Pieces of the request, by which a proof can say where another one differs.
        act: The kind and the description of the act that the call is, if it is one.
        may_act_inside: Whether acts inside the call count.
    """

    kind: CallKind
    name: str
    callee: Any
    arguments: Any
    settings: Any = None
    parts: Sequence[Any] = ()
    act: tuple[ActKind, str] | None = None
    may_act_inside: bool = False


@dataclass
class OpenCall:
    """A call that has begun. The hook runs it at `position`, unless there is a `reply`."""

    position: Position
    call: Call
    reply: Reply | None = None
    act: Act | None = None
    # Whether the caller reads the reply piece by piece, so that a hook must leave it alone.
    is_streamed: bool = False
    # The reply as it was when it was returned, and the object itself.
    copy: KeptReply | None = None
    value: Any = field(default=None, repr=False)

    @property
    def may_be_kept(self) -> bool:
        """Whether the reply can end up in the trace. Any task may yet come to wait."""
        if self.position.recorder.keeps_all:
            return True
        return self.call.kind not in (CallKind.HTTP, CallKind.STORE)

    def returned(self, value: Any) -> None:
        """Note the reply, in a form that the serializer can store."""
        self.call = self.call._replace(reply=reply_digest(value))
        if self.may_be_kept:
            self.copy = self.position.recorder.copy_of(value)
            self.value = value

    def will_have_returned(self, reply: Callable[[], Any]) -> None:
        """Note the reply when the attempt ends, because the task has yet to read it."""
        self.position.recorder.last_checks[reply] = lambda: self.returned(reply())

    def was_no_act(self) -> None:
        """Take back the call's own act. What happened inside the call still counts."""
        if self.act:
            self.position.recorder.remove_act(self.act)


class Recorder:
    """The trace of one task, in the making.

    Args:
        codec: The saver's serializer.
        keeps_all: The saver's `record=`.
        is_async: Whether the task's loop is.
    """

    def __init__(self, codec: Codec, keeps_all: bool, is_async: bool = False) -> None:
        self.is_async = is_async
        self.codec = codec
        self.keeps_all = keeps_all
        self.interceptors: list[Interceptor] = []
        # What an interceptor raised, in case the node has caught it.
        self.refusal: BaseException | None = None
        self.is_running = False
        self.started = self.ended = 0.0
        # The caller's task, where this one belongs to another thread and acts on its behalf.
        self.outer: Position | None = None
        # The `configurable` of the task's own config.
        self.configurable: Mapping[str, Any] = {}
        self.answers = 0
        self.calls: list[OpenCall] = []
        self.acts: list[Act] = []
        self.questions: list[TracedQuestion] = []
        self.uuids: list[str] = []
        self.files = FileLog()
        # These dicts are ordered sets.
        self.store_reads: dict[StoreKey, None] = {}
        self.store_writes: dict[StoreKey, None] = {}
        self.other_reads: dict[str, None] = {}
        # Each is called when an attempt ends, to report what can only be known by then.
        self.last_checks: dict[Any, Callable[[], None]] = {}
        self._earlier: Trace | None = None
        self._replies: Replies | None = None
        self._tools: set[str] = set()
        self._kept_bytes = 0
        self._is_complete = True
        self._lock = threading.Lock()

    @property
    def span(self) -> Span:
        """When the attempt ran, or has run so far."""
        if self.is_running:
            return Span(self.started, time.time())
        return Span(self.started, self.ended)

    @property
    def tools(self) -> frozenset[str] | None:
        """The tools that the task has called so far, in any attempt. None if some are unlisted."""
        if not self._is_complete:
            return None
        return frozenset(self._tools)

    @property
    def has_only_computed(self) -> bool:
        """Whether nothing has been reported. Most tasks are such, and their traces are quick."""
        files = self.files
        if self.calls or self.acts or self.questions or self.uuids or self.other_reads:
            return False
        return not (files.read or files.written or self._earlier)

    def continue_from(self, earlier: Trace) -> None:
        """Take over the trace of the task's last run, which waited or failed."""
        self._earlier = earlier
        self.acts = list(earlier.acts)
        self._tools.update(earlier.tools)
        self.store_writes = dict.fromkeys(earlier.store_writes)
        self.files.written.update(dict.fromkeys(earlier.files_written))

    def begin(self) -> Position:
        """Begin an attempt. Of those before it, only what they did to the world is kept."""
        self.is_running, self.started = True, time.time()
        self.calls, self.questions, self.answers, self._kept_bytes = [], [], 0, 0
        if self.acts:
            self.acts = [act._replace(call=None) for act in self.acts]
        if self._earlier and self._earlier.calls_before_wait:
            self._replies = Replies(self.codec)
            self._replies.add(self._before_wait(self._earlier))
        return Position(self)

    def end(self) -> None:
        """End the attempt."""
        while self.last_checks:
            with at(None):
                self.last_checks.popitem()[1]()
        self.is_running, self.ended = False, time.time()

    # What the hooks report

    def open_call(self, position: Position, outgoing: Outgoing) -> OpenCall:
        """Note a call, and find out whether it is to be answered from a record."""
        form = canonical([outgoing.name, outgoing.arguments])
        request = self._request(outgoing, form.data, form.exact)
        call = Call(
            request.kind,
            request.name,
            request.digest,
            parent=position.call,
            timeless_request=request.timeless_digest,
            settings=request.settings,
            parts=request.parts,
        )
        opened = OpenCall(position, call)
        with self._lock:
            index = len(self.calls) if self._has_room(self.calls) else None
            if index is not None:
                self.calls.append(opened)
        is_lookup = position.is_lookup or not outgoing.may_act_inside
        inside = position._replace(call=index, kind=request.kind, is_lookup=is_lookup)
        if request.kind == CallKind.TOOL:
            self._tools.update([request.name, *_subagent_of(request)])
            inside = inside._replace(tools=(*position.tools, request.name), arguments=form.data)
        opened.position = inside
        opened.reply = self._reply_to(request)
        if opened.reply:
            for act in opened.reply.acts:
                self.add_act(act._replace(call=index, answers=self.answers))
        elif outgoing.act and not position.is_lookup:
            opened.act = Act(*outgoing.act, inside.tools, self.answers, index)
            self.before_act(opened.act)
            self.add_act(opened.act)
        return opened

    def _request(self, outgoing: Outgoing, data: bytes, is_exact: bool) -> Request:
        spans = [self.span]
        if self._earlier:
            spans.append(self._earlier.span)
        settings = canonical(outgoing.settings)
        return Request(
            kind=outgoing.kind,
            name=outgoing.name,
            digest=digest(data),
            timeless_digest=Moment(spans, self.uuids).timeless_digest(data),
            settings=digest(settings.data)[:8] if is_exact and settings.exact else None,
            callee=outgoing.callee,
            arguments=outgoing.arguments,
            parts=tuple(zlib.crc32(canonical(part).data) for part in outgoing.parts),
            harmless=outgoing.act is None,
        )

    def _reply_to(self, request: Request) -> Reply | None:
        for interceptor in self.interceptors:
            with self._asking():
                reply = interceptor.before_call(request)
            if reply:
                return reply
        if self._replies and request.kind == CallKind.MODEL:
            return self._replies.take(request)
        return None

    def before_act(self, act: Act) -> None:
        """Give each interceptor the chance to prevent an act."""
        for interceptor in self.interceptors:
            with self._asking():
                interceptor.before_act(act)

    def before_unrecorded(self, reading: str) -> None:
        """The same for a read whose result no trace has."""
        for interceptor in self.interceptors:
            with self._asking():
                interceptor.before_unrecorded(reading)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """What an interceptor does is not the task's doing, and what it raises stands."""
        try:
            with at(None):
                yield
        except BaseException as error:
            if self.refusal is None:
                self.refusal = error
            raise

    def add_act(self, act: Act) -> None:
        """Note an act. A thousand rows that one loop inserts are one act."""
        with self._lock:
            if act not in self.acts[-20:] and self._has_room(self.acts):
                self.acts.append(act)
        if self.outer and not self.outer.is_lookup:
            tools = (*self.outer.tools, *act.tools)
            self.outer.recorder.add_act(act._replace(tools=tools, call=self.outer.call))

    def remove_act(self, act: Act) -> None:
        """Take back an act that turned out to be none."""
        with self._lock:
            if act in self.acts:
                self.acts.remove(act)

    def note(self, entries: dict[Any, None], entry: Any) -> None:
        """Add to one of the ordered sets."""
        if entry not in entries and self._has_room(entries):
            entries[entry] = None

    def _has_room(self, entries: Any) -> bool:
        has_room = len(entries) < MAX_ENTRIES
        self._is_complete &= has_room
        return has_room

    def copy_of(self, value: Any) -> KeptReply | None:
        """Serialize a reply at once, because the node may go on to change it."""
        try:
            with at(None):
                packed = self.codec.dumps(value)
        except Exception:  # A tool may return anything. Such a reply is only not reusable.
            return None
        if self._kept_bytes + len(packed.data) > MAX_KEPT_BYTES:
            return None
        self._kept_bytes += len(packed.data)
        return KeptReply(packed.tag, packed.data)

    # The trace, by how the task ended

    def finished(self, writes: Sequence[Write]) -> Trace:
        """The trace of a task that has a result. Replies that the result holds are not kept."""
        if self.has_only_computed:
            return Trace(self.span, is_async=self.is_async)
        calls = [one.call._replace(kept=self._to_keep(one, writes)) for one in self.calls]
        return self._trace(calls)

    def waiting(self) -> Trace:
        """The trace of a task that waits for an answer. It keeps its replies."""
        calls = [one.call._replace(kept=one.copy) for one in self.calls]
        return replace(self._trace(calls), calls_before_wait=len(calls))

    def failed(self) -> Trace:
        """The trace of a task that raised. Its next run must still come to the same questions."""
        if self._earlier is None or not (self._earlier.questions or self._replies):
            return self.finished(())
        earlier = self._before_wait(self._earlier)
        return replace(
            self._trace(earlier.calls),
            span=earlier.span,
            acts=tuple(act._replace(call=None) for act in self.acts),
            questions=earlier.questions,
            calls_before_wait=earlier.calls_before_wait,
        )

    @staticmethod
    def _before_wait(trace: Trace) -> Trace:
        return replace(trace, calls=trace.calls[: trace.calls_before_wait])

    def _to_keep(self, call: OpenCall, writes: Sequence[Write]) -> KeptReply | None:
        if self.keeps_all:
            return call.copy
        rest = without_its_text(call.value, writes)
        if rest is None or reply_digest(call.value) != call.call.reply:  # The node has changed it.
            return None
        kept = self.copy_of(rest)
        return kept._replace(content_digest=digest_of(call.value.content)) if kept else None

    def _trace(self, calls: Sequence[Call]) -> Trace:
        return Trace(
            span=self.span,
            calls=tuple(calls),
            acts=tuple(self.acts),
            store_reads=tuple(self.store_reads),
            store_writes=tuple(self.store_writes),
            files_read=tuple(self.files.read),
            files_written=tuple(self.files.written),
            other_reads=tuple(self.other_reads),
            questions=tuple(self.questions),
            uuids=tuple(made[:6] for made in self.uuids[:_LISTED_UUIDS]),
            is_async=self.is_async,
            is_partial=not (self._is_complete and self.files.is_complete),
        )


def _subagent_of(request: Request) -> list[str]:
    """The subagent, if any, to which this call of a deep agent's `task` tool hands work."""
    match request.name, request.arguments:
        case "task", {"arguments": {"subagent_type": str(name)}}:
            return [name]
    return []
