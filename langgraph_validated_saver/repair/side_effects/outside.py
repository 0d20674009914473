"""What a repair has changed outside the state, and which recorded results that outdates.

A node may save a draft to the Store or a file and return only its key. The state then looks the
same, although a later node would read another draft, and a person has approved the old one.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass

from ...runs.trace.model import ActKind, CallKind, StoreKey, Trace
from ..history import RecordedTask

# Nothing says what a task read by these means.
_OPAQUE_ACTS = (ActKind.COMMAND, ActKind.UNSEEN)


@dataclass(frozen=True)
class OutsideChange:
    """What one task changed.

    Attributes:
        store_keys: The items of the Store that now hold something else.
        files: The files that do.
        is_opaque: Whether it acted, and so may have changed anything.
    """

    store_keys: frozenset[StoreKey] = frozenset()
    files: frozenset[str] = frozenset()
    is_opaque: bool = False

    def __bool__(self) -> bool:
        return any((self.store_keys, self.files, self.is_opaque))

    def __or__(self, other: OutsideChange) -> OutsideChange:
        return OutsideChange(
            self.store_keys | other.store_keys,
            self.files | other.files,
            self.is_opaque or other.is_opaque,
        )

    def overwrites(self, trace: Trace) -> bool:
        """Whether a task with this trace had written one of the items or files."""
        if not self.store_keys.isdisjoint(trace.store_writes):
            return True
        return not self.files.isdisjoint(trace.files_written)

    def affects(self, trace: Trace | None) -> bool:
        """Whether a task with this trace may now read something else, or has to write again."""
        if trace is None or _reads_opaquely(trace) or self.overwrites(trace):
            return True
        if self.is_opaque:
            return bool(trace.store_reads or trace.files_read)
        if any(covers(read, key) for read in trace.store_reads for key in self.store_keys):
            return True
        folders = {os.path.dirname(path) for path in self.files}
        return not (self.files | folders).isdisjoint(trace.files_read)


def _reads_opaquely(trace: Trace) -> bool:
    if trace.is_partial or trace.other_reads:
        return True
    if any(act.kind in _OPAQUE_ACTS for act in trace.acts):
        return True
    # Nothing looks for unseen clients inside a read-only tool, whose call is no act.
    acting = {act.tools[-1] for act in trace.acts if act.tools}
    retrieves = any(call.kind == CallKind.RETRIEVER for call in trace.calls)
    return retrieves or not acting.issuperset(trace.tools)


def covers(read: StoreKey, written: StoreKey) -> bool:
    """Whether a read of the Store takes in an item."""
    if read.key is None:  # A search, under a prefix.
        return written.namespace[: len(read.namespace)] == read.namespace
    return read == written


class OutsideChanges:
    """The changes that the repair has made so far, by node."""

    def __init__(self) -> None:
        self._by_node: dict[str, OutsideChange] = {}
        # The same without those that an earlier repair made, which its kept results came after.
        self._new = OutsideChange()
        self._digests_before: dict[str, bytes | None] = {}

    @property
    def has_changed(self) -> bool:
        """Whether anything outside the state is not as the recorded run left it."""
        return bool(self._by_node)

    def add(self, node: str, change: OutsideChange, is_new: bool) -> None:
        """Note what a task changed: just now, or in a repair that did not end."""
        if change:
            self._by_node[node] = self._by_node.get(node, OutsideChange()) | change
        if is_new:
            self._new |= change

    def why_affected(self, task: RecordedTask) -> str | None:
        """Why a recorded task, or one inside it, may not find outside what it found then."""
        for node, change in self._by_node.items():
            ran = (one for one in task.with_inner_tasks() if one.may_have_run_code)
            if any(change.affects(one.trace) for one in ran):
                return f"it may read what {node} has changed outside the state"
        return None

    def outdates_kept(self, trace: Trace) -> bool:
        """The same for a result that an earlier repair kept."""
        return bool(self._new) and self._new.affects(trace)

    # A file that is written again with the same content is no change.

    def remember_files(self, paths: Iterable[str]) -> None:
        """Note the content of files that a task may be about to replace."""
        for path in paths:
            if path not in self._digests_before:
                self._digests_before[path] = _file_digest(path)

    def changed_files(self, written: Iterable[str]) -> frozenset[str]:
        """Those of the files that do not hold what they held. A temporary one is gone again."""
        before = self._digests_before
        return frozenset(path for path in written if _file_digest(path) != before.get(path))


def _file_digest(path: str) -> bytes | None:
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return os.urandom(16)  # Unknown, and so equal to nothing.
