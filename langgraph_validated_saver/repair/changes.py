"""What a thread's check says of each of its nodes, in the terms that a repair needs."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from langgraph.constants import START

from ..capture.model import NodePrint
from ..errors import UsageError
from ..validation.record import UseFlag
from ..validation.report import Change, printable
from ..validation.snapshots import Snapshot, is_under, shown
from ..validation.verdict import Check
from .history import RecordedTask

_NAMED_CHANGES = 3
_NAMED_NODES = 50
# A result's own fingerprint does not cover these.
_UNSTAMPED = ("context", "configurable", "invalidated")


def is_entry(name: str) -> bool:
    return name.rpartition("/")[2] == START


def is_review_gate(name: str) -> bool:
    """LangChain's node that has tool calls reviewed. It runs on every turn, and never acts."""
    return name.rpartition("/")[2] == "HumanInTheLoopMiddleware.after_model"


def has_tools(node: NodePrint) -> bool:
    """`runs_tools` is also true of any code that is declared to have side effects."""
    return node.runs_tools and any(part.kind == "tool" for part in node.body.parts)


def _mentions(node: NodePrint, word: str) -> bool:
    whole_word = re.compile(rf"\b{re.escape(word)}\b")
    return any(whole_word.search(part.text) for part in node.body.parts)


class NodeChanges:
    """Everything here goes by the paths that users write."""

    def __init__(self, check: Check, allow: Collection[str] = ()) -> None:
        self.current, self.report, self.record = check.current, check.full_report(), check.record
        self.nodes = {shown(path): node for path, node in self.current.prints.nodes.items()}
        self.changed: dict[str, list[Change]] = defaultdict(list)
        self.rerouted: set[str] = set()
        # The step at which each node first finished, and those that did so with side effects.
        self.ran: dict[str, int] = {}
        self.acted: set[str] = set()
        # The code under which each node finished.
        self.old_prints: dict[str, list[NodePrint]] = defaultdict(list)
        # The context values that a node had and still names, but that this call does not give.
        self.left_out: dict[str, list[str]] = {}
        for (path, source), use in (self.record.uses if self.record else {}).items():
            name = shown(path)
            if use.flags & UseFlag.FINISHED:
                self.ran[name] = min(use.step, self.ran.get(name, use.step))
                if self.has_side_effects(name, bool(use.flags & UseFlag.SIDE_EFFECTS)):
                    self.acted.add(name)
                if (then := check.snapshot(source.graph)) and path in then.bodies:
                    self.old_prints[name].append(NodePrint(then.bodies[path], then.routes[path]))
            if self.current.declared(path, "on_stale") == "ignore":
                continue
            self._note_left_out(name, path, check.snapshot(source.ambient))
            own = list(
                check.differences(path, source, with_routes=bool(use.flags & UseFlag.ROUTING))
            )
            if len(own) != len(list(check.differences(path, source, with_routes=True))):
                self.rerouted.add(name)
            if use.flags & UseFlag.INVALID:
                own.append(Change(name, "invalidated", "result", None, "was invalidated"))
            if own:
                self.changed[name] += own
        self.changed = dict(self.changed)
        before = check.snapshot(self.record.source.graph) if self.record else None
        self.added = self.nodes.keys() - map(shown, before.bodies) if before else set()
        self.old_routes = (
            {shown(p): own.digest for p, own in before.routes.items()} if before else {}
        )
        self._allow = tuple(allow)

    def _note_left_out(self, name: str, path: str, ambient: Snapshot | None) -> None:
        if ambient and path in ambient.bodies and (node := self.nodes.get(name)):
            given = {part.name for part in node.ambient.parts}
            had = (part.name for part in ambient.bodies[path].parts if part.name not in given)
            if missing := [key for key in had if _mentions(node, key.rpartition(".")[2])]:
                self.left_out[name] = missing

    def check_allowed_names(self, recorded: Collection[str]) -> None:
        known = {*self.nodes, *self.ran, *recorded}
        for name in self._allow:
            if not any(is_under(path, name) for path in known):
                raise UsageError(
                    f"allow= names {name!r}, which is no node of this graph or this run. "
                    f"The nodes are: {node_listing(known)}."
                )

    def new_reducers(self) -> set[str]:
        changes = (change for change in self.report.changes if change.kind == "reducer")
        return {change.name.removeprefix("reducer of ") for change in changes}

    def allows(self, name: str) -> bool:
        return any(is_under(name, allowed) for allowed in self._allow)

    def has_side_effects(self, name: str, recorded: bool) -> bool:
        """Today's declaration overrides what was assumed when the node ran."""
        declared = self.current.declared(name, "side_effects")
        if is_entry(name) or (not recorded and self.is_bare_subgraph(name)):
            return False
        return recorded and not is_review_gate(name) if declared is None else bool(declared)

    def is_bare_subgraph(self, name: str) -> bool:
        """A compiled graph that is added as a node has no code of its own to repeat."""
        prefix, _, node = name.rpartition("/")
        levels = self.current.prints.levels
        outer = levels.get(f"{prefix}/" if prefix else "")
        own = outer.graph.nodes.get(node) if outer else None
        inner = levels.get(f"{name}/")
        return own is not None and inner is not None and own.bound is inner.graph

    def acted_in(self, task: RecordedTask) -> bool:
        if not task.result:
            return False
        recorded, node = task.result.note.side_effects, self.nodes.get(task.name)
        if not task.result.note.fingerprint and not task.subgraphs:  # It was imported.
            recorded = bool(node and node.runs_tools) or task.follows_answer
        return self.has_side_effects(task.name, recorded)

    def is_stamped_current(self, task: RecordedTask) -> bool:
        return task.was_made_by(self.nodes.get(task.name))

    def why_changed(self, task: RecordedTask) -> str | None:
        """Why the task's own code would not give its result, whatever its inputs."""
        changes = self.changed.get(task.name, ())
        if self.is_stamped_current(task) and not any(c.kind in _UNSTAMPED for c in changes):
            return None
        return reason(changes) if changes else None


def reason(changes: Collection[Change]) -> str:
    kinds = {change.kind for change in changes}
    if "removed" in kinds:
        return "it is gone from the graph"
    if "invalidated" in kinds:
        return "it was invalidated"
    return f"{listing(change.name for change in changes)} changed"


def node_listing(nodes: Iterable[str]) -> str:
    """The nodes to choose from, for an error about a wrong name."""
    real = sorted(node for node in nodes if not is_entry(node))
    return printable(", ".join(real[:_NAMED_NODES])) or "none"


def listing(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _NAMED_CHANGES
    return ", ".join(distinct[:_NAMED_CHANGES]) + (f" and {more} more" if more > 0 else "")
