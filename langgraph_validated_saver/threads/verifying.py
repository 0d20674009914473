"""Going through every thread of a database, as `verify` and an export of all threads do."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from ..storage import integrity
from ..storage.integrity import Damage
from ..storage.store import Store
from .listing import OnProgress

_PAGE = 500


def all_threads(store: Store) -> Iterator[tuple[bytes, str]]:
    """Yield the key and the id of every thread, even of one whose row is damaged."""
    after = b""
    while True:
        page = store.read(partial(integrity.thread_ids, after=after, limit=_PAGE))
        if not page:
            return
        yield from page
        after = page[-1][0]


def verify(store: Store, on_progress: OnProgress) -> list[Damage]:
    """Check every stored row against its checksum, in a transaction for each thread."""
    found = store.read(partial(integrity.verify_database, store=store))
    verify_thread = partial(integrity.verify_thread, store=store, good_captures=set())
    for tk, thread_id in all_threads(store):
        found += store.read(partial(verify_thread, tk=tk, thread_id=thread_id))
        if on_progress:
            on_progress(1)
    return found
