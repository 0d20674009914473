"""The argument of the `Send` that a task ran for.

It is not stored with the task: the checkpoint that the task started from holds all the step's
Sends, and the task's path says which. Only an output that outlives that checkpoint carries its own.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .._langgraph import names
from .backend import Transaction
from .blobs import Blobs
from .keys import thread_key
from .reading import CHECKPOINTS, WRITES
from .rows import CheckpointRow, Kind, WriteRow
from .store import Store

# The channel under which a pruned output has its argument. LangGraph reserves the name, and no
# task writes to it.
KEPT_ARGUMENT = "__input__"


class SendAddress(NamedTuple):
    """Which `Send` a task ran for."""

    ns_key: int
    checkpoint_id: str
    # Its place among the checkpoint's Sends, from 0.
    number: int


def address_of(row: WriteRow) -> SendAddress | None:
    """The `Send` that this row's task ran for, or None if an edge started the task."""
    number = names.send_index(row.task_path)
    if number is None:
        return None
    return SendAddress(row.ns_key, row.checkpoint_id, number)


def is_send(row: WriteRow) -> bool:
    """Whether this row's task ran for a `Send`, whose argument may itself be None."""
    return address_of(row) is not None


class SendArguments:
    """Reads the arguments of one thread's Sends within a transaction, each step's only once."""

    def __init__(self, tx: Transaction, store: Store, thread_id: str) -> None:
        self._tx, self._codec, self._tk = tx, store.codec, thread_key(thread_id)
        self._blobs = Blobs(store, self._tk)
        self._steps: dict[tuple[int, str], list[tuple[int, list[Any]]]] = {}

    def of(self, row: WriteRow) -> Any:
        """The argument of this row's task, or None if it was no `Send`'s."""
        address = address_of(row)
        if address is None:
            return None
        for channel, slot in row.slots:
            if channel == KEPT_ARGUMENT:
                self._blobs.fetch(self._tx, [slot])
                return self._blobs.value(slot)
        return self.at(address, before_seq=row.seq)

    def at(self, address: SendAddress, before_seq: int | None = None) -> Any:
        """The argument of this `Send`, or None if its checkpoint is gone."""
        step = address.ns_key, address.checkpoint_id
        if step not in self._steps:
            self._steps[step] = self._read(*step)
        sends: list[Any] = []
        for seq, later in self._steps[step]:
            if before_seq is None or seq < before_seq:
                sends = later
        if address.number >= len(sends):
            return None
        return sends[address.number].arg

    def _read(self, ns_key: int, checkpoint_id: str) -> list[tuple[int, list[Any]]]:
        """The checkpoint's Sends, then those of each `Command(goto=…)` that replaced them.

        Each list comes with the thread's counter at the time.
        """
        place = self._tk, ns_key, checkpoint_id
        commands = f"{WRITES} WHERE tk = ? AND ns = ? AND checkpoint_id = ? AND kind = ?"
        checkpoints, writes = self._tx.together(
            [
                (f"{CHECKPOINTS} WHERE tk = ? AND ns = ? AND id = ?", place),
                (f"{commands} ORDER BY seq", (*place, int(Kind.ANSWER))),
            ]
        )
        sources = [(0, CheckpointRow.read(self._codec, row).slots.items()) for row in checkpoints]
        found = []
        for seq, held in (*sources, *(self._slots_of(row) for row in writes)):
            slots = [slot for channel, slot in held if channel == names.SENDS]
            if slots:
                self._blobs.fetch(self._tx, slots)
                sends = [send for slot in slots for send in names.sends_in(self._blobs.value(slot))]
                found.append((seq, sends))
        return found

    def _slots_of(self, columns: tuple[Any, ...]) -> tuple[int, Any]:
        row = WriteRow.read(self._codec, columns)
        return row.seq, row.slots
