"""`prune`, `verify`, `import` and `export`."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from tests.faults import raw
from tests.moving import flows

pytestmark = pytest.mark.filterwarnings("ignore::langgraph_validated_saver.StaleCheckpointWarning")
YES = Command(resume="yes")


def ids(project, *arguments):
    return sorted(row["thread_id"] for row in project.json("threads", *arguments))


def test_prune_spares_paused_threads_unless_asked(project, database):
    graph = project.pause("paused", "done")
    graph.invoke(YES, project.config("done"))
    assert "Nothing to delete" in project.run("prune", "--older-than", "1d").stdout
    assert "Would delete 1 thread" in project.run("prune", "--older-than", "0s", "--dry-run").stdout
    assert ids(project) == ["done", "paused"]

    assert project.json("prune", "--older-than", "0s", "--yes")["threads"] == 1
    project.run("prune", "--keep-last", "1", "--status", "paused", "--yes")

    assert ids(project) == ["paused"]
    assert len(list(graph.get_state_history(project.config("paused")))) == 1
    assert project.run("verify").stdout == "No damage in 1 thread.\n"


def test_import_from_a_stock_file_changes_no_byte_of_it(project):
    with SqliteSaver.from_conn_string("old.db") as stock:
        for name in "ab":
            flows.review(stock).invoke({"log": [flows.Order("tea")]}, project.config(name))
    with closing(sqlite3.connect("old.db")) as connection:  # As older releases wrote it.
        connection.execute("ALTER TABLE writes DROP COLUMN task_path")
    before = Path("old.db").read_bytes()

    assert project.run("import", "old.db", "a").stdout.startswith("Threads: 1 copied")
    assert project.json("import", "old.db") == {"copied": 1, "unchanged": 1, "skipped": {}}

    assert Path("old.db").read_bytes() == before
    assert project.files() == {"shop.py", "old.db", "runs.db"}
    graph = flows.review(project.load().graph.checkpointer)
    assert graph.invoke(YES, project.config("a"))["log"][0] == flows.Order("tea")
    assert 'Skipped "a"' in project.run("import", "old.db").stdout


def test_the_json_of_a_partial_export_names_the_threads_that_failed(project):
    project.pause("damaged", "whole")
    with raw.connect("runs.db") as connection:
        connection.execute(
            "UPDATE vs_checkpoints SET body = x'00' "
            "WHERE tk = (SELECT tk FROM vs_thread_rows WHERE thread_id = 'damaged')"
        )

    result = project.json("export", "stock.db", status=1)

    assert result["copied"] == 1
    assert list(result["failed"]) == ["damaged"]
    assert "CorruptCheckpointError" in result["failed"]["damaged"]


def test_in_and_out_within_one_database(project, database):
    kind = PostgresSaver if raw.is_postgres(database) else SqliteSaver
    builder = project.load().builder
    with kind.from_conn_string(database) as stock:
        stock.setup()
        builder.compile(stock).invoke({"topic": "refunds"}, project.config("theirs"))
        assert "validated-saver import" in project.run("threads", status=2).stderr
        assert project.json("import", database)["copied"] == 1
        project.pause("ours")
        assert project.json("export", database) == {"copied": 1, "unchanged": 1, "skipped": {}}
        assert builder.compile(stock).invoke(YES, project.config("ours"))["ok"] == "yes"
    assert "--format" in project.run("import", database, "--db", "new.db", status=2).stderr
    assert "new.db" not in project.files()


def test_export_to_a_new_file_and_to_our_postgres(project, postgres_url):
    project.pause("t")
    project.run("export", "stock.db")
    project.run("export", postgres_url, "--format", "validated")
    project.run("import", "runs.db", "--db", postgres_url, "--schema", "other")
    with SqliteSaver.from_conn_string("stock.db") as stock:
        assert project.load().builder.compile(stock).invoke(YES, project.config("t"))["ok"] == "yes"
    project.edit("Be brief", "Be warm")
    for schema in ((), ("--schema", "other")):
        assert project.json("check", "shop", "--db", postgres_url, *schema, status=1)["stale"] == 1
    assert (
        "--schema" in project.run("verify", "--db", postgres_url, "--schema", "x", status=2).stderr
    )


def test_any_checkpointer_can_be_named(project):
    project.append("""
        from langgraph.checkpoint.memory import InMemorySaver

        def old():
            saver = InMemorySaver()
            builder.compile(saver).invoke({"topic": "x"}, {"configurable": {"thread_id": "t"}})
            return saver
    """)
    assert project.json("import", "shop:old")["copied"] == 1
    assert "cannot be a str" in project.run("import", "shop:PROMPT", status=2).stderr


def test_an_encrypted_database_takes_its_key_from_the_graph(project):
    key = "EncryptedSerializer.from_pycryptodome_aes(key=b'k' * 16)"
    project.edit("'runs.db')", f"'runs.db', serde={key})")
    project.edit("import operator", "from langgraph.checkpoint.serde.encrypted import *")
    project.pause("t")
    assert "--graph" in project.run("output", "t", "research", status=2).stderr
    assert "refunds" in project.run("output", "t", "research", "--graph", "shop:graph").stdout
    assert project.json("check", "shop:graph")["fresh"] == 1
    project.run("export", "stock.db", "--graph", "shop:graph")
    assert b"handbook" not in Path("stock.db").read_bytes()
