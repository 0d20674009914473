"""A database with its serializer, its caches and the threads that work on it."""

from __future__ import annotations

import asyncio
import contextvars
import os
import threading
from collections.abc import Awaitable, Callable, Generator, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any, Generic

from cachetools import LRUCache

from .backend import Backend, T, Transaction
from .codec import Codec

VALUE_CACHE_BYTES = 64 * 2**20
STEP_CACHE_BYTES = 32 * 2**20
# They are started as needed. There are many more than connections, because one that waits for a
# locked row keeps its thread but not its connection.
MAX_WORKERS = 64


class Cache(Generic[T]):
    """Keeps the most recently used entries, up to a total weight. Any thread may use it."""

    def __init__(self, capacity: int) -> None:
        self._entries: LRUCache[Hashable, tuple[T, int]] = LRUCache(capacity, itemgetter(1))
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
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
        with self._lock:
            self._entries.pop(key, None)


class Workers:
    """Threads of the saver's own, so that the event loop's default executor is never tied up."""

    def __init__(self, name: str) -> None:
        self._name = f"validated-saver-{name}"
        # By process id, since a forked child has none of its parent's threads.
        self._executors: dict[int, ThreadPoolExecutor] = {}

    def submit(self, work: Callable[..., T], *arguments: Any) -> Future[T]:
        pid = os.getpid()
        executor = self._executors.get(pid)
        if executor is None:
            executor = self._executors.setdefault(pid, ThreadPoolExecutor(MAX_WORKERS, self._name))
        try:
            return executor.submit(work, *arguments)
        except RuntimeError:  # It was closed just now, or the interpreter is exiting.
            done: Future[T] = Future()
            done.set_result(work(*arguments))
            return done

    async def call(self, work: Callable[..., T], *arguments: Any) -> T:
        """Await `work`, which runs in a copy of the caller's context."""
        context = contextvars.copy_context()
        return await asyncio.wrap_future(self.submit(context.run, work, *arguments))

    def close(self) -> None:
        """Let the threads end when their work is done. Later work gets new ones."""
        executor = self._executors.pop(os.getpid(), None)
        if executor is not None:
            executor.shutdown(wait=False)


def running_loop() -> asyncio.AbstractEventLoop | None:
    """The event loop of this thread, if one is running."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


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
    # These are apart, so that a dashboard's reads never queue behind a run's writes.
    reading: Workers = field(default_factory=lambda: Workers("read"))
    writing: Workers = field(default_factory=lambda: Workers("write"))
    listing: Workers = field(default_factory=lambda: Workers("list"))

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

    def read(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` on one snapshot of the database."""
        return self.backend.transact("read", work)

    async def browse(self, work: Callable[[Transaction], T]) -> T:
        """A short read for a listing, which waits for none of the saver's other work."""
        return await self.listing.call(self.read, work)

    def write(self, work: Callable[[Transaction], T]) -> T:
        """Commit what `work` does. See `Backend.transact`."""
        return self.backend.transact("write", work)

    def close(self) -> None:
        self.backend.close()
        for workers in (self.reading, self.writing, self.listing):
            workers.close()

    def with_codec(self, codec: Codec) -> Store:
        return replace(self, codec=codec)
