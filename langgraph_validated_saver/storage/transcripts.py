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

Fork = tuple[str, int]


class Append(NamedTuple):
    """Entries (position, message id, value) that take a transcript from `base` to `head`."""

    transcript_id: str
    base: int
    head: int
    entries: list[tuple[int, str, Packed]]
    parent_id: str | None
    fork_at: int | None


def key(ns: str, transcript_id: str) -> int:
    return text_key(f"{ns}\0{transcript_id}")


class Transcripts:
    """The transcripts of one namespace, within one transaction."""

    def __init__(self, tx: Transaction, codec: Codec, tk: bytes, ns: str) -> None:
        self._tx, self._codec, self._tk, self._ns = tx, codec, tk, ns

    def read(self, transcript_id: str, head: int) -> tuple[list[tuple[int, Any]], bool]:
        """The (position, [message id, tag, data]) up to `head`, and whether there are more."""
        later = self._extent(transcript_id)[1] > head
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
        while (header := self._rows(line[-1][0], 0, 0)) and (fork := header[0][1]):
            if any(fork[0] == name for name, _ in line):
                raise Damaged("a transcript forks from itself")
            line.append((fork[0], min(line[-1][1], fork[1])))
        return line

    def append(
        self, thread: ThreadRow, write: Append, versioned: bool, parent_heads: Mapping[str, int]
    ) -> None:
        name = write.transcript_id
        given = None if write.parent_id is None else [write.parent_id, write.fork_at]
        header, last = self._extent(name)
        if problem := self._fault(write, given, header, last, versioned, parent_heads):
            raise UsageError(f"Transcript {name} was not written: {problem}.")
        if write.entries and header and last > write.base:
            raise TranscriptConflictError(f"Transcript {name} has entries after {write.base}.")
        rows: list[tuple[int, Any]] = [] if header else [(0, given)]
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

    def _fault(
        self,
        write: Append,
        given: list[Any] | None,
        header: list[Any],
        last: int,
        versioned: bool,
        parent_heads: Mapping[str, int],
    ) -> str | None:
        if (write.parent_id is None) != (write.fork_at is None):
            return "a fork needs both a parent and a position"
        if not all(isinstance(message, str) and message for _, message, _ in write.entries):
            return "every entry needs a message id"
        if [at for at, _, _ in write.entries] != list(range(write.base + 1, write.head + 1)):
            return f"its entries must be numbered {write.base + 1} to {write.head}"
        if write.head < write.base or write.base < 0:
            return "its head lies before its base"
        if header and given and given != header[0]:
            return "it already forks from another place"
        if not versioned:
            unchanged = header and not write.entries and write.head <= last
            return None if unchanged else "an unchanged channel must point at stored entries"
        if header:
            continues = parent_heads.get(write.transcript_id) == write.base
            return None if continues else "it does not continue from the parent checkpoint"
        if given and not 0 <= given[1] <= parent_heads.get(given[0], -1):
            return "the parent checkpoint does not hold the entry that it forks from"
        return None if write.base == (given[1] if given else 0) else "it starts past its fork"

    def _extent(self, transcript_id: str) -> tuple[list[Any], int]:
        """The header, in a list that is empty if there is none, and the last position."""
        header = [fields for _, fields in self._rows(transcript_id, 0, 0)]
        ((last,),) = self._tx.rows(
            "SELECT max(position) FROM vs_transcripts WHERE tk = ? AND transcript = ?",
            (self._tk, key(self._ns, transcript_id)),
        )
        return header, last or (header[0][1] if header and header[0] else 0)

    def _rows(self, transcript_id: str, first: int, last: int) -> list[tuple[int, Any]]:
        rows = self._tx.rows(
            "SELECT position, body FROM vs_transcripts WHERE tk = ? AND transcript = ? "
            "AND position BETWEEN ? AND ? ORDER BY position",
            (self._tk, key(self._ns, transcript_id), first, last),
        )
        return [(at, unpack(unframe(self._codec, body, b"%d" % at))) for at, body in rows]
