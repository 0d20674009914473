"""Each outcome of a replay, for each kind of node."""

import asyncio
import re

import pytest
import time_machine
from langgraph.cache.memory import InMemoryCache
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from langgraph_validated_saver import StaleCheckpointError, ValidatedSaver
from tests.proof.conftest import ProvenApp, Unsealed
from tests.support.releases import CONFIG

# Makes a node stale, and changes nothing that it does.
UNUSED = ("UNUSED = 1", "UNUSED = 2")
DRAFT = """
    UNUSED = 1
    def draft(state):
        if state.get("never"):
            return {"text": UNUSED}
        return {"text": llm.invoke("Write to " + state["text"]).content.upper()}
    builder = graph_of(draft)
"""


def node(body, before="", arguments="state"):
    """An app of one node, with a branch that no thread takes."""
    lines = ["if UNUSED < 0: return {'text': 'never'}", *body.strip().splitlines()]
    indented = "".join(f"    {line}\n" for line in lines)
    return f"UNUSED = 1\n{before}\ndef work({arguments}):\n{indented}builder = graph_of(work)\n"


def test_a_proven_thread_goes_on_under_both_releases_and_no_other(app):
    old = app.start(DRAFT)
    old.invoke({"text": "Ann"}, CONFIG)
    updated_at = app.saver.threads()[0].updated_at
    assert app.outcome(*UNUSED) == "same: " and app.calls() == []
    proven = app.graph
    assert not app.saver.check(old, CONFIG).stale and app.saver.check_all(proven).passed
    assert [(one.kind, one.details["nodes"]) for one in app.saver.events("t")] == [
        ("proof", ["draft"])
    ]
    assert app.saver.threads()[0].updated_at == updated_at
    assert app.saver.check(app.edit("Write to", "Call"), CONFIG).stale
    proven.invoke(None, CONFIG)
    assert app.calls() == ["finish"]


def test_a_proof_is_stored_in_every_database(tmp_path, saver, unsealed):
    app = ProvenApp(tmp_path, saver)
    app.start(node('return {"out": 1}')).invoke({}, CONFIG)
    assert app.outcome(*UNUSED, store=False) == "same: "
    with pytest.raises(StaleCheckpointError):
        app.graph.invoke(None, CONFIG)
    assert app.prove().thread_ids("same") == ["t"]
    assert app.graph.invoke(None, CONFIG)["out"] == 1


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (("Write to", "Shout at"), "differs: it makes another request .*Shout at Ann"),
        ((".upper()", ".title()"), "differs: text was 'REPLY .*now 'Reply"),
        (('{"text": llm', '{"out": llm'), "differs: it no longer writes text"),
        (("llm = Scripted()", "llm = Scripted(temperature=1)"), "(differs|unknown)"),
        (("llm.invoke", "llm.bind(seed=1).invoke"), "differs: .*other settings: {'seed': 1}"),
        (("llm.invoke", "llm.bind(tools=[['pay']]).invoke"), "differs: .*other tools.*pay"),
        (('state["text"]', 'state["gone"]'), "unknown: it raised KeyError"),
        (
            ("graph_of(draft)", "graph_of(draft, ('x', lambda s: None))"),
            "differs: it led to .*finish",
        ),
    ],
)
def test_a_change_that_matters_is_shown(app, edit, expected):
    app.start(DRAFT).invoke({"text": "Ann"}, CONFIG)
    assert re.match(expected, app.outcome(*edit))
    assert app.saver.check(app.graph, CONFIG).stale


