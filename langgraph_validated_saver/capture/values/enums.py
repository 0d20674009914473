"""Enums whose members hold more than a name and a plain value."""

from __future__ import annotations

import enum
from typing import Any

from ..code.references import Role
from ..parts import Spot
from ..peek import attributes_of, derives, is_a, members_of
from .data import scalar
from .walk import Walk


def enum_members(cls: type) -> dict[str, Any]:
    members: dict[str, Any] = members_of(cls).get("_member_map_", {})
    return members if derives(cls, enum.Enum) else {}


def members_text(cls: type) -> str:
    return ", ".join(scalar(member) or "" for member in enum_members(cls).values())


def describe_payload(walk: Walk, member: Any, spot: Spot) -> None:
    """A member's value, if it is a table or an object, which the member's own text leaves out."""
    value = attributes_of(member).get("_value_") if is_a(member, enum.Enum) else None
    if scalar(value) is None and not walk.is_inside(member, spot):
        walk.value(value, spot.attribute("value", Role.READ))
