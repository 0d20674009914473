"""What keeps a thread, a node or a task from being replayed.

Each function gives the reason of an "unknown", or None if nothing stands in the way.
"""

from __future__ import annotations

from .._langgraph import names
from ..repair.history import RecordedRun, RecordedTask
from ..validation.report import UNSET, Changes
from ..validation.verdict import Check
from .stale_nodes import StaleNodes

NO_TRACE = (
    "it has no trace. A result of release 0.1, of another saver or of the node cache has none"
)


def of_thread(check: Check, changes: Changes, run: RecordedRun | None) -> str | None:
    """Why nothing of a stale thread can be replayed. `run` is None if it is not all stored."""
    if check.pending_migrations:
        return "the thread has yet to go through a migration, which its next run applies"
    if not check.stale_uses():
        return "no proof overrules a finding about the graph's structure or its scope"
    if run is None:
        return 'not all of its run is stored. It was pruned, imported or run with durability="exit"'
    for change in changes:
        if change.kind == UNSET:
            return f"{change.name} is not set until the app has started"
    missing = check.context_left_out()
    if missing:
        return f"it ran with {', '.join(missing)}. Pass --context, --context-from or --configurable"
    return None


def of_node(name: str, stale: StaleNodes, run: RecordedRun) -> str | None:
    """Why the stored tasks of a stale node are not all that it did."""
    own = [task for task in run.all_tasks() if task.name == name]
    if stale.has_changed_routers_of_an_edit(name):
        return "update_state ran its routers, and that leaves no trace"
    if any(row.node == name for step in run.all_steps() for row in step.edited_away):
        return "update_state replaced one of its results"
    if any(map(_was_cut_off, own)):
        return "one of its tasks handed off or failed, and left no result"
    if not any(map(is_built_on, own)):
        return "none of its tasks is stored"
    return None


def of_task(task: RecordedTask, stale: StaleNodes) -> str | None:
    """Why a task's code cannot be run against its record."""
    name, trace = task.name, task.trace
    # A task that only stands around a waiting subgraph has stored nothing of its own.
    only_surrounds = task.has_inner_tasks and not task.result
    if trace is None and not only_surrounds:
        return f"{name}: {NO_TRACE}"
    if trace and trace.is_partial:
        return f"{name} did more than its trace lists"
    if task.progress or task.note.consulted:
        return f"{name} used saved progress or other nodes' outputs"
    if not any((task.result, task.is_asking, handled_error(task), only_surrounds)):
        return f"{name} stopped part of the way through"
    if name in stale and any(map(_was_cut_off, task.inner_tasks())):
        return f"a subgraph of {name} was left by a handoff or an error"
    if stale.is_declared_to_act(name) and _finished_with_no_act(task):
        return f"{name} is declared to have side effects, and none was seen"
    key = stale.untracked_key_in(name)
    if key:
        return f"{name} uses the UntrackedValue {key}, which is not stored"
    return None


def of_subgraph(run: RecordedRun) -> str | None:
    """Why a subgraph's run cannot be followed step by step."""
    first, *later = (step.stored.row.origin for step in run.steps)
    if first != "input" or any(origin != "step" for origin in later):
        return f"the subgraph {run.prefix[:-1]} was edited, or stored only at its exit"
    return None


def is_built_on(task: RecordedTask) -> bool:
    """Whether a resume would build on something that the task did, and not just run it anew."""
    if task.result or task.progress or task.has_inner_tasks:
        return True
    return any((task.is_asking, task.took_an_answer, handled_error(task)))


def handled_error(task: RecordedTask) -> str | None:
    """The `repr` of what the task raised, if its node's error handler took over."""
    if task.result or not task.rows:
        return None
    slots = dict(task.rows[-1].slots)
    if names.ERROR_SOURCE not in slots:
        return None
    error = task.step.stored.blobs.value(slots[names.ERROR])
    return error if isinstance(error, str) else repr(error)


def _was_cut_off(task: RecordedTask) -> bool:
    """Whether the task around it went on without its result, as after a handoff to the parent."""
    if any((task.result, handled_error(task), task.is_call)):
        return False
    return task.outer is not None and not task.outer.is_waiting


def _finished_with_no_act(task: RecordedTask) -> bool:
    if task.result is None or task.trace is None:
        return False
    return not (task.trace.acts or task.has_inner_tasks)
