"""LangGraph's checkpointer contract. An async method runs its sync twin's work in one hop."""

from __future__ import annotations

import builtins
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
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

from .. import telemetry
from .._langgraph import names
from .._langgraph.discovery import (
    Start,
    editing_graph,
    find_edit,
    find_start,
    joins_text_versions,
    wants_only_the_id,
)
from .._langgraph.outbox import Bypass, write_context_of
from .._langgraph.stream_reader import Caller
from ..errors import (
    CorruptCheckpointError,
    StaleAnswerError,
    StaleCheckpointError,
    ThreadBusyError,
    ThreadNotFoundError,
    UsageError,
)
from ..storage import reading, stock
from ..storage.backend import T, Transaction
from ..storage.codec import Codec
from ..storage.delta_channels import delta_history
from ..storage.frames import Damaged
from ..storage.integrity import reporting_damage
from ..storage.keys import checkpoint_name, thread_key
from ..storage.store import Store
from ..storage.transcripts import Transcripts
from . import direct
from .address import Address, address_of
from .contention import Contender, Purpose
from .importing import takeover
from .opening import Opening, run_on
from .resuming import NeedsMigration, NeedsRepair
from .run_names import calling_run
from .session import sessions_on, settle
from .settings import Settings

# Stands in for a damaged latest checkpoint, so that a thread can go on from an earlier one.
_DAMAGED_HEAD = CheckpointTuple({}, empty_checkpoint(), {})


