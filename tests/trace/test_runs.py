"""What real runs leave in their tasks' traces, and what follows from it."""

import asyncio
import os
import pickle
import subprocess
import sys
import textwrap

import pytest
from langchain_core.messages import AIMessage
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from langgraph_validated_saver import StaleAnswerError, StaleCheckpointError, ValidatedSaver
from langgraph_validated_saver.runs.trace import files
from langgraph_validated_saver.runs.trace.model import ActKind, CallKind
from langgraph_validated_saver.runs.trace.stored import trace_of
from langgraph_validated_saver.storage.reading import WRITES
from langgraph_validated_saver.storage.rows import WriteRow
from tests.support.releases import CONFIG, App

MODEL = """
import datetime, pathlib, time, uuid, httpx
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool

class Model(BaseChatModel):
    @property
    def _llm_type(self):
        return "test"
    def _generate(self, messages, *args, **kwargs):
        ran("model")
        return ChatResult(generations=[ChatGeneration(message=AIMessage(uuid.uuid4().hex))])

llm = Model()
HERE = pathlib.Path(__file__).parent

class State(TypedDict, total=False):
    text: str
    ok: bool

def finish(state):
    ran("finish")
"""


PAY = {"name": "pay", "args": {}, "id": "1"}


def release(app, source, **options):
    return app.release(MODEL + textwrap.dedent(source), **options)


def rows_of(saver):
    store = saver._store
    found = store.read(lambda tx: tx.rows(f"{WRITES} ORDER BY seq", ()))
    return [WriteRow.read(store.codec, row) for row in found]


def trace(saver, node):
    return trace_of(row for row in rows_of(saver) if row.node == node)


def kept_replies(saver):
    traces = filter(None, (trace_of([row]) for row in rows_of(saver)))
    return [call.kept for one in traces for call in one.calls if call.kept]


async def drain(stream):
    return [chunk async for chunk in stream]


WAYS = {
    "invoke": lambda graph, given: graph.invoke(given, CONFIG),
    "stream": lambda graph, given: list(graph.stream(given, CONFIG, stream_mode="messages")),
    "ainvoke": lambda graph, given: asyncio.run(graph.ainvoke(given, CONFIG)),
    "events": lambda graph, given: asyncio.run(drain(graph.astream_events(given, CONFIG))),
}
every_way = pytest.mark.parametrize("run", WAYS.values(), ids=WAYS)


@every_way
def test_each_task_has_its_own_trace(app, server, run):
    graph = release(app, f"""
        def think(state):
            return {{"text": llm.invoke("hello").content}}
        def post(state):
            httpx.post("{server.url}/pay")
        builder = StateGraph(State).add_node(think).add_node(post)
        builder.add_edge(START, "think").add_edge(START, "post")
    """)  # fmt: skip
    run(graph, {})
    think, post = trace(app.saver, "think"), trace(app.saver, "post")
    assert [call.kind for call in think.calls] == [CallKind.MODEL] and not think.acts
    assert [act.kind for act in post.acts] == [ActKind.HTTP]
    assert {row.node for row in rows_of(app.saver) if row.note.side_effects} == {"post"}


def test_a_node_with_fallbacks_is_traced(app):
    release(app, """
        from langchain_core.runnables import RunnableLambda
        from langgraph.prebuilt import ToolNode
        @tool
        def pay() -> str:
            "Pay."
            return "paid"
        tools = ToolNode([pay]).with_fallbacks([RunnableLambda(finish)])
        builder = chain(MessagesState, ("tools", tools))
    """).invoke({"messages": [AIMessage("", tool_calls=[PAY])]}, CONFIG)  # fmt: skip
    assert trace(app.saver, "tools").tools == ["pay"]


DISCARDS_ITS_REPLY = """
    def think(state):
        return {"ok": bool(llm.invoke("hello").content)}
    builder = chain(State, think, finish)
"""


