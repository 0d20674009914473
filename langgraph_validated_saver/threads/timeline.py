"""What has happened to a thread, in order: its steps, forks, edits, repairs and progress."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from .._langgraph import names
from ..errors import ThreadNotFoundError
from ..runs.importing import takeover
from ..runs.session import settle
from ..storage import events, json_view, outputs, reading, sends
from ..storage.backend import Transaction
from ..storage.events import Event, to_datetime
from ..storage.integrity import reporting_damage
from ..storage.keys import thread_key
from ..storage.reading import Stored
from ..storage.rows import Kind, WriteRow
from ..storage.store import Store
from ..validation.record import RunFlag, UseFlag, record_in
from ..validation.snapshots import shown
from .failures import is_cancellation
from .listing import TaskProgress, ThreadInfo, read_info

# The argument by which deepagents' `task` tool names the subagent that it hands over to.
_SUBAGENT_ARGUMENT = "subagent_type"
# The key of a checkpoint's metadata under which `create_agent` puts the agent's name.
_AGENT_NAME = "lc_agent_name"


@dataclass(frozen=True)
class TimelineEntry:
    """One thing that happened.

    Attributes:
        at: When.
        kind: "input", "ran", "asked", "answered", "failed", "edit", "fork", "progress", or the
            kind of an `Event`.
        step: The root graph's step.
        node: The path of the node.
        detail: The keys written, the question, the answer, the error, or an event's who and why.
        checkpoint_id: The checkpoint at which it happened.
        tasks: How many tasks of the node this stands for.
        on_branch: False on a branch that a fork or a repair has left behind.
        in_run: Whether it is of the current run: on the branch, and since the last new input.
        input: If it stands for one `Send`, the argument as JSON data, with what is long cut short.
        calls: The tools and subagents that a model asked for, or that the node ran.
        subagent: The name of the agent in which it happened, if that runs inside another graph.
    """

    at: datetime
    kind: str
    step: int | None = None
    node: str = ""
    detail: Any = None
    checkpoint_id: str | None = None
    tasks: int = 1
    on_branch: bool = True
    in_run: bool = False
    input: Any = None
    calls: tuple[str, ...] = ()
    subagent: str | None = None


@dataclass(frozen=True)
class CallOptions:
    """What a call to the graph gave it beside the input. None is not given, or not known.

    Attributes:
        interrupt_before, interrupt_after: Its breakpoints, if it stopped at one.
        max_concurrency, recursion_limit: Those of its config.
        is_async: Whether it was `ainvoke` or `astream`.
    """

    interrupt_before: Sequence[str] | None = None
    interrupt_after: Sequence[str] | None = None
    max_concurrency: int | None = None
    recursion_limit: int | None = None
    is_async: bool = False


@dataclass(frozen=True)
class Timeline:
    """A thread's history.

    Attributes:
        thread: Where the thread stands now.
        head: The id of the root graph's latest checkpoint.
        entries: What happened, oldest first.
        events: Its accepts, invalidations and repairs, which `entries` has too.
        invalidated: The nodes whose results have been marked stale by hand.
        last_call: How the last call ran it, for a resume from elsewhere to keep.
    """

    thread: ThreadInfo
    head: str
    entries: list[TimelineEntry]
    events: list[Event]
    invalidated: frozenset[str]
    last_call: CallOptions

    def to_dict(self) -> dict[str, Any]:
        """Return it as plain JSON data."""
        entries = [json_view.plain_fields(entry) for entry in self.entries]
        without_entries = replace(self, entries=[])
        plain = json_view.plain_fields(without_entries)
        return plain | {"entries": entries, "invalidated": sorted(self.invalidated)}


def timeline(store: Store, thread_id: str) -> Timeline:
    """Read a thread's timeline. Raises `ThreadNotFoundError`."""

    def read(tx: Transaction) -> Timeline:
        thread = read_info(tx, store, thread_id)
        history = _History(tx, store, thread_id)
        happened = events.load(tx, store.codec, thread_key(thread_id))
        entries = [*history.entries(), *map(_of_event, happened)]
        entries += map(_of_progress, thread.progress)
        entries.sort(key=lambda entry: entry.at)
        return Timeline(
            thread, history.head, _merged(entries), happened, history.invalidated, history.last_call
        )

    settle(store, thread_id)
    with reporting_damage(store, thread_id):
        return takeover.read(store, thread_id, read)


class _RootCheckpoint(NamedTuple):
    """What the timeline keeps of a checkpoint of the root graph."""

    parent: str | None
    step: int
    begins_run: bool


class _Found(NamedTuple):
    """An entry, with its row's number and the root graph's checkpoint under which it happened."""

    seq: int
    root_id: str
    entry: TimelineEntry


