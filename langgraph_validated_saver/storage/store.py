"""A database with its serializer, its caches and the threads that work on it."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable, Generator, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any, Generic

from cachetools import LRUCache

from .._langgraph.stream_reader import running_loop
from .backend import Backend, T, Transaction
from .codec import Codec
from .workers import Pacer, Workers

VALUE_CACHE_BYTES = 64 * 2**20
STEP_CACHE_BYTES = 32 * 2**20


class Cache(Generic[T]):
    """Keeps the most recently used entries, up to a total weight. Any thread may use it."""

    def __init__(self, capacity: int) -> None:
        self._entries: LRUCache[Hashable, tuple[T, int]] = LRUCache(capacity, itemgetter(1))
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        """The entry, if it is there. It then counts as recently used."""
        with self._lock:
            entry = self._entries.get(key)
        return None if entry is None else entry[0]

    def put(self, key: Hashable, value: T, weight: int = 1) -> None:
        """Add or replace an entry. One that outweighs the whole cache is not kept."""
        with self._lock:
            self._entries.pop(key, None)
            if weight <= self._entries.maxsize:
                self._entries[key] = value, weight

    def drop(self, key: Hashable) -> None:
        """Remove an entry, if it is there."""
        with self._lock:
            self._entries.pop(key, None)


@dataclass(frozen=True)
class _Opening:
    """An awaitable that, unlike a coroutine, need not be awaited."""

    future: Future[None] | None = None

    def __await__(self) -> Generator[Any, None, None]:
        if self.future is not None:
            yield from asyncio.wrap_future(self.future).__await__()


@dataclass(frozen=True)
class Store:
    """All that a saver and its copies share of one database."""

    backend: Backend
    codec: Codec
    # Whether outputs are also kept as JSON: for every node, or for those named.
    queryable: bool | frozenset[str] = False
    # Serialized values with the cost of reading them, keyed by checksum and so never outdated.
    values: Cache[Any] = field(default_factory=lambda: Cache(VALUE_CACHE_BYTES))
    # For each thread and namespace, the decoded rows that a DeltaChannel was last rebuilt from.
    steps: Cache[Any] = field(default_factory=lambda: Cache(STEP_CACHE_BYTES))
    # What has been looked up once about the database.
    facts: dict[Hashable, bool] = field(default_factory=dict)
    # These are apart from `writing`, so that a dashboard's reads never queue behind a run's writes.
    reading: Workers = field(default_factory=lambda: Workers("read"))
    listing: Workers = field(default_factory=lambda: Workers("list"))
    pacer: Pacer = field(default_factory=Pacer)

    @property
    def writing(self) -> Workers:
        """The threads for a run's transactions."""
        return self.backend.writers

    def open(self) -> Awaitable[None]:
        """Open the database now. The result may be awaited, and need not be."""
        opening = partial(self.read, lambda tx: None)
        if running_loop() is None:
            opening()
            return _Opening()
        # An event loop may forbid I/O on its thread, or be needed for connecting.
        future = self.reading.submit(opening)
        if not self.backend.uses_event_loop:
            future.result()
        return _Opening(future)

    def read(self, work: Callable[[Transaction], T], at_once: bool = False) -> T:
        """Run `work` on one snapshot of the database.

        With `at_once`, only its first round trip is sure to see that snapshot. See
        `Transaction.end_snapshot_early`.
        """

        def early(tx: Transaction) -> T:
            tx.end_snapshot_early()
            return work(tx)

        return self.backend.transact("read", early if at_once else work)

    async def browse(self, work: Callable[[Transaction], T]) -> T:
        """A short read for a listing, which waits for none of the saver's other work."""
        return await self.listing.call(self.read, work)

    def write(self, work: Callable[[Transaction], T]) -> T:
        """Commit what `work` does. See `Backend.transact`."""
        return self.backend.transact("write", work)

    def close(self) -> None:
        """Close the connections and let the threads end. Later use opens them again."""
        self.backend.close()
        self.pacer.close()
        for workers in (self.reading, self.writing, self.listing):
            workers.close()

    def with_codec(self, codec: Codec) -> Store:
        """The same database and caches under another serializer."""
        return replace(self, codec=codec)
