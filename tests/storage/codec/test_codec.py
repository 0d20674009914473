import dataclasses
import enum
import json
import math
import uuid
from collections import deque
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import pytest
from langchain_core.documents import Document
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.event_hooks import register_serde_event_listener
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.types import Command, Interrupt, Send
from pydantic import BaseModel, SecretStr

from langgraph_validated_saver.errors import StorageError
from langgraph_validated_saver.storage.codec import Codec

STOCK = JsonPlusSerializer()


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int


@dataclasses.dataclass
class Order:
    item: object


class Paint(BaseModel):
    colour: Colour


class Opaque:
    def __eq__(self, other):
        return type(other) is Opaque


def names(*classes):
    return tuple(sorted(f"{cls.__module__}:{cls.__name__}" for cls in classes))


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, 0, -(2**63), 1.5, math.inf, "", "a\0b", b"raw", bytearray(b"raw"), (1, [2])),
        {1: 2, (3, 4): 5},
        [{1}, frozenset({2}), deque([3]), Decimal("1.10"), Path("/a"), uuid.UUID(int=1)],
        [datetime(2026, 1, 2, tzinfo=UTC), timedelta(1), SecretStr("s"), Document("d")],
        [Colour.RED, Point(1), Order(Order(Colour.RED)), Paint(colour=Colour.RED)],
        [Send("n", Order(1)), Command(goto="n"), Interrupt("why?", id="1")],
        {"error": ValueError("no")},
        _DeltaSnapshot([HumanMessage("hello", id="1"), Order(1)]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_are_as_stock(value):
    stored = STOCK.dumps_typed(value)
    assert Codec(STOCK).dumps(value)[:2] == stored
    assert repr(Codec(STOCK).loads(*stored)) == repr(STOCK.loads_typed(stored))


@pytest.mark.parametrize(
    "value",
    [math.nan, [-math.inf, -0.0], "\0", "caf\udce9", {"\ud83d\ude00": ["\0\ud800", math.nan]}],
    ids=ascii,
)
def test_awkward_text_and_numbers_are_lossless_also_for_the_stock_reader(value):
    tag, data, _ = Codec(STOCK).dumps(value)
    assert ascii(Codec(STOCK).loads(tag, data)) == ascii(value)
    assert ascii(STOCK.loads_typed((tag, data))) == ascii(value)


@pytest.mark.parametrize("value", [Order("\ud800"), {"lc": "\ud800"}, {1: "\ud800"}], ids=ascii)
def test_a_lone_surrogate_beside_more_than_json_is_as_stock(value):
    assert Codec(STOCK).dumps(value)[:2] == STOCK.dumps_typed(value)


@pytest.mark.parametrize(
    ("value", "classes"),
    [
        ([1, uuid.UUID(int=1), Document("d"), Send("n", 1), HumanMessage("hi")], ()),
        (Order([Point(1), {Colour.RED}]), (Order, Point, Colour)),
        (Send("n", {"paint": Paint(colour=Colour.RED)}), (Paint, Colour)),
        (HumanMessage("hi", additional_kwargs={"colour": Colour.RED}), (Colour,)),
        (_DeltaSnapshot([Point(1)]), (Point,)),
    ],
)
def test_the_users_classes_are_named_at_any_depth(value, classes):
    assert Codec(STOCK).dumps(value).classes == names(*classes)


def test_what_cannot_be_stored_fails_as_stock_or_is_pickled():
    cycle = []
    cycle.append(Send("n", cycle))
    for value in ([Opaque()], 2**70):
        with pytest.raises(TypeError) as stock:
            STOCK.dumps_typed(value)
        with pytest.raises(TypeError) as ours:
            Codec(STOCK).dumps(value)
        assert str(ours.value) == str(stock.value)
    with pytest.raises(TypeError):
        Codec(STOCK).dumps(cycle)
    pickling = Codec(JsonPlusSerializer(pickle_fallback=True))
    tag, data, _ = pickling.dumps([Opaque(), HumanMessage("hi", id="1")])
    assert pickling.loads(tag, data) == [Opaque(), HumanMessage("hi", id="1")]
    with pytest.raises(NotImplementedError):
        Codec(STOCK).loads(tag, data)


def test_the_allowlist_and_its_events_are_honoured():
    serde = JsonPlusSerializer(allowed_msgpack_modules=[Point])
    value = [Point(1), Order(2), HumanMessage("hi", id="1")]
    tag, data, classes = Codec(serde).dumps(value)
    assert classes == names(Point)
    events = []
    unregister = register_serde_event_listener(events.append)
    try:
        assert Codec(serde).loads(tag, data) == [Point(1), {"item": 2}, value[2]]
    finally:
        unregister()
    assert [(event["kind"], event["name"]) for event in events] == [("msgpack_blocked", "Order")]
    assert Codec(serde.with_msgpack_allowlist([Order])).loads(tag, data) == value


class Text(JsonPlusSerializer):
    def dumps_typed(self, obj):
        return "msgpack", json.dumps(obj).encode()

    def loads_typed(self, data):
        return json.loads(data[1])


def test_a_custom_serializer_or_hook_is_simply_called():
    assert Codec(Text()).dumps([None]) == ("msgpack", b"[null]", ())
    assert Codec(Text()).loads("msgpack", b"[1]") == [1]
    hooked = Codec(JsonPlusSerializer(__unpack_ext_hook__=lambda code, data: "hooked"))
    assert hooked.loads(*STOCK.dumps_typed([HumanMessage("hi")])) == ["hooked"]


def encrypting(key):
    return Codec(EncryptedSerializer.from_pycryptodome_aes(key=key * 16))


def test_encryption_is_a_separate_step():
    codec = encrypting(b"k")
    assert codec.encrypted and not Codec(STOCK).encrypted
    assert codec.dumps("secret")[:2] == STOCK.dumps_typed("secret")
    sealed = codec.seal(b"secret")
    assert b"secret" not in sealed
    assert encrypting(b"k").unseal(sealed) == b"secret"


def test_a_wrong_or_missing_key_is_named():
    sealed = encrypting(b"k").seal(b"secret")
    with pytest.raises(StorageError, match="the key or the cipher is not the one"):
        encrypting(b"x").unseal(sealed)
    with pytest.raises(StorageError, match="has no key"):
        Codec(STOCK).unseal(sealed)
