"""Which stored writes are the outputs of a thread's current branch."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, groupby
from typing import NamedTuple

from .backend import Transaction, marks
from .frames import Damaged
from .keys import thread_key, to_column
from .reading import WRITES, ancestry
from .rows import Kind, WriteRow
from .store import Store


class Child(NamedTuple):
    origin: str
    seq: int


def applied(rows: Iterable[WriteRow], child_seq: int | None) -> list[WriteRow]:
    """One result per task of a checkpoint: a replay without a fork stores a task's twice."""
    chosen: dict[str, WriteRow] = {}
    for row in sorted(rows, key=lambda row: row.seq):
        if row.task_id not in chosen or (child_seq is not None and row.seq < child_seq):
            chosen[row.task_id] = row
    return sorted(chosen.values(), key=lambda row: row.seq)


class _Branch:
    """The line from a head to the start of its namespace, read only as far as it is asked."""

    def __init__(self, tx: Transaction, tk: bytes, ns_key: int, head: str | None) -> None:
        self._rows = chain.from_iterable(ancestry(tx, tk, ns_key, head))
        self._oldest: str | None = None
        self._next_child: Child | None = None
        self.children: dict[str, Child | None] = {}

    def holds(self, checkpoint_id: str) -> bool:
        while self._oldest is None or self._oldest > checkpoint_id:
            if not (row := next(self._rows, None)):
                break
            self._oldest = row[1]
            self.children[row[1]], self._next_child = self._next_child, Child(row[6], row[2])
        return checkpoint_id in self.children

    def went_on_from(self, checkpoint_id: str) -> bool:
        """Whether the tasks of this checkpoint count, and were not dropped by a fork or an edit."""
        if not self.holds(checkpoint_id):
            return False
        child = self.children[checkpoint_id]
        return child is None or child.origin in ("step", "leap")


def on_branch(
    tx: Transaction,
    store: Store,
    thread_id: str,
    nodes: Collection[str] | None = None,
    head: str | None = None,
) -> Iterator[WriteRow]:
    """Output rows, and the marks of those not stored, from the newest checkpoint back."""
    tk = thread_key(thread_id)
    branches = {0: _Branch(tx, tk, 0, head)}
    by_checkpoint = groupby(_rows(tx, store, tk, nodes), lambda row: row.checkpoint_id)
    for checkpoint_id, group in by_checkpoint:
        rows = list(group)
        counted = [row for row in rows if row.kind == Kind.KEPT]
        for ns_key in {row.ns_key for row in rows if row.kind != Kind.KEPT}:
            own = [row for row in rows if row.ns_key == ns_key]
            if own[0].root_id and not branches[0].went_on_from(own[0].root_id):
                continue
            # Only a subgraph with checkpointer=True comes back to a namespace.
            branch = branches.get(ns_key) or branches.setdefault(
                ns_key, _Branch(tx, tk, ns_key, None)
            )
            if branch.holds(checkpoint_id):
                counted += [row for row in own if row.kind == Kind.UNSAVED]
            if branch.went_on_from(checkpoint_id):
                child = branch.children[checkpoint_id]
                results = (row for row in own if row.kind == Kind.OUTPUT)
                counted += applied(results, child.seq if child else None)
        # Parallel tasks come in the order in which their writes are applied, not as they raced.
        yield from sorted(counted, key=lambda row: (row.kind != Kind.UNSAVED, row.task_path))[::-1]


def _rows(
    tx: Transaction, store: Store, tk: bytes, nodes: Collection[str] | None
) -> Iterator[WriteRow]:
    names = [] if nodes is None else [to_column(node) for node in nodes]
    if nodes is not None and not names:
        return
    sql = f"{WRITES} WHERE tk = ? AND kind IN (?, ?, ?)"
    sql += f" AND node IN {marks(names)}" if names else ""
    parameters = (tk, int(Kind.OUTPUT), int(Kind.UNSAVED), int(Kind.KEPT), *names)
    order, size = "ORDER BY checkpoint_id DESC, seq DESC LIMIT ?", 8
    rows = tx.rows(f"{sql} {order}", (*parameters, size))
    while True:
        yield from (WriteRow.read(store.codec, row) for row in rows)
        if len(rows) < size:
            return
        size = min(size * 8, 512)
        after = f"{sql} AND (checkpoint_id, seq) < (?, ?) {order}"
        rows = tx.rows(after, (*parameters, *rows[-1][:2], size))


def refresh_json(tx: Transaction, store: Store, thread_id: str) -> None:
    """Make the vs_outputs view show the current branch, after the thread has forked."""
    tk = thread_key(thread_id)
    if rows := tx.rows("SELECT seq, live FROM vs_json WHERE tk = ?", (tk,)):
        try:
            live = {row.seq for row in on_branch(tx, store, thread_id)}
        except Damaged:  # A fork is the way out of damage, and must not fail over the view.
            return
        for seq, shown in rows:
            if bool(shown) != (seq in live):
                tx.run("UPDATE vs_json SET live = ? WHERE tk = ? AND seq = ?", (1 - shown, tk, seq))
