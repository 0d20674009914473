"""Repairs that reach into subgraphs and `@task` calls."""

import pytest
from langgraph.types import Command

from langgraph_validated_saver import SideEffectError, StaleCheckpointError
from tests.support.releases import CONFIG, Crash

NESTED = """
class State(TypedDict):
    x: int
    a: int
    b: int
    c: int
    other: int
def before(state):
    ran("before")
    return {"other": 1}
def one(state):
    ran("one")
    return {"a": state["x"] + 1}
def two(state):
    ran("two")
    crash_once("two")
    return {"b": state["x"] + 2}
def three(state):
    ran("three")
    return {"c": state["a"] + 3}
def inner_graph():
    return chain(State, one, two, three).compile()
inner = inner_graph()
def helper(state):
    return inner.invoke(state)
def builds(state):
    return inner_graph().invoke(state)
builder = chain(State, before, ("outer", {outer}))
"""
ASKING = 'state["x"] + 2', 'interrupt(state["a"])'


@pytest.fixture(params=["inner", "helper", "builds", "deep"])
def source(request):
    outer = request.param.replace("deep", 'chain(State, ("middle", inner)).compile()')
    return NESTED.replace("{outer}", outer)


def path(source, node):
    return f"outer/middle/{node}" if "middle" in source else f"outer/{node}"


def test_only_the_changed_node_of_a_subgraph_runs(app, rerun, source):
    app.release(source).invoke({"x": 0}, CONFIG)
    app.edit("+ 2", "+ 20")
    assert rerun() == {"x": 0, "a": 1, "b": 20, "c": 4, "other": 1}
    assert app.calls() == ["two"]
    assert app.saver.output("t", path(source, "three")) == {"c": 4}


def test_a_reused_subgraph_keeps_its_outputs_and_can_be_repaired_later(app, rerun, source):
    app.release(source).invoke({"x": 0}, CONFIG)
    app.edit('{"other": 1}', '{"other": 2 - 1}')
    rerun()
    assert app.calls() == ["before"]
    assert [output.value for output in app.saver.outputs("t", [path(source, "one")])] == [{"a": 1}]
    app.edit("+ 1}", "+ 10}")
    assert rerun()["c"] == 13
    assert app.calls() == ["one", "three"]


def test_a_question_in_a_subgraph_is_asked_again(app, rerun, source):
    app.release(source.replace(*ASKING)).invoke({"x": 0}, CONFIG)
    app.edit("+ 1}", "+ 10}")
    with pytest.raises(StaleCheckpointError):
        app.graph.invoke(Command(resume=7), CONFIG)
    (asked,) = rerun()["__interrupt__"]
    assert (asked.value, app.calls()) == (10, ["one", "two"])
    assert app.graph.invoke(Command(resume={asked.id: 7}), CONFIG)["b"] == 7
    assert app.calls() == ["two", "three"]


def test_a_question_in_a_subgraph_outlives_a_change_that_does_not_reach_it(app, rerun, source):
    app.release(source.replace(*ASKING)).invoke({"x": 0}, CONFIG)
    app.edit('{"other": 1}', '{"other": 2}')
    (asked,) = rerun()["__interrupt__"]
    assert (asked.value, "one" in app.calls()) == (1, False)
    result = app.graph.invoke(Command(resume={asked.id: 7}), CONFIG)
    assert (result["b"], result["other"], app.calls()) == (7, 2, ["two", "three"])


def test_an_answer_in_a_subgraph_does_not_carry_over_to_another_state(app, rerun, source):
    later = 'builder.add_node("use", lambda s: {"x": s["other"]}).add_edge("outer", "use")'
    app.release(source.replace(*ASKING) + later).invoke({"x": 0}, CONFIG)
    app.graph.invoke(Command(resume=7), CONFIG)
    app.edit('{"other": 1}', '{"other": 2 - 1}')
    assert (rerun()["b"], app.calls()) == (7, ["before"])
    app.edit("2 - 1", "2")
    with pytest.raises(SideEffectError, match="three"):
        rerun()
    assert "__interrupt__" in rerun(allow=["outer", "use"])


@pytest.mark.parametrize("outer", ["inner", 'chain(State, ("middle", inner)).compile()'])
def test_an_answer_in_a_subgraph_stands_unless_it_may_cover_what_changed(app, rerun, outer):
    app.release(NESTED.replace("{outer}", outer).replace(*ASKING)).invoke({"x": 0}, CONFIG)
    app.graph.invoke(Command(resume=7), CONFIG)
    app.edit('{"other": 1}', '{"other": 2}')
    assert (rerun()["b"], app.calls()) == (7, ["before"])
    app.edit('interrupt(state["a"])', 'interrupt("Is all well?")')
    rerun(allow=["outer"])
    app.graph.invoke(Command(resume=8), CONFIG)
    app.edit('{"other": 2}', '{"other": 3}')
    assert "__interrupt__" in rerun(allow=["outer"])