NEVER_THE_SAME = {
    "a dropped call": ('llm.invoke("a")\nreturn {"out": 1}', 'llm.invoke("a")\n', "pass\n"),
    "a repeated call": ('llm.invoke("a")', 'llm.invoke("a")', 'llm.invoke("a"); llm.invoke("a")'),
    "a type": ('return {"out": 1}', ": 1}", ": True}"),
    "the order of keys": ('return {"out": {"a": 1, "b": 2}}', '"a": 1, "b": 2', '"b": 2, "a": 1'),
    "a deadline": (
        'return {"out": str(datetime.datetime.now() + datetime.timedelta(hours=1))}',
        "hours=1",
        "hours=2",
    ),
    "a fixed id made random": (
        'return {"out": "2f1c1a52-6f0e-4a57-9d53-0c1d6f6f3a11"}',
        '"2f1c1a52-6f0e-4a57-9d53-0c1d6f6f3a11"',
        "str(uuid.uuid4())",
    ),
    "one id made two": (
        'a = str(uuid.uuid4())\nreturn {"out": [a, a]}',
        "[a, a]",
        "[a, str(uuid.uuid4())]",
    ),
    "which message is removed": ('return {"out": RemoveMessage("a")}', '"a"', '"b"'),
    "a message's own id": ('return {"out": AIMessage("x", id="one")}', '"one"', '"two"'),
    "an old change in place": ('state["log"].append(2)', 'state["log"].append(2)', "pass"),
    "a new change in place": ('len(state["log"])', 'len(state["log"])', 'state["log"].append(2)'),
    "a tool's artifact": (
        'return {"out": ToolMessage("x", tool_call_id="1")}',
        '"1"',
        '"1", artifact=0',
    ),
    "a lucky draw": ('return {"out": 1}', ": 1}", ": __import__('random').choice([1])}"),
    "a dropped append": ('open(LOG, "a").close()', 'open(LOG, "a").close()', "pass"),
    "a dropped file": ('open(LOG, "w").close()', 'open(LOG, "w").close()', "pass"),
}


@pytest.mark.parametrize(("body", "old", "new"), NEVER_THE_SAME.values(), ids=NEVER_THE_SAME)
def test_what_is_never_the_same(app, tmp_path, body, old, new):
    app.start(node(body, f"LOG = {str(tmp_path / 'out.log')!r}")).invoke({"log": [1]}, CONFIG)
    assert not app.outcome(old, new).startswith("same")


MESSAGES = ['{"role": "ai", "content": "x"}', '("ai", "x")', '"x"', 'AIMessage("x")']


@pytest.mark.parametrize("message", MESSAGES)
def test_the_id_that_langgraph_gives_a_message_is_no_difference(app, message):
    source = node(f'return {{"messages": [{message}]}}')
    graph = app.start(source.replace("(work)", "(work, schema=MessagesState)"))
    graph.invoke({"messages": ["hi"]}, CONFIG)
    assert app.outcome(*UNUSED) == "same: "
    replacing = '{"role": "ai", "content": "x", "id": state["messages"][0].id}'
    assert app.outcome(message, replacing).startswith("differs")


def test_an_asyncio_task_that_outlives_its_node_is_not_followed(app):
    source = node("pass", "async def later():\n    await asyncio.sleep(9)")
    asyncio.run(app.start(source.replace("def work", "async def work")).ainvoke({}, CONFIG))
    assert "asyncio task" in app.outcome("    pass", "    asyncio.create_task(later())")


def test_a_declared_side_effect_that_nobody_saw_cannot_be_compared(app):
    source = node('ran("pay 10")').replace("def work", "@declare(side_effects=True)\ndef work")
    app.start(source).invoke({}, CONFIG)
    assert "declared to have side effects" in app.outcome("pay 10", "pay 9000")


def test_a_statement_stops_before_it_reaches_the_database(app, postgres_url):
    before = f"import psycopg\ndb = psycopg.connect({postgres_url!r})"
    app.start(node("pass", before)).invoke({}, CONFIG)
    app.module.db.close()
    assert "uses a database" in app.outcome("    pass", '    db.execute("SELECT 1")')
    with app.module.db as db:
        assert db.info.transaction_status.name == "IDLE"


def test_a_proof_lapses_when_the_old_release_runs_the_node_again(app):
    old = app.start(node('return {"out": min(interrupt("How much?"), 100)}'))
    old.invoke({}, CONFIG)
    assert app.outcome("100", "10") == "same: "
    old.invoke(Command(resume=50), CONFIG)
    assert app.saver.check(app.graph, CONFIG).stale
    assert app.outcome() == "differs: out was 50, and is now 10"


def test_a_repair_reuses_what_is_proven(app):
    app.start("""
        FIRST, SECOND = 100, 100
        def draft(state):
            return {"text": llm.invoke("Write").content[:FIRST]}
        def cut(state):
            return {"out": state["text"][:SECOND]}
        builder = graph_of(draft, cut)
    """).invoke({}, CONFIG)
    assert app.outcome("100, 100", "50, 2").startswith("differs")
    assert app.saver.rerun(app.graph, CONFIG)["out"] == "re" and app.calls() == []


