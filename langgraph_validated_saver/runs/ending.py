"""The end of a run: the thread's new status, the last commit, and giving up the lease."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING

from .. import telemetry
from .._langgraph.loop import Ending, Watcher
from ..storage.writing import Batch, Change
from . import results
from .approvals import not_asked_again
from .session import Session

if TYPE_CHECKING:
    from .graph_run import GraphRun


def end_run(run: GraphRun, ending: Ending | None) -> Future[None] | None:
    """Close a graph's run, and return the future of the last commit if this run makes one."""
    watcher, session = run.watcher, run.session
    if watcher.was_left or (ending == "failed" and not watcher.handed_over):
        run.name.was_cut_short = True
        session.was_cut_short |= run.owns_session
    run.name.run = None
    if not run.parent:
        run.queue(run.approvals.run_ended(was_refused=session.refusal is not None))
        if watcher.has_asked:
            run.queue(run.approvals.all_were_shown())
    outcome = _outcome(run, ending) if ending else None
    if not run.owns_session:
        # A graph that has outlived its run cannot leave its writes to that run's last commit.
        return run.store.writing.submit(session.queue.finish) if session.is_over else None
    was_left = watcher.was_left or ending is None
    return end_session(session, watcher, partial(_make_last_commit, run, outcome), was_left)


def _make_last_commit(run: GraphRun, outcome: Change | None) -> None:
    """End the session, and only then raise for a withdrawn answer: its new question is stored."""
    run.session.end(outcome)
    if run.approvals.unapplied:
        thread_id = run.session.thread_id
        nodes = [one.node for one in run.approvals.unapplied]
        telemetry.emit("refusal", "stale_answer", thread_id=thread_id, nodes=nodes)
        raise not_asked_again(run.store, thread_id, run.approvals.unapplied)


def _outcome(run: GraphRun, ending: Ending) -> Change | None:
    """Tell the graph around this one how it ended, or return the thread's new status."""
    watcher, session = run.watcher, run.session
    breakpoints = watcher.stopped_at()
    if breakpoints:
        run.pause_at(breakpoints)
    if watcher.handed_over:  # The task's result is stored as that of the node around it.
        for task in watcher.unfinished():
            results.count_as_finished(run, task)
            run.traces.handed_over(task)
    if ending == "done" and run.parent:
        return None
    waiting = _waiting_nodes(run)
    outlines = {f"{run.prefix} {part}" for part in (*watcher.outline(), *waiting)}
    outlines |= run.step.inner_outlines
    if run.parent and run.caller:
        node_task_id = run.caller.caller_id or run.caller.id
        run.parent.step.inner_waiting.setdefault(node_task_id, set()).update(waiting)
        run.parent.step.inner_outlines |= outlines
    if not run.is_root or session.refusal or not session.queue.has_written:
        return None
    summary = run.ledger.record.summary(outlines)
    checkpoint_id = watcher.checkpoint_id
    if ending == "failed" and run.approvals.still_waits() and not run.has_checkpointed:
        ending = "paused"

    def outcome(batch: Batch) -> None:
        thread = batch.thread
        if thread.owner is None:  # Under on_busy="allow", another run may still be going.
            thread.status = ending
            thread.waiting = tuple(sorted(waiting))
            thread.summary = summary if thread.head == checkpoint_id else None

    return run.with_records(outcome)


def _waiting_nodes(run: GraphRun) -> set[str]:
    """Return the paths of the unfinished nodes, as deep in their subgraphs as is known."""
    waiting: set[str] = set()
    for task in run.watcher.unfinished():
        if not task.caller_id:
            waiting |= run.step.inner_waiting.get(task.id) or {run.shown_prefix + task.name}
    return waiting


def end_session(
    session: Session, watcher: Watcher, end: Callable[[], None], was_left: bool
) -> Future[None]:
    """Call `end`, which makes the last commit, here unless this may be an event loop's thread."""
    session.begin_ending(was_left)
    if watcher.is_async or watcher.was_left:
        return session.store.writing.submit(end)
    stored: Future[None] = Future()
    try:
        end()
    except Exception as error:
        stored.set_exception(error)
    else:
        stored.set_result(None)
    return stored
