"""Awkward values, ids and filters give the same lossless result on both databases."""

import math
import random
import uuid

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from langgraph_validated_saver import ValidatedSaver, progress
from langgraph_validated_saver.errors import StorageError, UsageError
from tests.faults import raw
from tests.faults.graphs import Box, ask, asking, put, thread, values_of

AWKWARD = [
    "a\0b",
    {"\0": "\\u0000"},
    math.nan,
    [math.inf, -math.inf, -0.0],
    "caf\udce9",
    2**63,
    b"",
]
LONG_ID = random.Random(9).randbytes(2000).hex()  # Too random to be compressed into an index.


def test_awkward_state_comes_back_exactly(saver, database):
    for number, value in enumerate(AWKWARD):
        asking(saver).invoke({"value": value}, thread(number))
    with ValidatedSaver(database) as reopened:
        for number, value in enumerate(AWKWARD):
            state = asking(reopened).invoke(Command(resume=[value]), thread(number))
            assert ascii(state) == ascii({"value": value, "answer": [value]})
            assert ascii(reopened.output(number, "ask")) == ascii({"answer": [value]})


def test_awkward_metadata_comes_back_exactly(saver):
    for number, value in enumerate(AWKWARD):
        config = put(saver, number, {}, {"nested": [value]})
        assert ascii(saver.get_tuple(config).metadata["nested"]) == ascii([value])


def test_each_id_has_its_own_history(saver):
    names = [7, 0, uuid.UUID(int=7), LONG_ID, LONG_ID[:-1] + "!", "a", "A", "a ", "a\0", "a\0b"]
    names += ["%", "_", "'; --", "\\", "é", "e\u0301", "🧵", "07"]
    for number, name in enumerate(names):
        asking(saver).invoke({"value": number}, thread(name))
    assert {row.thread_id for row in saver.threads(limit=100)} == set(map(str, names))
    for number, name in enumerate(names):
        listed = {found.config["configurable"]["thread_id"] for found in saver.list(thread(name))}
        assert set(map(str, listed)) == {str(name)}
        state = asking(saver).invoke(Command(resume="yes"), thread(str(name)))
        assert state == {"value": number, "answer": "yes"}
        saver.delete_thread(name)
        assert saver.get_tuple(thread(name)) is None


@pytest.mark.parametrize("configurable", [{"thread_id": None}, {"checkpoint_ns": ""}], ids=str)
def test_a_missing_id_is_a_clear_error(saver, configurable):
    config = {"configurable": configurable}
    with pytest.raises(UsageError, match="thread_id"):
        asking(saver).invoke({"value": 1}, config)
    with pytest.raises(UsageError, match="thread_id"):
        saver.get_tuple(config)
    assert not list(saver.list(None))


def matching(saver, wanted):
    rows = saver.list(None, filter=wanted)
    return sorted(int(row.config["configurable"]["thread_id"]) for row in rows)


def test_a_filter_matches_plain_values_as_python_compares(saver):
    keys = ["a.b", "a", 'say "hi"', "it's", "$[0]", "%s", "?", "\\", "", "ключ"]
    values = ["1", 1, 1.5, 2**62 + 1, 2**62, math.inf, "%", 1.0, ["\0"], False]
    stored = [{key: 1} for key in keys] + [{"a": value} for value in values] + [{"a": 1, "a.b": 1}]
    for number, metadata in enumerate(stored):
        put(saver, number, {}, metadata)
    for wanted in stored:
        assert matching(saver, wanted) == [
            number
            for number, metadata in enumerate(stored)
            if all(metadata.get(key) == value for key, value in wanted.items())
        ], wanted


def test_a_filter_finds_a_path_and_a_part_of_a_nested_value(saver):
    users = [{"id": 1}, {"id": 1, "roles": ["a", "b"]}, {"id": 2, "roles": ["b"]}, "id", {}]
    for number, user in enumerate(users):
        put(saver, number, {}, {"user": user})
    assert matching(saver, {"user.id": 1}) == matching(saver, {"user": {"id": 1}}) == [0, 1]
    assert matching(saver, {"user": {"roles": ["b"]}}) == [1, 2]
    assert matching(saver, {"user.roles": ["b", "a"]}) == [1]
    assert matching(saver, {"user": {"id": 2, "roles": ["a"]}}) == []
    assert matching(saver, {"user": {}}) == [4]


PROMPT = "marker-prompt"


def draft(state):
    progress().save("marker-progress")
    return ask({"value": f"{PROMPT} marker-question"})


def drafting(saver):
    builder = StateGraph(Box).add_sequence(
        [("note", lambda state: {"value": "marker-output"}), draft]
    )
    return builder.add_edge(START, "note").compile(checkpointer=saver)


def encrypted(database, key):
    return ValidatedSaver(database, serde=EncryptedSerializer.from_pycryptodome_aes(key=key * 16))


def test_encryption_leaves_nothing_readable(database):
    config = thread("visible-id", api_key="marker-key", customer="marker-setting")
    with encrypted(database, b"k") as saver:
        drafting(saver).invoke({"value": "marker-input"}, config)
        paused = raw.contents(database)
        assert len(list(saver.list(None, filter={"customer": "marker-setting"}))) == 3
        state = drafting(saver).invoke(Command(resume="marker-answer"), config)
        assert state == {"value": "marker-output", "answer": "marker-answer"}
        for contents in (paused, raw.contents(database)):
            assert b"visible-id" in contents
            assert b"marker" not in contents
        assert not readable_bodies(database)


def readable_bodies(database):
    """Compression hides text from a search too, so try to open each body without the key."""
    bodies = [c for rows in raw.rows(database).values() for row in rows for c in row[1:]]
    framed = [body for body in bodies if type(body) is bytes and len(body) != 16]
    assert framed
    return [body for body in framed if not body[1:].startswith(b"aes\0")]


def test_an_api_key_in_the_config_is_not_stored(saver):
    asking(saver).invoke({"value": 1}, thread(api_key="marker-key", customer="acme"))
    history = list(saver.list(thread()))
    assert {found.metadata["customer"] for found in history} == {"acme"}
    assert "marker-key" not in repr(history)


def test_encrypted_threads_can_be_listed_and_deleted_without_the_key(database):
    with encrypted(database, b"k") as saver:
        drafting(saver).invoke({}, thread())
        assert saver.threads()[0].progress
    with ValidatedSaver(database) as keyless:
        assert [(row.status, row.progress) for row in keyless.threads()] == [("paused", ())]
        assert keyless.expire(0, status="paused").threads == 1


def test_the_wrong_key_or_none_is_a_clear_error(database):
    with encrypted(database, b"k") as saver:
        put(saver, "t", {"value": "private"})
    for saver in (encrypted(database, b"x"), ValidatedSaver(database)):
        with saver, pytest.raises(StorageError, match="key"):
            values_of(saver)


def test_a_value_that_cannot_be_stored_is_refused_by_its_key(saver):
    with pytest.raises(TypeError, match=r"value of 'total' cannot be stored.*64-bit"):
        put(saver, "t", {"total": 3**60})
    assert saver.threads() == []
