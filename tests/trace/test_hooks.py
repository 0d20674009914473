"""What the hooks hear, and which of it is an act."""

import asyncio
import logging
import os
import shutil
import smtplib
import socket
import sqlite3
import subprocess
import tempfile
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import aiohttp
import httpx
import psycopg
import pytest
import requests
import sqlalchemy
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import FakeListChatModel, FakeListLLM, GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from langgraph_validated_saver.runs.trace.hooks.databases import act_of
from langgraph_validated_saver.runs.trace.model import (
    ActKind,
    CallKind,
    Interceptor,
    StoreKey,
    Trace,
)
from langgraph_validated_saver.runs.trace.replies import Replies


def said(recorder):
    return [act.description for act in recorder.acts]


class Serving(Interceptor):
    def __init__(self, recorder, writes=()):
        self.replies = Replies(recorder.codec)
        self.replies.add(Trace.decode(recorder.finished(writes).encode()), writes)

    def before_call(self, request):
        return self.replies.take(request)


@tool
def refund(order: int) -> str:
    """Refund an order."""
    return f"refunded {order} {os.urandom(4).hex()}"


CLIENTS = {
    "httpx": lambda method, url: httpx.request(method, url, verify=False),
    "requests": requests.request,
    "urllib": lambda method, url: urllib.request.urlopen(
        urllib.request.Request(url, method=method)
    ),
}


@pytest.mark.parametrize("client", CLIENTS)
def test_only_a_request_that_can_change_something_is_an_act(recording, server, client):
    with recording() as reading:
        CLIENTS[client]("GET", f"{server.url}/prices")
        CLIENTS[client]("POST", f"{server.url}/v1/chat/completions")
    with recording() as writing:
        CLIENTS[client]("POST", f"{server.url}/pay?card=4111")
    assert said(reading) == []
    assert reading.finished(()).reads_outside
    assert said(writing) == ["sent POST to 127.0.0.1"]
    assert b"4111" not in writing.finished(()).encode()


async def test_a_request_on_a_pooled_connection_is_heard(recording, server):
    async with httpx.AsyncClient(verify=False) as client:
        await client.get(server.url)
        with recording() as recorder:
            await client.delete(server.url)
    assert said(recorder) == ["sent DELETE to 127.0.0.1"]


async def by_aiohttp(url, reads):
    async with aiohttp.ClientSession() as session, session.post(url, json={}) as reply:
        return reply.status, str(reply.url), reads and await reply.json()


async def by_async_stream(url, reads):
    client = httpx.AsyncClient(verify=False, follow_redirects=True)
    async with client, client.stream("POST", url) as reply:
        return reply.status_code, str(reply.url), reads and [x async for x in reply.aiter_lines()]


def by_stream(url, reads):
    with httpx.stream("POST", url, verify=False, follow_redirects=True) as reply:
        return reply.status_code, str(reply.url), reads and reply.read()


def by_urllib(url, reads):
    try:
        reply = urllib.request.urlopen(url, b"{}")
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return reply.status, reply.url, reads and reply.read()


def by_requests(url, reads):
    reply = requests.post(url)
    return reply.status_code, reply.url, reply.json()


READ_LATER = {
    "aiohttp": lambda *given: asyncio.run(by_aiohttp(*given)),
    "async stream": lambda *given: asyncio.run(by_async_stream(*given)),
    "stream": by_stream,
    "urllib": by_urllib,
}
POSTS = {**READ_LATER, "requests": by_requests}


@pytest.mark.parametrize("path", ["/", "/moved", "/gone"])
@pytest.mark.parametrize("post", POSTS.values(), ids=POSTS)
def test_a_recorded_http_reply_can_be_served(recording, server, post, path):
    with recording(keeps_all=True) as first:
        reply = post(server.url + path, True)
    sent = list(server.requests)
    with recording(interceptor=Serving(first)) as second:
        assert post(server.url + path, True) == reply
    assert "number" in str(reply) and server.requests == sent
    assert said(second) == said(first) == ["sent POST to 127.0.0.1"]


