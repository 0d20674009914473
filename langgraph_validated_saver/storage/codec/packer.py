"""Writes values in LangGraph's msgpack format, so that each comes back as it was.

The stock serializer loses things without a word: a datetime's zone, a dataclass's `init=False`
field, a class that is nested in another, a dict's date keys. An ordinary value gets the very bytes
that the serializer would give it. One of those others gets hints as well (see `wire`), and one
that cannot be brought back is refused.
"""

from __future__ import annotations

import copy
import dataclasses
import enum
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import datetime, timezone
from typing import Any
from zoneinfo import ZoneInfo

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import (
    EXT_CONSTRUCTOR_KW_ARGS,
    EXT_CONSTRUCTOR_POS_ARGS,
    EXT_CONSTRUCTOR_SINGLE_ARG,
    EXT_DELTA_SNAPSHOT,
    EXT_PYDANTIC_V2,
)
from langgraph.types import Send
from ormsgpack import OPT_PASSTHROUGH_BIG_INT, Ext, MsgpackEncodeError, packb, unpackb
from pydantic import BaseModel

from ..._langgraph import names
from ...errors import UsageError
from .classes import remember_class
from .layouts import dataclass_layout, model_layout, stored_fields
from .messages import pack_message
from .wire import (
    ANY_KEYS,
    HINTS_MARK,
    MODEL_METHOD,
    MSGPACK,
    OBJECT_CODES,
    PACK,
    ClassName,
    Hints,
    is_users,
    unpack_unopened,
)

# A defaultdict with one of these factories can be rebuilt from the factory's name.
FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str, bool, Counter)}
# The built-in types whose subclasses are stored as their plain value.
PLAIN_BASES = (str, int, list, dict)

_SCALARS = (str, int, float, bool, bytes, type(None))
_DATETIME_FIELDS = ("year", "month", "day", "hour", "minute", "second", "microsecond", "fold")
# What a Send holds beside its node and its argument, such as a timeout.
_SEND_OPTIONS = tuple(name for name in Send.__slots__ if name not in ("node", "arg"))
# The stock serializer stores an object by the first of these methods that it has.
_DUMP_METHODS = ("model_dump", "get_secret_value", "dict")


class UnstorableValueError(UsageError, TypeError):
    """A value cannot be stored. It is a `TypeError` too, as the stock savers raise for one."""


