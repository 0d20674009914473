"""Copies can be stopped and repeated, and lose nothing on either side."""

import asyncio
import enum
import gc
import sqlite3
import sys
import uuid
from contextlib import closing
from datetime import UTC, datetime

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from langgraph_validated_saver import (
    StaleCheckpointError,
    StaleCheckpointWarning,
    StorageError,
    ThreadNotFoundError,
    Transfer,
    UsageError,
    ValidatedSaver,
    progress,
)
from tests.moving import flows
from tests.moving.flows import Order, history, review, start, stock_saver, thread, wrapped

pytestmark = pytest.mark.filterwarnings("ignore::langgraph_validated_saver.StaleCheckpointWarning")
YES = Command(resume="yes")


def with_threads(saver, names="abc"):
    for name in names:
        start(review(saver), thread(name))
    return saver


@pytest.fixture(params=["import", "export", "ours"])
def pair(request):
    """A source, a target, and the call that copies."""
    source = InMemorySaver() if request.param == "import" else ValidatedSaver()
    target = InMemorySaver() if request.param == "export" else ValidatedSaver()
    if request.param == "export":
        return source, target, lambda *args, **options: source.export_to(target, *args, **options)
    return source, target, lambda *args, **options: target.import_from(source, *args, **options)


def test_a_thread_that_moved_on_in_the_target_is_left_alone(pair):
    source, target, copy = pair
    with_threads(source)
    copy()
    review(target).invoke(YES, thread("a"))
    review(source).invoke(YES, thread("b"))
    before = history(review(target), thread("a"))

    result = copy()

    assert (result.copied, result.unchanged, list(result.skipped)) == (1, 1, ["a"])
    assert history(review(target), thread("a")) == before
    assert review(target).get_state(thread("b")).values["log"][-1] == "sent"


def test_an_answer_given_in_the_target_is_not_replaced_by_the_sources(pair):
    source, target, copy = pair
    here, there = review(source, flows.ask_twice), review(target, flows.ask_twice)
    start(here, thread())
    copy()
    there.invoke(Command(resume="no"), thread())
    here.invoke(YES, thread())
    here.invoke(YES, thread())

    assert list(copy().skipped) == ["t"]
    assert there.invoke(YES, thread())["log"] == ["in", "draft", "no", "yes", "sent"]


def test_an_answer_given_in_the_source_is_caught_up_with(pair):
    source, target, copy = pair
    start(review(source, flows.ask_twice), thread())
    copy()
    review(source, flows.ask_twice).invoke(Command(resume="one"), thread())

    assert copy() == Transfer(copied=1)
    assert review(target, flows.ask_twice).invoke(YES, thread())["log"][2:4] == ["one", "yes"]


@pytest.mark.parametrize("older", [0, 1])
def test_another_thread_under_the_same_id_is_left_alone(pair, older):
    for saver in (pair[older], pair[1 - older]):
        with_threads(saver, "a")
    before = history(review(pair[1]), thread("a"))

    assert list(pair[2]().skipped) == ["a"]
    assert history(review(pair[1]), thread("a")) == before


def test_only_the_named_threads_and_none_if_one_is_unknown(pair):
    source, target, copy = pair
    with_threads(source, ["a", "b", "long"])
    with pytest.raises(ThreadNotFoundError, match="nope"):
        copy(["a", "nope"])
    assert list(target.list(None)) == []
    assert (copy([]), copy("long"), copy(iter("aa"))) == (Transfer(), Transfer(1), Transfer(1))
    assert target.get_tuple(thread("b")) is None


def test_a_copy_that_was_stopped_goes_on(pair):
    source, _, copy = pair
    with_threads(source)

    def stop(count):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        copy(on_progress=stop)
    counts = []
    assert copy(on_progress=counts.append) == Transfer(copied=2, unchanged=1)
    assert sum(counts) == 3


