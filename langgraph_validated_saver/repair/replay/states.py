"""Comparing the state of the running repair with the states that the recorded run had."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from cachetools import LRUCache

from ..._langgraph import names, steering, tool_nodes
from ..._langgraph.flow import Flow
from ...runs.graph_run import GraphRun
from ...runs.value_digest import StateDigests, ValueDigest
from ...storage.codec import Codec
from ..history import RecordedStep

# Some channels of a graph. None stands for the whole state.
Keys = frozenset[str] | None
INCOMPARABLE = ValueDigest(None)
_STATES_IN_MEMORY = 16
# By the step, the keys, and whether the messages' metadata counts.
_Digests = dict[tuple[RecordedStep | None, Keys, bool], ValueDigest]


class Layout(NamedTuple):
    """What a repair needs to know of one graph at every step.

    Attributes:
        prefix: What comes before its nodes' names in their paths.
        flow: Its edges.
        specs: The channels whose values can be compared with stored ones.
        untracked_keys: The keys that are never stored.
        managed_keys: The keys that LangGraph fills in.
    """

    prefix: str
    flow: Flow
    specs: Mapping[str, Any]
    untracked_keys: list[str]
    managed_keys: list[str]

    @classmethod
    def of(cls, run: GraphRun, prefix: str, taken: Mapping[str, Iterable[str]]) -> Layout:
        """That of a running graph. `taken` is as in `Flow`."""
        graph, loop = run.ledger.current.captures.levels[run.prefix].graph, run.watcher.loop
        specs = {name: loop.specs[name] for name in steering.value_channels(loop)}
        untracked, managed = steering.untracked_keys(graph), steering.managed_keys(graph)
        return cls(prefix, Flow(graph, taken), specs, untracked, managed)


class RecordedStates:
    """Stored checkpoints, rebuilt by the channels of the graph at hand.

    Args:
        saver: Holds the thread. A delta channel reads its earlier writes through it.

    Attributes:
        digesters: What makes the digests, by whether the messages' metadata counts.
        digests: Those that have been worked out, so that no state is read twice for one purpose.
    """

    def __init__(self, saver: Any, codec: Codec) -> None:
        self.digesters = {counts: StateDigests(codec, counts) for counts in (False, True)}
        self._saver = saver
        self._values: LRUCache[RecordedStep, dict[str, Any]] = LRUCache(_STATES_IN_MEMORY)
        self.digests: _Digests = {}

    def at(self, step: RecordedStep, specs: Mapping[str, Any]) -> dict[str, Any] | None:
        """What the step's tasks read. None if these channels cannot make sense of it."""
        if step not in self._values:
            try:
                values = steering.values_at(specs, self._saver, step.stored.to_tuple())
            except Exception:  # A reducer may raise anything on values of an older shape.
                return None
            self._values[step] = values
        return self._values[step]


class LiveStep:
    """A graph of the repair between two steps.

    Args:
        run: The graph's run.
        position: How many steps this graph has made in the repair.
        recorded: The states to compare it with.
        layout: That of the graph.

    Attributes:
        untracked_values: The keys that are never stored, and that hold a value now.
    """

    def __init__(
        self, run: GraphRun, position: int, recorded: RecordedStates, layout: Layout
    ) -> None:
        self.run = run
        self.position = position
        self._recorded = recorded
        self.layout = layout
        channels = run.watcher.loop.channels
        self._values = steering.values_in({name: channels[name] for name in layout.specs})
        self.untracked_values = {
            key for key in layout.untracked_keys if channels[key].is_available()
        }
        self._digests: _Digests = {}

    def values(self, step: RecordedStep | None) -> Mapping[str, Any] | None:
        """The values of a recorded step, or with None the present ones."""
        if step is None:
            return self._values
        return self._recorded.at(step, self.layout.specs)

    def selected(self, values: Mapping[str, Any], keys: Keys) -> dict[str, Any]:
        """Those of the values that `keys` names, in one order."""
        if keys is None:
            keys = frozenset(filter(names.is_content, values)) - tool_nodes.CALL_COUNTERS
        return {key: values[key] for key in sorted(keys) if key in values}

    def digest_of(self, value: Any, with_metadata: bool = False) -> ValueDigest:
        """The digest of any value. See `StateDigests`."""
        return self._recorded.digesters[with_metadata].of(value)

    def digest(
        self, step: RecordedStep | None, keys: Keys, with_metadata: bool = False
    ) -> ValueDigest:
        """The digest of these keys at a recorded step, or with None at present."""
        known = self._digests if step is None else self._recorded.digests
        wanted = step, keys, with_metadata
        if wanted not in known:
            values = self.values(step)
            if values is None:
                return INCOMPARABLE
            known[wanted] = self.digest_of(self.selected(values, keys), with_metadata)
        return known[wanted]

    def equals(self, step: RecordedStep, keys: Keys = None) -> bool:
        """Whether these keys hold what they held at the recorded step."""
        return self.digest(None, keys).equals(self.digest(step, keys))

    def differing(self, step: RecordedStep, keys: Keys) -> list[str]:
        """Those of the keys that do not hold what they held at the recorded step."""
        held = {*self.selected(self._values, keys), *self.selected(self.values(step) or {}, keys)}
        return [key for key in sorted(held) if not self.equals(step, frozenset([key]))]

    def ids_since(self, step: RecordedStep, keys: Keys) -> dict[str, str]:
        """The present id of each message and tool call that these keys held at the step."""
        return renamed_ids(self.digest(step, keys), self.digest(None, keys))


def renamed_ids(old: ValueDigest, new: ValueDigest) -> dict[str, str]:
    """For two equal values, the new id of each message and tool call that has another."""
    pairs = zip(old.ids, new.ids, strict=False)
    return {old_id: new_id for old_id, new_id in pairs if old_id != new_id}
