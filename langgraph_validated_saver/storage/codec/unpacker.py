"""Reads LangGraph's msgpack format, and follows the hints that `packer` adds to it."""

from __future__ import annotations

import enum
from collections import defaultdict
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import (
    EXT_CONSTRUCTOR_KW_ARGS,
    EXT_CONSTRUCTOR_POS_ARGS,
    EXT_CONSTRUCTOR_SINGLE_ARG,
    EXT_DELTA_SNAPSHOT,
    EXT_METHOD_SINGLE_ARG,
    EXT_PYDANTIC_V2,
)
from langgraph.types import Send
from ormsgpack import Ext, packb, unpackb
from pydantic import BaseModel, RootModel

from ..._langgraph import names
from .classes import find_class
from .layouts import model_layout
from .messages import load_message
from .packer import FACTORIES, PLAIN_BASES, Packer
from .serializers import PlainDataSerializer, may_rebuild
from .wire import ANY_KEYS, HINTS_MARK, MSGPACK, OBJECT_CODES, StoredObject

_PACKED_MARK = packb(HINTS_MARK)
_CONSTRUCTED = OBJECT_CODES - {EXT_METHOD_SINGLE_ARG}
# Types that only our packer stores as objects. They are safe under any allowlist.
_OWN_TYPES = frozenset(
    {
        ("builtins", "dict"),
        ("builtins", "int"),
        ("collections", "Counter"),
        ("collections", "OrderedDict"),
    }
)


class Unpacker:
    """Rebuilds values within the allowlist of a stock serializer."""

    def __init__(self, serde: SerializerProtocol) -> None:
        self._serde = serde
        self._plain_data = isinstance(serde, PlainDataSerializer)

    def unpack(self, data: bytes | bytearray | memoryview) -> Any:
        """The value in these msgpack bytes."""
        return unpackb(data, ext_hook=self._object, option=ANY_KEYS)

    def _object(self, code: int, payload: bytes) -> Any:
        # The four message classes are on the serializer's built-in allowlist, in strict mode too.
        if code == EXT_PYDANTIC_V2:
            message = load_message(payload)
            if message is not None:
                return message
        if code == EXT_DELTA_SNAPSHOT:
            return names.DeltaSnapshot(self.unpack(payload))
        # The mark may belong to an object inside this one, which the serializer would misread.
        if code in _CONSTRUCTED and (self._plain_data or _PACKED_MARK in payload):
            return self._hinted_object(code, payload)
        return self._by_serializer(code, payload)

    def _by_serializer(self, code: int, payload: bytes) -> Any:
        value = self._serde.loads_typed((MSGPACK, packb(Ext(code, payload))))
        if value is None and code in _CONSTRUCTED:
            # Early releases of the serializer erase an object that no longer fits its class.
            return StoredObject.parse(code, self.unpack(payload)).arguments
        return value

    def _hinted_object(self, code: int, payload: bytes) -> Any:
        stored = StoredObject.parse(code, self.unpack(payload))
        if (stored.module, stored.name) == (Send.__module__, Send.__name__):
            return rebuild_send(self._serde, payload, stored.arguments[1])
        is_own = (stored.module, stored.name) in _OWN_TYPES
        if not is_own and not may_rebuild(self._serde, stored.module, stored.name):
            if not self._plain_data:
                self._by_serializer(code, payload)  # It reports the class that it blocks.
            return _raw_data(stored)
        try:
            cls = find_class(stored.module, stored.qualname, may_import=True)
            if cls is not None and stored.qualname.rpartition(".")[2] == stored.name:
                return self._rebuild(cls, stored)
        except Exception:
            pass  # The class has changed, which validation reports through `misfits`.
        return self._by_serializer(code, payload)

    def _rebuild(self, cls: Any, stored: StoredObject) -> Any:
        try:
            item = construct(cls, stored)
        except Exception:
            if stored.code != EXT_PYDANTIC_V2:
                raise
            # As in the serializer: a validator may refuse its own output.
            return cls.model_construct(**stored.arguments)
        if stored.hint("restore"):
            self._restore_fields(item, stored.arguments)
        return item

    def _restore_fields(self, item: Any, fields: dict[str, Any]) -> None:
        """Undo what a constructor did a second time, such as turning euros into cents.

        A change of type stays: it is how a list becomes a tuple again, or text a new enum.
        """
        nested = model_layout(type(item)).nested if isinstance(item, BaseModel) else {}
        for name, stored in fields.items():
            rebuilt = getattr(item, name, stored)
            if rebuilt is stored or type(rebuilt) is not type(stored) or name in nested:
                continue
            if Packer(self._serde).pack(rebuilt) != Packer(self._serde).pack(stored):
                object.__setattr__(item, name, stored)