class Dying(InMemorySaver):
    """Takes so many writes. Afterwards it is as if the process were dead: nothing is cleaned up."""

    lives = 0

    def put(self, *arguments):
        self.spend()
        return super().put(*arguments)

    def put_writes(self, *arguments):
        self.spend()
        return super().put_writes(*arguments)

    def delete_thread(self, thread_id):
        raise OSError("gone")

    def spend(self):
        self.lives -= 1
        if self.lives < 0:
            raise OSError("gone")


@pytest.mark.parametrize("build", [flows.nested, flows.deltas])
def test_an_export_cut_at_any_write_is_completed_by_the_next(build):
    saver = ValidatedSaver()
    start(build(saver), thread())
    counting = Dying()
    counting.lives = 1000
    saver.export_to(counting)
    for lives in range(1000 - counting.lives):
        target = Dying()
        target.lives = lives
        with pytest.raises(StorageError, match="gone"):
            saver.export_to(target)
        target.lives = 1000
        assert saver.export_to(target) == Transfer(copied=1)
        assert history(build(target), thread()) == history(build(saver), thread())


def test_a_thread_that_the_target_refuses_leaves_no_half_and_stops_no_other(request):
    saver = with_threads(ValidatedSaver(), "az")
    start(review(saver), thread("m"))
    review(saver).update_state(thread("m"), {"log": ["x"]})
    review(saver).invoke(None, {**thread("m"), "metadata": {"score": float("nan")}})
    review(saver).invoke(YES, {**thread("m"), "metadata": {"score": float("nan")}})
    with stock_saver("postgres", request) as stock:
        with pytest.raises(StorageError, match=r'(?s)1 of 3 threads.*2 copied.*"m"'):
            saver.export_to(stock)
        assert {one.config["configurable"]["thread_id"] for one in stock.list(None)} == {"a", "z"}


def test_an_import_that_fails_midway_leaves_nothing_of_the_thread(saver, monkeypatch):
    source = InMemorySaver()
    flows.long_chat(flows.chat(source), thread())
    last = sorted(source.storage["t"][""])[5]
    get = InMemorySaver.get_tuple
    monkeypatch.setattr(
        InMemorySaver,
        "get_tuple",
        lambda self, config: None if last in str(config) else get(self, config),
    )
    with pytest.raises(StorageError, match="deleted while"):
        saver.import_from(source)
    assert saver.threads() == []


def test_a_thread_with_a_run_under_way_is_skipped():
    saver, stock, results = ValidatedSaver(), with_threads(InMemorySaver(), "t"), []

    def copying(state):
        results.append(saver.import_from(stock))
        results.append(saver.export_to(InMemorySaver()))
        results.append(saver.export_to(ValidatedSaver()))

    start(review(saver, copying), thread())
    assert [result.skipped for result in results] == [{"t": "a run is under way"}] * 3


class Size(enum.Enum):
    BIG = "big"


@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])
def test_objects_survive_a_copy_where_their_class_is_missing(kind, request, monkeypatch):
    held = [Order("tea"), {Size.BIG}, {1: uuid.UUID(int=1), (1, 2): datetime.now(UTC)}]
    first, second = ValidatedSaver(), ValidatedSaver()
    review(first).invoke({"log": held}, thread())
    expected = review(first).get_state(thread()).values
    with stock_saver(kind, request) as stock:
        with monkeypatch.context() as patch:
            patch.delattr(flows, "Order")
            patch.delattr(sys.modules[__name__], "Size")
            first.export_to(stock)
            second.import_from(stock)
        assert review(stock).get_state(thread()).values == expected
    assert review(second).get_state(thread()).values == expected
    assert expected["log"][:2] == held[:2]


def test_a_target_that_needs_real_objects_gets_them_or_nothing(monkeypatch):
    saver, inner = ValidatedSaver(), InMemorySaver()
    review(saver).invoke({"log": [Order("tea")]}, thread())
    with monkeypatch.context() as patch:
        patch.delattr(flows, "Order")
        with pytest.raises(StorageError, match="Order cannot be rebuilt"):
            saver.export_to(wrapped(inner, ""))
    saver.export_to(wrapped(inner, ""))
    assert review(inner).get_state(thread()).values["log"][0] == Order("tea")


