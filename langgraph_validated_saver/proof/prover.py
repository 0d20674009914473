"""Proving threads one by one: which nodes are stale, what their replays show, and what is left."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache
from langgraph.checkpoint.base import BaseCheckpointSaver

from .. import telemetry
from ..errors import CorruptCheckpointError, ThreadNotFoundError
from ..repair.history import RecordedRun
from ..storage.integrity import reporting_damage
from ..storage.store import Store
from ..validation.checker import Checker
from ..validation.files import FileText
from ..validation.in_advance import as_a_run_gets_it
from ..validation.report import Change, Changes
from ..validation.snapshots import Current, shown
from ..validation.surveying import is_context_function
from . import obstacles
from .jobs import ContextToMake, Finding, Problem, ReplayJob
from .planning import Planner
from .process import SealedProcess
from .results import NodeProof, Proof, Proofs
from .sharing import sharing_key
from .stale_nodes import StaleNodes
from .stored_proofs import ThreadMoved, read_thread, store_proofs, with_proofs

_FINDINGS_REMEMBERED = 10_000
# What a reason says of a change that no replay can settle, by the change's kind.
_UNPROVABLE = {
    "declared": "what is declared has changed",
    "invalidated": "it was invalidated",
    "removed": "it is gone or renamed",
    "waiting": "it is waiting to run, but is gone or renamed",
}


@dataclass
class Prover:
    """Proves the stale threads of one graph.

    Attributes:
        saver, store, checker: The saver with its database and its settings.
        graph: The compiled graph.
        process: Runs the replays.
        context: One context for all threads, or a function from a thread's id to its own.
        configurable: The `configurable` keys of the runs.
        stores: Whether the proofs are stored.
    """

    saver: BaseCheckpointSaver[Any]
    store: Store
    checker: Checker
    graph: Any
    process: SealedProcess
    context: Any
    configurable: Mapping[str, Any]
    stores: bool

    def __post_init__(self) -> None:
        self._findings: LRUCache[bytes, Finding] = LRUCache(_FINDINGS_REMEMBERED)
        self._replays = 0

    def prove(
        self, thread_ids: Iterable[str], on_progress: Callable[[int], object] | None
    ) -> Proofs:
        """Prove those of these threads that are stale."""
        proofs = Proofs()
        try:
            for thread_id in thread_ids:
                proof = self._prove(thread_id)
                if proof.nodes:
                    proofs.threads.append(proof)
                if on_progress:
                    on_progress(1)
        finally:
            self.process.close()
        proofs.replays = self._replays
        return proofs

    def _prove(self, thread_id: str) -> Proof:
        with telemetry.operation(
            "proof", thread_id=thread_id, version=self.checker.version
        ) as told:
            try:
                with reporting_damage(self.store, thread_id):
                    nodes = self._prove_nodes(thread_id)
            except (CorruptCheckpointError, ThreadNotFoundError) as error:
                nodes = [NodeProof("", "unknown", str(error))]
            proof = Proof(thread_id, tuple(dict.fromkeys(nodes)))
            told["outcome"], told["nodes"] = proof.outcome, [one.node for one in proof.nodes]
        return proof

    def _prove_nodes(self, thread_id: str) -> list[NodeProof]:
        """One outcome for each stale node. A thread that is fresh has none."""
        context, configurable = self._settings_of(thread_id)
        current = self.checker.current(self.store, self.graph, context, configurable)
        check, counter, run = read_thread(self.store, self.checker, current, thread_id)
        changes = check.report().changes
        if not changes:
            return []
        obstacle = obstacles.of_thread(check, changes, run)
        if obstacle:
            return [NodeProof(change.node, "unknown", obstacle) for change in changes]
        assert run is not None

        # A node with on_stale="ignore" has stale results, but no change in the report.
        counted = [use for use in check.stale_uses() if any(c in changes for c in use.changes)]
        uses = [use for use in counted if use.provable]
        stale = StaleNodes(check, uses)
        planner = Planner(self.saver, stale, configurable, self._to_send(context, current))
        outcomes, files = self._replay(planner, run, current)
        nodes = [outcomes[name] for name in stale]

        proven = [node.node for node in nodes if node.outcome == "same"]
        after = with_proofs(check, [use for use in uses if shown(use.key[0]) in proven], files)
        nodes += _beyond_proof(after.report().changes, explained=set(stale) - set(proven))
        if self.stores and proven:
            try:
                store_proofs(self.store, after, counter, proven)
            except ThreadMoved:
                said = "the thread went on while it was being proven. Prove it again"
                return [NodeProof(node.node, "unknown", said) for node in nodes]
        return nodes

    def _settings_of(self, thread_id: str) -> tuple[Any, dict[str, Any]]:
        """The context and the `configurable` that a resume of this thread would have."""
        context = self.context
        if is_context_function(self.graph, context):
            context = context(thread_id)
        bound = dict(self.graph.config or {}).get("configurable", {})
        configurable = {**bound, **self.configurable, "thread_id": thread_id}
        return as_a_run_gets_it(self.graph, context), configurable

    def _to_send(self, context: Any, current: Current) -> Any:
        """The context in a form that can reach the sealed process."""
        if is_context_function(self.graph, self.context) and not _can_be_pickled(context):
            return ContextToMake(self.context, current.source.ambient)
        return context

    def _replay(
        self, planner: Planner, run: RecordedRun, current: Current
    ) -> tuple[dict[str, NodeProof], set[tuple[str, FileText]]]:
        """Replay until each node is shown to be the same in all its tasks, or is not in one.

        Returns:
            Each node's outcome, and the prompt files that the nodes' new code has read.
        """
        files: set[tuple[str, FileText]] = set()
        same: dict[str, NodeProof] = {}
        failed: dict[str, NodeProof] = {}
        for planned in planner.jobs(run):
            if planned.needed.keys() <= failed.keys():
                continue
            finding = self._finding(planned.job, current)
            files |= finding.files
            for name, numbers in planned.needed.items():
                if numbers <= finding.same:
                    same[name] = NodeProof(name, "same")
                else:
                    failed.setdefault(name, _failure(name, finding.problem))
        unknown = {name: NodeProof(name, "unknown", why) for name, why in planner.obstacles.items()}
        return same | unknown | failed, files

    def _finding(self, job: ReplayJob, current: Current) -> Finding:
        """What a job shows. One that is bound to come out as an earlier one did is not run."""
        key = sharing_key(job, current)
        if key and key in self._findings:
            return self._findings[key]
        self._replays += 1
        finding = self.process.replay(job, current.snapshot)
        if key:
            self._findings[key] = finding
        return finding


def _failure(name: str, problem: Problem | None) -> NodeProof:
    """The outcome of a node that a replay did not show to be the same."""
    if problem is None:
        return NodeProof(name, "unknown", "the replay did not reach it")
    if problem.node == name:
        return NodeProof(name, problem.outcome, problem.reason)
    return NodeProof(name, "unknown", f"in {problem.node or name}: {problem.reason}")


def _beyond_proof(left: Changes, explained: set[str]) -> list[NodeProof]:
    """An outcome for each change that is left, but for those of nodes that have their reason."""
    found = []
    for change in left:
        if explained.isdisjoint(_node_or_its_tool(change)):
            said = _UNPROVABLE.get(change.kind, f"{change.name} has changed")
            found.append(NodeProof(change.node, "unknown", f"{said}, and no proof overrules that"))
    return found


def _node_or_its_tool(change: Change) -> tuple[str, str]:
    """The node that a change may be of. One in a tool has the node's path and the tool's name."""
    return change.node, change.node.rpartition("/")[0]


def _can_be_pickled(value: Any) -> bool:
    try:
        pickle.dumps(value)
    except Exception:  # A class of the app's may raise anything.
        return False
    return True
