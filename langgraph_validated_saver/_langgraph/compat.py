"""What newer releases of LangGraph have and older supported ones lack, under one name for all.

Each stand-in is used only where LangGraph has no such thing. The manifest says from which
release each name must exist, so a rename in a later release is an error and never gets a stand-in.
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from inspect import signature
from typing import TYPE_CHECKING, Any, NamedTuple

import langgraph.types
from langgraph._internal._constants import NO_WRITES, RESUME
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.serde import types as serde_types
from langgraph.pregel._algo import prepare_next_tasks
from langgraph.pregel._loop import PregelLoop

__all__ = [
    "EXT_TRANSCRIPT_REF",
    "STORES_CACHE_HITS",
    "Transcript",
    "TranscriptChannel",
    "TranscriptConflictError",
    "TranscriptEntry",
    "TranscriptRef",
    "TranscriptWrite",
    "fork_at_start",
    "prepare_tasks_after_breakpoint",
    "question_id",
    "snapshot_deltas",
    "with_end_marker",
]

if TYPE_CHECKING or find_spec("langgraph.channels.transcript"):
    from langgraph.channels.transcript import TranscriptChannel
else:

    class TranscriptChannel:
        """Stands in before LangGraph 1.3.2, where no graph has such a channel."""


if TYPE_CHECKING or hasattr(serde_types, "_TranscriptRef"):
    from langgraph.checkpoint.base import TranscriptConflictError
    from langgraph.checkpoint.serde.jsonplus import EXT_TRANSCRIPT_REF
    from langgraph.checkpoint.serde.types import _Transcript as Transcript
    from langgraph.checkpoint.serde.types import _TranscriptEntry as TranscriptEntry
    from langgraph.checkpoint.serde.types import _TranscriptRef as TranscriptRef
    from langgraph.checkpoint.serde.types import _TranscriptWrite as TranscriptWrite
else:
    # Before langgraph-checkpoint 4.4. A database can still hold a newer worker's transcripts,
    # which must survive pruning and export.
    EXT_TRANSCRIPT_REF = 8

    class TranscriptConflictError(Exception):
        """A transcript already has an entry at this position."""

    class TranscriptEntry(NamedTuple):
        """One message of a transcript."""

        seq: int
        message_id: str
        value: Any

    class Transcript(NamedTuple):
        """The entries of a transcript, up to some head."""

        transcript_id: str
        entries: list[TranscriptEntry]
        has_later_entries: bool

    class TranscriptRef(NamedTuple):
        """What a checkpoint holds in place of a transcript."""

        transcript_id: str
        head: int

    class TranscriptWrite(NamedTuple):
        """The entries that one checkpoint adds to a transcript."""

        transcript_id: str
        base: int
        head: int
        entries: Sequence[TranscriptEntry] = ()
        parent_transcript_id: str | None = None
        fork_seq: int | None = None


# Early releases apply a hit of the node cache without passing it to `put_writes`.
STORES_CACHE_HITS = "cached" in signature(PregelLoop.put_writes).parameters


def question_id(task_ns: str, answered: int) -> str:
    """The id that LangGraph gives to a task's question, after `answered` earlier ones.

    Before LangGraph 1.2.20, all the questions of one task have the same id.
    """
    if hasattr(langgraph.types, "_interrupt_id"):
        return langgraph.types._interrupt_id(task_ns, answered)
    return langgraph.types.Interrupt.from_ns(None, task_ns).id


def fork_at_start(loop: Any) -> None:
    """Have a loop that starts from a named checkpoint begin a new branch, whatever made that one.

    Before LangGraph 1.2.13, it goes on in place from a checkpoint that an edit or a fork made.
    """
    if hasattr(loop, "_addressed_checkpoint_superseded"):
        loop._addressed_checkpoint_superseded = True
    else:
        loop.checkpoint_metadata = {**loop.checkpoint_metadata, "source": "loop"}
        # Or else the new branch would replay the old one's writes too.
        snapshot_deltas(loop)


def snapshot_deltas(loop: Any) -> None:
    """Have a loop's next checkpoint hold the whole value of each `DeltaChannel`."""
    channels = [key for key, spec in loop.specs.items() if isinstance(spec, DeltaChannel)]
    if hasattr(loop, "_delta_channels_forced_snapshot"):
        loop._delta_channels_forced_snapshot.update(channels)
    else:
        loop._delta_channels_with_overwrite.update(channels)


def prepare_tasks_after_breakpoint(loop: Any) -> None:
    """Give a loop that stops after a node the tasks that come next, as later releases do."""
    if not any(task.writes for task in loop.tasks.values()):
        return
    loop.tasks = prepare_next_tasks(
        loop.checkpoint,
        [],
        loop.nodes,
        loop.channels,
        loop.managed,
        loop.config,
        loop.step,
        loop.stop,
        for_execution=True,
        store=None,
        checkpointer=None,
        manager=None,
    )


def with_end_marker(writes: Sequence[tuple[str, Any]]) -> Sequence[tuple[str, Any]]:
    """Return a task's last writes, marked as a result if they hold nothing but its answers.

    Early releases leave the marker out, so a node that was answered and returned nothing would
    seem not to have run.
    """
    if all(channel == RESUME for channel, _ in writes):
        return [*writes, (NO_WRITES, None)]
    return writes
