"""One import or export: choosing the way to copy, and the threads."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from ...errors import StorageError, ThreadNotFoundError, UsageError, ValidatedSaverError
from ...runs.checkpointer import Checkpointer
from ...storage import threads
from ...storage.codec import Codec
from ...storage.codec.serializers import without_cipher as inner
from ...storage.codec.verbatim import share_stock_format as can_carry
from ...storage.codec.verbatim import verbatim
from ...storage.integrity import reporting_damage
from ...storage.keys import thread_key, thread_name
from ...storage.store import Store
from ..upkeep import OnProgress, all_threads
from . import rows
from .exporting import Exporter
from .foreign import Foreign
from .importing import Importer
from .outcomes import Transfer, copy_each, explain
from .sources import ForeignThread, OwnThread

Copy = Callable[[Any], bool]


@dataclass
class Move:
    """At least one of the two savers is ours."""

    source: Any
    target: Any
    thread_ids: Any
    on_progress: OnProgress
    # Told how many threads there are, before the first is copied.
    on_total: OnProgress = None
    _stop: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        for role, saver in (("source", self.source), ("target", self.target)):
            if not isinstance(saver, BaseCheckpointSaver):
                raise UsageError(
                    f"The {role} cannot be a {type(saver).__name__}. Pass an open checkpointer, "
                    "such as the one that `with SqliteSaver.from_conn_string(path)` gives."
                )
        if (wanted := self.thread_ids) is not None:
            many = isinstance(wanted, Iterable) and not isinstance(wanted, str)
            self.thread_ids = list(
                {thread_name(t): t for t in (wanted if many else [wanted])}.values()
            )

    def run(self, loop: asyncio.AbstractEventLoop | None = None) -> Transfer:
        source, target = self.source, self.target
        with ExitStack() as stack:
            if not isinstance(source, Checkpointer):
                foreign = stack.enter_context(closing(Foreign(source, loop)))
                copy, thread_ids = self._from_foreign(foreign), self._foreign_ids(foreign)
            else:
                if isinstance(target, Checkpointer):
                    copy = self._between_ours()
                else:
                    copy = self._to_foreign(stack.enter_context(closing(Foreign(target, loop))))
                copy, thread_ids = partial(_explaining, source._store, copy), self._own_ids()
            if isinstance(target, Checkpointer):
                target._store.write(lambda tx: None)  # If it cannot be written, say so once.
            if self.on_total:
                self.on_total(len(thread_ids))
            return copy_each(thread_ids, copy, self.on_progress, self._stop)

    async def arun(self, store: Store) -> Transfer:
        work = asyncio.ensure_future(store.reading.call(self.run, asyncio.get_running_loop()))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            # The caller is about to close the savers, so the thread in hand is finished first.
            self._stop.set()
            with suppress(Exception):
                await work
            raise

    def _reader(self, saver: Checkpointer, exact: bool) -> Store:
        return saver._store.with_codec(Codec(verbatim(saver.serde))) if exact else saver._store

    def _from_foreign(self, source: Foreign) -> Copy:
        # A wrapper that reads through another saver's serializer gives rebuilt objects.
        carries = can_carry(self.source.serde, self.target.serde) and source.read_verbatim()
        source_of = partial(ForeignThread, source, exact=carries and source.is_stock("list"))
        return Importer(
            self.target._store, self._reader(self.target, carries).codec, source_of
        ).copy

    def _to_foreign(self, target: Foreign) -> Copy:
        # Only LangGraph's own savers are known to hand values to the serializer untouched.
        exact = can_carry(self.source.serde, self.target.serde)
        exact = exact and target.is_stock("put", "put_writes", "list") and target.read_verbatim()
        return Exporter(self._reader(self.source, exact), target, exact).copy

    def _between_ours(self) -> Copy:
        source, target = self.source._store, self.target._store
        if source.backend.location == target.backend.location:
            raise UsageError("The source and the target are one database. Name another.")
        exact = can_carry(self.source.serde, self.target.serde)
        same_format = exact or type(inner(self.source.serde)) is type(inner(self.target.serde))
        if same_format and rows.can_read(target, source):
            return partial(rows.copy_rows, source, target, set())

        def source_of(thread_id: str) -> OwnThread:
            source.read(lambda tx: rows.at_rest(tx, thread_id))
            return OwnThread(self._reader(self.source, exact), thread_id, exact)

        return Importer(target, self._reader(self.target, exact).codec, source_of).copy

    def _own_ids(self) -> list[str]:
        store = self.source._store
        if self.thread_ids is None:
            return sorted(name for _, name in all_threads(store))
        names = [thread_name(one) for one in self.thread_ids]
        for name in names:
            if not store.read(partial(threads.find, tk=thread_key(name))):
                raise ThreadNotFoundError(name)
        return names

    def _foreign_ids(self, source: Foreign) -> list[Any]:
        try:
            if self.thread_ids is None:
                return source.thread_ids()
            for one in self.thread_ids:
                config = {"configurable": {"thread_id": one, "checkpoint_ns": ""}}
                if source.call("get_tuple", config) is None:
                    raise ThreadNotFoundError(thread_name(one))
            return list(self.thread_ids)
        except ValidatedSaverError:
            raise
        except Exception as error:
            naming = " If it cannot list its threads, pass thread_ids." * (self.thread_ids is None)
            raise StorageError(
                f"The source, a {type(self.source).__name__}, could not be read: {explain(error)}. "
                f"Check that it is open and set up.{naming}"
            ) from error


def _explaining(store: Store, copy: Copy, thread_id: str) -> bool:
    with reporting_damage(store, thread_id):
        return copy(thread_id)
