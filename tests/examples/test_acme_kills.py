"""SIGKILL after each node, against both CAs: every domain ends with exactly one certificate."""

import signal

import pytest
from cryptography import x509

from examples.acme import build_graph
from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.testing import assert_finished, nodes_that_ran
from tests.support.forked import exit_code_of
from tests.support.pebble import running_pebble
from tests.support.renewals import installed_certificate, run_agent

NODES = [node for node in build_graph().nodes if node != "__start__"]
CERTIFICATES = [["shop.example", "www.shop.example"], ["api.example"]]

after_each_node = pytest.mark.parametrize("node", NODES)
saved_or_not = pytest.mark.parametrize("saved", [False, True], ids=["unsaved", "saved"])


@pytest.fixture(scope="module")
def pebble(tmp_path_factory):
    with running_pebble(tmp_path_factory.mktemp("pebble")) as server:
        yield server


@pytest.fixture
def kill_and_resume(tmp_path, make_state, thread_config, node, saved):
    def run(webroot, **ca_options):
        database = tmp_path / "runs.db"
        alt_names = {domain: others for domain, *others in CERTIFICATES}
        # With no retries, a step that is not safe to repeat cannot hide behind a second attempt.
        state = make_state(
            list(alt_names), alt_names=alt_names, webroot_path=webroot, max_retries=0
        )
        killed = exit_code_of(run_agent, database, thread_config, state, ca_options, node, saved)
        assert killed == -signal.SIGKILL
        with ValidatedSaver(database) as saver:
            graph = build_graph(saver, **ca_options)
            assert (node in nodes_that_ran(graph, thread_config)) == saved

            assert exit_code_of(run_agent, database, thread_config, None, ca_options) == 0

            assert_finished(graph, thread_config)
            values = graph.get_state(thread_config).values
        assert values["error_log"] == []
        assert values["completed_renewals"] == list(alt_names)
        assert list(webroot.glob(".well-known/acme-challenge/*")) == []

    return run


@after_each_node
@saved_or_not
def test_with_the_local_ca(kill_and_resume, tmp_path, ledger):
    kill_and_resume(tmp_path / "webroot")

    installed = [installed_certificate(tmp_path, names, ledger.root()) for names in CERTIFICATES]
    issued = [record["chain"].encode() for record in ledger.records() if record["chain"]]
    assert len(issued) == len(installed)
    assert set(map(x509.load_pem_x509_certificate, issued)) == set(installed)


@after_each_node
@saved_or_not
def test_with_pebble(kill_and_resume, tmp_path, pebble):
    already_issued = len(pebble.issued_serials())

    kill_and_resume(pebble.webroot, **pebble.options)

    installed = [installed_certificate(tmp_path, names, pebble.root) for names in CERTIFICATES]
    assert pebble.issued_serials()[already_issued:] == [leaf.serial_number for leaf in installed]
