"""The agent against a scripted CA on loopback that is busy, slow or broken."""

import json
import socket
import ssl
import threading
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from zoneinfo import ZoneInfo

import pytest
import time_machine

from examples.acme import acme_ca, build_graph
from examples.acme.authority import AuthorityError
from examples.acme.waits import retry_after
from tests.support.pebble import LOOPBACK, write_tls_pair

DOMAINS = ["a.example", "b.example"]
LIMITED = {"type": "urn:ietf:params:acme:error:rateLimited", "detail": "too many orders"}


class ScriptedCA(BaseHTTPRequestHandler):
    """Answers a path from `server.script`, whose last reply for it repeats."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.paths.append(self.path)
        replies = self.server.script[self.path]
        status, headers, body = replies.pop(0) if len(replies) > 1 else replies[0]
        self.send_response(status)
        for name, value in {"Replay-Nonce": "AAAA", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(json.dumps(body).encode())

    do_GET = do_HEAD = do_POST = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def ca(tmp_path):
    certificate, key = write_tls_pair(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with HTTPServer((LOOPBACK, 0), ScriptedCA) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        url = server.url = f"https://{LOOPBACK}:{server.server_port}"
        directory = {name: f"{url}/{name}" for name in ("newNonce", "newAccount", "newOrder")}
        server.paths = []
        server.script = {
            "/dir": [(200, {}, directory)],
            "/newNonce": [(200, {}, {})],
            "/newAccount": [(201, {"Location": f"{url}/account"}, {"status": "valid"})],
        }
        server.options = {"directory_url": f"{url}/dir", "ca_bundle": str(certificate)}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def slept(mocker):
    """The agent's sleeps, which move the date on and take no time."""
    seconds = []
    with time_machine.travel(time.time()) as clock:

        def sleep(length):
            seconds.append(length)
            clock.shift(length)

        mocker.patch.object(acme_ca, "time", monotonic=time.monotonic, sleep=sleep)
        yield seconds


def order(ca, status, **headers):
    body = {"status": status, "identifiers": [], "authorizations": []}
    return 201, {"Location": f"{ca.url}/order", **headers}, body


@pytest.mark.parametrize(
    "reply",
    [(429, {"Retry-After": "3600"}, LIMITED), (429, {}, {}), (503, {"Retry-After": "600"}, "down")],
)
def test_a_long_wait_ends_all_requests_in_this_run_and_the_next(ca, make_state, reply):
    ca.script["/newOrder"] = [reply]

    result = build_graph(**ca.options).invoke(make_state(DOMAINS))
    with pytest.raises(AuthorityError, match="asked to wait until"):
        build_graph(**ca.options).invoke(make_state(DOMAINS))

    assert ca.paths[ca.paths.index("/newOrder") :] == ["/newOrder"]
    assert result["failed_renewals"] == DOMAINS
    assert ["to wait" in entry for entry in result["error_log"]] == [True, True]


def test_one_certificates_wait_of_days_holds_the_others_for_an_hour(ca, make_state):
    ca.script["/newOrder"] = [(429, {"Retry-After": "604800"}, LIMITED), (400, {}, {})]
    build_graph(**ca.options).invoke(make_state(DOMAINS))

    with time_machine.travel(time.time() + 3601):
        result = build_graph(**ca.options).invoke(make_state(DOMAINS, max_retries=0))

    assert ca.paths.count("/newOrder") == 2
    assert ["to wait" in entry for entry in result["error_log"]] == [True, False]


def test_a_short_wait_is_sat_out(ca, make_state, slept):
    ca.script["/newOrder"] = [(429, {"Retry-After": "7"}, LIMITED), order(ca, "ready")]

    graph = build_graph(**ca.options, interrupt_before=["challenge_setup"])

    assert graph.invoke(make_state(DOMAINS))["current_order"]["status"] == "ready"
    assert slept == [7]


def test_polling_waits_until_a_date(ca, make_state, slept):
    soon = format_datetime(datetime.now(UTC) + timedelta(seconds=30), usegmt=True)
    pending = order(ca, "pending", **{"Retry-After": soon})
    ca.script |= {"/newOrder": [pending], "/order": [pending, pending, order(ca, "ready")]}

    graph = build_graph(**ca.options, interrupt_before=["csr_generator"])

    assert graph.invoke(make_state(DOMAINS))["current_order"]["status"] == "ready"
    assert len(slept) == 1
    assert 3 < slept[0] <= 30


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Tokyo"])
@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": " 120 "}, 120),
        ({"Retry-After": "Tue, 01 Jan 2030 12:00:30 GMT"}, 30),
        ({"Retry-After": "Tue Jan  1 12:00:30 2030"}, 30),
        ({"Retry-After": "Tue, 01 Jan 2030 07:00:30 -0500"}, 30),
        ({"Retry-After": "Tue, 01 Jan 2030 11:00:00 GMT"}, 0),
        ({"Retry-After": "1 Jan 2031 00:01:00 GMT", "Date": "1 Jan 2031 00:00:00 GMT"}, 60),
        ({"Retry-After": "9" * 400}, 365 * 86400),
        ({"Retry-After": "soon"}, None),
        ({}, None),
    ],
)
def test_retry_after_means_the_same_in_every_time_zone(zone, headers, seconds):
    noon = datetime(2030, 1, 1, 12, tzinfo=UTC).astimezone(ZoneInfo(zone))
    with time_machine.travel(noon, tick=False):
        wait = retry_after(headers)

    assert wait == (None if seconds is None else timedelta(seconds=seconds))


def test_a_ca_that_goes_away_or_talks_nonsense_is_a_recorded_failure(
    ca, make_state, validated_saver, thread_config
):
    ca.script["/newOrder"] = [(201, {}, {"status": "pending"})]
    graph = build_graph(validated_saver, **ca.options)
    state = make_state(DOMAINS, max_retries=0)
    graph.invoke(state, thread_config, interrupt_before=["storage_manager"])
    ca.shutdown()
    ca.socket.shutdown(socket.SHUT_RDWR)  # The port stays ours, and refuses.

    result = graph.invoke(None, thread_config)

    assert result["failed_renewals"] == DOMAINS
    assert "lacks 'location'" in result["error_log"][0]
    assert "refused" in result["error_log"][1]
