"""`show`: one thread's timeline."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from langchain_core.runnables import RunnableConfig

from ..errors import RepairError, UsageError
from ..storage.keys import thread_name
from ..threads.timeline import timeline
from ..validation.report import quoted
from ..views.formatting import ago
from . import options
from .loading import users_code
from .options import Configurable, Context, Db, Json, Schema, Thread
from .page import page
from .story import Line, Story
from .terminal import Cell, note, say, say_json, say_report, table
from .workspace import Workspace

_LINES_SHOWN = 200
_STYLES = {"stale": "bold red", "reused": "green", "left behind": "dim"}


def show(
    call: typer.Context,
    thread: Thread,
    file: Annotated[
        str | None,
        typer.Argument(metavar="FILE", help="Where --html writes. Default: standard output."),
    ] = None,
    db: Db = None,
    schema: Schema = None,
    graph: Annotated[
        str | None,
        typer.Option("--graph", metavar="GRAPH", help="Mark what is stale under this graph."),
    ] = None,
    context: Context = None,
    configurable: Configurable = None,
    last: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help=f"The last N lines; 0 for all. Default: {_LINES_SHOWN}, or all as JSON.",
        ),
    ] = None,
    html: Annotated[bool, typer.Option("--html", help="Write a self-contained page.")] = False,
    json: Json = False,
) -> None:
    """Tell a thread's story: steps, questions, forks, edits, repairs and progress."""
    if html and json:
        raise UsageError("Choose one of --html and --json.")
    if file is not None and not html:
        raise UsageError(f"{file!r} is one argument too many. Give a graph with --graph.")
    if file and _is_page(thread) and not _is_page(file):  # show --html page.html THREAD
        thread, file = file, thread
    given = options.json_object("--context", context)
    keys = options.json_object("--configurable", configurable) or {}
    space = Workspace(call, graph, db, schema, only_reads=True)
    story = Story(timeline(space.saver._store, thread_name(thread)), None)
    if graph:
        with users_code(f"Checking {graph}"):
            story = _judged(story, space, {"configurable": {**keys, "thread_id": thread}}, given)
    most = (0 if json else _LINES_SHOWN) if last is None else last
    if json:
        say_json(story.to_dict(most))
    elif html:
        _write(page(story, space.bare_graph, most), file)
    else:
        _tell(story, most)


def _judged(story: Story, space: Workspace, config: RunnableConfig, context: Any) -> Story:
    report = space.saver.check(space.graph, config, context=context)
    if not report.stale:
        return Story(story.timeline, report)
    try:
        plan = space.saver.plan(space.graph, config, context=context)
    except RepairError:  # Its history is missing, so it can only be redone from the start.
        return Story(story.timeline, report, None)
    return Story(story.timeline, report, (*plan.will_run, *plan.may_run, *plan.blocked))


def _is_page(name: str) -> bool:
    return name.lower().endswith((".html", ".htm"))


def _write(text: str, file: str | None) -> None:
    if file in (None, "-"):
        sys.stdout.write(text)
        return
    path = Path(file or "").expanduser()
    try:
        # A slip of the hand must not replace the database, or the app.
        if path.is_file() and path.stat().st_size and not _is_page(path.name):
            raise UsageError(f"{path} exists, and is no page. Choose a name that ends in .html.")
        path.write_text(text, encoding="ascii")
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from None
    note(f"Wrote {path}.")


def _tell(story: Story, most: int) -> None:
    thread, count = story.timeline.thread, len(story.timeline.entries)
    say(f"Thread {quoted(thread.thread_id)}: {story.standing}, {ago(thread.updated_at)}.\n", "bold")
    if most and count > most:
        say(f"… {count - most:,} earlier lines; --last 0 shows them.", "dim")
    table(["TIME", "STEP", "WHAT", "NODE", "", "DETAIL"], [*map(_row, story.lines(most))])
    if story.report:
        say()
        say_report(str(story.report))
    elif thread.status != "done":
        note("\nAdd --graph module:name to see what is stale.")


def _row(line: Line) -> list[Cell]:
    style = _STYLES.get(line.mark, "")
    rest = style if line.mark == "left behind" else ""
    return [
        *((text, rest) for text in line[:3]),
        *((line.node, style), (line.mark, style), (line.detail, rest)),
    ]
