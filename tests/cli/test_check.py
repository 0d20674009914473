"""`check` and `fingerprint`."""

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.validation import surveying
from tests.faults import raw
from tests.moving.flows import Log, in_a_row, says
from tests.support.processes import start_python


def test_groups_by_cause_prints_each_diff_once_and_changes_nothing(project, database):
    graph = project.pause("a", "b", "c", "done")
    graph.invoke(Command(resume="yes"), project.config("done"))
    project.pause("early", interrupt_before=["write"])
    project.pause("unstarted", interrupt_before=["research"])
    assert project.run("check", "shop:graph").stdout == "0 stale, 5 fresh.\n"
    project.edit("Be brief", "Be warm")
    project.edit("the handbook", "the wiki")
    before = raw.rows(database)

    text = project.run("check", "shop:graph", status=1).stdout

    assert '3 stale threads: "a", "b", "c"' in text
    assert '1 stale thread: "early"\n  research, as above' in text
    assert text.count("+ Be warm.") == text.count("the wiki") == 1
    assert text.endswith("4 stale, 1 fresh.\n")
    data = project.json("check", "shop:graph", status=1)
    assert [cause["thread_ids"] for cause in data["causes"]] == [["a", "b", "c"], ["early"]]
    assert project.json("check", "shop:graph", "--status", "done", status=1)["stale"] == 1
    assert raw.rows(database) == before


def test_other_graphs_threads_are_left_out(project):
    shop = project.pause("mine")
    saver, state = shop.checkpointer, shop.builder.state_schema
    same_state = StateGraph(state).add_node("bill", lambda state: interrupt("pay?"))
    same_state.add_edge(START, "bill").compile(saver).invoke({}, project.config("bill"))
    one_shared_name = in_a_row(Log, sort=says(1), review=says(2), file=says(3))
    one_shared_name.compile(saver, interrupt_before=["file"]).invoke({}, project.config("log"))
    small = in_a_row(state, quote=lambda state: {"draft": "9 euros"}, review=lambda s: interrupt(1))
    small.compile(saver).invoke({}, project.config("quote"))

    data = project.json("check", "shop:graph")

    assert (data["stale"], data["fresh"], data["other"]) == (0, 1, 3)
    left_out = "1 thread of another graph (tests.cli.test_check:test_other_graphs_threads"
    assert left_out in project.run("check", "shop:graph").stdout


def test_a_name_tells_apart_graphs_that_look_alike(project):
    project.edit("builder.compile(", "builder.compile(name='sales', ")
    project.pause("sales")
    project.edit("'sales'", "'support'")
    project.append("\nsales = builder.compile(name='sales')\n")
    project.edit("Be brief", "Be kind")
    project.pause("support")
    assert project.json("check", "shop:graph")["other_graphs"] == {"sales": 1}


def test_renaming_every_node_does_not_pass_for_another_graph(project):
    project.pause("t")
    for name in ("research", "write", "review", "send"):
        project.edit(name, f"{name}_v2")
    assert project.json("check", "shop:graph", status=1)["stale"] == 1


FACTORIES = """
    from contextlib import asynccontextmanager, contextmanager

    print("loading the shop")

    def plain():
        return builder

    def given(checkpointer, unused=None):
        return builder.compile(checkpointer)

    async def awaited(config):
        return graph

    @contextmanager
    def opened():
        yield graph

    @asynccontextmanager
    async def opened_async():
        yield graph

    class Service:
        graph = graph
"""


FORMS = ["graph", "builder", "plain", "given", "awaited", "opened", "opened_async", "Service.graph"]


@pytest.mark.parametrize("name", FORMS)
def test_takes_any_form_of_graph_with_its_savers_options(project, name):
    project.edit("'runs.db')", "'runs.db', ignore=['SOURCE'])")
    project.append(FACTORIES)
    project.pause("t")
    project.edit("the handbook", "the wiki")
    assert project.json("check", f"shop:{name}")["fresh"] == 1
    project.edit("Be brief", "Be warm")
    assert project.json("check", f"shop:{name}", status=1)["stale"] == 1


def test_the_database_may_be_the_graphs_own_or_another(project):
    project.edit("'runs.db')", "'runs.db', scope='graph')")
    with ValidatedSaver("copy.db") as copy:
        copy.import_from(project.pause("a", "b").checkpointer, ["a"])
    project.edit("return {}", "return {'ok': 'sent'}")
    assert project.json("check", "shop.py:graph", db=False, status=1)["stale"] == 2
    assert project.json("check", "./shop.py", "--db", "copy.db", status=1)["stale"] == 1


