"""`plan`, `rerun` and `invalidate`, for the named threads or for all that match."""

from __future__ import annotations

import shlex
import sys
from collections import defaultdict
from contextlib import redirect_stdout
from typing import Annotated, Any, NamedTuple

import typer

from .. import Timeline, UsageError, ValidatedSaver
from ..repair.plan import PlanStep
from ..validation.report import counted, quoted, some
from ..views.remedies import in_command_words
from ..views.story import is_within
from . import options
from .options import (
    Awaited,
    Configurable,
    Context,
    ContextFrom,
    Db,
    Graph,
    IdleFor,
    Json,
    SaverOf,
    Schema,
    Statuses,
    Threads,
    WaitingAt,
    Yes,
)
from .problems import ATTENTION
from .selecting import All, Changed, Choice, Formerly, for_each, say_total
from .terminal import Cell, confirm, note, say, table
from .workspace import Workspace

_STYLES = {"run": "red", "may run": "yellow", "reuse": "green", "blocked": "bold red"}
_PLANS_SHOWN = 20

Input = Annotated[
    str | None,
    typer.Option("--input", metavar="JSON", help="Redo the run with this input, or that in @file."),
]
Allow = Annotated[
    list[str] | None,
    typer.Option("--allow", metavar="NODE", help="Let it repeat its side effects. Repeatable."),
]


class _Outline(NamedTuple):
    """The steps and notes of a plan or a repair. Threads with equal ones are told together."""

    steps: tuple[PlanStep, ...]
    notes: tuple[str, ...]


def plan(
    call: typer.Context,
    graph: Graph,
    threads: Threads = None,
    db: Db = None,
    schema: Schema = None,
    every: All = False,
    status: Statuses = None,
    waiting_at: WaitingAt = None,
    idle_for: IdleFor = None,
    changed: Changed = None,
    new_input: Input = None,
    allow: Allow = None,
    context: Context = None,
    context_from: ContextFrom = None,
    configurable: Configurable = None,
    formerly: Formerly = None,
    json: Json = False,
) -> None:
    """Say what `rerun` would run, reuse and refuse to repeat. Runs nothing.

    It exits with 1 if a side effect would stop the repair.
    """
    choice = Choice(threads, every, status, waiting_at, idle_for, changed)
    request = _request(choice, new_input, allow)
    app = Workspace(call, graph, db, schema).app(context, context_from, configurable)
    chosen = choice.stale(app, formerly)

    def plan_one(thread_id: str) -> dict[str, Any]:
        return app.plan(thread_id, **request).to_dict()

    plans, exit_status = for_each(chosen.thread_ids, "Planning", plan_one, json, chosen.left_alone)
    blocked = dict.fromkeys(node for made in plans for node in made["blocked"])
    if not json:
        _say_steps(plans, "Plan for")
        if blocked:
            flags = " ".join(f"--allow {shlex.quote(node)}" for node in blocked)
            say(f"Side effects are not repeated unasked. To permit them, add: {flags}")
        if not chosen:
            say("No stale thread matches.")
    if blocked and not exit_status:
        exit_status = ATTENTION
    raise typer.Exit(exit_status)


