"""Each row of the table of what is stale: a thread, an edit, and the verdict of its resume."""

import asyncio
import pickle

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from langgraph_validated_saver import StaleCheckpointError, ValidatedSaver
from tests.support.releases import CONFIG, App, Crash

FLOW = """
@dataclasses.dataclass
class Price:
    euros: int
class Mood(enum.Enum):
    GLAD = "glad"
class Order(BaseModel):
    item: str
class State(TypedDict):
    topic: str
    count: int
    price: Price
    mood: Mood
    order: Order
    unused: str
    log: Annotated[list, operator.add]
idle = lambda state: None
def route(state):
    return "review" if state["topic"] else END
def draft(state):
    ran("draft")
    return {"log": ["drafted"], "count": 1}
def review(state):
    ran("review")
    answer = interrupt("ok?")
    crash_once("review")
    return {"log": [answer]}
def send(state):
    ran("send")
    crash_once("send")
    return {"log": ["sent"]}
builder = StateGraph(State).add_node(draft).add_node(review).add_node(send)
builder.add_edge(START, "draft").add_conditional_edges("draft", route).add_edge("review", "send")
"""
YES = Command(resume="yes")
AHEAD = 'add_edge("review", "send")'
STALE = {
    "a finished node": (('"drafted"', '"written"'), "draft"),
    "its router": (('if state["topic"]', 'if not state["topic"]'), "draft"),
    "its edges": ((AHEAD, f'{AHEAD}.add_edge("draft", "send")'), "draft"),
    "a step before it": (
        (
            'add_edge(START, "draft")',
            'add_node("a", idle).add_edge(START, "a").add_edge("a", "draft")',
        ),
        "__start__",
    ),
    "a reworded question": (('"ok?"', '"really?"'), "review"),
    "a waiting node renamed": (("review", "approve"), "review"),
    "a key that holds a value is gone": (("    count: int\n", ""), "count"),
    "another reducer": (("list, operator.add", "list, lambda a, b: b + a"), "reducer of log"),
    "a type that the value fails": (("count: int", "count: list[str]"), "count"),
    "a dataclass": (("euros", "cents"), "Price"),
    "an enum": (('"glad"', '"happy"'), "Mood"),
    "a model": (("item: str", "item: str\n    size: int"), "Order"),
}
FRESH = {
    "a comment": ('    ran("draft")', '    ran("draft")  # noted'),
    "a node that has not run": ('"sent"', '"posted"'),
    "a node added ahead": (
        AHEAD,
        'add_node("a", idle).add_edge("review", "a").add_edge("a", "send")',
    ),
    "a node renamed ahead": ("def send", "def post", "(send)", "(post)", ', "send")', ', "post")'),
    "an optional key": ("    count: int", "    count: int\n    more: NotRequired[int]"),
    "a key that a later node will write": ("    count: int", "    count: int\n    more: int"),
    "an empty key is gone": ("    unused: str\n", ""),
    "a wider type": ("count: int", "count: int | str"),
    "a field with a default": ("euros: int", "euros: int\n    note: str = ''"),
    "a retry policy": ("add_node(draft)", "add_node(draft, retry_policy=RetryPolicy())"),
}


def paused(app, source=FLOW, **options):
    graph, own = app.release(source), app.module
    objects = {"price": own.Price(2), "mood": own.Mood.GLAD, "order": own.Order(item="tea")}
    graph.invoke({"topic": "all", **objects}, CONFIG, **options)


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize(("change", "named"), STALE.values(), ids=STALE)
def test_a_stale_resume_is_refused_and_writes_nothing(app, change, named, durability):
    paused(app, durability=durability)
    graph, stored, rows = app.edit(*change), app.everything_stored(), app.saver.threads()

    with pytest.raises(StaleCheckpointError, match=named) as refusal:
        graph.invoke(YES, CONFIG)
    with pytest.raises(StaleCheckpointError, match=named):
        asyncio.run(graph.ainvoke(None, CONFIG))

    assert refusal.value.report.changes == app.saver.check(graph, CONFIG).changes
    assert (app.calls(), app.everything_stored(), app.saver.threads()) == ([], stored, rows)
    # The answer was not kept: after a rollback, the thread asks again.
    assert app.release(FLOW).invoke(None, CONFIG)["__interrupt__"][0].value == "ok?"


@pytest.mark.parametrize("change", FRESH.values(), ids=FRESH)
def test_a_harmless_edit_is_resumed(app, change, recwarn):
    paused(app)
    assert app.edit(*change).invoke(YES, CONFIG)["log"][:2] == ["drafted", "yes"]
    assert not [w for w in recwarn if "Stale" in w.category.__name__]


