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
    """Delete old threads, or only their history. Without --status, only those that are done."""
    if older_than is None and keep_last is None:
        raise UsageError("Say what is to go: --older-than 30d, --keep-last 10, or both.")
    age = options.age("--older-than", older_than) or timedelta()
    wanted = options.statuses(status, ("done",))
    saver = Workspace(call, graph, db, schema).saver

    def expire(dry: bool) -> Expiry:
        with progress_bar("Counting" if dry else "Pruning") as (advance, _):
            return saver.expire(
                age, status=wanted, keep_last=keep_last, dry_run=dry, on_progress=advance
            )

    def told(gone: Expiry) -> str:
        threads = counted(gone.threads, "thread")
        checkpoints = counted(gone.checkpoints, "checkpoint")
        if keep_last:
            return f"{checkpoints} of {threads} ({decimal(gone.bytes)})"
        return f"{threads} with {checkpoints} ({decimal(gone.bytes)})"

    asks_first = not (dry_run or yes)
    gone = expire(dry=dry_run or asks_first)
    if asks_first and gone.threads:
        confirm(f"Delete {told(gone)} for good?", yes)
        gone = expire(dry=False)
    if json:
        say_json({**gone.to_dict(), "dry_run": dry_run})
    elif gone.threads:
        say(f"{'Would delete' if dry_run else 'Deleted'} {told(gone)}.")
    else:
        say(f"Nothing to delete among the threads that are {' or '.join(wanted)}.")


def verify(
    call: typer.Context,
    db: Db = None,
    schema: Schema = None,
    graph: SaverOf = None,
    json: Json = False,
) -> None:
    """Check every stored row against its checksum."""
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
    """Bring the tables up to this release now, and not at their first use."""
    saver = Workspace(call, graph, db, schema).open_saver(may_be_new=create)
    changed = saver.upgrade_database()
    if json:
        say_json({"changed": changed})
    elif changed:
        say("The tables are now those of this release.")
    else:
        say("The tables were up to date.")
