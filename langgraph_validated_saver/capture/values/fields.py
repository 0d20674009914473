"""The fields and constructor arguments of a LangChain object that shape its results."""

from __future__ import annotations

import re
from types import FunctionType, MemberDescriptorType
from typing import Any

from ..code.references import Role
from ..ignore import OPERATIONAL
from ..peek import MISSING, bases_of, class_attribute, has_base, is_a, members_of, name_of
from ..schema import Sight
from . import data
from .attributes import WRITTEN_VALUE, stores_of
from .classes import attribute_names, describe_own_attribute
from .frames import parameter_names
from .spots import Spot
from .walk import Walk

# Derived from other fields, or about transport, or a fake model's position in its responses.
_IDLE = re.compile(
    r"input_variables|optional_variables|input_types|validate_template|custom_(in|out)put_type"
    r"|config_factories|custom_get_token_ids|stream_chunk_timeout|usage_metadata|response_metadata"
    r"|i|index|sleep|call_count|state_schema|trace_policy|.*_socket_options"
)
_NAMES_A_COLLECTION = re.compile("embed|collection|namespace|_name")


def describe_fields(walk: Walk, value: Any, spot: Spot, idle: tuple[str, ...]) -> None:
    """Only fields that differ from their default, so a library's new field is no change."""
    cls = type(value)
    held = walk.watch.attributes(value)
    library = next(base for base in bases_of(cls) if not walk.owns_class(base))
    inherited = class_attribute(library, "__pydantic_fields__")
    for name in sorted(set(class_attribute(cls, "__pydantic_fields__")) - set(idle)):
        if name not in inherited:
            describe_own_attribute(walk, value, spot, name)
        elif _is_idle(name, value):
            continue
        elif walk.is_assigned(value, name):
            walk.value(WRITTEN_VALUE, spot.attribute(name))
        elif not _is_from_profile(name, held):
            _describe_given(walk, name, walk.watch.item(held, name), inherited[name].default, spot)
    private = class_attribute(library, "__private_attributes__")
    for extra in stores_of(walk, value)[1:]:
        for name in walk.watch.keys(extra):
            if walk.owns_class(cls) and name not in private:
                describe_own_attribute(walk, value, spot, name)
            elif not name.startswith("_"):
                walk.setting(name, walk.watch.item(extra, name), spot.attribute(name))


def describe_constructor_arguments(walk: Walk, value: Any, spot: Spot) -> None:
    """The attributes that hold what the object was built with. Others are its working state."""
    cls = type(value)
    defaults = _constructor_defaults(walk, cls)
    is_store = has_base(cls, "langchain", "VectorStore")
    if is_store:
        walk.note(f"the documents in {spot.name} are not compared")
    elif walk.owns_class(cls):
        for name in attribute_names(walk, value):
            if name.lstrip("_") not in defaults:
                describe_own_attribute(walk, value, spot, name)
    for name, default in sorted(defaults.items()):
        if _is_idle(name, value) or (is_store and not _NAMES_A_COLLECTION.search(name)):
            continue
        item = _kept_argument(walk, value, name)
        if item is MISSING and not is_store:
            _describe_given(walk, name, _renamed_argument(walk, value, name), default, spot)
            if name in spot.item.members:
                spot.item.members[name].item.sight = Sight.LIBRARY_DATA
        else:
            _describe_given(walk, name, item, default, spot)


def _constructor_defaults(walk: Walk, cls: type) -> dict[str, Any]:
    """The parameters of the libraries' constructors, each with its default or MISSING."""
    found: dict[str, Any] = {}
    for base in reversed(bases_of(cls)):
        constructor = members_of(base).get("__init__")
        if type(constructor) is FunctionType and not walk.owns_class(base):
            names = parameter_names(constructor)
            positional = reversed(names[: constructor.__code__.co_argcount])
            found |= dict.fromkeys(names[1:], MISSING)
            found |= dict(zip(positional, reversed(constructor.__defaults__ or ()), strict=False))
            found |= constructor.__kwdefaults__ or {}
    return found


def _kept_argument(walk: Walk, value: Any, name: str) -> Any:
    held = walk.watch.attributes(value)
    for key in (name, f"_{name}"):
        item = walk.watch.item(held, key)
        if item is not MISSING:
            return item
    slot = class_attribute(type(value), name)
    return walk.watch.slot(value, slot) if type(slot) is MemberDescriptorType else MISSING


def _renamed_argument(walk: Walk, value: Any, name: str) -> Any:
    """An argument that is kept as `_custom_prompt` or the like, or in an inner middleware."""
    held = walk.watch.attributes(value)
    for key in walk.watch.keys(held):
        item = held[key]
        if key.endswith(f"_{name}"):
            return walk.watch.item(held, key)
        if has_base(type(item), "langchain", "AgentMiddleware"):
            inner = _kept_argument(walk, item, name)
            if inner is not MISSING:
                return inner
    return MISSING


def _describe_given(walk: Walk, name: str, item: Any, default: Any, spot: Spot) -> None:
    """A field's value, unless it is the default or empty."""
    if item is MISSING or item is default or data.is_same_atom(item, default):
        return
    if type(item) in (int, float) and type(default) in (int, float) and item == default:
        return
    if type(item) is dict and not walk.watch.keys(item):
        return
    if type(item) is list and not walk.watch.elements(item):
        return
    walk.setting(name, item, spot.attribute(name, Role.OFFER if is_a(item, type) else None))


def _is_idle(name: str, value: Any) -> bool:
    if name == "metadata" and name_of(type(value)) == "Document":
        return False
    return bool(_IDLE.fullmatch(name) or OPERATIONAL.fullmatch(name))


def _is_from_profile(name: str, held: dict[str, Any]) -> bool:
    """Some providers fill in `max_tokens` from a table that changes with their version."""
    profile = held.get("profile")
    if name != "max_tokens" or type(profile) is not dict:
        return False
    return bool(profile.get("max_output_tokens") == held.get(name))
