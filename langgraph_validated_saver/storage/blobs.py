"""Large values. Each is stored once, as a link in a chain of deltas that starts whole."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import xxhash

from . import delta
from .backend import Query, Row, Transaction, marks
from .codec import Codec, Packed
from .frames import Damaged, frame, unframe
from .store import Store


class Inline(NamedTuple):
    tag: str
    data: bytes


class Ref(NamedTuple):
    tag: str
    chain: int
    seq: int
    size: int
    checksum: int
    # How many links lie between it and the last one that let readers skip.
    hops: int = 0


Slot = Inline | Ref

# For a short chain, or for much of a long one, a range is cheaper than following each link.
_NEAR_START = 16
_MANY = 500
_LINKS = "SELECT seq, chain, base, body"


def inline_from(tag: Any, data: Any) -> Inline:
    if type(tag) is not str or type(data) is not bytes:
        raise Damaged("a value has the wrong shape")
    return Inline(tag, data)


def slot_from(fields: list[Any]) -> Slot:
    if len(fields) == 2:
        return inline_from(*fields)
    if list(map(type, fields)) != [str, int, int, int, int, int]:
        raise Damaged("a reference to a value has the wrong shape")
    return Ref(*fields)


def checksum(value: bytes) -> int:
    return xxhash.xxh3_64_intdigest(value) >> 32


def _place(chain: int, seq: int, base: int | None) -> bytes:
    return f"{chain} {seq} {base}".encode()


def blob_row(codec: Codec, tk: bytes, chain: int, seq: int, base: int | None, link: bytes) -> Row:
    return tk, chain, seq, base, frame(codec, link, _place(chain, seq, base))


def _starts_query(tk: bytes, chains: list[int]) -> Query:
    """The first links of these chains."""
    sql = f"{_LINKS} FROM vs_blobs WHERE tk = ? AND chain IN {marks(chains)} AND seq < chain + ?"
    return sql, (tk, *chains, _NEAR_START)


def _path_query(tk: bytes, chain: int, seqs: list[int]) -> Query:
    """The links with these numbers, and all that they build on."""
    own, key = "FROM vs_blobs WHERE tk = ? AND chain = ? AND seq", (tk, chain)
    if len(seqs) > _MANY:
        return f"{_LINKS} {own} <= ?", (*key, seqs[-1])
    return (
        f"WITH RECURSIVE path (link) AS (SELECT seq {own} IN {marks(seqs)} UNION "
        f"SELECT (SELECT base {own} = link) FROM path WHERE link IS NOT NULL) "
        f"{_LINKS} {own} IN (SELECT link FROM path)",
        (*key, *seqs, *key, *key),
    )


class Blobs:
    """The chains that some slots of one thread need. Values are rebuilt after the transaction."""

    def __init__(self, store: Store, tk: bytes, cached: bool = False) -> None:
        self._store, self._tk, self._cached = store, tk, cached
        self.links: dict[int, tuple[int, int | None, bytes]] = {}
        # Checkpoints that are read together mostly share their links.
        self._opened: dict[int, bytes] = {}
        self._held: dict[Ref, tuple[bytes, int]] = {}

    def queries(self, slots: Iterable[Slot]) -> list[Query]:
        wanted: dict[int, set[int]] = defaultdict(set)
        for slot in slots:
            if isinstance(slot, Ref) and slot.seq not in self.links and slot not in self._held:
                if self._cached and (known := self._store.values.get((self._tk, slot))):
                    self._held[slot] = known
                else:
                    wanted[slot.chain].add(slot.seq)
        short = sorted(chain for chain, seqs in wanted.items() if max(seqs) - chain < _NEAR_START)
        return [
            *(
                _starts_query(self._tk, short[at : at + _MANY])
                for at in range(0, len(short), _MANY)
            ),
            *(
                _path_query(self._tk, chain, sorted(wanted[chain]))
                for chain in wanted.keys() - short
            ),
        ]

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
        data, cost = self.rebuild(ref.seq)
        if len(data) != ref.size or checksum(data) != ref.checksum:
            raise Damaged("a value fails its checksum")
        if self._cached:
            self._store.values.put((self._tk, ref), (data, cost), len(data) + 200)
        return data, cost

    def rebuild(self, seq: int) -> tuple[bytes, int]:
        return delta.rebuild(map(self._open, reversed(self.path(seq))))

    def _open(self, seq: int) -> bytes:
        if (link := self._opened.get(seq)) is None:
            chain, base, body = self.links[seq]
            link = self._opened[seq] = unframe(self._store.codec, body, _place(chain, seq, base))
        return link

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

    def path(self, seq: int) -> list[int]:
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