GATED = """
class Narrow(TypedDict):
    x: int
class State(Narrow):
    draft: str
gate = chain(Narrow, ("open", lambda state: None)).compile(interrupt_before=["open"])
def send(state):
    ran("sent " + state["draft"])
builder = chain(State, ("write", lambda state: {"draft": "a"}), ("gate", gate), send)
"""


def test_a_breakpoint_in_a_reused_subgraph_is_an_approval_of_the_state_around_it(app, rerun):
    app.release(GATED).invoke({"x": 0}, CONFIG)
    app.graph.invoke(None, CONFIG)
    app.edit('"a"}', '"A".lower()}', '"sent "', '"mailed "')
    rerun(allow=["send"])
    assert app.calls() == ["mailed a"]
    app.edit('"mailed "', '"posted "')
    with pytest.raises(SideEffectError, match="send"):
        rerun()
    app.edit('"A".lower()', '"b"')
    rerun(allow=["send", "gate"])
    assert (app.state().next, app.calls()) == (("gate",), [])


def test_a_crashed_subgraph_is_repaired_up_to_the_crash(app, rerun, source):
    app.release(source)
    app.will_crash("two")
    with pytest.raises(Crash):
        app.graph.invoke({"x": 0}, CONFIG)
    app.edit("+ 1}", "+ 10}")
    rerun()
    assert app.calls() == ["one"]
    assert app.saver.threads()[0].status == "failed"
    assert app.graph.invoke(None, CONFIG)["c"] == 13
    assert app.calls() == ["two", "three"]


def test_a_breakpoint_in_a_subgraph_holds(app, rerun, source):
    gated = source.replace("three).compile()", 'three).compile(interrupt_before=["three"])')
    app.release(gated).invoke({"x": 0}, CONFIG)
    app.edit("+ 2", "+ 20")
    rerun()
    assert (app.calls(), app.state().next) == (["two"], ("outer",))
    assert app.graph.invoke(None, CONFIG)["b"] == 20
    assert app.calls() == ["three"]


@pytest.mark.parametrize("finished", [False, True])
def test_an_edit_in_a_subgraph_is_made_again(app, rerun, finished):
    source = NESTED.replace("{outer}", "inner")
    gated = source.replace("three).compile()", 'three).compile(interrupt_before=["three"])')
    app.release(gated).invoke({"x": 0}, CONFIG)
    inner = app.graph.get_state(CONFIG, subgraphs=True).tasks[0].state
    app.graph.update_state(inner.config, {"a": 100})
    if finished:
        app.graph.invoke(None, CONFIG)
    for old, new in (("+ 2}", "+ 4 // 2}"), ("+ 1}", "+ 2 // 2}")):
        app.edit(old, new)
        rerun()
        assert len(app.calls()) == 1
    assert app.graph.invoke(None, CONFIG)["c"] == 103


def test_a_subgraph_with_its_own_memory_goes_back_with_the_run(app, rerun):
    graph = app.release("""
        class Inner(TypedDict):
            said: str
            heard: Annotated[list, operator.add]
        class State(TypedDict):
            said: str
            heard: list
        def listen(state):
            return {"heard": [state["said"]]}
        inner = chain(Inner, listen).compile(checkpointer=True)
        def outer(state):
            return {"heard": inner.invoke({"said": state["said"]})["heard"]}
        builder = chain(State, outer)
    """)
    graph.invoke({"said": "a"}, CONFIG)
    assert rerun(input={"said": "b"})["heard"] == ["b"]
    graph.invoke({"said": "c"}, CONFIG)
    app.edit('[state["said"]]', '[state["said"].upper()]')
    assert rerun()["heard"] == ["b", "C"]
    app.edit(".upper()", " * 2")
    assert rerun()["heard"] == ["b", "cc"]
    assert app.graph.invoke({"said": "d"}, CONFIG)["heard"] == ["b", "cc", "dd"]


