"""LangGraph's checkpointer contract. An async method runs its sync twin's work in one hop."""

from __future__ import annotations

import asyncio
import builtins
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    empty_checkpoint,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from .._langgraph import names
from .._langgraph.discovery import (
    Start,
    find_edit,
    find_start,
    joins_text_versions,
    wants_only_the_id,
)
from .._langgraph.outbox import ERRAND_KEY
from ..errors import CorruptCheckpointError, UsageError
from ..storage import reading
from ..storage.backend import T, Transaction
from ..storage.codec import Codec
from ..storage.delta_channels import delta_history
from ..storage.integrity import reporting_damage
from ..storage.keys import checkpoint_name, thread_key
from ..storage.store import Store
from ..storage.transcripts import Transcripts
from ..storage.writing import ThreadWriter
from . import direct
from .address import Address, address_of
from .opening import NeedsRepair, Opening, Wait
from .session import settle
from .settings import Settings

# Stands in for a damaged latest checkpoint, so that a thread can go on from an earlier one.
_DAMAGED_HEAD = CheckpointTuple({}, empty_checkpoint(), {})


class Checkpointer(BaseCheckpointSaver[int]):
    def __init__(self, store: Store, settings: Settings, serde: SerializerProtocol | None) -> None:
        super().__init__(serde=serde)
        self._settings = settings
        self._bound = self.serde, store

    @property
    def _store(self) -> Store:
        """`with_allowlist` copies the saver and swaps its serde. All else stays shared."""
        if self._bound[0] is not self.serde:
            self._bound = self.serde, self._bound[1].with_codec(Codec(self.serde))
        return self._bound[1]

    def __deepcopy__(self, memo: Any) -> Checkpointer:
        return self

    def get_next_version(self, current: Any, channel: None) -> Any:
        return names.next_version("0" if current is None and joins_text_versions() else current)

    # Reading

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        at = address_of(config)
        start = self._find_start(config)
        if start:
            return self._open(start, at)
        try:
            return self._get(at)
        except CorruptCheckpointError:
            if not wants_only_the_id():
                raise
            return _DAMAGED_HEAD

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        at = address_of(config)
        start = self._find_start(config)
        if start:
            return await self._aopen(start, at)
        try:
            return await self._store.reading.call(self._get, at)
        except CorruptCheckpointError:
            if not wants_only_the_id():
                raise
            return _DAMAGED_HEAD

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        wanted = _listing(config, filter, before)
        if config and wanted.before and (start := self._find_start(config)):
            found = self._open(start, replace(address_of(config), before=wanted.before))
            yield from [found] if found else []
            return
        for page in self._pages(wanted, limit):
            yield from map(self._decode, page)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        wanted = _listing(config, filter, before)
        if config and wanted.before and (start := self._find_start(config)):
            if found := await self._aopen(start, replace(address_of(config), before=wanted.before)):
                yield found
            return
        pages = self._pages(wanted, limit)
        while (page := await self._store.reading.call(lambda: next(pages, None))) is not None:
            for stored in page:
                yield self._decode(stored)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        at, store = address_of(config), self._store
        address = at.thread_id, at.ns, at.checkpoint_id
        history = self._read(at, lambda tx: delta_history(tx, store, *address, channels))
        with reporting_damage(store, at.thread_id, at.ns):
            return history.decode()

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        read = partial(self.get_delta_channel_history, config=config, channels=channels)
        return await self._store.reading.call(read)

    def get_transcript(
        self, *, config: RunnableConfig, ref: names.TranscriptRef
    ) -> names.Transcript:
        at, codec = address_of(config), self._store.codec
        tk = thread_key(at.thread_id)
        stored, later = self._read(at, lambda tx: Transcripts(tx, codec, tk, at.ns).read(*ref))
        entries = [
            names.TranscriptEntry(position, message_id, codec.loads(tag, data))
            for position, (message_id, tag, data) in stored
        ]
        return names.Transcript(ref.transcript_id, entries, later)

    async def aget_transcript(
        self, *, config: RunnableConfig, ref: names.TranscriptRef
    ) -> names.Transcript:
        return await self._store.reading.call(partial(self.get_transcript, config=config, ref=ref))

    # Writing

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._prepare_put(config, checkpoint, metadata, new_versions)()

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        put = self._prepare_put(config, checkpoint, metadata, new_versions)
        return await self._store.writing.call(put)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        self._put_writes(config, writes, task_id, task_path)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await self._store.writing.call(self._put_writes, config, writes, task_id, task_path)

    def _prepare_put(self, config: RunnableConfig, *arguments: Any) -> Callable[[], RunnableConfig]:
        """Look at the stack now. The work that is returned may be done on another thread."""
        at, store = address_of(config), self._store
        errand = config["configurable"].get(ERRAND_KEY)
        edit = None if errand else find_edit()

        def put() -> RunnableConfig:
            if errand:
                errand.scope.session.queue.commit_alone(errand.checkpoint(config, *arguments))
            else:
                new = direct.plain_checkpoint(store, config, *arguments)
                checker = self._settings.checker
                change = (
                    direct.put_edit(store, checker, edit, new, config)
                    if edit
                    else direct.put_checkpoint(new)
                )
                with reporting_damage(store, at.thread_id, at.ns):
                    ThreadWriter(store, at.thread_id).commit([change])
            return reading.config_of(config["configurable"]["thread_id"], at.ns, arguments[0]["id"])

        return put

    def _put_writes(self, config: RunnableConfig, *arguments: Any) -> None:
        at = address_of(config)
        if errand := config["configurable"].get(ERRAND_KEY):
            errand.scope.session.queue.commit(errand.writes(config, *arguments))
        elif not at.checkpoint_id:
            raise UsageError("put_writes needs a checkpoint_id. Pass the config that put returned.")
        elif arguments[0]:
            change = direct.put_writes(self._store, config, *arguments)
            ThreadWriter(self._store, at.thread_id).commit([change])

    # Starting a run

    def _find_start(self, config: RunnableConfig) -> Start | None:
        return find_start(config, required=self._settings.checker.on_stale != "ignore")

    def _opening(self, start: Start, at: Address) -> Opening:
        # A subclass or a wrapper that has its own put must be called.
        own = tuple(getattr(method, "__func__", None) in _OWN for method in start.write_methods())
        return Opening(self._store, self._settings, start, at, (own[0], own[1]))

    def _open(self, start: Start, at: Address) -> CheckpointTuple | None:
        opening = self._opening(start, at)
        while True:
            try:
                found = opening.attempt()
            except Wait as wait:
                time.sleep(wait.seconds)
            except NeedsRepair:
                opening.repaired(self._repair(start))
            else:
                opening.warn()
                return found

    async def _aopen(self, start: Start, at: Address) -> CheckpointTuple | None:
        opening = self._opening(start, at)
        while True:
            try:
                found = await self._store.writing.call(opening.attempt)
            except Wait as wait:
                await asyncio.sleep(wait.seconds)
            except NeedsRepair:
                opening.repaired(await self._arepair(start))
            else:
                opening.warn()
                return found

    def _repair(self, start: Start) -> bool:
        """Repair the thread, and say whether that left it at a breakpoint."""
        raise NotImplementedError

    async def _arepair(self, start: Start) -> bool:
        raise NotImplementedError

    def _read(self, at: Address, work: Callable[[Transaction], T]) -> T:
        store = self._store
        settle(store, at.thread_id)
        with reporting_damage(store, at.thread_id, at.ns):
            return store.read(work)

    def _get(self, at: Address) -> CheckpointTuple | None:
        address = at.thread_id, at.ns, at.checkpoint_id
        stored = self._read(at, lambda tx: reading.fetch(tx, self._store, *address))
        return self._decode(stored) if stored else None

    def _decode(self, stored: reading.Stored) -> CheckpointTuple:
        with reporting_damage(self._store, stored.thread_id, stored.row.ns):
            return stored.to_tuple()

    def _pages(
        self, wanted: reading.Listing, limit: int | None
    ) -> Iterator[builtins.list[reading.Stored]]:
        """No transaction stays open between pages, so the caller may do anything meanwhile."""
        at, after = Address(wanted.thread_id or "", wanted.ns or "", None), None
        while limit is None or limit > 0:
            read = partial(
                reading.list_page, store=self._store, wanted=wanted, after=after, limit=limit
            )
            page, after = self._read(at, read)
            yield page
            if after is None:
                return
            limit = None if limit is None else limit - len(page)


_OWN = {Checkpointer.put, Checkpointer.aput, Checkpointer.put_writes, Checkpointer.aput_writes}


def _listing(
    config: RunnableConfig | None, metadata: Mapping[str, Any] | None, before: RunnableConfig | None
) -> reading.Listing:
    earlier = (before or {}).get("configurable", {}).get("checkpoint_id")
    wanted = reading.Listing(before=earlier and checkpoint_name(earlier), metadata=metadata or {})
    if not config:
        return wanted
    at, ns = address_of(config), config["configurable"].get("checkpoint_ns")
    return wanted._replace(thread_id=at.thread_id, ns=ns, checkpoint_id=at.checkpoint_id)
