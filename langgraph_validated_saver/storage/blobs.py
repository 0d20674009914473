"""Large values. Each is stored once, as a link in a chain of deltas that starts whole.

A checkpoint or a write has a slot for each of its values, which holds a small value itself and
refers to a large one. A link is a row of `vs_blobs`, numbered by the thread's counter. A chain has
the number of its first link.
"""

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
    """A serialized value that is kept in the row that uses it."""

    # The serializer's name for the encoding, such as "msgpack".
    tag: str
    data: bytes


class Ref(NamedTuple):
    """A reference to the link that ends a value's chain, with what the rebuilt value must be."""

    tag: str
    chain: int
    seq: int
    size: int
    checksum: int
    # How many links lie between it and the last one that let readers skip.
    hops: int = 0


Slot = Inline | Ref


class Rebuilt(NamedTuple):
    """A serialized value, and the work of reading its chain. See `delta.cost`."""

    data: bytes
    cost: int


# For a short chain, or for much of a long one, a range is cheaper than following each link.
_NEAR_START = 16
_MANY = 500
_HINTED_LINKS = 64
_LINKS = "SELECT seq, chain, base, body"
_REF_TYPES = [str, int, int, int, int, int]
# What Python spends on a cached value beside its bytes, roughly.
_CACHE_ENTRY_BYTES = 200


def inline_from(tag: Any, data: Any) -> Inline:
    """An inline value from its stored fields, which may be damaged."""
    if type(tag) is not str or type(data) is not bytes:
        raise Damaged("a value has the wrong shape")
    return Inline(tag, data)


def slot_from(fields: list[Any]) -> Slot:
    """A slot from its stored fields, which may be damaged."""
    if len(fields) == 2:
        return inline_from(*fields)
    if list(map(type, fields)) != _REF_TYPES:
        raise Damaged("a reference to a value has the wrong shape")
    return Ref(*fields)


def checksum(value: bytes | delta.Buffer) -> int:
    """The checksum of a whole value, as a `Ref` has it."""
    return xxhash.xxh3_64_intdigest(value) >> 32


def remember_value(store: Store, tk: bytes, ref: Ref, rebuilt: Rebuilt) -> None:
    """Put a value in the saver's cache."""
    store.values.put((tk, ref), rebuilt, len(rebuilt.data) + _CACHE_ENTRY_BYTES)


def _place(chain: int, seq: int, base: int | None) -> bytes:
    return f"{chain} {seq} {base}".encode()


def blob_row(codec: Codec, tk: bytes, chain: int, seq: int, base: int | None, link: bytes) -> Row:
    """The row of `vs_blobs` for a link that builds on the link numbered `base`."""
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


def link_hint(slots: Iterable[Slot], earlier: str | None = None) -> str | None:
    """Name the links that end these values, as "chain:seq" with spaces between, after `earlier`.

    A thread's row has this for its latest checkpoint, so that the values can be fetched in the
    same round trip. Nothing depends on it: a reader fetches what it has missed.
    """
    pairs = (earlier or "").split() + [f"{s.chain}:{s.seq}" for s in slots if isinstance(s, Ref)]
    return " ".join(list(dict.fromkeys(pairs))[:_HINTED_LINKS]) or None


def hinted_query(tk: bytes) -> Query:
    """For PostgreSQL: the links that a thread's `link_hint` names, and all that they build on."""
    return (
        "WITH RECURSIVE path (of_chain, link) AS ("
        "SELECT pair[1]::bigint, pair[2]::bigint FROM vs_thread_rows, "
        "regexp_matches(head_links, '([0-9]{1,18}):([0-9]{1,18})', 'g') AS pair WHERE tk = ? "
        "UNION SELECT of_chain, "
        "(SELECT base FROM vs_blobs WHERE tk = ? AND chain = of_chain AND seq = link) "
        "FROM path WHERE link IS NOT NULL) "
        f"SELECT found.* FROM path, LATERAL ({_LINKS} FROM vs_blobs "
        "WHERE tk = ? AND chain = of_chain AND seq = link LIMIT 1) AS found",
        (tk, tk, tk),
    )


