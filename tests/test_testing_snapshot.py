"""Fingerprint snapshots, and the plugin as a project that only installed the package meets it."""

import os
import subprocess
import sys
from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph

from langgraph_validated_saver import UsageError, ValidatedSaver, declare
from langgraph_validated_saver.testing import FingerprintSnapshot

PROJECT = """
from typing import TypedDict
from langgraph.graph import START, StateGraph

PROMPT = "Be brief."

class State(TypedDict):
    text: str

def draft(state):
    reply = PROMPT + state["text"]
    return {"text": reply}

def send(state):
    return {"text": "sent"}

def test_graph(validated_saver, thread_config, fingerprint_snapshot):
    graph = StateGraph(State).add_sequence([draft, send]).add_edge(START, "draft")
    graph = graph.compile(validated_saver)
    assert graph.invoke({"text": ""}, thread_config) == {"text": "sent"}
    fingerprint_snapshot(graph)
"""


@pytest.mark.slow
def test_a_project_records_a_snapshot_and_is_told_of_changes(tmp_path):
    def run_pytest(source, *options):
        (tmp_path / "test_app.py").write_text(source)
        command = [sys.executable, "-B", "-m", "pytest", "-q", "--strict-markers", *options]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    snapshot = tmp_path / "fingerprints/test_app/test_graph.txt"
    assert "Make it with `pytest --update-fingerprints`" in run_pytest(PROJECT).stdout
    assert not snapshot.exists()
    assert run_pytest(PROJECT, "--update-fingerprints").returncode == 0
    recorded = snapshot.read_text()

    harmless = run_pytest(
        "# A comment.\n" + PROJECT.replace("reply", "answer").replace("PROMPT", "RULE")
    )
    meaningful = run_pytest(PROJECT.replace("brief", "kind"))

    assert harmless.returncode == 0, harmless.stdout
    assert meaningful.returncode == 1
    assert "Fingerprints changed: draft." in meaningful.stdout
    assert "PROMPT" in meaningful.stdout
    assert snapshot.read_text() == recorded


class State(TypedDict):
    text: str


def says(word):
    return lambda state: {"text": word}


def chain(words, schema=State, saver=None):
    nodes = [(name, says(word)) for name, word in words.items()]
    return StateGraph(schema).add_sequence(nodes).add_edge(START, nodes[0][0]).compile(saver)


@pytest.fixture
def complaint_about(tmp_path):
    def compare(before, after):
        FingerprintSnapshot(tmp_path, "graph", update=True)(before)
        FingerprintSnapshot(tmp_path, "graph")(before)
        with pytest.raises(AssertionError) as failure:
            FingerprintSnapshot(tmp_path, "graph")(after)
        return str(failure.value).splitlines()[0]

    return compare


def test_an_inserted_node_and_the_edge_to_it_are_named(complaint_about):
    before, after = chain({"a": "1", "c": "3"}), chain({"a": "1", "b": "2", "c": "3"})

    assert complaint_about(before, after) == "Fingerprints changed: a, b."


def test_two_values_that_trade_places_are_a_change(complaint_about):
    def joining(first, second):
        builder = StateGraph(State).add_node("a", lambda state: {"text": first + second})
        return builder.add_edge(START, "a").compile()

    assert complaint_about(joining("x", "y"), joining("y", "x")) == "Fingerprints changed: a."


def test_a_subgraphs_node_is_named_by_path(complaint_about):
    def outer(word):
        builder = StateGraph(State).add_node("outer", chain({"a": "1", "b": word}))
        return builder.add_edge(START, "outer").compile()

    assert complaint_about(outer("2"), outer("two")) == "Fingerprints changed: outer/b."


def test_a_changed_state_key_is_named(complaint_about):
    class Numbered(TypedDict):
        text: int

    before, after = chain({"a": "1"}), chain({"a": "1"}, Numbered)

    assert complaint_about(before, after) == "Fingerprints changed: (state)."


def test_the_savers_declarations_count(complaint_about):
    savers = [ValidatedSaver(nodes={"a": declare(version=version)}) for version in (1, 2)]

    assert complaint_about(*(chain({"a": "1"}, saver=s) for s in savers)).endswith("changed: a.")


def test_an_odd_node_name_stays_on_its_line(complaint_about):
    before, after = chain({"a\nb": "1"}), chain({"a\nb": "2"})

    assert complaint_about(before, after) == "Fingerprints changed: a\\u000ab."


def test_a_file_of_another_algorithm_is_not_taken_for_an_edit(tmp_path):
    (tmp_path / "graph.txt").write_text("# Fingerprints, algorithm 0.\n")

    with pytest.raises(AssertionError, match="version of the fingerprint algorithm"):
        FingerprintSnapshot(tmp_path, "graph")(chain({"a": "1"}))


def test_each_name_gets_its_own_file_in_the_folder(tmp_path):
    snapshot, graph = FingerprintSnapshot(tmp_path / "in", "test", update=True), chain({"a": "1"})
    names = [None, "a/b", "a?b", "../../up", "x" * 500]
    for name in names:
        snapshot(graph, name=name)

    assert [path.parent.name for path in tmp_path.rglob("*.txt")] == ["in"] * len(names)
    with pytest.raises(UsageError, match="name="):
        snapshot(graph)
