"""Writes the sample threads: `python -m tests.released.filling PLAIN_DB ENCRYPTED_DB`."""

import sys
from unittest.mock import patch

from langgraph.types import Command

from tests.faults.graphs import thread
from tests.released import graphs, shop

ORDER = {"order": graphs.Order(domain="example.org", years=2)}


def fill(database):
    with graphs.open_saver(database) as saver:
        graphs.renewal(saver).invoke(ORDER, thread("paused"))
        graphs.renewal(saver).invoke(ORDER, thread("pruned"))
        saver.prune(["pruned"])
        graphs.renewal(saver, days=60).invoke(ORDER, thread("accepted"))
        saver.accept(graphs.renewal(saver), thread("accepted"), reason="Harmless", by="release")
        graphs.search(saver).invoke({}, thread("progress"))
        graphs.functional(saver).invoke(21, thread("functional"))
        for kind in graphs.CHANNELS:
            # The plain chat is long enough to have a link that skips others.
            turns = 28 if kind == "chat" else 3
            for turn in range(turns):
                last = ["reply"] if turn == turns - 1 else None
                graph = graphs.chat(saver, kind)
                graph.invoke(graphs.question(turn), thread(kind), interrupt_before=last)
    fill_shop(database)


def fill_shop(database):
    with shop.open_saver(database) as saver:
        graph = shop.first(saver)
        for name in ("answered", "traced", "proven", "migrated", "invalidated", "repaired"):
            graph.invoke(shop.ORDER, thread(name) | {"metadata": {"tenant": "acme"}})
        graph.invoke(Command(resume="yes"), thread("answered") | {"metadata": shop.APPROVER})
        saver.invalidate("invalidated", "stock", where=lambda job: job["item"] == "milk")
        saver.rerun(shop.build(saver, unit_price=9), thread("repaired"))
        saver.accept_change(shop.build(saver, shelf="B"), "stock", reason="Moved", by="release")
        proofs = saver.prove(shop.refactored(saver), "proven", load=shop.load_refactored)
        assert [proof.outcome for proof in proofs.threads] == ["same"], proofs
    with shop.open_saver(database, migrations=[shop.CENTS]) as saver:
        shop.first(saver).invoke(None, thread("migrated"))


def fill_encrypted(database):
    with graphs.open_saver(database, encrypted=True) as saver:
        graphs.renewal(saver).invoke(ORDER, thread("encrypted"))
    with shop.open_saver(database, encrypted=True) as saver:
        shop.first(saver).invoke(shop.ORDER, thread("answered"))
        shop.first(saver).invoke(Command(resume="yes"), thread("answered"))


if __name__ == "__main__":
    # Events say who made them, and the samples are to name no real user or host.
    with patch("getpass.getuser", lambda: "release"), patch("socket.gethostname", lambda: "host"):
        fill(sys.argv[1])
        fill_encrypted(sys.argv[2])
