"""The thread that is to be checked or mended, with the graph that it should go on under."""

from __future__ import annotations

import getpass
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol

from ..errors import ThreadBusyError, ThreadNotFoundError
from ..runs.address import Address
from ..runs.contention import take_thread
from ..runs.session import Session
from ..runs.settings import OnBusy, Settings
from ..storage.backend import T, Transaction
from ..storage.integrity import reporting_damage
from ..storage.store import Store
from ..storage.threads import ThreadRow
from ..storage.writing import Batch, Change
from ..validation.report import quoted
from ..validation.snapshots import Current
from ..validation.verdict import Check, check_of


@dataclass(frozen=True)
class Target:
    """One thread with the graph at hand.

    Attributes:
        store, settings, serde: Those of the saver.
        current: The graph's captures, under the caller's context.
        at: The thread, and the checkpoint if the caller named one.
        config, context: As the caller passed them.
    """

    store: Store
    settings: Settings
    serde: SerializerProtocol
    current: Current
    at: Address
    config: Mapping[str, Any]
    context: Any

    def check(
        self, tx: Transaction, store: Store | None = None, tolerate_damage: bool = False
    ) -> Check:
        """Load the evidence on the thread, from its own database or from a copy in `store`."""
        address = self.at.thread_id, self.at.checkpoint_id
        checker = self.settings.checker
        return check_of(tx, store or self.store, checker, self.current, *address, tolerate_damage)


def take(session: Session, work: Callable[[Transaction], T]) -> T:
    """Hold the thread as a run would, but leave its status alone. The caller ends the session."""

    def checked(tx: Transaction, thread: ThreadRow) -> T:
        if not thread.head:
            raise ThreadNotFoundError(thread.thread_id)
        return work(tx)

    with reporting_damage(session.store, session.thread_id):
        return take_thread(session, checked)


def commit(session: Session, change: Change) -> None:
    """Make the change and let the thread go. If it raises, the session is still to be ended."""
    found = session.found

    def checked(batch: Batch) -> None:
        thread = batch.thread
        # update_state and pruning take no lease, so they may have come in between.
        if not found or (found.counter, found.epoch) != (thread.counter, thread.epoch):
            raise ThreadBusyError(
                f"Thread {quoted(thread.thread_id)} was changed meanwhile, so nothing was saved. "
                "Read its state again before you retry.",
                thread.thread_id,
            )
        thread.status = found.status
        change(batch)

    session.queue.writer.commit([session.with_captures(checked)])
    session.end(lambda batch: None)


def session_for(store: Store, settings: Settings, thread_id: str) -> Session:
    """A session in which to mend the thread. It has yet to be begun, with `take`."""
    # Mending a thread under a live run would lose one or the other, whatever on_busy allows.
    on_busy: OnBusy = "wait" if settings.on_busy == "wait" else "raise"
    return Session(store, thread_id, on_busy, settings.lease_seconds)


def whoever() -> str:
    """Who is doing this, for the record: user@host."""
    try:
        user = getpass.getuser()
    except (OSError, KeyError):
        user = "unknown"
    return f"{user}@{socket.gethostname()}"
