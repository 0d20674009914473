"""Choosing how a value is stored: inline, as one that is stored already, as a delta or whole."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from . import delta
from .backend import Row, Transaction
from .blobs import Blobs, Inline, Rebuilt, Ref, Slot, blob_row, checksum, remember_value
from .codec import Packed
from .frames import Damaged
from .schema import target
from .store import Store
from .threads import ThreadRow

# A value under this many bytes is not worth looking for elsewhere.
_SHARE_FROM = 256
# Below this size, looking for a similar value costs more than it could save.
_BORROW_FROM = 4096
_RECENT_VALUES = 8
# Reading costs more per link than per byte. So in a large value, one link in this many repeats
# the changes of those before it, and lets a reader skip them.
_STRIDE = 32
_STRIDE_FROM = 65_536


class RecentValue(NamedTuple):
    """A large value that was stored a moment ago.

    The same bytes tend to come again: the input holds a value, then a write, then a checkpoint.
    """

    ref: Ref
    data: bytes
    # The work of reading its chain. See `delta.cost`.
    cost: int


class BlobWriter:
    """Turns values into slots within one transaction, and collects the rows that they need."""

    def __init__(
        self, tx: Transaction, store: Store, thread: ThreadRow, recent: list[RecentValue]
    ) -> None:
        self.recent = recent
        self._tx = tx
        self._store = store
        self._thread = thread
        self._added: dict[Ref, Rebuilt] = {}
        self._replaced: list[Ref] = []
        self._rows: list[Row] = []

    def slot(
        self, value: Packed, inline_up_to: int, previous: Slot | None, nearby: Iterable[Slot] = ()
    ) -> Slot:
        """Store a value in the least space that is quick to find.

        Args:
            inline_up_to: The most bytes that the caller's row takes inline.
            previous: What the value replaces, and so probably resembles.
            nearby: Other values that it may resemble.
        """
        size = len(value.data)
        if size <= inline_up_to and size < _SHARE_FROM:
            return Inline(value.tag, value.data)
        for recent in self.recent:
            if recent.data == value.data and recent.ref.tag == value.tag:
                return recent.ref
        if isinstance(previous, Ref):
            ref = self._as_delta(value, previous, replaces=True)
            if ref:
                if ref != previous:
                    self._replaced.append(previous)
                return ref
        ref = self._as_part_of_recent(value)
        if ref:
            return ref
        if size <= inline_up_to:
            return Inline(value.tag, value.data)
        # A subgraph or a Send starts with no previous value, yet is handed the whole history.
        if not isinstance(previous, Ref) and size >= _BORROW_FROM:
            ref = self._as_delta_of_similar(value, nearby)
            if ref:
                return ref
        return self._add(value, None, delta.whole(value.data), cost=size)

    def flush(self) -> None:
        """Insert the rows collected so far."""
        self._tx.insert(target("vs_blobs"), self._rows)
        self._rows = []

    def committed(self) -> None:
        """Put the new values in the saver's cache, in place of those that they replace."""
        for ref, rebuilt in self._added.items():
            remember_value(self._store, self._thread.tk, ref, rebuilt)
        for ref in self._replaced:
            self._store.values.drop((self._thread.tk, ref))

    def _as_part_of_recent(self, value: Packed) -> Ref | None:
        """Point into a recent value that holds this one, as the input holds a state key's."""
        size = len(value.data)
        for recent in reversed(self.recent):
            if not size <= len(recent.data) < 4 * size:
                continue
            start = recent.data.find(value.data)
            if start >= 0:
                link = delta.splice(b"", start, start + size, b"", 0)
                return self._add(value, recent.ref, [link], recent.cost + delta.cost(link, size))
        return None

    def _as_delta_of_similar(self, value: Packed, nearby: Iterable[Slot]) -> Ref | None:
        """Build on the value that is closest in size, and of those the newest."""
        size = len(value.data)
        refs = [recent.ref for recent in self.recent]
        refs += [slot for slot in nearby if isinstance(slot, Ref)]
        candidates = [ref for ref in refs if size // 32 < ref.size < size * 2]
        if not candidates:
            return None
        closest = min(candidates, key=lambda ref: (abs(ref.size - size), -ref.seq))
        return self._as_delta(value, closest, replaces=False)

    def _as_delta(self, value: Packed, source: Ref, replaces: bool) -> Ref | None:
        """Store the value as its difference from `source`, unless they share too little."""
        base = self._read(source)
        if base is None:
            return None
        if base.data == value.data and source.tag == value.tag:
            return source
        hops = source.hops + 1 if len(value.data) >= _STRIDE_FROM else 0
        if replaces and hops >= _STRIDE:
            hops = 0
            anchor = self._start_of_stride(source)
            link = delta.difference(anchor.data, value.data) if anchor else None
            if anchor and link and len(link) < len(value.data) // 2:
                return self._extend(value, anchor.ref, anchor.cost, link, hops)
        link = delta.difference(base.data, value.data)
        if link is None:
            return None
        return self._extend(value, source, base.cost, link, hops)

    def _extend(
        self, value: Packed, base: Ref, base_cost: int, link: bytes, hops: int
    ) -> Ref | None:
        """Add a link to a chain, unless the chain would then cost twice the value to read."""
        cost = base_cost + delta.cost(link, len(value.data))
        if cost > 2 * len(value.data) + 4096:
            return None
        return self._add(value, base, [link], cost, hops)

    def _start_of_stride(self, ref: Ref) -> RecentValue | None:
        """The value with which the stride that ends at `ref` began. None if it is damaged."""
        self.flush()
        blobs = Blobs(self._store, self._thread.tk)
        blobs.fetch(self._tx, [ref])
        try:
            seq = blobs.path(ref.seq)[: ref.hops + 1][-1]
            buffer, cost = blobs.rebuild(seq)
            return RecentValue(ref._replace(seq=seq), bytes(buffer), cost)
        except Damaged:
            return None

    def _read(self, ref: Ref) -> Rebuilt | None:
        """A stored value, from memory if possible. None if it is damaged."""
        if ref in self._added:
            return self._added[ref]
        for recent in self.recent:
            if recent.ref == ref:
                return Rebuilt(recent.data, recent.cost)
        blobs = Blobs(self._store, self._thread.tk, cached=True)
        blobs.fetch(self._tx, [ref])
        try:
            return blobs.read(ref)
        except Damaged:
            return None

    def _add(
        self, value: Packed, base: Ref | None, links: Iterable[bytes], cost: int, hops: int = 0
    ) -> Ref:
        """Collect the rows of a value's links. With no `base`, they start a chain."""
        chain, seq = (base.chain, base.seq) if base else (self._thread.counter + 1, None)
        for link in links:
            base_seq, seq = seq, self._thread.next_seq()
            row = blob_row(self._store.codec, self._thread.tk, chain, seq, base_seq, link)
            self._rows.append(row)
            if len(link) >= delta.PIECE_BYTES:
                self.flush()
        assert seq is not None
        ref = Ref(value.tag, chain, seq, len(value.data), checksum(value.data), hops)
        self._added[ref] = Rebuilt(value.data, cost)
        # A new list, since the writer keeps the old one in case this transaction is rolled back.
        self.recent = [*self.recent[1 - _RECENT_VALUES :], RecentValue(ref, value.data, cost)]
        return ref