@pytest.mark.parametrize("prefix", ["", "a"])
@pytest.mark.parametrize("awaited", [False, True])
def test_savers_that_are_only_sync_or_only_async(prefix, awaited):
    saver, back = ValidatedSaver(), InMemorySaver()
    source, target = wrapped(with_threads(InMemorySaver()), prefix), wrapped(back, prefix)
    if awaited:
        results = asyncio.run(saver.aimport_from(source)), asyncio.run(saver.aexport_to(target))
    else:
        results = saver.import_from(source), saver.export_to(target)
    assert results == (Transfer(copied=3),) * 2
    assert review(back).invoke(YES, thread("b"))["log"] == ["in", "draft", "yes", "sent"]


async def test_the_stock_async_savers(database):
    kind = AsyncPostgresSaver if "://" in database else AsyncSqliteSaver
    # Both live in the one database.
    async with kind.from_conn_string(database) as stock, ValidatedSaver(database) as saver:
        await stock.setup()
        await review(stock).ainvoke({"log": []}, thread())
        with pytest.raises(UsageError, match="aimport_from"):
            saver.import_from(stock)
        assert await saver.aimport_from(stock) == Transfer(copied=1)
        await review(saver).ainvoke(YES, thread())
        assert await saver.aexport_to(stock) == Transfer(copied=1)
        assert (await review(stock).aget_state(thread())).values["log"][-1] == "sent"
        assert await asyncio.to_thread(saver.import_from, stock) == Transfer(unchanged=1)


async def test_cancelling_finishes_the_thread_in_hand_and_begins_no_other():
    source, saver = with_threads(InMemorySaver()), ValidatedSaver()
    listing = source.alist

    async def alist(config, **options):
        if config:
            task.cancel()
            await asyncio.sleep(0)
        async for one in listing(config, **options):
            yield one

    source.alist = alist
    task = asyncio.create_task(saver.aimport_from(source))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [one.thread_id for one in saver.threads()] == ["a"]


def test_an_imported_thread_warns_once_and_is_checked_from_then_on():
    stock, saver = InMemorySaver(), ValidatedSaver()
    start(review(stock, flows.ask_twice), thread())
    saver.import_from(stock)
    with pytest.warns(StaleCheckpointWarning):
        review(saver, flows.ask_twice).invoke(YES, thread())
    with pytest.raises(StaleCheckpointError):
        review(saver, flows.ask).invoke(YES, thread())


def test_status_and_age_are_the_sources():
    def fail(state):
        raise RuntimeError("down")

    stock, saver = InMemorySaver(), ValidatedSaver()
    flows.fail_once(review(stock, fail), thread(7))
    saver.import_from(stock)
    (listed,) = saver.threads()
    assert (listed.thread_id, listed.status, listed.waiting_at) == ("7", "failed", ("ask",))
    stamp = datetime.fromisoformat(stock.get(thread("7"))["ts"])
    assert saver.outputs("7")[0].created_at < stamp
    assert abs((listed.updated_at - stamp).total_seconds()) < 0.001


def counting(state):
    progress().save({"at": progress().load({"at": 0})["at"] + 1}, done=1, total=3)
    return flows.ask(state)


def test_ours_to_ours_keeps_everything(sqlite_path, postgres_url):
    with ValidatedSaver(sqlite_path) as old, ValidatedSaver(postgres_url) as new:
        for name in "ab":
            start(review(old, counting), thread(name))
        old.invalidate("b", "draft")

        assert new.import_from(old) == Transfer(copied=2)
        assert new.import_from(old) == new.export_to(old) == Transfer(unchanged=2)

        assert new.threads() == old.threads()
        assert new.threads()[0].progress[0].total == 3
        assert new.outputs("a") == old.outputs("a")
        assert new.events("b") == old.events("b") != []
        assert new.check(review(new, counting), thread("b")).stale
        assert new.check(review(new, flows.ask), thread("a")).stale
        assert review(new, counting).invoke(YES, thread("a"))["log"][-1] == "sent"
        assert new.verify() == []


