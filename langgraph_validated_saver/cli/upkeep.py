"""`prune`, `verify` and `upgrade`: looking after the database."""

from __future__ import annotations

from datetime import timedelta
from typing import Annotated

import typer
from rich.filesize import decimal

from .. import Expiry, UsageError
from ..validation.report import counted
from . import options
from .options import Db, Json, SaverOf, Schema, Statuses, Yes
from .problems import ATTENTION
from .terminal import confirm, progress_bar, say, say_json
from .workspace import Workspace

_DAMAGE_SHOWN = 50


def prune(
    call: typer.Context,
    db: Db = None,
    schema: Schema = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Untouched for this long, such as 30d.")
    ] = None,
    keep_last: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Keep the threads, with their last N checkpoints."),
    ] = None,
    status: Statuses = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Yes = False,
    graph: SaverOf = None,
    json: Json = False,
) -> None:
    """Delete old threads, or only their history. Without --status, only those that are done.

    It says what would go and asks first. With --keep-last a thread stays, with each node's
    latest output.
    """
    if older_than is None and keep_last is None:
        raise UsageError("Say what is to go: --older-than 30d, --keep-last 10, or both.")
    age = options.age("--older-than", older_than) or timedelta()
    wanted = options.statuses(status, ("done",))
    saver = Workspace(call, graph, db, schema).saver

    def expire(only_count: bool) -> Expiry:
        with progress_bar("Counting" if only_count else "Pruning") as (advance, _):
            return saver.expire(
                age, status=wanted, keep_last=keep_last, dry_run=only_count, on_progress=advance
            )

    if dry_run or yes:
        gone = expire(only_count=dry_run)
    else:
        gone = expire(only_count=True)
        if gone.threads:
            confirm(f"Delete {_in_words(gone, keep_last)} for good?", yes)
            gone = expire(only_count=False)
    if json:
        say_json({**gone.to_dict(), "dry_run": dry_run})
    elif not gone.threads:
        say(f"Nothing to delete among the threads that are {' or '.join(wanted)}.")
    elif dry_run:
        say(f"Would delete {_in_words(gone, keep_last)}.")
    else:
        say(f"Deleted {_in_words(gone, keep_last)}.")


def _in_words(gone: Expiry, keep_last: int | None) -> str:
    threads = counted(gone.threads, "thread")
    checkpoints = counted(gone.checkpoints, "checkpoint")
    if keep_last:  # The threads themselves stay.
        return f"{checkpoints} of {threads} ({decimal(gone.bytes)})"
    return f"{threads} with {checkpoints} ({decimal(gone.bytes)})"


def verify(
    call: typer.Context,
    db: Db = None,
    schema: Schema = None,
    graph: SaverOf = None,
    json: Json = False,
) -> None:
    """Check every stored row against its checksum.

    It changes nothing, and exits with 1 if it finds damage.
    """
    saver = Workspace(call, graph, db, schema).saver
    total = saver.count_threads()
    with progress_bar("Verifying", total) as (advance, _):
        damage = saver.verify(on_progress=advance)
    if json:
        say_json({"threads": total, "damage": damage})
    elif damage:
        say("\n".join(map(str, damage[:_DAMAGE_SHOWN])), "red")
        if damage[_DAMAGE_SHOWN:]:
            say(f"… {len(damage) - _DAMAGE_SHOWN:,} more; --json lists them all.")
        hit = len({one.thread_id for one in damage} - {None})
        say(f"Damage in {hit:,} of {counted(total, 'thread')}. Restore a backup to get it back.")
    else:
        say(f"No damage in {counted(total, 'thread')}.", "green")
    if damage:
        raise typer.Exit(ATTENTION)


def upgrade(
    call: typer.Context,
    db: Db = None,
    schema: Schema = None,
    graph: SaverOf = None,
    create: Annotated[
        bool, typer.Option("--create", help="Make the tables if there are none.")
    ] = False,
    json: Json = False,
) -> None:
    """Bring the tables up to this release now, and not at their first use.

    Run it as the tables' owner if the workers' role may not alter them.
    """
    saver = Workspace(call, graph, db, schema).open_saver(may_be_new=create)
    changed = saver.upgrade_database()
    if json:
        say_json({"changed": changed})
    elif changed:
        say("The tables are now those of this release.")
    else:
        say("The tables were up to date.")