class _History:
    """Reads all of a thread's checkpoints, and keeps what they say without their values."""

    def __init__(self, tx: Transaction, store: Store, thread_id: str) -> None:
        head = reading.latest_id(tx, thread_key(thread_id), "")
        if head is None:
            raise ThreadNotFoundError(thread_id)
        self.head = head
        self.invalidated: frozenset[str] = frozenset()
        self.last_call = CallOptions()
        self._outputs_on_branch = {row.seq for row in outputs.on_branch(tx, store, thread_id)}
        self._arguments = sends.SendArguments(tx, store, thread_id)
        self._roots: dict[str, _RootCheckpoint] = {}
        self._found: list[_Found] = []
        for stored in reading.listed(store, reading.Listing(thread_id), tx):
            self._add(stored)

    def entries(self) -> Iterator[TimelineEntry]:
        """Yield the entries in the order in which they were stored."""
        in_run = self._branch()
        for _, root_id, entry in sorted(self._found, key=lambda found: found.seq):
            on_branch = entry.on_branch and root_id in in_run
            step = entry.step
            # A subgraph counts steps of its own. Here it goes by that of the node around it.
            if root_id != entry.checkpoint_id and root_id in self._roots:
                step = self._roots[root_id].step + 1
            is_in_run = on_branch and in_run[root_id]
            yield replace(entry, step=step, on_branch=on_branch, in_run=is_in_run)

    def _branch(self) -> dict[str, bool]:
        """The root graph's checkpoints on the branch, each with whether it is in the run."""
        in_run: dict[str, bool] = {}
        at: str | None = self.head
        is_before_run = False
        while at in self._roots and at not in in_run:
            in_run[at] = not is_before_run
            is_before_run |= self._roots[at].begins_run
            at = self._roots[at].parent
        return in_run

    def _add(self, stored: Stored) -> None:
        """Take in one checkpoint and its writes."""
        row = stored.row
        root_id = stored.skeleton[1].get("parents", {}).get("", "") if row.ns else row.id
        self._found += [_Found(row.seq, root_id, one) for one in self._of_checkpoint(stored)]
        for write in stored.writes:
            self._found += [_Found(write.seq, root_id, e) for e in self._of_write(stored, write)]
        if not row.ns:
            self._add_root(stored)

    def _add_root(self, stored: Stored) -> None:
        """Note where a checkpoint of the root graph lies, and what the head says of the run."""
        row = stored.row
        record = record_in(row.record)
        begins_run = bool(record.marks & RunFlag.BEGINS_RUN) if record else row.origin == "input"
        self._roots[row.id] = _RootCheckpoint(row.parent, stored.step, begins_run)
        if record and row.id == self.head:
            invalid = [key for key, use in record.uses.items() if use.flags & UseFlag.INVALID]
            self.invalidated = frozenset(shown(path) for path, _ in invalid)
            before, after = record.breakpoints or (None, None)
            limits = record.max_concurrency, record.recursion_limit
            self.last_call = CallOptions(before, after, *limits, record.is_async)

    def _of_checkpoint(self, stored: Stored) -> Iterator[TimelineEntry]:
        """Yield the edit, fork or input that made the checkpoint, if one did."""
        row = stored.row
        at = datetime.fromisoformat(stored.skeleton[0]["ts"])
        entry = partial(TimelineEntry, at.replace(tzinfo=at.tzinfo or UTC), checkpoint_id=row.id)
        edits = [write for write in stored.writes if write.kind == Kind.EDIT]
        if edits or row.origin == "edit":
            nodes = ", ".join(dict.fromkeys(write.node for write in edits))
            keys = [key for write in edits for key in _keys(write)]
            yield entry("edit", stored.step, nodes, keys)
        elif row.origin in ("fork", "input") and not row.ns:
            yield entry(row.origin, stored.step)

    def _of_write(self, stored: Stored, write: WriteRow) -> Iterator[TimelineEntry]:
        """Yield what one row says: that a task ran, asked or failed, or that an answer came."""
        value = stored.blobs.value
        entry = partial(
            TimelineEntry,
            to_datetime(write.created_at),
            step=stored.step + 1,
            checkpoint_id=stored.row.id,
            subagent=stored.skeleton[1].get(_AGENT_NAME) if stored.row.ns else None,
        )
        argument = self._arguments.of(write)
        # An agent sends each tool call as a task of its own.
        sent_calls = tuple(_sent_calls(argument))
        of_task = partial(entry, node=write.node, input=json_view.brief(argument))
        if write.kind in (Kind.OUTPUT, Kind.UNSAVED):
            written = (value(slot) for key, slot in write.slots if outputs.holds_output(key))
            yield of_task(
                "ran",
                detail=_keys(write),
                on_branch=write.seq in self._outputs_on_branch,
                calls=sent_calls or tuple(_calls_in(written)),
            )
            return
        for channel, slot in write.slots:
            if channel == names.INTERRUPT:
                for question in names.questions([(channel, value(slot))]):
                    asked = getattr(question, "value", question)
                    yield of_task("asked", detail=asked, calls=sent_calls)
            elif channel == names.ERROR:
                yield of_task("failed", detail=value(slot), calls=sent_calls)
            elif channel == names.RESUME and write.kind == Kind.ANSWER:
                yield entry("answered", detail=value(slot))


