"""Writing a thread to another checkpointer, oldest step first, through its public methods."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any, cast

from langgraph.checkpoint.base import WRITES_IDX_MAP, ChannelVersions, Checkpoint

from .._langgraph.names import version_number
from ..runs.importing import takeover
from ..runs.importing.building import AHEAD, Skip, find_at_rest
from ..runs.importing.footprint import Footprint, Place
from ..runs.importing.sources import CopiedCheckpoint, ForeignThread, OwnThread
from ..runs.session import settle
from ..storage.codec.verbatim import share_stock_format
from ..storage.integrity import reporting_damage
from ..storage.reading import Stored, config_of
from ..storage.rekeying import missing_class
from ..storage.store import Store
from .other_savers import OtherSaver

# Where LangGraph notes versions under "node|channel" and "node:channel".
_NODE_PREFIX = re.compile(r"^[^|:]*[|:]")


class Exporter:
    """Copies threads from our tables to one other checkpointer."""

    def __init__(self, store: Store, target: OtherSaver) -> None:
        self._target = target
        # Only LangGraph's own savers are known to hand values to the serializer untouched.
        self._is_verbatim = (
            share_stock_format(store.codec.serde, target.serde)
            and target.is_stock("put", "put_writes", "list")
            and target.read_verbatim()
        )
        self._store = store.with_codec(store.codec.verbatim) if self._is_verbatim else store
        self._has_text_versions = isinstance(target.first_version(), str)

    def copy(self, thread_id: str) -> bool:
        """Copy one thread, and say whether the target lacked anything of it."""
        with reporting_damage(self._store, thread_id):
            return self._copy(thread_id)

    def _copy(self, thread_id: str) -> bool:
        settle(self._store, thread_id)
        self._store.read(lambda tx: find_at_rest(tx, thread_id))
        holder = takeover.as_taken_over(self._store, thread_id)
        source = OwnThread(holder, thread_id, self._is_verbatim)
        theirs = ForeignThread(self._target, thread_id, self._is_verbatim).footprint
        if theirs.is_ahead_of(source.footprint):
            raise Skip(AHEAD)
        places = theirs.lacks(source.footprint)
        try:
            self._write(thread_id, source, theirs, places)
        except BaseException:
            # Half a thread would look like one that stopped early, and its resume would redo steps.
            if not theirs.marks:
                with suppress(Exception):
                    self._target.call("delete_thread", thread_id)
            raise
        return bool(places)

    def _write(
        self, thread_id: str, source: OwnThread, theirs: Footprint, places: list[Place]
    ) -> None:
        """Write the checkpoints at these places, and their writes."""
        # The channel versions of the checkpoint that was put last in each namespace.
        last_put: dict[str, tuple[str, ChannelVersions]] = {}
        for place in places:
            if not self._is_verbatim:
                self._require_classes(source.stored(place))
            copied = source.checkpoint(place)
            if place not in theirs.marks:
                last_id, last_versions = last_put.get(copied.ns, ("", {}))
                parents_versions = last_versions if last_id == copied.parent else {}
                last_put[copied.ns] = copied.id, self._put(thread_id, copied, parents_versions)
            self._put_writes(thread_id, copied)

    def _put(
        self, thread_id: str, copied: CopiedCheckpoint, parents_versions: ChannelVersions
    ) -> ChannelVersions:
        """Put one checkpoint, and return the channel versions that it has there."""
        checkpoint = self._with_their_versions(copied)
        versions = checkpoint["channel_versions"]
        new = {key: own for key, own in versions.items() if parents_versions.get(key) != own}
        parent = config_of(thread_id, copied.ns, copied.parent)
        if copied.parent is None:
            del parent["configurable"]["checkpoint_id"]
        self._target.call("put", parent, checkpoint, copied.saved.metadata, new)
        return versions

    def _put_writes(self, thread_id: str, copied: CopiedCheckpoint) -> None:
        config = config_of(thread_id, copied.ns, copied.id)
        for task in copied.task_writes:
            self._target.call("put_writes", config, task.writes, task.task_id, task.task_path)
            # The stock savers replace a control write only in a call that holds nothing else.
            control = [write for write in task.writes if write[0] in WRITES_IDX_MAP]
            if 0 < len(control) < len(task.writes):
                self._target.call("put_writes", config, control, task.task_id, task.task_path)

    def _require_classes(self, stored: Stored) -> None:
        """Refuse a checkpoint with an object that this process cannot rebuild."""
        for slot in stored.slots():
            packed = stored.blobs.packed(slot)
            for name, why in self._store.codec.misfits(packed.tag, packed.data):
                raise missing_class(name, why)

    def _with_their_versions(self, copied: CopiedCheckpoint) -> Checkpoint:
        """Return the checkpoint with channel versions that the target can use.

        Ours count up on each branch alike, but savers that file values by version need each branch
        to have its own. They also compare versions, which must all be of their type.
        """
        checkpoint = copied.saved.checkpoint
        current = checkpoint["channel_versions"]

        def theirs(channel: str, version: Any) -> Any:
            if not self._has_text_versions:
                return version_number(version) if isinstance(version, str) else version
            if isinstance(version, str) and "." in version:  # It came from such a saver.
                return version
            digest = 0
            if version == current.get(channel):
                digest = copied.value_digests.get(channel, 0)
            return f"{int(version):032}.0.{digest:020}"

        def channel_of(key: str) -> str:
            return key if key in current else _NODE_PREFIX.sub("", key)

        seen = {
            node: {key: theirs(channel_of(key), version) for key, version in own.items()}
            for node, own in checkpoint["versions_seen"].items()
        }
        versions = {channel: theirs(channel, version) for channel, version in current.items()}
        return cast(Checkpoint, {**checkpoint, "channel_versions": versions, "versions_seen": seen})