class Blobs:
    """The chains that some slots of one thread need.

    Links are fetched in a transaction, and values are rebuilt from them after it. With `cached`,
    values come from the saver's cache and go into it.
    """

    def __init__(self, store: Store, tk: bytes, cached: bool = False) -> None:
        self._store = store
        self._tk = tk
        self._cached = cached
        # The chain, base and body of each fetched link, by its number.
        self.links: dict[int, tuple[int, int | None, bytes]] = {}
        # Checkpoints that are read together mostly share their links.
        self._unframed: dict[int, bytes] = {}
        # Kept here, since the cache may drop a value between the transaction and its use.
        self._from_cache: dict[Ref, Rebuilt] = {}

    def fetch(self, tx: Transaction, slots: Iterable[Slot]) -> None:
        """Fetch the links that these slots need, in one round trip or none."""
        queries = self.queries(slots)
        if queries:
            self.take(tx.together(queries))

    def queries(self, slots: Iterable[Slot]) -> list[Query]:
        """The queries that `fetch` would make. Pass their results to `take`."""
        wanted: dict[int, set[int]] = defaultdict(set)
        for slot in slots:
            if isinstance(slot, Ref) and not self._has(slot):
                wanted[slot.chain].add(slot.seq)
        queries = []
        short_chains = []
        for chain, seqs in wanted.items():
            if max(seqs) - chain < _NEAR_START:
                short_chains.append(chain)
            else:
                queries.append(_path_query(self._tk, chain, sorted(seqs)))
        for start in range(0, len(short_chains), _MANY):
            queries.append(_starts_query(self._tk, short_chains[start : start + _MANY]))
        return queries

    def take(self, results: Iterable[list[Row]]) -> None:
        """Keep the links that `queries` found."""
        for rows in results:
            self.links.update((row[0], row[1:]) for row in rows)

    def packed(self, slot: Slot) -> Packed:
        """A slot's value, still serialized."""
        if isinstance(slot, Inline):
            return Packed(slot.tag, slot.data)
        return Packed(slot.tag, self.read(slot).data)

    def value(self, slot: Slot) -> Any:
        """A slot's value, as a new object."""
        if isinstance(slot, Inline):
            return self._store.codec.loads(slot.tag, slot.data)
        if self._cached:
            return self._store.codec.loads(slot.tag, self.read(slot).data)
        return self._store.codec.loads(slot.tag, self._checked(slot)[0])

    def read(self, ref: Ref) -> Rebuilt:
        """Rebuild a value and check it against its reference."""
        if ref in self._from_cache:
            return self._from_cache[ref]
        buffer, cost = self._checked(ref)
        rebuilt = Rebuilt(bytes(buffer), cost)
        if self._cached:
            remember_value(self._store, self._tk, ref, rebuilt)
        return rebuilt

    def rebuild(self, seq: int) -> tuple[delta.Buffer, int]:
        """The value that a link gives, unchecked as a whole, and the cost of its chain."""
        return delta.rebuild(map(self._unframe, reversed(self.path(seq))))

    def _checked(self, ref: Ref) -> tuple[delta.Buffer, int]:
        buffer, cost = self.rebuild(ref.seq)
        if len(buffer) != ref.size or checksum(buffer) != ref.checksum:
            raise Damaged("a value fails its checksum")
        return buffer, cost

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

    def _has(self, ref: Ref) -> bool:
        """Whether the value needs no query. One that the cache has is taken from there."""
        if ref.seq in self.links or ref in self._from_cache:
            return True
        rebuilt = self._store.values.get((self._tk, ref)) if self._cached else None
        if rebuilt is None:
            return False
        self._from_cache[ref] = rebuilt
        return True

    def _unframe(self, seq: int) -> bytes:
        if seq in self._unframed:
            return self._unframed[seq]
        chain, base, body = self.links[seq]
        link = unframe(self._store.codec, body, _place(chain, seq, base))
        if len(link) < delta.PIECE_BYTES:  # The pieces of a huge value would be one more copy.
            self._unframed[seq] = link
        return link