def test_a_reply_that_the_state_lacks_is_not_kept(app):
    release(app, DISCARDS_ITS_REPLY).invoke({}, CONFIG)
    assert trace(app.saver, "think").calls and not kept_replies(app.saver)


def test_recorded_replies_are_encrypted_and_go_with_their_run(tmp_path):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    with ValidatedSaver(tmp_path / "a.db", record=True, serde=serde) as saver:
        graph = release(App(tmp_path, saver), DISCARDS_ITS_REPLY)
        graph.invoke({}, CONFIG)
        [first] = kept_replies(saver)
        text = saver._store.codec.loads(first.tag, first.data).content
        assert not any(text.encode() in file.read_bytes() for file in tmp_path.glob("a.db*"))
        graph.invoke({}, CONFIG)
        [second] = kept_replies(saver)
        assert second != first
        saver.prune(["t"])
        assert not kept_replies(saver)


ERASERS = {
    "new input": lambda app: app.graph.invoke({"ok": True}, CONFIG, interrupt_before=["think"]),
    "delete_thread": lambda app: app.saver.delete_thread("t"),
    "delete_for_runs": lambda app: app.saver.delete_for_runs(["run-1"]),
    "prune": lambda app: app.saver.prune(["t"]),
    "expire": lambda app: app.saver.expire(0, keep_last=1),
}


@pytest.mark.parametrize("erase", ERASERS.values(), ids=ERASERS)
def test_a_subgraphs_replies_go_with_their_run_too(tmp_path, erase):
    source = DISCARDS_ITS_REPLY + '    builder = chain(State, ("think", builder.compile()), finish)'
    with ValidatedSaver(record=True) as saver:
        app = App(tmp_path, saver)
        release(app, source).invoke({}, {**CONFIG, "metadata": {"run_id": "run-1"}})
        assert kept_replies(saver)
        erase(app)
        assert not kept_replies(saver)


DRAFTS_AND_ASKS = """
    def review(state):
        draft = llm.invoke(f"Draft {uuid.uuid4()} at {datetime.datetime.now()}").content
        soon = datetime.datetime.now() + datetime.timedelta(hours=1)
        asked = {"draft": draft, "id": str(uuid.uuid4()), "at": time.time(), "by": soon}
        return {"ok": interrupt(asked)}
    builder = chain(State, review, finish)
"""


@every_way
def test_a_resumed_node_does_not_pay_for_its_model_again(app, run):
    graph = release(app, DRAFTS_AND_ASKS)
    run(graph, {})
    assert app.calls() == ["model"] and kept_replies(app.saver)
    run(graph, Command(resume=True))
    assert app.calls() == ["finish"] and not kept_replies(app.saver)


def test_a_node_in_a_subgraph_is_answered_from_its_trace_too(app):
    graph = release(app, DRAFTS_AND_ASKS + '    builder = chain(State, ("sub", builder.compile()))')
    graph.invoke({}, CONFIG)
    assert graph.invoke(Command(resume=True), CONFIG) == {"ok": True}
    assert app.calls() == ["model", "finish"]


ASKS_FROM_THE_STORE = """
    def review(state, store):
        first = interrupt(f"Pay {store.get(('bills',), 'a').value['sum']}?")
        return {"ok": first and interrupt("Sure?")}
    builder = chain(State, review, finish)
"""


@pytest.mark.parametrize("answered", [0, 1])
def test_an_answer_does_not_outlive_the_data_of_its_question(app, answered):
    store = InMemoryStore()
    store.put(("bills",), "a", {"sum": 10})
    graph = release(app, ASKS_FROM_THE_STORE, store=store)
    graph.invoke({}, CONFIG)
    for _ in range(answered):
        graph.invoke(Command(resume=True), CONFIG)
    store.put(("bills",), "a", {"sum": 9000})
    with pytest.raises(StaleAnswerError) as refused:
        graph.invoke(Command(resume=True), CONFIG)
    [question] = refused.value.questions
    assert question.value == "Pay 9000?" and app.calls() == []
    graph.invoke(Command(resume={question.id: True}), CONFIG)
    assert [one.value for one in app.saver.questions("t")] == ["Sure?"]
    assert graph.invoke(Command(resume=True), CONFIG) == {"ok": True}


