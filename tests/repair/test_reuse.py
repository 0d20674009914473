"""What a repair runs again, and what it takes from the record."""

import logging

import pytest
from langchain_core.messages import HumanMessage
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_validated_saver import RepairError, StaleCheckpointError
from tests.support.releases import CONFIG, Crash


def fresh(app, given):
    result = app.compile(InMemorySaver()).invoke(given, CONFIG)
    app.calls()
    return result


def pipeline(reads):
    """Twelve nodes. Each writes a key of its own, from the key that `reads` gives it."""
    keys = "".join(f"    k{n}: str\n" for n in range(13))
    nodes = "".join(
        f"def n{n}(state):\n    ran('n{n}')\n"
        f"    return {{'k{n}': 'p{n} ' + state['k{reads(n)}']}}\n"
        for n in range(1, 13)
    )
    names = ", ".join(f"n{n}" for n in range(1, 13))
    return f"class State(TypedDict):\n{keys}{nodes}builder = chain(State, {names})\n"


def test_one_edited_prompt_reruns_its_node_and_those_that_read_it(app, rerun, caplog):
    app.release(pipeline(lambda n: {7: 4, 11: 7}.get(n, 0))).invoke({"k0": "q"}, CONFIG)
    app.edit("'p4 '", "'better '")
    expected = fresh(app, {"k0": "q"})

    plan = app.saver.plan(app.graph, CONFIG)
    assert (plan.will_run, plan.may_run, len(plan.reused)) == (("n4",), ("n7", "n11"), 9)
    assert "may run  n7: it reads k4, which may change" in str(plan)
    assert app.calls() == []
    with caplog.at_level(logging.INFO, "langgraph_validated_saver"):
        assert rerun() == expected

    assert app.calls() == ["n4", "n7", "n11"]
    assert not app.saver.check(app.graph, CONFIG).stale
    (event,) = app.saver.events("t")
    steps = {step["node"]: (step["action"], step["reason"]) for step in event.details["steps"]}
    assert len(steps) == 12
    assert steps["n7"] == ("run", "it reads k4, which changed")
    assert steps["n8"] == ("reuse", "it and its inputs are unchanged")
    assert "nodes=['n4', 'n7', 'n11']" in caplog.text
    assert app.saver.output("t", "n11") == {"k11": "p11 p7 better q"}
    assert len(app.saver.outputs("t")) == 12


def test_the_same_output_stops_the_ripple(app, rerun):
    before = app.release(pipeline(lambda n: n - 1)).invoke({"k0": "q"}, CONFIG)
    app.edit("'p4 ' +", "'p4' + ' '.upper() +")
    assert rerun() == before
    assert app.calls() == ["n4"]


def test_the_old_branch_stays_in_history_and_a_second_repair_builds_on_the_first(app, rerun):
    old = app.release(pipeline(lambda n: 0)).invoke({"k0": "q"}, CONFIG)
    head = app.state()
    app.edit("'p9 '", "'nine '")
    rerun()
    app.edit("'p2 '", "'two '")
    assert rerun() == {**old, "k9": "nine q", "k2": "two q"}
    assert app.calls() == ["n2"]
    assert app.graph.get_state(head.config).values == old


def test_a_fresh_thread_is_left_alone(app, rerun):
    result = app.release(pipeline(lambda n: 0)).invoke({"k0": "q"}, CONFIG)
    stored = app.everything_stored()
    app.calls()
    assert rerun() == result
    assert (app.calls(), app.everything_stored()) == ([], stored)


def test_new_input_reuses_the_nodes_that_the_difference_does_not_reach(app, rerun):
    source = pipeline(lambda n: {3: 12, 5: 3}.get(n, 0)).replace("{'k12':", "{'k1':")
    app.release(source).invoke({"k0": "q", "k12": "old"}, CONFIG)
    given = {"k0": "q", "k12": "new"}
    expected = fresh(app, given)
    plan = app.saver.plan(app.graph, CONFIG, input=given)
    assert (plan.will_run, plan.may_run) == (("n3",), ("n5",))
    assert rerun(input=given) == expected
    assert app.calls() == ["n3", "n5"]


