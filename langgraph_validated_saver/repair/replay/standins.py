"""Making a task of the repair repeat what an earlier one did, without running it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from ..._langgraph import names, steering
from ...runs.graph_run import GraphRun
from ...runs.progress import Progress
from ...runs.trace.tracer import present_files
from ...runs.value_digest import with_ids
from ...storage.packing import NewWrites, pack_writes
from ...storage.rows import Kind
from ...storage.writing import Batch
from ...validation.record import RunFlag, UseFlag
from ..history import RecordedStep, RecordedTask
from ..node_names import NodePaths
from .cloning import NewOwner, clone_edited_away, clone_inside
from .kept_work import KeptTask
from .live_task import LiveTask
from .states import renamed_ids

_APPROVED = RunFlag.APPROVED | RunFlag.PAUSED


def reuse(live: LiveTask, recorded: RecordedTask, reroute: bool) -> None:
    """Have the task write a recorded result. With `reroute`, its edges and routers run."""
    run, task, note = live.run, live.task, recorded.note
    writes = recorded.writes()
    routed = min(note.routed, len(writes))
    if reroute:
        writes = writes[: len(writes) - routed]
    else:
        run.watcher.routing.known[task.id] = routed
    _answer(live, writes, renamed_ids(live.inputs_of(recorded), live.inputs), reroute)
    run.traces.carry(task, recorded.trace)
    run.step.known_side_effects[task.id] = note.side_effects
    _note_consulted(live, note.consulted)
    if recorded.was_answered:
        _note_answer(live)
    elif recorded.passed_a_breakpoint:
        note_approval(run)
    if recorded.has_inner_tasks:
        _adopt_inner_tasks(live, recorded)


def reuse_kept(live: LiveTask, kept: KeptTask, writes: Sequence[names.Write]) -> None:
    """Have the task write what it gave in a repair that did not end."""
    assert kept.result is not None
    new_ids = renamed_ids(kept.result.inputs, live.inputs)
    _answer(live, writes, new_ids, reroute=not live.is_call)
    live.run.traces.carry(live.task, kept.trace)
    _note_consulted(live, kept.result.consulted)


def _note_consulted(live: LiveTask, nodes: Sequence[str]) -> None:
    if nodes:
        for outer, waiting in live.run.callers(live.task):
            outer.step.consulted.setdefault(waiting.id, set()).update(nodes)


def _answer(
    live: LiveTask, writes: Sequence[names.Write], new_ids: Mapping[str, str], reroute: bool
) -> None:
    loop = live.run.watcher.loop
    if new_ids:  # The result may name messages or tool calls that were made anew, under other ids.
        writes = [(channel, with_ids(value, new_ids)) for channel, value in writes]
    # A key that the graph no longer has is dropped from a node's update, as in any run.
    known = [
        (channel, value)
        for channel, value in writes
        if channel in loop.channels or not names.is_state_key(channel)
    ]
    if steering.has_no_context(live.task):
        live.run.ledger.update(lambda record: record.marked(RunFlag.CONTEXT_UNSEEN))
    steering.answer_with(loop, live.task, known, reroute)


def give_answers(live: LiveTask, recorded: RecordedTask) -> None:
    """Have a task that runs find the answers of a finished one at its questions."""
    steering.give_answers(live.task, recorded.answers())
    _note_answer(live)


def _note_answer(live: LiveTask) -> None:
    for run, waiting in live.run.callers(live.task):
        run.step.answered.add(waiting.id)
        run.ledger.update(lambda record: record.without(UseFlag.RECENT).marked(_APPROVED))
        steering.as_if_resumed(run.watcher.loop)


def note_approval(run: GraphRun) -> None:
    """Put on record that a person had let the run go on from here."""
    for outer in run.lineage():
        outer.ledger.update(lambda record: record.marked(_APPROVED))


def _adopt_inner_tasks(live: LiveTask, recorded: RecordedTask) -> None:
    """Put the calls and subgraphs of a reused task on record, and copy what they stored."""
    run, ledger = live.run, live.run.ledger
    captures = ledger.current.captures
    by_name: dict[str, list[RecordedTask]] = {}
    for inner in recorded.inner_tasks():
        if inner.result or inner.step.child is None:  # One that handed off has no result.
            by_name.setdefault(inner.name, []).append(inner)
    paths = NodePaths(captures.levels)
    for path in captures.nodes:
        for inner in by_name.get(run.keeper.shown_prefix + paths.named(path), ()):
            trace = inner.trace
            tools = None if trace is None or trace.is_partial else frozenset(trace.tools)
            has_acted = inner.note.side_effects
            ledger.finished(path, run.keeper.watcher.step, has_acted, tools=tools or None)
            if trace and trace.prompt_files:
                files = present_files(trace.prompt_files, sorted(captures.folders))
                run.session.will_use_files(files)
                ledger.read(path, [file.version for file in files])
    owner = NewOwner(live.task.ns, live.path, run.ns, _current_checkpoints(run))
    run.session.queue.commit(lambda batch: clone_inside(batch, recorded, owner, run.session.ids))
    for name in by_name:  # They are read from the store, where the copies are now the latest.
        run.session.outputs.pop(paths.unnamed(name), None)


def _current_checkpoints(run: GraphRun) -> dict[str, str]:
    return {outer.ns: outer.watcher.checkpoint_id for outer in run.lineage()}


# Tasks that had not finished


def wait(live: LiveTask, recorded: RecordedTask | None) -> None:
    """Leave the task unfinished, with the question, the answers and the trace of `recorded`."""
    loop = live.run.watcher.loop
    if recorded is None:
        steering.keep_waiting(loop, live.task)
        return
    questions, answers = recorded.questions(), recorded.answers()
    live.run.traces.carry(live.task, recorded.trace)
    if answers:
        _note_answer(live)
    if answers and not questions:
        loop.put_writes(live.task.id, [(names.RESUME, answers)])
    steering.keep_waiting(loop, live.task, questions, answers)


def withdraw_question(run: GraphRun) -> None:
    """Someone may still have the old question open, and their answer must be refused."""
    run.top.ledger.update(lambda record: record.marked(RunFlag.UNASKED))


def carry_progress(live: LiveTask, recorded: RecordedTask) -> None:
    """Give the task what the recorded one had saved with `progress()`."""
    if recorded.progress:
        label, value = recorded.progress
        saved = live.run.store.codec.loads(value.tag, value.data)
        Progress(live.run, live.task).save(saved, label.done, label.total)


# Edits


def carry_edited_away(run: GraphRun, step: RecordedStep) -> None:
    """An edit that is made again drops the same results, and a later repair must know of them."""
    if step.edited_away:
        checkpoints = _current_checkpoints(run)
        run.session.queue.commit(lambda batch: clone_edited_away(batch, step, checkpoints, run.ns))


def edit_in_place(run: GraphRun, updates: Sequence[tuple[str, list[names.Write]]]) -> None:
    """Edit a running subgraph. To stop it and edit it from outside would start its node anew."""
    steering.apply_edit(run.watcher.loop, updates)
    checkpoint_id = run.watcher.checkpoint_id
    for index, (node, writes) in enumerate(updates):
        packed = pack_writes(run.store.codec, writes)
        new = NewWrites(run.ns, checkpoint_id, str(index), "", packed, Kind.EDIT, node)
        run.session.queue.add(partial(Batch.put_writes, new=new))
