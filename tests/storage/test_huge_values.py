"""A huge value is stored in pieces, so that storing it takes little memory."""

import math
import random
import tracemalloc

import pytest
from langgraph.graph import START, StateGraph

from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.storage import delta
from tests.faults import raw
from tests.faults.graphs import Box, thread


def storing(saver, value):
    builder = StateGraph(Box).add_node("make", lambda state: {"value": value})
    return builder.add_edge(START, "make").compile(saver)


@pytest.mark.parametrize("size", [4095, 4096, 4097, 3 * 4096, 100_000])
def test_the_pieces_give_the_value_again_also_after_pruning(database, monkeypatch, size):
    monkeypatch.setattr(delta, "PIECE_BYTES", 4096)
    value = random.Random(size).randbytes(size)
    with ValidatedSaver(database) as saver:
        storing(saver, value).invoke({}, thread())
        assert len(raw.rows(database)["vs_blobs"]) == math.ceil(size / 4096)
        graph = storing(saver, value + b"more")
        assert graph.get_state(thread()).values == {"value": value}
        graph.invoke({}, thread())
        saver.prune(["t"])
    with ValidatedSaver(database) as saver:
        assert storing(saver, None).get_state(thread()).values == {"value": value + b"more"}
        assert not saver.verify()


def test_storing_makes_no_copy_of_the_whole(database, monkeypatch):
    monkeypatch.setattr(delta, "PIECE_BYTES", 2**20)
    value = random.Random(1).randbytes(40 * 2**20)
    with ValidatedSaver(database) as saver:
        graph = storing(saver, value)
        saver.fingerprint(graph)
        tracemalloc.start()
        try:
            graph.invoke({}, thread())
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < len(value) / 2