def test_the_node_cache_does_not_answer_for_a_replay(app):
    source = node('return {"out": 1}') + "builder.nodes['work'].cache_policy = CachePolicy()"
    graph = app.start(f"from langgraph.types import CachePolicy\n{source}", cache=InMemoryCache())
    graph.invoke({}, CONFIG)
    assert app.outcome(": 1}", ": 2}") == "differs: out was 1, and is now 2"


def test_times_and_fresh_ids_are_no_difference_a_year_later(app):
    body = """
reply = llm.invoke(f"Today is {datetime.date.today()}, ticket {uuid.uuid4()}")
soon = datetime.datetime.now() + datetime.timedelta(hours=1)
message = HumanMessage("x", id=str(uuid.uuid4()))
return {"out": [reply, time.time(), soon, uuid.uuid4().hex, message]}
"""
    with time_machine.travel(1.7e9):
        app.start(node(body)).invoke({}, CONFIG)
    assert app.outcome(*UNUSED) == "same: "


def test_http_and_the_store_are_served_and_acts_keep_their_order(app, server):
    body = f"""
number = httpx.get("{server.url}/n").json()["number"] + store.get(("a",), "k").value["n"]
httpx.post("{server.url}/first"); httpx.post("{server.url}/second")
store.put(("a",), "out", {{"n": number}})
return {{"out": number}}
"""
    store = InMemoryStore()
    store.put(("a",), "k", {"n": 1})
    app.start(node(body, arguments="state, store"), store=store).invoke({}, CONFIG)
    store.delete(("a",), "out")
    assert app.outcome(*UNUSED) == "same: "
    assert "another order" in app.outcome("/first", "/x", "/second", "/first", "/x", "/second")
    assert len(server.requests) == 3 and store.get(("a",), "out") is None


CLIENTS_OWN_CODE = {
    "hook": 'event_hooks={"response": [lambda reply: reply.headers.update({"n": "1"})]}',
    "mock": 'transport=httpx.MockTransport(lambda _: httpx.Response(200, headers={"n": "1"}))',
}


@pytest.mark.parametrize("option", CLIENTS_OWN_CODE.values(), ids=CLIENTS_OWN_CODE)
def test_a_recorded_reply_does_not_hide_the_code_in_a_client(app, server, option):
    body = (
        f'return {{"out": httpx.Client(verify=False, {option}).get("{server.url}").headers["n"]}}'
    )
    app.start(node(body)).invoke({}, CONFIG)
    assert app.outcome(*UNUSED) == "same: "
    assert app.outcome('"1"', '"2"') == "differs: out was '1', and is now '2'"


def test_an_upload_that_cannot_be_compared_is_not_served(app, server):
    body = f'httpx.post("{server.url}", content=iter([b"a"]), headers={{"content-length": "1"}})'
    app.start(node(body)).invoke({}, CONFIG)
    assert app.outcome('b"a"', 'b"b"').startswith("unknown") and len(server.requests) == 1


def test_a_body_that_the_task_did_not_read_is_unknown_although_the_error_is_caught(app, server):
    body = f"""
with httpx.stream("GET", "{server.url}", verify=False) as reply:
    try: pass
    except BaseException: pass
"""
    app.start(node(body)).invoke({}, CONFIG)
    assert "a part of an HTTP reply" in app.outcome("try: pass", "try: reply.read()")


def test_without_record_only_replies_that_the_result_holds_are_served(tmp_path, unsealed):
    with ValidatedSaver(":memory:") as saver:
        app = ProvenApp(tmp_path, saver)
        app.start(DRAFT).invoke({"text": "Ann"}, CONFIG)
        assert "record=True" in app.outcome(*UNUSED)
        app.edit(".upper()", "").invoke({"text": "Ann"}, CONFIG)
        assert app.outcome(*reversed(UNUSED)) == "same: " and app.calls() == []


ASKS = """
draft = llm.invoke("Draft").content
first = interrupt({"draft": draft, "id": str(uuid.uuid4()), "at": time.time()})
return {"out": [draft, first, interrupt("Sure?")]}
"""


