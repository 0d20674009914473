"""Which recorded tasks acted, that is, changed the world outside the thread's state.

A declaration settles it. Otherwise the task's trace does, and where that leaves a doubt, the task
is taken to have acted. docs/repair.md has the rules as a table.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from langchain_core.messages import ToolMessage

from ..._langgraph import tool_nodes
from ...errors import UsageError
from ...runs.trace.model import Act, CallKind, Trace
from ...runs.trace.replies import pieces
from ...runs.trace.unseen import clients_reached
from ...storage.rows import WriteRow
from ...validation.snapshots import is_under
from ..changes import NodeChanges
from ..history import RecordedTask
from ..node_names import is_entry, is_middleware_hook, is_review_gate, node_listing
from .captured_code import functions_of
from .in_place import changes_shared_objects
from .questions import QuestionAnalysis

_WORK = (CallKind.MODEL, CallKind.RETRIEVER, CallKind.TOOL)
_DECLARED = "is declared to have side effects"
_AFTER_APPROVAL = "ran after a person's approval"
_RUNS_TOOLS = "runs tools, or code that is declared to have side effects"
_FLAGGED = "ran tools, acted, or ran after a person's approval"


class SideEffect(NamedTuple):
    """Something that a repair must neither repeat nor orphan.

    Attributes:
        path: What to name in `allow=` or `nodes=`: the node, or the tool that it happened in.
        description: What follows the path in an error, such as "sent POST to api.example.com".
        act: The entry of the trace. None where it is only assumed.
    """

    path: str
    description: str
    act: Act | None = None

    @property
    def is_in_a_tool(self) -> bool:
        """Whether its node can run again without it, if the tool is answered from the trace."""
        return self.act is not None and bool(self.act.tools)


def side_effect_of(node: str, act: Act) -> SideEffect:
    """An act of one of the node's tasks, under the path that users name."""
    path = f"{node}/{act.tools[0]}" if act.tools else node
    return SideEffect(path, act.description, act)


def acted_on_its_answer(node: str) -> SideEffect:
    """What a node is taken to have done, whose code goes on to do something after its question."""
    return SideEffect(node, "may have acted on a person's answer")