def test_a_uuid_that_was_looked_up_is_part_of_the_question(app):
    store = InMemoryStore()
    store.put(("bills",), "a", {"sum": "2f1c1a52-6f0e-4a57-9d53-0c1d6f6f3a11"})
    graph = release(app, ASKS_FROM_THE_STORE, store=store)
    graph.invoke({}, CONFIG)
    store.put(("bills",), "a", {"sum": "9b7e0d04-1111-4c3a-8e2f-5a5a5a5a5a5a"})
    with pytest.raises(StaleAnswerError):
        graph.invoke(Command(resume=True), CONFIG)


READERS = {
    "plain": 'def load():\n    return (HERE / "prompts" / "tone.txt").read_text()',
    "cached": "import functools\n@functools.cache\ndef load():\n"
    '    return (HERE / "prompts" / "tone.txt").read_text()',
    "jinja": "import jinja2\nenv = jinja2.Environment(loader=jinja2.FileSystemLoader(HERE))\n"
    'def load():\n    return env.get_template("prompts/tone.txt").render()',
}
USES_LOAD = """
def draft(state):
    return {"text": load()}
builder = chain(State, draft, finish)
"""


@pytest.fixture
def prompt(tmp_path):
    (tmp_path / "prompts").mkdir()
    path = tmp_path / "prompts" / "tone.txt"
    path.write_text("Be polite.")
    return path


FINDERS = {
    "glob": 'str([p.read_text() for p in (HERE / "prompts").glob("*.txt")])',
    "listdir": 'str(os.listdir(HERE / "prompts"))',
    "exists": 'str((HERE / "prompts" / "extra.txt").exists())',
    "isfile": 'str(os.path.isfile(HERE / "prompts" / "extra.txt"))',
}


@pytest.mark.parametrize("decorator", ["", "@functools.cache"])
@pytest.mark.parametrize("finder", FINDERS.values(), ids=FINDERS)
def test_an_added_prompt_file_counts(app, prompt, finder, decorator):
    source = f"import functools, os\n{decorator}\ndef load():\n    return {finder}"
    graph = release(app, source + USES_LOAD, interrupt_before=["finish"])
    graph.invoke({}, CONFIG)
    (prompt.parent / ".tone.txt.swp").write_text("An editor's.")
    assert not app.saver.check(graph, CONFIG).stale

    (prompt.parent / "extra.txt").write_text("Be brief.")

    with pytest.raises(StaleCheckpointError, match=r"extra\.txt"):
        graph.invoke(None, CONFIG)
    app.saver.accept_change(graph, "draft", reason="It is for later threads.")
    assert not app.saver.check(graph, CONFIG).stale


def test_an_added_folder_of_a_skill_counts(app, prompt):
    (prompt.parent / "a").mkdir()
    (prompt.parent / "a" / "SKILL.md").write_text("Add up.")
    load = 'def load():\n    return str([p.read_text() for p in HERE.glob("prompts/*/SKILL.md")])'
    graph = release(app, load + USES_LOAD, interrupt_before=["finish"])
    graph.invoke({}, CONFIG)

    (prompt.parent / "b").mkdir()

    assert [change.name for change in app.saver.check(graph, CONFIG).changes] == ["prompts/*"]