ROUTED = """
class State(TypedDict):
    n: int
    log: Annotated[list, operator.add]
def start(state):
    ran("start")
    return {"n": state["n"] + 1}
def pick(state):
    return "small" if state["n"] < 5 else "large"
def small(state):
    ran("small")
    return {"log": ["small"]}
def large(state):
    ran("large")
    return {"log": ["large"]}
def finish(state):
    ran("finish")
    return {"log": [state["n"]]}
builder = StateGraph(State).add_node(start).add_node(small).add_node(large).add_node(finish)
builder.add_edge(START, "start").add_conditional_edges("start", pick, ["small", "large"])
builder.add_edge("small", "finish").add_edge("large", "finish")
"""


def test_a_changed_router_only_routes_again(app, rerun):
    app.release(ROUTED).invoke({"n": 2}, CONFIG)
    app.edit("< 5", "< 2")
    assert app.saver.plan(app.graph, CONFIG).may_run == ("large", "finish")
    assert rerun() == {"n": 3, "log": ["large", 3]}
    assert app.calls() == ["large"]
    assert app.saver.output("t", "small", default=None) is None


def test_an_inserted_node_runs_and_a_removed_one_is_dropped(app, rerun):
    app.release(ROUTED).invoke({"n": 2}, CONFIG)
    screen = 'builder.add_node("screen", lambda s: {"log": ["ok"]}).add_edge("screen", "finish")'
    app.edit('builder.add_edge("small", "finish")', f'{screen}.add_edge("small", "screen")')
    assert app.saver.plan(app.graph, CONFIG).will_run == ("screen",)
    assert rerun()["log"] == ["small", "ok", 3]
    app.release(ROUTED)
    with pytest.raises(StaleCheckpointError, match="worker may be out of date"):
        rerun()
    assert rerun(force=True)["log"] == ["small", 3]
    assert app.calls() == []


LOOP = """
class State(TypedDict):
    n: int
    seen: Annotated[list, operator.add]
def count(state):
    ran(("count", state["n"]))
    return Command(update={"n": state["n"] + 1}, goto="note")
def note(state):
    ran(("note", state["n"]))
    return {"seen": [state["n"]]}
builder = StateGraph(State).add_node(count).add_node(note).add_edge(START, "count")
builder.add_conditional_edges("note", lambda state: END if state["n"] >= 3 else "count")
"""


@pytest.mark.parametrize(("limit", "calls"), [(2, []), (4, [("count", 3), ("note", 4)])])
def test_a_loop_runs_only_its_new_passes(app, rerun, limit, calls):
    app.release(LOOP).invoke({"n": 0}, CONFIG)
    app.edit(">= 3", f">= {limit}")
    assert rerun() == {"n": limit, "seen": list(range(1, limit + 1))}
    assert app.calls() == calls


def test_a_long_run_is_repaired_within_the_callers_recursion_limit(app):
    config = {**CONFIG, "recursion_limit": 5}
    app.release(LOOP.replace(">= 3", ">= 9")).invoke({"n": 0}, CONFIG)
    app.edit('[state["n"]]', '[-state["n"]]')
    assert app.saver.rerun(app.graph, config)["seen"] == list(range(-1, -10, -1))


FAN_OUT = """
class State(TypedDict):
    items: list
    done: Annotated[list, operator.add]
def split(state):
    return {"items": ["a", "b", "c"]}
def work(job):
    ran(job["item"])
    crash_once(job["item"])
    return {"done": [job["item"].upper()]}
builder = chain(State, split).add_node(work)
builder.add_conditional_edges("split", lambda s: [Send("work", {"item": i}) for i in s["items"]])
"""


