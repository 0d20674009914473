"""What the text in a form's fields is read as."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from langgraph_validated_saver.web.forms import FormField, SchemaForm

SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
)
JSON = st.recursive(
    SCALARS, lambda part: st.lists(part) | st.dictionaries(st.text(), part), max_leaves=8
)


class Quote(BaseModel):
    price: int


@settings(derandomize=True, max_examples=200, deadline=None)
@given(JSON)
def test_an_argument_that_is_left_alone_is_sent_back_unchanged(value):
    field = FormField.holding("n", "Argument", value)

    as_a_browser_sends_it = field.text.replace("\n", "\r\n")

    assert json.dumps(field.read({"n": as_a_browser_sends_it})) == json.dumps(value)


@pytest.mark.parametrize(
    ("text", "number"),
    [(" 12 ", 12), ("+5", 5), (".5", 0.5), ("007", 7), ("\uff11\uff12", 12), ("1e3", 1000.0)],
)
def test_a_number_is_read_as_people_type_it(text, number):
    read = FormField("n", "Amount", "number").read({"n": text})

    assert (read, type(read)) == (number, type(number))


@pytest.mark.parametrize("text", ["1,200", "1 200", "$5", "5%", "nan", "1e999", "9" * 5000, "true"])
def test_a_number_that_could_be_misread_is_refused(text):
    with pytest.raises(ValueError, match="Amount must be a number"):
        FormField("n", "Amount", "number").read({"n": text})


def test_each_property_has_its_own_label_and_an_empty_nullable_one_is_null():
    class Decision(BaseModel):
        offer: Quote
        counter_offer: Quote | None
        days: int | None

    form = SchemaForm(Decision.model_json_schema())

    assert [field.label for field in form.fields.values()] == ["offer", "counter_offer", "Days"]
    answer = form.read({"field0": '{"price": 3}', "field1": "", "field2": " "})
    assert answer == {"offer": {"price": 3}, "counter_offer": None, "days": None}