def test_the_refusal_reads_as_a_diff_and_survives_pickling(app):
    source = """
        PROMPT = "Be brief.\\nRenew within 30 days."
        TEMPERATURE = 0.0
        class State(TypedDict):
            plan: list
        def planner(state):
            return {"plan": [PROMPT, TEMPERATURE]}
        builder = chain(State, planner, ("later", lambda state: {"plan": [1]}))
    """
    app.release(source).invoke({"plan": []}, CONFIG, interrupt_before=["later"])
    with pytest.raises(StaleCheckpointError) as refusal:
        app.edit("30", "14", "0.0", "0.7", "[1]", "[2]").invoke(None, CONFIG)
    copy = pickle.loads(pickle.dumps(refusal.value))
    lines = str(copy).splitlines()
    assert lines[:2] == [
        'thread "t" holds results that this graph would not produce.',
        "  planner (ran at step 1)",
    ]
    assert {"    TEMPERATURE: 0.0 -> 0.7", "      + Renew within 14 days."} < set(lines)
    assert lines[-2].startswith("Nothing was run or saved.")
    assert copy.report.upcoming.nodes == ("later",)
    assert copy.report.to_dict() == app.saver.check(app.graph, CONFIG).to_dict()


@pytest.mark.parametrize(
    ("node", "change", "stale"),
    [("send", ('"sent"', '"posted"'), False), ("review", ("[answer]", "[answer, 1]"), True)],
)
def test_a_failed_node_may_be_mended_unless_it_holds_an_answer(app, node, change, stale):
    paused(app)
    app.will_crash(node)
    with pytest.raises(Crash):
        app.graph.invoke(YES, CONFIG)
    assert app.saver.check(app.edit(*change), CONFIG).stale == stale


def test_new_input_is_never_refused_and_begins_a_fresh_run(app):
    paused(app)
    graph = app.edit('"drafted"', '"written"')
    assert graph.get_state(CONFIG).next == ("review",)
    graph.invoke({"topic": "again"}, CONFIG)
    assert graph.invoke(YES, CONFIG)["log"] == ["drafted", "written", "yes", "sent"]


@pytest.mark.parametrize("row", ["a finished node", "a key that holds a value is gone"])
def test_an_edit_does_not_make_a_stale_thread_fresh(app, row):
    paused(app)
    change, named = STALE[row]
    graph = app.edit(*change)
    for topic in ("once", "twice"):
        graph.update_state(CONFIG, {"topic": topic}, as_node="draft")
    with pytest.raises(StaleCheckpointError, match=named):
        graph.invoke(None, CONFIG)


def test_a_node_that_was_only_stood_in_for_may_change(app):
    app.release(FLOW).update_state(CONFIG, {"topic": "all"}, as_node="draft")
    assert "__interrupt__" in app.edit('"drafted"', '"written"').invoke(None, CONFIG)


def test_time_travel_is_judged_by_what_had_run_by_then(app):
    paused(app)
    app.graph.invoke(YES, CONFIG)
    history = {state.next: state.config for state in app.graph.get_state_history(CONFIG)}
    graph = app.edit('"drafted"', '"written"')
    with pytest.raises(StaleCheckpointError):
        graph.invoke(None, history["review",])
    assert graph.invoke(None, history["draft",])["log"] == ["written"]
    assert graph.invoke(YES, CONFIG)["log"] == ["written", "yes", "sent"]


def test_a_repeated_run_id_is_a_resume(app):
    config = {**CONFIG, "metadata": {"run_id": "r1"}}
    app.release(FLOW).invoke({"topic": "all"}, config)
    with pytest.raises(StaleCheckpointError):
        app.edit('"drafted"', '"written"').invoke({"topic": "all"}, config)


def test_pruning_keeps_the_verdict(app):
    paused(app)
    app.saver.prune(["t"])
    assert not app.saver.check(app.graph, CONFIG).stale
    assert app.saver.check(app.edit('"drafted"', '"written"'), CONFIG).changes.nodes == ("draft",)


def test_a_required_field_without_a_value_is_refused(app):
    app.release("""
        class State(BaseModel):
            topic: str
        builder = chain(State, ("ask", lambda state: {"topic": interrupt("?")}))
    """).invoke({"topic": "all"}, CONFIG)
    assert not app.saver.check(app.edit("str\n", "str\n    owner: int = 0\n"), CONFIG).stale
    with pytest.raises(StaleCheckpointError, match="owner: is required"):
        app.edit("int = 0", "int").invoke(YES, CONFIG)


