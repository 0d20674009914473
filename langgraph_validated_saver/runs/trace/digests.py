"""One byte string for a request, a reply or a question, which is the same in every process."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import hashlib
import pathlib
import re
import uuid
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import ormsgpack
from langchain_core.messages import BaseMessage
from langgraph.types import Send
from pydantic import BaseModel, SecretBytes, SecretStr

# These types go through `_Encoder`, because msgpack alone would write them as a plainer type.
_OPTIONS = (
    ormsgpack.OPT_NON_STR_KEYS
    | ormsgpack.OPT_PASSTHROUGH_BIG_INT
    | ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
_WRITTEN_AS_TEXT = (
    datetime.date,
    datetime.time,
    datetime.timedelta,
    decimal.Decimal,
    uuid.UUID,
    pathlib.PurePath,
    complex,
    float,
    int,
    range,
)
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_schemas: weakref.WeakKeyDictionary[type, Any] = weakref.WeakKeyDictionary()


class Canonical(NamedTuple):
    """A value as msgpack."""

    data: bytes
    # False if some object in it is known only by its repr, so that unequal values may look equal.
    exact: bool


def canonical(value: Any) -> Canonical:
    """Write any value down, without the ids of its messages. This never raises."""
    encoder = _Encoder()
    try:
        return Canonical(ormsgpack.packb(value, default=encoder, option=_OPTIONS), encoder.exact)
    except ormsgpack.MsgpackEncodeError:  # A cycle, an object as a key, or a lone surrogate.
        return Canonical(ormsgpack.packb(_described(value)), exact=False)


def plain_data(data: bytes) -> Any:
    """The lists, dicts and scalars that `canonical` wrote."""
    return ormsgpack.unpackb(data, option=ormsgpack.OPT_NON_STR_KEYS)


def digest(data: bytes) -> bytes:
    """A short digest that cannot be made to collide."""
    return hashlib.sha256(data).digest()[:16]


def digest_of(value: Any) -> bytes:
    """The digest of a value's canonical form."""
    return digest(canonical(value).data)


class _Encoder:
    """Turns each object that msgpack does not know into a list that starts with its type."""

    def __init__(self) -> None:
        self.exact = True

    def __call__(self, value: Any) -> Any:
        return [f"\0{type(value).__name__}", self._contents(value)]

    def _contents(self, value: Any) -> Any:
        if isinstance(value, BaseMessage):
            return {name: field for name, field in vars(value).items() if field and name != "id"}
        if isinstance(value, enum.Enum):
            return value.value
        if isinstance(value, tuple | list):
            return list(value)
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, str):
            return "".join(value)
        if isinstance(value, _WRITTEN_AS_TEXT):
            return str(value)
        if isinstance(value, set | frozenset):
            return self._members(value)
        return self._fields(value)

    def _members(self, members: Any) -> list[Any]:
        forms = sorted(canonical(member) for member in members)
        self.exact &= all(form.exact for form in forms)
        return [plain_data(form.data) for form in forms]

    def _fields(self, value: Any) -> Any:
        if isinstance(value, BaseModel):
            return {**vars(value), **(value.model_extra or {})}
        if isinstance(value, Send):
            return [value.node, value.arg, value.timeout]
        if isinstance(value, SecretStr | SecretBytes):
            return digest_of(value.get_secret_value())
        if isinstance(value, type):
            return self._schema(value)
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        self.exact = False
        return _described(value)

    def _schema(self, cls: type) -> Any:
        """A class in a request is an output schema, and the model reads all of it."""
        if not issubclass(cls, BaseModel):
            self.exact = False
            return cls.__qualname__
        if cls not in _schemas:
            _schemas[cls] = cls.model_json_schema()
        return _schemas[cls]


def _described(value: Any) -> str:
    try:
        return _ADDRESS.sub("", ascii(value))
    except Exception:  # A user's __repr__ may raise anything.
        return type(value).__qualname__
