"""Whether a graph can go on from the stored state at all. These checks need no fingerprints."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

from langgraph.constants import START
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from .._langgraph import names, schemas
from ..capture.model import Declaration, Difference, Fingerprint, KeyPrint, Level
from ..storage import reading
from ..storage.backend import Transaction
from ..storage.blobs import Slot
from ..storage.delta_channels import delta_history
from ..storage.keys import from_column, thread_key
from ..storage.reading import Stored
from ..storage.rows import pending
from ..storage.store import Store
from .report import Change
from .snapshots import shown

Compare = Callable[[Fingerprint, Fingerprint, Declaration], list[Difference]]


def finished_tasks(stored: Stored) -> set[str]:
    return {row.task_id for row, key, _ in pending(stored.writes) if key not in names.CONTROL}


def live_subgraphs(tx: Transaction, store: Store, root: Stored) -> list[Stored]:
    """The latest checkpoint of each subgraph that a task of `root` has begun and not finished."""
    sql = "SELECT DISTINCT ns_name FROM vs_checkpoints WHERE tk = ? AND ns <> 0 AND id > ?"
    spaces = sorted(
        from_column(ns) for (ns,) in tx.rows(sql, (thread_key(root.thread_id), root.row.id))
    )
    finished, live = finished_tasks(root), []
    for ns in spaces:
        if finished.isdisjoint(task for _, task in names.namespace_steps(ns)):
            stored = reading.fetch(tx, store, root.thread_id, ns)
            if stored and stored.skeleton[1].get("parents", {}).get(root.row.ns) == root.row.id:
                live.append(stored)
                finished |= finished_tasks(stored)
    return live


class StateCheck:
    """One checkpoint against one graph. `with_pending` is false where its tasks will run anew."""

    def __init__(
        self, tx: Transaction, store: Store, stored: Stored, prefix: str, with_pending: bool
    ) -> None:
        self._tx, self._store, self._stored, self._prefix = tx, store, stored, shown(prefix)
        self._with_pending = with_pending
        # Whether the verdict came from this thread's own values, so that it stands for no other.
        self.read_values = False

    @cached_property
    def held(self) -> dict[str, list[Slot]]:
        """Each channel that holds something: its value, if stored here, and pending writes."""
        stored = self._stored
        checkpoint, metadata = stored.skeleton
        held = {channel: [slot] for channel, slot in stored.row.slots.items()}
        for channel in metadata.get(names.DELTA_COUNTERS, ()):
            if channel in checkpoint["channel_versions"]:
                held.setdefault(channel, [])
        for _, channel, slot in pending(stored.writes if self._with_pending else ()):
            held.setdefault(channel, []).append(slot)
        return held

    def nodes(self, graph: Any) -> Iterator[Change]:
        value, gone = self._stored.blobs.value, "is waiting to run, but is gone or renamed"
        for channel, slots in self.held.items():
            if channel == names.SENDS:
                sent = {send.node for slot in slots for send in names.sends_in(value(slot))}
                yield from (
                    self._of_node(n, "waiting", gone) for n in sorted(sent - set(graph.nodes))
                )
            elif channel.startswith(names.BRANCH):
                node, stored = (
                    channel.removeprefix(names.BRANCH),
                    self._stored.row.slots.get(channel),
                )
                if node not in graph.nodes:
                    yield self._of_node(node, "waiting", gone)
                elif stored and schemas.is_deferred(graph, channel) and value(stored) is None:
                    yield self._of_node(node, "waiting", "is waiting to run, but is now deferred")
            elif channel.startswith(names.JOIN):
                yield from self._join(graph, channel, [value(slot) for slot in slots])

    def _join(self, graph: Any, channel: str, values: list[Any]) -> Iterator[Change]:
        sides, target = names.join_ends(channel)
        arrived = {
            s for v in values for s in ([v] if isinstance(v, str) else names.join_arrivals(v))
        }
        if channel not in graph.channels and arrived:
            said = f"{', '.join(sorted(arrived))} finished, but the join of {' + '.join(sides)}"
            yield self._of_node(target, "join", f"{said} into it is gone or has changed")
        elif arrived and channel in self._stored.row.slots:
            was_deferred = names.was_deferred(values[0])
            if schemas.is_deferred(graph, channel) != was_deferred:
                yield self._of_node(target, "join", "its join is under way, but defer= has changed")

    def keys(
        self, level: Level, before: Mapping[str, KeyPrint] | None, compare: Compare
    ) -> Iterator[Change]:
        graph = level.graph
        for key in filter(names.is_state_key, self.held):
            old, new = (before or {}).get(key), level.keys.get(key)
            if key not in graph.channels:
                if schemas.is_legacy_trigger(graph, self._stored.skeleton[0], key):
                    continue
                yield self._of_key(key, "key", "holds a value, but is no longer a state key")
            elif old and new and (changes := compare(old.reducer, new.reducer, Declaration())):
                for change in changes:
                    name = f"reducer of {key}"
                    yield Change(self._prefix[:-1], "reducer", name, change.before, change.after)
            elif new and (old.type != new.type if old else before is None):
                yield from self._type(graph, key, old, new)
        for key, new in level.keys.items():
            was_required = before is not None and key in before and before[key].required
            lacks = key not in self.held and START not in self.held
            if new.required and not was_required and lacks and not _has_default(graph, key):
                yield self._of_key(key, "required", "is required, but has no value")

    def _type(self, graph: Any, key: str, old: KeyPrint | None, new: KeyPrint) -> Iterator[Change]:
        expected, enforced = schemas.expected_type(graph, key)
        # Without the old type, a value that was never checked must not be held to this one.
        if old is None and not enforced:
            return
        self.read_values = True
        # A pending write is an update, which a reducer may turn into something else.
        slots = [self._stored.row.slots[key]] if key in self._stored.row.slots else []
        if not new.reducer.parts:
            slots = self.held[key]
        for slot in slots:
            value = self._stored.blobs.value(slot)
            value = value.value if isinstance(value, names.DeltaSnapshot) else value
            placeholder = value is None and old and not enforced and "None" not in old.type
            if placeholder or isinstance(value, names.TranscriptRef):
                continue
            if why := _misfit(expected, value, enforced):
                said = f"its value does not fit the new type {new.type[:200]}: {why}"
                yield self._of_key(key, "type", said)
                return

    def classes(self, suspects: Collection[str] | None) -> Iterator[Change]:
        """Stored objects that cannot be rebuilt, of the classes in `suspects` or of any."""
        self.read_values = True
        stored = self._stored
        values = [
            (key, stored.blobs.packed(slot)) for key, own in self.held.items() for slot in own
        ]
        if deltas := [
            key for key in filter(names.is_state_key, self.held) if key not in stored.row.slots
        ]:
            address = stored.thread_id, stored.row.ns, stored.row.id
            past = delta_history(self._tx, self._store, *address, deltas)
            values += [(key, past.blobs.packed(slot)) for key, slot in past.seeds.items()]
            for key, writes in past.writes.items():
                values += [(key, past.blobs.packed(slot)) for _, slot in writes]
        for key, packed in values:
            # A question or an error is only shown, and is made anew when its task runs.
            if key not in (names.INTERRUPT, names.ERROR):
                for name, why in self._store.codec.misfits(packed.tag, packed.data):
                    if suspects is None or name in suspects:
                        said = f"holds a {name.replace(':', '.')} that cannot be rebuilt: {why}"
                        yield self._of_key(key, "class", said)

    def _of_node(self, node: str, kind: str, said: str) -> Change:
        return Change(self._prefix + node, kind, node, None, said)

    def _of_key(self, key: str, kind: str, said: str) -> Change:
        return Change(self._prefix[:-1], kind, key, None, said)


def _has_default(graph: Any, key: str) -> bool:
    """A reducer's channel begins with an empty value of its type."""
    return bool(graph.channels[key].is_available())


def _misfit(expected: Any, value: Any, enforced: bool) -> str | None:
    try:
        try:
            adapter = TypeAdapter(expected, config=ConfigDict(arbitrary_types_allowed=True))
        except PydanticUserError:  # A model or a dataclass brings its own config.
            adapter = TypeAdapter(expected)
        converted = adapter.validate_python(value)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        return f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()
    except Exception:
        return None  # A type that pydantic cannot check is no reason to refuse.
    # Nothing converts the values of a TypedDict state, so "5" would reach code that expects 5.
    return None if enforced or _unconverted(value, converted) else "it would have to be converted"


def _unconverted(value: Any, converted: Any) -> bool:
    if isinstance(value, dict):
        if not isinstance(converted, Mapping):
            return False
        return all(_unconverted(item, converted.get(key, item)) for key, item in value.items())
    if isinstance(value, list) and isinstance(converted, list | tuple):
        return all(map(_unconverted, value, converted))
    return not isinstance(value, str) or isinstance(converted, str)
