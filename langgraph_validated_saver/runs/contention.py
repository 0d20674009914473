"""What happens when a thread is wanted while a run holds it.

The holder is in one `HolderState`, which is read from facts about its loop and never from how
long something has taken. `decide` turns that state into a `Decision`:

    holder       is                                           the contender
    RUNNING      at work, or in another process               is turned away, or queues
    SUSPENDED    a stream at a yield, with work left          takes over if it is the reader
    ASKING       a stream at a yield, whose tasks all wait    takes over
    FINISHING    over, or about to pause, and storing that    waits
    LEFT         cancelled or closed, and unwinding           waits
    STRANDED     on an event loop that has been closed        takes over
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from enum import Enum, auto

from .. import telemetry
from .._langgraph.stream_reader import Caller
from ..errors import ThreadBusyError
from ..storage import threads
from ..storage.backend import T, Transaction
from ..storage.keys import thread_key
from ..storage.store import Store
from ..storage.threads import ThreadRow
from ..validation.report import quoted
from .session import Held, Session, raise_if_held, sessions_on
from .settings import OnBusy

_POLL_SECONDS = 0.002
_LONGEST_POLL_SECONDS = 0.25
# A `break` or a cancellation reaches a run through a chain of callbacks, one for each generator
# or task around it. This many turns of the event loop are enough for any real chain.
_TURNS_FOR_CANCELLATION = 30


class HolderState(Enum):
    """What the run that holds a thread is doing. The module's docstring has the table."""

    RUNNING = auto()
    SUSPENDED = auto()
    ASKING = auto()
    FINISHING = auto()
    LEFT = auto()
    STRANDED = auto()


class Purpose(Enum):
    """What the thread is wanted for."""

    # New input, an answer by id or a repair. None depends on where the thread stood before.
    START = auto()
    # A bare answer or None, which is meant for the place at which its sender saw the thread.
    BARE_RESUME = auto()
    # `update_state`, or a checkpoint that the app puts.
    EDIT = auto()


class Decision(Enum):
    """What a contender does about the holder."""

    BUSY = auto()
    WAIT = auto()
    TAKE_OVER = auto()


def state_of(holder: Session | None) -> HolderState:
    """Read the holder's state. None is a holder in another process."""
    if holder is None:
        return HolderState.RUNNING
    watcher = holder.watcher
    if holder.is_over:
        return HolderState.LEFT if holder.was_left else HolderState.FINISHING
    if watcher is None:
        return HolderState.RUNNING
    if watcher.is_stranded:
        return HolderState.STRANDED
    reader = watcher.reader
    if watcher.was_left:
        return HolderState.LEFT
    if reader is not None and reader.suspended_at is not None:
        return HolderState.ASKING if watcher.is_pausing() else HolderState.SUSPENDED
    if watcher.caller.is_cancelled:
        return HolderState.LEFT
    if watcher.is_stopping or watcher.is_pausing():
        return HolderState.FINISHING
    return HolderState.RUNNING


def decide(holder: Session | None, purpose: Purpose, caller: Caller) -> Decision:
    """Decide what `caller` does about the holder of the thread that it wants."""
    state = state_of(holder)
    watcher = holder.watcher if holder else None
    if state is HolderState.RUNNING:
        return Decision.BUSY
    if state is HolderState.STRANDED:
        return Decision.TAKE_OVER
    if state is HolderState.LEFT or watcher is None:
        return Decision.WAIT
    if state is HolderState.FINISHING:
        # Only a stream can have shown its next question already. Any other bare answer is old.
        is_old_answer = purpose is Purpose.BARE_RESUME and not watcher.is_streamed
        return Decision.BUSY if is_old_answer else Decision.WAIT
    may_end_it = caller.continues(watcher.caller) or watcher.caller.is_cancelled
    if state is HolderState.ASKING:
        # Once its reader has the question, such a stream has nothing left to lose.
        reader = watcher.reader
        may_end_it |= reader is not None and reader.has_read_all and watcher.saves_each_step
    elif purpose is Purpose.EDIT:
        return Decision.BUSY  # The edit would drop the results of the step that is under way.
    if not may_end_it:
        return Decision.BUSY
    return Decision.TAKE_OVER if watcher.is_idle() else Decision.WAIT


