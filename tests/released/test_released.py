"""Threads that an earlier release paused still open, and resume as fresh."""

import pytest
from langgraph.types import Command

from langgraph_validated_saver import StaleCheckpointError, ValidatedSaver
from tests.faults import raw
from tests.faults.graphs import thread
from tests.released import graphs, samples

# A thread whose fingerprints can no longer be compared resumes with a warning.
pytestmark = pytest.mark.filterwarnings("error::langgraph_validated_saver.StaleCheckpointWarning")

YES = Command(resume="yes")


@pytest.fixture(params=samples.VERSIONS)
def version(request):
    return request.param


@pytest.fixture
def released(version, database):
    return samples.restore(version, database)


@pytest.fixture
def saver(released):
    with graphs.open_saver(released) as saver:
        yield saver


@pytest.mark.parametrize("name", ["paused", "pruned", "accepted", "encrypted"])
def test_a_renewal_is_refused_under_an_edit_and_resumes_without(version, database, name):
    released = samples.restore(version, database, encrypted=name == "encrypted")
    with graphs.open_saver(released, encrypted=name == "encrypted") as saver:
        with pytest.raises(StaleCheckpointError, match="days: 30 -> 14"):
            graphs.renewal(saver, days=14).invoke(YES, thread(name))
        plan = f"Renew within {60 if name == 'accepted' else 30} days. It costs 14."
        assert saver.output(name, "plan") == {"plan": plan}
        assert graphs.renewal(saver).invoke(YES, thread(name)) == {
            "order": graphs.Order(domain="example.org", years=2),
            "plan": plan,
            "checks": ["dns is fine", "http is fine"],
            "answer": "yes",
        }


@pytest.mark.parametrize("kind", graphs.CHANNELS)
def test_a_chat_goes_on(saver, kind):
    turns = 28 if kind == "chat" else 3
    messages = graphs.chat(saver, kind).invoke(None, thread(kind))["messages"]
    assert messages[::2] == [graphs.question(turn)["messages"][0] for turn in range(turns)]
    replies = [f"Reply {2 * turn + 1}. " * 400 for turn in range(turns)]
    assert [message.content for message in messages[1::2]] == replies


def test_progress_and_task_results_are_kept(saver):
    assert graphs.search(saver).invoke(YES, thread("progress"))["answer"] == (
        "yes from {'best': 0.25}"
    )
    assert graphs.functional(saver).invoke(YES, thread("functional")) == [42, "yes"]


def test_listings_and_records_read_back(saver, released, version):
    assert len(saver.threads(status="paused")) == {"v1": 9, "v2": 14}[version]
    waiting = {row.thread_id for row in saver.threads(waiting_at="approval/review")}
    assert waiting - {"encrypted"} == {"paused", "pruned", "accepted"}
    assert ("encrypted" in waiting) == (version == "v1")
    assert [(event.kind, event.reason) for event in saver.events("accepted")] == [
        ("accept", "Harmless")
    ]
    assert len(list(saver.list(thread("chat"), filter={"source": "input"}))) == 28
    with raw.connect(released) as connection:
        query = "SELECT node FROM vs_outputs WHERE thread_id = 'paused'"
        assert connection.execute(query).fetchall() == [("plan",)]


@pytest.mark.parametrize("encrypted", [False, True])
def test_no_row_is_damaged(version, database, encrypted):
    released = samples.restore(version, database, encrypted)
    with graphs.open_saver(released, encrypted=encrypted or version == "v1") as saver:
        assert not saver.verify()


def layout(database):
    if not raw.is_postgres(database):
        queries = [
            "SELECT m.name, m.sql LIKE '%WITHOUT ROWID', c.* "
            "FROM sqlite_master m, pragma_table_info(m.name) c",
            "SELECT m.name, c.* FROM sqlite_master m, pragma_index_xinfo(m.name) c",
        ]
    else:
        queries = [
            "SELECT indexname, indexdef FROM pg_indexes WHERE schemaname = 'public'",
            "SELECT table_name, column_name, data_type, is_nullable, collation_name "
            "FROM information_schema.columns WHERE table_schema = 'public'",
        ]
    with raw.connect(database) as connection:
        return {row for query in queries for row in connection.execute(query)}


def test_its_tables_are_those_of_a_new_database(saver, released, request, tmp_path):
    saver.delete_thread("paused")  # A write migrates.
    if raw.is_postgres(released):
        with request.getfixturevalue("postgres_server").database() as url:
            assert layout(released) == new_layout(url)
    else:
        assert layout(released) == new_layout(str(tmp_path / "new.db"))


def new_layout(database):
    with ValidatedSaver(database) as saver:
        saver.setup()
    return layout(database)
