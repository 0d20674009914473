"""Reading a node's output by name, from inside a run or from outside."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from .._langgraph.names import namespace_steps, output_of
from ..errors import OutputNotFoundError, UsageError
from ..storage import json_view, outputs, reading, sends, threads
from ..storage.backend import T, Transaction
from ..storage.blobs import Blobs
from ..storage.events import to_datetime
from ..storage.integrity import reporting_damage
from ..storage.keys import text_key, thread_key
from ..storage.rows import Kind, WriteRow
from ..storage.store import Store
from ..validation.report import printable, quoted
from .importing import takeover
from .opening import run_on
from .run_names import calling_run
from .session import settle

# The default of `default=`, under which a missing output is an error.
REQUIRED: Any = object()
# What a task is noted to have read when it has asked for the outputs of all nodes.
EVERY_NODE = "*"
_NODES_SHOWN = 50


@dataclass(frozen=True)
class Output:
    """What one task of a node returned.

    Attributes:
        node: The node's path.
        value: Its state update, before any reducer.
        step: The step of its graph in which it ran.
        created_at: When it finished.
        fingerprint: Changes when the node does. None for an output from another saver.
        input: The argument of the `Send` that it ran for, or None.
    """

    node: str
    value: Any
    step: int
    created_at: datetime
    fingerprint: str | None
    input: Any = None

    def to_dict(self) -> dict[str, Any]:
        """Return it as plain JSON data."""
        return json_view.plain_fields(self)


class OutputReader:
    """Reads one thread's outputs.

    Inside a node of that thread it reads the run's own branch, hides the tasks that run in
    parallel with the caller, and notes what was read.
    """

    def __init__(self, store: Store, thread_id: str) -> None:
        self._thread_id = thread_id
        self._tk = thread_key(thread_id)
        calling, task_id = calling_run()
        self._run = run_on(calling, store, thread_id)
        self._store = self._run.store if self._run else store
        task = calling.watcher.task(task_id) if calling and self._run else None
        # The calling task and those around it, each with its graph's run.
        self._callers = list(calling.callers(task)) if calling and task else []
        own = {task.id for _, task in self._callers}
        # Their outputs are hidden, or a node would read whatever had won the race.
        self._parallel_tasks = {
            other.id
            for run, _ in self._callers
            for other in run.watcher.tasks()
            if (other.caller_id or other.id) not in own
        }

    def latest(self, node: str, default: Any) -> Any:
        """Return the node's last result, with the corrections that were made to it since."""
        if not isinstance(node, str):
            raise UsageError(f"output takes a node's name as a string, not {node!r:.80}.")
        self._note_read([node])
        of_this_run = self._run.session.outputs if self._run else {}
        new = of_this_run.get(node)
        if new and new.task_id not in self._parallel_tasks and not self._is_parallel(new.ns):
            loads = self._store.codec.loads
            return output_of((key, loads(value.tag, value.data)) for key, value in new.values)
        is_unsaved = node in of_this_run and new is None
        if not is_unsaved:
            rows, blobs = self._read(lambda tx, head: self._latest_rows(tx, head, node))
            is_unsaved = bool(rows) and rows[-1].kind == Kind.UNSAVED
            if rows and not is_unsaved:
                with reporting_damage(self._store, self._thread_id):
                    return _corrected([_value_of(row, blobs) for row in reversed(rows)])
        if default is not REQUIRED:
            return default
        raise self._not_found(node, is_unsaved)

    def all(self, nodes: Collection[str] | None) -> list[Output]:
        """Return every result of these nodes, or of all, newest first."""
        self._note_read([EVERY_NODE] if nodes is None else nodes)

        def read(tx: Transaction, head: str | None) -> list[Output]:
            rows = [row for row in self._rows(tx, head, nodes) if row.kind != Kind.UNSAVED]
            blobs = self._blobs_of(tx, rows)
            arguments = sends.SendArguments(tx, self._store, self._thread_id)
            return [
                Output(
                    node=row.node,
                    value=_value_of(row, blobs),
                    step=row.note.step,
                    created_at=to_datetime(row.created_at),
                    fingerprint=row.note.fingerprint.hex() or None,
                    input=arguments.of(row),
                )
                for row in _newest_first(rows)
            ]

        return self._read(read)

    def _note_read(self, nodes: Iterable[str]) -> None:
        """A repair must not reuse a task whose inputs came this way and have changed."""
        for run, task in self._callers:
            run.step.consulted.setdefault(task.id, set()).update(nodes)

    def _read(self, work: Callable[[Transaction, str | None], T]) -> T:
        """Call `work` with a transaction, and the checkpoint at which the branch ends."""
        head = None
        if self._run is None:
            settle(self._store, self._thread_id)
        else:
            top = self._run.top
            for run in self._run.lineage():
                run.watcher.wait_for_writes()
            top.session.queue.flush()
            # A run that was started from an old checkpoint is not yet on the latest branch.
            if not top.has_checkpointed and not top.ns:
                head = top.watcher.checkpoint_id
        with reporting_damage(self._store, self._thread_id):
            return takeover.read(self._store, self._thread_id, lambda tx: work(tx, head))

    def _latest_rows(
        self, tx: Transaction, head: str | None, node: str
    ) -> tuple[list[WriteRow], Blobs]:
        """The node's rows, newest first, back to its last own result."""
        rows = []
        for row in self._rows(tx, head, [node], with_corrections=True):
            rows.append(row)
            if row.kind not in outputs.CORRECTIONS:
                break
        return rows, self._blobs_of(tx, rows)

    def _blobs_of(self, tx: Transaction, rows: Iterable[WriteRow]) -> Blobs:
        blobs = Blobs(self._store, self._tk)
        blobs.fetch(tx, (slot for row in rows for _, slot in row.slots))
        return blobs

    def _rows(
        self,
        tx: Transaction,
        head: str | None,
        nodes: Collection[str] | None,
        with_corrections: bool = False,
    ) -> Iterator[WriteRow]:
        """The branch's rows that the caller may see."""
        rows = outputs.on_branch(tx, self._store, self._thread_id, nodes, head, with_corrections)
        if self._run is None or not self._parallel_tasks:
            yield from rows
            return
        current_step = self._run.top.watcher.checkpoint_id
        hidden_namespaces: set[int] | None = None
        for row in rows:
            if row.root_id == current_step:
                if hidden_namespaces is None:
                    parallel = filter(self._is_parallel, reading.namespaces(tx, self._tk))
                    hidden_namespaces = set(map(text_key, parallel))
                if row.ns_key in hidden_namespaces:
                    continue
            if row.task_id not in self._parallel_tasks:
                yield row

    def _is_parallel(self, ns: str) -> bool:
        """Whether the namespace is that of a subgraph in a task beside the caller."""
        return any(task_id in self._parallel_tasks for _, task_id in namespace_steps(ns))

    def _not_found(self, node: str, is_unsaved: bool) -> OutputNotFoundError:
        def survey(tx: Transaction, head: str | None) -> tuple[dict[str, Kind], bool]:
            latest_kinds: dict[str, Kind] = {}
            for row in self._rows(tx, head, None, with_corrections=True):
                latest_kinds.setdefault(row.node, row.kind)
            return latest_kinds, threads.find(tx, self._tk) is not None

        kinds, exists = self._read(survey)
        available = sorted(name for name, kind in kinds.items() if kind != Kind.UNSAVED)
        if is_unsaved:
            why = 'It ran under durability="exit", which stores no outputs: use "async" or "sync".'
        elif not exists:
            why = "No such thread is stored. Check the id and the database."
        else:
            why = "It has not finished on this branch. Pass default= if that is expected."
        return OutputNotFoundError(
            f"Thread {quoted(self._thread_id)} has no output of {node!r}. {why} "
            f"Nodes with an output: {printable(', '.join(available[:_NODES_SHOWN])) or 'none'}.",
            available,
        )


def _value_of(row: WriteRow, blobs: Blobs) -> Any:
    return output_of((channel, blobs.value(slot)) for channel, slot in row.slots)


def _corrected(versions: Sequence[Any]) -> Any:
    """Lay each correction over the output before it, key by key."""
    output = versions[0]
    for correction in versions[1:]:
        if type(output) is dict and type(correction) is dict:
            output = output | correction
        else:
            output = correction
    return output


def _newest_first(rows: Sequence[WriteRow]) -> list[WriteRow]:
    """A subgraph's node finishes before the node around it, though its checkpoint is later."""
    ended: dict[tuple[str, str], tuple[str, int, int]] = {}
    for row in rows:
        key = row.checkpoint_id, row.node
        # Pruning gives the rows that it keeps new numbers, so those only break a tie.
        when = row.root_id or row.checkpoint_id, row.created_at, row.seq
        ended[key] = max(ended.get(key, when), when)
    return sorted(rows, key=lambda row: ended[row.checkpoint_id, row.node], reverse=True)
