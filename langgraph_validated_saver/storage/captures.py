"""The stored captures of whole graphs: the one thing that threads share, each kept while in use.

A capture is a row of `vs_prints`, under its digest. `vs_print_uses` says which threads use it.

On PostgreSQL, no thread may wait for another on account of these rows. A transaction that uses a
capture takes a lock that only keeps it from being deleted, and whoever would delete it passes it
over. All that changes the shared rows runs last, with the commit.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from ..errors import StorageError
from .backend import Query, Row, Transaction, marks
from .codec import Codec
from .frames import Damaged, frame, unframe
from .schema import target
from .store import Store

# Deletions take turns under this advisory lock. Two at once would each see the other's thread still
# using the capture, and both leave it behind.
_COLLECTION_LOCK = 0x76735F707274
_MAX_VERIFIED = 10_000
_INSERT = "INSERT INTO vs_prints (digest, first_seen, body) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
_UNUSED = "NOT EXISTS (SELECT 1 FROM vs_print_uses u WHERE u.digest = vs_prints.digest)"


class DamagedCapture(Damaged):
    """A capture is damaged. The thread's own rows are sound, so no earlier checkpoint helps."""


def use(
    tx: Transaction, store: Store, tk: bytes, captures: Mapping[bytes, Callable[[], bytes]]
) -> None:
    """Note that the thread uses these captures, and store those that are new or were damaged.

    `captures` has a function for each digest, which encodes the capture if that is needed.
    """
    if not captures:
        return
    digests = sorted(captures)
    tx.insert(target("vs_print_uses"), [(tk, one) for one in digests], "ON CONFLICT DO NOTHING")
    if all(one in store.facts and tx.assume(*_holding(tx, [one])) for one in digests):
        return
    stored = {digest for (digest,) in tx.rows(*_holding(tx, digests))}
    for digest in digests:
        if digest not in stored:
            store.facts.pop(digest, None)
            body = frame(store.codec, captures[digest](), digest)
            tx.run_last(_INSERT, (digest, tx.now(), body))
        elif digest not in store.facts and _is_damaged(tx, store.codec, digest):
            body = frame(store.codec, captures[digest](), digest)
            tx.run_last("UPDATE vs_prints SET body = ? WHERE digest = ?", (body, digest))
        elif len(store.facts) < _MAX_VERIFIED:
            store.facts[digest] = True


def restore(tx: Transaction, rows: Sequence[Row]) -> None:
    """Store rows (digest, first_seen, body) from another database, for a thread that uses them."""
    if rows:
        tx.run_last(*_holding(tx, [row[0] for row in rows]))
    for row in sorted(rows):
        tx.run_last(_INSERT, row)


def _holding(tx: Transaction, digests: Sequence[bytes]) -> Query:
    """A query for those of `digests` that are stored, which keeps them from being deleted."""
    sql = f"SELECT digest FROM vs_prints WHERE digest IN {marks(digests)}"
    if tx.postgres:
        sql += " FOR KEY SHARE"
    return sql, digests


def _is_damaged(tx: Transaction, codec: Codec, digest: bytes) -> bool:
    try:
        load(tx, codec, digest)
    except Damaged:
        return True
    except StorageError:  # It was written under another key.
        pass
    return False


def load(tx: Transaction, codec: Codec, digest: bytes) -> bytes | None:
    """The encoded capture, if it is stored."""
    rows = tx.rows("SELECT body FROM vs_prints WHERE digest = ?", (digest,))
    if not rows:
        return None
    try:
        return unframe(codec, rows[0][0], digest)
    except Damaged as damage:
        raise DamagedCapture(f"its fingerprints cannot be read ({damage})") from None


def first_seen(tx: Transaction, digests: Sequence[bytes]) -> dict[bytes, int]:
    """When each of these captures was first stored, in microseconds."""
    sql = f"SELECT digest, first_seen FROM vs_prints WHERE digest IN {marks(digests)}"
    return dict(tx.rows(sql, digests))


