"""A value comes back as it was, or its write fails and says why."""

import enum
import random
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import InitVar, dataclass, field
from datetime import date, datetime, timedelta, tzinfo
from typing import Any, Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import numpy
import pytest
from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command, Interrupt, Send
from pydantic import BaseModel, Field, RootModel, field_validator

from langgraph_validated_saver import UsageError
from langgraph_validated_saver.storage.codec import Codec, PlainDataSerializer, packer

STOCK = JsonPlusSerializer()
CODEC = Codec(STOCK)
BERLIN = datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
T = TypeVar("T")


class Ticket:
    class Phase(enum.Enum):
        OPEN = "open"

    @dataclass
    class Note:
        text: str

    class Owner(BaseModel):
        name: str

    class Place(NamedTuple):
        row: int


class Planet(enum.Enum):
    EARTH = (5.97e24, 6.37e6)


@dataclass(frozen=True)
class Basket:
    count: int
    double: int = field(init=False, default=0)

    def __post_init__(self):
        object.__setattr__(self, "double", self.count * 2)


@dataclass
class Cents:
    amount: int
    tags: tuple = ()

    def __post_init__(self):
        self.amount *= 100
        self.tags = tuple(self.tags)


@dataclass
class Salted:
    salt: InitVar[str]
    digest: str = ""

    def __post_init__(self, salt):
        self.digest += salt


@dataclass
class Box:
    item: Any


class Animal(BaseModel):
    name: str


class Dog(Animal):
    tricks: int


class Home(BaseModel):
    pets: list[Animal] = []
    anything: Any = None


class Aliased(BaseModel):
    limit: int = Field(5, alias="maxAmount")
    pet: Animal | None = None


class Doubled(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def double(cls, amount):
        return amount * 2


class Page(BaseModel, Generic[T]):
    items: list[T]


class Names(RootModel[list[str]]):
    pass


class Tags(list):
    pass


class Sku(str):
    pass


def defined_in_a_function():
    @dataclass
    class Local:
        number: int

    return Local(1)


VALUES = [
    BERLIN,
    Ticket.Phase.OPEN,
    Ticket.Note("a"),
    Ticket.Owner(name="a"),
    Ticket.Place(1),
    Planet.EARTH,
    Basket(2),
    Cents(3, ("a",)),
    Salted("pepper"),
    Home(pets=[Animal(name="a"), Dog(name="b", tricks=2)], anything=Animal(name="c")),
    Aliased(maxAmount=9, pet=Animal(name="a")),
    Doubled(amount=2),
    Names(["a"]),
    Tags([1]),
    Sku("a-1"),
    defined_in_a_function(),
    {date(2027, 1, 1): 1, "2027-01-01": 2},
    {Ticket.Phase.OPEN: {uuid.UUID(int=1): 1}, (1, date(2027, 1, 1)): 2},
    {(1, (2, 3))},
    deque([1], maxlen=2),
    Counter("aab"),
    OrderedDict(a=1),
    defaultdict(list, a=[1]),
    ToolMessage("found", tool_call_id="1", artifact=[Document("a page")]),
]
WRAPPERS = [
    lambda value: [value],
    lambda value: {"key": value},
    lambda value: {7: value},
    Box,
    lambda value: Home(anything=value),
    lambda value: Send("node", value),
    lambda value: Send("node", value, timeout=3),
    lambda value: Interrupt(value, id="1"),
    lambda value: Command(update={"key": value}, goto=[]),
    lambda value: deque([value]),
]


def round_trip(value, reader=CODEC):
    tag, data, _ = CODEC.dumps(value)
    return reader.loads(tag, data)


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_as_it_was_however_it_is_wrapped(value):
    assert type(round_trip(value)) is type(value)
    dice = random.Random(7)
    for _ in range(12):
        wrapped = value
        for wrap in dice.choices(WRAPPERS, k=dice.randrange(4)):
            wrapped = wrap(wrapped)
        assert round_trip(wrapped) == wrapped
        assert repr(round_trip(wrapped)) == repr(wrapped)
        assert CODEC.misfits(*CODEC.dumps(wrapped)[:2]) == []


def test_a_generic_model_keeps_its_items():
    assert round_trip(Page[Animal](items=[Animal(name="a")])).items == [Animal(name="a")]


def test_a_stock_saver_can_read_what_has_hints():
    def by_stock(value):
        return STOCK.loads_typed(CODEC.dumps(value)[:2])

    assert repr(by_stock(BERLIN)) == repr(BERLIN)
    assert by_stock(Basket(2)) == Basket(2)
    assert by_stock({date(2027, 1, 1): 1}) == {"2027-01-01": 1}
    assert by_stock(VALUES[9]) == VALUES[9]


def test_declared_models_are_stored_as_the_serializer_does():
    home = Home(pets=[Animal(name="a")])
    assert CODEC.dumps(home)[:2] == STOCK.dumps_typed(home)


def test_a_field_that_its_model_excludes_is_not_stored():
    class Login(BaseModel):
        user: str
        password: str = Field("", exclude=True)

    assert b"hunter2" not in CODEC.dumps(Login(user="a", password="hunter2")).data


class Seasons(tzinfo):
    def utcoffset(self, moment):
        return None if moment is None else timedelta(hours=moment.month // 7)


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (datetime(2027, 1, 1, tzinfo=Seasons()), "would lose its time zone"),
        (defaultdict(lambda: 5), "would lose its factory"),
        (numpy.array([{}], dtype=object), "use tolist"),
        (numpy.ma.array([1, 2], mask=[0, 1]), "use tolist"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_would_come_back_as_something_else_is_refused(value, said):
    with pytest.raises(UsageError, match=said):
        CODEC.dumps({"deep": [Box(value)]})


def test_hints_do_not_get_past_an_allowlist_and_plain_data_builds_nothing():
    value = [Ticket.Phase.OPEN, Basket(2), Box(BERLIN), Counter("a")]
    expected = ["open", {"count": 2, "double": 4}, {"item": BERLIN}, Counter("a")]
    assert round_trip(value, Codec(JsonPlusSerializer(allowed_msgpack_modules=None))) == expected
    assert round_trip(value, Codec(PlainDataSerializer())) == expected


def test_a_field_that_a_later_langgraph_adds_to_send_is_left_to_its_serializer(monkeypatch):
    assert set(packer._SEND_OPTIONS) == set(Send.__slots__) - {"node", "arg"}
    send = Send("node", BERLIN, timeout=3)
    assert round_trip(send).timeout == send.timeout
    # The packer does not know "timeout" by name: told of no option, it would drop this one.
    monkeypatch.setattr(packer, "_SEND_OPTIONS", ())
    assert round_trip(send).timeout is None


def test_only_metadata_may_hold_an_integer_past_64_bits():
    tag, data, _ = CODEC.dumps({"trace": 2**127}, big_ints=True)
    assert CODEC.loads(tag, data) == {"trace": 2**127}
    with pytest.raises(TypeError):
        CODEC.dumps({"trace": 2**127})
