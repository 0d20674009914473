"""Whether a stored thread belongs to the graph at hand, or to another in the same database.

A name settles it. Without one it goes by where the two graphs were built, and by what they have
in common. Where that leaves a doubt, the doubt is reported: it is never resolved by a guess.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from .._langgraph.names import is_state_key, waiting_nodes
from ..errors import ThreadNotFoundError
from ..storage import reading
from ..storage.backend import Transaction
from ..storage.reading import Stored
from ..storage.store import Store
from ..storage.threads import ThreadRow, ThreadSummary
from .build_site import BuildSite, build_site, is_same_build, loaded_graph, loaded_names
from .checker import Checker
from .evidence import load_capture
from .labels import UNNAMED
from .record import record_in
from .snapshots import Current, Snapshot

# Every prebuilt agent has one of these nodes and the same state, so its shape says little.
_AGENT_NODES = ("model", "agent")
_NODES_NAMED = 4


class Relation(IntEnum):
    """How a thread's graph relates to the one at hand. A greater one is a better match."""

    OTHER = 0
    IN_DOUBT = 1
    ALIKE = 2  # Nothing identifies either, and they have most of their nodes in common.
    SAME = 3


@dataclass(frozen=True)
class GraphIdentity:
    """What is known of a graph for telling it from others.

    Attributes:
        name: Its name. None if it has none, or if that is not known.
        site: Where it was built.
        nodes: The root graph's nodes, each with a digest of its body if that is known.
        keys: Its state keys.
        capture: Its stored capture. A thread from another saver has none, and `nodes` and `keys`
            are then only those that the thread has met.
    """

    name: str | None
    site: BuildSite
    nodes: Mapping[str, str]
    keys: frozenset[str]
    capture: Snapshot | None = None

    @classmethod
    def of_capture(cls, capture: Snapshot, site: BuildSite) -> GraphIdentity:
        """That of a graph whose capture is known."""
        root = (path for path in capture.bodies if "/" not in path and not path.startswith("__"))
        nodes = {path: capture.bodies[path].digest for path in root}
        name = None if capture.name == UNNAMED else capture.name
        return cls(name, site, nodes, frozenset(capture.keys[""]), capture)

    @classmethod
    def of_checkpoint(cls, head: Stored, site: BuildSite) -> GraphIdentity:
        """That of the graph that wrote a checkpoint with no fingerprints."""
        met = [*head.skeleton[0]["versions_seen"], *waiting_nodes(dict.fromkeys(head.row.slots))]
        nodes = {node: "" for node in sorted(met) if not node.startswith("__")}
        return cls(None, site, nodes, frozenset(filter(is_state_key, head.row.slots)))

    @property
    def label(self) -> str:
        """Its name, or else where it was built, or else its first nodes."""
        nodes = list(self.nodes)
        if len(nodes) > _NODES_NAMED:
            nodes[_NODES_NAMED:] = ["…"]
        return self.name or str(self.site) or f"nodes {', '.join(nodes)}"

    @property
    def is_agent(self) -> bool:
        """Whether it has the shape that every prebuilt agent has."""
        return any(node in self.nodes for node in _AGENT_NODES)

    @property
    def tools(self) -> set[str]:
        """The names of its tools, if it has a capture."""
        if self.capture is None:
            return set()
        return {path.rpartition("/")[2] for path in self.capture.tool_paths}


class Owner(NamedTuple):
    """Whose thread it is."""

    # The graphs that it is most likely to belong to, by their place among those at hand.
    candidates: tuple[int, ...]
    relation: Relation
    # What its own graph is called.
    label: str
    # The `Source.code` of the release that last wrote it, if that is known.
    code: bytes | None


def owner_of(
    tx: Transaction,
    store: Store,
    checker: Checker,
    graphs: Sequence[Current],
    thread: ThreadRow | ThreadSummary,
    formerly: Collection[str],
) -> Owner:
    """Which of the graphs a thread belongs to. Raises `ThreadNotFoundError` if it is empty."""
    head = reading.fetch(tx, store, thread.thread_id)
    if head is None:
        raise ThreadNotFoundError(thread.thread_id)
    site = BuildSite.decode(thread.built_at)
    theirs = GraphIdentity.of_checkpoint(head, site)
    code = None
    if record := record_in(head.row.record):
        code = record.source.code
        capture = load_capture(tx, store, checker, record.source.graph)
        if isinstance(capture, Snapshot):
            theirs = GraphIdentity.of_capture(capture, site)
    relations = [relation(theirs, current, formerly) for current in graphs]
    best = max(relations)
    candidates = tuple(index for index, found in enumerate(relations) if found == best)
    return Owner(candidates, best, theirs.label, code)


