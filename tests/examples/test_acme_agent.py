"""The agent with nothing patched out: real keys, files and the local CA."""

import base64
import json
import shutil
import socket
import stat

import pytest
from langchain_core.language_models import FakeListChatModel

from examples.acme import build_graph, initial_state, store
from examples.acme.authority import CHALLENGE_FOLDER, Account, AuthorityError
from examples.acme.files import load_key, load_or_create_key
from examples.acme.local_ca import LocalCA, LocalSession
from examples.acme.store import DomainStore
from langgraph_validated_saver.testing import assert_paused_before, assert_ran, start_at
from tests.support.pebble import write_tls_pair
from tests.support.renewals import installed_certificate, seed_certificate


@pytest.fixture
def graph(validated_saver):
    return build_graph(validated_saver)


def test_due_certificates_are_renewed_urgent_first(
    graph, make_state, thread_config, tmp_path, ledger
):
    days_left = {"soon.example": 30, "fine.example": 31, "now.example": 7}
    for domain, days in days_left.items():
        seed_certificate(tmp_path, domain, days)
    untouched = DomainStore(tmp_path / "certs", "fine.example").certificate()

    result = graph.invoke(make_state([*days_left, "new.example"]), thread_config)

    assert result["completed_renewals"] == ["now.example", "new.example", "soon.example"]
    for domain in result["completed_renewals"]:
        installed_certificate(tmp_path, [domain], ledger.root())
        assert DomainStore(tmp_path / "certs", domain).scan([domain])["days_left"] == 89
    assert installed_certificate(tmp_path, ["fine.example"], ledger.root()) == untouched


def test_with_nothing_due_the_ca_is_not_contacted(graph, make_state, thread_config, tmp_path):
    seed_certificate(tmp_path, "fine.example", 60)

    graph.invoke(make_state(["fine.example"]), thread_config)

    assert_ran(graph, thread_config, "certificate_scanner", "renewal_planner", "summary_reporter")


def test_the_default_agent_opens_no_connection(graph, make_state, thread_config, mocker):
    connect = mocker.patch.object(socket.socket, "connect", side_effect=OSError)

    assert graph.invoke(make_state(["a.example"]), thread_config)["completed_renewals"]
    connect.assert_not_called()


def test_the_scanner_says_why_a_certificate_is_unusable(graph, make_state, thread_config, tmp_path):
    for domain, days in {"old.example": -1, "torn.example": 60, "narrow.example": 60}.items():
        seed_certificate(tmp_path, domain, days)
    (tmp_path / "certs/torn.example/cert.pem").write_text("-----BEGIN CERT")
    state = make_state(
        ["old.example", "torn.example", "narrow.example", "new.example"],
        alt_names={"narrow.example": ["www.narrow.example"]},
    )

    result = graph.invoke(state, thread_config, interrupt_after=["certificate_scanner"])

    assert [scan["problem"] for scan in result["scan_results"]] == [
        "expired",
        "cert.pem is not a readable certificate",
        "does not cover www.narrow.example",
        "no certificate",
    ]


def test_private_keys_stay_out_of_checkpoints(
    graph, make_state, thread_config, tmp_path, validated_saver
):
    graph.invoke(make_state(["a.example"]), thread_config)

    stored = repr(list(validated_saver.list(thread_config)))
    assert "BEGIN CERTIFICATE" in stored
    assert "PRIVATE KEY" not in stored
    for path in (tmp_path / "account.key", tmp_path / "certs/a.example/privkey.pem"):
        secret = load_key(path).private_numbers().private_value
        assert str(secret) not in stored
        assert base64.urlsafe_b64encode(secret.to_bytes(32)).decode().rstrip("=") not in stored
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize("max_retries", [0, 2])
def test_a_failing_domain_is_retried_then_recorded(
    graph, make_state, thread_config, mocker, ledger, max_retries
):
    mocker.patch.object(LocalSession, "_is_served", lambda _, c: c["name"] != "bad.example")
    state = make_state(["a.example", "bad.example", "z.example"], max_retries=max_retries)

    result = graph.invoke(state, thread_config)

    assert result["completed_renewals"] == ["a.example", "z.example"]
    assert result["failed_renewals"] == ["bad.example"]
    assert len(result["error_log"]) == max_retries + 1
    assert result["error_log"][0].startswith("bad.example, attempt 1: challenge_verifier: ")
    assert [r["order"]["status"] for r in ledger.records()].count("invalid") == max_retries + 1
    assert "Failed: bad.example." in result["messages"][-1].text


