"""A database with its serializer, its cache and the threads that work on it."""

from __future__ import annotations

import asyncio
import contextvars
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Generic

from .backend import Backend, T, Transaction
from .codec import Codec
from .sqlite import SqliteBackend

VALUE_CACHE_BYTES = 64 * 2**20
STEP_CACHE_BYTES = 32 * 2**20
_THREADS_PER_LANE = 10


class Cache(Generic[T]):
    """Keeps the most recently used entries, up to a total weight."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._weight = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: T, weight: int = 1) -> None:
        self.drop(key)
        with self._lock:
            if weight <= self._capacity and key not in self._entries:
                self._entries[key] = value, weight
                self._weight += weight
            while self._weight > self._capacity:
                self._weight -= self._entries.popitem(last=False)[1][1]

    def drop(self, key: Hashable) -> None:
        with self._lock:
            if key in self._entries:
                self._weight -= self._entries.pop(key)[1]


class Lane:
    """Threads of our own, so that the event loop's default executor is never tied up."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._executors: dict[int, ThreadPoolExecutor] = {}

    def submit(self, work: Callable[..., T], *arguments: Any) -> Future[T]:
        pid = os.getpid()  # A forked child has none of its parent's threads.
        executor = self._executors.get(pid) or self._executors.setdefault(
            pid, ThreadPoolExecutor(_THREADS_PER_LANE, f"validated-saver-{self._name}")
        )
        try:
            return executor.submit(work, *arguments)
        except RuntimeError:  # It was closed just now, or the interpreter is exiting.
            done: Future[T] = Future()
            done.set_result(work(*arguments))
            return done

    async def call(self, work: Callable[..., T], *arguments: Any) -> T:
        context = contextvars.copy_context()
        return await asyncio.wrap_future(self.submit(context.run, work, *arguments))

    def close(self) -> None:
        """Its threads end when their work is done. Later work gets new ones."""
        if executor := self._executors.pop(os.getpid(), None):
            executor.shutdown(wait=False)


@dataclass(frozen=True)
class Store:
    backend: Backend
    codec: Codec
    # Whether outputs are also kept as JSON: for every node, or for those named.
    queryable: bool | frozenset[str] = False
    # Serialized values with the cost of reading them, keyed by checksum and so never outdated.
    values: Cache[tuple[bytes, int]] = field(default_factory=lambda: Cache(VALUE_CACHE_BYTES))
    # For each thread and namespace, the decoded rows that a DeltaChannel was last rebuilt from.
    steps: Cache[Any] = field(default_factory=lambda: Cache(STEP_CACHE_BYTES))
    # What has been looked up once about the database.
    facts: dict[Hashable, bool] = field(default_factory=dict)
    # Apart, so that a dashboard's reads never queue behind writes.
    reading: Lane = field(default_factory=lambda: Lane("read"))
    writing: Lane = field(default_factory=lambda: Lane("write"))

    def read(self, work: Callable[[Transaction], T]) -> T:
        return self.backend.transact("read", work)

    async def browse(self, work: Callable[[Transaction], T]) -> T:
        """A short read for a listing. On a file, it waits for none of the saver's other work."""
        if isinstance(self.backend, SqliteBackend) and self.backend.has_readers:
            from . import browsing  # Only async listings pay for importing aiosqlite.

            if browsing.has_room():
                return await browsing.browse(self.backend, work)
        return await self.reading.call(self.read, work)

    def write(self, work: Callable[[Transaction], T]) -> T:
        return self.backend.transact("write", work)

    def close(self) -> None:
        self.backend.close()
        self.reading.close()
        self.writing.close()

    def with_codec(self, codec: Codec) -> Store:
        return replace(self, codec=codec)