def used_by(tx: Transaction, tk: bytes) -> list[bytes]:
    """The digests of the captures that a thread uses."""
    return [row[0] for row in tx.rows("SELECT digest FROM vs_print_uses WHERE tk = ?", (tk,))]


def used_between(tx: Transaction, first: bytes, last: bytes) -> dict[bytes, tuple[bytes, ...]]:
    """`used_by` for each thread whose key lies in this range, ends included."""
    found: dict[bytes, tuple[bytes, ...]] = {}
    sql = "SELECT tk, digest FROM vs_print_uses WHERE tk BETWEEN ? AND ? ORDER BY tk, digest"
    for tk, digest in tx.rows(sql, (first, last)):
        found[tk] = (*found.get(tk, ()), digest)
    return found


def latest_first_seen(tx: Transaction, start: bytes) -> int | None:
    """The latest time at which a capture whose digest begins with `start` was first stored."""
    sql = "SELECT max(first_seen) FROM vs_prints WHERE digest BETWEEN ? AND ?"
    latest: int | None = tx.rows(sql, (start, start + b"\xff" * 16))[0][0]
    return latest


def digests_before(tx: Transaction, end: bytes) -> list[bytes]:
    """The digests of the stored captures that sort before `end`, the oldest capture first."""
    sql = "SELECT digest FROM vs_prints WHERE digest < ? ORDER BY first_seen, digest"
    return [digest for (digest,) in tx.rows(sql, (end,))]


def build_sites(tx: Transaction, digest: bytes, sample: int) -> set[str | None]:
    """The `built_at` of up to `sample` threads that use a capture."""
    sql = (
        "SELECT (SELECT built_at FROM vs_thread_rows t WHERE t.tk = u.tk) "
        "FROM vs_print_uses u WHERE u.digest = ? LIMIT ?"
    )
    return {site for (site,) in tx.rows(sql, (digest, sample))}


def users(tx: Transaction, digest: bytes, sample: int) -> list[tuple[bytes, str]]:
    """The key and the latest checkpoint's id of up to `sample` threads that use a capture."""
    sql = (
        "SELECT u.tk, (SELECT head FROM vs_thread_rows t WHERE t.tk = u.tk) "
        "FROM vs_print_uses u WHERE u.digest = ? LIMIT ?"
    )
    return [(tk, head) for tk, head in tx.rows(sql, (digest, sample)) if head]


def share(tx: Transaction, tk: bytes, digests: Collection[bytes]) -> None:
    """Note that the thread uses these captures too, which another thread has stored."""
    if digests:
        uses = [(tk, digest) for (digest,) in tx.rows(*_holding(tx, sorted(digests)))]
        tx.insert(target("vs_print_uses"), uses, "ON CONFLICT DO NOTHING")


def release(tx: Transaction, tk: bytes, digests: Sequence[bytes]) -> None:
    """Note that the thread no longer uses these captures, and delete those that no other does."""
    for digest in digests:
        tx.run("DELETE FROM vs_print_uses WHERE tk = ? AND digest = ?", (tk, digest))
    collect(tx, digests)


def collect(tx: Transaction, digests: Collection[bytes]) -> None:
    """Delete those of `digests` that no thread uses any more."""
    if not digests:
        return
    candidates = sorted(digests)
    unused = f"FROM vs_prints WHERE digest IN {marks(candidates)} AND {_UNUSED}"
    if not tx.postgres:
        tx.run_last(f"DELETE {unused}", candidates)
        return
    tx.run_last("SELECT pg_advisory_xact_lock(?)", (_COLLECTION_LOCK,))
    # Lock first, and look for uses again in a second statement, which sees those committed
    # meanwhile. A setting hands the locked digests from one to the other without a round trip.
    tx.run_last(
        "SELECT set_config('vs.unused', coalesce(array_agg(digest), '{}')::text, true) "
        f"FROM (SELECT digest {unused} FOR UPDATE SKIP LOCKED) AS locked",
        candidates,
    )
    tx.run_last(
        "DELETE FROM vs_prints WHERE digest = ANY(current_setting('vs.unused')::bytea[]) "
        f"AND {_UNUSED}"
    )
