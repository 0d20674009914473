"""Moving a database on from release 0.1.0, whose own code runs here in child processes."""

import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.errors import StorageError
from langgraph_validated_saver.storage import migration_steps, migrations
from tests.faults import raw
from tests.faults.graphs import balanced, complete, put, thread
from tests.released import graphs
from tests.support.first_release import start_first_release
from tests.support.forked import PROCESSES, exit_code_of, running

SAMPLES = Path(__file__).parents[1] / "released" / "v1"

# For each line of its input, it evaluates that and prints "ok" or the error.
OLD_WORKER = """
import sys
from langgraph.types import Command
from langgraph_validated_saver import ValidatedSaver
from tests.faults.graphs import complete, put, thread
from tests.released import graphs

saver = graphs.open_saver(sys.argv[1])
graph = graphs.renewal(saver)
for line in sys.stdin:
    try:
        eval(line)
        print("ok")
    except Exception as error:
        print(type(error).__name__, str(error).replace("\\n", " "))
"""


def load_sample(database):
    if raw.is_postgres(database):
        with raw.connect(database) as connection:
            connection.execute((SAMPLES / "postgres.sql").read_bytes())
    else:
        shutil.copyfile(SAMPLES / "sqlite.db", database)
    return database


@pytest.fixture
def old(database):
    return load_sample(database)


def query(database, sql):
    with raw.connect(database) as connection:
        return connection.execute(sql).fetchall()


def version(database):
    return query(database, "SELECT version FROM vs_schema")


def look_at_everything(saver, database):
    graph = graphs.renewal(saver)
    with graphs.open_saver(database, encrypted=True) as with_key:  # One thread needs it.
        survey = with_key.check_all(graph).to_dict()
    return (
        survey,
        graph.get_state(thread("paused")),
        list(graph.get_state_history(thread("paused"))),
        saver.check(graph, thread("paused")).to_dict(),
        saver.plan(graphs.renewal(saver, days=14), thread("paused")).to_dict(),
        saver.threads(),
        saver.threads(waiting_at="approval/review"),
        saver.output("paused", "plan"),
        saver.events("accepted"),
        saver.expire(0, status="paused", dry_run=True),
    )


def test_a_running_worker_outlives_our_reads_and_fails_after_our_first_write(old):
    def ask(code):
        worker.stdin.write(code + "\n")
        worker.stdin.flush()
        return worker.stdout.readline().strip()

    with start_first_release(OLD_WORKER, old) as worker, graphs.open_saver(old) as saver:
        assert ask("complete(saver, 'before', 1)") == "ok"
        saver.setup()
        look_at_everything(saver, old)
        assert ask("complete(saver, 'after our reads', 1)") == "ok"
        assert saver.get_tuple(thread("after our reads"))

        complete(saver, "new", 1)
        before = raw.rows(old)
        for code in [
            "graph.invoke(Command(resume='yes'), thread('paused'))",
            "graph.invoke({}, thread('another'))",
            "graph.get_state(thread('paused'))",
            "graph.update_state(thread('paused'), {'plan': ''})",
            "put(saver, 'paused', {'n': 1})",
            "saver.put_writes(thread('paused', checkpoint_id='1'), [('n', 1)], 'task')",
            "list(saver.list(None))",
            "saver.threads()",
            "saver.copy_thread('paused', 'copy')",
            "saver.prune(['paused'])",
            "saver.expire(0)",
            "saver.delete_thread('paused')",
        ]:
            answer = ask(code)
            assert answer.startswith("StorageError") and "Upgrade the package on this" in answer
        assert "newer than this release" in ask("ValidatedSaver(sys.argv[1]).setup()")
        assert raw.rows(old) == before


def test_reads_change_nothing_and_give_what_they_give_after_the_migration(old):
    before = raw.rows(old)
    with graphs.open_saver(old) as reader:
        seen = look_at_everything(reader, old)
        assert raw.rows(old) == before
        with graphs.open_saver(old) as other:
            assert other.upgrade_database() is True
            assert other.upgrade_database() is False
        assert version(old) == [(2,)]
        assert look_at_everything(reader, old) == seen


def test_a_read_only_database_is_read_and_a_write_is_refused(old):
    if raw.is_postgres(old):
        address = f"{old}?options=-c%20default_transaction_read_only%3Don"
    else:
        address = old
        os.chmod(old, 0o444)
    with graphs.open_saver(address) as saver:
        assert len(saver.threads(status="paused")) == 9
        with pytest.raises(StorageError, match="read-only"):
            saver.delete_thread("paused")
        assert saver.get_tuple(thread("paused"))
    assert version(old) == [(1,)]


def write_together(database, name, barrier):
    with ValidatedSaver(database) as saver:
        saver.setup()
        barrier.wait(60)
        if name % 2:
            put(saver, name, {"n": name})
        for _ in range(20):
            assert len(saver.threads(status="paused")) == 9


def test_processes_migrate_and_read_at_once(old):
    barrier = PROCESSES.Barrier(6)
    with ExitStack() as stack:
        processes = [
            stack.enter_context(running(write_together, old, n, barrier)) for n in range(6)
        ]
        for process in processes:
            process.join()
    assert [process.exitcode for process in processes] == [0] * 6
    assert version(old) == [(2,)]


def die_at_the_end_of_the_migration(database):
    def die(tx):
        tx.rows("SELECT 1")
        os.kill(os.getpid(), signal.SIGKILL)

    migrations.MIGRATIONS[2].append(migration_steps.RunPython(die))
    ValidatedSaver(database).upgrade_database()


def test_a_kill_during_the_migration_leaves_the_old_database(old):
    before = raw.rows(old)
    assert exit_code_of(die_at_the_end_of_the_migration, old) == -signal.SIGKILL
    assert raw.rows(old) == before
    with ValidatedSaver(old) as saver:
        assert complete(saver, "new", 1) == balanced(1)


def test_users_views_survive(old):
    with raw.connect(old) as connection:
        connection.execute("CREATE VIEW plans AS SELECT thread_id, node FROM vs_outputs")
        connection.execute("CREATE VIEW waiting AS SELECT thread_id, status FROM vs_threads")
    views = ["SELECT * FROM plans ORDER BY 1, 2", "SELECT * FROM waiting ORDER BY 1"]
    before = [query(old, view) for view in views]
    with ValidatedSaver(old) as saver:
        saver.upgrade_database()
    assert all(before) and [query(old, view) for view in views] == before


def test_roles_keep_their_rights_and_gain_no_others(postgres_url):
    address = urlsplit(load_sample(postgres_url))
    worker, analyst = (f"{role}_{address.path[1:]}" for role in ("upgrading", "analyst"))
    with raw.connect(postgres_url) as connection:
        for role in (worker, analyst):
            connection.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{address.password}'")
        rights = "SELECT, INSERT, UPDATE, DELETE"
        connection.execute(f"GRANT {rights} ON ALL TABLES IN SCHEMA public TO {worker}")
        connection.execute(f"GRANT SELECT ON vs_outputs TO {analyst}")

    with ValidatedSaver(postgres_url.replace(address.username, worker, 1)) as saver:
        assert len(saver.threads(status="paused")) == 9
        with pytest.raises(StorageError, match="validated-saver upgrade"):
            complete(saver, "new", 1)
        with ValidatedSaver(postgres_url) as owner:
            owner.upgrade_database()
        assert complete(saver, "new", 1) == balanced(1)
        saver.delete_thread("new")
    grants = "SELECT table_name FROM information_schema.table_privileges"
    assert query(postgres_url, f"{grants} WHERE grantee = '{analyst}'") == [("vs_outputs",)]
