"""The agent against a real ACME server."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from examples.acme import build_graph
from examples.acme.acme_ca import AcmeSession
from examples.acme.authority import AuthorityError
from langgraph_validated_saver import StaleCheckpointError, ValidatedSaver
from langgraph_validated_saver.testing import assert_stale
from tests.support.pebble import refusing_port, running_pebble
from tests.support.renewals import installed_certificate

NAMES = ["shop.example", "www.shop.example", "cdn.shop.example"]


@pytest.fixture
def pebble(request, tmp_path_factory):
    settings = getattr(request, "param", {})
    with running_pebble(tmp_path_factory.mktemp("pebble"), **settings) as server:
        yield server


@pytest.fixture
def graph(pebble, validated_saver):
    return build_graph(validated_saver, **pebble.options)


@pytest.fixture
def state(pebble, make_state):
    return make_state(
        NAMES[:1], alt_names={NAMES[0]: NAMES[1:]}, webroot_path=pebble.webroot, max_retries=1
    )


def test_each_name_is_proved_over_http(graph, state, pebble, thread_config, tmp_path):
    paused = graph.invoke(state, thread_config, interrupt_before=["challenge_verifier"])
    challenges = paused["current_order"]["challenges"]
    assert sorted(challenge["name"] for challenge in challenges) == sorted(NAMES)
    assert paused["current_nonce"]

    result = graph.invoke(None, thread_config)

    assert result["error_log"] == []
    paths = {f"/.well-known/acme-challenge/{challenge['token']}" for challenge in challenges}
    assert set(pebble.fetched_paths) == paths
    leaf = installed_certificate(tmp_path, NAMES, pebble.root)
    assert pebble.issued_serials() == [leaf.serial_number]


@pytest.mark.parametrize("pebble", [{"PEBBLE_WFE_NONCEREJECT": "40"}], indirect=True)
def test_rejected_nonces_cost_no_attempt(graph, state, thread_config):
    result = graph.invoke(state, thread_config)

    assert (result["completed_renewals"], result["error_log"]) == (NAMES[:1], [])


@pytest.mark.parametrize("pebble", [{"PEBBLE_WFE_NONCEREJECT": "100"}], indirect=True)
def test_a_server_that_rejects_every_nonce_is_given_up_on(graph, state, thread_config):
    with pytest.raises(AuthorityError, match="rejects every nonce"):
        graph.invoke(state, thread_config)


@pytest.mark.parametrize("pebble", [{"PEBBLE_AUTHZREUSE": "100"}], indirect=True)
def test_a_second_renewal_reuses_the_account_and_its_proofs(graph, state, pebble, thread_config):
    first = graph.invoke(state, thread_config)
    pebble.fetched_paths.clear()

    second = graph.invoke({**state, "renewal_threshold_days": 10_000}, thread_config)

    assert second["account_url"] == first["account_url"]
    assert (second["completed_renewals"], second["error_log"]) == (NAMES[:1], [])
    assert pebble.fetched_paths == []
    assert len(pebble.issued_serials()) == 2


def test_a_wrong_webroot_costs_no_validation(graph, state, pebble, thread_config, tmp_path):
    result = graph.invoke({**state, "webroot_path": str(tmp_path / "unserved")}, thread_config)

    assert result["failed_renewals"] == NAMES[:1]
    assert ["404 and not the token" in entry for entry in result["error_log"]] == [True, True]
    assert "Attempting to validate" not in pebble.log.read_text()
    assert pebble.log.read_text().count("Added order") == 1


def test_a_token_that_cannot_be_checked_costs_one_validation(state, pebble, tmp_path):
    with refusing_port() as port:
        graph = build_graph(**pebble.options | {"web_server": f"http://127.0.0.1:{port}"})
        result = graph.invoke({**state, "webroot_path": str(tmp_path / "unserved")})

    [entry] = result["error_log"]
    assert "returned 404" in entry
    assert "Attempting to validate" in pebble.log.read_text()
    assert pebble.log.read_text().count("Added order") == 1


@pytest.mark.parametrize(
    ("new_saver", "refusal"), [(ValidatedSaver, StaleCheckpointError), (InMemorySaver, ValueError)]
)
def test_a_plan_for_a_real_ca_is_not_given_to_the_practice_ca(
    make_state, thread_config, tmp_path, new_saver, refusal
):
    saver = new_saver()
    with refusing_port() as port:
        real = build_graph(saver, directory_url=f"https://127.0.0.1:{port}/dir")
        real.invoke(make_state(NAMES[:1]), thread_config, interrupt_before=["acme_account_setup"])

    with pytest.raises(refusal, match="the practice CA"):
        build_graph(saver).invoke(None, thread_config)
    assert not (tmp_path / "certs").exists()


def test_a_retry_after_issuance_collects_the_same_certificate(
    graph, state, pebble, thread_config, mocker, tmp_path
):
    download = AcmeSession.download

    def fail_once(session, url):
        mocker.stop(patch)
        download(session, url)
        raise AuthorityError("the connection was reset")

    patch = mocker.patch.object(AcmeSession, "download", autospec=True, side_effect=fail_once)

    result = graph.invoke(state, thread_config)

    assert len(result["error_log"]) == 1
    leaf = installed_certificate(tmp_path, NAMES, pebble.root)
    assert pebble.issued_serials() == [leaf.serial_number]


def test_an_open_order_is_not_taken_to_another_ca(graph, state, thread_config, validated_saver):
    graph.invoke(state, thread_config, interrupt_before=["challenge_setup"])

    assert_stale(
        build_graph(validated_saver),
        thread_config,
        "certificate_scanner",
        "acme_account_setup",
        "order_initializer",
    )


def test_an_untrusted_server_is_refused(pebble, state):
    with pytest.raises(AuthorityError, match="CERTIFICATE_VERIFY_FAILED"):
        build_graph(directory_url=pebble.directory_url).invoke(state)


def test_an_unreachable_server_stops_the_run(make_state):
    with refusing_port() as port, pytest.raises(AuthorityError, match="refused"):
        build_graph(directory_url=f"https://127.0.0.1:{port}/dir").invoke(make_state(NAMES[:1]))
