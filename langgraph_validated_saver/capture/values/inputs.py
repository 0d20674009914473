"""What the state's class adds to a node's input: defaults, computed members and a narrower view."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..parts import INPUT, Spot
from ..peek import MISSING, is_a
from .classes import describe_default, describe_member, own_members, when_mentioned
from .schemas import fields_of, is_typed_dict
from .walk import Walk


class Input(NamedTuple):
    # The class of the state object, unless that is a plain dict.
    schema: Any = None
    # The keys that the code reads. None is any.
    reads: frozenset[str] | None = None
    # For a node with an input schema of its own: each key of the state, and whether it gets it.
    view: tuple[tuple[str, bool], ...] = ()

    @property
    def identity(self) -> tuple[object, ...]:
        return id(self.schema), self.reads if self.schema or self.view else None, self.view


def state_class(schema: Any) -> Any:
    return schema if is_a(schema, type) and not is_typed_dict(schema) else None


def describe_input(walk: Walk, given: Input) -> None:
    for key, is_passed in given.view:
        if given.reads is None or key in given.reads:
            at = Spot(INPUT, "input").attribute(key)
            walk.add(at, "passed" if is_passed else "not passed")
    if (schema := given.schema) is None or not walk.owns_class(schema):
        return
    fields, spot = fields_of(schema) or {}, Spot(INPUT, "state").child("~state")

    def default(name: str) -> None:
        if fields[name].default is not MISSING or fields[name].factory is not MISSING:
            describe_default(walk, schema, name, fields[name], spot)

    if given.reads is not None:
        for name in sorted(given.reads.intersection(fields)):
            default(name)
        return
    when_mentioned(walk, fields, default, spot, dumps=True)
    members = set(own_members(walk, schema)[1]).difference(fields)
    when_mentioned(walk, members, lambda name: describe_member(walk, schema, name, spot), spot)
