"""`prove` and `check --prove`, with a real sealed process."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from langgraph_validated_saver import UsageError, ValidatedSaver
from langgraph_validated_saver.proof import process
from langgraph_validated_saver.proof.seal import why_no_seal

needs_seal = pytest.mark.skipif(why_no_seal() is not None, reason="This system has no seal.")

APP = """
import asyncio, logging, os, queue, socket, sqlite3, subprocess, sys, threading, time
from typing import TypedDict
import httpx
from langgraph.graph import START, StateGraph
from langgraph_validated_saver import ValidatedSaver

logging.basicConfig(filename="app.log", level=logging.INFO)
client = httpx.Client()
client.get("URL/warm")
db = sqlite3.connect("own.db", isolation_level=None, check_same_thread=False)
db.execute("PRAGMA journal_mode = wal")
db.execute("CREATE TABLE IF NOT EXISTS rows (n)")
journal = open("journal.txt", "a", buffering=1)
buffered = open("journal.txt", "a")
orders, unread, bell = queue.Queue(), queue.Queue(), threading.Event()
threading.Thread(target=lambda: orders.get()(), daemon=True).start()
threading.Thread(target=lambda: bell.wait() and open("made.txt", "w"), daemon=True).start()

def grow():
    held = []
    while True:
        held.append(b"x" * 2**22)
        time.sleep(0.001)

WAYS = {
    "pooled": lambda: client.post("URL/pay"),
    "socket": lambda: socket.create_connection(("127.0.0.1", PORT)).send(b"POST /pay HTTP/1.1"),
    "file": lambda: open("made.txt", "w"),
    "child": lambda: subprocess.run(["touch", "made.txt"]),
    "sqlite": lambda: db.execute("INSERT INTO rows VALUES (1)"),
    "descriptor": lambda: journal.write("paid\\n"),
    "buffer": lambda: buffered.write("paid\\n"),
    "thread": lambda: orders.put(lambda: open("made.txt", "w")),
    "event": bell.set,
    "queue": lambda: unread.put("pay"),
    "timer": lambda: threading.Timer(60, open, ["made.txt", "w"]).start(),
    "hang": lambda: time.sleep(600),
    "exit": lambda: os._exit(3),
    "memory": grow,
}

class State(TypedDict, total=False):
    way: str
    out: str

def work(state):
    logging.info("working")
    print("working")
    # release
    return {"out": state["way"][:99]}

builder = StateGraph(State).add_sequence([work, ("finish", lambda state: None)])
builder.add_edge(START, "work")
graph = builder.compile(ValidatedSaver("runs.db"), interrupt_before=["finish"])
"""
CARELESS = """try:
        WAYS.get(state["way"], int)()
    except BaseException:
        pass"""


class Project:
    def __init__(self, folder, server):
        self.folder = folder
        self.source = APP.replace("URL", server.url).replace("PORT", str(server.server_port))

    def start(self, *threads):
        self.edit("", "")
        script = "import app; [app.graph.invoke({'way': w}, {'configurable': {'thread_id': w}})"
        assert self.python("-c", f"{script} for w in {threads!r}]").returncode == 0

    def edit(self, old, new):
        (self.folder / "app.py").write_text(self.source.replace(old, new))

    def python(self, *words):
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.run(
            [sys.executable, *words],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
        )

    def command(self, *words):
        return self.python("-m", "langgraph_validated_saver", *words)

    def events(self, thread_id):
        with ValidatedSaver(self.folder / "runs.db") as saver:
            return [event.kind for event in saver.events(thread_id)]


@pytest.fixture
def project(tmp_path, server):
    return Project(tmp_path, server)


@needs_seal
@pytest.mark.slow
def test_prove_stores_what_check_only_shows(project):
    project.start("short", "much longer")
    (project.folder / "cut.txt").write_text("5")
    project.edit("[:99]", '[: int(open("cut.txt").read())]')
    checked = project.command("check", "app:graph", "--prove", "--json")
    report = json.loads(checked.stdout)
    assert (checked.returncode, report["stale"], report["proofs"]["same"]) == (1, 1, 1)
    assert project.events("short") == []
    proven = project.command("prove", "app:graph")
    assert proven.returncode == 1 and "1 proven the same, 1 differs" in proven.stdout
    assert "out was 'much longer', and is now 'much '" in proven.stdout
    assert project.events("short") == ["proof"] and project.events("much longer") == []
    (project.folder / "cut.txt").write_text("4")
    proven = project.command("prove", "app:graph", "short", "--markdown")
    assert proven.returncode == 1 and "### Proofs" in proven.stdout and "'shor'" in proven.stdout


@needs_seal
@pytest.mark.slow
def test_a_late_import_that_reaches_outside_is_a_librarys_right_and_not_the_apps(project):
    library = project.folder / "site-packages"
    library.mkdir()
    (library / "probing.py").write_text("import subprocess; subprocess.run(['true'])")
    (project.folder / "paying.py").write_text("open('made.txt', 'w')")
    project.start("probing", "paying")
    project.source += "sys.path.append('site-packages')\n"
    project.edit("# release", "__import__(state['way'])")
    proofs = json.loads(project.command("prove", "app:graph", "--json").stdout)["threads"]
    outcomes = {proof["thread_id"]: proof["outcome"] for proof in proofs}
    assert outcomes == {"probing": "same", "paying": "unknown"}
    assert not (project.folder / "made.txt").exists()


WITH_A_TOOL = """
from langchain_core.tools import tool

