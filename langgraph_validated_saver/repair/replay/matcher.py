"""The results on record, each of which can stand in for one task of the repair."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any

from ..._langgraph import names
from ..._langgraph.routing import has_routers
from ...capture.model import NodePrint
from ...runs.outputs import EVERY_NODE
from ...runs.value_digest import ValueDigest, value_digest
from ..changes import is_entry, listing
from ..history import RecordedTask
from ..stale_run import StaleRun
from .live import LiveTask


class ResultMatcher:
    def __init__(self, case: StaleRun) -> None:
        self._case = case
        self.finished = [task for task in case.recorded if task.result]
        self.used: set[RecordedTask] = set()
        self._by_name: dict[str, list[RecordedTask]] = defaultdict(list)
        for task in self.finished:
            self._by_name[task.name].append(task)
        self._by_inputs: dict[tuple[str, bool], dict[bytes | None, deque[RecordedTask]]] = {}
        self._predecessors: dict[LiveTask, RecordedTask | None] = {}
        self._is_consulted = any(t.result and t.result.note.consulted for t in self.finished)
        self._produced: dict[str, list[ValueDigest]] = defaultdict(list)

    def take(self, live: LiveTask) -> RecordedTask | None:
        """A result is used once: a node that is called twice alike may well answer differently."""
        inputs = live.inputs().digest
        candidates = self._index(live).get(inputs, deque()) if inputs else deque()
        for past in candidates:
            if past not in self.used and not self._objection(live, past):
                candidates.remove(past)
                self.used.update(past.within())
                return past
        return None

    def _index(self, live: LiveTask) -> dict[bytes | None, deque[RecordedTask]]:
        key = live.name, live.is_sent
        if key not in self._by_inputs:
            index = self._by_inputs[key] = defaultdict(deque)
            for past in self._by_name.get(live.name, ()):
                if past.is_call == live.is_call and not self.why_unusable(live, past):
                    index[live.inputs(past).digest].append(past)
        return self._by_inputs[key]

    def why_unusable(self, live: LiveTask, past: RecordedTask) -> str | None:
        if why := self._case.why_unusable(past):
            return why
        if self._case.is_built_inside(past) or live.name not in self._case.verdict.nodes:
            if not past.was_made_by(live.print):
                return "it changed, or cannot be compared"
            outer = past.outer.name if past.outer else ""
            if any(c.kind == "invalidated" for c in self._case.verdict.changed.get(outer, ())):
                return "it was invalidated"
        return None

    def _objection(self, live: LiveTask, past: RecordedTask) -> str | None:
        """What speaks against a result whose code and inputs are unchanged."""
        if past.was_approved and not self.answer_stands(live, past):
            return "its answer was given to another state, so it asks again"
        if consulted := self._consulted_anew(past):
            return f"it reads the output of {listing(consulted)}, which changed"
        loop = live.scope.watcher.loop
        own, _ = split_routing(past, past.writes() if _goes_somewhere(past) else [])
        if lost := [name for name in names.destinations(own) if name not in loop.nodes]:
            return f"it went to {listing(lost)}, which is gone"
        if live.is_call or not (keys := self._case.verdict.new_reducers()):
            return None
        # Such a channel's old value is rebuilt by the new reducer, so it cannot be compared.
        rebuilt = keys - past.step.stored.row.slots.keys()
        if read := sorted(rebuilt if live.reads is None else rebuilt & live.reads):
            return f"the reducer of {listing(read)} changed"
        return None

    def answer_stands(self, live: LiveTask, past: RecordedTask) -> bool:
        return self._stands(live, past, self._sees_all(past, live.print))

    def _sees_all(self, past: RecordedTask, node: NodePrint | None) -> bool:
        """Where the node that asks reads no key by name, a person goes by the whole state."""
        verdict = self._case.verdict
        if past.passed_a_breakpoint:
            return True
        if not verdict.is_bare_subgraph(past.name):
            return not (node and node.reads)
        inner = (task for line in past.subgraphs for task in line.tasks() if task.was_answered)
        return any(self._sees_all(task, verdict.nodes.get(task.name)) for task in inner)

    def _stands(self, live: LiveTask, past: RecordedTask, sees_all: bool) -> bool:
        """The results of parallel tasks were in view too, so those must be reused."""
        keys = None if live.is_call else live.approved_keys(sees_all)
        beside = (task for task in past.step.tasks if task.result and not task.was_approved)
        seen = (t for t in beside if t.keys_written() and (keys is None or keys & t.keys_written()))
        if not self.used.issuperset(seen):
            return False
        if not live.saw_the_same(past, sees_all):
            return False
        if live.is_call or not (live.outer and past.outer):
            return True
        return self._stands(live.outer, past.outer, sees_all)

    def predecessor(self, live: LiveTask) -> RecordedTask | None:
        """The finished task in whose place `live` runs: one with its inputs, or else the next."""
        if live not in self._predecessors:
            taken = self.used | {*self._predecessors.values()}
            free = [past for past in self._by_name.get(live.name, ()) if past not in taken]
            alike = (past for past in free if live.inputs().equals(live.inputs(past)))
            self._predecessors[live] = next(alike, free[0] if free else None)
        return self._predecessors[live]

    def why_not(self, live: LiveTask) -> str:
        """Why no result stands in for the task."""
        recorded = self._by_name.get(live.name, ())
        if not (past := next((task for task in recorded if task not in self.used), None)):
            if recorded:
                return "it runs more often than it did"
            if live.name in self._case.verdict.ran:
                return "its earlier result is not stored"
            return "it has no result on record"
        if why := self.why_unusable(live, past):
            return why
        if live.inputs().equals(live.inputs(past)):
            return self._objection(live, past) or "its result was used already"
        if live.is_call or live.is_sent:
            return "its arguments changed"
        keys = [
            key for key in live.moment.differing(past.step, live.reads) if names.is_state_key(key)
        ]
        return f"it reads {listing(keys)}, which changed" if keys else "its input changed"

    def needs_rerouting(self, live: LiveTask, past: RecordedTask) -> bool:
        loop, case = live.scope.watcher.loop, self._case
        if live.is_call or not live.print:
            return False
        if past.name in case.verdict.rerouted or case.is_built_inside(past):
            return True
        triggers = (key for key, _ in past.result.slots) if past.result else ()
        if any(names.is_trigger(key) and key not in loop.channels for key in triggers):
            return True
        if _goes_somewhere(past) and not loop.nodes.keys() >= {*names.destinations(past.writes())}:
            return True
        is_routed = has_routers(loop.nodes[live.task.name])
        return is_routed and not live.moment.equals(past.step, live.print.route_reads)

    def produced(self, name: str, writes: Iterable[names.Write]) -> None:
        if self._is_consulted and not is_entry(name):
            self._produced[name].append(self._essence(writes))

    def _essence(self, writes: Iterable[names.Write]) -> ValueDigest:
        return value_digest(self._case.codec, names.output_of(writes))

    def _consulted_anew(self, past: RecordedTask) -> list[str]:
        """The nodes whose outputs the task read by name, and which now read otherwise."""
        consulted = set(past.result.note.consulted if past.result else ())
        if EVERY_NODE in consulted:
            consulted = {name for name in (*self._by_name, *self._produced) if not is_entry(name)}

        def then(name: str) -> list[bytes | None]:
            began = past.step.stored.row.seq
            earlier = (t for t in self._by_name.get(name, ()) if t.result and t.result.seq < began)
            return [self._essence(task.writes()).digest for task in earlier]

        return sorted(
            name
            for name in consulted
            if then(name) != [one.digest or b"" for one in self._produced.get(name, ())]
        )


def _goes_somewhere(past: RecordedTask) -> bool:
    slots = past.result.slots if past.result else ()
    return any(key == names.SENDS or key.startswith(names.BRANCH) for key, _ in slots)


def split_routing(past: RecordedTask, writes: list[Any]) -> tuple[list[Any], list[Any]]:
    """The writes of the node itself, and those of its edges and routers."""
    cut = max(len(writes) - (past.result.note.routed if past.result else 0), 0)
    return writes[:cut], writes[cut:]