class Checkpointer(BaseCheckpointSaver[int]):
    """The methods that LangGraph calls. `ValidatedSaver` adds those that users call."""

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
        """Return a channel's next version: a number, or text in a thread from a stock saver."""
        if current is None and joins_text_versions():
            current = "0"
        return names.next_version(current)

    # Reading

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Return the checkpoint that `config` names, or the thread's latest, or None.

        When a run that is starting asks, this also takes the thread and checks a resume.
        """
        at = address_of(config)
        start = self._find_start(config)
        if start:
            return self._open(start, at)
        if (graph := editing_graph()) is not None:
            if self._edit_may_wait(at):
                self._editor(at).wait_until_free()
            if self._migrates:
                self._migrate_for_edit(graph, config)
        try:
            return self._get(at)
        except CorruptCheckpointError:
            if not wants_only_the_id():
                raise
            return _DAMAGED_HEAD

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """The async form of `get_tuple`."""
        at = address_of(config)
        start = self._find_start(config)
        if start:
            return await self._aopen(start, at)
        if (graph := editing_graph()) is not None:
            if self._edit_may_wait(at):
                await self._editor(at).await_until_free()
            if self._migrates:
                await self._store.reading.call(self._migrate_for_edit, graph, config)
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
        """Yield checkpoints, newest first.

        Args:
            config: Names a thread, and perhaps a namespace or one checkpoint. None is all threads.
            filter: Values that the checkpoint's metadata must hold.
            before: Only checkpoints that are older than the one that this config names.
            limit: At most this many.
        """
        wanted = _listing(config, filter, before)
        # A subgraph that is replayed asks for its checkpoint in this way.
        start = self._find_start(config) if config and wanted.before else None
        if start:
            found = self._open(start, replace(address_of(config), before=wanted.before))
            if found:
                yield found
            return
        for page in self._pages(wanted, limit):
            yield from self._decode(page)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        """The async form of `list`."""
        wanted = _listing(config, filter, before)
        start = self._find_start(config) if config and wanted.before else None
        if start:
            found = await self._aopen(start, replace(address_of(config), before=wanted.before))
            if found:
                yield found
            return
        pages = self._pages(wanted, limit)
        while (page := await self._store.reading.call(lambda: next(pages, None))) is not None:
            for found in self._decode(page):
                yield found

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Return what each of these `DeltaChannel`s is rebuilt from, at the given checkpoint."""
        at, store = address_of(config), self._store
        address = at.thread_id, at.ns, at.checkpoint_id
        history = self._read(at, lambda tx: delta_history(tx, store, *address, channels))
        with reporting_damage(store, at.thread_id, at.ns):
            return history.decode()

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """The async form of `get_delta_channel_history`."""
        read = partial(self.get_delta_channel_history, config=config, channels=channels)
        return await self._store.reading.call(read)

    def get_transcript(
        self, *, config: RunnableConfig, ref: names.TranscriptRef
    ) -> names.Transcript:
        """Return the entries of a `TranscriptChannel`, up to the head that `ref` names."""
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
        """The async form of `get_transcript`."""
        return await self._store.reading.call(partial(self.get_transcript, config=config, ref=ref))

    # Writing

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Store a checkpoint as the child of the one that `config` names, and return its config.

        If the thread holds checkpoints from a clock that was ahead, the new one gets a later id.

        Raises:
            ThreadBusyError: If a run holds the thread, and this is not one of its own writes.
        """
        put = self._prepare_put(config, checkpoint, metadata, new_versions)
        return self._editor(address_of(config)).run(put)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """The async form of `put`."""
        put = self._prepare_put(config, checkpoint, metadata, new_versions)
        if write_context_of(config):
            return await self._store.writing.call(put)
        return await self._editor(address_of(config)).arun(put)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """Store a task's (channel, value) pairs with the checkpoint that `config` names."""
        self._put_writes(config, writes, task_id, task_path)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """The async form of `put_writes`."""
        await self._store.writing.call(self._put_writes, config, writes, task_id, task_path)

    def _prepare_put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> Callable[[], RunnableConfig]:
        """Look at the stack now, and return the work, which may be done on another thread."""
        at, store = address_of(config), self._store
        context = write_context_of(config)
        edit = None if context else find_edit()

        def put() -> RunnableConfig:
            if context:
                change = context.checkpoint(config, checkpoint, metadata, new_versions)
                context.run.session.queue.commit_alone(change)
            else:
                new = direct.plain_checkpoint(store, config, checkpoint, metadata, new_versions)
                if edit:
                    change = direct.put_edit(store, self._settings.checker, edit, new, config)
                else:
                    change = direct.put_copy(new, self._settings.recent_reads)
                with reporting_damage(store, at.thread_id, at.ns):
                    direct.commit(store, at.thread_id, direct.as_latest(new, change, edit))
                if edit and edit.edited_id and not at.ns:
                    self._settings.own_edits.add(edit.edited_id, new.id)
            return reading.config_of(config["configurable"]["thread_id"], at.ns, checkpoint["id"])

        return put

    def _put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str,
    ) -> None:
        at = address_of(config)
        context = write_context_of(config)
        if context:
            context.run.session.queue.commit(context.writes(config, writes, task_id, task_path))
        elif not at.checkpoint_id:
            raise UsageError("put_writes needs a checkpoint_id. Pass the config that put returned.")
        elif writes:
            change = direct.put_writes(self._store, config, writes, task_id, task_path)
            direct.commit(self._store, at.thread_id, change)

    def _edit_may_wait(self, at: Address) -> bool:
        """Whether `update_state` could wait for a run, and so must do that before it reads."""
        return self._settings.on_busy == "wait" or bool(sessions_on(self._store, at.thread_id))

    def _editor(self, at: Address) -> Contender:
        """Return the contender for a write that belongs to no run."""
        host = run_on(calling_run()[0], self._store, at.thread_id)
        return Contender(
            self._store,
            at.thread_id,
            purpose=Purpose.EDIT,
            caller=Caller.here(),
            on_busy=self._settings.on_busy,
            patience=self._settings.lease_seconds,
            host=host.session if host else None,
        )

    # Starting a run

    def _find_start(self, config: RunnableConfig) -> Start | None:
        return find_start(config, required=self._settings.checker.on_stale != "ignore")

    def _opening(self, start: Start, at: Address) -> Opening:
        # A subclass or a wrapper that has its own put must be called.
        put, put_writes = (getattr(method, "__func__", None) for method in start.write_methods())
        bypass = Bypass(put in _OWN_METHODS, put_writes in _OWN_METHODS)
        return Opening(self._store, self._settings, start, at, bypass)

    def _open(self, start: Start, at: Address) -> CheckpointTuple | None:
        opening = self._opening(start, at)
        opened = None
        with _reporting_refusal(at.thread_id):
            while opened is None:  # Each need is raised at most once.
                need: NeedsMigration | NeedsRepair | None = None
                try:
                    opened = opening.contender.run(opening.attempt)
                except (NeedsMigration, NeedsRepair) as raised:
                    need = raised  # Met outside this block, so that no error is chained to it.
                if isinstance(need, NeedsMigration):
                    self._migrate_for_run(start, need.resumes)
                    opening.migrated()
                elif need:
                    self._repair(start)
                    opening.repaired()
        found, beginning = opened
        opening.begin(beginning)
        return found

    async def _aopen(self, start: Start, at: Address) -> CheckpointTuple | None:
        opening = self._opening(start, at)
        opened = None
        with _reporting_refusal(at.thread_id):
            while opened is None:
                need: NeedsMigration | NeedsRepair | None = None
                try:
                    opened = await opening.contender.arun(opening.attempt)
                except (NeedsMigration, NeedsRepair) as raised:
                    need = raised
                if isinstance(need, NeedsMigration):
                    await self._store.reading.call(self._migrate_for_run, start, need.resumes)
                    opening.migrated()
                elif need:
                    await self._arepair(start)
                    opening.repaired()
        found, beginning = opened
        opening.begin(beginning)
        return found

    @property
    def _migrates(self) -> bool:
        """A repair's scratch saver does not: the thread was migrated before the repair began."""
        return bool(self._settings.checker.migrations) and self._settings.director is None

    def _migrate_for_run(self, start: Start, resumes: bool) -> None:
        """Apply the saver's migrations on behalf of a run. `ValidatedSaver` knows how."""
        raise NotImplementedError

    def _migrate_for_edit(self, graph: Any, config: RunnableConfig) -> None:
        """Apply them before `update_state` reads the thread, since it writes in the new form."""
        raise NotImplementedError

    def _repair(self, start: Start) -> object:
        """Repair the thread on behalf of a run. `ValidatedSaver` knows how."""
        raise NotImplementedError

    async def _arepair(self, start: Start) -> object:
        raise NotImplementedError

    def _read(self, at: Address, work: Callable[[Transaction], T], at_once: bool = False) -> T:
        store = self._store
        settle(store, at.thread_id)
        with reporting_damage(store, at.thread_id, at.ns):
            return takeover.read(store, at.thread_id, work, at_once)

    def _get(self, at: Address) -> CheckpointTuple | None:
        store = self._store
        address = stock.StockAddress(at.thread_id, at.ns, at.checkpoint_id or "")

        def fetch(tx: Transaction) -> reading.Stored | None:
            return reading.fetch(tx, store, *address)

        def get(at_once: bool) -> CheckpointTuple | None:
            found = takeover.read_checkpoint(store, address, fetch, at_once)
            if not isinstance(found, reading.Stored):
                return found
            saved = found.to_tuple()
            self._settings.recent_reads.add(saved.checkpoint)
            return saved

        settle(store, at.thread_id)
        with suppress(Damaged):  # Its large values may have been pruned after its row was read.
            return get(at_once=True)
        with reporting_damage(store, at.thread_id, at.ns):
            return get(at_once=False)

    def _decode(self, page: Sequence[reading.Stored]) -> Iterator[CheckpointTuple]:
        for stored in page:
            try:
                found: CheckpointTuple | None = stored.to_tuple()
            except Damaged:  # As in `_get`, which tells damage from a deletion.
                found = self._get(Address(stored.thread_id, stored.row.ns, stored.row.id))
            if found:
                yield found

    def _pages(
        self, wanted: reading.Listing, limit: int | None
    ) -> Iterator[builtins.list[reading.Stored]]:
        """No transaction stays open between pages, so the caller may do anything meanwhile."""
        at, after = Address(wanted.thread_id or "", wanted.ns or "", None), None
        while limit is None or limit > 0:
            read = partial(
                reading.list_page, store=self._store, wanted=wanted, after=after, limit=limit
            )
            if wanted.thread_id is None:
                with reporting_damage(self._store, ""):
                    page, after = self._store.read(read, at_once=True)
            else:
                page, after = self._read(at, read, at_once=True)
            yield page
            if after is None:
                return
            limit = None if limit is None else limit - len(page)


