"""A capture that Python 3.11 stored is the same under every later Python and release."""

import json
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from langgraph_validated_saver.capture import Capture
from langgraph_validated_saver.compare import compare
from tests.capture.programs import capture_of, stored

# What `stored` gave for PROGRAM. If this test fails, an upgrade would make users' threads stale.
STORED = Path(__file__).with_name("stored_capture.json")
PROGRAM = '''
import dataclasses
import enum
import functools
import re
import time
from typing import Annotated, Literal, NamedTuple, Optional

from langchain_core.tools import tool
from pydantic import BaseModel, Field, field_validator
from typing_extensions import TypedDict

STARTED = time.time()
SEEN = ["first"]
PAYOUT_TOKEN = "USDC"
WORDS = re.compile(r"\\w+")
ROWS = list(range(60_000))

class Tone(enum.Enum):
    CALM = "calm"

class Address(TypedDict):
    city: str

class Answer(BaseModel):
    """An answer.

    Keep it short.
    """
    text: Annotated[str, Field(description="The text.", max_length=80)]
    kind: Literal["a", "b"] = "a"
    score: Optional[int] = None
    places: list[Address] | None = None

    @field_validator("text")
    @classmethod
    def trimmed(cls, text: str) -> str:
        return text.strip()

@dataclasses.dataclass(frozen=True, order=True)
class Order:
    amount: int = 5
    tags: list[str] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def total(self) -> int:
        return self.amount * 2

class Pair(NamedTuple):
    left: int = 1

@tool
def refund(order: int, reason: str = "none") -> str:
    """Pay back.

    Only once.
    """
    return f"{order!r:>{4}} {'paid' if reason else 'no'}"

ORDER = Order(7)

def node(state, limit=lambda: 3):
    """Not a result."""
    @dataclasses.dataclass
    class Local:
        size: int = 1
    SEEN.append(state["text"])
    first, *rest = WORDS.findall(state["text"])
    made = [Answer(text=first), Order().total, ORDER, Pair(), Local(), Tone.CALM, ROWS, limit()]
    return {"out": [made, refund, f"{state['text']} {PAYOUT_TOKEN}\\n", STARTED, (*rest,)]}
'''


def test_the_stored_capture_equals_todays(load):
    before = Capture.from_json(json.loads(STORED.read_text("utf-8")))

    assert compare(before, capture_of(load(PROGRAM).node).body) == ()
    assert compare(before, capture_of(load(PROGRAM.replace("= 5", "= 6")).node).body)


def test_a_restart_and_lines_added_above_a_class_leave_the_digest(load):
    moved = PROGRAM.replace("@dataclasses", "# A comment.\n    \n@dataclasses", 1)
    moved = moved.replace("    @dataclasses", "    # Another.\n    @dataclasses")

    assert capture_of(load(PROGRAM).node).body == capture_of(load(moved).node).body


texts = st.text(st.characters(), max_size=8)
data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


def returning(value):
    return capture_of(lambda state: {"out": value}).body


@settings(max_examples=60, deadline=None, derandomize=True)
@given(data, data)
def test_any_data_survives_storage_and_differs_from_other_data(first, second):
    before = Capture.from_json(json.loads(json.dumps(returning(first).to_json())))

    assert stored(before) == stored(returning(first))
    assert before == returning(first)
    if first != second:
        assert compare(before, returning(second))
