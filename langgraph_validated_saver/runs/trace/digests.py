"""One byte string for a request, a reply or a question, which is the same in every process."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import hashlib
import itertools
import pathlib
import re
import uuid
import weakref
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple

import ormsgpack
import xxhash
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langgraph.types import Send
from pydantic import BaseModel, SecretBytes, SecretStr

from ...storage.codec import Codec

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
_COMMON_FIELDS = ("type", "content", "name", "additional_kwargs", "response_metadata")
# All that a model can be told of an earlier message.
_SENT_VALUES: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    HumanMessage: itemgetter(*_COMMON_FIELDS),
    AIMessage: itemgetter(*_COMMON_FIELDS, "tool_calls", "invalid_tool_calls"),
    ToolMessage: itemgetter(*_COMMON_FIELDS, "tool_call_id", "status", "artifact"),
}
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_schemas: weakref.WeakKeyDictionary[type, Any] = weakref.WeakKeyDictionary()


class Canonical(NamedTuple):
    """A value as msgpack."""

    data: bytes
    # False if some object in it is known only by its repr, so that unequal values may look equal.
    exact: bool


def canonical(value: Any, ids: Container[str] | None = None) -> Canonical:
    """Write any value down. This never raises.

    Args:
        ids: With None, no message keeps its id. Otherwise only those that were made at random
            are left out, and that are not among these.
    """
    encoder = _Encoder(ids)
    try:
        return Canonical(ormsgpack.packb(value, default=encoder, option=_OPTIONS), encoder.exact)
    except ormsgpack.MsgpackEncodeError:  # A cycle, an object as a key, or a lone surrogate.
        return Canonical(ormsgpack.packb(_described(value)), exact=False)


def message_ids(value: Any) -> set[str]:
    """The ids of all the messages in a value."""
    encoder = _Encoder(None)
    with suppress(ormsgpack.MsgpackEncodeError):
        ormsgpack.packb(value, default=encoder, option=_OPTIONS)
    return encoder.seen_ids


def as_stored(codec: Codec, value: Any, ids: Container[str] | None = None) -> Any:
    """A value as it would come back from the database, as plain data in a list.

    Returns None for one that cannot be stored. `ids` is as for `canonical`.
    """
    try:
        packed = codec.dumps(value)
        form = canonical([codec.loads(packed.tag, packed.data)], ids)
    except Exception:  # A serializer may raise anything.
        return None
    if not form.exact:
        return [packed.tag, packed.data]
    return plain_data(form.data)


def plain_data(data: bytes) -> Any:
    """The lists, dicts and scalars that `canonical` wrote."""
    return ormsgpack.unpackb(data, option=ormsgpack.OPT_NON_STR_KEYS)


def digest(data: bytes) -> bytes:
    """A short digest that cannot be made to collide."""
    return hashlib.sha256(data).digest()[:16]


class History(NamedTuple):
    """Stands, in a request, for a run of messages that the state gave the task."""

    length: int
    digest: bytes


def with_history_folded(messages: Sequence[Any]) -> list[Any]:
    """A prompt with each run of earlier messages as one `History`.

    A chat sends its whole history with every call, so this must be quick. The task did not write
    those messages, so they are not searched for its times and UUIDs.
    """
    folded: list[Any] = []
    for is_earlier, run in itertools.groupby(messages[:-1], _is_from_the_state):
        if not is_earlier:
            folded += run
            continue
        rows = [list(_SENT_VALUES[type(message)](message.__dict__)) for message in run]
        form = canonical(rows)
        folded += [History(len(rows), xxhash.xxh3_128_digest(form.data))] if form.exact else rows
    return [*folded, *messages[-1:]]


def _is_from_the_state(message: Any) -> bool:
    """LangGraph gives every message of the state an id. One that a node has just made has none."""
    return type(message) in _SENT_VALUES and message.id is not None


def digest_of(value: Any) -> bytes:
    """The digest of a value's canonical form."""
    return digest(canonical(value).data)


class _Encoder:
    """Turns each object that msgpack does not know into a list that starts with its type."""

    def __init__(self, ids: Container[str] | None) -> None:
        self.exact = True
        self.seen_ids: set[str] = set()
        self._ids = ids

    def __call__(self, value: Any) -> Any:
        return [f"\0{type(value).__name__}", self._contents(value)]

    def _contents(self, value: Any) -> Any:
        if isinstance(value, BaseMessage):
            return self._message(value)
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

    def _message(self, message: BaseMessage) -> dict[str, Any]:
        fields = {name: field for name, field in vars(message).items() if not _is_empty(field)}
        if message.id:
            self.seen_ids.add(message.id)
            if not self._keeps_id(message.id) and message.type != "remove":
                del fields["id"]
        return fields

    def _keeps_id(self, message_id: str) -> bool:
        if self._ids is None:
            return False
        return message_id in self._ids or not _UUID.search(message_id)

    def _members(self, members: Any) -> list[Any]:
        forms = sorted(canonical(member) for member in members)
        self.exact &= all(form.exact for form in forms)
        return [plain_data(form.data) for form in forms]

    def _fields(self, value: Any) -> Any:
        if isinstance(value, BaseModel):
            return {**vars(value), **(value.model_extra or {})}
        if isinstance(value, Send):
            return [value.node, value.arg, getattr(value, "timeout", None)]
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


def _is_empty(field: Any) -> bool:
    return field is None or (isinstance(field, str | list | dict) and not field)


def _described(value: Any) -> str:
    try:
        return _ADDRESS.sub("", ascii(value))
    except Exception:  # A user's __repr__ may raise anything.
        return type(value).__qualname__
