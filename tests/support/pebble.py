"""Pebble, Let's Encrypt's test CA, with its DNS and a web server to validate, all on loopback."""

import ipaddress
import json
import re
import shutil
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from http.client import HTTPSConnection
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from examples.acme.files import key_pem, new_key

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Pebble:
    directory_url: str
    ca_bundle: str
    web_server: str
    webroot: Path
    root: x509.Certificate
    log: Path
    fetched_paths: list[str]

    @property
    def options(self) -> dict[str, str]:
        """The arguments of `build_graph` that keep the agent on this loopback CA and server."""
        return {
            "directory_url": self.directory_url,
            "ca_bundle": self.ca_bundle,
            "web_server": self.web_server,
        }

    def issued_serials(self) -> list[int]:
        """By the server's own account, so that a certificate the agent dropped still counts."""
        found = re.findall(r"Issued certificate serial ([0-9a-f]+)", self.log.read_text())
        return [int(serial, 16) for serial in found]


@contextmanager
def running_pebble(folder: Path, **settings: str) -> Iterator[Pebble]:
    """`settings` are Pebble's environment variables. Skips the test where it is not installed."""
    programs = {name: shutil.which(name) for name in ("pebble", "pebble-challtestsrv")}
    if missing := [name for name, path in programs.items() if path is None]:
        pytest.skip(f"{' and '.join(missing)} not on PATH; Debian's `pebble` package has both")
    webroot, log = folder / "webroot", folder / "pebble.log"
    webroot.mkdir()
    certificate, key = write_tls_pair(folder)

    with ExitStack() as stack:
        fetched_paths: list[str] = []
        http_port = stack.enter_context(_web_server(webroot, fetched_paths))
        dns, dns_admin, acme, admin = free_ports(4)
        config = {
            "listenAddress": f"{LOOPBACK}:{acme}",
            "managementListenAddress": f"{LOOPBACK}:{admin}",
            "certificate": str(certificate),
            "privateKey": str(key),
            "httpPort": http_port,
            "tlsPort": http_port,
        }
        (folder / "pebble.json").write_text(json.dumps({"pebble": config}))
        dns_command = [
            programs["pebble-challtestsrv"],
            f"-dns01={LOOPBACK}:{dns}",
            f"-management={LOOPBACK}:{dns_admin}",
            f"-defaultIPv4={LOOPBACK}",
            *("-defaultIPv6=", "-http01=", "-https01=", "-tlsalpn01="),
        ]
        acme_command = [
            programs["pebble"],
            f"-config={folder / 'pebble.json'}",
            f"-dnsserver={LOOPBACK}:{dns}",
        ]
        environment = {"PEBBLE_VA_NOSLEEP": "1", **settings}
        stack.enter_context(_server(dns_command, {}, folder / "dns.log", [dns, dns_admin]))
        stack.enter_context(_server(acme_command, environment, log, [acme, admin]))
        yield Pebble(
            directory_url=f"https://{LOOPBACK}:{acme}/dir",
            ca_bundle=str(certificate),
            web_server=f"http://{LOOPBACK}:{http_port}",
            webroot=webroot,
            root=_fetch_root(admin, certificate),
            log=log,
            fetched_paths=fetched_paths,
        )


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [held.getsockname()[1] for held in sockets]


@contextmanager
def refusing_port() -> Iterator[int]:
    """A port of our own on which nothing listens."""
    with socket.socket() as held:
        held.bind((LOOPBACK, 0))
        yield held.getsockname()[1]


@contextmanager
def _server(command: list, env: Mapping[str, str], log: Path, ports: list[int]) -> Iterator[None]:
    with log.open("wb") as output:
        process = subprocess.Popen(command, env=env, stdout=output, stderr=subprocess.STDOUT)
    try:
        deadline = time.monotonic() + 60
        while not all(map(_is_listening, ports)):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.wait()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


@contextmanager
def _web_server(webroot: Path, fetched_paths: list[str]) -> Iterator[int]:
    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_: object) -> None:
            fetched_paths.append(self.path)

    with ThreadingHTTPServer((LOOPBACK, 0), partial(Handler, directory=str(webroot))) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def write_tls_pair(folder: Path) -> tuple[Path, Path]:
    key, now = new_key(), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=Pebble on loopback")
    address = x509.IPAddress(ipaddress.ip_address(LOOPBACK))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    (folder / "tls.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
    (folder / "tls.key").write_bytes(key_pem(key))
    return folder / "tls.pem", folder / "tls.key"


def _fetch_root(port: int, bundle: Path) -> x509.Certificate:
    connection = HTTPSConnection(LOOPBACK, port, context=ssl.create_default_context(cafile=bundle))
    try:
        connection.request("GET", "/roots/0")
        return x509.load_pem_x509_certificate(connection.getresponse().read())
    finally:
        connection.close()
