"""Edits to the agent while a thread waits: what is refused, and what a repair redoes."""

import shutil

import pytest

from examples.acme import build_graph, planner
from langgraph_validated_saver import SideEffectError, StaleCheckpointError, ValidatedSaver
from langgraph_validated_saver.testing import (
    assert_finished,
    assert_fresh,
    assert_paused_before,
    assert_stale,
)
from tests.support.renewals import seed_certificate

NODES = [node for node in build_graph().nodes if node != "__start__"]
REVIEW = ["acme_account_setup"]
REORDERING = ("within 7 days", "within 14 days")
REWORDING = ("within 7 days", "within 8 days")  # other notes, the same domains in the same order
DROPPING = ("within {threshold} days", "within 20 days")


@pytest.fixture
def graph(validated_saver):
    return build_graph(validated_saver)


@pytest.fixture
def state(make_state, tmp_path):
    seed_certificate(tmp_path, "mail.example", 25)
    seed_certificate(tmp_path, "api.example", 12)
    return make_state(["mail.example", "api.example"])


@pytest.fixture
def edit_prompt(monkeypatch):
    def edit(old, new):
        monkeypatch.setattr(planner, "PLANNER_PROMPT", planner.PLANNER_PROMPT.replace(old, new))

    return edit


def ordered(ledger):
    return sorted(record["order"]["names"][0] for record in ledger.records())


def test_an_edited_prompt_is_refused_with_its_diff(
    graph, state, thread_config, edit_prompt, ledger
):
    graph.invoke(state, thread_config, interrupt_before=REVIEW)
    assert_fresh(graph, thread_config)
    edit_prompt(*REORDERING)

    with pytest.raises(StaleCheckpointError, match=r"(?s)PLANNER_PROMPT.*- .*7 days.*\+ .*14 days"):
        graph.invoke(None, thread_config)

    assert_stale(graph, thread_config, "renewal_planner")
    assert ordered(ledger) == []


def test_a_repair_redoes_the_planner_alone_and_asks_again(
    graph, state, thread_config, edit_prompt, validated_saver, tmp_path, ledger
):
    before = graph.invoke(state, thread_config, interrupt_before=REVIEW)
    edit_prompt(*REORDERING)
    (tmp_path / "certs/mail.example/cert.pem").unlink()  # a second scan would notice

    plan = validated_saver.plan(graph, thread_config)
    after = validated_saver.rerun(graph, thread_config)

    assert (plan.will_run, plan.reused) == (("renewal_planner",), ("certificate_scanner",))
    assert after["scan_results"] == before["scan_results"]
    assert before["pending_renewals"] == ["mail.example", "api.example"]
    assert after["pending_renewals"] == ["api.example", "mail.example"]
    assert_paused_before(graph, thread_config, *REVIEW)
    assert ordered(ledger) == []
    assert graph.invoke(None, thread_config)["completed_renewals"] == after["pending_renewals"]


def test_a_repair_that_leaves_the_queue_alone_reuses_the_cas_work(
    graph, state, thread_config, edit_prompt, validated_saver, ledger
):
    before = graph.invoke(state, thread_config)
    edit_prompt(*REWORDING)
    shutil.rmtree(ledger.folder)  # any node that asked the CA would now fail

    after = validated_saver.rerun(graph, thread_config)

    assert "within 8 days" in after["messages"][0].text
    assert after["current_chain"] == before["current_chain"]
    assert_finished(graph, thread_config)


@pytest.mark.parametrize(
    "edit", [REWORDING, REORDERING, DROPPING], ids=["reword", "reorder", "drop"]
)
@pytest.mark.parametrize("stop_after", NODES[1:])
def test_no_repair_of_the_plan_orders_a_certificate_twice(
    graph, state, thread_config, edit_prompt, validated_saver, ledger, stop_after, edit
):
    graph.invoke(state, thread_config, interrupt_after=[stop_after])
    head, records = graph.get_state(thread_config), ledger.records()
    edit_prompt(*edit)
    would_undo_an_order = edit is not REWORDING and bool(records)

    if would_undo_an_order:
        with pytest.raises(SideEffectError, match=r"order_initializer|storage_manager"):
            validated_saver.rerun(graph, thread_config)
        assert graph.get_state(thread_config) == head
        validated_saver.accept(graph, thread_config, reason="Orders are under way.")
    else:
        validated_saver.rerun(graph, thread_config)
    assert ledger.records() == records

    renewed = graph.invoke(None, thread_config)["completed_renewals"]
    assert "api.example" in renewed
    assert ordered(ledger) == sorted(set(renewed))


@pytest.mark.parametrize("node", NODES)
def test_no_repair_of_any_node_orders_a_certificate_twice(
    state, thread_config, tmp_path, ledger, node
):
    database = tmp_path / "runs.db"
    with ValidatedSaver(database) as saver:
        build_graph(saver).invoke(state, thread_config)
        records = ledger.records()
        assert saver.invalidate(thread_config["configurable"]["thread_id"], node) >= 1
        try:
            saver.rerun(build_graph(saver), thread_config)
            refused = False
        except SideEffectError:
            refused = True

    # A second scan finds nothing due, which would drop the orders from the thread's history.
    assert refused == (node not in {"renewal_planner", "pick_next_domain", "summary_reporter"})
    assert ledger.records() == records


def test_files_that_other_code_of_the_process_updates_are_data(
    graph, state, make_state, thread_config
):
    build_graph().invoke(make_state(["other.example"]))  # With no saver, so outside any trace.

    graph.invoke(state, thread_config)

    assert_fresh(graph, thread_config)


def test_the_fingerprints_are_those_last_reviewed(graph, fingerprint_snapshot):
    fingerprint_snapshot(graph)
