"""Finding the checkpoint at which a repair begins, and reading the run from there."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from langgraph.constants import START

from .._langgraph import names, steering
from ..capture import Capture
from ..errors import RepairError
from ..storage import reading
from ..storage.backend import Transaction
from ..storage.keys import thread_key
from ..storage.reading import Stored
from ..storage.rows import Kind
from ..validation.evidence import load_capture
from ..validation.record import RunFlag, record_in
from ..validation.report import STRUCTURAL, Change, describe, printable, quoted
from ..validation.snapshots import Snapshot
from ..validation.verdict import load_check
from .changes import NodeChanges
from .history import RecordedRun, begins_run, has_flag
from .history_reader import HistoryReader
from .node_names import listing
from .pruned_start import lost_memory_error, lost_start_error, rebuild_start
from .side_effects.evidence import SideEffects
from .stale_run import SAME_INPUT, Base, StaleRun
from .target import Target


def load_stale_run(
    tx: Transaction, target: Target, new_input: Any, allow: Collection[str]
) -> StaleRun:
    """Read all that a repair or a plan needs.

    Raises:
        RepairError: The repair would begin from lost state, or undo a migration.
        UsageError: `allow` names something unknown.
    """
    loader = _Loader(tx, target, allow)
    if new_input is SAME_INPUT:
        stale = loader.from_first_change()
    else:
        stale = loader.from_start_of_run(new_input)
    _check_no_migration_is_undone(stale)
    recorded = {*stale.left_behind, *(task.name for task in stale.tasks)}
    recorded.update(owner for edit in stale.edits for owner in edit.owners(edit.keys))
    for task in stale.tasks:  # A tool that is made as the node runs is in no capture.
        if task.trace:
            recorded.update(f"{task.name}/{tool}" for tool in task.trace.tools)
    stale.side_effects.check_allowed_paths(recorded)
    return stale


class _Loader:
    """Walks a thread's branch back from its head, within one transaction."""

    def __init__(self, tx: Transaction, target: Target, allow: Collection[str]) -> None:
        self._tx = tx
        self._target = target
        self._thread_id = target.at.thread_id
        self._graph = target.current.graph
        self._check = target.check(tx)
        if unknown := self._check.unknown_conversions():
            raise RepairError(
                f"Thread {quoted(self._thread_id)} cannot be redone, because the migration "
                f"{unknown[0].name!r} has given its state a form that this release does not know. "
                "Nothing was changed. Keep that migration in migrations=, or convert the state "
                "back with saver.accept(graph, config, reason=…, migrate=…)."
            )
        self._changes = NodeChanges(self._check)
        self._side_effects = SideEffects(self._changes, allow)
        levels = target.current.captures.levels
        self._reader = HistoryReader(
            tx, target.store, self._thread_id, levels, self._changes.paths.subagents
        )
        self._earlier = self._branch_from(self._check.head.row.id)
        head = next(self._earlier)
        if not self._check.with_pending:  # The caller named an old checkpoint, as in time travel.
            head.writes = [row for row in head.writes if row.kind == Kind.EDIT]
        # The checkpoints that the repair replaces, newest first.
        self._checkpoints = [head]

    def _branch_from(self, checkpoint_id: str) -> Iterator[Stored]:
        return reading.line_of(self._tx, self._target.store, self._thread_id, "", checkpoint_id)

    def _step_back(self) -> bool:
        """Add the next older checkpoint. Returns False if none is stored."""
        earlier = next(self._earlier, None)
        if earlier is not None:
            self._checkpoints.append(earlier)
        return earlier is not None

    def _stale_run(self, history: RecordedRun, complete: bool, base: Base, given: Any) -> StaleRun:
        return StaleRun(
            changes=self._changes,
            side_effects=self._side_effects,
            history=history,
            is_complete=complete,
            base=base,
            input=given,
            codec=self._target.store.codec,
            inner_bodies=self._inner_bodies(history),
            left_behind=self._acted_after_the_named_checkpoint(),
        )

    def _inner_bodies(self, history: RecordedRun) -> dict[bytes, Capture]:
        records = (step.brief_record for step in history.all_steps() if step.run.ns)
        bodies: dict[bytes, Capture] = {}
        for key in {record.source.graph for record in records if record}:
            snapshot = load_capture(self._tx, self._target.store, self._check.checker, key)
            if isinstance(snapshot, Snapshot):
                bodies |= {
                    bytes.fromhex(body.digest[:16]): body for body in snapshot.bodies.values()
                }
        return bodies

    # With the run's own input

    def from_first_change(self) -> StaleRun:
        """The run from the last checkpoint that nothing stale has gone into."""
        self._go_back_to_first_change()
        oldest = self._checkpoints[-1]
        history = self._reader.read_run(self._checkpoints[::-1])
        is_complete = _has_every_step(history)
        if not is_complete and self._changes.report.stale:
            leaps = any(step.stored.row.origin == "leap" for step in history.all_steps())
            raise _missing_steps_error(self._thread_id, leaps)
        base = Base(
            checkpoint_id=oldest.row.id,
            subgraph_checkpoints=self._subgraph_checkpoints(oldest.row.id),
            follows_approval=self._was_approved_before(oldest),
            steps_used=self._steps_used(oldest),
        )
        stale = self._stale_run(history, is_complete, base, SAME_INPUT)
        self._check_input_is_kept(stale)
        return stale

    def _go_back_to_first_change(self) -> None:
        first_stale_step = self._first_step_to_redo()
        kinds = {change.kind for change in self._changes.report.changes}
        stops_at_answer = self._check.checker.scope == "since_answer" and "invalidated" not in kinds
        while True:
            stored = self._checkpoints[-1]
            is_early_enough = stored.step < first_stale_step and not self._lacks_untracked(stored)
            if stops_at_answer and _was_answered(stored):
                is_early_enough = True
            misfits = self._misfits(stored, kinds) if is_early_enough else []
            if is_early_enough and not misfits:
                return
            if _starts_with_input(stored):
                if misfits:
                    raise _never_fitted_error(self._thread_id, misfits)
                return
            if stored.row.origin == "leap":
                raise _missing_steps_error(self._thread_id, leaps=True)
            if not self._step_back():
                if _is_first_run(stored):
                    raise _missing_steps_error(self._thread_id, leaps=False)
                raise lost_start_error(stored, self._graph)

    def _first_step_to_redo(self) -> int:
        changes, head = self._changes, self._checkpoints[0]
        steps = [change.step for change in changes.report.changes if change.step is not None]
        first = min(steps, default=head.step + 1)
        if first > head.step:
            return first
        # Only the head is sure to hold what a node has changed in place.
        for name, step in changes.first_step.items():
            if step < first and changes.changes_its_input(name):
                first = step
        return first

    def _lacks_untracked(self, stored: Stored) -> bool:
        """Whether the tasks that ran from here were given an `UntrackedValue` that is not stored.

        The repair must then go back to the node that made it. A pause loses such a value anyway.
        """
        if stored is self._checkpoints[0] or _was_resumed(stored):
            return False
        versions = stored.skeleton[0]["channel_versions"]
        run_began = names.version_number(versions.get(START, 0))
        written = (versions[key] for key in steering.untracked_keys(self._graph) if key in versions)
        return any(names.version_number(version) >= run_began for version in written)

    def _misfits(self, stored: Stored, kinds: Collection[str]) -> list[Change]:
        """What stands in the way of going on from an earlier checkpoint."""
        target = self._target
        reading.fetch_blobs(self._tx, [stored])
        record = record_in(stored.row.record)
        checker = self._check.checker
        check = load_check(self._tx, target.store, checker, target.current, stored, record, False)
        found = list(record.findings) if record else []
        found += check.of_state()
        # A kind that the head's report lacks, such as a new reducer, has been accepted.
        return [change for change in found if change.kind in STRUCTURAL or change.kind in kinds]

    def _was_approved_before(self, base: Stored) -> bool:
        if begins_run(base):
            return False
        # The base's own record also knows of an approval that was given at the base.
        if base.row.origin == "step":
            base = next(self._earlier, base)
        return has_flag(base, RunFlag.APPROVED)

    def _steps_used(self, base: Stored) -> int:
        """How many steps the call that made the base had taken, where a node can ask for that."""
        if not steering.managed_keys(self._graph):
            return 0
        used = 0
        for stored in self._branch_from(base.row.id):
            if begins_run(stored):
                return used + 1  # Taking in the input is a step.
            if stored.row.origin == "edit" or _was_resumed(stored):
                break
            used += stored.row.origin == "step"
        return used

    def _check_input_is_kept(self, stale: StaleRun) -> None:
        """If the graph has also gained a key, the one that the input loses was likely renamed."""
        record = stale.history.steps[0].record
        if record is None or not stale.dropped_input_keys:
            return
        old = self._check.snapshot(record.source.graph)
        keys_now = self._target.current.captures.levels[""].keys
        if old is not None and keys_now.keys() - old.keys[""].keys():
            raise RepairError(
                f"The input of thread {quoted(self._thread_id)} had "
                f"{printable(listing(stale.dropped_input_keys))}, which is no key of this graph. "
                "Nothing was changed. Pass the input in its new form as input=."
            )

    # With new input

    def from_start_of_run(self, new_input: Any) -> StaleRun:
        """The whole run, or what is left of it, with the checkpoint before it as the base."""
        while not begins_run(self._checkpoints[-1]) and self._step_back():
            pass
        oldest = self._checkpoints[-1]
        history = self._reader.read_run(self._checkpoints[::-1])
        is_complete = _has_every_step(history) and _starts_with_input(oldest)
        if _is_first_run(oldest):
            base = Base(None, self._subgraph_checkpoints(None))
            return self._stale_run(history, is_complete, base, new_input)
        before = next(self._earlier, None)
        if before is not None:
            base = Base(before.row.id, self._subgraph_checkpoints(before.row.id))
            return self._stale_run(history, is_complete, base, new_input)
        if self._reader.persistent:
            raise lost_memory_error(self._thread_id)
        rebuilt = rebuild_start(oldest, self._graph, new_input)
        base = Base(rebuilt.checkpoint["id"], {}, rebuilt=rebuilt)
        return self._stale_run(history, is_complete, base, rebuilt.input)

    # With either

    def _subgraph_checkpoints(self, base_id: str | None) -> Mapping[str, str]:
        """For each subgraph with checkpointer=True, its last checkpoint from before the base."""
        if not self._reader.persistent:
            return {}
        if base_id is None:
            return dict.fromkeys(self._reader.persistent, "")
        went_on = {
            stored.row.parent
            for stored in self._branch_from(base_id)
            if stored.row.origin in ("step", "leap", "input")
        }

        def is_on_branch(stored: Stored) -> bool:
            root_id = stored.skeleton[1].get("parents", {}).get("", "")
            if root_id in went_on:
                return True
            if root_id >= base_id:
                return False
            # One that is stored is on an abandoned branch. One that is not was pruned.
            tk = thread_key(self._thread_id)
            return reading.find_row(self._tx, self._target.store, tk, "", root_id) is None

        return {
            ns: next((stored.row.id for stored in checkpoints if is_on_branch(stored)), "")
            for ns, checkpoints in self._reader.persistent.items()
        }

    def _acted_after_the_named_checkpoint(self) -> list[str]:
        if self._check.with_pending:
            return []
        at_head = replace(self._target, at=replace(self._target.at, checkpoint_id=None))
        by_the_head = SideEffects(NodeChanges(at_head.check(self._tx))).by_the_record
        return sorted(by_the_head.keys() - self._side_effects.by_the_record.keys())


