"""The outputs that tasks read with `saver.output`. They are inputs too, beside the state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from ..._langgraph import names
from ...runs.outputs import EVERY_NODE
from ...runs.value_digest import value_digest
from ..history import RecordedTask
from ..node_names import is_entry
from ..stale_run import StaleRun
from .live_task import TasksByInputs


class ConsultedOutputs:
    """A digest of each output that the repair has made, kept only if a recorded task reads any.

    Args:
        finished: The recorded tasks that have results.
    """

    def __init__(self, stale: StaleRun, finished: TasksByInputs) -> None:
        self._stale = stale
        self._finished = finished
        self._has_readers = any(task.note.consulted for task in stale.finished_tasks)
        self._by_node: dict[str, list[bytes | None]] = defaultdict(list)

    def add(self, name: str, writes: Iterable[names.Write]) -> None:
        """Note a result of the repair, reused or new."""
        if self._has_readers and not is_entry(name):
            self._by_node[name].append(self._digest(writes))

    def digest_of(self, nodes: Iterable[str]) -> bytes | None:
        """A digest of the outputs that these nodes have given so far. None if it is not known."""
        wanted = sorted(nodes)
        if wanted and not self._has_readers:
            return None
        if EVERY_NODE in wanted:
            wanted = sorted(self._by_node)
        outputs = [self._by_node.get(name, []) for name in wanted]
        if any(None in digests for digests in outputs):
            return None
        return value_digest(self._stale.codec, [wanted, outputs]).digest

    def changed_for(self, reader: RecordedTask) -> list[str]:
        """The nodes whose outputs a recorded task has read, and would now find otherwise."""
        consulted = set(reader.note.consulted)
        if EVERY_NODE in consulted:
            recorded = (task.name for task in self._stale.finished_tasks)
            consulted = {name for name in (*recorded, *self._by_node) if not is_entry(name)}
        return sorted(name for name in consulted if not self._are_the_same(name, reader))

    def _are_the_same(self, name: str, reader: RecordedTask) -> bool:
        """Whether the node has now given all the outputs that it had given before `reader` ran."""
        began = reader.step.stored.row.seq
        earlier = (t for t in self._finished.named(name) if t.result and t.result.seq < began)
        then = [self._digest(task.writes()) for task in earlier]
        return None not in then and then == self._by_node.get(name, [])

    def _digest(self, writes: Iterable[names.Write]) -> bytes | None:
        return value_digest(self._stale.codec, names.output_of(writes)).digest
