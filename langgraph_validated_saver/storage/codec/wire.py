"""The stored format of `JsonPlusSerializer`: msgpack, with objects as extension values."""

from __future__ import annotations

import sys
from typing import Any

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

# The payload of these extensions is [module, class name, arguments, ...].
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

_NO_OBJECTS = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
# The serializer's own options, except that a lone surrogate fails instead of being replaced.
PACK = _NO_OBJECTS | ormsgpack.OPT_NON_STR_KEYS
# Fails on anything but exact built-in data with string keys.
PACK_PLAIN = _NO_OBJECTS | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
UNPACK = ormsgpack.OPT_NON_STR_KEYS

_LIBRARIES = sys.stdlib_module_names | {
    "langchain",
    "langchain_core",
    "langgraph",
    "numpy",
    "pydantic",
    "pydantic_core",
}


def is_users(module: str) -> bool:
    """Whether a class from this module may change with the user's next deploy."""
    return module.partition(".")[0] not in _LIBRARIES


def scan(data: bytes, classes: set[tuple[str, str]]) -> Any:
    """Add the user's classes in `data` to `classes`, and return it with its objects unopened."""

    def visit(code: int, payload: bytes) -> ormsgpack.Ext:
        parts = ormsgpack.unpackb(payload, ext_hook=visit, option=UNPACK)
        if code in OBJECT_CODES and is_users(parts[0]):
            classes.add((parts[0], parts[1]))
        return ormsgpack.Ext(code, payload)

    return ormsgpack.unpackb(data, ext_hook=visit, option=UNPACK)