def test_an_invalidation_in_the_target_is_not_undone():
    old, new = with_threads(ValidatedSaver(), "a"), ValidatedSaver()
    new.import_from(old)
    new.invalidate("a")
    assert list(new.import_from(old).skipped) == ["a"]


def key(letter):
    return letter and EncryptedSerializer.from_pycryptodome_aes(key=letter.encode() * 16)


@pytest.mark.parametrize("source_kind", [InMemorySaver, ValidatedSaver])
@pytest.mark.parametrize("keys", [(None, "a"), ("a", None), ("a", "b"), ("a", "a")])
def test_the_copy_is_under_the_targets_key(source_kind, keys, tmp_path):
    source = source_kind(serde=key(keys[0]))
    review(source).invoke({"log": ["top-secret"]}, thread())
    with ValidatedSaver(tmp_path / "new.db", serde=key(keys[1])) as saver:
        assert saver.import_from(source) == Transfer(copied=1)
        assert saver.output("t", "draft") == {"log": ["draft"]}
        assert review(saver).invoke(YES, thread())["log"][0] == "top-secret"
    assert (b"top-secret" in (tmp_path / "new.db").read_bytes()) == (keys[1] is None)


class Reversing(JsonPlusSerializer):
    def dumps_typed(self, obj):
        tag, data = super().dumps_typed(obj)
        return tag, data[::-1]

    def loads_typed(self, data):
        return super().loads_typed((data[0], data[1][::-1]))


def test_serializers_of_ones_own():
    first, second, third = InMemorySaver(serde=Reversing()), ValidatedSaver(), InMemorySaver()
    odd = ValidatedSaver(serde=Reversing())
    review(first).invoke({"log": [Order("tea")]}, thread())
    second.import_from(first)
    second.export_to(odd)
    odd.export_to(third)
    assert review(third).invoke(YES, thread())["log"] == [Order("tea"), "draft", "yes", "sent"]


@pytest.mark.parametrize("target", [InMemorySaver, ValidatedSaver])
def test_damage_is_not_passed_on(target, sqlite_path):
    with with_threads(ValidatedSaver(sqlite_path), "a") as saver:
        with closing(sqlite3.connect(sqlite_path)) as raw, raw:
            raw.execute("UPDATE vs_checkpoints SET body = zeroblob(40) WHERE parent IS NULL")
        with pytest.raises(StorageError, match="damaged"):
            saver.export_to(there := target())
    assert list(there.list(None)) == []


def test_wrong_arguments(sqlite_path):
    saver = ValidatedSaver(sqlite_path)
    with pytest.raises(UsageError, match="cannot be a str"):
        saver.import_from("old.db")
    with pytest.raises(UsageError, match="one database"):
        saver.export_to(ValidatedSaver(sqlite_path))
    unlisted = InMemorySaver()
    unlisted.list = lambda config: config["configurable"]
    with pytest.raises(StorageError, match="pass thread_ids"):
        saver.import_from(unlisted)


def test_a_source_that_closes_when_collected_stays_open():
    class Closing(InMemorySaver):
        def __del__(self):
            self.storage.clear()

    source = with_threads(Closing())
    assert ValidatedSaver().import_from(source) == Transfer(copied=3)
    gc.collect()
    assert len(source.storage) == 3


def test_writes_that_a_live_source_stored_late_come_with_the_next_copy():
    stock, saver = InMemorySaver(), ValidatedSaver()
    start(flows.deltas(stock), thread())
    place = sorted(stock.writes)[-2]
    late = stock.writes.pop(place)
    saver.import_from(stock)
    stock.writes[place] = late

    assert saver.import_from(stock) == Transfer(copied=1)
    assert history(flows.deltas(saver), thread()) == history(flows.deltas(stock), thread())
