"""One run per thread, across real processes."""

import os
import signal
import sys
import time
import uuid

import pytest
from langgraph.types import Command

from langgraph_validated_saver import ThreadBusyError, ValidatedSaver
from langgraph_validated_saver.runs import lease
from tests.runs.graphs import Caller, T, ask, chain, says, sql, statuses
from tests.support.forked import PROCESSES, exit_code_of, running
from tests.support.servers import wait_until


def payments(saver):
    def pay(state):
        """Logs its turn, and then holds the thread for as long as the file `hold` is there."""
        with open(f"{state['value']}/paid", "a") as file:
            print(state["log"][-1], file=file)
        while os.path.exists(f"{state['value']}/hold"):
            time.sleep(0.005)
        return {"log": ["paid"]}

    return chain(saver, approve=ask, pay=pay, next_question=ask)


def work(database, given, is_async, outcomes=None, barrier=None, **options):
    graph = Caller(payments(ValidatedSaver(database, **options)), is_async)
    if barrier:
        graph.get_state(T)
        barrier.wait(60)
    try:
        graph.invoke(given, T)
        outcome = "ran"
    except ThreadBusyError as error:
        outcome = str(error)
    if outcomes:
        outcomes.put(outcome)


@pytest.fixture
def paused(saver, tmp_path):
    """A thread that waits for approval. Its payment will last until `hold` is removed."""
    (tmp_path / "hold").touch()
    (tmp_path / "paid").touch()
    graph = payments(saver)
    graph.invoke({"value": str(tmp_path)}, T)
    return graph


def paid(folder):
    return (folder / "paid").read_text().split()


def test_two_clicks_on_approve_pay_once(paused, database, via, tmp_path):
    outcomes, barrier = PROCESSES.Queue(), PROCESSES.Barrier(2)
    click = work, database, Command(resume="yes"), via(None).is_async, outcomes, barrier

    with running(*click), running(*click):
        assert "is busy with another run" in outcomes.get(timeout=60)
        (tmp_path / "hold").unlink()
        assert outcomes.get(timeout=60) == "ran"

    assert paid(tmp_path) == ["yes"]
    assert paused.get_state(T).next == ("next_question",)


def test_new_input_is_refused_while_another_process_runs(paused, database, via, tmp_path):
    with running(work, database, Command(resume="yes"), False) as worker:
        wait_until(lambda: paid(tmp_path), "the payment")

        with pytest.raises(ThreadBusyError, match='on_busy="wait"') as error:
            via(paused).invoke({"log": ["lost"]}, T)

        assert (error.value.thread_id, statuses(paused.checkpointer)) == ("t", {"t": "running"})
        (tmp_path / "hold").unlink()
        worker.join()

    assert paused.get_state(T).values["log"] == ["yes", "paid"]


def send_turns(database, name, is_async, barrier):
    saver = ValidatedSaver(database, on_busy="wait")
    graph = Caller(chain(saver, think=lambda state: time.sleep(0.01), reply=says("ok")), is_async)
    barrier.wait(60)
    for turn in range(5):
        graph.invoke({"log": [f"{name}{turn}"]}, T)


def test_turns_sent_at_once_queue_and_none_is_lost(saver, database, via):
    rest = via(None).is_async, PROCESSES.Barrier(2)
    with (
        running(send_turns, database, "a", *rest) as a,
        running(send_turns, database, "b", *rest) as b,
    ):
        a.join()
        b.join()

    log = saver.get_tuple(T).checkpoint["channel_values"]["log"]
    assert sorted(log[::2]) == [f"{name}{turn}" for name in "ab" for turn in range(5)]
    assert log[1::2] == ["ok"] * 10


def test_a_killed_worker_is_abandoned_and_replaced_at_once(paused, saver, database, via, tmp_path):
    with running(work, database, Command(resume="yes"), via(None).is_async, lease_seconds=3600):
        wait_until(lambda: saver.threads("running", "pay") and paid(tmp_path), "the payment")
        assert saver.threads("abandoned") == []
    (tmp_path / "hold").unlink()

    assert [row.waiting_at for row in via(saver).threads("abandoned")] == [("pay",)]
    assert saver.threads("running") == []
    assert via(paused).invoke(None, T)["log"] == ["yes", "paid"]
    assert statuses(saver) == {"t": "paused"}


def test_a_dead_worker_on_another_host_holds_on_until_its_lease_ends(
    paused, saver, database, tmp_path
):
    with running(work, database, Command(resume="yes"), False, lease_seconds=3600):
        wait_until(lambda: saver.threads("running", "pay"), "the payment")
    (tmp_path / "hold").unlink()
    sql(database, "UPDATE vs_thread_rows SET owner = 'elsewhere 1 1'")
    assert statuses(saver) == {"t": "running"}
    with pytest.raises(ThreadBusyError):
        paused.invoke(None, T)

    sql(database, "UPDATE vs_thread_rows SET expires_at = expires_at - 3600000000")

    assert statuses(saver) == {"t": "abandoned"}
    assert paused.invoke(None, T)["log"] == ["yes", "paid"]


@pytest.mark.skipif(sys.platform != "linux", reason="Start times are read from /proc.")
def test_a_new_process_with_the_owners_pid_is_not_taken_for_it(paused, saver, database):
    with running(work, database, Command(resume="yes"), False, lease_seconds=3600):
        wait_until(lambda: saver.threads("running", "pay"), "the payment")

        sql(database, "UPDATE vs_thread_rows SET owner = owner || '0'")  # Another start time.

        assert statuses(saver) == {"t": "abandoned"}


@pytest.mark.parametrize("knows_its_boot", [True, False])
def test_on_macos_only_a_known_boot_lets_a_pid_be_judged(mocker, knows_its_boot):
    with running(time.sleep, 0) as ended:
        ended.join()
    mocker.patch.object(lease, "sys", platform="darwin")
    mocker.patch.object(lease, "_started", return_value="0")
    mocker.patch.object(lease, "this_process", lease.this_process.__wrapped__)
    answer = f"{uuid.uuid4()}\n" if knows_its_boot else ""
    mocker.patch("subprocess.check_output", return_value=answer)

    assert lease._has_died(lease.this_process(ended.pid)) == knows_its_boot
    assert not lease._has_died(lease.this_process(os.getppid()))


def test_a_run_that_lost_its_lease_cannot_write(paused, saver, database, via, tmp_path):
    outcomes, is_async = PROCESSES.Queue(), via(None).is_async
    with running(work, database, Command(resume="yes"), is_async, outcomes, lease_seconds=3600):
        wait_until(lambda: saver.threads("running", "pay") and paid(tmp_path), "the payment")
        sql(database, "UPDATE vs_thread_rows SET expires_at = 0")
        chain(saver, other=says("took over")).invoke({}, T)
        before = list(saver.list(T)), saver.threads()

        (tmp_path / "hold").unlink()

        assert "was taken over" in outcomes.get(timeout=60)
    assert (list(saver.list(T)), saver.threads()) == before


def die_in_the_first_node(database):
    die = chain(ValidatedSaver(database), die=lambda state: os.kill(os.getpid(), signal.SIGKILL))
    die.invoke({}, T, durability="exit")


def test_a_thread_that_died_before_its_first_checkpoint_can_start_again(saver, database):
    assert exit_code_of(die_in_the_first_node, database) == -signal.SIGKILL
    assert saver.threads("running") == []

    assert chain(saver, a=says("a")).invoke({}, T)["log"] == ["a"]
    assert statuses(saver) == {"t": "done"}
