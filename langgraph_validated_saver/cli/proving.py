"""`prove`, and the proofs of `check --prove`."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any

import typer

from .. import Proofs, Survey, UsageError
from ..validation.report import counted, printable
from ..views.app import App
from . import options
from .loading import users_code
from .options import Configurable, Context, ContextFrom, Db, Json, Schema, Statuses
from .problems import ATTENTION
from .selecting import Choice, Formerly, surveyed
from .terminal import note, progress_bar, say_json, say_report
from .workspace import Workspace

Timeout = Annotated[
    float,
    typer.Option("--timeout", metavar="SECONDS", help="The longest that one replay may take."),
]
Memory = Annotated[
    float, typer.Option("--memory", metavar="MIB", help="The most memory that replays may add.")
]
# In the sealed process: what the app's factory has opened. It is never closed.
_opened = ExitStack()


def prove(
    call: typer.Context,
    graph: options.Graph,
    thread_ids: options.Threads = None,
    db: Db = None,
    schema: Schema = None,
    status: Statuses = None,
    context: Context = None,
    context_from: ContextFrom = None,
    configurable: Configurable = None,
    formerly: Formerly = None,
    timeout: Timeout = 30,
    memory: Memory = 1024,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown, for a pull request's comment.")
    ] = False,
    json: Json = False,
) -> None:
    """Replay the changed nodes of stale threads, sealed off, and clear those that do the same."""
    if markdown and json:
        raise UsageError("Choose one of --markdown and --json.")
    space = Workspace(call, graph, db, schema)
    app = space.app(context, context_from, configurable)
    load = partial(load_graph, graph, db, schema)
    if thread_ids:
        chosen = Choice(thread_ids, False, status, None, None).stale(app, formerly)
        proofs = proofs_of(app, load, chosen.thread_ids, True, timeout, memory)
        left = list(chosen.left_alone.values())
    else:
        survey = surveyed(app, [app.graph], options.statuses(status, ()) or None, formerly)
        proofs = proofs_of(app, load, _resumable(survey, 0), True, timeout, memory)
        left = _beyond_proof(survey)
    if json:
        say_json({**proofs.to_dict(), "not_tried": left})
    elif markdown:
        _say_markdown("\n".join([str(proofs), *map(printable, left)]))
    else:
        say_report(str(proofs))
        for line in left:
            note(line)
    if left or len(proofs.thread_ids("same")) < len(proofs.threads):
        raise typer.Exit(ATTENTION)


def cleared_by_proof(
    survey: Survey, apps: Sequence[App], loads: Sequence[Any], timeout: float, memory: float
) -> Proofs:
    """Prove the survey's stale threads, store nothing, and count the proven ones as fresh."""
    found = Proofs()
    for index, (app, load) in enumerate(zip(apps, loads, strict=True)):
        proofs = proofs_of(app, load, _resumable(survey, index), False, timeout, memory)
        found.threads += proofs.threads
        found.replays += proofs.replays
    proven = set(found.thread_ids("same"))
    for cause in survey.causes:
        cause.thread_ids = [one for one in cause.thread_ids if one not in proven]
    survey.causes = [cause for cause in survey.causes if cause.thread_ids]
    survey.fresh += len(proven)
    return found


def say_proofs(proofs: Proofs, markdown: bool) -> None:
    """Print what `check --prove` has found, after the survey."""
    text = f"{proofs}\nNo proof was stored. `validated-saver prove` stores them."
    if markdown:
        _say_markdown(text)
    else:
        say_report(f"\n{text}")


def _say_markdown(text: str) -> None:
    """Indented as code, so that nothing in an id or a reason is read as Markdown."""
    sys.stdout.write(f"\n### Proofs\n\n{textwrap.indent(text, '    ')}\n")


def proofs_of(
    app: App, load: Any, thread_ids: list[str], store: bool, timeout: float, memory: float
) -> Proofs:
    """Prove these threads, with a progress bar."""
    with progress_bar("Proving", len(thread_ids)) as (advance, _), users_code("Proving"):
        return app.saver.prove(
            app.graph,
            thread_ids,
            load=load,
            context=app.context,
            configurable=app.configurable,
            store=store,
            timeout=timeout,
            memory=memory,
            on_progress=advance,
        )


def load_graph(spec: str, db: str | None, schema: str | None) -> Any:
    """Import the app as the command did. This is called in the process that is to be sealed."""
    call: Any = SimpleNamespace(obj=_opened)
    space = Workspace(call, spec, db, schema)
    return space.bare_graph.copy({"checkpointer": space.own_saver})


def _resumable(survey: Survey, graph_index: int) -> list[str]:
    """A finished thread is stale only for its stored state, which no replay changes."""
    own = [cause for cause in survey.causes if cause.graph_index == graph_index]
    return [one for cause in own if not cause.report.for_new_input for one in cause.thread_ids]


def _beyond_proof(survey: Survey) -> list[str]:
    """What else keeps `check` from passing."""
    lines = [
        f"Cannot tell for {counted(len(group.thread_ids), 'thread')}: {group.reason}."
        for group in survey.undecided
    ]
    finished = sum(len(c.thread_ids) for c in survey.causes if c.report.for_new_input)
    if finished:
        lines.append(f"New input would be refused for {counted(finished, 'finished thread')}.")
    if survey.damaged:
        lines.append(f"{counted(len(survey.damaged), 'thread')} could not be read.")
    return lines
