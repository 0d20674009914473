"""The commands around a deploy: `check`, `accept-change`, `accept`, and their listings."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import typer

from .. import Change, UsageError
from ..validation.report import counted, describe, printable, some
from ..validation.survey import UPCOMING
from ..views.formatting import ago
from . import options
from .advice import Advisor
from .loading import find, users_code
from .options import (
    By,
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
from .proving import Memory, Timeout, cleared_by_proof, load_graph, say_proofs
from .selecting import All, Changed, Choice, Formerly, for_each, say_total, surveyed
from .terminal import confirm, note, say, say_json, say_report, table
from .workspace import Workspace

Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why the results still hold. Required.")]
_NO_OTHER_FORM = (
    "The database knows no other form of these nodes. "
    "If the graph was renamed or moved, add the --formerly that `check` gives."
)


def check(
    call: typer.Context,
    graphs: Annotated[
        list[str],
        typer.Argument(metavar="GRAPH", help="module:name of each graph.", show_default=False),
    ],
    db: Db = None,
    schema: Schema = None,
    status: Statuses = None,
    context: Context = None,
    context_from: ContextFrom = None,
    configurable: Configurable = None,
    formerly: Formerly = None,
    prove: Annotated[
        bool, typer.Option("--prove", help="Replay the stale threads, and store no proof.")
    ] = False,
    timeout: Timeout = 30,
    memory: Memory = 1024,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown, for a pull request's comment.")
    ] = False,
    json: Json = False,
) -> None:
    """Say which threads a release would refuse, why, and what settles it. Changes nothing.

    It exits with 1 if a thread is stale, or if it cannot tell. Name all the graphs of a database
    together, and each thread is judged by its own.
    """
    if markdown and json:
        raise UsageError("Choose one of --markdown and --json.")
    spaces = [Workspace(call, graph, db, schema) for graph in dict.fromkeys(graphs)]
    if formerly and len(spaces) > 1:
        raise UsageError("--formerly does not say which graph was renamed. Check that one alone.")
    app = spaces[0].app(context, context_from, configurable)
    if any(space.saver.location != app.saver.location for space in spaces):
        raise UsageError("These graphs have different databases. Check each alone, or pass --db.")
    statuses = options.statuses(status, ()) or None
    survey = surveyed(app, [space.graph for space in spaces], statuses, formerly)
    advice = Advisor(spaces, formerly or (), context, context_from, configurable)
    proofs = None
    if prove:
        apps = [space.app(context, context_from, configurable) for space in spaces]
        loads = [partial(load_graph, str(space.spec), db, schema) for space in spaces]
        proofs = cleared_by_proof(survey, apps, loads, timeout, memory)
    if json:
        data = survey.to_dict()
        if proofs:
            data["proofs"] = proofs.to_dict()
        say_json(data)
    elif markdown:
        sys.stdout.write(survey.to_markdown(advice))
    else:
        say_report(survey.to_text(advice))
        for cause in survey.upcoming:
            lines = [f"{UPCOMING}: {', '.join(cause.nodes)}", *(f"  {x}" for x in advice(cause))]
            note("\n".join(map(printable, lines)))
    if proofs and proofs.threads and not json:
        say_proofs(proofs, markdown)
    if not survey.passed:
        raise typer.Exit(ATTENTION)


def accept_change(
    call: typer.Context,
    graph: Graph,
    nodes: Annotated[
        list[str],
        typer.Argument(metavar="NODE", help="The changed nodes or tools.", show_default=False),
    ],
    reason: Reason = "",
    db: Db = None,
    schema: Schema = None,
    by: By = None,
    formerly: Formerly = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be accepted, and store nothing.")
    ] = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Decide once, for all threads, that a change to these nodes leaves their results good.

    Run it before the deploy. It holds for a rollback too, covers no other change, and can be taken
    back with revoke-change.
    """
    _require_reason(reason)
    space = Workspace(call, graph, db, schema)
    decide = partial(
        space.saver.accept_change, space.graph, nodes, reason=reason, by=by, formerly=formerly or ()
    )
    # It rewrites no thread and can be revoked, so a pipeline is not asked.
    if not dry_run and not yes and sys.stdin.isatty():
        with users_code(f"Reading {graph}"):
            note("\n".join(describe(decide(dry_run=True).changes)))
        confirm("Accept this change for all threads?", yes)
    with users_code(f"Reading {graph}"):
        decision = decide(dry_run=dry_run)
    if json:
        say_json(decision.to_dict())
        return
    say_report("\n".join(describe(decision.changes)) or _NO_OTHER_FORM)
    if dry_run:
        say("Nothing was stored.")
    else:
        say(f"Accepted. To take it back: {space.command('revoke-change', decision.id)}")


