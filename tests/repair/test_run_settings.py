"""A repaired run has what a fresh one would: its limits, its metadata and unstored values."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.repair.test_approvals import YES
from tests.support.releases import CONFIG

STEPS = """
from langgraph.managed import RemainingSteps
class State(TypedDict):
    left: RemainingSteps
    seen: Annotated[list, operator.add]
def look(name):
    return lambda state: {"seen": [(name, state["left"])]}
def ask(state):
    interrupt("Go on?")
builder = chain(State, ("a", look("a")), ("b", look("b")), ask, ("c", look("c")), ("d", look("d")))
"""
EDITS = {
    "the first node": ('look("a")', 'look("A")'),
    "a later node": ('look("b")', 'look("B")'),
    "a node after the pause": ('look("d")', 'look("D")'),
    "a new node": ('("d",', '("new", lambda state: None), ("d",'),
}


@pytest.mark.parametrize("edit", EDITS)
def test_remaining_steps_are_those_of_a_fresh_run(app, rerun, edit):
    limited = {**CONFIG, "recursion_limit": 25}

    def to_the_end(graph):
        graph.invoke({"seen": []}, limited)
        return graph.invoke(YES, limited)["seen"]

    to_the_end(app.release(STEPS))
    app.edit(*EDITS[edit])
    if "__interrupt__" in rerun(allow=["c", "d"]):
        app.graph.invoke(YES, limited)
    expected = to_the_end(app.compile(InMemorySaver()))
    assert list(map(tuple, app.state().values["seen"])) == list(map(tuple, expected))


ROWS = """
from langgraph.channels import UntrackedValue
class State(TypedDict):
    rows: Annotated[list, UntrackedValue]
    title: str
    report: str
def load(state):
    return {"rows": [1, 2, 3]}
def name(state):
    ran("name")
    return {"title": "Sales"}
def count(state):
    return {"report": f"{state['title']}: {len(state.get('rows', []))} rows"}
builder = chain(State, load, name, count)
"""


@pytest.mark.parametrize(
    ("edit", "report", "calls"),
    [
        ((" rows", " lines"), "Sales: 3 lines", []),
        (("Sales", "Costs"), "Costs: 3 rows", ["name"]),
        (("2, 3", "2"), "Sales: 2 rows", []),
    ],
)
def test_an_untracked_value_is_made_again(app, rerun, edit, report, calls):
    app.release(ROWS).invoke({}, CONFIG)
    app.edit(*(f'{one}"}}' if one.startswith(" ") else one for one in edit))
    assert (rerun()["report"], app.calls()) == (report, calls)


BATCH = """
import time
from langgraph.config import get_config
class State(TypedDict):
    done: Annotated[list, operator.add]
def work(job):
    ran(1)
    time.sleep(0.005)
    ran(-1)
    return {"done": [("old", get_config()["metadata"].get("tenant"))]}
def review(state):
    interrupt("Fine?")
    interrupt("Sure?")
builder = StateGraph(State).add_sequence([work, review])
builder.add_conditional_edges(START, lambda _: [Send("work", {"n": n}) for n in range(12)])
"""


def test_a_repair_keeps_the_runs_concurrency_and_metadata(app, rerun):
    app.release(BATCH).invoke({}, {**CONFIG, "max_concurrency": 2, "metadata": {"tenant": "acme"}})
    app.graph.invoke(YES, CONFIG)
    app.edit('"old"', '"new"')
    assert {tuple(one) for one in rerun()["done"]} == {("new", "acme")}
    changes = app.calls()
    assert max(sum(changes[:end]) for end in range(len(changes))) <= 2
    assert app.state().metadata["tenant"] == "acme"
    assert [thread.metadata for thread in app.saver.threads()] == [{"tenant": "acme"}]
