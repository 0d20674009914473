"""Large values. Each is stored once, as a link in a chain of deltas that starts whole."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import xxhash

from . import delta
from .backend import Query, Row, Transaction
from .codec import Codec, Packed
from .frames import Damaged, frame, unframe
from .store import Store
from .threads import ThreadRow


class Inline(NamedTuple):
    tag: str
    data: bytes


class Ref(NamedTuple):
    tag: str
    chain: int
    seq: int
    size: int
    checksum: int


Slot = Inline | Ref

_RECENT = 8
# Below this size, looking for a similar value costs more than it could save.
_BORROW_FROM = 4096


def inline_from(tag: Any, data: Any) -> Inline:
    if type(tag) is not str or type(data) is not bytes:
        raise Damaged("a value has the wrong shape")
    return Inline(tag, data)


def slot_from(fields: list[Any]) -> Slot:
    if len(fields) == 2:
        return inline_from(*fields)
    if list(map(type, fields)) != [str, int, int, int, int]:
        raise Damaged("a reference to a value has the wrong shape")
    return Ref(*fields)


def _place(chain: int, seq: int, base: int | None) -> bytes:
    return f"{chain} {seq} {base}".encode()


def blob_row(codec: Codec, tk: bytes, chain: int, seq: int, base: int | None, link: bytes) -> Row:
    return tk, chain, seq, base, frame(codec, link, _place(chain, seq, base))


class Blobs:
    """The chains that some slots of one thread need. Values are rebuilt after the transaction."""

    def __init__(self, store: Store, tk: bytes, cached: bool = False) -> None:
        self._store, self._tk, self._cached = store, tk, cached
        self.links: dict[int, tuple[int, int | None, bytes]] = {}
        self._held: dict[Ref, tuple[bytes, int]] = {}

    def queries(self, slots: Iterable[Slot]) -> list[Query]:
        newest: dict[int, int] = {}
        for slot in slots:
            if isinstance(slot, Ref) and slot.seq not in self.links and slot not in self._held:
                if self._cached and (known := self._store.values.get((self._tk, slot))):
                    self._held[slot] = known
                else:
                    newest[slot.chain] = max(slot.seq, newest.get(slot.chain, 0))
        sql = "SELECT seq, chain, base, body FROM vs_blobs WHERE tk = ? AND chain = ? AND seq <= ?"
        return [(sql, (self._tk, chain, seq)) for chain, seq in newest.items()]

    def take(self, results: Iterable[list[Row]]) -> None:
        for rows in results:
            self.links.update((row[0], row[1:]) for row in rows)

    def fetch(self, tx: Transaction, slots: Iterable[Slot]) -> None:
        if queries := self.queries(slots):
            self.take(tx.together(queries))

    def packed(self, slot: Slot) -> Packed:
        return Packed(slot.tag, slot.data if isinstance(slot, Inline) else self.read(slot)[0], ())

    def value(self, slot: Slot) -> Any:
        data = slot.data if isinstance(slot, Inline) else self.read(slot)[0]
        return self._store.codec.loads(slot.tag, data)

    def read(self, ref: Ref) -> tuple[bytes, int]:
        """The serialized value, and the cost of its chain."""
        if ref in self._held:
            return self._held[ref]
        codec, buffer, cost = self._store.codec, bytearray(), 0
        for seq in reversed(self._path(ref.seq)):
            chain, base, body = self.links[seq]
            link = unframe(codec, body, _place(chain, seq, base))
            delta.apply(buffer, link)
            cost += delta.cost(link, len(buffer))
        data = bytes(buffer)
        if len(data) != ref.size or xxhash.xxh32_intdigest(data) != ref.checksum:
            raise Damaged("a value fails its checksum")
        if self._cached:
            self._store.values.put((self._tk, ref), (data, cost), len(data) + 200)
        return data, cost

    def damaged_links(self) -> set[int]:
        """The fetched links that fail their checksum, or build on one that does."""
        damaged: set[int] = set()
        for seq, (chain, base, body) in sorted(self.links.items()):
            try:
                unframe(self._store.codec, body, _place(chain, seq, base))
            except Damaged:
                damaged.add(seq)
            if base is not None and (base in damaged or base not in self.links):
                damaged.add(seq)
        return damaged

    def _path(self, seq: int) -> list[int]:
        """The links from `seq` back to the start of its chain."""
        path = [seq]
        while True:
            if path[-1] not in self.links:
                raise Damaged("a part of a value is missing")
            base = self.links[path[-1]][1]
            if base is None:
                return path
            if not isinstance(base, int) or base >= path[-1]:
                raise Damaged("a chain of deltas does not end")
            path.append(base)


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
        self.rows: list[Row] = []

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
        if isinstance(previous, Ref) and (derived := self._derive(value, thread, previous)):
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
            if similar and (derived := self._derive(value, thread, similar)):
                return derived
        return self._add(value, thread.next_seq(), None, delta.WHOLE + data, len(data))

    def committed(self) -> None:
        for ref, known in self._new.items():
            self._store.values.put((self._tk, ref), known, len(known[0]) + 200)
        for ref in self._replaced:
            self._store.values.drop((self._tk, ref))

    def _closest(self, size: int, nearby: Iterable[Slot]) -> Ref | None:
        refs = [*(ref for ref, _, _ in self.recent), *(s for s in nearby if isinstance(s, Ref))]
        alike = (ref for ref in refs if size // 32 < ref.size < size * 2)
        return min(alike, key=lambda ref: (abs(ref.size - size), -ref.seq), default=None)

    def _derive(self, value: Packed, thread: ThreadRow, source: Ref) -> Ref | None:
        data = value.data
        if not (base := self._base(source)):
            return None
        if base[0] == data and source.tag == value.tag:
            return source
        link = delta.difference(base[0], data)
        # Past twice the value's size, the chain costs more to read than a fresh start.
        if link and (cost := base[1] + delta.cost(link, len(data))) <= 2 * len(data) + 4096:
            return self._add(value, thread.next_seq(), source, link, cost)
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

    def _add(self, value: Packed, seq: int, base: Ref | None, link: bytes, cost: int) -> Ref:
        chain = base.chain if base else seq
        ref = Ref(value.tag, chain, seq, len(value.data), xxhash.xxh32_intdigest(value.data))
        codec = self._store.codec
        self.rows.append(blob_row(codec, self._tk, chain, seq, base.seq if base else None, link))
        self._new[ref] = value.data, cost
        self.recent = [*self.recent[1 - _RECENT :], (ref, value.data, cost)]
        return ref
