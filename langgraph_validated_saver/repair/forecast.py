"""Working out a plan from the record alone. No node and no router runs.

The forecast walks the recorded run, and carries along what may differ by each step. A node that
must run again may change the keys that it wrote, and so may make those that read them run too.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from langgraph.constants import START

from .._langgraph.flow import Flow
from ..runs.outputs import EVERY_NODE
from ..runs.value_digest import value_digest
from .edits import Edit
from .history import RecordedRun, RecordedStep, RecordedTask
from .node_names import is_entry, listing
from .plan import Action, Plan, PlanStep, tally
from .side_effects.captured_code import has_tools
from .side_effects.evidence import SideEffect, acted_on_its_answer
from .stale_run import StaleRun

# Stands for every key, where it is not known what a node writes.
_ANY_KEY = "the state"
UNCHANGED = "it and its inputs are unchanged"
_IF_CALLED_ALIKE = "it is reused if the model calls it alike; if not, the repair stops"


@dataclass
class _Differences:
    """What may differ from the record, at some point of one graph's run.

    Attributes:
        keys: The keys of the state that may differ.
        certain_keys: Those among them that new input has certainly changed.
        sends: Whether the `Send`s may differ.
    """

    keys: set[str] = field(default_factory=set)
    certain_keys: set[str] = field(default_factory=set)
    sends: bool = False

    def among(self, reads: frozenset[str] | None) -> list[str]:
        """Those of the keys `reads` that may differ. None stands for the whole state."""
        if reads is None:
            return sorted(self.keys)
        if _ANY_KEY in self.keys:
            return sorted(reads)
        return sorted(self.keys & reads)


class _Cause(NamedTuple):
    """Why a task runs, or may run."""

    reason: str
    is_certain: bool


def steps_before_the_base(stale: StaleRun) -> Iterator[PlanStep]:
    """The nodes that finished before the point at which the repair begins."""
    if stale.has_new_input:
        return
    reason = "it ran before the first change" if stale.has_work else "nothing changed"
    base_step, first_step = stale.history.steps[0].stored.step, stale.changes.first_step
    for name in sorted(first_step, key=first_step.__getitem__):
        if first_step[name] <= base_step:
            yield PlanStep(name, "reuse", reason)


class Forecast:
    """The plan for one stale run.

    Attributes:
        surely_blocked: The side effects that the repair is sure to repeat or to orphan,
            each with the reason. The repair is then refused before anything runs.
    """

    def __init__(self, stale: StaleRun) -> None:
        self.surely_blocked: dict[SideEffect, str] = {}
        self._stale = stale
        self._changes = stale.changes
        self._side_effects = stale.side_effects
        self._questions = stale.side_effects.questions
        self._steps = list(steps_before_the_base(stale))
        self._notes: list[str] = []
        self._redone: set[str] = set()
        # The nodes that the plan has a word on, or will have.
        self._covered = {task.name for task in stale.tasks}
        if stale.is_complete:
            self._walk_run(stale.history, self._differences_at_the_base())
        elif stale.has_new_input:
            self._run_everything()
        if stale.has_work:
            for name in stale.left_behind:
                self._drop(name, "it ran after that checkpoint", [SideEffect(name, "has acted")])

    def plan(self) -> Plan:
        notes = tuple(dict.fromkeys(self._notes))
        return Plan(self._stale.thread_id, tally(self._steps), self._changes.report, notes)

    def _run_everything(self) -> None:
        """Without the run's steps, no result can be matched with its inputs."""
        for name in self._changes.first_step:
            effects = list(self._side_effects.by_the_record.get(name, ()))
            is_asker = name in self._stale.unrecorded_askers
            if is_asker and not self._questions.is_sure_to_ask(name, None):
                effects.append(acted_on_its_answer(name))
            self._run(name, _Cause("its earlier result is not stored", True), effects)
            for effect in self._side_effects.guarded(effects):
                self.surely_blocked.setdefault(effect, "its earlier result is not stored")

    def _differences_at_the_base(self) -> _Differences:
        stale = self._stale
        reduced = self._changes.keys_with_new_reducers()
        if not stale.has_new_input:
            return _Differences(reduced)
        stored = stale.history.steps[0].stored
        old_input = None
        if START in stored.row.slots:
            old_input = stored.blobs.value(stored.row.slots[START])
        old, new = _by_key(old_input), _by_key(stale.input)
        differing = set()
        for key in old.keys() | new.keys():
            before = value_digest(stale.codec, old.get(key))
            if not before.equals(value_digest(stale.codec, new.get(key))):
                differing.add(key)
        return _Differences(differing | reduced, differing)

    # The recorded tasks

    def _walk_run(self, run: RecordedRun, differences: _Differences) -> None:
        graph = self._changes.graph_at(run.prefix)
        flow = None if graph is None else Flow(graph)
        edits = {step: edit for step in run.steps for edit in self._stale.edits_at(step)}
        for edit in edits.values():
            self._covered.update(run.prefix + update.node for update in edit.updates)
        for step in run.steps:
            if differences.keys:
                self._note_pauses(step, edits.get(step), differences)
            caused = _Differences()
            # An approver also saw the results of the parallel tasks, so those come first.
            for task in sorted(step.tasks, key=lambda task: task.was_approved):
                in_view = differences
                if task.was_approved:
                    keys = differences.keys | caused.keys
                    in_view = _Differences(keys, differences.certain_keys, differences.sends)
                self._walk_task(task, in_view, caused, flow)
            differences = _Differences(
                keys=differences.keys | caused.keys,
                certain_keys=differences.certain_keys - caused.keys,
                sends=caused.sends,
            )

    def _note_pauses(self, step: RecordedStep, edit: Edit | None, differ: _Differences) -> None:
        if edit is not None and edit.is_a_decision:
            self._notes.append(f"{edit} is kept only if the state under it is the same.")
        elif edit is not None and differ.among(edit.key_set):
            self._notes.append(f"{edit} is kept only if the values that it replaced are the same.")
        if step.has_breakpoint and step.went_on:
            self._notes.append(
                f"The thread stops again before {listing(step.nodes)}, "
                "unless the state there is the same."
            )

    def _walk_task(
        self, task: RecordedTask, differ: _Differences, caused: _Differences, flow: Flow | None
    ) -> None:
        """Plan for one task, given what may `differ` before it. What it may change is `caused`."""
        node = self._changes.nodes.get(task.name)
        if node is None and task.name in self._changes.changed:
            self._drop_removed(task)
            caused.keys |= task.keys_written()
            return
        cause = self._cause(task, differ)
        if task.result is None and not task.has_inner_tasks and not self._asks_again(task, cause):
            self._leave_unfinished(task)
            return
        if cause is not None:
            self._redo(task, cause)
            caused.keys |= task.keys_written()
            if task.is_call:  # Its caller may do anything with what it returns.
                caused.keys.add(_ANY_KEY)
            self._walk_inside(task, differ)
        elif task.result is None:
            self._add(task.name, "wait", "the thread stops here")
            self._walk_inside(task, differ)
        else:
            for one in task.with_inner_tasks():
                if one.result:
                    self._add(one.name, "reuse", UNCHANGED)
        route_reads = None if node is None else node.route_reads
        if cause or task.name in self._changes.rerouted or differ.among(route_reads):
            caused.sends = True
            if flow and node and task.result:
                self._walk_new_branches(task, flow, caused)

    def _walk_inside(self, task: RecordedTask, differ: _Differences) -> None:
        inside = _Differences(set(differ.keys))
        if self._stale.why_outdated(task):  # New code may hand its calls and subgraphs anything.
            inside.keys.add(_ANY_KEY)
        for call in task.calls:
            self._walk_task(call, inside, inside, None)
        for run in task.subgraphs:
            self._walk_run(run, _Differences(set(inside.keys)))

    def _cause(self, task: RecordedTask, differ: _Differences) -> _Cause | None:
        reason = self._stale.why_unusable(task)
        if reason:
            return _Cause(reason, is_certain=True)
        if is_entry(task.name):
            return None
        if task.is_sent and differ.sends:
            return _Cause("what is sent to it may change", is_certain=False)
        keys = differ.among(self._keys_that_matter(task))
        if len(keys) > 1 and _ANY_KEY in keys:
            keys.remove(_ANY_KEY)
        certain = sorted(differ.certain_keys.intersection(keys))
        if certain:
            return _Cause(f"it reads {listing(certain)}, which the new input changes", True)
        if keys:
            asks = ", and would ask again" if task.was_approved else ""
            return _Cause(f"it reads {listing(keys)}, which may change{asks}", is_certain=False)
        consulted = self._redone
        if EVERY_NODE not in task.note.consulted:
            consulted = consulted.intersection(task.note.consulted)
        if consulted:
            outputs = listing(sorted(consulted))
            return _Cause(f"it reads the output of {outputs}, which may change", is_certain=False)
        return None

    def _keys_that_matter(self, task: RecordedTask) -> frozenset[str] | None:
        """The keys of the state on which the task's result depends. None is the whole state."""
        node = self._changes.nodes.get(task.name)
        if task.was_approved or task.is_call:
            return None
        # Only tools can read the state beside what was sent.
        if task.is_sent and not (node and has_tools(node)):
            return frozenset()
        return None if node is None else node.reads

    def _asks_again(self, task: RecordedTask, cause: _Cause | None) -> bool:
        if cause is None or not task.is_asking:
            return False
        return not self._questions.may_act_unasked(task.name, task.is_call)

    def _leave_unfinished(self, task: RecordedTask) -> None:
        if task.is_waiting:
            self._add(task.name, "wait", "the thread stops here")
        else:  # It handed off to another graph, or its error handler took over.
            cause = _Cause("it has no result of its own on record", is_certain=True)
            self._run(task.name, cause, self._side_effects.of(task))

    def _redo(self, task: RecordedTask, cause: _Cause) -> None:
        effects = list(self._side_effects.of(task))
        if self._questions.would_repeat_unasked(task):
            effects.append(acted_on_its_answer(task.name))
        guarded = self._side_effects.guarded(effects)
        unserved = [effect for effect in guarded if not self._may_be_served(task, effect)]
        self._run(task.name, cause, unserved)
        for path in sorted({one.path for one in guarded} - {one.path for one in unserved}):
            self._add(path, "may reuse", _IF_CALLED_ALIKE)
        self._redone.add(task.name)
        # A task that runs only for its inputs, or for something inside it, may yet be reused.
        own_change = self._changes.why_changed(task)
        if own_change:
            for effect in unserved:
                self.surely_blocked.setdefault(effect, own_change)

    def _may_be_served(self, task: RecordedTask, effect: SideEffect) -> bool:
        """Whether it lies in an unchanged tool, whose call the trace may answer."""
        if not effect.is_in_a_tool or self._changes.is_invalidated(task):
            return False
        tool = effect.path.removeprefix(f"{task.name}/")
        return not self._changes.has_tool_changed(task.name, tool)

    def _drop_removed(self, task: RecordedTask) -> None:
        for one in task.with_inner_tasks():
            effects = list(self._side_effects.of(one))
            if self._questions.acted_on_answer(one):
                effects.append(acted_on_its_answer(one.name))
            self._drop(one.name, "it is gone from the graph", effects)

    # The nodes without a record

    def _walk_new_branches(self, task: RecordedTask, flow: Flow, caused: _Differences) -> None:
        """Add the nodes without a record to which the task leads now, or may lead."""
        run = task.step.run
        to_visit = [(task.node, True)]
        while to_visit:
            node, is_certain = to_visit.pop()
            edges = flow.edges.get(node, set())
            for target in sorted(edges | flow.choices.get(node, set())):
                name = run.prefix + target
                if name in self._covered:
                    continue
                reached = self._is_reached(run, target, flow)
                if reached == "no":
                    continue
                surely = all((is_certain, target in edges, reached == "yes"))
                origin = "the start" if node == START else node
                self._run(name, _Cause(f"it has no result, and follows {origin}", surely), [])
                self._covered.add(name)
                caused.keys.add(_ANY_KEY)
                to_visit.append((target, surely))

    def _is_reached(self, run: RecordedRun, node: str, flow: Flow) -> Literal["yes", "maybe", "no"]:
        """Whether a repair, which goes no further than the thread had got, gets to the node."""
        waiting = run.steps[-1].nodes
        if not waiting:
            return "yes"
        is_new = run.prefix + node in self._changes.added
        leads_back = any(run.prefix + later in self._covered for later in flow.after(node))
        if not leads_back:
            return "maybe" if is_new else "no"
        was_still_to_come = any(node in flow.after(other) for other in waiting)
        return "maybe" if was_still_to_come and not is_new else "yes"

    # The plan's steps

    def _add(self, name: str, action: Action, reason: str) -> None:
        self._steps.append(PlanStep(name, action, reason))

    def _run(self, name: str, cause: _Cause, effects: Sequence[SideEffect]) -> None:
        blocked = dict.fromkeys(effect.path for effect in self._side_effects.guarded(effects))
        if name not in blocked:
            self._add(name, "run" if cause.is_certain else "may run", cause.reason)
        for path in blocked:
            reason = cause.reason if path == name else f"runs again if {name} does"
            self._add(path, "blocked", f"it has side effects, and {reason}")

    def _drop(self, name: str, reason: str, effects: Sequence[SideEffect]) -> None:
        guarded = self._side_effects.guarded(effects)
        if not guarded:
            self._add(name, "drop", reason)
        for path in dict.fromkeys(effect.path for effect in guarded):
            self._add(path, "blocked", f"it had side effects, and {reason}")
        self.surely_blocked.update(dict.fromkeys(guarded, reason))


def _by_key(value: Any) -> Mapping[str, Any]:
    """An input as a mapping. That of an entrypoint can be any value."""
    if isinstance(value, Mapping):
        return value
    return {_ANY_KEY: value}
