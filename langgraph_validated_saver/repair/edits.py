"""The edits that people made to a thread by hand, with `update_state` or `Command(update=...)`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from langgraph.types import Command, StateUpdate

from .._langgraph import names
from ..runs.value_digest import with_ids
from ..storage.blobs import Slot
from ..storage.reading import Stored
from ..storage.rows import Kind, pending
from .history import RecordedRun, RecordedStep
from .node_names import is_entry, listing

Slots = list[tuple[str, Slot]]


class Update(NamedTuple):
    """What one `update_state` wrote, and its `as_node`."""

    node: str
    slots: Slots


@dataclass(eq=False)
class Edit:
    """One edit of a checkpoint. If it has no `updates` and no `command`, it cannot be made again.

    Attributes:
        step: The step whose checkpoint was edited.
        updates: What `update_state` or `bulk_update_state` wrote.
        command: What a `Command` that was passed as input wrote.
    """

    step: RecordedStep
    updates: list[Update]
    command: Slots

    def __str__(self) -> str:
        of_keys = f" of {listing(self.keys)}" if self.keys else ""
        return f"The edit{of_keys} after step {self.step.stored.step}"

    @property
    def keys(self) -> list[str]:
        """The keys of the state that it wrote."""
        slots = [*self.command, *(slot for update in self.updates for slot in update.slots)]
        return list(dict.fromkeys(key for key, _ in slots if names.is_state_key(key)))

    @property
    def key_set(self) -> frozenset[str]:
        """The same, as a set."""
        return frozenset(self.keys)

    @property
    def is_a_decision(self) -> bool:
        """Whether it takes the place of a node that was due, or says where the run goes.

        That is how a person approves without `interrupt()`, so it holds only for the state that
        they saw. Any other edit is a correction of values.
        """
        if any(update.node in self.step.due_nodes for update in self.updates):
            return True
        return any(not names.is_state_key(channel) for channel, _ in self.command)

    @cached_property
    def before(self) -> RecordedStep:
        """The step as it stood before the edit, and before any `Command` wrote to it."""
        return replace(self.step, stored=replace(self.step.stored, writes=[]))

    def owners(self, keys: Collection[str]) -> list[str]:
        """The paths that, in `allow=`, let a repair discard these keys of the edit.

        First come the nodes that it stood in for, then those whose values it replaced.
        """
        run = self.step.run
        found = [run.prefix + update.node for update in self.updates]
        earlier = [task for task in run.tasks() if task.step.position < self.step.position]
        for key in keys:
            found += [task.name for task in earlier if key in task.keys_written()][-1:]
        if not self.updates:
            found += (run.prefix + node for node in self.step.due_nodes)
        if run.outer:
            found.append(run.outer.name)
        return sorted(dict.fromkeys(found), key=is_entry)

    def without(self, keys: Collection[str]) -> Edit:
        """The same edit, but for what it wrote to these keys."""

        def kept(slots: Slots) -> Slots:
            return [(channel, slot) for channel, slot in slots if channel not in keys]

        updates = [Update(update.node, kept(update.slots)) for update in self.updates]
        return Edit(self.step, updates, kept(self.command))

    # Making it again. `new_ids` maps the ids of messages and tool calls to those they have now.

    def as_writes(self, new_ids: Mapping[str, str]) -> list[tuple[str, list[names.Write]]]:
        """Each update's node and writes."""
        return [(update.node, self._load(update.slots, new_ids)) for update in self.updates]

    def as_updates(self, new_ids: Mapping[str, str], routed: Collection[str]) -> list[StateUpdate]:
        """For `bulk_update_state`. The nodes in `routed` find their way anew."""
        return [
            StateUpdate(_command(writes, with_goto=node not in routed), node)
            for node, writes in self.as_writes(new_ids)
        ]

    def as_input(self, new_ids: Mapping[str, str]) -> Any:
        """What to resume the graph with."""
        if not self.command:
            return None
        return _command(self._load(self.command, new_ids), with_goto=True)

    def _load(self, slots: Slots, new_ids: Mapping[str, str]) -> list[names.Write]:
        load = self.step.stored.blobs.value  # The checkpoints of one run share their blobs.
        return [(channel, with_ids(load(slot), new_ids)) for channel, slot in slots]


def _command(writes: list[names.Write], with_goto: bool) -> Any:
    update, goto = [], []
    for channel, value in writes:
        if names.is_state_key(channel):
            update.append((channel, value))
        elif channel == names.SENDS:
            goto.append(value)
        elif channel.startswith(names.BRANCH):
            goto.append(channel.removeprefix(names.BRANCH))
    return Command(update=update, goto=goto if with_goto else [])


def edits_in(run: RecordedRun, base_id: str | None) -> Iterator[Edit]:
    """The edits of one run that a repair from the checkpoint `base_id` has to make again."""
    for step in run.steps:
        command = [
            (channel, slot)
            for row, channel, slot in pending(step.stored.writes)
            if row.task_id == names.INPUT_TASK and channel != names.RESUME
        ]
        # A fork of the base takes a Command's writes with it, and update_state drops them.
        if command and step.stored.row.id != base_id and not step.is_edited:
            yield Edit(step, [], command)
        child = step.child
        if child is None:
            continue
        if child.skeleton[1].get("source") == "update":
            rows = sorted(child.writes, key=lambda row: row.seq)
            yield Edit(step, [Update(r.node, r.slots) for r in rows if r.kind == Kind.EDIT], [])
        elif not command and _is_fork_with_update(step.stored, child):
            yield Edit(step, [], [])


def _is_fork_with_update(parent: Stored, child: Stored) -> bool:
    """Time travel with `Command(update=...)` stores the outcome, and not the update."""
    if child.row.origin != "fork":
        return False
    return any(slot != child.row.slots.get(key) for key, slot in parent.row.slots.items())
