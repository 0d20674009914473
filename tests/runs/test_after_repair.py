"""Outputs and progress, once a thread has been repaired or accepted."""

import pytest

from langgraph_validated_saver import ValidatedSaver, progress
from tests.runs.graphs import T, ask, chain, says, sql

nested_or_not = pytest.mark.parametrize("nested", [False, True], ids=["node", "subgraph"])


@nested_or_not
def test_a_node_that_read_a_redone_output_is_redone_too(database, via, nested):
    def build(word):
        def read(state):
            return {"value": saver.output("t", "draft/inner" if nested else "draft")["log"][0]}

        draft = chain(None, inner=says(word)) if nested else says(word)
        return chain(saver, a=says("a"), draft=draft, read=read, ask=ask)

    with ValidatedSaver(database, queryable=["read"]) as saver:
        build("old").invoke({}, T)
        nodes = [output.node for output in saver.outputs("t")]

        via(saver).rerun(build("new"), T)

        assert saver.output("t", "read") == {"value": "new"}
        assert [output.node for output in saver.outputs("t")] == nodes
    assert sql(database, "SELECT value ->> 'value' FROM vs_outputs") == [("new",)]


def half_done(saver, nested, source="a", label="v1", name="work"):
    """Its last node saves something made from the state, and fails unless it finds a save."""

    def work(state):
        if (saved := progress().load()) is None:
            progress().save([label, state["value"]], done=1)
            raise RuntimeError("out of paper")
        return {"log": saved}

    node = chain(None, inner=work) if nested else work
    return chain(saver, fetch=lambda state: {"value": source.lower()}, **{name: node})


def finish(graph):
    graph.batch([None], T, return_exceptions=True)
    return graph.invoke(None, T)["log"]


@nested_or_not
@pytest.mark.parametrize(
    ("edit", "kept", "result"),
    [
        ({"source": "A"}, True, ["v1", "a"]),
        ({"source": "b"}, False, ["v1", "b"]),
        ({"label": "v2"}, False, ["v2", "a"]),
    ],
    ids=["same input", "other input", "other code"],
)
def test_a_repair_keeps_only_progress_that_still_holds(saver, nested, edit, kept, result):
    half_done(saver, nested).batch([{}], T, return_exceptions=True)
    edited = half_done(saver, nested, **edit)

    saver.rerun(edited, T)

    assert bool(saver.threads()[0].progress) == kept
    assert finish(edited) == result


@nested_or_not
def test_progress_follows_a_renamed_node(saver, nested):
    half_done(saver, nested).batch([{}], T, return_exceptions=True)
    renamed = half_done(saver, nested, label="v2", name="toil")

    saver.accept(renamed, T, reason="Renamed.", renames={"work": "toil"})

    (row,) = saver.threads(waiting_at="toil")
    assert [task.node for task in row.progress] == ["toil/inner" if nested else "toil"]
    assert renamed.invoke(None, T)["log"] == ["v1", "a"]