def test_the_ca_checks_the_token_in_the_webroot(graph, make_state, thread_config, tmp_path):
    graph.invoke(make_state(["a.example"]), thread_config, interrupt_before=["challenge_verifier"])
    [token_file] = (tmp_path / "webroot" / CHALLENGE_FOLDER).iterdir()
    token_file.write_text("not the key authorization")

    result = graph.invoke(None, thread_config)

    assert result["error_log"] == [
        "a.example, attempt 1: challenge_verifier: the webroot lacks the right token for a.example"
    ]
    assert result["completed_renewals"] == ["a.example"]


def test_the_ca_signs_only_the_names_that_were_proved(graph, make_state, thread_config, tmp_path):
    paused = graph.invoke(
        make_state(["a.example"]), thread_config, interrupt_before=["csr_generator"]
    )
    url = paused["current_order"]["url"]
    greedy = DomainStore(tmp_path, "a.example").signing_request(url, ["a.example", "b.example"])
    load_or_create_key(tmp_path / "other.key")

    with pytest.raises(AuthorityError, match="order's names"):
        LocalCA().connect(Account(tmp_path / "account.key", tmp_path)).finalize(url, greedy)
    with pytest.raises(AuthorityError, match="another account"):
        LocalCA().connect(Account(tmp_path / "other.key", tmp_path)).order(url)


def test_a_failed_install_is_retried_with_the_same_certificate(
    graph, make_state, thread_config, mocker, tmp_path, ledger
):
    faults = [mocker.DEFAULT, OSError("No space left"), *[mocker.DEFAULT] * 3]
    mocker.patch.object(store, "write_file", wraps=store.write_file, side_effect=faults)

    result = graph.invoke(make_state(["a.example"]), thread_config)

    assert result["error_log"] == ["a.example, attempt 1: storage_manager: No space left"]
    installed_certificate(tmp_path, ["a.example"], ledger.root())
    assert len(ledger.records()) == 1


def test_the_last_allowed_failure_moves_on_to_the_next_domain(graph, make_state, thread_config):
    state = make_state(["a.example", "b.example"], max_retries=1) | {
        "current_domain": "a.example",
        "current_error": "rate limited",
        "failed_attempts": {"a.example": 1},
        "pending_renewals": ["b.example"],
    }

    result = start_at(
        graph, thread_config, "storage_manager", state, interrupt_before=["order_initializer"]
    )

    assert_ran(graph, thread_config, "storage_manager", "pick_next_domain")
    assert_paused_before(graph, thread_config, "order_initializer")
    assert (result["failed_renewals"], result["current_domain"]) == (["a.example"], "b.example")


def plan(urgent=(), routine=(), skip=()):
    return json.dumps({"urgent": urgent, "routine": routine, "skip": skip, "notes": ""})


@pytest.fixture
def plan_with(make_state, thread_config, validated_saver):
    scan_results = [
        {"domain": "due", "days_left": 20, "problem": None},
        {"domain": "fine", "days_left": 60, "problem": None},
        {"domain": "new", "days_left": None, "problem": "no certificate"},
    ]
    state = make_state(["due", "fine", "new"]) | {"scan_results": scan_results}

    def run(model):
        graph = build_graph(validated_saver, model=model)
        return start_at(graph, thread_config, "renewal_planner", state, interrupt_after="*")

    return run


