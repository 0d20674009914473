"""What the page refuses, lists and does, without a browser."""

import operator
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from inspect import signature
from typing import Annotated, Any, Literal, TypedDict

import pydantic
import pytest
from langchain_core.messages import AIMessageChunk, ChatMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from langgraph_validated_saver import ThreadBusyError, ValidatedSaver, declare, progress
from langgraph_validated_saver.views.remedies import in_page_words
from langgraph_validated_saver.web import pages, server
from tests.docs.pages import ROOT, blocks_of
from tests.released import graphs, samples
from tests.web.conftest import Forms

CONFIG = {"configurable": {"thread_id": "t"}}
MARKUP = "\u202e</pre></textarea><script>alert(1)</script><img src=x>\"'"


class Quote(BaseModel):
    price: int


class State(TypedDict, total=False):
    amount: int
    quote: Quote
    note: str
    answer: Any
    log: Annotated[list, operator.add]


def line(saver, *nodes, **options):
    builder = StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__)
    return builder.compile(saver, **options)


def review(state):
    return {"answer": interrupt(state.get("note", "Pay?"))}


def draft(state):
    return {"amount": 10, "quote": Quote(price=3), "log": ["draft"]}


def pay(state):
    return {"log": [f"paid {state['amount']}"]}


def priced(saver, price, **options):
    def assess(state):
        return {"amount": price, "note": f"Pay {price}?"}

    return line(saver, assess, review, pay, **options)


def values(graph):
    return graph.get_state(CONFIG).values


@pytest.fixture
def saver(tmp_path):
    with ValidatedSaver(tmp_path / "runs.db") as saver:
        yield saver


@pytest.mark.parametrize(
    ("token", "headers"),
    [
        ("", {}),
        ("wrong", {}),
        ("é", {}),
        (None, {"origin": "http://127.0.0.1:9000"}),
        (None, {"origin": "null"}),
        (None, {"sec-fetch-site": "cross-site"}),
        (None, {"host": "rebound.example:8000"}),
        (None, {"host": "localhost.example"}),
    ],
)
def test_a_request_without_the_token_or_from_elsewhere_is_refused(saver, visit, token, headers):
    graph = priced(saver, 10)
    graph.invoke({}, CONFIG)
    visitor = visit(graph)
    (question,) = saver.questions()
    query = {"thread": "t", "id": question.id, "token": visitor.site.token}
    if token is not None:
        query["token"] = token

    for method, path in [("GET", "/"), ("GET", "/thread"), ("POST", "/answer"), ("GET", "/none")]:
        sent = visitor.client.request(
            method, path, params=query, headers=headers, data={"as": "yes"}
        )
        assert sent.status_code == 403
        assert visitor.site.token not in sent.text and "Pay 10" not in sent.text
    assert saver.questions() == [question]


def test_it_listens_on_loopback_and_explains_a_port_that_is_taken():
    with server.listen(0) as listener:
        host, port = listener.getsockname()
        with pytest.raises(ValueError, match=f"Port {port} cannot be used"):
            server.listen(port)
    assert host == "127.0.0.1"


def test_without_a_graph_it_only_reads(saver, visit):
    priced(saver, 10).invoke({}, CONFIG)
    visitor = visit(saver=saver)
    (question,) = saver.questions()

    page = visitor.open_question()

    assert "Pay 10?" in page and "<form" not in page
    assert "Pay 10?" in visitor.get("/thread", thread="t")
    for path in ("/answer", "/retry", "/correct", "/repair", "/accept"):
        address = visitor.site.url(path, thread="t", id=question.id)
        assert visitor.client.post(address, data={"as": "yes"}).status_code == 403


def test_another_graphs_thread_is_shown_and_not_changed(saver, visit):
    priced(saver, 10, name="billing").invoke({}, CONFIG)
    visitor = visit(line(saver, draft, name="drafts"))
    (question,) = saver.questions()

    assert "cannot be answered here" in visitor.open_question()
    address = visitor.site.url("/answer", thread="t", id=question.id)
    assert "another graph" in visitor.client.post(address, data={"as": "yes"}).text
    assert saver.questions() == [question]