class Packer:
    """Packs one value, and notes the user's classes in it."""

    __slots__ = ("_failure", "_options", "_serde", "classes")

    def __init__(self, serde: SerializerProtocol, big_ints: bool = False) -> None:
        self._serde = serde
        self._options = PACK | OPT_PASSTHROUGH_BIG_INT if big_ints else PACK
        # ormsgpack drops what its hook raises, so the hook keeps it here.
        self._failure: UnstorableValueError | None = None
        self.classes: set[ClassName] = set()

    def pack(self, value: Any) -> bytes:
        """The value as msgpack. Raises `UnstorableValueError`."""
        try:
            try:
                return packb(value, default=self._hook, option=self._options)
            except MsgpackEncodeError as error:
                if "Dict key" not in str(error):
                    raise
            # Looking for unusual keys is slow, so it is done only once msgpack has met one.
            keyed = self._with_keys_kept(value)
            return packb(keyed, default=self._hook, option=self._options | ANY_KEYS)
        except (MsgpackEncodeError, RecursionError) as error:
            failure, self._failure = self._failure, None
            raise failure or UnstorableValueError(str(error)) from None

    def _hook(self, item: Any) -> Any:
        try:
            return pack_message(item) or self._object(item)
        except UnstorableValueError as error:
            self._failure = error
            raise

    def _object(self, item: Any) -> Any:
        """What msgpack stores in place of an object."""
        if type(item) is Send:
            return self._send(item)
        if isinstance(item, BaseModel):
            return self._model(item)
        if isinstance(item, names.DeltaSnapshot):
            return Ext(EXT_DELTA_SNAPSHOT, self.pack(item.value))
        if isinstance(item, enum.Enum):
            return self._enum(item)
        if isinstance(item, datetime):
            return self._datetime(item)
        if isinstance(item, (set, frozenset, deque)):
            return self._collection(item)
        if _has_own_form(item):
            return self._by_serializer(item)
        if isinstance(item, tuple) and hasattr(item, "_asdict"):
            return self._ext(EXT_CONSTRUCTOR_KW_ARGS, type(item), item._asdict())
        if isinstance(item, PLAIN_BASES):
            return self._subclass(item)
        if dataclasses.is_dataclass(type(item)):
            return self._dataclass(item)
        return self._by_serializer(item)

    def _ext(self, code: int, cls: type, arguments: Any, hints: Hints | None = None) -> Ext:
        """An object as an extension value. `hints`, even if empty, has our reader rebuild it."""
        parts = [cls.__module__, cls.__name__, arguments]
        if code == EXT_PYDANTIC_V2:
            parts.append(MODEL_METHOD)
        if is_users(cls.__module__):
            self.classes.add(ClassName(cls.__module__, cls.__name__, cls.__qualname__))
            if getattr(sys.modules.get(cls.__module__), cls.__name__, None) is not cls:
                remember_class(cls)
                hints = {**(hints or {}), "qualname": cls.__qualname__}
        if hints is not None:
            parts += [HINTS_MARK, hints]
        return Ext(code, self.pack(parts))

    def _by_serializer(self, item: Any) -> Any:
        """Leave an object to the stock serializer, as is right for a date, a UUID or a path."""
        _refuse_garbled_array(item)
        try:
            tag, data = self._serde.dumps_typed(item)
        except MsgpackEncodeError as error:
            raise UnstorableValueError(str(error)) from None
        if tag != MSGPACK:
            raise UnstorableValueError(f"a {_name(item)} can only be pickled")
        unopened = unpack_unopened(data, self.classes)
        cls = type(item)
        if cls.__qualname__ == cls.__name__ or not isinstance(unopened, Ext):
            return unopened
        # The serializer named the class as if it were at the top of its module.
        code, payload = unpackb(data, ext_hook=lambda code, payload: (code, payload))
        if code not in OBJECT_CODES:
            return unopened
        self.classes.discard(ClassName(cls.__module__, cls.__name__, cls.__name__))
        return self._ext(code, cls, unpack_unopened(payload, self.classes)[2])

    def _send(self, send: Send) -> Any:
        if all(getattr(send, name, None) is None for name in _SEND_OPTIONS):
            return self._ext(EXT_CONSTRUCTOR_POS_ARGS, Send, (send.node, send.arg))
        # Only the serializer knows how it stores the options, among them any that are new.
        outer = copy.copy(send)
        outer.arg = unpack_unopened(self.pack(send.arg), self.classes)
        return self._by_serializer(outer)

    def _model(self, model: BaseModel) -> Ext:
        layout = model_layout(type(model))
        hints: Hints | None = None
        if not layout.has_own_form:
            if layout.needs_hints:
                hints = {"restore": True}
            try:
                return self._ext(EXT_PYDANTIC_V2, layout.stored_as, stored_fields(model), hints)
            except UnstorableValueError:
                pass  # A field of a type that only the model knows how to serialize.
        hints = {} if layout.needs_hints else None
        return self._ext(EXT_PYDANTIC_V2, layout.stored_as, model.model_dump(), hints)

    def _dataclass(self, item: Any) -> Ext:
        cls = type(item)
        layout = dataclass_layout(cls)
        arguments = {name: getattr(item, name) for name in layout.arguments}
        if not layout.needs_hints:
            return self._ext(EXT_CONSTRUCTOR_KW_ARGS, cls, arguments)
        others = {name: getattr(item, name) for name in layout.others if hasattr(item, name)}
        hints: Hints = {"restore": True, "attributes": others}
        if not layout.takes_fields:
            # No constructor will run, so what it would have derived is stored too.
            derived = {k: v for k, v in getattr(item, "__dict__", {}).items() if k not in arguments}
            hints = {"bare": True, "attributes": others | derived}
        return self._ext(EXT_CONSTRUCTOR_KW_ARGS, cls, arguments, hints)

    def _enum(self, member: enum.Enum) -> Ext:
        hints: Hints | None = None
        if type(member.value) not in _SCALARS:  # A tuple would come back as a list.
            hints = {"member": member.name}
        return self._ext(EXT_CONSTRUCTOR_SINGLE_ARG, type(member), member.value, hints)

    def _datetime(self, moment: datetime) -> Any:
        zone = moment.tzinfo
        if type(moment) is datetime and not moment.fold and type(zone) in (timezone, type(None)):
            return self._by_serializer(moment)
        if getattr(moment, "nanosecond", 0):
            raise UnstorableValueError(f"a {_name(moment)} would lose its nanoseconds")
        fields = {name: getattr(moment, name) for name in _DATETIME_FIELDS}
        return self._ext(EXT_CONSTRUCTOR_KW_ARGS, datetime, {**fields, "tzinfo": _zone_of(moment)})

    def _collection(self, items: set[Any] | frozenset[Any] | deque[Any]) -> Ext:
        hints: Hints | None = None
        if isinstance(items, deque):
            if items.maxlen is not None:
                arguments = tuple(items), items.maxlen
                return self._ext(EXT_CONSTRUCTOR_POS_ARGS, type(items), arguments)
        elif tuple in map(type, items):  # The stock reader makes lists, which no set can hold.
            hints = {}
        return self._ext(EXT_CONSTRUCTOR_SINGLE_ARG, type(items), tuple(items), hints)

    def _subclass(self, item: Any) -> Any:
        """An instance of a subclass of str, int, list or dict, or an integer past 64 bits."""
        cls = type(item)
        if cls is int:
            return self._ext(EXT_CONSTRUCTOR_SINGLE_ARG, int, str(item), {})
        plain = _plain_value(item)
        if cls is defaultdict:
            factory = getattr(item.default_factory, "__name__", "")
            if item.default_factory is not FACTORIES.get(factory):
                raise UnstorableValueError(
                    f"a defaultdict would lose its factory, which is none of {', '.join(FACTORIES)}"
                )
            return self._ext(EXT_CONSTRUCTOR_SINGLE_ARG, dict, plain, {"factory": factory})
        if cls in (Counter, OrderedDict):
            return self._ext(EXT_CONSTRUCTOR_SINGLE_ARG, cls, plain, {})
        if is_users(cls.__module__) and not getattr(item, "__dict__", None):
            return self._ext(EXT_CONSTRUCTOR_SINGLE_ARG, cls, plain, {"bare": True})
        # One with attributes, such as a parser's text node, may lead to anything. Its value stays.
        return unpack_unopened(self.pack(plain), self.classes)

    def _with_keys_kept(self, value: Any) -> Any:
        """The value, with hints on each dict whose keys msgpack would turn into others."""
        if type(value) in (list, tuple):
            return [self._with_keys_kept(item) for item in value]
        if type(value) is not dict:
            return value
        if all(map(_is_plain_key, value)):
            return {key: self._with_keys_kept(item) for key, item in value.items()}
        # A stock reader gets the keys as msgpack spells them, unless two would then be one.
        keys = list(value)
        spelled = _spelled_keys(keys)
        entries = dict(zip(spelled, value.values(), strict=True))
        return self._ext(EXT_CONSTRUCTOR_SINGLE_ARG, dict, entries, {"keys": keys})