def test_sends_are_matched_by_their_arguments_and_not_their_position(app, rerun):
    app.release(FAN_OUT).invoke({"items": []}, CONFIG)
    app.edit('["a", "b", "c"]', '["z", "c", "a"]')
    assert rerun()["done"] == ["Z", "C", "A"]
    assert app.calls() == ["z"]


CHAT = """
def join(held, writes):
    return [*held, *(message for write in writes for message in write)]
class State(TypedDict):
    messages: {channel}
def think(state):
    ran("think")
    import uuid
    call = {{"name": "look", "args": {{"q": "x"}}, "id": uuid.uuid4().hex}}
    metadata = {{"request": uuid.uuid4().hex}}
    return {{"messages": [AIMessage("hm", tool_calls=[call], response_metadata=metadata)]}}
def look(state):
    ran("look")
    call = state["messages"][-1].tool_calls[0]
    return {{"messages": [ToolMessage("found", tool_call_id=call["id"])]}}
def answer(state):
    ran("answer")
    return {{"messages": [AIMessage(f"{{len(state['messages'])}} so far")]}}
builder = chain(State, think, look, answer)
"""
CHANNELS = {
    "add_messages": "Annotated[list, add_messages]",
    "delta": "Annotated[list, DeltaChannel(join)]",
    "transcript": "Annotated[list, TranscriptChannel(list)]",
}
IMPORTS = """
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import add_messages
"""


@pytest.mark.parametrize("channel", CHANNELS.values(), ids=CHANNELS)
def test_new_message_ids_and_metadata_are_no_change(app, rerun, channel):
    graph = app.release(IMPORTS + CHAT.format(channel=channel))
    for turn in ("one", "two"):
        old = graph.invoke({"messages": [HumanMessage(turn)]}, CONFIG)["messages"]
    head = app.state()
    app.edit('"hm"', '"hm".lower()')

    new = rerun()["messages"]

    assert app.calls() == ["think"]
    assert [m.content for m in new] == [m.content for m in old]
    assert new[:4] == old[:4]
    assert new[6].tool_call_id == new[5].tool_calls[0]["id"] != old[6].tool_call_id
    assert [m.content for m in app.state().values["messages"]] == [m.content for m in old]
    assert app.graph.get_state(head.config).values == head.values


@pytest.mark.parametrize("channel", CHANNELS.values(), ids=CHANNELS)
def test_new_input_replaces_the_last_turn_of_a_chat(app, rerun, channel):
    graph = app.release(IMPORTS + CHAT.format(channel=channel))
    for turn in ("one", "two"):
        graph.invoke({"messages": [HumanMessage(turn)]}, CONFIG)
    rerun(input={"messages": [HumanMessage("three")]})
    said = [message.content for message in app.state().values["messages"]]
    assert said == ["one", "hm", "found", "3 so far", "three", "hm", "found", "7 so far"]


def test_a_reused_removal_follows_the_message_to_its_new_id(app, rerun):
    app.release("""
        def draft(state):
            return {"messages": [AIMessage("draft")]}
        def tidy(state):
            ran("tidy")
            return {"messages": [RemoveMessage(id=state["messages"][-1].id), AIMessage("final")]}
        builder = chain(MessagesState, draft, tidy)
    """).invoke({"messages": ["hi"]}, CONFIG)
    app.edit('"draft")', '"draft".lower())')
    assert [message.content for message in rerun()["messages"]] == ["hi", "final"]
    assert app.calls() == []


def test_a_node_that_reads_an_output_by_name_follows_that_output(app, rerun):
    app.release("""
        class State(TypedDict):
            a: int
            b: int
            c: int
        SAVERS = []
        def first(state):
            return {"a": 1}
        def other(state):
            return {"b": 1}
        def reader(state):
            ran("reader")
            return {"c": SAVERS[0].output("t", "first")["a"]}
        def build(saver):
            SAVERS.append(saver)
            return chain(State, other, first, reader).compile(checkpointer=saver)
    """).invoke({"a": 0}, CONFIG)
    app.edit('{"b": 1}', '{"b": 2}')
    assert (rerun()["c"], app.calls()) == (1, [])
    app.edit('{"a": 1}', '{"a": 5}')
    assert (rerun()["c"], app.calls()) == (5, ["reader"])


