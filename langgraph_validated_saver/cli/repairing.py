"""`plan`, `rerun` and `invalidate`, for the named threads or for all that match."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer

from ..errors import UsageError
from ..repair.plan import Plan, PlanStep
from ..validation.report import counted, quoted, some
from ..views.app import App
from . import options
from .options import (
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
from .problems import ATTENTION, in_command_words
from .selecting import All, Changed, Choice, Formerly, for_each, has_result, say_total
from .terminal import confirm, note, say, table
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


def _request(choice: Choice, new_input: str | None, allow: list[str] | None) -> dict[str, Any]:
    """The arguments that `plan` and `rerun` give every thread."""
    if new_input is None:
        return {"allow": allow or ()}
    if not choice.ids:
        raise UsageError("--input replaces a run's own input. Name the threads that it is for.")
    return {"allow": allow or (), "input": options.json_value("--input", new_input)}


def _plan_of(app: App, thread_id: str, request: dict[str, Any]) -> Plan:
    context = app.context_of(thread_id)
    return app.saver.plan(app.graph, app.config(thread_id), context=context, **request)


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
    """Say what `rerun` would run, reuse and refuse to repeat. Runs nothing."""
    choice = Choice(threads, every, status, waiting_at, idle_for, changed)
    request = _request(choice, new_input, allow)
    space = Workspace(call, graph, db, schema)
    app = space.app(context, context_from, configurable)
    chosen = choice.stale(app, formerly)

    def one(thread_id: str) -> dict[str, Any]:
        return _plan_of(app, thread_id, request).to_dict()

    plans, failed = for_each(chosen.thread_ids, "Planning", one, json, chosen.left_alone)
    blocked = list(dict.fromkeys(node for made in plans for node in made["blocked"]))
    if not json:
        _say_steps(plans, "Plan for")
        if blocked:
            flags = " ".join(f"--allow {node}" for node in blocked)
            say(f"Side effects are not repeated unasked. To permit them, add: {flags}")
        if not chosen:
            say("No stale thread matches.")
    raise typer.Exit(failed or (ATTENTION if blocked else 0))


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
    awaited: Annotated[
        bool | None,
        typer.Option("--async/--sync", help="How to run it. Default: async if a node is."),
    ] = None,
    context: Context = None,
    context_from: ContextFrom = None,
    configurable: Configurable = None,
    formerly: Formerly = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Redo what has changed, and leave each thread as far on as it was."""
    choice = Choice(threads, every, status, waiting_at, idle_for, changed)
    request = _request(choice, new_input, allow)
    space = Workspace(call, graph, db, schema)
    app = space.app(context, context_from, configurable)
    chosen = choice.stale(app, formerly)
    saver, ids = app.saver, chosen.thread_ids
    is_async = space.has_async_nodes() if awaited is None else awaited
    if ids and not yes:
        first = _plan_of(app, ids[0], request) if not ids[1:] else None
        note(in_command_words(str(first)) if first else f"Chosen: {some(ids)}")
        confirm(f"Run the changed nodes of {counted(len(ids), 'thread')} again?", yes)

    def one(thread_id: str) -> dict[str, Any]:
        before, arguments = len(saver.events(thread_id)), (app.graph, app.config(thread_id))
        settings = {"context": app.context_of(thread_id), "force": force, **request}
        with redirect_stdout(sys.stderr):
            if is_async:
                space.loader.runner.run(_awaited(saver.arerun(*arguments, **settings)))
            else:
                saver.rerun(*arguments, **settings)
        made = saver.events(thread_id)[before:]
        return {"repaired": bool(made), "steps": made[0].details["steps"] if made else []}

    results, failed = for_each(ids, "Repairing", one, json, chosen.left_alone)
    if not json:
        repaired = [result for result in results if result["repaired"]]
        _say_steps(repaired, "Repaired")
        say_total("repaired", len(repaired), len(results), len(chosen))
    raise typer.Exit(failed)


async def _awaited(work: Any) -> Any:
    return await work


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
    space = Workspace(call, graph, db, schema)
    chosen = choice.matching(space.saver)
    if node and not choice.ids:  # Other graphs' threads have no such node.
        had_any, chosen = chosen, [name for name in chosen if has_result(space, name, node)]
        if had_any and not chosen:
            raise UsageError(f"No matching thread has a result of {node!r}. Check the node's name.")
    if chosen:
        what = f"the results of {node}" if node else "every result"
        confirm(f"Mark {what} as stale in {counted(len(chosen), 'thread')} ({some(chosen)})?", yes)

    def one(thread_id: str) -> dict[str, Any]:
        return {"invalidated": space.saver.invalidate(thread_id, node)}

    results, failed = for_each(chosen, "Invalidating", one, json)
    if not json:
        counts = [result["invalidated"] for result in results if result["invalidated"]]
        done = (
            f"Marked {counted(sum(counts), 'result')} as stale in {counted(len(counts), 'thread')}."
        )
        say(done if chosen else "No thread matches.")
    raise typer.Exit(failed)


def _say_steps(results: list[dict[str, Any]], title: str) -> None:
    """Threads whose steps are the same are told together."""
    alike: dict[tuple[Any, ...], list[str]] = {}
    for result in results:
        steps = tuple(PlanStep(**step) for step in result["steps"])
        alike.setdefault((steps, tuple(result.get("notes", ()))), []).append(result["thread_id"])
    groups = sorted(alike.items(), key=lambda group: -len(group[1]))
    for (steps, notes), ids in groups[:_PLANS_SHOWN]:
        whose = f"{len(ids):,} threads ({some(ids)})" if ids[1:] else f"thread {quoted(ids[0])}"
        say(f"{title} {whose}:", "bold")
        table([], [_step_row(step) for step in steps])
        say("".join(f"{line}\n" for line in notes))
    if rest := groups[_PLANS_SHOWN:]:
        say(f"… and {sum(len(ids) for _, ids in rest):,} more; --json lists them all.")


def _step_row(step: PlanStep) -> list[Any]:
    times = f" (x{step.count})" if step.count > 1 else ""
    return [(f"  {step.action}", _STYLES.get(step.action, "")), step.node + times, step.reason]
