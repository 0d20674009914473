"""`questions`, `answer`, `answers` and `state`."""

import asyncio
import os

import pytest

from tests.docs.pages import ROOT, blocks_of


def ask(project, thread_id="t"):
    (question,) = project.json("questions", thread_id)
    return question["id"]


def test_questions_are_listed_filtered_and_paged(project, database):
    graph = project.pause("a", "b")
    graph.invoke({"topic": "x"}, {**project.config("c"), "metadata": {"team": "billing"}})
    project.pause("d", interrupt_before=["write"])

    def ids(*arguments):
        return [row["thread_id"] for row in project.json("questions", *arguments)]

    assert ids() == ["d", "c", "b", "a"]
    assert ids("--waiting-at", "write") == ["d"]
    assert ids("--metadata", '{"team": "billing"}') == ["c"]
    assert ids("--graph-name", "other") == []
    listing = project.run("questions", "--limit", "2")
    assert "Paused before write" in listing.stdout and ask(project, "c") in listing.stdout
    assert ids("--after", listing.stderr.split()[-1]) == ["b", "a"]
    assert "No thread" in project.run("questions", "none", status=2).stderr


def test_one_threads_question_is_printed_whole(project):
    project.edit("f\"Send {len(state['draft'])} letters?\"", '{"text": "x" * 500, "sum": 987654}')
    project.pause("t")

    assert f"text: {'x' * 500}\n  sum: 987654" in project.run("questions", "t").stdout


def test_an_answer_is_applied_once_and_recorded(project, database):
    project.pause("t")
    call = "answer", "shop:graph", "t", ask(project), '"go"', "--by", "desk"

    assert "is now done" in project.run(*call).stdout
    project.run(*call, status=1)

    assert project.json("state", "t")["ok"] == "go"
    (given,) = project.json("answers", "t")
    assert (given["answer"], given["metadata"]) == ("go", {"answered_by": "desk"})
    assert project.run("answers", "t").stdout.splitlines()[1].split()[2:5] == [
        "desk",
        "review",
        "go",
    ]


def test_an_answer_from_before_a_deploy_or_a_repair_is_refused(project):
    project.pause("t")
    old = ask(project)
    project.edit("Be brief", "Be very warm")

    assert "Be very warm" in project.run("answer", "shop", "t", old, "true", status=1).stderr
    project.run("rerun", "shop", "t", "--yes")
    assert ask(project) in project.run("answer", "shop", "t", old, "true", status=1).stderr

    assert project.json("answers", "t") == []


def test_a_wrong_answer_changes_nothing(project):
    project.pause("t")
    project.pause("held", interrupt_before=["write"])
    for arguments, words in [
        (("t", ask(project), "yes"), "not JSON"),
        (("t", ask(project), "null"), "null is no answer"),
        (("t", "review", "true"), "not a question's id"),
        (("none", ask(project), "true"), "No thread"),
        (("held", ask(project, "held"), "false"), "Give true to go on"),
    ]:
        assert words in project.run("answer", "shop", *arguments, status=2).stderr
    assert len(project.json("questions")) == 2


def test_a_node_that_fails_after_the_answer_is_reported(project):
    project.edit("return {}", "raise OSError('no mail server')")
    project.pause("t")

    result = project.run("answer", "shop", "t", ask(project), "true", status=1)

    assert "no mail server (shop.py, line" in result.stderr and "failed at send" in result.stdout
    assert "no mail server" in project.run("threads").stdout


def test_a_thread_is_answered_only_under_its_own_context(project):
    project.edit("def research(state):", "def research(state, runtime):")
    project.edit("{SOURCE}", "{runtime.context['source']}")
    project.append("def context_of(thread_id):\n    return {'source': thread_id}\n")
    project.pause("t", context={"source": "t"})
    call = "answer", "shop", "t", ask(project), "true"

    assert "--context" in project.run(*call, status=2).stderr
    assert "--context" in project.run(*call, "--context", '{"source": "x"}', status=2).stderr
    assert project.json(*call, "--context-from", "shop:context_of")["status"] == "done"


def test_an_agents_state_and_timeline_name_its_tools(project):
    project.write("shop.py", blocks_of(ROOT / "docs/agent-approvals.md")[0].text + "graph = agent")
    project.load().graph.invoke({"messages": ["It broke."]}, project.config("t"))

    assert "refund(order=7, amount=80)" in project.run("questions").stdout
    project.run("answer", "shop", "t", ask(project), '{"decisions": [{"type": "approve"}]}')

    rows = [line.split() for line in project.run("show", "t").stdout.splitlines()]
    assert {"model", "tools"} <= {row[4] for row in rows if row[5:7] == ["calls", "refund;"]}
    for options in ([], ["--graph", "shop"]):
        assert project.run("state", "t", *options).stdout.splitlines()[1:4] == [
            "  human: It broke.",
            '  ai (returns): calls refund with {"order": 7, "amount": 80}',
            "  tool (refund): Refunded 80 on order 7.",
        ]


def test_with_no_graph_nothing_that_the_stored_bytes_name_is_imported(project):
    project.write(
        "models.py",
        """
        from dataclasses import dataclass
        open("imported", "w").close()
        @dataclass
        class Quote:
            price: int
        """,
    )
    project.edit("import operator", "from models import Quote")
    project.edit("""f"{state['topic']} in {SOURCE}\"""", "Quote(5)")
    project.edit("f\"Send {len(state['draft'])} letters?\"", "state['facts']")
    project.pause("t").checkpointer.close()
    (project.folder / "imported").unlink()

    for line in ("show t", "state t", "output t research", "questions", "questions t"):
        assert '"price": 5' in project.run(*line.split(), "--json").stdout
    assert "price" in project.run("show", "t", "--html").stdout
    assert "imported" not in project.files()


BATCH = """
import asyncio
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from langgraph_validated_saver import ValidatedSaver

async def work(page):
    await asyncio.sleep(0 if page == "page-7" else 60)
    raise ValueError("cannot parse")

builder = StateGraph(dict).add_node(work)
builder.add_conditional_edges(START, lambda _: [Send("work", f"page-{n}") for n in range(30)])
graph = builder.compile(ValidatedSaver("runs.db"))
"""


def test_a_failed_batch_shows_its_cause_and_not_the_tasks_that_were_cancelled(project):
    project.write("shop.py", BATCH)
    with pytest.raises(ValueError):
        asyncio.run(project.load().graph.ainvoke({}, project.config("t")))

    for command in (["show", "t"], ["show", "t", "--html"], ["threads"]):
        text = project.run(*command).stdout
        assert "cannot parse" in text and "page-7" in text and "Cancelled" not in text


def test_the_html_file_holds_the_whole_question_and_is_private(project):
    project.edit(
        "f\"Send {len(state['draft'])} letters?\"", '{"letter": "Dear " * 999, "sum": 4711}'
    )
    project.pause("t")

    project.run("show", "t", "--html", "t.html")

    file = project.folder / "t.html"
    assert "Dear " * 999 in file.read_text() and "4711" in file.read_text()
    assert os.name == "nt" or file.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_answers_file_may_be_saved_as_windows_does(project, encoding):
    project.pause("t")
    (project.folder / "answer.json").write_bytes('"Zoë"\r\n'.encode(encoding))

    project.run("answer", "shop", "t", f" {ask(project).upper()}\r", "@answer.json")

    assert project.json("state", "t")["ok"] == "Zoë"
