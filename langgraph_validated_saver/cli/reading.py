"""`threads` and `output`."""

from __future__ import annotations

import json as json_text
from typing import Annotated, Any

import typer

from ..storage.threads import STATUSES
from ..threads.listing import ThreadInfo
from ..views.formatting import ago, amount, plain
from . import options
from .options import Db, IdleFor, Json, SaverOf, Schema, Statuses, Thread, WaitingAt
from .terminal import Cell, note, say, say_json, table
from .workspace import Workspace

_ROWS_SHOWN = 100
STATUS_STYLES = {"paused": "yellow", "failed": "red", "abandoned": "red", "running": "cyan"}


def threads(
    call: typer.Context,
    db: Db = None,
    schema: Schema = None,
    status: Statuses = None,
    waiting_at: WaitingAt = None,
    idle_for: IdleFor = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help=f"At most so many; 0 for all. Default: {_ROWS_SHOWN}, or all as JSON.",
        ),
    ] = None,
    after: Annotated[
        str | None, typer.Option(metavar="CURSOR", help="Go on after the row with this cursor.")
    ] = None,
    graph: SaverOf = None,
    json: Json = False,
) -> None:
    """List threads, the most recently updated first."""
    wanted, idle = options.statuses(status, STATUSES), options.age("--idle-for", idle_for)
    most = (0 if json else _ROWS_SHOWN) if limit is None else limit
    saver = Workspace(call, graph, db, schema, only_reads=True).saver
    found = saver.threads(wanted, waiting_at, idle, most + 1 if most else None, after=after)
    page = found[: most or None]
    if json:
        say_json(page)
    elif page:
        table(["THREAD", "STATUS", "WAITING AT", "UPDATED", "PROGRESS"], [*map(_row, page)])
    else:
        say("No thread matches." if status or waiting_at or idle_for or after else "No threads.")
    if len(found) > len(page):
        note(f"There are more: add --limit 0, or --after {page[-1].cursor}")


def _row(thread: ThreadInfo) -> list[Cell]:
    tasks = [f"{task.node}: {amount(task.done, task.total)}" for task in thread.progress]
    return [
        thread.thread_id,
        (thread.status, STATUS_STYLES.get(thread.status, "")),
        ", ".join(thread.waiting_at),
        ago(thread.updated_at),
        ", ".join(tasks[:3]) + (", …" if tasks[3:] else ""),
    ]


def output(
    call: typer.Context,
    thread: Thread,
    node: Annotated[
        str, typer.Argument(metavar="NODE", help="In a subgraph, outer/inner.", show_default=False)
    ],
    db: Db = None,
    schema: Schema = None,
    every: Annotated[bool, typer.Option("--all", help="Every pass, newest first.")] = False,
    graph: SaverOf = None,
    json: Json = False,
) -> None:
    """Print a node's latest output."""
    saver = Workspace(call, graph, db, schema, only_reads=True).saver
    latest = saver.output(thread, node)
    if json:
        say_json(saver.outputs(thread, node) if every else latest)
    elif every:
        for one in saver.outputs(thread, node):
            say(f"step {one.step}, {one.created_at.astimezone():%Y-%m-%d %H:%M:%S}", "bold")
            say(_indented(_readable(one.value)))
    else:
        say(_readable(latest))


def _readable(value: Any) -> str:
    """A key to a line, with text as it is rather than in quotes."""

    def text(item: Any) -> str:
        if isinstance(item, str):
            return item
        short = json_text.dumps(item, ensure_ascii=False)
        return short if len(short) <= 80 else json_text.dumps(item, ensure_ascii=False, indent=2)

    data = plain(value)
    if not isinstance(data, dict) or not data:
        return text(data)
    texts = {key: text(item) for key, item in data.items()}
    return "\n".join(
        f"{key}:\n{_indented(item)}" if "\n" in item else f"{key}: {item}"
        for key, item in texts.items()
    )


def _indented(text: str) -> str:
    return "  " + text.replace("\n", "\n  ")
