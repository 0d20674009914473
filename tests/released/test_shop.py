"""What version 2 added reads back: answers, traces, accepted changes, proofs and migrations."""

import shutil
import subprocess
import sys
from functools import partial

import pytest
from langgraph.types import Command

from langgraph_validated_saver import SideEffectError, StaleAnswerError, StorageError
from tests.faults import raw
from tests.faults.graphs import thread
from tests.released import samples, shop
from tests.support.releases import App

pytestmark = pytest.mark.filterwarnings("error::langgraph_validated_saver.StaleCheckpointWarning")

YES = Command(resume="yes")


@pytest.fixture(params=samples.VERSIONS[1:])
def version(request):
    return request.param


@pytest.fixture
def saver(version, database):
    with shop.open_saver(samples.restore(version, database)) as saver:
        yield saver


def changed(graph, name):
    return graph.checkpointer.check(graph, thread(name)).changes.nodes


def test_an_answer_is_on_record_and_is_not_taken_again(saver):
    graph = shop.first(saver)
    (answer,), (question,) = saver.answers("answered"), saver.questions("answered")
    assert (answer.question, answer.answer) == ("Pay 10?", "yes")
    assert (answer.version, answer.metadata) == ("2.0", shop.APPROVER)

    with pytest.raises(StaleAnswerError):
        graph.invoke(Command(resume={answer.id: "again"}), thread("answered"))
    state = graph.invoke(Command(resume={question.id: "today"}), thread("answered"))
    assert state["answers"] == ["yes", "today"]


def test_threads_have_their_labels_and_sends_their_arguments(saver, database):
    assert len(saver.threads(graph="shop", metadata={"tenant": "acme"})) == 6
    assert {one.version: one.unfinished for one in saver.releases()} == {None: 8, "2.0": 6}
    with raw.connect(database) as connection:
        query = "SELECT input ->> 'item' FROM vs_outputs WHERE thread_id = 'traced'"
        assert sorted(connection.execute(query)) == [("milk",), ("tea",)]


def test_a_trace_stops_a_repair_at_the_tool_that_was_called(saver):
    with pytest.raises(SideEffectError, match="hold"):
        saver.rerun(shop.build(saver, held=1), thread("traced"))


@pytest.mark.slow
def test_the_prompt_file_that_was_read_counts_in_any_folder(saver, database, tmp_path):
    for name in ("released/shop.py", "released/letter.txt", "support/releases.py"):
        (tmp_path / "tests" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(samples.FOLDER.parent / name, tmp_path / "tests" / name)
    check = [
        sys.executable,
        "-m",
        "langgraph_validated_saver",
        "check",
        "tests.released.shop:first",
    ]
    run = partial(subprocess.run, [*check, "--db", database], cwd=tmp_path, capture_output=True)
    assert b"letter.txt" not in run().stdout

    (tmp_path / "tests/released/letter.txt").write_text("Be curt.")
    report = run().stdout.decode()

    assert "Thank the customer" in report
    assert "Be curt." in report


@pytest.mark.slow
def test_a_trace_serves_a_new_proof(saver):
    graph = shop.refactored(saver)
    assert changed(graph, "traced") == ("write",)

    (proof,) = saver.prove(graph, "traced", load=shop.load_refactored).threads

    assert (proof.outcome, changed(graph, "traced")) == ("same", ())


def test_a_stored_proof_holds_for_its_thread_and_its_release(saver):
    assert changed(shop.first(saver), "proven") == changed(shop.refactored(saver), "proven") == ()
    assert changed(shop.refactored(saver), "traced") == ("write",)
    assert "__interrupt__" in shop.refactored(saver).invoke(YES, thread("proven"))


def test_an_accepted_change_holds_until_it_is_revoked(saver):
    (change,) = saver.accepted_changes()
    assert changed(shop.build(saver, shelf="B"), "traced") == ()
    assert changed(shop.build(saver, shelf="C"), "traced") == ("stock",)

    saver.revoke_change(change.id)
    assert changed(shop.build(saver, shelf="B"), "traced") == ("stock",)


def test_a_migration_is_applied_to_the_threads_that_have_not_had_it(saver, database):
    with shop.open_saver(database, migrations=[shop.CENTS]) as later:
        for name in ("migrated", "traced"):
            assert shop.first(later).invoke(None, thread(name))["total"] == 1000
    assert [event.kind for event in saver.events("migrated")] == ["migration"]


def test_only_the_invalidated_send_is_redone(saver, tmp_path):
    app = App(tmp_path, saver)
    saver.rerun(shop.first(saver), thread("invalidated"))

    assert app.calls() == ["milk"]


def test_a_repaired_question_takes_only_an_answer_by_its_new_id(saver):
    graph = shop.build(saver, unit_price=9)
    with pytest.raises(StaleAnswerError) as refusal:
        graph.invoke(YES, thread("repaired"))

    answer = Command(resume={refusal.value.questions[0].id: "yes"})
    assert graph.invoke(answer, thread("repaired"))["total"] == 18


def test_an_encrypted_database_opens_with_its_key_and_takes_no_plain_write(version, database):
    samples.restore(version, database, encrypted=True)
    with shop.open_saver(database) as keyless, pytest.raises(StorageError, match="no key"):
        shop.first(keyless).invoke(shop.ORDER, thread("new"))
    with shop.open_saver(database, encrypted=True) as saver:
        assert [answer.answer for answer in saver.answers("answered")] == ["yes"]
        assert shop.first(saver).invoke(YES, thread("answered"))["answers"] == ["yes", "yes"]
