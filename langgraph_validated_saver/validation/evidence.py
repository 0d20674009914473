"""Loading all that a verdict needs, so that the verdict itself reads nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum

from .._langgraph import names
from ..errors import StorageError
from ..storage import captures, reading
from ..storage.backend import Transaction
from ..storage.codec import Codec, class_shape
from ..storage.delta_channels import DeltaHistory, delta_history
from ..storage.keys import from_column, thread_key
from ..storage.reading import Stored
from ..storage.rows import pending
from ..storage.store import Store
from . import accepted
from .checker import Checker
from .files import FileText, read_now
from .record import Record, record_in
from .snapshots import FILE_PREFIX, NO_AMBIENT, Current, Snapshot, Source


class Unreadable(Enum):
    """Why a stored capture cannot be compared. Each makes the results under it stale."""

    DAMAGED = "its stored fingerprints are damaged or missing"
    ENCRYPTED = "its fingerprints were stored under another encryption key"
    FOREIGN = "its fingerprints were made by a later release of langgraph-validated-saver"


Loaded = Snapshot | FileText | Unreadable


@dataclass(frozen=True)
class LiveCheckpoint:
    """A checkpoint that the run would go on from: the root graph's, or a running subgraph's."""

    stored: Stored
    record: Record | None
    # What its DeltaChannels are rebuilt from. Loaded only if stored classes have to be checked.
    deltas: DeltaHistory | None = None


@dataclass(frozen=True)
class Evidence:
    """What is known of one checkpoint of a thread. A thread that is up to date needs only `head`.

    Attributes:
        head: The checkpoint to be judged.
        codec: Reads its values.
        with_pending: False where its tasks will run anew, as they do in time travel.
        subgraphs: The latest checkpoint of each subgraph that its tasks have not finished.
        resting: That of each subgraph which keeps its state from one run to the next.
        changed_classes: The stored classes whose shape has changed. None if any may have.
        captures: The captures and file texts that the records refer to, by key.
        files_now: The present text of each file that a node has read, by name.
        accepted: The accepted changes that are in force.
        newer: The keys of the thread's graphs that the database saw after the one at hand.
    """

    head: LiveCheckpoint
    codec: Codec
    with_pending: bool = True
    subgraphs: tuple[LiveCheckpoint, ...] = ()
    resting: tuple[LiveCheckpoint, ...] = ()
    changed_classes: frozenset[str] | None = frozenset()
    captures: Mapping[bytes, Loaded] = field(default_factory=dict)
    files_now: Mapping[str, FileText] = field(default_factory=dict)
    accepted: tuple[accepted.Equivalence, ...] = ()
    newer: frozenset[bytes] = frozenset()


def load_evidence(
    tx: Transaction,
    store: Store,
    checker: Checker,
    current: Current,
    stored: Stored,
    record: Record | None,
    with_pending: bool,
) -> Evidence:
    """Read what it takes to judge a checkpoint with this record under the graph at hand."""
    changed = changed_classes(record)
    checks_classes = changed != frozenset()
    used = record or Record(current.source)
    files = used.files()
    files_now = {name: read_now(current, name) for name in {file.name for file in files}}
    is_same_code = used.all_sources() == [current.source]
    is_same_code &= all(files_now[file.name].version == file for file in files)
    if is_same_code and not checks_classes:
        head = LiveCheckpoint(stored, record)
        return Evidence(head, store.codec, with_pending, files_now=files_now)

    def live(checkpoint: Stored, own: Record | None) -> LiveCheckpoint:
        if not checks_classes:
            return LiveCheckpoint(checkpoint, own)
        return LiveCheckpoint(checkpoint, own, _deltas(tx, store, checkpoint))

    inner = live_subgraphs(tx, store, stored) if with_pending else []
    subgraphs = tuple(live(one, record_in(one.row.record)) for one in inner)
    kept = resting_subgraphs(tx, store, current, stored)
    resting = tuple(live(one, record_in(one.row.record)) for one in kept)
    digests = used.digests()
    for subgraph in (*subgraphs, *resting):
        if subgraph.record:
            writers = (subgraph.record.source, *subgraph.record.former_sources)
            digests.update(source.graph for source in writers)
    needed = digests - current.by_digest().keys()
    return Evidence(
        head=live(stored, record),
        codec=store.codec,
        with_pending=with_pending,
        subgraphs=subgraphs,
        resting=resting,
        changed_classes=changed,
        captures={digest: load_capture(tx, store, checker, digest) for digest in needed},
        files_now=files_now,
        accepted=accepted.in_force(tx, store, checker.stored),
        newer=_newer(tx, current, used.sources()),
    )


def load_capture(tx: Transaction, store: Store, checker: Checker, digest: bytes) -> Loaded:
    """The capture or the file's text that is stored under a key."""
    if not digest:
        return NO_AMBIENT
    known: Loaded | None = checker.stored.get(digest)
    if known is not None:
        return known
    try:
        data = captures.load(tx, store.codec, digest)
    except captures.DamagedCapture:
        return Unreadable.DAMAGED
    except StorageError:
        return Unreadable.ENCRYPTED
    if data is None:
        return Unreadable.DAMAGED
    if digest.startswith(FILE_PREFIX):
        known = FileText.decode(data)
    else:
        snapshot = Snapshot.decode(data)
        known = Unreadable.FOREIGN if snapshot.is_foreign else snapshot
    checker.stored.put(digest, known, len(data))
    return known