@pytest.mark.parametrize("answers", [0, 1, 2])
def test_a_node_with_questions(app, answers):
    graph = app.start(node(ASKS))
    graph.invoke({}, CONFIG)
    for _ in range(answers):
        graph.invoke(Command(resume="yes"), CONFIG)
    assert app.outcome('"draft": draft', '"draft": draft + "!"').startswith("differs")
    assert app.outcome(' + "!"', "", *UNUSED) == "same: "
    for _ in range(2 - answers):
        app.graph.invoke(Command(resume="yes"), CONFIG)
    assert app.graph.invoke(None, CONFIG)["out"][1:] == ["yes", "yes"]
    assert app.calls() == ["finish"]


def test_a_node_that_no_longer_asks_differs(app):
    app.start(node('interrupt("Pay?")')).invoke({}, CONFIG)
    assert app.outcome('interrupt("Pay?")', "pass").startswith("differs")


FAN_OUT = """
    LIMIT = 100
    async def score(item):
        return {"log": [(await llm.ainvoke(item["text"])).content[:LIMIT]]}
    def spread(state):
        return [Send("score", {"text": text}) for text in "abc"[:LIMIT]]
    builder = StateGraph(State).add_node(score).add_node(finish).add_edge("score", "finish")
    builder.add_conditional_edges(START, spread, ["score"])
"""


def test_async_sends_and_their_router(app):
    asyncio.run(app.start(FAN_OUT).ainvoke({}, CONFIG))
    assert app.outcome("= 100", "= 2").startswith("differs")
    assert app.outcome("= 2", "= 50") == "same: " and app.calls() == []


def test_every_turn_of_a_loop_must_be_the_same(app):
    app.start("""
        def count(state):
            return {"log": [min(len(state["log"]), 5)]}
        builder = StateGraph(State).add_node(count).add_node(finish).add_edge(START, "count")
        builder.add_conditional_edges("count", lambda s: "finish" if s["log"][3:] else "count")
    """).invoke({}, CONFIG)
    assert app.outcome(", 5)", ", 2)") == "differs: log[0] was 3, and is now 2"
    assert app.outcome(", 2)", ", 3)") == "same: "


SUBGRAPH = """
    INNER, OUTER = 100, 100
    def think(state):
        return {"text": llm.invoke(state["text"][:INNER]).content}
    def ask(state):
        return {"out": interrupt(state["text"][:INNER])}
    def make():
        return chain(State, think, ask).compile()
    sub = make()
    def call(state):
        return sub.invoke({"text": state["text"][:OUTER]})
    def build_and_call(state):
        return make().invoke({"text": state["text"][:OUTER]})
"""


@pytest.mark.parametrize("is_answered", [False, True])
@pytest.mark.parametrize("outer", ['("sub", sub)', "call", "build_and_call"])
def test_subgraphs(app, outer, is_answered):
    graph = app.start(f"{SUBGRAPH}\n    builder = graph_of({outer})")
    graph.invoke({"text": "hello"}, CONFIG)
    if is_answered:
        graph.invoke(Command(resume=1), CONFIG)
    assert not app.outcome("100, 100", "2, 100").startswith("same")
    if "call" in outer:
        assert "subgraph's input" in app.outcome("2, 100", "100, 2")
        app.edit("100, 2", "2, 100")
    assert app.outcome("2, 100", "50, 50") == "same: "
    if not is_answered:
        app.graph.invoke(Command(resume=1), CONFIG)
    assert app.graph.invoke(None, CONFIG)["out"] == 1 and app.calls() == ["finish"]


CONFIGURED = """
    from langgraph.config import get_config
    from langgraph.runtime import get_runtime
    def tone():
        return get_config()["configurable"].get("tone") or get_runtime().context["tone"]
    @tool
    def speak(query: str) -> str:
        "Speak."
        return tone()
    sub = chain(State, ("inner", lambda state: {"out": CALL})).compile()
    def call(state):
        return sub.invoke({}, PASSED)
    builder = graph_of(call)
"""


@pytest.mark.parametrize("call", ["tone()", 'speak.invoke("q")'])
@pytest.mark.parametrize("passed", ['{"configurable": {"tone": "dry"}}', 'context={"tone": "dry"}'])
def test_a_node_that_gives_its_subgraph_another_config_or_context(app, call, passed):
    app.start(CONFIGURED.replace("CALL", call).replace("PASSED", passed)).invoke({}, CONFIG)
    assert not app.outcome("dry", "warm").startswith("same")


