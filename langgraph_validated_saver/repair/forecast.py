"""Working out a plan from the record alone. No node and no router runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from langgraph.constants import START

from .._langgraph import names
from .._langgraph.flow import Flow
from ..runs.outputs import EVERY_NODE
from ..runs.value_digest import value_digest
from .changes import has_tools, is_entry, listing
from .edits import edits_in
from .history import RecordedRun, RecordedTask
from .plan import Entry, Plan, tally
from .stale_run import SAME_INPUT, StaleRun

_ANY_KEY = "the state"
_NO_RESULT = "it has no result of its own on record"


@dataclass
class Doubt:
    """What may differ from the record, at some point of one graph's run."""

    keys: set[str] = field(default_factory=set)
    # Those among them that new input has certainly changed.
    sure: set[str] = field(default_factory=set)
    sends: bool = False

    def reaches(self, reads: frozenset[str] | None) -> list[str]:
        if reads is None:
            return sorted(self.keys)
        return sorted(reads if _ANY_KEY in self.keys else self.keys & reads)


def unaffected(case: StaleRun) -> Iterator[Entry]:
    """The nodes that finished before the point at which the repair begins."""
    if case.input is SAME_INPUT:
        first = case.past.steps[0].stored.step
        for name, step in sorted(case.verdict.ran.items(), key=lambda item: item[1]):
            if step <= first:
                why = "it ran before the first change" if case.has_work else "nothing changed"
                yield name, "reuse", why


