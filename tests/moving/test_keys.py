"""An encrypted database holds nothing readable, and a new key loses nothing."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command, interrupt

from langgraph_validated_saver import StaleCheckpointError, StorageError, ValidatedSaver, progress
from langgraph_validated_saver.storage import tables
from tests.faults import raw
from tests.faults.test_values import readable_bodies
from tests.moving.flows import Log, ask, in_a_row, review, says, start, thread

T = thread()


def aes(key):
    return EncryptedSerializer.from_pycryptodome_aes(key=key * 16)


class Subclass(EncryptedSerializer):
    def loads_typed(self, data):
        return super().loads_typed(data)


class Wrapper:
    def __init__(self, inner):
        self.inner = inner

    def dumps_typed(self, value):
        return self.inner.dumps_typed(value)

    def loads_typed(self, data):
        return self.inner.loads_typed(data)


class Reversing(JsonPlusSerializer):
    def dumps_typed(self, obj):
        tag, data = super().dumps_typed(obj)
        return tag, data[::-1]

    def loads_typed(self, data):
        return super().loads_typed((data[0], data[1][::-1]))


SERIALIZERS = {
    "plain": lambda: None,
    "old key": lambda: aes(b"o"),
    "new key": lambda: aes(b"n"),
    "subclass": lambda: Subclass(aes(b"n").cipher),
    "wrapper": lambda: Wrapper(aes(b"n")),
    "own": Reversing,
}


def count(state):
    saved = progress().load()
    progress().save("marker-progress", done=1)
    return {"log": [saved, interrupt("marker-question")]}


def app(saver, prompt="marker-prompt " * 100):
    return in_a_row(Log, draft=says(prompt), ask=ask, count=count).compile(saver)


def fill(saver):
    """Threads with fingerprints, an accept, an answer, progress, metadata and an invalidation."""
    for name in ("t", "invalid"):
        config = thread(name) | {"metadata": {"customer": "marker-customer"}}
        app(saver, "marker-older").invoke({"log": ["marker-input"]}, config)
        saver.accept(app(saver), config, reason="marker-reason")
        app(saver).invoke(Command(resume="marker-answer"), config)
    saver.invalidate("invalid", "draft")
    saver.accept_change(app(saver, "marker-newer"), "draft", reason="marker-change")


def everything(saver):
    kinds = (saver.events, saver.answers, saver.outputs, saver.questions, saver.timeline)
    return saver.accepted_changes(), [read(name) for name in ("t", "invalid") for read in kinds]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("plain", "new key"),
        ("old key", "new key"),
        ("old key", "plain"),
        ("plain", "wrapper"),
        ("old key", "own"),
    ],
)
def test_an_import_under_another_key_keeps_everything(database, old, new):
    source = ValidatedSaver(serde=SERIALIZERS[old]())
    fill(source)
    with ValidatedSaver(database, serde=SERIALIZERS[new]()) as target:
        assert target.import_from(source).copied == 2
        assert target.import_from(source).unchanged == 2

        assert everything(target) == everything(source)
        assert target.verify() == []
        if new in ("new key", "wrapper"):
            assert b"marker" not in raw.contents(database)
        with pytest.raises(StaleCheckpointError, match="invalidated"):
            app(target).invoke(Command(resume="yes"), thread("invalid"))
        with pytest.raises(StaleCheckpointError, match="another prompt"):
            app(target, "another prompt").invoke(Command(resume="yes"), T)
        done = app(target, "marker-newer").invoke(Command(resume="yes"), T)
        assert done["log"][-2:] == ["marker-progress", "yes"]


@pytest.mark.parametrize("kind", ["new key", "subclass", "wrapper"])
def test_any_serializer_that_encrypts_covers_all_that_is_stored(database, kind):
    with ValidatedSaver(database, serde=SERIALIZERS[kind](), record=True) as saver:
        fill(saver)

        assert b"marker" not in raw.contents(database)
        assert not readable_bodies(database)


def plain_source(kind):
    source = kind()
    start(review(source), thread("other"))
    return source


def put_directly(saver):
    saved = plain_source(InMemorySaver).get_tuple(thread("other"))
    saver.put(saved.config, saved.checkpoint, saved.metadata, saved.checkpoint["channel_versions"])


WRITES = {
    "run": lambda saver: start(review(saver), thread("other")),
    "edit": lambda saver: review(saver).update_state(thread("other"), {"log": []}, "draft"),
    "put": put_directly,
    "import": lambda saver: saver.import_from(plain_source(InMemorySaver)),
    "import of ours": lambda saver: saver.import_from(plain_source(ValidatedSaver)),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_saver_without_the_key_writes_nothing(database, write):
    with ValidatedSaver(database) as keyless, ValidatedSaver(database, serde=aes(b"k")) as keyed:
        start(review(keyless), thread("from before the key"))
        start(review(keyed), T)
        before = raw.rows(database)

        with pytest.raises(StorageError, match="is encrypted and the saver has no key"):
            WRITES[write](keyless)
        assert raw.rows(database) == before


def test_deleting_copying_and_rekeying_know_every_table(sqlite_path):
    with ValidatedSaver(sqlite_path) as saver:
        saver.setup()
    described = [*tables.OF_THREADS.values(), tables.CAPTURES, *tables.OF_THE_DATABASE]
    with raw.connect(sqlite_path) as connection:
        others = set(raw.tables(connection)) - {table.name for table in described}
        for table in described:
            found = connection.execute(f"SELECT name FROM pragma_table_info('{table.name}')")
            assert {name for (name,) in found} - {"tk"} == set(table.columns)

    assert others == {"vs_schema", "vs_settings", "vs_thread_rows"}
