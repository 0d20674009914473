"""Which threads a repair command is for, and going through them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import typer

from ..errors import (
    StaleCheckpointWarning,
    StorageError,
    ThreadNotFoundError,
    UsageError,
    ValidatedSaverError,
)
from ..storage import reading, threads
from ..storage.integrity import reporting_damage
from ..storage.keys import thread_key, thread_name
from ..validation.record import record_in
from ..validation.report import quoted
from ..validation.snapshots import is_under
from ..views.formatting import describe_error
from . import options
from .checking import require_node, surveyed
from .options import UNFINISHED
from .problems import ATTENTION, exit_code, in_command_words
from .terminal import complain, note, progress_bar, say_json
from .workspace import Workspace

All = Annotated[bool, typer.Option("--all", help="Every unfinished thread that matches.")]
Changed = Annotated[
    str | None,
    typer.Option("--changed", metavar="NODE", help="Only threads that are stale at this node."),
]


@dataclass(frozen=True)
class Choice:
    """Either ids, or `--all` and filters. A filter alone implies `--all`."""

    ids: list[str] | None
    every: bool
    status: list[str] | None
    waiting_at: str | None
    idle_for: str | None
    changed: str | None = None

    def __post_init__(self) -> None:
        filters = self.status, self.waiting_at, self.idle_for, self.changed
        by_filter = self.every or any(one is not None for one in filters)
        if by_filter == bool(self.ids):
            raise UsageError(
                "Name threads, or choose them with --all and the filters, but not both."
                if by_filter
                else "Name one or more threads, or pass --all."
            )

    def matching(self, space: Workspace) -> list[str]:
        if self.ids:
            require_threads(space, self.ids)
            return list(dict.fromkeys(self.ids))
        wanted = options.statuses(self.status, UNFINISHED)
        idle = options.age("--idle-for", self.idle_for)
        return [one.thread_id for one in space.saver.threads(wanted, self.waiting_at, idle, None)]

    def stale(self, space: Workspace, context: Any, configurable: Any) -> list[str]:
        """The named threads, or else the stale ones of this graph that match."""
        if self.ids:
            return self.matching(space)
        survey = surveyed(space, options.statuses(self.status, UNFINISHED), context, configurable)
        if self.changed is not None:
            gone = [node for cause in survey.causes for node in cause.report.changes.nodes]
            require_node(space, self.changed, gone)
        found = [
            thread_id
            for cause in survey.causes
            if self.changed is None
            or any(is_under(node, self.changed) for node in cause.report.changes.nodes)
            for thread_id in cause.thread_ids
        ]
        if self.waiting_at is None and self.idle_for is None:
            return found
        matching = set(self.matching(space))
        return [thread_id for thread_id in found if thread_id in matching]


def require_threads(space: Workspace, thread_ids: Sequence[str]) -> None:
    for name in map(thread_name, thread_ids):
        if not space.saver._store.read(partial(threads.find, tk=thread_key(name))):
            raise ThreadNotFoundError(name)


def has_result(space: Workspace, thread_id: str, node: str) -> bool:
    store = space.saver._store
    with reporting_damage(store, thread_id):
        head = store.read(lambda tx: reading.fetch(tx, store, thread_id))
        record = record_in(head.row.record) if head else None
    return record is not None and any(is_under(path, node) for path, _ in record.uses)


def for_each(
    thread_ids: Sequence[str], label: str, work: Callable[[str], dict[str, Any]], json: bool
) -> tuple[list[dict[str, Any]], int]:
    """The results, and the exit status. A thread that fails does not hold up the others."""
    results, failures, status = [], dict[str, list[str]](), 0
    with progress_bar(label, len(thread_ids)) as (advance, _):
        for thread_id in thread_ids:
            try:
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always", StaleCheckpointWarning)
                    results.append({"thread_id": thread_id, **work(thread_id)})
                for warning in caught:
                    if warning.category is StaleCheckpointWarning:
                        note(f"Warning: {warning.message}")
            except StorageError:
                raise
            except Exception as error:
                why = _why(thread_id, error)
                is_ours = isinstance(error, ValidatedSaverError) and len(thread_ids) == 1
                status = exit_code(error) if is_ours else ATTENTION  # type: ignore[arg-type]
                results.append({"thread_id": thread_id, "error": why})
                failures.setdefault(why.replace(quoted(thread_id), ""), []).append(why)
            advance(1)
    for first, *others in failures.values():
        complain(first + (f"\nThe same goes for {len(others):,} more." if others else ""))
    if json:
        say_json(results)
    return [result for result in results if "error" not in result], status


def _why(thread_id: str, error: Exception) -> str:
    if isinstance(error, ValidatedSaverError):
        return in_command_words(str(error))
    return f"Thread {quoted(thread_id)} is as it was, because of {describe_error(error)}"
