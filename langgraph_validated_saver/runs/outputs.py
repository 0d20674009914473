"""Reading a node's output by name, from inside a run or from outside."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

from .._langgraph.names import output_of
from ..errors import OutputNotFoundError
from ..storage import outputs, threads
from ..storage.backend import Transaction
from ..storage.blobs import Blobs
from ..storage.events import to_datetime
from ..storage.integrity import reporting_damage
from ..storage.keys import thread_key
from ..storage.rows import Kind, WriteRow
from ..storage.store import Store
from ..validation.report import printable, quoted
from .opening import scope_on
from .scope import calling_scope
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
        self._calling, self._task_id = calling_scope()
        self._scope = scope_on(self._calling, store, thread_id)
        self._store = self._scope.store if self._scope else store

    def latest(self, node: str, default: Any) -> Any:
        self._note([node])
        known = self._scope.session.outputs if self._scope else {}
        if new := known.get(node):
            loads = self._store.codec.loads
            return output_of(
                (channel, loads(value.tag, value.data)) for channel, value in new.values
            )
        found, unsaved = ([], True) if node in known else self._read([node], 1)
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

    def _head(self) -> str | None:
        """A run that was started from an old checkpoint is not yet on the latest branch."""
        if not self._scope:
            settle(self._store, self._thread_id)
            return None
        top = self._scope.top
        for scope in self._scope.lineage():
            scope.watcher.wait_for_errands(5)
        top.session.journal.flush()
        return None if top.has_checkpointed or top.ns else top.watcher.checkpoint_id

    def _read(self, nodes: Collection[str] | None, limit: int | None) -> tuple[list[Output], bool]:
        head, blobs = self._head(), Blobs(self._store, self._tk)

        def read(tx: Transaction) -> Sequence[WriteRow]:
            rows = list(
                islice(outputs.on_branch(tx, self._store, self._thread_id, nodes, head), limit)
            )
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
        def survey(tx: Transaction) -> tuple[dict[str, Kind], bool]:
            kinds: dict[str, Kind] = {}
            for row in outputs.on_branch(tx, self._store, self._thread_id):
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
    ended: dict[tuple[str, str], int] = {}
    for row in rows:
        step = row.checkpoint_id, row.node
        ended[step] = max(ended.get(step, 0), row.seq)
    return sorted(rows, key=lambda row: -ended[row.checkpoint_id, row.node])
