"""The edits that people made to a thread by hand, and how each is made again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from langgraph.types import Command, StateUpdate

from .._langgraph import names
from ..runs.graph_run import GraphRun
from ..runs.value_digest import with_ids
from ..storage.blobs import Slot
from ..storage.rows import Kind, pending
from .changes import listing
from .history import RecordedRun, RecordedStep
from .stale_run import StaleRun

Slots = list[tuple[str, Slot]]


@dataclass(eq=False)
class Edit:
    """Made to the checkpoint of `step`. With neither `updates` nor `given`, it cannot be redone."""

    step: RecordedStep
    # What update_state wrote, as each node.
    updates: list[tuple[str, Slots]]
    # What a Command that was passed as input wrote.
    given: Slots

    def obstacle(self, case: StaleRun, scope: GraphRun) -> str | None:
        """Why it cannot be made again, even on the same state."""
        if not (self.updates or self.given):
            return "what it wrote is not on record"
        for node, _ in self.updates:
            if node not in scope.watcher.loop.nodes:
                return f"it stood in for {node}, which is gone"
            if scope.parent and case.routes_changed(scope.shown_prefix + node):
                return f"it stood in for {node}, which now leads elsewhere"
        return None

    def writes(self, ids: Mapping[str, str]) -> list[tuple[str, list[names.Write]]]:
        return [(node, self._load(slots, ids)) for node, slots in self.updates]

    @cached_property
    def under(self) -> RecordedStep:
        """The step as it stood before the edit, and before any Command wrote to it."""
        return replace(self.step, stored=replace(self.step.stored, writes=[]))

    def __str__(self) -> str:
        slots = [*self.given, *(slot for _, own in self.updates for slot in own)]
        keys = listing(key for key, _ in slots if names.is_state_key(key))
        return f"The edit{f' of {keys}' if keys else ''} after step {self.step.stored.step}"

    def as_input(self, ids: Mapping[str, str]) -> Any:
        return _command(self._load(self.given, ids), with_goto=True)

    def as_updates(self, ids: Mapping[str, str], routed: Iterable[str]) -> list[StateUpdate]:
        """The nodes in `routed` find their way anew. The others go where they went."""
        anew = set(routed)
        return [
            StateUpdate(_command(own, node not in anew), node) for node, own in self.writes(ids)
        ]

    def _load(self, slots: Slots, ids: Mapping[str, str]) -> list[names.Write]:
        value = self.step.stored.blobs.value  # A line's checkpoints share their blobs.
        return [(channel, with_ids(value(slot), ids)) for channel, slot in slots]


def _command(writes: list[names.Write], with_goto: bool) -> Any:
    goto = [
        value if channel == names.SENDS else channel.removeprefix(names.BRANCH)
        for channel, value in writes
        if with_goto and (channel == names.SENDS or channel.startswith(names.BRANCH))
    ]
    return Command(update=[write for write in writes if names.is_state_key(write[0])], goto=goto)


def edits_in(case: StaleRun, line: RecordedRun) -> Iterator[Edit]:
    for step in line.steps:
        stored, child = step.stored, step.child
        given = [
            (channel, slot)
            for row, channel, slot in pending(stored.writes)
            if row.task_id == names.INPUT_TASK and channel != names.RESUME
        ]
        # A fork of the base takes these with it, and update_state drops them.
        is_carried = stored.row.id == case.base_id or step.is_edited
        if given and not is_carried:
            yield Edit(step, [], given)
        if child and child.skeleton[1].get("source") == "update":
            rows = sorted((r for r in child.writes if r.kind == Kind.EDIT), key=lambda r: r.seq)
            yield Edit(step, [(row.node, row.slots) for row in rows], [])
        elif child and child.row.origin == "fork" and not given and _took_a_command(step):
            yield Edit(step, [], [])


def _took_a_command(step: RecordedStep) -> bool:
    """Time travel with Command(update=…) stores the outcome, and not the update."""
    child = step.child.row.slots if step.child else {}
    return any(slot != child.get(key) for key, slot in step.stored.row.slots.items())