def test_a_tool_is_served_without_the_keys_that_nothing_reads_but_not_past_an_override(app):
    before = """
from langchain_core.runnables import RunnableConfig
@tool
def speak(query: str, config: RunnableConfig) -> str:
    "Speak."
    ran("speak")
    return config["configurable"].get("tone", "")
"""
    source = node('return {"out": speak.invoke("q", {"configurable": {"tone": "dry"}})}', before)
    app.start(source).invoke({}, {"configurable": {"thread_id": "t", "request": "17"}})
    assert app.outcome(*UNUSED) == "same: " and app.calls() == []
    assert app.outcome("dry", "warm") == "differs: out was 'dry', and is now 'warm'"


FUNCTIONAL = """
    TASK, ENTRY = 100, 100
    @task
    def write(topic):
        return llm.invoke(topic[:TASK]).content
    @task
    def charge():
        ran("charge")
    def build(saver):
        @entrypoint(checkpointer=saver)
        def flow(topic):
            charge().result()
            drafts = [write(topic[:ENTRY] + end) for end in "12"]
            return interrupt([draft.result() for draft in drafts])
        return flow
"""


def test_the_functional_api(app):
    app.start(FUNCTIONAL).invoke("cats", CONFIG)
    assert app.outcome("100, 100", "2, 100").startswith("differs")
    assert "other arguments" in app.outcome("2, 100", "100, 2")
    assert app.outcome("100, 2", "50, 50") == "same: "
    assert app.graph.invoke(Command(resume="ok"), CONFIG) == "ok" and app.calls() == []


AGENT = """
    from langchain.agents import create_agent
    from langchain.agents.middleware import dynamic_prompt
    TOOL, PROMPT = 100, 100
    @tool
    def look_up(query: str) -> str:
        '''Look something up.'''
        return "a long answer"[:TOOL]
    @dynamic_prompt
    def prompt(request):
        return "Be brief"[:PROMPT]
    agent = create_agent(llm, [look_up], middleware=[prompt])
    builder = graph_of(("agent", agent), schema=MessagesState)
"""


@pytest.mark.parametrize("is_async", [False, True])
def test_an_agent_whose_changed_tool_runs_again(app, is_async):
    graph, given = app.start(AGENT), {"messages": [("user", "hi")]}
    asyncio.run(graph.ainvoke(given, CONFIG)) if is_async else graph.invoke(given, CONFIG)
    assert "'a long answer', and is now 'a l'" in app.outcome("100, 100", "3, 100")
    assert "makes another request" in app.outcome("3, 100", "100, 3")
    assert app.outcome("100, 3", "50, 50") == "same: " and app.calls() == []


SEARCH = """
from tests.proof.models import Search
@tool
def search(query: str) -> list:
    "Search."
    return Search(results=2).invoke(query)
CALL = {"type": "tool_call", "id": "1", "args": {"query": "q"}}
"""


def test_a_librarys_tool_that_a_node_builds_is_served_while_its_fields_are_the_same(
    tmp_path, unsealed
):
    with ValidatedSaver(":memory:") as saver:
        app = ProvenApp(tmp_path, saver)
        app.start(node('return {"out": search.invoke(CALL)}', SEARCH)).invoke({}, CONFIG)
        assert app.outcome("invoke(query)", "invoke(query[:9])") == "same: " and app.calls() == []
        assert app.outcome("results=2", "results=3").startswith("differs")


def test_a_librarys_model_is_not_served_if_it_holds_more_than_settings(app):
    before = "from langchain_core.language_models import GenericFakeChatModel as Fake"
    body = 'return {"out": Fake(messages=iter(["a"])).invoke("q").content}'
    app.start(node(body, before)).invoke({}, CONFIG)
    assert app.outcome('"a"', '"b"') == "differs: out was 'a', and is now 'b'"


def test_what_ran_before_a_handoff_is_proven_and_the_handoff_is_not(app):
    app.start("""
        THINK, LEAVE = 100, 100
        def think(state):
            return {"text": llm.invoke("hello"[:THINK]).content}
        def leave(state):
            return Command(graph=Command.PARENT, goto="finish", update={"out": "abc"[:LEAVE]})
        builder = StateGraph(State).add_node("agent", chain(State, think, leave).compile())
        builder.add_node(finish).add_edge(START, "agent")
    """).invoke({}, CONFIG)
    assert app.outcome("100, 100", "2, 100").startswith("differs")
    assert app.outcome("2, 100", "50, 100") == "same: " and app.calls() == []
    assert not app.outcome("50, 100", "50, 1").startswith("same")