class SideEffects:
    """Judges the tasks of the run that is repaired, with what the caller allows.

    Args:
        allow: The paths whose side effects may be repeated or orphaned.
    """

    def __init__(self, changes: NodeChanges, allow: Collection[str] = ()) -> None:
        self._changes = changes
        self._allow = tuple(allow)
        self.questions = QuestionAnalysis(changes)
        self._of_task: dict[RecordedTask, list[SideEffect]] = {}

    # What the caller allows or declares

    def is_allowed(self, path: str) -> bool:
        """Whether `allow=` names the path, or a node or a subgraph around it."""
        forms = path, self._changes.paths.unnamed(path)
        return any(is_under(form, allowed) for form in forms for allowed in self._allow)

    def guarded(self, effects: Iterable[SideEffect]) -> list[SideEffect]:
        """Those of the side effects that `allow=` does not cover."""
        return [effect for effect in effects if not self.is_allowed(effect.path)]

    def check_allowed_paths(self, recorded: Collection[str]) -> None:
        """Raise `UsageError` for a path in `allow=` that is neither recorded nor in the graph."""
        nodes = self._changes.nodes
        known = {*nodes, *self._changes.first_step, *recorded}
        known.update(f"{name}/{tool}" for name, node in nodes.items() for tool in node.tools)
        forms = {*known, *map(self._changes.paths.unnamed, known)}
        for allowed in self._allow:
            if not any(is_under(path, allowed) for path in forms):
                raise UsageError(
                    f"allow= names {allowed!r}, which is no node or tool of this graph or this "
                    f"run. They are: {node_listing(known)}."
                )

    def declared(self, path: str) -> bool | None:
        """What `declare(side_effects=...)` says of a node or a tool, or of a node around it."""
        declared: bool | None = self._changes.declared(path, "side_effects")
        return declared

    def counts(self, node: str, act: Act) -> bool:
        """Whether an act of one of the node's tasks lies outside all that is declared harmless."""
        paths = [f"{node}/{tool}" for tool in act.tools] or [node]
        return False not in map(self.declared, paths)

    def among(self, node: str, acts: Iterable[Act]) -> list[SideEffect]:
        """Those of the node's acts that count."""
        return [side_effect_of(node, act) for act in acts if self.counts(node, act)]

    # Recorded tasks

    def of(self, task: RecordedTask) -> list[SideEffect]:
        """What the task itself did, finished or not. Its inner tasks answer for themselves."""
        if task not in self._of_task:
            self._of_task[task] = self._judge(task)
        return self._of_task[task]

    def _judge(self, task: RecordedTask) -> list[SideEffect]:
        name = task.name
        if not self._has_code_of_its_own(task):
            return []
        if self._is_a_traced_handoff(task):
            return self._acts_of_handoff(task)
        seen = self._seen(task)
        if task.is_waiting:  # It is judged by what it did up to there.
            return seen
        if self.declared(name):
            return [SideEffect(name, _DECLARED), *seen]
        doubt = self._doubt(task)
        if doubt and all(effect.is_in_a_tool for effect in seen):
            return [SideEffect(name, doubt), *seen]
        return seen

    def _has_code_of_its_own(self, task: RecordedTask) -> bool:
        if task.subgraphs:
            return not self._changes.is_bare_subgraph(task.name)
        return not is_entry(task.name)

    def _seen(self, task: RecordedTask) -> list[SideEffect]:
        """The acts in the task's trace, and its calls of tools that are declared to act."""
        if task.trace is None:
            return []
        seen = self.among(task.name, task.trace.acts)
        if task.result and not task.note.side_effects:  # They were declared harmless at the time.
            seen = [effect for effect in seen if self.declared(effect.path)]
        if task.is_waiting or self.declared(task.name):
            return seen
        called = {f"{task.name}/{tool}" for tool in task.trace.tools}
        quiet = sorted(called - {effect.path for effect in seen})
        return seen + [SideEffect(path, _DECLARED) for path in quiet if self.declared(path)]

    def _doubt(self, task: RecordedTask) -> str | None:
        """Why a task that has ended is taken to have acted, whatever was seen."""
        if self.declared(task.name) is False or is_review_gate(task.name):
            return None
        is_flagged = task.note.side_effects
        if task.result is None:
            is_flagged = task.name in self._changes.flagged_as_acting
        if task.trace is None:
            return self._doubt_without_a_trace(task, is_flagged)
        if is_flagged:
            return self._doubt_despite(task.trace, task)
        return None

    def _is_a_traced_handoff(self, task: RecordedTask) -> bool:
        """Whether it is a `ToolNode` that ended its subgraph, and left its acts to the node."""
        if any((task.trace, task.result, task.is_waiting, self.declared(task.name))):
            return False
        if task.outer is None or task.outer.trace is None:
            return False
        return tool_nodes.is_tool_node(self._changes.runnable_of(task.name))

    def _acts_of_handoff(self, task: RecordedTask) -> list[SideEffect]:
        assert task.outer and task.outer.trace
        if not self._changes.is_bare_subgraph(task.outer.name):
            return []  # They count as those of the code around it.
        return self.among(task.name, task.outer.trace.acts)

    def _doubt_despite(self, trace: Trace, task: RecordedTask) -> str | None:
        """Why a task that was flagged as it ran may have done more than its trace shows."""
        name = task.name
        if tool_nodes.is_tool_node(self._changes.runnable_of(name)):
            return None
        if self._runs_tools(name) and not trace.tools:
            return _RUNS_TOOLS
        if task.may_follow_an_approval and not task.was_answered:
            return None if self._is_explained_by(trace, name) else _AFTER_APPROVAL
        if trace.acts or task.result is None:
            return None
        return "was declared to have side effects when it ran"

    def _runs_tools(self, name: str) -> bool:
        node = self._changes.nodes.get(name)
        return node is not None and node.runs_tools

    def _is_explained_by(self, trace: Trace, name: str) -> bool:
        """Whether a node that ran after an approval is known to be there for something else.

        Such a node is usually what was approved, even if no hook hears it. That is not so for one
        that talks to a model or calls tools, or that an agent runs at every turn.
        """
        if is_middleware_hook(name):
            return not self._changes_shared_objects(name)
        if tool_nodes.is_frameworks(self._changes.runnable_of(name)):
            return True
        if any(call.kind in _WORK for call in trace.calls):
            return not self._changes_shared_objects(name)
        return False

    def _changes_shared_objects(self, name: str) -> bool:
        forms = self._changes.forms_that_ran(name)
        return not forms or any(changes_shared_objects(functions_of(form.body)) for form in forms)

    def _doubt_without_a_trace(self, task: RecordedTask, is_flagged: bool) -> str | None:
        """The same for a result of release 0.1, of another saver or from the node cache."""
        is_imported = task.result is not None and not task.note.fingerprint
        if is_imported and not task.subgraphs:
            if self._runs_tools(task.name):
                return _RUNS_TOOLS
            if task.follows_an_answer:
                return _AFTER_APPROVAL
        if is_flagged:
            return _FLAGGED
        if any(isinstance(piece, ToolMessage) for piece in pieces(task.writes())):
            return "has no trace, and returned a tool's reply"
        for form in self._changes.forms_that_ran(task.name):
            for client in clients_reached(form.body):
                return f"has no trace, and can reach {client}"
        return None

    # Results whose tasks are not in the history

    def of_dropped(self, row: WriteRow) -> list[SideEffect]:
        """The side effects of a result that an edit dropped."""
        return self._of_flag(row.node, row.note.side_effects)

    @cached_property
    def by_the_record(self) -> dict[str, list[SideEffect]]:
        """Each node's side effects by the head's record, which also covers steps that are lost."""
        flagged = self._changes.flagged_as_acting
        found = {name: self._of_flag(name, name in flagged) for name in self._changes.first_step}
        return {name: effects for name, effects in found.items() if effects}

    def _of_flag(self, name: str, is_flagged: bool) -> list[SideEffect]:
        if is_entry(name):
            return []
        if not is_flagged and self._changes.is_bare_subgraph(name):
            return []  # Its nodes inherit the declaration, and are judged one by one.
        declared = self.declared(name)
        if declared:
            return [SideEffect(name, _DECLARED)]
        if declared is None and is_flagged and not is_review_gate(name):
            return [SideEffect(name, _FLAGGED)]
        return []
