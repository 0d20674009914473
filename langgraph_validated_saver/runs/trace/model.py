"""The trace of one task. These types are stored with users' threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from operator import attrgetter
from typing import Any, NamedTuple

import ormsgpack

from ...storage.frames import Damaged, unpack


class CallKind(IntEnum):
    """What a task called. The values are stored."""

    MODEL = 0
    TOOL = 1
    RETRIEVER = 2
    HTTP = 3
    STORE = 4


class ActKind(IntEnum):
    """How a task changed the world outside its state. The values are stored."""

    TOOL = 0
    HTTP = 1
    MAIL = 2
    COMMAND = 3
    DATABASE = 4
    FILE = 5
    # Nothing was seen, but the task used or can reach a client that the trace cannot see into.
    UNSEEN = 6


class Span(NamedTuple):
    """When a task ran, in seconds since the epoch."""

    start: float
    end: float


class KeptReply(NamedTuple):
    """A reply as the saver's serializer wrote it."""

    tag: str
    data: bytes
    # Set for a message that is kept without its text, because the task's result holds that.
    content_digest: bytes | None = None


class Call(NamedTuple):
    """One call of a model, a tool, a retriever, an HTTP server or the Store."""

    kind: CallKind
    # The tool's name, the model's or retriever's class, the method and host, or the operation.
    name: str
    # A digest of the request. A tool's covers its name and arguments, and not the call's id.
    request: bytes
    # A digest of the reply, which finds it in the task's result. None if none was recorded.
    reply: bytes | None = None
    kept: KeptReply | None = None
    # The index, in `Trace.calls`, of the call that this one was made inside.
    parent: int | None = None
    # The request's digest without the times and UUIDs that the task made, if it had any.
    timeless_request: bytes | None = None
    # A digest of what else can shape the reply, such as a retriever's `k`. None if it is unknown.
    settings: bytes | None = None
    # For a model, checksums of its parameters and of the tools that it was offered.
    parts: Sequence[int] = ()


class Act(NamedTuple):
    """Something that must not happen twice."""

    kind: ActKind
    # What follows the node's name in an error, such as "sent POST to api.example.com".
    description: str
    # The tools that it happened inside, outermost first. A tool's own call ends with that tool.
    tools: tuple[str, ...] = ()
    # How many of its questions had been answered by then.
    answers: int = 0
    # The index, in `Trace.calls`, of the call that it is or that it happened inside.
    call: int | None = None


class StoreKey(NamedTuple):
    """An item of LangGraph's Store. A search has the key None, and its namespace is a prefix."""

    namespace: tuple[str, ...]
    key: str | None


class TracedQuestion(NamedTuple):
    """One `interrupt()` that the task reached."""

    # A digest of the value that was shown. The value itself is in the task's writes.
    digest: bytes
    # The run of the task in which it was first asked.
    span: Span


class PromptFile(NamedTuple):
    """A prompt or settings file that counts for the task's node."""

    name: str
    # Whether a diff may show its text.
    is_shown: bool