RETRIEVER = """
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
class Shelf(BaseRetriever):
    k: int = 2
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(text) for text in ["a", "b", "c"][:self.k]]
shelf = Shelf()
"""


@pytest.mark.parametrize("edit", [("Shelf()", "Shelf(k=1)"), ("= 2", "= 3"), ('"b"', '"x"')])
def test_a_changed_retriever_is_not_served_its_old_reply(app, edit):
    app.start(node('return {"out": shelf.invoke("q")}', RETRIEVER)).invoke({}, CONFIG)
    assert app.outcome(*edit).startswith("differs")


OWN_CALLEES = """
from langchain_core.documents import Document
from langchain_core.language_models import SimpleChatModel
from langchain_core.retrievers import BaseRetriever
RATE, SEEN = 2, {}
TIMES = __import__("contextvars").ContextVar("times", default=1)
def rate():
    ran("callee")
    return str(RATE * SEEN.get("times", 1) * TIMES.get())
class Own(SimpleChatModel):
    speak: object = None
    @property
    def _llm_type(self):
        return "own"
    def _call(self, *args, **kwargs):
        return self.speak() if self.speak else rate()
class Shelf(BaseRetriever):
    speak: object = None
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(self.speak() if self.speak else rate())]
@tool
def price(query: str) -> str:
    "Price."
    return rate()
own, shelf = Own(), Shelf()
holding, holding_shelf = Own(speak=rate), Shelf(speak=rate)
"""
OWN_CALLS = ["own", "Own()", "holding", "shelf", "Shelf()", "holding_shelf", "price"]


@pytest.mark.parametrize("callee", OWN_CALLS)
def test_the_apps_own_callee_is_served_only_while_all_that_it_reaches_is_unchanged(app, callee):
    body = f'reply = {callee}.invoke("q")\nreturn {{"out": getattr(reply, "content", reply)}}'
    app.start(node(f"if RATE < 0: ran('never')\n{body}", OWN_CALLEES)).invoke({}, CONFIG)
    assert app.outcome(*UNUSED) == "same: " and app.calls() == []
    assert app.outcome("= 2, {}", "= 3, {}").startswith("differs")


@pytest.mark.parametrize("setting", ['SEEN["times"] = (2)', "TIMES.set(2)"])
@pytest.mark.parametrize("callee", ["own", "shelf", "price"])
def test_a_callee_that_shares_a_variable_with_its_node_runs_again(app, callee, setting):
    body = f'{setting}\nreply = {callee}.invoke("q")\n'
    body += 'return {"out": getattr(reply, "content", reply)}'
    app.start(node(body, OWN_CALLEES)).invoke({}, CONFIG)
    assert app.outcome("(2)", "(3)").startswith("differs")


@pytest.mark.parametrize("cls", ["Own", "Shelf"])
def test_a_node_that_turns_to_another_callee_is_not_served_the_first_ones_reply(app, cls):
    before = f'{OWN_CALLEES}\nBOTH = [{cls}(speak=lambda: "a"), {cls}(speak=lambda: "b")]'
    body = 'reply = BOTH[len(state) * 0].invoke("q")\n'
    body += 'return {"out": getattr(reply, "content", reply)}'
    app.start(node(body, before)).invoke({}, CONFIG)
    assert app.outcome("* 0]", "* 0 + 1]").startswith("differs")


def test_a_node_whose_error_handler_ran(app):
    app.start("""
        LIMIT = 50
        def vet(state):
            if 90 > LIMIT:
                raise ValueError("too much")
        def reject(state):
            return Command(update={"text": "reject"}, goto="finish")
        builder = StateGraph(State).add_node(vet, error_handler=reject).add_node(finish)
        builder.add_edge(START, "vet").add_edge("vet", "finish")
    """).invoke({}, CONFIG)
    assert app.outcome("= 50", "= 100").startswith("differs")
    assert app.outcome("= 100", "= 60") == "same: "


def test_a_delta_channel_is_rebuilt(app):
    app.start("""
        LIMIT = 9
        class Long(TypedDict):
            log: Annotated[list, DeltaChannel(lambda old, new: old + sum(new, []))]
        def first(state):
            return {"log": [1, 2]}
        def second(state):
            return {"log": [len(state["log"][:LIMIT])]}
        builder = graph_of(first, second, schema=Long)
    """).invoke({"log": [0]}, CONFIG)
    assert app.outcome("= 9", "= 2") == "differs: log[0] was 3, and is now 2"
    assert app.outcome("= 2", "= 3") == "same: "