def _keys(write: WriteRow) -> list[str]:
    return list(dict.fromkeys(key for key, _ in write.slots if names.is_state_key(key)))


def _calls_in(values: Iterable[Any]) -> Iterator[str]:
    """Name the tools that a node's last message asks for, or that its last messages answer."""
    for value in values:
        messages = value if isinstance(value, list) else [value]
        # A subgraph's node writes the whole conversation, of which only the end is its own.
        answered = []
        for message in reversed(messages):
            if getattr(message, "type", None) != "tool":
                break
            answered.append(message.name)
        yield from filter(None, reversed(answered))
        if messages and getattr(messages[-1], "type", None) == "ai":
            yield from map(_call_name, getattr(messages[-1], "tool_calls", ()))


def _sent_calls(argument: Any) -> Iterator[str]:
    """Name the tool calls in a `Send`'s argument: a list of them, or one with the state beside."""
    if isinstance(argument, Mapping):
        argument = [argument.get("tool_call", argument)]
    if isinstance(argument, list):
        for call in argument:
            if isinstance(call, Mapping) and call.get("type") == "tool_call":
                yield _call_name(call)


def _call_name(call: Mapping[str, Any]) -> str:
    arguments = call.get("args")
    if isinstance(arguments, Mapping) and _SUBAGENT_ARGUMENT in arguments:
        return str(arguments[_SUBAGENT_ARGUMENT])
    return str(call.get("name"))


def _of_progress(task: TaskProgress) -> TimelineEntry:
    amount = {"done": task.done, "total": task.total}
    return TimelineEntry(task.saved_at, "progress", None, task.node, amount, input=task.input)


def _of_event(event: Event) -> TimelineEntry:
    detail = {"who": event.who, "reason": event.reason, **event.details}
    return TimelineEntry(event.at, event.kind, None, "", detail, event.checkpoint_id)


def _merged(entries: list[TimelineEntry]) -> list[TimelineEntry]:
    """Leave out the entries that only echo another, and make one of a node's tasks in one step."""
    return _grouped(_without_passed_up(_without_cancelled(entries)))


def _was_cancelled(entry: TimelineEntry) -> bool:
    return entry.kind == "failed" and is_cancellation(entry.detail)


def _without_cancelled(entries: list[TimelineEntry]) -> Iterator[TimelineEntry]:
    """Leave out the tasks that were stopped because another of their step had failed."""
    failures = (entry for entry in entries if entry.kind == "failed")
    failed_steps = {entry.step for entry in failures if not _was_cancelled(entry)}
    for entry in entries:
        if not (_was_cancelled(entry) and entry.step in failed_steps):
            yield entry


def _without_passed_up(entries: Iterable[TimelineEntry]) -> list[TimelineEntry]:
    """Keep a subgraph's question or error, and not the same again from the node around it."""
    kept: list[TimelineEntry] = []
    for entry in entries:
        if not kept or not _is_passed_up(entry, kept[-1]):
            kept.append(entry)
        elif kept[-1].input is None:  # The `Send` is known only to the outer node.
            kept[-1] = replace(kept[-1], input=entry.input, calls=kept[-1].calls or entry.calls)
    return kept


def _is_passed_up(entry: TimelineEntry, previous: TimelineEntry) -> bool:
    is_same_kind = entry.kind == previous.kind and entry.kind in ("asked", "failed")
    return is_same_kind and previous.node.startswith(f"{entry.node}/")


def _grouped(entries: list[TimelineEntry]) -> list[TimelineEntry]:
    """Count the tasks of one node and step that ran, or were cancelled, in a single entry."""
    groups: dict[object, TimelineEntry] = {}
    for index, entry in enumerate(entries):
        key: object = index
        if entry.kind == "ran" or _was_cancelled(entry):
            key = entry.kind, entry.checkpoint_id, entry.node, entry.on_branch, entry.calls
        if key in groups:
            groups[key] = replace(groups[key], tasks=groups[key].tasks + 1, input=None)
        else:
            groups[key] = entry
    return list(groups.values())
