"""Compare the `context` fields and `configurable` keys of two runs."""

from __future__ import annotations

from dataclasses import replace

from ..capture.code.references import DUMPS
from ..capture.schema import Capture, Fact, Item, When
from .reading import Reading

_KINDS = ("context", "configurable")


def is_of_context(capture: Capture) -> bool:
    """Whether it holds a run's context and config, and not code."""
    return any(label.partition(".")[0] in _KINDS for label in capture.root.members)


def fields_to_compare(
    before: Capture, after: Capture, ignore: tuple[str, ...]
) -> tuple[Capture, Capture]:
    """Both captures without the fields that the resume leaves out, or that the code only logs."""
    old, new = before.root.members, after.root.members
    if before is not after:
        # A call with no context lists the defaults only to compare them with an earlier run's.
        old = {label: one for label, one in old.items() if one.when is not When.SHARED}
        new = {label: one for label, one in new.items() if label in old or not one.when}
    readers = [Reading(code, ignore) for code in after.read_by if not code.is_empty]
    labels = []
    for label, member in new.items():
        was_chosen = label in old and Fact.DEFAULT not in old[label].item.facts
        if was_chosen and not is_chosen(member.item):
            continue
        if is_read(label, readers):
            labels.append(label)
    roots = [Item(members={one: side[one] for one in labels if one in side}) for side in (old, new)]
    return replace(before, root=roots[0]), replace(after, root=roots[1])


def is_chosen(field: Item) -> bool:
    """Whether the caller passed a value for it, be that the default."""
    return Fact.DEFAULT not in field.facts or Fact.PASSED in field.facts


def is_read(label: str, readers: list[Reading]) -> bool:
    """False only if code names the field, and does no more than log it or connect with it."""
    name = label.partition(".")[2]
    naming = [reading for reading in readers if reading.spells(name)]
    return not naming or any(reading.is_mentioned(name, DUMPS) for reading in naming)
