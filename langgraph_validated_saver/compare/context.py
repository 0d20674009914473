"""Compare the `context` fields and `configurable` keys of two runs."""

from __future__ import annotations

from dataclasses import replace

from ..capture.schema import Capture, Fact, Item, Member, When
from .codebase import Terms
from .reading import Reading

_KINDS = ("context", "configurable")


def is_of_context(capture: Capture) -> bool:
    """Whether it holds a run's context and config, and not code."""
    return any(label.partition(".")[0] in _KINDS for label in capture.root.members)


def fields_to_compare(before: Capture, after: Capture, terms: Terms) -> tuple[Capture, Capture]:
    """Both captures without the fields that the resume leaves out, or that the code only logs."""
    # A call with no context lists the defaults only to compare them with an earlier run's.
    old = {label: one for label, one in before.root.members.items() if one.when is not When.SHARED}
    labels = []
    for label, member in fields_in_use(after, terms).items():
        if label not in old:
            is_compared = member.when is not When.SHARED
        else:
            is_compared = is_chosen(member.item) or Fact.DEFAULT in old[label].item.facts
        if is_compared:
            labels.append(label)
    earlier = {label: old[label] for label in labels if label in old}
    later = {label: after.root.members[label] for label in labels}
    return with_fields(before, earlier), with_fields(after, later)


def with_fields(capture: Capture, fields: dict[str, Member]) -> Capture:
    """A capture of the context that has only these fields."""
    return replace(capture, root=Item(members=fields))


def is_chosen(field: Item) -> bool:
    """Whether the caller passed a value for it, be that the default."""
    return Fact.DEFAULT not in field.facts or Fact.PASSED in field.facts


def fields_in_use(capture: Capture, terms: Terms) -> dict[str, Member]:
    """The fields, but for those that code names only to log them or to hand them to a library."""
    readers = [Reading(code, terms).words for code in capture.read_by]
    found = {}
    for label, member in capture.root.members.items():
        name = label.partition(".")[2]
        naming = [words for words in readers if name in words.as_written]
        if not naming or any(words.lead_to(name, When.NAMED_OR_DUMPED) for words in naming):
            found[label] = member
    return found
