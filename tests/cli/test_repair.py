"""`plan`, `rerun`, `accept` and `invalidate`."""

import asyncio

import pytest
from langgraph.types import Command

from langgraph_validated_saver import StaleCheckpointError
from tests.faults import raw


def stale_ids(project):
    shop = project.load()
    causes = shop.graph.checkpointer.check_all(shop.graph).causes
    return sorted(name for cause in causes for name in cause.thread_ids)


def draft_of(project, thread_id):
    return project.load().graph.get_state(project.config(thread_id)).values["draft"]


def test_plan_then_rerun_one_thread_then_all(project, database):
    project.pause("a", "b", "c")
    project.edit("Be brief", "Be warm")
    project.pause("fresh")
    before = raw.rows(database)

    text = project.run("plan", "shop:graph", "--all").stdout
    assert 'Plan for 3 threads ("a", "b", "c")' in text
    assert text.count("PROMPT changed") == 1
    (plan,) = project.json("plan", "shop:graph", "a")
    assert (plan["will_run"], plan["reused"]) == (["write"], ["research"])
    assert raw.rows(database) == before

    asked = project.run("rerun", "shop:graph", "a", answer="y\n")
    assert "PROMPT changed" in asked.stderr and asked.stdout.endswith("1 thread repaired.\n")
    assert "Be warm" in draft_of(project, "a")
    assert stale_ids(project) == ["b", "c"]
    assert [r["thread_id"] for r in project.json("rerun", "shop:graph", "--all", "-y")] == [
        "b",
        "c",
    ]
    assert "1 already fresh" in project.run("rerun", "shop:graph", "a", "--yes").stdout
    assert project.run("rerun", "shop:graph", "--all").stdout == "No stale thread matches.\n"
    assert {row["status"] for row in project.json("threads")} == {"paused"}


@pytest.mark.parametrize(
    "command",
    [
        ("rerun", "shop:graph", "t"),
        ("accept", "shop:graph", "--all", "--reason", "fine"),
        ("invalidate", "t"),
        ("prune", "--older-than", "0", "--status", "paused"),
    ],
    ids=lambda command: command[0],
)
def test_nothing_is_changed_without_a_yes(project, command):
    project.pause("t")
    project.edit("Be brief", "Be warm")
    before = raw.rows("runs.db")
    assert "Nothing was changed" in project.run(*command, answer="n\n", status=1).stderr
    assert "--yes" in project.run(*command, answer="", status=2).stderr
    assert raw.rows("runs.db") == before
    project.run(*command, answer="yes\n")
    assert raw.rows("runs.db") != before


def test_filters_choose_among_the_stale(project):
    project.pause("late")
    project.pause("early", interrupt_before=["write"])
    project.edit("Be brief", "Be warm")
    project.edit("the handbook", "the wiki")

    def chosen(*filters):
        return [plan["thread_id"] for plan in project.json("plan", "shop:graph", *filters)]

    assert sorted(chosen("--all")) == ["early", "late"]
    assert chosen("--waiting-at", "write") == ["early"]
    assert chosen("--all", "--changed", "write") == ["late"]
    assert chosen("--idle-for", "1d") == chosen("--status", "failed") == []


def test_side_effects_need_allow(project):
    project.edit("def write", "@declare(side_effects=True)\ndef write")
    project.pause("a", "b")
    project.edit("Be brief", "Be warm")
    assert "--allow write" in project.run("plan", "shop:graph", "a", status=1).stdout
    said = project.run("rerun", "shop:graph", "--all", "--yes", status=1).stderr
    assert said.count("--allow") == 1 and "1 more" in said
    project.run("rerun", "shop:graph", "--all", "--yes", "--allow", "write")
    assert stale_ids(project) == []


def test_a_node_that_raises_stops_only_its_own_thread(project):
    project.pause("good").invoke({"topic": "bad"}, project.config("bad"))
    project.edit("def write(state):", "def write(state):\n    1 / ('bad' not in state['facts'])")
    result = project.run("rerun", "shop:graph", "--all", "--yes", status=1)
    assert '"bad" is as it was' in result.stderr and "ZeroDivisionError" in result.stderr
    assert "(shop.py, line " in result.stderr
    assert result.stdout.endswith("1 thread repaired, 1 left unchanged.\n")
    assert stale_ids(project) == ["bad"]


async def test_an_async_graph_is_run_async_and_its_prints_stay_out_of_the_json(project):
    project.edit("def write(state):", "async def write(state):\n    print('writing')")
    await project.load().graph.ainvoke({"topic": "refunds"}, project.config("t"))
    project.edit("Be brief", "Be warm")
    (result,) = await asyncio.to_thread(project.json, "rerun", "shop:graph", "t", "--yes")
    assert result["repaired"] and "Be warm" in draft_of(project, "t")


def test_input_and_context(project):
    project.edit("def write(state):", "def write(state, runtime):")
    project.edit("{PROMPT} ", "{runtime.context['tone']} ")
    project.pause("t", context={"tone": "dry"})
    project.write("input.json", '{"topic": "returns"}')
    options = "--input", "@input.json", "--context", '{"tone": "warm"}', "--yes"
    project.run("rerun", "shop:graph", "t", *options)
    assert draft_of(project, "t") == "warm returns in the handbook"


def test_accept_with_a_rename_and_a_migration(project, database):
    project.pause("t")
    project.edit("review, send]", "('approve', review), send]")
    project.edit("topic", "subject")
    project.append("""
        def upgrade(values):
            return {"subject": values.pop("topic"), **values}
    """)
    accept = "accept", "shop:graph", "t", "--reason", "renamed", "--by", "release 7", "--yes"
    assert "nope" in project.run(*accept, "--rename", "review=nope", status=2).stderr

    project.run(*accept, "--rename", "review=approve", "--migrate", "shop:upgrade")

    graph = project.load().graph
    assert graph.invoke(Command(resume="yes"), project.config("t"))["subject"] == "refunds"
    (event,) = graph.checkpointer.events("t")
    assert (event.who, event.reason) == ("release 7", "renamed")


def test_invalidate_all_that_have_run_a_node(project, database):
    graph = project.pause("a", "b")
    project.pause("early", interrupt_before=["write"])
    text = project.run("invalidate", "--all", "--node", "write", "--yes").stdout
    assert text == "Marked 2 results as stale in 2 threads.\n"
    assert stale_ids(project) == ["a", "b"]
    with pytest.raises(StaleCheckpointError):
        graph.invoke(Command(resume="yes"), project.config("a"))
    assert "stale" in project.run("show", "a").stdout
    assert "research" in project.run("invalidate", "a", "--node", "nope", "-y", status=2).stderr


def test_show_marks_what_a_repair_reused(project):
    project.edit("def write(state):", "def write(state):\n    state.get('none')")
    project.pause("t")
    project.edit('    return {"facts"', "    state.get('other')\n    return {\"facts\"")
    project.run("rerun", "shop:graph", "t", "--yes")
    lines = project.run("show", "t").stdout.splitlines()
    assert [line.split()[4] for line in lines if " reused " in line] == ["write"]
    (repair,) = [line for line in lines if " repaired " in line]
    assert repair.endswith("(research)")
