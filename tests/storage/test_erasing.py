"""What is deleted is gone, and credentials that LangGraph would store unasked are masked."""

import sqlite3
import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from langgraph_validated_saver import ValidatedSaver
from tests.faults import raw
from tests.runs.graphs import State, T, ask, chain, echo, says, thread

PRIVATE = "card-4111"


def test_a_thread_that_is_deleted_during_a_long_read_leaves_the_log(sqlite_path):
    with ValidatedSaver(sqlite_path) as saver:
        chain(saver, echo=echo).invoke({"value": PRIVATE}, T)
        reader = sqlite3.connect(sqlite_path, isolation_level=None, check_same_thread=False)
        reader.executescript("BEGIN; SELECT count(*) FROM vs_outputs;")
        report = threading.Timer(0.5, reader.close)
        report.start()
        saver.delete_thread("t")
        report.join()

        assert PRIVATE.encode() not in raw.files(sqlite_path)


@pytest.mark.parametrize("pruned", [False, True])
def test_a_deleted_run_leaves_no_output_answer_or_correction(database, pruned):
    def of_run(run_id):
        return T | {"metadata": {"run_id": run_id}}

    def intake(state):
        return {"value": state["value"]}

    def answered(state):
        return {"value": ask(state)["log"]}

    with ValidatedSaver(database, queryable=True) as saver:
        builder = StateGraph(State).add_sequence([intake, answered]).add_node("chat", says("hi"))
        builder.add_conditional_edges(START, lambda s: "intake" if s["value"] else "chat")
        graph = builder.compile(saver)
        graph.invoke({"value": PRIVATE}, of_run("one"))
        graph.invoke(Command(resume=PRIVATE), of_run("one"))
        graph.update_state(of_run("one"), {"value": "corrected"}, as_node="answered")
        graph.invoke({"value": None}, of_run("two"))
        if pruned:
            saver.prune(["t"])
        assert saver.output("t", "intake") == {"value": PRIVATE}

        saver.delete_for_runs(["one"])

        assert [output.node for output in saver.outputs("t")] == ["chat"]
        assert saver.output("t", "answered", default=None) is None
        assert saver.answers("t") == []
        assert graph.get_state(T).values == {"value": None, "log": ["hi"]}
        assert saver.verify() == []
        assert PRIVATE not in repr(raw.rows(database))


def leaking(saver):
    def fetch(state):
        raise OSError("401 for https://api.example.com/v1?units=si&api_key=hunter2hunter2")

    settings = {"dsn": "postgresql://app:hunter2@db/shop", "api_key": "hunter2", "tenant": "acme"}
    config = {"configurable": {"thread_id": "t", **settings}}
    config["metadata"] = {"hooks": ["https://bot:hunter2@example.com/hook"]}
    with pytest.raises(OSError, match="hunter2"):
        chain(saver, fetch=fetch).invoke({}, config)
    return saver


@pytest.mark.parametrize("imported", [False, True])
def test_credentials_in_the_config_and_in_errors_are_masked(saver, imported):
    if imported:
        saver.import_from(leaking(InMemorySaver()))
    else:
        leaking(saver)

    stored = repr([list(saver.list(T)), saver.thread("t"), saver.timeline("t")])
    assert "hunter2" not in stored
    assert saver.get_tuple(T).metadata["tenant"] == "acme"
    assert "units=si" in saver.thread("t").error


def test_metadata_holds_integers_of_any_size(saver):
    metadata = {"trace_id": 0x4BF92F3577B34DA6A3CE929D0E0E4736, "spans": [-(2**70)]}
    graph = chain(saver, ask=ask)
    graph.invoke({}, thread() | {"metadata": metadata})
    graph.invoke(Command(resume="yes"), thread() | {"metadata": metadata})
    copy = ValidatedSaver()
    copy.import_from(saver)

    for one in (saver, copy):
        assert one.get_tuple(T).metadata["trace_id"] == metadata["trace_id"]
        assert len(list(one.list(T, filter={"trace_id": metadata["trace_id"]}))) == 3
        assert [info.metadata for info in one.threads(metadata=metadata)] == [metadata]
        assert one.answers("t")[0].metadata["trace_id"] == metadata["trace_id"]