@dataclass  # Not frozen, because that makes it several times slower to build.
class Trace:
    """What a task did, over all its attempts: retries, failures and resumes.

    Attributes:
        span: When the last attempt ran.
        calls: The calls, in the order in which they began.
        acts: What was seen, or cannot be ruled out. Use `side_effects` to judge them.
        store_reads: The Store's keys and prefixes that were read.
        store_writes: The Store's keys that were put or deleted.
        files_read: Absolute paths of the files and folders that were read, libraries' aside.
        files_written: Absolute paths of the files that were created or replaced.
        other_reads: The databases and servers that were read from, such as "psycopg".
        questions: The task's own questions, in order.
        calls_before_wait: How many of the calls an unfinished task made before it last waited.
        prompt_files: Those of the files that count as the node's code does.
        is_partial: Whether calls, keys or files are left out: the task had more than a trace lists,
            or its run has been superseded.
        uuids: The first six digits of the random UUIDs that it made, up to a limit.
        is_async: Whether it ran under `ainvoke` or `astream`.
    """

    span: Span
    calls: tuple[Call, ...] = ()
    acts: tuple[Act, ...] = ()
    store_reads: tuple[StoreKey, ...] = ()
    store_writes: tuple[StoreKey, ...] = ()
    files_read: tuple[str, ...] = ()
    files_written: tuple[str, ...] = ()
    other_reads: tuple[str, ...] = ()
    questions: tuple[TracedQuestion, ...] = ()
    calls_before_wait: int = 0
    prompt_files: tuple[PromptFile, ...] = ()
    is_partial: bool = False
    uuids: tuple[str, ...] = ()
    is_async: bool = False

    @property
    def is_empty(self) -> bool:
        """Whether the task only computed."""
        return self == Trace(self.span, is_async=self.is_async)

    @property
    def tools(self) -> list[str]:
        """The names of the tools that were called, each once."""
        return list(dict.fromkeys(call.name for call in self.calls if call.kind == CallKind.TOOL))

    @property
    def reads_outside(self) -> bool:
        """Whether the result may depend on anything but the state, the code and a model."""
        if any(call.kind in (CallKind.TOOL, CallKind.RETRIEVER) for call in self.calls):
            return True
        return any((self.store_reads, self.files_read, self.other_reads, self.acts))

    @property
    def writes_outside(self) -> bool:
        """Whether the task may have written anywhere but to the state, harmlessly or not."""
        return any((self.store_writes, self.files_written, self.acts))

    def side_effects(self, declared: Callable[[str], bool | None]) -> list[Act]:
        """The acts that count. What is declared on the node itself is the caller's to apply.

        Args:
            declared: Gives, for a tool's name, its `declare(side_effects=...)` or None. All
                that happened inside a tool that is declared harmless is left out.
        """
        return [act for act in self.acts if False not in map(declared, act.tools)]

    @property
    def holds_data(self) -> bool:
        """Whether it holds more than digests and descriptions: a reply, a key or a path."""
        if self.store_reads or self.store_writes or self.files_read or self.files_written:
            return True
        return bool(self.calls) and any(call.kept for call in self.calls)

    def encode(self) -> bytes:
        """The bytes to store. The storage layer compresses and encrypts them."""
        start = math.floor(self.span.start * 1000)
        fields: list[Any] = [start, math.ceil(self.span.end * 1000) - start]
        rest = _stored_values(self)
        if any(rest):  # Most tasks have only a span.
            fields += rest
            while not fields[-1]:
                fields.pop()
        return ormsgpack.packb(fields, default=tuple, option=ormsgpack.OPT_REPLACE_SURROGATES)

    @classmethod
    def decode(cls, data: bytes) -> Trace:
        """The trace that `encode` was given, with its span widened to whole milliseconds.

        Raises:
            Damaged: The bytes are no trace.
        """
        try:
            start, length, *rest = unpack(data)
            readers = _STORED_FIELDS.items()
            fields = {name: read(value) for (name, read), value in zip(readers, rest, strict=False)}
            return cls(Span(start / 1000, (start + length) / 1000), **fields)
        except (TypeError, ValueError) as error:
            raise Damaged("a trace has the wrong shape") from error


def _each(read: Callable[..., Any]) -> Callable[[Any], tuple[Any, ...]]:
    return lambda rows: tuple(read(*row) for row in rows)


def _call(kind: int, name: str, request: bytes, reply: Any, kept: Any, *rest: Any) -> Call:
    if kept is not None:
        kept = KeptReply(*kept)
    call = Call(CallKind(kind), name, request, reply, kept, *rest)
    return call._replace(parts=tuple(call.parts))


def _act(kind: int, description: str, tools: list[str], answers: int, call: int | None) -> Act:
    return Act(ActKind(kind), description, tuple(tools), answers, call)


def _store_key(namespace: list[str], key: str | None) -> StoreKey:
    return StoreKey(tuple(namespace), key)


def _question(digest: bytes, span: list[float]) -> TracedQuestion:
    return TracedQuestion(digest, Span(*span))


# The fields after the span, in their stored order, each with the function that reads it back.
_STORED_FIELDS: dict[str, Callable[[Any], Any]] = {
    "is_async": bool,
    "calls": _each(_call),
    "acts": _each(_act),
    "questions": _each(_question),
    "calls_before_wait": int,
    "uuids": tuple,
    "other_reads": tuple,
    "store_reads": _each(_store_key),
    "store_writes": _each(_store_key),
    "files_read": tuple,
    "files_written": tuple,
    "prompt_files": _each(PromptFile),
    "is_partial": bool,
}
_stored_values = attrgetter(*_STORED_FIELDS)


@dataclass(frozen=True)
class Request:
    """A call that is about to be made.

    Attributes:
        kind: What is called.
        name: As in `Call`.
        digest: As `Call.request`.
        timeless_digest: As `Call.timeless_request`.
        settings: As `Call.settings`.
        callee: The live model, tool, retriever, HTTP client or Store.
        arguments: What the digest was made from, as plain data where that is possible.
        parts: As `Call.parts`.
        harmless: False if making the call is itself an act, as it is for most tools.
    """

    kind: CallKind
    name: str
    digest: bytes
    timeless_digest: bytes | None
    settings: bytes | None
    callee: Any
    arguments: Any
    parts: Sequence[int] = ()
    harmless: bool = True


class Reply(NamedTuple):
    """What to answer a call with, in place of making it."""

    value: Any
    # What the call did when it was really made. The new trace takes these over.
    acts: tuple[Act, ...] = ()


class Interceptor:
    """Is asked before each call and act of a task. This base class lets everything happen.

    An error that a method raises is raised inside the task, and again when the task ends, so a
    node that catches it cannot go on as if nothing had happened.
    """

    def before_call(self, request: Request) -> Reply | None:
        """Return a reply to answer the call with, or None to let it be made."""
        return None

    def before_act(self, act: Act) -> None:
        """Raise to keep the act from happening."""

    def before_unrecorded(self, reading: str) -> None:
        """Raise to prevent a read whose result no trace has, such as "uses a database"."""