def test_a_wrapped_test_for_a_file_can_still_be_sent_to_another_process(app):
    assert pickle.loads(pickle.dumps(os.path.exists)) is os.path.exists


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_a_prompt_file_counts_although_an_earlier_run_read_it(app, prompt, reader):
    graph = release(app, reader + USES_LOAD, interrupt_before=["finish"])
    graph.invoke({}, {"configurable": {"thread_id": "earlier"}})
    graph.invoke({}, CONFIG)
    prompt.write_bytes(b"\xef\xbb\xbfBe polite.")
    assert not app.saver.check(graph, CONFIG).stale
    prompt.write_text("Be stern.")
    with pytest.raises(StaleCheckpointError, match=r"(?s)tone\.txt.*polite.*stern"):
        graph.invoke(None, CONFIG)


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_a_prompt_counts_after_more_files_than_a_trace_lists(app, prompt, reader, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILES", 2)
    for name in "abc":
        (app.folder / f"{name}.pdf").write_text(name)
    scan = '    [path.read_bytes() for path in HERE.glob("*.pdf")]\n    return {'
    source = reader + USES_LOAD.replace("    return {", scan)
    release(app, source, interrupt_before=["finish"]).invoke({}, CONFIG)
    (app.folder / "c.pdf").write_text("another document")
    assert not app.changed("t")
    prompt.write_text("Be stern.")
    assert app.changed("t") == ("draft",)


WARM = """
import functools, pathlib
HERE = pathlib.Path(__file__).parent
@functools.cache
def load(name):
    return (HERE / "prompts" / f"{name}.txt").read_text()
load("tone")
"""
WARM_BY_HAND = (
    WARM.replace("@functools.cache", "KEPT = {}")
    .replace("    return (", "    if name not in KEPT: KEPT[name] = (")
    .replace('load("tone")', '    return KEPT[name]\nload("tone")')
)
USES_WARM = """
from langgraph.graph import START, StateGraph
builder = StateGraph(dict).add_node("draft", lambda state: {"text": loading.load("tone")})
saver, config = ValidatedSaver(), {"configurable": {"thread_id": "t"}}
graph = builder.add_edge(START, "draft").compile(saver, interrupt_after=["draft"])
graph.invoke({}, config)
for name in ("unread", "tone"):
    open(f"prompts/{name}.txt", "w").write("Be stern.")
    print(saver.check(graph, config).stale)
"""
OURS, THEIRS = "from langgraph_validated_saver import ValidatedSaver\n", "import loading\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loader", "imports"),
    [(WARM, THEIRS + OURS), (WARM_BY_HAND, OURS + THEIRS)],
    ids=["lru", "own"],
)
def test_a_prompt_counts_that_was_cached_before_there_was_a_saver(
    tmp_path, prompt, loader, imports
):
    prompt.with_name("unread.txt").write_text("Unread.")
    (tmp_path / "loading.py").write_text(loader)
    (tmp_path / "app.py").write_text(imports + USES_WARM)
    done = subprocess.run([sys.executable, "app.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["False", "True"], done.stderr


FILE_WORK = {
    "a fixed name": ('(HERE / "draft.txt").write_text("x")', False),
    "scratch space": ('(one := HERE / uuid.uuid4().hex).write_text("x"); one.unlink()', False),
    "text in memory": ("csv.writer(io.StringIO()).writerow([1])", False),
    "a uuid": ('(HERE / f"{uuid.uuid4()}.eml").write_text("x")', True),
    "a time": ('(HERE / time.strftime("%Y%m%d-%H%M%S.job")).write_text("x")', True),
    "exclusively": ('open(HERE / "order", "x").close()', True),
    "a maildir": ('mailbox.Maildir(HERE / "mail").add("Subject: x")', True),
    "a zip file": ('zipfile.ZipFile(HERE / "a.zip", "a").close()', True),
    "an open writer": ("WRITER.writerow([1])", True),
}


@pytest.mark.parametrize(("work", "acts"), FILE_WORK.values(), ids=FILE_WORK)
def test_a_file_that_a_repeat_would_add_to_is_an_act(tmp_path, work, acts):
    with ValidatedSaver() as saver:
        app = App(tmp_path, saver)
        release(app, f"""
            import csv, io, mailbox, zipfile
            LEDGER = open(HERE / "ledger.csv", "a")
            WRITER = csv.writer(LEDGER)
            def work(state):
                {work}
            builder = chain(State, work)
        """).invoke({}, CONFIG)  # fmt: skip
        app.module.LEDGER.close()
        assert bool(trace(saver, "work").acts) == acts


def test_a_file_is_not_charged_to_a_node_that_only_leads_to_its_reader(app, prompt):
    graph = release(app, """
        def convert(state):
            return {"ok": True}
        def screen(state):
            found = {}
            found["text"] = (HERE / "prompts" / "tone.txt").read_text()
            return found
        builder = chain(State, convert, screen, finish)
    """, interrupt_before=["finish"])  # fmt: skip
    graph.invoke({}, {"configurable": {"thread_id": "earlier"}})
    graph.invoke({}, CONFIG)
    prompt.write_text("Be stern.")
    assert app.changed("t") == ("screen",)


def test_a_settings_file_with_no_extension_counts_by_its_digest(app, tmp_path):
    (tmp_path / "LIMIT").write_text("fifty")
    loader = 'def load():\n    return str(len((HERE / "LIMIT").read_text()))'
    release(app, loader + USES_LOAD, interrupt_before=["finish"]).invoke({}, CONFIG)
    assert not app.changed("t")
    (tmp_path / "LIMIT").write_text("ninety")
    report = app.saver.check(app.graph, CONFIG)
    assert report.stale and "fifty" not in str(report)


STRANGERS = {
    "a word": 'def draft(state):\n    return {"text": "load"}',
    "a namesake": 'def load():\n    return "x"\ndef draft(state):\n    return {"text": load()}',
}


@pytest.mark.parametrize("stranger", STRANGERS.values(), ids=STRANGERS)
def test_a_cached_file_is_not_charged_to_a_node_that_cannot_reach_its_reader(app, prompt, stranger):
    release(app, READERS["cached"] + USES_LOAD).invoke({}, {"configurable": {"thread_id": "other"}})
    source = f"{stranger}\nbuilder = chain(State, draft, finish)"
    release(app, source, interrupt_before=["finish"]).invoke({}, CONFIG)
    prompt.write_text("Be stern.")
    assert not app.changed("t")


def test_a_file_that_a_check_reads_is_not_charged_to_the_function_that_asked(app, prompt):
    graph = release(app, READERS["plain"] + USES_LOAD, interrupt_before=["finish"])
    graph.invoke({}, {"configurable": {"thread_id": "other"}})
    release(app, """
        SEEN = {}
        def watch(check=None):
            SEEN["last"] = check and check()
        def monitor(state):
            watch()
        builder = chain(State, monitor, finish)
    """, interrupt_before=["finish"])  # fmt: skip
    app.module.watch(lambda: app.saver.check(graph, {"configurable": {"thread_id": "other"}}))
    app.graph.invoke({}, CONFIG)
    assert not trace(app.saver, "monitor").prompt_files


def test_a_file_that_the_app_wrote_is_data(app, tmp_path):
    graph = release(app, """
        def draft(state):
            (HERE / "notes.txt").write_text("first")
            return {"text": (HERE / "notes.txt").read_text()}
        builder = chain(State, draft, finish)
    """, interrupt_before=["finish"])  # fmt: skip
    graph.invoke({}, CONFIG)
    (tmp_path / "notes.txt").write_text("second")
    assert not app.saver.check(graph, CONFIG).stale


CACHED = """
from langgraph.types import CachePolicy
def draft(state):
    ran("draft")
    return {"text": "A: " + load()}
builder = StateGraph(State).add_node(draft, cache_policy=CachePolicy()).add_node(finish)
builder.add_edge(START, "draft").add_edge("draft", "finish")
"""


@pytest.mark.parametrize("is_async", [False, True])
def test_a_cache_entry_serves_only_the_code_and_files_that_filled_it(app, prompt, is_async):
    def text(graph, thread):
        config = {"configurable": {"thread_id": thread}}
        result = asyncio.run(graph.ainvoke({}, config)) if is_async else graph.invoke({}, config)
        return result["text"], app.calls()

    options = {"cache": InMemoryCache(), "interrupt_before": ["finish"]}
    graph = release(app, READERS["plain"] + CACHED, **options)
    assert text(graph, "1") == ("A: Be polite.", ["draft"])
    assert text(graph, "t") == ("A: Be polite.", [])
    prompt.write_text("Be stern.")
    assert app.saver.check(graph, CONFIG).stale
    assert text(graph, "3") == ("A: Be stern.", ["draft"])
    graph = app.edit("A: ", "B: ")
    assert text(graph, "4") == ("B: Be stern.", ["draft"])
    graph.clear_cache()
    assert text(graph, "5") == ("B: Be stern.", ["draft"])


def test_a_node_whose_error_handler_ran_has_a_result(app):
    graph = release(app, """
        LIMIT = 50
        def vet(state):
            if 90 > LIMIT:
                raise ValueError("too much")
            return {"text": "pay"}
        def reject(state):
            return Command(update={"text": "reject"}, goto="finish")
        builder = StateGraph(State).add_node(vet, error_handler=reject).add_node(finish)
        builder.add_edge(START, "vet").add_edge("vet", "finish")
    """, interrupt_before=["finish"])  # fmt: skip
    assert graph.invoke({}, CONFIG) == {"text": "reject"}
    assert not app.saver.check(graph, CONFIG).stale
    graph = app.edit("LIMIT = 50", "LIMIT = 100")
    assert app.saver.check(graph, CONFIG).changes.nodes == ("vet",)
    assert app.saver.rerun(graph, CONFIG) == {"text": "pay"}


def test_a_router_that_update_state_ran_is_judged_without_its_node(app):
    graph = release(app, """
        def review(state):
            return {"text": "unused"}
        def manager(state):
            pass
        builder = StateGraph(State).add_node(review).add_node(manager).add_node(finish)
        builder.add_edge(START, "review")
        builder.add_conditional_edges(
            "review", lambda state: "manager" if 90 > 100 else "finish", ["manager", "finish"]
        )
    """, interrupt_before=["review", "manager", "finish"])  # fmt: skip
    graph.invoke({}, CONFIG)
    graph.update_state(CONFIG, {"ok": True}, as_node="review")
    assert not app.saver.check(app.edit("unused", "other"), CONFIG).stale
    graph = app.edit("> 100", "> 50")
    with pytest.raises(StaleCheckpointError, match="review"):
        graph.invoke(None, CONFIG)
    app.saver.rerun(graph, CONFIG)
    assert app.state().next == ("manager",) and app.state().values == {"ok": True}


KILLED = """
import asyncio, os, sys, time
from typing import TypedDict
from langgraph.graph import START, StateGraph
from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.storage.writing import ThreadWriter

commit = ThreadWriter.commit
ThreadWriter.commit = lambda *args: (time.sleep(0.1), commit(*args))[1]

class State(TypedDict, total=False):
    done: bool

def charge(state):
    with open("charges", "a") as file:
        file.write("x")

def later(state):
    os._exit(9)

builder = StateGraph(State).add_sequence([charge, later]).add_edge(START, "charge")
graph = builder.compile(ValidatedSaver("runs.db"))
config = {"configurable": {"thread_id": "t"}}
asyncio.run(graph.ainvoke({}, config)) if sys.argv[1] == "async" else graph.invoke({}, config)
"""


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_task_that_acted_is_committed_before_the_next_step(tmp_path, mode):
    (tmp_path / "app.py").write_text(KILLED)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "app.py", mode], cwd=tmp_path, env=environment)
    assert done.returncode == 9 and (tmp_path / "charges").read_text() == "x"
    with ValidatedSaver(tmp_path / "runs.db") as saver:
        assert [act.kind for act in trace(saver, "charge").acts] == [ActKind.FILE]
