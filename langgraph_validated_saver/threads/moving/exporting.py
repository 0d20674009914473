"""Writing a thread to another checkpointer, oldest step first, through its public methods."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any, cast

from langgraph.checkpoint.base import WRITES_IDX_MAP, ChannelVersions, Checkpoint

from ..._langgraph.names import version_number
from ...errors import UsageError
from ...runs.session import settle
from ...storage.reading import Stored, config_of
from ...storage.store import Store
from .footprint import Footprint, Place
from .foreign import Foreign
from .outcomes import AHEAD, Skip
from .rows import at_rest
from .sources import ForeignThread, OwnThread, Step

# Where LangGraph notes versions under "node|channel" and "node:channel".
_NODE_PREFIX = re.compile(r"^[^|:]*[|:]")


class Exporter:
    def __init__(self, store: Store, target: Foreign, exact: bool) -> None:
        self._store, self._target, self._exact = store, target, exact
        self._text_versions = isinstance(target.saver.get_next_version(None, None), str)

    def copy(self, thread_id: str) -> bool:
        settle(self._store, thread_id)
        self._store.read(lambda tx: at_rest(tx, thread_id))
        source = OwnThread(self._store, thread_id, self._exact)
        theirs = ForeignThread(self._target, thread_id, self._exact).footprint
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
        tips: dict[str, tuple[str | None, ChannelVersions]] = {}
        for place in places:
            if not self._exact:
                self._require_classes(source.stored(place))
            step = source.step(place)
            if place not in theirs.marks:
                checkpoint = self._with_their_versions(step)
                versions = checkpoint["channel_versions"]
                tip, before = tips.get(step.ns, (None, {}))
                new = {
                    k: v for k, v in versions.items() if tip != step.parent or before.get(k) != v
                }
                parent = config_of(thread_id, step.ns, step.parent)
                if step.parent is None:
                    del parent["configurable"]["checkpoint_id"]
                self._target.call("put", parent, checkpoint, step.saved.metadata, new)
                tips[step.ns] = step.id, versions
            self._put_writes(thread_id, step)

    def _put_writes(self, thread_id: str, step: Step) -> None:
        config = config_of(thread_id, step.ns, step.id)
        for task_id, path, writes, _ in step.calls:
            control = [write for write in writes if write[0] in WRITES_IDX_MAP]
            # The stock savers replace a control write only in a call that holds nothing else.
            for some in [writes, control] if 0 < len(control) < len(writes) else [writes]:
                self._target.call("put_writes", config, some, task_id, path)

    def _require_classes(self, stored: Stored) -> None:
        for slot in stored.slots():
            tag, data, _ = stored.blobs.packed(slot)
            for name, why in self._store.codec.misfits(tag, data):
                raise UsageError(
                    f"Its {name.replace(':', '.')} cannot be rebuilt ({why}), and this target "
                    "takes only rebuilt objects. Export where that class can be imported."
                )

    def _with_their_versions(self, step: Step) -> Checkpoint:
        """Ours count up on each branch alike, but savers that file values by version need each
        branch to have its own. They also compare versions, which must all be of their type."""
        checkpoint = step.saved.checkpoint
        current = checkpoint["channel_versions"]

        def theirs(channel: str, version: Any) -> Any:
            if not self._text_versions:
                return version_number(version) if isinstance(version, str) else version
            if isinstance(version, str) and "." in version:
                return version
            stamp = step.stamps.get(channel, 0) if version == current.get(channel) else 0
            return f"{int(version):032}.0.{stamp:020}"

        def channel_of(key: str) -> str:
            return key if key in current else _NODE_PREFIX.sub("", key)

        seen = {
            node: {key: theirs(channel_of(key), version) for key, version in own.items()}
            for node, own in checkpoint["versions_seen"].items()
        }
        versions = {channel: theirs(channel, version) for channel, version in current.items()}
        return cast(Checkpoint, {**checkpoint, "channel_versions": versions, "versions_seen": seen})
