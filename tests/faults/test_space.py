"""A long chat takes about the size of its text, pruning keeps it whole, deleting frees it."""

import random

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from benchmarks.workloads import Chat, Workload, chat, delta_chat, questions, reply
from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.storage.frames import unframe
from tests.faults import raw
from tests.faults.graphs import complete, put, thread, values_of


def play(workload, saver, name="t"):
    graph = workload.builder.compile(checkpointer=saver)
    return [graph.invoke(given, thread(name)) for given in workload.inputs][-1]["messages"]


def test_200_turns_take_about_the_size_of_their_text(database):
    with ValidatedSaver(database) as saver:
        saver.setup()
    empty = raw.size(database)
    with ValidatedSaver(database) as saver:
        text = sum(len(message.content) for message in play(chat(200), saver))
    assert text == 400_000
    # The stock savers take about 300 times the text. Ours holds each message compressed, in the
    # task's writes, in the state and in a link that readers skip by, and has keys and indexes.
    assert raw.size(database) - empty < text * (5 if raw.is_postgres(database) else 4)


def test_the_latest_state_of_a_long_chat_is_read_from_few_rows(saver, database, mocker):
    messages = play(chat(120), saver)
    opened = mocker.patch("langgraph_validated_saver.storage.blobs.unframe", wraps=unframe)
    assert values_of(saver)["messages"] == messages
    assert opened.call_count < 100  # Of 240 that were appended.
    history = [found.checkpoint["channel_values"] for found in saver.list(thread())]
    assert all(messages[: len(v.get("messages", ()))] == v.get("messages", []) for v in history)
    saver.expire(0, keep_last=60)
    assert [found.checkpoint["channel_values"] for found in saver.list(thread())] == history[:60]


def as_subgraph(turns):
    agent = chat(0).builder.compile()
    builder = StateGraph(Chat).add_node("agent", agent).add_edge(START, "agent")
    return Workload(builder, questions(turns))


def as_sends(turns):
    def dispatch(state):
        return [Send("reply", {"number": number, **state}) for number in range(3)]

    builder = StateGraph(Chat).add_node(reply).add_node("plan", lambda state: {})
    builder.add_edge(START, "plan").add_conditional_edges("plan", dispatch)
    return Workload(builder, questions(turns))


@pytest.mark.parametrize("make", [as_subgraph, as_sends])
def test_a_history_that_is_handed_on_at_every_turn_is_not_stored_again(saver, make):
    stored = []
    for turns in (20, 60):
        assert play(make(turns), saver) == play(make(turns), InMemorySaver())
        assert all(found.checkpoint for found in saver.list(thread()))
        stored.append(saver.expire(0).bytes)
    assert stored[1] < 3.5 * stored[0]  # Storing it again would make that 9.


@pytest.mark.parametrize(("make", "turns"), [(chat, 30), (delta_chat, 30), (delta_chat, 205)])
def test_pruning_keeps_the_state_whole(saver, database, make, turns):
    messages = play(make(turns), saver)
    saver.prune(["t"], strategy="keep_latest")
    with ValidatedSaver(database) as reopened:
        graph = make(0).builder.compile(checkpointer=reopened)
        assert graph.get_state(thread()).values["messages"] == messages
        assert len(messages) == 2 * turns
        if make is chat:
            assert len(list(reopened.list(thread()))) == 1
        assert graph.invoke(questions(turns + 1)[-1], thread())["messages"][:-2] == messages
        assert not reopened.verify()


def test_a_deleted_thread_leaves_no_row(saver, database):
    complete(saver, "kept", 3)
    before = {table: len(rows) for table, rows in raw.rows(database).items()}
    complete(saver, "deleted", 3)
    saver.delete_thread("deleted")
    assert {table: len(rows) for table, rows in raw.rows(database).items()} == before


def test_deleting_gives_a_sqlite_files_space_back(sqlite_path):
    noise = random.Random(11).randbytes(3_000_000)
    with ValidatedSaver(sqlite_path) as saver:
        put(saver, "deleted", {"small": noise[:64], "large": noise})
        complete(saver, "kept", 3)
    assert raw.size(sqlite_path) > 3_000_000
    with ValidatedSaver(sqlite_path) as saver:
        saver.delete_thread("deleted")
    assert raw.size(sqlite_path) < 300_000
    assert noise[:64] not in raw.contents(sqlite_path)
