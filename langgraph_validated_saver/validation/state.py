"""Whether a graph can go on from the stored state at all. Most of this needs no fingerprints."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langgraph.constants import START
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from .._langgraph import names, schemas
from ..capture import KeyCapture, Level
from ..storage.blobs import Slot
from ..storage.codec import Codec
from ..storage.rows import pending
from . import tool_calls
from .differences import Comparison
from .evidence import LiveCheckpoint, delta_keys
from .report import Change
from .snapshots import shown

_GONE = "is waiting to run, but is gone or renamed"


@dataclass(frozen=True)
class StateCheck:
    """One checkpoint against one graph or subgraph.

    Attributes:
        checkpoint: The checkpoint.
        with_pending: False where its tasks will run anew, so that their writes do not count.
        prefix: The subgraph's, or "".
        level: The graph that would go on from it.
        old_keys: The state keys of the graph that wrote it, if they are known.
        lost_tools: The path of each tool that only that graph had, by the tool's name.
    """

    checkpoint: LiveCheckpoint
    with_pending: bool
    prefix: str
    level: Level
    old_keys: Mapping[str, KeyCapture] | None
    lost_tools: Mapping[str, str]

    @property
    def reads_values(self) -> bool:
        """Whether the findings depend on the values that are stored, and not only on their keys."""
        return bool(self.retyped_keys or self.lost_tools)

    @cached_property
    def held(self) -> dict[str, list[Slot]]:
        """Each channel that holds something: its value, if stored here, and pending writes."""
        stored = self.checkpoint.stored
        held = {channel: [slot] for channel, slot in stored.row.slots.items()}
        held.update((channel, []) for channel in delta_keys(stored))
        if self.with_pending:
            for _, channel, slot in pending(stored.writes):
                held.setdefault(channel, []).append(slot)
        return held

    @cached_property
    def held_keys(self) -> list[str]:
        """The state keys among those."""
        return [channel for channel in self.held if names.is_state_key(channel)]

    # Where the run goes next

    def nodes(self) -> Iterator[Change]:
        """The waiting nodes and half-finished joins that the graph could not take up."""
        for channel, slots in self.held.items():
            if channel == names.SENDS:
                sent = {send.node for slot in slots for send in names.sends_in(self._value(slot))}
                for node in sorted(sent - set(self.level.graph.nodes)):
                    yield self._of_node(node, "waiting", _GONE)
            elif channel.startswith(names.BRANCH):
                yield from self._trigger(channel)
            elif channel.startswith(names.JOIN):
                yield from self._join(channel, [self._value(slot) for slot in slots])

    def _trigger(self, channel: str) -> Iterator[Change]:
        graph = self.level.graph
        node = channel.removeprefix(names.BRANCH)
        slot = self.checkpoint.stored.row.slots.get(channel)
        if node not in graph.nodes:
            yield self._of_node(node, "waiting", _GONE)
        elif slot and schemas.is_deferred(graph, channel) and self._value(slot) is None:
            yield self._of_node(node, "waiting", "is waiting to run, but is now deferred")

    def _join(self, channel: str, values: list[Any]) -> Iterator[Change]:
        sides, target = names.join_ends(channel)
        arrived: set[str] = set()
        for value in values:
            arrived |= {value} if isinstance(value, str) else names.join_arrivals(value)
        if not arrived:
            return
        if channel not in self.level.graph.channels:
            said = f"{', '.join(sorted(arrived))} finished, but the join of {' + '.join(sides)}"
            yield self._of_node(target, "join", f"{said} into it is gone or has changed")
        elif channel in self.checkpoint.stored.row.slots:
            was_deferred = names.was_deferred(values[0])
            if schemas.is_deferred(self.level.graph, channel) != was_deferred:
                yield self._of_node(target, "join", "its join is under way, but defer= has changed")

    def tools(self) -> Iterator[Change]:
        """The tools and subagents that a call is waiting for, and that the graph has lost."""
        if not self.lost_tools:
            return
        for call in self._waiting_calls():
            for name in tool_calls.callees(call):
                if name in self.lost_tools:
                    yield Change(self.lost_tools[name], "waiting", name, None, _GONE)

    def _waiting_calls(self) -> Iterator[tool_calls.ToolCall]:
        for channel, slots in self.held.items():
            for value in map(self._value, slots):
                if channel == names.SENDS:
                    for send in names.sends_in(value):
                        yield from tool_calls.calls_in(send.arg)
                elif channel == names.INTERRUPT:
                    for question in names.questions([(channel, value)]):
                        yield from tool_calls.calls_in(question.value)
                else:
                    yield from tool_calls.unanswered(value)

    # State keys

    def keys(self) -> Iterator[Change]:
        """The keys that are gone, that a value no longer fits, or that are newly required."""
        for key in self._lost_keys():
            yield self._of_key(key, "key", "holds a value, but is no longer a state key")
        for key in self.retyped_keys:
            yield from self._type(key)
        if START in self.held:  # The input has yet to be taken in.
            return
        was_required = {key for key, old in self._old_keys.items() if old.required}
        for key, new in self.level.keys.items():
            if new.required and key not in was_required and not self._has_value(key):
                yield self._of_key(key, "required", "is required, but has no value")

    def renamed_keys(self, how: Comparison) -> Iterator[Change]:
        """The keys with a reducer that are gone, while a new and empty key has that reducer.

        Such a key has most likely been renamed, and the next run would start with no history.
        """
        old_keys = self._old_keys
        added = [key for key in self.level.keys if key not in old_keys and key not in self.held]
        for key in self._lost_keys():
            if key not in old_keys or old_keys[key].reducer.is_empty:
                continue
            for new in added:
                if not how.of_captures(old_keys[key].reducer, self.level.keys[new].reducer):
                    said = f"holds a value and is gone, while the new key {new} has its reducer"
                    yield self._of_key(key, "key", said)
                    break

    @cached_property
    def retyped_keys(self) -> list[str]:
        """The keys whose values have to be read, to see whether they fit their type."""
        keys = [key for key in self.held_keys if key in self.level.keys]
        if self.old_keys is None:
            # Without the old type, a value that was never checked must not be held to this one.
            return [key for key in keys if schemas.expected_type(self.level.graph, key)[1]]
        old = self.old_keys
        return [key for key in keys if key in old and old[key].type != self.level.keys[key].type]

    @property
    def _old_keys(self) -> Mapping[str, KeyCapture]:
        return self.old_keys or {}

    def _lost_keys(self) -> Iterator[str]:
        graph = self.level.graph
        checkpoint = self.checkpoint.stored.skeleton[0]
        for key in self.held_keys:
            if key not in graph.channels and not schemas.is_legacy_trigger(graph, checkpoint, key):
                yield key

    def _has_value(self, key: str) -> bool:
        # A reducer's channel begins with an empty value of its type.
        return key in self.held or bool(self.level.graph.channels[key].is_available())

    def _type(self, key: str) -> Iterator[Change]:
        new = self.level.keys[key]
        old = self._old_keys.get(key)
        expected, enforced = schemas.expected_type(self.level.graph, key)
        # None may have been a placeholder that the old type did not allow either.
        allows_placeholder = old is not None and not enforced and "None" not in old.type
        slots = self.held[key]
        if not new.reducer.is_empty:  # A pending write is an update, and not yet a value.
            slots = slots[:1] if key in self.checkpoint.stored.row.slots else []
        for slot in slots:
            value = self._value(slot)
            if isinstance(value, names.DeltaSnapshot):
                value = value.value
            if isinstance(value, names.TranscriptRef) or (value is None and allows_placeholder):
                continue
            if why := _misfit(expected, value, enforced):
                said = f"its value does not fit the new type {new.type[:200]}: {why}"
                yield self._of_key(key, "type", said)
                return

    # Stored objects

    def classes(self, codec: Codec, changed: frozenset[str] | None) -> Iterator[Change]:
        """The stored objects that cannot be rebuilt, of the `changed` classes or of any."""
        if changed == frozenset():
            return
        for key, packed in self._packed_values():
            # A question or an error is only shown, and is made anew when its task runs.
            if key in (names.INTERRUPT, names.ERROR):
                continue
            for name, why in codec.misfits(packed.tag, packed.data):
                if changed is None or name in changed:
                    said = f"holds a {name.replace(':', '.')} that cannot be rebuilt: {why}"
                    yield self._of_key(key, "class", said)

    def _packed_values(self) -> Iterator[tuple[str, Any]]:
        for key, slots in self.held.items():
            for slot in slots:
                yield key, self.checkpoint.stored.blobs.packed(slot)
        if deltas := self.checkpoint.deltas:
            for key, slot in deltas.seeds.items():
                yield key, deltas.blobs.packed(slot)
            for key, writes in deltas.writes.items():
                for _, slot in writes:
                    yield key, deltas.blobs.packed(slot)

    def _value(self, slot: Slot) -> Any:
        return self.checkpoint.stored.blobs.value(slot)

    def _of_node(self, node: str, kind: str, said: str) -> Change:
        return Change(shown(self.prefix) + node, kind, node, None, said)

    def _of_key(self, key: str, kind: str, said: str) -> Change:
        return Change(shown(self.prefix)[:-1], kind, key, None, said)


def _misfit(expected: Any, value: Any, enforced: bool) -> str | None:
    """Why the value is not of the type, if it is not."""
    try:
        converted = _adapter(expected).validate_python(value)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        return f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()
    except Exception:
        return None  # A type that pydantic cannot check is no reason to refuse.
    # Nothing converts the values of a TypedDict state, so "5" would reach code that expects 5.
    if enforced or _needed_no_conversion(value, converted):
        return None
    return "it would have to be converted"


def _adapter(expected: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(expected, config=ConfigDict(arbitrary_types_allowed=True))
    except PydanticUserError:  # A model or a dataclass brings its own config.
        return TypeAdapter(expected)


def _needed_no_conversion(value: Any, converted: Any) -> bool:
    if isinstance(value, dict):
        if not isinstance(converted, Mapping):
            return False
        pairs = ((item, converted.get(key, item)) for key, item in value.items())
        return all(_needed_no_conversion(*pair) for pair in pairs)
    if isinstance(value, list) and isinstance(converted, list | tuple):
        return all(map(_needed_no_conversion, value, converted))
    return not isinstance(value, str) or isinstance(converted, str)
