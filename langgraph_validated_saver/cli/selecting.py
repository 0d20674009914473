"""Which threads a repair command is for, and going through them."""

from __future__ import annotations

import shlex
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any

import typer

from .. import (
    CorruptCheckpointError,
    StaleCheckpointWarning,
    StorageError,
    Survey,
    UsageError,
    ValidatedSaver,
    ValidatedSaverError,
)
from ..storage.threads import Status
from ..validation.report import counted, printable, quoted, some
from ..validation.snapshots import is_under
from ..validation.survey import Cause
from ..views.app import App
from ..views.formatting import describe_error
from ..views.remedies import in_command_words
from . import options
from .checking import require_node
from .loading import users_code
from .options import UNFINISHED
from .problems import ATTENTION, exit_code
from .terminal import complain, note, progress_bar, say, say_json

All = Annotated[bool, typer.Option("--all", help="Every unfinished thread that matches.")]
Changed = Annotated[
    str | None,
    typer.Option("--changed", metavar="NODE", help="Only threads that are stale at this node."),
]
Formerly = Annotated[
    list[str] | None,
    typer.Option("--formerly", metavar="LABEL", help="What the graph was called. Repeatable."),
]


@dataclass
class Chosen:
    """The threads that a command is to work on, and why it must leave each of some others alone."""

    thread_ids: list[str] = field(default_factory=list)
    left_alone: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.thread_ids) + len(self.left_alone)

    def leave_for_graph(self, thread_id: str, label: str) -> None:
        """Leave out a thread that is, or may be, another graph's."""
        self.left_alone[thread_id] = (
            f"Thread {quoted(thread_id)} may belong to another graph, so it was left alone. If "
            f"this is that graph, renamed or moved, add: --formerly {shlex.quote(printable(label))}"
        )

    def leave_for_context(self, thread_id: str, names: Sequence[str]) -> None:
        """Leave out a thread that was run with other values than those on the command line."""
        self.left_alone[thread_id] = (
            f"Thread {quoted(thread_id)} was run with another {printable(', '.join(names))}, so it "
            "was left alone. Give each thread its own with --context-from, or name the thread."
        )


@dataclass(frozen=True)
class Choice:
    """The options that choose threads: ids, or `--all` and filters. A filter implies `--all`.

    Attributes:
        ids: The threads that were named.
        every: Whether `--all` was given.
        status, waiting_at, idle_for, changed: The filters of these names, as they were typed.
    """

    ids: list[str] | None
    every: bool
    status: list[str] | None
    waiting_at: str | None
    idle_for: str | None
    changed: str | None = None

    def __post_init__(self) -> None:
        filters = self.status, self.waiting_at, self.idle_for, self.changed
        is_filtered = any(one is not None for one in filters)
        if self.every or is_filtered:
            if self.ids:
                raise UsageError(
                    "Name threads, or choose them with --all and the filters, but not both."
                )
        elif not self.ids:
            raise UsageError("Name one or more threads, or pass --all.")

    def matching(self, saver: ValidatedSaver) -> list[str]:
        """The named threads, or else those of any graph that match the filters."""
        if self.ids:
            require_threads(saver, self.ids)
            return list(dict.fromkeys(self.ids))
        wanted = options.statuses(self.status, UNFINISHED)
        idle = options.age("--idle-for", self.idle_for)
        return [one.thread_id for one in saver.threads(wanted, self.waiting_at, idle, None)]

    def stale(self, app: App, formerly: list[str] | None) -> Chosen:
        """The named threads, or else the stale ones that match. None is of another graph."""
        if self.ids:
            return self._named(app, formerly or [])
        survey = surveyed(app, [app.graph], options.statuses(self.status, UNFINISHED), formerly)
        for line in survey.notes():
            note(line)
        matching = None
        if self.waiting_at is not None or self.idle_for is not None:
            matching = set(self.matching(app.saver))

        def narrowed(thread_ids: list[str]) -> list[str]:
            return [name for name in thread_ids if matching is None or name in matching]

        chosen = Chosen()
        for cause in self._causes(app, survey):
            foreign = app.given_for_all(cause.report.other_context)
            for thread_id in narrowed(cause.thread_ids):
                if foreign:
                    chosen.leave_for_context(thread_id, foreign)
                else:
                    chosen.thread_ids.append(thread_id)
        for group in survey.undecided:
            if group.graph_in_doubt:
                for thread_id in narrowed(group.thread_ids):
                    chosen.leave_for_graph(thread_id, group.graph_in_doubt)
            elif app.context is not None:  # Else no more was asked for than what is certain.
                for thread_id in narrowed(group.thread_ids):
                    reason = f"Thread {quoted(thread_id)} was left alone: {group.reason}."
                    chosen.left_alone[thread_id] = printable(reason)
        return chosen

    def _named(self, app: App, formerly: list[str]) -> Chosen:
        """The named threads, stale or not, but for those that may be another graph's."""
        chosen = Chosen()
        for thread_id in self.matching(app.saver):
            label = None
            with suppress(CorruptCheckpointError):  # The command mends that, or reports it.
                label = app.check(thread_id).other_graph
            if label is None or label in formerly:
                chosen.thread_ids.append(thread_id)
            else:
                chosen.leave_for_graph(thread_id, label)
        return chosen

    def _causes(self, app: App, survey: Survey) -> list[Cause]:
        """Those that `--changed` asks for."""
        wanted = self.changed
        if wanted is None:
            return survey.causes
        causes = [
            cause
            for cause in survey.causes
            if any(is_under(node, wanted) for node in cause.report.changes.nodes)
        ]
        if not causes:  # A mistyped name must not look like a node with no stale thread.
            require_node(app.saver, app.graph, wanted)
        return causes