def accepted_changes(
    call: typer.Context,
    db: Db = None,
    schema: Schema = None,
    revoked: Annotated[bool, typer.Option("--revoked", help="Also the revoked ones.")] = False,
    graph: SaverOf = None,
    json: Json = False,
) -> None:
    """List the accepted changes, with who decided, why, and the diff."""
    found = Workspace(call, graph, db, schema).saver.accepted_changes(revoked=revoked)
    if json:
        say_json([change.to_dict() for change in found])
    else:
        say_report("\n\n".join(map(str, found)) or "No change is accepted.")


def revoke_change(
    call: typer.Context,
    change_id: Annotated[str, typer.Argument(metavar="ID", help="From accepted-changes.")],
    db: Db = None,
    schema: Schema = None,
    graph: SaverOf = None,
    json: Json = False,
) -> None:
    """Take back an accepted change. The threads that only it kept fresh are stale at once."""
    revoked = Workspace(call, graph, db, schema).saver.revoke_change(change_id)
    if json:
        say_json(revoked.to_dict())
    else:
        say_report(str(revoked))


def releases(
    call: typer.Context,
    db: Db = None,
    schema: Schema = None,
    graph: SaverOf = None,
    json: Json = False,
) -> None:
    """Count the unfinished threads of each version label."""
    found = Workspace(call, graph, db, schema).saver.releases()
    if json:
        say_json([release.to_dict() for release in found])
        return
    rows = []
    for release in found:
        oldest = ago(release.oldest) if release.oldest else ""
        counts = f"{release.threads:,}", f"{release.unfinished:,}"
        rows.append([release.version or "(none)", *counts, oldest])
    table(["VERSION", "THREADS", "UNFINISHED", "OLDEST"], rows)


def accept(
    call: typer.Context,
    graph: Graph,
    threads: Threads = None,
    reason: Reason = "",
    db: Db = None,
    schema: Schema = None,
    every: All = False,
    status: Statuses = None,
    waiting_at: WaitingAt = None,
    idle_for: IdleFor = None,
    changed: Changed = None,
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="A node or tool that was renamed. Repeatable."),
    ] = None,
    migrate: Annotated[
        str | None,
        typer.Option(metavar="MODULE:NAME", help="A function from old state values to new ones."),
    ] = None,
    by: By = None,
    context: Context = None,
    context_from: ContextFrom = None,
    configurable: Configurable = None,
    formerly: Formerly = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Keep some threads' stale results under this graph, and record who decided so and why.

    With --changed, only that node's changes are accepted. To decide for all threads at once, use
    accept-change.
    """
    choice = Choice(threads, every, status, waiting_at, idle_for, changed)
    _require_reason(reason)
    app = Workspace(call, graph, db, schema).app(context, context_from, configurable)
    decision: dict[str, Any] = {"reason": reason, "by": by, "nodes": changed}
    decision |= {"renames": _renames(rename), "migrate": _function(migrate)}
    chosen = choice.stale(app, formerly)
    ids = chosen.thread_ids
    if ids and not yes:
        note(f"Chosen: {some(ids)}" if ids[1:] else str(app.check(ids[0])))
        confirm(f"Keep the results of {counted(len(ids), 'thread')} under this graph?", yes)
    kept: dict[Change, None] = {}

    def accept_one(thread_id: str) -> dict[str, Any]:
        config, own_context = app.config(thread_id), app.context_of(thread_id)
        with redirect_stdout(sys.stderr):
            event = app.saver.accept(app.graph, config, context=own_context, **decision)
        changes = event.details["changes"]
        kept.update(dict.fromkeys(replace(Change(**change), step=None) for change in changes))
        return {"accepted": True, "changes": changes}

    results, failed = for_each(ids, "Accepting", accept_one, json, chosen.left_alone)
    if not json:
        if kept and (yes or ids[1:]):
            say_report("\n".join(["Kept despite:", *describe(kept, with_steps=False), ""]))
        say_total("accepted", len(results), len(results), len(chosen))
    raise typer.Exit(failed)


def _require_reason(reason: str) -> None:
    if not reason.strip():
        raise UsageError('Say why the results still hold: --reason "only the wording changed".')


def _renames(pairs: list[str] | None) -> dict[str, str]:
    renames = {}
    for pair in pairs or ():
        old, _, new = pair.partition("=")
        if not old or not new or "=" in new:
            raise UsageError(f"--rename cannot be {pair!r}. Write it as OLD=NEW.")
        renames[old] = new
    return renames


def _function(spec: str | None) -> Callable[..., Any] | None:
    if spec is None:
        return None
    found: Callable[..., Any] = find(spec)[1]
    if not callable(found):
        raise UsageError(f"{spec} is a {type(found).__name__}. --migrate takes a function.")
    return found
