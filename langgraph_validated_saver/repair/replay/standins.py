"""Making a task of the repair repeat what its predecessor did, without running it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ..._langgraph import names, steering
from ...runs.graph_run import GraphRun
from ...runs.progress import Progress
from ...runs.value_digest import with_ids
from ...storage.packing import NewWrites, pack_writes
from ...storage.rows import Kind
from ...storage.writing import Batch
from ...validation.record import RunFlag, UseFlag
from ...validation.snapshots import shown
from ..history import RecordedStep, RecordedTask
from .cloning import Heir, clone_edited_away, clone_inside
from .live import LiveTask, renamed_ids
from .matcher import split_routing


def reuse(live: LiveTask, past: RecordedTask, reroute: bool) -> None:
    scope, task, loop = live.scope, live.task, live.scope.watcher.loop
    writes = past.writes()
    if ids := _new_ids(live, past):
        writes = [(channel, with_ids(value, ids)) for channel, value in writes]
    own, routed = split_routing(past, writes)
    # A key that the graph no longer has is dropped from a node's update, as in any run.
    kept = [
        (channel, value)
        for channel, value in (own if reroute else writes)
        if channel in loop.channels or not names.is_state_key(channel)
    ]
    steering.answer_with(loop, task, kept, reroute)
    if not reroute:
        scope.watcher.routing.known[task.id] = len(routed)
    if past.result:
        scope.known_side_effects[task.id] = past.result.note.side_effects
    if past.result and past.result.note.consulted:
        for outer, waiting in scope.callers(task):
            outer.consulted.setdefault(waiting.id, set()).update(past.result.note.consulted)
    if past.was_answered:
        _note_answer(live)
    elif past.passed_a_breakpoint:
        note_approval(scope)
    if steering.has_no_context(task):
        scope.ledger.update(lambda record: record.marked(RunFlag.CONTEXT_UNSEEN))
    if past.calls or past.subgraphs:
        _adopt_inside(live, past)


def _new_ids(live: LiveTask, past: RecordedTask) -> dict[str, str]:
    """A reused result may name messages or tool calls that were made anew, under other ids."""
    return {} if live.is_call else renamed_ids(live.inputs(past), live.inputs())


def _note_answer(live: LiveTask) -> None:
    for scope, waiting in live.scope.callers(live.task):
        scope.answered.add(waiting.id)
        scope.ledger.update(
            lambda record: record.without(UseFlag.RECENT).marked(RunFlag.APPROVED | RunFlag.PAUSED)
        )


def note_approval(scope: GraphRun) -> None:
    for outer in scope.lineage():
        outer.ledger.update(lambda record: record.marked(RunFlag.APPROVED | RunFlag.PAUSED))


def _adopt_inside(live: LiveTask, past: RecordedTask) -> None:
    scope, ledger = live.scope, live.scope.ledger
    ran = {
        inner.name: inner.result.note.side_effects if inner.result else False
        for inner in past.within()
        if inner is not past and (inner.result or inner.step.child is None)
    }
    outside = scope.keeper.shown_prefix
    for path in ledger.current.prints.nodes:
        if (side_effects := ran.get(outside + shown(path))) is not None:
            ledger.finished(path, scope.keeper.watcher.step, side_effects)
    heir = Heir(live.task.ns, live.path, scope.ns, _checkpoints(scope))
    scope.session.queue.commit(lambda batch: clone_inside(batch, past, heir, scope.session.ids))
    for name in ran:  # They are read from the store, where the copies are now the latest.
        scope.session.outputs.pop(name, None)


def _checkpoints(scope: GraphRun) -> dict[str, str]:
    return {outer.ns: outer.watcher.checkpoint_id for outer in scope.lineage()}


def carry_edited_away(scope: GraphRun, step: RecordedStep) -> None:
    if step.edited_away:
        place = _checkpoints(scope), scope.ns
        scope.session.queue.commit(lambda batch: clone_edited_away(batch, step, *place))


def wait(live: LiveTask, past: RecordedTask | None) -> None:
    """Leave the task unfinished, with the question and the answers of `past`."""
    questions = past.standing(names.INTERRUPT) if past and past.asks else []
    answers = past.standing(names.RESUME) if past else []
    loop = live.scope.watcher.loop
    if answers:
        _note_answer(live)
    if answers and not questions:
        loop.put_writes(live.task.id, [(names.RESUME, answers)])
    steering.keep_waiting(loop, live.task, questions, answers)


def withdraw_question(scope: GraphRun) -> None:
    """Someone may still have the old question open, and LangGraph would take their answer."""
    scope.top.ledger.update(lambda record: record.marked(RunFlag.UNASKED))


def carry_progress(live: LiveTask, past: RecordedTask) -> None:
    if past.progress:
        label, value = past.progress
        saved = live.scope.store.codec.loads(value.tag, value.data)
        Progress(live.scope, live.task).save(saved, label.done, label.total)


def edit_in_place(scope: GraphRun, updates: Sequence[tuple[str, list[names.Write]]]) -> None:
    """A subgraph cannot be stopped and edited from outside without starting its node anew."""
    steering.apply_edit(scope.watcher.loop, updates)
    place = scope.ns, scope.watcher.checkpoint_id
    for index, (node, writes) in enumerate(updates):
        packed = pack_writes(scope.store.codec, writes)
        new = NewWrites(*place, str(index), "", packed, Kind.EDIT, node)
        scope.session.queue.add(partial(Batch.put_writes, new=new))
