"""`show`: one thread's timeline, on the terminal or as a page."""

from __future__ import annotations

import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .. import UsageError
from ..validation.report import quoted
from ..views.formatting import ago
from ..views.story import Line, Story, read_story, standing
from .loading import users_code
from .options import Configurable, Context, ContextFrom, Db, Json, Schema, Thread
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
    context_from: ContextFrom = None,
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
    """Tell a thread's story: steps, questions, forks, edits, repairs and progress.

    With --graph, the stale results are marked, and the diffs follow.
    """
    if html and json:
        raise UsageError("Choose one of --html and --json.")
    if file is not None and not html:
        raise UsageError(f"{file!r} is one argument too many. Give a graph with --graph.")
    # `--html FILE THREAD` reads as naturally as `THREAD --html FILE`.
    if file and _is_page(thread) and not _is_page(file):
        thread, file = file, thread
    if last is None:
        last = 0 if json else _LINES_SHOWN
    space = Workspace(call, graph, db, schema, only_reads=True)
    app = space.app(context, context_from, configurable)
    with users_code(f"Reading thread {quoted(thread)}"):
        story = read_story(app, thread)
    if json:
        say_json(story.to_dict(last))
    elif html:
        from ..web.rendering import thread_file  # Only this needs to import Jinja.

        _write(thread_file(story, last), file)
    else:
        _tell(story, last)


def _is_page(name: str) -> bool:
    return name.lower().endswith((".html", ".htm"))


def _write(page: str, file: str | None) -> None:
    """Write the page to a file, or to standard output."""
    if file is None or file == "-":
        sys.stdout.write(page)
        return
    path = Path(file).expanduser()
    try:
        # A slip of the hand must not replace the database, or the app.
        if path.is_file() and path.stat().st_size and not _is_page(path.name):
            raise UsageError(f"{path} exists, and is no page. Choose a name that ends in .html.")
        # It holds prompts, code and questions, so a new file is closed to other users.
        with open(path, "w", encoding="ascii", opener=partial(os.open, mode=0o600)) as output:
            output.write(page)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from None
    note(f"Wrote {path}.")


def _tell(story: Story, last: int) -> None:
    """Print where the thread stands, its timeline, and the verdict on it."""
    thread = story.thread
    say(f"Thread {quoted(thread.thread_id)}: {standing(thread)}, {ago(thread.updated_at)}.", "bold")
    if thread.error:
        say(f"Stopped by: {thread.error}", "red")
    say()
    earlier = len(story.happenings) - last
    if last and earlier > 0:
        say(f"… {earlier:,} earlier lines; --last 0 shows them.", "dim")
    table(["TIME", "STEP", "WHAT", "NODE", "", "DETAIL"], [*map(_row, story.lines(last))])
    if story.report:
        say()
        say_report(str(story.report))
    elif thread.status != "done":
        note("\nAdd --graph module:name to see what is stale.")


def _row(line: Line) -> list[Cell]:
    """The mark colours the node's name, or the whole row if it was left behind."""
    marked = _STYLES.get(line.mark, "")
    rest = marked if line.mark == "left behind" else ""
    return [
        (line.time, rest),
        (line.step, rest),
        (line.what, rest),
        (line.node, marked),
        (line.mark, marked),
        (line.detail, rest),
    ]