@pytest.mark.parametrize("post", READ_LATER.values(), ids=READ_LATER)
def test_a_body_that_was_not_read_is_not_made_up(recording, server, post):
    with recording(keeps_all=True) as first:
        reply = post(server.url, False)
    with recording(interceptor=Serving(first)):
        assert post(server.url, False) == reply
    with recording(interceptor=Serving(first)), pytest.raises(OSError, match="rest of it"):
        post(server.url, True)


HISTORY = [
    HumanMessage("Pay Ann.", id="1"),
    AIMessage("", id="2", tool_calls=[{"name": "pay", "args": {"sum": 10}, "id": "call"}]),
    ToolMessage("paid", id="3", tool_call_id="call"),
    HumanMessage("Thanks.", id="4"),
]


@pytest.mark.parametrize(
    ("index", "edit", "counts"),
    [
        (0, {"content": "Pay Bob."}, True),
        (1, {"tool_calls": [{"name": "pay", "args": {"sum": 9000}, "id": "call"}]}, True),
        (2, {"status": "error"}, True),
        (2, {"artifact": 0}, True),
        (1, {"id": "other"}, False),
    ],
)
def test_a_requests_digest_covers_the_earlier_messages(recording, index, edit, counts):
    edited = list(HISTORY)
    edited[index] = HISTORY[index].model_copy(update=edit)
    with recording() as recorder:
        FakeListChatModel(responses=["ok"]).batch([HISTORY, edited])
    first, second = recorder.finished(()).calls
    assert (first.request != second.request) == counts


def test_an_argument_is_the_same_whether_the_model_holds_it_or_is_bound_to_it(recording):
    class Provider(FakeListChatModel):
        model_kwargs: dict = {}  # noqa: RUF012

        @property
        def _identifying_params(self):
            return self.model_kwargs

    with recording() as recorder:
        Provider(responses=["ok"], model_kwargs={"tool_choice": "any"}).invoke("hi")
        Provider(responses=["ok"]).bind(tool_choice="any").invoke("hi")
    held, bound = recorder.finished(()).calls
    assert (held.request, held.settings) == (bound.request, bound.settings)


def test_an_embedder_and_a_retriever_only_look_things_up(recording, server):
    class Embedder(Embeddings):
        def embed_documents(self, texts):
            raise NotImplementedError

        def embed_query(self, text):
            return requests.post(server.url)

    class Search(BaseRetriever):
        def _get_relevant_documents(self, query):
            requests.post(server.url)
            return []

    with recording() as recorder:
        Embedder().embed_query("x")
        Search().invoke("x")
    assert len(server.requests) == 2
    assert said(recorder) == []


def test_work_in_a_plain_thread_or_pool_belongs_to_the_task(recording, server):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with recording() as recorder:
            pool.submit(requests.post, server.url).result()
            thread = threading.Thread(target=refund.invoke, args=({"order": 1},))
            thread.start()
            thread.join()
    assert said(recorder) == ["sent POST to 127.0.0.1", "called the tool refund"]


def test_work_that_outlives_the_task_is_taken_to_act(recording):
    release = threading.Event()
    with recording() as recorder:
        threading.Thread(target=release.wait).start()
    release.set()
    assert [act.kind for act in recorder.acts] == [ActKind.UNSEEN]


def test_an_unknown_client_is_taken_to_act(recording, server):
    with recording() as recorder:
        socket.create_connection(server.server_address).close()
    assert [act.kind for act in recorder.acts] == [ActKind.UNSEEN]


def test_mail_and_commands_are_acts(recording):
    client = smtplib.SMTP()
    client.sock, far_end = socket.socketpair()
    with closing(client), far_end, recording() as recorder:
        far_end.sendall(b"250 ok\r\n")
        client.mail("shop@example.com")
        subprocess.run(["true", "private"], check=True)
    assert said(recorder) == ["sent mail", "ran the command true"]


def replace_atomically(path):
    Path(f"{path}.new").write_text("x")
    os.replace(f"{path}.new", path)


def use_scratch_space(path):
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as file:
        file.write(b"x")
        Path(folder, "a").write_text("x")


def log_to(path):
    with closing(logging.FileHandler(path)) as handler:
        handler.handle(logging.makeLogRecord({"msg": "x"}))


