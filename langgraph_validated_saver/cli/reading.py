"""`threads`, `state` and `output`: what the database holds."""

from __future__ import annotations

from typing import Annotated

import typer

from .. import ThreadInfo
from ..storage.threads import STATUSES
from ..validation.report import quoted
from ..views.formatting import ago, amount, as_text, brief, indented, local_time, readable
from ..views.state import Message, messages_in, read_state
from . import options
from .loading import users_code
from .options import Db, IdleFor, Json, SaverOf, Schema, Statuses, Thread, WaitingAt
from .paging import After, GraphName, Limit, Metadata, Paging
from .terminal import Cell, note, say, say_json, table
from .workspace import Workspace

_STATUS_STYLES = {"paused": "yellow", "failed": "red", "abandoned": "red", "running": "cyan"}
_TASKS_SHOWN = 3


def threads(
    call: typer.Context,
    db: Db = None,
    schema: Schema = None,
    status: Statuses = None,
    waiting_at: WaitingAt = None,
    idle_for: IdleFor = None,
    graph_name: GraphName = None,
    metadata: Metadata = None,
    limit: Limit = None,
    after: After = None,
    graph: SaverOf = None,
    json: Json = False,
) -> None:
    """List threads, the most recently updated first."""
    wanted = options.statuses(status, STATUSES)
    idle = options.age("--idle-for", idle_for)
    labels = options.json_object("--metadata", metadata)
    paging = Paging.of(limit, json)
    saver = Workspace(call, graph, db, schema, only_reads=True).saver
    found = saver.threads(
        wanted,
        waiting_at,
        idle,
        paging.rows_to_read,
        after=after,
        graph=graph_name,
        metadata=labels,
    )
    page = paging.first(found)
    if json:
        say_json([thread.to_dict() for thread in page])
    elif page:
        header = ["THREAD", "STATUS", "WAITING AT", "UPDATED", "PROGRESS", ""]
        if any(thread.error for thread in page):
            header[-1] = "ERROR"
        table(header, [*map(_row, page)])
    elif any((status, waiting_at, idle_for, graph_name, metadata, after)):
        say("No thread matches.")
    else:
        say("No threads.")
    paging.note_more(found)


def _row(thread: ThreadInfo) -> list[Cell]:
    tasks = [f"{task.node}: {amount(task.done, task.total)}" for task in thread.progress]
    if len(tasks) > _TASKS_SHOWN:
        tasks[_TASKS_SHOWN:] = ["…"]
    return [
        thread.thread_id,
        (thread.status, _STATUS_STYLES.get(thread.status, "")),
        ", ".join(thread.waiting_at),
        ago(thread.updated_at),
        ", ".join(tasks),
        brief(thread.error or "", 160),
    ]


def state(
    call: typer.Context,
    thread: Thread,
    db: Db = None,
    schema: Schema = None,
    graph: Annotated[
        str | None,
        typer.Option(
            "--graph", metavar="GRAPH", help="Read it with this graph's reducers and key."
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Print a thread's state, whole.

    Without --graph none of your code is imported, and stored objects show as plain data.
    """
    app = Workspace(call, graph, db, schema, only_reads=True).app()
    with users_code(f"Reading thread {quoted(thread)}"):
        found = read_state(app.saver, app.for_thread(thread).graph, thread)
    if json:
        say_json(found.values)
    else:
        say(readable({key: _as_transcript(data) for key, data in found.values.items()}))
    if found.unread:
        note(f"Only the thread's graph can rebuild {', '.join(found.unread)}: add --graph.")


def _as_transcript(data: object) -> object:
    """A list of messages as text with one to a line. Anything else stays as it is."""
    messages = messages_in(data)
    if messages is None:
        return data
    return "\n".join(map(_spoken, messages))


def _spoken(message: Message) -> str:
    speaker = message.role
    if message.name:
        speaker += f" ({message.name})"
    lines = [message.text] if message.text else []
    lines += [f"calls {call['name']} with {as_text(call['args'])}" for call in message.calls]
    return f"{speaker}: " + "\n".join(lines).replace("\n", "\n  ")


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
    latest = saver.output(thread, node)  # Also with --all, for its error if there is none.
    if json and every:
        say_json([one.to_dict() for one in saver.outputs(thread, node)])
    elif json:
        say_json(latest)
    elif every:
        for one in saver.outputs(thread, node):
            say(f"step {one.step}, {local_time(one.created_at)}", "bold")
            say(indented(readable(one.value)))
    else:
        say(readable(latest))
