"""Putting a checkpoint's state through the user's `migrate` function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._langgraph import names, schemas, steering
from ..errors import RepairError
from ..storage.codec import Codec
from ..storage.rows import WriteRow
from ..validation.report import printable
from .history import RecordedStep

Migrate = Callable[[dict[str, Any]], Mapping[str, Any]]


@dataclass
class Migrated:
    # The keys whose stored values are replaced, and those that are dropped.
    values: dict[str, Any]
    dropped: set[str]
    # The new state update of each row that waits to be applied, by its number.
    updates: dict[int, list[names.Write]] = field(default_factory=dict)


def migrate_step(
    step: RecordedStep, graph: Any, saver: Any, codec: Codec, migrate: Migrate
) -> Migrated:
    stored = step.stored

    def old_state() -> dict[str, Any]:
        return steering.stored_state(graph.channels, saver, stored.to_tuple())

    before, after = old_state(), _call(migrate, old_state())
    if unknown := [key for key in after if key not in graph.channels and key not in before]:
        raise RepairError(
            printable(
                f"migrate= returned {unknown[0]!r:.200}, which is no key of this graph's state. "
            )
            + "Nothing was changed."
        )

    def is_stored(key: str, value: Any) -> bool:
        slot = stored.row.slots.get(key)
        then = stored.blobs.packed(slot) if slot else None
        if key not in before or (then and codec.misfits(then.tag, then.data)):
            return False
        return codec.dumps(value).data == codec.dumps(before[key]).data

    values = {
        key: schemas.as_stored(graph, key, value) if key in graph.channels else value
        for key, value in after.items()
        if not is_stored(key, value)
    }
    # A delta channel that the graph has lost cannot be rebuilt, and so is not in `before`.
    gone = {key for key in stored.skeleton[0]["channel_versions"] if key not in graph.channels}
    held = before.keys() | filter(names.is_state_key, gone)
    migrated = Migrated(values, held - after.keys())
    for row in _waiting_to_be_applied(step):
        own = [(key, stored.blobs.value(s)) for key, s in row.slots if names.is_state_key(key)]
        migrated.updates[row.seq] = _update(migrate, codec, old_state, after, own)
    return migrated


def _waiting_to_be_applied(step: RecordedStep) -> list[WriteRow]:
    given = [row for row in step.stored.writes if row.task_id == names.INPUT_TASK]
    results = [task.result for task in step.tasks if task.result]
    return [row for row in (*given, *results) if any(names.is_state_key(k) for k, _ in row.slots)]


def _update(
    migrate: Migrate,
    codec: Codec,
    old_state: Callable[[], dict[str, Any]],
    new_state: Mapping[str, Any],
    writes: list[names.Write],
) -> list[names.Write]:
    """An update is migrated by seeing what difference it makes to the migrated state."""
    if len(dict(writes)) < len(writes):
        parts = (_update(migrate, codec, old_state, new_state, [write]) for write in writes)
        return [write for part in parts for write in part]
    return [
        (key, value)
        for key, value in _call(migrate, old_state() | dict(writes)).items()
        if key in dict(writes)
        or key not in new_state
        or codec.dumps(value).data != codec.dumps(new_state[key]).data
    ]


def _call(migrate: Migrate, state: dict[str, Any]) -> Mapping[str, Any]:
    try:
        result = migrate(state)
    except Exception as error:
        said = printable(f"{type(error).__name__}: {error}"[:500])
        raise RepairError(f"migrate= raised {said}. Nothing was changed.") from error
    if not isinstance(result, Mapping):
        raise RepairError(
            f"migrate= returned a {type(result).__name__}. It must return the whole new state, "
            "as a dict. Nothing was changed."
        )
    return result
