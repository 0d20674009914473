"""`prune` and `verify`."""

from __future__ import annotations

from datetime import timedelta
from functools import partial
from typing import Annotated

import typer
from rich.filesize import decimal

from ..errors import UsageError
from ..storage import threads
from ..storage.threads import STATUSES
from ..threads.deleting import Expiry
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
        whose, what = counted(gone.threads, "thread"), counted(gone.checkpoints, "checkpoint")
        both = f"{what} of {whose}" if keep_last else f"{whose} with {what}"
        return f"{both} ({decimal(gone.bytes)})"

    gone = expire(dry=dry_run or not yes)
    if gone.threads and not dry_run and not yes:
        confirm(f"Delete {told(gone)} for good?", yes)
        gone = expire(dry=False)
    if json:
        say_json({**vars(gone), "dry_run": dry_run})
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
    total = saver._store.read(partial(threads.count, statuses=STATUSES))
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
