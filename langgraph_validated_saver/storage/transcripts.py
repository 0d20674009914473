"""Append-only message logs, which a checkpoint points into.

A transcript's row at position 0 says which transcript it forked from, and where.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import ormsgpack

from .._langgraph.compat import TranscriptConflictError
from ..errors import UsageError
from .backend import Transaction
from .codec import Codec, Packed
from .frames import Damaged, frame, unframe, unpack
from .keys import text_key
from .schema import target
from .threads import ThreadRow

# A transcript's id, and the position of the last entry that counts.
Fork = tuple[str, int]


class Append(NamedTuple):
    """Entries (position, message id, value) that take a transcript from `base` to `head`."""

    transcript_id: str
    base: int
    head: int
    entries: list[tuple[int, str, Packed]]
    parent_id: str | None
    fork_at: int | None

    @property
    def fork(self) -> Fork | None:
        """Where the transcript branches off another, if it does."""
        if self.parent_id is None or self.fork_at is None:
            return None
        return self.parent_id, self.fork_at


class _Header(NamedTuple):
    """A transcript's row at position 0."""

    fork: Fork | None


def key(ns: str, transcript_id: str) -> int:
    """The `transcript` column of a transcript's rows."""
    return text_key(f"{ns}\0{transcript_id}")


class Transcripts:
    """The transcripts of one namespace, within one transaction."""

    def __init__(self, tx: Transaction, codec: Codec, tk: bytes, ns: str) -> None:
        self._tx = tx
        self._codec = codec
        self._tk = tk
        self._ns = ns

    def read(self, transcript_id: str, head: int) -> tuple[list[tuple[int, Any]], bool]:
        """The (position, [message id, tag, data]) up to `head`, and whether there are more."""
        later = self._last_position(transcript_id, self._header(transcript_id)) > head
        entries: list[tuple[int, Any]] = []
        for name, through in self.lineage(transcript_id, head):
            entries[:0] = self._rows(name, 1, through)
        if len(entries) != head:
            raise UsageError(
                f"Transcript {transcript_id} has {len(entries)} entries up to {head}. "
                "Pass a pointer taken from a checkpoint of this thread."
            )
        return entries, later

    def lineage(self, transcript_id: str, head: int) -> list[Fork]:
        """The transcript and those that it forked from, each with the last entry it lends."""
        line = [(transcript_id, head)]
        while True:
            header = self._header(line[-1][0])
            if header is None or header.fork is None:
                return line
            parent_id, fork_at = header.fork
            if any(parent_id == name for name, _ in line):
                raise Damaged("a transcript forks from itself")
            line.append((parent_id, min(line[-1][1], fork_at)))

    def append(
        self, thread: ThreadRow, write: Append, versioned: bool, parent_heads: Mapping[str, int]
    ) -> None:
        """Store new entries, after checking that they continue the parent checkpoint's.

        Args:
            versioned: Whether the checkpoint gives the channel a new version.
            parent_heads: Where the parent checkpoint points into each transcript.
        """
        name = write.transcript_id
        header = self._header(name)
        last = self._last_position(name, header)
        problem = _malformation(write)
        if problem is None:
            problem = _discontinuity(write, header, last, versioned, parent_heads)
        if problem:
            raise UsageError(f"Transcript {name} was not written: {problem}.")
        if write.entries and header and last > write.base:
            raise TranscriptConflictError(f"Transcript {name} has entries after {write.base}.")
        rows: list[tuple[int, Any]] = [] if header else [(0, write.fork)]
        rows += [(at, (message, value.tag, value.data)) for at, message, value in write.entries]
        framed = [
            (at, frame(self._codec, ormsgpack.packb(fields), b"%d" % at)) for at, fields in rows
        ]
        own, seq = key(self._ns, name), thread.next_seq()
        self._tx.insert(target("vs_transcripts"), [(self._tk, own, at, seq, b) for at, b in framed])

    def check_replay(self, write: Append) -> None:
        """A checkpoint that is put again must bring the entries that it brought before."""
        stored = dict(self._rows(write.transcript_id, write.base + 1, write.head))
        for at, message_id, _ in write.entries:
            if at not in stored or stored[at][0] != message_id:
                raise TranscriptConflictError(
                    f"Entry {at} of transcript {write.transcript_id} is already another message."
                )

    def _header(self, transcript_id: str) -> _Header | None:
        """The transcript's header, or None if it is not stored yet."""
        rows = self._rows(transcript_id, 0, 0)
        if not rows:
            return None
        fork = rows[0][1]
        return _Header(None if fork is None else tuple(fork))

    def _last_position(self, transcript_id: str, header: _Header | None) -> int:
        """The position of its last entry, or with none of its own that of its fork."""
        ((last,),) = self._tx.rows(
            "SELECT max(position) FROM vs_transcripts WHERE tk = ? AND transcript = ?",
            (self._tk, key(self._ns, transcript_id)),
        )
        if last:
            return int(last)
        if header and header.fork:
            return header.fork[1]
        return 0

    def _rows(self, transcript_id: str, first: int, last: int) -> list[tuple[int, Any]]:
        rows = self._tx.rows(
            "SELECT position, body FROM vs_transcripts WHERE tk = ? AND transcript = ? "
            "AND position BETWEEN ? AND ? ORDER BY position",
            (self._tk, key(self._ns, transcript_id), first, last),
        )
        return [(at, unpack(unframe(self._codec, body, b"%d" % at))) for at, body in rows]


def _malformation(write: Append) -> str | None:
    """What is wrong with a write in itself, if anything."""
    if (write.parent_id is None) != (write.fork_at is None):
        return "a fork needs both a parent and a position"
    if not all(isinstance(message, str) and message for _, message, _ in write.entries):
        return "every entry needs a message id"
    if [at for at, _, _ in write.entries] != list(range(write.base + 1, write.head + 1)):
        return f"its entries must be numbered {write.base + 1} to {write.head}"
    if not 0 <= write.base <= write.head:
        return "its head lies before its base"
    return None


def _discontinuity(
    write: Append,
    header: _Header | None,
    last: int,
    versioned: bool,
    parent_heads: Mapping[str, int],
) -> str | None:
    """Why a write does not follow on what is stored, if it does not."""
    if header and write.fork and write.fork != header.fork:
        return "it already forks from another place"
    if not versioned:
        if header is None or write.entries or write.head > last:
            return "an unchanged channel must point at stored entries"
        return None
    if header:
        if parent_heads.get(write.transcript_id) != write.base:
            return "it does not continue from the parent checkpoint"
        return None
    start = 0
    if write.fork:
        parent_id, start = write.fork
        if not 0 <= start <= parent_heads.get(parent_id, -1):
            return "the parent checkpoint does not hold the entry that it forks from"
    if write.base != start:
        return "it starts past its fork"
    return None
