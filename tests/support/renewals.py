"""What the tests of the certificate agent share."""

import os
import signal
from datetime import timedelta
from pathlib import Path

from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store
from langchain_core.callbacks import BaseCallbackHandler

from examples.acme import build_graph
from examples.acme.files import load_key
from examples.acme.local_ca import Ledger
from examples.acme.store import DomainStore, dns_names
from langgraph_validated_saver import ValidatedSaver


def seed_certificate(folder: Path, domain: str, days_left: int) -> None:
    store = DomainStore(folder / "certs", domain)
    request = x509.load_pem_x509_csr(store.signing_request("seed", [domain]).encode())
    chain = Ledger(folder / "local-ca").sign(request, timedelta(days=days_left, hours=12))
    store.install("seed", chain)


def installed_certificate(folder: Path, names: list[str], root: x509.Certificate):
    """The first name's certificate, once it has passed a TLS client's checks for each name."""
    files = folder / "certs" / names[0]
    leaf, *chain = x509.load_pem_x509_certificates((files / "fullchain.pem").read_bytes())
    for name in names:
        verifier = PolicyBuilder().store(Store([root])).build_server_verifier(x509.DNSName(name))
        verifier.verify(leaf, chain)
    assert sorted(dns_names(leaf)) == sorted(names)
    assert leaf == x509.load_pem_x509_certificate((files / "cert.pem").read_bytes())
    assert leaf.public_key() == load_key(files / "privkey.pem").public_key()
    assert {path.name for path in files.iterdir()} == {"cert.pem", "fullchain.pem", "privkey.pem"}
    return leaf


class KillWhenNodeReturns(BaseCallbackHandler):
    """Kills its own process when the node has done its work, before the result is saved."""

    def __init__(self, node):
        self.node, self.run_id = node, None

    def on_chain_start(self, serialized, inputs, *, run_id, name=None, **_):
        if name == self.node and self.run_id is None:
            self.run_id = run_id

    def on_chain_end(self, outputs, *, run_id, **_):
        if run_id == self.run_id:
            os.kill(os.getpid(), signal.SIGKILL)


def run_agent(database, config, state, ca_options, kill_after=None, saved=False):
    """A process's target. It dies by SIGKILL after `kill_after`, with that result saved or not."""
    graph = build_graph(ValidatedSaver(database), **ca_options)
    if kill_after and not saved:
        config = {**config, "callbacks": [KillWhenNodeReturns(kill_after)]}
    has_run = False
    for mode, event in graph.stream(
        state, config, stream_mode=["updates", "checkpoints"], durability="sync"
    ):
        if mode == "updates" and kill_after in event:
            has_run = True
        elif mode == "checkpoints" and has_run:
            while graph.checkpointer.get_tuple(event["config"]) is None:
                pass  # the event can come just before the write that it announces
            os.kill(os.getpid(), signal.SIGKILL)
