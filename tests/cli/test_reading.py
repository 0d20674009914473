"""`threads`, `output` and `show`."""

import datetime
import decimal
import json

import pytest
from langchain_core.messages import AIMessage
from langgraph.types import Command

from langgraph_validated_saver import ValidatedSaver
from tests.moving import flows

HOSTILE = "[bold red]x[/] :smile: \x1b[2J\x1b]0;title\x07 \x9b \u202e\nfake row"


def test_threads_filters_and_pages(project, database):
    project.pause("a", "b", "c").invoke(Command(resume="yes"), project.config("b"))

    def ids(*arguments):
        return [row["thread_id"] for row in project.json("threads", *arguments)]

    assert ids() == ["b", "c", "a"]
    assert ids("--status", "done,failed") == ["b"]
    assert ids("--waiting-at", "review") == ["c", "a"]
    assert ids("--idle-for", "1h") == []
    (first,) = project.json("threads", "--limit", "1")
    assert ids("--after", first["cursor"]) == ["c", "a"]
    assert datetime.datetime.fromisoformat(first["updated_at"]).tzinfo
    result = project.run("threads", "--limit", "2")
    assert result.stdout.splitlines()[2].split()[:3] == ["c", "paused", "review"]
    assert "There are more" in result.stderr
    assert project.run("threads", "--status", "failed").stdout == "No thread matches.\n"


def test_output_is_the_value_as_it_is(project, database):
    graph = project.pause("t")
    graph.invoke({"topic": "returns"}, project.config("t"))
    assert project.run("output", "t", "research").stdout == "facts: returns in the handbook\n"
    assert project.json("output", "t", "research") == {"facts": "returns in the handbook"}
    passes = project.json("output", "t", "research", "--all")
    assert [one["value"]["facts"][:7] for one in passes] == ["returns", "refunds"]
    assert project.run("output", "t", "research", "--all").stdout.count("facts: ") == 2
    said = project.run("output", "t", "send", status=2).stderr
    assert "research, write" in said and "default=" not in said


def test_any_value_prints_as_strict_json(project):
    odd = [float("nan"), b"\xff", {1: {2}}, decimal.Decimal("1.5"), flows.Order("tea")]
    with ValidatedSaver("runs.db") as saver:
        node = lambda state: {"log": [*odd, AIMessage("hi")]}  # noqa: E731
        flows.in_a_row(flows.Log, odd=node).compile(saver).invoke({}, project.config("t"))
    *values, message = project.json("output", "t", "odd")["log"]
    assert values == ["nan", "_w==", {"1": [2]}, "1.5", {"item": "tea"}]
    assert message["content"] == "hi"
    assert '"item": "tea"' in project.run("output", "t", "odd").stdout


def rows_of(project, *arguments):
    return [
        (row["kind"], row["node"], "stale" * row["stale"] or "left" * (not row["on_branch"]))
        for row in project.json("show", *arguments)["timeline"]
    ]


def test_show_tells_steps_forks_edits_accepts_and_progress(project, database):
    project.edit(
        "def review(state):", "def review(state):\n    progress().save(0, done=2, total=5)"
    )
    graph, config = project.pause("t"), project.config("t")
    graph.invoke(None, list(graph.get_state_history(config))[1].config, interrupt_after=["write"])
    graph.update_state(config, {"topic": "returns"})
    project.edit("Be brief", "Be warm")
    graph = project.load().graph
    graph.checkpointer.accept(graph, config, reason="only the tone", by="release 7")
    graph.invoke(None, config)
    project.edit("the handbook", "the wiki")

    assert rows_of(project, "t", "--graph", "shop:graph") == [
        ("input", "", ""),
        ("ran", "research", "stale"),
        ("ran", "write", "left"),
        ("asked", "review", "left"),
        ("fork", "", ""),
        ("ran", "write", ""),
        ("edit", "write", ""),
        ("accept", "", ""),
        ("answered", "review", ""),  # It passed the breakpoint after `write`.
        ("progress", "review", ""),
        ("asked", "review", ""),
    ]
    text = project.run("show", "t", "--graph", "shop:graph").stdout
    for words in ("paused at review", "by release 7: only the tone", "2 of 5", "the wiki"):
        assert words in text
    assert "8 earlier lines" in project.run("show", "t", "--last", "3").stdout


