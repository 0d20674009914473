"""Choosing how a value is stored: inline, as one that is stored already, as a delta or whole."""

from __future__ import annotations

from collections.abc import Iterable

from . import delta
from .backend import Row, Transaction
from .blobs import Blobs, Inline, Ref, Slot, blob_row, checksum
from .codec import Packed
from .frames import Damaged
from .schema import target
from .store import Store
from .threads import ThreadRow

_RECENT = 8
# Below this size, looking for a similar value costs more than it could save.
_BORROW_FROM = 4096
# Reading costs more per link than per byte. So in a large value, one link in this many repeats
# the changes of those before it, and lets a reader skip them.
_STRIDE = 32
_STRIDE_FROM = 65_536


class BlobWriter:
    """Turns values into slots within one transaction, and collects the rows that they need."""

    def __init__(
        self, tx: Transaction, store: Store, tk: bytes, recent: list[tuple[Ref, bytes, int]]
    ):
        self._tx, self._store, self._tk = tx, store, tk
        # A node's output is usually the next checkpoint's value too, and the input holds both.
        self.recent = recent
        self._new: dict[Ref, tuple[bytes, int]] = {}
        self._replaced: list[Ref] = []
        self._rows: list[Row] = []

    def slot(
        self,
        value: Packed,
        inline_up_to: int,
        thread: ThreadRow,
        previous: Slot | None,
        nearby: Iterable[Slot] = (),
    ) -> Slot:
        """`previous` is what the value replaces. It may also resemble one of `nearby`."""
        data = value.data
        if len(data) <= inline_up_to and len(data) < 256:
            return Inline(value.tag, data)
        for ref, known, _ in self.recent:
            if known == data and ref.tag == value.tag:
                return ref
        if isinstance(previous, Ref) and (derived := self._derive(value, thread, previous, True)):
            if derived != previous:
                self._replaced.append(previous)
            return derived
        for ref, known, cost in reversed(self.recent):
            if len(data) <= len(known) < 4 * len(data) and (start := known.find(data)) >= 0:
                link = delta.splice(b"", start, start + len(data), b"", 0)
                return self._add(
                    value, thread.next_seq(), ref, link, cost + delta.cost(link, len(data))
                )
        if len(data) <= inline_up_to:
            return Inline(value.tag, data)
        # A subgraph or a Send starts with no previous value, yet is handed the whole history.
        if not isinstance(previous, Ref) and len(data) >= _BORROW_FROM:
            similar = self._closest(len(data), nearby)
            if similar and (derived := self._derive(value, thread, similar, False)):
                return derived
        return self._add(value, thread.next_seq(), None, delta.WHOLE + data, len(data))

    def flush(self) -> None:
        self._tx.insert(target("vs_blobs"), self._rows)
        self._rows = []

    def committed(self) -> None:
        for ref, known in self._new.items():
            self._store.values.put((self._tk, ref), known, len(known[0]) + 200)
        for ref in self._replaced:
            self._store.values.drop((self._tk, ref))

    def _closest(self, size: int, nearby: Iterable[Slot]) -> Ref | None:
        refs = [*(ref for ref, _, _ in self.recent), *(s for s in nearby if isinstance(s, Ref))]
        alike = (ref for ref in refs if size // 32 < ref.size < size * 2)
        return min(alike, key=lambda ref: (abs(ref.size - size), -ref.seq), default=None)

    def _derive(self, value: Packed, thread: ThreadRow, source: Ref, replaces: bool) -> Ref | None:
        data = value.data
        if not (base := self._base(source)):
            return None
        if base[0] == data and source.tag == value.tag:
            return source
        hops = source.hops + 1 if len(data) >= _STRIDE_FROM else 0
        if replaces and hops >= _STRIDE:
            hops, anchor = 0, self._anchor(source)
            link = delta.difference(anchor[1], data) if anchor else None
            if anchor and link and len(link) < len(data) // 2:
                return self._extend(value, thread, anchor[0], link, anchor[2], hops)
        link = delta.difference(base[0], data)
        return self._extend(value, thread, source, link, base[1], hops) if link else None

    def _extend(
        self, value: Packed, thread: ThreadRow, base: Ref, link: bytes, cost: int, hops: int
    ) -> Ref | None:
        cost += delta.cost(link, len(value.data))
        # Past twice the value's size, the chain costs more to read than a fresh start.
        if cost > 2 * len(value.data) + 4096:
            return None
        return self._add(value, thread.next_seq(), base, link, cost, hops)

    def _anchor(self, ref: Ref) -> tuple[Ref, bytes, int] | None:
        """Where the stride that ends at `ref` began, with the value there and its cost."""
        self.flush()
        blobs = Blobs(self._store, self._tk)
        blobs.fetch(self._tx, [ref])
        try:
            seq = blobs.path(ref.seq)[: ref.hops + 1][-1]
            return ref._replace(seq=seq), *blobs.rebuild(seq)
        except Damaged:
            return None

    def _base(self, ref: Ref) -> tuple[bytes, int] | None:
        if ref in self._new:
            return self._new[ref]
        blobs = Blobs(self._store, self._tk, cached=True)
        blobs.fetch(self._tx, [ref])
        try:
            return blobs.read(ref)
        except Damaged:
            return None

    def _add(
        self, value: Packed, seq: int, base: Ref | None, link: bytes, cost: int, hops: int = 0
    ) -> Ref:
        chain = base.chain if base else seq
        ref = Ref(value.tag, chain, seq, len(value.data), checksum(value.data), hops)
        codec = self._store.codec
        self._rows.append(blob_row(codec, self._tk, chain, seq, base.seq if base else None, link))
        self._new[ref] = value.data, cost
        self.recent = [*self.recent[1 - _RECENT :], (ref, value.data, cost)]
        return ref
