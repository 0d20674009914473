"""Putting what a checkpoint holds through the user's `migrate` function.

The function knows only whole states. A pending write or a `Send`'s argument is converted by laying
it over the old state, and seeing what difference that makes to the new one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import Any

from langgraph.constants import START
from pydantic import BaseModel

from .._langgraph import names, schemas, steering
from ..errors import RepairError
from ..storage.codec import Codec
from ..storage.rows import WriteRow
from ..validation.migrations import Migrate
from ..validation.report import printable
from ..validation.tool_calls import calls_in, rename_callee, unanswered
from .history import RecordedStep


@dataclass(frozen=True)
class Converted:
    """One checkpoint's values in their new form.

    Attributes:
        values: The channels whose stored values are replaced.
        dropped: The state keys that no longer hold anything.
        updates: The new state update of each pending write, by the number of its row.
        sends: The waiting `Send`s of each such row, and under None those of the checkpoint.
    """

    values: dict[str, Any]
    dropped: set[str]
    updates: dict[int, list[names.Write]]
    sends: dict[int | None, list[Any]]


@dataclass(frozen=True)
class StateConversion:
    """The conversion of one checkpoint. It calls the user's code, so no transaction may be open.

    Attributes:
        step: The checkpoint, with its tasks.
        graph: The graph or subgraph that is to go on from it.
        saver: Reads the values that are rebuilt from history.
        codec: Tells whether a value has changed.
        migrate: The function for the state.
        for_node: Gives the function for the arguments of a node's `Send`s, if it has its own.
        tool_names: The new name of each renamed tool, for the calls that wait for one.
    """

    step: RecordedStep
    graph: Any
    saver: Any
    codec: Codec
    migrate: Migrate
    for_node: Callable[[str], Migrate | None]
    tool_names: Mapping[str, str]

    def run(self) -> Converted:
        """Convert all that a run would read. Raises `RepairError` if any of it cannot be."""
        stored = self.step.stored
        values = {}
        for key, value in self._after.items():
            if self._is_stored_as(key, value):
                continue
            if key in self.graph.channels:
                value = schemas.as_stored(self.graph, key, value)
            values[key] = value
        if slot := stored.row.slots.get(START):  # The run's input has yet to be taken in.
            values[START] = self._part_of_state(stored.blobs.value(slot))
        # A delta channel that the graph has lost cannot be rebuilt, and so is not in `_before`.
        gone = stored.skeleton[0]["channel_versions"].keys() - self.graph.channels.keys()
        held = self._before.keys() | filter(names.is_state_key, gone)
        return Converted(values, held - self._after.keys(), self._updates(), self._sends())

    # The state

    def _old_state(self) -> dict[str, Any]:
        """Loaded anew each time, since the function may change it in place."""
        return steering.stored_state(self.graph.channels, self.saver, self.step.stored.to_tuple())

    @cached_property
    def _before(self) -> dict[str, Any]:
        return self._old_state()

    @cached_property
    def _after(self) -> Mapping[str, Any]:
        after = self._new_form(self._old_state())
        for key in after:
            if key not in self.graph.channels and key not in self._before:
                said = f"migrate= returned {key!r:.200}, which is no key of this graph's state"
                raise RepairError(f"{printable(said)}. Nothing was changed.")
        return after

    def _new_form(self, state: dict[str, Any]) -> Mapping[str, Any]:
        new = _call(self.migrate, state)
        for value in new.values() if self.tool_names else ():
            for call in unanswered(value):
                rename_callee(call, self.tool_names)
        return new

    def _is_same(self, first: Any, second: Any) -> bool:
        return self.codec.dumps(first).data == self.codec.dumps(second).data

    def _is_stored_as(self, key: str, value: Any) -> bool:
        stored = self.step.stored
        if key not in self._before:
            return False
        if slot := stored.row.slots.get(key):
            packed = stored.blobs.packed(slot)
            if self.codec.misfits(packed.tag, packed.data):
                return False
        return self._is_same(value, self._before[key])

    @cached_property
    def _altered_keys(self) -> list[str]:
        """The keys whose values the function changes or drops, and does not only move."""
        kept = {self.codec.dumps(value).data for value in self._after.values()}
        return [key for key, old in self._before.items() if self.codec.dumps(old).data not in kept]

    # Pending writes

    def _pending_rows(self) -> list[WriteRow]:
        given = [row for row in self.step.stored.writes if row.task_id == names.INPUT_TASK]
        return given + [task.result for task in self.step.tasks if task.result]

    def _updates(self) -> dict[int, list[names.Write]]:
        value = self.step.stored.blobs.value
        updates = {}
        for row in self._pending_rows():
            writes = [(key, value(slot)) for key, slot in row.slots if names.is_state_key(key)]
            if len(dict(writes)) < len(writes):  # It writes a key twice.
                parts = [self._laid_over(dict([write])) for write in writes]
                updates[row.seq] = [write for part in parts for write in part.items()]
            elif writes:
                updates[row.seq] = list(self._laid_over(dict(writes)).items())
        return updates

    def _laid_over(self, part: Mapping[str, Any]) -> dict[str, Any]:
        """The new form of some keys of the state."""
        converted = {}
        for key, value in self._new_form(self._old_state() | dict(part)).items():
            if key in part or key not in self._after or not self._is_same(value, self._after[key]):
                converted[key] = value
        return converted

    # Sends

    def _sends(self) -> dict[int | None, list[Any]]:
        stored = self.step.stored
        slots = {None: [stored.row.slots[names.SENDS]]} if names.SENDS in stored.row.slots else {}
        rows = {
            row.seq: [slot for key, slot in row.slots if key == names.SENDS]
            for row in self._pending_rows()
        }
        converted: dict[int | None, list[Any]] = {}
        for place, own in [*slots.items(), *rows.items()]:
            sends = [send for slot in own for send in names.sends_in(stored.blobs.value(slot))]
            if sends:
                converted[place] = [self._send(send) for send in sends]
        return converted

    def _send(self, send: Any) -> Any:
        converted = copy(send)
        if function := self.for_node(send.node):
            converted.arg = _call_on_anything(function, send.arg)
        elif calls_in(send.arg):
            converted.arg = self._tool_argument(send)
        else:
            converted.arg = self._part_of_state(deepcopy(send.arg))
            given = _fields_of(send.arg)
            is_of_state = given is not None and given.keys() <= self._before.keys()
            if (
                self.migrate is not dict
                and self._altered_keys
                and not is_of_state
                and self._is_same(converted.arg, send.arg)
            ):
                raise self._unconverted(send)
        return converted

    def _tool_argument(self, send: Any) -> Any:
        """A prebuilt agent sends each tool call, which is from its messages, with the state."""
        for call in calls_in(send.arg):
            rename_callee(call, self.tool_names)
        if "messages" in self._altered_keys:
            calls = [call for m in self._after.get("messages", ()) for call in calls_in(m)]
            if not all(call in calls for call in calls_in(send.arg)):
                raise self._unconverted(send)
        if isinstance(send.arg, dict) and "state" in send.arg:
            return {**send.arg, "state": self._part_of_state(send.arg["state"])}
        return send.arg

    def _part_of_state(self, value: Any) -> Any:
        """The new form of a dict or an object that has keys of the state, and perhaps others."""
        given = _fields_of(value)
        if given is None:
            return value
        converted = self._laid_over(given)
        if not given.keys() <= self._after.keys():
            # A key that was renamed shows no difference where its value is the state's own.
            converted |= self._made_from(given.keys() - converted.keys())
        others = {key: own for key, own in given.items() if key not in self._before}
        converted = others | converted
        if isinstance(value, Mapping):
            return converted
        try:
            return type(value)(**converted)
        except (TypeError, ValueError) as error:
            raise RepairError(
                f"The {type(value).__name__} of a waiting Send does not take what migrate= "
                "returned. Nothing was changed."
            ) from error

    def _made_from(self, lost_keys: set[str]) -> dict[str, Any]:
        """The keys that the function adds to the state, if it takes any of these away."""
        if lost_keys.isdisjoint(self._before):
            return {}
        return {key: value for key, value in self._after.items() if key not in self._before}

    def _unconverted(self, send: Any) -> RepairError:
        node = printable(send.node)
        return RepairError(
            f"A Send to {node} is waiting, with an argument of its own that may hold the old form "
            f"of {printable(', '.join(self._altered_keys))}. Nothing was changed. Give that node "
            f'a function for its argument: migrate={{"": for_state, "{node}": for_argument}}.'
        )


def _fields_of(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Mapping | BaseModel):
        return dict(value)
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return None


def _call_on_anything(function: Callable[[Any], Any], value: Any) -> Any:
    try:
        return function(value)
    except Exception as error:
        said = printable(f"{type(error).__name__}: {error}"[:500])
        raise RepairError(f"migrate= raised {said}. Nothing was changed.") from error


def _call(migrate: Migrate, state: dict[str, Any]) -> Mapping[str, Any]:
    result = _call_on_anything(migrate, state)
    if not isinstance(result, Mapping):
        raise RepairError(
            f"migrate= returned a {type(result).__name__}. It must return the whole new state, "
            "as a dict. Nothing was changed."
        )
    return result