def test_a_thread_of_another_context_says_so_in_place_of_its_form(saver, visit):
    def assess(state, config):
        return {"amount": config["configurable"]["rate"]}

    graph = line(saver, assess, review)
    graph.invoke({}, {"configurable": {"thread_id": "t", "rate": 3}})

    for keys in ({}, {"rate": 4}):
        page = visit(graph, configurable=keys).open_question()
        assert "its own configurable.rate" in page and "<form" not in page
    assert "/answer" in visit(graph, configurable={"rate": 3}).open_question()


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([ChatMessage("Too long.", role="critic"), AIMessageChunk("Noted.")], "critic"),
        ([{"type": "ai", "content": "Hi", "tool_calls": [{"odd": 1}]}], "odd"),
        ({(1, 2): b"\xff", "items": float("nan")}, "nan"),
        ({"question": "Pay?", "message": "To whom", "amount": Decimal("1.10")}, "To whom"),
    ],
)
def test_any_value_can_be_asked_and_shown(saver, visit, value, words):
    graph = line(saver, review)
    graph.invoke({"note": value}, CONFIG)
    visitor = visit(graph)

    for page in (visitor.open_question(), visitor.get("/thread", thread="t")):
        assert words in page


def test_the_inbox_pages_and_filters(database, visit, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_SIZE", 2)
    with ValidatedSaver(database) as saver:
        graph = line(saver, review, name="claims")
        visitor = visit(graph)
        assert "<h2>Nothing" in visitor.get("/")
        for number in range(5):
            config = {"configurable": {"thread_id": number}, "metadata": {"odd": number % 2}}
            config["metadata"]["order"] = str(number)
            graph.invoke({"note": f"Claim {number}?"}, config)

        def claims(**filters):
            page, found = visitor.get("/", **filters), []
            while page:
                found.append("".join(re.findall(r"Claim (\d)", page)))
                more = [one for one in Forms(page).addresses if "after=" in one]
                page = more and visitor.client.get(more[0]).text
            return found

        assert claims() == claims(graph="claims", node="review") == ["43", "21", "0"]
        assert claims(metadata="odd=0") == ["42", "0"]
        assert claims(metadata="order = 3") == ["3"]
        assert claims(graph="other") == claims(node="pay") == [""]
        assert "key=value" in visitor.get("/", 400, metadata="odd")
        assert "No thread matches" in visitor.get("/threads", status="failed")


def test_a_wrong_address_gets_a_plain_error(saver, visit):
    visitor = visit(priced(saver, 10))

    assert "No such thread" in visitor.get("/thread", 404, thread="none")
    assert "No such thread" in visitor.get("/question", 404, thread="none", id="0")
    assert "lacks thread=" in visitor.get("/thread", 400)
    assert "no such page" in visitor.get("/nowhere", 404)
    assert "no longer kept" in visitor.get("/job", 404, id="0")


def test_users_text_stays_text_on_every_page(saver, visit):
    def build(note):
        def assess(state):
            return {"note": note + MARKUP, "log": [{MARKUP: MARKUP}]}

        return line(saver, assess, review, name=MARKUP)

    config = {"configurable": {"thread_id": MARKUP}, "metadata": {MARKUP: MARKUP}}
    build("old").invoke({}, config)
    visitor = visit(build("new"))
    question = visitor.open_question(MARKUP)
    shown = [question, visitor.get("/"), visitor.get("/threads"), visitor.get("/stale")]
    shown.append(visitor.submit(question, "/accept", {"reason": MARKUP}))
    shown.append(visitor.submit(question, "/answer", {"as": "json", "json": MARKUP}, 400))
    shown.append(visitor.submit(question, "/answer", {"as": "text", "text": MARKUP}))
    shown += [visitor.get(path, thread=MARKUP, key="log") for path in ("/thread", "/value")]

    for page in shown:
        assert "&lt;script&gt;" in page and "\\u202e" in page
        assert "<script" not in page and "<img" not in page
    assert saver.answers(MARKUP)[0].answer == MARKUP


@pytest.mark.parametrize(
    ("filled", "answer"),
    [
        ({"as": "yes"}, True),
        ({"as": "no"}, False),
        ({"as": "text", "text": "true\r\nenough"}, "true\nenough"),
        ({"as": "json", "json": '{"limit": 5}'}, {"limit": 5}),
    ],
)
def test_a_free_question_takes_yes_no_text_or_json_once(saver, visit, filled, answer):
    graph = priced(saver, 10)
    graph.invoke({}, CONFIG)
    visitor = visit(graph)
    page = visitor.open_question()

    assert "Your answer was applied" in visitor.submit(page, "/answer", filled)
    assert "by tester" in visitor.submit(page, "/answer", filled, 409)

    assert values(graph)["answer"] == answer and values(graph)["log"] == ["paid 10"]


@pytest.mark.parametrize("text", ["", "{", "NaN", "null", '{"a": 1, "a": 2}', "[" * 100_000])
def test_what_is_no_answer_leaves_the_question_open(saver, visit, text):
    graph = priced(saver, 10)
    graph.invoke({}, CONFIG)
    visitor = visit(graph)

    visitor.submit(visitor.open_question(), "/answer", {"as": "json", "json": text}, 400)

    assert len(saver.questions()) == 1 and saver.answers("t") == []


def test_a_response_schema_becomes_a_form(saver, visit):
    if "response_schema" not in signature(interrupt).parameters:
        pytest.skip("This LangGraph has no response_schema.")

    class Decision(BaseModel):
        verdict: Literal["pay", "refuse"]
        amount: int = pydantic.Field(ge=0, le=100)
        code: str = pydantic.Field("A1", pattern="^[A-Z][0-9]$")
        note: str | None = None

    def decide(state):
        return {"answer": interrupt("How much?", response_schema=Decision).model_dump()}

    graph = line(saver, decide)
    graph.invoke({}, CONFIG)
    visitor = visit(graph)
    page = visitor.open_question()
    filled = {"field0": "1", "field1": "40", "field2": "B2"}

    assert "at most 100" in visitor.submit(page, "/answer", filled | {"field1": "101"}, 400)
    assert "whole number" in visitor.submit(page, "/answer", filled | {"field1": "4,5"}, 400)
    assert "code: String should" in visitor.submit(page, "/answer", filled | {"field2": "?"}, 400)
    visitor.submit(page, "/answer", filled)

    assert values(graph)["answer"] == {
        "verdict": "refuse",
        "amount": 40,
        "code": "B2",
        "note": None,
    }


@pytest.mark.parametrize("nested", [False, True])
def test_a_correction_replaces_one_key_and_the_thread_still_waits(saver, visit, nested):
    def pay(state):
        return {"answer": [state["amount"], state["quote"].price, state["log"]]}

    graph = line(None if nested else saver, draft, pay, interrupt_before=["pay"])
    if nested:
        graph = StateGraph(State).add_node("inner", graph).add_edge(START, "inner").compile(saver)
    graph.invoke({}, CONFIG)
    visitor = visit(graph)
    first = visitor.open_question()

    def correct(page, key, text, status=200):
        name = re.search(rf'key={key}&.*?name="(key\d)"', page, re.DOTALL)[1]
        return visitor.submit(page, f"key={key}&", {name: text}, status)

    assert re.search(r"(?s)Just written by \S*draft.*<dt>amount", first)
    assert "quote.price" in correct(first, "quote", '{"price": "free"}', 400)
    page = correct(first, "amount", "7")
    page = correct(page, "quote", '{"price": 4}')
    page = correct(page, "log", '["by hand"]')
    # Whoever still has the first page open has not seen the corrections.
    correct(first, "amount", "9000", 409)
    visitor.submit(first, "/answer", status=409)
    visitor.submit(page, "/answer")

    assert values(graph)["answer"] == [7, 4, ["by hand"]]


def test_an_answer_keeps_the_breakpoints_and_limits_of_the_call(saver, visit):
    def work(state, config):
        return {"amount": 1, "log": [(config["max_concurrency"], config["recursion_limit"])]}

    graph = line(saver, draft, work, pay)
    limited = {**CONFIG, "max_concurrency": 2, "recursion_limit": 9}
    graph.invoke({}, limited, interrupt_before=["work", "pay"])
    visitor = visit(graph)

    visitor.submit(visitor.open_question(), "/answer")

    assert [question.node for question in saver.questions()] == ["pay"]
    assert list(values(graph)["log"][-1]) == [2, 9]


def test_a_click_settles_only_the_change_that_was_shown(saver, visit):
    for name, price in [("a", 10), ("b", 10), ("c", 20)]:
        priced(saver, price).invoke({}, {"configurable": {"thread_id": name}})
    graph = priced(saver, 30)
    visitor = visit(graph)
    own_page = visitor.get("/thread", thread="c")
    page = visitor.get("/stale")

    assert "Say why" in visitor.submit(page, "/accept", {"reason": " "}, 400)
    assert "2 threads accepted" in visitor.submit(page, "/accept", {"reason": "agreed"})
    assert [cause.thread_ids for cause in saver.check_all(graph).causes] == [["c"]]
    assert [(event.who, event.reason) for event in saver.events("a")] == [("tester", "agreed")]
    saver.invalidate("c", "assess")
    assert "left alone" in visitor.submit(own_page, "/accept", {"reason": "agreed"}, 400)


def test_a_repair_repeats_a_side_effect_only_if_its_box_is_ticked(saver, visit):
    def build(price):
        @declare(side_effects=True)
        def reserve(state):
            return {"note": f"Reserved {price}."}

        return line(saver, reserve, review)

    build(10).invoke({}, CONFIG)
    visitor = visit(build(20))
    page = visitor.open_question()

    assert "repeat its side effects" in page
    refusal = visitor.submit(page, "/repair", status=409)
    assert "reserve" in refusal and "Tick its box" in refusal and "the Accept button" in refusal
    assert "saver.plan" not in refusal and "allow=" not in refusal
    assert "Reserved 20." in visitor.submit(page, "/repair", {"allow0": "reserve"})


def test_long_work_shows_its_progress_and_a_failure_its_cause(saver, visit, monkeypatch):
    saved, go_on = threading.Event(), threading.Event()

    @declare(auto=False, version="1")
    def send(state):
        progress().save(None, done=2, total=5)
        saved.set()
        go_on.wait(60)
        raise RuntimeError("the bank is down")

    graph = line(saver, review, send)
    graph.invoke({}, CONFIG)
    visitor = visit(graph)
    (question,) = saver.questions()
    monkeypatch.setattr(server, "PATIENCE_SECONDS", 0)
    address = visitor.site.url("/answer", thread="t", id=question.id)
    job = visitor.client.post(address, data={"as": "yes"}).url
    assert saved.wait(60)

    assert "2 of 5" in visitor.client.get(job).text
    monkeypatch.setattr(server, "PATIENCE_SECONDS", 120)
    go_on.set()
    for page in (visitor.client.get(job).text, visitor.get("/thread", thread="t")):
        assert re.search("(?s)What stopped it.*send.*the bank is down", page)
    assert "Your answer was taken" in visitor.client.get(job).text


def test_a_repair_of_many_threads_can_be_found_again_and_stopped(saver, visit, monkeypatch):
    began, go_on = threading.Event(), threading.Event()

    def build(version):
        @declare(auto=False, version=version)
        def assess(state):
            if version == "new":
                began.set()
                go_on.wait(60)

        return line(saver, assess, review)

    for name in "abc":
        build("old").invoke({}, {"configurable": {"thread_id": name}})
    visitor = visit(build("new"))
    causes = visitor.get("/stale")
    monkeypatch.setattr(server, "PATIENCE_SECONDS", 0)
    visitor.submit(causes, "/repair")
    assert began.wait(60)

    (job,) = [one for one in Forms(visitor.get("/threads")).addresses if one.startswith("/job")]
    page = visitor.client.get(job).text
    assert "0 of 3 threads" in page and "stops after" in visitor.submit(page, "/stop")
    monkeypatch.setattr(server, "PATIENCE_SECONDS", 120)
    go_on.set()

    assert re.search("(?s)1 thread repaired.*2 threads still to go", visitor.client.get(job).text)
    assert saver.check_all(build("new")).stale == 2


def test_a_page_that_outlived_a_deploy_says_so(saver, visit):
    old = priced(saver, 10)
    old.invoke({}, CONFIG)
    saver.rerun(priced(saver, 20), CONFIG)

    assert "restart the page" in visit(old).open_question()


def test_trying_again_finishes_a_failed_run_and_approves_nothing(saver, visit):
    outage = [ConnectionError("the bank is down")]

    @declare(auto=False, version="1")
    def reserve(state):
        if outage:
            raise outage.pop()

    graph = line(saver, draft, reserve, pay, interrupt_before=["pay"])
    with pytest.raises(ConnectionError):
        graph.invoke({}, CONFIG)
    visitor = visit(graph)
    page = visitor.get("/thread", thread="t")

    assert "Paused before" in visitor.submit(page, "/retry")
    assert "moved on" in visitor.submit(page, "/retry", status=400)
    assert values(graph)["log"] == ["draft"] and saver.answers("t") == []


def test_the_inbox_marks_the_stale_questions(saver, visit):
    priced(saver, 10).invoke({}, {"configurable": {"thread_id": "old"}})
    priced(saver, 20).invoke({}, {"configurable": {"thread_id": "new"}})

    new, old = visit(priced(saver, 20)).get("/").split("<li>")[1:]

    assert "Pay 10?" in old and ">stale<" in old and ">stale<" not in new


def test_an_async_graph_is_answered_and_repaired(saver, visit):
    def build(price):
        async def assess(state):
            return {"amount": price}

        async def pay(state):
            return {"log": [state["amount"]]}

        return line(saver, assess, review, pay)

    visitor = visit(build(20))
    visitor.client.portal.call(build(10).ainvoke, {}, CONFIG)

    visitor.submit(visitor.open_question(), "/repair")
    visitor.submit(visitor.open_question(), "/answer", {"as": "yes"})

    assert saver.output("t", "pay") == {"log": [20]}


def test_who_answered_through_the_app_is_shown(saver, visit):
    graph = priced(saver, 10)
    graph.invoke({}, CONFIG)
    graph.invoke(Command(resume="fine"), {**CONFIG, "metadata": {"desk": "returns"}})

    page = visit(graph).get("/thread", thread="t")

    assert re.search(r"(?s)Answers.*returns.*Pay 10\?.*fine", page)


@pytest.mark.parametrize("version", samples.VERSIONS)
def test_the_threads_of_an_earlier_release_are_shown_and_answered(version, sqlite_path, visit):
    with graphs.open_saver(samples.restore(version, sqlite_path)) as saver:
        saver.delete_thread("encrypted")  # This saver has no key.
        for visitor in (visit(saver=saver), visit(graphs.renewal(saver))):
            assert "<code>paused</code>" in visitor.get("/")
            for thread in saver.threads():
                assert "Timeline" in visitor.get("/thread", thread=thread.thread_id)

        visitor.submit(visitor.open_question("paused"), "/answer", {"as": "yes"})

        assert saver.thread("paused").status == "done"


def test_two_clicks_at_once_pay_once(saver, visit):
    graph = priced(saver, 10)
    graph.invoke({}, CONFIG)
    visitor = visit(graph)
    address = visitor.site.url("/answer", thread="t", id=saver.questions()[0].id)

    with ThreadPoolExecutor() as pool:
        clicks = [pool.submit(visitor.client.post, address, data={"as": "yes"}) for _ in range(4)]

    assert sorted(click.result().status_code for click in clicks) == [200, 409, 409, 409]
    assert values(graph)["log"] == ["paid 10"]


def test_a_database_that_is_out_of_reach_gets_a_plain_error(tmp_path, visit):
    with ValidatedSaver(tmp_path / "no such folder" / "runs.db") as saver:
        visitor = visit(priced(saver, 10))

        for path in ("/", "/threads", "/stale"):
            assert "The database cannot be used" in visitor.get(path, 503)


def test_the_pages_remedy_for_a_busy_thread_is_to_wait(saver):
    started, go_on = threading.Event(), threading.Event()

    def slow(state):
        answer = interrupt("Pay?")
        started.set()
        go_on.wait(60)
        return {"answer": answer}

    graph = line(saver, slow)
    graph.invoke({}, CONFIG)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(graph.invoke, Command(resume="yes"), CONFIG)
        started.wait(60)
        with pytest.raises(ThreadBusyError) as busy:
            graph.invoke(Command(resume="yes"), CONFIG)
        go_on.set()
        first.result()

    said = in_page_words(str(busy.value))
    assert "the first is still running" in said and "on_busy" not in said


def test_an_unchanged_tool_can_be_permitted_but_is_not_shown_as_blocked(project, visit):
    agent = blocks_of(ROOT / "docs/agent-approvals.md")[0].text + "graph = agent\n"
    project.write("shop.py", agent.replace('{"refund": True}', "{}"))
    project.load().graph.invoke({"messages": ["It broke."]}, CONFIG)
    project.edit("at most 80", "at most 5")
    visitor = visit(project.load().graph)
    page = visitor.get("/thread", thread="t")

    assert "may reuse" in page and "repeat its side effects" not in page
    assert 'name="allow-tool0" value="tools/refund"' in page
    visitor.submit(page, "/repair", status=409)
    assert "was repaired" in visitor.submit(page, "/repair", {"allow-tool0": "tools/refund"})
