"""Putting a task that has ended on its run's record, and saying what is stored with its writes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from langgraph.constants import START

from .._langgraph import names, traced
from .._langgraph.loop import Task, is_subgraph_node, sent_argument
from ..storage import json_view
from ..storage.rows import Kind, TaskNote
from ..validation.record import RunFlag
from ..validation.snapshots import shown
from .trace.tracer import Traced
from .write_context import Result

if TYPE_CHECKING:
    from .graph_run import GraphRun


def keep_trace(run: GraphRun, task: Task, did: Traced) -> None:
    """Have a task's trace stored with its writes, and put its files on record."""
    if did.trace:
        result = run.step.results[task.id]
        result.note = result.note._replace(trace=did.trace.encode())
        if did.trace.holds_data:
            run.top.ledger.update(lambda record: record.marked(RunFlag.TRACES_HOLD_DATA))
    if did.files:
        run.session.will_use_files(did.files)
        run.ledger.read(run.prefix + task.name, [file.version for file in did.files])


def record_stopped(run: GraphRun, task: Task, channels: set[str]) -> None:
    """Record a task that failed or asked."""
    name = run.shown_prefix + task.name
    run.step.results[task.id] = Result(Kind.OTHER, name, TaskNote(run.watcher.step))
    # A node that failed after it was answered still has that answer on record.
    if channels - {names.ERROR, names.ERROR_SOURCE}:
        run.hold(task)
    if names.ERROR_SOURCE in channels:  # Its error handler's result stands for its own.
        count_as_finished(run, task)
    if names.INTERRUPT in channels:
        if task.id in run.watcher.routing.under_way:
            run.ledger.hold_routers(run.prefix + task.name, run.keeper.watcher.step)
        run.top.ledger.update(lambda record: record.marked(RunFlag.PAUSED))


def record_finished(run: GraphRun, task: Task, write_count: int, cached: bool) -> None:
    """Record a task that has a result."""
    ledger, path, name = run.ledger, run.prefix + task.name, run.shown_prefix + task.name
    side_effects = count_as_finished(run, task)
    if cached:  # Which of its subgraph's nodes made the cached result is not known.
        for inner in ledger.current.captures.nodes:
            if shown(inner).startswith(shown(path + "/")):
                ledger.finished(inner, run.keeper.watcher.step, False)
    elif run.node_cache:
        run.node_cache.will_store(task)
    run.queue(run.traces.superseded_replies(task))
    if task.caller_id or run.parent:
        run.hold(task, including_itself=False)
    result = Result(Kind.OUTPUT, name, _note_of(run, task, write_count, side_effects), path=path)
    if task.name == START:
        result.kind = Kind.OTHER
    elif not run.watcher.saves_each_step:
        run.session.outputs[name] = None
    if run.top.ledger.record.marks & RunFlag.HAS_PROGRESS:
        result.progress_ns = task.ns
    if json_view.is_queryable(run.store, name) and sent_argument(task) is not None:
        result.input_json = json_view.to_column(sent_argument(task))
    run.step.results[task.id] = result


def _note_of(run: GraphRun, task: Task, write_count: int, side_effects: bool) -> TaskNote:
    """Return what is stored beside a finished task's writes, for a later repair to go by."""
    node = run.ledger.current.captures.nodes.get(run.prefix + task.name)
    return TaskNote(
        step=run.watcher.step,
        fingerprint=bytes.fromhex(node.body.digest[:16]) if node else b"",
        routed=0 if task.caller_id else run.watcher.routing.count(task.live, write_count),
        side_effects=side_effects,
        arguments=run.step.arguments.get(task.id),
        consulted=tuple(sorted(run.step.consulted.get(task.id, ()))),
    )


def count_as_finished(run: GraphRun, task: Task) -> bool:
    """Put the task's node on record. Returns whether it is taken to have had side effects."""
    ledger, path = run.ledger, run.prefix + task.name
    side_effects = run.step.known_side_effects.get(task.id, _has_acted(run, task))
    # Without its steps, a subgraph that is built inside a node leaves no other trace.
    keeper = run.keeper
    if side_effects and not run.watcher.saves_each_step and keeper.parent and keeper.caller:
        keeper.parent.step.known_side_effects[keeper.caller.id] = True
    tools = run.traces.tools_so_far(task)
    ledger.finished(path, keeper.watcher.step, side_effects, task.id, tools)
    if side_effects:
        run.traces.acted()
    return side_effects


def _has_acted(run: GraphRun, task: Task) -> bool:
    """Go by what is declared, then by the trace, then by the task's place after an approval."""
    path, seen = run.prefix + task.name, run.traces.has_side_effects(task)
    is_told_by_trace = seen or (seen is not None and traced.is_tool_node(task))
    if is_told_by_trace and run.ledger.current.declared(path, "side_effects") is None:
        return bool(seen)
    # The node that took the answer asks again before it could repeat anything.
    may_act = task.id not in run.step.answered and task.name != START and not is_subgraph_node(task)
    return run.ledger.has_side_effects(path, may_act and run.follows_approval)