def test_a_prompt_file_whose_used_part_is_unchanged(app, tmp_path):
    prompt = tmp_path / "prompt.txt"
    prompt.write_text("Be kind.\nunused")
    body = 'llm.invoke((pathlib.Path(__file__).parent / "prompt.txt").read_text().split("\\n")[0])'
    app.start(node(body)).invoke({}, CONFIG)
    prompt.write_text("Be kind.\nother")
    assert app.outcome() == "same: " and not app.saver.check(app.graph, CONFIG).stale
    prompt.write_text("Be curt.\nother")
    assert app.outcome().startswith("differs")


def test_a_prompt_that_has_moved_into_a_file_is_guarded_there(app, tmp_path):
    prompt = tmp_path / "prompt.txt"
    prompt.write_text("Be kind.")
    old = app.start(node('llm.invoke("Be kind.")'))
    old.invoke({}, CONFIG)
    from_file = '(pathlib.Path(__file__).parent / "prompt.txt").read_text()'
    assert app.outcome('"Be kind."', from_file) == "same: "
    assert app.saver.check_all(app.graph).passed
    prompt.write_text("Be curt.")
    assert app.saver.check(app.graph, CONFIG).stale and not app.saver.check(old, CONFIG).stale
    assert not app.saver.check_all(app.graph).passed


def test_no_proof_overrules_a_decision(app):
    app.start(node("pass").replace("def work", "@declare(version=1)\ndef work")).invoke({}, CONFIG)
    assert "declared" in app.outcome("version=1", "version=2")
    app.saver.invalidate("t", "work")
    assert "invalidated" in app.outcome("version=2", "version=1")


def test_no_proof_overrules_the_scope_of_the_whole_graph(tmp_path, unsealed):
    with ValidatedSaver(":memory:", scope="graph") as saver:
        app = ProvenApp(tmp_path, saver)
        app.start(node("pass")).invoke({}, CONFIG)
        assert app.outcome(*UNUSED).startswith("unknown") and saver.check(app.graph, CONFIG).stale


def test_a_run_that_is_not_all_stored_is_unknown(app):
    graph = app.start(node("pass"))
    graph.invoke({}, CONFIG, durability="exit")
    graph.invoke({}, {"configurable": {"thread_id": "pruned"}})
    app.saver.prune(["pruned"])
    app.edit(*UNUSED)
    assert app.prove("t", "pruned").thread_ids("unknown") == ["t", "pruned"]


def test_a_context_must_be_given(app):
    source = node('return {"out": runtime.context["tone"]}', arguments="state, runtime")
    app.start(source).invoke({}, CONFIG, context={"tone": "dry"})
    assert "--context" in app.outcome(*UNUSED)
    assert app.outcome(context=lambda thread_id: {"tone": "dry"}) == "same: "


def test_threads_with_the_same_inputs_share_a_replay(app):
    graph = app.start(node('return {"out": state["text"][:9]}'))
    texts = {"1": "a", "2": "a", "3": "abc"}
    for name, text in texts.items():
        graph.invoke({"text": text}, {"configurable": {"thread_id": name}})
    app.edit("[:9]", "[:2]")
    proofs = app.prove(*texts)
    assert (proofs.thread_ids("same"), proofs.replays) == (["1", "2"], 2)


def test_threads_that_a_node_can_tell_apart_share_nothing(app):
    body = 'return {"out": config["configurable"]["thread_id"] == "none"}'
    graph = app.start(node(body, arguments="state, config"))
    for name in "12":
        graph.invoke({}, {"configurable": {"thread_id": name}})
    app.edit('"none"', '"2"')
    assert app.prove("1", "2").thread_ids("same") == ["1"]


def test_a_thread_that_moves_meanwhile_gets_no_proof(app, monkeypatch):
    old = app.start(node("pass"))
    old.invoke({}, CONFIG)
    replay = Unsealed.replay

    def replay_during_a_run(*arguments):
        old.invoke({}, CONFIG)
        return replay(*arguments)

    monkeypatch.setattr(Unsealed, "replay", replay_during_a_run)
    assert "went on" in app.outcome(*UNUSED) and app.saver.check(app.graph, CONFIG).stale