def relation(theirs: GraphIdentity, current: Current, formerly: Collection[str] = ()) -> Relation:
    """How a thread's graph relates to the one at hand.

    Args:
        theirs: The thread's graph.
        current: The graph at hand.
        formerly: Labels that the user says the graph at hand used to have.
    """
    ours = GraphIdentity.of_capture(current.snapshot, build_site(current.graph))
    if theirs.label in formerly:
        return Relation.SAME
    if theirs.capture is None:
        return Relation.ALIKE if _is_alike(theirs, ours) else Relation.OTHER
    if theirs.name and theirs.name == ours.name:
        return Relation.SAME
    holder = loaded_graph(theirs.site.variable)
    if holder is not None and is_same_build(holder, current.graph):
        is_same_place = True
    elif holder is not None and (theirs.name or ours.site.variable):
        # Its global holds another graph, and the one at hand is no second build of that.
        return Relation.OTHER
    else:
        is_same_place = _is_same_place(theirs.site, ours.site)
    if theirs.name != ours.name:
        return _across_names(theirs, ours, is_same_place)
    if is_same_place:
        return Relation.SAME
    if not _is_alike(theirs, ours):
        return Relation.OTHER
    if _look_alike_may_be_another(theirs, ours):
        return Relation.IN_DOUBT
    return Relation.ALIKE


def _across_names(theirs: GraphIdentity, ours: GraphIdentity, is_same_place: bool) -> Relation:
    """The names differ: it is another graph, or this one before it was renamed."""
    modules = {caller.partition(":")[0] for caller in theirs.site.callers}
    if theirs.name in loaded_names(filter(None, map(sys.modules.get, modules))):
        return Relation.OTHER
    if is_same_place:
        return Relation.IN_DOUBT
    if _is_alike(theirs, ours) and not _have_other_tools(theirs, ours):
        return Relation.IN_DOUBT
    return Relation.OTHER


def _is_same_place(theirs: BuildSite, ours: BuildSite) -> bool:
    if theirs.variable and ours.variable:
        return theirs.variable == ours.variable
    if not ours.from_command or theirs.is_sibling_of(ours):
        return False
    # Has the command called the very factory that the app called?
    return theirs.callers[: len(ours.callers)] == ours.callers


def _look_alike_may_be_another(theirs: GraphIdentity, ours: GraphIdentity) -> bool:
    """Whether anything speaks against taking two unnamed graphs of one shape for the same."""
    old, new = theirs.site, ours.site
    if old.variable and new.variable:
        return True
    if new.from_command:
        if old.is_sibling_of(new):
            return True
        # Another factory of the module that the command was pointed at built the thread's graph.
        module = new.callers[-1].partition(":")[0]
        others = set(old.callers) - set(new.callers) - {f"{module}:"}
        if any(caller.startswith(f"{module}:") for caller in others):
            return True
    if not ours.is_agent:
        return False
    if old.callers and new.callers and old.callers[0] != new.callers[0]:
        return True
    return _have_other_tools(theirs, ours)


def _have_other_tools(theirs: GraphIdentity, ours: GraphIdentity) -> bool:
    if not theirs.tools or not ours.tools:
        return False
    return theirs.tools.isdisjoint(ours.tools)


def _is_alike(theirs: GraphIdentity, ours: GraphIdentity) -> bool:
    """Whether most of the thread's nodes, by name or by body, and of its keys are still there."""
    bodies = set(ours.nodes.values())
    kept = sum(name in ours.nodes or body in bodies for name, body in theirs.nodes.items())
    same_nodes = _share(kept, len(theirs.nodes))
    same_keys = _share(len(theirs.keys & ours.keys), len(theirs.keys))
    if theirs.capture is None:
        return same_nodes + same_keys > 1
    if same_nodes == 1:
        return True
    # One review node that two small graphs share does not make them one.
    if same_nodes == 0.5 and _share(kept, len(ours.nodes)) < 0.5:
        return False
    return same_nodes >= 0.5 and same_nodes + same_keys > 1


def _share(part: int, whole: int) -> float:
    return part / whole if whole else 1
