"""The agent's checkpoints, with the nodes that touch the CA or the disk patched out."""

from itertools import pairwise

import pytest

from examples.acme import build_graph
from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.testing import (
    assert_finished,
    assert_paused_before,
    assert_ran,
    new_thread_config,
    nodes_that_ran,
)

DOMAIN = "shop.example"
PIPELINE = [
    "certificate_scanner",
    "renewal_planner",
    "acme_account_setup",
    "pick_next_domain",
    "order_initializer",
    "challenge_setup",
    "challenge_verifier",
    "csr_generator",
    "order_finalizer",
    "cert_downloader",
    "storage_manager",
    "summary_reporter",
]
SETTINGS = [
    "managed_domains",
    "cert_store_path",
    "account_key_path",
    "renewal_threshold_days",
    "max_retries",
    "webroot_path",
]


def order(status):
    return {"url": "mock:1", "status": status, "names": [DOMAIN], "challenges": [], "error": None}


@pytest.fixture
def graph(mocker, validated_saver):
    results = {
        "acme_account_setup": {"account_url": "mock:account", "current_nonce": "nonce-1"},
        "order_initializer": {"current_order": order("pending"), "current_nonce": "nonce-2"},
        "challenge_setup": {},
        "challenge_verifier": {"current_order": order("ready"), "current_nonce": "nonce-3"},
        "csr_generator": {"current_csr": "a request"},
        "order_finalizer": {"current_order": order("valid"), "current_nonce": "nonce-4"},
        "cert_downloader": {"current_chain": "a chain"},
    }
    for node, result in results.items():
        mocker.patch(f"examples.acme.issuance.{node}", autospec=True, return_value=result)
    mocker.patch("examples.acme.store.DomainStore.install")
    return build_graph(validated_saver)


@pytest.fixture
def state(make_state):
    return make_state([DOMAIN], renewal_threshold_days=21, max_retries=2)


def test_a_full_run_ends_with_the_domain_completed(graph, state, thread_config):
    graph.invoke(state, thread_config)

    snapshot = graph.get_state(thread_config)
    assert snapshot.next == ()
    assert snapshot.values["completed_renewals"] == [DOMAIN]


def test_history_has_every_node_with_rising_steps(graph, state, thread_config):
    graph.invoke(state, thread_config)

    history = list(graph.get_state_history(thread_config))[::-1]
    assert [node for snapshot in history for node in snapshot.next] == ["__start__", *PIPELINE]
    assert [snapshot.metadata["step"] for snapshot in history] == list(range(-1, 13))
    assert_ran(graph, thread_config, *PIPELINE)


def test_a_breakpoint_pauses_with_the_domain_pending(graph, state, thread_config):
    list(graph.stream(state, thread_config, interrupt_before=["acme_account_setup"]))

    assert_paused_before(graph, thread_config, "acme_account_setup")
    values = graph.get_state(thread_config).values
    assert values["pending_renewals"] == [DOMAIN]
    assert values["completed_renewals"] == []


def test_a_resume_completes_the_paused_run(graph, state, thread_config):
    list(graph.stream(state, thread_config, interrupt_before=["acme_account_setup"]))

    resumed = [node for update in graph.stream(None, thread_config) for node in update]

    assert resumed == PIPELINE[2:]
    assert_finished(graph, thread_config)
    assert graph.get_state(thread_config).values["completed_renewals"] == [DOMAIN]


def test_a_pause_before_verification_holds_a_pending_order(graph, state, thread_config):
    list(graph.stream(state, thread_config, interrupt_before=["challenge_verifier"]))

    assert_paused_before(graph, thread_config, "challenge_verifier")
    values = graph.get_state(thread_config).values
    assert values["current_domain"] == DOMAIN
    assert values["current_order"]["status"] == "pending"
    assert values["current_nonce"] == "nonce-2"


def test_the_settings_are_the_same_in_every_snapshot(graph, state, thread_config):
    graph.invoke(state, thread_config)

    *after_input, _ = graph.get_state_history(thread_config)
    seen = [{key: snapshot.values[key] for key in SETTINGS} for snapshot in after_input]
    assert seen == [{key: state[key] for key in SETTINGS}] * 13


def test_the_final_checkpoint_has_nothing_outstanding(graph, state, thread_config, validated_saver):
    graph.invoke(state, thread_config)

    values = validated_saver.get_tuple(thread_config).checkpoint["channel_values"]
    assert values["pending_renewals"] == []
    assert values["failed_renewals"] == []
    assert values["error_log"] == []


def test_messages_accumulate(graph, state, thread_config):
    graph.invoke(state, thread_config)

    history = [s.values["messages"] for s in graph.get_state_history(thread_config)][::-1]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(history))
    assert [message.name for message in history[-1]] == ["renewal_planner", "summary_reporter"]


def test_two_threads_share_no_checkpoint_and_no_state(graph, make_state, thread_config):
    other_config = new_thread_config()
    graph.invoke(
        make_state(["own.example"]), thread_config, interrupt_before=["acme_account_setup"]
    )
    graph.invoke(make_state([DOMAIN]), other_config)

    ours, theirs = (list(graph.get_state_history(c)) for c in (thread_config, other_config))
    ids = [snapshot.config["configurable"]["checkpoint_id"] for snapshot in ours + theirs]
    assert len(set(ids)) == len(ids) == 4 + 14
    assert DOMAIN not in repr([snapshot.values for snapshot in ours])
    assert "own.example" not in repr([snapshot.values for snapshot in theirs])
    assert_paused_before(graph, thread_config, "acme_account_setup")
    assert_finished(graph, other_config)


def test_emptying_the_plan_renews_nothing(graph, state, thread_config):
    graph.invoke(state, thread_config, interrupt_before=["acme_account_setup"])

    graph.update_state(thread_config, {"pending_renewals": []}, as_node="renewal_planner")
    result = graph.invoke(None, thread_config)

    assert result["completed_renewals"] == []
    assert nodes_that_ran(graph, thread_config) == [*PIPELINE[:2], "summary_reporter"]
    assert_finished(graph, thread_config)


def test_use_checkpointing_supplies_a_saver_only_where_none_is_given(validated_saver):
    assert build_graph().checkpointer is None
    assert isinstance(build_graph(use_checkpointing=True).checkpointer, ValidatedSaver)
    assert build_graph(validated_saver, use_checkpointing=True).checkpointer is validated_saver