def _has_own_form(item: Any) -> bool:
    if isinstance(item, (names.TranscriptRef, names.TranscriptWrite)):
        return True
    if isinstance(item, PLAIN_BASES):  # A dict with attribute access seems to have every method.
        return False
    return any(callable(getattr(item, method, None)) for method in _DUMP_METHODS)


def _plain_value(item: Any) -> Any:
    """The built-in value of a subclass's instance, whatever conversions the subclass overrides."""
    if isinstance(item, str):
        return str.__str__(item)
    if isinstance(item, int):
        return int.__index__(item)
    if isinstance(item, list):
        return list(item)
    return dict(item)


def _is_plain_key(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_plain_key, key))
    return type(key) in _SCALARS


def _spelled_keys(keys: list[Any]) -> list[Any]:
    try:
        spelled = list(unpackb(packb(dict.fromkeys(keys), option=ANY_KEYS), option=ANY_KEYS))
    except MsgpackEncodeError:
        spelled = []
    if len(spelled) != len(keys):
        return list(range(len(keys)))
    return spelled


def _zone_of(moment: datetime) -> ZoneInfo | timezone | None:
    """The moment's time zone, as one of the two standard kinds."""
    zone, offset = moment.tzinfo, moment.utcoffset()
    if zone is None or offset is None:
        return None
    if isinstance(zone, ZoneInfo) and zone.key:
        return ZoneInfo(zone.key)
    # pytz gives each moment a zone with one offset, which arithmetic keeps.
    if zone.utcoffset(None) is not None or type(zone).__module__.startswith("pytz"):
        return timezone(offset)
    raise UnstorableValueError(
        f"a datetime would lose its time zone, a {_name(zone)}; use zoneinfo.ZoneInfo(name)"
    )


def _refuse_garbled_array(item: Any) -> None:
    """The serializer stores an array's raw bytes, which for these kinds are not its content."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(item, numpy.ndarray):
        return
    if item.dtype.hasobject or item.dtype.names or hasattr(item, "mask"):
        raise UnstorableValueError(
            "a NumPy array with objects, named fields or a mask would not come back; use tolist()"
        )


def _name(item: Any) -> str:
    return f"{type(item).__module__}.{type(item).__qualname__}"