class Contender:
    """One call that wants a thread. It tries until it has the thread or is turned away.

    Args:
        on_busy: Whether to queue behind a run that is at work.
        patience: How many seconds to wait for a holder that is letting go, such as a cancelled
            node's clean-up. After that it counts as at work.
        host: The session of the node that makes the call, if one does.
    """

    def __init__(
        self,
        store: Store,
        thread_id: str,
        *,
        purpose: Purpose,
        caller: Caller,
        on_busy: OnBusy,
        patience: float,
        host: Session | None = None,
    ) -> None:
        self._store = store
        self._thread_id = thread_id
        self._purpose = purpose
        self._caller = caller
        self._on_busy = on_busy
        self._patience = patience
        self._host = host
        self._began = time.monotonic()
        # The thread's counter when the call began to queue.
        self._queued_at: int | None = None

    def run(self, attempt: Callable[[], T]) -> T:
        """Call `attempt` until it does not raise `Held`, and return its result."""
        while True:
            try:
                return attempt()
            except Held as held:
                time.sleep(self.meet(held))

    async def arun(self, attempt: Callable[[], T]) -> T:
        """The async form of `run`. Each attempt is made on one of the saver's threads."""
        if sessions_on(self._store, self._thread_id):
            for _ in range(_TURNS_FOR_CANCELLATION):
                await asyncio.sleep(0)
        lane = self._store.writing
        while True:
            try:
                return await lane.call(attempt)
            except Held as held:
                await asyncio.sleep(await lane.call(self.meet, held))

    def wait_until_free(self) -> None:
        """Return once no run holds the thread, without taking it."""
        self.run(self._look)

    async def await_until_free(self) -> None:
        await self.arun(self._look)

    def _look(self) -> None:
        def look(tx: Transaction) -> None:
            thread = threads.find(tx, thread_key(self._thread_id))
            if thread:
                raise_if_held(tx, thread)

        self._store.read(look)

    def meet(self, held: Held) -> float:
        """Act on the decision about the holder, and return the seconds until the next attempt."""
        holder = held.holder
        decision = decide(holder, self._purpose, self._caller)
        waited = time.monotonic() - self._began
        if holder and decision is Decision.TAKE_OVER:
            is_stranded = state_of(holder) is HolderState.STRANDED
            holder.give_way("failed" if is_stranded else "paused")
            return 0
        if decision is Decision.WAIT and waited < self._patience:
            return _POLL_SECONDS
        if holder and self._would_wait_for_itself(holder):
            raise self._busy(
                "is held by the run that this call is made from",
                "Let that run end, or close its stream, first.",
            )
        if self._on_busy != "wait":
            raise self._busy(
                "is busy with another run",
                'Read its state again before you retry; with on_busy="wait", new input queues.',
            )
        if self._queued_at is None:
            self._queued_at = held.thread.counter
        return min(_POLL_SECONDS + waited / 10, _LONGEST_POLL_SECONDS)

    def check_unmoved(self, thread: ThreadRow) -> None:
        """Refuse a bare resume that has queued: it would answer a question that it never saw."""
        if self._purpose is Purpose.BARE_RESUME and self._queued_at not in (None, thread.counter):
            raise self._busy(
                "moved on while this resume waited for it",
                "Read its state again, and answer by id: Command(resume={id: value}).",
            )

    def _would_wait_for_itself(self, holder: Session) -> bool:
        watcher = holder.watcher
        is_its_reader = watcher is not None and self._caller.continues(watcher.caller)
        return is_its_reader or holder is self._host

    def _busy(self, cause: str, remedy: str) -> ThreadBusyError:
        if self._purpose is Purpose.EDIT:  # A run's refusal is reported where the run begins.
            telemetry.emit("refusal", "busy", thread_id=self._thread_id)
        message = f"Thread {quoted(self._thread_id)} {cause}. Nothing was run or saved. {remedy}"
        return ThreadBusyError(message, self._thread_id)


def take_thread(session: Session, work: Callable[[Transaction, ThreadRow], T]) -> T:
    """Begin a session that is no run, such as a repair's. The thread keeps its status."""
    contender = Contender(
        session.store,
        session.thread_id,
        purpose=Purpose.START,
        caller=Caller.here(),
        on_busy=session.on_busy,
        patience=session.lease.seconds,
    )
    return contender.run(lambda: session.begin(work, as_run=False))