def construct(cls: Any, stored: StoredObject) -> Any:
    """Make the object, and raise whatever its class raises if the stored data does not fit it."""
    arguments = stored.arguments
    if stored.code == EXT_CONSTRUCTOR_SINGLE_ARG:
        return _from_one_value(cls, stored)
    if stored.code == EXT_CONSTRUCTOR_POS_ARGS:
        return cls(*arguments)
    if stored.code == EXT_PYDANTIC_V2 and stored.hints is not None:
        return _validate(cls, stored)
    if stored.code != EXT_CONSTRUCTOR_KW_ARGS:
        return cls(**arguments)
    attributes = stored.hint("attributes", {})
    if stored.hint("bare"):
        item, attributes = object.__new__(cls), arguments | attributes
    else:
        item = cls(**arguments)
    for name, value in attributes.items():
        object.__setattr__(item, name, value)
    return item


def rebuild_send(serde: SerializerProtocol, payload: bytes, argument: Any) -> Any:
    """The `Send` in `payload`, with `argument` as its own. The serializer reads all else in it."""
    parts = unpackb(payload, ext_hook=Ext, option=ANY_KEYS)
    parts[2][1] = None
    send = serde.loads_typed((MSGPACK, packb(Ext(EXT_CONSTRUCTOR_POS_ARGS, packb(parts)))))
    send.arg = argument
    return send


def _validate(cls: Any, stored: StoredObject) -> Any:
    """Models are stored by field name, whatever aliases their constructor wants."""
    fields = stored.arguments
    if issubclass(cls, RootModel):
        is_dump = not isinstance(fields, dict) or list(fields) != ["root"]
        return cls.model_validate(fields if is_dump else fields["root"])
    own = {name: value for name, value in fields.items() if name not in cls.model_computed_fields}
    return cls.model_validate(own, by_name=True)


def _from_one_value(cls: Any, stored: StoredObject) -> Any:
    value = stored.arguments
    if issubclass(cls, enum.Enum) and stored.hint("member"):
        return cls[stored.hint("member")]
    if issubclass(cls, (set, frozenset)):
        return cls(map(_hashable, value))
    if stored.hint("keys") is not None:
        return dict(zip(map(_hashable, stored.hint("keys")), value.values(), strict=True))
    if stored.hint("factory") is not None:
        return defaultdict(FACTORIES.get(stored.hint("factory")), value)
    if not stored.hint("bare"):
        return cls(value)
    # A subclass of a built-in type, whose own constructor may want anything.
    base: Any = next(base for base in PLAIN_BASES if issubclass(cls, base))
    item = base.__new__(cls, value)
    if base in (list, dict):
        base.__init__(item, value)
    return item


def _hashable(value: Any) -> Any:
    """A list among keys or in a set was a tuple."""
    if type(value) is list:
        return tuple(map(_hashable, value))
    return value


def _raw_data(stored: StoredObject) -> Any:
    """What stands in for an object whose class may not be used."""
    attributes = stored.hint("attributes")
    if attributes:
        return stored.arguments | attributes
    return stored.arguments
