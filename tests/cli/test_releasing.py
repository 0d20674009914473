"""The commands around a deploy, and which threads a command for many may touch."""

import shlex

import pytest
from langgraph.types import Command
from markdown_it import MarkdownIt

WARM = "Be brief", "Be warm"


def advised(text, name):
    """The arguments of the one command of this name that a report suggests."""
    (line,) = {line for line in text.splitlines() if f"validated-saver {name} " in line}
    return shlex.split(line.partition("validated-saver ")[2])


def test_the_command_that_check_prints_settles_its_cause(project, database):
    project.pause("a", "b")
    project.edit(*WARM)
    command = advised(project.run("check", "shop:graph", status=1).stdout, "accept-change")

    assert "+ Be warm." in project.run(*command, "--dry-run").stdout
    project.run("check", "shop:graph", status=1)
    accepted = project.run(*command).stdout

    assert project.run("check", "shop:graph").stdout == "0 stale, 2 fresh.\n"
    (listed,) = project.json("accepted-changes")
    assert (listed["nodes"], listed["reason"]) == (["write"], "WHY")
    project.run(*advised(accepted, "revoke-change"))
    assert project.json("check", "shop:graph", status=1)["stale"] == 2
    assert "revoked" in project.run("accepted-changes", "--revoked").stdout
    project.run(*advised(project.run("check", "shop:graph", status=1).stdout, "rerun"), "--yes")
    project.run("check", "shop:graph")


@pytest.mark.parametrize("name", ["it's $(a) node", "-v"])
def test_the_command_names_any_node_and_the_database(project, database, name):
    project.edit("def write(state):", "@rename\ndef write(state):")
    project.edit("PROMPT =", f"def rename(f):\n    f.__name__ = {name!r}\n    return f\nPROMPT =")
    project.pause("t")
    project.edit(*WARM)
    report = project.run("check", "shop:graph", "--db", database, status=1).stdout

    project.run(*advised(report, "accept-change"))

    assert project.json("accepted-changes")[0]["nodes"] == [name]


def test_a_thread_whose_context_cannot_be_had_is_named_and_left_alone(project):
    project.append("def context_of(thread_id):\n    return {'a': {}}[thread_id]")
    project.pause("a", "b")
    project.edit(*WARM)

    result = project.run(
        "rerun", "shop:graph", "--all", "--context-from", "shop:context_of", "-y", status=1
    )

    assert '"b" was left alone: the function that gives its context' in result.stderr
    assert project.json("check", "shop:graph", status=1)["causes"][0]["thread_ids"] == ["b"]


def test_a_change_that_no_waiting_thread_has_met_can_be_settled_ahead(project):
    old = project.pause("done")
    old.invoke(Command(resume="yes"), project.config("done"))
    project.edit(*WARM)

    passed = project.run("check", "shop:graph")
    assert passed.stdout == "0 stale, 0 fresh.\n"
    assert "Be warm" in project.run("check", "shop:graph", "--markdown").stdout
    project.run(*advised(passed.stderr, "accept-change"))
    assert project.json("check", "shop:graph")["upcoming"] == []

    old.invoke({"topic": "late"}, project.config("during the rollout"))
    assert project.run("check", "shop:graph").stdout == "0 stale, 1 fresh.\n"


def test_a_threads_own_context_that_has_changed_is_accepted_for_that_thread(project):
    project.edit("def write(state):", "def write(state, runtime):")
    project.edit("{PROMPT} ", "{PROMPT} {runtime.context['plan']} ")
    project.append("def context_of(thread_id):\n    return {'plan': 'pro'}")
    project.pause("upgraded", context={"plan": "free"})
    check = "check", "shop:graph", "--context-from", "shop:context_of"

    report = project.run(*check, status=1).stdout
    assert "accept-change" not in report
    project.run(*advised(report, "accept"), "-y")

    project.run(*check)


def test_mistakes_change_nothing(project):
    project.pause("a")
    assert "--reason" in project.run("accept-change", "shop:graph", "write", status=2).stderr
    wrong = project.run("accept-change", "shop:graph", "wrte", "--reason", "x", status=2)
    assert "research, write" in wrong.stderr
    assert "accepted-changes" in project.run("revoke-change", "abc", status=2).stderr
    assert project.json("accepted-changes") == []


def test_accept_changed_covers_only_that_node(project):
    project.pause("t")
    project.edit(*WARM)
    project.edit("the handbook", "the wiki")

    kept = project.run(
        "accept", "shop:graph", "--changed", "write", "--reason", "tone", "-y"
    ).stdout

    (cause,) = project.json("check", "shop:graph", status=1)["causes"]
    assert cause["nodes"] == ["research"] and "wiki" not in kept


def test_releases_lists_the_labels(project):
    project.pause("a")
    project.edit("'runs.db')", "'runs.db', version='v2')")
    project.pause("b", "c")
    rows = [line.split()[:3] for line in project.run("releases").stdout.splitlines()[1:]]
    assert rows == [["(none)", "1", "1"], ["v2", "2", "2"]]


