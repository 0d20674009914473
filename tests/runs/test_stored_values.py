"""What is stored when a run stops is what the run held."""

from typing import Any, TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from tests.runs.graphs import T, chain


class Basket(TypedDict, total=False):
    items: list
    seen: Any


def add_in_place(state):
    state["items"].append("added")


def review(state):
    return {"seen": [*state["items"], interrupt("Go on?")]}


def line(saver, *nodes):
    builder = StateGraph(Basket).add_sequence(nodes)
    return builder.add_edge(START, nodes[0].__name__).compile(saver)


@pytest.mark.parametrize("durability", ["async", "sync", "exit"])
def test_a_change_in_place_crosses_a_pause(saver, via, durability):
    graph = via(line(saver, add_in_place, review))
    graph.invoke({"items": ["x" * 500]}, T, durability=durability)

    assert graph.invoke(Command(resume="yes"), T)["seen"][1:] == ["added", "yes"]


def test_so_does_one_through_a_sends_argument_or_in_a_subgraph(saver):
    builder = StateGraph(Basket).add_node("sent", lambda items: items.append("sent"))
    builder.add_node("inner", line(None, add_in_place)).add_node(review)
    builder.add_conditional_edges(START, lambda state: Send("sent", state["items"]))
    graph = builder.add_edge("sent", "inner").add_edge("inner", "review").compile(saver)

    held = graph.invoke({"items": []}, T)["items"]

    assert graph.get_state(T).values["items"] == held == ["sent", "added"]


def test_one_by_a_node_that_then_asks_is_not_made_twice(saver):
    def add_and_ask(state):
        add_in_place(state)
        return review(state)

    graph = line(saver, add_and_ask)
    graph.invoke({"items": []}, T)

    assert graph.invoke(Command(resume="yes"), T)["seen"] == ["added", "yes"]


@pytest.mark.parametrize("durability", ["async", "sync"])
def test_a_node_whose_result_could_not_be_stored_may_be_fixed(saver, via, durability):
    with pytest.raises(TypeError):
        broken = chain(saver, score=lambda state: {"value": object()})
        via(broken).invoke({}, T, durability=durability)

    fixed = chain(saver, score=lambda state: {"value": 1.5})

    assert via(fixed).invoke(None, T)["value"] == 1.5
