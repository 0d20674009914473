"""What a thread's check says of each of its nodes, in the terms that a repair needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from ..capture import NodeCapture
from ..compare import mentions
from ..validation.record import UseFlag
from ..validation.report import Change
from ..validation.snapshots import Source, is_under
from ..validation.verdict import Check
from .history import RecordedTask
from .node_names import NodePaths, last_name, listing
from .side_effects.captured_code import functions_of, is_tool_unchanged
from .side_effects.in_place import changes_its_input

# The kinds of change that the fingerprint on a result does not cover.
_BEYOND_THE_FINGERPRINT = ("context", "configurable", "file", "invalidated")
# Those that no comparison of two captures can lay at the door of one tool.
_NOT_OF_CODE = frozenset(["context", "configurable", "declared", "file", "removed", "unreadable"])


class NodeChanges:
    """The nodes of the graph at hand, and how each differs from the one that the thread used.

    Everything here goes by the paths that users write, as `paths` gives them.

    Attributes:
        nodes: The nodes of the graph at hand.
        changed: The changes of each node whose results are stale.
        rerouted: The nodes whose edges or routers changed, while their own code may not have.
        added: The nodes that the graph which last ran the thread did not have.
        first_step: The step at which each node first finished in this run.
        flagged_as_acting: The nodes that finished with side effects, as they were judged then.
        old_captures: The forms of each node under which it finished.
        missing_context: The context values that a node had and still names, but that this call
            does not give.
    """

    def __init__(self, check: Check) -> None:
        self.current = check.current
        self.report = check.full_report()
        self.record = check.record
        self.paths = NodePaths(self.current.captures.levels)
        self.nodes = {
            self.paths.named(path): node for path, node in self.current.captures.nodes.items()
        }
        self.changed: dict[str, list[Change]] = {}
        self.rerouted: set[str] = set()
        self.added: set[str] = set()
        self.first_step: dict[str, int] = {}
        self.flagged_as_acting: set[str] = set()
        self.old_captures: dict[str, list[NodeCapture]] = defaultdict(list)
        self.missing_context: dict[str, list[str]] = {}
        self._same_routes: set[str] = set()
        self._wholly_invalid: set[str] = set()
        self._partly_invalid: set[str] = set()
        self._changes_its_input: dict[str, bool] = {}
        if self.record is None:
            return
        for (path, source), use in self.record.uses.items():
            if use.flags & UseFlag.FINISHED:
                self._note_result(check, path, source, use.step, use.flags)
            if self.current.declared(path, "on_stale") != "ignore":
                self._note_changes(check, path, source, use.flags)
                self._note_missing_context(check, path, source)
        self._compare_with_last_graph(check, self.record.source)

    def _note_result(self, check: Check, path: str, source: Source, step: int, flags: int) -> None:
        name = self.paths.named(path)
        self.first_step[name] = min(step, self.first_step.get(name, step))
        if flags & UseFlag.SIDE_EFFECTS:
            self.flagged_as_acting.add(name)
        old = check.snapshot(source.graph)
        if old is not None and path in old.bodies:
            self.old_captures[name].append(NodeCapture(old.bodies[path], old.routes[path]))

    def _note_changes(self, check: Check, path: str, source: Source, flags: int) -> None:
        name = self.paths.named(path)
        # A router that is waiting for an answer is part of its node's unfinished task.
        is_routing = bool(flags & UseFlag.ROUTING)
        differences = check.differences(path, source, with_routes=is_routing)
        own = [self._under(name, change) for change in differences]
        if len(own) != len(list(check.differences(path, source, with_routes=True))):
            self.rerouted.add(name)
        if flags & UseFlag.INVALID:
            if not flags & UseFlag.INVALID_IN_PART:
                self._wholly_invalid.add(name)
            else:
                self._partly_invalid.add(name)
            own.append(Change(name, "invalidated", "result", None, "was invalidated"))
        if own:
            self.changed.setdefault(name, []).extend(own)

    def _under(self, name: str, change: Change) -> Change:
        """The change under the node's path in a repair, or under that of its tool."""
        if change.node in (name, self.paths.unnamed(name)):
            return replace(change, node=name)
        return replace(change, node=f"{name}/{last_name(change.node)}")

    def _note_missing_context(self, check: Check, path: str, source: Source) -> None:
        old, node = check.snapshot(source.ambient), self.nodes.get(self.paths.named(path))
        if old is None or node is None or path not in old.bodies:
            return
        absent = sorted(old.bodies[path].fields - node.ambient.passed)
        missing = [field for field in absent if mentions(node.body, field.rpartition(".")[2])]
        if missing:
            self.missing_context[self.paths.named(path)] = missing

    def _compare_with_last_graph(self, check: Check, source: Source) -> None:
        last = check.snapshot(source.graph)
        if last is None:
            return
        self.added = self.nodes.keys() - map(self.paths.named, last.bodies)
        for path, routes in last.routes.items():
            node = self.nodes.get(self.paths.named(path))
            if node is not None and node.routes.digest == routes.digest:
                self._same_routes.add(self.paths.named(path))

    def declared(self, path: str, setting: str) -> Any:
        """What `declare` says of the node, or of the nearest one around it. None if nothing."""
        return self.current.declared(self.paths.captured(path), setting)

    def graph_at(self, prefix: str) -> Any:
        """The compiled graph or subgraph with this prefix. None if it is not known."""
        level = self.current.captures.levels.get(self.paths.captured(prefix))
        if level is None:
            return None
        return level.graph

    def runnable_of(self, name: str) -> Any:
        """What was added to the graph as this node. None if that is not known."""
        prefix, separator, node = name.rpartition("/")
        graph = self.graph_at(prefix + separator)
        if graph is None or node not in graph.nodes:
            return None
        return graph.nodes[node].bound

    def is_bare_subgraph(self, name: str) -> bool:
        """Whether the node is a compiled graph, with no code of its own around it."""
        inner = self.graph_at(f"{name}/")
        return inner is not None and self.runnable_of(name) is inner

    def forms_that_ran(self, name: str) -> list[NodeCapture]:
        """The forms under which the node finished, or else the one at hand."""
        if name in self.old_captures:
            return self.old_captures[name]
        return [self.nodes[name]] if name in self.nodes else []

    def routes_changed(self, name: str) -> bool:
        """Whether the node may lead elsewhere than it did. It need not have run."""
        return name in self.rerouted or name not in self._same_routes

    def changes_its_input(self, name: str) -> bool:
        """Whether the node's code changes values of the state in place."""
        if name not in self._changes_its_input:
            node = self.nodes.get(name)
            found = node is not None and changes_its_input(functions_of(node.body))
            self._changes_its_input[name] = found
        return self._changes_its_input[name]

    def keys_with_new_reducers(self) -> set[str]:
        changes = (change for change in self.report.changes if change.kind == "reducer")
        return {change.name.removeprefix("reducer of ") for change in changes}

    def is_invalidated(self, task: RecordedTask) -> bool:
        """Whether the task was marked stale, by itself or with all of its node's."""
        if task.name in self._wholly_invalid:
            return True
        marks_count = any(is_under(task.name, name) for name in self._partly_invalid)
        return marks_count and task.note.invalidated

    def has_tool_changed(self, name: str, tool: str) -> bool:
        """Whether one of a node's tools may now answer otherwise than it did."""
        changes = self.changed.get(name, ())
        if any(change.node == f"{name}/{tool}" for change in changes):
            return True
        own = {change.kind for change in changes if change.node == name} - {"invalidated"}
        if not own:
            return False
        if name not in self.old_captures or name not in self.nodes or own & _NOT_OF_CODE:
            return True
        now = self.nodes[name].body
        return not all(is_tool_unchanged(old.body, now, tool) for old in self.old_captures[name])

    def is_of_current_code(self, task: RecordedTask) -> bool:
        """Whether the node, as it is now, made the task's result."""
        return task.was_made_by(self.nodes.get(task.name))

    def why_changed(self, task: RecordedTask) -> str | None:
        """Why the task's own code would not give its result, whatever its inputs."""
        changes = [one for one in self.changed.get(task.name, ()) if self._concerns(one, task)]
        if not changes:
            return None
        # Under on_stale="warn", a loop may have made some of its results after the change.
        is_covered = not any(change.kind in _BEYOND_THE_FINGERPRINT for change in changes)
        if is_covered and self.is_of_current_code(task):
            return None
        return describe_changes(changes)

    def _concerns(self, change: Change, task: RecordedTask) -> bool:
        """A change to a tool concerns only the tasks that called it."""
        if change.kind == "invalidated":
            return self.is_invalidated(task)
        trace = task.trace
        if change.node == task.name or trace is None or trace.is_partial or not trace.tools:
            return True
        if f"{change.node}/" in self.paths.subagents and "task" in trace.tools and task.subgraphs:
            return any(run.prefix == f"{change.node}/" for run in task.subgraphs)
        return last_name(change.node) in trace.tools or task.has_inner_tasks


def describe_changes(changes: Collection[Change]) -> str:
    """One node's changes as the reason in a plan, such as "PROMPT changed"."""
    kinds = {change.kind for change in changes}
    if "removed" in kinds:
        return "it is gone from the graph"
    if "invalidated" in kinds:
        return "it was invalidated"
    return f"{listing(change.name for change in changes)} changed"
