"""Which stored writes are the outputs of a thread's current branch."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby
from typing import NamedTuple

from .._langgraph import names
from .backend import Transaction, marks
from .frames import Damaged
from .keys import text_key, thread_key, to_column
from .reading import WRITES, ancestry, namespaces
from .rows import Kind, WriteRow
from .store import Store

# What `update_state` wrote in a node's name.
CORRECTIONS = (Kind.EDIT, Kind.KEPT_EDIT)
_RESULTS = (Kind.OUTPUT, Kind.UNSAVED, Kind.KEPT)
_ROOT = text_key("")
# Where a row comes among those of one checkpoint: what led to it, its edits, then its tasks.
_ORDER = {Kind.UNSAVED: 0, Kind.EDIT: 1, Kind.KEPT_EDIT: 1, Kind.OUTPUT: 2, Kind.KEPT: 2}


class Child(NamedTuple):
    """The checkpoint that follows another on a branch."""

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
        self._children: dict[str, Child | None] = {}

    def holds(self, checkpoint_id: str) -> bool:
        """Whether this checkpoint lies on the branch."""
        while self._oldest is None or self._oldest > checkpoint_id:
            row = next(self._rows, None)
            if row is None:
                break
            _, id_, seq, _, _, _, origin, *_ = row
            self._oldest = id_
            self._children[id_] = self._next_child
            self._next_child = Child(origin, seq)
        return checkpoint_id in self._children

    def went_on_from(self, checkpoint_id: str) -> bool:
        """Whether the tasks of this checkpoint count, and were not dropped by a fork or an edit."""
        if not self.holds(checkpoint_id):
            return False
        child = self._children[checkpoint_id]
        return child is None or child.origin in ("step", "leap")

    def counted(self, checkpoint_id: str, rows: list[WriteRow]) -> list[WriteRow]:
        """Those of one checkpoint's rows that count on this branch."""
        if not self.holds(checkpoint_id):
            return []
        counted = [row for row in rows if row.kind in (Kind.UNSAVED, Kind.EDIT)]
        if self.went_on_from(checkpoint_id):
            child = self._children[checkpoint_id]
            results = (row for row in rows if row.kind == Kind.OUTPUT)
            counted += applied(results, child.seq if child else None)
        return counted


def on_branch(
    tx: Transaction,
    store: Store,
    thread_id: str,
    nodes: Collection[str] | None = None,
    head: str | None = None,
    with_corrections: bool = False,
) -> Iterator[WriteRow]:
    """Output rows, and the marks of those not stored, from the newest checkpoint back.

    Args:
        nodes: Only those of the nodes with these paths.
        head: The root graph's checkpoint to begin at. By default its latest.
        with_corrections: Also the rows of `CORRECTIONS`.
    """
    tk = thread_key(thread_id)
    branches = {_ROOT: _Branch(tx, tk, _ROOT, head)}
    if with_corrections:
        stored = _results_and_corrections(tx, store, tk, nodes)
    else:
        stored = _rows(tx, store, tk, nodes, _RESULTS)
    for checkpoint_id, group in groupby(stored, lambda row: row.checkpoint_id):
        counted = []
        by_namespace: dict[int, list[WriteRow]] = {}
        for row in group:
            if row.kind in (Kind.KEPT, Kind.KEPT_EDIT):  # Their checkpoint is gone.
                counted.append(row)
            else:
                by_namespace.setdefault(row.ns_key, []).append(row)
        for ns_key, rows in by_namespace.items():
            if rows[0].root_id and not branches[_ROOT].went_on_from(rows[0].root_id):
                continue
            # Only a subgraph with checkpointer=True comes back to a namespace.
            if ns_key not in branches:
                branches[ns_key] = _Branch(tx, tk, ns_key, None)
            counted += branches[ns_key].counted(checkpoint_id, rows)
        # Parallel tasks come in the order in which their writes are applied, not as they raced.
        counted.sort(key=lambda row: (_ORDER[row.kind], row.task_path, row.seq), reverse=True)
        yield from counted


def latest_rows(tx: Transaction, store: Store, thread_id: str) -> list[WriteRow]:
    """The rows that each node's latest output is made of: its result, and what corrects that."""
    complete: set[str] = set()
    corrected: set[tuple[str, str]] = set()
    latest = []
    for row in on_branch(tx, store, thread_id, with_corrections=True):
        if row.node in complete:
            continue
        if row.kind in CORRECTIONS:
            keys = {(row.node, channel) for channel, _ in row.slots if holds_output(channel)}
            if not keys <= corrected:
                corrected |= keys
                latest.append(row)
            continue
        complete.add(row.node)
        if row.kind != Kind.UNSAVED:
            latest.append(row)
    return latest


def holds_output(channel: str) -> bool:
    """Whether a write to this channel is part of a node's state update."""
    return names.is_state_key(channel) or channel == names.ROOT


def _results_and_corrections(
    tx: Transaction, store: Store, tk: bytes, nodes: Collection[str] | None
) -> Iterator[WriteRow]:
    """An edit's row has its node's own name, and a result's the whole path. Here all have that."""
    stored_names = None
    if nodes is not None:
        stored_names = {*nodes, *(path.rpartition("/")[2] for path in nodes)}
    prefixes = {_ROOT: ""}
    for row in _rows(tx, store, tk, stored_names, _RESULTS + CORRECTIONS):
        if row.kind == Kind.EDIT:
            if row.ns_key not in prefixes:
                prefixes |= {text_key(ns): names.namespace_prefix(ns) for ns in namespaces(tx, tk)}
            row = replace(row, node=prefixes.get(row.ns_key, "") + row.node)
        is_empty_edit = row.kind == Kind.EDIT and not any(holds_output(c) for c, _ in row.slots)
        if not is_empty_edit and (nodes is None or row.node in nodes):
            yield row


def _rows(
    tx: Transaction, store: Store, tk: bytes, nodes: Collection[str] | None, kinds: Iterable[Kind]
) -> Iterator[WriteRow]:
    """Write rows from the newest checkpoint back, in pages that grow: most callers want one."""
    numbers = [int(kind) for kind in kinds]
    sql = f"{WRITES} WHERE tk = ? AND kind IN {marks(numbers)}"
    parameters: list[object] = [tk, *numbers]
    if nodes is not None:
        if not nodes:
            return
        sql += f" AND node IN {marks([*nodes])}"
        parameters += map(to_column, nodes)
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
    rows = tx.rows("SELECT seq, live FROM vs_json WHERE tk = ?", (tk,))
    if not rows:
        return
    try:
        live = {row.seq for row in on_branch(tx, store, thread_id)}
    except Damaged:  # A fork is the way out of damage, and must not fail over the view.
        return
    for seq, shown in rows:
        if bool(shown) != (seq in live):
            tx.run("UPDATE vs_json SET live = ? WHERE tk = ? AND seq = ?", (1 - shown, tk, seq))
