"""Async listings of a SQLite file, each on an aiosqlite connection that lasts for the call."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Callable
from typing import Any

import aiosqlite

from .backend import T, Transaction
from .sqlite import SqliteBackend

# Each has a thread and two open files. Further listings take turns on the saver's own threads.
MAX_OPEN = 16
_open: set[asyncio.Task[Any]] = set()


class _Reader(aiosqlite.Connection):
    """Runs a whole transaction in one hop, so that listings share their code with the sync ones."""

    def __init__(self, backend: SqliteBackend) -> None:
        super().__init__(backend.lend, iter_chunk_size=64)
        self._backend = backend

    async def read(self, work: Callable[[Transaction], T]) -> T:
        def read_once(connection: sqlite3.Connection) -> T:
            try:
                return self._backend.read_with(connection, work)
            finally:
                self._backend.take_back(connection)

        async with self:
            result: T = await self._execute(read_once, self._conn)  # type: ignore[no-untyped-call]
            return result


def has_room() -> bool:
    return len(_open) < MAX_OPEN


async def browse(backend: SqliteBackend, work: Callable[[Transaction], T]) -> T:
    task = asyncio.create_task(_Reader(backend).read(work))
    _open.add(task)
    task.add_done_callback(_open.discard)
    # A caller that gives up must not leave the connection open: its thread would hold up exit.
    return await asyncio.shield(task)