def test_a_fenced_reply_from_a_named_model_is_followed(plan_with, mocker):
    model = FakeListChatModel(responses=[f"```json\n{plan(['new'], ['fine'], ['due'])}\n```"])
    init_chat_model = mocker.patch("langchain.chat_models.init_chat_model", return_value=model)

    result = plan_with("anthropic:some-model")

    init_chat_model.assert_called_once_with("anthropic:some-model")
    assert (result["pending_renewals"], result["error_log"]) == (["new", "fine"], [])


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        ("Renew them all!", "is not JSON"),
        ('{"urgent": "new"}', "is not JSON"),
        (plan(["new"], ["due"], ["fine"])[:-20], "is not JSON"),
        pytest.param("[" * 100_000, "is not JSON", id="nested"),
        (plan(["new", "../bank"], ["due"], ["fine"]), "names unmanaged domains: ['../bank']"),
        (plan(["new"], [], ["fine"]), "leaves out: ['due']"),
        (plan(["new"], ["due", "new"], ["fine"]), "repeats: ['new']"),
        (plan([], ["due"], ["fine", "new"]), "no usable certificate: ['new']"),
    ],
)
def test_a_bad_reply_is_logged_and_the_threshold_decides(plan_with, reply, complaint):
    result = plan_with(FakeListChatModel(responses=[reply]))

    assert result["pending_renewals"] == ["due", "new"]
    assert complaint in result["error_log"][0]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"managed_domains": ["../etc"]}, "not a host name"),
        ({"managed_domains": ["*.example"]}, "wildcard"),
        ({"managed_domains": ["a.example\n"]}, "not a host name"),
        ({"managed_domains": "a.example"}, "takes a list"),
        ({"managed_domains": ["a"], "alt_names": {"b": ["c"]}}, "not in managed_domains"),
        ({"managed_domains": ["a"], "alt_names": {"a": [f"n{i}" for i in range(100)]}}, "100"),
        ({"managed_domains": ["a"], "max_retries": -1}, "negative"),
    ],
)
def test_bad_settings_are_refused(arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        initial_state(**arguments)


def make_real(folder, *, keep):
    """Turn a domain's files into those of another CA, and remove all but `keep`."""
    certificate, key = write_tls_pair(folder)
    key.rename(folder / "privkey.pem")
    shutil.copy(certificate, folder / "fullchain.pem")
    certificate.rename(folder / "cert.pem")
    for path in list(folder.iterdir()):
        if path.name not in keep and not path.name.startswith("order-"):
            path.unlink()
    return {name: (folder / name).read_bytes() for name in keep}


@pytest.mark.parametrize(
    "keep", [["privkey.pem", "cert.pem"], ["privkey.pem"], ["fullchain.pem"]], ids="+".join
)
def test_the_practice_ca_leaves_real_files_alone(make_state, tmp_path, ledger, keep):
    folder = tmp_path / "certs/a.example"
    folder.mkdir(parents=True)
    real = make_real(folder, keep=keep)

    with pytest.raises(ValueError, match=r"did not issue.*--directory-url"):
        build_graph().invoke(make_state(["a.example"]))

    assert {path.name: path.read_bytes() for path in folder.iterdir()} == real
    assert ledger.records() == []


def test_a_real_key_that_arrives_during_the_run_is_kept(graph, make_state, thread_config, tmp_path):
    state = make_state(["a.example"], max_retries=0)
    graph.invoke(state, thread_config, interrupt_before=["storage_manager"])
    real = make_real(tmp_path / "certs/a.example", keep=["privkey.pem", "cert.pem"])

    assert graph.invoke(None, thread_config)["failed_renewals"] == ["a.example"]
    assert {name: (tmp_path / "certs/a.example" / name).read_bytes() for name in real} == real


def test_a_damaged_practice_certificate_is_replaced(make_state, tmp_path):
    seed_certificate(tmp_path, "a.example", 60)
    (tmp_path / "certs/a.example/cert.pem").write_text("-----BEGIN CERT")

    assert build_graph().invoke(make_state(["a.example"]))["completed_renewals"] == ["a.example"]


def test_bad_ca_settings_are_refused():
    with pytest.raises(ValueError, match="https"):
        build_graph(directory_url="http://127.0.0.1/dir")
    with pytest.raises(ValueError, match="directory_url"):
        build_graph(ca_bundle="roots.pem")


def test_a_file_that_is_no_key_is_named_and_left_alone(make_state, tmp_path):
    (tmp_path / "account.key").write_text("notes")

    with pytest.raises(ValueError, match=r"account\.key is not an unencrypted P-256 key"):
        build_graph().invoke(make_state(["a.example"]))
    assert (tmp_path / "account.key").read_text() == "notes"
