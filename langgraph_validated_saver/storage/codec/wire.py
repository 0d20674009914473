"""The stored format of `JsonPlusSerializer`: msgpack, with objects as extension values.

The payload of an object is `[module, class name, arguments]`, and for some a method's name. The
stock reader ignores whatever follows. So where those three do not say enough, we append
`HINTS_MARK` and a dict of hints, and exported bytes stay readable by a stock saver.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

import ormsgpack
from langgraph.checkpoint.serde.jsonplus import (
    EXT_CONSTRUCTOR_KW_ARGS,
    EXT_CONSTRUCTOR_POS_ARGS,
    EXT_CONSTRUCTOR_SINGLE_ARG,
    EXT_METHOD_SINGLE_ARG,
    EXT_PYDANTIC_V1,
    EXT_PYDANTIC_V2,
)

MSGPACK = "msgpack"
HINTS_MARK = "@validated"
# The method that the stock serializer names in the payload of a pydantic model.
MODEL_METHOD = "model_validate_json"

OBJECT_CODES = frozenset(
    {
        EXT_CONSTRUCTOR_SINGLE_ARG,
        EXT_CONSTRUCTOR_POS_ARGS,
        EXT_CONSTRUCTOR_KW_ARGS,
        EXT_METHOD_SINGLE_ARG,
        EXT_PYDANTIC_V1,
        EXT_PYDANTIC_V2,
    }
)

# Hands everything but exact built-in data to the `default` hook, and takes only text as keys.
PACK = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_UUID
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
)
ANY_KEYS = ormsgpack.OPT_NON_STR_KEYS

_LIBRARIES = sys.stdlib_module_names | {
    "langchain",
    "langchain_core",
    "langgraph",
    "numpy",
    "pydantic",
    "pydantic_core",
}


class Hints(TypedDict, total=False):
    """What it takes to rebuild an object exactly. These keys are part of the stored format."""

    # The class's `__qualname__`, where it is not at the top of its module.
    qualname: str
    # An enum member's name, where its value would not find it again.
    member: str
    # Attributes to set after construction.
    attributes: dict[str, Any]
    # Make the object without calling its constructor, which does not take its fields.
    bare: bool
    # The constructor may change its arguments, so put the stored ones back afterwards.
    restore: bool
    # A dict's keys, where msgpack would turn them into text or numbers.
    keys: list[Any]
    # The name of the built-in type that is a defaultdict's factory.
    factory: str


@dataclass(frozen=True)
class StoredObject:
    """The parsed payload of one extension value."""

    code: int
    module: str
    name: str
    arguments: Any
    # None for an object in the stock serializer's own form.
    hints: Hints | None

    @classmethod
    def parse(cls, code: int, parts: list[Any]) -> StoredObject:
        """Take the decoded payload of an extension value apart."""
        hints = None
        if len(parts) >= 5 and parts[-2] == HINTS_MARK:
            hints = parts[-1]
        return cls(code, parts[0], parts[1], parts[2], hints)

    @property
    def qualname(self) -> str:
        """The class's name within its module."""
        return str(self.hint("qualname", self.name))

    def hint(self, key: str, default: Any = None) -> Any:
        """The value of one of the `Hints`."""
        hints: Mapping[str, Any] = self.hints or {}
        return hints.get(key, default)


@dataclass(frozen=True)
class ClassName:
    """A class of the user's that a stored value holds an object of."""

    module: str
    name: str
    qualname: str

    def __str__(self) -> str:
        return f"{self.module}:{self.qualname}"


def is_users(module: str) -> bool:
    """Whether a class from this module may change with the user's next deploy."""
    return module.partition(".")[0] not in _LIBRARIES


def unpack_unopened(data: bytes, classes: set[ClassName]) -> Any:
    """Decode `data` but leave its objects as extension values, and note their classes."""

    def visit(code: int, payload: bytes) -> ormsgpack.Ext:
        parts = ormsgpack.unpackb(payload, ext_hook=visit, option=ANY_KEYS)
        if code in OBJECT_CODES and is_users(parts[0]):
            stored = StoredObject.parse(code, parts)
            classes.add(ClassName(stored.module, stored.name, stored.qualname))
        return ormsgpack.Ext(code, payload)

    return ormsgpack.unpackb(data, ext_hook=visit, option=ANY_KEYS)