def test_a_handoff_from_a_subgraph_is_redone(app, rerun):
    app.release("""
        class State(TypedDict):
            to: str
        def hand_off(state):
            return Command(graph=Command.PARENT, update={"to": "sales"}, goto="desk")
        builder = chain(State, ("team", chain(State, hand_off).compile()))
        builder.add_node("desk", lambda state: ran(state["to"]))
    """).invoke({"to": ""}, CONFIG)
    app.edit('"sales"', '"support"')
    assert app.saver.check(app.graph, CONFIG).changes.nodes == ("team/hand_off",)
    assert (rerun(), app.calls()) == ({"to": "support"}, ["support"])


def test_the_plan_shows_that_a_handoff_after_an_answer_is_blocked(app, rerun):
    graph = app.release("""
        class State(TypedDict):
            to: str
        def review(state):
            return {"to": interrupt("Who takes it?")}
        def hand_off(state):
            ran("handed off")
            return Command(graph=Command.PARENT, update={"to": state["to"] + "!"}, goto="desk")
        builder = chain(State, ("team", chain(State, review, hand_off).compile()))
        builder.add_node("desk", lambda state: {})
    """)
    graph.invoke({"to": ""}, CONFIG)
    graph.invoke(Command(resume="sales"), CONFIG)
    app.edit('"!"', '"?"')
    app.calls()
    with pytest.raises(SideEffectError) as refusal:
        rerun()
    assert "team/hand_off" in refusal.value.nodes
    assert "blocked  team/hand_off" in str(app.saver.plan(app.graph, CONFIG))
    assert app.calls() == []
    assert (rerun(allow=["team"]), app.calls()) == ({"to": "sales?"}, ["handed off"])


FUNCTIONAL = """
@task
def fetch(topic):
    ran(f"fetch {topic}")
    crash_once(topic)
    return topic + "!"
@task
def write(facts):
    ran("write")
    return " ".join(facts)
def build(saver):
    @entrypoint(checkpointer=saver)
    def flow(topics):
        facts = [fetch(topic).result() for topic in topics]
        essay = write(facts).result()
        return essay
    return flow
"""
REVIEWED = FUNCTIONAL.replace("return essay", "return [essay, interrupt(essay)]")


@pytest.fixture
def redo(app):
    return lambda **options: app.saver.rerun(app.graph, CONFIG, **options)


def test_only_the_changed_task_runs(app, redo):
    app.release(FUNCTIONAL).invoke(["a", "b"], CONFIG)
    app.edit('" ".join', '"-".join')
    assert (redo(), app.calls()) == ("a!-b!", ["write"])
    assert (redo(input=["b", "c"]), app.calls()) == ("b!-c!", ["fetch c", "write"])
    assert redo() == "b!-c!"


def test_swapped_calls_get_their_own_results(app, redo):
    app.release(REVIEWED).invoke(["a", "b"], CONFIG)
    app.edit("in topics]", "in topics[::-1]]")
    assert redo()["__interrupt__"][0].value == "b! a!"
    assert app.calls() == ["write"]
    assert app.graph.invoke(Command(resume="ok"), CONFIG) == ["b! a!", "ok"]
    assert app.calls() == []


def test_an_entrypoint_that_runs_again_asks_again(app, redo):
    app.release(REVIEWED).invoke(["a"], CONFIG)
    app.graph.invoke(Command(resume="ok"), CONFIG)
    app.edit('+ "!"', '+ "?"')
    assert redo()["__interrupt__"][0].value == "a?"


def test_a_crashed_entrypoint_is_repaired_up_to_the_crash(app, redo):
    app.release(FUNCTIONAL)
    app.will_crash("b")
    with pytest.raises(Crash):
        app.graph.invoke(["a", "b"], CONFIG)
    app.edit('+ "!"', '+ "?"')
    redo()
    assert app.calls() == ["fetch a"]
    assert (app.graph.invoke(None, CONFIG), app.calls()) == ("a? b?", ["fetch b", "write"])


async def test_async_tasks_are_reused(app):
    source = FUNCTIONAL.replace("\ndef fetch", "\nasync def fetch").replace(
        "\ndef w", "\nasync def w"
    )
    source = source.replace("def flow", "async def flow").replace(".result()", "")
    source = source.replace("[fetch(", "[await fetch(").replace("= write(", "= await write(")
    app.release(source)
    app.will_crash("c")
    with pytest.raises(Crash):
        await app.graph.ainvoke(["a", "b", "c"], CONFIG)
    app.edit("in topics]", "in [*topics[1::-1], *topics[2:]]]")
    await app.saver.arerun(app.graph, CONFIG)
    assert app.calls() == []
    assert await app.graph.ainvoke(None, CONFIG) == "b! a! c!"
    assert app.calls() == ["fetch c", "write"]
