"""Flipped bits in stored values, checkpoints and writes never come back as a wrong value."""

import asyncio
import random
from contextlib import contextmanager

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from benchmarks.workloads import chat, delta_chat
from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.errors import CorruptCheckpointError
from tests.faults import raw
from tests.faults.graphs import Box, asking, complete, ledger, thread
from tests.support.releases import CONFIG, App

FLIPS = 1000
CELLS = [
    ("vs_blobs", "body"),
    ("vs_checkpoints", "body"),
    ("vs_checkpoints", "record"),
    ("vs_writes", "body"),
]


@contextmanager
def flipped(connection, mark, cell, key, stored, bit):
    """One bit of one cell is wrong for the length of the block."""
    update = f"UPDATE {cell[0]} SET {cell[1]} = {mark} WHERE tk = {mark} AND seq = {mark}"
    damaged = bytearray(stored)
    damaged[bit // 8] ^= 1 << bit % 8
    assert connection.execute(update, (bytes(damaged), *key)).rowcount == 1
    yield
    connection.execute(update, (stored, *key))


def cells_of(connection, table, column):
    query = f"SELECT tk, seq, {column} FROM {table} WHERE {column} IS NOT NULL ORDER BY tk, seq"
    return [((tk, seq), stored) for tk, seq, stored in connection.execute(query).fetchall()]


def mark_of(database):
    return "%s" if raw.is_postgres(database) else "?"


def fill(saver):
    """Four threads, with whole values, deltas, parallel writes and a question."""
    for name, workload in {"chat": chat(4), "delta": delta_chat(3)}.items():
        graph = workload.builder.compile(checkpointer=saver)
        for given in workload.inputs:
            graph.invoke(given, thread(name))
    complete(saver, "ledger", 3)
    asking(saver).invoke({"value": "why? " * 200}, thread("paused"))
    return ["chat", "delta", "ledger", "paused"]


def reads_of(saver, name):
    def delta_history():
        return saver.get_delta_channel_history(config=thread(name), channels=["messages"])

    return [
        lambda: saver.get_tuple(thread(name)),
        lambda: list(saver.list(thread(name))),
        lambda: [(output.node, output.value) for output in saver.outputs(name)],
        delta_history,
    ]


@pytest.mark.slow
def test_1000_flipped_bits_give_no_wrong_value(saver, database):
    names = fill(saver)
    truth = {name: [read() for read in reads_of(saver, name)] for name in names}
    chance, noticed = random.Random(16), 0
    with raw.connect(database) as connection, ValidatedSaver(database) as cold:
        owners = dict(connection.execute("SELECT tk, thread_id FROM vs_thread_rows").fetchall())
        cells = {cell: cells_of(connection, *cell) for cell in CELLS}
        for flip in range(FLIPS):
            cell = CELLS[flip % len(CELLS)]
            key, stored = chance.choice(cells[cell])
            name, bit = owners[key[0]], chance.randrange(8 * len(stored))
            with flipped(connection, mark_of(database), cell, key, stored, bit):
                errors = []
                for read, expected in zip(reads_of(cold, name), truth[name], strict=True):
                    try:
                        assert read() == expected
                    except CorruptCheckpointError as error:
                        errors.append(error.thread_id)
                assert set(errors) <= {name}
                noticed += bool(errors)
                if flip % 25 == 0:
                    assert {damage.thread_id for damage in saver.verify()} == {name}
    assert noticed == FLIPS  # The whole history is read, so each flip is in some read's way.
    assert not saver.verify()


@pytest.mark.parametrize("is_async", [False, True])
def test_the_error_names_the_last_good_checkpoint_to_go_on_from(saver, database, is_async):
    expected = complete(saver, "t", 3)
    good = list(saver.list(thread()))[1].checkpoint["id"]
    with raw.connect(database) as connection, ValidatedSaver(database) as cold:
        key, stored = cells_of(connection, "vs_checkpoints", "body")[-1]
        with flipped(connection, mark_of(database), ("vs_checkpoints", "body"), key, stored, 99):
            with pytest.raises(CorruptCheckpointError, match=f"(?s)['\"]t['\"].*{good}") as caught:
                ledger(cold).invoke(None, thread())
            assert (caught.value.thread_id, caught.value.last_good) == ("t", good)
            graph, config = ledger(cold), thread(checkpoint_id=good)
            ended = (
                asyncio.run(graph.ainvoke(None, config)) if is_async else graph.invoke(None, config)
            )
            assert ended == expected
            assert ledger(cold).get_state(thread()).values == expected
            cold.delete_thread("t")
            assert not cold.verify()


def test_a_damaged_fingerprint_is_not_taken_for_an_edit(saver, database):
    asking(saver).invoke({"value": "why?"}, thread())
    with raw.connect(database) as connection, ValidatedSaver(database) as cold:
        connection.execute("UPDATE vs_prints SET body = substr(body, 2)")
        assert cold.verify()
        with pytest.raises(CorruptCheckpointError):
            edited = StateGraph(Box).add_node("ask", lambda state: {}).add_edge(START, "ask")
            edited.compile(checkpointer=cold).invoke(Command(resume="yes"), thread())


@pytest.mark.parametrize(
    "change",
    [
        "vs_checkpoints SET tags = tags + 1",
        "vs_checkpoints SET parent = NULL",
        "vs_checkpoints SET origin = 'edit'",
        "vs_writes SET node = 'other'",
        "vs_writes SET kind = 4",
        "vs_blobs SET base = NULL",
        "vs_blobs SET seq = seq + 1000",
        "vs_thread_rows SET head = 'z'",
    ],
)
def test_a_damaged_key_column_is_noticed_too(saver, database, change):
    complete(saver, "t", 3)
    with raw.connect(database) as connection:
        connection.execute(f"UPDATE {change}")
    with pytest.raises(CorruptCheckpointError):
        saver.get_tuple(thread())
        list(saver.list(thread()))
    assert {damage.thread_id for damage in saver.verify()} == {"t"}


def test_damaged_fingerprints_can_be_accepted_and_are_mended_by_their_next_use(database, tmp_path):
    source = """
        class State(TypedDict):
            n: int
        builder = chain(State, ("set", lambda s: {"n": 1}), ("ask", lambda s: {"n": interrupt(0)}))
    """
    with ValidatedSaver(database) as first:
        App(tmp_path, first).release(source).invoke({"n": 0}, CONFIG)
    with raw.connect(database) as connection:
        connection.execute("UPDATE vs_prints SET body = substr(body, 2)")

    with ValidatedSaver(database) as saver:
        app = App(tmp_path, saver)
        graph = app.release(source.replace('"n": 1', '"n": 2'))
        with pytest.raises(CorruptCheckpointError, match="accept"):
            graph.invoke(Command(resume=5), CONFIG)
        saver.accept(graph, CONFIG, reason="The old fingerprints are lost.")
        assert graph.invoke(Command(resume=5), CONFIG) == {"n": 5}

        assert saver.verify() != []
        app.release(source).invoke({"n": 0}, thread("later"))
        assert saver.verify() == []


@pytest.mark.parametrize("cell", ["vs_thread_rows SET metadata", "vs_accepted_changes SET body"])
def test_verify_reads_labels_and_accepted_changes_too(saver, database, cell):
    graph = asking(saver)
    graph.invoke({"value": 1}, thread() | {"metadata": {"team": "billing"}})
    edited = StateGraph(Box).add_node("ask", lambda state: {}).add_edge(START, "ask")
    saver.accept_change(edited.compile(saver), "ask", reason="the same")
    assert saver.verify() == []
    with raw.connect(database) as connection:
        mark = "%s" if raw.is_postgres(database) else "?"
        connection.execute(f"UPDATE {cell} = {mark}", (b"not a frame",))
    [damage] = saver.verify()
    assert "checksum" in damage.problem
