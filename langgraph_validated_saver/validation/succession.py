"""The record that a thread goes on with when it passes from one release to another."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ..storage.codec import class_shape
from .checker import Checker
from .differences import CONTEXT_KINDS
from .evidence import changed_classes
from .migrations import pending_for
from .record import Basis, Record, RunFlag, UseKey
from .report import Changes
from .snapshots import Current, Source, is_under, shown
from .verdict import Check


def continued_record(check: Check, record: Record) -> Record:
    """The checked record for a resume or an edit: unchanged nodes move to the graph at hand.

    Results that are fresh only by an accepted change stay where they are, so that revoking it
    makes them stale again.
    """
    now = check.current.source
    if record.sources() == [now]:
        return record
    record = _with_own_renames(check, record)

    def home(path: str, source: Source) -> UseKey:
        then = check.snapshot(source.ambient)
        former_path = record.uses[path, source].basis(source).path_then(path)
        given = check.current.ambient.body(path).passed
        # A context value that this call leaves out must stay on record for the next.
        if then is None or not then.body(former_path).fields <= given:
            return path, source
        if check.is_unchanged((path, source)):
            return path, now
        return path, source

    return replace(record.moved(home), source=now)


def is_up_to_date(record: Record, current: Current, checker: Checker) -> bool:
    """Whether this very release wrote the state, so that new input needs no check."""
    if record.source.graph != current.source.graph:
        return False
    return not changed_classes(record) and not pending_for(record, checker.migrations)


def record_for_new_input(check: Check, record: Record) -> Record:
    """The checked record for a run that takes new input, before that run's uses are cleared."""
    return replace(_with_own_renames(check, record), source=check.current.source)


def _with_own_renames(check: Check, record: Record) -> Record:
    """A release writes under its own node names, so it undoes a renaming that it does not know.

    A conversion of values stays on record for good: to repeat one would corrupt the state.
    """
    own = check.current.snapshot.migrations
    writer = check.snapshot(record.source.graph)
    theirs = writer.migrations if writer else {}
    kept = [name for name in record.migrations if name in own or theirs.get(name, True)]
    renamings = [name for name, converts in own.items() if not converts]
    return replace(record, migrations=tuple(dict.fromkeys([*kept, *renamings])))


def with_present_classes(record: Record) -> Record:
    """The record after a check has found that every stored object still fits its class."""
    shapes = frozenset((name, class_shape(name)) for name, _ in record.classes)
    if shapes == record.classes:
        return record
    return replace(record, classes=shapes)


def accepted_record(
    check: Check, record: Record, nodes: Collection[str] | None, has_context: bool
) -> Record:
    """The record after someone has accepted the changes to these nodes, or all.

    Args:
        check: The check on the thread as it was.
        record: The root graph's or a running subgraph's, with any renames applied.
        nodes: Paths as users write them. None accepts every node, and the state's reducers too.
        has_context: Whether the call was given a context. If not, it cannot vouch for one, so each
            result's own still counts, unless the context is all that can be meant.
    """
    changes = check.report().changes
    vouched = {change.node for change in changes if change.kind in CONTEXT_KINDS}

    def new_basis(path: str, old: Basis) -> Basis | None:
        if nodes is not None and not _is_named(path, nodes, changes):
            return None
        new = check.present_basis(old)
        if has_context or not changes or shown(path) in vouched:
            return new
        # The stored context is kept, unless it has the node under another name or is lost.
        if old.path_then(path) != path or check.snapshot(old.source.ambient) is None:
            return new
        return new._replace(source=Source(new.source.graph, old.source.ambient))

    record = record.accepted(new_basis)
    if nodes is None:
        record = record.accepted_as_whole(check.current.source)
    if not has_context:
        record = record.marked(RunFlag.CONTEXT_UNSEEN)
    return record


def _is_named(path: str, nodes: Collection[str], changes: Changes) -> bool:
    """Whether a node is among those named, or all its changes are in tools that are."""
    if any(is_under(path, node) for node in nodes):
        return True
    own = [c.node for c in changes if shown(path) in (c.node, c.node.rpartition("/")[0])]
    return bool(own) and all(node in nodes for node in own)
