"""A thread that is paused under one saver looks the same under the other, and goes on there."""

from typing import Annotated, TypedDict

import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from langgraph_validated_saver import Transfer, ValidatedSaver
from tests.moving import flows
from tests.moving.flows import FLOWS, history, stock_saver, thread

pytestmark = pytest.mark.filterwarnings("ignore::langgraph_validated_saver.StaleCheckpointWarning")
YES = Command(resume="yes")


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def stock(request):
    with stock_saver(request.param, request) as saver:
        yield saver


def unmoved(flow):
    build, begin, _ = FLOWS[flow]
    graph = build(InMemorySaver())
    begin(graph, thread())
    return graph.invoke(YES, thread())


def settled(result):
    return {key: value for key, value in result.items() if key != "__interrupt__"}


@pytest.mark.parametrize("flow", FLOWS)
def test_import(flow, stock):
    build, begin, waiting = FLOWS[flow]
    saver = ValidatedSaver()
    begin(build(stock), thread())
    before = list(stock.list(None))

    assert saver.import_from(stock) == Transfer(copied=1)
    assert saver.import_from(stock) == Transfer(unchanged=1)

    assert list(stock.list(None)) == before
    assert history(build(saver), thread()) == history(build(stock), thread())
    (listed,) = saver.threads()
    assert listed.status == "paused"
    assert waiting in (None, listed.waiting_at)
    assert settled(build(saver).invoke(YES, thread())) == settled(unmoved(flow))
    assert saver.verify() == []


@pytest.mark.parametrize("flow", FLOWS)
def test_export_and_back(flow, stock):
    build, begin, _ = FLOWS[flow]
    saver = ValidatedSaver()
    begin(build(saver), thread())

    assert saver.export_to(stock) == Transfer(copied=1)
    assert saver.export_to(stock) == saver.import_from(stock) == Transfer(unchanged=1)

    assert history(build(stock), thread()) == history(build(saver), thread())
    assert settled(build(stock).invoke(YES, thread())) == settled(unmoved(flow))
    assert saver.import_from(stock) == Transfer(copied=1)
    assert history(build(saver), thread()) == history(build(stock), thread())


@pytest.mark.parametrize("flow", ["forks", "delta forks", "subgraph", "second question"])
def test_in_and_out_again(flow, stock):
    build, begin, _ = FLOWS[flow]
    saver = ValidatedSaver()
    begin(build(stock), thread())
    saver.import_from(stock)
    build(saver).invoke(YES, thread())
    flows.start_and_fork(build(saver), thread())

    assert saver.export_to(stock) == Transfer(copied=1)

    assert history(build(stock), thread()) == history(build(saver), thread())
    here, there = (build(one).invoke(YES, thread()) for one in (saver, stock))
    assert settled(here) == settled(there)


@pytest.mark.parametrize("flow", ["review", "subgraph", "sends", "deltas", "forks"])
def test_imported_outputs_are_those_of_a_native_run(flow, saver):
    build, begin, _ = FLOWS[flow]
    stock, native = InMemorySaver(), ValidatedSaver()
    for one in (stock, native):
        begin(build(one), thread())
        build(one).invoke(YES, thread())

    saver.import_from(stock)

    def outputs(one):
        found = [(o.step, o.node, repr(o.value)) for o in one.outputs("t")]
        return sorted(found) if flow in ("sends", "deltas") else found  # Parallel tasks race.

    assert outputs(saver) == outputs(native) != []
    assert saver.threads()[0].status == "done"


class Transcribed(TypedDict):
    messages: Annotated[list, TranscriptChannel(list)]


def test_a_transcript_moves_in_and_out_to_savers_that_have_none(stock):
    first, saver, native = InMemorySaver(), ValidatedSaver(), ValidatedSaver()
    for one, name in ((first, "imported"), (native, "native")):
        flows.chat(one, Transcribed).invoke({"messages": [("user", "hello")]}, thread(name))
        flows.chat(one, Transcribed).invoke(YES, thread(name))
    saver.import_from(first)
    saver.import_from(native)

    assert saver.export_to(stock).copied == 2

    for one in (saver, stock):
        for name in ("imported", "native"):
            said = flows.chat(one, Transcribed).invoke(Command(resume="more"), thread(name))
            assert [m.content for m in said["messages"][::2]] == ["hello", "yes", "more"]


@pytest.mark.parametrize("by_edit", [False, True])
def test_an_imported_thread_forks_before_a_delta_channels_first_write(stock, by_edit):
    class State(TypedDict, total=False):
        text: str
        notes: Annotated[list, DeltaChannel(lambda held, new: held + new)]

    builder = StateGraph(State).add_node("note", lambda state: {"notes": state["text"]})
    builder.add_edge(START, "note").compile(stock).invoke({"text": "first"}, thread())
    saver = ValidatedSaver()
    saver.import_from(stock)
    graph = builder.compile(saver)
    before_note = list(graph.get_state_history(thread()))[1].config

    if by_edit:
        before_note = graph.update_state(before_note, {"text": "second"})

    assert graph.invoke(None, before_note)["notes"] == ["second" if by_edit else "first"]