def test_show_marks_only_the_current_run_as_stale(project):
    project.pause("t", "t")
    project.edit("Be brief", "Be warm")
    rows = rows_of(project, "t", "--graph", "shop:graph")
    assert [mark for _, node, mark in rows if node == "write"] == ["", "stale"]


@pytest.mark.parametrize("flow", flows.FLOWS)
@pytest.mark.parametrize("imported", [False, True])
def test_show_copes_with_every_shape_of_thread(project, flow, imported):
    build, begin, waiting = flows.FLOWS[flow]
    with ValidatedSaver("runs.db") as saver:
        first = flows.InMemorySaver() if imported else saver
        begin(build(first), project.config("t"))
        if imported:
            saver.import_from(first)
    asked = [row for row in rows_of(project, "t") if row[0] == "asked" and not row[2]]
    assert asked and waiting in (None, (asked[-1][1],))
    assert "asked" in project.run("show", "t").stdout
    assert 'class="node ' in project.run("show", "t", "--html").stdout


def test_show_counts_sends_and_tells_failures(project):
    def fail(state):
        raise RuntimeError("the bank is down")

    with ValidatedSaver("runs.db") as saver:
        flows.start(flows.fanned(saver), project.config("many"))
        flows.fail_once(flows.review(saver, fail), project.config("failed"))
    assert "work (x11)" in project.run("show", "many").stdout
    assert "the bank is down" in project.run("show", "failed").stdout


@pytest.mark.parametrize("terminal", [False, True])
def test_users_text_stays_text(project, monkeypatch, terminal):
    project.edit('"the handbook"', ascii(HOSTILE))
    project.pause(HOSTILE)
    project.edit("fake row", "other row")
    if terminal:
        monkeypatch.setenv("TTY_COMPATIBLE", "1")
    for *arguments, status in [
        ("threads", 0),
        ("check", "shop:graph", 1),
        ("show", HOSTILE, "--graph", "shop:graph", 0),
        ("output", HOSTILE, "research", 0),
        ("output", HOSTILE, "none", 2),
        ("fingerprint", "shop:graph", 0),
        ("plan", "shop:graph", "--all", 0),
        ("accept", "shop:graph", HOSTILE, "--reason", HOSTILE, "--yes", 0),
        ("show", HOSTILE, 0),
    ]:
        text = project.run(*arguments, status=status).output
        assert "[bold red]x[/] :smile: \\x1b[2J" in text, arguments
        assert not any(code in text for code in ("\x1b[2J", "\x1b]", "\x07", "\x9b", "\u202e"))
    listing = project.run("threads", "--json").stdout
    assert listing.isascii() and json.loads(listing)[0]["thread_id"] == HOSTILE


def test_a_long_listing_is_one_array(project):
    saver = project.pause("0").checkpointer
    for number in range(1, 120):
        saver.copy_thread("0", number)
    assert len(project.json("threads")) == 120
    assert len(project.run("threads").stdout.splitlines()) == 101


def test_a_pickled_value_asks_for_the_graphs_serializer(project):
    project.edit("'runs.db')", "'runs.db', serde=JsonPlusSerializer(pickle_fallback=True))")
    project.edit("import operator", "from langgraph.checkpoint.serde.jsonplus import *")
    project.edit('return {"facts": f"', 'return {"facts": range(3), "topic": f"')
    project.pause("t")
    assert "--graph" in project.run("output", "t", "research", status=2).stderr
    assert project.json("output", "t", "research", "--graph", "shop")["facts"] == "range(0, 3)"


@pytest.mark.parametrize("command", [["show", "t"], ["output", "t", "research"]])
def test_looking_without_a_graph_imports_nothing_that_the_data_names(project, database, command):
    project.write("tickets.py", TICKETS)
    project.edit("PROMPT = ", "from tickets import Ticket\nPROMPT = ")
    project.edit("f\"{state['topic']} in {SOURCE}\"", "Ticket(4711)")
    project.edit("f\"Send {len(state['draft'])} letters?\"", "Ticket(4711)")
    project.pause("t")
    (project.folder / "imported").unlink()

    assert "4711" in project.run(*command).stdout
    assert "imported" not in project.files()


TICKETS = """
    from dataclasses import dataclass

    open("imported", "w").close()

    @dataclass
    class Ticket:
        number: int
"""
