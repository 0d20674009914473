"""A repair's work grows in step with its thread. It is counted in calls, and not timed."""

import pytest

from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.runs.value_digest import _Digester
from langgraph_validated_saver.validation import record
from tests.support.releases import CONFIG, App

HEAD = """
class State(MessagesState):
    title: str
    count: int
    answers: Annotated[list, operator.add]
builder = chain(State, ("head", lambda state: {"title": "old"}))
"""
CHAT = """
builder.add_node("talk", lambda state: {"messages": [("ai", str(len(state["messages"])))]})
builder.add_conditional_edges("talk", lambda s: "talk" if len(s["messages"]) < SIZE else END)
builder.add_edge("head", "talk")
"""
QUESTIONS = """
builder.add_node("ask", lambda job: {"answers": [interrupt(job)]})
builder.add_conditional_edges("head", lambda s: [Send("ask", [s["title"], n]) for n in range(SIZE)])
"""
CHAIN = """
builder.add_sequence([(f"n{n}", lambda state, n=n: {"count": n}) for n in range(SIZE)])
builder.add_edge("head", "n0")
"""
# Each shape, with the function whose calls used to grow with the square of its size.
SHAPES = {
    "a chat": (CHAT, _Digester, "_fields"),
    "parallel questions": (QUESTIONS, _Digester, "of"),
    "a chain": (CHAIN, record, "Use"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_four_times_the_size_takes_about_four_times_the_work(tmp_path, mocker, shape):
    source, owner, function = SHAPES[shape]

    def work(size):
        with ValidatedSaver() as saver:
            app = App(tmp_path, saver)
            app.release(f"SIZE = {size}{HEAD}{source}").invoke({"messages": []}, CONFIG)
            graph = app.edit('"old"', '"new"')
            spy = mocker.spy(owner, function)
            saver.plan(graph, CONFIG)
            if shape != "a chain":  # Any run of a chain updates its whole record at each step.
                saver.rerun(graph, CONFIG)
            mocker.stop(spy)
            return spy.call_count

    assert 0 < work(40) <= 5 * work(10)