def test_the_node_cache_does_not_answer_for_a_changed_node(app, rerun):
    source = """
        from langgraph.types import CachePolicy
        class State(TypedDict):
            n: int
        def double(state):
            return {"n": state["n"] * 2}
        builder = StateGraph(State).add_node(double, cache_policy=CachePolicy())
        builder.add_edge(START, "double")
    """
    app.release(source, cache=InMemoryCache()).invoke({"n": 5}, CONFIG)
    app.edit("* 2", "* 3")
    assert rerun() == {"n": 15}


def test_a_new_reducer_is_applied_to_the_recorded_updates(app, rerun):
    app.release(LOOP).invoke({"n": 0}, CONFIG)
    app.edit("list, operator.add", "list, lambda held, new: new + held")
    assert rerun()["seen"] == [3, 2, 1]
    assert app.calls() == []


def test_a_node_that_raises_leaves_the_thread_as_it_was(app, rerun):
    app.release(FAN_OUT).invoke({"items": []}, CONFIG)
    stored = app.everything_stored()
    app.edit(".upper()", " * 2")
    app.will_crash("b")
    with pytest.raises(Crash, match="state is as it was"):
        rerun()
    assert app.everything_stored() == stored
    assert [row.status for row in app.saver.threads()] == ["done"]
    assert rerun()["done"] == ["aa", "bb", "cc"]


def test_the_order_of_a_dict_counts(app, rerun):
    app.release("""
        class State(TypedDict):
            scores: dict
            top: str
        rank = lambda state: {"scores": dict.fromkeys("ab")}
        builder = chain(State, ("rank", rank), ("pick", lambda s: {"top": next(iter(s["scores"]))}))
    """).invoke({"top": ""}, CONFIG)
    app.edit('"ab"', '"ba"')
    assert rerun()["top"] == "b"


def test_a_renamed_input_key_is_not_dropped(app, rerun):
    app.release(pipeline(lambda n: 0)).invoke({"k0": "q"}, CONFIG)
    app.edit("k0", "query")
    with pytest.raises(RepairError, match=r"had k0.*input="):
        rerun()
    assert rerun(input={"query": "q"})["k1"] == "p1 q"


def test_a_node_is_not_run_without_the_configurable_that_it_had(app):
    config = {"configurable": {"thread_id": "t", "language": "de"}}
    app.release("""
        class State(TypedDict):
            text: str
        def write(state, config):
            return {"text": "in " + config["configurable"].get("language", "en")}
        builder = chain(State, write)
    """).invoke({"text": ""}, config)
    with pytest.raises(RepairError, match=r"last ran with configurable\.language"):
        app.saver.rerun(app.edit('"in "', '"auf "'), CONFIG)
    assert app.saver.rerun(app.graph, config) == {"text": "auf de"}


def test_invalidate_counts_each_result_of_the_current_run(app):
    graph = app.release(LOOP)
    for start in (0, 1):
        graph.invoke({"n": start}, CONFIG)
    assert app.saver.invalidate("t", "note") == 2


def test_a_declared_value_that_goes_back_is_no_sign_of_an_old_worker(app, rerun):
    graph = app.release("""
        INDEX = {}
        class State(TypedDict):
            n: int
        look = declare(config=lambda: {"index": INDEX["hash"]})(lambda state: ran("look"))
        builder = chain(State, ("look", look))
    """)
    app.module.INDEX["hash"] = "first"
    graph.invoke({"n": 0}, CONFIG)
    for content in ("second", "first"):
        app.module.INDEX["hash"] = content
        rerun()
    assert app.calls() == ["look"] * 3