def test_swapped_calls_to_one_task_are_refused(app):
    app.release("""
        @task
        def price(item):
            return len(item)
        @task
        def later():
            return 1
        def build(saver):
            @entrypoint(checkpointer=saver)
            def flow(_):
                prices = price("tea").result(), price("coffee").result()
                return [prices, interrupt("?"), later().result()]
            return flow
    """).invoke(0, CONFIG)
    assert not app.saver.check(app.edit("return 1", "return 2"), CONFIG).stale
    with pytest.raises(StaleCheckpointError, match="flow"):
        app.edit('"tea"', '"x"', '"coffee"', '"tea"', '"x"', '"coffee"').invoke(YES, CONFIG)


SUBGRAPHS = {
    "as a node": "inner",
    "in a helper": "lambda state: inner.invoke(state)",
    "built in its node": "lambda state: build_inner().invoke(state)",
    "caught and retried": "careful, retry_policy=RetryPolicy(retry_on=Exception)",
}
NESTING = """
def build_inner(flow=builder):
    return flow.compile()
inner = build_inner()
def careful(state):
    try:
        return build_inner().invoke(state)
    except ValueError:
        return None
builder = StateGraph(State).add_node("outer", {}).add_edge(START, "outer")
"""


@pytest.mark.parametrize("outer", SUBGRAPHS.values(), ids=SUBGRAPHS)
def test_a_subgraphs_nodes_are_judged_one_by_one(app, outer):
    source = FLOW + NESTING.format(outer)
    paused(app, source)
    with pytest.raises(StaleCheckpointError, match="outer/draft"):
        app.edit('"drafted"', '"written"').invoke(YES, CONFIG)
    assert app.calls() == []
    assert "__interrupt__" in app.release(source).invoke(None, CONFIG)
    assert app.edit('"sent"', '"posted"').invoke(YES, CONFIG)["log"][-2:] == ["yes", "posted"]


def test_a_subgraph_without_checkpoints_counts_as_part_of_its_node(app):
    source = FLOW.split("builder =")[0] + (
        "inner = chain(State, draft).compile(checkpointer=False)\n"
        'builder = chain(State, ("outer", inner), review)'
    )
    paused(app, source)
    assert app.saver.check(app.edit('"drafted"', '"written"'), CONFIG).stale


CHAT = """
class State(TypedDict):
    log: Annotated[list, operator.add]
def welcome(state):
    ran("welcome")
    return {"log": ["hello"]}
def listen(state):
    return {"log": [interrupt("say")]}
def reply(state):
    ran("reply")
    return {"log": ["re"]}
def leave(state):
    return {"log": ["bye"]}
builder = chain(State, welcome, listen, reply).add_edge("reply", "listen").add_node(leave)
"""


@pytest.mark.parametrize(
    ("scope", "stale"),
    [
        ("since_answer", {'"re"'}),
        ("ran", {'"re"', '"hello"'}),
        ("graph", {'"re"', '"hello"', '"bye"'}),
    ],
)
def test_scope_says_which_nodes_count(tmp_path, scope, stale):
    app = App(tmp_path, ValidatedSaver(scope=scope))
    app.release(CHAT).invoke({"log": []}, CONFIG)
    for turn in "ab":
        app.graph.invoke(Command(resume=turn), CONFIG)
    found = set()
    for text in ('"re"', '"hello"', '"bye"'):
        if app.saver.check(app.release(CHAT.replace(text, '"new"')), CONFIG).stale:
            found.add(text)
    assert found == stale


def test_under_since_answer_a_repair_redoes_only_the_last_turn(tmp_path):
    app = App(tmp_path, ValidatedSaver(scope="since_answer"))
    app.release(CHAT).invoke({"log": []}, CONFIG)
    for turn in "ab":
        app.graph.invoke(Command(resume=turn), CONFIG)
    result = app.saver.rerun(app.edit('"re"', '"new"'), CONFIG, allow=["reply"])
    assert (result["log"], app.calls()) == (["hello", "a", "re", "b", "new"], ["reply"])
    assert "__interrupt__" in result


def test_under_scope_graph_a_repair_of_a_later_node_runs_nothing(tmp_path):
    app = App(tmp_path, ValidatedSaver(scope="graph"))
    paused(app)
    app.saver.rerun(app.edit('"sent"', '"posted"'), CONFIG)
    assert app.calls() == []
    assert app.graph.invoke(YES, CONFIG)["log"][-1] == "posted"


