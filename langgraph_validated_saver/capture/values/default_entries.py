"""Tell the entries that reading a `defaultdict` has added from those that it was given."""

from __future__ import annotations

import dis
from collections import defaultdict
from types import FunctionType
from typing import Any

from ..peek import MISSING
from ..secrets import words
from . import data
from .frames import frame_of, value_of
from .walk import Walk

factory_of = vars(defaultdict)["default_factory"].__get__
# A function that is made of these can only build a literal, so it is safe to call.
_LITERAL_INSTRUCTIONS = words(
    "RESUME NOP LOAD_CONST LOAD_SMALL_INT RETURN_CONST RETURN_VALUE BUILD_LIST LIST_EXTEND "
    "BUILD_MAP BUILD_CONST_KEY_MAP BUILD_TUPLE"
)


def without_defaults(
    walk: Walk, mapping: dict[Any, Any], entries: list[tuple[Any, Any]]
) -> list[tuple[Any, Any]]:
    """The entries that differ from the default. If that is unknown, those that are not empty."""
    default = _default_of(walk, factory_of(mapping))
    if default is MISSING:
        return [(key, item) for key, item in entries if not _is_empty(item)]
    return [(key, item) for key, item in entries if not _equals(walk, item, default)]


def _default_of(walk: Walk, factory: Any) -> Any:
    """What a function returns, if that is a literal or a variable. Otherwise MISSING."""
    if type(factory) is not FunctionType:
        return MISSING
    code = factory.__code__
    is_literal = all(one.opname in _LITERAL_INSTRUCTIONS for one in dis.get_instructions(code))
    if is_literal and not code.co_argcount + code.co_kwonlyargcount:
        return factory()
    frame = frame_of(walk, factory, {})
    returns = frame.analysis.scan.returns
    return value_of(walk, frame, returns[0]) if len(returns) == 1 else MISSING


def _equals(walk: Walk, item: Any, default: Any) -> bool:
    """Whether two values are one object or equal plain data. No `__eq__` of the user's runs."""
    if item is default or data.is_same_atom(item, default):
        return True
    cls = type(default)
    if type(item) is not cls or cls not in (dict, list, tuple):
        return False
    if cls is dict:
        ours = walk.watch.keys(item) + walk.watch.values(item)
        theirs = [*default, *default.values()]
    else:
        ours, theirs = walk.watch.elements(item), list(default)
    if len(ours) != len(theirs):
        return False
    return all(_equals(walk, *pair) for pair in zip(ours, theirs, strict=True))


def _is_empty(value: Any) -> bool:
    return type(value) in (*data.ATOMS, *data.CONTAINERS) and not value
