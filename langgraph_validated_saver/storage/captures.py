"""The fingerprints of whole graphs: the one thing that threads share, each kept while in use."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from ..errors import StorageError
from .backend import Transaction, marks
from .codec import Codec
from .frames import Damaged, frame, unframe
from .schema import target
from .store import Store

# Keeps a collector from deleting a print that another transaction is about to use.
_COLLECTION_LOCK = 0x76735F707274
_VERIFIED_PRINTS = 10_000


def keep_from_collection(tx: Transaction) -> None:
    if tx.postgres:
        tx.run("SELECT pg_advisory_xact_lock_shared(?)", (_COLLECTION_LOCK,))


class DamagedPrints(Damaged):
    """The thread's own rows are sound, so there is no earlier checkpoint to go back to."""


def use(
    tx: Transaction, store: Store, tk: bytes, prints: Mapping[bytes, Callable[[], bytes]]
) -> None:
    """Note that the thread uses these prints, and store those that are new or were damaged."""
    if not prints:
        return
    digests, codec = sorted(prints), store.codec
    keep_from_collection(tx)
    stored = tx.rows(f"SELECT digest FROM vs_prints WHERE digest IN {marks(digests)}", digests)
    new = [
        (digest, tx.now(), frame(codec, prints[digest](), digest))
        for digest in digests
        if (digest,) not in stored
    ]
    tx.insert("vs_prints (digest, first_seen, body)", new, "ON CONFLICT DO NOTHING")
    for digest in digests:
        if (digest,) in stored and digest not in store.facts:
            _mend(tx, codec, digest, prints[digest])
        if len(store.facts) < _VERIFIED_PRINTS:
            store.facts[digest] = True
    uses = [(tk, digest) for digest in digests]
    tx.insert(target("vs_print_uses"), uses, "ON CONFLICT DO NOTHING")


def _mend(tx: Transaction, codec: Codec, digest: bytes, encode: Callable[[], bytes]) -> None:
    try:
        with suppress(StorageError):  # It was written under another key.
            load(tx, codec, digest)
    except Damaged:
        body = frame(codec, encode(), digest)
        tx.run("UPDATE vs_prints SET body = ? WHERE digest = ?", (body, digest))


def load(tx: Transaction, codec: Codec, digest: bytes) -> bytes | None:
    rows = tx.rows("SELECT body FROM vs_prints WHERE digest = ?", (digest,))
    try:
        return unframe(codec, rows[0][0], digest) if rows else None
    except Damaged as damage:
        raise DamagedPrints(f"its fingerprints cannot be read ({damage})") from None


def first_seen(tx: Transaction, digests: Sequence[bytes]) -> dict[bytes, int]:
    sql = f"SELECT digest, first_seen FROM vs_prints WHERE digest IN {marks(digests)}"
    return dict(tx.rows(sql, digests))


def used_by(tx: Transaction, tk: bytes) -> list[bytes]:
    return [row[0] for row in tx.rows("SELECT digest FROM vs_print_uses WHERE tk = ?", (tk,))]


def used_by_each(tx: Transaction, keys: Sequence[bytes]) -> dict[bytes, tuple[bytes, ...]]:
    found: dict[bytes, tuple[bytes, ...]] = dict.fromkeys(keys, ())
    sql = f"SELECT tk, digest FROM vs_print_uses WHERE tk IN {marks(keys)} ORDER BY tk, digest"
    for tk, digest in tx.rows(sql, keys) if keys else ():
        found[tk] += (digest,)
    return found


def collect(tx: Transaction, digests: Collection[bytes]) -> None:
    """Delete those of `digests` that no thread uses any more."""
    if digests and tx.postgres:
        tx.run("SELECT pg_advisory_xact_lock(?)", (_COLLECTION_LOCK,))
    for digest in digests:
        tx.run(
            "DELETE FROM vs_prints WHERE digest = ? "
            "AND NOT EXISTS (SELECT 1 FROM vs_print_uses WHERE digest = ?)",
            (digest, digest),
        )