def _check_no_migration_is_undone(stale: StaleRun) -> None:
    """A migration rewrote one checkpoint. Those before it hold the state in its old form."""
    migrated, base = stale.last_migration, stale.base
    if migrated is None or base.checkpoint_id is None:
        return
    is_oldest = migrated is stale.history.steps[0]
    if is_oldest and (base.rebuilt or not stale.has_new_input):
        return
    advice = "Keep its results with saver.accept"
    if stale.head.has_flag(RunFlag.FIRST_RUN):
        advice += ", or pass the run's input in its new form as input="
    raise RepairError(
        f"A repair of thread {quoted(stale.thread_id)} would begin before the migration after step "
        f"{migrated.stored.step}, and so from state in its old form. Nothing was changed. {advice}."
    )


def _starts_with_input(stored: Stored) -> bool:
    """The same, unless it also covers later steps, as under durability="exit"."""
    return stored.row.origin != "leap" and begins_run(stored)


def _is_first_run(oldest: Stored) -> bool:
    """Whether the thread had no state before the run of this checkpoint."""
    if has_flag(oldest, RunFlag.FIRST_RUN):
        return True
    return begins_run(oldest) and not oldest.row.parent


def _was_answered(stored: Stored) -> bool:
    rows = (row for row in stored.writes if row.kind <= Kind.ANSWER)
    return any(channel == names.RESUME for row in rows for channel, _ in row.slots)


