"""What a repair has paid for, kept in the thread's own database in case the repair does not end.

The new branch grows in memory and is lost with a failure or a kill. So each task that really runs
is also stored by itself, as soon as it begins to act and again when it ends. The next repair reuses
its result, and does not repeat its acts.
"""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..._langgraph import names
from ...compare import fingerprint_of
from ...runs.session import Session
from ...runs.trace.model import Act, Span, StoreKey, Trace
from ...runs.trace.tracer import present_files
from ...runs.value_digest import ValueDigest, value_digest
from ...storage import kept_work, rewriting
from ...storage.codec import Codec
from ...storage.kept_work import KeptRow
from ...storage.writing import Batch
from ...validation.record import Record, UseFlag
from ...validation.snapshots import is_under, shown
from ..history import RecordedTask
from ..side_effects.held_store import HeldWrite
from ..side_effects.outside import OutsideChange
from ..stale_run import StaleRun
from .live_task import LiveTask


class KeptResult(NamedTuple):
    """A result that can stand in for a task of a later repair.

    Attributes:
        conditions: See `conditions_of`.
        inputs: A digest of what the task was given.
        consulted: The nodes whose outputs it read.
        data: Its writes and its held writes to the Store, as the saver's serializer wrote them.
    """

    conditions: bytes
    inputs: ValueDigest
    consulted: Sequence[str]
    data: tuple[str, bytes]

    def load(self, codec: Codec) -> tuple[list[names.Write], list[HeldWrite]]:
        """Its writes to the state and to the Store."""
        writes, held = codec.loads(*self.data)
        return list(map(tuple, writes)), [HeldWrite.from_fields(one) for one in held]


@dataclass(frozen=True, eq=False)
class KeptTask:
    """A task that a repair ran.

    Attributes:
        id: Sorts the tasks in the order in which they began.
        name: The path of its node.
        acts: What it really did, without the calls that were answered from the record.
        change: What it changed outside the state.
        trace: None until it has ended.
        result: None unless it finished, with a result that is whole without its inner tasks.
    """

    id: str
    name: str
    acts: tuple[Act, ...] = ()
    change: OutsideChange = OutsideChange()  # noqa: RUF009 (It is frozen.)
    trace: Trace | None = None
    result: KeptResult | None = None

    @classmethod
    def new(cls, name: str) -> KeptTask:
        """A task that has not done anything yet."""
        return cls(f"{time.time_ns():020}-{os.urandom(4).hex()}", name)

    def fields(self) -> dict[str, Any]:
        """The form in which it is stored."""
        change = self.change
        return {
            "name": self.name,
            "acts": Trace(Span(0, 0), acts=self.acts).encode(),
            "change": [list(change.store_keys), list(change.files), change.is_opaque],
            "trace": self.trace.encode() if self.trace else None,
            "result": self.result,
        }

    @classmethod
    def from_row(cls, row: KeptRow) -> KeptTask:
        """The inverse of `fields`."""
        fields = row.fields
        keys, files, is_opaque = fields["change"]
        store_keys = frozenset(StoreKey(tuple(namespace), key) for namespace, key in keys)
        result = None
        if fields["result"] and not row.is_outdated:
            conditions, (digest, ids), consulted, (tag, data) = fields["result"]
            result = KeptResult(conditions, ValueDigest(digest, tuple(ids)), consulted, (tag, data))
        return cls(
            id=row.id,
            name=fields["name"],
            acts=Trace.decode(fields["acts"]).acts,
            change=OutsideChange(store_keys, frozenset(files), is_opaque),
            trace=Trace.decode(fields["trace"]) if fields["trace"] else None,
            result=result,
        )


def conditions_of(live: LiveTask, trace: Trace, outputs: bytes | None) -> bytes | None:
    """A digest of all but its inputs that a task's result rests on. None if that is not known.

    Args:
        trace: The task's own, which names the prompt files that it read.
        outputs: A digest of the outputs that it read with `saver.output`.
    """
    node = live.capture
    if node is None or outputs is None or live.untracked_reads():
        return None
    folders = sorted(live.run.ledger.current.captures.folders)
    files = [file.version.digest for file in present_files(trace.prompt_files, folders)]
    position = live.step.position if live.managed_reads else None
    conditions = [fingerprint_of(node.body).digest, node.ambient.digest, files, outputs, position]
    return value_digest(live.run.store.codec, conditions).digest


