"""Giving an imported thread the fingerprints of the graph that is said to have made it."""

from __future__ import annotations

from typing import Any

from ..runs.lease import is_held
from ..storage import captures, reading, threads
from ..storage.backend import Transaction
from ..storage.keys import thread_key
from ..storage.store import Store
from ..storage.writing import Batch, ThreadWriter
from ..validation.baseline import baseline
from ..validation.build_site import build_site
from ..validation.checker import Checker
from ..validation.graph_identity import GraphIdentity, Relation, relation
from ..validation.labels import label_thread
from ..validation.record import RunFlag


def set_baseline(store: Store, checker: Checker, graph: Any, thread_id: str) -> None:
    """Make `graph` the thread's baseline, unless it has fingerprints or is another graph's."""
    current = checker.current(store, graph)

    def write(tx: Transaction) -> None:
        thread = threads.find(tx, thread_key(thread_id), lock=True)
        if thread is None or is_held(thread, tx.now()):
            return
        head = reading.fetch(tx, store, thread_id)
        if head is None or head.row.record is not None:
            return
        theirs = GraphIdentity.of_checkpoint(head, build_site(graph))
        if relation(theirs, current) is Relation.OTHER:
            return
        record = baseline(tx, store, current, head).marked(RunFlag.CONTEXT_UNSEEN)
        encoders = {digest: capture.encode for digest, capture in current.by_digest().items()}
        captures.use(tx, store, thread.tk, encoders)
        # A batch of its own, since a commit would make the thread look as if it had just run.
        batch = Batch(tx, ThreadWriter(store, thread_id), thread)
        batch.set_record("", head.row.id, record.encode)
        batch.flush()
        label_thread(tx, store, thread, graph, checker.version)
        thread.summary = None
        threads.save(tx, thread)

    store.write(write)
