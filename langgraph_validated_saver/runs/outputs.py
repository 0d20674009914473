"""Reading a node's output by name, from inside a run or from outside."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import islice
from typing import Any

from .._langgraph.names import namespace_steps, output_of
from ..errors import OutputNotFoundError, UsageError
from ..storage import outputs, reading, threads
from ..storage.backend import Transaction
from ..storage.blobs import Blobs
from ..storage.events import to_datetime
from ..storage.integrity import reporting_damage
from ..storage.keys import text_key, thread_key
from ..storage.rows import Kind, WriteRow
from ..storage.store import Store
from ..validation.report import printable, quoted
from .graph_run import calling_run
from .opening import run_on
from .session import settle

REQUIRED: Any = object()
EVERY_NODE = "*"


@dataclass(frozen=True)
class Output:
    node: str
    value: Any
    step: int
    created_at: datetime
    # Changes when the node does. None for an output that was imported.
    fingerprint: str | None


class OutputReader:
    """Inside a node of the same thread, it reads that run's branch and notes what was read."""

    def __init__(self, store: Store, thread_id: str) -> None:
        self._thread_id, self._tk = thread_id, thread_key(thread_id)
        self._calling, self._task_id = calling_run()
        self._scope = run_on(self._calling, store, thread_id)
        self._store = self._scope.store if self._scope else store
        self._rivals = self._tasks_beside_the_caller()

    def latest(self, node: str, default: Any) -> Any:
        if not isinstance(node, str):
            raise UsageError(f"output takes a node's name as a string, not {node!r:.80}.")
        self._note([node])
        known = self._scope.session.outputs if self._scope else {}
        new = known.get(node)
        if new and new.task_id not in self._rivals and not self._is_in_rival(new.ns):
            loads = self._store.codec.loads
            return output_of(
                (channel, loads(value.tag, value.data)) for channel, value in new.values
            )
        found, unsaved = ([], True) if node in known and not new else self._read([node], 1)
        if found:
            return found[0].value
        if default is not REQUIRED:
            return default
        raise self._not_found(node, unsaved)

    def all(self, nodes: Collection[str] | None) -> list[Output]:
        self._note([EVERY_NODE] if nodes is None else nodes)
        return self._read(nodes, None)[0]

    def _note(self, nodes: Iterable[str]) -> None:
        """A repair must not reuse a task whose inputs came this way and have changed."""
        if self._scope and self._calling and (task := self._calling.watcher.task(self._task_id)):
            for scope, waiting in self._calling.callers(task):
                scope.consulted.setdefault(waiting.id, set()).update(nodes)

    def _tasks_beside_the_caller(self) -> set[str]:
        """Their outputs are hidden, or a node would read whatever had won the race."""
        if not self._scope or not self._calling:
            return set()
        task = self._calling.watcher.task(self._task_id)
        callers = list(self._calling.callers(task)) if task else []
        own = {task.id for _, task in callers}
        return {
            other.id
            for scope, _ in callers
            for other in scope.watcher.tasks()
            if (other.caller_id or other.id) not in own
        }

    def _is_in_rival(self, ns: str) -> bool:
        return any(task_id in self._rivals for _, task_id in namespace_steps(ns))

    def _visibility(self, tx: Transaction) -> Callable[[WriteRow], bool]:
        @cache
        def hidden() -> set[int]:
            return set(map(text_key, filter(self._is_in_rival, reading.namespaces(tx, self._tk))))

        step = self._scope.top.watcher.checkpoint_id if self._scope and self._rivals else ""
        return lambda row: (
            row.task_id not in self._rivals and not (row.root_id == step and row.ns_key in hidden())
        )

    def _head(self) -> str | None:
        """A run that was started from an old checkpoint is not yet on the latest branch."""
        if not self._scope:
            settle(self._store, self._thread_id)
            return None
        top = self._scope.top
        for scope in self._scope.lineage():
            scope.watcher.wait_for_writes()
        top.session.queue.flush()
        return None if top.has_checkpointed or top.ns else top.watcher.checkpoint_id

    def _read(self, nodes: Collection[str] | None, limit: int | None) -> tuple[list[Output], bool]:
        head, blobs = self._head(), Blobs(self._store, self._tk)

        def read(tx: Transaction) -> Sequence[WriteRow]:
            stored = outputs.on_branch(tx, self._store, self._thread_id, nodes, head)
            rows = list(islice(filter(self._visibility(tx), stored), limit))
            blobs.fetch(tx, (slot for row in rows for _, slot in row.slots))
            return rows

        with reporting_damage(self._store, self._thread_id):
            rows = self._store.read(read)
            found = [
                Output(
                    row.node,
                    output_of((channel, blobs.value(slot)) for channel, slot in row.slots),
                    row.note.step,
                    to_datetime(row.created_at),
                    row.note.fingerprint.hex() or None,
                )
                for row in _newest_first(rows)
                if row.kind != Kind.UNSAVED
            ]
        return found, len(found) < len(rows)

    def _not_found(self, node: str, unsaved: bool) -> OutputNotFoundError:
        head = self._head()

        def survey(tx: Transaction) -> tuple[dict[str, Kind], bool]:
            kinds: dict[str, Kind] = {}
            stored = outputs.on_branch(tx, self._store, self._thread_id, head=head)
            for row in filter(self._visibility(tx), stored):
                kinds.setdefault(row.node, row.kind)
            return kinds, threads.find(tx, self._tk) is not None

        with reporting_damage(self._store, self._thread_id):
            kinds, exists = self._store.read(survey)
        available = sorted(name for name, kind in kinds.items() if kind != Kind.UNSAVED)
        if unsaved:
            why = 'It ran under durability="exit", which stores no outputs: use "async" or "sync".'
        elif not exists:
            why = "No such thread is stored. Check the id and the database."
        else:
            why = "It has not finished on this branch. Pass default= if that is expected."
        return OutputNotFoundError(
            f"Thread {quoted(self._thread_id)} has no output of {node!r}. {why} "
            f"Nodes with an output: {printable(', '.join(available[:50])) or 'none'}.",
            available,
        )


def _newest_first(rows: Sequence[WriteRow]) -> list[WriteRow]:
    """A subgraph's node finishes before the node around it, though its checkpoint is later."""
    ended: dict[tuple[str, str], tuple[str, int, int]] = {}
    for row in rows:
        # Pruning gives the rows that it keeps new numbers, so those only break a tie.
        when = row.root_id or row.checkpoint_id, row.created_at, row.seq
        ended[row.checkpoint_id, row.node] = max(
            ended.get((row.checkpoint_id, row.node), when), when
        )
    return sorted(rows, key=lambda row: ended[row.checkpoint_id, row.node], reverse=True)