def rerun(
    call: typer.Context,
    graph: Graph,
    threads: Threads = None,
    db: Db = None,
    schema: Schema = None,
    every: All = False,
    status: Statuses = None,
    waiting_at: WaitingAt = None,
    idle_for: IdleFor = None,
    changed: Changed = None,
    new_input: Input = None,
    allow: Allow = None,
    force: Annotated[
        bool, typer.Option("--force", help="Also where the results come from a newer graph.")
    ] = False,
    awaited: Awaited = None,
    context: Context = None,
    context_from: ContextFrom = None,
    configurable: Configurable = None,
    formerly: Formerly = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Redo what has changed, and leave each thread as far on as it was.

    The nodes run in this process, and need their credentials. A repair stops rather than repeat
    a side effect, and a question that it changes is asked again under a new id.
    """
    choice = Choice(threads, every, status, waiting_at, idle_for, changed)
    request = _request(choice, new_input, allow)
    space = Workspace(call, graph, db, schema)
    app = space.app(context, context_from, configurable, awaited=awaited)
    chosen = choice.stale(app, formerly)
    ids = chosen.thread_ids
    if ids and not yes:
        if len(ids) == 1:
            note(in_command_words(str(app.plan(ids[0], **request))))
        else:
            note(f"Chosen: {some(ids)}")
        confirm(f"Run the changed nodes of {counted(len(ids), 'thread')} again?", yes)

    def repair_one(thread_id: str) -> dict[str, Any]:
        earlier_events = len(app.saver.events(thread_id))
        with redirect_stdout(sys.stderr):
            if app.repairs_async(thread_id):
                space.loader.runner.run(app.arepair(thread_id, force=force, **request))
            else:  # On the main thread, where Ctrl-C reaches it.
                app.repair(thread_id, force=force, **request)
        # A repair leaves an event with its steps. A thread that was fresh gets none.
        for event in app.saver.events(thread_id)[earlier_events:]:
            if event.kind == "rerun":
                return {"repaired": True, "steps": event.details["steps"]}
        return {"repaired": False, "steps": []}

    results, exit_status = for_each(ids, "Repairing", repair_one, json, chosen.left_alone)
    if not json:
        repaired = [result for result in results if result["repaired"]]
        _say_steps(repaired, "Repaired")
        say_total("repaired", len(repaired), len(results), len(chosen))
    raise typer.Exit(exit_status)


def invalidate(
    call: typer.Context,
    threads: Threads = None,
    node: Annotated[
        str | None, typer.Option("--node", metavar="NODE", help="Only this node's results.")
    ] = None,
    db: Db = None,
    schema: Schema = None,
    every: All = False,
    status: Statuses = None,
    waiting_at: WaitingAt = None,
    idle_for: IdleFor = None,
    graph: SaverOf = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Mark results as stale, so that a resume is refused until they are redone or accepted."""
    choice = Choice(threads, every, status, waiting_at, idle_for)
    saver = Workspace(call, graph, db, schema).saver
    ids = choice.matching(saver)
    if node and not choice.ids:
        ids = _with_result_of(node, saver, ids)
    if ids:
        what = f"the results of {node}" if node else "every result"
        confirm(f"Mark {what} as stale in {counted(len(ids), 'thread')} ({some(ids)})?", yes)

    def invalidate_one(thread_id: str) -> dict[str, Any]:
        return {"invalidated": saver.invalidate(thread_id, node)}

    results, exit_status = for_each(ids, "Invalidating", invalidate_one, json)
    if not json:
        if ids:
            counts = [result["invalidated"] for result in results if result["invalidated"]]
            marked = counted(sum(counts), "result")
            say(f"Marked {marked} as stale in {counted(len(counts), 'thread')}.")
        else:
            say("No thread matches.")
    raise typer.Exit(exit_status)


def _request(choice: Choice, new_input: str | None, allow: list[str] | None) -> dict[str, Any]:
    """The arguments that `plan` and `rerun` give every thread."""
    request: dict[str, Any] = {"allow": allow or ()}
    if new_input is not None:
        if not choice.ids:
            raise UsageError("--input replaces a run's own input. Name the threads that it is for.")
        request["input"] = options.json_value("--input", new_input)
    return request


def _with_result_of(node: str, saver: ValidatedSaver, thread_ids: list[str]) -> list[str]:
    """Those of the threads whose current run has used the node. Other graphs have no such node."""
    found = [thread_id for thread_id in thread_ids if _has_used(saver.timeline(thread_id), node)]
    if thread_ids and not found:
        raise UsageError(f"No matching thread has a result of {node!r}. Check the node's name.")
    return found


def _has_used(timeline: Timeline, node: str) -> bool:
    for entry in timeline.entries:
        if entry.in_run or entry.kind == "progress":
            paths = [entry.node, *(f"{entry.node}/{tool}" for tool in entry.calls)]
            if any(is_within(path, node) for path in paths):
                return True
    return False


def _say_steps(results: list[dict[str, Any]], title: str) -> None:
    """Print each outline once, with the threads that have it. The largest group comes first."""
    alike: dict[_Outline, list[str]] = defaultdict(list)
    for result in results:
        steps = tuple(PlanStep(**step) for step in result["steps"])
        alike[_Outline(steps, tuple(result.get("notes", ())))].append(result["thread_id"])
    groups = sorted(alike.items(), key=lambda group: len(group[1]), reverse=True)
    for outline, ids in groups[:_PLANS_SHOWN]:
        if len(ids) == 1:
            say(f"{title} thread {quoted(ids[0])}:", "bold")
        else:
            say(f"{title} {len(ids):,} threads ({some(ids)}):", "bold")
        table([], [_step_row(step) for step in outline.steps])
        say("\n".join([*outline.notes, ""]))
    not_shown = sum(len(ids) for _, ids in groups[_PLANS_SHOWN:])
    if not_shown:
        say(f"… and {not_shown:,} more; --json lists them all.")


def _step_row(step: PlanStep) -> list[Cell]:
    node = step.node
    if step.count > 1:
        node += f" (x{step.count})"
    return [(f"  {step.action}", _STYLES.get(step.action, "")), node, step.reason]