def test_users_text_stays_text_in_markdown(project):
    hostile = "``` @everyone <img src=x> [a](https://example.com) ````"
    project.pause(hostile, "b\n# heading")
    project.edit("Be brief.", f"```\n{hostile}\n~~~")

    text = project.run("check", "shop:graph", "--markdown", status=1).stdout

    tokens = MarkdownIt().parse(text)
    prose = [
        token.content
        for token in tokens
        if token.type not in ("fence", "heading_open", "heading_close")
    ]
    assert prose == ["Check failed: 2 stale, 0 fresh", "2 stale threads"]
    diff = next(token.content for token in tokens if token.info == "diff")
    assert diff.count("@everyone") == 2 and "\n-       Be brief." in diff


def test_a_renamed_graph_fails_the_check_until_it_is_named(project):
    project.edit("builder.compile(", "builder.compile(name='support', ")
    project.pause("t")
    project.edit("'support'", "'helpdesk'")
    project.edit(*WARM)

    doubt = project.run("check", "shop:graph", status=1).stdout
    for threads in (["--all"], ["t"]):
        refused = project.run("rerun", "shop:graph", *threads, "-y", status=1).stderr
        assert '"t"' in refused and "--formerly support" in refused

    assert 'Cannot tell for 1 thread: "t"' in doubt
    command = advised(doubt, "check")
    project.run(*advised(project.run(*command, status=1).stdout, "accept-change"))
    project.run(*command)
    project.load().graph.invoke(Command(resume="yes"), project.config("t"))
    project.run("check", "shop:graph", "--status", "done")


AGENTS = """
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Model(BaseChatModel):
        _llm_type = "echo"

        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, *arguments, **options):
            return ChatResult(generations=[ChatGeneration(message=AIMessage(messages[0].text))])

    def agent(prompt):
        return create_agent(Model(), system_prompt=prompt, checkpointer=graph.checkpointer)

    def make_sales():
        return agent("Sell.")

    def make_billing():
        return agent("Bill.")
"""


@pytest.mark.parametrize("form", ["{}", "make_{}"])
def test_a_repair_of_all_leaves_another_unnamed_agents_threads_alone(project, form):
    project.append(AGENTS)
    if form == "{}":
        project.append("sales, billing = make_sales(), make_billing()")
    shop = project.load()
    for name in ("sales", "billing"):
        agent = getattr(shop, name, None) or getattr(shop, f"make_{name}")()
        agent.invoke({"messages": ["Hi"]}, project.config(name))
    project.edit("Sell.", "Sell more.")
    sales, billing = (f"shop:{form.format(name)}" for name in ("sales", "billing"))

    both = project.json("check", sales, billing, "--status", "done", status=1)
    result = project.run("rerun", sales, "--status", "done", "-y", status=int(form != "{}"))

    assert [cause["thread_ids"] for cause in both["causes"]] == [["sales"]] and both["fresh"] == 1
    assert '"billing"' in result.stderr
    saver = project.load().graph.checkpointer
    assert [len(saver.events(name)) for name in ("sales", "billing")] == [1, 0]


LIFESPAN = """
    agents = {}

    def start():
        agents["sales"] = agent("Sell.")
        agents["billing"] = agent("Bill.")

    def started_sales():
        start()
        return agents["sales"]
"""


def test_agents_that_one_function_makes_are_told_apart_by_where_it_keeps_them(project):
    project.append(AGENTS + LIFESPAN)
    shop = project.load()
    shop.start()
    for name, agent in shop.agents.items():
        agent.invoke({"messages": ["Hi"]}, project.config(name))
    project.edit("Sell.", "Sell more.")

    result = project.run("rerun", "shop:started_sales", "--status", "done", "-y", status=1)

    assert '"billing" may belong to another graph' in result.stderr
    assert [len(shop.graph.checkpointer.events(name)) for name in shop.agents] == [1, 0]


def test_a_repair_of_all_gives_no_thread_another_tenants_context(project):
    project.edit("def write(state):", "def write(state, runtime):")
    project.edit("{PROMPT} ", "{PROMPT} {runtime.context['tenant']} ")
    project.append("def context_of(thread_id):\n    return {'tenant': thread_id}")
    for tenant in ("acme", "bolt"):
        project.pause(tenant, context={"tenant": tenant})
    own = "--context-from", "shop:context_of"
    assert (
        "context.tenant, which was not given" in project.run("check", "shop:graph", status=1).stdout
    )
    project.run("check", "shop:graph", *own)
    project.edit(*WARM)

    acme = "--context", '{"tenant": "acme"}'
    results = project.json("rerun", "shop:graph", "--all", *acme, "-y", status=1)
    assert ["error" in result for result in results] == [False, True]
    project.run("accept", "shop:graph", "--all", *acme, "--reason", "x", "-y", status=1)
    project.run(*advised(project.run("check", "shop:graph", *own, status=1).stdout, "rerun"), "-y")

    saver = project.load().graph.checkpointer
    for tenant in ("acme", "bolt"):
        assert f"Be warm. {tenant} " in saver.output(tenant, "write")["draft"]