def finished_tasks(stored: Stored) -> set[str]:
    """The ids of the checkpoint's tasks that have a result."""
    return {row.task_id for row, key, _ in pending(stored.writes) if key not in names.CONTROL}


def live_subgraphs(tx: Transaction, store: Store, root: Stored) -> list[Stored]:
    """The latest checkpoint of each subgraph that a task of `root` has begun and not finished."""
    sql = "SELECT DISTINCT ns_name FROM vs_checkpoints WHERE tk = ? AND ns <> 0 AND id > ?"
    rows = tx.rows(sql, (thread_key(root.thread_id), root.row.id))
    finished = finished_tasks(root)
    live = []
    for ns in sorted(from_column(name) for (name,) in rows):
        if finished.isdisjoint(task for _, task in names.namespace_steps(ns)):
            stored = reading.fetch(tx, store, root.thread_id, ns)
            if stored and stored.skeleton[1].get("parents", {}).get(root.row.ns) == root.row.id:
                live.append(stored)
                finished |= finished_tasks(stored)
    return live


def resting_subgraphs(
    tx: Transaction, store: Store, current: Current, root: Stored
) -> list[Stored]:
    """The latest checkpoint of each subgraph with `checkpointer=True`, which a new run reads."""
    levels = current.captures.levels.values()
    if root.row.ns or not any(level.graph.checkpointer is True for level in levels):
        return []
    found = []
    for ns in filter(None, reading.namespaces(tx, thread_key(root.thread_id))):
        # Its namespace has no task's id, and so is the same in every run.
        if not any(task for _, task in names.namespace_steps(ns)):
            found.append(reading.fetch(tx, store, root.thread_id, ns))
    return [stored for stored in found if stored]


def delta_keys(stored: Stored) -> list[str]:
    """The DeltaChannels that hold something, but whose value is not stored at this checkpoint."""
    checkpoint, metadata = stored.skeleton
    written = (key for key in metadata.get(names.DELTA_COUNTERS, ()) if key not in stored.row.slots)
    return [key for key in written if key in checkpoint["channel_versions"]]


def _deltas(tx: Transaction, store: Store, stored: Stored) -> DeltaHistory | None:
    keys = delta_keys(stored)
    if not keys:
        return None
    return delta_history(tx, store, stored.thread_id, stored.row.ns, stored.row.id, keys)


def changed_classes(record: Record | None) -> frozenset[str] | None:
    """The stored classes whose shape is not what it was. None if that is not known."""
    if record is None:
        return None
    return frozenset(name for name, shape in record.classes if class_shape(name) != shape)


def _newer(tx: Transaction, current: Current, sources: Iterable[Source]) -> frozenset[bytes]:
    """The graphs with other code that the database first saw after the one at hand."""
    own = current.source
    others = list({source.graph for source in sources if source.code != own.code})
    if not others:
        return frozenset()
    # A job with no label stands for the latest release that has its code.
    start = own.code if current.snapshot.version is None else own.graph
    own_time = captures.latest_first_seen(tx, start)
    if own_time is None:
        return frozenset()
    return frozenset(key for key, at in captures.first_seen(tx, others).items() if at > own_time)