@pytest.mark.parametrize(
    ("work", "acts"),
    [
        (lambda path: path.read_text(), []),
        (lambda path: path.write_text("x"), []),
        (replace_atomically, []),
        (use_scratch_space, []),
        (log_to, []),
        (lambda path: path.with_name("gone").unlink(missing_ok=True), []),
        (lambda path: path.open("a").close(), ["appended to the file a.txt"]),
        (lambda path: path.with_name("b").open("a").close(), ["appended to the file b"]),
        (lambda path: path.open("r+").close(), ["changed the file a.txt in place"]),
        (lambda path: path.rename(path.with_name("b")), ["moved the file a.txt"]),
        (lambda path: path.unlink(), ["removed a.txt"]),
        (lambda path: shutil.rmtree(path.parent), ["removed inbox"]),
    ],
)
def test_files(recording, tmp_path, work, acts):
    path = tmp_path / "inbox" / "a.txt"
    path.parent.mkdir()
    path.write_text("old")
    with recording() as recorder:
        work(path)
    assert said(recorder) == acts


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("SELECT count(*) FROM t WHERE a IN (1) AND b = 'delete' FOR UPDATE", None),
        ("/* insert */ with x as (select 1) select * from x", None),
        ("begin; select 1; commit", None),
        ("INSERT INTO t VALUES (1)", ActKind.DATABASE),
        ("select 1; drop table t", ActKind.DATABASE),
        ("with x as (delete from t returning *) select * from x", ActKind.DATABASE),
        ("select * into u from t", ActKind.DATABASE),
        ("explain analyze update t set a = 1", ActKind.DATABASE),
        ("select charge(7)", ActKind.UNSEEN),
    ],
)
def test_statements(statement, kind):
    assert (act_of(statement, "psycopg") or [None])[0] == kind


def test_psycopg_on_a_connection_from_before(recording, postgres_url):
    with psycopg.connect(postgres_url) as connection:
        with recording() as reading:
            connection.execute(psycopg.sql.SQL("SELECT 1"))
        with recording() as writing:
            connection.execute("CREATE TABLE t (a int)")
    assert said(reading) == []
    assert said(writing) == ["wrote to a database through psycopg"]


def test_sqlalchemy(recording):
    with sqlalchemy.create_engine("sqlite://").connect() as connection, recording() as recorder:
        connection.execute(sqlalchemy.text("SELECT 1"))
        assert said(recorder) == []
        connection.execute(sqlalchemy.text("CREATE TABLE t (a int)"))
    assert said(recorder) == ["wrote to a database through sqlalchemy"]


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_sqlite_file_that_the_task_opens(recording, tmp_path, journal):
    def run(script):
        with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
            connection.executescript(script)

    run(f"PRAGMA journal_mode = {journal}; CREATE TABLE t (a)")
    os.utime(tmp_path / "shop.db", (1.5, 1.5))
    with recording() as reading:
        run("SELECT * FROM t")
    with recording() as writing:
        run("INSERT INTO t VALUES (1)")
    assert said(reading) == []
    assert said(writing) == ["wrote to the SQLite database shop.db"]


async def test_the_store(recording):
    from langgraph_validated_saver.runs.trace.hooks.store import watch

    store = InMemoryStore()
    watch(store)
    store.put(("a",), "k", {"secret": "blue"})
    with recording(keeps_all=True) as first:
        item, found = store.get(("a",), "k"), await store.asearch(("a",))
        store.batch(op for op in [PutOp(("b",), "k", {"x": 1})])
        await store.adelete(("a",), "k")
    assert store.get(("b",), "k")
    assert list(first.store_reads) == [StoreKey(("a",), "k"), StoreKey(("a",), None)]
    assert list(first.store_writes) == [StoreKey(("b",), "k"), StoreKey(("a",), "k")]
    assert said(first) == []
    with recording(interceptor=Serving(first)) as second:
        assert (store.get(("a",), "k"), store.search(("a",))) == (item, found)
    assert b"blue" not in second.finished(()).encode()