class Forecast:
    def __init__(self, case: StaleRun) -> None:
        self._case, self._verdict = case, case.verdict
        self._entries: list[Entry] = list(unaffected(case))
        self._redone: set[str] = set()
        self._notes: list[str] = []
        self._recorded = {task.name for task in case.recorded}
        # Those whose side effects the repair is sure to repeat or to orphan, with the reason.
        self.surely_blocked: dict[str, str] = {}
        if case.is_whole:
            self._line(case.past, self._new_input())
        else:
            self._without_history()
        if case.salvage and case.salvage.emptied:
            self._notes.append(case.salvage.warning())
        for name in case.left_behind if case.has_work else ():
            self._orphan(name, "it ran after that checkpoint")

    def plan(self) -> Plan:
        report, notes = self._verdict.report, tuple(dict.fromkeys(self._notes))
        return Plan(report.thread_id, tally(self._entries), report, notes)

    def _without_history(self) -> None:
        case = self._case
        unasked = {n for n in case.askers_off_record() if not case.askers.is_sure_to_ask(n, None)}
        for name in self._verdict.ran if case.input is not SAME_INPUT else ():
            why = "its earlier result is not stored"
            self._add(name, why, sure=True, acted=name in self._verdict.acted or name in unasked)

    def _new_input(self) -> Doubt:
        case, stored = self._case, self._case.past.steps[0].stored
        reduced = self._verdict.new_reducers()
        if case.input is SAME_INPUT:
            return Doubt(set(reduced))
        old = stored.blobs.value(stored.row.slots[START]) if START in stored.row.slots else None
        before, after = (_by_key(value) for value in (old, case.input))
        differing = {
            key
            for key in before.keys() | after.keys()
            if not value_digest(case.codec, before.get(key)).equals(
                value_digest(case.codec, after.get(key))
            )
        }
        return Doubt(differing | reduced, differing)

    def _line(self, line: RecordedRun, doubt: Doubt) -> None:
        level = self._verdict.current.prints.levels.get(line.prefix)
        flow = Flow(level.graph) if level else None
        edited = {edit.step: edit for edit in edits_in(self._case, line)}
        self._recorded |= {line.prefix + n for edit in edited.values() for n, _ in edit.updates}
        for step in line.steps:
            if doubt.keys and step in edited:
                self._notes.append(
                    f"{edited[step]} is kept only if the state under it is the same."
                )
            if doubt.keys and step.has_breakpoint and step.went_on:
                self._notes.append(
                    f"The thread stops again before {listing(step.nodes)}, "
                    "unless the state there is the same."
                )
            later = Doubt()
            for task in sorted(step.tasks, key=lambda task: task.was_approved):
                in_view = Doubt(doubt.keys | later.keys, doubt.sure, doubt.sends)
                self._task(task, in_view if task.was_approved else doubt, later, flow)
            doubt = Doubt(doubt.keys | later.keys, doubt.sure - later.keys, later.sends)

    def _task(self, task: RecordedTask, doubt: Doubt, later: Doubt, flow: Flow | None) -> None:
        verdict, node = self._verdict, self._verdict.nodes.get(task.name)
        if node is None and task.name in verdict.changed:
            self._gone(task)
            later.keys |= task.keys_written()
            return
        why, sure = self._case.why_unusable(task), True
        if why is None and not is_entry(task.name):
            why, sure = self._why_inputs(task, doubt)
        askers = self._case.askers
        asks_again = why and task.asks and not askers.may_act_unasked(task.name, task.is_call)
        if not task.result and not (task.calls or task.subgraphs or asks_again):
            if task.step.child is None and not (task.outer and task.outer.result):
                self._entries.append((task.name, "wait", "the thread stops here"))
            else:
                self._add(task.name, _NO_RESULT, sure=True, acted=task.name in verdict.acted)
            return
        if why:
            self._add(
                task.name, why, sure, verdict.acted_in(task) or askers.would_repeat_unasked(task)
            )
            self._redone.add(task.name)
            later.keys |= task.keys_written() | ({_ANY_KEY} if task.is_call else set())
        elif not task.result:
            self._entries.append((task.name, "wait", "the thread stops here"))
        if why or not task.result:
            self._inside(task, doubt)
        else:
            finished = (inner for inner in task.within() if inner.result)
            self._entries += [
                (t.name, "reuse", "it and its inputs are unchanged") for t in finished
            ]
        rerouted = task.name in verdict.rerouted
        if rerouted or why or doubt.reaches(node.route_reads if node else None):
            later.sends = True
            if flow and node and task.result:
                self._branches(task, flow, later)

    def _why_inputs(self, task: RecordedTask, doubt: Doubt) -> tuple[str | None, bool]:
        node = self._verdict.nodes.get(task.name)
        was_answered = task.was_approved
        is_sent = names.send_index(task.path) is not None
        if is_sent and doubt.sends:
            return "what is sent to it may change", False
        keys = doubt.reaches(node.reads if node and not (was_answered or task.is_call) else None)
        if keys and (not is_sent or was_answered or (node and has_tools(node))):
            if sure := doubt.sure.intersection(keys):
                return f"it reads {listing(sorted(sure))}, which the new input changes", True
            asks = ", and would ask again" if was_answered else ""
            return f"it reads {listing(keys)}, which may change{asks}", False
        consulted = set(task.result.note.consulted if task.result else ())
        if read := sorted(self._redone if EVERY_NODE in consulted else self._redone & consulted):
            return f"it reads the output of {listing(read)}, which may change", False
        return None, False

    def _inside(self, task: RecordedTask, doubt: Doubt) -> None:
        own_code = self._case.why_outdated(task) is not None
        inner = Doubt(doubt.keys | ({_ANY_KEY} if own_code else set()))
        for call in task.calls:
            self._task(call, inner, inner, None)
        for line in task.subgraphs:
            self._line(line, Doubt(set(inner.keys)))

    def _branches(self, task: RecordedTask, flow: Flow, later: Doubt) -> None:
        """The nodes without a record to which the task leads now, or may lead."""
        prefix = task.step.line.prefix
        todo = [(task.name.removeprefix(prefix), True)]
        while todo:
            node, sure = todo.pop()
            for target in sorted(flow.edges.get(node, set()) | flow.choices.get(node, set())):
                name, reach = prefix + target, self._reaches(task.step.line, target, flow)
                if name not in self._recorded and reach is not False:
                    certain = sure and target in flow.edges[node] and reach is True
                    self._recorded.add(name)
                    self._add(name, f"it has no result, and follows {_said(node)}", certain, False)
                    later.keys.add(_ANY_KEY)
                    todo.append((target, certain))

    def _reaches(self, line: RecordedRun, node: str, flow: Flow) -> bool | None:
        """Whether a repair, which goes no further than the thread had got, may run the node."""
        if not (waiting := line.steps[-1].nodes):
            return True
        is_new = line.prefix + node in self._verdict.added
        if any(line.prefix + after in self._recorded for after in flow.after(node)):
            return is_new or not any(node in flow.after(other) for other in waiting) or None
        return None if is_new else False

    def _gone(self, task: RecordedTask) -> None:
        for inner in task.within():
            acted = self._verdict.acted_in(inner) or self._case.askers.acted_on_answer(inner)
            self._orphan(inner.name, "it is gone from the graph", acted)

    def _orphan(self, name: str, why: str, acted: bool = True) -> None:
        if acted and not self._verdict.allows(name):
            self._entries.append((name, "blocked", f"it had side effects, and {why}"))
            self.surely_blocked.setdefault(name, why)
        else:
            self._entries.append((name, "drop", why))

    def _add(self, name: str, why: str, sure: bool, acted: bool) -> None:
        if acted and not self._verdict.allows(name):
            self._entries.append((name, "blocked", f"it has side effects, and {why}"))
            own_change = name in self._verdict.changed or not self._case.is_whole
            if sure and own_change:
                self.surely_blocked.setdefault(name, why)
        else:
            self._entries.append((name, "run" if sure else "may run", why))


def _said(node: str) -> str:
    return "the start" if node == START else node


def _by_key(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {_ANY_KEY: value}
