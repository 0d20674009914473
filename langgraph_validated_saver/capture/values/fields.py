"""The fields of a LangChain object that shape its results."""

from __future__ import annotations

import re
from typing import Any

from ..code.cleanup import OPERATIONAL
from ..code.references import Role
from ..parts import Spot
from ..peek import MISSING, bases_of, class_attribute, is_a, name_of
from . import data
from .attributes import stores_of
from .classes import describe_attribute
from .walk import Walk

# Derived from other fields, or about transport, or a fake model's position in its responses.
_IDLE = re.compile(
    r"input_variables|optional_variables|input_types|validate_template|custom_(in|out)put_type"
    r"|config_factories|custom_get_token_ids|stream_chunk_timeout|usage_metadata|response_metadata"
    r"|i|index|sleep|call_count|state_schema|trace_policy|.*_socket_options"
)


def describe_fields(walk: Walk, value: Any, spot: Spot, idle: tuple[str, ...]) -> None:
    """Only fields that differ from their default, so a library's new field is no change."""
    cls = type(value)
    held = walk.watch.attributes(value)
    fields = class_attribute(cls, "__pydantic_fields__")
    library = next(base for base in bases_of(cls) if not walk.owns_class(base))
    inherited = class_attribute(library, "__pydantic_fields__")
    for name in sorted(fields):
        if name in idle:
            continue
        if name not in inherited:
            describe_attribute(walk, value, name, spot)
        elif not is_idle(name, value):
            if walk.knows(id(value), name):
                walk.skip(spot.attribute(name), data.WRITTEN)
                continue
            item = walk.watch.item(held, name)
            if not is_default(walk, item, inherited[name].default) and not _is_from_profile(
                name, item, held
            ):
                walk.named(
                    name, item, spot.attribute(name, Role.OFFER if is_a(item, type) else None)
                )
    for extra in stores_of(walk, value)[1:]:
        for name, item in data.entries_of(walk, extra):
            if walk.owns_class(cls) and name not in class_attribute(
                library, "__private_attributes__"
            ):
                describe_attribute(walk, value, name, spot)
            elif not name.startswith("_"):
                walk.named(name, item, spot.attribute(name))


def is_idle(name: str, value: Any) -> bool:
    if name == "metadata" and name_of(type(value)) == "Document":
        return False
    return bool(_IDLE.fullmatch(name) or OPERATIONAL.fullmatch(name))


def is_default(walk: Walk, item: Any, default: Any) -> bool:
    if item is MISSING or item is default:
        return True
    if type(item) in (dict, list) and not item:
        return not (walk.watch.keys(item) if type(item) is dict else walk.watch.elements(item))
    return type(item) in data.ATOMS and type(default) in data.ATOMS and item == default


def _is_from_profile(name: str, item: Any, held: dict[str, Any]) -> bool:
    """Some providers fill in `max_tokens` from a table that changes with their version."""
    profile = held.get("profile")
    return (
        name == "max_tokens" and type(profile) is dict and profile.get("max_output_tokens") == item
    )