def surveyed(
    app: App, graphs: list[Any], statuses: tuple[Status, ...] | None, formerly: list[str] | None
) -> Survey:
    """Check all threads against the graphs, with a progress bar. See `saver.check_all`."""
    total = app.saver.count_threads(statuses or UNFINISHED)
    with progress_bar("Checking", total) as (advance, _), users_code("Checking the graph"):
        return app.saver.check_all(
            graphs,
            context=app.context,
            configurable=app.configurable or None,
            status=statuses,
            formerly=formerly or (),
            on_progress=advance,
        )


def require_threads(saver: ValidatedSaver, thread_ids: Sequence[str]) -> None:
    """Raise `ThreadNotFoundError` for the first of these that is not stored."""
    for thread_id in thread_ids:
        saver.thread(thread_id)


def for_each(
    thread_ids: Sequence[str],
    label: str,
    work: Callable[[str], dict[str, Any]],
    json: bool,
    left_alone: Mapping[str, str] | None = None,
) -> tuple[list[dict[str, Any]], int]:
    """Do `work` for each thread, and print the errors. One that fails holds up no other.

    Args:
        thread_ids: The threads.
        label: What the progress bar says.
        work: Takes a thread's id, and returns what became of it as data for JSON.
        json: Whether to print every thread's result or error as JSON.
        left_alone: Further threads that get no work, each with the reason.

    Returns:
        The results of those that did not fail, and the exit status.
    """
    left_alone = left_alone or {}
    errors = dict(left_alone)
    status = ATTENTION if errors else 0
    results = {}
    with progress_bar(label, len(thread_ids)) as (advance, _):
        for thread_id in thread_ids:
            try:
                results[thread_id] = _with_warnings_told(work, thread_id)
            except StorageError:  # Every other thread would meet it too.
                raise
            except Exception as error:
                errors[thread_id] = _why(thread_id, error)
                status = ATTENTION
                # For a single thread, the fault may be the call's, such as an unknown node.
                if isinstance(error, ValidatedSaverError) and len(thread_ids) == 1:
                    status = exit_code(error)
            advance(1)
    _complain_by_cause(errors)
    if json:
        failed = {name: {"thread_id": name, "error": why} for name, why in errors.items()}
        every = results | failed
        say_json([every[name] for name in (*thread_ids, *left_alone)])
    return list(results.values()), status


def _with_warnings_told(work: Callable[[str], dict[str, Any]], thread_id: str) -> dict[str, Any]:
    """Do the work, and print the saver's warnings without Python's file names and line numbers."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", StaleCheckpointWarning)
        result = work(thread_id)
    for warning in caught:
        if warning.category is StaleCheckpointWarning:
            note(f"Warning: {warning.message}")
    return {"thread_id": thread_id, **result}


def _complain_by_cause(errors: Mapping[str, str]) -> None:
    """Print each error once, though it may hold for many threads."""
    alike: dict[str, list[str]] = defaultdict(list)
    for thread_id, why in errors.items():
        alike[why.replace(quoted(thread_id), "")].append(thread_id)
    for first, *others in alike.values():
        complain(errors[first])
        if others:
            note(f"The same goes for {len(others):,} more: {some(others)}.")


def say_total(verb: str, done: int, succeeded: int, chosen: int) -> None:
    """Print the last line of a command that changes threads.

    Args:
        verb: What was done to them, such as "repaired".
        done: How many were changed.
        succeeded: Those, and the ones that needed no change.
        chosen: Those, and the ones that failed or were left alone.
    """
    if not chosen:
        say("No stale thread matches.")
        return
    parts = [f"{counted(done, 'thread')} {verb}"]
    if succeeded > done:
        parts.append(f"{succeeded - done:,} already fresh")
    if chosen > succeeded:
        parts.append(f"{chosen - succeeded:,} left unchanged")
    say(f"{', '.join(parts)}.")


def _why(thread_id: str, error: Exception) -> str:
    if isinstance(error, ValidatedSaverError):
        return in_command_words(str(error))
    return f"Thread {quoted(thread_id)} is as it was, because of {describe_error(error)}"