@tool
def note(way: str) -> str:
    "Note."
    return way
"""


@needs_seal
@pytest.mark.slow
def test_a_changed_tool_runs_under_the_seal_and_is_named(project):
    project.source = project.source.replace("# release", 'note.invoke("a")') + WITH_A_TOOL
    project.start("short")
    project.edit("return way", 'return open("made.txt", "w").name')
    proven = project.command("prove", "app:graph")
    assert "the tool note has changed" in proven.stdout
    assert not (project.folder / "made.txt").exists()


WITH_A_CLIENT = """
def context(thread_id):
    return {"client": client, "cut": 50}

def changing_context(thread_id):
    return {"client": client, "cut": 50 if "prove" in sys.argv else 60}
"""


@needs_seal
@pytest.mark.slow
def test_a_context_that_cannot_be_pickled_is_made_in_the_sealed_process(project):
    project.start("short")
    project.source = project.source.replace("work(state)", "work(state, runtime)") + WITH_A_CLIENT
    project.edit("[:99]", '[: runtime.context["cut"]]')
    proven = project.command("prove", "app:graph", "--context-from", "app:changing_context")
    assert proven.returncode == 1 and "gave other values" in proven.stdout
    proven = project.command("prove", "app:graph", "--context-from", "app:context")
    assert proven.returncode == 0 and "1 proven the same" in proven.stdout


def prove_carelessly(project, server, ways, *options):
    project.start(*ways, "plain")
    project.edit("# release", CARELESS)
    done = project.command("prove", "app:graph", *ways, "plain", "--json", *options)
    assert done.returncode == 1, done.stderr
    proofs = {one["thread_id"]: one for one in json.loads(done.stdout)["threads"]}
    assert proofs.pop("plain")["outcome"] == "same"
    assert all(proof["outcome"] != "same" for proof in proofs.values())
    assert set(server.requests) == {"GET /warm"} and not (project.folder / "made.txt").exists()
    assert (project.folder / "journal.txt").read_text() == ""
    with closing(sqlite3.connect(project.folder / "own.db")) as db:
        assert db.execute("SELECT count(*) FROM rows").fetchall() == [(0,)]
    return {way: proof["nodes"][0]["reason"] for way, proof in proofs.items()}


@needs_seal
@pytest.mark.slow
def test_an_attempt_that_the_node_swallows_has_no_effect_and_no_proof(project, server):
    ways = ["pooled", "socket", "file", "child", "descriptor", "sqlite"]
    reasons = prove_carelessly(project, server, ways)
    assert "POST" in reasons["pooled"] and "the seal stopped it" in reasons["descriptor"]


@needs_seal
@pytest.mark.slow
def test_a_node_that_hangs_crashes_or_grows_costs_one_proof(project, server):
    ways = ["hang", "exit", "memory"]
    reasons = prove_carelessly(project, server, ways, "--timeout", "5", "--memory", "100")
    assert "within 5 s" in reasons["hang"] and "100 MiB" in reasons["memory"]
    assert "code 3" in reasons["exit"]


@needs_seal
@pytest.mark.slow
def test_an_effect_that_is_left_for_later_is_an_attempt_too(project, server):
    ways = ["buffer", "thread", "event", "queue", "timer"]
    reasons = prove_carelessly(project, server, ways)
    assert "made.txt" in reasons["thread"] and "made.txt" in reasons["event"]
    assert "in a queue" in reasons["queue"] and "the seal stopped it" in reasons["buffer"]


@needs_seal
@pytest.mark.slow
def test_a_proof_is_only_for_the_code_that_was_replayed(project):
    project.start("much longer")
    project.source += 'CUT = 5 if "prove" in sys.argv else 50\n'
    project.edit("[:99]", "[:CUT]")
    proven = project.command("prove", "app:graph")
    assert proven.returncode == 1 and "a second import" in proven.stdout


def test_where_there_is_no_seal_it_says_so(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(UsageError, match="no seal"):
        process.SealedProcess(print, process.Limits(1, 1))


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), "3"])
def test_a_limit_must_be_a_positive_number(seconds):
    with pytest.raises(UsageError, match="timeout"):
        process.Limits(seconds, 1)
