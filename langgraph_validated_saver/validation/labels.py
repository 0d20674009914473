"""What a thread's own row says of it: its graph, the release that last ran it, and its metadata."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_jsonable_python

from .._langgraph.names import DELTA_COUNTERS
from ..capture import is_secret_name, scrub
from ..errors import StorageError, UsageError
from ..storage import captures, reading
from ..storage.backend import Transaction
from ..storage.frames import Damaged, frame, unframe
from ..storage.keys import from_column, to_column
from ..storage.store import Store
from ..storage.threads import ThreadRow
from .build_site import build_site
from .record import record_in
from .snapshots import Snapshot

# What LangGraph calls a graph that was given no name.
UNNAMED = "LangGraph"
# The row is rewritten by every commit. Past this, the keys that were set longest ago are dropped.
MAX_METADATA_BYTES = 16_384
_PLACE = b"metadata"
# What LangGraph and LangChain add to the metadata of a call or of a checkpoint.
_THEIR_KEYS = ("thread_id", "task_id")
_THEIR_PREFIXES = ("__", "checkpoint_", "langgraph_", "lc_", "ls_")
_CHECKPOINT_KEYS = ("source", "step", "parents", DELTA_COUNTERS)


@dataclass(frozen=True)
class Labels:
    """A thread's labels.

    Attributes:
        graph: The graph's name, or for one without a name where it was built. None if not known.
        version: The `version=` of the saver that last ran, repaired or accepted the thread.
        metadata: The `metadata` of its calls' configs. A later call's value replaces an earlier.
    """

    graph: str | None = None
    version: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class LabelFilter:
    """The `graph=` and `metadata=` of a listing."""

    graph: str | None
    metadata: Mapping[str, Any]

    @classmethod
    def of(cls, graph: Any, metadata: Any) -> LabelFilter:
        """Check a caller's arguments. `graph` is a label or a compiled graph."""
        if graph is not None and not isinstance(graph, str):
            if not hasattr(graph, "nodes") or not hasattr(graph, "name"):
                raise UsageError("graph= takes a compiled graph, or the .graph of a listed thread.")
            graph = graph_label(graph)
        if not isinstance(metadata, Mapping | None):
            raise UsageError('metadata= takes a mapping, such as metadata={"tenant": "acme"}.')
        return cls(graph, _as_stored(metadata or {}))

    def matches(self, labels: Labels) -> bool:
        """Whether the thread is of the graph, and has each of the metadata's values."""
        if self.graph is not None and labels.graph != self.graph:
            return False
        return all(item in labels.metadata.items() for item in self.metadata.items())


def graph_label(graph: Any) -> str:
    """The graph's name, or for one without a name where it was built."""
    if graph.name != UNNAMED:
        return str(graph.name)
    return str(build_site(graph)) or UNNAMED


def label_thread(
    tx: Transaction,
    store: Store,
    thread: ThreadRow,
    graph: Any,
    version: str | None,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Note in a locked row which graph and release are writing to it. The caller saves the row."""
    given = users_metadata(metadata)
    is_unlabelled = thread.graph is None and thread.head is not None
    if given or is_unlabelled:
        earlier = LabelReader(tx, store).metadata_of(thread)
        merged = {key: value for key, value in earlier.items() if key not in given} | given
        if merged != earlier or is_unlabelled:
            thread.metadata = _framed(store, merged)
    thread.graph = to_column(graph_label(graph))
    thread.built_at = build_site(graph).encode()
    thread.version = None if version is None else to_column(version)


class LabelReader:
    """Reads labels in one transaction. Those of a thread without any come from its checkpoint."""

    def __init__(self, tx: Transaction, store: Store) -> None:
        self._tx = tx
        self._store = store
        self._captures: dict[bytes, Snapshot | None] = {}

    def of(self, thread: ThreadRow) -> Labels:
        """The thread's labels. What cannot be read is left out, so that a listing still works."""
        if thread.graph is not None:
            version = None if thread.version is None else from_column(thread.version)
            return Labels(from_column(thread.graph), version, self.metadata_of(thread))
        capture = self._capture_of(thread)
        if capture is None:
            return Labels(metadata=self.metadata_of(thread))
        name = None if capture.name == UNNAMED else capture.name
        return Labels(name, capture.version, self.metadata_of(thread))

    def metadata_of(self, thread: ThreadRow) -> dict[str, Any]:
        """The thread's metadata, or nothing if it is damaged or under another key."""
        codec = self._store.codec
        try:
            if thread.metadata is not None:
                return dict(json.loads(unframe(codec, thread.metadata, _PLACE)))
            if thread.graph is None and (head := self._head_of(thread)):
                stored = codec.loads(*head.skeleton)[1]
                return _as_stored(_users_own(stored, _THEIR_KEYS + _CHECKPOINT_KEYS))
        except (Damaged, StorageError):
            pass
        return {}

    def _head_of(self, thread: ThreadRow) -> Any:
        return reading.find_row(self._tx, self._store, thread.tk, "", thread.head or "")

    def _capture_of(self, thread: ThreadRow) -> Snapshot | None:
        try:
            head = self._head_of(thread)
            record = record_in(head.record) if head else None
            if record is None:
                return None
            digest = record.source.graph
            if digest not in self._captures:
                data = captures.load(self._tx, self._store.codec, digest)
                self._captures[digest] = Snapshot.decode(data) if data else None
            return self._captures[digest]
        except (Damaged, StorageError):
            return None


def users_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return what the user put in a config's `metadata`, as JSON data with credentials masked."""
    return _as_stored(_users_own(metadata or {}, _THEIR_KEYS))


def _users_own(metadata: Mapping[str, Any], theirs: tuple[str, ...]) -> dict[str, Any]:
    return {
        key: value
        for key, value in metadata.items()
        if key not in theirs and not str(key).startswith(_THEIR_PREFIXES)
    }


def _as_stored(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Plain JSON data, with what looks like a credential masked."""
    return {str(key): _plain(str(key), value) for key, value in metadata.items()}


def _plain(key: str, value: Any, depth: int = 0) -> Any:
    if isinstance(value, str):
        return "***" if is_secret_name(key) else scrub(value)
    if isinstance(value, int | float | None):
        return value
    if depth > 16:
        return "…"
    if isinstance(value, Mapping):
        return {str(name): _plain(str(name), item, depth + 1) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(key, item, depth + 1) for item in value]
    try:
        return _plain(key, to_jsonable_python(value), depth + 1)
    except ValueError:
        return f"<{type(value).__name__}>"


def _framed(store: Store, metadata: dict[str, Any]) -> bytes | None:
    kept: dict[str, Any] = {}
    room = MAX_METADATA_BYTES
    for key, value in reversed(metadata.items()):
        size = len(json.dumps({key: value}))
        if size <= room:
            kept[key] = value
            room -= size
    if not kept:
        return None
    return frame(store.codec, json.dumps(dict(reversed(kept.items()))).encode(), _PLACE)
