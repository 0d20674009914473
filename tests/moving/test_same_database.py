"""The one-line change, made on a database in which a stock saver has threads."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from langgraph_validated_saver import (
    StaleCheckpointError,
    StorageError,
    ThreadNotFoundError,
    UsageError,
    ValidatedSaver,
    ValidatedSaverError,
)
from tests.faults import raw
from tests.moving.flows import FLOWS, Log, ask, ask_twice, history, in_a_row, review, says, thread

pytestmark = pytest.mark.filterwarnings("ignore:.*has no fingerprints")
T = thread()


@pytest.fixture
def stock(database):
    kind = PostgresSaver if raw.is_postgres(database) else SqliteSaver
    with kind.from_conn_string(database) as stock:
        stock.setup()
        if kind is SqliteSaver:
            stock.conn.execute("PRAGMA synchronous = OFF")
        yield stock


def paused(stock, question=ask, config=T):
    old = review(stock, question)
    old.invoke({"log": []}, config)
    return old


def our_checkpoints(database):
    return raw.rows(database).get("vs_checkpoints", [])


@pytest.mark.parametrize("flow", [name for name in FLOWS if name != "chat"])
def test_a_stock_thread_reads_and_goes_on_as_it_would_there(flow, database, stock, saver):
    build, begin, _ = FLOWS[flow]
    old, new, twin = build(stock), build(saver), build(InMemorySaver())
    begin(old, T)
    begin(twin, T)
    before = list(stock.list(T))

    assert new.get_state(T, subgraphs=True) == old.get_state(T, subgraphs=True)
    assert history(new, T) == history(old, T)
    assert our_checkpoints(database) == []

    assert new.invoke(Command(resume="yes"), T) == twin.invoke(Command(resume="yes"), T)
    assert len(history(new, T)) == len(history(twin, T))
    assert list(stock.list(T)) == before
    assert saver.verify() == []


def test_new_input_keeps_the_history(stock, saver):
    in_a_row(Log, a=says("a")).compile(stock).invoke({"log": ["one"]}, T)
    graph = in_a_row(Log, a=says("a")).compile(saver)
    assert graph.invoke({"log": ["two"]}, T) == {"log": ["one", "a", "two", "a"]}
    assert asyncio.run(graph.ainvoke({"log": []}, T)) == {"log": ["one", "a", "two", "a", "a"]}


def test_the_savers_own_reads_see_it_and_change_nothing(database, stock, saver):
    paused(stock)
    assert saver.output("t", "draft") == {"log": ["draft"]}
    assert [question.value for question in saver.questions("t")] == ["go on?"]
    assert saver.thread("t").waiting_at == ("ask",)
    assert [entry.kind for entry in saver.timeline("t").entries] == ["input", "ran", "asked"]
    assert not saver.check(review(saver), T).stale
    assert our_checkpoints(database) == []
    with pytest.raises(ThreadNotFoundError):
        saver.thread("other")


@pytest.mark.parametrize("kind", [InMemorySaver, ValidatedSaver])
@pytest.mark.parametrize("ids", [None, ["t", "ahead"]])
def test_an_export_leaves_behind_nothing_that_the_stock_tables_hold(stock, saver, kind, ids):
    paused(stock)
    old, target = paused(stock, config=thread("ahead")), kind()
    saver.import_from(stock, ["ahead"], graph=old)
    old.invoke(Command(resume="yes"), thread("ahead"))

    assert saver.export_to(target, ids).copied == 2
    assert saver.export_to(target, ids).unchanged == 2
    for config in (T, thread("ahead")):
        assert history(review(target), config) == history(old, config)


def test_an_edit_takes_it_over(stock, saver):
    paused(stock)
    graph = review(saver)
    graph.update_state(T, {"log": ["edit"]}, as_node="draft")
    graph.invoke(None, T)
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["draft", "edit", "yes", "sent"]}


def test_it_is_guarded_once_it_is_taken_over(stock, saver):
    paused(stock, ask_twice)
    review(saver, ask_twice).invoke(Command(resume="one"), T)
    changed = in_a_row(Log, draft=says("other"), ask=ask_twice, send=says("sent")).compile(saver)
    with pytest.raises(StaleCheckpointError):
        changed.invoke(Command(resume="two"), T)


@pytest.mark.parametrize("first", ["read", "import", "run that only asks again"])
def test_what_old_workers_have_added_since_comes_along(first, stock, saver):
    old, new = paused(stock, ask_twice), review(saver, ask_twice)
    if first == "import":
        saver.import_from(stock)
    elif first == "read":
        history(new, T)
    else:
        new.invoke(None, T)
    old.invoke(Command(resume="one"), T)

    assert new.get_state(T).interrupts[0].value == "second?"
    assert history(new, T) == history(old, T)
    assert new.invoke(Command(resume="two"), T) == {"log": ["draft", "one", "two", "sent"]}


@pytest.mark.parametrize("old_goes_on", ["before", "after"])
@pytest.mark.parametrize("question", [ask, ask_twice])
def test_a_thread_that_went_on_in_both_places_is_refused(old_goes_on, question, stock, saver):
    old, new = paused(stock, question), review(saver, question)
    new.invoke(Command(resume="ours"), T)
    if old_goes_on == "after":
        new.invoke({"log": []}, T)
    old.invoke(Command(resume="theirs"), T)
    ours = history(new, T)

    with pytest.raises(UsageError, match="has gone on both here and in the stock saver's"):
        new.invoke({"log": []}, T)
    with pytest.raises(UsageError, match="has gone on both"):
        new.update_state(T, {"log": ["edit"]})
    assert history(new, T) == ours
    assert "theirs" not in str(ours)

    stock.delete_thread("t")
    assert "__interrupt__" in new.invoke({"log": []}, T)


@pytest.mark.parametrize("arrives_by", ["run", "import"])
def test_pruning_our_side_is_not_taken_for_news_on_theirs(arrives_by, database, stock, saver):
    paused(stock)
    graph = review(saver)
    if arrives_by == "import":
        saver.import_from(stock)
    graph.invoke(Command(resume="yes"), T)
    saver.prune(["t"])
    if arrives_by == "import":  # As release 0.1 left such a thread.
        with raw.connect(database) as connection:
            connection.execute("DELETE FROM vs_takeovers")
    assert graph.invoke({"log": []}, T)["log"] == ["draft", "yes", "sent", "draft"]


def test_going_back_and_coming_again(stock, saver):
    old, new = paused(stock, ask_twice), review(saver, ask_twice)
    new.invoke(Command(resume="one"), T)
    saver.export_to(stock)
    old.invoke(Command(resume="two"), T)
    assert new.invoke({"log": []}, T)["log"] == ["draft", "one", "two", "sent", "draft"]


def test_two_workers_that_take_it_over_at_once_answer_once(database, stock, saver):
    paused(stock)
    saver.setup()

    def answer(word):
        with ValidatedSaver(database) as worker:
            try:
                return review(worker).invoke(Command(resume=word), T)["log"]
            except ValidatedSaverError:
                return None

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(answer, ["a", "b"]))
    log = review(saver).get_state(T).values["log"]
    assert log in (["draft", "a", "sent"], ["draft", "b", "sent"])
    assert all(result in (log, None) for result in results)


@pytest.mark.parametrize("how", ["before its first run", "delete", "expire", "by its runs"])
def test_deleting_erases_the_stock_rows_too(how, database, stock, saver):
    of_run = {**T, "metadata": {"run_id": "r"}}
    review(stock).invoke({"log": ["card-4111"]}, of_run)
    paused(stock, config=thread("other"))
    if how != "before its first run":
        review(saver).invoke(Command(resume="yes"), of_run)

    if how == "expire":
        assert saver.expire(0).threads == 1
    elif how == "by its runs":
        saver.delete_for_runs(["r"])
    else:
        saver.delete_thread("t")

    assert stock.get_tuple(T) is saver.get_tuple(T) is None
    assert b"card-4111" not in raw.contents(database)
    assert stock.get_tuple(thread("other")) is not None


def test_expiry_spares_a_thread_that_an_old_worker_has_gone_on_with(stock, saver):
    old = paused(stock)
    old.invoke(Command(resume="yes"), T)
    saver.import_from(stock)
    old.invoke({"log": []}, T)
    assert saver.expire(0).threads == 0
    assert review(saver).get_state(T).next == ("ask",)


def test_the_stock_tables_may_be_dropped_while_workers_run(database, stock, saver):
    paused(stock, ask_twice)
    graph = review(saver, ask_twice)
    graph.invoke(Command(resume="one"), T)
    with raw.connect(database) as connection:
        for table in raw.tables(connection):
            if not table.startswith("vs_"):
                connection.execute(f"DROP TABLE {table}")
    assert graph.invoke(Command(resume="two"), T)["log"] == ["draft", "one", "two", "sent"]


def test_an_apps_own_tables_of_the_same_names_are_left_alone(database, saver):
    with raw.connect(database) as connection:
        for table in ("checkpoints", "writes", "checkpoint_writes"):
            connection.execute(f"CREATE TABLE {table} (thread_id TEXT)")
            connection.execute(f"INSERT INTO {table} VALUES ('t')")
    review(saver).invoke({"log": []}, T)
    saver.delete_thread("t")
    assert raw.rows(database)["checkpoints"] == [("t",)]


def test_encrypted_stock_rows_need_their_key(database, stock, saver):
    stock.serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    paused(stock)
    with pytest.raises(StorageError, match="Pass the stock saver's serde="):
        review(saver).invoke({"log": []}, T)
    with ValidatedSaver(database, serde=stock.serde) as keyed:
        assert review(keyed).invoke(Command(resume="yes"), T)["log"] == ["draft", "yes", "sent"]
