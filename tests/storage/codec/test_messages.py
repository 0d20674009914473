"""The message path against `JsonPlusSerializer`: the same bytes and the same objects."""

import enum
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Overwrite, Send
from ormsgpack import unpackb

from langgraph_validated_saver.storage.codec import Codec
from langgraph_validated_saver.storage.codec.messages import (
    _TemplateCache,
    load_message,
    pack_message,
)

# Some messages below are given invalid fields on purpose, which pydantic warns about.
pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")

STOCK = JsonPlusSerializer()
CODEC = Codec(STOCK)


class Tone(enum.StrEnum):
    WARM = "warm"


class Signed(HumanMessage):
    signature: str = "none"


def anatomy(value):
    """Everything that tells two values apart: types, key order and pydantic's bookkeeping."""
    if isinstance(value, BaseMessage):
        return type(value), anatomy(value.__getstate__())
    if isinstance(value, Send):
        return Send, value.node, anatomy(value.arg)
    if isinstance(value, dict):
        return type(value), [(anatomy(key), anatomy(item)) for key, item in value.items()]
    if isinstance(value, (list, tuple)):
        return type(value), [anatomy(item) for item in value]
    return type(value), sorted(map(repr, value)) if isinstance(value, set) else repr(value)


def assert_as_stock(value):
    tag, data = STOCK.dumps_typed(value)
    assert CODEC.dumps(value)[:2] == (tag, data)
    expected = anatomy(STOCK.loads_typed((tag, data)))
    for _ in ("parsed", "kept as a template", "copied from the template"):
        assert anatomy(CODEC.loads(tag, data)) == expected


text = st.text(max_size=4)
scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | text
oddities = st.sampled_from([Tone.WARM, date(2026, 1, 2), {1}, (1, 2), b"x", {3: 4}, {None: 1}])
data = st.recursive(
    scalars | oddities,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(text, inner, max_size=2),
    max_leaves=3,
)
mappings = st.just({}) | st.dictionaries(text, data, max_size=2)
counts = st.integers(0, 9)
details = st.dictionaries(
    st.sampled_from(["audio", "cache_read", "cache_creation", "reasoning", "flex"]), counts
)
usages = st.fixed_dictionaries(
    {"input_tokens": counts, "output_tokens": counts, "total_tokens": counts},
    optional={"input_token_details": details, "output_token_details": details, "cost": counts},
)
calls = st.fixed_dictionaries({"name": text, "args": mappings, "id": st.none() | text})
common = {
    "content": text | st.lists(text | mappings, max_size=2),
    "additional_kwargs": mappings,
    "response_metadata": mappings,
    "name": st.none() | text,
    "id": st.none() | text,
}
valid = st.one_of(
    st.builds(HumanMessage, **common),
    st.builds(SystemMessage, **common),
    st.builds(ToolMessage, **common, tool_call_id=text, artifact=data),
    st.builds(AIMessage, **common, tool_calls=st.lists(calls, max_size=2), usage_metadata=usages),
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(valid, max_size=3))
def test_valid_messages_are_as_stock(messages):
    assert_as_stock(messages)


def samples():
    usage = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}
    call = {"name": "find", "args": {"terms": ["a"]}, "id": "c"}
    return [
        HumanMessage([{"type": "text", "text": "hello"}], id="1"),
        SystemMessage("be brief", id="2"),
        AIMessage("", id="3", tool_calls=[call], usage_metadata=usage),
        AIMessage("hi", id="4", usage_metadata=usage | {"input_token_details": {"audio": 0}}),
        ToolMessage("found", id="5", tool_call_id="c", artifact={"rows": [[1]]}),
    ]


RAW_CALL = {"id": "c", "function": {"name": "find", "arguments": "{}"}}
CALL = {"name": "f", "args": {}, "id": "c", "type": "tool_call"}
USAGE = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}
EDITS = [
    *(None, True, 7, 1.5, "", "error", "human", b"bytes", Tone.WARM, [], {}, [7], [b"x"], ("a",)),
    {"tool_calls": [RAW_CALL]},
    [CALL],
    [dict(reversed(CALL.items()))],
    [CALL | {"extras": {"a": 1}}],
    [CALL | {"type": "other"}],
    [CALL | {"name": b"f"}],
    [CALL | {"id": b"c"}],
    [{"name": "f", "args": "{", "id": "c", "error": None}],
    dict(reversed(USAGE.items())),
    *(USAGE | {key: "1"} for key in USAGE),
    USAGE | {"total_tokens": 3.0},
    USAGE | {"input_token_details": {"flex": 1, "cache_read": 2, "audio": 3}},
    USAGE | {"output_token_details": {"reasoning": True}},
    USAGE | {"output_token_details": {}, "input_token_details": {}},
]


@pytest.mark.parametrize("index", range(5))
def test_any_value_assigned_to_any_field_is_as_stock(index):
    for field in [*type(samples()[index]).model_fields, "undeclared"]:
        for edit in EDITS:
            message = samples()[index]
            setattr(message, field, edit)
            assert_as_stock([message])


@pytest.mark.parametrize(
    "value",
    [
        AIMessageChunk("part", id="1"),
        ChatMessage("hello", role="judge"),
        RemoveMessage("1"),
        HumanMessage.model_construct(content="unchecked", id="1"),
        Send("tools", {"state": {"messages": samples()}}),
        Send("slow", samples(), timeout=5),
        {"messages": Overwrite(samples())},
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_messages_and_wrappers_are_as_stock(value):
    assert_as_stock(value)


@pytest.mark.parametrize(
    "message",
    [
        Signed("hello", signature="me"),
        HumanMessage("outer", additional_kwargs={"inner": HumanMessage("inner")}),
    ],
)
def test_a_message_of_the_users_or_with_an_object_in_it_comes_back_for_either_reader(message):
    tag, data, _ = CODEC.dumps(message)
    assert CODEC.loads(tag, data) == STOCK.loads_typed((tag, data)) == message


@pytest.mark.parametrize("message", samples(), ids=lambda message: message.type)
def test_ordinary_messages_take_the_fast_path(message):
    """Fails when a release of langchain-core changes a class, which turns its path off."""
    assert pack_message(message) is not None
    _, stored = STOCK.dumps_typed(message)
    assert unpackb(stored, ext_hook=lambda _, payload: load_message(payload)) == message


def scribble(value):
    if isinstance(value, (dict, list)):
        for item in list(value.values() if isinstance(value, dict) else value):
            scribble(item)
        value.update(scribble=1) if isinstance(value, dict) else value.append("scribble")


def test_changing_a_loaded_message_changes_no_later_one():
    messages = samples()
    for message in messages:
        message.name = "read by this test alone"
    tag, stored = STOCK.dumps_typed(messages)
    expected = anatomy(STOCK.loads_typed((tag, stored)))
    for _ in range(4):
        loaded = CODEC.loads(tag, stored)
        assert anatomy(loaded) == expected
        for message in loaded:
            scribble(message.__dict__)
            message.model_fields_set.clear()
            message.undeclared = 1


def test_a_message_changed_in_place_is_packed_anew():
    message = HumanMessage("before", id="1")
    CODEC.dumps([message])
    message.additional_kwargs["edited"] = True
    assert CODEC.loads(*CODEC.dumps([message])[:2])[0].additional_kwargs == {"edited": True}


def test_templates_stay_within_their_budget():
    templates = _TemplateCache(max_bytes=100_000)
    for key in range(1000):
        for _ in range(2):
            templates.offer(key, bytes(1000), None, {})
        assert sum(len(kept[0]) for kept in templates.values() if kept) <= 50_000
    assert templates[999] is not None
