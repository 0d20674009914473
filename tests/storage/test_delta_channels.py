"""A DeltaChannel's history is read through a cache, which no other writer may outdate."""

import pytest

from benchmarks.bench import play, thread
from benchmarks.workloads import delta_chat, questions
from langgraph_validated_saver import CorruptCheckpointError, ValidatedSaver
from tests.faults import raw


def history(saver):
    return saver.get_delta_channel_history(config=thread(), channels=["messages"])["messages"]


@pytest.fixture
def other(saver, database):
    """A second saver, once the first has played three turns and read them back."""
    play(delta_chat(3), saver)
    assert len(history(saver)["writes"]) == 6
    with ValidatedSaver(database) as second:
        yield second


def test_a_late_write_to_an_ancestor_is_seen(saver, other):
    first = list(other.list(thread()))[-1].config
    other.put_writes(first, [("messages", ["late"])], "a late task")
    assert ("a late task", "messages", ["late"]) in history(saver)["writes"]


def test_a_thread_made_anew_under_the_same_id_is_seen(saver, other):
    other.delete_thread("bench")
    play(delta_chat(1), other)
    assert len(history(saver)["writes"]) == 2


def test_a_fork_leaves_out_the_abandoned_turns(saver, other):
    graph = delta_chat(0).builder.compile(checkpointer=other)
    after_one = next(s for s in graph.get_state_history(thread()) if s.metadata["step"] == 1)
    forked = graph.invoke(questions(9)[-1], after_one.config)["messages"]
    read = delta_chat(0).builder.compile(checkpointer=saver).get_state(thread())
    assert len(forked) == 4
    assert read.values["messages"] == forked


def test_changing_what_was_read_changes_no_later_read(saver, other):
    history(saver)["writes"][0][2][0].content = "changed"
    assert history(saver) == history(other)


def test_a_row_damaged_after_it_was_read_is_noticed(saver, other, database):
    with raw.connect(database) as connection:
        connection.execute("UPDATE vs_writes SET node = 'other' WHERE seq < 12")
    with pytest.raises(CorruptCheckpointError):
        history(saver)
