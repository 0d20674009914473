"""Keeps plain text out of an encrypted database.

A worker that has lost its key, as through an unset variable, would otherwise go on writing, in
the clear and without a word. So the first encrypted write marks the database.
"""

from __future__ import annotations

from collections.abc import Callable

from ..errors import StorageError
from .backend import Transaction
from .frames import Damaged
from .reading import CHECKPOINTS
from .rows import CheckpointRow
from .store import Store

_MARK = "SELECT 1 FROM vs_settings WHERE name = 'encrypted'"
_SET_MARK = "INSERT INTO vs_settings (name, value) VALUES ('encrypted', '') ON CONFLICT DO NOTHING"
# Keys of `Store.facts`.
_IS_MARKED = "is marked as encrypted"
_BEGAN_PLAIN = "it began as plain text"


def guard(tx: Transaction, store: Store) -> None:
    """Call this in a transaction that writes users' data.

    Raises:
        StorageError: The database is encrypted, and the saver has no key.
    """
    guard_soon(tx, store)()


def guard_soon(tx: Transaction, store: Store) -> Callable[[], None]:
    """`guard` in two steps, so that its query can share a round trip. Call what it returns."""
    if store.codec.encrypted and store.facts.get(_IS_MARKED):
        return lambda: None
    mark = tx.soon(_MARK)

    def finish() -> None:
        if not store.codec.encrypted:
            if mark() or _began_encrypted(tx, store):
                raise StorageError(
                    f"{store.backend.location} is encrypted and the saver has no key, so it would "
                    "write plain text. Nothing was run or saved. Pass the database's "
                    "EncryptedSerializer as serde=."
                )
        elif mark():
            store.facts[_IS_MARKED] = True
        else:
            tx.run_last(_SET_MARK)

    return finish


def _began_encrypted(tx: Transaction, store: Store) -> bool:
    """Release 0.1 left no mark, so the oldest checkpoint is looked at, once for each saver."""
    if store.facts.get(_BEGAN_PLAIN):
        return False
    for columns in tx.rows(f"{CHECKPOINTS} ORDER BY id LIMIT 1"):
        try:
            tag, data = CheckpointRow.read(store.codec, columns).skeleton
            # Under a subclass of EncryptedSerializer it encrypted the values but not the row.
            if "+" in tag:
                store.codec.loads(tag, data)
        except (StorageError, NotImplementedError):
            return True
        except Damaged:
            return False
    store.facts[_BEGAN_PLAIN] = True
    return False
