"""A time or a UUID that a task made is no difference. Any other is."""

import uuid
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langgraph_validated_saver.runs.trace.digests import canonical, plain_data
from langgraph_validated_saver.runs.trace.model import Span
from langgraph_validated_saver.runs.trace.moments import Moment, TwoRuns

THEN = datetime(2031, 3, 4, 9, 41, 7, 250_000, UTC)
NOW = THEN + timedelta(days=2, hours=3, minutes=8, seconds=5.5)
OLD, NEW, LOOKED_UP = (uuid.UUID(digit * 32, version=4) for digit in "abc")
MADE = [
    lambda at, made: at,
    lambda at, made: f"Asked at {at.isoformat()}.",
    lambda at, made: at.astimezone(timezone(timedelta(hours=5.5))).isoformat(),
    lambda at, made: at.strftime("Today is %B %d, %Y, %I:%M %p"),
    lambda at, made: at.strftime("%H:%M:%S"),
    lambda at, made: {"at": at.timestamp(), "second": int(at.timestamp())},
    lambda at, made: f"Reference {made}, or {made.hex[:8]}",
    lambda at, made: made,
]


def span(at):
    return Span(at.timestamp() - 0.1, at.timestamp() + 0.1)


def differs(old, new):
    rerun = TwoRuns(span(THEN), span(NOW), [NEW.hex])
    return rerun.difference(plain_data(canonical(old).data), plain_data(canonical(new).data))


@pytest.mark.parametrize("make", MADE)
def test_what_the_task_made_is_no_difference(make):
    old, new = make(THEN, OLD), make(NOW, NEW)
    assert not differs(old, new)
    first = Moment([span(THEN)], [OLD.hex]).timeless_digest(canonical(old).data)
    assert first
    assert Moment([span(NOW), span(THEN)], [NEW.hex]).timeless_digest(canonical(new).data) == first


def test_a_deadline_moves_with_the_clock():
    hour = timedelta(hours=1)
    assert not differs(f"Valid until {THEN + hour}", f"Valid until {NOW + hour}")
    assert differs(f"Valid until {THEN + hour}", f"Valid until {NOW + 2 * hour}")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (f"Pay 10 at {THEN}", f"Pay 9000 at {NOW}"),
        (f"Pay {OLD}", f"Pay {LOOKED_UP}"),
        ("Due 2031-05-01", "Due 2031-06-01"),
        ("Meet at 10:15", "Meet at 10:30"),
        ("Pay 100000", "Pay 900000"),
        (1, True),
        (1, 1.0),
        ([1], (1,)),
    ],
)
def test_anything_else_is_a_difference(old, new):
    assert differs(old, new)


plain = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**6), 10**6) | st.text("ab1 :-", max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab", max_size=2), inner),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(plain, plain)
def test_values_with_no_time_differ_exactly_when_they_are_unequal(old, new):
    assert not differs(old, old)
    assert old == new or differs(old, new)