def test_which_tools_act(recording, server):
    @tool
    def look_up(order: int) -> str:
        """Look an order up."""
        return requests.post(server.url).text

    @tool
    def transfer() -> Command:
        """Hand off."""
        return Command(graph=Command.PARENT, goto="billing")

    look_up.metadata = {"readOnlyHint": True}
    with recording() as recorder:
        look_up.invoke({"order": 1})
        transfer.invoke({})
        refund.run({"order": 1})
    trace = recorder.finished(())
    assert trace.tools == ["look_up", "transfer", "refund"]
    assert said(recorder) == ["called the tool refund"]
    assert trace.side_effects({"refund": False}.get) == []


def test_a_tools_reply_is_found_in_the_result_and_takes_the_new_id(recording):
    def call(call_id, order=1):
        request = {"type": "tool_call", "name": "refund", "args": {"order": order}, "id": call_id}
        return refund.invoke(request)

    with recording() as first:
        reply = call("old")
    writes = [("messages", [reply])]
    assert b"refunded" not in first.finished(writes).encode()
    with recording(interceptor=Serving(first, writes)):
        other, again = call("other", order=2), call("new")
    assert (again.content, again.tool_call_id) == (reply.content, "new")
    assert other.content.startswith("refunded 2")


async def joined(stream):
    return "".join([getattr(chunk, "content", chunk) async for chunk in stream])


WAYS = {
    "invoke": lambda model: model.invoke("hi"),
    "ainvoke": lambda model: model.ainvoke("hi"),
    "batch": lambda model: model.batch(["hi"]),
    "stream": lambda model: list(model.stream("hi")),
    "astream": lambda model: joined(model.astream("hi")),
}


@pytest.mark.parametrize("kind", [FakeListChatModel, FakeListLLM])
@pytest.mark.parametrize("way", WAYS)
async def test_a_waiting_tasks_model_calls_are_answered_from_its_trace(recording, kind, way):
    async def ask():
        result = WAYS[way](model)
        return await result if way.startswith("a") else result

    model = kind(responses=["one", "two"])
    with recording() as first:
        reply = await ask()
    assert [opened.call.kind for opened in first.calls] == [CallKind.MODEL]
    with recording(earlier=Trace.decode(first.waiting().encode())):
        assert await ask() == reply
        assert await ask() != reply


def test_a_reply_is_not_kept_twice_and_a_changed_one_is_not_served(recording):
    model = FakeListChatModel(responses=["Dear customer", "other"])
    with recording() as first:
        reply = model.invoke("hi")
    writes = [("draft", reply.content)]
    assert b"Dear" not in first.finished(writes).encode()
    with recording(interceptor=Serving(first, writes)):
        assert model.invoke("hi") == reply
    reply.content = "edited"
    with recording(interceptor=Serving(first, [("messages", [reply])])):
        assert model.invoke("hi").content == "other"


@pytest.mark.parametrize(
    ("metadata", "is_kept"),
    [
        ({"normalized_finish_reason": "stop", "usage": {"input": 3, "service_tier": "x"}}, True),
        ({"created_at": "2025-01-01T00:00:00Z", "done": True, "logprobs": None}, True),
        ({"grounding": {"query": "Ann's address"}}, False),
        ({"citations": ["https://example.com"]}, False),
    ],
)
def test_the_rest_of_a_reply_is_kept_only_if_it_is_impersonal(recording, metadata, is_kept):
    model = GenericFakeChatModel(messages=iter([AIMessage("Dear", response_metadata=metadata)]))
    with recording() as first:
        writes = [("draft", (model | StrOutputParser()).invoke("hi"))]
    [call] = first.finished(writes).calls
    assert bool(call.kept) == is_kept
    if is_kept:
        with recording(interceptor=Serving(first, writes)):
            assert model.invoke("hi").content == "Dear"


def test_an_interceptor_prevents_an_act(recording, server):
    class Forbidding(Interceptor):
        def before_act(self, act):
            raise PermissionError(act.description)

    with recording(interceptor=Forbidding()) as recorder, pytest.raises(PermissionError):
        requests.post(server.url)
    assert server.requests == []
    assert isinstance(recorder.refusal, PermissionError)