@pytest.mark.parametrize(("on_stale", "warnings"), [("warn", 1), ("ignore", 0)])
def test_a_stale_thread_may_go_on_with_or_without_a_warning(tmp_path, on_stale, warnings, recwarn):
    app = App(tmp_path, ValidatedSaver(on_stale=on_stale))
    paused(app)
    assert app.edit('"drafted"', '"written"').invoke(YES, CONFIG)["log"][-1] == "sent"
    assert sum("written" in str(warning.message) for warning in recwarn) == warnings


CONTEXT = """
@dataclasses.dataclass
class Context:
    model: str = "small"
    request_id: str = ""
class State(TypedDict):
    log: list
def draft(state, runtime):
    return {"log": [runtime.context.model, runtime.context.request_id]}
builder = StateGraph(State, context_schema=Context).add_node(draft).add_edge(START, "draft")
builder.add_node("ask", lambda s: {"log": [interrupt(1), interrupt(2)]}).add_edge("draft", "ask")
"""


def test_context_counts_unless_it_is_left_out_or_only_names_the_request(app):
    graph = app.release(CONTEXT)
    graph.invoke({"log": []}, CONFIG, context={"model": "big", "request_id": "1"})
    graph.invoke(YES, CONFIG)
    with pytest.raises(StaleCheckpointError, match=r'(?s)"big" -> "bigger".*ignore=\['):
        graph.invoke(YES, CONFIG, context={"model": "bigger"})
    assert not app.saver.check(graph, CONFIG, context={"model": "big", "request_id": "2"}).stale
    app.saver.accept(graph, CONFIG, reason="The model does not matter here.")
    assert graph.invoke(YES, CONFIG, context={"model": "bigger"})["log"] == ["yes", "yes"]


@pytest.mark.parametrize("way_out", ["accept", "rerun"])
def test_a_way_out_without_the_context_does_not_make_the_same_context_stale(app, way_out):
    app.release(CONTEXT).invoke({"log": []}, CONFIG, context={"model": "big"})
    graph = app.edit('add_edge(START, "draft")', 'add_conditional_edges(START, lambda s: "draft")')
    getattr(app.saver, way_out)(graph, CONFIG, **({"reason": "ok"} if way_out == "accept" else {}))
    if way_out == "accept":
        assert app.saver.check(graph, CONFIG, context={"model": "other"}).stale
    graph.invoke(YES, CONFIG, context={"model": "big"})
    assert app.saver.check(graph, CONFIG, context={"model": "other"}).stale


def test_an_older_worker_is_told_that_it_may_be_out_of_date(tmp_path, database):
    with (
        ValidatedSaver(database, version="1.0") as one,
        ValidatedSaver(database, version="2.0") as two,
    ):
        old, new = App(tmp_path, one), App(tmp_path, two)
        old.release(FLOW).invoke({"topic": ""}, {"configurable": {"thread_id": "earlier"}})
        new.release(FLOW.replace('"drafted"', '"written"')).invoke({"topic": "all"}, CONFIG)
        with pytest.raises(StaleCheckpointError, match=r"(?s)2\.0.*1\.0.*out of date"):
            old.graph.invoke(YES, CONFIG)


def test_an_edit_that_is_undone_under_a_new_label_is_a_new_release(tmp_path, database):
    sources = FLOW, FLOW.replace('"drafted"', '"written"'), FLOW
    for label, source in enumerate(sources):
        with ValidatedSaver(database, version=str(label)) as saver:
            graph = App(tmp_path, saver).release(source)
            if not label:
                graph.invoke({"topic": "all"}, CONFIG)
            report = saver.check(graph, CONFIG)
            assert (report.stale, report.worker_out_of_date) == (bool(label), False)
            saver.rerun(graph, CONFIG)


def test_a_thread_without_fingerprints_gets_the_structural_checks_and_one_warning(app, recwarn):
    stock = InMemorySaver()
    app.release(CHAT)
    app.compile(stock).invoke({"log": []}, CONFIG)
    app.saver.import_from(stock)
    with pytest.raises(StaleCheckpointError, match="listen"):
        app.edit("listen", "hear").invoke(YES, CONFIG)
    graph = app.release(CHAT.replace('"hello"', '"hi"'))
    for _ in range(2):
        graph.invoke(YES, CONFIG)
    assert sum("no fingerprints" in str(warning.message) for warning in recwarn) == 1