class KeptWork:
    """The tasks that earlier repairs of this run have left, and the means to leave more.

    Args:
        session: Holds the thread in its own database.
        rows: What is stored for the thread.
    """

    def __init__(self, stale: StaleRun, session: Session, rows: Sequence[KeptRow]) -> None:
        self._stale = stale
        self._session = session
        # Others are from a run or a branch that the thread has left behind.
        of_this_run = {step.stored.row.id for step in stale.history.steps}
        self.earlier = [KeptTask.from_row(row) for row in rows if row.checkpoint_id in of_this_run]
        self._unused_with_acts = dict.fromkeys(task for task in self.earlier if task.acts)
        self._by_inputs: dict[tuple[str, bytes | None], list[KeptTask]] = defaultdict(list)
        for task in self.earlier:
            if task.result:
                self._by_inputs[task.name, task.result.inputs.digest].append(task)
        self._record = stale.changes.record
        self._marked: set[tuple[str, RecordedTask | None]] = set()

    @property
    def invalidated_nodes(self) -> list[str]:
        """The nodes whose recorded results this repair has marked as invalid."""
        return sorted({name for name, _ in self._marked})

    def like(self, live: LiveTask) -> list[KeptTask]:
        """The unused tasks that have a result for the inputs of `live`."""
        if not self._by_inputs:
            return []
        return self._by_inputs.get((live.name, live.inputs.digest), [])

    def use(self, live: LiveTask, task: KeptTask) -> None:
        """Note that one of the tasks that are `like` it stands in for `live`."""
        self.like(live).remove(task)
        self._unused_with_acts.pop(task, None)

    def unused_with_acts(self, name: str | None = None) -> Iterator[KeptTask]:
        """The tasks, of one node or of all, whose acts this repair has not accounted for."""
        return (task for task in self._unused_with_acts if name in (None, task.name))

    def save(self, task: KeptTask, must_be_durable: bool) -> None:
        """Store a task, or what it has done so far."""
        row = KeptRow(task.id, self._stale.head.stored.row.id, False, task.fields())

        def change(batch: Batch) -> None:
            kept_work.save(batch.tx, batch.store.codec, batch.thread.tk, row)

        if must_be_durable:
            self._session.queue.commit(change)
        else:
            self._session.queue.add(change)

    def invalidate(self, name: str, replaced: RecordedTask | None) -> None:
        """Mark the old result as invalid, because the node writes outside the state again.

        If the repair does not end, the old release would otherwise go on, and send a draft that is
        no longer the one that was approved.

        Args:
            replaced: The recorded task that the writer takes the place of, if that is known.
        """
        if self._record is None or (name, replaced) in self._marked:
            return
        self._marked.add((name, replaced))
        record = self._record = _with_invalid(
            self._record, self._stale.changes.paths.captured(name)
        )
        rows = []
        if replaced is not None and replaced.result is not None:
            rows.append(replace(replaced.result, note=replaced.note._replace(invalidated=True)))

        def change(batch: Batch) -> None:
            batch.set_record("", self._stale.head.stored.row.id, record.encode)
            rewriting.replace_writes(batch, rows)

        self._session.queue.commit(change)
        if self._session.found:  # Its summary is put back when the session ends.
            self._session.found.summary = None


def _with_invalid(record: Record, name: str) -> Record:
    """A node that the run has not used is taken to have changed what the latest one had seen."""
    around = {path for path, _ in record.uses if is_under(name, path) or shown(path) == name}
    if not around:
        latest = max(record.uses, key=lambda key: record.uses[key].step, default=("",))
        around = {latest[0]}

    def marked(path: str, flags: UseFlag) -> UseFlag:
        if path not in around or flags & UseFlag.INVALID:
            return flags
        return flags | UseFlag.INVALID | UseFlag.INVALID_IN_PART

    return record.with_flags(marked)