_OWN_METHODS = {
    Checkpointer.put,
    Checkpointer.aput,
    Checkpointer.put_writes,
    Checkpointer.aput_writes,
}


@contextmanager
def _reporting_refusal(thread_id: str) -> Iterator[None]:
    """Log and count a run that is refused."""
    try:
        yield
    except StaleAnswerError as error:
        nodes = [question.node for question in error.questions]
        telemetry.emit("refusal", "stale_answer", thread_id=thread_id, nodes=nodes)
        raise
    except StaleCheckpointError as error:
        nodes = list(error.report.changes.nodes) if error.report else []
        telemetry.emit("refusal", "stale", thread_id=thread_id, nodes=nodes)
        raise
    except ThreadBusyError:
        telemetry.emit("refusal", "busy", thread_id=thread_id)
        raise
    except ThreadNotFoundError:
        telemetry.emit("refusal", "no_thread", thread_id=thread_id)
        raise


def _listing(
    config: RunnableConfig | None, metadata: Mapping[str, Any] | None, before: RunnableConfig | None
) -> reading.Listing:
    earlier = (before or {}).get("configurable", {}).get("checkpoint_id")
    wanted = reading.Listing(before=earlier and checkpoint_name(earlier), metadata=metadata or {})
    if not config:
        return wanted
    at, ns = address_of(config), config["configurable"].get("checkpoint_ns")
    return wanted._replace(thread_id=at.thread_id, ns=ns, checkpoint_id=at.checkpoint_id)
