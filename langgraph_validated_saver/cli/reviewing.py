"""`questions`, `answer`, `answers` and `serve`: the commands of the person who approves."""

from __future__ import annotations

from contextlib import suppress
from json import dumps
from typing import Annotated

import typer

from .. import Question, UsageError
from ..validation.report import quoted
from ..views.formatting import ago, brief, indented, local_time, readable
from ..views.questions import answer_in_words, headline, in_words, tool_review
from ..views.resuming import ANSWERED_BY, ResumeCall
from ..views.story import standing
from . import options
from .loading import users_code
from .options import (
    Awaited,
    By,
    Configurable,
    Context,
    ContextFrom,
    Db,
    Graph,
    Json,
    SaverOf,
    Schema,
    Thread,
    WaitingAt,
)
from .paging import After, GraphName, Limit, Metadata, Paging
from .problems import ATTENTION, UsersCodeError
from .terminal import Cell, complain, note, say, say_json, table
from .workspace import Workspace


def questions(
    call: typer.Context,
    thread: Annotated[
        str | None,
        typer.Argument(metavar="THREAD", help="Only this thread's, in full.", show_default=False),
    ] = None,
    db: Db = None,
    schema: Schema = None,
    waiting_at: WaitingAt = None,
    graph_name: GraphName = None,
    metadata: Metadata = None,
    limit: Limit = None,
    after: After = None,
    graph: SaverOf = None,
    json: Json = False,
) -> None:
    """List the open questions and breakpoints, each with the id that answers it."""
    labels = options.json_object("--metadata", metadata)
    saver = Workspace(call, graph, db, schema, only_reads=True).saver
    if thread is not None:
        saver.thread(thread)  # A mistyped id must not look like a thread with nothing to ask.
    paging = Paging.of(limit, json)
    found = saver.questions(
        thread,
        graph=graph_name,
        waiting_at=waiting_at,
        metadata=labels,
        limit=paging.rows_to_read,
        after=after,
    )
    page = paging.first(found)
    if json:
        say_json([question.to_dict() for question in page])
    elif not page:
        say("No open question.")
    elif thread is not None:
        _say_in_full(page)
    else:
        table(["THREAD", "ID", "NODE", "ASKED", "QUESTION"], [*map(_row, page)])
    paging.note_more(found)


def _row(question: Question) -> list[Cell]:
    age = ago(question.asked_at)
    return [question.thread_id, question.id, question.node, age, headline(question)]


def _say_in_full(open_questions: list[Question]) -> None:
    for question in open_questions:
        if question.is_breakpoint:
            say(f"{question.id}  paused before {question.node}", "bold")
            continue
        say(f"{question.id}  {question.node} asks:", "bold")
        say(indented(readable(question.value)))
        if question.response_schema:
            say(indented(readable({"The answer must fit": question.response_schema})), "dim")


def answer(
    call: typer.Context,
    graph: Graph,
    thread: Thread,
    question_id: Annotated[
        str, typer.Argument(metavar="QUESTION_ID", help="As `questions` lists it.")
    ],
    value: Annotated[
        str, typer.Argument(metavar="JSON", help="The answer, or @file. At a breakpoint, true.")
    ],
    db: Db = None,
    schema: Schema = None,
    by: By = None,
    awaited: Awaited = None,
    context: Context = None,
    context_from: ContextFrom = None,
    configurable: Configurable = None,
    json: Json = False,
) -> None:
    """Answer a question by its id, and run the thread until it ends or waits again.

    If the thread is stale or the question is no longer open, nothing is applied. Put -- before
    an answer that is a negative number.
    """
    question_id = question_id.strip().lower()
    given = options.json_value("The answer", value)
    space = Workspace(call, graph, db, schema)
    app = space.app(context, context_from, configurable, by=by, awaited=awaited)
    question = app.question(thread, question_id)
    if question is not None:
        _refuse_no_at_a_breakpoint(question, given)
        _refuse_a_malformed_review(question, given)
    with users_code(f"Checking thread {quoted(thread)}"):
        resume = ResumeCall.answering(app, thread, question_id, given)

    def on_node(node: str) -> None:
        note(f"ran {node}")

    status = 0
    try:
        with users_code("The run"):
            if resume.is_async:
                space.loader.runner.run(resume.arun(on_node))
            else:  # On the main thread, where Ctrl-C reaches it.
                resume.run(on_node)
    except UsersCodeError as error:
        complain(str(error))
        status = ATTENTION
    now = app.saver.thread(thread)
    now_open = app.saver.questions(thread, limit=None)
    if json:
        say_json({**now.to_dict(), "questions": [question.to_dict() for question in now_open]})
    else:
        say(f"Thread {quoted(thread)} is now {standing(now)}.")
        _say_in_full(now_open)
    raise typer.Exit(status)