def test_a_file_in_a_package_is_imported_under_its_full_name(project):
    project.write("src/pack/__init__.py", "")
    project.write("src/pack/words.py", "WORD = 'hello'")
    project.write(
        "src/pack/flow.py",
        """
        from langgraph.graph import START, StateGraph
        from .words import WORD
        graph = StateGraph(dict).add_node("say", lambda state: {"w": WORD}).add_edge(START, "say")
        """,
    )
    for spec in ("src/pack/flow.py:graph", "pack.flow:graph"):
        assert "hello" in project.run("fingerprint", spec).stdout


@pytest.fixture
def judged(monkeypatch):
    """The threads whose checkpoints a survey has read."""
    found, check_of = [], surveying.check_of
    monkeypatch.setattr(surveying, "check_of", lambda *a: found.append(a[-1]) or check_of(*a))
    return found


def test_threads_that_differ_only_in_context_cost_one_check(project, judged):
    project.edit("def write(state):", "def write(state, runtime):")
    project.edit("{PROMPT} ", "{PROMPT} {runtime.context['tone']} ")
    for name, tone in zip("abcd", ["dry", "dry", "warm", "odd"], strict=True):
        project.pause(name, context={"tone": tone})

    assert project.json("check", "shop:graph", status=1)["undecided"][0]["count"] == 4
    assert len(judged) == 1
    data = project.json("check", "shop:graph", "--context", '{"tone": "dry"}', status=1)
    assert [cause["thread_ids"] for cause in data["causes"]] == [["c"], ["d"]]
    assert len(judged) == 4


def test_a_new_type_is_judged_by_each_threads_own_value(project):
    graph = project.load().graph
    for name, topic in (("text", "refunds"), ("number", 7), ("text too", "late")):
        graph.invoke({"topic": topic}, project.config(name))
    project.edit("topic: str", "topic: int")
    (cause,) = project.json("check", "shop:graph", status=1)["causes"]
    assert cause["thread_ids"] == ["text", "text too"]


def test_a_damaged_thread_is_named(project):
    project.pause("t").checkpointer.close()
    with raw.connect("runs.db") as connection:
        connection.execute("UPDATE vs_checkpoints SET body = zeroblob(40)")
    assert '1 damaged thread: "t"' in project.run("check", "shop:graph", status=1).stdout
    assert project.json("verify", status=1)["damage"][0]["thread_id"] == "t"
    assert "Damage in 1 of 1 thread" in project.run("verify", status=1).stdout
    assert "is damaged" in project.run("show", "t", status=1).stderr


def test_fingerprint_lists_parts_and_the_unchecked_but_no_secret(project):
    project.append("""
        from langgraph.pregel.remote import RemoteGraph
        API_KEY = "sk-0123456789abcdef0123"
        REMOTE = RemoteGraph("mailer")
    """)
    project.edit("    return {}", "    return REMOTE.invoke({'key': API_KEY})")

    text = project.run("fingerprint", "shop:graph", db=False).stdout
    nodes = {one["node"]: one for one in project.json("fingerprint", "shop:graph")["nodes"]}

    assert "PROMPT = Answer the customer. Be brief." in text
    assert "unchecked" in text.partition("send  ")[2] and "REMOTE" in nodes["send"]["unchecked"][0]
    assert "0123456789" not in text + str(nodes)
    assert nodes["write"]["reads"] == ["facts"]
    only = project.run("fingerprint", "shop:graph", "write").stdout
    assert "      Be brief." in only and "SOURCE" not in only
    assert project.files() == {"shop.py"}


def test_a_thread_whose_worker_was_killed_is_checked_as_abandoned(project):
    project.edit("def review(state):", "def review(state):\n    os.kill(os.getpid(), 9)")
    project.edit("import operator", "import os")
    code = """
        import shop
        shop.graph.invoke({"topic": "x"}, {"configurable": {"thread_id": "t"}}, durability="sync")
    """
    with start_python(code, cwd=project.folder) as worker:
        assert worker.wait() < 0
    project.edit("Be brief", "Be warm")
    assert project.json("check", "shop:graph", "--status", "abandoned", status=1)["stale"] == 1
    assert project.json("check", "shop:graph", "--status", "running")["stale"] == 0
    assert "abandoned at review" in project.run("show", "t").stdout