def _was_resumed(stored: Stored) -> bool:
    """Whether the run paused here, so that a new call of the graph ran the tasks."""
    record = record_in(stored.row.record, with_uses=False)
    return _was_answered(stored) or (record is not None and record.breakpoints is not None)


def _has_every_step(history: RecordedRun) -> bool:
    children = (step.child for step in history.all_steps() if step.child)
    if any(child.row.origin == "leap" for child in children):
        return False
    return all(_starts_with_input(run.steps[0].stored) for run in history.all_runs() if run.ns)


def _missing_steps_error(thread_id: str, leaps: bool) -> RepairError:
    cause = 'it ran under durability="exit"' if leaps else "its history was pruned"
    return RepairError(
        f"Thread {quoted(thread_id)} does not hold the steps that would be redone, because "
        f"{cause}. Nothing was changed. Pass the run's input as input= to redo the run from its "
        "start, or keep its results with saver.accept."
    )


def _never_fitted_error(thread_id: str, misfits: list[Change]) -> RepairError:
    lines = "\n".join(describe(misfits))
    return RepairError(
        f"Thread {quoted(thread_id)} cannot be redone, because its state did not fit this graph "
        f"even when the run began:\n{lines}\nNothing was changed. "
        "Convert the state with saver.accept(graph, config, reason=…, migrate=…)."
    )
