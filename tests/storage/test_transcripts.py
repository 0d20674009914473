"""A transcript survives forks, copies and pruning, and what no checkpoint needs is removed."""

from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import START, StateGraph

from tests.faults import raw
from tests.faults.graphs import thread


class Chat(TypedDict):
    messages: Annotated[list, TranscriptChannel]


def echo(state):
    return {"messages": [AIMessage(state["messages"][-1].content.upper())]}


def say(saver, text, config):
    graph = StateGraph(Chat).add_node(echo).add_edge(START, "echo").compile(checkpointer=saver)
    state = graph.invoke({"messages": [HumanMessage(text)]}, config)
    return "".join(message.content for message in state["messages"])


def test_forks_copies_and_pruning(saver, database):
    say(saver, "a", thread())
    after_a = saver.get_tuple(thread()).config
    assert say(saver, "b", thread()) == "aAbB"
    after_b = saver.get_tuple(thread()).config
    assert say(saver, "c", after_a) == "aAcC"
    assert say(saver, "d", after_b) == "aAbBdD"
    assert say(saver, "e", after_a) == "aAeE"

    saver.copy_thread("t", "copy")
    saver.delete_thread("t")
    saver.prune(["copy"])
    entries = [row for row in raw.rows(database)["vs_transcripts"] if row[2]]
    assert len(entries) == 4
    assert say(saver, "f", thread("copy")) == "aAeEfF"
    assert not saver.verify()
