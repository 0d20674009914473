"""`import` and `export`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import Annotated, Any

import typer
from langgraph.pregel import Pregel

from .. import Transfer, UsageError
from ..threads.transfer import BUSY, IncompleteTransfer
from ..validation.report import quoted
from .databases import Database
from .loading import find
from .options import Db, Json, SaverOf, Schema, Threads
from .problems import ATTENTION
from .selecting import require_threads
from .terminal import progress_bar, say, say_json
from .workspace import Workspace

# As in `app:saver` or `src/app.py:saver`, and not in a `file:` URI or after a drive's letter.
_OBJECT = re.compile(r"(?!file:)(\w[\w.-]+|.+\.py):[A-Za-z_][\w.]*")
_PLACES = "A SQLite file, a postgresql:// URL, or module:name of any checkpointer."
_SKIPS_SHOWN = 20


class Tables(StrEnum):
    """Whose tables to use in the other database."""

    stock = "stock"
    validated = "validated"


Format = Annotated[
    Tables | None,
    typer.Option(
        "--format", help="Whose tables to use there. Default: those that it has, or stock."
    ),
]


def import_(
    call: typer.Context,
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=_PLACES, show_default=False)],
    threads: Threads = None,
    db: Db = None,
    schema: Schema = None,
    tables: Format = None,
    graph: SaverOf = None,
    json: Json = False,
) -> None:
    """Copy threads into the database, which may be new. The source is not changed.

    With --graph, each thread is guarded against changes from that graph on. It is safe to run
    again: what is already there is not copied twice.
    """
    space = Workspace(call, graph, db, schema)
    saver = space.open_saver(may_be_new=True)
    other = _other_saver(space, source, tables, writes=False)
    _copy(partial(saver.import_from, other, threads or None, graph=space.bare_graph), json)


def export(
    call: typer.Context,
    target: Annotated[str, typer.Argument(metavar="TARGET", help=_PLACES, show_default=False)],
    threads: Threads = None,
    db: Db = None,
    schema: Schema = None,
    tables: Format = None,
    graph: SaverOf = None,
    json: Json = False,
) -> None:
    """Copy threads to a stock saver's database, or to another of ours. It may be new."""
    space = Workspace(call, graph, db, schema)
    require_threads(space.saver, threads or ())  # Before the target is created.
    other = _other_saver(space, target, tables, writes=True)
    _copy(partial(space.saver.export_to, other, threads or None), json)


def _other_saver(space: Workspace, place: str, tables: Tables | None, writes: bool) -> Any:
    """The checkpointer at the other end: an object of the user's, or a saver on a database."""
    if _OBJECT.fullmatch(place) and not os.path.exists(place):
        made = space.loader.made(place, find(place)[1])
        return made.checkpointer if isinstance(made, Pregel) else made
    database = Database(place)
    holds = database.contents(may_be_new=writes)
    # Both kinds of table can live in one database, and threads can move between them there.
    is_own_database = database.location == (space.database or space.own_saver).location
    if tables is None:
        tables = _tables_in(database, holds.ours and not is_own_database, holds.stock)
    if tables == Tables.validated:
        if not writes:
            database.require_ours()
        return space.stack.enter_context(database.saver_like(space.own_saver))
    if not writes and not holds.stock:
        raise UsageError(f"{database.name} has no tables of a stock saver. Check the source.")
    return space.stack.enter_context(database.stock_saver(space.own_saver.serde, writes))


def _tables_in(database: Database, has_ours: bool, has_stock: bool) -> Tables:
    """The tables that are meant when `--format` is left out."""
    if not has_ours:
        return Tables.stock
    if has_stock:
        raise UsageError(
            f"{database.name} has the tables of a stock saver and of a ValidatedSaver. "
            "Choose with --format stock or --format validated."
        )
    return Tables.validated


def _copy(copy: Callable[..., Transfer], json: bool) -> None:
    """Run an import or an export with a progress bar, and print what it did."""
    try:
        with progress_bar("Copying") as (advance, set_total):
            done = copy(on_progress=advance, on_total=set_total)
    except IncompleteTransfer as error:
        if json:
            say_json({**error.done.to_dict(), "failed": error.failed})
        raise
    if json:
        say_json(done.to_dict())
    else:
        for name, why in list(done.skipped.items())[:_SKIPS_SHOWN]:
            say(f"Skipped {quoted(name)}: {why}.", "yellow")
        if len(done.skipped) > _SKIPS_SHOWN:
            say(f"… {len(done.skipped) - _SKIPS_SHOWN:,} more; --json lists them all.")
        say(f"Threads: {done}.")
    # A thread that was running is missing from the copy until the command is run again.
    if BUSY in done.skipped.values():
        raise typer.Exit(ATTENTION)