def _refuse_no_at_a_breakpoint(question: Question, given: object) -> None:
    """Any answer passes a breakpoint, also one that was meant as a refusal."""
    if question.is_breakpoint and given is not True:
        raise UsageError(
            f"That is a breakpoint before {question.node}, which takes no answer. "
            "Give true to go on. To refuse, leave the thread as it is."
        )


def _refuse_a_malformed_review(question: Question, given: object) -> None:
    """The review middleware would fail on such an answer only after it is stored."""
    review = tool_review(question.value, question.response_schema)
    if review is None or review.fits(given):
        return
    shape = "one decision"
    if review.is_batch:
        shape = '{"decisions": [...]}, with one decision for each call, in this order'
    lines = [f"That does not answer a review of tool calls. Nothing was sent. Give {shape}:"]
    for held in review.calls:
        lines.append(f"  for {held.name}, one of")
        lines += [f"    {dumps(example, ensure_ascii=False)}" for example in held.examples()]
    raise UsageError("\n".join(lines))


def answers(
    call: typer.Context,
    thread: Thread,
    db: Db = None,
    schema: Schema = None,
    graph: SaverOf = None,
    json: Json = False,
) -> None:
    """List who answered what in a thread, oldest first."""
    saver = Workspace(call, graph, db, schema, only_reads=True).saver
    saver.thread(thread)  # A mistyped id must not look like a thread with no answers.
    given = saver.answers(thread)
    if json:
        say_json([one.to_dict() for one in given])
        return
    rows: list[list[Cell]] = []
    for one in given:
        who = brief(one.metadata.get(ANSWERED_BY, ""))
        asked = "(breakpoint)" if one.is_breakpoint else brief(in_words(one.question))
        rows.append([local_time(one.at), who, one.node, brief(answer_in_words(one)), asked])
    if rows:
        table(["TIME", "BY", "NODE", "ANSWER", "QUESTION"], rows)
    else:
        say("No answers.")


def serve(
    call: typer.Context,
    graph: Annotated[
        str | None,
        typer.Argument(
            metavar="GRAPH", help="Without one the page only reads.", show_default=False
        ),
    ] = None,
    db: Db = None,
    schema: Schema = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="On 127.0.0.1; 0 for any free one.")
    ] = 0,
    launch: Annotated[bool, typer.Option("--open", help="Open it in the browser.")] = False,
    by: By = None,
    awaited: Awaited = None,
    context: Context = None,
    context_from: ContextFrom = None,
    configurable: Configurable = None,
) -> None:
    """Serve a local page to answer questions, look at threads, and repair or accept stale ones.

    It listens on 127.0.0.1, and prints an address with the token that every request needs.
    The graph runs in this process, so restart it after a deploy.
    """
    try:
        from ..web.server import Site, listen, server_for
    except ImportError as error:
        raise UsageError(
            f"The page needs {error.name}: pip install 'langgraph-validated-saver[web]'"
        ) from None
    space = Workspace(call, graph, db, schema, only_reads=graph is None)
    app = space.app(context, context_from, configurable, by=by, awaited=awaited)
    site = Site(app, graph or app.saver.location)
    with listen(port) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}{site.url('/')}"
        note("Open this address. Anyone who has it can use the page. Ctrl-C stops it.")
        say(address)
        if launch:
            typer.launch(address)
        # On the loop on which a factory opened its clients, since they are tied to it.
        with suppress(KeyboardInterrupt):
            space.loader.runner.run(server_for(site).serve([listener]))
