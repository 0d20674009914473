"""`plan`, `rerun`, `accept` and `invalidate`, for the named threads or for all that match."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import typer
from langchain_core.runnables import RunnableConfig

from ..errors import UsageError
from ..repair.plan import PlanStep
from ..validation.report import counted, describe, quoted, some
from . import options
from .loading import find
from .options import (
    Configurable,
    Context,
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
from .selecting import All, Changed, Choice, for_each, has_result
from .terminal import confirm, note, say, say_report, table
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


class _Run:
    """What the app would pass to `invoke`, beside the thread id."""

    def __init__(self, context: str | None, configurable: str | None) -> None:
        self.context = options.json_object("--context", context)
        self.keys = options.json_object("--configurable", configurable) or {}

    def config(self, thread_id: str) -> RunnableConfig:
        return {"configurable": {**self.keys, "thread_id": thread_id}}

    def request(self, choice: Choice, new_input: str | None, allow: list[str] | None) -> Any:
        if new_input is not None and not choice.ids:
            raise UsageError("--input replaces a run's own input. Name the threads that it is for.")
        given = {} if new_input is None else {"input": options.json_value("--input", new_input)}
        return {"context": self.context, "allow": allow or (), **given}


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
    configurable: Configurable = None,
    json: Json = False,
) -> None:
    """Say what `rerun` would run, reuse and refuse to repeat. Runs nothing."""
    choice = Choice(threads, every, status, waiting_at, idle_for, changed)
    space, run = Workspace(call, graph, db, schema), _Run(context, configurable)
    request = run.request(choice, new_input, allow)
    chosen, compiled = choice.stale(space, run.context, run.keys), space.graph

    def one(thread_id: str) -> dict[str, Any]:
        return space.saver.plan(compiled, run.config(thread_id), **request).to_dict()

    plans, failed = for_each(chosen, "Planning", one, json)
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
    configurable: Configurable = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Redo what has changed, and leave each thread as far on as it was."""
    choice = Choice(threads, every, status, waiting_at, idle_for, changed)
    space, run = Workspace(call, graph, db, schema), _Run(context, configurable)
    request = run.request(choice, new_input, allow)
    chosen = choice.stale(space, run.context, run.keys)
    saver, compiled = space.saver, space.graph
    is_async = space.has_async_nodes() if awaited is None else awaited
    if chosen and not yes:
        first = saver.plan(compiled, run.config(chosen[0]), **request) if not chosen[1:] else None
        note(in_command_words(str(first)) if first else f"Chosen: {some(chosen)}")
        confirm(f"Run the changed nodes of {counted(len(chosen), 'thread')} again?", yes)

    def one(thread_id: str) -> dict[str, Any]:
        before, arguments = len(saver.events(thread_id)), (compiled, run.config(thread_id))
        with redirect_stdout(sys.stderr):
            if is_async:
                space.loader.runner.run(_awaited(saver.arerun(*arguments, force=force, **request)))
            else:
                saver.rerun(*arguments, force=force, **request)
        made = saver.events(thread_id)[before:]
        return {"repaired": bool(made), "steps": made[0].details["steps"] if made else []}

    results, failed = for_each(chosen, "Repairing", one, json)
    if not json:
        repaired = [result for result in results if result["repaired"]]
        _say_steps(repaired, "Repaired")
        _say_total("repaired", len(repaired), len(results), len(chosen))
    raise typer.Exit(failed)


async def _awaited(work: Any) -> Any:
    return await work


def accept(
    call: typer.Context,
    graph: Graph,
    threads: Threads = None,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why the results still hold. Required.")
    ] = "",
    db: Db = None,
    schema: Schema = None,
    every: All = False,
    status: Statuses = None,
    waiting_at: WaitingAt = None,
    idle_for: IdleFor = None,
    changed: Changed = None,
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="A node that was renamed. Repeatable."),
    ] = None,
    migrate: Annotated[
        str | None,
        typer.Option(metavar="MODULE:NAME", help="A function from old state values to new ones."),
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who decided. Default: user@host.")
    ] = None,
    context: Context = None,
    configurable: Configurable = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Keep stale results under this graph, and record who decided so and why."""
    choice = Choice(threads, every, status, waiting_at, idle_for, changed)
    if not reason.strip():
        raise UsageError('Say why the results still hold: --reason "only the wording changed".')
    space, run = Workspace(call, graph, db, schema), _Run(context, configurable)
    how: dict[str, Any] = {"renames": _renames(rename), "migrate": _function(migrate), "by": by}
    chosen = choice.stale(space, run.context, run.keys)
    saver, compiled = space.saver, space.graph
    check = partial(saver.check, compiled, context=run.context)
    if chosen and not yes:
        note(f"Chosen: {some(chosen)}" if chosen[1:] else str(check(run.config(chosen[0]))))
        confirm(f"Keep the results of {counted(len(chosen), 'thread')} under this graph?", yes)
    kept: dict[Any, None] = {}

    def one(thread_id: str) -> dict[str, Any]:
        config = run.config(thread_id)
        changes = check(config).changes
        with redirect_stdout(sys.stderr):
            saver.accept(compiled, config, reason=reason, context=run.context, **how)
        kept.update(dict.fromkeys(replace(change, step=None) for change in changes))
        return {"accepted": True, "changes": [change.to_dict() for change in changes]}

    results, failed = for_each(chosen, "Accepting", one, json)
    if not json:
        if kept and (yes or chosen[1:]):
            say_report("\n".join(["Kept despite:", *describe(kept, with_steps=False), ""]))
        _say_total("accepted", len(results), len(results), len(chosen))
    raise typer.Exit(failed)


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
    chosen = choice.matching(space)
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


def _renames(pairs: list[str] | None) -> dict[str, str] | None:
    for pair in pairs or ():
        if pair.count("=") != 1 or not all(pair.split("=")):
            raise UsageError(f"--rename cannot be {pair!r}. Write it as OLD=NEW.")
    return dict(pair.split("=") for pair in pairs) if pairs else None


def _function(spec: str | None) -> Callable[..., Any] | None:
    found = find(spec)[1] if spec else None
    if spec and not callable(found):
        raise UsageError(f"{spec} is a {type(found).__name__}. --migrate takes a function.")
    return found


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


def _say_total(verb: str, done: int, succeeded: int, chosen: int) -> None:
    parts = [f"{counted(done, 'thread')} {verb}"]
    parts += [f"{succeeded - done:,} already fresh"] * (succeeded > done)
    parts += [f"{chosen - succeeded:,} left unchanged"] * (chosen > succeeded)
    say(f"{', '.join(parts)}." if chosen else "No stale thread matches.")
